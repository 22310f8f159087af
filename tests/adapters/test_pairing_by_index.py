"""A Series, a frame or a DataArray goes to the rows that its index names, or is refused."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import awkzarr
from awkzarr import add_fields, delete_rows, update_rows

X = [30, 10, 40, 20]
TOKYO = pd.date_range("2024-01-01", periods=4, freq="h", tz="Asia/Tokyo", name="id")
INDEXES = {
    "strings": pd.Index(list("abcd"), name="id"),
    "integers": pd.Index([2, 0, 3, 1], name="id"),
    "large": pd.Index(np.arange(4, dtype="u8") + 2**63, name="id"),
    "times": TOKYO,
    "categories": pd.CategoricalIndex(list("dcab"), name="id"),
    "levels": pd.MultiIndex.from_tuples([(1, "a"), (1, "b"), (2, "a"), (2, "b")], names=["r", "e"]),
    "unnamed strings": pd.Index(list("abcd")),
    "unnamed integers": pd.Index([1005, 7, 1001, 0]),
    "row numbers": pd.RangeIndex(4),
}


@pytest.fixture(params=INDEXES)
def frame(request):
    return pd.DataFrame({"x": X}, index=INDEXES[request.param])


def test_a_new_field_follows_its_index(frame, store):
    ds = awkzarr.to_zarr(frame, store)
    fields = {
        "a": frame.x.sort_values(),
        "b": ds.to_pandas().x.sort_values(ascending=False),
        "r2": frame.sort_values("x"),
        "d": {"p": frame.x.sort_values(), "q": frame.x[::-1]},
        "f": lambda _: frame.x.sort_values(),
    }
    found = add_fields(ds, fields).read()
    for column in (found.a, found.b, found.r2.x, found.d.p, found.d.q, found.f):
        assert column.to_list() == X


def test_a_mask_follows_its_index(frame, store):
    ds = awkzarr.to_zarr(frame, store)
    plain = frame.x.sort_values() > 25
    with_none = plain.astype("boolean").where(plain)
    for mask in (plain, with_none, with_none.astype(object)):
        assert ds.read(rows=mask).x.to_list() == ds[mask].x.to_list() == [30, 40]
        assert ds["x"][mask].to_list() == ds[mask, "x"].to_list() == [30, 40]
        assert ds.read(where=lambda _, mask=mask: mask).x.to_list() == [30, 40]
    assert delete_rows(ds, rows=plain)["x"].read().to_list() == [10, 20]


@pytest.mark.parametrize("spell", [lambda f: f, lambda f: {"x": f.x}])
def test_an_update_follows_its_index(frame, store, spell):
    ds = awkzarr.to_zarr(frame, store)
    found = update_rows(ds, spell(frame.iloc[[1, 3]] + 1), rows=[3, 1])
    assert found["x"].read().to_list() == [30, 11, 40, 21]
    with pytest.raises(ValueError, match="cannot be paired"):
        update_rows(found, spell(frame.iloc[[1, 2]]), rows=[3, 1])


def test_the_default_index_follows_a_list_of_rows(frame, store):
    found = update_rows(awkzarr.to_zarr(frame, store), pd.DataFrame({"x": [1, 2]}), rows=[3, 1])
    assert found["x"].read().to_list() == [30, 2, 40, 1]


def test_an_index_is_paired_with_the_plain_column_of_its_name(store):
    ds = awkzarr.to_zarr({"id": [7, 8, 9], "x": [[{"a": 1}], [], [{"a": 2}, {"a": 3}]]}, store)
    values = pd.Series([[20, 30], [10], []], pd.Index([9, 7, 8], name="id"))
    assert add_fields(ds, {"x.b": values})["x", "b"].read().to_list() == [[10], [], [20, 30]]


def test_the_default_index_is_positional_unless_it_could_be_labels(store, tmp_path):
    ds = awkzarr.to_zarr(pd.DataFrame({"x": X}, INDEXES["strings"]), store)
    assert add_fields(ds, {"y": pd.Series(X)})["y"].read().to_list() == X
    for i, index in enumerate((INDEXES["integers"], INDEXES["integers"].rename(None))):
        ds = awkzarr.to_zarr(pd.DataFrame({"x": X}, index), tmp_path / f"{i}.zarr")
        with pytest.raises(ValueError, match=r"could be labels.*to_numpy"):
            add_fields(ds, {"y": pd.Series(X)})


@pytest.mark.parametrize(
    ("ids", "index", "why"),
    [
        ([1, 2, 3], pd.Index([3, 2, 4], name="id"), "no value for the label 1"),
        ([1, 1, 3], pd.Index([1, 3, 1], name="id"), "repeated"),
        ([1, None, 3], pd.Index([3, None, 1], name="id"), "missing"),
        ([2**53 + 1, 2, 3], pd.Index([2.0**53, 2, 3], name="id"), "no value for the label"),
        ([1, 2, 3], pd.Index(["1", "2", "3"], name="id"), "no value for the label"),
        (TOKYO[:3].tz_convert(None).to_numpy(), TOKYO[:3], "no value for the label"),
        ([[1], [2], []], pd.Index([3, 2, 1], name="id"), "no labels"),
        ([1, 2, 3], pd.Index([2, 1, 0], name="key"), 'no column "key"'),
        ([1, 2, 3], pd.Index([3, 2, 1]), "no value for the row number 0"),
        (["a", "b", "c"], pd.Index(list("cba")), "has no name"),
    ],
)
def test_an_index_that_does_not_name_each_row_once_is_refused(store, ids, index, why):
    ds, mask = awkzarr.to_zarr({"id": ids}, store), pd.Series([True, False, False], index)
    for call in (lambda: add_fields(ds, {"m": mask}), lambda: delete_rows(ds, rows=mask)):
        with pytest.raises(ValueError, match=rf"{why}.*\.to_numpy\(\)"):
            call()
    assert add_fields(ds, {"m": mask.to_numpy()}).version == 1


@pytest.mark.parametrize("ids", [[1, 1, 3], [1, None, 3]])
def test_repeated_or_missing_labels_pair_in_the_same_order(store, ids):
    values = pd.Series([7, 8, 9], pd.Index(ids, name="id"))
    found = add_fields(awkzarr.to_zarr({"id": ids}, store), {"y": values})
    assert found["y"].read().to_list() == [7, 8, 9]


def test_a_selection_and_a_batch_number_their_own_rows(store):
    ds = awkzarr.to_zarr({"x": X}, store)
    some = ds.select(rows=[3, 2, 0])
    assert some[some.to_pandas().x.sort_values() > 25].x.to_list() == [40, 30]
    found = add_fields(ds, {"y": lambda e: pd.Series(e.x.to_numpy()).sort_values()}, batch_size=2)
    assert found["y"].read().to_list() == X


def test_a_series_of_integers_is_row_numbers(store):
    ds = awkzarr.to_zarr(pd.DataFrame({"x": X}, INDEXES["strings"]), store)
    for rows in (pd.Series([3, 0], list("ab")), pd.Series([3, 0], [1, 0], "Int8")):
        assert ds.read(rows=rows).x.to_list() == [20, 30]


@pytest.mark.parametrize("dimension", ["id", "row"])
def test_a_data_array_follows_its_coordinates(store, dimension):
    source = xr.Dataset({"x": (dimension, X)}, {"id": (dimension, list("abcd"))})
    ds, x = awkzarr.to_zarr(source, store), source.x.sortby(source.x)
    assert ds.read(rows=x > 25).x.to_list() == ds[x > 25].x.to_list() == [30, 40]
    wide = x * xr.DataArray([1, 2], dims="k")
    found = add_fields(ds, {"y": x, "wide": wide, "bare": xr.DataArray(X)}).read()
    assert found.y.to_list() == found.bare.to_list() == X
    assert ak.to_list(found.wide) == [[n, 2 * n] for n in X]
    with pytest.raises(ValueError, match="by its coordinates"):
        add_fields(ds, {"z": xr.DataArray(X, {"other": list("dcba")})})


def test_an_xarray_dataset_follows_its_coordinates(store, tmp_path):
    source = xr.Dataset({"x": ("id", X)}, {"id": list("abcd")})
    found = update_rows(awkzarr.to_zarr(source, store), source.isel(id=[1, 3]) + 1, rows=[3, 1])
    assert found.read().x.to_list() == [30, 11, 40, 21]
    assert found.read().id.to_list() == list("abcd")
    ragged = xr.Dataset({"rowsize": ("id", [1, 2]), "t": ("obs", [5, 6, 7])}, {"id": ["a", "b"]})
    ds = awkzarr.to_zarr(ragged, tmp_path / "ragged.zarr")
    with pytest.raises(ValueError, match="in another order"):
        update_rows(ds, ragged, rows=[1, 0])
    assert update_rows(ds, ragged.drop_indexes("id"), rows=[1, 0])[0, "id"] == "b"
