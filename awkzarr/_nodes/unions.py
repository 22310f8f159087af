"""Unions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._nodes import parameters
from awkzarr._nodes.base import (
    INDEX_TYPES,
    DType,
    Layout,
    Length,
    Node,
    Piece,
    Plan,
    Step,
    Tree,
    Wanted,
    choice,
    in_memory,
    index_for,
    index_name,
    invalid,
    together,
)
from awkzarr._nodes.indexed import compacted
from awkzarr._nodes.lists import end_to_end
from awkzarr._nodes.plan import promotes
from awkzarr._nodes.summary import Summary
from awkzarr._ranges import Array, Ranges, blocks

MAX_MEMBERS = 128


def _picked(tags: Array, index: Array, tag: int) -> Ranges:
    """The items of one member that the rows use, in order."""
    return Ranges.joined(
        [Ranges.at(index[block][tags[block] == tag]).cover() for block in blocks(len(tags))]
    ).cover()


class Union(Node, frozen=True, kw_only=True):
    index: str = "i64"
    #: Its members before fields were left out, when they could still be told apart.
    whole: tuple[Node, ...] | None = None

    roles = ("tags", "index")

    @property
    def kind(self) -> str:
        return "union"

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        choice(form, "tags", ["i8"])
        members: tuple[Node, ...] = common["children"]
        if (
            not 2 <= len(members) <= MAX_MEMBERS
            or len({member.is_option for member in members}) > 1
            or any(isinstance(member, Union) or member.is_transparent for member in members)
        ):
            raise ValueError("a union cannot have these members")
        return cls(index=choice(form, "index", INDEX_TYPES), **common)

    def describe(self) -> dict[str, Any]:
        return {"class": "UnionArray", "tags": "i8", "index": self.index}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        if len(layout.contents) > MAX_MEMBERS:
            raise ValueError(f"a union can have at most {MAX_MEMBERS} members")
        tags = in_memory(layout.tags)
        index = in_memory(layout.index)[: len(tags)]
        members = [below(member) for member in layout.contents]
        return cls(index=index_name(index)).around(layout, len(tags), [tags, index], members)

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.UnionArray(
            *map(ak.index.Index, buffers), children, parameters=self.own_parameters()
        )

    def dtypes(self) -> Sequence[DType]:
        return np.dtype(np.int8), INDEX_TYPES[self.index]

    def widened(self, child_length: int) -> Node:
        return self.replace(index=index_for(self.index, child_length))

    def check(self, tree: Tree, buffers: Sequence[Array]) -> None:
        lengths = np.array([member.length for member in tree.children])
        for block in blocks(len(buffers[0])):
            tags, index = buffers[0][block], buffers[1][block]
            if tags.min() < 0 or int(tags.max()) >= len(lengths):
                raise invalid(tree.buffers[0], "a tag that names no member of the union")
            if index.min() < 0 or (index >= lengths[tags]).any():
                raise invalid(tree.buffers[1], "an index outside a member of the union")

    def _tags_for(self, other: Node) -> list[int] | None:
        """Which member takes each member of another union, or the whole of another node."""
        ours = self.whole or self.children
        theirs = other.children if isinstance(other, Union) else (other,)
        if theirs is ours:
            return list(range(len(ours)))
        tags = []
        for place, member in enumerate(theirs):
            costs = {
                tag: (*cost, len(theirs) == 1 or tag != place)
                for tag, one in enumerate(ours)
                if (cost := _cost(one, member)) is not None
            }
            if not costs:
                return None
            tags.append(min(costs, key=costs.__getitem__))
        return tags

    def admits(self, other: Node) -> bool:
        return self._tags_for(other) is not None

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        members = tree.children if isinstance(tree.node, Union) else [tree]
        return list(zip(self._tags_for(tree.node) or (), members, strict=True))

    @staticmethod
    def _tagged(piece: Piece) -> Plan[list[Array]]:
        node = piece.tree.node
        if not isinstance(node, Union):
            return [np.zeros(piece.rows.count, np.int8), piece.rows.indices]
        buffers = yield [piece.gather(0), piece.gather(1)]
        node.check(piece.tree, buffers)
        return buffers

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        found = yield from together(map(self._tagged, pieces))
        members: list[list[Piece]] = [[] for _ in self.children]
        totals, all_tags, indexes = [0] * len(members), [], []
        for piece, (tags, old) in zip(pieces, found, strict=True):
            index, below = old, self.below(piece.tree)
            for tag, (ours, member) in enumerate(below):
                rows = _picked(tags, old, tag)
                if totals[ours] or piece.spread or not rows.span or rows.span[0]:
                    chosen = tags == tag
                    places, rows = compacted(old[chosen], spread=piece.spread)
                    index = old.astype(np.int64) if index is old else index
                    index[chosen] = places + np.int64(totals[ours])
                members[ours].append(piece.into(member, rows))
                totals[ours] += rows.count
            renamed = [ours for ours, _ in below]
            same = renamed == list(range(len(renamed)))
            all_tags.append(tags if same else np.array(renamed, np.int8)[tags])
            indexes.append(index)
        dtype = INDEX_TYPES[index_for(self.index, max(totals))]
        return Step([end_to_end(all_tags, np.dtype(np.int8)), end_to_end(indexes, dtype)], members)

    def summarise(self, piece: Piece) -> Plan[tuple[Summary | None, Sequence[Ranges]]]:
        tags, index = yield from self._tagged(piece)
        return Summary(len(tags)), [_picked(tags, index, tag) for tag in range(len(self.children))]

    def pruned(self, wanted: Wanted) -> Node:
        if wanted is None:
            return self
        members = tuple(member.pruned(wanted) for member in self.children)
        return self.replace(children=members, whole=self.whole or self.children)


#: The field names that lead to a node, with None for each list.
_Place = tuple[str | None, ...]


def _places(node: Node, place: _Place = ()) -> Iterator[tuple[_Place, Node]]:
    """A type's nodes, whatever their layout, down to any union."""
    yield place, node
    inner = (node.content if node.is_wrapper else node).regular()
    for label, child in zip(inner.labels, inner.children, strict=True):
        if not isinstance(inner, Union):
            yield from _places(child, (*place, label))


def _cost(ours: Node, theirs: Node) -> tuple[int, int] | None:
    """How many fields a member would add to some values, and how many of their dtypes it would
    change; None if it cannot take them."""
    if ours.kind != theirs.kind and theirs.kind != "unknown":
        return None
    if not promotes(ours, theirs):
        return None
    added = changed = 0
    known = dict(_places(theirs))
    for place, node in _places(ours):
        if (other := known.get(place)) is None:
            added += place[-1] is not None
        elif not {node.kind, other.kind} & {"unknown", "union"}:
            if parameters.of_values(node) != parameters.of_values(other):
                return None
            if node.kind == "number":
                a, b = ((one.content if one.is_wrapper else one).dtypes() for one in (node, other))
                changed += a != b
    return added, changed
