"""Makes the term for `a if c else b`, by converting both branches to one type that is exact.

Each conversion is a term inside its branch, so a value that does not fit the type is refused only
where that branch is taken.
"""

import ast
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np

from awkzarr._core.filter import comparisons, integers, operations, times
from awkzarr._core.filter.functions import FUNCTIONS, at_least_double
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import (
    NUMERIC,
    TEXT,
    TIMES,
    Apply,
    Choice,
    Constant,
    ItemWise,
    Term,
    Type,
    constant,
    digits_of,
    is_none,
    of_result,
    unsuited,
)
from awkzarr._core.layout import logical
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.node import DType, Kind
from awkzarr._core.layout.time_units import LAST_TICK
from awkzarr._core.ranges import Array

_NAME = "`if` and `else`"
#: The type of a choice's items, and the branches converted to that type.
_Alike = tuple[Type, list[Term]]


def choice(test: Term, first: Term, second: Term, piece: ast.expr) -> Term:
    """Return the term for `first if test else second`."""
    operations.check_truths("`if`", [test])
    written = first, second
    if not (branches := adapted([one for one in written if not is_none(one)], by_order=True)):
        return first
    if ranked := operations.by_rank(branches, piece):
        branches = ranked[0]
    found, branches = _alike(branches, piece)
    operands = (test, *(one if is_none(one) else branches.pop(0) for one in written))
    found = found._replace(depth=max(one.type.depth for one in operands))
    term = Choice(found, piece, operands, written if all(map(_is_written, written)) else ())
    return operations.at_ranks(term, ranked[1]) if ranked else term


def adapted(operands: Sequence[Term], *, by_order: bool = False) -> list[Term]:
    """Let a choice between constants suit the other operand of an operation, as a constant does.

    So `price * (1.19 if taxed else 1)` is a decimal. `by_order` says that the operation goes by the
    order of categories.
    """
    return [
        _beside(one, other, by_order) if isinstance(one, Choice) and one.written else one
        for one, other in zip(operands, reversed(operands), strict=True)
    ]


def computed(
    make: Callable[[Sequence[Term]], Term], operands: Sequence[Term], *, by_order: bool
) -> Term:
    """Return `make(operands)`, the term for some arithmetic, whose operands may be choices.

    Arithmetic with constants goes into the branches of a choice between constants, so that the
    result is such a choice too: `1 + (0.19 if taxed else 0)` keeps its digits.
    """
    others = [one for one in operands if not isinstance(one, Constant)]
    if len(others) == 1 and _is_written(only := others[0]):
        # A branch that fails may never be taken. The term below fails only where it is.
        with suppress(Refusal):
            return _with_constants(only, lambda x: make([x if y is only else y for y in operands]))
    return make(adapted(operands, by_order=by_order))


def _is_written(term: Term) -> bool:
    return isinstance(term, Constant) or (isinstance(term, Choice) and bool(term.written))


def _beside(term: Choice, other: Term, by_order: bool) -> Term:
    items = other.type
    if other is term or (term.type.kind in TIMES and _is_written(other)):
        return term
    if by_order and items.order is not None:
        rank_of = partial(operations.rank_of, items)
        return operations.at_ranks(_with_constants(term, rank_of), items)
    if items.kind in TIMES and term.type.kind is not Kind.NUMBER:
        is_time = term.type.kind in TIMES or times.is_time_for(term.type, items)
        return _with_constants(term, lambda x: times.converted_for(x, items)) if is_time else term
    if term.type.dtype.kind == "f" and items.is_decimal:
        return _with_constants(term, _as_written)
    if term.type.dtype.kind == "f" and comparisons.is_inexact(items) and not _is_written(other):
        dtype = np.finfo(items.dtype).dtype
        return _with_constants(term, lambda x: replace(x, type=_float_type(x, dtype)))
    return term


def _as_written(one: Constant) -> Constant:
    return one if (digits := digits_of(one)) is None else constant(digits, one.piece)


def _float_type(one: Constant, dtype: DType) -> Type:
    return Type.of(0, dtype) if isinstance(one.value, float) else one.type


def _with_constants(term: Term, convert: Callable[[Constant], Term]) -> Term:
    """Make a choice between constants anew, with each constant converted."""
    if isinstance(term, Constant):
        return term if is_none(term) else convert(term)
    assert isinstance(term, Choice)
    first, second = (_with_constants(one, convert) for one in term.written)
    return choice(term.operands[0], first, second, term.piece)


def _alike(branches: list[Term], piece: ast.expr) -> _Alike:
    """Convert the one or two branches that are not None to one type."""
    types = [one.type for one in branches]
    kinds = {one.kind for one in types}
    if kinds & {*TIMES}:
        return _as_times(branches, piece)
    if len(kinds) == 1 and kinds <= {*TEXT}:
        return Type(0, types[0].kind, meanings=of_result(_NAME, types, piece)), [
            _valid_text(one) if isinstance(one, Constant) else one for one in branches
        ]
    if not kinds <= {*NUMERIC}:
        raise unsuited(_NAME, types, piece)
    kept = _meanings(types, piece)
    if kinds == {Kind.BOOLEAN}:
        return types[0]._replace(meanings=kept), branches
    branches = list(map(operations.as_integer, branches))
    has_floats = any(one.kind in "fc" for one in _own_dtypes(branches))
    if any(x.type.is_decimal and not (has_floats and isinstance(x, Constant)) for x in branches):
        found, branches = _as_decimals(branches, piece)
    elif all(one.type.is_integer for one in branches):
        found, branches = _as_integers(branches)
    else:
        found, branches = _as_floats(branches)
    return found._replace(meanings=found.meanings + kept), branches


def _meanings(types: Sequence[Type], piece: ast.expr) -> tuple[logical.LogicalType, ...]:
    """Return the logical types of a choice between numbers, other than a decimal type."""
    if types[0].meanings == types[-1].meanings:
        return tuple(one for one in types[0].meanings if not isinstance(one, logical.Decimal))
    try:
        return of_result("max", types, piece, picks=True)
    except Refusal as refusal:
        raise Refusal(f"these two branches do not go together: {refusal.problem}", piece) from None


def _valid_text(one: Constant) -> Constant:
    is_text = one.type.kind is Kind.STRING
    return constant(one.value.decode(errors="replace"), one.piece) if is_text else one


def _converted(term: Term, items: Type, function: Callable[[Array], Array]) -> Term:
    """Return a branch with other items, which `function` makes from the branch's own."""
    if not isinstance(term, Constant):
        found = items._replace(depth=term.type.depth)
        return Apply(found, term.piece, (term,), "this branch", function)
    dtype = integers.holding([term.type.span]) if term.type.is_integer else term.type.dtype
    try:
        with np.errstate(all="ignore"):
            values = function(np.array([term.value], dtype))
    except (ArithmeticError, ValueError) as error:
        raise Refusal(f"this branch fails here: {error}", term.piece) from None
    limits = term.type.limits if items.is_integer else None
    return Constant(items._replace(dtype=values.dtype, limits=limits), term.piece, (), values[0])


def _cast(term: Term, items: Type, function: Callable[[Array], Array]) -> Term:
    """Do what `_converted` does, unless the branch is computed and has the right dtype already."""
    is_done = term.type.dtype == items.dtype and not isinstance(term, Constant)
    return term if is_done else _converted(term, items, function)


def _own_dtypes(branches: Sequence[Term]) -> list[DType]:
    return [one.type.dtype for one in branches if not isinstance(one, Constant)]


def _as_integers(branches: list[Term]) -> _Alike:
    ends = [end for one in branches for end in one.type.span]
    dtypes = _own_dtypes(branches) or [integers.INT64]
    found = integers.result_type(0, (min(ends), max(ends)), dtypes)

    def function(values: Array) -> Array:
        values = integers.limited(values)
        return integers.narrowed(values) if found.is_wide else values.astype(found.dtype)

    return found, [_cast(one, found, function) for one in branches]


def _as_decimals(branches: list[Term], piece: ast.expr) -> _Alike:
    with refusing(piece):
        held = [one for one in map(operations.as_decimal, branches) if one]
        if len(held) < len(branches):
            raise Refusal(
                "one branch is a decimal and the other a float, so the decimal would round. To "
                "make it a float, divide it by 1",
                piece,
            )
        kind = held[0][0].result_of("max", held[-1][0])
    assert kind
    found = Type(0, Kind.NUMBER, meanings=(kind,))

    def function(factor: int, values: Array) -> Array:
        return integers.limited_decimals(integers.multiplied(integers.narrowed(values), factor))

    return found, [
        _converted(one, found, partial(function, 10 ** (kind.scale - own.scale)))
        for own, one in held
    ]


def _as_floats(branches: list[Term]) -> _Alike:
    """A constant takes the other branch's dtype, unless that is too narrow for the constant."""
    given = [one for one in branches if isinstance(one, Constant)]
    # As in arithmetic, computed integers count as int64.
    computed = (one.type for one in branches if not isinstance(one, Constant))
    dtypes = [integers.INT64 if one.limits else one.dtype for one in computed]
    if not any(one.kind in "fc" for one in dtypes):
        dtypes += [one.type.dtype for one in given if comparisons.is_inexact(one.type)]
    dtype = np.result_type(*dtypes, *(1j for one in given if isinstance(one.value, complex)))
    if not all(_fits(one, dtype) for one in given):
        dtype = at_least_double(dtype)

    def function(values: Array) -> Array:
        floats = values.astype(dtype)
        is_whole = values.dtype.kind in "iuO"
        if is_whole and not comparisons.with_floats(operator.eq, values, floats).all():
            raise ValueError(
                "the other branch is a float, and no float holds this integer. To round it, "
                "multiply it by 1.0"
            )
        return floats

    found = Type.of(0, dtype)
    return found, [_cast(_untyped(one), found, function) for one in branches]


def _untyped(term: Term) -> Term:
    """Return a constant decimal or float as a plain float, and any other term as it is."""
    if isinstance(term, Constant) and isinstance(term.value, Decimal | float):
        return constant(float(term.value), term.piece)
    return term


def _fits(term: Constant, dtype: DType) -> bool:
    """Whether floats of a dtype hold an integer exactly, or any other number roughly."""
    if term.type.is_integer:
        return integers.within(term.type.span, exact_integers(dtype))
    size, limits = abs(complex(term.value)), np.finfo(dtype)
    return not (0 < size < float(limits.smallest_subnormal) or float(limits.max) < size < np.inf)


def _as_times(branches: list[Term], piece: ast.expr) -> _Alike:
    """Give times the unit and the zone that `max` would."""
    found = branches[0].type
    if len(branches) > 1:
        latest = FUNCTIONS["max"][2]
        assert isinstance(latest, ItemWise)
        joined = times.arithmetic(replace(latest, name=_NAME), branches, piece)
        found, branches = joined.type, list(joined.operands)

    def function(values: Array) -> Array:
        if values.dtype.kind in "iuO":
            # Beside a duration, an integer counts its unit.
            limits, problem = (-LAST_TICK, LAST_TICK), f"this is beyond the range of {found.dtype}"
            return integers.limited(values, limits, problem).astype(np.int64).view(found.dtype)
        return times.in_unit(values, found.dtype)

    return found, [_cast(one, found._replace(depth=0), function) for one in branches]
