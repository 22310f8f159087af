"""`x in [...]`: a lookup that finds just what `==` with each constant would."""

import ast
import operator
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from awkzarr._core.filter import comparing, decimals, integers, meanings, times
from awkzarr._core.filter.constants import constant, spelled
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import NUMERIC, TEXT, TIMES, Constant, IsIn, Term, Type, boolean
from awkzarr._core.layout.base import Kind
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.ranges import Array


class Group(NamedTuple):
    """Constants of one type, none of them None, held as a column of that type would be."""

    type: Type
    values: Array
    #: The same constants one by one, if they are from the text.
    written: Sequence[Constant] = ()


class Listed(NamedTuple):
    """The right side of an `in`."""

    groups: Sequence[Group]
    has_none: bool


def of_integers(values: Sequence[int]) -> Group:
    try:
        array = np.array(values, np.int64)
    except OverflowError:
        array = integers.narrowed(np.array(values, object))
    return Group(Type.of(0, integers.INT64), array)


def listed(constants: Iterable[Constant]) -> Listed:
    by_type: dict[object, list[Constant]] = {}
    for one in constants:
        # Each decimal or time may have a scale, a unit or a zone of its own.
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


def _one_by_one(group: Group, column: Type, piece: ast.expr) -> Array:
    """The keys for constants whose text matters: ISO times, and digits beside decimals."""
    some = group.written or [
        constant(one.decode(errors="surrogateescape"), piece)
        if isinstance(one, bytes)
        else spelled(float(one.real), str(one.real), piece)
        for one in np.unique(group.values)
        if isinstance(one, bytes) or not one.imag
    ]
    keys = [comparing.fitted("==", one, column)[1] for one in some]
    if column.kind in TIMES or comparing.is_inexact(column):
        return np.array(keys, column.dtype)
    return of_integers([one for one in keys if isinstance(one, int)]).values


def _as_floats(group: Group, column: Type) -> Array:
    values = group.values
    if group.type.is_decimal:
        return decimals.floats(values, decimals.scale_of(group.type)).astype(column.dtype)
    if values.dtype.kind == "c" and column.dtype.kind == "f":
        values = values.real[values.imag == 0]
    keys = values.astype(column.dtype)
    if comparing.is_inexact(group.type):
        return keys
    return keys[comparing.with_floats(operator.eq, values, keys)]


def _as_integers(group: Group, column: Type) -> Array:
    values = group.values
    if comparing.is_inexact(group.type):
        values = values.real[values.imag == 0].astype(np.longdouble)
        values = values[(values == np.floor(values)) & (values >= -(2**63)) & (values < 2.0**64)]
        signs = values[values < 0].astype(np.int64), values[values >= 0].astype(np.uint64)
        return integers.joined(signs)
    shift = decimals.scale_of(column) - decimals.scale_of(group.type)
    values = integers.narrowed(values)
    return integers.times(values, 10**shift) if shift >= 0 else integers.divided(values, 10**-shift)


def _keys(group: Group, column: Type, piece: ast.expr) -> Array:
    """Those of some constants that an item can equal, held as the items are."""
    given = group.type
    if not (is_time := times.is_time_for(given, column)):
        if not comparing.comparable(given, column):
            at = group.written[0].piece if group.written else piece
            raise Refusal(f"cannot compare {column._replace(depth=0)} with {given}", at)
        meanings.of_result("==", [column, given], piece)
    if (
        (is_time and given.kind is Kind.STRING)
        or (column.is_decimal and comparing.is_inexact(given))
        or (given.is_decimal and group.written)
    ):
        return _one_by_one(group, column, piece)
    if is_time:
        ticks = group.values
        ticks = ticks if given.is_integer else times.as_ticks_of(ticks, given, column, piece)
        return fitting(ticks, integers.INT64).view(column.dtype)
    if column.kind in TEXT:
        return group.values
    return (_as_floats if comparing.is_inexact(column) else _as_integers)(group, column)


def fitting(keys: Array, dtype: np.dtype) -> Array:
    """Those integers that a dtype holds, in that dtype."""
    if keys.dtype == dtype:
        return keys
    low, high = (0, 1) if dtype.kind == "b" else exact_integers(dtype)
    return keys[(keys >= low) & (keys <= high)].astype(dtype)


def is_in(term: Term, right: Listed, piece: ast.expr) -> Term:
    column = term.type
    if isinstance(term, Constant):
        return _for_constant(term, right, piece)
    if column.kind not in (*NUMERIC, *TIMES, *TEXT):
        raise meanings.unsuited("in", [column], piece)
    with np.errstate(all="ignore"):
        many = [_keys(group, column, piece) for group in right.groups]
    if column.kind in NUMERIC and not comparing.is_inexact(column):
        keys = integers.joined(many)
        keys = keys if column.is_wide or column.is_decimal else fitting(keys, column.dtype)
    else:
        keys = np.concatenate([np.zeros(0, column.dtype), *many])
    keys = keys[keys == keys]
    # Python sorts its own objects much faster than NumPy does.
    keys = np.array(sorted(keys), object) if keys.dtype.kind == "O" else np.sort(keys)
    return IsIn(boolean(column.depth), piece, (term,), keys, right.has_none)


def constant_at(group: Group, at: int, piece: ast.expr) -> Constant:
    kind, value = group.type, group.values[at]
    if kind.kind in (*TIMES, *TEXT):
        return Constant(kind, piece, (), value)
    if kind.is_decimal:
        return constant(Decimal(f"{value}E{-decimals.scale_of(kind)}"), piece)
    return constant(value.item() if isinstance(value, np.generic) else value, piece)


def _for_constant(term: Constant, right: Listed, piece: ast.expr) -> Constant:
    if term.value is None:
        return constant(None, piece)
    for group in right.groups:
        each = (constant_at(group, at, piece) for at in range(len(group.values)))
        for one in group.written or each:
            if comparing.compare("==", term, one, piece) == constant(True, piece):
                return constant(True, piece)
    return constant(None if right.has_none else False, piece)
