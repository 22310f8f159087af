"""Racing writers and every kind of change, on real FTP and SFTP servers."""

import ftplib
import itertools
import subprocess
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import fsspec
import numpy as np
import pytest
from zarr.storage import FsspecStore, WrapperStore

import awkzarr
from awkzarr._core.storage import store
from tests.core.storage import file_servers, scenarios
from tests.core.storage.file_servers import HOST, PASSWORD

pytestmark = pytest.mark.heavy

_numbers = itertools.count()


class Site(NamedTuple):
    """A new folder on a server."""

    protocol: str
    port: int
    folder: Path

    def place(self, user="posix", password=PASSWORD):
        url = f"{self.protocol}://{user}:{password}@{HOST}:{self.port}/{self.folder.name}"
        # The tests must not use the keys of whoever runs them.
        options = {"look_for_keys": False, "allow_agent": False} if self.protocol == "sftp" else {}
        return {"store": url, "storage_options": options}

    def rows(self):
        return ak.from_zarr(self.folder).to_list()

    def temporaries(self):
        return list(self.folder.rglob("*.tmp"))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    for package in ("asyncssh", "paramiko", "pyftpdlib"):
        pytest.importorskip(package)
    folder = tmp_path_factory.mktemp("served")
    command = [sys.executable, file_servers.__file__, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        ftp, sftp = map(int, server.stdout.readline().split())
        yield folder, {"ftp": ftp, "sftp": sftp}


@pytest.fixture(params=["ftp", "sftp"])
def site(request, served):
    folder, ports = served
    return Site(request.param, ports[request.param], folder / f"rows-{next(_numbers)}")


@pytest.fixture
def uploads(monkeypatch):
    """A list for functions, which get the path of each upload before it starts."""
    import paramiko

    hooks, store, open_file = [], ftplib.FTP.storbinary, paramiko.SFTPClient.open

    def storbinary(self, command, *args, **options):
        for hook in hooks:
            hook(command.removeprefix("STOR "))
        return store(self, command, *args, **options)

    def sftp_open(self, path, mode="r", *args, **options):
        for hook in hooks if "w" in mode else ():
            hook(path)
        return open_file(self, path, mode, *args, **options)

    monkeypatch.setattr(ftplib.FTP, "storbinary", storbinary)
    monkeypatch.setattr(paramiko.SFTPClient, "open", sftp_open)
    return hooks


def through(route, place):
    url, options = place["store"], place["storage_options"]
    if route == "wrapper":
        fs, path = fsspec.url_to_fs(url, **options)
        return {"store": WrapperStore(FsspecStore.from_mapper(fs.get_mapper(path)))}
    if route:
        return {"store": route + url, "storage_options": {url.partition(":")[0]: options}}
    return place


@pytest.mark.parametrize(
    ("user", "route"),
    [("posix", ""), ("strict", ""), ("posix", "simplecache::"), ("posix", "wrapper")],
)
def test_a_rival_that_commits_just_before_the_upload_keeps_its_rows(site, uploads, user, route):
    ak.to_zarr([1], site.folder)

    def rival(path):
        if "/commits/" in path:
            uploads.clear()
            ak.to_zarr([2], site.folder, mode="a")

    uploads.append(rival)
    ak.to_zarr([3], **through(route, site.place(user)), mode="a")
    assert (site.rows(), site.temporaries()) == ([1, 2, 3], [])


def test_four_processes_append_at_once(site, processes):
    scenarios.append_at_once(site.place, processes)
    assert site.temporaries() == []


def test_a_dataset_is_changed_in_every_way(site):
    scenarios.change_in_every_way(site.place())
    assert site.temporaries() == []


def test_a_root_is_renamed_into_place_where_no_rename_replaces_a_file(site, uploads):
    ak.to_zarr([1], site.folder)
    root, paths = (site.folder / "zarr.json").read_bytes(), []
    uploads.append(paths.append)
    ak.to_zarr([2], **site.place("strict"), mode="a")
    assert f"/{site.folder.name}/zarr.json" not in paths
    assert (site.folder / "zarr.json").read_bytes() != root
    assert (site.rows(), site.temporaries()) == ([1, 2], [])


def test_only_arrays_are_written_in_place(site, uploads):
    paths = []
    uploads.append(paths.append)
    ak.to_zarr([[1, 2], [3]], **site.place())
    ak.to_zarr([[4, 5]], **site.place(), mode="w")
    awkzarr.purge(**site.place(), older_than=0)
    in_place = {path for path in paths if ".tmp" not in path}
    arrays = {path for path in paths if path.count("/") > 4}
    assert in_place == arrays != set()


@pytest.mark.parametrize("user", ["posix", "strict"])
def test_an_empty_folder_does_not_block_a_commit(site, user):
    ak.to_zarr([1], site.folder)
    (site.folder / "commits/1").mkdir()
    ak.to_zarr([2], **site.place(user), mode="a")
    assert (site.rows(), site.temporaries()) == ([1, 2], [])


def test_a_server_that_does_not_rename_is_refused(site):
    ak.to_zarr([1], site.folder)
    before = set(site.folder.rglob("*"))
    with pytest.raises(awkzarr.AwkzarrError, match="AWKZARR_SOLE_WRITER"):
        ak.to_zarr([2], **site.place("fixed"), mode="a")
    assert (site.rows(), set(site.folder.rglob("*"))) == ([1], before)


def test_a_sole_writer_needs_no_rename(site, monkeypatch):
    monkeypatch.setenv("AWKZARR_SOLE_WRITER", "1")
    for rows in ([1], [2]):
        ak.to_zarr(rows, **site.place("fixed"), mode="a")
    assert (site.rows(), site.temporaries()) == ([1, 2], [])


@pytest.mark.parametrize(
    ("site", "user"), [("ftp", "posix"), ("ftp", "terse"), ("sftp", "posix")], indirect=["site"]
)
def test_what_killed_writers_leave_is_swept(site, user):
    def leave(name):
        (site.folder / "commits" / name).mkdir()
        for key in (name, f"commits/{name}/zarr.json", f"parts/{name}"):
            (site.folder / key).write_text("half")

    ak.to_zarr([1], site.folder)
    old, young = ".awkzarr-1000000000000000.tmp", store.temporary_name()
    leave(old)
    leave(young)
    awkzarr.vacuum(**site.place(user))
    assert [path.name for path in site.temporaries()] == [young] * 3
    (site.folder / "commits/0" / young).write_text("half a stub")
    awkzarr.purge(**site.place(user))
    assert (site.rows(), site.temporaries()) == ([1], [])


def test_rows_are_read_by_ranges(site):
    values, rows = np.random.default_rng(0).random(20_000), [19_900, 3, 7_000]
    ak.to_zarr(values, **site.place(), chunk_bytes=4096)
    dataset = awkzarr.open(**site.place())
    assert [dataset[row] for row in rows] == values[rows].tolist()


@pytest.mark.parametrize("site", ["ftp"], indirect=True)
def test_a_forbidden_file_is_not_taken_for_an_absent_one(site):
    ak.to_zarr([1], site.folder)
    root = (site.folder / "zarr.json").read_bytes()
    ak.to_zarr([2], site.folder, mode="a")
    (site.folder / "zarr.json").write_bytes(root)
    (site.folder / "commits/1/zarr.json.forbidden").touch()
    with pytest.raises(PermissionError, match="commits/1"):
        ak.to_zarr([3], **site.place(), mode="a")


def test_no_error_shows_the_password(site):
    wrong = "not-the-password"
    ak.to_zarr([[1, 2]], site.folder)
    next(site.folder.glob("parts/*/*data/c.0")).unlink()
    (site.folder / "file").touch()
    for call, where in [
        (ak.from_zarr, site.place(password=wrong)),
        (ak.from_zarr, site.place()),
        (ak.from_zarr, site.place() | {"path": "absent"}),
        (lambda **place: ak.to_zarr([1], **place), site.place() | {"path": "file/below"}),
        (lambda **place: ak.to_zarr([[1]], **place, mode="a"), site.place("fixed")),
    ]:
        with pytest.raises(Exception, match=r".") as caught:
            call(**where)
        shown = "".join(traceback.format_exception(caught.value)) + repr(caught.value)
        assert PASSWORD not in shown
        assert wrong not in shown
