from datetime import timedelta

import awkward as ak
import numpy as np
import pytest

import awkzarr
from tests.support.exact import assert_same_buffers
from tests.support.samples import events
from tests.support.stores import files, part_folders


def test_compaction_merges_small_parts_and_leaves_large_ones(store):
    array = events(20_000)
    for start, stop in [
        (0, 10),
        (10, 20),
        (20, 19_000),
        *((at, at + 100) for at in range(19_000, 20_000, 100)),
    ]:
        ak.to_zarr(array[start:stop], store, mode="a")
    large = part_folders(store)[2]
    assert_same_buffers(awkzarr.compact(store, part_bytes=500_000).read(), array)
    assert [folder == large for folder in part_folders(store)] == [False, True, False]
    assert_same_buffers(awkzarr.compact(store).read(), array)
    before = files(store / "parts")
    assert awkzarr.compact(store).verify().parts == 1
    assert files(store / "parts") == before


def test_vacuum_frees_what_was_replaced_and_spares_a_live_writer(store):
    for n in range(3):
        ak.to_zarr([n, 9], store, mode="a")
    awkzarr.compact(store)
    part = awkzarr.write_part([7], store)
    (store / "parts" / "notes.txt").write_text("not ours")
    before = files(store)
    report = awkzarr.vacuum(store)
    gone = [before[key] for key in before.keys() - files(store).keys()]
    assert (report.objects, report.nbytes, report.spared) == (9, sum(map(len, gone)), 1)
    assert awkzarr.commit(store, [part], mode="a").read().to_list() == [0, 9, 1, 9, 2, 9, 7]
    assert (store / "parts" / "notes.txt").exists()


def test_vacuum_removes_old_leftovers_and_they_cannot_be_committed(store):
    ak.to_zarr([1], store)
    part = awkzarr.write_part([2], store)
    (store / ".awkzarr-0123456789abcdef.tmp").write_text("left by a killed writer")
    assert awkzarr.vacuum(store, older_than=timedelta(0)).objects == 3
    with pytest.raises(awkzarr.ConflictError):
        awkzarr.commit(store, [part], mode="a")
    with pytest.raises(ValueError, match="negative"):
        awkzarr.vacuum(store, older_than=-1)


def test_vacuum_deletes_nothing_if_it_cannot_tell_what_is_reached(store):
    ak.to_zarr([{"x": 1}, {"x": 2}], store)
    awkzarr.add_fields(store, {"y": [3, 4]})
    (part_folders(store)[0] / "zarr.json").write_text("")
    before = files(store / "parts")
    with pytest.raises(awkzarr.CorruptDataError):
        awkzarr.vacuum(store, older_than=0)
    assert files(store / "parts") == before


def test_verify_counts_every_object(store):
    ak.to_zarr(events(100), store, chunk_bytes=100)
    report = ak.to_zarr(events(100), store, mode="a").verify()
    objects = files(store)
    assert (report.rows, report.parts) == (200, 2)
    assert (report.objects, report.nbytes) == (len(objects), sum(map(len, objects.values())))


def test_verify_reports_all_damage_with_its_rows_and_columns(store):
    # Lists of four float64, and chunks of 8 items, so that chunk n of x is rows 2n and 2n + 1.
    x = ak.unflatten(np.arange(400.0), np.full(100, 4))
    array = ak.Array({"hits": ak.zip({"x": x, "y": -x}), "n": np.arange(100)})
    for _ in range(3):
        ds = ak.to_zarr(array, store, mode="a", chunk_bytes=64, compression=None, bundle=False)
    first, second, third = part_folders(store)
    shard = second / "1-hits.x-data" / "c.0"
    data = bytearray(shard.read_bytes())
    data[10 * (64 + 4)] ^= 1
    shard.write_bytes(data)
    (first / "3-n-data" / "c.0").unlink()
    metadata = first / "2-hits.y-data" / "zarr.json"
    metadata.write_text(metadata.read_text().replace("float64", "int64"))
    (third / "zarr.json").unlink()
    (store / "commits" / "1" / "zarr.json").write_text("{}")
    with (second / "3-n-data" / "c.0").open("ab") as file:
        file.write(b"more")
    with pytest.raises(
        awkzarr.CorruptDataError, match=r'affects rows 120 to 121 of "hits\.x"'
    ) as caught:
        ds.verify()
    assert {one.key: (one.rows, one.columns) for one in caught.value.damage} == {
        "commits/1/zarr.json": (range(0), ()),
        f"parts/{first.name}/2-hits.y-data/zarr.json": (range(100), ("hits.y",)),
        f"parts/{first.name}/3-n-data/c.0": (range(100), ("n",)),
        f"parts/{second.name}/1-hits.x-data/c.0": (range(120, 122), ("hits.x",)),
        f"parts/{second.name}/3-n-data/c.0": (range(100, 200), ("n",)),
        f"parts/{third.name}/zarr.json": (range(200, 300), ("hits", "n")),
    }
