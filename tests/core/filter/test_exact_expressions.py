"""Expressions on integers, decimals and times give the exact answer, or are refused."""

import datetime as dt
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr
from awkzarr import FilterError
from awkzarr._core.filter import integers
from tests.support.placing import PLACES, field_of, kept, placed

every_place = pytest.mark.parametrize("place", PLACES)
LEAST, MOST = -(2**63), 2**63 - 1


def u8(*values):
    return np.array(values, np.uint64)


def decimals(*texts, kind=None):
    return pa.array([text and Decimal(text) for text in texts], kind)


def zoned(zone, *texts, unit="s"):
    return pa.array(np.array(texts, f"M8[{unit}]")).cast(pa.timestamp(unit, zone))


def test_deleting_by_a_difference_of_unsigned_integers(store):
    awkzarr.to_zarr({"n": np.uint32([0, 1, 5])}, store)
    assert awkzarr.delete_rows(store, where="n - 2 > 0").read().n.to_list() == [0, 1]


@every_place
@pytest.mark.parametrize(
    ("a", "b", "text", "expected"),
    [
        (np.uint32([260_000]), np.uint32([5]), "{a} * 100000 + {b}", 26_000_000_005),
        (u8(2**63 + 1), [2], "{a} + {b}", 2**63 + 3),
        (u8(2**63 + 1), [-2], "{a} + {b}", 2**63 - 1),
        (u8(0), u8(2**63), "{a} - {b}", LEAST),
        ([MOST], [MOST], "{a} + {b}", 2**64 - 2),
        (np.uint8([200]), [0], "{a} * 2", 400),
        (np.uint8([200]), [0], "-{a}", -200),
        (np.uint8([200]), [0], "~{a}", -201),
        (np.uint8([200]), [0], "{a} | 256", 456),
        (np.int8([-128]), np.int8([-1]), "{a} // {b}", 128),
        (np.int8([-128]), [0], "abs({a})", 128),
        ([LEAST], [0], "abs({a})", 2**63),
        (np.int8([3]), np.int8([40]), "{a} ** {b}", 3**40),
        (u8(2**64 - 1), [-10], "{a} % {b}", -5),
        (u8(2**64 - 1), [-2], "{a} & {b}", 2**64 - 2),
        (u8(2**63 + 1), [-1], "max({a}, {b})", 2**63 + 1),
    ],
)
def test_integers_do_not_wrap(store, place, a, b, text, expected):
    ds, text = placed(store, place, text, a=a, b=b)
    assert kept(ds, place, f"{text} == {expected}") == [0]
    assert kept(ds, place, f"{text} in [{expected - 1}, {expected + 1}]") == []
    assert repr(field_of(ds, text).to_list()) == repr([expected])


@every_place
@pytest.mark.parametrize(
    ("a", "b", "text", "words"),
    [
        ([MOST], [3], "{a} * {b}", "64 bits"),
        ([LEAST], [1], "{a} - {b}", "64 bits"),
        (u8(2**64 - 1), [1], "{a} + {b}", "64 bits"),
        (u8(2**63 + 1), [1], "-{a}", "64 bits"),
        ([2], [MOST], "{a} ** {b}", "64 bits"),
        ([2], [-1], "{a} ** {b}", "negative exponent"),
        ([7], [0], "{a} // {b}", "divisor is 0"),
        ([7], [0], "{a} % {b}", "divisor is 0"),
    ],
)
def test_an_integer_that_cannot_be_had_is_refused(store, place, a, b, text, words):
    ds, text = placed(store, place, text, a=a, b=b)
    with pytest.raises(FilterError, match=words):
        kept(ds, place, f"{text} > 0")
    with pytest.raises(FilterError, match=words):
        field_of(ds, text)
    assert awkzarr.open(store).version == ds.version


def test_sums_do_not_wrap(store):
    ds = awkzarr.to_zarr({"x": [[MOST, MOST], [MOST, MOST, -MOST], []]}, store)
    assert len(ds.select(where="sum(x) < 0")) == 0
    assert field_of(ds, "sum(x)").to_list() == [2 * MOST, MOST, 0]
    with pytest.raises(FilterError, match="64 bits"):
        awkzarr.to_zarr({"x": [[MOST] * 3]}, store, mode="w").select(where="sum(x) > 0")


def test_what_lies_under_none_is_not_judged(store):
    hidden = np.array([False, True])
    a, b = (pa.array(np.array(one), mask=hidden) for one in ([6, MOST], [2, 0]))
    ds = awkzarr.to_zarr(pa.table({"a": a, "b": b}), store)
    for text, value in ("a * 4", 24), ("a // b", 3), ("a + a", 12), ("a ** (b - 1)", 6):
        found = field_of(ds, text)
        assert (found.to_list(), str(found.type)) == ([value, None], "2 * ?int64")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("n != 0 and 6 // n == 3", [1]),
        ("n == 0 or 6 // n == 3", [0, 1]),
        ("any(x != 0 and 6 // x == 2)", [1]),
        ("n == 0 or any(6 % (x + n) == 0)", [0, 1]),
    ],
)
def test_an_earlier_condition_guards_a_division(store, where, expected):
    ds = awkzarr.to_zarr({"id": [0, 1], "n": [0, 2], "x": [[0], [0, 3]]}, store)
    assert ds.read(where=where).id.to_list() == expected


@pytest.mark.parametrize("rows_per_part", [1, 3])
@pytest.mark.parametrize("values", [[1, 5, 2**63 + 1], [2**63 + 1, 5, 1]])
def test_the_dtype_of_a_result_does_not_depend_on_the_parts(store, values, rows_per_part):
    for first in range(0, 3, rows_per_part):
        awkzarr.to_zarr({"u": u8(*values[first : first + rows_per_part])}, store, mode="a")
    ds = awkzarr.open(store)
    found = field_of(ds, "u - 1")
    assert (found.to_list(), str(found.type)) == ([one - 1 for one in values], "3 * uint64")
    assert str(field_of(ds, "u - 2").type) == "3 * int64"
    with pytest.raises(FilterError, match="no dtype holds them all"):
        field_of(ds, "u + u % 2 - 3 + u // 2")


def test_a_result_keeps_its_columns_dtype_if_that_holds_any_result(store):
    ds = awkzarr.to_zarr({"n": np.uint8([7]), "f": np.float32([1])}, store)
    dtypes = {"n & 4": "uint8", "n // 2": "uint8", "n + 1": "int64", "n * f": "float32"}
    assert {text: str(field_of(ds, text).type.content) for text in dtypes} == dtypes


def _two_members(first, second):
    members = [
        ak.contents.RecordArray([ak.to_layout(one)], ["x"], parameters={"__record__": name})
        for name, one in (("A", first), ("B", second))
    ]
    tags, index = ak.index.Index8(np.int8([0, 1])), ak.index.Index64(np.int64([0, 0]))
    return ak.Array({"u": ak.contents.UnionArray(tags, index, members), "id": [0, 1]})


def test_a_union_of_int64_and_uint64_stays_exact(store):
    ds = awkzarr.to_zarr(_two_members(np.array([-(2**53) - 1]), u8(2**63 + 1)), store)
    assert ds.read(where=f"u.x == {2**63 + 1} or u.x in [{-(2**53)}]").id.to_list() == [1]
    assert ds.read(where=f"u.x == {2**63}").id.to_list() == []
    assert field_of(ds, "abs(u.x) - 1").to_list() == [2**53, 2**63]


def test_a_union_of_floats_and_large_integers_is_not_rounded(store):
    ds = awkzarr.to_zarr(_two_members(np.array([2**53 + 1]), np.array([0.5])), store)
    with pytest.raises(FilterError, match="integers that a float cannot hold"):
        ds.read(where=f"u.x == {2**53}")


@every_place
def test_integers_and_floats_compare_exactly(store, place):
    columns = {"a": [2**53 + 1], "b": [2.0**53], "c": np.float32([2**24])}
    true = ["{a} > {b}", "{a} != 2.0**53", "{b} < 2**53 + 1", "{c} < 2**24 + 1", "{c} < 10**39"]
    false = ["{b} == {a}", "{a} in [2.0**53]", "{c} in [2**24 + 1]", "{c} == 2**24 + 1"]
    ds, text = placed(store, place, ";".join(true + false), **columns)
    assert [kept(ds, place, one) for one in text.split(";")] == [[0]] * len(true) + [[]] * len(
        false
    )


def test_stored_ranges_spare_the_checks_that_cannot_fire(store, monkeypatch):
    checked, exact = [], integers.exact
    monkeypatch.setattr(integers, "exact", lambda *args: checked.extend(args[1]) or exact(*args))
    ds = awkzarr.to_zarr({"n": np.arange(60_000), "k": np.arange(60_000, dtype="i4")}, store)
    assert len(ds.select(where="n * n + k < 4")) == len(ds.select(where="k * 3 - 1 < 5")) == 2
    assert not checked
    ds = awkzarr.to_zarr(
        {"n": np.full(60_000, 2**32), "k": np.zeros(60_000, "i4")}, store, mode="a"
    )
    with pytest.raises(FilterError, match="64 bits"):
        ds.select(where="n * n + k < 4")


@every_place
def test_decimals_compute_and_compare_with_all_their_digits(store, place):
    columns = {"net": decimals("0.10"), "tax": decimals("0.2"), "total": decimals("0.300")}
    columns["d"] = decimals("1.200000000000000001")
    true = ["{net} + {tax} == {total}", "{d} > 1.2", "{d} == 1.200000000000000001"]
    true += ["{total} == 0.1 + 0.2", "{net} * 3 in [0.3]", "{total} % 0.1 == 0", "{d} * {d} > 1.44"]
    false = ["{net} + {tax} != {total}", "{d} in [1.2]", "{net} == 0.10000000000000000001"]
    ds, text = placed(store, place, ";".join(true + false), **columns)
    assert [kept(ds, place, one) for one in text.split(";")] == [[0]] * len(true) + [[]] * len(
        false
    )


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("d", pa.decimal128(5, 2), ["-0.05", "123.40", None]),
        ("-d", pa.decimal128(5, 2), ["0.05", "-123.40", None]),
        ("d + 0.001", pa.decimal128(7, 3), ["-0.049", "123.401", None]),
        ("abs(d) * 1.19", pa.decimal128(8, 4), ["0.0595", "146.8460", None]),
        ("max(d, 0)", pa.decimal128(5, 2), ["0.00", "123.40", None]),
        ("sum(many)", pa.decimal128(15, 2), ["123.35", "0.00", "0.00"]),
        ("min(many)", pa.decimal128(5, 2), ["-0.05", None, None]),
        ("d * 10**20", pa.decimal128(26, 2), ["-5E18", "1234E19", None]),
        ("d / 2", pa.float64(), ["-0.025", "61.7", None]),
    ],
)
def test_sums_and_products_are_stored_as_decimals(store, text, kind, expected):
    d = decimals("-0.05", "123.40", None, kind=pa.decimal128(5, 2))
    awkzarr.to_zarr(pa.table({"d": d, "many": pa.ListArray.from_arrays([0, 2, 2, 3], d)}), store)
    found = awkzarr.add_fields(store, {"new": text}).to_arrow()["new"]
    convert = float if kind == pa.float64() else Decimal
    assert (found.type, found.to_pylist()) == (kind, [one and convert(one) for one in expected])


@every_place
def test_times_in_two_units_do_not_wrap(store, place):
    columns = {"until": np.array(["9999-12-31"], "M8[s]"), "t": np.array(["2024-01-01"], "M8[ns]")}
    ds, text = placed(store, place, "{until} < {t};{until} > {t};{until} - {t}", **columns)
    earlier, later, difference = text.split(";")
    assert (kept(ds, place, earlier), kept(ds, place, later)) == ([], [0])
    with pytest.raises(FilterError, match="beyond the range"):
        field_of(ds, difference)


def test_durations_are_not_cut(store):
    lengths = np.array([3, 4, "NaT"], "m8[s]")
    ds = awkzarr.to_zarr({"d": lengths, "ms": np.array([500] * 3, "m8[ms]")}, store)
    for text, expected in {
        "d // 2": np.array([1, 2, "NaT"], "m8[s]"),
        "(d + ms) * 0.5": np.array([1750, 2250, "NaT"], "m8[ms]"),
        "d / ms": np.array([6, 8, np.nan]),
    }.items():
        np.testing.assert_array_equal(field_of(ds, text).to_numpy(), expected, strict=True)
    for text, words in ("d / 2", "write //"), ("d * 2**62", "range"), ("d // ms", "NaT"):
        with pytest.raises(FilterError, match=words):
            field_of(ds, text)


def test_months_compare_as_their_first_days(store):
    months, days = np.array(["2024-02", "2024-03"], "M8[M]"), np.array(["2024-02-01"] * 2, "M8[D]")
    ds = awkzarr.to_zarr({"id": [0, 1], "m": months, "day": days, "gap": months - months}, store)
    assert ds.read(where="m == day and m in ['2024-02', '2024-03-02']").id.to_list() == [0]
    assert ds.read(where="m > '2024-02-29T23:00' and m - day == 29").id.to_list() == [1]
    with pytest.raises(FilterError, match="months and years differ in length"):
        ds.read(where="day + gap > day")


def test_statistics_of_a_part_in_a_coarser_unit_are_converted(store):
    awkzarr.to_zarr({"t": np.array(["2024-01-01T00:00:01"], "M8[s]")}, store)
    ds = awkzarr.to_zarr({"t": np.array(["2024-01-01T00:00:00.5"], "M8[ns]")}, store, mode="a")
    assert len(ds.select(where="t > '2024-01-01T00:00:00.999999999'")) == 1
    assert len(ds.select(where="t in ['2024-01-01T00:00:01']")) == 1
    assert len(ds.select(where="t < '2024-01-01T00:00:01.000000001'")) == 2


@every_place
def test_a_constant_is_read_in_its_columns_zone(store, place):
    ds, t = placed(store, place, "{t}", t=zoned("Asia/Tokyo", "2024-05-22T14:59", "2024-05-22T15"))
    assert kept(ds, place, f"{t} < '2024-05-23'") == [0]
    assert kept(ds, place, f"{t} in ['2024-05-23']") == [1]
    assert kept(ds, place, f"{t} - '2024-05-23' == 0") == [1]
    assert kept(ds, place, f"{t} == '2024-05-22T15:00Z'") == [1]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("t > '2024-03-31T02:30'", "skip 2024-03-31T02:30"),
        ("t in ['2024-10-27T02:30']", "repeat 2024-10-27T02:30"),
        ("naive > '2024-01-01T00:00Z'", "has a zone and the other has none"),
        ("naive in ['2024-01-01T00:00+01:00']", "has a zone and the other has none"),
        ("t > naive", "has a zone and the other has none"),
        ("naive - t > 0", "has a zone and the other has none"),
        ("max(t, naive) > '2024'", "has a zone and the other has none"),
        ("clock > naive", "time of day"),
        ("clock > '2024-01-01'", "time of day"),
        ("naive > '12:00'", "time of day"),
        ("clock + 86400000000 > '12:00'", "passes midnight"),
    ],
)
def test_times_that_say_no_one_instant_are_refused(store, where, words):
    table = {"t": zoned("Europe/Berlin", "2024-01-01"), "naive": [dt.datetime(2024, 1, 1)]}
    ds = awkzarr.to_zarr(pa.table(table | {"clock": [dt.time(12)]}), store)
    with pytest.raises(FilterError, match=words):
        ds.read(where=where)


def test_times_of_day_and_dates(store):
    days = pa.array([dt.date(2024, 1, 1), dt.date(2024, 1, 2)], pa.date64())
    clock = [dt.time(9, 30), dt.time(17, 0, 0, 5)]
    ds = awkzarr.to_zarr(pa.table({"id": [0, 1], "clock": clock, "day": days}), store)
    assert ds.read(where="clock > '17:00' and day > '2024-01-01T12:00'").id.to_list() == [1]
    assert ds.read(where="clock in ['09:30', '17:00:00.000004']").id.to_list() == [0]
    fields = {"a": "clock + 1000000", "b": "max(day, day)", "c": "day + 1"}
    found = awkzarr.add_fields(store, fields).to_arrow()
    assert [found[name][0].as_py() for name in fields] == [
        dt.time(9, 30, 1),
        dt.date(2024, 1, 1),
        pd.Timestamp("2024-01-01T00:00:00.001"),
    ]
