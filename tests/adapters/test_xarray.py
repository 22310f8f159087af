import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import awkzarr
from awkzarr._adapters import inputs
from awkzarr._convert import netcdf

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")


@pytest.fixture
def drifters():
    lon = {"units": "degrees_east", "valid_range": np.array([-180, 180], "f4")}
    return xr.Dataset(
        {
            "rowsize": ("traj", np.array([2, 0, 3], "i4"), {"sample_dimension": "obs"}),
            "name": ("traj", np.array(["a", "", "é"], object)),
            "lon": ("obs", np.array([1, 2, 3, np.nan, 5], "f4"), lon),
            "speed": (("depth", "obs"), np.arange(10.0).reshape(2, 5)),
            "crs": ((), np.int32(0), {"grid_mapping_name": "latitude_longitude"}),
        },
        {
            "id": ("traj", [7, 8, 9], {"cf_role": "trajectory_id"}),
            "time": ("obs", np.arange(5).astype("M8[D]").astype("M8[ns]")),
            "depth": [0.0, 15.0],
        },
        {"featureType": "trajectory", "bounds": np.array([1.5, 2.5])},
    )


def assert_identical(found, expected):
    xr.testing.assert_identical(found, expected)
    assert {name: one.dtype for name, one in found.variables.items()} == {
        name: one.dtype for name, one in expected.variables.items()
    }


@pytest.mark.parametrize("batch_bytes", [30, 10**6])
def test_a_trajectory_is_a_row_and_comes_back(store, drifters, monkeypatch, batch_bytes):
    monkeypatch.setattr(inputs, "BATCH_BYTES", batch_bytes)
    ds = awkzarr.to_zarr(drifters, store)
    assert ds.fields == ["rowsize", "name", "id", "obs"]
    assert ds["obs", "speed"].read().to_list() == [[[0, 5], [1, 6]], [], [[2, 7], [3, 8], [4, 9]]]
    assert ds.attrs["featureType"] == "trajectory"
    assert_identical(ds.to_xarray(), drifters)


def test_a_selection_has_its_own_counts(store, drifters):
    some = awkzarr.to_zarr(drifters, store).select(columns=["id", "obs.lon"], rows=[2, 0])
    found = some.to_xarray()
    xr.testing.assert_identical(found.lon.variable, drifters.lon.variable[[2, 3, 4, 0, 1]])
    assert (found.rowsize.values.tolist(), found.id.values.tolist()) == ([3, 2], [9, 7])


def test_clouddrifts_rowsize_needs_no_attribute(store, drifters):
    drifters.rowsize.attrs.clear()
    ds = awkzarr.to_zarr(drifters.rename(obs="fix"), store)
    assert list(map(len, ds["fix"].read())) == [2, 0, 3]


def test_two_kinds_of_sample_are_two_lists(store, drifters):
    both = drifters.assign(
        casts=("traj", [0, 1, 0], {"sample_dimension": "cast"}), salt=("cast", [35.0])
    )
    ds = awkzarr.to_zarr(both, store)
    assert ds["cast"].read().to_list() == [[], [{"salt": 35}], []]
    assert_identical(ds.to_xarray(), both)


def test_other_attributes_join_and_other_units_do_not(store, drifters):
    awkzarr.to_zarr(drifters, store)
    drifters.lon.attrs["valid_range"] = np.array([0, 1])
    assert len(awkzarr.to_zarr(drifters, store, mode="a")) == 6
    drifters.lon.attrs["units"] = "radians"
    with pytest.raises(awkzarr.TypeMismatchError, match='units are "degrees_east" and "radians"'):
        awkzarr.to_zarr(drifters, store, mode="a")


@pytest.mark.parametrize("rows", [2, 0])
def test_a_plain_dataset_has_a_row_for_each_step_of_its_dimension(store, rows):
    plain = xr.Dataset({"id": ("row", [1, 2]), "x": ("row", [0.5, 1])}).head(rows)
    ds = awkzarr.to_zarr(plain, store)
    assert ds.read().to_list() == [{"id": 1, "x": 0.5}, {"id": 2, "x": 1}][:rows]
    assert_identical(ds.to_xarray(), plain)
    assert awkzarr.to_zarr(plain.x, store, mode="w").read().to_list() == [0.5, 1][:rows]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda ds: ds.isel(traj=[0]), '"rowsize" counts 2 samples'),
        (lambda ds: ds.assign(rowsize=("traj", [-1, 3, 3])), "must hold counts"),
        (lambda ds: ds.drop_vars("rowsize"), "no dimension is common"),
        (lambda ds: ds.assign(both=ds.id * ds.lon), '"both" runs along'),
        (lambda ds: ds.assign(grid=("cell", np.zeros(200_000))), '"grid" runs along neither'),
    ],
)
def test_what_makes_no_rows_says_why(store, drifters, change, words):
    with pytest.raises(ValueError, match=words):
        awkzarr.to_zarr(change(drifters), store)


def test_any_lists_become_ragged_arrays(store):
    rows = [
        {"n": 1, "met": {"pt": 2}, "mu": [{"pt": 1.5, "q": 1}], "el": [], "w": [1, 2]},
        {"n": None, "met": {"pt": 3}, "mu": [], "el": [{"pt": 2.5}], "w": []},
    ]
    found = awkzarr.to_zarr(rows, store).to_xarray()
    expected = {
        "n": ("row", [1, np.nan]),
        "met.pt": ("row", [2, 3]),
        "mu.pt": ("mu", [1.5]),
        "q": ("mu", [1]),
        "el.pt": ("el", [2.5]),
        "w": ("w_obs", [1, 2]),
        "mu_rowsize": ("row", [1, 0], {"sample_dimension": "mu"}),
        "el_rowsize": ("row", [0, 1], {"sample_dimension": "el"}),
        "w_obs_rowsize": ("row", [2, 0], {"sample_dimension": "w_obs"}),
    }
    assert_identical(found, xr.Dataset(expected))


@pytest.mark.parametrize("values", [[[[1]], []], [1, "a"], [2**53 + 1, None]])
def test_what_xarray_cannot_hold_is_named(store, values):
    with pytest.raises(ValueError, match=r'xarray cannot hold .*, as at "x"'):
        awkzarr.to_zarr({"x": values}, store).to_xarray()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("consolidated", [False, True])
def test_convert_reads_ragged_arrays_in_zarr(cli, drifters, monkeypatch, zarr_format, consolidated):
    monkeypatch.setattr(netcdf, "BATCH_BYTES", 30)
    drifters = drifters.rename(rowsize="count")
    drifters.to_zarr("cf.zarr", group="gdp", zarr_format=zarr_format, consolidated=consolidated)
    cli("convert", "cf.zarr", "out.zarr", "--path", "gdp")
    xr.testing.assert_identical(awkzarr.open("out.zarr").to_xarray(), drifters)
    shutil.make_archive("cf", "zip", "cf.zarr/gdp")
    cli("convert", "cf.zip", "some.zarr", "-c", "obs.lon", "--where", "id == 7")
    assert awkzarr.from_zarr("some.zarr").to_list() == [{"obs": [{"lon": 1}, {"lon": 2}]}]


def test_convert_does_not_take_any_group_for_ragged_arrays(cli):
    zarr.open_group("other.zarr").create_array("x", data=np.ones(2))
    assert "not a dataset" in cli.fails("convert", "other.zarr", "out.zarr")


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_convert_reads_netcdf(cli, drifters, kind):
    pytest.importorskip("netCDF4")
    packed = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99}
    encoding = {"lon": packed, "rowsize": {"_FillValue": -1}}
    drifters.to_netcdf("drifters", format=kind, encoding=encoding)
    cli("convert", "drifters", "out.zarr")
    ds = awkzarr.open("out.zarr")
    assert ds[0, "obs", "lon"].to_list() == [1, 2]
    expected = xr.load_dataset("drifters")
    # The file's range is that of the packed numbers.
    expected.lon.attrs["valid_range"] = np.array([-90, 90], "f4")
    xr.testing.assert_identical(ds.to_xarray(), expected)


def _profiles(**coords):
    return xr.Dataset({"t": (("profile", "depth"), np.ones((1, 2)))}, {"depth": [0, 10]} | coords)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("depth", {}, {"depth": [500, 1000]}),
        ("depth", {}, {"depth": ("depth", [0, 10], {"units": "km"})}),
        ("ship", {"ship": "a"}, {"ship": "b"}),
        ("ship", {}, {"ship": 2}),
        ("day", {"day": np.datetime64("2020-01-01")}, {"day": np.datetime64("2020-01-02")}),
    ],
)
def test_rows_that_share_other_coordinates_are_refused(tmp_path, name, old, new):
    a, b, words = tmp_path / "a", tmp_path / "b", f'other values of the variable "{name}"'
    awkzarr.to_zarr(_profiles(**old), a)
    awkzarr.to_zarr(_profiles(**new), b)
    for join in (
        lambda: awkzarr.to_zarr(_profiles(**new), a, mode="a", evolve=True),
        lambda: awkzarr.commit(a, [awkzarr.write_part(_profiles(**new), a)], mode="a"),
        lambda: awkzarr.open([a, b]),
    ):
        with pytest.raises(awkzarr.TypeMismatchError, match=words):
            join()
    assert_identical(awkzarr.open(a).to_xarray(), _profiles(**old))


def test_equal_shared_coordinates_join_in_any_dtype(store):
    awkzarr.to_zarr(_profiles(gap=np.nan), store)
    awkzarr.to_zarr(_profiles(gap=np.nan, depth=np.array([0, 10], "f4")), store, mode="a")
    found = awkzarr.to_zarr({"t": np.ones((1, 2))}, store, mode="a").to_xarray()
    assert (found.t.shape, found.depth.values.tolist()) == ((3, 2), [0, 10])


@pytest.mark.parametrize("output", ["out.zarr", "out.parquet"])
def test_convert_does_not_give_two_trajectories_one_name(cli, output):
    for n in (1, 2):
        awkzarr.to_zarr(xr.Dataset({"temp": ("obs", [1.5]), "trajectory": n}), f"{n}.zarr")
    assert 'variable "trajectory"' in cli.fails("convert", "1.zarr", "2.zarr", output)


@pytest.mark.parametrize("name", ["crs", "depth"])
def test_a_column_wins_over_a_shared_variable_of_its_name(store, drifters, name):
    ds = awkzarr.add_fields(awkzarr.to_zarr(drifters, store), {name: [1.5, 2.5, 3.5]})
    found = ds.to_xarray().variables[name]
    assert (found.dims, found.values.tolist(), found.attrs) == (("traj",), [1.5, 2.5, 3.5], {})


def test_descriptions_follow_renamed_fields(store, drifters):
    ds = awkzarr.to_zarr(drifters, store)
    awkzarr.rename_fields(ds, {"obs.lon": "speed", "obs.speed": "lon", "id": "key", "rowsize": "n"})
    found = awkzarr.rename_fields(store, {"obs": "fix"}).to_xarray()
    expected = drifters.rename(lon="speed", speed="lon", id="key", rowsize="n", obs="fix")
    expected.n.attrs["sample_dimension"] = "fix"
    assert_identical(found, expected)
    assert awkzarr.restore(store, 0).to_xarray().lon.attrs["units"] == "degrees_east"


@pytest.mark.parametrize(
    "make",
    [
        lambda _: "obs.lon / 2",
        lambda _: lambda rows: rows.obs.lon / 2,
        lambda ds: ds.read().obs.lon / 2,
    ],
)
def test_a_replaced_column_has_no_stale_description(store, drifters, make):
    ds = awkzarr.to_zarr(drifters, store)
    found = awkzarr.add_fields(ds, {"obs.lon": make(ds), "id": 0}, replace=True).to_xarray()
    assert (found.lon.values[0], found.lon.attrs, found.id.attrs) == (0.5, {}, {})
    assert set(found.coords) == {"time", "depth"}


def test_a_new_column_does_not_take_the_description_of_another(store, drifters):
    found = awkzarr.add_fields(awkzarr.to_zarr(drifters, store), {"lon": 0}).to_xarray()
    assert (found.lon.attrs, found["obs.lon"].attrs["units"]) == ({}, "degrees_east")


@pytest.mark.parametrize(
    ("hold", "take"),
    [
        (lambda array: array, lambda rows: rows),
        (lambda array: array.to_dataset(name="v"), lambda rows: rows.v),
        (lambda array: [array], lambda rows: rows[0]),
    ],
    ids=["array", "dataset", "inside a row"],
)
def test_among_strings_only_nan_is_a_missing_value(tmp_path, hold, take):
    array = xr.DataArray(np.array(["a", 1.5, np.nan], object), dims="row")
    stored = awkzarr.to_zarr(hold(array), tmp_path / "a.zarr").read()
    assert take(stored).to_list() == ["a", 1.5, None]
