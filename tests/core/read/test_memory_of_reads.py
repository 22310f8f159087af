"""A handle keeps its bounded cache, and nothing else that its reads have made."""

import gc
import tracemalloc

import awkward as ak
import numpy as np
import pytest

import awkzarr

ROWS = 40_000
#: A quarter of the offsets alone. A whole read caches nothing but the indexes of shards.
MOST_BYTES = ROWS * 2


def lists(store):
    hits = ak.unflatten(np.arange(ROWS * 2.0), np.tile([1, 3], ROWS // 2))
    return awkzarr.to_zarr({"n": np.arange(ROWS), "hits": hits}, store, durable=False)


def updated(store):
    return awkzarr.update_rows(lists(store), {"n": -1}, rows=[5, 500])


HANDLES = {
    "deleted": lambda store: awkzarr.delete_rows(lists(store), rows=[7]),
    "updated": updated,
    "every other": lambda store: lists(store).select(rows=slice(None, None, 2)),
    "filtered": lambda store: lists(store).select(where="n % 3 > 0"),
    "shuffled": lambda store: lists(store).select(rows=np.random.default_rng(0).permutation(ROWS)),
    "several stores": lambda store: awkzarr.open(
        [awkzarr.delete_rows(lists(store), rows=[7]) and store, store]
    ),
}
READS = {
    "read": lambda ds: ds.read(),
    "virtual": lambda ds: ak.materialize(ds.read(virtual=True)),
    "index": lambda ds: ds[:, "hits", :1],
    "batches": lambda ds: list(ds.batches(len(ds))),
    "expression": lambda ds: ds.read(where="len(hits) > 0"),
    "function": lambda ds: ds.read(where=lambda rows: ak.num(rows.hits) > 0),
    "numpy": lambda ds: ds["hits"].to_numpy(pad=True),
}


def growth(read):
    """The bytes that stay in memory after three more reads."""
    read()
    gc.collect(1)
    tracemalloc.start()
    try:
        for _ in range(3):
            read()
        gc.collect(1)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("handle", HANDLES)
def test_repeated_reads_leave_nothing_behind(store, handle):
    ds = HANDLES[handle](store)
    kept = {name: growth(lambda read=read: read(ds)) for name, read in READS.items()}
    assert {name: size for name, size in kept.items() if size > MOST_BYTES} == {}


@pytest.mark.parametrize("handle", ["deleted", "updated", "every other"])
def test_the_first_read_leaves_nothing_for_each_row(store, handle):
    HANDLES[handle](store.with_name("warm.zarr")).read()
    ds = HANDLES[handle](store)
    ds[0:1]
    tracemalloc.start()
    try:
        ds.read()
        gc.collect(1)
        assert tracemalloc.get_traced_memory()[0] < MOST_BYTES
    finally:
        tracemalloc.stop()


def test_repeated_reads_of_cells_leave_nothing_behind(store):
    grid = awkzarr.open_cells(store, "w", shape=(50, 100), dtype="f8")
    cells = np.empty((50, 100), object)
    cells.reshape(-1)[:] = [np.arange(1.0 + n % 2) for n in range(cells.size)]
    grid[:] = cells
    grid[3, 4] = [1.5]
    assert growth(lambda: grid[:]) < cells.size * 8
    assert growth(lambda: grid.dataset.read()) < cells.size * 8
