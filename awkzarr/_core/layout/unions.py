"""The node of a UnionArray, and which forms awkward allows as members of one union."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.layout.indexed import compacted
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import end_to_end
from awkzarr._core.layout.node import (
    INDEX_TYPES,
    DType,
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
    together,
)
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array, Ranges, slices

MAX_MEMBERS = 128
# The only parameters that keep two members of a union apart for awkward. Units do not, so numbers
# in GeV and in MeV are mergeable.
_TYPE_PARAMETERS = ("__array__", "__list__", "__record__", "__categorical__")


def _picked(tags: Array, index: Array, tag: int) -> Ranges:
    """Return the items of the member `tag` that some rows use, in order and without repeats."""
    return Ranges.joined(
        [Ranges.at(index[block][tags[block] == tag]).cover() for block in slices(len(tags))]
    ).cover()


class Union(Node, frozen=True, kw_only=True):
    index: str = "i64"

    roles = ("tags", "index")

    @property
    def kind(self) -> Kind:
        return Kind.UNION

    @property
    def is_union(self) -> bool:
        return True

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
        for block in slices(len(buffers[0])):
            tags, index = buffers[0][block], buffers[1][block]
            if tags.min() < 0 or int(tags.max()) >= len(lengths):
                raise invalid(tree.buffers[0], "a tag that names no member of the union")
            if index.min() < 0 or (index >= lengths[tags]).any():
                raise invalid(tree.buffers[1], "an index outside a member of the union")

    def admits(self, other: Node) -> bool:
        return True

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        members = tree.children if tree.node.is_union else [tree]
        return [
            (place if (tag := member.mapping.member) is None else tag, member)
            for place, member in enumerate(members)
        ]

    @staticmethod
    def _tagged(piece: Piece) -> Plan[list[Array]]:
        """Read the tags and the index of a piece. A tree that is no union counts as one member."""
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

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        tags, index = yield from self._tagged(piece)
        return [Ranges.at(index[tags == tag]) for tag in range(len(self.children))]

    def by_member(self, piece: Piece) -> Plan[tuple[list[Piece], Ranges]]:
        tags, index = yield from self._tagged(piece)
        places = np.empty(len(tags), np.int64)
        places[np.argsort(tags, kind="stable")] = np.arange(len(tags))
        members = [
            piece.into(member, Ranges.at(index[tags == tag]))
            for tag, member in enumerate(piece.tree.children)
        ]
        return members, Ranges.at(places)


def mergeable(a: Node, b: Node) -> bool:
    """Whether `ak.validity_error` would refuse two forms as separate members of one union."""
    a, b = a.unwrapped, b.unwrapped
    if {a.kind, b.kind} & {Kind.UNKNOWN, Kind.UNION}:
        return True
    if not a.same_kind(b) or any(
        a.parameters.get(key) != b.parameters.get(key) for key in _TYPE_PARAMETERS
    ):
        return False
    a, b = a.regular(), b.regular()
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        return a.kind is Kind.NUMBER or a.primitive == b.primitive
    if isinstance(a, Record) and isinstance(b, Record):
        # If several fields have one name, awkward compares only the first.
        theirs = dict(reversed(b.fields()))
        return set(a.names) == theirs.keys() and all(
            mergeable(field, theirs[name]) for name, field in a.fields()
        )
    return mergeable(a.content, b.content)
