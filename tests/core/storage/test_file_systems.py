"""File systems other than S3, Azure and the web, through stand-ins."""

import importlib
import threading

import awkward as ak
import pytest

import awkzarr
from awkzarr._core.storage.location import locate
from tests.core.storage import standins
from tests.support.exact import assert_same_buffers
from tests.support.servers import events


class Ftp(standins.Hub):
    protocol = "ftp"


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    registered = importlib.import_module("fsspec.registry")._registry
    for kind in (standins.Hub, standins.XRootD, standins.Google, Ftp):
        monkeypatch.setitem(registered, kind.protocol, kind)


def test_xrootd_is_read(store):
    array, url = events(2000), f"root://{store}"
    with pytest.raises(FileNotFoundError, match="no dataset there"):
        awkzarr.open(url)
    ak.to_zarr(array, store, chunk_bytes=4096)
    assert_same_buffers(ak.from_zarr(url), array)
    assert awkzarr.open(url)[[1999, 3]].to_list() == array[[1999, 3]].to_list()
    assert awkzarr.open(url).verify().rows == len(array)
    assert sorted(locate(url).store.names()) == ["commits", "parts", "zarr.json"]
    assert locate(url).store.get("zarr.json/.zarray") is None
    with pytest.raises(PermissionError, match="reading only"):
        ak.to_zarr([1], url, mode="w")


def test_xrootd_does_not_read_metadata_from_a_file_that_was_replaced(store):
    ak.to_zarr([1], store, zarr_format=2)
    assert ak.from_zarr(f"root://{store}").to_list() == [1]
    ak.to_zarr([2], store, mode="w")
    assert ak.from_zarr(f"root://{store}").to_list() == [2]


def test_xrootd_tells_a_forbidden_file_from_a_lost_one(store):
    ak.to_zarr(events(100), store, bundle=False)
    with pytest.raises(PermissionError, match="met-data"):
        ak.from_zarr(f"root://{store}", storage_options={"forbidden": "met-data"})
    next(store.glob("parts/*/*met-data/c.0")).unlink()
    with pytest.raises(awkzarr.CorruptDataError, match="met-data"):
        ak.from_zarr(f"root://{store}")


def columns(count):
    return ak.Array([{f"x{i}": row + i / 2 for i in range(count)} for row in range(3)])


def test_a_blocking_file_system_gets_many_requests_at_once(store):
    array, together = columns(16), threading.Barrier(16)
    ak.to_zarr(array, store, bundle=False)
    options = {"on_read": lambda path: "/c." in path and together.wait(10)}
    assert_same_buffers(ak.from_zarr(f"hub://{store}", storage_options=options), array)
    assert not together.broken


def test_a_blocking_file_system_keeps_its_caches_and_still_shows_new_commits(store):
    lookups = []
    ak.to_zarr(columns(4), store)
    location = locate(f"hub://{store}", storage_options={"on_lookup": lambda: lookups.append(1)})
    assert location.store.get("commits/1/zarr.json") is location.store.get("new") is None
    (store / "new").write_bytes(b"1")
    assert location.store.get("new") == b"1"
    lookups.clear()
    ak.from_zarr(f"hub://{store}", storage_options={"on_lookup": lambda: lookups.append(1)})
    assert lookups == [1]


def test_a_file_system_with_one_connection_gets_one_request_at_a_time(store):
    array, pair, met = columns(2), threading.Barrier(2), []
    ak.to_zarr(array, store, bundle=False)

    def on_read(path):
        if "/c." in path:
            try:
                pair.wait(0.2)
                met.append(path)
            except threading.BrokenBarrierError:
                pass

    assert_same_buffers(ak.from_zarr(f"ftp://{store}", storage_options={"on_read": on_read}), array)
    assert (met, pair.broken) == ([], True)


def test_folders_are_made_below_an_asynchronous_layer(tmp_path):
    options = {"fo": str(tmp_path), "target_protocol": "file"}
    ak.to_zarr([[1], [2, 3]], "dir://a", storage_options=options)
    assert ak.from_zarr(tmp_path / "a").to_list() == [[1], [2, 3]]


def test_a_google_bucket_that_cannot_be_listed_is_read(store):
    place = {"store": f"gs://{store}", "storage_options": {"may_list": False}}
    ak.to_zarr([[1], [2, 3]], store)
    assert ak.from_zarr(**place).to_list() == [[1], [2, 3]]
    with pytest.raises(PermissionError, match="commits/1"):
        ak.to_zarr([[4]], **place, mode="a")


def test_a_google_library_that_cannot_create_exclusively_is_refused(store, monkeypatch):
    url, old = f"gs://{store}", {"exclusive": False}
    ak.to_zarr([1], url)
    with pytest.raises(awkzarr.AwkzarrError, match=r"too old.*AWKZARR_SOLE_WRITER"):
        ak.to_zarr([2], url, mode="a", storage_options=old)
    monkeypatch.setenv("AWKZARR_SOLE_WRITER", "1")
    assert ak.to_zarr([3], url, mode="a", storage_options=old).read().to_list() == [1, 3]
