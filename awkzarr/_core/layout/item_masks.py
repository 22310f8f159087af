"""Keeping only some items of some lists, by a mask. The items that go are never assembled.

A mask is a `FlatColumn` of booleans without None, whose lists have the lengths of the lists that it
cuts. Where a list of the mask is None, no item stays.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.layout import assembly, logical, ndarrays, splicing
from awkzarr._core.layout.flat_column import FlatColumn, picked
from awkzarr._core.layout.lists import OffsetList, Regular, StartStopList
from awkzarr._core.layout.masks import Masked, Wrapper
from awkzarr._core.layout.node import (
    Buffer,
    FormMapping,
    Kind,
    Node,
    Path,
    Piece,
    Plan,
    Tree,
    together,
)
from awkzarr._core.layout.parameters import COLLECTION, CUT
from awkzarr._core.layout.traversal import child_paths, with_children
from awkzarr._core.ranges import Array, Ranges

# From this average length on, a search for each list's end is quicker than counting every item.
_LONG_LISTS = 20


class ListPlace(NamedTuple):
    """One level of lists in a form. The tracks of `Jet.track.pt` are at `(("Jet", "track"), 1)`."""

    path: Path
    #: How many other lists lie around these lists.
    depth: int


class FoundLists(NamedTuple):
    """The lists at a place. In a union, several members may have lists at the same place."""

    place: ListPlace
    node: Node
    #: The type that would be broken if these lists lost items, such as "tensor"; else None.
    part_of: str | None


def lists_in(
    node: Node, path: Path = (), depth: int = 0, part_of: str | None = None
) -> Iterator[FoundLists]:
    """Yield every level of lists in a form, outer ones first. Strings are no lists."""
    if not (node := node.regular()).children:
        return
    part_of = part_of or _whole_type(node)
    if _is_list(node):
        yield FoundLists(ListPlace(path, depth), node, part_of)
    for child, below in zip(node.children, child_paths(node, path), strict=True):
        yield from lists_in(child, below, depth + _is_list(node), part_of)


def _is_list(node: Node) -> bool:
    return node.kind is Kind.LIST and not node.is_wrapper


def _whole_type(node: Node) -> str | None:
    """Return the name of a node's type, if that type depends on the lists below the node."""
    if node.is_categorical or ndarrays.is_named(node):
        return "category" if node.is_categorical else "ndarray"
    kinds = logical.all_of(node.parameters) if node.parameters else ()
    whole = (one for one in kinds if one.needs_field(()) and not isinstance(one, logical.Map))
    return next(map(str, whole), None)


def _leads_to(place: ListPlace, path: Path, depth: int) -> bool:
    """Whether the lists at a place may be the node at `path` and `depth`, or lie below it."""
    return place.depth >= depth and place.path[: len(path)] == path


def cut_form(node: Node, places: Collection[ListPlace], path: Path = (), depth: int = 0) -> Node:
    """Return the form after a cut of the lists at some places, which then vary in length."""
    if not any(_leads_to(one, path, depth) for one in places):
        return node
    if isinstance(node := node.regular(), Regular) and _is_list(node) and (path, depth) in places:
        node = OffsetList(children=node.children, parameters=node.parameters)
    if _is_list(node) and (path, depth) in places and COLLECTION in node.content.parameters:
        marked = node.content.replace(parameters=node.content.parameters | {CUT: True})
        node = with_children(node, [marked])
    below = zip(node.children, child_paths(node, path), strict=True)
    depth += _is_list(node)
    return with_children(node, [cut_form(child, places, own, depth) for child, own in below])


class Mask(NamedTuple):
    """A mask on its way down a form, to the lists that it cuts."""

    place: ListPlace
    keep: FlatColumn
    #: Returns the error for a list that does not fit the mask, given its length and the mask's.
    misfit: Callable[[ListPlace, int, int], Exception]
    #: For each row of the node that has been reached, the number of the mask's list or item, or
    #: -1 if the mask has none. None stands for 0, 1, 2 and so on.
    at: Array | None = None

    def numbers(self, count: int) -> Array:
        return np.arange(count) if self.at is None else self.at

    def inside(self, offsets: Array, depth: int) -> "Mask":
        """Return the mask for the items of some lists, whose offsets start at 0."""
        own, present = self.keep.levels[depth]
        if self.at is None and np.array_equal(own, offsets):
            return self
        at, counts = self.numbers(len(offsets) - 1), np.diff(offsets)
        is_paired = at >= 0 if present is None else (at >= 0) & picked(present, at)
        expected = picked(np.diff(own), at)
        if len(wrong := np.flatnonzero(is_paired & (counts != expected))):
            raise self.misfit(self.place, counts[wrong[0]], expected[wrong[0]])
        items = np.arange(offsets[-1]) + np.repeat(picked(own, at) - offsets[:-1], counts)
        return self._replace(at=np.where(np.repeat(is_paired, counts), items, -1))

    def kept(self) -> Array:
        """Return a boolean for each item of the lists that the mask cuts, once it is `inside`."""
        data = self.keep.data
        return data if self.at is None else picked(data, self.at) & (self.at >= 0)


class _Unread(Tree):
    """The rows of some pieces, end to end. They are read only if `assemble` comes to them."""

    __slots__ = ("_pieces",)

    is_spliced = True

    def __init__(self, node: Node, pieces: list[Piece]) -> None:
        super().__init__(node, sum([piece.rows.count for piece in pieces]))
        self._pieces = pieces

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        return rows_of(node, self._pieces, rows)


def rows_of(node: Node, pieces: list[Piece], rows: Ranges) -> Plan[list[Piece]]:
    """Find some of the rows of several pieces, counted end to end, for a read in a form."""
    if rows.span == (0, sum([piece.rows.count for piece in pieces])):
        return pieces
    if rows.ordered:
        return splicing.picked(pieces, rows)
    return (yield from splicing.in_order(node, pieces, rows))


def masked(
    node: Node, pieces: list[Piece], masks: Sequence[Mask], path: Path = (), depth: int = 0
) -> Plan[Tree]:
    """Return the pieces' rows with their lists cut, as a tree for `assemble` to read.

    `node` is a `cut_form`, which may be pruned. Only the way to the cut lists is read here.
    """
    masks = [one for one in masks if _leads_to(one.place, path, depth)]
    if not (masks and node.children):
        return _Unread(node, pieces)
    # Rows that share content may keep different items of it, so each row needs its own copy.
    is_shared = bool(node.roles) and not isinstance(node, OffsetList | Masked)
    buffers, below = yield from assembly.step(node, [x._replace(spread=is_shared) for x in pieces])
    below = [[one._replace(spread=False) for one in some] for some in below]
    length = sum([piece.rows.count for piece in pieces])
    if _is_list(node):
        if isinstance(node, Regular):
            offsets = np.arange(length + 1) * node.size
        else:
            offsets = buffers[0] if len(buffers) == 1 else np.append(0, buffers[1])
        own = [one.inside(offsets, depth) for one in masks if one.place == (path, depth)]
        masks = [one.inside(offsets, depth) for one in masks if one.place.depth > depth]
        if own:
            keep = np.logical_and.reduce([one.kept() for one in own]) if own[1:] else own[0].kept()
            offsets, below[0] = _kept(offsets, below[0], keep)
            buffers = [offsets[:-1], offsets[1:]] if isinstance(node, StartStopList) else [offsets]
            masks = [one._replace(at=one.numbers(len(keep))[keep]) for one in masks]
        each, depth = [masks], depth + 1
    else:
        each = _for_children(node, buffers, length, masks)
    paths = child_paths(node, path)
    children = yield from together(
        map(masked, node.children, below, each, paths, [depth] * len(paths))
    )
    return Tree(node, length, buffers, children)


def _kept(offsets: Array, items: list[Piece], keep: Array) -> tuple[Array, list[Piece]]:
    """Return the offsets and the items of some lists, once only the items in `keep` are left."""
    ranks, found, first = np.flatnonzero(keep), [], 0
    for piece in items:
        start, stop = ranks.searchsorted([first, first + piece.rows.count])
        own = Ranges.at(ranks[start:stop]).shifted(-first)
        found.append(piece.into(piece.tree, piece.rows.pick(own)))
        first += piece.rows.count
    if len(keep) > _LONG_LISTS * len(offsets):
        return ranks.searchsorted(offsets).astype(offsets.dtype, copy=False), found
    before = np.zeros(len(keep) + 1, np.int32 if len(keep) < 2**31 else np.int64)
    keep.cumsum(dtype=before.dtype, out=before[1:])
    return before.take(offsets).astype(offsets.dtype, copy=False), found


def _for_children(
    node: Node, buffers: Sequence[Buffer], length: int, masks: list[Mask]
) -> list[list[Mask]]:
    """Return the masks for each child of a node that is no list, given the node's new buffers."""
    if node.is_union:
        members = [np.asarray(buffers[0]) == tag for tag in range(len(node.children))]
        return [[x._replace(at=x.numbers(length)[rows]) for x in masks] for rows in members]
    if isinstance(node, Masked):
        present = assembly.run(node.present(Tree(node, length, buffers).all()))
        if not present.all():
            return [[x._replace(at=np.where(present, x.numbers(length), -1)) for x in masks]]
    elif isinstance(node, Wrapper) and not (present := np.asarray(buffers[0]) >= 0).all():
        return [[x._replace(at=x.numbers(length)[present]) for x in masks]]
    return [masks] * len(node.children)
