"""How requests overlap. Nothing is timed: a wait that runs out only ends a failing test."""

import asyncio
import errno
import threading
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import icechunk
import numpy as np
import pytest
import zarr.storage

import awkzarr
from awkzarr._core.storage import event_loop
from awkzarr._core.storage.location import locate
from awkzarr._core.storage.store import Span
from tests.benchmarks.workloads import WORKLOADS
from tests.support.exact import assert_same_buffers
from tests.support.forks import forks, in_a_fork
from tests.support.servers import Forwarding, events

MIB = 1 << 20


@pytest.fixture
def round_trips(monkeypatch):
    """Counts the times that a call waits for a server, each for up to MAX_REQUESTS answers."""

    def count(server, call):
        marks, start = [], event_loop.RequestGroup.__init__

        def marking(self, **options):
            marks.append(len(server.log))
            start(self, **options)

        with monkeypatch.context() as patch:
            patch.setattr(event_loop.RequestGroup, "__init__", marking)
            call()
        return int(np.ceil(np.diff([*marks, len(server.log)]) / event_loop.MAX_REQUESTS).sum())

    return count


@pytest.mark.parametrize("workload", ["events", "records", "tokens"])
def test_round_trips_follow_the_depth_of_nesting(web, tmp_path, round_trips, workload):
    make, column = WORKLOADS[workload]
    array, url = make(0.05), f"{web.url}/x"
    ak.to_zarr(array, tmp_path / "x", chunk_bytes=256)
    rows = np.random.default_rng(0).choice(len(array), 256)
    assert 0 < round_trips(web, lambda: awkzarr.open(url)) <= 3
    for options in [{"columns": column}, {"rows": rows}, {}]:
        dataset = awkzarr.open(url)
        assert 0 < round_trips(web, lambda: dataset.read(**options)) <= 10  # noqa: B023


def test_round_trips_for_rows_of_a_thousand_columns(web, tmp_path, round_trips):
    array = WORKLOADS["wide"][0](0.1)
    ak.to_zarr(array, tmp_path / "x")
    dataset, rows = awkzarr.open(f"{web.url}/x"), np.random.default_rng(0).choice(len(array), 256)
    assert 0 < round_trips(web, lambda: dataset[rows]) <= 10


@pytest.mark.parametrize("client", ["fsspec", "obstore"])
def test_round_trips_on_s3(s3, round_trips, client):
    place = s3.place(client)
    for _ in range(3):
        ak.to_zarr(events(), **place, mode="a", chunk_bytes=256)
    assert 0 < round_trips(s3, lambda: awkzarr.open(**place)) <= 3
    dataset = awkzarr.open(**place)
    assert 0 < round_trips(s3, lambda: dataset[np.arange(256) * 234]) <= 10


@pytest.mark.parametrize("client", ["web", "fsspec", "FsspecStore", "obstore"])
def test_the_requests_of_a_round_are_all_open_at_once(request, client):
    server = request.getfixturevalue("web" if client == "web" else "s3")
    store = locate(server.url).store if client == "web" else locate(**server.place(client)).store
    together, found = threading.Barrier(event_loop.MAX_REQUESTS), []

    def hold(request):
        together.wait(30)

    server.fault = hold
    jobs = [[Span(str(i), 1, 2, 3)] for i in range(event_loop.MAX_REQUESTS)]
    store.read_each(jobs, lambda _, parts: found.extend(parts), parallel=False)
    assert found == [None] * event_loop.MAX_REQUESTS
    assert not together.broken


class Watched(Forwarding):
    running = most = 0

    async def get(self, key, prototype, byte_range=None):
        self.running += 1
        self.most = max(self.most, self.running)
        for _ in range(3):
            await asyncio.sleep(0)
        self.running -= 1
        return await super().get(key, prototype, byte_range)


def test_requests_in_flight_are_bounded():
    watched = Watched(zarr.storage.MemoryStore())
    store, spans = locate(watched).store, [Span(str(i), 1, 2, 3) for i in range(500)]
    store.get_many([span.key for span in spans])
    store.read_each([spans[:250], spans[250:]], lambda *_: None, parallel=False)
    assert (watched.gets, watched.most) == (1000, event_loop.MAX_REQUESTS)


def test_fetching_keeps_a_bounded_lead_on_decoding(monkeypatch):
    monkeypatch.setattr(event_loop, "MAX_BYTES_IN_FLIGHT", 4 * MIB)
    counted = Forwarding(zarr.storage.MemoryStore())
    store, leads = locate(counted).store, []

    def use(i, found):
        assert threading.current_thread().name != "zarr_io"
        # The loop takes calls in order, so the requests started so far have been made.
        store.names()
        leads.append(counted.gets - len(leads))

    store.read_each([[Span(str(i), 0, MIB, MIB)] for i in range(10)], use, parallel=False)
    assert leads == [4] * 7 + [3, 2, 1]


def test_encoding_keeps_a_bounded_lead_on_uploads(monkeypatch):
    monkeypatch.setattr(event_loop, "MAX_BYTES_IN_FLIGHT", 4 * MIB)
    objects, released = {}, threading.Event()

    class Held(Forwarding):
        async def set(self, key, value):
            assert await asyncio.to_thread(released.wait, 30)
            await super().set(key, value)

    with locate(Held(zarr.storage.MemoryStore(objects))).store.putting() as put:
        for i in range(12):
            put(str(i), bytes(MIB))
            assert i + 1 - len(objects) <= 4
            if i == 3:
                released.set()
    assert len(objects) == 12


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_an_error_of_a_local_store_is_raised_as_it_is_and_at_once(error):
    tried = []

    class Failing(Forwarding):
        async def set(self, key, value):
            if "met-data/c" in key:
                tried.append(key)
                raise error
            await super().set(key, value)

    inner = zarr.storage.MemoryStore()
    with pytest.raises(type(error)) as caught:
        ak.to_zarr(events(100), Failing(inner), bundle=False)
    assert (caught.value, len(tried)) == (error, 1)
    assert ak.to_zarr([1, 2], inner).read().to_list() == [1, 2]


def test_a_failure_does_not_wait_for_requests_that_hang():
    class Hanging(Forwarding):
        async def get(self, key, prototype, byte_range=None):
            if key == "3":
                raise OSError("broken")
            await asyncio.Event().wait()

    store = locate(Hanging(zarr.storage.MemoryStore())).store
    with pytest.raises(OSError, match="broken"):
        store.read_each([[Span(str(i), 1, 2, 3)] for i in range(9)], print, parallel=True)


@pytest.mark.parametrize("client", ["fsspec", "obstore"])
def test_it_works_inside_an_event_loop_and_from_threads(s3, client):
    array, place = events(100), s3.place(client)

    async def cell():
        return ak.to_zarr(array, **place).read()

    assert_same_buffers(asyncio.run(cell()), array)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: ak.from_zarr(**place), range(4)):
            assert_same_buffers(found, array)


@forks
@pytest.mark.parametrize("client", ["fsspec", "wrapped FsspecStore"])
def test_s3_is_used_on_both_sides_of_a_fork(s3, client):
    place = s3.place(client)
    dataset = ak.to_zarr([[1], [2, 3]], **place)

    def child():
        rows = dataset.read().to_list()
        ak.to_zarr([[4, 5]], **place, mode="w")
        return rows

    assert in_a_fork(child) == [[1], [2, 3]]
    assert ak.from_zarr(**place).to_list() == [[4, 5]]


@forks
@pytest.mark.parametrize("kind", ["web", "cache", "remote zip", "ZipStore", "memory"])
def test_an_open_dataset_is_read_on_both_sides_of_a_fork(web, tmp_path, kind):
    array = events(100)
    for place in [tmp_path / "x", tmp_path / "x.zip", f"memory://{tmp_path}"]:
        ak.to_zarr(array, place)
    stores = {
        "web": f"{web.url}/x",
        "cache": f"simplecache::{web.url}/x",
        "remote zip": f"{web.url}/x.zip",
        "ZipStore": zarr.storage.ZipStore(tmp_path / "x.zip", mode="r"),
        "memory": f"memory://{tmp_path}",
    }
    dataset = awkzarr.open(stores[kind])
    assert in_a_fork(lambda: dataset.read().to_list()) == array.to_list()
    assert_same_buffers(dataset.read(), array)


@forks
@pytest.mark.parametrize("kind", ["Icechunk", "obstore", "wrapped obstore"])
def test_a_client_that_cannot_outlive_a_fork_says_so(s3, kind):
    if kind == "Icechunk":
        repository = icechunk.Repository.create(icechunk.in_memory_storage())
        dataset = ak.to_zarr([1, 2], repository.writable_session("main").store)
    else:
        dataset = ak.to_zarr([1, 2], **s3.place(kind))
    error = in_a_fork(dataset.read)
    assert isinstance(error, OSError)
    assert "spawn" in str(error)
