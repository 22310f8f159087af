"""Which rows of a part can meet a condition at all, judged by the stored statistics alone.

Each term gets `Bounds` for each block of rows. They may allow more than there is, and never less.
A comparison is made on the ends of a range just as it would be on the values, in the same dtypes.
Every conversion that NumPy then makes keeps the order, so rounding cannot rule out a true row.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from awkzarr._filter.operations import COMPARISONS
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
from awkzarr._nodes.base import Kind, Node, Path, Tree
from awkzarr._nodes.leaves import Leaf
from awkzarr._nodes.matching import suppliers
from awkzarr._nodes.statistics import blocks
from awkzarr._nodes.statistics.blocks import HAS_NAN, HAS_NONE, HAS_VALUE, Ranged
from awkzarr._nodes.statistics.strings import KEY
from awkzarr._nodes.statistics.summary import Summary
from awkzarr._ranges import Array, Ints, Ranges

_YES, _NO = np.ones(1, bool), np.zeros(1, bool)


class Bounds(NamedTuple):
    """What a term's items may be in each block. An array of one item stands for every block."""

    #: Whether any may be a value other than NaN or NaT, and whether any may be one of those.
    has_value: Array
    has_nan: Array
    #: None if nothing is known. For strings they are keys.
    low: Any = None
    high: Any = None

    @property
    def may_be_true(self) -> Array:
        return self.has_value if self.high is None else self.has_value & self.high

    @property
    def may_be_false(self) -> Array:
        return self.has_value if self.low is None else self.has_value & np.logical_not(self.low)


_ANYTHING, _NOTHING = Bounds(_YES, _YES), Bounds(_NO, _NO)


def _truth(true: Array, false: Array) -> Bounds:
    return Bounds(true | false, _NO, ~false, true)


def possible_rows(term: Term, forms: Mapping[Path, Node], tree: Tree) -> Ranges:
    """The rows of a part for which a term may be True.

    `forms` has, for each of the term's columns, the dataset's form with only that column.
    """
    routes = {path: _route(node, tree) for path, node in forms.items()}
    sizes = {one.blocks.rows for route in routes.values() for one in route or () if one.blocks}
    starts = np.unique(np.concatenate([[0], *(np.arange(0, tree.length, n) for n in sizes)]))
    with np.errstate(all="ignore"):
        possible = _Part(routes, starts).bounds(term).may_be_true
    possible = np.broadcast_to(possible, len(starts))
    return Ranges.of(starts[possible], np.append(starts[1:], tree.length)[possible])


def _route(node: Node, tree: Tree) -> list[Tree] | None:
    """A part's options, lists and leaf along one column. None if there is a union on the way."""
    if any(one.is_union for one in node.descend()):
        return None
    route: list[Tree] = []
    while not tree.node.is_union:
        if not (found := suppliers(node, tree)):
            return route
        (tree,) = found
        if node.is_wrapper:
            route += [tree] if tree.node.is_option else []
        elif node.kind not in (Kind.RECORD, Kind.TUPLE):
            route.append(tree)
            if isinstance(tree.node, Leaf) or node.kind is not Kind.LIST:
                return route
        if not node.children:
            return route
        node, tree = node.children[0], node.below(tree)[0][1]
    return None


class _Level(NamedTuple):
    """The things that lie some number of lists deep in a column."""

    has_none: Array
    has_any: Array
    #: Of their lengths if they are lists, and else of their values.
    bounds: Bounds


class _Part:
    def __init__(self, routes: Mapping[Path, list[Tree] | None], starts: Ints) -> None:
        self._routes, self._starts = routes, starts

    def _ranged(self, tree: Tree) -> Ranged | None:
        if stored := tree.blocks:
            at = self._starts // stored.rows
            flags, *ends = blocks.decoded(stored, tree.node)
            return Ranged(flags[at], *(None if one is None else one[at] for one in ends))
        summary = tree.summary
        if tree.node.kind is Kind.UNKNOWN:
            summary = Summary(tree.length, missing=tree.length)
        elif not tree.length:
            summary = Summary()
        return None if summary is None else blocks.of_part(summary, tree.node)

    def _levels(self, route: list[Tree]) -> Iterator[_Level]:
        has_none, has_any = _NO, _YES
        for tree in route:
            node, ranged = tree.node, self._ranged(tree)
            flags = np.full(1, HAS_VALUE | HAS_NONE | HAS_NAN) if ranged is None else ranged.flags
            if node.is_wrapper:
                has_none = has_none | (flags & HAS_NONE > 0)
                has_any = has_any & (flags & HAS_VALUE > 0)
                continue
            for size in node.inner_shape if isinstance(node, Leaf) else ():
                yield _Level(has_none, has_any, Bounds(has_any, _NO, size, size))
                has_none = _NO
            ends = () if ranged is None else ranged[1:]
            bounds = Bounds(
                has_any & (flags & HAS_VALUE > 0), has_any & (flags & HAS_NAN > 0), *ends
            )
            yield _Level(has_none, has_any, bounds)
            has_none = _NO
        # What follows is a record, or what this part has no values of.
        yield _Level(has_none, has_any, _NOTHING)

    def _level(self, term: Term, depth: int) -> _Level | None:
        if not isinstance(term, Column) or (route := self._routes[term.path]) is None:
            return None
        levels = list(self._levels(route))
        return levels[depth] if depth < len(levels) else _Level(_NO, _NO, _NOTHING)

    def bounds(self, term: Term) -> Bounds:
        match term:
            case Constant(value=None):
                return _NOTHING
            case Constant(value=value):
                value = np.array([value], KEY) if isinstance(value, bytes) else value
                return Bounds(_YES & (value == value), _YES & (value != value), value, value)
            case Column() if level := self._level(term, term.type.depth):
                if level.bounds.low is None or term.type.dtype.kind == "O":
                    return level.bounds
                if level.bounds.low.dtype == KEY:
                    # These are decimals, whose statistics are in the order of their text.
                    return level.bounds._replace(low=None, high=None)
                low, high = (end.astype(term.type.dtype) for end in level.bounds[2:])
                return level.bounds._replace(low=low, high=high)
            case Length() if level := self._level(term.operands[0], term.type.depth):
                return level.bounds._replace(has_nan=_NO)
            case IsNone() if level := self._level(term.operands[0], term.type.depth):
                return _truth(level.has_none, level.has_any)
            case Item() | Reduce(name="min" | "max"):
                return self.bounds(term.operands[0])
            case Reduce(name="any"):
                return _truth(self.bounds(term.operands[0]).may_be_true, _YES)
            case Reduce(name="all"):
                return _truth(_YES, self.bounds(term.operands[0]).may_be_false)
            case Logic():
                many = [self.bounds(one) for one in term.operands]
                true, false = many[0].may_be_true, many[0].may_be_false
                for one in many[1:]:
                    true = true & one.may_be_true if term.is_and else true | one.may_be_true
                    false = false | one.may_be_false if term.is_and else false & one.may_be_false
                return _truth(true, false)
            case IsIn():
                return _is_in(term, self.bounds(term.operands[0]))
            case Apply():
                return _apply(term, [self.bounds(one) for one in term.operands])
        return _ANYTHING


def _apply(term: Apply, many: list[Bounds]) -> Bounds:
    a, b = many[0], many[-1]
    if term.name == "not":
        return _truth(a.may_be_false, a.may_be_true)
    if term.name == "isnan":
        return _truth(a.has_nan, a.has_value)
    if term.name in COMPARISONS:
        return _compare(term, a, b)
    if term.name == "abs" and a.low is not None and term.type.dtype.kind in "iuf":
        low, high = abs(a.low), abs(a.high)
        least = np.where((a.low < 0) & (a.high > 0), 0, np.minimum(low, high))
        # The least integer of a dtype is its own absolute value, and stays negative.
        wraps = low < 0
        most = np.where(wraps, ~low if low.dtype.kind == "i" else high, np.maximum(low, high))
        return a._replace(low=np.where(wraps, low, least), high=most)
    # Whatever it is, it is None wherever an operand is.
    has_any = (a.has_value | a.has_nan) & (b.has_value | b.has_nan)
    return Bounds(has_any, has_any)


def _compare(term: Apply, a: Bounds, b: Bounds) -> Bounds:
    values = a.has_value & b.has_value
    nan = (a.has_nan & (b.has_value | b.has_nan)) | (b.has_nan & a.has_value)
    dtypes = [one.type.dtype for one in term.operands]
    # Times of two units can overflow as they are converted, which does not keep their order.
    may_overflow = dtypes[0].kind in "mM" and dtypes[0] != dtypes[1]
    if a.low is None or b.low is None or may_overflow or "c" in (dtypes[0].kind, dtypes[1].kind):
        less = equal = greater = values
    else:
        equal = values & (a.low <= b.high) & (a.high >= b.low)
        if dtypes[0].kind == "O":
            # Strings with equal keys may still differ.
            less, greater = values & (a.low <= b.high), values & (a.high >= b.low)
        else:
            less, greater = values & (a.low < b.high), values & (a.high > b.low)
    true, false = {
        "==": (equal, less | greater | nan),
        "!=": (less | greater | nan, equal),
        "<": (less, equal | greater | nan),
        "<=": (less | equal, greater | nan),
        ">": (greater, less | equal | nan),
        ">=": (greater | equal, less | nan),
    }[term.name]
    return _truth(true, false)


def _is_in(term: IsIn, a: Bounds) -> Bounds:
    found, false = _NO, _NO if term.has_none else a.has_value | a.has_nan
    for group in term.groups:
        if a.low is None or group.dtype.kind == "c":
            return _truth(a.has_value, false)
        ends = group.astype(KEY) if group.dtype.kind == "O" else group
        low, high = (np.asarray(end).astype(ends.dtype) for end in a[2:])
        found = found | (np.searchsorted(ends, low) < np.searchsorted(ends, high, "right"))
    return _truth(a.has_value & found, false)
