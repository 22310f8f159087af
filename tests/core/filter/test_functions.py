"""The functions of expressions, and the manual's and the errors' agreement with their table."""

import cmath
import math
import re
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
from zarr.storage import MemoryStore

import awkzarr
from awkzarr import FilterError
from awkzarr._core.filter.functions import FUNCTIONS, NAMES
from tests.core.filter.oracle import OF_ONE_FLOAT
from tests.support.placing import PLACES, field_of, placed

pytestmark = pytest.mark.filterwarnings("error")


def dataset(data):
    return awkzarr.to_zarr(data, MemoryStore())


def test_the_manual_shows_each_function_of_the_table_and_no_other():
    page = (Path(__file__).parents[3] / "docs" / "selecting.md").read_text()
    table = page[page.index("| what | written as") :].split("\n\n")[0]
    cells = " ".join(re.split(r"(?<!\\)\|", line)[2] for line in table.splitlines())
    shown = {(name, 1 + given.count(",")) for name, given in re.findall(r"`(\w+)\((.*?)\)`", cells)}
    shown |= {(name, 1) for name in re.findall(r"`(\w+)`", cells) if name.startswith("arc")}
    shown |= {(name, 1) for name in re.findall(r"`(\w+)`", cells) if name in FUNCTIONS}
    assert {name for name, _ in shown} == set(NAMES)
    assert {one for one in shown if one[0] in FUNCTIONS} == {
        (name, arity) for name, arities in FUNCTIONS.items() for arity in arities
    }


def test_the_docstring_and_the_error_list_the_table():
    listed = re.search(r"functions are (.*?)\.", awkzarr.expr.__doc__, re.DOTALL)[1]
    assert sorted(re.findall(r"`(\w+)`", listed)) == NAMES
    with pytest.raises(FilterError, match=f"There are {', '.join(NAMES)}"):
        dataset({"x": [1]}).read(where="print(x)")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("num(x)", "Did you mean len?"),
        ("ak.num(x, axis=1)", "no modules and no methods, and calls functions by name alone. Did"),
        ("np.log(x)", "Did you mean log?"),
        ("x.mean()", "Did you mean mean?"),
        ("asin(x)", "Did you mean arcsin?"),
        ("math.atan2(x, x)", "Did you mean arctan2?"),
        ("where(x > 0, x, 0)", "Did you mean `a if condition else b`?"),
        ("AVG(x)", "Did you mean mean?"),
        ("ceil(x)", "Did you mean `-floor(-x)`?"),
        ("log2(x)", "Did you mean `log(x) / log(2)`?"),
        ("hypo(x, x)", "Did you mean hypot?"),
        ("median(x)", "There are abs"),
        ("sum(x, axis=1)", "sum() takes no axis"),
        ("round(x, ndigits=1)", "by position"),
        ("log(x, 2)", "log() takes one argument"),
        ("hypot(x)", "hypot() takes two arguments"),
        ("round(x, x)", "must be a constant integer"),
        ("round(x, 10**9)", "from -76 to 76"),
        ("mean(x)", "needs a list"),
        ("floor('a')", "floor does not work on string"),
    ],
)
def test_a_wrong_call_is_told_what_to_write(call, words):
    with pytest.raises(FilterError, match=re.escape(words)):
        dataset({"x": [1]}).read(where=f"{call} > 0")


def test_functions_agree_with_math():
    values = [0.25, 0.75, 1.5, 20.0, -0.5]
    ds = dataset({"x": values, "n": np.int8([1, 2, 3, 100, 5])})
    texts = {name: f"{name}(x)" for name in OF_ONE_FLOAT}
    texts |= {"arctan2": "arctan2(x, n)", "hypot": "hypot(n, x)", "of_int8": "exp(n)"}
    found = awkzarr.add_fields(ds, texts).read()
    for name in OF_ONE_FLOAT:
        exact = [getattr(cmath, name.replace("arc", "a"))(one) for one in values]
        expected = [math.nan if one.imag else one.real for one in exact]
        assert found[name].to_list() == pytest.approx(expected, rel=1e-14, nan_ok=True), name
    assert found.arctan2.to_list() == pytest.approx(list(map(math.atan2, values, found.n)))
    assert found.hypot.to_list() == pytest.approx(list(map(math.hypot, values, found.n)))
    assert found.of_int8.to_list() == pytest.approx(list(map(math.exp, found.n)), rel=1e-14)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        ([2**53 + 1, -3], "floor({x})", [2**53 + 1, -3]),
        (np.uint64([2**64 - 1]), "round({x}, 2)", [2**64 - 1]),
        (np.int8([125, 127, 115, -125]), "round({x}, -1)", [120, 130, 120, -120]),
        ([2**63 - 1], "round({x}, -1)", [2**63 + 2]),
        ([0.5, 1.5, -2.5, 1e300], "round({x})", [0.0, 2.0, -2.0, 1e300]),
        ([0.126, 1e308], "round({x}, 2)", [0.13, 1e308]),
        (np.float16([1000.5]), "round({x}, 3)", [1000.5]),
        ([-0.5, math.inf], "floor({x})", [-1.0, math.inf]),
        (["2.675", "2.665", "-9.995"], "round({x}, 2)", ["2.68", "2.66", "-10.00"]),
        (["0.99999999999999999999", "-0.1"], "floor({x})", ["0", "-1"]),
        (["99.9", "50.0"], "round({x}, -2)", ["100", "0"]),
        (["1.25"], "round({x}, 5)", ["1.25"]),
        (["1.00"], "{x} * round(0.125, 2) + floor(2.5)", ["2.1200"]),
    ],
)
def test_rounding_is_exact(store, place, column, text, expected):
    column = pa.array(map(Decimal, column)) if isinstance(column[0], str) else column
    assert repr(field_of(*placed(store, place, text, x=column)).to_list()) == repr(expected)


def test_rounding_past_64_bits_is_refused():
    with pytest.raises(FilterError, match="does not fit in 64 bits"):
        dataset({"x": np.uint64([2**64 - 1])}).read(where="round(x, -1) > 0")


def test_a_mean_rounds_once_and_leaves_none_out():
    big, cents = [2**63 - 1, 2**63 - 1, 2**53 + 1], list(map(Decimal, ["0.10", "0.20", "0.30"]))
    columns = {"n": [big, [], None, [None, 3]], "d": [cents, [None], None, cents[:1]]}
    ds = dataset(pa.table(columns))
    assert field_of(ds, "mean(n)").to_list() == [float(Fraction(sum(big), 3)), None, None, 3.0]
    assert field_of(ds, "mean(d)").to_list() == [0.2, None, None, 0.1]
    assert field_of(ds, "mean(n > 2**60)").to_list() == [2 / 3, None, None, 0.0]


def test_the_mean_of_times_is_refused_with_a_spelling_that_works():
    times = np.array(["2024-01-01", "2024-01-04"], "M8[D]")
    ds = dataset({"t": ak.unflatten(times, 2)})
    with pytest.raises(FilterError, match="would round") as caught:
        field_of(ds, "mean(t)")
    spelling = re.search("`(.*)`", str(caught.value))[1]
    assert field_of(ds, spelling)[0] == np.datetime64("2024-01-02")


def test_functions_heed_units():
    units = {"a": "km", "b": "km", "c": "m", "lat": "degrees_north", "day": "days since 2000-01-01"}
    ds = dataset(xr.Dataset({name: ("row", [3.5], {"units": one}) for name, one in units.items()}))
    for text, unit in {
        "hypot(a, b)": "km",
        "round(a)": "km",
        "floor(day)": units["day"],
        "a if a > b else 0": "km",
        "arctan2(a, b)": None,
        "log(a)": None,
        "sin(lat * 0.017453292519943295)": None,
    }.items():
        assert field_of(ds, text).layout.parameter("awkzarr.units") == unit, text
    for text in "hypot(a, c)", "arctan2(a, c)", "a if a > b else c", "floor(a) > c":
        with pytest.raises(FilterError, match='units are "km" and "m"'):
            field_of(ds, text)
    with pytest.raises(FilterError, match="cos takes radians"):
        field_of(ds, "cos(lat)")
