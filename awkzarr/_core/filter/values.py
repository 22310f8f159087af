"""The values of a term for some rows, as flat NumPy arrays whatever the stored layout is."""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.filter import arithmetic
from awkzarr._core.filter.comparisons import with_floats
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.references import Member
from awkzarr._core.filter.terms import TEXT, Column, Type
from awkzarr._core.layout import logical
from awkzarr._core.layout.assembly import run
from awkzarr._core.layout.lists import lists_of
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import DType, Kind, Node, Path, Piece, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

#: Which things are not None; None itself stands for all of them.
Present = Array | None


class Level(NamedTuple):
    """One level of lists, end to end. A list that is None has no items."""

    offsets: Ints
    present: Present


class Values(NamedTuple):
    #: The outermost first.
    levels: tuple[Level, ...]
    #: The innermost items. Where one is None, anything of the dtype stands in for it.
    data: Array
    present: Present


class LengthsDiffer(Exception):
    def __init__(self, a: int, b: int) -> None:
        self.lengths = a, b


def both(a: Present, b: Present) -> Present:
    return a if b is None or a is b else b if a is None else a & b


def picked(array: Array, at: Array) -> Array:
    """`array[at]`, with anything where `at` is negative."""
    return array.take(at, mode="clip") if len(array) else blank(len(at), array.dtype)


def blank(count: int, dtype: DType) -> Array:
    return np.full(count, b"", object) if dtype.kind == "O" else np.zeros(count, dtype)


def blank_items(count: int, items: Type) -> Array:
    return blank(count, arithmetic.INT64 if items.is_decimal else items.dtype)


def taken(values: Values, depth: int, at: Array) -> Values:
    """The things that lie `depth` lists deep, by their numbers. A negative number gives None."""
    levels = []
    for offsets, present in values.levels[depth:]:
        found = at >= 0 if present is None else (at >= 0) & picked(present, at)
        starts, counts = picked(offsets[:-1], at), picked(np.diff(offsets), at) * found
        levels.append(Level(offsets_from(counts), found))
        at = Ranges.of(starts, starts + counts).indices
    present = both(at >= 0, None if values.present is None else picked(values.present, at))
    return Values(tuple(levels), picked(values.data, at), present)


def _only_lists(values: Values, depth: int, present: Present) -> Values:
    """With None in place of some of the lists that lie `depth` lists deep."""
    if present is None or present is values.levels[depth].present:
        return values
    inner = taken(values, depth, np.where(present, np.arange(len(present)), -1))
    return inner._replace(levels=values.levels[:depth] + inner.levels)


def aligned(many: Sequence[Values]) -> list[Values]:
    """The same values, all in the same lists. One from outside a list is repeated for its items."""
    many = list(many)
    for depth in range(max(len(one.levels) for one in many)):
        deep = [i for i, one in enumerate(many) if len(one.levels) > depth]
        present = None
        for i in deep:
            present = both(present, many[i].levels[depth].present)
        for i in deep:
            many[i] = _only_lists(many[i], depth, present)
        level = many[deep[0]].levels[depth]
        counts = np.diff(level.offsets)
        for i, one in enumerate(many):
            if i not in deep:
                repeated = None if one.present is None else np.repeat(one.present, counts)
                many[i] = Values((*one.levels, level), np.repeat(one.data, counts), repeated)
            elif (offsets := one.levels[depth].offsets) is not level.offsets and len(
                wrong := np.flatnonzero(np.diff(offsets) != counts)
            ):
                raise LengthsDiffer(counts[wrong[0]], np.diff(offsets)[wrong[0]])
    return many


class Origin(NamedTuple):
    """A tree that supplies some of a column's items. A union makes several for one column."""

    tree: Tree
    #: The fields that are still to be entered.
    path: Path
    #: For each item, its row in the tree, or -1. None stands for the tree's first rows, in order.
    at: Array | None
    #: The option or categorical whose content the tree is.
    wrapper: Node | None = None

    @property
    def member(self) -> Member:
        return Member(self.tree.node, self.wrapper)


def _reached(origin: Origin, count: int) -> Iterator[Origin]:
    """Follows options, unions and fields, up to a list or to the end of the path."""
    tree, path, at, _ = origin
    node = tree.node

    def own(buffer: Array) -> Array:
        return buffer[:count] if at is None else np.where(at < 0, -1, picked(buffer, at))

    if isinstance(node, Wrapper):
        index = run(node.positions(tree.all())).astype(np.int64, copy=False)
        yield from _reached(Origin(tree.child(0), path, own(index), node), count)
    elif node.is_union:
        tags, index = (own(np.asarray(buffer, np.int64)) for buffer in tree.buffers)
        for tag, member in enumerate(tree.children):
            yield from _reached(Origin(member, path, np.where(tags == tag, index, -1)), count)
    elif path and isinstance(node, Record):
        if path[0] in node.names:
            yield from _reached(Origin(tree.child(node.names.index(path[0])), path[1:], at), count)
    elif not path or node.kind is Kind.LIST:
        yield origin


def _present(origins: Sequence[Origin], count: int) -> Present:
    present = np.zeros(count, bool)
    for origin in origins:
        if origin.at is None:
            return None
        present |= origin.at >= 0
    return present


def _bounds(origin: Origin, count: int) -> tuple[Ints, Ints, Tree, Ranges]:
    """Where each item's list starts and stops among some rows of the lists' content."""
    tree = origin.tree
    rows = tree.all().rows if origin.at is not None else Ranges.between(0, count)
    offsets, (content, items, _) = run(lists_of(Piece(tree, rows)))
    offsets = offsets.astype(np.int64, copy=False) - int(offsets[0])
    if origin.at is None:
        return offsets[:-1], offsets[1:], content, items
    starts = picked(offsets[:-1], origin.at)
    return starts, np.where(origin.at < 0, starts, picked(offsets[1:], origin.at)), content, items


def _is_list(origin: Origin) -> bool:
    return origin.tree.node.kind is Kind.LIST


def _alone(origin: Origin, count: int) -> tuple[Ints, Ints, Tree, Ranges]:
    """As `_bounds`, for items that each count as a list of one."""
    at = np.arange(count) if origin.at is None else origin.at
    starts = np.maximum(at, 0)
    return starts, starts + (at >= 0), origin.tree, origin.tree.all().rows


def _enter(origins: Sequence[Origin], count: int) -> tuple[Level, list[Origin]]:
    """One level of lists, and the origins of their items."""
    bounds = [(_bounds if _is_list(one) else _alone)(one, count) for one in origins]
    counts = sum((stops - starts for starts, stops, _, _ in bounds), np.zeros(count, np.int64))
    level, inner = Level(offsets_from(counts), _present(origins, count)), []
    for origin, (starts, stops, content, items) in zip(origins, bounds, strict=True):
        is_whole = origin.at is None and _is_list(origin)
        rows = items if is_whole else items.pick(Ranges.of(starts, stops))
        at: Array | None = None
        if rows.span != (0, level.offsets[-1]) or not rows.count:
            at = np.full(level.offsets[-1], -1)
            at[np.repeat(stops > starts, counts)] = rows.indices
        inner.append(Origin(content, origin.path, at, None if _is_list(origin) else origin.wrapper))
    return level, inner


def _strings(origin: Origin, count: int, decimal: logical.Decimal | None) -> Array:
    """As `bytes`, or as a decimal's integers. Each is made once, however many items it serves."""
    tree, path, at, _ = origin
    used, places = (None, None) if at is None else np.unique(at, return_inverse=True)
    starts, stops, content, items = _bounds(Origin(tree, path, used), count)
    buffer = items.take(np.asarray(content.buffers[0]))
    if decimal is None:
        data, ends = buffer.tobytes(), zip(starts.tolist(), stops.tolist(), strict=True)
        made = np.fromiter((data[start:stop] for start, stop in ends), object, len(starts))
    else:
        # The places of None come first, and have no text.
        skipped = 0 if used is None else int(np.searchsorted(used, 0))
        made = decimal.scaled(buffer, starts[skipped:], stops[skipped:])
        made = np.concatenate([np.zeros(skipped, made.dtype), made])
    return made if places is None else made[places]


def _items(origin: Origin, column: Column, count: int) -> Array:
    """What one origin has for each item, held as the column's type says."""
    wanted, decimal = column.type, origin.member.decimal
    if column.ranks_of:
        assert origin.at is not None
        return origin.at
    if wanted.kind in TEXT or decimal:
        with refusing(column.piece):
            items = _strings(origin, count, decimal)
    else:
        items = np.asarray(origin.tree.buffers[0])
        items = items[:count] if origin.at is None else picked(items, origin.at)
    if wanted.is_decimal:
        shift = arithmetic.scale_of(wanted) - (decimal.scale if decimal else 0)
        return np.asarray(arithmetic.times(arithmetic.narrowed(items), 10**shift))
    if items.dtype.kind in "iu" and wanted.dtype.kind in "fc":
        used = items if origin.at is None else items[origin.at >= 0]
        if not with_floats(operator.eq, used, used.astype(wanted.dtype)).all():
            raise Refusal(
                "this union has floats, and integers that a float cannot hold. Pass a function",
                column.piece,
            )
    return items if wanted.is_wide else items.astype(wanted.dtype, copy=False)


def origins_of(column: Column, tree: Tree) -> tuple[tuple[Level, ...], list[Origin], int]:
    """A column's lists, the trees that supply what is in them, and the number of those things."""
    origins, levels, count = [Origin(tree, column.path, None)], list[Level](), tree.length
    while True:
        origins = [one for origin in origins for one in _reached(origin, count)]
        if len(levels) == column.type.depth:
            return tuple(levels), origins, count
        may_be_alone = column.shallowest is not None and column.shallowest <= len(levels)
        origins = [
            one
            for one in origins
            if _is_list(one) or (may_be_alone and one.member.kind is column.kind)
        ]
        level, origins = _enter(origins, count)
        levels.append(level)
        count = int(level.offsets[-1])


def of_column(column: Column, tree: Tree) -> Values:
    """From a tree in memory that has the column."""
    levels, origins, count = origins_of(column, tree)
    if not column.has_values:
        return Values(levels, np.broadcast_to(False, count), _present(origins, count))
    origins = [one for one in origins if one.member.kind is column.kind]
    many = [_items(origin, column, count) for origin in origins]
    if len(many) > 1 and (column.type.is_wide or column.type.is_decimal):
        dtype = arithmetic.holding(list(map(arithmetic.span_of, many)))
        many = [one.astype(dtype) for one in many]
    data = many[0] if many else blank_items(count, column.type)
    for origin, items in zip(origins[1:], many[1:], strict=True):
        data = items if origin.at is None else np.where(origin.at < 0, data, items)
    return Values(levels, data, _present(origins, count))
