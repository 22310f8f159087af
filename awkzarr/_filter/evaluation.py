"""Computes a term for the rows of a tree in memory."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from awkzarr._filter.parsing import Refusal
from awkzarr._filter.terms import (
    Apply,
    Column,
    Constant,
    IsIn,
    IsNone,
    Item,
    Length,
    Logic,
    Reduce,
    Term,
)
from awkzarr._filter.values import LengthsDiffer, Values, aligned, blank, both, of_column, taken
from awkzarr._nodes.base import Tree
from awkzarr._ranges import Array, offsets_from

_REDUCTIONS = {
    "any": np.logical_or,
    "all": np.logical_and,
    "sum": np.add,
    "min": np.minimum,
    "max": np.maximum,
}


def is_true(term: Term, tree: Tree) -> Array:
    """For each row, whether a term with one boolean per row is True, and not False or None."""
    _, data, present = values_of(term, tree)
    return data if present is None else data & present


def values_of(term: Term, tree: Tree) -> Values:
    with np.errstate(all="ignore"):
        return _evaluate(term, tree)


def _evaluate(term: Term, tree: Tree) -> Values:
    match term:
        case Constant(value=value):
            # Only booleans and None come here. Other constants go straight into their function.
            present = np.zeros(tree.length, bool) if value is None else None
            return Values((), np.full(tree.length, bool(value)), present)
        case Column():
            return of_column(term, tree)
        case Apply():
            return _apply(term, tree)
        case Logic():
            # Two at a time, so that memory does not grow with the number of operands.
            operands = (_evaluate(one, tree) for one in term.operands)
            return reduce(lambda a, b: _logic(term, _aligned(term, [a, b])), operands)
    values, depth = _evaluate(term.operands[0], tree), term.type.depth
    match term:
        case Item():
            return _item(term, values)
        case Length():
            offsets, present = values.levels[depth]
            return Values(values.levels[:depth], np.diff(offsets), present)
        case IsNone():
            if depth < len(values.levels):
                offsets, present = values.levels[depth]
                values = Values(values.levels[:depth], offsets[1:], present)
            missing = (
                np.zeros(len(values.data), bool) if values.present is None else ~values.present
            )
            return Values(values.levels, missing, None)
        case IsIn():
            return _is_in(term, values)
    assert isinstance(term, Reduce)
    return _reduce(term, values)


def _aligned(term: Term, many: Sequence[Values]) -> list[Values]:
    try:
        return aligned(many)
    except LengthsDiffer as error:
        a, b = error.lengths
        problem = f"this pairs the items of lists that differ in length, such as {a} and {b}"
        raise Refusal(problem, term.piece) from None


def _argument(one: Constant) -> Any:
    # NumPy would make `bytes` a fixed-width string, which loses zeros at its end.
    return np.array([one.value], object) if isinstance(one.value, bytes) else one.value


def _apply(term: Apply, tree: Tree) -> Values:
    columns = (one for one in term.operands if not isinstance(one, Constant))
    many = _aligned(term, [_evaluate(one, tree) for one in columns])
    present = both(many[0].present, many[-1].present)
    arrays = [one.data for one in many]
    if term.name == "**" and present is not None:
        # What stands in for None must not be taken for a negative exponent.
        arrays = [np.where(present, array, array.dtype.type(1)) for array in arrays]
    arguments = [
        _argument(one) if isinstance(one, Constant) else arrays.pop(0) for one in term.operands
    ]
    try:
        return Values(many[0].levels, term.function(*arguments), present)
    except (ArithmeticError, ValueError) as error:
        raise Refusal(f"{term.name} fails here: {error}", term.piece) from None


def _logic(term: Logic, many: list[Values]) -> Values:
    # One False decides an `and`, whatever the others are, and one True decides an `or`.
    decided, complete = np.zeros(len(many[0].data), bool), None
    for _, data, present in many:
        deciding = ~data if term.is_and else data
        decided |= deciding if present is None else deciding & present
        complete = both(complete, present)
    present = None if complete is None else complete | decided
    return Values(many[0].levels, ~decided if term.is_and else decided, present)


def _item(term: Item, values: Values) -> Values:
    offsets, _ = values.levels[term.axis]
    starts, stops = offsets[:-1], offsets[1:]
    at = (stops if term.index < 0 else starts) + term.index
    inner = taken(values, term.axis + 1, np.where((starts <= at) & (at < stops), at, -1))
    return inner._replace(levels=values.levels[: term.axis] + inner.levels)


def _is_in(term: IsIn, values: Values) -> Values:
    found = np.zeros(len(values.data), bool)
    for group in term.groups:
        items = values.data.astype(group.dtype, copy=False)
        if group.dtype.kind == "O":
            found |= np.fromiter(map(set(group).__contains__, items), bool, len(items))
        else:
            found |= group.take(np.searchsorted(group, items), mode="clip") == items
    return Values(values.levels, found, both(values.present, found if term.has_none else None))


def _reduce(term: Reduce, values: Values) -> Values:
    (*levels, (offsets, present)), data = values.levels, values.data
    if values.present is not None:
        offsets, data = offsets_from(values.present)[offsets], data[values.present]
    filled = np.flatnonzero(np.diff(offsets))
    result = blank(len(offsets) - 1, term.type.dtype)
    if term.name == "all":
        result[:] = True
    data = data.astype(term.type.dtype, copy=False)
    result[filled] = _REDUCTIONS[term.name].reduceat(data, offsets[filled])
    if term.name in ("min", "max"):
        present = both(present, np.diff(offsets) > 0)
    return Values(tuple(levels), result, present)
