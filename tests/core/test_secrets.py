"""No output shows a URL's password or query, or a key from `storage_options`.

The functions, methods and commands are found by inspection. A new one is tried at once, and fails
here if it requires an argument that `VALUES` or `WORDS` lacks.
"""

import argparse
import base64
import inspect
import io
import itertools
import pickle
import socket
import sys
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path

import awkward as ak
import fsspec
import numpy as np
import obstore.store
import pytest
import zarr.storage

import awkzarr
import awkzarr.dask
from awkzarr._cli import main
from awkzarr._cli.arguments import parser
from awkzarr._core.storage import remote
from tests.support.leaks import (
    KEY,
    TOKEN,
    USER,
    Server,
    Talkative,
    assert_clean,
    attempt,
    planted,
    shown,
)

ROWS = ak.Array([{"n": 1, "x": [1.5]}, {"n": 2, "x": []}, {"n": 3, "x": [2.5, 3.5]}])
FAULTS = [401, 403, 404, 500, "loop", "bad redirect", "cut", "garbage", "damage", "refused"]
#: A value for each required parameter, by its name.
VALUES = {
    "data": ROWS,
    "batch": ROWS,
    "array": ROWS.x,
    "arrays": [np.ones(2)],
    "text": "n > 1",
    "fields": {"y": lambda rows: rows.n},
    "columns": "x",
    "names": {"n": "m"},
    "attrs": {"a": 1},
    "parts": [],
    "name": "first",
    "version": 0,
    "size": 2,
    "on": "n",
    "by": "n",
    "table": {"n": [1, 9], "t": [0.5, 1.5]},
    "into": "obs",
    "keys": [1],
    "key": 0,
    "cell": 0,
    "index": 0,
    "value": np.ones(2),
}
#: The options without which a call would end before it reaches most of its requests.
OPTIONS = {
    "awkzarr.to_zarr": {"mode": "w"},
    "awkzarr.Writer": {"mode": "a"},
    "awkzarr.dask.to_zarr": {"mode": "a"},
    "awkzarr.append_grouped": {"evolve": True},
    "awkzarr.commit": {"mode": "a"},
    "awkzarr.delete_rows": {"where": "n > 1"},
    "awkzarr.update_rows": {"rows": [0, 1, 2]},
    "awkzarr.vacuum": {"older_than": timedelta(0)},
    "awkzarr.open_cells": {"mode": "w", "shape": 2, "dtype": "f8"},
}
#: The same for the required arguments of commands.
WORDS = {"version": "0", "name": "second", "where": "n > 1", "output": "out.zarr", "key": "n"}

EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (awkzarr, awkzarr.dask)
    for name in module.__all__
}
TAKE_A_STORE = {
    name: one
    for name, one in EXPORTED.items()
    if "store" in inspect.signature(one.__init__ if inspect.isclass(one) else one).parameters
}
(_commands,) = (one for one in parser()._actions if isinstance(one, argparse._SubParsersAction))
COMMANDS = _commands.choices


@pytest.fixture(autouse=True)
def _offline_and_impatient(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "PAUSES", ())
    fsspec.register_implementation("talkative", Talkative, clobber=True)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    awkzarr.tag(awkzarr.to_zarr(ROWS, folder / "a.zarr"), "first")
    awkzarr.to_zarr(ROWS, folder / "a.zarr", mode="a")
    awkzarr.open_cells(folder / "grid.zarr", "w", shape=2, dtype="f8")[0] = np.ones(3)
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def _server():
    with Server() as server, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        server.refusing = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        yield server
        server.shutdown()


@pytest.fixture
def server(_server, objects):
    _server.objects, _server.fault = dict(objects), None
    return _server


def failing(server, faults=FAULTS):
    """The address of a server with each fault in turn."""
    for server.fault in faults:
        yield server.refusing if server.fault == "refused" else server.url


def talkative(objects, name="a.zarr", allowed=10**6):
    Talkative.objects, Talkative.allowed = dict(objects), allowed
    return planted(f"talkative://host/{name}")


def failing_ever_later(objects, name="a.zarr"):
    """A URL that fails from its first request on, then from later ones, and at last never."""
    allowed = 0
    while True:
        yield talkative(objects, name, allowed)
        if Talkative.allowed >= 0:
            return
        allowed += 1 + allowed // 4


def required(function, **given):
    parameters = inspect.signature(function).parameters.values()
    needed = [one for one in parameters if one.default is one.empty and one.kind < one.VAR_KEYWORD]
    needed = [one.name for one in needed if one.kind != one.VAR_POSITIONAL]
    return {name: VALUES[name] for name in needed if name not in given} | given


def call(name, /, **given):
    """Call a public function, and go on to the work that it has put off."""
    import dask

    function, given = TAKE_A_STORE[name], OPTIONS.get(name, {}) | given
    if name == "awkzarr.dask.to_zarr":
        given = {"data": [dask.delayed(ROWS, traverse=False)]} | given
    arguments = required(function, **given)

    def whole():
        with dask.config.set(scheduler="sync"):
            result = function(**arguments)
            print(shown(result))
            if isinstance(result, awkzarr.Writer):
                with result:
                    result.write(ROWS)
            if name == "awkzarr.dask.to_delayed":
                print([dict(one.dask) for one in result])
                dask.compute(*result)
        return result

    return attempt(whole)


def command_line(name, url):
    words = [name]
    for action in COMMANDS[name]._actions:
        if action.required:
            word = url if action.dest in ("store", "inputs") else WORDS[action.dest]
            words += [*action.option_strings[:1], word]
        elif "--progress" in action.option_strings or "--overwrite" in action.option_strings:
            words.append(action.option_strings[0])
    return words


def run(monkeypatch, words):
    """The status of a command. If it fails, it is run again for its traceback."""
    status = attempt(main, words)
    if status == 1:
        with monkeypatch.context() as patch:
            patch.setenv("AWKZARR_DEBUG", "1")
            attempt(main, words)
    return status


@pytest.mark.parametrize("name", TAKE_A_STORE)
def test_functions_on_a_failing_web_server(server, name):
    options = {"headers": {"X-Api-Key": KEY}}
    call(name, store=planted(f"{server.url}/a.zarr"), storage_options=options)
    for address in failing(server):
        error = call(name, store=planted(f"{address}/a.zarr"), storage_options=options)
        assert isinstance(
            error, OSError | awkzarr.AwkzarrError | ImportError | awkzarr.RepairReport
        )


@pytest.mark.parametrize("name", TAKE_A_STORE)
def test_functions_that_fail_at_any_stage(objects, name):
    results = [
        call(name, store=url, storage_options={"secret": KEY})
        for url in failing_ever_later(objects)
    ]
    assert isinstance(results[0], Exception)
    assert not isinstance(results[-1], OSError | TypeError)
    assert_clean(repr(Talkative.objects))


@pytest.mark.parametrize("name", TAKE_A_STORE)
def test_a_url_in_any_argument_of_a_function(objects, server, name):
    url = planted(f"{server.url}/a.zarr")
    # A fill value is data, which a Writer looks at only when rows come.
    for parameter in inspect.signature(TAKE_A_STORE[name]).parameters.keys() - {"fill_value"}:
        for value in (url, [url]):
            call(name, **{"store": talkative(objects), parameter: value})


@pytest.mark.parametrize("side", ["inputs", "output"])
def test_convert_from_or_to_a_store_that_fails_at_any_stage(objects, side):
    awkzarr.to_zarr(ROWS, "local.zarr")
    given = {"inputs": "local.zarr", "output": "out.zarr", "storage_options": {"secret": KEY}}
    results = [
        attempt(partial(awkzarr.convert, **given | {side: url}, overwrite=True))
        for url in failing_ever_later(objects)
    ]
    assert isinstance(results[0], Exception)
    assert results[-1].rows
    assert_clean(repr(results[-1]))


def test_the_other_functions_reach_no_store():
    others = {name for name, one in EXPORTED.items() if inspect.isfunction(one)} - {*TAKE_A_STORE}
    assert others - {"awkzarr.convert"} == {
        f"awkzarr.{name}" for name in ("expr", "from_ndarrays", "to_ndarrays", "unfold")
    }


def _use(handle, name):
    result = getattr(handle, name)
    if inspect.ismethod(result):
        result = result(**required(result))
    if hasattr(result, "__enter__"):
        with result:
            handle[1] = VALUES["value"]
    return repr(list(result)) if isinstance(result, Iterator | Mapping) else result


def _writer(url, **options):
    writer = awkzarr.Writer(url, mode="a", **options)
    writer.write(ROWS)
    return writer


@pytest.mark.filterwarnings("ignore:.*never closed")
@pytest.mark.parametrize(
    ("kind", "make", "place"),
    [
        (awkzarr.Dataset, awkzarr.open, "a.zarr"),
        (
            awkzarr.Dataset,
            lambda *a, **k: pickle.loads(pickle.dumps(awkzarr.open(*a, **k))),
            "a.zarr",
        ),
        (awkzarr.CellArray, lambda url, **k: awkzarr.open_cells(url, "r+", **k), "grid.zarr"),
        (awkzarr.Writer, _writer, "a.zarr"),
        (awkzarr.Explorer, lambda url, **k: awkzarr.open(url, **k).explore(), "a.zarr"),
    ],
    ids=["Dataset", "unpickled Dataset", "CellArray", "Writer", "Explorer"],
)
def test_methods_once_the_store_fails(objects, kind, make, place):
    special = {"__getitem__", "__setitem__", "__iter__", "__array__", "__repr__", "_repr_html_"}
    own = [vars(one) for one in kind.__mro__ if one.__module__.startswith("awkzarr")]
    for name in {name for names in own for name in names if name[0] != "_" or name in special}:
        handle = make(talkative(objects, place), storage_options={"secret": KEY})
        Talkative.allowed = 0
        assert not isinstance(attempt(_use, handle, name), KeyError)
        attempt(shown, handle)
        if kind is awkzarr.Writer:
            attempt(handle.abort)
        if kind is awkzarr.Explorer:
            assert_clean(repr(handle.get_state()))


def test_lazy_reads_once_the_server_fails(server):
    import pyarrow

    url = planted(f"{server.url}/a.zarr")
    for fault in (401, "loop", "bad redirect", "garbage"):
        server.fault = None
        reads = [
            awkzarr.from_zarr(url, virtual=True).to_list,
            awkzarr.open(url).batches(2).__next__,
            pyarrow.RecordBatchReader.from_stream(awkzarr.open(url)).read_all,
            awkzarr.dask.to_delayed(url)[0].compute,
            awkzarr.open(url).explore,
        ]
        server.fault = fault
        assert all(isinstance(attempt(read), Exception) for read in reads[:-1])
        assert_clean(repr(attempt(reads[-1])))


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"demo"}))
def test_commands(monkeypatch, server, objects, name):
    statuses = [run(monkeypatch, command_line(name, url)) for url in failing_ever_later(objects)]
    assert (statuses[0], statuses[-1]) == (1, 0)
    assert_clean(repr([path.read_bytes() for path in Path().rglob("*") if path.is_file()]))
    for address in failing(server):
        assert run(monkeypatch, command_line(name, planted(f"{address}/a.zarr"))) == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_a_url_in_any_argument_of_a_command(monkeypatch, server, objects, name):
    url = planted(f"{server.url}/a.zarr")
    words = command_line(name, talkative(objects))
    lines = [[url], [*words, url], [*words, f"--no-such-flag={url}"]]
    lines += [[*words[:i], url, *words[i + 1 :]] for i in range(1, len(words))]
    for action in COMMANDS[name]._actions:
        for flag in action.option_strings[-1:]:
            lines += [[*words, f"{flag}={url}"], [*words, flag] if action.nargs == 0 else [url]]
    for line in lines:
        talkative(objects)
        assert run(monkeypatch, line) in (0, 1, 2)


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (OSError, 1)])
def test_a_command_that_fails_after_its_commit_says_so(
    monkeypatch, capsys, objects, failure, status
):
    class Failing(io.StringIO):
        def flush(self):
            raise failure

    monkeypatch.setattr(sys, "stdout", Failing())
    assert main(["tag", talkative(objects), "second"]) == status
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith(" talkative://host/a.zarr: The change was committed before this happened.")


def test_verify_lists_damage_under_the_name_of_the_store(capsys, server):
    key = next(key for key in server.objects if key.startswith("a.zarr/parts/") and "/c" in key)
    server.objects[key] = b"damaged"
    assert main(["verify", planted(f"{server.url}/a.zarr")]) == 1
    out, err = capsys.readouterr()
    assert_clean(out + err)
    assert err == f"awkzarr: {server.url}/a.zarr: 1 damaged object.\n"


def test_convert_between_urls_and_other_formats(monkeypatch, server, objects):
    for name in ("a.parquet", "a.root", "a.root:Events", "a.nc", "a.jsonl", "a.csv", "a.zip"):
        url = planted(f"{server.url}/{name}")
        run(monkeypatch, ["convert", url, "out.zarr", "--overwrite"])
        assert run(monkeypatch, ["convert", talkative(objects), url]) == 1
    for flag in ("--append", "--overwrite"):
        assert (
            run(monkeypatch, ["convert", planted(f"{server.url}/a.zarr"), talkative(objects), flag])
            == 0
        )


def test_convert_where_xarray_makes_the_requests(monkeypatch):
    import xarray

    ragged = {"rowsize": ("row", [2, 1], {"sample_dimension": "obs"}), "t": ("obs", [1, 2, 3])}
    xarray.Dataset(ragged).to_zarr("cf.zarr", consolidated=False)
    files = [path for path in Path("cf.zarr").rglob("*") if path.is_file()]
    urls = failing_ever_later({path.as_posix(): path.read_bytes() for path in files}, "cf.zarr")
    statuses = [run(monkeypatch, ["convert", url, "out.zarr", "--overwrite"]) for url in urls]
    assert (statuses[0], statuses[-1]) == (1, 0)


def _s3_options(address):
    return {
        "endpoint_url": address,
        "key": KEY,
        "secret": KEY * 2,
        "token": KEY * 3,
        "client_kwargs": {"region_name": "us-east-1"},
        "config_kwargs": {"retries": {"total_max_attempts": 1}},
    }


_OBSTORE = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
#: The arguments that reach a server through each library, and in each way to name a store.
PLACES = {
    "cached": lambda at: (f"simplecache::{planted(f'{at}/a.zarr')}", None),
    "zip": lambda at: (f"zip://a::{planted(f'{at}/a.zip')}", None),
    "zip option": lambda at: ("zip://a", {"fo": planted(f"{at}/a.zip")}),
    "list": lambda at: ([planted(f"{at}/a.zarr"), planted(f"{at}/b.zarr")], None),
    "params": lambda at: (f"{at}/a.zarr", {"params": {"code": KEY}, "cookies": {"id": KEY * 2}}),
    "bearer": lambda at: (f"{at}/a.zarr", {"headers": {"Authorization": f"Bearer {KEY}"}}),
    "FsspecStore": lambda at: (zarr.storage.FsspecStore.from_url(planted(f"{at}/a.zarr")), None),
    "obstore HTTP": lambda at: (
        zarr.storage.ObjectStore(obstore.store.HTTPStore(planted(f"{at}/a.zarr"), **_OBSTORE)),
        None,
    ),
    "s3fs": lambda at: ("s3://bucket/a.zarr", _s3_options(at)),
    "s3fs pattern": lambda at: ("s3://bucket/*.zarr", _s3_options(at)),
    "s3fs endpoint": lambda at: ("s3://bucket/a.zarr", _s3_options(planted(at))),
    "s3fs with keys in the URL": lambda at: (planted("s3://bucket/a.zarr"), _s3_options(at)),
    "obstore S3": lambda at: (
        zarr.storage.ObjectStore(
            obstore.store.S3Store(
                "bucket",
                endpoint=at,
                region="us-east-1",
                access_key_id=KEY,
                secret_access_key=KEY * 2,
                **_OBSTORE,
            )
        ),
        None,
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_each_library_and_each_way_to_name_a_store(monkeypatch, server, place):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    # botocore would pause and try again by itself after the other faults.
    for address in failing(server, [401, 403, 404] if "s3fs" in place else FAULTS):
        store, options = PLACES[place](address)
        assert isinstance(attempt(awkzarr.from_zarr, store, storage_options=options), Exception)
        assert isinstance(attempt(ak.to_zarr, ROWS, store, storage_options=options), Exception)


@pytest.mark.heavy
def test_azure(server):
    pytest.importorskip("adlfs")
    key = base64.b64encode(bytes(30)).decode() + KEY
    for address in failing(server, [401, 403, 404]):
        for secret in (f"AccountKey={key}", f"SharedAccessSignature=sv=2020&sig={TOKEN}", KEY):
            text = f"AccountName=dummy;{secret};BlobEndpoint={address}/dummy"
            options = {"storage_options": {"connection_string": text}}
            assert isinstance(attempt(awkzarr.open, "az://box/a.zarr", **options), Exception)


@pytest.mark.parametrize(
    "inside", ["@", "/", "?", "#", ":", "::", " ", "%", "%zz", "ł", "'\"\\", "[", "\n"]
)
def test_a_password_that_is_not_escaped(monkeypatch, server, inside):
    for address in failing(server, [401, "loop"]):
        url = f"{address}/a.zarr?token={TOKEN}".replace("://", f"://ann:Zq7x{inside}Zq7x@")
        error = attempt(awkzarr.open, url)
        assert str(error).startswith(f"{address}/a.zarr")
        assert ("%2F" in str(error)) == (inside in ("/", "?", "#", "::"))
        assert run(monkeypatch, ["verify", url]) == 1


@pytest.mark.parametrize(
    "url",
    [
        planted("http://127.0.0.1:port/a.zarr"),
        planted("http://[127.0.0.1/a.zarr"),
        planted("http:///a.zarr"),
        planted("htp://127.0.0.1/a.zarr"),
        planted(" http://127.0.0.1/a.zarr"),
        planted("'http://127.0.0.1/a.zarr") + "'",
        Path(planted("http://127.0.0.1/a.zarr")),
        f"nocache::{planted('http://127.0.0.1/a.zarr')}",
        f"http://{USER}@127.0.0.1:port/a.zarr#{TOKEN}",
    ],
    ids=itertools.count(),
)
def test_a_mistyped_url(monkeypatch, url):
    assert isinstance(attempt(awkzarr.open, url), OSError | ValueError)
    assert run(monkeypatch, ["info", str(url)]) == 1
    assert run(monkeypatch, ["convert", str(url), "out.zarr"]) == 1


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://ann:12/34@example.org/a.zarr?t=x", "http://example.org/a.zarr"),
        ("http://ann:p@s/s@example.org/a.zarr", "http://example.org/a.zarr"),
        ("http://ann:p@s.s/s@example.org/a.zarr", "http://example.org/a.zarr"),
        ("http://ann:p@example.org/package@1.0/a", "http://example.org/package@1.0/a"),
        ("https://token@example.org/a.zarr#t=x", "https://example.org/a.zarr"),
        ("http://ann:12/34@example.org/a.zarr?t=x@y", "http://"),
        ("zip://a?b::s3://k:s@b/a.zip?sig=x", "zip://a?b::s3://b/a.zip"),
        ("http://[::1]:80/a.zarr?t=x", "http://[::1]:80/a.zarr"),
        ("http://nas:80/a@b.zarr", None),
        ("https://example.org/package@1.0/a", None),
        ("hf://datasets/ann/set@main/a", None),
        ("s3://b/day-??/year=2020/*.zarr", None),
        ("file:///data/a?b=c", None),
        ("C:/data/a@b?c=d", None),
    ],
)
def test_the_name_of_a_url(url, name):
    from awkzarr._core.secrets import url_name

    assert url_name(url) == (name or url)


def test_errors_keep_their_class_and_their_facts(server):
    url = planted(f"{server.url}/a.zarr")
    for server.fault, kind in ((401, PermissionError), (404, FileNotFoundError), (500, OSError)):
        with pytest.raises(kind, match=f"^{server.url}/a.zarr"):
            awkzarr.open(url)
    server.fault = "loop"
    error = attempt(awkzarr.open, url)
    assert str(error) == f"{server.url}/a.zarr/zarr.json: too many redirects"
    cause = error.__cause__.__cause__
    assert type(cause).__name__ == "TooManyRedirects"
    assert f"{server.url}/a.zarr/zarr.json" in str(cause)


def _long_chain():
    errors = [TimeoutError(planted("http://h/a")) for _ in range(400)]
    for error, cause in itertools.pairwise(errors):
        error.__cause__ = cause
    return errors[0]


class _Stubborn(PermissionError):
    def __str__(self):
        return planted("http://127.0.0.1/a.zarr")


@pytest.mark.parametrize(
    ("raised", "kind"),
    [
        (_Stubborn(), PermissionError),
        (
            FileExistsError(17, "taken", planted("http://h/a"), None, planted("s3://b/c")),
            FileExistsError,
        ),
        (ExceptionGroup(planted("http://h/a"), [_Stubborn(), ValueError(KEY)]), ExceptionGroup),
        (PermissionError(planted("http://h/a") + "\nWhy?"), PermissionError),
        (_long_chain(), TimeoutError),
        (UnicodeEncodeError("ascii", KEY, 0, 1, "no"), UnicodeEncodeError),
    ],
    ids=itertools.count(),
)
def test_errors_of_a_users_own_store(raised, kind):
    class Failing(zarr.storage.MemoryStore):
        api_key = None

        async def get(self, *_, **__):
            raise raised

    store = Failing()
    store.api_key = KEY
    assert isinstance(attempt(awkzarr.open, store), kind)


def test_ordinary_text_is_left_alone(capsys, objects):
    column, link = "http://example.org/ns?x=1", "http://example.org/a?token=x"
    awkzarr.to_zarr({column: [link]}, "who?me@a:b.zarr")
    with pytest.raises(KeyError) as caught:
        awkzarr.from_zarr("who?me@a:b.zarr", columns=[f"{column}23"])
    assert all(text in str(caught.value) for text in ("who?me@a:b.zarr", f"{column}23"))

    talkative(objects)
    url = "talkative://ann:data@host/b.zarr?token=x"
    awkzarr.to_zarr({column: [link]}, url, attrs={"from": link})
    assert main(["info", url, "--json"]) == 0
    out = capsys.readouterr().out
    assert all(text in out for text in (column, link))
    with pytest.raises(
        FileNotFoundError, match=r"^talkative://host/job-\?\.zarr: no dataset there"
    ):
        awkzarr.open("talkative://ann:dataset@host/job-?.zarr")


def test_harmless_options_stay_in_a_librarys_message(objects):
    talkative(objects, allowed=0)
    harmless = {"region_name": "eu-central-1", "anon": False, "profile": "the-night-shift"}
    with pytest.raises(OSError, match=r"failed$") as caught:
        awkzarr.open("talkative://host/a.zarr", storage_options={"key": "a", **harmless})
    assert all(f"{name!r}: {value!r}" in str(caught.value) for name, value in harmless.items())
    assert "'key': '***'" in str(caught.value)


@pytest.mark.parametrize("name", TAKE_A_STORE)
def test_functions_still_pickle_and_describe_themselves(name):
    function = TAKE_A_STORE[name]
    assert pickle.loads(pickle.dumps(function)) is function
    assert function.__name__ == name.rpartition(".")[2]
    assert "Examples" in function.__doc__
