import json

import awkward as ak
import numcodecs
import numpy as np
import pytest
from matplotlib.figure import Figure

import awkzarr
from tests.support.samples import categorical, events
from tests.support.stores import document, part_folders, unpacked
from tests.support.ways import by_appends


def stored(batches, store, **options):
    return by_appends(store, batches, **options)


def chunk_bytes(store):
    return sum(file.stat().st_size for file in store.rglob("c.*"))


def assert_lengths(found, lengths):
    lengths = ak.to_numpy(ak.flatten(lengths, axis=None))
    assert (found.count, found.min, found.max) == (len(lengths), lengths.min(), lengths.max())
    assert found.mean == pytest.approx(lengths.mean())
    assert found.empty == np.sum(lengths == 0)
    assert list(found.histogram) == np.bincount(lengths // found.bin_width).tolist()


def assert_describes(column, array):
    assert column.count == ak.count(array)
    assert (column.min, column.max) == (ak.min(array), ak.max(array))
    nones = [ak.sum(ak.is_none(array, axis=axis)) for axis in range(array.ndim)]
    assert column.missing == sum(nones)
    assert [one.missing for one in column.lists] == nones[:-1]
    for axis, found in enumerate(column.lists, 1):
        assert_lengths(found, ak.num(array, axis=axis))


@pytest.mark.parametrize("parts", [1, 3, 70])
def test_statistics_are_those_of_the_array_in_memory(store, parts):
    array = events(210)
    with awkzarr.Writer(store, part_bytes=1) as writer:
        for rows in np.array_split(np.arange(210), parts):
            writer.write(ak.to_packed(array[rows]))
    found = awkzarr.open(store).describe()
    assert (found.rows, found.parts) == (210, parts)
    assert (found.memory_bytes, found.stored_bytes) == (array.layout.nbytes, chunk_bytes(store))
    assert_describes(found["met"], array.met)
    assert_lengths(found["jets"].lists[0], ak.num(array.jets))
    assert_describes(found["jets.pt"], ak.flatten(array.jets.pt))
    assert found["jets"].memory_bytes == array.jets.layout.nbytes


def test_statistics_follow_promoted_types_and_new_fields(store):
    batches = [
        [{"x": [[]], "n": 2**40}],
        [{"x": [[1, 2], [-7] * 100], "n": 3}, {"x": None, "n": 4}],
        [{"x": [[0.5, None], None], "n": 1.5, "new": [3]}],
    ]
    found = stored(batches, store, evolve=True).describe()
    array = ak.Array([row for batch in batches for row in batch])
    for name in ("x", "n", "new"):
        assert_describes(found[name], array[name])
    assert type(found["x"].min) is float
    assert found["x"].type == "option[var * option[var * ?float64]]"


def test_a_narrowed_dataset_describes_what_it_would_read(store):
    array = ak.Array([{"a": [{"x": 1, "y": [2, 3]}, None, {"x": None, "y": []}]}, {"a": None}])
    ds = awkzarr.to_zarr(array, store)
    for name in "xy":
        column = ds["a", name].describe()[()]
        assert_describes(column, array["a", name])
        assert f"2 * {column.type}" == str(array["a", name].type)
    assert [column.name for column in ds["a", ["y", "x"]].describe()] == ["", "y", "x"]


def test_content_that_no_row_reaches_is_not_counted(store):
    array = ak.Array([[100], [1, 2], [3], [-100]])[1:3]
    assert_describes(awkzarr.to_zarr(array, store, pack=False).describe()[()], array)


def test_inner_dimensions_of_numbers_count_as_lists(store):
    array = ak.Array(ak.contents.NumpyArray(np.arange(24).reshape(4, 3, 2)))
    column = awkzarr.to_zarr(array, store).describe()[()]
    assert_describes(column, array)
    assert column.type == "3 * 2 * int64"
    assert [one.regular for one in column.lists] == [True, True]


def test_strings_booleans_and_categories(store):
    fields = {"s": ["é", "", None, "abc"], "b": [True, False, True, True]}
    array = ak.Array(fields | {"c": categorical([1, 1, -1, 1], [9.5, 2.5])})
    found = awkzarr.to_zarr(array, store).describe()
    assert_lengths(found["s"].strings, ak.Array([2, 0, 3]))
    assert (found["s"].count, found["s"].missing, found["b"].true) == (3, 1, 3)
    assert (found["c"].count, found["c"].missing, found["c"].max) == (3, 1, 2.5)


def test_a_union_is_described_member_by_member(store):
    rows = [{"u": 1}, {"u": {"x": 2.5}}, {"u": None}, {"u": 5}]
    found = awkzarr.to_zarr(rows, store).describe()
    assert (found["u"].count, found["u"].missing) == (3, 1)
    assert (found["u<0>"].count, found["u<0>"].max, found["u<1>.x"].max) == (2, 5, 2.5)
    with pytest.raises(KeyError, match=r'Ask for "u<1>\.x"'):
        found["u.x"]


def test_shared_offsets_are_counted_once(store):
    jets = events(500).jets
    found = awkzarr.to_zarr(ak.Array({"a": jets.pt, "b": jets.eta}), store).describe()
    assert sum(column.stored_bytes for column in found) == chunk_bytes(store)


def test_columns_are_found_by_name_and_by_path(store):
    found = awkzarr.to_zarr([{"a": {"b": 1}, "a.b": 2, "": 3}], store).describe()
    assert [found[key].max for key in ("a.b", ("a", "b"), ("a.b",), "")] == [2, 1, 2, 3]
    assert "a" in found
    assert "b" not in found
    with pytest.raises(KeyError, match="Did you mean"):
        found["a.bb"]


def test_the_dict_is_strict_json(store):
    times = np.array(["2020-01-02", "NaT", "1969-12-31"], "M8[D]")
    array = ak.Array({"x": [-np.inf, np.nan, 1.5], "t": times, "u": np.full(3, 2**64 - 1, "u8")})
    found = awkzarr.to_zarr(array, store).describe()
    plain = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert plain == found.to_dict()
    assert (plain["rows"], plain["parts"], plain["type"]) == (3, 1, str(array.type))
    assert [(column["min"], column["max"]) for column in plain["columns"]] == [
        ("-Infinity", 1.5),
        ("1969-12-31", "2020-01-02"),
        (2**64 - 1, 2**64 - 1),
    ]
    assert found["t"].max == times[0]


def test_statistics_are_of_what_a_lossy_filter_gives_back(store):
    lossy = {"*": {"filters": [numcodecs.FixedScaleOffset(0, 1, "f8", "i1")], "chunks": 2}}
    ds = awkzarr.to_zarr([0.4, 1, 1.6], store, encoding=lossy)
    assert_describes(ds.describe()[()], ak.Array([0.0, 1.0, 2.0]))
    assert ds.plot(ax=Figure().subplots()).patches[0].get_data().values.sum() == 3


def test_a_field_that_is_added_to_shared_records_is_counted_once(store):
    ds = awkzarr.to_zarr(ak.Array([[{"x": 1}]])[[0, 0]], store)
    found = awkzarr.add_fields(ds, {"y": [[None], [2]]}).describe()["y"]
    assert (found.count, found.missing) == (1, 1)


def test_content_that_rows_share_counts_for_each(store):
    lists = ak.Array([[1, None], [], [5, 6, 7]])
    array = ak.Array({"a": lists[[0, 2, 0, 0, 0, 0]], "c": categorical([2, 2, 0, 2, 1, 2], lists)})
    found = awkzarr.to_zarr(array, store).describe()
    assert_describes(found["a"], array.a)
    assert_describes(found["c"], ak.Array(array.c.to_list()))


@pytest.mark.parametrize(("depth", "count"), [(30, 3**30), (45, None)])
def test_deep_sharing_takes_no_longer_than_its_content(depth, count, store):
    layout = ak.contents.NumpyArray(np.ones(1, bool))
    for _ in range(depth):
        rows = ak.contents.IndexedOptionArray(ak.index.Index64(np.zeros(3, int)), layout)
        layout = ak.contents.RegularArray(rows, 3)
    assert awkzarr.to_zarr(layout, store).describe()[()].true == count


def test_the_range_of_long_doubles_includes_them(store):
    values = 1 + np.array([-1, 1], np.longdouble) * np.finfo(np.longdouble).eps
    found = awkzarr.to_zarr(values, store).describe()[()]
    assert found.min <= values[0] < values[1] <= found.max


def test_complex_numbers_have_no_range_even_in_a_part_of_integers(store):
    assert stored([[1], [5 + 1j]], store).describe()[()].max is None


def test_nan_and_nat_are_counted_in_a_parts_record(store):
    fields = {"f": [1.5, np.nan, np.nan], "t": np.array([1, "NaT", 2], "M8[s]"), "i": [1, 2, 3]}
    awkzarr.to_zarr(fields, store)
    nodes = unpacked(document(part_folders(store)[0]))["nodes"]["children"]
    assert [node["summary"].get("nan") for node in nodes] == [2, 1, None]
