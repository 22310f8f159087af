"""While no new thread can start, a request gives the right data or an error, and never hangs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import awkward as ak
import fsspec
import pytest
import zarr.storage

from tests.core.storage import standins
from tests.support.forks import in_a_fork
from tests.support.servers import Forwarding, events

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

ARRAY = events(200)


@contextmanager
def no_new_threads():
    before = threading.stack_size(1 << 47)
    try:
        with pytest.raises(RuntimeError):
            threading.Thread(target=int).start()
        yield
    finally:
        threading.stack_size(before)


def outcome(call):
    try:
        return "right" if call().to_list() == ARRAY.to_list() else "wrong"
    except (RuntimeError, OSError):
        return "error"


@pytest.mark.parametrize("kind", ["web", "cache", "xrootd", "Zarr store"])
def test_loops_that_failed_to_start_are_started_later(web, store, kind):
    ak.to_zarr(ARRAY, store)
    places = {
        "web": f"{web.url}/{store.name}",
        "cache": f"simplecache::{web.url}/{store.name}",
        "xrootd": f"root://{store}",
        "Zarr store": Forwarding(zarr.storage.LocalStore(store)),
    }

    def run():
        fsspec.register_implementation("root", standins.XRootD, clobber=True)
        with no_new_threads():
            during = [outcome(lambda: ak.from_zarr(places[kind])) for _ in range(2)]
        return during, outcome(lambda: ak.from_zarr(places[kind]))

    assert in_a_fork(run) == (["error", "error"], "right")


@pytest.mark.parametrize("kind", ["fsspec", "blocking"])
def test_threads_that_are_running_read_and_write_without_more(request, tmp_path, kind):
    if kind == "fsspec":
        place = request.getfixturevalue("s3").place(kind)
    else:
        place = {"store": f"simplecache::file://{tmp_path}"}

    def run():
        ready = threading.Barrier(3)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: ready.wait(30), range(3)))
            ak.to_zarr([1], **place, path="first")
            with no_new_threads():
                writes = [lambda i=i: ak.to_zarr(ARRAY, **place, path=f"{i}").read() for i in "abc"]
                return list(pool.map(outcome, writes))

    assert in_a_fork(run) == ["right"] * 3
