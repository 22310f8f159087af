"""`rows=` takes a selection of the same dataset, and `row_numbers` gives a selection's rows."""

import pickle

import numpy as np
import pytest

import awkzarr
from awkzarr import delete_rows, update_rows


@pytest.fixture
def ds(store):
    """Row n has the number n, after a delete and updates that moved it in the store."""
    for numbers in ([-1, 0, -1], [2, 3, -1, -1], [5, 6]):
        rows = [{"n": n, "bad": n % 2 == 1, "r": {"a": n, "b": n}} for n in numbers]
        awkzarr.to_zarr(rows, store, mode="a")
    delete_rows(store, rows=[0, 5])
    update_rows(store, {"n": [4], "bad": [False]}, rows=[4])
    return update_rows(store, {"n": [1]}, rows=[1])


@pytest.mark.parametrize("rows", [[], [4], [6, 1, 4, 1], list(range(7)), [1, 2, 3, 4]])
def test_row_numbers_are_those_of_the_whole_dataset(ds, rows):
    some = ds.select(rows=rows)
    for one in (some, some["r"], some[["r"], ["a"]], pickle.loads(pickle.dumps(some))):
        assert (one.row_numbers.dtype, one.row_numbers.tolist()) == (np.int64, rows)
    assert some.select(rows=slice(None, None, -1)).row_numbers.tolist() == rows[::-1]
    assert some.select(where="n > 1").row_numbers.tolist() == [n for n in rows if n > 1]
    some.row_numbers[:] = 0
    assert ds.read(rows=some).n.to_list() == ds[some].n.to_list() == rows


def test_row_numbers_run_through_several_stores(ds, store, tmp_path):
    other = tmp_path / "other.zarr"
    awkzarr.to_zarr(ds, other)
    both = awkzarr.open([store, other])
    some = both.select(where="n == 1 or n == 4")
    assert some.row_numbers.tolist() == [1, 4, 8, 11]
    assert awkzarr.from_zarr([store, other], rows=some).n.to_list() == [1, 4, 1, 4]


def test_every_call_takes_a_selection(ds, store):
    some = ds.select(rows=[4, 1], columns="r")
    assert awkzarr.from_zarr(store, rows=some).n.to_list() == [4, 1]
    assert ds["n"].to_numpy(rows=some).tolist() == ds.select(rows=some).row_numbers.tolist()
    ds = update_rows(ds, {"n": [40, 10]}, rows=some)
    assert ds["n"].read().to_list() == [0, 10, 2, 3, 40, 5, 6]
    assert delete_rows(ds, rows=some)["n"].read().to_list() == [0, 2, 3, 5, 6]


def test_the_rows_must_lie_in_a_dataset_that_is_a_selection(ds):
    some = ds.select(rows=[5, 1, 4, 1])
    assert some.read(rows=ds.select(rows=[1, 5])).n.to_list() == [1, 5]
    with pytest.raises(IndexError, match="1 of the selection's rows are not in this Dataset"):
        some.read(rows=ds.select(rows=[1, 2]))


def test_a_selection_serves_in_other_versions(ds, store):
    some = ds.select(rows=[4, 1])
    awkzarr.to_zarr(ds.read(), store, mode="a")
    awkzarr.add_fields(store, {"m": "n"})
    delete_rows(store, rows=[])
    later = awkzarr.compact(store)
    assert later.read(rows=some).m.to_list() == [4, 1]
    assert ds.read(rows=later.select(rows=[4, 1])).n.to_list() == [4, 1]
    with pytest.raises(IndexError, match="not in this Dataset"):
        ds.read(rows=later.select(rows=[9]))
    delete_rows(store, rows=[0])
    awkzarr.to_zarr(later.read(rows=[0]), store, mode="a")
    assert awkzarr.open(store).select(rows=some).row_numbers.tolist() == [3, 0]
    with pytest.raises(ValueError, match="cannot be followed"):
        later.select(rows=awkzarr.open(store).select(rows=[0]))


@pytest.mark.parametrize("versions", [1, 9])
def test_a_selection_of_another_dataset_is_refused(ds, tmp_path, versions):
    for _ in range(versions):
        other = awkzarr.to_zarr(ds.read(), tmp_path / "other.zarr", mode="a")
    for target, some in ((ds, other.select(rows=[1])), (other, ds.select(rows=[1]))):
        with pytest.raises(ValueError, match="another dataset"):
            delete_rows(target, rows=some)


def test_a_column_stands_for_its_values_and_never_for_all_rows(ds):
    assert ds.read(rows=ds["bad"]).n.to_list() == [1, 3, 5]
    for column in ("bad", "n"):
        with pytest.raises(TypeError, match="its rows or for its values"):
            delete_rows(ds, rows=ds.select(where="n >= 0")[column])


def test_a_selection_of_bare_numbers_stands_for_its_rows(store):
    ds = awkzarr.to_zarr([1, 1, 0], store)
    assert ds.read(rows=ds.select(where=lambda n: n >= 0)).to_list() == [1, 1, 0]
