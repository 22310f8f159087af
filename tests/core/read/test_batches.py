"""Shards, resuming and the order of a shuffle."""

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import awkzarr
from tests.support.samples import events
from tests.support.stores import Counting

ARRAY = events(20_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches") / "data.zarr"
    for first in (0, 10_000):
        ak.to_zarr(ARRAY[first : first + 10_000], folder, mode="a", chunk_bytes=512)
    return folder


@pytest.fixture(scope="module", autouse=True)
def _small_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("awkzarr._core.read.batches._WINDOW_BYTES", 200_000)
        patch.setattr("awkzarr._core.read.batches._SHUFFLED_WINDOW_BYTES", 400_000)
        yield


def ids(batches):
    return [batch.id.to_list() for batch in batches]


def flat(batches):
    return [one for batch in ids(batches) for one in batch]


@given(st.integers(0, 9000), st.integers(300, 5000), st.integers(1, 4), st.booleans(), st.data())
def test_shards_cover_every_row_and_any_can_be_resumed(folder, rows, size, count, shuffle, data):
    ds = awkzarr.open(folder).select(columns="id", rows=slice(5000, 5000 + rows))
    options = {"shuffle": shuffle, "seed": rows}
    shards = [ids(ds.batches(size, shard=(i, count), **options)) for i in range(count)]
    found = [one for shard in shards for batch in shard for one in batch]
    assert (sorted(found) if shuffle else found) == list(range(5000, 5000 + rows))
    assert np.ptp([sum(map(len, shard)) for shard in shards]) <= 1
    assert all(len(batch) == size for shard in shards for batch in shard[:-1])
    start = data.draw(st.integers(0, len(shards[-1]) + 1))
    resumed = ds.batches(size, shard=(count - 1, count), start=start, **options)
    assert ids(resumed) == shards[-1][start:]


def test_a_shuffle_does_not_depend_on_the_columns_or_the_size(folder):
    ds = awkzarr.open(folder)
    order = flat(ds.batches(640, shuffle=True, seed=1))
    assert flat(ds.batches(640, columns="id", shuffle=True, seed=1)) == order
    assert flat(ds[["id", "met"]].batches(7001, shuffle=True, seed=1)) == order
    assert flat(ds.batches(640, shuffle=True, seed=2)) != order
    batch = next(ds.batches(7001, shuffle=True, seed=1))
    assert ak.array_equal(batch, ARRAY[order[:7001]])


def test_each_seed_deals_other_rows_to_a_shard(folder):
    ds = awkzarr.open(folder).select(columns="id", rows=slice(100))
    shares = [flat(ds.batches(9, shuffle=True, seed=seed, shard=(0, 2))) for seed in range(4)]
    assert len(set(map(frozenset, shares))) == 4


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("options", [{"shard": (1, 4)}, {"start": 15}])
def test_a_shard_or_a_resumed_pass_decodes_only_its_share(folder, shuffle, options, decoded):
    ds = awkzarr.open(folder)
    assert len(flat(ds.batches(1000, shuffle=shuffle, seed=0))) == 20_000
    whole = decoded.total()
    decoded.clear()
    assert len(flat(ds.batches(1000, shuffle=shuffle, seed=0, **options))) == 5000
    assert decoded.total() < (0.4 if shuffle else 0.3) * whole


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"shard": (2, 2)}, ValueError),
        ({"shard": (-1, 2)}, ValueError),
        ({"shard": 1}, TypeError),
        ({"start": -1}, ValueError),
        ({"shuffle": True, "shard": (0, 2)}, ValueError),
        ({"shuffle": True, "start": 1}, ValueError),
        ({"shuffle": True, "shard": (0, 2), "seed": np.random.default_rng(0)}, ValueError),
        ({"shuffle": True, "start": 1, "seed": np.random.PCG64(0)}, ValueError),
    ],
)
def test_bad_arguments_are_refused_at_the_call(folder, options, error):
    ds = awkzarr.open(counting := Counting(folder))
    with pytest.raises(error):
        ds.batches(10, **options)
    assert not counting.chunk_reads
