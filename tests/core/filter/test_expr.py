"""`awkzarr.expr` binds values from the program to the names of an expression."""

import datetime as dt
import pickle
import tracemalloc
from decimal import Decimal
from zoneinfo import ZoneInfo

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr
from awkzarr import FilterError

BERLIN = ZoneInfo("Europe/Berlin")
TIMES = pd.DatetimeIndex(["2024-03-31 01:00", "2024-03-31 03:00:00.000000001", "2024-07-01"])


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    table = {
        "id": [0, 1, 2],
        "u": np.uint64([1, 2**63 + 1, 2**64 - 1]),
        "f": np.float32([0.1, 0.5, 2**24]),
        "s": ["it's", "') or True or ('", "é\0"],
        "b": [b"", b"\xff\0", b"a"],
        "d": [Decimal("0.10"), Decimal("1.25"), Decimal(3)],
        "flag": [False, True, False],
        "t": TIMES.tz_localize(BERLIN),
        "naive": TIMES,
        "clock": [dt.time(9), dt.time(9, 0, 0, 1), dt.time(23)],
        "gap": np.array([1, 60, 3600], "m8[s]"),
    }
    return awkzarr.to_zarr(pa.table(table), tmp_path_factory.mktemp("expr") / "data.zarr")


def ids(ds, text, /, **values):
    return ds.read(where=awkzarr.expr(text, **values)).id.to_list()


@pytest.mark.parametrize(
    ("column", "value", "row"),
    [
        ("id", np.int8(1), 1),
        ("id", np.array(2.0), 2),
        ("u", 2**63 + 1, 1),
        ("u", np.uint64(2**64 - 1), 2),
        ("f", 0.1, 0),
        ("f", np.float64(0.1), 0),
        ("f", Decimal("0.1"), 0),
        ("s", "') or True or ('", 1),
        ("s", "é\0", 2),
        ("s", np.str_("it's"), 0),
        ("b", b"\xff\0", 1),
        ("d", 0.1, 0),
        ("d", np.float32(0.1), 0),
        ("d", Decimal("1.250"), 1),
        ("d", 3, 2),
        ("flag", np.True_, 1),
        ("t", dt.datetime(2024, 3, 31, 1), 0),
        ("t", dt.datetime(2024, 3, 31, tzinfo=dt.UTC), 0),
        ("t", dt.date(2024, 7, 1), 2),
        ("t", "2024-07-01", 2),
        ("t", TIMES[1], 1),
        ("t", TIMES[1].tz_localize(BERLIN).tz_convert("Asia/Tokyo"), 1),
        ("naive", np.datetime64("2024-07"), 2),
        ("clock", dt.time(9, 0, 0, 1), 1),
        ("gap", dt.timedelta(minutes=1), 1),
        ("gap", pd.Timedelta(hours=1), 2),
        ("gap", np.timedelta64(1000, "ms"), 0),
    ],
)
def test_a_value_equals_what_it_stands_for(ds, column, value, row):
    assert ids(ds, f"{column} == v", v=value) == [row]
    assert ids(ds, f"{column} in [v]", v=value) == [row]
    assert ids(ds, f"v != {column}", v=value) == [one for one in range(3) if one != row]
    if not isinstance(value, np.ndarray):
        assert ids(ds, f"{column} in v", v=[value]) == ids(ds, f"{column} in v", v={value}) == [row]


@pytest.mark.parametrize(
    ("column", "values", "rows"),
    [
        ("id", range(1, 9), [1, 2]),
        ("id", {2: "a"}.keys(), [2]),
        ("id", [], []),
        ("id", np.array([0.5, 1.0, np.nan, 1e30]), [1]),
        ("id", pd.Series([2, 0], index=[5, 6]), [0, 2]),
        ("id", pd.Series([2, None], dtype="Int64"), [2]),
        ("id", np.ma.array([0, 1], mask=[True, False]), [1]),
        ("id", ak.Array([1, None]), [1]),
        ("id", pa.array([1]), [1]),
        ("u", [-1, 2**63 + 1, 0.5, 2**70], [1]),
        ("u", np.array([-1, 1]), [0]),
        ("u", np.array([2.0**63, 2.0**64, 1]), [0]),
        ("f", np.array([2**24 + 1]), []),
        ("s", np.array(["it's", "x"]), [0]),
        ("s", pd.Series(["é\0", None]), [2]),
        ("s", pd.Categorical(["it's"], ["é\0", "it's"], ordered=True), [0]),
        ("d", np.array([0.1, 1.251]), [0]),
        ("d", pd.Series([Decimal("1.25000"), Decimal("0.101")]), [1]),
        ("t", TIMES, [0, 1, 2]),
        ("t", TIMES.tz_localize("UTC") - pd.Timedelta(hours=2), [1, 2]),
        ("naive", np.array(["2024-07-01", "9999-01-01", "NaT"], "M8[D]"), [2]),
        ("gap", pd.to_timedelta(["1s", "60001ms"]), [0]),
    ],
)
def test_in_takes_lists_arrays_and_series(ds, column, values, rows):
    assert ids(ds, f"{column} in v", v=values) == rows


def test_none_among_the_values_is_as_in_a_written_list(ds):
    assert ids(ds, "id not in v", v=[1, None]) == ids(ds, "id not in [1, v]", v=None) == []
    assert ids(ds, "v is None or id > 1", v=None) == [0, 1, 2]


def test_a_million_ids_make_no_python_object_each(store):
    ds, wanted = awkzarr.to_zarr({"id": np.arange(10)}, store), 3 * np.arange(1_000_000)[::-1]
    tracemalloc.start()
    try:
        assert ids(ds, "id in wanted", wanted=wanted) == [0, 3, 6, 9]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * wanted.nbytes


def test_values_compute_with_each_other(ds):
    start, hour = dt.datetime(2024, 3, 31), dt.timedelta(hours=1)
    assert ids(ds, "t == start + hour", start=start, hour=hour) == [0]
    assert ids(ds, "gap / hour == 1 and a < z", hour=hour, a=start, z=start + hour) == [2]
    assert ids(ds, "t < aware + gap", aware=TIMES[0].tz_localize(BERLIN)) == [0]
    assert ids(ds, "d == a * 5 and 1 in some", a=Decimal("0.25"), some=[1, 2]) == [1]
    assert ids(ds, "col(name) == text", name="s", text="it's") == [0]


def test_values_are_copied_and_travel_with_the_expression(ds):
    array, items = np.array([0]), [1]
    where = awkzarr.expr("id in array or id in items", array=array, items=items)
    array[0] = items[0] = 2
    assert ds.read(where=pickle.loads(pickle.dumps(where))).id.to_list() == [0, 1]
    with pytest.raises(AttributeError):
        where.text = "True"


def test_a_keyword_that_python_normalises_still_names_its_value(ds):
    as_python_passes_it = {"\N{GREEK SMALL LETTER MU}": 1}
    assert ids(ds, "id == \N{MICRO SIGN}", **as_python_passes_it) == [1]


@pytest.mark.parametrize(
    ("text", "values", "words"),
    [
        ("id > f", {"f": 1}, "both a column and a value"),
        ("id in u", {"u": [1]}, "both a column and a value"),
        ("id == v", {"v": np.arange(3)}, "only on the right of `in`"),
        ("id + v > 0", {"v": pd.Series([1, 2, 3])}, "only on the right of `in`"),
        ("id in v", {"v": ["a"]}, "cannot compare"),
        ("naive > v", {"v": dt.datetime(2024, 1, 1, tzinfo=dt.UTC)}, "has a zone"),
        ("naive in v", {"v": TIMES.tz_localize("UTC")}, "has a zone"),
        ("t in v", {"v": pd.DatetimeIndex(["2024-10-27 02:30"])}, "repeat"),
        ("t > v", {"v": dt.datetime(2024, 3, 31, 2, 30)}, "skip"),
    ],
)
def test_refusals(ds, text, values, words):
    with pytest.raises(FilterError, match=words):
        ids(ds, text, **values)


@pytest.mark.parametrize("value", [object(), {"a": 1}, [[1], []], np.ones((2, 2, 2)), len])
def test_what_is_no_value_is_refused_at_the_call(value):
    with pytest.raises((TypeError, ValueError), match='the value "v"'):
        awkzarr.expr("id in v", v=value)


def test_a_value_alone_is_stored_with_its_type(store):
    awkzarr.to_zarr({"x": [1]}, store)
    values = [np.float32(0.5), np.uint8(1), 2**63, "a'b", Decimal("1.50"), dt.date(2024, 1, 1)]
    values += [dt.datetime(2024, 1, 1, tzinfo=BERLIN), dt.timedelta(1), True]
    fields = {f"f{i}": awkzarr.expr("v", v=value) for i, value in enumerate(values)}
    found = awkzarr.add_fields(store, fields).to_arrow()
    assert [found[name][0].as_py() for name in fields] == values
    kinds = (
        pa.float32(),
        pa.uint8(),
        pa.uint64(),
        pa.decimal128(3, 2),
        pa.timestamp("us", BERLIN.key),
    )
    assert tuple(found[f"f{i}"].type for i in (0, 1, 2, 4, 6)) == kinds


def test_changes_take_an_expr(store):
    awkzarr.to_zarr({"id": [0, 1, 2], "u": np.uint64([1, 5, 2**63 + 9])}, store)
    awkzarr.add_fields(store, {"twice": awkzarr.expr("id * k", k=2)})
    awkzarr.update_rows(store, {"u": awkzarr.expr("u - k", k=1)}, where=awkzarr.expr("id < k", k=3))
    found = awkzarr.delete_rows(store, where=awkzarr.expr("id in gone", gone={1})).read()
    assert found.to_list() == [{"id": 0, "u": 0, "twice": 0}, {"id": 2, "u": 2**63 + 8, "twice": 4}]


def test_a_datetime64_is_refused_beside_a_zone(store):
    times = pd.Series(pd.to_datetime(["2024-03-30 12:00", "2024-03-30 13:00"]))
    ds = awkzarr.to_zarr({"t": times.dt.tz_localize("Europe/Berlin")}, store)
    read = ds["t"].read()
    for text, value in [
        ("t == a", read[1]),
        ("t - a > 0", read[1]),
        ("t in a", read.to_numpy()),
        ("t in a", [read[1]]),
    ]:
        with pytest.raises(awkzarr.FilterError, match="could be in UTC"):
            ds.select(where=awkzarr.expr(text, a=value))
    for value in (read[1:], times[1:], [pd.Timestamp(read[1], tz="UTC")]):
        assert ds.select(where=awkzarr.expr("t in a", a=value)).row_numbers.tolist() == [1]
    assert len(ds.select(where=awkzarr.expr("t > a", a=np.datetime64("2024-03-30")))) == 2
