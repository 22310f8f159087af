"""The nodes of lists and strings: ListOffsetArray, ListArray and RegularArray."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.layout.node import (
    INDEX_TYPES,
    MAX_LENGTH,
    DType,
    Gather,
    Kind,
    Layout,
    Length,
    Node,
    Piece,
    Plan,
    Step,
    Tree,
    choice,
    in_memory,
    index_for,
    index_name,
    invalid,
    length_arguments,
    together,
)
from awkzarr._core.ranges import Array, Ranges, offsets_from, slices


class Lists(NamedTuple):
    """Some lists as offsets and items, whichever node they came from."""

    #: The differences of these offsets are the lists' lengths. The first offset need not be 0.
    offsets: Array
    #: The items of the lists, list after list.
    items: Piece


def lists_of(piece: Piece) -> Plan[Lists]:
    """Read the offsets of a piece of lists or of an nD leaf, and find the lists' items."""
    if isinstance(node := piece.tree.node, List):
        return node.lists(piece)
    tree = node.regular_tree(piece.tree)
    assert isinstance(tree.node, List)
    return tree.node.lists(piece.into(tree))


class List(Node, frozen=True, kw_only=True):
    """The base of the nodes that hold lists or strings."""

    @property
    def kind(self) -> Kind:
        name = self.parameters.get("__array__")
        return Kind(name) if name in ("string", "bytestring") else Kind.LIST

    def array_names(self) -> tuple[str, ...]:
        inner = self.content.parameters.get("__array__")
        return ("string",) if inner == "char" else ("bytestring",) if inner == "byte" else ()

    def admits(self, other: Node) -> bool:
        return isinstance(other.regular(), List) and other.kind is self.kind

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        return [(0, tree.node.regular_tree(tree).child(0))]

    def lists(self, piece: Piece) -> Plan[Lists]:
        """Read the offsets of a piece of this form, and find the lists' items."""
        raise NotImplementedError

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        return [(yield from self.lists(piece)).items.rows]


class _Variable(List, frozen=True, kw_only=True):
    """The base of the lists whose lengths vary, and so are kept in buffers."""

    index: str = "i64"

    def dtypes(self) -> Sequence[DType]:
        return (INDEX_TYPES[self.index],) * len(self.roles)

    def widened(self, child_length: int) -> Node:
        return self.replace(index=index_for(self.index, child_length))

    def _joined_offsets(self, pieces: list[Piece]) -> Plan[tuple[Array, list[Piece]]]:
        """Make offsets from 0 for the lists of all the pieces, and find the lists' items."""
        found = yield from together(map(lists_of, pieces))
        items = [one.items for one in found]
        return _joined([(offsets, some.rows) for offsets, some in found], self.index), items


def _joined(lists: list[tuple[Array, Ranges]], index: str) -> Array:
    """Return offsets from 0 for several runs of lists, each given by its offsets and its items."""
    dtype = INDEX_TYPES[index_for(index, sum([items.count for _, items in lists]))]
    if len(lists) == 1:
        first = (offsets := lists[0][0])[0]
        only: Array = offsets - first if first else offsets
        return only.astype(dtype, copy=False)
    joined = np.empty(sum([len(offsets) - 1 for offsets, _ in lists]) + 1, dtype)
    joined[0], row, item = 0, 1, 0
    for offsets, items in lists:
        out = joined[row : row + len(offsets) - 1]
        np.add(offsets[1:], np.int64(item - offsets.item(0)), out=out, casting="unsafe")
        row, item = row + len(out), item + items.count
    return joined


class OffsetList(_Variable, frozen=True, kw_only=True):
    """A ListOffsetArray."""

    roles = ("offsets",)

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        return cls(index=choice(form, "offsets", INDEX_TYPES), **common)

    def describe(self) -> dict[str, Any]:
        return {"class": "ListOffsetArray", "offsets": self.index}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        offsets = in_memory(layout.offsets)
        node = cls(index=index_name(offsets))
        return node.around(layout, len(offsets) - 1, [offsets], [below(layout.content)])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.ListOffsetArray(
            ak.index.Index(buffers[0]), children[0], parameters=self.own_parameters()
        )

    def sizes(self, length: int) -> Sequence[int]:
        return (length + 1,)

    def check(self, tree: Tree, buffers: Sequence[Array]) -> None:
        (offsets,) = buffers
        first, last = offsets.item(0), offsets.item(-1)
        if first > last or (len(offsets) > 2 and _decreases(offsets)):
            raise invalid(tree.buffers[0], "offsets that decrease")
        # If all the lists are empty, awkward itself may leave offsets such as [30, 30] on no
        # content.
        if first != last and (first < 0 or last > tree.child(0).length):
            raise invalid(tree.buffers[0], "offsets outside the content")

    def lists(self, piece: Piece) -> Plan[Lists]:
        rows, content = piece.rows, piece.tree.child(0)
        if not rows.count:
            return Lists(np.zeros(1, np.int64), piece.into(content))
        if piece.is_scattered_in_memory:
            own = np.asarray(piece.tree.buffers[0])
            key = "scattered", id(own), content.length
            if found := rows.memo(key, lambda: (own, _scattered(own, rows, content.length)))[1]:
                return Lists(found[0], Piece(content, found[1], piece.spread))
        (offsets,) = yield [piece.gather(0, rows.cover().offset_positions())]
        # Fields with equal offsets get the same array from a read, so call `_rebased` only once.
        _, (offsets, items) = rows.memo(
            ("lists", id(offsets), content.length), lambda: (offsets, _rebased(piece, offsets))
        )
        return Lists(offsets, Piece(content, items, piece.spread))

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        if len(pieces) > 1 and all(
            tree.is_stored and type(tree.node) is OffsetList and tree.node.index == self.index
            for tree, _, _ in pieces
        ):
            offsets, items = yield from self._offsets_of_parts(pieces)
        else:
            offsets, items = yield from self._joined_offsets(pieces)
        return Step([offsets], [items])

    def _offsets_of_parts(self, pieces: list[Piece]) -> Plan[tuple[Array, list[Piece]]]:
        """Do what `_joined_offsets` does with one request, for stored offsets of this type.

        Fields with equal offsets get the same answer, and so share the result too.
        """
        (first, *others), trees = [piece.rows for piece in pieces], [piece.tree for piece in pieces]
        positions = first.memo(
            ("positions", *others),
            lambda: [rows.cover().offset_positions() for rows in (first, *others)],
        )
        buffers, contents = [tree.buffers[0] for tree in trees], [tree.child(0) for tree in trees]
        (read,) = yield [Gather(buffers[0].dtype, buffers, positions)]

        def join() -> tuple[Array, Array, list[Ranges]]:
            found, at = [], 0
            for piece, own in zip(pieces, positions, strict=True):
                found.append(_rebased(piece, read[at : (at := at + own.count)]))
            return read, _joined(found, self.index), [items for _, items in found]

        key = "joined", id(read), self.index, *others, *[content.length for content in contents]
        _, offsets, items = first.memo(key, join)
        return offsets, list(map(Piece.into, pieces, contents, items))


def _scattered(offsets: Array, rows: Ranges, items: int) -> tuple[Array, Ranges] | None:
    """Do what `_rebased` does, given all the offsets. Return None if they are not valid."""
    starts, stops = offsets[rows.indices], offsets[1:][rows.indices]
    if starts.min() < 0 or stops.max() > items or (stops < starts).any():
        return None
    return offsets_from(stops - starts), Ranges.of(starts, stops)


def _rebased(piece: Piece, offsets: Array) -> tuple[Array, Ranges]:
    """Check the offsets that were read for a piece of an `OffsetList`, and return its `Lists`.

    They were read for the piece's rows in order and without repeats. The items come as `Ranges`.
    """
    if not piece.rows.count:
        return np.zeros(1, np.int64), Ranges.between(0, 0)
    piece.tree.node.check(piece.tree, [offsets])
    if piece.rows.span:
        return offsets, Ranges.between(offsets.item(0), offsets.item(-1))
    (first, last), cover = piece.rows.runs, piece.rows.cover()
    if cover is piece.rows and len(first) == cover.count:
        # No two of the rows are adjacent, so `offsets` holds a start and a stop for each row.
        starts, stops = offsets[0::2], offsets[1::2]
        return offsets_from(stops - starts), Ranges.of(starts, stops)
    # For each run of n adjacent rows in `cover`, `offsets` holds n + 1 offsets.
    if cover is piece.rows:
        at = cover.before[:-1] + np.arange(len(first))
    else:
        at = cover.rank(first) + np.searchsorted(cover.runs[0], first, "right") - 1
    ends = at + (counts := last - first)
    starts, stops = offsets[at].astype(np.int64), offsets[ends].astype(np.int64)
    joined = np.zeros(piece.rows.count + 1, np.int64)
    Ranges(piece.rows.count, runs=(at, ends)).take(offsets[1:], joined[1:])
    joined[1:] += (offsets_from(stops - starts)[:-1] - starts).repeat(counts)
    return joined, Ranges.of(starts, stops)


def _decreases(offsets: Array) -> bool:
    starts, stops = offsets[:-1], offsets[1:]
    return any(np.count_nonzero(starts[block] > stops[block]) for block in slices(len(starts)))


class StartStopList(_Variable, frozen=True, kw_only=True):
    """A ListArray, whose lists may overlap and come in any order."""

    roles = ("starts", "stops")

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        index = choice(form, "starts", INDEX_TYPES)
        return cls(index=choice(form, "stops", [index]), **common)

    def describe(self) -> dict[str, Any]:
        return {"class": "ListArray", "starts": self.index, "stops": self.index}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        starts = in_memory(layout.starts)
        buffers = [starts, in_memory(layout.stops)[: len(starts)]]
        node = cls(index=index_name(starts))
        return node.around(layout, len(starts), buffers, [below(layout.content)])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.ListArray(
            *map(ak.index.Index, buffers), children[0], parameters=self.own_parameters()
        )

    def check(self, tree: Tree, buffers: Sequence[Array]) -> None:
        limit = np.int64(tree.child(0).length)
        for block in slices(len(buffers[0])):
            starts, stops = buffers[0][block], buffers[1][block]
            if (starts > stops).any():
                raise invalid(tree.buffers[0], "a list that starts after it stops")
            if (((starts < 0) | (stops > limit)) & (starts != stops)).any():
                raise invalid(tree.buffers[1], "a list outside the content")

    def _bounds(self, piece: Piece) -> Plan[list[Array]]:
        bounds = yield [piece.gather(0), piece.gather(1)]
        self.check(piece.tree, bounds)
        return bounds

    def lists(self, piece: Piece) -> Plan[Lists]:
        starts, stops = yield from self._bounds(piece)
        items = piece.into(piece.tree.child(0), Ranges.of(starts, stops))
        return Lists(offsets_from(stops - starts), items)

    def admits(self, other: Node) -> bool:
        return isinstance(other, StartStopList) and super().admits(other)

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        if any(piece.spread for piece in pieces):
            offsets, items = yield from self._joined_offsets(pieces)
            return Step([offsets[:-1], offsets[1:]], [items])
        bounds = yield from together(map(self._bounds, pieces))
        items, moved, total = [], [], 0
        for piece, (starts, stops) in zip(pieces, bounds, strict=True):
            cover = Ranges.joined(
                [Ranges.of(starts[b], stops[b]).cover() for b in slices(len(starts))]
            ).cover()
            if total or cover.span is None or cover.span[0]:
                ranks = cover.rank(starts) + total
                starts, stops = ranks, ranks + (stops - starts)
            moved.append((starts, stops))
            items.append(piece.into(piece.tree.child(0), cover))
            total += cover.count
        dtype = INDEX_TYPES[index_for(self.index, total)]
        return Step([end_to_end([m[side] for m in moved], dtype) for side in (0, 1)], [items])


def end_to_end(arrays: list[Array], dtype: DType) -> Array:
    """Concatenate arrays as `dtype`. A lone array of that dtype is not copied."""
    if len(arrays) == 1:
        return arrays[0].astype(dtype, copy=False)
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype, casting="unsafe")


class Regular(List, frozen=True, kw_only=True):
    """A RegularArray."""

    size: int

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        size = form["size"]
        if type(size) is not int or not 0 <= size <= MAX_LENGTH:
            raise ValueError(f"{size!r} is no valid size")
        return cls(size=size, **common)

    def describe(self) -> dict[str, Any]:
        return {"class": "RegularArray", "size": self.size}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        return cls(size=int(layout.size)).around(layout, layout.length, (), [below(layout.content)])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.RegularArray(
            children[0],
            self.size,
            **length_arguments(length, "zeros_length"),
            parameters=self.own_parameters(),
        )

    def child_length(self, length: int) -> int:
        return length * self.size

    def has_length(self, tree: Tree) -> bool:
        return not self.size or tree.child(0).length // self.size == tree.length

    def admits(self, other: Node) -> bool:
        other = other.regular()
        return isinstance(other, Regular) and other.size == self.size and super().admits(other)

    def _items(self, piece: Piece) -> Piece:
        return piece.into(self.below(piece.tree)[0][1], piece.rows.scaled(self.size))

    def lists(self, piece: Piece) -> Plan[Lists]:
        yield from ()
        offsets = np.arange(piece.rows.count + 1, dtype=np.int64) * self.size
        return Lists(offsets, self._items(piece))

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        yield from ()
        return Step((), [[self._items(piece) for piece in pieces]])

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        yield from ()
        return [self._items(piece).rows]
