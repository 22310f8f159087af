"""Axes for what floats or matplotlib's dates do not hold: identifiers, times and decimals."""

import io
from decimal import Decimal

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
from matplotlib import dates
from matplotlib.figure import Figure

import awkzarr
from tests.display.support import assert_lines, drawn, histogram, mesh

NOON = np.datetime64("2024-05-01T12:00", "ns")


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="svg")


@pytest.mark.parametrize(
    ("values", "label"),
    [
        (2**62 + np.array([1, 2, 2, 4]), f"v - {2**62 + 1}"),
        (-(2**62) + np.array([1, 2, 2, 4]), f"v + {2**62 - 4}"),
        (np.array([2**64 - 5 + n for n in (1, 2, 2, 4)], "u8"), f"v - {2**64 - 4}"),
        (NOON + np.array([0, 1, 1, 3]), "v - 2024-05-01T12:00 [ns]"),
    ],
)
def test_close_values_far_from_zero_are_told_apart(store, values, label):
    ds = awkzarr.to_zarr(ak.Array({"v": values, "n": [0, 1, 1, 2]}), store)
    steps = np.array([0, 1, 1, 3]) - 3 * ("+" in label)
    single, line, pair = Figure().subplots(1, 3)

    ds.plot("v", ax=single)
    assert drawn(single)[0].tolist() == [1, 2, 0, 1]
    assert drawn(single)[1].tolist() == (steps[0] + np.arange(5) - 0.5).tolist()
    ds.plot(x="v", y="n", rows=slice(None), ax=line)
    assert_lines(line, (steps, [0, 1, 1, 2]))
    ds.select(rows=[3, 2, 1, 0]).plot(x="v", y="n", ax=pair)
    assert mesh(pair)[0].tolist() == [[1, 0, 0], [0, 2, 0], [0, 0, 0], [0, 0, 1]]
    assert [ax.get_xlabel() for ax in (single, line, pair)] == [label] * 3
    render(single)


def test_a_range_and_edges_of_large_integers_are_exact(store):
    first = 2**62
    ds = awkzarr.to_zarr(first + np.arange(1000), store)
    ranged, edged = Figure().subplots(1, 2)
    assert drawn(ds.plot(range=(first + 3, first + 7), ax=ranged))[0].tolist() == [1] * 5
    assert drawn(ds.plot(bins=[first + 1, first + 4, first + 9], ax=edged))[0].tolist() == [3, 6]


def test_the_widget_names_the_bins_of_large_integers_and_of_dates_exactly(store):
    days = np.array(["2024-02-28", "2024-03-01", "2024-03-01"], "M8[D]")
    array = ak.Array({"id": 2**62 + np.array([1, 3, 3]), "day": days})
    explorer = awkzarr.to_zarr(array, store).explore()
    for field, names in enumerate(
        [[str(2**62 + n) for n in (1, 2, 3)], ["2024-02-28", "2024-02-29", "2024-03-01"]]
    ):
        assert histogram(explorer, field)["bars"] == [
            *map(list, zip(names, [1, 0, 2], strict=True))
        ]


def test_a_range_of_times_may_be_finer_or_coarser_than_the_column(store):
    ds = awkzarr.to_zarr(np.arange("2024-01-01", "2024-03-01", dtype="M8[D]"), store)
    for limits, count in [(("2024-01-02T12", "2024-01-05T12"), 3), (("2024-01", "2024-02"), 32)]:
        assert drawn(ds.plot(range=limits, ax=Figure().subplots()))[0].sum() == count
    with pytest.raises(ValueError, match=r"range must be two values of datetime64\[D\]"):
        ds.plot(range=("soon", "later"), ax=Figure().subplots())


def test_dates_at_the_ends_of_the_calendar_can_be_drawn(store, ax):
    ds = awkzarr.to_zarr(np.array(["2024-01-01", "9999-12-31"], "M8[s]"), store)
    render(ds.plot(ax=ax))
    assert drawn(ax)[0].sum() == 2
    assert dates.num2date(ax.get_xlim()[1]).year == 9999


def test_dates_beyond_the_calendar_are_drawn_as_numbers(store, ax):
    ds = awkzarr.to_zarr(np.array([0, 10**7], "M8[D]"), store)
    render(ds.plot(y=(), rows=[0, 1], ax=ax))
    assert_lines(ax, ([0, 1], [0, 10**7]))
    assert ax.get_ylabel() == "value [D since 1970]"


@pytest.fixture
def prices(store):
    price = pa.array([Decimal("9.50"), None, Decimal("10.25"), Decimal("-1")], pa.decimal128(6, 2))
    when = pa.array([0, 3600, 7200, 7200], pa.timestamp("s", "Asia/Tokyo"))
    return awkzarr.to_zarr(pa.table({"price": price, "when": when}), store)


def test_decimals_are_drawn_as_numbers_and_not_described_as_text(prices):
    single, line = Figure().subplots(1, 2)
    counts, edges = drawn(prices.plot("price", bins=2, ax=single))
    assert (counts.tolist(), edges.tolist()) == ([1, 2], [-1, 4.625, 10.25])
    prices.plot(y="price", rows=slice(None), ax=line)
    assert_lines(line, ([0, 1, 2, 3], [9.5, np.nan, 10.25, -1]))
    price = prices.describe()["price"]
    assert (price.type, price.count, price.strings) == ("?decimal(6, 2)", 3, None)


def test_times_with_a_zone_name_it(prices, ax):
    when = prices.describe()["when"]
    assert (when.type, when.min) == ("?time in Asia/Tokyo", np.datetime64("1970-01-01T00:00:00"))
    assert prices.plot("when", ax=ax).get_xlabel() == "when [Asia/Tokyo]"
