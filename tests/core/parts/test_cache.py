"""What the reads of one Dataset keep for each other."""

import multiprocessing
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import awkward as ak
import numpy as np
import pytest
from zarr.storage import LocalStore

import awkzarr
from awkzarr._core.read import snapshot
from tests.support.samples import events
from tests.support.stores import Counting

ARRAY = events(20_000)


@pytest.mark.parametrize(("bundle", "array"), [(False, "jets.pt"), (None, "bundle.float32")])
def test_a_second_read_fetches_no_index_and_no_offsets_again(store, bundle, array):
    ak.to_zarr(ARRAY, store, chunk_bytes=4096, bundle=bundle)
    ds = awkzarr.open(counting := Counting(store))
    ds.read(columns="jets.pt", rows=[500])
    counting.reset()
    assert ds.read(columns="jets.pt", rows=[501]).jets.pt.to_list() == [
        ARRAY.jets.pt[501].to_list()
    ]
    assert [key.split("/")[2].split("-", 1)[1] for key, _ in counting.reads] == [f"{array}-data"]


def test_changing_a_result_changes_no_later_one(store):
    ds = ak.to_zarr(ARRAY, store, chunk_bytes=4096)
    for rows in (slice(0, 3), [7]):
        for buffer in ak.to_buffers(ds.read(rows=rows))[2].values():
            buffer[...] = 0
        assert ds.read(rows=rows).to_list() == ARRAY[rows].to_list()


@pytest.mark.parametrize("stores", [1, 10])
@pytest.mark.parametrize("pickled", [False, True])
def test_its_size_is_bounded(tmp_path, monkeypatch, stores, pickled):
    monkeypatch.setattr("awkzarr._core.parts.buffers.MAX_BYTES", 200_000)
    counts = np.random.default_rng(0).poisson(1, 500_000)
    for i, some in enumerate(np.split(counts, stores)):
        ak.to_zarr(ak.unflatten(np.zeros(some.sum(), "u1"), some), tmp_path / f"{i}.zarr")
    ds = awkzarr.open(str(tmp_path / "*.zarr"))
    ds = pickle.loads(pickle.dumps(ds)) if pickled else ds
    ds[0]
    tracemalloc.start()
    # These go through 4 MB of offsets.
    for row in range(0, len(ds), 3000):
        assert len(ds[row]) == counts[row]
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 600_000


@pytest.mark.parametrize("through", [str, LocalStore])
def test_one_scattered_read_does_not_keep_all_the_offsets_it_decodes(store, monkeypatch, through):
    monkeypatch.setattr("awkzarr._core.parts.buffers.MAX_BYTES", 200_000)
    monkeypatch.setenv("AWKZARR_THREADS", "2")
    counts = np.random.default_rng(0).poisson(1, 5_000_000)
    ak.to_zarr(ak.unflatten(np.zeros(counts.sum(), "u1"), counts), store)
    ds, rows = awkzarr.open(through(store)), np.arange(0, len(counts), 2000)
    ds[0]
    tracemalloc.start()
    # These go through 40 MB of offsets.
    found = ds[rows]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ak.num(found).to_list() == counts[rows].tolist()
    assert peak < 20_000_000


def _read_at_random(ds, seed):
    for rows in np.random.default_rng(seed).integers(0, len(ds), (15, 3)):
        assert ak.array_equal(ds.read(rows=rows), ARRAY[rows])


@pytest.mark.parametrize("bundle", [False, True])
def test_threads_share_it_while_it_overflows(store, monkeypatch, bundle):
    monkeypatch.setattr("awkzarr._core.parts.buffers.MAX_BYTES", 30_000)
    ds = ak.to_zarr(ARRAY, store, chunk_bytes=1024, bundle=bundle)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(partial(_read_at_random, ds), range(8)))) == 8


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_child_reads_what_a_thread_was_loading_at_the_fork(store, monkeypatch):
    ak.to_zarr(ak.concatenate([ARRAY, ARRAY[:1]]), store, chunk_bytes=1024)
    awkzarr.delete_rows(store, rows=[-1])
    ds, inside, forked = awkzarr.open(store), threading.Event(), threading.Event()
    load = snapshot.load_row_sets

    def wait_inside(*arguments):
        if not inside.is_set():
            inside.set()
            forked.wait()
        return load(*arguments)

    monkeypatch.setattr(snapshot, "load_row_sets", wait_inside)
    child = multiprocessing.get_context("fork").Process(target=_read_at_random, args=(ds, 1))
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(_read_at_random, ds, 0)
        try:
            assert inside.wait(60)
            child.start()
        finally:
            forked.set()
        reading.result()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
