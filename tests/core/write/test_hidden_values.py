"""Values that no reader sees are not stored, and go into no copy or export."""

import decimal
import json
import zipfile

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from zarr.codecs import numcodecs

import awkzarr
from tests.support.exact import assert_exact, bits
from tests.support.paths import TESTS
from tests.support.samples import categorical, index
from tests.support.searching import places_with

NUMBER, TEXT = 0x5EC2E75EC2E7, "sEcReT"
SEEN = np.array([True, False, True])
C = ak.contents

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs")


def leaks(store):
    return places_with(store, [NUMBER, TEXT])


def layout(rows):
    return ak.to_layout(rows)


def in_record(content):
    return C.RecordArray([content], ["x"])


#: Three items each, of which the second is to be hidden.
CONTENTS = {
    "numbers": lambda: layout([1, NUMBER, 3]),
    "blocks": lambda: C.NumpyArray(np.array([[1, 2], [3, NUMBER], [5, 6]])),
    "times": lambda: C.NumpyArray(np.array([1, NUMBER, 3], "M8[ns]")),
    "strings": lambda: layout(["a", TEXT, "b"]),
    "lists": lambda: layout([[1], [2, NUMBER], []]),
    "overlapping lists": lambda: C.ListArray(
        index([0, 0, 2], "i4"), index([1, 3, 3], "i4"), layout([1, NUMBER, 3])
    ),
    "records": lambda: layout(
        [{"n": 1, "s": ["a"]}, {"n": NUMBER, "s": [TEXT]}, {"n": 3, "s": []}]
    ),
    "unions": lambda: in_record(layout([1, TEXT, "b"])),
    "indexed": lambda: in_record(C.IndexedArray(index([0, 1, 0], "u4"), layout(["a", TEXT]))),
    "options": lambda: in_record(layout([1, NUMBER, None])),
    "masks": lambda: in_record(ak.mask([1, NUMBER, 3], [True, True, False]).layout),
    "categories": lambda: in_record(layout(categorical([1, 0, 1], [TEXT, "a"], "i4"))),
    "listed categories": lambda: C.ListOffsetArray(
        index([0, 1, 2, 3]), layout(categorical([1, 0, 1], [TEXT, "a"]))
    ),
}
MASKS = {
    "bytes": lambda content: C.ByteMaskedArray(index(~SEEN, "i1"), content, False),
    "bits": lambda content: C.BitMaskedArray(index([0b101], "u1"), content, True, 3, True),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("content", CONTENTS)
def test_a_masked_value_is_stored_only_without_packing(store, content, mask):
    array = ak.Array(MASKS[mask](CONTENTS[content]()))
    before = {key: one.tobytes() for key, one in ak.to_buffers(array)[2].items()}
    assert_exact(awkzarr.to_zarr(array, store).read(), array)
    assert not leaks(store)
    assert {key: one.tobytes() for key, one in ak.to_buffers(array)[2].items()} == before
    assert_exact(awkzarr.to_zarr(array, store, mode="w", pack=False).read(), array)
    assert leaks(store)


def arrow_nulls(values):
    """pyarrow's own `mask=` would put zeros under the nulls."""
    buffers = pa.py_buffer(bytes([0b101])), *values.buffers()[1:]
    return pa.Array.from_buffers(values.type, 3, list(buffers))


SOURCES = {
    "np.ma": lambda: np.ma.array([1, NUMBER, 3], mask=~SEEN),
    "np.ma text": lambda: np.ma.array(["a", TEXT, "b"], mask=~SEEN),
    "np.ma records": lambda: np.ma.array([(1, 2), (3, NUMBER)], "i8,i8", mask=[(0, 0), (0, 1)]),
    "np.ma cells": lambda: np.array([np.ma.array([NUMBER, 1], mask=[1, 0]), np.ones(3, int)], "O"),
    "pandas": lambda: pd.DataFrame({"x": pd.arrays.IntegerArray(np.array([1, NUMBER, 3]), ~SEEN)}),
    "Arrow": lambda: pa.table({"x": arrow_nulls(pa.array([1, NUMBER, 3]))}),
    "Arrow text": lambda: pa.table({"x": arrow_nulls(pa.array(["a", TEXT, "b"]))}),
    "Arrow structs": lambda: pa.StructArray.from_arrays(
        [
            pa.array(["a", TEXT, "b"]).dictionary_encode(),
            pa.array(map(decimal.Decimal, (1, NUMBER, 3))),
        ],
        ["category", "decimal"],
        mask=pa.array(~SEEN),
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_no_library_brings_its_masked_values(store, source):
    awkzarr.to_zarr(SOURCES[source](), store)
    assert not leaks(store)


def masked():
    return ak.Array({"ssn": ak.mask([1, NUMBER, 3], SEEN)})


def plain(store):
    return awkzarr.to_zarr({"ssn": ak.mask([0, 0, 0], [True] * 3)}, store)


def by_writer(data, store):
    with awkzarr.Writer(store) as writer:
        writer.write(data)


def by_dask(data, store):
    dask = pytest.importorskip("dask")
    from awkzarr.dask import to_zarr

    with dask.config.set(scheduler="sync"):
        to_zarr(data if isinstance(data, list) else [dask.delayed(data, traverse=False)], store)


ROUTES = {
    "append": lambda rows, store: awkzarr.to_zarr(rows, plain(store) and store, mode="a"),
    "Writer": by_writer,
    "write_part": lambda rows, store: awkzarr.commit(store, [awkzarr.write_part(rows, store)]),
    "Dask": by_dask,
    "update_rows": lambda rows, store: awkzarr.update_rows(plain(store), rows, rows=[0, 1, 2]),
    "add_fields": lambda rows, store: awkzarr.add_fields(plain(store), {"new": rows.ssn}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_no_route_stores_a_masked_value(store, route):
    ROUTES[route](masked(), store)
    assert not leaks(store)
    found = awkzarr.from_zarr(store)
    assert found[found.fields[-1]][-3:].to_list() == [1, None, 3]


def test_a_masked_item_of_a_cell_is_not_stored(store):
    grid = awkzarr.open_cells(store, "w", shape=2, dtype="i8")
    grid[0] = np.ma.array([1, NUMBER], mask=[0, 1])
    assert not leaks(store)
    assert grid[0].tolist() == [1, None]


@pytest.mark.parametrize(
    "ssn", [[1, NUMBER, 3], ["a", TEXT, "b"], categorical([0, 1, 0], ["a", TEXT])], ids=str
)
@pytest.mark.parametrize("is_function", [True, False])
def test_a_column_that_is_masked_in_place_is_gone_after_a_vacuum(store, ssn, is_function):
    ds = awkzarr.to_zarr({"ssn": ssn, "ok": SEEN}, store)

    def hide(rows):
        return ak.mask(rows.ssn, rows.ok)

    awkzarr.add_fields(ds, {"ssn": hide if is_function else hide(ds.read())}, replace=True)
    awkzarr.compact(store)
    awkzarr.vacuum(store, older_than=0)
    assert not leaks(store)
    assert awkzarr.from_zarr(store).ssn.to_list() == [ssn[0], None, ssn[2]]


@pytest.mark.parametrize("values", [[NUMBER, 2], categorical([0, 1], [TEXT, "a"])], ids=str)
def test_a_new_field_has_no_value_where_its_record_is_none(store, values):
    ds = awkzarr.to_zarr({"hit": ak.mask([{"x": 1}, {"x": 2}], [False, True])}, store)
    found = awkzarr.add_fields(ds, {"hit.y": ak.Array(values)}).read()
    assert not leaks(store)
    assert found.hit.y.to_list() == [None, values[1]]


def unpacked(store):
    """As release 1.1 stored masked values."""
    rows = {name: MASKS["bytes"](CONTENTS[name]()) for name in ("numbers", "categories")}
    ds = awkzarr.to_zarr(ak.Array(rows | {"n": [0, 1, 2]}), store, pack=False)
    assert leaks(store)
    return ds


def test_a_copy_leaves_out_the_masked_values_of_its_source(store, tmp_path):
    ds = unpacked(store)
    assert_exact(awkzarr.to_zarr(ds, tmp_path / "copy").read(), ds.read())
    assert not leaks(tmp_path / "copy")


def test_updates_and_compaction_leave_out_stored_masked_values(store):
    ds, old = unpacked(store), leaks(store)
    for n in range(6):
        ds = awkzarr.update_rows(ds, {"n": n}, rows=[1, n % 2 * 2])
    assert leaks(store) == old
    assert_exact(awkzarr.compact(store).read(), ds.read())
    awkzarr.vacuum(store, older_than=0)
    assert not leaks(store)


def arrow_bytes(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def test_an_arrow_table_has_no_masked_value(store):
    data = arrow_bytes(unpacked(store).to_arrow())
    assert TEXT.encode() not in data
    assert np.int64(NUMBER).tobytes() not in data


def test_the_spare_bits_of_a_mask_tell_nothing_of_other_rows(store):
    option = C.BitMaskedArray(index([0b10110101], "u1"), layout(np.arange(8)), True, 3, True)
    assert awkzarr.to_zarr(option, store).read().layout.mask.data.tolist() == [0b101]


def test_a_masked_value_does_not_count_against_a_type(store):
    awkzarr.to_zarr(np.ma.array([0.5]), store)
    ds = awkzarr.to_zarr(np.ma.array([1, 2**60 + 1], mask=[0, 1]), store, mode="a")
    assert ds.read().to_list() == [0.5, 1.0, None]
    awkzarr.to_zarr(np.ma.array(np.array([1], "M8[ns]")), store, mode="w")
    ds = awkzarr.to_zarr(np.ma.array(np.array([1, 2**50], "M8[s]"), mask=[0, 1]), store, mode="a")
    assert ak.is_none(ds.read()).to_list() == [False, False, True]


def test_blanks_are_valid_for_every_logical_type(store):
    pytest.importorskip("xarray")
    columns = {
        "decimal": pa.array(map(decimal.Decimal, ("0.25", "-0.50", "0.75")), pa.decimal128(2, 2)),
        "decimals": pa.array(map(decimal.Decimal, "123")).dictionary_encode(),
        "date": pa.array([86_400_000] * 3, pa.date64()),
        "zoned": pa.array([1, 2, 3], pa.timestamp("s", "Asia/Tokyo")),
        "ordered": pa.DictionaryArray.from_arrays([1, 0, 1], ["lo", "hi"], ordered=True),
        "map": pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int64())),
        "uuid": pa.array([b"0123456789abcdef"] * 3, pa.uuid()),
    }
    fields = [pa.field(name, one.type, nullable=False) for name, one in columns.items()]
    for seen in (SEEN, np.zeros(3, bool)):
        rows = pa.StructArray.from_arrays(
            list(columns.values()), fields=fields, mask=pa.array(~seen)
        )
        ds = awkzarr.to_zarr(pa.table({"s": rows}), store, mode="w")
        found = ds.to_arrow()
        found.validate(full=True)
        assert found["s"].to_pylist() == rows.to_pylist()
        assert ds.to_pandas()["s"].isna().tolist() == (~seen).tolist()
        assert len(ds.select(where="s.decimal > 0")) == seen.sum()


@pytest.mark.parametrize(
    "codec",
    [
        numcodecs.FixedScaleOffset(offset=1000, scale=1, dtype="i8", astype="u1"),
        numcodecs.Delta(dtype="i8", astype="u2"),
    ],
    ids=["range", "steps"],
)
@pytest.mark.parametrize("mask", [[1, 0, 1, 0], [1, 1, 1, 1]])
def test_a_blank_does_not_disturb_a_filter(store, codec, mask):
    values = np.ma.array([1000, 1001, 1002, 1003], mask=mask)
    ds = awkzarr.to_zarr({"x": values}, store, encoding={"x": {"filters": [codec]}})
    assert ds.read().x.to_list() == values.tolist()
    (data,) = (zarr.open_array(path)[:] for path in store.glob("parts/*/*-data"))
    assert set(data.tolist()) <= {0, *values.compressed().tolist()}
    assert awkzarr.purge(store).rewritten == 0


def people(store):
    names = categorical([0, 1, 0], ["a", TEXT, "unused"])
    grades = pd.Categorical(["lo", "hi", "lo"], ["lo", "mid", "hi"], ordered=True)
    return awkzarr.to_zarr({"n": [0, 1, 2], "name": names, "grade": pd.Series(grades)}, store)


def categories(rows):
    return [ak.categories(rows[name]).to_list() for name in ("name", "grade")]


WITHOUT_A_ROW = {
    "where": lambda ds: ds.select(where="n != 1"),
    "rows": lambda ds: ds.select(rows=[2, 0, 0]),
    "delete": lambda ds: awkzarr.delete_rows(ds, rows=[1]),
    "update": lambda ds: awkzarr.update_rows(ds, {"name": "a"}, rows=[1]),
}


@pytest.mark.parametrize("way", WITHOUT_A_ROW)
def test_a_category_does_not_outlive_its_rows(store, tmp_path, way):
    ds, expected = WITHOUT_A_ROW[way](people(store)), [["a"], ["lo", "mid", "hi"]]
    for i, data in enumerate([ds, ds.read(), ds.read(virtual=True)]):
        copy = awkzarr.to_zarr(data, tmp_path / f"{i}").read()
        assert copy.to_list() == ds[:].to_list()
        assert categories(copy) == expected
        assert not leaks(tmp_path / f"{i}")
    frame = ds.to_pandas()
    assert [frame[name].cat.categories.tolist() for name in ("name", "grade")] == expected
    assert TEXT.encode() not in arrow_bytes(ds.to_arrow()) + arrow_bytes(pa.table(ds))


def test_a_filtered_read_has_no_category_of_another_row(store, tmp_path):
    assert categories(people(store).read(where="n != 1"))[0] == ["a"]
    pytest.importorskip("dask")
    from awkzarr.dask import to_delayed

    by_dask(to_delayed(store, where="n != 1", rows_per_partition=1), tmp_path / "copy")
    assert not leaks(tmp_path / "copy")


def test_a_whole_dataset_copies_with_its_unused_categories(store, tmp_path):
    ds = people(store)
    for i, whole in enumerate([ds, ds.select(where="n >= 0"), ds.select(rows=[2, 1, 0])]):
        copy = awkzarr.to_zarr(whole, tmp_path / f"{i}").read()
        assert categories(copy)[0] == ["a", TEXT, "unused"]
        assert bits(copy) == bits(whole.read())
    assert ds.to_pandas()["name"].cat.categories.tolist() == ["a", TEXT, "unused"]


def test_batches_and_indexing_keep_the_codes_of_the_categories(store):
    ds = people(store).select(rows=[1, 2])
    assert [batch.name.layout.index.data.tolist() for batch in ds.batches(1)] == [[1], [0]]
    assert ds[:1].name.layout.index.data.tolist() == [1]


def test_a_copy_has_no_range_of_the_values_that_it_leaves_out(store, tmp_path):
    xr = pytest.importorskip("xarray")
    described = {"actual_range": [1, NUMBER], "long_name": "count"}
    ds = awkzarr.to_zarr(
        xr.Dataset({"x": ("i", [1, NUMBER], described), "y": ("i", [1, 2])}), store
    )
    assert ds.to_xarray().x.attrs == described
    awkzarr.to_zarr(ds.select(columns="y"), tmp_path / "columns")
    rows = awkzarr.to_zarr(ds.select(rows=[0]), tmp_path / "rows")
    assert not leaks(tmp_path / "columns") + leaks(tmp_path / "rows")
    assert rows.to_xarray().x.attrs == {"long_name": "count"}


@pytest.mark.parametrize(
    "attrs",
    [
        {"type": "FeatureCollection", "bbox": [1, 1, NUMBER, 1]},
        {"awkzarr.metadata": {"geo": json.dumps({"columns": {"geometry": {"bbox": [NUMBER]}}})}},
    ],
    ids=["GeoJSON", "GeoParquet"],
)
def test_a_copy_has_no_bounds_of_the_shapes_that_it_leaves_out(store, tmp_path, attrs):
    ds = awkzarr.to_zarr({"geometry": [1, NUMBER], "n": [0, 1]}, store, attrs=attrs)
    assert awkzarr.to_zarr(ds, tmp_path / "whole").attrs == attrs
    for i, some in enumerate([ds.select(rows=[0]), ds.select(columns="n")]):
        awkzarr.to_zarr(some, tmp_path / f"{i}")
        assert not leaks(tmp_path / f"{i}")


def test_a_store_from_release_1_1_copies_and_purges_without_its_masked_values(store, tmp_path):
    with zipfile.ZipFile(TESTS / "data/release-1.1/masked.zip") as archive:
        archive.extractall(store)
    rows = awkzarr.from_zarr(store)
    assert leaks(store)
    assert_exact(awkzarr.to_zarr(awkzarr.open(store), tmp_path / "copy").read(), rows)
    awkzarr.purge(store)
    assert not leaks(store) + leaks(tmp_path / "copy")
    assert_exact(awkzarr.from_zarr(store), rows)
