"""Finds the parts, and the rows of a part, that can meet a condition, from statistics alone.

Each term gets `Bounds` for each block of rows. They may allow more than the block has, but never
less. A comparison is made on the ends of a range just as it would be on the values, in the same
dtypes. The ranges also tell where arithmetic on integers needs no check for overflow.

The ranges in the manifest are judged by the same rules, with each part as one block.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from awkzarr._core.filter import integers, times
from awkzarr._core.filter.columns import needs_of
from awkzarr._core.filter.keys import HasKey
from awkzarr._core.filter.terms import (
    NO,
    TEXT,
    TIMES,
    YES,
    Apply,
    Bounds,
    Choice,
    Column,
    Compare,
    Constant,
    Integers,
    IsIn,
    IsNone,
    Item,
    Length,
    Logic,
    Masked,
    Reduce,
    Reduction,
    Span,
    Term,
)
from awkzarr._core.layout import columns
from awkzarr._core.layout.leaves import Leaf, exact_integers
from awkzarr._core.layout.node import MAX_LENGTH, Kind, Node, Path, Tree
from awkzarr._core.layout.node_statistics import KEY
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.union_mapping import suppliers
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.statistics import blocks, part_ranges
from awkzarr._core.statistics.blocks import HAS_NAN, HAS_NONE, HAS_VALUE, Ranged
from awkzarr._core.statistics.part_ranges import Place

_ANYTHING, _NOTHING = Bounds(YES, YES), Bounds(NO, NO)


def forms_of(term: Term, node: Node) -> dict[Path, Node]:
    """Return, for each column of a term, the form with only the nodes on that column's path."""
    paths = dict.fromkeys(need.path for need in needs_of(term))
    return {path: columns.keep(node, [(*path, columns.NO_FIELD)]) for path in paths}


def unproven_rows(term: Term, forms: Mapping[Path, Node], tree: Tree) -> Ranges:
    """Return a part's rows to check for overflow: none if its statistics prove that int64 fits."""
    part = _Part({path: _route(node, tree) for path, node in forms.items()}, None)
    checked = [x for x in term.walk() if isinstance(x, Integers) and x.is_checked]
    terms = [term] * term.type.is_integer + [one for x in checked for one in (x, *x.operands)]
    limits = exact_integers(integers.INT64)
    is_proven = all(integers.within(part.span(one), limits) for one in terms)
    return Ranges.between(0, 0 if is_proven else tree.length)


def possible_rows(term: Term, forms: Mapping[Path, Node], tree: Tree) -> Ranges:
    """Return the rows of a part for which a term may be True. `forms` is from `forms_of`."""
    routes = {path: _route(node, tree) for path, node in forms.items()}
    sizes = {one.blocks.rows for route in routes.values() for one in route or () if one.blocks}
    edges = [np.arange(0, tree.length or 1, size) for size in sizes] or [np.zeros(1, np.int64)]
    starts = reduce(np.union1d, edges)
    with np.errstate(all="ignore"):
        possible = _Part(routes, starts).bounds(term).may_be_true
    possible = np.broadcast_to(possible, len(starts))
    return Ranges.of(starts[possible], np.append(starts[1:], tree.length)[possible])


def possible_parts(term: Term, forms: Mapping[Path, Node], texts: Sequence[str]) -> Array:
    """Return, for each of some parts' `ranges`, whether a term may be True in the part.

    It raises `Malformed` if what a text says of the term's columns cannot be parsed.
    """
    named = (one for one in term.walk() if isinstance(one, Column))
    depths = {(one.path, depth) for one in named for depth in range(one.type.depth + 1)}
    places = {at: found for at in depths if (found := _place(forms[at[0]], *at))}
    stated = {at: part_ranges.items_at(texts, place) for at, (place, _) in places.items()}
    # Parts are judged together if they have ranges for the same columns, in the same dtypes.
    groups: dict[tuple[str | None, ...], list[int]] = {}
    dtypes = ([item and item.dtype for item in items] for items in stated.values())
    for number, key in enumerate(zip(*dtypes, strict=True) if stated else [()] * len(texts)):
        groups.setdefault(key, []).append(number)
    possible = np.ones(len(texts), bool)
    for numbers in groups.values():
        levels = {
            at: _stated_level([item for n in numbers if (item := items[n])], places[at][1])
            for at, items in stated.items()
        }
        with np.errstate(all="ignore"):
            possible[numbers] = _Parts(levels).bounds(term).may_be_true
    return possible


def _place(node: Node, path: Path, depth: int) -> tuple[Place, Node] | None:
    """Return where a column's lists or items at some depth lie, and their node; None in a union."""
    place: Place = ()
    while not (node := node.unwrapped).is_union:
        if node.kind in (Kind.RECORD, Kind.TUPLE):
            if not (path and (fields := node.named(path[0]))):
                return place, node
            place, path, node = (*place, path[0]), path[1:], fields[0]
        elif not depth:
            return place, node
        elif node.kind is Kind.LIST:
            place, depth, node = (*place, None), depth - 1, node.regular().content
        else:
            break
    return None


def _route(node: Node, tree: Tree) -> list[Tree] | None:
    """Return the trees of a part's options, lists and leaf for one column; None for a union."""
    if any(one.is_union for one in walk(node)):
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
    """What the statistics say of the lists or items at one depth of a column, for each block."""

    has_none: Array
    #: Whether the block may have a list or an item that is not None.
    has_any: Array
    #: The bounds of the lists' lengths, or of the items' values.
    bounds: Bounds


class _Judge(ABC):
    """Computes the `Bounds` of terms from what some statistics say of their columns."""

    def __init__(self) -> None:
        self._spans: dict[int, Span] = {}

    @abstractmethod
    def _level_at(self, path: Path, depth: int) -> _Level | None:
        """Return what is known of a column at one depth, if anything."""

    def _level(self, term: Term, depth: int) -> _Level | None:
        return self._level_at(term.path, depth) if isinstance(term, Column) else None

    def span(self, term: Term) -> Span:
        """Return the least and the greatest integer that a term can give in any block."""
        if id(term) not in self._spans:
            # Clip the span to keep its numbers small. A clipped span is still outside int64.
            low, high = self._span(term)
            self._spans[id(term)] = max(low, -(2**64)), min(high, 2**64)
        return self._spans[id(term)]

    def _span(self, term: Term) -> Span:
        match term:
            case Integers():
                return integers.result_span(term.ufunc, list(map(self.span, term.operands)))
            case Item() | Masked() | Reduce(reduction=Reduction(picks=True)) if not term.type.order:
                return self.span(term.operands[0])
            case Choice() if term.type.is_integer:
                spans = [self.span(one) for one in term.operands[1:] if one.type.is_integer]
                return min(low for low, _ in spans), max(high for _, high in spans)
            case Reduce(operands=(items,)) if term.reduction.span and items.type.is_integer:
                lists = self._level(items, term.type.depth)
                lengths = _ends(lists.bounds if lists else _ANYTHING, (0, MAX_LENGTH))
                return term.reduction.span(self.span(items), lengths[1])
            case Column() | Length():
                return _ends(self.bounds(term), term.type.span)
        return term.type.span

    def bounds(self, term: Term) -> Bounds:
        match term:
            case Constant(value=None):
                return _NOTHING
            case Constant(value=value):
                value = np.array([value], KEY) if isinstance(value, bytes) else value
                return Bounds(YES & (value == value), YES & (value != value), value, value)
            case Column() if level := self._level(term, term.type.depth):
                return _as_read(level.bounds, term)
            case Length() if level := self._level(term.operands[0], term.type.depth):
                return level.bounds._replace(has_nan=NO)
            case Length(operands=(Masked() as masked,)) if masked.axis == term.type.depth:
                lists, mask = masked.operands
                whole = self.bounds(replace(term, operands=(lists,)))
                longest = MAX_LENGTH if whole.high is None else whole.high
                most = np.where(self.bounds(mask).may_be_true, longest, 0)
                return Bounds(whole.has_value, NO, np.zeros_like(most), most)
            case Choice() if term.type.kind is Kind.BOOLEAN:
                test, a, b = map(self.bounds, term.operands)
                return Bounds.of_truth(
                    (test.may_be_true & a.may_be_true) | b.may_be_true,
                    (test.may_be_true & a.may_be_false) | b.may_be_false,
                )
            case IsNone() if level := self._level(term.operands[0], term.type.depth):
                return Bounds.of_truth(level.has_none, level.has_any)
            case Item() | Masked() | Reduce(reduction=Reduction(picks=True)):
                return self.bounds(term.operands[0])
            case Reduce() if term.reduction.bounds:
                return term.reduction.bounds(term, self.bounds(term.operands[0])) or _ANYTHING
            case Logic():
                many = [self.bounds(one) for one in term.operands]
                true, false = many[0].may_be_true, many[0].may_be_false
                for one in many[1:]:
                    true = true & one.may_be_true if term.is_and else true | one.may_be_true
                    false = false | one.may_be_false if term.is_and else false & one.may_be_false
                return Bounds.of_truth(true, false)
            case IsIn():
                return _is_in(term, self.bounds(term.operands[0]))
            case HasKey():
                each = (self.bounds(one).may_be_true for one in term.by_column)
                return Bounds.of_truth(reduce(operator.and_, each, YES), YES)
            case Apply():
                return _apply(term, [self.bounds(one) for one in term.operands])
        return _ANYTHING


class _Part(_Judge):
    """Judges by the statistics in the document of one part."""

    def __init__(self, routes: Mapping[Path, list[Tree] | None], starts: Ints | None) -> None:
        """`starts` has the first row of each block. With None, the whole part is one block."""
        super().__init__()
        self._routes, self._starts = routes, starts

    def _ranged(self, tree: Tree) -> Ranged | None:
        """Return a tree's flags and ranges for each block, or None if it has no statistics."""
        if self._starts is not None and (stored := tree.blocks):
            at = self._starts // stored.rows
            flags, *ends = blocks.decoded(stored, tree.node)
            return Ranged(flags[at], *(None if one is None else one[at] for one in ends))
        summary = part_ranges.summary_of(tree)
        return None if summary is None else blocks.of_part(summary, tree.node)

    def _levels(self, route: list[Tree]) -> Iterator[_Level]:
        """Yield the statistics at each depth of a column, the outermost first."""
        has_none, has_any = NO, YES
        for tree in route:
            node, ranged = tree.node, self._ranged(tree)
            flags = np.full(1, HAS_VALUE | HAS_NONE | HAS_NAN) if ranged is None else ranged.flags
            if node.is_wrapper:
                has_none = has_none | (flags & HAS_NONE > 0)
                has_any = has_any & (flags & HAS_VALUE > 0)
                continue
            for size in node.inner_shape if isinstance(node, Leaf) else ():
                sizes = np.array([size])
                yield _Level(has_none, has_any, Bounds(has_any, NO, sizes, sizes))
                has_none = NO
            ends = () if ranged is None else ranged[1:]
            bounds = Bounds(
                has_any & (flags & HAS_VALUE > 0), has_any & (flags & HAS_NAN > 0), *ends
            )
            yield _Level(has_none, has_any, bounds)
            has_none = NO
        # The next depth holds records, or values that this part does not have.
        yield _Level(has_none, has_any, _NOTHING)

    def _level_at(self, path: Path, depth: int) -> _Level | None:
        if (route := self._routes[path]) is None:
            return None
        levels = list(self._levels(route))
        return levels[depth] if depth < len(levels) else _Level(NO, NO, _NOTHING)


class _Parts(_Judge):
    """Judges by the ranges in the manifest, with a block for each of several parts."""

    def __init__(self, levels: Mapping[tuple[Path, int], _Level | None]) -> None:
        super().__init__()
        self._levels = levels

    def _level_at(self, path: Path, depth: int) -> _Level | None:
        return self._levels.get((path, depth))


def _stated_level(items: Sequence[part_ranges.Item], node: Node) -> _Level | None:
    """Return the level for some parts' ranges of one dtype, which are read as `node`."""
    if not items:
        return None
    flags, low, high = part_ranges.decoded(items)
    bounds = Bounds(flags & HAS_VALUE > 0, flags & HAS_NAN > 0)
    if part_ranges.describes(low.dtype, node):
        bounds = bounds._replace(low=low, high=high)
    return _Level(flags & HAS_NONE > 0, bounds.has_value | bounds.has_nan, bounds)


def _ends(bounds: Bounds, otherwise: Span) -> Span:
    """Return the range of integers over all blocks, or `otherwise` if it is not known."""
    if bounds.low is None:
        return otherwise if bounds.has_value.any() else (0, 0)
    return int(bounds.low.min()), int(bounds.high.max())


def _as_read(stored: Bounds, column: Column) -> Bounds:
    """Convert a part's bounds to the column's dtype, which may be wider or in a finer unit."""
    found, unknown = column.type, stored._replace(low=None, high=None)
    if stored.low is None or not stored.has_value.any():
        # There is no range to convert. A part that has only None may not even have a dtype.
        return unknown
    if found.kind in TEXT:
        return stored
    if column.ranks_of or found.is_decimal:
        # Decimals and ordered categories have stored ranges in text order, which is not their own.
        return unknown
    with suppress(OverflowError):
        low, high = (end.astype(found.dtype) for end in stored[2:])
        if found.kind in TIMES and low.dtype != stored.low.dtype:
            pairs = zip((low, high), stored[2:], strict=True)
            if not all(times.judged(operator.eq, *pair).all() for pair in pairs):
                return unknown
        return stored._replace(low=low, high=high)
    return unknown


def _apply(term: Apply, many: list[Bounds]) -> Bounds:
    a, b = many[0], many[-1]
    if isinstance(term, Compare):
        return _compare(term, a, b)
    if term.bounds and (found := term.bounds(term, *many)):
        return found
    # Nothing is known of the result, except that it is None wherever an operand is.
    has_any = (a.has_value | a.has_nan) & (b.has_value | b.has_nan)
    return Bounds(has_any, has_any)


def _compare(term: Compare, a: Bounds, b: Bounds) -> Bounds:
    values = a.has_value & b.has_value
    nan = (a.has_nan & (b.has_value | b.has_nan)) | (b.has_nan & a.has_value)
    is_complex = any(one.type.dtype.kind == "c" for one in term.operands)
    if a.low is None or b.low is None or is_complex:
        less = equal = greater = values
    else:
        less = values & term.judge(operator.le, a.low, b.high)
        greater = values & term.judge(operator.ge, a.high, b.low)
        equal = less & greater
        # The statistics keep only the start of a string, so strings whose bounds are equal may
        # still differ. Only other kinds can use the strict tests.
        if term.operands[0].type.kind not in TEXT:
            less = values & term.judge(operator.lt, a.low, b.high)
            greater = values & term.judge(operator.gt, a.high, b.low)
    true, false = {
        "==": (equal, less | greater | nan),
        "!=": (less | greater | nan, equal),
        "<": (less, equal | greater | nan),
        "<=": (less | equal, greater | nan),
        ">": (greater, less | equal | nan),
        ">=": (greater | equal, less | nan),
    }[term.name]
    return Bounds.of_truth(true, false)


def _is_in(term: IsIn, a: Bounds) -> Bounds:
    keys, false = term.keys, NO if term.has_none else a.has_value | a.has_nan
    if not len(keys):
        return Bounds.of_truth(NO, false)
    if a.low is None or keys.dtype.kind == "c":
        return Bounds.of_truth(a.has_value, false)
    keys, ends = keys.astype(KEY) if term.operands[0].type.kind in TEXT else keys, a[2:]
    if keys.dtype.kind in "iu" and a.low.dtype != keys.dtype:
        ends = tuple(np.clip(end.astype(object), *exact_integers(keys.dtype)) for end in ends)
    low, high = (end.astype(keys.dtype) for end in ends)
    found = np.searchsorted(keys, low) < np.searchsorted(keys, high, "right")
    return Bounds.of_truth(a.has_value & found, false)
