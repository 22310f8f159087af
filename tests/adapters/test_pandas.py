import datetime
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr

TIMES = pd.to_datetime(["2020-01-01 00:00:00.000000001", None, "2021-06-01 00:00:00.000000000"])
COLUMNS = {
    "float32": np.array([0.1, np.nan, -0.0], "f4"),
    "uint64": np.array([0, 2**64 - 1, 5], "u8"),
    "complex": [1j, 2, 3],
    "nanoseconds": TIMES,
    "zone": TIMES.tz_localize("Europe/Paris"),
    "durations": TIMES - TIMES[0],
    "Int64": pd.array([2**53 + 1, None, 3], "Int64"),
    "UInt8": pd.array([1, 2, 3], "UInt8"),
    "Float32": pd.array([0.5, None, 3], "Float32"),
    "boolean": pd.array([True, None, False]),
    "text": ["007", None, "é"],
    "bytes": [b"\xff", b"", None],
    "category": pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True),
    "decimal": [Decimal("1.50"), None, Decimal("-2.25")],
    "date": [datetime.date(2020, 2, 29), None, datetime.date(1, 1, 1)],
    "time": [datetime.time(1, 2, 3), None, datetime.time(0)],
    "period": pd.period_range("2020-01", periods=3, freq="M"),
    "interval": pd.interval_range(0, 3),
    "dicts": [{"a": 1}, None, {"a": 2}],
}


def test_a_frame_becomes_records(store):
    awkzarr.to_zarr([1], store)
    ds = awkzarr.to_zarr(pd.DataFrame({"id": [1, 2], "x": [0.5, 1]}), store, mode="w")
    assert str(ds.type) == "2 * {id: int64, x: float64}"
    assert ds.read().to_list() == [{"id": 1, "x": 0.5}, {"id": 2, "x": 1}]


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_comes_back_as_it_was(store, name):
    frame = pd.DataFrame({name: COLUMNS[name]})
    pd.testing.assert_frame_equal(
        awkzarr.to_zarr(frame, store).to_pandas(), frame, check_exact=True
    )


@pytest.mark.parametrize("name", COLUMNS)
def test_a_series_comes_back_as_it_was(store, name):
    series = pd.Series(COLUMNS[name], name="x")
    found = awkzarr.to_zarr({"x": series}, store).to_pandas()["x"]
    pd.testing.assert_series_equal(found, series, check_exact=True)


@pytest.mark.parametrize(
    ("series", "kind", "values"),
    [
        (pd.Series([0.5], dtype="f4"), "float32", [0.5]),
        (pd.Series(TIMES[:1]), "datetime64[ns]", [TIMES[0].value]),
        (pd.Series(["a", np.nan, pd.NA]), "?string", ["a", None, None]),
        (pd.Series([None], dtype="string"), "?string", [None]),
        (pd.Series([np.inf, None], dtype=object), "?float64", [np.inf, None]),
        (pd.Series([1, "a"]), "union[int64, string]", [1, "a"]),
        (pd.Series([0, 1], dtype="Sparse[int8]"), "int8", [0, 1]),
        (pd.Series([[1]], dtype=pd.ArrowDtype(pa.list_(pa.int8()))), "option[var * ?int8]", [[1]]),
        (pd.Series([7], pd.Index(["k"], name="key")), "int64", [7]),
        (pd.array([3, None], "Int8"), "?int8", [3, None]),
        (pd.Index([3], "u1"), "uint8", [3]),
    ],
)
def test_a_series_gives_its_values(store, series, kind, values):
    found = awkzarr.to_zarr(series, store).read()
    assert (str(found.type.content), found.to_list()) == (kind, values)


@pytest.mark.parametrize("shapes", [[(2,), (0,)], [(2, 3), (1, 3)], [(2, 3), (4,)]])
def test_cells_that_are_ndarrays_keep_their_shape_and_dtype(store, shapes):
    cells = [*(np.ones(shape, "i2") for shape in shapes), None]
    frame = pd.DataFrame({"cell": np.fromiter(cells, object)})
    *found, missing = awkzarr.to_zarr(frame, store).to_pandas()["cell"]
    assert missing is None
    for one, cell in zip(found, cells[:2], strict=True):
        np.testing.assert_array_equal(one, cell, strict=True)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(101, 104, name="id"),
        pd.Index(["a", "b", "c"], name="id"),
        pd.MultiIndex.from_arrays([[1, 1, 2], TIMES.tz_localize("UTC")], names=["id", "when"]),
    ],
)
@pytest.mark.parametrize("through", [lambda frame: frame, pa.table])
def test_a_named_index_is_columns_and_is_restored(store, index, through):
    frame = pd.DataFrame({"x": ["p", "q", "r"]}, index)
    frame.attrs["source"] = "test"
    ds = awkzarr.to_zarr(through(frame), store)
    assert ds["id"].read().to_list() == index.get_level_values("id").tolist()
    found = ds.to_pandas()
    pd.testing.assert_frame_equal(found, frame, check_index_type=False)
    assert found.attrs == getattr(through(frame), "to_pandas", lambda: frame)().attrs


def test_an_index_without_a_name_is_kept_unless_it_numbers_the_rows(store):
    frame = pd.DataFrame({0: [1, 2, 3]})
    assert awkzarr.to_zarr(frame[frame[0] < 3], store).fields == ["0"]
    assert awkzarr.to_zarr(frame[frame[0] > 1], store, mode="w").fields == ["index", "0"]
    assert awkzarr.to_zarr(frame.set_axis(TIMES), store, mode="w").fields == ["index", "0"]
    assert awkzarr.to_zarr(frame.set_index(0, drop=False), store, mode="w").fields == ["0"]


def test_a_range_that_is_for_other_rows_is_not_used(store):
    table = pa.table(pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(5, 7, name="id")))
    with pytest.warns(UserWarning, match='index "id" is left out'):
        assert awkzarr.to_zarr(table.slice(1), store).fields == ["x"]


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'named "a"'),
        (pd.DataFrame({("a", "b"): [1]}), "several levels"),
        (pd.DataFrame({"a": [1], "odd": [object()]}), 'the column "odd"'),
    ],
)
def test_a_frame_that_cannot_be_stored_says_why(store, frame, words):
    with pytest.raises((TypeError, ValueError), match=words):
        awkzarr.to_zarr(frame, store)


def test_nested_values_keep_their_integers_and_a_union_is_named(store):
    rows = [{"r": {"n": 2**53 + 1}, "u": 1}, {"r": {"n": None}, "u": "a"}]
    ds = awkzarr.to_zarr(rows, store)
    assert ds[["r"]].to_pandas()["r"].tolist() == [row["r"] for row in rows]
    with pytest.raises(ValueError, match='a union of types, as at "u"'):
        ds.to_pandas()


@pytest.mark.parametrize("mask", [None, [True, False]])
def test_a_regular_column_gives_an_ndarray_for_each_row(store, mask):
    images = np.arange(8, dtype="f4").reshape(2, 2, 2)
    ds = awkzarr.to_zarr({"image": images if mask is None else ak.mask(images, mask)}, store)
    first, second = ds.to_pandas()["image"]
    np.testing.assert_array_equal(first, images[0], strict=True)
    assert (second is None) == (mask is not None)


@pytest.mark.parametrize("through_arrow", [False, True])
def test_the_index_follows_its_column(store, through_arrow):
    frame = pd.DataFrame({"x": pd.array([1, None])}, pd.Index([101, 103], name="id"))
    ds = awkzarr.to_zarr(pa.table(frame) if through_arrow else frame, store)
    ds = awkzarr.rename_fields(ds, {"id": "x", "x": "id"})
    expected = frame.rename(columns={"x": "id"}).rename_axis("x")
    pd.testing.assert_frame_equal(ds.to_pandas(), expected, check_index_type=False)
    if through_arrow:
        pd.testing.assert_frame_equal(ds.to_arrow().to_pandas(), expected)
    ds = awkzarr.add_fields(ds, {"id": [0.5, 1.5], "x": [7, 8]}, replace=True)
    assert ds.to_pandas()["id"].to_dict() == {7: 0.5, 8: 1.5}
    assert ds.to_arrow().to_pandas()["id"].tolist() == [0.5, 1.5]
    ds = awkzarr.add_fields(awkzarr.drop_fields(ds, "x"), {"x": 0})
    assert list(ds.to_pandas().columns) == ["id", "x"]


def test_a_multiindex_gives_tuples(store):
    pairs = [(1, "a"), (2, "b")]
    assert awkzarr.to_zarr(pd.MultiIndex.from_tuples(pairs), store).read().to_list() == pairs
