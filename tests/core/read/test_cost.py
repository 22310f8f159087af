"""What a read fetches and decodes, counted."""

from collections import Counter

import awkward as ak
import numpy as np
import pytest

import awkzarr
from tests.support.samples import events
from tests.support.stores import Counting, files

ARRAY = events(200_000)
CHUNK_BYTES = 16 << 10


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cost") / "events.zarr"
    ak.to_zarr(ARRAY, folder, chunk_bytes=CHUNK_BYTES)
    return folder


@pytest.fixture
def counting(folder):
    return Counting(folder)


def test_opening_and_narrowing_read_only_the_manifest(counting):
    ds = awkzarr.open(counting)
    assert (len(ds), ds["muons", "pt"].type) == (len(ARRAY), ARRAY.muons.pt.type)
    assert [key for key, size in counting.reads if size] == ["zarr.json"]


def test_a_column_fetches_no_chunk_of_another(counting):
    ak.from_zarr(counting, columns="muons.pt")
    assert counting.arrays == {"muons-offsets", "muons.pt-data"}
    counting.reset()
    awkzarr.open(counting)[[5, 9], "jets", "eta", :1]
    assert counting.arrays == {"jets-offsets", "jets.eta-data"}


@pytest.mark.parametrize("row", [0, 2047, 123_456, -1])
def test_a_row_costs_at_most_two_chunks_for_each_buffer(counting, decoded, row):
    assert awkzarr.open(counting)[row].to_list() == ARRAY[row].to_list()
    sizes = Counter()
    for key, size in counting.chunk_reads:
        sizes[key.split("/")[2]] += size
    assert max(sizes.values()) <= 2 * CHUNK_BYTES + (6 << 10)
    assert decoded.total() <= 2 * len(sizes)


def test_a_chunk_is_decoded_once_for_all_its_rows(folder, decoded):
    rows = np.random.default_rng(0).integers(0, 1500, 1000)
    assert ak.from_zarr(folder, columns="met", rows=rows).met.to_list() == ARRAY.met[rows].to_list()
    assert decoded.total() == 1


def _round_trips(store, depth, fields, rows, bundle=False):
    array = np.random.default_rng(0).random(4000 * 2**depth)
    for _ in range(depth):
        array = ak.unflatten(array, np.full(len(array) // 2, 2))
    ak.to_zarr(
        ak.Array({f"f{i}": array for i in range(fields)}), store, chunk_bytes=256, bundle=bundle
    )
    ds = awkzarr.open(counting := Counting(store))
    counting.reset()
    ds[np.arange(rows) * 97]
    return counting.round_trips


def test_round_trips_follow_the_depth_alone(tmp_path):
    # One for the part's record; then, for each level, one for shard indexes and one for chunks.
    assert _round_trips(tmp_path / "a", depth=0, fields=1, rows=1) == 3
    assert _round_trips(tmp_path / "b", depth=2, fields=1, rows=1) == 7
    assert _round_trips(tmp_path / "c", depth=2, fields=20, rows=40) == 7
    # The offsets of both levels lie in one shard, whose index is fetched once.
    assert _round_trips(tmp_path / "d", depth=2, fields=20, rows=40, bundle=None) == 6


def test_a_whole_read_takes_one_round_trip_for_all_chunks(counting):
    ds = awkzarr.open(counting)
    counting.reset()
    ds.read()
    assert counting.round_trips == 2


def test_a_virtual_array_loads_what_is_touched(counting):
    array = ak.from_zarr(counting, virtual=True, rows=slice(10, 500))
    assert not counting.arrays
    assert ak.num(array.muons).to_list() == ak.num(ARRAY.muons[10:500]).to_list()
    assert counting.arrays == {"muons-offsets"}
    assert array.jets.pt.to_list() == ARRAY.jets.pt[10:500].to_list()
    assert counting.arrays == {"muons-offsets", "jets-offsets", "jets.pt-data"}


def test_where_reads_what_it_touches_and_then_the_passing_rows(counting, decoded):
    found = ak.from_zarr(counting, columns="met", where=lambda e: ak.num(e.muons) >= 9)
    assert found.met.to_list() == ARRAY.met[ak.num(ARRAY.muons) >= 9].to_list()
    assert counting.arrays == {"muons-offsets", "met-data"}
    assert 0 < len(found) < 15
    assert decoded.total() <= -(-len(ARRAY) * 8 // CHUNK_BYTES) + len(found)


def test_a_shuffle_mixes_all_rows_and_decodes_each_chunk_about_once(folder, decoded, monkeypatch):
    monkeypatch.setattr("awkzarr._core.read.batches._SHUFFLED_WINDOW_BYTES", 8 << 20)
    ds = awkzarr.open(folder)
    batches = list(ds.batches(1000, shuffle=True, seed=3))
    assert decoded.total() < 1.25 * len(decoded)
    ids = ak.concatenate([batch.id for batch in batches]).to_numpy()
    assert np.array_equal(np.sort(ids), np.arange(len(ARRAY)))
    assert np.mean(np.abs(np.diff(ids)) == 1) < 0.01
    assert batches[7].to_list() == ARRAY[batches[7].id].to_list()
    firsts = [next(ds.batches(9, shuffle=True, seed=seed)).id.to_list() for seed in (3, 3, 4)]
    assert firsts[0] == firsts[1] != firsts[2]


def test_batches_read_ahead_by_one_window(counting, folder, monkeypatch):
    monkeypatch.setattr("awkzarr._core.read.batches._WINDOW_BYTES", 1 << 20)
    batches = awkzarr.open(counting).batches(777, columns=["id", "met"])
    first = next(batches)
    assert (
        sum(size for _, size in counting.chunk_reads) < sum(map(len, files(folder).values())) / 10
    )
    rest = list(batches)
    assert {len(batch) for batch in [first, *rest[:-1]]} == {777}
    assert ak.all(ak.concatenate([first, *rest]).met == ARRAY.met)
