"""An expression together with the values that its names stand for."""

import ast
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from awkzarr._core.filter import members
from awkzarr._core.filter.constants import constant, spelled
from awkzarr._core.filter.membership import Group, Listed, constant_at
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import NUMERIC, TEXT, TIMES, Column, Constant, Type
from awkzarr._core.filter.values import of_column
from awkzarr._core.layout.base import Kind, Tree

#: One value or many. A time or a duration is a `Group` of one, which can state a zone.
Bound = None | int | float | complex | str | bytes | Decimal | np.number[Any] | Group | Listed


class Expr:
    """An expression with named values, as `awkzarr.expr` makes it. It never changes."""

    __slots__ = ("_text", "_values")
    _text: str
    _values: dict[str, Bound]

    def __init__(self, text: str, values: Mapping[str, Bound]) -> None:
        object.__setattr__(self, "_text", text)
        object.__setattr__(self, "_values", dict(values))

    @property
    def text(self) -> str:
        """The expression as it was written."""
        return self._text

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("an Expr cannot be changed; call awkzarr.expr again")

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self._text, self._values)

    def __repr__(self) -> str:
        values = (f"{name}={_shown(value)}" for name, value in self._values.items())
        return f"expr({', '.join([repr(self._text), *values])})"


def _shown(value: Bound) -> str:
    if isinstance(value, Listed):
        return f"<{sum(len(one.values) for one in value.groups) + value.has_none:,} values>"
    return f"<{value.values[0]}, {value.type}>" if isinstance(value, Group) else f"{value!r:.100}"


def text_and_values(given: str | Expr) -> tuple[str, Mapping[str, Bound]]:
    return (given, {}) if isinstance(given, str) else (given._text, given._values)


def listed(tree: Tree) -> Listed:
    """A copy of the rows of a tree in memory. `TypeError` unless each is one value or None."""
    some = [member for member, _ in members.reached(tree.node, ())]
    groups, count = [], 0
    for kind in dict.fromkeys(one.kind for one in some if one.kind is not Kind.UNKNOWN):
        found = members.type_of([one for one in some if one.kind is kind], 0)._replace(order=None)
        if found.kind not in (*NUMERIC, *TIMES, *TEXT):
            raise TypeError(f"an expression takes numbers, times and strings, and no {kind.value}")
        try:
            _, data, present = of_column(Column(found, ast.Constant(None), (), (), True), tree)
        except Refusal as refusal:
            raise ValueError(refusal.problem) from None
        groups.append(Group(found, data.copy() if present is None else data[present]))
        count += len(groups[-1].values)
    return Listed([one for one in groups if len(one.values)], count < tree.length)


def constant_of(value: Bound, piece: ast.expr) -> Constant:
    if isinstance(value, Listed):
        raise Refusal(
            "this stands for many values, which go only on the right of `in`, since nothing says "
            "which row each belongs to. For a value for each row, pass the array itself to "
            "add_fields, or to update_rows with rows=",
            piece,
        )
    if isinstance(value, Group):
        return constant_at(value, 0, piece)
    plain = value.item() if isinstance(value, np.number) else value
    found = (
        spelled(plain, str(value), piece) if isinstance(plain, float) else constant(plain, piece)
    )
    if isinstance(value, np.number):
        # The dtype shows only where the value is the whole result.
        items: Type = found.type._replace(dtype=value.dtype)
        return Constant(items, piece, (), found.value, found.digits)
    return found
