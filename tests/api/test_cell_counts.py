"""`counts` and `to_xarray` on every kind of grid, beside plain NumPy and netCDF4."""

import shutil
from pathlib import Path

import awkward as ak
import numcodecs
import numpy as np
import pytest
import xarray as xr

import awkzarr
from awkzarr import open_cells
from tests.api.test_cell_shapes import PEAK, some_cells
from tests.api.test_cells import objects, peak_memory
from tests.support.stores import Counting
from tests.support.zarr2_stores import PEAKS, SIGNAL, ZARR2, write_vlen


def assert_ragged(z, model, name="values"):
    """Compare a grid with an object array."""
    counts = np.reshape([0 if one is None else len(one) for one in model.flat], model.shape)
    np.testing.assert_array_equal(z.counts(), counts.astype("i8"), strict=True)
    found = z.to_xarray()
    assert (found.rowsize.dims, found.rowsize.attrs) == (("cell",), {"sample_dimension": "obs"})
    assert found.rowsize.values.tolist() == counts.ravel().tolist()
    for axis in range(model.ndim):
        assert found[f"dim_{axis}"].values.tolist() == [at[axis] for at in np.ndindex(model.shape)]
    items = np.concatenate([one for one in model.flat if one is not None and len(one)])
    for field in items.dtype.names or [None]:
        assert found[field or name].dims[0] == "obs"
        expected = items[field] if field else items
        np.testing.assert_array_equal(found[field or name].values, expected, strict=True)


@pytest.mark.parametrize("kind", ["declared", "undeclared", "lists", "records"])
@pytest.mark.parametrize("shape", [(7,), (3, 2, 4)], ids=str)
@pytest.mark.parametrize(
    ("cell_shape", "dtype"),
    [((None, 3), "f4"), ((None,), PEAK), ((None, 2, 2), "u1"), ((3, 3), "i2"), ((None, 0), "f4")],
    ids=str,
)
def test_counts_and_items_through_changes(store, kind, shape, cell_shape, dtype, monkeypatch):
    monkeypatch.setattr("awkzarr._api.cell_counts.BLOCK", 5)
    random = np.random.default_rng(0)
    model = some_cells(random, shape, cell_shape, dtype)
    if kind in ("lists", "records"):
        shapes = "any" if kind == "records" else "infer"
        awkzarr.to_zarr(awkzarr.from_ndarrays(model, shapes=shapes), store)
        z = open_cells(store, "r+")
    else:
        declared = cell_shape if kind == "declared" else None
        z = open_cells(store, "w-", shape=shape, dtype=dtype, cell_shape=declared)
        z[:] = model
    assert_ragged(z, model)
    with z.transaction():
        z[::-2] = model[::-2] = some_cells(random, model[::-2].shape, cell_shape, dtype)
        assert_ragged(z, model)
    assert_ragged(z, model)
    for key in np.s_[::-1, [2, 0, 2], (1,) * len(shape), :0]:
        np.testing.assert_array_equal(z.counts(key), z.counts()[key], strict=True)
    rows = [2, *reversed(range(len(model)))]
    assert_ragged(open_cells(z.dataset.select(rows=rows)), model[rows])
    awkzarr.compact(awkzarr.delete_rows(store, rows=[0]))
    assert_ragged(z, model[1:])


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 2)], ids=str)
@pytest.mark.parametrize("cell_shape", [None, (None, 3), (None, None), (3, 3)], ids=str)
def test_a_grid_without_items(store, shape, cell_shape):
    z = open_cells(store, "w-", shape=shape, dtype="f4", cell_shape=cell_shape)
    np.testing.assert_array_equal(z.counts(), np.zeros(shape, "i8"), strict=True)
    found, later = z.to_xarray(), [size or 0 for size in (cell_shape or ())[1:]]
    assert (found["values"].shape, found["values"].dtype) == ((0, *later), "f4")
    assert found.rowsize.values.tolist() == [0] * z.size


@pytest.mark.parametrize("cell_shape", [None, (None, None), (2, None)], ids=str)
def test_xarray_takes_cells_that_differ_only_in_their_first_axis(store, cell_shape):
    z = open_cells(store, "w-", shape=4, dtype="f8", cell_shape=cell_shape)
    empty = np.empty(0) if cell_shape != (2, None) else None
    z[:] = model = objects([empty, np.eye(2, 3), None, np.ones((2, 3))], 4)
    assert_ragged(z, model)
    z[2] = np.ones((2, 4))
    assert z.counts().tolist() == [0, 2, 2, 2]
    with pytest.raises(ValueError, match=r"shapes \(2, 3\) and \(2, 4\)"):
        z.to_xarray()


@pytest.mark.parametrize("cell_shape", [None, ()], ids=str)
def test_a_cell_without_axes_has_no_count(store, cell_shape):
    z = open_cells(store, "w-", shape=2, dtype="f8", cell_shape=cell_shape)

    def check():
        for read in (z.counts, z.to_xarray):
            with pytest.raises(ValueError, match="no first axis"):
                read()
        assert z.counts(0) == 0

    with z.transaction():
        z[1] = 5
        check()
    check()


@pytest.mark.parametrize(
    ("rows", "cells"),
    [
        (np.arange(12).reshape(2, 3, 2), np.arange(12).reshape(2, 3, 2)),
        (ak.Array([[1, 2], None, [], [3]]), [[1, 2], None, [], [3]]),
        (ak.Array([[1, 2], [4], [3]])[[2, 0, 0]], [[3], [1, 2], [1, 2]]),
        (ak.mask(ak.Array([[1, 2], [4], [3]]), [True, False, True]), [[1, 2], None, [3]]),
        (ak.mask(np.arange(6).reshape(3, 2), [True, False, True]), [[0, 1], None, [4, 5]]),
        (ak.Array([["a"], ["b", "a"]]), [np.array(["a"], "O"), np.array(["b", "a"], "O")]),
    ],
    ids=["dense", "lists", "repeated", "masked lists", "masked dense", "text"],
)
def test_ordinary_datasets(store, rows, cells):
    model = objects((None if one is None else np.array(one) for one in cells), len(cells))
    assert_ragged(open_cells(awkzarr.to_zarr(rows, store, pack=False)), model)


def test_a_field_inside_lists_keeps_its_name_and_its_unit(store):
    lon = ("obs", [1.5, 2.5, 9.0], {"units": "degrees_east"})
    tracks = xr.Dataset({"rowsize": ("traj", [2, 1], {"sample_dimension": "obs"}), "lon": lon})
    z = open_cells(awkzarr.to_zarr(tracks, store)["obs"]["lon"])
    assert_ragged(z, objects([np.array([1.5, 2.5]), np.array([9.0])], 2), "lon")
    assert z.to_xarray().lon.attrs == {"units": "degrees_east"}


def test_a_union_of_cells(store):
    awkzarr.to_zarr([[1, 2], [3]], store)
    z = open_cells(awkzarr.to_zarr(["text"], store, mode="a", evolve=True).select(rows=[1, 0]))
    assert z.counts().tolist() == [1, 2]
    assert z.to_xarray()["values"].values.tolist() == [3, 1, 2]
    for read in (open_cells(store).counts, open_cells(store).to_xarray):
        with pytest.raises(ValueError, match="no first axis"):
            read()


def test_masked_items_become_nan(store):
    z = open_cells(store, "w-", shape=2, dtype="f4", cell_shape=(None,))
    z[1] = np.ma.masked_equal([1, 2], 2)
    np.testing.assert_array_equal(z.to_xarray()["values"].values, [1, np.nan])


@pytest.mark.parametrize("name", ["cell", "obs", "dim_0"])
def test_a_field_may_not_take_a_name_of_the_grid(store, name):
    with pytest.raises(ValueError, match=f'"{name}".*rename_fields'):
        open_cells(store, "w-", shape=2, dtype=[(name, "f4")]).to_xarray()


def test_the_stores_of_other_tools(tmp_path):
    assert_ragged(open_cells(ZARR2 / "peaks.zspy", path=f"{SIGNAL}/data"), objects(PEAKS, (2, 3)))
    cells = objects((np.arange(n % 5, dtype="i4") + n for n in range(24)), (4, 6))
    write_vlen(tmp_path / "old", cells, numcodecs.VLenArray("i4"), (2, 4), "F")
    assert_ragged(open_cells(tmp_path / "old"), cells)


def test_a_grid_of_release_1_1(store):
    shutil.unpack_archive(Path(__file__).parents[1] / "archive/1.1.0/cells.zip", store)
    z = open_cells(store, "r+")
    with pytest.raises(ValueError, match="no first axis"):
        z.counts()
    z[0, 2] = None
    assert z.cell_shape is None
    cells = [None] * 4 + [np.empty((0, 2))] + [None] * 6 + [np.arange(3, dtype="f4")]
    assert_ragged(z, objects(cells, (3, 4)))


@pytest.mark.parametrize("cell_shape", [None, (None, 100), (None, None)], ids=str)
def test_counting_fetches_no_values(store, cell_shape):
    z = open_cells(store, "w-", shape=(2, 2), dtype="f8", cell_shape=cell_shape)
    z[:] = np.random.default_rng(0).random((2, 2, 300, 100))
    assert open_cells(counting := Counting(store)).counts().tolist() == [[300, 300]] * 2
    assert sum(size for _, size in counting.reads) < 20_000


@pytest.mark.parametrize("cell_shape", [None, (None, 3)], ids=str)
def test_counting_takes_little_memory_beside_its_result(store, cell_shape):
    z = open_cells(store, "w-", shape=(2500, 4000), dtype="f4", cell_shape=cell_shape)
    z[2000, 3000] = np.ones((7, 3))
    found = []
    assert peak_memory(lambda: found.append(z.counts())) < 1.4 * 8 * z.size
    assert found[0].sum() == found[0][2000, 3000] == 7


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", ["f4", PEAK], ids=str)
def test_a_round_trip_through_netcdf(store, tmp_path, dtype):
    import netCDF4

    z = open_cells(store, "w-", shape=(4, 5), dtype=dtype, cell_shape=(None, 3))
    z[:] = model = some_cells(np.random.default_rng(0), z.shape, z.cell_shape, dtype)
    z.attrs["title"] = "peaks"
    z.to_xarray().to_netcdf(path := tmp_path / "peaks.nc", engine="netcdf4")
    field = "hkl" if z.dtype.names else None
    with netCDF4.Dataset(path) as file:
        [counts] = file.get_variables_by_attributes(sample_dimension="obs")
        assert (counts.dimensions, counts.dtype.kind, file.title) == (("cell",), "i", "peaks")
        cells = np.split(file[field or "values"][:], np.cumsum(counts[:])[:-1])
        places = list(zip(file["dim_0"][:], file["dim_1"][:], strict=True))
    assert len(set(places)) == model.size
    for place, found in zip(places, cells, strict=True):
        one = model[place]
        assert found.tolist() == ([] if one is None else (one[field] if field else one).tolist())
    with xr.open_dataset(path) as opened:
        assert opened.identical(z.to_xarray())
        assert awkzarr.to_zarr(opened, tmp_path / "back").read().obs[
            field or "values"
        ].to_list() == [one.tolist() for one in cells]
