"""Exact comparisons between numbers and times of any types, and between strings.

A constant is first turned into one of the column's own type that gives the same answers, so the
comparison itself is NumPy's plain one, on values and on their stored ranges alike.
"""

import ast
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from math import floor, isfinite, nan
from typing import Any

import numpy as np

from awkzarr._core.filter import constants, decimals, integers, meanings, times
from awkzarr._core.filter.constants import constant
from awkzarr._core.filter.terms import NUMERIC, TEXT, TIMES, Compare, Constant, Term, Type, boolean
from awkzarr._core.layout.base import DType, Kind
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.times import LAST_TICK
from awkzarr._core.ranges import Array

Test = Callable[[Any, Any], Any]
Judge = Callable[[Test, Any, Any], Any]

COMPARISONS: dict[str, Test] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
# For a constant between two values of a type: the same test with the lower one, or the higher.
_WITH_LOWER, _WITH_HIGHER = {"<": "<=", ">=": ">"}, {"<=": "<", ">": ">="}


def comparable(a: Type, b: Type) -> bool:
    if a.kind in NUMERIC and b.kind in NUMERIC:
        return True
    return a.kind is b.kind and a.kind in (*TEXT, *TIMES)


def _plainly(test: Test, a: Any, b: Any) -> Any:
    return test(a, b)


def is_inexact(items: Type) -> bool:
    return items.dtype.kind in "fc"


def with_floats(test: Test, a: Array, b: Array, scale: int = 0) -> Array:
    """Compares integers, each over `10**scale`, with floats."""
    rounded = decimals.floats(a, scale) if scale else a.astype(np.result_type(b, np.float64))
    found: Array = test(rounded, b)
    # Rounding keeps the order, so only where it makes two numbers equal can it mislead.
    ties = (rounded == b) if scale else (rounded == b) & (abs(rounded) >= 2**53)
    if ties.any():
        a, b = (np.broadcast_to(one, ties.shape)[ties] for one in (a, b.real))
        unit = Fraction(10) ** scale
        pairs = zip(a.tolist(), b.tolist(), strict=True)
        found[ties] = [test(x, Fraction(*y.as_integer_ratio()) * unit) for x, y in pairs]
    return found


def _judge(a: Type, b: Type) -> Judge:
    """For two terms that are no constants."""
    if a.kind in TIMES and a.dtype != b.dtype:
        return times.judged
    if a.kind not in NUMERIC or (is_inexact(a) and is_inexact(b)):
        return _plainly
    if is_inexact(a):
        mirrored = _judge(b, a)
        return lambda test, x, y: mirrored(partial(_swapped, test), y, x)
    scales = decimals.scale_of(a), decimals.scale_of(b)
    if is_inexact(b):
        common = np.result_type(a.dtype, b.dtype)
        if not a.is_decimal and integers.within(a.span, exact_integers(common)):
            return _plainly
        return partial(with_floats, scale=scales[0])
    if scales[0] == scales[1]:
        return _plainly
    first, second = (10 ** (max(scales) - one) for one in scales)
    return lambda test, x, y: test(integers.times(x, first), integers.times(y, second))


def _swapped(test: Test, a: Any, b: Any) -> Any:
    return test(b, a)


def _among_floats(name: str, value: Any, dtype: DType) -> tuple[str, Any]:
    """A float or a decimal takes the column's dtype, and an integer is compared exactly."""
    if not isinstance(value, int):
        return name, float(value) if isinstance(value, Decimal) else value
    with np.errstate(over="ignore"):
        near = np.array(str(int(value))).astype(np.finfo(dtype).dtype)[()]
    is_higher = near > 0 if np.isinf(near) else int(near) > value
    if np.isfinite(near) and int(near) == value:
        return name, near
    if name not in MIRRORED:
        return name, nan
    return (_WITH_HIGHER if is_higher else _WITH_LOWER).get(name, name), near


def _among_integers(name: str, exact: Fraction) -> tuple[str, int | None]:
    """None stands for a constant that nothing equals."""
    if exact.denominator == 1:
        return name, int(exact)
    return _WITH_LOWER.get(name, name), floor(exact) if name in MIRRORED else None


def fitted(name: str, one: Constant, column: Type) -> tuple[str, Any]:
    """For `column <name> one`: a test with the same result, and a value held as the column's are.

    That value is NaN or NaT if nothing equals the constant.
    """
    value = one.value
    if column.kind in TIMES:
        exact = times.exact_ticks(one, column)
        name, tick = (name, None) if exact is None else _among_integers(name, exact)
        if tick is not None and abs(tick) > LAST_TICK:
            end = LAST_TICK if tick > 0 else -LAST_TICK
            tick = end if name in MIRRORED else None
            name = (_WITH_LOWER if end > 0 else _WITH_HIGHER).get(name, name)
        return name, np.array(times.NAT if tick is None else tick).view(column.dtype)[()]
    if column.kind in TEXT or column.kind is one.type.kind is Kind.BOOLEAN:
        return name, value
    if is_inexact(column):
        return _among_floats(name, value, column.dtype)
    if isinstance(value, complex):
        one = constant(value := nan if value.imag else value.real, one.piece)
    if column.is_decimal or isinstance(value, Decimal):
        if (digits := constants.digits_of(one, even_if_computed=True)) is None:
            return name, value
        value = decimals.scaled(digits, decimals.scale_of(column))
    elif not isfinite(value):
        return name, value
    name, whole = _among_integers(name, Fraction(value))
    if whole is not None and column.kind is Kind.BOOLEAN:
        # NumPy compares only its integers with any of Python's.
        whole = min(max(whole, -1), 2)
    return name, nan if whole is None else whole


def _of_constants(name: str, left: Constant, right: Constant) -> bool:
    a, b = left.value, right.value
    if left.type.kind in TIMES:
        name, b = fitted(name, right, left.type)
    elif left.type.is_decimal or right.type.is_decimal:
        digits = (constants.digits_of(one, even_if_computed=True) for one in (left, right))
        a, b = next(digits), next(digits)
        if a is None or b is None:
            a, b = (decimals.as_float(one).value for one in (left, right))  # type: ignore[attr-defined]
    return bool(COMPARISONS[name](a, b))


def _goes_right(left: Term, right: Term) -> bool:
    """Whether the left operand is a constant, which is to be fitted to the right one."""
    if not (isinstance(left, Constant) and isinstance(right, Constant)):
        return isinstance(left, Constant)
    is_plain = left.type.kind not in TIMES or not left.type.meanings
    return is_plain and right.type.kind in TIMES


def compare(name: str, left: Term, right: Term, piece: ast.expr) -> Term:
    if _goes_right(left, right):
        name, left, right = MIRRORED.get(name, name), right, left
    a, b = left.type, right.type
    is_time = isinstance(right, Constant) and times.is_time_for(b, a)
    is_complex = "c" in (a.dtype.kind, b.dtype.kind)
    if not (is_time or comparable(a, b)) or (is_complex and name in MIRRORED):
        raise meanings.unsuited(name, [a, b], piece)
    if not is_time:
        meanings.of_result(name, [a, b], piece)
        times.check_units(a, b, piece)
    judge: Judge = _plainly
    if not isinstance(right, Constant):
        judge = _judge(a, b)
    elif isinstance(left, Constant):
        return constant(_of_constants(name, left, right), piece)
    else:
        name, value = fitted(name, right, a)
        right = Constant(a._replace(depth=0), right.piece, (), value)
    function = partial(judge, COMPARISONS[name])
    return Compare(boolean(max(a.depth, b.depth)), piece, (left, right), name, function, judge)
