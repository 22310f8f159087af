"""The arrays of a large read share a mapping, and yet behave as arrays with their own memory."""

import gc
import mmap
import pickle
import tracemalloc
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._core.parts import memory
from tests.support.forks import forks, in_a_fork

pytestmark = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs Linux's huge pages"
)
COLUMNS = {f"x{i}": np.arange(50_001) * (i + 0.5) for i in range(100)}


@pytest.fixture
def ds(store, monkeypatch):
    monkeypatch.setattr(memory, "_has_huge_pages", lambda: True)
    return awkzarr.to_zarr(COLUMNS, store)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memory._Pages)


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_a_kept_column_keeps_its_values_and_frees_its_neighbours(ds):
    rows = ds.read()
    kept = {name: rows[name].to_numpy()[1:] for name in ("x0", "x41", "x42", "x99")}
    view, before = memoryview(rows.x7.to_numpy()), resident()
    assert all(map(is_mapped, kept.values()))
    del rows
    gc.collect()
    assert before - resident() > 30e6
    ds.read()
    assert all(np.array_equal(values, COLUMNS[name][1:]) for name, values in kept.items())
    assert view.tobytes() == COLUMNS["x7"].tobytes()


@forks
def test_a_forked_child_has_its_own_copy(ds):
    held = [ds.read()]

    def change_and_free():
        held[0].x3.to_numpy()[:] = 0
        held.clear()
        return gc.collect() >= 0

    assert in_a_fork(change_and_free) is True
    assert ak.array_equal(pickle.loads(pickle.dumps(held[0])), ak.Array(COLUMNS))


def test_a_memory_profiler_sees_the_arrays(ds):
    tracemalloc.start()
    rows = ds.read()
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert traced >= rows.nbytes


def test_the_unused_end_of_the_last_huge_page_is_given_back(monkeypatch):
    monkeypatch.setattr(memory, "_has_huge_pages", lambda: True)
    size, kept, before = (4 << 20) + 4096, [], resident()
    for _ in range(20):
        with memory.Arena([size]) as arena:
            kept.append(arena.empty(size, np.dtype("u1")))
            kept[-1][:] = 7
    assert all(is_mapped(one) and one[-1] == 7 for one in kept)
    assert resident() - before < 1.1 * 20 * size
