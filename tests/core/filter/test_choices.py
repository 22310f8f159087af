"""`a if c else b`, by example."""

import datetime as dt
import os
import random
import re
from collections import Counter
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from zarr.storage import MemoryStore

import awkzarr
from awkzarr import FilterError, expr
from awkzarr._core.filter import Expression
from awkzarr._core.layout import assembly
from awkzarr._core.layout.forms import split
from awkzarr._core.ranges import Ranges
from tests.support.placing import field_of

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [
    {"c": True, "n": 2, "a": [4, 6], "b": [1, 0], "aa": [[1], [2, 3]]},
    {"c": False, "n": 0, "a": [5], "b": [7, 8, 9], "aa": [[4]]},
    {"c": None, "n": 0, "a": [], "b": None, "aa": []},
    {"c": False, "n": 1, "a": None, "b": [2], "aa": None},
]


def dataset(data):
    return awkzarr.to_zarr(data, MemoryStore())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'yes' if c else 'no'", ["yes", "no", "no", "no"]),
        ("n if c else None", [2, None, None, None]),
        ("c if c is not None else True", [True, False, True, False]),
        ("1 if n > 1 else 2 if n > 0 else 3", [1, 3, 3, 2]),
        ("a if a > 4 else 0", [[0, 6], [5], [], None]),
        ("a if c else b", [[4, 6], [7, 8, 9], None, [2]]),
        ("a if c else None", [[4, 6], None, None, None]),
        ("a if c else n", [[4, 6], [0], [], None]),
        ("aa if a > 4 else None", [[None, [2, 3]], [[4]], [], None]),
        ("a if c else aa", [[[4], [6, 6]], [[4]], [], None]),
        # The branch that is not taken would fail.
        ("6 // n if n != 0 else -1", [3, -1, -1, 6]),
        ("6 // b if b != 0 else -1", [[6, -1], [0, 0, 0], None, [3]]),
        ("a // n if n != 0 else a", [[2, 3], [5], [], None]),
        ("6 // n if a == 4 else 0", [[3, 0], [0], [], None]),
        ("sum(a * b) if len(a) == len(b) else -1", [4, -1, -1, -1]),
        ("a * b if c else a", [[4, 0], [5], [], None]),
        ("len(a[b > 0]) if c else 0", [1, 0, 0, 0]),
        ("len(a[a > 8 // n]) if c else 0", [1, 0, 0, 0]),
        ("n * 2**63 if n < 2 else 0", [0, 0, 0, 2**63]),
        ("6 // (0 if n > 9 else 2)", [3] * 4),
        ("log(n) if n == 1 else 0", [0.0] * 4),
        ("len(a) != len(b) or any(a > b)", [True, True, None, None]),
    ],
)
def test_choices_are_the_same_for_all_rows_and_for_one_at_a_time(text, expected):
    whole = dataset(ROWS)
    assert repr(field_of(whole, text).to_list()) == repr(expected)
    parts = MemoryStore()
    for row in range(len(ROWS)):
        ds = awkzarr.to_zarr(whole.select(rows=[row]), parts, mode="a")
    assert repr(field_of(ds, text).to_list()) == repr(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("6 // n if not c else 0", "a divisor is 0"),
        ("6 // n if a == 5 else 0", "a divisor is 0"),
        ("sum(a * b) if n == 0 else 0", "differ in length, such as 1 and 3"),
        ("b if a > 9 else 0", "differ in length"),
        # The result needs the lengths of these lists, also where the branch is not taken.
        ("a * b if c else 0", "differ in length"),
        ("a[a > 8 // n] if c else 0", "a divisor is 0"),
        ("not c or a > b", "differ in length"),
        ("n if c else 'none'", "does not work on int64 and string"),
        ("n if c else 2**64", "does not fit in 64 bits"),
        ("n + 2**53 + 1 if c else 0.5", "no float holds this integer"),
        ("col() if c else None", "does not work on record"),
    ],
)
def test_what_is_needed_and_has_no_exact_answer_is_refused(text, words):
    with pytest.raises(FilterError, match=re.escape(words)):
        field_of(dataset(ROWS), text)


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("u if c else -1", "int64", [200, -1]),
        ("u if c else 0", "uint8", [200, 0]),
        ("u if c else big", "uint64", [200, 2**64 - 1]),
        ("big if c else -1", "int64", [1, -1]),
        ("big if c else 0.5", "float64", [1, 0.5]),
        ("f if c else 0", "float32", [0.5, 0]),
        ("f if c else 16777217", "float64", [0.5, 16777217]),
        ("f if c else 1e300", "float64", [0.5, 1e300]),
        ("f * (2 if c else 0.5)", "float32", [1, np.float32(0.05)]),
        ("f == (0.5 if c else 0.1)", "bool", [True, True]),
        ("c if c else 5", "int64", [1, 5]),
    ],
)
def test_numbers_get_a_type_that_holds_both_branches(text, dtype, expected):
    columns = {"u": np.uint8([200, 1]), "big": np.uint64([1, 2**64 - 1])}
    found = field_of(dataset({"c": [True, False], "f": np.float32([0.5, 0.1])} | columns), text)
    assert (str(found.type.content), found.to_list()) == (dtype, expected)


def test_decimals_stay_exact():
    prices = [Decimal("0.10"), Decimal("12345678901234567890.20")]
    ds = dataset(pa.table({"c": [True, False], "d": prices, "f": [0.5, 0.5]}))
    assert field_of(ds, "0.001 if c else d").to_list() == ["0.001", "12345678901234567890.200"]
    assert field_of(ds, "d * (1.1 if c else 1)").to_list() == ["0.110", "12345678901234567890.200"]
    assert field_of(ds, "d * -(1 + (0.1 if c else 0))")[0] == "-0.110"
    assert field_of(ds, "d == (0.1 if c else 0.2 if f > 0 else None)").to_list() == [True, False]
    with pytest.raises(FilterError, match="the decimal would round"):
        field_of(ds, "d if c else f")


def test_times_keep_their_zone_and_take_the_finer_unit():
    far = np.array(["2024-01-01", "9999-01-01"], "M8[s]")
    columns = {"c": [True, False], "far": far, "fine": np.array([0, 1], "M8[ns]")}
    ds = dataset(pa.table(columns | {"t": pa.array(far).cast(pa.timestamp("s", "Asia/Tokyo"))}))
    assert list(field_of(ds, "far if c else fine")) == [far[0], np.datetime64(1, "ns")]
    found = field_of(ds, "t if c else '2024-05-23'")
    assert list(found) == [far[0], np.datetime64("2024-05-22T15:00")]
    assert found.layout.parameter("awkzarr.timezone") == "Asia/Tokyo"
    assert field_of(ds, "t == ('2024-01-01T09:00' if c else '2025')").to_list() == [True, False]
    later = expr("far + (a if c else b)", a=dt.timedelta(hours=1), b=np.timedelta64(1, "D"))
    assert list(field_of(ds, later) - far) == [np.timedelta64(1, "h"), np.timedelta64(1, "D")]
    assert list(field_of(ds, "far - far if c else 7")) == list(np.array([0, 7], "m8[s]"))
    for text, words in {
        "fine if c else far": "beyond the range",
        "t if c else far": "zone",
    }.items():
        with pytest.raises(FilterError, match=words):
            field_of(ds, text)


def test_categories_keep_their_order_and_periods_stay_periods():
    grades = pd.Categorical(["high", "high"], ["low", "medium", "high"], ordered=True)
    months = pd.period_range("2024-01", periods=2, freq="M")
    ds = dataset(pd.DataFrame({"c": [True, False], "g": grades, "p": months, "q": months + 5}))
    fields = {"h": "g if c else 'low' if not c else 'medium'", "r": "p if c else q"}
    found = awkzarr.add_fields(ds, fields).to_pandas()
    assert (found.h.dtype, list(found.h)) == (grades.dtype, ["high", "low"])
    assert list(found.r) == [months[0], months[1] + 5]
    assert field_of(ds, "g > ('medium' if c else 'high')").to_list() == [True, False]
    for text, words in {
        "g if c else 'top'": "no place in the order",
        "p if c else 0": "period",
    }.items():
        with pytest.raises(FilterError, match=words):
            field_of(ds, text)


def test_an_update_leaves_the_rows_whose_condition_is_none():
    ds = dataset({"met": [10.0, None, 50.0], "w": [1.0, 2.0, 3.0], "unset": [None] * 3})
    ds = awkzarr.update_rows(ds, {"w": expr("0 if met > 20 else w")}, rows=slice(None))
    assert ds.read().w.to_list() == [1.0, 2.0, 0.0]
    assert field_of(ds, "unset if unset is not None else 'none'").to_list() == ["none"] * 3


def test_a_long_chain_of_constants():
    days = {f"d{i}": np.datetime64("2024-01-01") + np.timedelta64(i, "D") for i in range(90)}
    text = "".join(f"d{i} if n == {i} else " for i in range(90)) + "None"
    ds = dataset({"n": [0, 89, 90], "t": np.array(["2024-01-01"] * 3, "M8[s]")})
    assert field_of(ds, expr(f"({text}) > t", **days)).to_list() == [False, True, None]


def test_choices_equal_awkwards():
    chance = np.random.default_rng(0)
    counts = chance.poisson(3, 500)
    x, y = (ak.unflatten(chance.normal(size=counts.sum()), counts) for _ in range(2))
    ds = dataset({"x": x, "y": y, "z": (z := chance.normal(size=500))})
    assert ak.array_equal(field_of(ds, "x if y > z else z"), ak.where(y > z, x, z))
    assert ak.array_equal(field_of(ds, "x if z > 0 else y"), ak.where(z > 0, x, y))


def _fragile(chance, size):
    """An expression that often divides by 0, or pairs lists of different lengths."""
    if not size:
        return chance.choice(["n", "a", "a", "b", "aa"])
    x, y, z = (_fragile(chance, chance.randrange(size)) for _ in range(3))
    forms = [f"({x} if {y} > 0 else {z})", f"({x} if {y} == 0 else None)", f"{x}[{y} > 0]"] * 2
    forms += [f"(6 // {x})", f"({x} // {y})", f"sum({x})", f"len({x})", f"{x}[0]"]
    return chance.choice([*forms, f"(0 + ({x} > 0 and {y} > 0))"])


def _values(expression, tree):
    try:
        return ak.to_list(assembly.build(expression.values(tree)))
    except FilterError:
        return None


def test_neither_a_result_nor_an_error_depends_on_the_other_rows():
    chance, counts = random.Random(0), Counter()

    def items(count):
        return chance.choices([0, 1, 2, 2, None], k=count)

    rows = [{"n": 1, "a": [1], "b": [1], "aa": [[1]]}]
    for count in chance.choices(range(3), k=7):
        lists = {"a": items(count), "b": items(chance.choice([count, 1]))}
        rows.append(lists | {"n": items(1)[0], "aa": [items(i) for i in range(count)]})
    tree = split(ak.to_layout(rows))
    singles = [assembly.take(tree, Ranges.between(i, i + 1)) for i in range(len(rows))]
    for _ in range(int(os.environ.get("AWKZARR_EXPRESSIONS", "450"))):
        try:
            expression = Expression(text := _fragile(chance, 3), tree.node, "rows")
        except FilterError:
            continue
        alone = [_values(expression, one) for one in singles]
        good = assembly.take(tree, Ranges.where(np.array([one is not None for one in alone])))
        assert _values(expression, good) == [one[0] for one in alone if one], text
        assert (_values(expression, tree) is None) == (None in alone), text
        counts[None in alone] += 1
    assert min(counts[True], counts[False]) > 50
