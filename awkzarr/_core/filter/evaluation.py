"""Computes a term for the rows of a tree in memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.filter import integers, lists
from awkzarr._core.filter.columns import blank_dtype, of_column
from awkzarr._core.filter.comparisons import fitting
from awkzarr._core.filter.guards import Guard
from awkzarr._core.filter.keys import HasKey
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import (
    Apply,
    Choice,
    Column,
    Constant,
    Integers,
    IsIn,
    IsNone,
    Item,
    Length,
    Logic,
    Masked,
    Reduce,
    Term,
    is_none,
)
from awkzarr._core.layout.flat_column import (
    FlatColumn,
    LengthsDiffer,
    Level,
    aligned,
    blanks,
    both,
)
from awkzarr._core.layout.node import Kind, Tree
from awkzarr._core.ranges import Array, offsets_from


class _Scope(NamedTuple):
    """What a term is computed from."""

    tree: Tree
    #: Whether the stored ranges show that no arithmetic on integers leaves int64.
    is_in_range: bool
    guards: tuple[Guard, ...] = ()

    def under(self, guard: Guard) -> "_Scope":
        return self._replace(guards=(*self.guards, guard))

    def sparing_lists(self, depth: int) -> "_Scope":
        """Return the scope for what decides the lengths of the lists that lie `depth` deep."""
        return self._replace(guards=tuple(x for x in self.guards if x.spares_lists_from <= depth))

    def needed(self, levels: tuple[Level, ...]) -> Array:
        """Return which of the lists or items inside some levels the result depends on."""
        needed = np.ones(levels[-1].offsets[-1] if levels else self.tree.length, bool)
        for guard in self.guards:
            needed &= guard.needed(levels, self.tree.length)
        return needed


def is_true(term: Term, tree: Tree, *, is_in_range: bool = False) -> Array:
    """Return, for each row, whether a condition is True, and not False or None."""
    return _truths(values_of(term, tree, is_in_range=is_in_range))


def values_of(term: Term, tree: Tree, *, is_in_range: bool = False) -> FlatColumn:
    """Compute a term for the rows of a tree that has the term's columns."""
    with np.errstate(all="ignore"):
        return _evaluate(term, _Scope(tree, is_in_range))


def _evaluate(term: Term, scope: _Scope) -> FlatColumn:
    tree, depth = scope.tree, term.type.depth
    if scope.guards:
        scope = scope._replace(guards=tuple(one.inside(term) for one in scope.guards))
    match term:
        case Constant(value=value):
            # Only booleans and None come here. `_apply` and `_choice` take other constants as is.
            present = np.zeros(tree.length, bool) if value is None else None
            return FlatColumn((), np.full(tree.length, bool(value)), present)
        case Column():
            return of_column(term, tree)
        case Apply():
            return _apply(term, scope)
        case Choice():
            return _choice(term, scope)
        case Masked():
            values, mask = _with_mask(term, scope)
            return lists.kept(values, term.axis, _truths(mask))
        case Length(operands=(Masked() as inner,)) if inner.axis == depth:
            # Count the items that the mask keeps, without gathering them.
            inside = scope._replace(guards=tuple(one.inside(inner) for one in scope.guards))
            _, mask = _with_mask(inner, inside)
            offsets, present = mask.levels[depth]
            return FlatColumn(mask.levels[:depth], lists.counted(offsets, _truths(mask)), present)
        case HasKey():
            return term.evaluated(tree)
        case Logic():
            # Combine two operands at a time, so that memory does not grow with their number.
            values = _evaluate(term.operands[0], scope)
            for operand in term.operands[1:]:
                guard = Guard.of(values, partial(_undecided, values, term.is_and))
                later = _evaluate(operand, scope.under(guard))
                values = _logic(term, _aligned(term, [values, later], scope))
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
            return reduced(term, _guarded(values, scope))
        except ArithmeticError as error:
            raise Refusal(f"{term.reduction.name}() fails here: {error}", term.piece) from None


def _aligned(
    term: Term, many: Sequence[FlatColumn], scope: _Scope, levels: int | None = None
) -> list[FlatColumn]:
    try:
        return aligned(many, levels, lambda outer: scope.sparing_lists(len(outer)).needed(outer))
    except LengthsDiffer as error:
        a, b = error.lengths
        problem = f"this pairs the items of lists that differ in length, such as {a} and {b}"
        if isinstance(term, Masked):
            problem = (
                f"a list of length {a} has a mask of length {b}. Make the mask from the same "
                "list, as in `Jet.pt[Jet.eta > 0]`"
            )
        raise Refusal(problem, term.piece) from None


def _truths(values: FlatColumn) -> Array:
    """Return where a condition is True, and not False or None."""
    return values.data if values.present is None else values.data & values.present


def _deciding(values: FlatColumn, is_and: bool) -> Array:
    """Return where an operand decides the result alone: False does for `and`, True for `or`."""
    deciding = ~values.data if is_and else values.data
    return deciding if values.present is None else deciding & values.present


def _undecided(values: FlatColumn, is_and: bool) -> Array:
    return ~_deciding(values, is_and)


def _guarded(values: FlatColumn, scope: _Scope) -> FlatColumn:
    """Return an operand with None for the items whose result a guard makes needless."""
    if not scope.guards:
        return values
    return values._replace(present=both(values.present, scope.needed(values.levels)))


def masked(term: Masked, values: FlatColumn, tree: Tree) -> FlatColumn:
    """Apply a term's mask to other values that have the lists of the term's first operand."""
    values, mask = _aligned(
        term, [values, values_of(term.operands[1], tree)], _Scope(tree, False), term.axis + 1
    )
    return lists.kept(values, term.axis, _truths(mask))


def _with_mask(term: Masked, scope: _Scope) -> list[FlatColumn]:
    """Return the values to be masked and the mask, aligned."""
    mask = _evaluate(term.operands[1], scope.sparing_lists(term.axis))
    guard = Guard.of(mask, partial(_truths, mask), spares_lists=True)
    values = _evaluate(term.operands[0], scope.under(guard))
    return _aligned(term, [values, mask], scope, term.axis + 1)


def _choice(term: Choice, scope: _Scope) -> FlatColumn:
    condition, *branches = term.operands
    depth = condition.type.depth
    test = _evaluate(condition, scope.sparing_lists(depth) if depth < term.type.depth else scope)
    is_true, computed = _truths(test), []
    sides: list[Callable[[], Array]] = [partial(_truths, test), partial(np.invert, is_true)]
    for one, other, is_taken in zip(branches, branches[::-1], sides, strict=True):
        if not isinstance(one, Constant):
            # The deeper branch has the lists in which the other branch's values are repeated.
            spares_lists = is_none(other) or other.type.depth >= one.type.depth
            guard = Guard.of(test, is_taken, spares_lists=spares_lists)
            computed.append(_evaluate(one, scope.under(guard)))
    test, *computed = _aligned(term, [test, *computed], scope, depth)
    is_true, many = _truths(test), []
    for one in branches:
        if not isinstance(one, Constant):
            many.append(computed.pop(0))
        elif not is_none(one):
            value = np.array([one.value], one.type.dtype)
            many.append(FlatColumn(test.levels, np.broadcast_to(value, len(is_true)), None))
    if len(many) == 1:
        return lists.only(many[0], depth, ~is_true if is_none(branches[0]) else is_true)
    for i, values in enumerate(many):
        if len(values.levels) < term.type.depth:
            values = lists.only(values, depth, ~is_true if i else is_true)
            many[i] = _aligned(term, [values, many[1 - i]], scope)[0]
    if many[0].data.dtype != many[1].data.dtype:
        # Wide integers and decimals are in whichever dtype holds the values at hand.
        dtype = integers.holding([integers.span_of(one.data) for one in many])
        many = [one._replace(data=one.data.astype(dtype, copy=False)) for one in many]
    return lists.chosen(many[0], many[1], depth, is_true)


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
    many = _aligned(term, [_evaluate(one, scope) for one in columns], scope)
    try:
        data = result_of([one.data for one in many])
    except (ArithmeticError, ValueError):
        # Try again without the items that are None or that a guard rules out: they may be at fault.
        many[0] = _guarded(many[0], scope)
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
        offsets, data = offsets_from(values.present)[offsets], data.compress(values.present)
    has_items = offsets[1:] > offsets[:-1]
    filled = np.flatnonzero(has_items)
    reduction, count = term.reduction, len(offsets) - 1
    found = reduction.compute(term, data, offsets[filled])
    result = (np.zeros if term.type.kind is Kind.NUMBER else blanks)(count, found.dtype)
    if reduction.of_empty:
        result[:] = reduction.of_empty
    result[filled] = found
    if reduction.of_empty is None:
        present = both(present, has_items)
    return FlatColumn(tuple(levels), result, present)
