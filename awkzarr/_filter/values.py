"""The values of a term for some rows, as flat NumPy arrays whatever the stored layout is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._filter import decimals
from awkzarr._filter.terms import TEXT, Column
from awkzarr._nodes.base import DType, Kind, Path, Piece, Tree
from awkzarr._nodes.lists import lists_of
from awkzarr._nodes.masks import Wrapper
from awkzarr._nodes.plan import run
from awkzarr._nodes.records import Record
from awkzarr._ranges import Array, Ints, Ranges, offsets_from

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


def _picked(array: Array, at: Array) -> Array:
    """`array[at]`, with anything where `at` is negative."""
    return array.take(at, mode="clip") if len(array) else blank(len(at), array.dtype)


def blank(count: int, dtype: DType) -> Array:
    return np.full(count, b"", object) if dtype.kind == "O" else np.zeros(count, dtype)


def taken(values: Values, depth: int, at: Array) -> Values:
    """The things that lie `depth` lists deep, by their numbers. A negative number gives None."""
    levels = []
    for offsets, present in values.levels[depth:]:
        found = at >= 0 if present is None else (at >= 0) & _picked(present, at)
        starts, counts = _picked(offsets[:-1], at), _picked(np.diff(offsets), at) * found
        levels.append(Level(offsets_from(counts), found))
        at = Ranges.of(starts, starts + counts).indices
    present = both(at >= 0, None if values.present is None else _picked(values.present, at))
    return Values(tuple(levels), _picked(values.data, at), present)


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


class _Origin(NamedTuple):
    """A tree that supplies some of a column's items. A union makes several for one column."""

    tree: Tree
    #: The fields that are still to be entered.
    path: Path
    #: For each item, its row in the tree, or -1. None stands for the tree's first rows, in order.
    at: Array | None


def _reached(origin: _Origin, count: int) -> Iterator[_Origin]:
    """Follows options, unions and fields, up to a list or to the end of the path."""
    tree, path, at = origin
    node = tree.node

    def own(buffer: Array) -> Array:
        return buffer[:count] if at is None else np.where(at < 0, -1, _picked(buffer, at))

    if isinstance(node, Wrapper):
        index = run(node.positions(tree.all())).astype(np.int64, copy=False)
        yield from _reached(_Origin(tree.child(0), path, own(index)), count)
    elif node.is_union:
        tags, index = (own(np.asarray(buffer, np.int64)) for buffer in tree.buffers)
        for tag, member in enumerate(tree.children):
            yield from _reached(_Origin(member, path, np.where(tags == tag, index, -1)), count)
    elif path and isinstance(node, Record):
        if path[0] in node.names:
            yield from _reached(_Origin(tree.child(node.names.index(path[0])), path[1:], at), count)
    elif not path or node.kind is Kind.LIST:
        yield origin


def _present(origins: Sequence[_Origin], count: int) -> Present:
    present = np.zeros(count, bool)
    for origin in origins:
        if origin.at is None:
            return None
        present |= origin.at >= 0
    return present


def _bounds(origin: _Origin, count: int) -> tuple[Ints, Ints, Tree, Ranges]:
    """Where each item's list starts and stops among some rows of the lists' content."""
    tree = origin.tree
    rows = tree.all().rows if origin.at is not None else Ranges.between(0, count)
    offsets, (content, items, _) = run(lists_of(Piece(tree, rows)))
    offsets = offsets.astype(np.int64, copy=False) - int(offsets[0])
    if origin.at is None:
        return offsets[:-1], offsets[1:], content, items
    starts = _picked(offsets[:-1], origin.at)
    return starts, np.where(origin.at < 0, starts, _picked(offsets[1:], origin.at)), content, items


def _enter(origins: Sequence[_Origin], count: int) -> tuple[Level, list[_Origin]]:
    """One level of lists, and the origins of their items."""
    bounds = [_bounds(origin, count) for origin in origins]
    counts = sum((stops - starts for starts, stops, _, _ in bounds), np.zeros(count, np.int64))
    level, inner = Level(offsets_from(counts), _present(origins, count)), []
    for origin, (starts, stops, content, items) in zip(origins, bounds, strict=True):
        rows = items if origin.at is None else items.pick(Ranges.of(starts, stops))
        at: Array | None = None
        if rows.span != (0, level.offsets[-1]) or not rows.count:
            at = np.full(level.offsets[-1], -1)
            at[np.repeat(stops > starts, counts)] = rows.indices
        inner.append(_Origin(content, origin.path, at))
    return level, inner


def _strings(origin: _Origin, count: int) -> Array:
    """As `bytes`. Each stored string is made once, however many items it serves."""
    tree, path, at = origin
    used, places = (None, None) if at is None else np.unique(at, return_inverse=True)
    starts, stops, content, items = _bounds(_Origin(tree, path, used), count)
    data = items.take(np.asarray(content.buffers[0])).tobytes()
    made = (data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))
    strings = np.fromiter(made, object, len(starts))
    return strings if places is None else strings[places]


def of_column(column: Column, tree: Tree) -> Values:
    """From a tree in memory that has the column."""
    origins, levels, count = [_Origin(tree, column.path, None)], list[Level](), tree.length
    while True:
        origins = [one for origin in origins for one in _reached(origin, count)]
        if len(levels) == column.type.depth:
            break
        level, origins = _enter([one for one in origins if one.tree.node.kind is Kind.LIST], count)
        levels.append(level)
        count = int(level.offsets[-1])
    if not column.has_values:
        return Values(tuple(levels), np.broadcast_to(False, count), _present(origins, count))
    origins = [one for one in origins if decimals.kind_of(one.tree.node) is column.type.kind]
    data = None
    for origin in origins:
        if column.type.kind in TEXT:
            items = _strings(origin, count)
        elif decimals.is_decimal(origin.tree.node):
            items = _strings(origin, count)
            items = items if origin.at is None else np.where(origin.at < 0, b"0", items)
            items = decimals.as_floats(items, column.piece)
        else:
            items = np.asarray(origin.tree.buffers[0])
            items = items[:count] if origin.at is None else _picked(items, origin.at)
        items = items.astype(column.type.dtype, copy=False)
        data = items if data is None or origin.at is None else np.where(origin.at < 0, data, items)
    data = blank(count, column.type.dtype) if data is None else data
    return Values(tuple(levels), data, _present(origins, count))
