"""The table of the language's functions and operators.

The checker, the evaluator, the skipping and the error messages know a function only by its entry
in `_FUNCTIONS`. `ItemWise` and `Reduction`, in `terms.py`, explain the fields. For example,
`ItemWise("log", 1, np.log)` is all that a logarithm needs. A test holds the manual to this table.
"""

import ast
import decimal
import math
import operator
from collections.abc import Callable

import numpy as np

from awkzarr._core.filter import integers, lists, times
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import (
    MAX_DIGITS,
    NEGATIVE,
    NUMERIC,
    POSITIVE,
    TEXT,
    TIMES,
    YES,
    Apply,
    Bounds,
    ItemWise,
    Reduce,
    Reduction,
    Span,
    Type,
    Wanted,
    boolean,
    of_result,
)
from awkzarr._core.layout.node import MAX_LENGTH, DType, Kind
from awkzarr._core.ranges import Array, Ints

TRUTH: Wanted = (Kind.BOOLEAN,)
NUMBERS: Wanted = (*NUMERIC, *TIMES)
VALUES: Wanted = (*NUMBERS, *TEXT)

_EXACT = decimal.Context(2 * MAX_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])
# Values for `ItemWise.on_times`. Beside a duration, an integer is a count of the duration's unit.
_OF_DURATIONS = {"mm": "m", "mi": "m", "im": "m"}
_OF_TWO_TIMES = {"MM": "M"} | _OF_DURATIONS
_OF_ONE_DURATION = {"m": "m"}


def _abs_bounds(term: Apply, operand: Bounds) -> Bounds | None:
    if operand.low is None or term.type.dtype.kind not in "iuf":
        return None
    low, high = term.function(operand.low), term.function(operand.high)
    if low.dtype != high.dtype:
        # Only uint64 holds the absolute value of the least int64.
        low, high = low.astype(np.uint64), high.astype(np.uint64)
    least = np.where((operand.low < 0) & (operand.high > 0), 0, np.minimum(low, high))
    return operand._replace(low=least, high=np.maximum(low, high))


def _isnan_bounds(term: Apply, operand: Bounds) -> Bounds:
    return Bounds.of_truth(operand.has_nan, operand.has_value)


def _any_bounds(term: Reduce, items: Bounds) -> Bounds:
    return Bounds.of_truth(items.may_be_true, YES)


def _all_bounds(term: Reduce, items: Bounds) -> Bounds:
    return Bounds.of_truth(YES, items.may_be_false)


def _each_list(ufunc: np.ufunc) -> Callable[[Reduce, Array, Ints], Array]:
    return lambda _, items, starts: ufunc.reduceat(items, starts)


def _truth_type(items: Type, piece: ast.expr) -> Type:
    return boolean(items.depth)


def _extreme_type(items: Type, piece: ast.expr) -> Type | None:
    if not items.can_sort:
        return None
    # The result is one of the items, so their logical types need only allow a comparison.
    of_result("<", [items, items], piece)
    return items


def at_least_double(dtype: DType) -> DType:
    """Return the dtype of floats or complex numbers in which to add or scale those of a dtype."""
    return np.promote_types(dtype, np.float64)


def _sum_span(items: Span, longest: int) -> Span:
    return integers.result_span(np.multiply, [items, (0, longest)])


def _sum_type(items: Type, piece: ast.expr) -> Type | None:
    if items.kind not in (*NUMERIC, Kind.TIMEDELTA):
        return None
    kept = of_result("sum", [items], piece)
    if items.is_decimal:
        with refusing(piece):
            total = integers.decimal_type(items).result_of("sum", None)
        return Type(items.depth, Kind.NUMBER, meanings=(total, *kept) if total else kept)
    if items.dtype.kind in "biu":
        dtype = integers.UINT64 if items.dtype.kind == "u" else integers.INT64
        found = integers.result_type(items.depth, _sum_span(items.span, MAX_LENGTH), [dtype])
    else:
        is_duration = items.kind is Kind.TIMEDELTA
        found = Type.of(items.depth, items.dtype if is_duration else at_least_double(items.dtype))
    return found._replace(meanings=kept)


def _sums(term: Reduce, items: Array, starts: Ints) -> Array:
    result = term.type
    if result.kind is Kind.TIMEDELTA:
        return times.sums(items, starts)
    if result.is_decimal:
        return integers.limited_decimals(integers.sums(items, starts))
    if items.dtype.kind == "b":
        return lists.counted(np.append(starts, len(items)), items)
    if not result.is_integer:
        return np.add.reduceat(items.astype(result.dtype, copy=False), starts)
    totals = integers.limited(integers.sums(items, starts))
    return totals if result.is_wide else totals.astype(result.dtype, copy=False)


def _mean_type(items: Type, piece: ast.expr) -> Type | None:
    if items.kind in TIMES:
        advice = "`sum(x) // len(x)`"
        if items.kind is Kind.DATETIME:
            advice = "`min(t) + sum(t - min(t)) // len(t)`"
        raise Refusal(f"mean() of times would round. To round down, write {advice}", piece)
    if items.kind not in NUMERIC:
        return None
    dtype = at_least_double(integers.INT64 if items.is_decimal else items.dtype)
    return Type.of(items.depth, dtype)._replace(meanings=of_result("mean", [items], piece))


def _means(term: Reduce, items: Array, starts: Ints) -> Array:
    """Integers and decimals are added exactly, so that only the division rounds."""
    lengths, given = np.diff(starts, append=len(items)), term.operands[0].type
    if given.dtype.kind in "bfc":
        means: Array = _sums(term, items, starts) / lengths
        return means
    return integers.floats(integers.sums(items, starts), integers.scale_of(given), lengths)


ANY = Reduction("any", TRUTH, _truth_type, _each_list(np.logical_or), False, bounds=_any_bounds)

# `col` and `len` are the checker's own: they look at a column's name and lists, and not at values.
_FUNCTIONS: tuple[ItemWise | Reduction, ...] = (
    ItemWise("abs", 1, operator.abs, np.absolute, _EXACT.abs, _OF_ONE_DURATION, bounds=_abs_bounds),
    ItemWise("isnan", 1, np.isnan, on_times={"M": "b", "m": "b"}, bounds=_isnan_bounds),
    ItemWise("max", 2, np.maximum, np.maximum, _EXACT.max, _OF_TWO_TIMES, picks=True),
    ItemWise("min", 2, np.minimum, np.minimum, _EXACT.min, _OF_TWO_TIMES, picks=True),
    ItemWise("floor", 1, np.floor, rounds=math.floor),
    ItemWise("round", 1, np.rint, rounds=round),
    ItemWise("round", 2, np.rint, rounds=round),
    *(
        ItemWise(ufunc.__name__, ufunc.nin, ufunc)
        for ufunc in (
            *(np.sqrt, np.exp, np.log, np.log10, np.hypot),
            *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2),
            *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
        )
    ),
    ANY,
    Reduction("all", TRUTH, _truth_type, _each_list(np.logical_and), True, bounds=_all_bounds),
    Reduction("max", VALUES, _extreme_type, _each_list(np.maximum), picks=True),
    Reduction("min", VALUES, _extreme_type, _each_list(np.minimum), picks=True),
    Reduction("sum", VALUES, _sum_type, _sums, 0, span=_sum_span),
    Reduction("mean", VALUES, _mean_type, _means),
)
#: Each function by its name, and then by its number of arguments.
FUNCTIONS = {
    name: {one.arity: one for one in _FUNCTIONS if one.name == name}
    for name in {one.name for one in _FUNCTIONS}
}
#: All that an expression can call.
NAMES = sorted([*FUNCTIONS, "col", "len"])

_TIME_SUMS = {"Mm": "M", "mM": "M", "Mi": "M", "iM": "M"} | _OF_DURATIONS
_TIME_DIFFERENCES = {"MM": "m", "Mm": "M", "Mi": "M"} | _OF_DURATIONS
_TIME_PRODUCTS = {"mi": "m", "im": "m", "mf": "m", "fm": "m"}
OPERATORS: dict[type[ast.AST], ItemWise] = {
    ast.Add: ItemWise("+", 2, operator.add, np.add, _EXACT.add, _TIME_SUMS),
    ast.Sub: ItemWise("-", 2, operator.sub, np.subtract, _EXACT.subtract, _TIME_DIFFERENCES),
    ast.Mult: ItemWise("*", 2, operator.mul, np.multiply, _EXACT.multiply, _TIME_PRODUCTS),
    ast.Div: ItemWise("/", 2, operator.truediv, on_times={"mm": "f", "mi": "m", "mf": "m"}),
    ast.FloorDiv: ItemWise(
        "//", 2, operator.floordiv, np.floor_divide, on_times={"mm": "i", "mi": "m"}
    ),
    ast.Mod: ItemWise("%", 2, operator.mod, np.remainder, on_times={"mm": "m"}),
    ast.Pow: ItemWise("**", 2, operator.pow, np.power),
    ast.BitAnd: ItemWise("&", 2, operator.and_, np.bitwise_and),
    ast.BitOr: ItemWise("|", 2, operator.or_, np.bitwise_or),
    ast.Invert: ItemWise("~", 1, operator.invert, np.invert),
    ast.USub: ItemWise(NEGATIVE, 1, operator.neg, np.negative, _EXACT.minus, _OF_ONE_DURATION),
    ast.UAdd: ItemWise(POSITIVE, 1, operator.pos, np.positive, _EXACT.plus, _OF_ONE_DURATION),
}
