"""Asks the logical types of an operation's operands whether it may be done, and what it gives."""

import ast
from collections.abc import Sequence

from awkzarr._core.filter.integers import NEGATIVE, POSITIVE
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import Type
from awkzarr._core.layout import logical
from awkzarr._core.layout.base import Kind
from awkzarr._core.layout.logical import LogicalType

_SIGNS = {NEGATIVE: "-", POSITIVE: "+"}


def of_result(name: str, types: Sequence[Type], piece: ast.expr) -> tuple[LogicalType, ...]:
    """The logical types of a result. A decimal's is left out, as `decimals.py` works that out."""
    found: dict[type, LogicalType] = {}
    with refusing(piece):
        for ours, theirs in zip(types, reversed(types), strict=True):
            for one in ours.meanings:
                if not isinstance(one, logical.Decimal):
                    other = theirs.meaning(type(one))
                    if result := _asked(one, name, other, is_alone=len(types) == 1):
                        found.setdefault(type(result), result)
    return tuple(found.values())


def _asked(
    one: LogicalType, name: str, other: LogicalType | None, *, is_alone: bool
) -> LogicalType | None:
    if name in ("min", "max"):
        # These pick among values that compare, so they keep a type that all the values have.
        one.result_of("<", other)
        if other:
            return one
    return one.result_of(_SIGNS.get(name, name), None if is_alone else other)


def unsuited(name: str, types: Sequence[Type], piece: ast.expr) -> Refusal:
    items = (str(one._replace(depth=0)) for one in types)
    problem = f"{name} does not work on {' and '.join(items)}"
    if any(one.kind is Kind.UNKNOWN for one in types):
        problem += ". To ask for None, write `is None`"
    return Refusal(problem, piece)
