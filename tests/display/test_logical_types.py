"""The views, the statistics and the plots show values by their logical types."""

import datetime
import json
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import awkzarr
from tests.support.old_stores import stations

SUMMER = pd.Timestamp("2024-07-01 09:00:00.000000001", tz="Europe/Berlin")
WINTER = pd.Timestamp("2024-01-01 09:00", tz="Europe/Berlin")
NESTINGS = {
    "flat": lambda column: column,
    "list": lambda column: pa.ListArray.from_arrays([0, len(column)], column),
    "record": lambda column: pa.StructArray.from_arrays([column], ["v"]),
}


@pytest.fixture(params=NESTINGS)
def stored(request, store):
    """Appends a column, and gives the dataset and the name of its values."""

    def append(column):
        ds = awkzarr.to_zarr(pa.table({"x": NESTINGS[request.param](column)}), store, mode="a")
        return ds, "x.v" if request.param == "record" else "x"

    return append


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")


def test_a_time_is_shown_in_its_zone(stored):
    ds, name = stored(pa.array(pd.Series([SUMMER, WINTER])))
    described = ds.describe()
    assert "time in Europe/Berlin" in described[name].type
    head = ds.head()
    for text in (repr(head), head._repr_html_(), repr(described), ds._repr_html_()):
        assert SUMMER.isoformat() in text
        assert WINTER.isoformat() in text
    assert SUMMER.isoformat() in json.dumps(ds.explore().get_state()["_shown"])


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array([0], pa.timestamp("s", "-03:30")), "1969-12-31T20:30:00-03:30"),
        (pa.array([0], pa.timestamp("s", "Mars/Olympus")), "1970-01-01T00:00:00+00:00"),
        (pa.array([2**38], pa.timestamp("s", "Asia/Tokyo")), f"{np.datetime64(2**38, 's')}+00:00"),
        (pa.array([datetime.time(9, 30)]), "09:30:00"),
        (pa.array([datetime.date(2024, 5, 23)], pa.date64()), "2024-05-23"),
        (pa.array([Decimal("0.10")]), "0.10"),
        (pa.array(pd.period_range("2024-03", periods=1, freq="M").array), "2024-03"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_value_is_shown_as_what_it_means(store, column, text):
    ds = awkzarr.to_zarr(pa.table({"x": column}), store)
    assert repr(ds.head()).splitlines()[1].split() == ["0", text]
    assert repr(ds.describe()).splitlines()[-1].split().count(text) == 2


def test_a_zone_on_an_option_or_on_several_axes(store):
    times = np.zeros((1, 2), "M8[s]")
    columns = {"axes": ak.contents.NumpyArray(times), "option": ak.mask(times[:, 0], [True])}
    zoned = {k: ak.with_parameter(v, "awkzarr.timezone", "+09:00") for k, v in columns.items()}
    assert repr(awkzarr.to_zarr(zoned, store).head()).count("1970-01-01T09:00:00+09:00") == 3


def test_a_plot_has_its_ticks_in_the_zone(store):
    times = pd.date_range("2024-01-01 09:00", periods=5, freq="h", tz="Asia/Tokyo")
    ax = awkzarr.to_zarr(pd.DataFrame({"t": times}), store).plot("t", ax=Figure().subplots())
    assert {"10:00", "12:00"} <= {label.get_text() for label in ax.get_xticklabels()}


@pytest.mark.parametrize("members", [["none", "low", "mid", "high"], [4, 30, 1, 20]])
def test_the_range_of_ordered_categories_follows_their_order(stored, members):
    for codes in ([2, None], [3, 3, 1]):
        index = pa.array(codes, pa.int8())
        ds, name = stored(pa.DictionaryArray.from_arrays(index, members, ordered=True))
    found = ds.describe()[name]
    assert (found.min, found.max) == (members[1], members[3])
    assert "ordered categories" in found.type
    assert "1 to 30" not in repr(ds)
    ax = ds.plot(name, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, members[1:]))


def test_the_range_of_decimals_is_numeric_and_exact(stored):
    numbers = ["9.5", "10.000000000000000000002", "-2", "-10", "10.000000000000000000001"]
    for some in (numbers[:3], numbers[3:]):
        ds, name = stored(pa.array([*map(Decimal, some), None], pa.decimal128(30, 21)))
    found = ds.describe()
    assert (found[name].min, found[name].max) == (-10, Decimal(numbers[1]))
    assert numbers[1] in json.dumps(found.to_dict())


def test_types_have_the_names_of_their_logical_types(store):
    columns = {
        "month": pa.array(pd.period_range("2024-03", periods=1, freq="M").array),
        "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "clock": pa.array([[0]], pa.list_(pa.time32("s"))),
    }
    found = awkzarr.to_zarr(pa.table(columns), store).describe()
    types = ["?period[M]", "?map", "option[var * ?time of day]"]
    assert [found[name].type for name in columns] == types
    units = awkzarr.to_zarr(stations(), store, mode="w").describe()["obs.day"].units
    assert units == "days since 2000-01-01, 360_day calendar"


def test_metadata_that_is_not_text_can_be_described(store):
    schema = pa.schema([pa.field("x", pa.int8(), False, {"key": b"\xff"})])
    found = awkzarr.to_zarr(pa.table([[1]], schema), store).describe()
    assert found.to_dict()["type"] == "1 * {x: int8}"


def test_a_description_reads_names_as_other_calls_do(store):
    found = awkzarr.to_zarr(
        [{"m": {"pt": 1, "eta": 2}, "u": u} for u in (1, "a")], store
    ).describe()
    assert found["m.p*"] is found["m.pt"] is found["m", "pt"]
    assert ("m.p?" in found, "u<1>" in found, "m.*" in found) == (True, True, False)
    with pytest.raises(ValueError, match="several"):
        found["m.*"]


def test_the_widget_takes_an_expression_with_values(store):
    ds = awkzarr.to_zarr({"n": np.arange(9)}, store)
    explorer = ds.explore(where=awkzarr.expr("n > cut", cut=6))
    assert explorer.selection["n"].read().to_list() == [7, 8]
    assert explorer.get_state()["_found"]["where"] == "n > cut"
    explorer._handle_custom_msg({"id": 1, "ask": "filter", "where": "n == cut"}, [])
    assert explorer.selection["n"].read().to_list() == [6]


def test_a_plot_takes_a_selection_as_its_rows(store):
    ds = awkzarr.to_zarr({"x": [0.5, 10.5, 20.5]}, store)
    ax = ds.plot("x", rows=ds.select(where="x > 5"), ax=Figure().subplots())
    counts, edges, _ = ax.patches[0].get_data()
    assert (counts.sum(), edges[0]) == (2, 10.5)
