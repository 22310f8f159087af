"""NetCDF's values arrive as netCDF4 reads them, and CF's ragged arrays become lists."""

import os
import shutil
import warnings
from datetime import datetime
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
import xarray as xr

import awkzarr
from awkzarr._convert import netcdf
from tests.support.paths import TESTS

pytestmark = pytest.mark.heavy

CLASSIC = ["i1", "i2", "i4", "f4", "f8"]
NUMBERS = [*CLASSIC, "u1", "u2", "u4", "i8", "u8"]
CODINGS = {
    "plain": {},
    "fill": {"_FillValue": 7},
    "unfilled": {"_FillValue": False},
    "marks": {"missing_value": [1, 7]},
    "both": {"_FillValue": 7, "missing_value": 100},
    "low": {"valid_min": 2},
    "high": {"valid_max": 7},
    "range": {"valid_range": [1, 7], "valid_max": 1},
    "unusable": {"valid_max": np.float64(1e-50), "missing_value": np.float64(7.1)},
    "unsigned": {"_Unsigned": "true"},
    "unsigned_fill": {"_Unsigned": "true", "_FillValue": -1},
    "unsigned_range": {"_Unsigned": "true", "valid_range": [1, -2]},
    "packed": {"scale_factor": np.float32(0.1), "add_offset": np.float32(273.15)},
    "scaled": {"scale_factor": np.float64(-0.01), "_FillValue": 7, "valid_min": 1},
    "shifted": {"add_offset": np.float64(0.5), "_Unsigned": "true", "missing_value": 100},
}


@pytest.fixture
def nc():
    return pytest.importorskip("netCDF4")


@pytest.fixture(params=[20, 10**6], ids=["batches", "whole"])
def _batches(request, monkeypatch):
    monkeypatch.setattr(netcdf, "BATCH_BYTES", request.param)


@pytest.fixture
def write(cli, nc):
    """Writes a file whose variables are given as `(dims, dtype, values, attrs)`."""

    def write(sizes, variables, name="in.nc", kind="NETCDF4"):
        with nc.Dataset(name, "w", format=kind) as file:
            for dimension, size in sizes.items():
                file.createDimension(dimension, size)
            for key, (dims, dtype, values, attrs) in variables.items():
                attrs = dict(attrs)
                fill = attrs.pop("_FillValue", None)
                variable = file.createVariable(key, dtype, dims, fill_value=fill)
                variable.set_auto_maskandscale(False)
                variable.setncatts(attrs)
                if len(values):
                    variable[: len(values)] = np.array(values, object if dtype is str else dtype)

    return write


def converted(cli, *flags):
    cli("convert", "in.nc", "out.zarr", "--overwrite", "--bundle", *flags)
    return awkzarr.from_zarr("out.zarr")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_every_dtype_and_coding_is_read_as_netcdf4_reads_it(cli, nc, write, kind):
    variables = {}
    for dtype in NUMBERS if kind == "NETCDF4" else CLASSIC:
        ends = np.iinfo(dtype) if dtype[0] != "f" else np.finfo("f2")
        values = [0, 1, 2, 7, 100, ends.max, ends.min, ends.max - 1, *([-1, -2] * (dtype < "u"))]
        for name, attrs in CODINGS.items():
            if dtype[0] == "i" or not name.startswith("unsigned"):
                typed = {
                    key: np.array(one, dtype) if type(one) in (int, list) else one
                    for key, one in attrs.items()
                }
                # Where the file is not filled, what was never written is undefined.
                padding = [0] * (12 - len(values)) * (name == "unfilled")
                variables[f"{dtype}_{name}"] = "row", dtype, values + padding, typed
    if kind != "NETCDF4":
        variables = {key: one for key, one in variables.items() if "unfilled" not in key}
    write({"row": 12}, variables, kind=kind)
    found = converted(cli)
    with nc.Dataset("in.nc") as file, warnings.catch_warnings(action="ignore"):
        # In 1.7.2, default fill values apply to bytes and not to `_Unsigned`. 1.7.6 swaps that.
        is_old = np.ma.is_masked(file["i1_plain"][:])
        for name, variable in file.variables.items():
            differs = variable.dtype.itemsize == 1 or "_Unsigned" in variable.ncattrs()
            if is_old and differs and "_FillValue" not in variable.ncattrs():
                continue
            expected = variable[:]
            assert (name, found[name].to_list()) == (name, expected.tolist())
            assert (name, found[name].to_numpy().dtype) == (name, expected.dtype)


def test_bytes_have_no_default_fill_value(cli, write):
    write({"row": 1}, {"a": ("row", "u1", [255], {}), "b": ("row", "i1", [-127], {})})
    assert converted(cli).to_list() == [{"a": 255, "b": -127}]


def test_a_large_integer_with_a_fill_value_is_an_optional_integer(cli, write):
    big = 1700000000123456789
    write({"row": 2}, {"id": ("row", "i8", [big, big + 1], {"_FillValue": -1})})
    found = converted(cli)
    assert found.id.to_list() == [big, big + 1]
    assert found.id.layout.is_option


@pytest.mark.usefixtures("_batches")
def test_only_a_column_with_gaps_is_optional_in_every_batch(cli, write):
    whole, cut = ("row", "i4", range(9), {}), (("row", "xy"), "f4", np.ones((8, 2)), {})
    write({"row": 9, "xy": 2}, {"whole": whole, "cut": cut})
    cli("convert", "in.nc", "out.parquet")
    found = ak.from_parquet("out.parquet")
    assert found.cut.to_list() == [[1, 1]] * 8 + [[None, None]]
    assert not found.whole.layout.is_option
    assert converted(cli, "--where", "whole > 7").cut.to_list() == [[None, None]]


def test_packing_by_integers_does_not_wrap_or_round(cli, write):
    variables = {
        "small": ("row", "i2", [30000], {"scale_factor": np.int16(10)}),
        "large": ("row", "i8", [2**60 + 1], {"scale_factor": 1.0, "add_offset": 0.0}),
    }
    write({"row": 1}, variables)
    assert converted(cli).to_list() == [{"small": 300000, "large": 2**60 + 1}]


def test_text_enums_lists_and_structs_arrive(cli, nc):
    with nc.Dataset("in.nc", "w") as file:
        file.createDimension("row", 2)
        file.createDimension("chars", 3)
        file.createVariable("text", str, "row")[:] = np.array(["é", ""], object)
        file.createVariable("code", "S1", ("row", "chars"))[0, :2] = [b"a", b"b"]
        sky = file.createEnumType("u1", "sky", {"clear": 0, "cloudy": 1, "unknown": 9})
        file.createVariable("weather", sky, "row", fill_value=9)[0] = 1
        hits = file.createVariable("hits", file.createVLType("i4", "ints"), "row")
        hits[0], hits[1] = np.array([1, 2], "i4"), np.array([3], "i4")
        point = np.dtype([("x", "f4"), ("n", "i4")])
        points = file.createVariable("point", file.createCompoundType(point, "xy"), "row")
        points[:] = np.array([(0.5, 1), (1.5, 2)], point)
        file.createVariable("big", ">i4", "row", endian="big", fill_value=5)[0] = 258
        file.createVariable("depth", "f4", (), fill_value=-1)
    found = converted(cli)
    assert ak.to_list(dict(zip(found.fields, ak.unzip(found), strict=True))) == {
        "text": ["é", ""],
        "code": [b"ab", b""],
        "weather": [1, None],
        "hits": [[1, 2], [3]],
        "point": [{"x": 0.5, "n": 1}, {"x": 1.5, "n": 2}],
        "big": [258, None],
    }
    back = awkzarr.open("out.zarr").select(columns="weather").to_xarray()
    assert back.weather.attrs["flag_meanings"] == "clear cloudy unknown"
    assert np.isnan(back.depth)


def test_a_file_is_appended_to_rows_that_came_through_xarray(cli, write):
    variables = {
        "x": ("row", "f4", [1], {}),
        "crs": ((), "i4", [], {}),
        "depth": ("level", "i2", [4], {"_FillValue": -1, "scale_factor": 0.5}),
    }
    write({"row": 1, "level": 2}, variables)
    awkzarr.to_zarr(xr.load_dataset("in.nc").set_coords("depth"), "out.zarr")
    flags = "--append", "--columns", "x"
    assert cli.run("convert", "in.nc", "out.zarr", *flags).status == 0
    assert awkzarr.from_zarr("out.zarr").x.to_list() == [1, 1]


def time_variable(dtype, values, units, **attrs):
    return {"t": ("row", dtype, values, {"units": units, **attrs})}


@pytest.mark.usefixtures("_batches")
@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (time_variable("f8", [0.5, np.nan], "days since 2000-01-01"), "2000-01-01T12"),
        (
            time_variable("i4", [1, -9], "hours since 2000-1-1 +02:00", _FillValue=-9),
            "1999-12-31T23",
        ),
        (
            time_variable("i8", [1700000000123456789], "nanoseconds since 1970-01-01"),
            "2023-11-14T22:13:20.123456789",
        ),
        (time_variable("i8", [1, -(2**63)], "days since 2000-01-01"), "2000-01-02"),
        (time_variable("f8", [17067072], "hours since 1-1-1 00:00:0.0"), "1948-01-01"),
        (time_variable("i2", [3], "days since 2000-01-01", scale_factor=0.5), "2000-01-02T12"),
    ],
)
def test_times_are_decoded_and_missing_ones_are_none(cli, write, variable, expected):
    write({"row": 6}, variable)
    times = converted(cli).t.to_numpy()
    assert times[0] == np.datetime64(expected, "ns")
    assert times.mask.tolist() == [False, *[True] * 5]


@pytest.mark.usefixtures("_batches")
@pytest.mark.parametrize(
    ("values", "units", "calendar"),
    [
        ([0, 59, 359], "days since 2000-01-01", "360_day"),
        ([0, 59, 364], "days since 2000-01-01", "noleap"),
        ([0, 1, 2], "days since 1500-01-01", "standard"),
        ([0, -182621, 2], "days since 2000-01-01", "proleptic_gregorian"),
        ([0, 182621, 2], "days since 2000-01-01", "gregorian"),
        ([0, 1, 2], "months since 2000-01-01", "standard"),
        ([63 * 10**15 + 1] * 3, "microseconds since 0001-01-01", "standard"),
    ],
)
def test_times_that_datetime64_cannot_hold_stay_numbers(cli, nc, write, values, units, calendar):
    write({"row": 3}, time_variable("i8", values, units, calendar=calendar))
    assert converted(cli).t.to_list() == values
    assert awkzarr.open("out.zarr").to_xarray().t.attrs == {"units": units, "calendar": calendar}


def test_bounds_have_the_units_of_their_times(cli, write):
    times = time_variable("i4", [1], "days since 2000-01-01", bounds="ends")
    write({"row": 1, "two": 2}, times | {"ends": (("row", "two"), "i4", [[0, 2]], {})})
    ends = converted(cli).ends.to_numpy().astype("M8[s]")
    assert ends.tolist() == [[datetime(2000, 1, 1), datetime(2000, 1, 3)]]


@pytest.mark.usefixtures("_batches")
def test_spare_room_among_rows_and_samples_is_no_data(cli, write):
    variables = {
        "n": ("traj", "i4", [2, 0, 1], {"sample_dimension": "obs"}),
        "x": ("obs", "f4", [1, 2, 3], {}),
        "t": ("obs", "f8", [0, 1, 2], {"units": "days since 2000-01-01"}),
    }
    write({"traj": 4, "obs": 9}, variables)
    assert "not copied" not in cli("convert", "in.nc", "out.zarr")
    found = awkzarr.from_zarr("out.zarr")
    assert (found.n.to_list(), found.obs.x.to_list()) == ([2, 0, 1, None], [[1, 2], [], [3], []])
    assert str(found.obs.t.type) == "4 * var * datetime64[ns]"


def test_values_in_the_spare_room_are_named_and_too_few_samples_are_refused(cli, write):
    counts = "traj", "i4", [2], {"sample_dimension": "obs"}
    write({"traj": 1, "obs": 3}, {"n": counts, "x": ("obs", "f4", [1, 2, 3], {})})
    assert 'no row not copied from in.nc: "x"' in cli("convert", "in.nc", "out.zarr")
    write({"traj": 1, "obs": 1}, {"n": counts, "x": ("obs", "f4", [1], {})})
    assert '"n" must hold counts, from 0 to 1' in cli.fails("convert", "in.nc", "other.zarr")


def stations(seed):
    """Profiles in any order of stations, with their levels end to end, and the rows they mean."""
    random = np.random.default_rng(seed)
    index, counts = random.choice([0, 1, 3], 12), random.integers(0, 4, 12)
    levels = np.split(np.arange(counts.sum()) + 0.5, counts.cumsum()[:-1])
    variables = {
        "name": ("station", str, list("abcd"), {}),
        "of": ("profile", "i4", index, {"instance_dimension": "station"}),
        "day": ("profile", "i4", range(12), {}),
        "n": ("profile", "i4", counts, {"sample_dimension": "obs"}),
        "z": ("obs", "f8", np.concatenate(levels), {}),
    }
    days = [[day for day in range(12) if index[day] == station] for station in range(4)]
    depths = [[levels[day].tolist() for day in some] for some in days]
    return {"station": 4, "profile": 14, "obs": counts.sum() + 2}, variables, days, depths


@pytest.mark.usefixtures("_batches")
@pytest.mark.parametrize("seed", range(2))
def test_indexed_and_doubly_ragged_arrays_become_lists(cli, write, seed):
    sizes, variables, days, depths = stations(seed)
    write(sizes, variables)
    found = converted(cli)
    assert found.name.to_list() == list("abcd")
    assert (found.profile.day.to_list(), found.profile.obs.z.to_list()) == (days, depths)
    some = converted(cli, "--columns", "profile.obs.z", "--where", "name == 'b'")
    assert some.profile.obs.z.to_list() == depths[1:2]
    write(sizes, {key: variables[key] for key in ("of", "day")})
    assert converted(cli).profile.day.to_list() == days


def test_an_index_outside_its_dimension_is_refused(cli, write):
    index = "obs", "i4", [1, 2], {"instance_dimension": "station"}
    write({"station": 2, "obs": 2}, {"of": index})
    assert 'positions along "station", from 0 to 1' in cli.fails("convert", "in.nc", "out.zarr")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("route", ["to_zarr", "Zarr 2", "Zarr 3"])
def test_indexed_arrays_arrive_from_xarray_and_zarr_too(cli, route):
    data = xr.Dataset(
        {
            "id": ("station", [2**60 + 1, 8]),
            "of": ("obs", [1, 0, 1, np.nan], {"instance_dimension": "station"}),
            "x": ("obs", [1.5, 2.5, 3.5, np.nan]),
        }
    )
    if route == "to_zarr":
        awkzarr.to_zarr(data, "out.zarr")
    else:
        data.to_zarr("cf.zarr", zarr_format=int(route[-1]), encoding={"id": {"_FillValue": -1}})
        cli("convert", "cf.zarr", "out.zarr")
    ds = awkzarr.open("out.zarr")
    assert ds.read().id.to_list() == [2**60 + 1, 8]
    assert ds.read().obs.x.to_list() == [[2.5], [1.5, 3.5]]
    again = awkzarr.to_zarr(ds.select(rows=[1, 0]).to_xarray(), "again.zarr")
    assert again.read().obs.x.to_list() == [[1.5, 3.5], [2.5]]


def test_variables_without_a_place_are_refused_or_left_out_on_request(cli, write):
    variables = {
        "n": ("traj", "i4", [1], {"sample_dimension": "obs"}),
        "x": ("obs", "f4", [1], {}),
        "both": (("traj", "obs"), "f4", [[1]], {}),
    }
    write({"traj": 1, "obs": 1}, variables)
    line = cli.fails("convert", "in.nc", "out.zarr")
    assert '"both"' in line
    assert "--skip-unreadable" in line
    assert '"both" is left out' in cli.run("convert", "in.nc", "out.zarr", "--skip-unreadable").err
    assert awkzarr.from_zarr("out.zarr").to_list() == [{"n": 1, "obs": [{"x": 1}]}]
    assert converted(cli, "--columns", "obs").to_list() == [{"obs": [{"x": 1}]}]


def test_columns_choose_among_variables_that_share_no_dimension(cli, write):
    write({"a": 1, "b": 2}, {"x": ("a", "i4", [1], {}), "y": ("b", "i4", [2, 3], {})})
    assert "--columns" in cli.fails("convert", "in.nc", "out.zarr")
    assert converted(cli, "--columns", "y").to_list() == [{"y": 2}, {"y": 3}]


def test_other_groups_are_named_once(cli, nc):
    with nc.Dataset("in.nc", "w") as file:
        file.title = "a cruise"
        file.createDimension("row", 1)
        for group in (file, file.createGroup("ctd/raw"), file.createGroup("gps")):
            group.createVariable("x", "i4", "row")[:] = 1
    Path("copy.nc").write_bytes(Path("in.nc").read_bytes())
    out = cli("convert", "in.nc", "copy.nc", "out.zarr")
    assert out.count('Groups not copied from in.nc and 1 other input: "/ctd", "/gps".') == 1
    out = cli("convert", "in.nc", "raw.zarr", "--path", "ctd/raw")
    assert all(f'in.nc: "{name}".' in out for name in ("/gps", "/x", "/"))
    assert '"/ctd/raw"' in cli.fails("convert", "in.nc", "other.zarr", "--path", "ctd")
    assert '"/gps"' in cli.fails("convert", "in.nc", "other.zarr", "--path", "typo")


def test_a_variable_of_a_type_that_netcdf4_lacks_is_named(cli, write):
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.nc", "w") as file:
        file["x"], file["blob"] = np.arange(2), np.zeros(2, "V4")
    assert 'not copied from in.nc: "blob"' in cli("convert", "in.nc", "out.zarr")


@pytest.mark.parametrize(
    ("dtype", "unit", "number", "expected"),
    [
        ("f8", "seconds", 1700000000.25, "2023-11-14T22:13:20.25"),
        ("f8", "seconds", 1700000000.1, "2023-11-14T22:13:20.1"),
        ("f8", "seconds", 1700000000.000001, "2023-11-14T22:13:20.000001"),
        ("f8", "seconds", 1700000000 + 2**-9, "2023-11-14T22:13:20.001953125"),
        ("f8", "seconds", -1700000000.1, "1916-02-18T01:46:39.9"),
        ("f8", "seconds", 0.123456789, "1970-01-01T00:00:00.123456789"),
        ("f4", "seconds", 0.1, "1970-01-01T00:00:00.1"),
        ("f8", "milliseconds", 1700000000123, "2023-11-14T22:13:20.123"),
        ("f8", "nanoseconds", 17 * 10**17 + 256, "2023-11-14T22:13:20.000000256"),
        ("f8", "days", 20000 + 1 / 3, "2024-10-04T08"),
        ("f8", "days", np.nextafter(20000.5, 0), "2024-10-04T12"),
        ("f4", "days", 20000.25, "2024-10-04T06"),
    ],
)
def test_a_float_gives_the_time_that_it_stands_for(cli, write, dtype, unit, number, expected):
    write({"row": 1}, time_variable(dtype, [number], f"{unit} since 1970-01-01"))
    assert converted(cli).t.to_numpy()[0] == np.datetime64(expected, "ns")


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize(
    ("units", "low", "high"),
    [
        ("seconds since 1970-01-01 00:00:00.5", -2e9, 2e9),
        ("days since 1950-01-01", -99000, 113000),
        ("hours since 1-1-1", 15e6, 19e6),
        ("minutes since 2000-01-01 +02:00", -1e3, 1e3),
    ],
)
def test_times_are_those_of_netcdf4_to_its_microsecond(cli, nc, write, dtype, units, low, high):
    numbers = np.random.default_rng(0).uniform(low, high, 500).astype(dtype)
    write({"row": 500}, time_variable(dtype, numbers, units))
    expected = np.array([one.isoformat() for one in nc.num2date(numbers, units)], "M8[ns]")
    assert np.abs(converted(cli).t.to_numpy() - expected).max() <= np.timedelta64(1, "us")


def test_every_minute_of_a_day_is_a_whole_minute(cli, write):
    minutes = np.arange(1440)
    write({"row": 1440}, time_variable("f8", 20000 + minutes / 1440, "days since 1970-01-01"))
    assert (converted(cli).t.to_numpy() == np.datetime64("2024-10-04T00:00") + minutes).all()


def test_shared_float_times_join_those_that_came_through_xarray(cli, write):
    start = (), "f8", [], {"units": "seconds since 1970-01-01"}
    write({"row": 1}, {"x": ("row", "f4", [1], {}), "start": start})
    with pytest.importorskip("netCDF4").Dataset("in.nc", "a") as file:
        file["start"][...] = 1700000000.25
    awkzarr.to_zarr(xr.load_dataset("in.nc"), "out.zarr")
    assert cli.run("convert", "in.nc", "out.zarr", "--append").status == 0


@pytest.mark.parametrize("kind", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("rows", [5, None], ids=["fixed", "records"])
@pytest.mark.parametrize("dtypes", [["i2"], ["i1", "f8", "i2"]])
def test_a_netcdf3_file_that_lacks_a_byte_of_its_values_is_refused(cli, write, kind, rows, dtypes):
    attrs = {"note": "odd", "pair": np.array([1, 2, 3], "i2")}
    variables = {dtype: (("row", "xyz"), dtype, np.full((5, 3), 77), attrs) for dtype in dtypes}
    write({"row": rows, "xyz": 3}, variables, kind=f"NETCDF3_{kind}")
    end = Path("in.nc").read_bytes().rindex(bytes([77])) + 1
    os.truncate("in.nc", end)
    assert converted(cli).i2.to_list() == [[77] * 3] * 5
    for size, words in ((end - 1, "shorter than its header says"), (30, "inside its header")):
        os.truncate("in.nc", size)
        assert words in cli.fails("convert", "in.nc", "cut.zarr")
    assert not Path("cut.zarr").exists()


def write_sky(nc, name, how, members):
    """One cloudy row."""
    with nc.Dataset(name, "w") as file:
        file.createDimension("row", 1)
        dtype = file.createEnumType("u1", "skies", members) if how == "enum" else "u1"
        sky = file.createVariable("sky", dtype, "row")
        sky[:] = np.array([members["cloud"]], "u1")
        if how != "enum":
            sky.setncatts({how: list(members.values()), "flag_meanings": " ".join(members)})


@pytest.mark.parametrize("how", ["enum", "flag_values", "flag_masks"])
def test_codes_with_other_meanings_are_refused(cli, nc, how):
    write_sky(nc, "a.nc", how, {"clear": 1, "cloud": 2})
    write_sky(nc, "same.nc", how, {"cloud": 2, "clear": 1})
    write_sky(nc, "other.nc", how, {"cloud": 1, "clear": 2})
    for output in ("out.zarr", "out.parquet", "out.root", "out.jsonl"):
        line = cli.fails("convert", "a.nc", "other.nc", output)
        assert '"sky"' in line
        assert '"1 clear", "2 cloud" against "1 cloud", "2 clear"' in line
    assert cli.run("convert", "a.nc", "same.nc", "out.zarr").status == 0
    assert "flag_meanings" in cli.fails("convert", "other.nc", "out.zarr", "--append")
    write_sky(nc, "plain.nc", "flag_values", {"cloud": 1, "clear": 2})
    with pytest.raises(awkzarr.TypeMismatchError, match="flag_meanings"):
        awkzarr.to_zarr(xr.load_dataset("plain.nc"), "out.zarr", mode="a")
    assert awkzarr.from_zarr("out.zarr", where="sky == 2").sky.to_list() == [2, 2]


def test_flags_stay_with_their_codes_and_not_with_results(cli, nc):
    write_sky(nc, "in.nc", "enum", {"clear": 1, "cloud": 2})
    awkzarr.to_zarr(ak.Array({"sky": np.array([1], "u1")}), "out.zarr")
    cli.run("convert", "in.nc", "out.zarr", "--append")
    back = awkzarr.add_fields("out.zarr", {"next": awkzarr.expr("sky + 1")}).to_xarray()
    assert back.sky.attrs == {"flag_meanings": "clear cloud", "flag_values": [1, 2]}
    assert back["next"].attrs == {}


@pytest.mark.usefixtures("_batches")
@pytest.mark.parametrize("output", ["out.parquet", "out.root"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_gap_in_one_input_makes_the_column_of_a_file_optional(cli, write, output, order):
    for name, count in (("whole.nc", 2), ("gap.nc", 1)):
        variables = {
            "n": ("row", "i4", [1, 1], {"sample_dimension": "obs"}),
            "x": ("row", "f4", [1, 2][:count], {"units": "m"}),
            "pair": (("row", "two"), "i2", [[1, 2], [3, 4]][:count], {}),
            "z": ("obs", "f8", [5, 6][:count], {}),
        }
        if output == "out.parquet":
            variables |= time_variable("f8", [0, np.nan if count < 2 else 1], "days since 2000-1-1")
        write({"row": 2, "obs": 2, "two": 2}, variables, name)
    assert cli.run("convert", *["whole.nc", "gap.nc"][::order], output).status == 0
    if output == "out.root":
        with uproot.open(output) as file:
            found = file["Events"].arrays()
    else:
        found = ak.from_parquet(output)
    found = found[[0, 1, 2, 3] if order == 1 else [2, 3, 0, 1]]
    assert found.x.to_list() == [1, 2, 1, None]
    assert found.pair.to_list() == [[1, 2], [3, 4], [1, 2], [None, None]]
    assert found.obs.z.to_list() == [[5], [6], [5], [None]]
    assert output == "out.root" or ak.is_none(found.t).to_list() == [False, False, False, True]
    assert "?" not in str(found.n.type)


@pytest.mark.parametrize(
    ("dtype", "mark", "values", "expected"),
    [
        ("f4", -999.9, [1, -999.9], [1, None]),
        ("f4", [1e20, 1e300], [1e20, np.inf], [None, np.inf]),
        ("f4", 1e-300, [0, 1], [0, 1]),
        ("i2", [-999.9, 7], [-999, 7], [-999, None]),
    ],
)
def test_a_missing_value_of_another_dtype_marks_what_it_can(
    cli, write, dtype, mark, values, expected
):
    write({"row": 2}, {"x": ("row", dtype, values, {"missing_value": mark})})
    assert converted(cli).x.to_list() == expected
    # Release 1.1 converted a file in this way.
    with warnings.catch_warnings(action="ignore"):
        awkzarr.to_zarr(xr.load_dataset("in.nc"), "masked.zarr")
    assert cli.run("convert", "in.nc", "masked.zarr", "--append").status == 0
    assert awkzarr.from_zarr("masked.zarr").x[2:].to_list() == expected


def test_a_file_that_does_not_fit_a_dataset_of_release_1_1_comes_with_a_way_out(cli, write):
    shutil.unpack_archive(TESTS / "data/release-1.1/stations.zip", "old.zarr")
    awkzarr.to_zarr([{"n": 1}], "new.zarr")
    write({"station": 1, "obs": 1}, {"of": ("obs", "i4", [0], {"instance_dimension": "station"})})
    assert "again, with --overwrite" in cli.fails("convert", "in.nc", "old.zarr", "--append")
    assert "--overwrite" not in cli.fails("convert", "in.nc", "new.zarr", "--append")
