"""Any items of any buffers come back as NumPy picks them, however the plan cuts the chunks."""

import numpy as np
import pytest
from zarr.storage import MemoryStore

import awkzarr
from awkzarr._core.layout.node import Gather
from awkzarr._core.parts import chunk_plan
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.ranges import Ranges

LENGTH = 5003


def some_rows(random):
    """One item, one run, a few items, many short runs, or long runs."""
    ends = np.sort(random.choice(LENGTH + 1, 6, replace=False))
    return [
        Ranges.at(random.integers(LENGTH, size=1)),
        Ranges.between(0, LENGTH),
        Ranges.between(int(ends[0]), int(ends[1])),
        Ranges.at(random.integers(LENGTH, size=7)),
        Ranges.where(random.random(LENGTH) < random.choice([0.01, 0.5])),
        Ranges.of(ends[0::2], ends[1::2]),
    ][random.integers(6)]


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("bundle", [False, True])
@pytest.mark.parametrize(("job_bytes", "shared_items"), [(1000, 100), (20_000, 1 << 20)])
def test_overlapping_requests(store, monkeypatch, in_memory, bundle, job_bytes, shared_items):
    monkeypatch.setattr("awkzarr._core.parts.array_writing._SHARD_CHUNKS", 24)
    monkeypatch.setattr(chunk_plan, "_JOB_BYTES", job_bytes)
    monkeypatch.setattr(chunk_plan, "_SHARED_ITEMS", shared_items)
    random = np.random.default_rng(0)
    columns = {name: random.integers(1 << 40, size=LENGTH) for name in "abc"}
    place = MemoryStore() if in_memory else store
    ds = awkzarr.to_zarr(columns, place, chunk_bytes=200, bundle=bundle)
    (tree,) = ds._view.source.stored_trees()
    buffers = [
        (field.buffers[0], columns[name])
        for field, name in zip(tree.children, columns, strict=True)
    ]
    for _ in range(60):
        choices = [some_rows(random), some_rows(random)]
        asked = [(*buffers[random.integers(3)], choices[random.integers(2)]) for _ in range(4)]
        found = ChunkReader()([Gather(one.dtype, [one], [rows]) for one, _, rows in asked])
        for items, (_, values, rows) in zip(found, asked, strict=True):
            assert np.array_equal(items, values[rows.fresh().indices])
