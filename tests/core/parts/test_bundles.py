"""Small buffers end to end in a few arrays."""

from pathlib import Path

import awkward as ak
import dask
import numpy as np
import pytest
import zarr

import awkzarr
import awkzarr.dask
from tests.support.exact import assert_exact
from tests.support.samples import events, every_node, long_doubles
from tests.support.stores import Counting, document, files, is_bundled, part_folders, unpacked


def wide(rows, columns=40):
    random = np.random.default_rng(0)
    counts = random.poisson(2, rows)
    flat = {f"f{i}": random.integers(0, 2**62, rows) for i in range(columns)}
    hits = ak.zip({f"h{i}": random.integers(0, 2**62, counts.sum()) for i in range(columns)})
    return ak.zip(flat | {"hits": ak.unflatten(hits, counts)}, depth_limit=1)


def bundled(store):
    """Whether each part that holds values is bundled."""
    manifest = document(store)
    patches = [one["values"] for one in manifest.get("edits", {}).get("patches", [])]
    return [is_bundled(store / "parts" / one[0]) for one in manifest["parts"] + patches]


@pytest.mark.parametrize(("name", "zarr_format"), [("a.zarr", 3), ("a.zarr", 2), ("a.zip", 3)])
def test_every_kind_of_node_comes_back(tmp_path, name, zarr_format):
    array = ak.Array(every_node() | long_doubles())
    ds = ak.to_zarr(array, tmp_path / name, bundle=True, zarr_format=zarr_format)
    assert_exact(ak.from_zarr(tmp_path / name), array)
    plain = ak.to_zarr(array, tmp_path / f"plain-{name}", bundle=False, zarr_format=zarr_format)
    assert ds.verify().objects < plain.verify().objects / 2


def test_offsets_and_content_never_share_an_array_and_large_buffers_have_their_own(store):
    rows = 140_000
    array = ak.zip(
        {"a": [[1, 5], [9]], "b": [[3], [8, 2]], "big": [np.arange(rows), []]}, depth_limit=1
    )
    ak.to_zarr(array, store, bundle=True)
    (part,) = map(document, part_folders(store))
    a, b, big = unpacked(part)["nodes"]["children"]
    assert a["buffers"]["offsets"] == b["buffers"]["offsets"] != a["children"][0]["buffers"]["data"]
    assert a["children"][0]["buffers"] == b["children"][0]["buffers"]
    assert "places" not in big["children"][0]
    path = part["arrays"][a["children"][0]["buffers"]["data"]]["path"]
    assert zarr.open_array(store / path, mode="r")[:].tolist() == [1, 5, 9, 3, 8, 2]


def test_a_column_or_a_row_fetches_only_its_own_chunks(store):
    array = wide(20_000)
    ak.to_zarr(array, store, bundle=True)
    counting = Counting(store)
    ds = awkzarr.open(counting)
    assert_exact(ds.read(columns="f7"), array[["f7"]])
    # Its own 160 kB, a chunk of each neighbour, and the shard's index.
    assert sum(size for _, size in counting.chunk_reads) < 160_000 + 3 * 32_768
    counting.reset()
    assert ds.read(columns="hits.h3", rows=[777]).hits.h3.to_list() == [
        array.hits.h3[777].to_list()
    ]
    assert sum(size for _, size in counting.chunk_reads) < 3 * 32_768


def columns(count, nbytes, extra_bytes=0):
    """So many float64 columns of one size, and a list of bytes that is long in its first row."""
    rows = nbytes // 8
    fields = {f"f{i}": np.arange(rows) + float(i) for i in range(count)}
    if extra_bytes:
        counts = np.concatenate([[extra_bytes], np.zeros(rows - 1, int)])
        fields["extra"] = ak.unflatten(np.resize(np.arange(9, dtype="u1"), extra_bytes), counts)
    return ak.Array(fields)


@pytest.mark.parametrize(
    ("count", "nbytes", "extra_bytes", "arrays"),
    [
        # Just under 8 MiB in all, and just over.
        (16, (512 << 10) - 8, 0, 1),
        (16, 512 << 10, 0, 16),
        # 63 small buffers, and 64. The offsets of the long list are one of them.
        (62, 80, 8 << 20, 64),
        (63, 80, 8 << 20, 3),
        # Buffers of 1 MiB never share an array.
        (2, 1 << 20, 0, 2),
    ],
)
def test_by_default_a_part_is_bundled_if_it_is_small_or_has_many_small_buffers(
    store, count, nbytes, extra_bytes, arrays
):
    array = columns(count, nbytes, extra_bytes)
    assert_exact(ak.to_zarr(array, store).read(), array)
    (part,) = part_folders(store)
    assert len(list(zarr.open_group(part, mode="r").arrays())) == arrays
    assert "settings" not in document(store)
    awkzarr.compact(store)
    assert part_folders(store) == [part]


def test_each_part_is_judged_by_itself_unless_the_dataset_has_a_setting(store):
    large, small = columns(16, 512 << 10), columns(16, 80)
    for array, bundle in [(large, None), (small, None), (large, True), (large, None)]:
        ak.to_zarr(array, store, mode="a", bundle=bundle)
    assert bundled(store) == [False, True, True, True]


def test_a_buffer_that_would_be_alone_in_its_bundle_is_an_ordinary_array(store):
    ak.to_zarr({"a": [1, 2], "b": [3, 4], "x": [[0.5], [1.5, 2.5]]}, store)
    arrays = zarr.open_group(*part_folders(store), mode="r").arrays()
    assert {name.partition("-")[2]: one[:].tolist() for name, one in arrays} == {
        "bundle.int64-data": [1, 2, 3, 4],
        "x-offsets": [0, 1, 3],
        "x-data": [0.5, 1.5, 2.5],
    }


def test_a_thousand_columns_in_twenty_appends_take_few_files(store):
    array = wide(20, columns=500)
    for row in range(20):
        ak.to_zarr(array[row : row + 1], store, mode="a")
    # A commit and a part take two each, and each array of the part three.
    assert len(list(store.rglob("*"))) <= 5 + 20 * (2 + 2 + 2 * 3)
    assert_exact(ak.from_zarr(store), array)


def test_the_converted_nanoaod_takes_few_files(corpus, cli):
    cli("convert", str(next((corpus / "root").glob("*[nN]ano*"))), "events.zarr")
    assert len(list(Path("events.zarr").rglob("*"))) <= 100


@pytest.mark.parametrize("bundle", [None, True])
@pytest.mark.parametrize("compression", ["auto", None])
def test_compact_leaves_buffers_that_bundling_keeps_apart(store, bundle, compression):
    n = np.arange(40_000)
    widths = {f"u{bits}": n * 997 % 2**bits + 2**bits // 2 for bits in (6, 14, 30, 60)}
    constants = {f"c{i}": np.full(len(n), i) for i in range(10)}
    encoded = {f"e{i}": n + 0.5 for i in range(10)}
    options = {"bundle": bundle, "compression": compression, "encoding": {"e*": {}}}
    ak.to_zarr(widths | constants | encoded, store, **options)
    before = part_folders(store)
    awkzarr.compact(store)
    assert part_folders(store) == before


def test_compact_gathers_the_arrays_of_added_fields_once_they_are_many(store):
    ak.to_zarr(array := wide(10), store)
    for i in range(9):
        before = part_folders(store)
        awkzarr.compact(store)
        assert part_folders(store) == before
        awkzarr.add_fields(store, {f"g{i}": array.f0 + i})
    ds = awkzarr.compact(store)
    assert len(document(*part_folders(store))["arrays"]) == 2
    assert ds["g8"].read().to_list() == (array.f0 + 8).to_list()


def test_a_lost_bundle_costs_its_own_columns_in_its_own_part(store):
    rows = [{"a": n, "b": -n, "x": n / 2} for n in range(6)]
    for some in (rows[:3], rows[3:]):
        ak.to_zarr(some, store, mode="a")
    next(part_folders(store)[1].glob("*bundle*/c.0")).unlink()
    with pytest.raises(awkzarr.CorruptDataError) as caught:
        awkzarr.open(store).verify()
    assert [(one.columns, one.rows) for one in caught.value.damage] == [(("a", "b"), range(3, 6))]
    awkzarr.repair(store, apply=True)
    assert ak.from_zarr(store, columns="x").x.to_list() == [row["x"] for row in rows]
    assert ak.from_zarr(store, rows=slice(3)).to_list() == rows[:3]


def _writer(store, **options):
    with awkzarr.Writer(store, mode="a", **options) as writer:
        writer.write(events(5))


WRITES = {
    "append": lambda s, **o: ak.to_zarr(events(5), s, mode="a", **o),
    "Writer": _writer,
    "write_part": lambda s, **o: awkzarr.commit(
        s, [awkzarr.write_part(events(5), s, **o)], mode="a"
    ),
    "Dask": lambda s, **o: awkzarr.dask.to_zarr([dask.delayed(events)(5)], s, mode="a", **o),
    "update_rows": lambda s, **o: awkzarr.update_rows(s, events(1), rows=[3], **o),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_small_write_is_bundled_by_default(store, name):
    ak.to_zarr(events(20), store)
    WRITES[name](store)
    assert bundled(store) == [True, True]


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("choice", [False, True])
def test_a_write_follows_the_dataset_unless_it_is_told(store, name, choice):
    ak.to_zarr(events(20), store, bundle=choice)
    WRITES[name](store)
    assert bundled(store) == [choice, choice]
    WRITES[name](store, bundle=not choice)
    assert bundled(store)[-1] != choice
    assert awkzarr.open(store).verify().rows == (20 if name == "update_rows" else 30)


def test_the_choice_outlasts_new_fields_compaction_and_the_loss_of_all_rows(store):
    ak.to_zarr(events(20), store, bundle=False)
    awkzarr.add_fields(store, {"twice": "met * 2"})
    awkzarr.compact(awkzarr.delete_rows(store, rows=slice(None)))
    ak.to_zarr(ak.with_field(events(3), 1.0, "twice"), store, mode="a")
    assert not any(bundled(store))
    ak.to_zarr(events(3), store, mode="w")
    assert bundled(store) == [True]


@pytest.mark.parametrize("choice", [False, True])
def test_compact_converts_a_lone_part_and_then_has_nothing_to_do(store, choice):
    array = wide(50)
    ak.to_zarr(array, store, bundle=not choice)
    ds = awkzarr.compact(store, bundle=choice)
    assert bundled(store) == [choice]
    assert_exact(ds.read(), array)
    assert_exact(ak.from_zarr(store, version=0), array)
    parts = document(store)["parts"]
    awkzarr.compact(store, bundle=choice)
    assert document(store)["parts"] == parts


@pytest.mark.parametrize("erase", [awkzarr.compact, lambda s: awkzarr.purge(s, older_than=0)])
def test_no_byte_of_a_dropped_field_is_left_in_a_bundle(store, erase):
    array = wide(10)
    ak.to_zarr(array, store, compression=None)
    secret = array.f3.to_numpy()[:1].tobytes()
    awkzarr.vacuum(awkzarr.drop_fields(store, "f3"), older_than=0)
    assert any(secret in data for data in files(store).values())
    erase(store)
    awkzarr.vacuum(store, older_than=0)
    assert not any(secret in data for data in files(store).values())
    assert_exact(ak.from_zarr(store), ak.without_field(array, "f3"))


def test_damage_is_traced_to_the_columns_and_rows_in_its_chunk(store):
    array = wide(1024, columns=4)[["f0", "f1", "f2", "f3"]]
    ak.to_zarr(array, store, bundle=True, compression=None, chunk_bytes=1024)
    (shard,) = store.glob("parts/*/*/c.0")
    data = bytearray(shard.read_bytes())
    data[data.index(array.f2.to_numpy()[300].tobytes())] ^= 1
    shard.write_bytes(data)
    ds = awkzarr.open(store)
    with pytest.raises(awkzarr.CorruptDataError) as caught:
        ds.verify()
    (damage,) = caught.value.damage
    assert (damage.columns, damage.rows) == (("f2",), range(256, 384))
    with pytest.raises(awkzarr.CorruptDataError, match="bundle"):
        ds.read(columns="f2")
    assert_exact(ds.read(columns=["f1", "f3"]), array[["f1", "f3"]])


@pytest.mark.parametrize("options", [{}, {"bundle": False}, {"zarr_format": 2}], ids=str)
def test_the_count_of_objects_is_that_of_the_files(store, options):
    ds = ak.to_zarr(wide(3000), store, **options)
    if "zarr_format" not in options:
        ds = awkzarr.delete_rows(ak.to_zarr(wide(5), store, mode="a"), rows=slice(0, None, 2))
    assert ds._view.source.object_count() == len(files(store))


def test_only_a_flag_is_taken(store):
    with pytest.raises(TypeError, match="bundle must be"):
        ak.to_zarr([1], store, bundle="yes")
    assert not store.exists()


@pytest.mark.parametrize("compression", ["auto", None])
def test_long_constant_columns_take_no_chunks(store, compression):
    columns = {f"c{i}": np.full(20_000, i % 3 * 1.5) for i in range(12)}
    array = ak.Array(columns | {"zero": np.full(20_000, -0.0), "z": np.full(20_000, 1 + 1j)})
    ds = ak.to_zarr(array, store, bundle=True, compression=compression)
    assert_exact(ds.read(), array)
    assert_exact(ds.read(rows=[19_999, 3]), ak.to_packed(array[[19_999, 3]]))
    # One array for each of the three values. Zarr's fill value cannot be trusted with the others.
    assert len([key for key in files(store) if key.endswith("-data/zarr.json")]) == 3 + 2
    assert len({key.split("/")[2] for key in files(store) if "/c." in key}) <= 2


def test_compaction_records_the_choice_even_if_no_row_is_left(store):
    awkzarr.delete_rows(ak.to_zarr(wide(2), store), rows=[0, 1])
    awkzarr.compact(store, bundle=False)
    ak.to_zarr(wide(2), store, mode="a")
    assert not bundled(store)[-1]
