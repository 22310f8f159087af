"""Lists of one inner shape, read as the "awkzarr.ndarray" records that hold arrays of any shape.

A column of `var * 5 * float32` becomes such records when it is given an array of the shape (2, 7).
Its parts are not written again. `fields_of` presents their lists as the fields `shape` and `data`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, Lists, Regular, lists_of
from awkzarr._core.layout.node import (
    MAX_LENGTH,
    FormMapping,
    Kind,
    Node,
    Path,
    Piece,
    Plan,
    T,
    Tree,
)
from awkzarr._core.layout.node_statistics import MOST_AXES, ShapeRange, Summary, of_equal_lengths
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Ranges

NAME = "awkzarr.ndarray"
FIELDS = SHAPE, DATA = "shape", "data"
#: The form of the items of `shape`.
LENGTHS = Leaf(primitive="int64")


def is_named(node: Node) -> bool:
    """Whether a node has the record name "awkzarr.ndarray", whatever its fields are."""
    return bool(node.parameters.get("__record__") == NAME)


class Axes(NamedTuple):
    """Nested lists in which only the outermost may vary in length, so that a row is an ndarray."""

    #: The node of each level, outermost first.
    lists: tuple[Node, ...]
    #: The sizes of all levels but the first.
    inner: tuple[int, ...]
    items: Node


def axes_of(node: Node) -> Axes | None:
    """Return the axes of a form whose rows are ndarrays, such as `var * 3 * float64`.

    The result is None for any other form, such as strings, or lists of lists of varying length.
    """
    node = node.regular()
    if not (isinstance(node, List) and node.kind is Kind.LIST):
        return None
    lists, inner, items = [node], list[int](), node.content.regular()
    while isinstance(items, Regular) and items.kind is Kind.LIST:
        lists.append(items)
        inner.append(items.size)
        items = items.content.regular()
    if items.kind in (Kind.LIST, Kind.UNION) or math.prod(n or 1 for n in inner) > MAX_LENGTH:
        return None
    return Axes(tuple(lists), tuple(inner), items)


class _Flat(List, frozen=True, kw_only=True):
    """A node that presents nested lists as the flat field `data`. It is never stored or built."""

    #: The product of the inner sizes: 15 for lists of the type `var * 5 * 3 * float32`.
    unit: int

    def describe(self) -> dict[str, Any]:
        return {}

    def lists(self, piece: Piece) -> Plan[Lists]:
        tree = piece.tree
        assert isinstance(tree, _FlatTree)
        offsets, steps = yield from lists_of(piece.into(tree.source))
        offsets = (offsets.astype(np.int64) - int(offsets[0])) * self.unit
        return Lists(offsets, piece.into(tree.child(0), steps.rows.scaled(self.unit)))


class _FlatTree(Tree):
    __slots__ = ("source",)

    def __init__(self, source: Tree, unit: int, items: Tree) -> None:
        node, summary = _Flat(unit=unit, children=(items.node,)), _first_axis(source)
        super().__init__(node, source.length, (), [items], summary and _scaled(summary, unit))
        self.source = source


class LengthsTree(Tree):
    """The numbers in the field `shape`, computed from the lists' offsets when they are read."""

    __slots__ = ("_inner", "_source")

    is_spliced = True

    def __init__(self, source: Tree, inner: tuple[int, ...]) -> None:
        self._source, self._inner, rank = source, inner, len(inner) + 1
        summary = _first_axis(source)
        if summary is not None and summary.range is not None:
            ends = (*summary.range, *inner)
            summary = Summary(summary.count * rank, min=str(min(ends)), max=str(max(ends)))
        super().__init__(LENGTHS, source.length * rank, [np.empty(0, np.int64)], (), summary)

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        rank = len(self._inner) + 1
        arrays = rows.groups(rank)
        offsets, _ = yield from lists_of(Piece(self._source, arrays))
        table = np.empty((arrays.count, rank), np.int64)
        table[:, 0], table[:, 1:] = np.diff(offsets), self._inner
        found = Tree(LENGTHS, table.size, [table.reshape(-1)])
        return [Piece(found, rows.within(arrays.scaled(rank)))]


def _axes(tree: Tree) -> Axes:
    axes = axes_of(tree.node)
    assert axes is not None, "`Record.admits` takes no other lists"
    return axes


def fields_of(tree: Tree) -> Sequence[Tree]:
    """Return the trees of the fields `shape` and `data`, for a tree of lists that have `Axes`."""
    axes, items = _axes(tree), tree
    for _ in axes.lists:
        items = items.node.regular_tree(items).child(0)
    shapes = Regular(size=len(axes.lists), children=(LENGTHS,))
    shape, unit = (
        Tree(shapes, tree.length, (), [LengthsTree(tree, axes.inner)]),
        math.prod(axes.inner),
    )
    if isinstance(first := axes.lists[0], Regular):
        flat = Regular(size=first.size * unit, children=(items.node,))
        return shape, Tree(flat, tree.length, (), [items])
    return shape, _FlatTree(tree, unit, items)


def _first_axis(tree: Tree) -> Summary | None:
    """Return the statistics of the lengths of a tree's outermost lists."""
    node = tree.node.regular()
    return of_equal_lengths(tree.length, node.size) if isinstance(node, Regular) else tree.summary


def _scaled(lengths: Summary, unit: int) -> Summary:
    """Return the statistics of lists that are each `unit` times as long as those of `lengths`."""
    if lengths.range is None:
        return lengths
    low, high = (int(end) * unit for end in lengths.range)
    if low == high:
        return of_equal_lengths(lengths.count, low)
    if not lengths.shift:
        counts = enumerate(lengths.bins)
        return sum((of_equal_lengths(count, n * unit) for n, count in counts), Summary())
    # Bins are a power of two wide, so the histogram survives only if `unit` is a power of two.
    bins = lengths.bins if unit.bit_count() == 1 else ()
    shift, total = lengths.shift + unit.bit_length() - 1, lengths.total * unit
    return replace(lengths, min=str(low), max=str(high), total=total, shift=shift, bins=bins)


def shape_ranges(tree: Tree) -> tuple[ShapeRange, ...] | None:
    """Return the value of `Summary.shapes` for a tree of lists that have `Axes`."""
    inner, lengths = _axes(tree).inner, _first_axis(tree)
    if lengths is None or len(inner) >= MOST_AXES:
        return None
    if lengths.range is None:
        return ()
    low, high = map(int, lengths.range)
    return (((low, *inner), (high, *inner)),)


def with_paths_in(node: Node, by_column: dict[Path, T]) -> dict[Path, T]:
    """Return settings by column, such as fill values, with paths that suit the form `node`.

    Where the lists of a column "x" have become ndarray records, its setting moves to "x.data".
    """
    if not (by_column and any(map(is_named, walk(node)))):
        return by_column
    return {_path_in(node, path): value for path, value in by_column.items()}


def _path_in(node: Node, path: Path) -> Path:
    while node.children and not (node.is_union or node.labels[0] is not None):
        node = node.content
    if is_named(node) and (not path or path[0] not in node.labels):
        return (DATA, *path)
    below = node.named(path[0]) if path and not node.is_union else ()
    return (path[0], *_path_in(below[0], path[1:])) if below else path
