"""Computes a term for the rows of a tree in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.filter import integers
from awkzarr._core.filter.columns import blank_dtype, of_column
from awkzarr._core.filter.comparisons import fitting
from awkzarr._core.filter.keys import HasKey
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import (
    Apply,
    Column,
    Constant,
    Integers,
    IsIn,
    IsNone,
    Item,
    Length,
    Logic,
    Reduce,
    Term,
)
from awkzarr._core.layout.flat_column import (
    FlatColumn,
    LengthsDiffer,
    aligned,
    blanks,
    both,
)
from awkzarr._core.layout.node import Kind, Tree
from awkzarr._core.ranges import Array, offsets_from


class _Guard(NamedTuple):
    """The earlier operands of an `and` or an `or`.

    Where they decide the result, a later operand may fail without an error, as the division does in
    `n != 0 and x // n > 1`.
    """

    values: FlatColumn
    is_and: bool


class _Scope(NamedTuple):
    """What a term is computed from."""

    tree: Tree
    #: Whether the stored ranges show that no arithmetic on integers leaves int64.
    is_in_range: bool
    guards: tuple[_Guard, ...] = ()

    def down_to(self, depth: int) -> "_Scope":
        """Return the scope without the guards that lie more than `depth` lists deep."""
        return self._replace(guards=tuple(x for x in self.guards if len(x.values.levels) <= depth))


def is_true(term: Term, tree: Tree, *, is_in_range: bool = False) -> Array:
    """Return, for each row, whether a condition is True, and not False or None."""
    _, data, present = values_of(term, tree, is_in_range=is_in_range)
    return data if present is None else data & present


def values_of(term: Term, tree: Tree, *, is_in_range: bool = False) -> FlatColumn:
    """Compute a term for the rows of a tree that has the term's columns."""
    with np.errstate(all="ignore"):
        return _evaluate(term, _Scope(tree, is_in_range))


def _evaluate(term: Term, scope: _Scope) -> FlatColumn:
    tree, depth = scope.tree, term.type.depth
    if scope.guards:
        scope = scope.down_to(term.axis if isinstance(term, Item) else depth)
    match term:
        case Constant(value=value):
            # Only booleans and None come here. `_apply` passes other constants on as scalars.
            present = np.zeros(tree.length, bool) if value is None else None
            return FlatColumn((), np.full(tree.length, bool(value)), present)
        case Column():
            return of_column(term, tree)
        case Apply():
            return _apply(term, scope)
        case HasKey():
            return term.evaluated(tree)
        case Logic():
            # Combine two operands at a time, so that memory does not grow with their number.
            values = _evaluate(term.operands[0], scope)
            for operand in term.operands[1:]:
                guarded = scope._replace(guards=(*scope.guards, _Guard(values, term.is_and)))
                values = _logic(term, _aligned(term, [values, _evaluate(operand, guarded)]))
            return values
    values = _evaluate(term.operands[0], scope)
    match term:
        case Item():
            if not len(values.data) and term.type.kind is Kind.NUMBER:
                values = values._replace(data=np.zeros(0, blank_dtype(term.type)))
            return values.item(term.axis, term.index)
        case Length():
            offsets, present = values.levels[depth]
            return FlatColumn(values.levels[:depth], np.diff(offsets), present)
        case IsNone():
            if depth < len(values.levels):
                offsets, present = values.levels[depth]
                values = FlatColumn(values.levels[:depth], offsets[1:], present)
            missing = (
                np.zeros(len(values.data), bool) if values.present is None else ~values.present
            )
            return FlatColumn(values.levels, missing, None)
        case IsIn():
            return _is_in(term, values)
    assert isinstance(term, Reduce)
    try:
        return reduced(term, values)
    except ArithmeticError:
        try:
            return reduced(term, _guarded(term, [values], scope)[0])
        except ArithmeticError as error:
            raise Refusal(f"{term.reduction.name}() fails here: {error}", term.piece) from None


def _aligned(term: Term, many: Sequence[FlatColumn]) -> list[FlatColumn]:
    try:
        return aligned(many)
    except LengthsDiffer as error:
        a, b = error.lengths
        problem = f"this pairs the items of lists that differ in length, such as {a} and {b}"
        raise Refusal(problem, term.piece) from None


def _deciding(values: FlatColumn, is_and: bool) -> Array:
    """Return where an operand decides the result alone: False does for `and`, True for `or`."""
    deciding = ~values.data if is_and else values.data
    return deciding if values.present is None else deciding & values.present


def _guarded(term: Term, many: list[FlatColumn], scope: _Scope) -> list[FlatColumn]:
    """Return aligned operands with None for the items whose result a guard makes needless."""
    for guard in scope.guards:
        *many, values = _aligned(term, [*many, guard.values])
        is_open = ~_deciding(values, guard.is_and)
        many = [one._replace(present=both(one.present, is_open)) for one in many]
    return many


def _argument(one: Constant) -> Any:
    # NumPy would make `bytes` a fixed-width string, which loses zeros at its end.
    return np.array([one.value], object) if isinstance(one.value, bytes) else one.value


def _apply(term: Apply, scope: _Scope) -> FlatColumn:
    def result_of(arrays: list[Array]) -> Array:
        given = [_argument(x) if isinstance(x, Constant) else arrays.pop(0) for x in term.operands]
        if scope.is_in_range and isinstance(term, Integers) and term.is_checked:
            result = integers.in_dtype(term.ufunc, integers.INT64, *given)
            return result.astype(term.type.dtype, copy=False)
        return term.function(*given)  # type: ignore[no-any-return]

    columns = (one for one in term.operands if not isinstance(one, Constant))
    many = _aligned(term, [_evaluate(one, scope) for one in columns])
    try:
        data = result_of([one.data for one in many])
    except (ArithmeticError, ValueError):
        # Try again without the items that are None or that a guard rules out: they may be at fault.
        many = _guarded(term, many, scope)
        present = both(many[0].present, many[-1].present)
        at = slice(None) if present is None else present
        try:
            found = result_of([one.data[at] for one in many])
        except (ArithmeticError, ValueError) as error:
            raise Refusal(f"{term.name} fails here: {error}", term.piece) from None
        data = np.zeros(len(many[0].data), found.dtype)
        data[at] = found
    return FlatColumn(many[0].levels, data, both(many[0].present, many[-1].present))


def _logic(term: Logic, many: list[FlatColumn]) -> FlatColumn:
    decided, complete = np.zeros(len(many[0].data), bool), None
    for values in many:
        decided |= _deciding(values, term.is_and)
        complete = both(complete, values.present)
    present = None if complete is None else complete | decided
    return FlatColumn(many[0].levels, ~decided if term.is_and else decided, present)


def _is_in(term: IsIn, values: FlatColumn) -> FlatColumn:
    items = values.data
    if items.dtype.kind == "O":
        found = np.fromiter(map(term.key_set.__contains__, items), bool, len(items))
    elif len(keys := fitting(term.keys, items.dtype)):
        found = keys.take(np.searchsorted(keys, items), mode="clip") == items
    else:
        found = np.zeros(len(items), bool)
    return FlatColumn(values.levels, found, both(values.present, found if term.has_none else None))


def reduced(term: Reduce, values: FlatColumn) -> FlatColumn:
    """Apply a term's reduction to the innermost lists of some values."""
    (*levels, (offsets, present)), data = values.levels, values.data
    if values.present is not None:
        offsets, data = offsets_from(values.present)[offsets], data[values.present]
    filled = np.flatnonzero(np.diff(offsets))
    reduction, count = term.reduction, len(offsets) - 1
    found = reduction.compute(term.type, data, offsets[filled])
    result = (np.zeros if term.type.kind is Kind.NUMBER else blanks)(count, found.dtype)
    if reduction.of_empty:
        result[:] = reduction.of_empty
    result[filled] = found
    if reduction.of_empty is None:
        present = both(present, np.diff(offsets) > 0)
    return FlatColumn(tuple(levels), result, present)
