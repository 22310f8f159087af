"""Times, missing values and decimals as pandas and Python have them."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import awkzarr

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

NOON = datetime(2024, 3, 1, 12)
FINE = pd.Timestamp("2024-03-01 12:00:00.000000007")


VALUES = [
    (FINE, pa.timestamp("ns")),
    (pd.Timestamp(NOON), pa.timestamp("ns")),
    (pd.Timestamp(NOON), pa.timestamp("s")),
    (FINE.tz_localize("Asia/Tokyo"), pa.timestamp("ns", "Asia/Tokyo")),
    (NOON.replace(tzinfo=ZoneInfo("Europe/Paris")), pa.timestamp("ms", "Europe/Paris")),
    (NOON.replace(tzinfo=timezone(-timedelta(hours=3.5))), pa.timestamp("us", "-03:30")),
    (NOON.replace(tzinfo=UTC), pa.timestamp("us", "UTC")),
    (pd.Timedelta(np.timedelta64(5, "s")), pa.duration("ms")),
    (pd.Timedelta(-7, "ns"), pa.duration("ns")),
    (Decimal("-12.50"), pa.decimal128(10, 2)),
    (Decimal("1E+3"), pa.decimal128(10, 2)),
]


@pytest.mark.parametrize(("value", "kind"), VALUES)
@pytest.mark.parametrize(
    "data", [lambda v: {"x": v}, lambda v: {"x": [v]}, lambda v: [{"x": v}]], ids=range(3)
)
def test_an_update_keeps_the_value_and_the_type(store, value, kind, data):
    old = pa.array([0, 0], kind)
    ds = awkzarr.update_rows(awkzarr.to_zarr(pa.table({"x": old}), store), data(value), rows=[1])
    found = ds.to_arrow()["x"]
    assert (found.type, found.to_pylist()) == (kind, [old[0].as_py(), value])


@pytest.mark.parametrize(("value", "kind"), VALUES)
def test_a_new_field_keeps_the_value_and_the_zone(store, value, kind):
    ds = awkzarr.to_zarr({"n": [1, 2, 3]}, store)
    found = awkzarr.add_fields(ds, {"a": value, "b": [pd.NaT, value, pd.NA]}).to_arrow()
    assert (found["a"].to_pylist(), found["b"].to_pylist()) == ([value] * 3, [None, value, None])
    assert {getattr(found[name].type, "tz", None) for name in "ab"} == {getattr(kind, "tz", None)}


@pytest.mark.parametrize("dtype", ["M8[ns]", "M8[s]", "m8[ms]"])
@pytest.mark.parametrize("value", [pd.NaT, [pd.NaT]])
def test_nat_takes_the_type_of_its_column(store, dtype, value):
    ds = awkzarr.to_zarr({"t": np.array([5, 6], dtype)}, store)
    found = awkzarr.update_rows(ds, {"t": value}, rows=[0]).read().t.to_numpy()
    np.testing.assert_array_equal(found, np.array(["NaT", 6], dtype), strict=True)


def test_nat_in_a_column_that_arrow_declared_not_null(store):
    schema = pa.schema([pa.field("t", pa.timestamp("s"), nullable=False)])
    ds = awkzarr.to_zarr(pa.table({"t": [NOON, NOON]}, schema), store)
    found = awkzarr.update_rows(ds, {"t": pd.NaT}, rows=[0]).to_arrow()
    assert (found["t"].to_pylist(), found.schema[0].nullable) == ([None, NOON], True)


def test_na_is_none(store):
    ds = awkzarr.add_fields(awkzarr.to_zarr({"n": [1, 2]}, store), {"m": pd.NA})
    found = awkzarr.update_rows(ds, {"n": pd.NA}, rows=[0]).read().to_list()
    assert found == [{"n": None, "m": None}, {"n": 2, "m": None}]


def test_an_update_does_not_round_a_time(store):
    ds = awkzarr.to_zarr({"t": [NOON]}, store)
    with pytest.raises(awkzarr.TypeMismatchError, match=r"datetime64\[ns\]"):
        awkzarr.update_rows(ds, {"t": FINE}, rows=[0])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([NOON, NOON.replace(tzinfo=UTC)], "with a zone"),
        ([FINE, datetime(9999, 1, 1)], "too far off"),
        ([Decimal("Infinity")], "finite"),
        ([Decimal("1E+80")], "81 digits"),
    ],
)
def test_values_that_no_column_holds_are_refused(store, values, words):
    with pytest.raises(ValueError, match=words):
        awkzarr.to_zarr(values, store)
