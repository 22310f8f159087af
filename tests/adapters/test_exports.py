"""pandas, xarray and JSON get each value with its meaning, at any depth."""

import datetime
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr
from tests.support.old_stores import stations

FINE = pd.Timestamp("2024-05-23 09:00:00.000000001")
VALUES = {
    "nanoseconds": FINE,
    "duration": pd.Timedelta(1, "ns"),
    "zoned": FINE.tz_localize("Asia/Tokyo"),
    "offset": FINE.tz_localize("-03:30"),
    "decimal": Decimal("0.10"),
    "period": pd.Period("2024-03", "M"),
    "interval": pd.Interval(0.5, 2.0, "left"),
    "date": datetime.date(2024, 5, 23),
    "time of day": datetime.time(9, 30),
}


@pytest.fixture(params=VALUES)
def value(request):
    return VALUES[request.param]


def column_of(value):
    """The value, and a null."""
    return pa.array(pd.Series([value, None]))


def assert_same(found, value):
    assert (type(found), found) == (type(value), value)
    if isinstance(value, pd.Timestamp):
        assert found.isoformat() == value.isoformat()


def record_of(column):
    return pa.StructArray.from_arrays([column, pa.array([2**53 + 1, None])], ["v", "n"])


def test_values_inside_records(store, value):
    inner = record_of(column_of(value))
    table = pa.table({"r": inner, "l": pa.ListArray.from_arrays([0, None, 2], inner)})
    frame = awkzarr.to_zarr(table, store).to_pandas()
    for first, second in (frame["r"], frame["l"][0]):
        assert_same(first["v"], value)
        assert (first["n"], second) == (2**53 + 1, {"v": None, "n": None})
    assert frame["l"][1] is None


@pytest.mark.parametrize("name", ["zoned", "offset", "decimal", "period", "interval"])
def test_values_inside_lists_maps_and_categoricals(store, name):
    value = VALUES[name]
    column = column_of(value)
    table = pa.table(
        {
            "list": pa.ListArray.from_arrays([0, 2], column),
            "fixed": pa.FixedSizeListArray.from_arrays(column, 2),
            "map": pa.MapArray.from_arrays([0, 2], ["a", "b"], column),
            "category": pa.DictionaryArray.from_arrays([0], column[:1]),
            "both": pa.ListArray.from_arrays(
                [0, 1], pa.DictionaryArray.from_arrays([0], column[:1])
            ),
        }
    )
    frame = awkzarr.to_zarr(table, store).to_pandas()
    row = {name: frame[name][0] for name in frame}
    for found in (row["list"][0], row["fixed"][0], row["map"][0][1], row["category"], *row["both"]):
        assert_same(found, value)
    assert (row["list"][1], row["map"][1]) == (None, ("b", None))


@pytest.mark.parametrize(
    "members",
    [
        ["low", "mid", "high"],
        [30, 10, 20],
        pd.DatetimeIndex(["2024-03-01", "2024-01-01", "2024-02-01"], tz="Asia/Tokyo"),
        pd.period_range("2024", periods=3, freq="M"),
        pd.interval_range(0, 3),
    ],
)
def test_ordered_categories_keep_all_their_members(store, members):
    series = pd.Series(pd.Categorical.from_codes([2, -1], members, ordered=True), name="g")
    ds = awkzarr.to_zarr(series.to_frame(), store)
    pd.testing.assert_series_equal(ds.to_pandas()["g"], series)
    lists = ak.contents.ListOffsetArray(ak.index.Index64([0, 2]), ds.read().g.layout)
    [cell] = awkzarr.to_zarr({"g": lists}, store, mode="w").to_pandas()["g"]
    pd.testing.assert_extension_array_equal(cell, series.array)


def test_coded_categories_reach_arrow_with_their_type(store):
    months = pd.period_range("2024", periods=2, freq="M")
    ds = awkzarr.to_zarr(pd.DataFrame({"p": pd.Categorical(months[::-1])}), store)
    assert ds.to_arrow().to_pandas()["p"].tolist() == list(months[::-1])


@pytest.mark.heavy
def test_periods_come_back_in_a_process_that_has_seen_none(store):
    awkzarr.to_zarr(pd.DataFrame({"p": [VALUES["period"]]}), store)
    code = "import awkzarr, sys; ds = awkzarr.open(sys.argv[1]); print({}.p[0])"
    for frame in ("ds.to_pandas()", "ds.to_arrow().to_pandas()"):
        command = [sys.executable, "-c", code.format(frame), store]
        assert subprocess.check_output(command, text=True).strip() == "2024-03"


def test_a_zone_on_an_array_with_several_axes(store):
    times = ak.contents.NumpyArray(
        np.zeros((1, 2), "M8[s]"), parameters={"awkzarr.timezone": "UTC"}
    )
    ds, expected = awkzarr.to_zarr({"t": times}, store), [pd.Timestamp(0, tz="UTC")] * 2
    assert list(ds.to_pandas()["t"][0]) == ds.to_arrow()["t"][0].as_py() == expected


@pytest.mark.parametrize("name", ["zoned", "decimal", "period", "interval", "time of day"])
def test_xarray_gets_the_values_and_not_what_is_stored(store, name):
    value = VALUES[name]
    column = column_of(value)
    table = pa.table(
        {
            "flat": column,
            "ragged": pa.ListArray.from_arrays([0, 2, 2], column),
            "fixed": pa.FixedSizeListArray.from_arrays(pa.concat_arrays([column] * 2), 2),
        }
    )
    found = awkzarr.to_zarr(table, store).to_xarray()
    assert found["fixed"].shape == (2, 2)
    for first, second in (found["flat"].data, found["ragged"].data, found["fixed"].data[1]):
        assert_same(first, value)
        assert pd.isna(second)


def test_xarray_gets_the_order_of_categories(store):
    series = pd.Series(pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True))
    assert awkzarr.to_zarr({"g": series}, store).to_xarray()["g"].dtype == series.dtype


def test_a_quantitys_attributes_come_from_its_type(store):
    ds = awkzarr.to_zarr(stations(), store)
    assert ds.to_xarray().identical(stations())
    found = awkzarr.update_attrs(store, {}, replace=True).to_xarray()
    for name in ("day", "height", "depth"):
        assert found[name].attrs == stations()[name].attrs


@pytest.mark.parametrize("values", [[1.5], [1.5, None], [[1.5], None]])
def test_units_on_an_option_or_a_list_reach_xarray(store, values):
    ds = awkzarr.to_zarr({"x": ak.with_parameter(values, "awkzarr.units", "m")}, store)
    assert ds.to_xarray()["x"].attrs == {"units": "m"}


def test_json_spells_times_of_day_and_dates_as_such(cli):
    table = pa.table(
        {
            "clock": pa.array([[34_200, None]], pa.list_(pa.time32("s"))),
            "day": pa.array([VALUES["date"]], pa.date64()),
        }
    )
    awkzarr.to_zarr(table, "in.zarr")
    cli("convert", "in.zarr", "out.jsonl")
    found = json.loads(Path("out.jsonl").read_text())
    assert found == {"clock": ["09:30:00", None], "day": "2024-05-23"}
