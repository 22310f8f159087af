import asyncio
import pickle
import shutil
import time
import zipfile
from collections import Counter
from email.utils import formatdate

import awkward as ak
import obstore.store
import pytest
import zarr.storage

import awkzarr
from awkzarr._cli import main
from awkzarr._core.storage import remote
from awkzarr._core.storage.location import locate
from awkzarr._core.storage.store import Span
from tests.support.exact import assert_same_buffers
from tests.support.paths import TESTS
from tests.support.servers import Forwarding, events, s3_options

ARRAY = events()
ROWS = [19_999, 0, 9_000]
SIGNAL = "Experiments/__unnamed__/data"
CLIENTS = {
    "URL": lambda url: url,
    "wrapped FsspecStore": lambda url: Forwarding(zarr.storage.FsspecStore.from_url(url)),
    "obstore": lambda url: zarr.storage.ObjectStore(
        obstore.store.HTTPStore(url, client_options={"allow_http": True})
    ),
}


@pytest.fixture
def url(web, tmp_path):
    ak.to_zarr(ARRAY, tmp_path / "x", chunk_bytes=4096, bundle=False)
    return f"{web.url}/x"


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("ranges", [True, False])
def test_a_static_server_serves_a_dataset(web, url, client, ranges):
    web.files.ranges = ranges
    dataset = pickle.loads(pickle.dumps(awkzarr.open(CLIENTS[client](url))))
    assert dataset[ROWS].to_list() == ARRAY[ROWS].to_list()
    assert_same_buffers(dataset.read(), ARRAY)


@pytest.mark.parametrize("client", CLIENTS)
def test_without_ranges_an_object_is_fetched_once_in_a_round(web, tmp_path, client):
    data, found = bytes(range(200)), {}
    (tmp_path / "x").write_bytes(data)
    web.files.ranges = False
    store = locate(CLIENTS[client](web.url)).store
    assert bytes(store.read(Span("x", 5, 8, 200))) == data[5:8]
    web.reset()
    jobs = [[Span("x", i, i + 2, 200), Span("x", 100 + i, 102 + i, 200)] for i in range(20)]
    store.read_each(jobs, lambda i, parts: found.update({i: b"".join(parts)}), parallel=True)
    assert found == {i: data[i : i + 2] + data[100 + i : 102 + i] for i in range(20)}
    assert len(web.log) == 1


@pytest.mark.parametrize("client", CLIENTS)
def test_a_server_may_send_less_than_the_range_asked_for(web, url, client):
    web.files.cap, rows = 4096, [*ROWS, *range(5000, 7000)]
    assert ak.from_zarr(CLIENTS[client](url), rows=rows).to_list() == ARRAY[rows].to_list()


def test_a_zip_file_is_read_through_short_answers(web, tmp_path):
    ak.to_zarr(array := events(2000), tmp_path / "x.zip")
    web.files.cap = 4096
    assert_same_buffers(ak.from_zarr(f"{web.url}/x.zip"), array)


def test_s3_may_send_less_than_the_range_asked_for(web, tmp_path):
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket/x").write_bytes(data := bytes(range(200)))
    web.files.cap = 64
    store = locate("s3://bucket", storage_options=s3_options(web.url)).store
    assert bytes(store.read(Span("x", 5, 190, 200))) == data[5:190]
    assert bytes(store.read(Span("x", 5, 300, 300))) == data[5:]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("name", ["export", "plain.zarr", "peaks.zspy/" + SIGNAL])
def test_zarr_2_is_read_where_absent_keys_are_forbidden(web, tmp_path, client, name):
    ak.to_zarr(events(10), tmp_path / "export", zarr_format=2)
    shutil.copytree(TESTS / "data/zarr2", tmp_path, dirs_exist_ok=True)
    web.files.absent = "403 Forbidden"
    found = ak.from_zarr(CLIENTS[client](web.url), path=name)
    assert found.to_list() == ak.from_zarr(tmp_path, path=name).to_list()
    with pytest.raises(PermissionError):
        awkzarr.open(CLIENTS[client](web.url), path="absent")


def test_a_query_and_odd_names_reach_the_server(web, tmp_path):
    ak.to_zarr([[1]], tmp_path / "x", path="a b#c?%41")
    assert ak.from_zarr(f"{web.url}/x?token=t", path="a b#c?%41").to_list() == [[1]]
    assert {request.query for request in web.log} == {"token=t"}


def test_forbidden_means_absent_only_for_the_next_commit(web, url, tmp_path):
    web.files.absent = "403 Forbidden"
    dataset = awkzarr.open(url)
    assert len(dataset) == len(ARRAY)
    next(tmp_path.glob("x/parts/*/*met-data/c.0")).unlink()
    with pytest.raises(PermissionError, match="met-data"):
        dataset.read()
    with pytest.raises(PermissionError):
        locate(url).store.size("absent")


@pytest.mark.parametrize("status", [401, 500])
def test_no_other_failure_hides_a_commit(web, url, status):
    web.fault = lambda request: status if "commits/1" in request.path else None
    with pytest.raises(OSError, match=f"commits/1.*{status}"):
        awkzarr.open(url)


@pytest.mark.parametrize("fault", [429, 503, "cut", "cut quietly"])
@pytest.mark.parametrize("rows", [None, ROWS])
def test_a_passing_failure_is_retried_and_a_lasting_one_raised(web, url, fault, rows):
    dataset, faults = awkzarr.open(f"{url}?token=hunter2"), [fault] * 2

    def hit(request):
        return request.method == "GET" and "met-data" in request.path

    web.fault = lambda request: faults.pop() if faults and hit(request) else None
    assert dataset.read(rows=rows).met.to_list() == ARRAY.met[rows or slice(None)].to_list()
    assert not faults
    web.reset()
    web.fault = lambda request: fault if hit(request) else None
    with pytest.raises(OSError, match="met-data") as caught:
        dataset.read(rows=rows)
    assert type(caught.value) is OSError
    assert "hunter2" not in str(caught.value)
    assert max(Counter(filter(hit, web.log)).values()) == 1 + len(remote.PAUSES)


@pytest.mark.parametrize("client", ["URL", "wrapped FsspecStore"])
def test_a_failure_to_tell_a_size_is_not_absence(web, url, client):
    web.fault = lambda request: 500
    with pytest.raises(OSError, match="500"):
        locate(CLIENTS[client](url)).store.size("chunk")


def test_a_server_without_head_tells_sizes(web, url, tmp_path):
    web.fault = lambda request: 405 if request.method == "HEAD" else None
    (tmp_path / "x/chunk").write_bytes(b"12345")
    assert locate(url).store.size("chunk") == 5


@pytest.mark.parametrize("ranges", [True, False])
def test_a_short_object_is_damage(web, url, tmp_path, ranges):
    web.files.ranges = ranges
    next(tmp_path.glob("x/parts/*/*met-data/c.0")).write_bytes(b"short")
    for rows in (None, ROWS):
        with pytest.raises(awkzarr.CorruptDataError, match="met-data"):
            ak.from_zarr(url, rows=rows)


def test_nothing_is_written_or_found_where_nothing_is(web):
    with pytest.raises(FileNotFoundError, match="no dataset there"):
        awkzarr.open(f"{web.url}/absent")
    with pytest.raises(FileNotFoundError, match="no dataset there"):
        awkzarr.open(f"{web.url}/absent.zip")
    with pytest.raises(PermissionError, match="reading only"):
        ak.to_zarr([1], f"{web.url}/absent")


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("made_by", ["awkzarr", "stored with extras", "deflated", "bzip2"])
def test_a_zip_file_is_read_in_place(web, url, tmp_path, made_by, ranges):
    web.files.ranges = ranges
    if made_by == "awkzarr":
        ak.to_zarr(ARRAY, tmp_path / "x.zip", path="x", chunk_bytes=4096)
    else:
        with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
            for path in filter(lambda path: path.is_file(), (tmp_path / "x").rglob("*")):
                entry = zipfile.ZipInfo(path.relative_to(tmp_path).as_posix())
                entry.extra = b"\xfe\xca\x02\x00ab"
                methods = {"deflated": zipfile.ZIP_DEFLATED, "bzip2": zipfile.ZIP_BZIP2}
                archive.writestr(entry, path.read_bytes(), methods.get(made_by, zipfile.ZIP_STORED))
    dataset = pickle.loads(pickle.dumps(awkzarr.open(f"zip://x::{web.url}/x.zip")))
    assert dataset[ROWS].to_list() == ARRAY[ROWS].to_list()
    assert_same_buffers(dataset.read(), ARRAY)
    assert not ranges or all(one.range for one in web.log if one.method == "GET")


def test_a_cut_zip_file_is_damage_and_a_failed_request_is_not(web, tmp_path):
    path = tmp_path / "x.zip"
    ak.to_zarr(ARRAY, path)
    web.fault = lambda request: 500 if request.method == "GET" else None
    with pytest.raises(OSError, match="500"):
        awkzarr.open(f"{web.url}/x.zip")
    web.reset()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(awkzarr.CorruptDataError, match="zip file is damaged"):
        awkzarr.open(f"{web.url}/x.zip")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("page", [b"<!DOCTYPE html><title>App</title>", b"\n <html lang=en>App"])
def test_a_page_in_place_of_absent_metadata_means_absent(web, url, tmp_path, client, page):
    web.files.absent, web.files.page = "200 OK", page
    assert_same_buffers(ak.from_zarr(CLIENTS[client](url)), ARRAY)
    with pytest.raises(FileNotFoundError, match="no dataset there"):
        awkzarr.open(CLIENTS[client](f"{web.url}/absent"))
    next(tmp_path.glob("x/parts/*/*met-data/c.0")).unlink()
    with pytest.raises(awkzarr.CorruptDataError, match="met-data"):
        ak.from_zarr(CLIENTS[client](url))


def test_a_damaged_commit_record_is_not_taken_for_a_page(web, url, tmp_path):
    (tmp_path / "x/commits/1").mkdir()
    (tmp_path / "x/commits/1/zarr.json").write_bytes(b'<"zarr_format":3}')
    with pytest.raises(awkzarr.CorruptDataError, match="commits/1"):
        awkzarr.open(url)


def test_a_cache_that_keeps_404s_hides_no_dataset(web, tmp_path):
    absent = set()

    def cache(request):
        if not (tmp_path / request.path.lstrip("/")).exists():
            absent.add(request.path)
        return 404 if request.path in absent and request.cache_control != "no-cache" else None

    web.fault = cache
    with pytest.raises(FileNotFoundError):
        awkzarr.open(f"{web.url}/x")
    ak.to_zarr(ARRAY, tmp_path / "x")
    assert_same_buffers(ak.from_zarr(f"{web.url}/x"), ARRAY)
    assert {one.cache_control for one in web.log if "/c." in one.path} == {None}


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that were asked for. None is really made."""
    asked, sleep = [], asyncio.sleep

    async def record(seconds):
        asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    return asked


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_waited_for(web, url, pauses, form):
    def fault(request):
        if sum(pauses) >= 45:
            return None
        later = formatdate(time.time() + 10, usegmt=True)
        return 429, {"Retry-After": "10" if form == "seconds" else later}

    web.fault = fault
    assert len(awkzarr.open(url)) == len(ARRAY)
    assert sum(pauses) >= 45
    assert max(pauses) <= 12.5


@pytest.mark.parametrize(
    "value", ["50", "86400", "9" * 5000, "0", "-1", "soon"], ids=lambda v: v[:5]
)
def test_the_wait_for_retry_after_is_bounded(web, url, pauses, value):
    web.fault = lambda request: (429, {"Retry-After": value})
    with pytest.raises(OSError, match="429"):
        awkzarr.open(url)
    assert sum(pauses) <= 150


@pytest.mark.parametrize("client", CLIENTS)
def test_a_web_server_is_known_not_to_list(web, client):
    assert not locate(CLIENTS[client](web.url), "x").store.listable


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("is_consolidated", [False, True])
def test_a_conversion_tells_of_groups_that_it_cannot_list(web, tmp_path, capsys, is_consolidated):
    zarr.open_group(tmp_path / "lab.zarr").create_group("runs").create_group("notes")
    awkzarr.to_zarr([1], tmp_path / "lab.zarr", path="runs/first")
    if is_consolidated:
        zarr.consolidate_metadata(tmp_path / "lab.zarr")
    output = str(tmp_path / "out.zarr")
    assert main(["convert", f"{web.url}/lab.zarr", output, "--path", "runs/first"]) == 0
    text = capsys.readouterr().out
    assert ('"runs/notes"' in text) == is_consolidated
    assert ('could not be listed: "/", "/runs".' in text) != is_consolidated
