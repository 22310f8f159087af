"""What an index costs, how it is stored, and how verify, repair, vacuum and purge treat it."""

import shutil
import struct
from decimal import Decimal

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
import zarr

import awkzarr
from awkzarr import CorruptDataError, TypeMismatchError, create_index, drop_index
from tests.support.stores import Counting, document, files, forge

COUNT = 200_000


def ids(first, count):
    return (np.arange(first, first + count) * 0x9E3779B1) % 2**40


def index_folders(store):
    return sorted(store.glob("parts/*-index"))


def index_bytes(store):
    return sum(len(data) for one in index_folders(store) for data in files(one).values())


def bytes_to_find(store, where):
    counting = Counting(store)
    assert len(awkzarr.open(counting).select(where=where)) == 1
    return sum(size for _, size in counting.reads)


@pytest.fixture
def indexed(store):
    with awkzarr.Writer(store, part_bytes=1 << 19) as writer:
        for first in range(0, COUNT, 20_000):
            writer.write({"id": ids(first, 20_000), "n": np.arange(first, first + 20_000)})
    return create_index(store, "id")


def test_a_lookup_fetches_little(indexed, store):
    key = ids(123_456, 1)[0]
    assert index_bytes(store) < 7 * COUNT
    fetched = [
        bytes_to_find(store, text) for text in (f"id == {key}", f"id in [{key}, 5] and n > 0")
    ]
    drop_index(store, "id")
    assert max(fetched) < bytes_to_find(store, f"id == {key}") / 5


def test_upkeep_follows_the_change(indexed, store):
    before = index_bytes(store)
    ak.to_zarr({"id": ids(COUNT, 3), "n": [0] * 3}, store, mode="a")
    awkzarr.update_rows(store, {"n": 0}, where="n < 50000")
    awkzarr.update_rows(store, {"id": 7}, rows=[60_000])
    awkzarr.delete_rows(store, rows=[5])
    awkzarr.rename_fields(store, {"id": "key"})
    assert index_bytes(store) == before
    ak.to_zarr({"key": ids(2 * COUNT, 5000), "n": np.zeros(5000, int)}, store, mode="a")
    assert before < index_bytes(store) < before * 1.1
    for key in 7, *ids(COUNT, 1), *ids(2 * COUNT + 77, 1):
        assert bytes_to_find(store, f"key == {key}") < 300_000
    assert awkzarr.open(store).verify().rows == COUNT + 5002


def test_a_small_compaction_keeps_the_entries(indexed, store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.write.key_indexes._MERGED_ROWS", 1000)
    before = index_folders(store)
    awkzarr.delete_rows(store, rows=[3, 4, 900])
    ds = awkzarr.compact(store, part_bytes=400_000)
    assert index_folders(store) == before
    assert ds.lookup(ids(2, 4), on="id", missing="ignore").row_numbers.tolist() == [2, 3]
    assert ds.lookup(ids(COUNT - 1, 1), on="id").row_numbers.tolist() == [COUNT - 4]
    # The entries of the deleted rows tell of their keys, so a purge must not keep them.
    report = awkzarr.purge(store, older_than=0)
    assert not report.foreign
    assert not set(before) & set(index_folders(store))
    assert awkzarr.open(store).verify().rows == COUNT - 3
    assert awkzarr.purge(store, older_than=0).objects == 0


def test_many_small_appends_leave_few_runs_and_few_unindexed_parts(store):
    create_index(ak.to_zarr({"id": [-1]}, store), "id")
    for n in range(150):
        ak.to_zarr({"id": [n]}, store, mode="a")
    (index,) = document(store)["indexes"]
    assert len(index["runs"]) <= 4
    assert index["length"] >= 151 - 17


def test_versions_and_tags_have_their_own_indexes(store):
    ak.to_zarr({"id": ids(0, 100), "run": [1] * 100}, store)
    create_index(store, "id")
    awkzarr.tag(create_index(store, ["run", "id"]), "both")
    drop_index(store, "id")
    assert awkzarr.drop_fields(store, "run").indexes == []
    awkzarr.vacuum(store, older_than=0)
    tagged = awkzarr.open(store, version="both")
    assert tagged.indexes == ["id", ["run", "id"]]
    assert tagged.lookup(ids(7, 1), on="id").row_numbers.tolist() == [7]
    assert len(index_folders(store)) == 2
    awkzarr.untag(store, "both")
    awkzarr.vacuum(store, older_than=0)
    assert index_folders(store) == []
    with pytest.raises(KeyError, match='has no index on "id"'):
        drop_index(store, "id")


def test_an_index_survives_wider_types_and_refuses_a_union(store):
    create_index(ak.to_zarr({"id": np.arange(100, dtype="i1")}, store), "id")
    for more in [1000], [None], [0.5]:
        ds = ak.to_zarr({"id": more}, store, mode="a", evolve=True)
        assert ds.select(where="id == 7").row_numbers.tolist() == [7]
        assert ds.verify().rows == len(ds)
    with pytest.raises(TypeMismatchError, match="Call drop_index first"):
        ak.to_zarr({"id": ["x"]}, store, mode="a", evolve=True)
    assert len(awkzarr.open(store)) == 103


def _flip(folder):
    chunk = next(folder.glob("*/c.0"))
    chunk.write_bytes(bytes(255 - one for one in chunk.read_bytes()))


@pytest.mark.parametrize("damage", [_flip, shutil.rmtree])
def test_damage_is_found_and_repaired_without_loss(store, damage):
    ak.to_zarr({"id": ids(0, 100)}, store)
    create_index(store, "id")
    damage(*index_folders(store))
    with pytest.raises(CorruptDataError, match='makes the index on "id" anew') as caught:
        awkzarr.open(store).verify()
    assert not any(one.rows or one.columns for one in caught.value.damage)
    with pytest.raises(CorruptDataError):
        awkzarr.open(store).lookup(ids(0, 20), on="id")
    ak.to_zarr({"id": ids(100, 5000)}, store, mode="a")
    report = awkzarr.repair(store, apply=True)
    assert (report.applied, report.unplaced, len(report.found)) == (True, (), 1)
    assert awkzarr.open(store).verify().rows == 5100
    assert len(awkzarr.open(store, version=0)) == 100
    assert not awkzarr.repair(store).found


def test_verify_compares_the_index_with_the_keys(store):
    create_index(ak.to_zarr({"id": ids(0, 100)}, store), "id")
    awkzarr.update_rows(store, {"id": 7}, rows=[3])
    for folder in store, store / "commits/2":
        forge(folder, lambda body: body["indexes"][0].pop("pending"))
    with pytest.raises(CorruptDataError, match="does not match the rows' keys"):
        awkzarr.open(store).verify()
    awkzarr.repair(store, apply=True)
    assert awkzarr.open(store).lookup(7, on="id").row_numbers.tolist() == [3]


def test_a_repair_that_loses_rows_indexes_the_rest(store):
    for first in 0, 100:
        ak.to_zarr({"id": ids(first, 100)}, store, mode="a")
    create_index(store, "id")
    shutil.rmtree(store / "parts" / document(store)["parts"][0][0])
    assert awkzarr.repair(store, apply=True, accept_doubts=True).unplaced == ()
    ds = awkzarr.open(store)
    assert ds.lookup(ids(99, 3), on="id", missing="ignore").row_numbers.tolist() == [0, 1]
    assert (ds.verify().rows, document(store)["indexes"][0]["length"]) == (100, 100)


G, WORD = 0x9E3779B97F4A7C15, 2**64


def _mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def _of_bytes(data):
    words = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8))
    return len(data) + sum(_mix(word) * G ** (i + 1) for i, word in enumerate(words))


def test_the_specification_is_enough_to_use_an_index(store):
    """The hashes here follow docs/format.md, and zarr-python reads the arrays."""
    count = 20_000
    texts = ["é" * (n % 23) for n in range(count)]
    table = {
        "n": np.arange(count) - 9,
        "x": np.arange(count) / 2,
        "t": np.arange(count).astype("M8[ms]"),
        "d": pa.array([Decimal(n).scaleb(-2) for n in range(count)], pa.decimal128(9, 3)),
        "s": texts,
    }
    ak.to_zarr(table, store)
    create_index(store, list(table))
    (run,) = document(store)["indexes"][0]["runs"]
    group = zarr.open_group(store / "parts" / run["entries"][0], mode="r")
    offsets, tags, numbers = (array[:] for _, array in sorted(group.arrays()))
    bits = run["entries"][1].bit_length() - 1
    for row, decimal in {0: 0, 3: 3 + 2 * G, 250: 25 + G, 12_000: 120}.items():
        half = struct.unpack("<Q", struct.pack("<d", row / 2))[0] if row % 2 else row // 2
        found = 0
        for word in row - 9, half, row * 10**15, decimal, _of_bytes(texts[row].encode()):
            found = _mix((found + word + G) % WORD)
        bucket, tag = found >> (64 - bits), found >> (48 - bits) & 0xFFFF
        inside = slice(offsets[bucket], offsets[bucket + 1])
        assert numbers[inside][tags[inside] == tag].tolist() == [row]
