"""Exact comparisons of numbers, times and strings of any types, and `x in [...]`.

A constant is first turned into a value of the column's own type that gives the same answers. The
comparison itself is then NumPy's plain one, on values and on their stored ranges alike. `in` is a
lookup that finds just what `==` with each constant would.
"""

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from math import floor, isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.filter import integers, times
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import (
    NUMERIC,
    TEXT,
    TIMES,
    Compare,
    Constant,
    IsIn,
    Term,
    Type,
    boolean,
    constant,
    digits_of,
    of_result,
    spelled,
    unsuited,
)
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.node import DType, Kind
from awkzarr._core.layout.time_units import LAST_TICK, NAT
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
# If a constant lies between two values of a type, these give the equivalent test against the lower
# value and against the higher: `x < 2.5` is `x <= 2`. Tests that are not listed stay as they are.
_WITH_LOWER, _WITH_HIGHER = {"<": "<=", ">=": ">"}, {"<=": "<", ">": ">="}


class Group(NamedTuple):
    """Constants of one type, none of them None, held as a column of that type holds its values."""

    type: Type
    values: Array
    #: The same constants as terms, if they were written in the expression's text.
    written: Sequence[Constant] = ()


class Listed(NamedTuple):
    """The constants on the right of an `in`."""

    groups: Sequence[Group]
    has_none: bool


def comparable(a: Type, b: Type) -> bool:
    if a.kind in NUMERIC and b.kind in NUMERIC:
        return True
    return a.kind is b.kind and a.kind in (*TEXT, *TIMES)


def _plainly(test: Test, a: Any, b: Any) -> Any:
    return test(a, b)


def is_inexact(items: Type) -> bool:
    return items.dtype.kind in "fc"


def with_floats(test: Test, a: Array, b: Array, scale: int = 0) -> Array:
    """Apply a test exactly to the numbers `a / 10**scale`, for integers `a`, and the floats `b`."""
    rounded = integers.floats(a, scale) if scale else a.astype(np.result_type(b, np.float64))
    found: Array = test(rounded, b)
    # Rounding keeps the order, so it can only mislead where it makes two numbers equal.
    ties = (rounded == b) if scale else (rounded == b) & (abs(rounded) >= 2**53)
    if ties.any():
        a, b = (np.broadcast_to(one, ties.shape)[ties] for one in (a, b.real))
        unit = Fraction(10) ** scale
        pairs = zip(a.tolist(), b.tolist(), strict=True)
        found[ties] = [test(x, Fraction(*y.as_integer_ratio()) * unit) for x, y in pairs]
    return found


def judge_of(a: Type, b: Type) -> Judge:
    """Return the way to compare two terms exactly, if neither is a constant."""
    if a.kind in TIMES and a.dtype != b.dtype:
        return times.judged
    if a.kind not in NUMERIC or (is_inexact(a) and is_inexact(b)):
        return _plainly
    if is_inexact(a):
        mirrored = judge_of(b, a)
        return lambda test, x, y: mirrored(partial(_swapped, test), y, x)
    scales = integers.scale_of(a), integers.scale_of(b)
    if is_inexact(b):
        common = np.result_type(a.dtype, b.dtype)
        if not a.is_decimal and integers.within(a.span, exact_integers(common)):
            return _plainly
        return partial(with_floats, scale=scales[0])
    if scales[0] == scales[1]:
        return _plainly
    first, second = (10 ** (max(scales) - one) for one in scales)
    return lambda test, x, y: test(integers.multiplied(x, first), integers.multiplied(y, second))


def _swapped(test: Test, a: Any, b: Any) -> Any:
    return test(b, a)


def _fitted_to_floats(name: str, value: Any, dtype: DType) -> tuple[str, Any]:
    """Do what `fitted` does, for a column of floats.

    A float or a decimal is rounded to the column's dtype, but an integer is compared exactly.
    """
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


def _fitted_to_integers(name: str, exact: Fraction) -> tuple[str, int | None]:
    """Do what `fitted` does, for a column of integers. None stands for a value equal to nothing."""
    if exact.denominator == 1:
        return name, int(exact)
    return _WITH_LOWER.get(name, name), floor(exact) if name in MIRRORED else None


def fitted(name: str, one: Constant, column: Type) -> tuple[str, Any]:
    """Rewrite `column <name> one` as an equivalent test against a value of the column's type.

    For integers, `x < 2.5` becomes `x <= 2`. The value is NaN or NaT if nothing equals the
    constant.
    """
    value = one.value
    if column.kind in TIMES:
        exact = times.exact_ticks(one, column)
        name, tick = (name, None) if exact is None else _fitted_to_integers(name, exact)
        if tick is not None and abs(tick) > LAST_TICK:
            end = LAST_TICK if tick > 0 else -LAST_TICK
            tick = end if name in MIRRORED else None
            name = (_WITH_LOWER if end > 0 else _WITH_HIGHER).get(name, name)
        return name, np.array(NAT if tick is None else tick).view(column.dtype)[()]
    if column.kind in TEXT or column.kind is one.type.kind is Kind.BOOLEAN:
        return name, value
    if is_inexact(column):
        return _fitted_to_floats(name, value, column.dtype)
    if isinstance(value, complex):
        one = constant(value := nan if value.imag else value.real, one.piece)
    if column.is_decimal or isinstance(value, Decimal):
        if (digits := digits_of(one, even_if_computed=True)) is None:
            return name, value
        value = integers.scaled(digits, integers.scale_of(column))
    elif not isfinite(value):
        return name, value
    name, whole = _fitted_to_integers(name, Fraction(value))
    if whole is not None and column.kind is Kind.BOOLEAN:
        # NumPy cannot compare booleans with a Python integer past 64 bits.
        whole = min(max(whole, -1), 2)
    return name, nan if whole is None else whole


def _of_constants(name: str, left: Constant, right: Constant) -> bool:
    a, b = left.value, right.value
    if left.type.kind in TIMES:
        name, b = fitted(name, right, left.type)
    elif left.type.is_decimal or right.type.is_decimal:
        digits = (digits_of(one, even_if_computed=True) for one in (left, right))
        a, b = next(digits), next(digits)
        if a is None or b is None:
            a, b = (float(x.value) if x.type.is_decimal else x.value for x in (left, right))
    return bool(COMPARISONS[name](a, b))


def _needs_swap(left: Term, right: Term) -> bool:
    """Whether to swap the operands, so that the constant to be converted is on the right."""
    if not (isinstance(left, Constant) and isinstance(right, Constant)):
        return isinstance(left, Constant)
    is_plain = left.type.kind not in TIMES or not left.type.meanings
    return is_plain and right.type.kind in TIMES


def compare(name: str, left: Term, right: Term, piece: ast.expr) -> Term:
    """Return the term for a comparison, where `name` is an operator such as `<=`."""
    if _needs_swap(left, right):
        name, left, right = MIRRORED.get(name, name), right, left
    a, b = left.type, right.type
    is_time = isinstance(right, Constant) and times.is_time_for(b, a)
    is_complex = "c" in (a.dtype.kind, b.dtype.kind)
    if not (is_time or comparable(a, b)) or (is_complex and name in MIRRORED):
        raise unsuited(name, [a, b], piece)
    if not is_time:
        of_result(name, [a, b], piece)
        times.check_units(a, b, piece)
    judge: Judge = _plainly
    if not isinstance(right, Constant):
        judge = judge_of(a, b)
    elif isinstance(left, Constant):
        return constant(_of_constants(name, left, right), piece)
    else:
        name, value = fitted(name, right, a)
        right = Constant(a._replace(depth=0), right.piece, (), value)
    function = partial(judge, COMPARISONS[name])
    return Compare(boolean(max(a.depth, b.depth)), piece, (left, right), name, function, judge)


def of_integers(values: Sequence[int]) -> Group:
    try:
        array = np.array(values, np.int64)
    except OverflowError:
        array = integers.narrowed(np.array(values, object))
    return Group(Type.of(0, integers.INT64), array)


def listed(constants: Iterable[Constant]) -> Listed:
    """Group the constants of a written list by their types."""
    by_type: dict[object, list[Constant]] = {}
    for one in constants:
        # Each decimal gets its own group, as scales differ. Times are grouped by unit and zone.
        key = id(one) if one.type.is_decimal else (one.type.kind, one.type.dtype, one.type.meanings)
        by_type.setdefault(key, []).append(one)
    groups = []
    for some in by_type.values():
        kind, values = some[0].type, [one.value for one in some]
        if kind.is_integer:
            groups.append(of_integers(values)._replace(written=some))
        elif kind.kind is not Kind.UNKNOWN:
            groups.append(Group(kind, np.array(values, kind.dtype), some))
    return Listed(groups, len(groups) < len(by_type))


def _keys_from_text(group: Group, column: Type, piece: ast.expr) -> Array:
    """Do what `_keys` does, for constants whose text matters: ISO times, and decimals' digits."""
    some = group.written or [
        constant(one.decode(errors="surrogateescape"), piece)
        if isinstance(one, bytes)
        else spelled(float(one.real), str(one.real), piece)
        for one in np.unique(group.values)
        if isinstance(one, bytes) or not one.imag
    ]
    keys = [fitted("==", one, column)[1] for one in some]
    if column.kind in TIMES or is_inexact(column):
        return np.array(keys, column.dtype)
    return of_integers([one for one in keys if isinstance(one, int)]).values


def _as_floats(group: Group, column: Type) -> Array:
    values = group.values
    if group.type.is_decimal:
        return integers.floats(values, integers.scale_of(group.type)).astype(column.dtype)
    if values.dtype.kind == "c" and column.dtype.kind == "f":
        values = values.real[values.imag == 0]
    keys = values.astype(column.dtype)
    if is_inexact(group.type):
        return keys
    return keys[with_floats(operator.eq, values, keys)]


def _as_integers(group: Group, column: Type) -> Array:
    values = group.values
    if is_inexact(group.type):
        values = values.real[values.imag == 0].astype(np.longdouble)
        values = values[(values == np.floor(values)) & (values >= -(2**63)) & (values < 2.0**64)]
        signs = values[values < 0].astype(np.int64), values[values >= 0].astype(np.uint64)
        return integers.joined(signs)
    shift = integers.scale_of(column) - integers.scale_of(group.type)
    values = integers.narrowed(values)
    return (
        integers.multiplied(values, 10**shift)
        if shift >= 0
        else integers.divided(values, 10**-shift)
    )


def _keys(group: Group, column: Type, piece: ast.expr) -> Array:
    """Convert some constants to a column's type, and leave out those that no item can equal."""
    given = group.type
    if not (is_time := times.is_time_for(given, column)):
        if not comparable(given, column):
            at = group.written[0].piece if group.written else piece
            raise Refusal(f"cannot compare {column._replace(depth=0)} with {given}", at)
        of_result("==", [column, given], piece)
    if (
        (is_time and given.kind is Kind.STRING)
        or (column.is_decimal and is_inexact(given))
        or (given.is_decimal and group.written)
    ):
        return _keys_from_text(group, column, piece)
    if is_time:
        ticks = group.values
        ticks = ticks if given.is_integer else times.as_ticks_of(ticks, given, column, piece)
        return fitting(ticks, integers.INT64).view(column.dtype)
    if column.kind in TEXT:
        return group.values
    return (_as_floats if is_inexact(column) else _as_integers)(group, column)


def fitting(keys: Array, dtype: np.dtype) -> Array:
    """Convert integers to a dtype, and leave out those that it cannot hold."""
    if keys.dtype == dtype:
        return keys
    low, high = (0, 1) if dtype.kind == "b" else exact_integers(dtype)
    return keys[(keys >= low) & (keys <= high)].astype(dtype)


def is_in(term: Term, right: Listed, piece: ast.expr) -> Term:
    """Return the term for `term in [...]`."""
    column = term.type
    if isinstance(term, Constant):
        return _for_constant(term, right, piece)
    if column.kind not in (*NUMERIC, *TIMES, *TEXT):
        raise unsuited("in", [column], piece)
    keys = keys_for(column, right, piece)
    return IsIn(boolean(column.depth), piece, (term,), keys, right.has_none)


def keys_for(column: Type, right: Listed, piece: ast.expr) -> Array:
    """Return the values of a column's type that equal any of some constants, sorted."""
    with np.errstate(all="ignore"):
        many = [_keys(group, column, piece) for group in right.groups]
    if column.kind in NUMERIC and not is_inexact(column):
        keys = integers.joined(many)
        keys = keys if column.is_wide or column.is_decimal else fitting(keys, column.dtype)
    else:
        keys = np.concatenate([np.zeros(0, column.dtype), *many])
    keys = keys[keys == keys]
    # Python sorts its own objects much faster than NumPy does.
    return np.array(sorted(keys), object) if keys.dtype.kind == "O" else np.sort(keys)


def constant_at(group: Group, at: int, piece: ast.expr) -> Constant:
    """Return one of a group's values as a term."""
    kind, value = group.type, group.values[at]
    if kind.kind in (*TIMES, *TEXT):
        return Constant(kind, piece, (), value)
    if kind.is_decimal:
        return constant(Decimal(f"{value}E{-integers.scale_of(kind)}"), piece)
    return constant(value.item() if isinstance(value, np.generic) else value, piece)


def _for_constant(term: Constant, right: Listed, piece: ast.expr) -> Constant:
    """Return the result of `in` with a constant on its left."""
    if term.value is None:
        return constant(None, piece)
    for group in right.groups:
        each = (constant_at(group, at, piece) for at in range(len(group.values)))
        for one in group.written or each:
            if compare("==", term, one, piece) == constant(True, piece):
                return constant(True, piece)
    return constant(None if right.has_none else False, piece)
