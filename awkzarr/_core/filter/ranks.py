"""Ordered categories, which `<`, `min` and `max` judge by their places in the order."""

import ast
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from awkzarr._core.filter import comparing, evaluation
from awkzarr._core.filter.constants import constant
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import Apply, Column, Constant, Item, Term, Type
from awkzarr._core.filter.values import picked
from awkzarr._core.layout import orders
from awkzarr._core.layout.base import Node, Tree
from awkzarr._core.layout.plan import empty
from awkzarr._core.ranges import Array


def members_of(order: Node) -> Tree:
    """A file's form has no members, though each batch of its rows has."""
    members = orders.members_of(order)
    return empty(order.content) if members is None else members


def _is_known(items: Type) -> bool:
    return items.order is not None and orders.members_of(items.order) is not None


def _without_order(items: Array) -> Array:
    if len(items):
        raise ValueError("no one order of these categories is stored. Use == or `in`")
    return np.zeros(0, np.int64)


def _all_members(items: Type, piece: ast.expr) -> Column:
    """A term for the rows of `members_of`."""
    return Column(items._replace(depth=0, order=None), piece, (), (), True)


def _values(items: Type, piece: ast.expr) -> Array:
    assert items.order is not None
    return evaluation.values_of(_all_members(items, piece), members_of(items.order)).data


def of(term: Term) -> Term:
    """The places of some ordered categories."""
    found = Type.of(term.type.depth, np.dtype(np.int64))
    if isinstance(term, Column):
        if _is_known(term.type):
            return replace(term, type=found, ranks_of=term.type.kind)
        return Apply(found, term.piece, (term,), "ranking", _without_order)
    if isinstance(term, Item):
        return replace(term, type=found, operands=(of(term.operands[0]),))
    # Only `members` makes any other term with an order.
    return term.operands[0]


def members(ranks: Term, items: Type) -> Term:
    """The inverse of `of`, for categories of the type `items`."""
    values = _values(items, ranks.piece)
    found = items._replace(depth=ranks.type.depth)
    return Apply(found, ranks.piece, (ranks,), "member", lambda at: picked(values, at))


def of_operands(operands: Sequence[Term], piece: ast.expr) -> tuple[list[Term], Type] | None:
    """The places of some operands in their order, and its type. None if they have no order."""
    items = next((one.type for one in operands if one.type.order is not None), None)
    if items is None or items.order is None:
        return None
    tree, found = members_of(items.order), list[Term]()
    for one in operands:
        if isinstance(one, Constant):
            test = comparing.compare("==", _all_members(items, piece), one, piece)
            places = np.flatnonzero(evaluation.is_true(test, tree)) if _is_known(items) else [0]
            if not len(places):
                problem = f"this has no place in the order {orders.listed(tree)}"
                raise Refusal(problem, one.piece)
            found.append(constant(int(places[0]), one.piece))
        elif one.type.order is None or not _same_order(one.type, items, piece):
            raise Refusal(
                f"one side has the order {orders.listed(tree)}, and the other has not. Compare "
                "each with constants, or use == or `in`",
                piece,
            )
        else:
            found.append(of(one))
    return found, items


def _same_order(a: Type, b: Type, piece: ast.expr) -> bool:
    if a.order is b.order:
        return True
    if (a.kind, a.meanings) != (b.kind, b.meanings):
        return False
    return np.array_equal(_values(a, piece), _values(b, piece))
