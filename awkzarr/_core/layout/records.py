"""The node of a RecordArray, which holds records or tuples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.layout import ndarrays
from awkzarr._core.layout.indexed import absent
from awkzarr._core.layout.leaves import Empty, Leaf
from awkzarr._core.layout.lists import List
from awkzarr._core.layout.node import (
    FlatFields,
    Kind,
    Layout,
    Length,
    Node,
    Piece,
    Plan,
    Step,
    Tree,
    Wanted,
    length_arguments,
)
from awkzarr._core.ranges import Ranges


def _slots(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class Record(Node, frozen=True, kw_only=True):
    #: The names of the fields. The slots of a tuple are named "0", "1" and so on.
    names: tuple[str, ...]
    is_tuple: bool = False
    #: Whether `pruned` left out some fields, so that the trees which supply this node may have
    #: more.
    partial: bool = False
    #: Whether these records belong to a patch of fields. A field that they lack is then not None:
    #: it keeps the values that other trees supply.
    sparse: bool = False

    @property
    def kind(self) -> Kind:
        return Kind.TUPLE if self.is_tuple else Kind.RECORD

    @property
    def labels(self) -> Sequence[str]:
        return self.names

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        names, count = form["fields"], len(common["children"])
        if names is None:
            return cls(names=_slots(count), is_tuple=True, **common)
        if type(names) is not list or len(names) != count or set(map(type, names)) - {str}:
            raise ValueError("a record's field names do not match its contents")
        return cls(names=tuple(names), **common)

    def describe(self) -> dict[str, Any]:
        return {"class": "RecordArray", "fields": None if self.is_tuple else list(self.names)}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        node = cls(names=tuple(map(str, layout.fields)), is_tuple=layout.is_tuple)
        return node.around(layout, layout.length, (), [below(one) for one in layout.contents])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.RecordArray(
            children,
            None if self.is_tuple else list(self.names),
            **length_arguments(length, "length"),
            parameters=self.own_parameters(),
        )

    def array_names(self) -> tuple[str, ...]:
        return ("sorted_map",)

    def child_length(self, length: int) -> int:
        return length

    def admits(self, other: Node) -> bool:
        if not isinstance(other, Record):
            return ndarrays.is_named(self) and ndarrays.axes_of(other) is not None
        return self.partial or (self.same_kind(other) and set(other.names) <= set(self.names))

    def _positions(self, name: str) -> list[int]:
        """Return the numbers of the fields with one name, without a slow loop in Python."""
        if (count := self.names.count(name)) < 2:
            return [self.names.index(name)] if count else []
        return [i for i, one in enumerate(self.names) if one == name]

    def named(self, name: str) -> list[Node]:
        return [self.children[i] for i in self._positions(name)]

    def places(self, other: "Record") -> Sequence[int | None]:
        """Return the number that each of this node's fields has in `other`; None if absent."""
        if other.names is self.names or other.names == self.names:
            return range(len(self.names))
        if len(self.names) == 1:
            return [next(iter(other._positions(self.names[0])), None)]
        # Awkward allows several fields with one name. The nth of `self` pairs with the nth of
        # `other`.
        found: dict[str, list[int]] = {}
        for i, name in enumerate(other.names):
            found.setdefault(name, []).append(i)
        return [found[name].pop(0) if found.get(name) else None for name in self.names]

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        if not isinstance(tree.node, Record):
            tree = _as_records(tree)
        assert isinstance(tree.node, Record)
        return [(i, _field(tree, place)) for i, place in enumerate(self.places(tree.node))]

    def flat_fields(self, trees: Sequence[Tree]) -> FlatFields | None:
        if not (trees and trees[0].is_stored):
            return None
        found = FlatFields([], [], [], [])
        for i, child in enumerate(self.children):
            is_flat = type(child) is Leaf and not child.inner_shape
            (found.numbers if is_flat else found.others).append(i)
        if not found.numbers:
            return None
        for tree in trees:
            if not isinstance(tree.node, Record):
                return None
            places: Sequence[Any] = self.places(tree.node)
            theirs = found.numbers if tree.node is self else [places[i] for i in found.numbers]
            if None in theirs or (buffers := tree.leaf_buffers(theirs)) is None:
                return None
            found.buffers.append(buffers)
            found.trees.append([_field(tree, places[i]) for i in found.others])
        return found

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        yield from ()
        children: list[list[Piece]] = [[] for _ in self.children]
        for tree, rows, spread in pieces:
            for i, child in self.below(tree):
                children[i].append(Piece(child, rows, spread))
        return Step((), children)

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        yield from ()
        return [piece.rows] * len(self.children)

    def fields(self) -> list[tuple[str, Node]]:
        return list(zip(self.names, self.children, strict=True))

    def pruned(self, wanted: Wanted) -> Node:
        if wanted is None:
            return self
        only = next(iter(wanted)) if len(wanted) == 1 else None
        fields = self.fields() if only is None else [(only, node) for node in self.named(only)]
        kept = [(name, node.pruned(wanted[name])) for name, node in fields if name in wanted]
        names = tuple(name for name, _ in kept)
        return self.replace(
            names=names,
            children=tuple(node for _, node in kept),
            # A tuple that loses an earlier slot becomes a record, so that slot "2" keeps that name.
            is_tuple=self.is_tuple and names == _slots(len(names)),
            partial=self.partial or len(names) < len(self.names),
        )


def _field(records: Tree, place: int | None) -> Tree:
    if place is not None:
        return records.child(place)
    assert isinstance(records.node, Record)
    return Tree(Empty(), 0) if records.node.sparse else absent(records.length)


def _as_records(lists: Tree) -> Tree:
    """Return a tree of lists that hold ndarrays, as records with `shape` and `data`."""
    fields = ndarrays.fields_of(lists)
    node = Record(names=ndarrays.FIELDS, children=tuple(field.node for field in fields))
    return Tree(node, lists.length, (), fields)


def is_ndarray(node: Node) -> bool:
    """Whether a node is an "awkzarr.ndarray" record, in the form that `from_ndarrays` gives."""
    if node.parameters.get("__record__") != ndarrays.NAME or not isinstance(node, Record):
        return False
    fields = dict(node.fields())
    if sorted(fields) != ["data", "shape"] or not all(
        isinstance(one, List) and one.kind is Kind.LIST for one in fields.values()
    ):
        return False
    axes = fields["shape"].content
    return isinstance(axes, Leaf) and axes.dtype == np.int64 and not axes.inner_shape
