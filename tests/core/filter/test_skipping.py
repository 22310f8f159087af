"""What statistics let a filter pass over, counted in bytes fetched."""

import awkward as ak
import numcodecs
import numpy as np
import pytest

import awkzarr
from tests.support.stores import (
    Counting,
    as_version_1,
    document,
    forge,
    forge_pieces,
    part_folders,
    unpacked,
)

ROWS = 40_000
START = np.datetime64("2024-01-01", "s")


def _part(first):
    n = np.arange(first, first + ROWS)
    random, rare = np.random.default_rng(first), n == 50_000
    counts = np.where(rare, 30, random.integers(0, 3, ROWS))
    pt = random.random(counts.sum(), "f4") + np.repeat(n, counts).astype("f4")
    return ak.Array(
        {
            "n": n,
            "time": START + n,
            "name": ak.from_numpy(np.char.mod("run-%07d", n)),
            "flag": rare,
            "gap": ak.mask(n * 0.5, ~rare),
            "odd": np.where(rare, np.nan, random.random(ROWS)),
            "Muon": ak.unflatten(ak.zip({"pt": pt}), counts),
            "noise": random.random(ROWS),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skipping") / "data.zarr"
    for first in (0, ROWS):
        ak.to_zarr(_part(first), folder, mode="a", chunk_bytes=1024, compression=None, bundle=False)
    return folder


def _fetched(folder, where):
    counting = Counting(folder)
    found = awkzarr.open(counting).select(where=where)
    return found, sum(size for _, size in counting.chunk_reads)


@pytest.mark.parametrize(
    "where",
    [
        "n < 0",
        "n in [-1, 80000]",
        "time >= '2025-01-01'",
        "name < 'run' or name > 's'",
        "n is None",
        "isnan(noise)",
        "len(Muon) > 30",
        "any(Muon.pt < 0 and abs(Muon.pt) < 5)",
        "max(Muon.pt) > 1e6 or Muon.pt[0] < 0",
        "noise > 0.5 and not n >= 0",
    ],
)
def test_a_cut_that_the_parts_rule_out_fetches_no_chunk(folder, where):
    found, size = _fetched(folder, where)
    assert (len(found), size) == (0, 0)


@pytest.mark.parametrize(
    "where",
    [
        "n == 50000",
        "n in [50000, -3]",
        "time == '2024-01-01T13:53:20'",
        "name == 'run-0050000'",
        "flag",
        "gap is None",
        "isnan(odd)",
        "len(Muon) > 5",
        "any(50000 <= Muon.pt < 50001) and len(Muon) > 2",
    ],
)
def test_one_row_among_many_fetches_only_its_blocks(folder, where):
    found, size = _fetched(folder, where)
    assert found["n"].read().to_list() == [50_000]
    assert 0 < size < ROWS * 8 / 10


def test_later_conditions_read_only_the_rows_that_are_left(folder):
    first, alone = _fetched(folder, "n % 40000 == 7")
    both, together = _fetched(folder, "n % 40000 == 7 and noise + 1 > 0")
    assert len(first) == len(both) == 2
    assert alone < together < 1.05 * alone


def test_a_length_reads_offsets_and_no_items(folder):
    awkzarr.open(counting := Counting(folder)).select(where="len(Muon) % 2 == 1")
    assert counting.arrays == {"Muon-offsets"}


def test_blocks_are_stored_only_where_they_could_skip(folder):
    record = unpacked(document(part_folders(folder)[0]))
    nodes = dict(zip(record["form"]["fields"], record["nodes"]["children"], strict=True))
    assert "blocks" in nodes["n"]
    assert "blocks" not in nodes["noise"]


def test_a_promoted_part_is_judged_as_it_is_read(store):
    ak.to_zarr({"x": np.array([0.1], "f4")}, store)
    assert len(ak.from_zarr(store, where="x == 0.1")) == 1
    ak.to_zarr({"x": [7.5]}, store, mode="a")
    assert len(ak.from_zarr(store, where="x == 0.1")) == 0
    assert len(ak.from_zarr(store, where=f"x == {float(np.float32(0.1))}")) == 1


def _as_release_1_0(summary):
    def change(record):
        as_version_1(record)
        record["nodes"]["children"][0]["summary"] = summary

    return change


def test_statistics_of_release_1_0_do_not_rule_out_nan(store):
    ak.to_zarr({"x": [1.0, np.nan]}, store)
    forge(part_folders(store)[0], _as_release_1_0({"count": 2, "min": "1.0", "max": "1.0"}))
    assert len(ak.from_zarr(store, where="x != 1")) == 1


def test_statistics_of_release_1_0_are_not_trusted_after_a_lossy_filter(store):
    lossy = {"x": {"filters": [numcodecs.Quantize(0, "f8")]}}
    ak.to_zarr({"x": [1.4, 1.6]}, store, encoding=lossy)
    forge(part_folders(store)[0], _as_release_1_0({"count": 2, "min": "1.4", "max": "1.6"}))
    assert ak.from_zarr(store, where="x > 1.9").x.to_list() == [2.0]
    # A change of fields copies the statistics into a document of format 2.
    assert awkzarr.rename_fields(store, {"x": "y"}).read(where="y > 1.9").y.to_list() == [2.0]


@pytest.mark.parametrize("version", [1, 2])
def test_blocks_that_do_not_match_their_node_are_damage(version, store):
    ak.to_zarr({"x": np.arange(1000)}, store, chunk_bytes=64)
    (part,) = part_folders(store)
    forge_pieces(part, lambda found: found["statistics"][0]["blocks"][1].update(rows=3))
    if version == 1:
        forge(part, as_version_1)
    with pytest.raises(awkzarr.CorruptDataError, match="its blocks"):
        ak.from_zarr(store, where="x == 5")
