"""Local paths and files, with the habits of macOS and Windows played on this system."""

import errno
import os
import sys
import time
import urllib.request
import zipfile

import awkward as ak
import pytest

import awkzarr
from awkzarr._core.storage.folder import Folder, new_file

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize("url", ["file://{}", "zip::file://{}", "simplecache::file://{}"])
def test_escapes_in_a_file_url_are_decoded(tmp_path, url):
    ak.to_zarr([1], url.format(f"{tmp_path}/a%20b%C3%A9"))
    assert os.listdir(tmp_path) == ["a bé"]
    assert ak.from_zarr(tmp_path / "a bé").to_list() == [1]


@pytest.mark.parametrize("name", ["a b", "a#b", "a?b=1", "100%", "a;b", "é"])
def test_an_unescaped_path_after_file_is_kept(tmp_path, name):
    ak.to_zarr([1], f"file://{tmp_path}/{name}")
    assert os.listdir(tmp_path) == [name]


def test_a_file_url_is_decoded_whichever_paths_exist(tmp_path):
    ak.to_zarr([1], tmp_path / "a%20b")
    ak.to_zarr([2], tmp_path / "a b")
    assert ak.from_zarr(f"file://{tmp_path}/a%20b").to_list() == [2]
    assert ak.from_zarr(f"file://{tmp_path}/a%2520b").to_list() == [1]


@pytest.mark.filterwarnings("ignore:.*nturl2path:DeprecationWarning")
def test_a_file_url_with_a_drive_gives_a_windows_path(tmp_path, monkeypatch):
    monkeypatch.setattr(
        urllib.request, "url2pathname", pytest.importorskip("nturl2path").url2pathname
    )
    monkeypatch.chdir(tmp_path)
    # Here this is a file name, with a colon and a backslash in it.
    ak.to_zarr([1], "C:\\d")
    assert ak.from_zarr("file:///C:/d").to_list() == [1]


@pytest.fixture
def macos(store, monkeypatch):
    """Logs each sync, and whether commit 1 existed by then."""
    ak.to_zarr([{"x": 1, "y": 2}], store)
    log = []

    def record(kind):
        log.append((kind, (store / "commits/1/zarr.json").exists()))

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "fsync", lambda descriptor: record("fsync"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: record(command))
    return log


def test_on_macos_the_drive_is_flushed_around_a_commit_and_not_for_each_file(store, macos):
    ak.to_zarr([{"x": 3, "y": 4}, {"x": 5, "y": 6}], store, mode="a")
    before = [kind for kind, committed in macos if not committed]
    assert before[-1] == macos[-1][0] == 51
    assert before.count(51) == 1 < before.count("fsync")


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.EIO])
def test_on_macos_only_an_unsupported_flush_is_passed_over(store, macos, monkeypatch, number):
    def fail(descriptor, command):
        raise OSError(number, "injected")

    monkeypatch.setattr(fcntl, "fcntl", fail)
    if number == errno.ENOTSUP:
        assert len(ak.to_zarr([{"x": 3, "y": 4}], store, mode="a")) == 2
    else:
        with pytest.raises(OSError, match="injected"):
            ak.to_zarr([{"x": 3, "y": 4}], store, mode="a")


@pytest.mark.parametrize("refusals", [3, 99])
def test_on_windows_a_file_that_is_being_read_is_replaced_later(tmp_path, monkeypatch, refusals):
    path, replace, pauses = tmp_path / "x.zip", os.replace, []
    ak.to_zarr([1], path)

    def replace_once_closed(source, target):
        if len(pauses) < refusals:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(os, "replace", replace_once_closed)
    monkeypatch.setattr(time, "sleep", pauses.append)
    if refusals == 3:
        ak.to_zarr([2], path, mode="w")
    else:
        with pytest.raises(PermissionError):
            ak.to_zarr([2], path, mode="w")
    assert ak.from_zarr(path).to_list() == [2 if refusals == 3 else 1]
    assert 0 < sum(pauses) < 1
    assert os.listdir(tmp_path) == ["x.zip"]


@pytest.mark.parametrize("links", [True, False])
def test_a_new_file_spares_one_that_appears_meanwhile(tmp_path, monkeypatch, links):
    def no_link(source, target):
        raise PermissionError(errno.EPERM, "no hard links")

    def write(data, meanwhile=lambda: None):
        with new_file(str(path), replace=False, durable=False) as temporary:
            meanwhile()
            with open(temporary, "xb") as file:
                file.write(data)

    if not links:
        monkeypatch.setattr(os, "link", no_link)
    path = tmp_path / "a/b"
    with pytest.raises(FileExistsError, match="another writer"):
        write(b"late", meanwhile=lambda: write(b"first"))
    assert path.read_bytes() == b"first"
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


@pytest.mark.parametrize("links", [True, False])
def test_a_create_spares_an_object_that_appears_meanwhile(tmp_path, monkeypatch, links):
    link = os.link

    def rival_first(source, target):
        monkeypatch.setattr(os, "link", link if links else no_link)
        Folder(str(tmp_path)).create("a/b", b"first", durable=True)
        os.link(source, target)

    def no_link(source, target):
        raise PermissionError(errno.EPERM, "no hard links")

    monkeypatch.setattr(os, "link", rival_first)
    Folder(str(tmp_path)).create("a/b", b"late", durable=True)
    assert (tmp_path / "a/b").read_bytes() == b"first"
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "a", tmp_path / "a/b"]


def test_a_create_that_has_landed_raises_no_permission_error(tmp_path, monkeypatch):
    open_ = os.open

    def closed_folders(path, *args):
        if os.path.isdir(path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_(path, *args)

    monkeypatch.setattr(os, "open", closed_folders)
    Folder(str(tmp_path)).create("commits/0/x", b"1", durable=True)
    assert (tmp_path / "commits/0/x").read_bytes() == b"1"


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_compressed_zip_is_read_and_its_damage_reported(store, tmp_path, method):
    array, path = ak.Array([[i / 2] * (i % 3) for i in range(2000)]), tmp_path / "x.zip"
    ak.to_zarr(array, store, chunk_bytes=1024)
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in store.rglob("*"):
            archive.write(file, file.relative_to(store))
        root = archive.getinfo("zarr.json")
    assert ak.from_zarr(path, rows=[1999, 5]).to_list() == array[[1999, 5]].to_list()
    data = bytearray(path.read_bytes())
    data[root.header_offset + 60 : root.header_offset + 80] = bytes(20)
    path.write_bytes(data)
    with pytest.raises(awkzarr.CorruptDataError, match="zip file is damaged"):
        awkzarr.open(path)
