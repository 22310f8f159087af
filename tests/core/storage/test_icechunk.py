import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import icechunk
import pytest
import zarr

import awkzarr
from awkzarr._core.storage.location import locate
from tests.support.exact import assert_same_buffers
from tests.support.servers import Forwarding, events


@pytest.fixture
def repository(tmp_path):
    return icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path)))


@pytest.mark.parametrize("path", [None, "a/b"])
def test_every_change_works_and_every_snapshot_stays(repository, path):
    array = events()
    longer = ak.concatenate([array, array[:5]])
    wider = ak.with_field(longer, longer.met * 2, "twice")
    steps = [
        (lambda store: ak.to_zarr(array, store, path=path, chunk_bytes=4096), array),
        (lambda store: ak.to_zarr(array[:5], store, path=path, mode="a"), longer),
        (lambda store: awkzarr.add_fields(store, {"twice": wider.twice}, path=path), wider),
        (lambda store: awkzarr.compact(store, path=path), wider),
        (lambda store: awkzarr.vacuum(store, path=path, older_than=0), wider),
        (lambda store: ak.to_zarr(array[:9], store, path=path, mode="w"), array[:9]),
    ]
    snapshots = []
    for change, _ in steps:
        session = repository.writable_session("main")
        change(session.store)
        snapshots.append(session.commit("a change"))
    for snapshot, (_, expected) in zip(snapshots, steps, strict=True):
        store = repository.readonly_session(snapshot_id=snapshot).store
        dataset = pickle.loads(pickle.dumps(awkzarr.open(store, path=path)))
        assert_same_buffers(dataset.read(), expected)
        assert dataset[[8, 2]].to_list() == expected[[8, 2]].to_list()
        dataset.verify()
    for snapshot in snapshots[-2:]:
        store = locate(repository.readonly_session(snapshot_id=snapshot).store, path).store
        assert len(set(store.names("parts")) - {"zarr.json"}) == 1


@pytest.mark.parametrize("encoding", [None, {"met": {"chunks": 1000}}])
def test_zarr_python_reads_the_arrays(repository, encoding):
    array, store = events(), repository.writable_session("main").store
    ak.to_zarr(array, store, chunk_bytes=4096, encoding=encoding, bundle=False).verify()
    ((_, part),) = zarr.open_group(store)["parts"].groups()
    (met,) = (one for name, one in part.arrays() if name.endswith("met-data"))
    assert met[:].tolist() == array.met.to_list()


def test_an_overwritten_dataset_is_stale(repository):
    store = repository.writable_session("main").store
    dataset = ak.to_zarr(events(100), store)
    dataset.read()
    ak.to_zarr([1], store, mode="w")
    with pytest.raises(awkzarr.StaleDatasetError):
        dataset.read()


def test_a_committed_session_is_read_only(repository):
    session = repository.writable_session("main")
    ak.to_zarr([1, 2], store := session.store)
    session.commit("two rows")
    with pytest.raises(PermissionError, match="reading only"):
        ak.to_zarr([3], store, mode="a")


def test_deleting_spares_siblings(repository):
    store = locate(repository.writable_session("main").store).store
    group = json.dumps({"zarr_format": 3, "node_type": "group"}).encode()
    # "parts/b" is no group, as after a write that was killed.
    for path in ["parts", "parts/a", "parts/a/x", "parts/ab", "parts/b/x", "parts/bc/x"]:
        store.put(f"{path}/zarr.json", group)
    assert sorted(store.names("parts")) == ["a", "ab", "b", "bc", "zarr.json"]
    assert sorted(store.sizes("parts/a")) == ["parts/a/x/zarr.json", "parts/a/zarr.json"]
    assert list(store.sizes("parts/b")) == ["parts/b/x/zarr.json"]
    store.delete("parts/a")
    store.delete("parts/b")
    left = ["parts/ab/zarr.json", "parts/bc/x/zarr.json", "parts/zarr.json"]
    assert sorted(store.sizes("")) == left


@pytest.mark.parametrize("bundle", [None, False])
def test_a_failed_write_leaves_no_arrays(repository, bundle):
    class Full(Forwarding):
        async def set(self, key, value):
            if "-data/c" in key:
                raise OSError("no room")
            await super().set(key, value)

    store = repository.writable_session("main").store
    with pytest.raises(OSError, match="no room"):
        ak.to_zarr(events(100), Full(store), bundle=bundle)
    assert list(locate(store).store.sizes("")) == ["parts/zarr.json"]


def test_threads_append_to_one_session(repository):
    store = repository.writable_session("main").store
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: ak.to_zarr([[i, -1]], store, mode="a"), range(12)))
    assert sorted(ak.from_zarr(store).to_list()) == [[i, -1] for i in range(12)]


def test_threads_that_list_and_write_one_session_do_not_deadlock():
    program = """
import awkzarr, icechunk
from concurrent.futures import ThreadPoolExecutor

for _ in range(10):
    repository = icechunk.Repository.create(icechunk.in_memory_storage())
    store = repository.writable_session("main").store
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: awkzarr.to_zarr([i], store, mode="a"), range(24)))
    print(len(awkzarr.open(store)))
"""
    # In another process, which can be ended if it hangs.
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300)
    assert printed.split() == ["24"] * 10


def test_a_program_exits_cleanly_while_a_thread_of_icechunk_is_held_up():
    program = """
import asyncio, sys, threading, time
import awkzarr, icechunk

store = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main").store
awkzarr.to_zarr([1], store)
wake = asyncio.SelectorEventLoop._write_to_self

def wake_and_stop(loop):
    # A busy machine may stop one of Icechunk's threads just after it has handed over a result.
    wake(loop)
    if threading.get_ident() not in [thread.ident for thread in threading.enumerate()]:
        time.sleep(0.2)

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

asyncio.SelectorEventLoop._write_to_self, sys.last_to_go = wake_and_stop, SlowExit()
print(len(awkzarr.open(store)))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300)
    assert printed.split() == ["1"]


def test_of_two_sessions_the_second_is_refused(repository):
    sessions = [repository.writable_session("main") for _ in range(2)]
    for i, session in enumerate(sessions):
        ak.to_zarr([i, 7], session.store, mode="a")
    sessions[0].commit("first")
    with pytest.raises(icechunk.ConflictError):
        sessions[1].commit("second")
    with pytest.raises(icechunk.RebaseFailedError):
        sessions[1].rebase(icechunk.ConflictDetector())
    assert ak.from_zarr(repository.readonly_session("main").store).to_list() == [0, 7]
