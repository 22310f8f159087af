"""The indexes of pandas and the coordinates and units of xarray, on their way in."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr

xr = pytest.importorskip("xarray")


def _series(values, labels):
    return pd.Series(values, pd.Index(labels, name="id"))


def _frame(values, labels):
    return _series(values, labels).to_frame("v")


def _data_array(values, labels):
    return xr.DataArray(values, {"id": labels}, "id")


def _loosely_labelled(values, labels):
    return xr.DataArray(values, {"id": ("row", labels)}, "row")


LABELLED = [_series, _frame, _data_array, _loosely_labelled]


@pytest.mark.parametrize("first", [_series, _data_array])
@pytest.mark.parametrize("second", LABELLED)
@pytest.mark.parametrize("inside", [False, True])
def test_the_columns_of_a_dict_are_paired_by_their_labels(store, first, second, inside):
    other = second([30, 10, 20], ["c", "a", "b"])
    data = {"x": first([1, 2, 3], ["a", "b", "c"]), "y": {"z": other} if inside else other}
    found = awkzarr.to_zarr(data, store).read()
    y = found.y.z if inside else found.y
    assert (found.x.to_list(), (y.v if y.fields else y).to_list()) == ([1, 2, 3], [10, 20, 30])


@pytest.mark.parametrize("make", LABELLED)
@pytest.mark.parametrize(
    ("ours", "theirs", "more", "words"),
    [
        (["a", "b"], ["a", "c"], {}, "labels differ"),
        ([2**53 + 1, 1], [1.0, 2.0**53], {}, "labels differ"),
        (["a", "a"], ["a", "b"], {}, "repeated"),
        (["a", "b"], ["b", "a"], {"bare": [1, 2]}, '"bare" has no index'),
    ],
)
def test_columns_whose_labels_do_not_pair_are_refused(store, make, ours, theirs, more, words):
    with pytest.raises(ValueError, match=f"{words}.*to_numpy"):
        awkzarr.to_zarr({"x": make([1, 2], ours), "y": make([3, 4], theirs)} | more, store)


def test_equal_indexes_pair_by_position_even_with_repeats(store):
    data = {"x": _series([1, 2], ["a", "a"]), "y": _series([3, 4], ["a", "a"]), "z": [5, 6]}
    assert awkzarr.to_zarr(data, store)[1].to_list() == {"x": 2, "y": 4, "z": 6}


def test_a_transposed_data_array_is_refused(store):
    grid = xr.DataArray(np.eye(2), dims=("y", "x"))
    with pytest.raises(ValueError, match="transpose"):
        awkzarr.to_zarr({"a": grid, "b": grid.T}, store)


@pytest.mark.parametrize("through", [lambda frame: frame, pa.Table.from_pandas])
class TestAnUnnamedIndex:
    @pytest.mark.parametrize("index", [pd.Index([1001, 2005, 7]), pd.RangeIndex(1001, 1007, 2)])
    def test_is_kept_and_then_always(self, store, through, index):
        first, second = pd.DataFrame({"x": [1, 2, 3]}, index), pd.DataFrame({"x": [4]})
        assert awkzarr.to_zarr(through(first), store).fields == ["index", "x"]
        found = awkzarr.to_zarr(through(second), store, mode="a").to_pandas()
        pd.testing.assert_frame_equal(found, pd.concat([first, second]), check_dtype=False)

    @pytest.mark.parametrize("index", [pd.Index([0, 1]), pd.RangeIndex(2)])
    def test_that_counts_is_left_out_and_then_always(self, store, through, index):
        awkzarr.to_zarr(through(pd.DataFrame({"x": [1, 2]}, index)), store)
        ds = awkzarr.to_zarr(through(pd.DataFrame({"x": [3, 4, 5]}, [9, 7, 8])), store, mode="a")
        assert ds.to_pandas().to_dict() == {"x": dict(enumerate([1, 2, 3, 4, 5]))}

    def test_is_kept_beside_a_column_of_its_name(self, store, through):
        frame = pd.DataFrame({"index": [1, 2, 3]}, [9, 7, 8])
        found = awkzarr.to_zarr(through(frame), store).to_pandas()
        pd.testing.assert_frame_equal(found, frame, check_dtype=False)


WAYS = {
    "alone": lambda array: array,
    "dict": lambda array: {"a": array},
    "dataset": lambda array: array.to_dataset(name="a"),
    "rows": lambda array: [{"a": one} for one in array],
    "generator": lambda array: ({"a": one} for one in array),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("shape", [(2,), (2, 3)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"units": "km"}, {"units": "m"}),
        ({"calendar": "noleap"}, {"calendar": "360_day"}),
        ({"scale_factor": 0.1}, {"scale_factor": 0.01}),
    ],
)
def test_another_quantity_is_refused(store, way, shape, ours, theirs):
    def data(attrs):
        return way(xr.DataArray(np.ones(shape), attrs=attrs))

    awkzarr.to_zarr(data(ours), store)
    with pytest.raises(awkzarr.TypeMismatchError, match="do not go together"):
        awkzarr.to_zarr(data(theirs), store, mode="a")
    assert len(awkzarr.to_zarr(data(ours), store, mode="a")) == 4


@pytest.mark.parametrize("shape", [(2,), (2, 3)])
@pytest.mark.parametrize("way", ["dict", "rows"])
def test_a_data_array_in_km_does_not_join_a_variable_in_m(store, shape, way):
    metres = xr.DataArray(np.ones(shape), attrs={"units": "m"})
    awkzarr.to_zarr(metres.to_dataset(name="a"), store)
    with pytest.raises(awkzarr.TypeMismatchError, match="units"):
        awkzarr.to_zarr(WAYS[way](metres.assign_attrs(units="km")), store, mode="a")


def test_rows_in_two_units_are_refused(store):
    rows = [{"a": xr.DataArray([1.0], attrs={"units": units})} for units in ("km", "m")]
    with pytest.raises(ValueError, match='units are "km" and "m"'):
        awkzarr.to_zarr(rows, store)


@pytest.mark.parametrize("way", ["dict", "dataset", "rows"])
def test_nan_among_strings_is_a_missing_string(store, way):
    names = xr.DataArray(np.array([["a", np.nan]], object))
    assert awkzarr.to_zarr(WAYS[way](names), store).read().a.to_list() == [["a", None]]
