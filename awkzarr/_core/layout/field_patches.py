"""Reading rows whose fields have been patched: some columns of some rows lie in other trees.

A patch has the *paths* of the columns that it replaces. On the way from the rows to such a column,
the patch has the same None, lists and members of unions as the rows themselves. So both are walked
down side by side, and their values are mixed only at the end of a path. The other columns are read
as if there were no patch. A patch of items is walked down in the same way, and at the end of its
path adds its values to the rows' lists.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.errors import TypeMismatchError
from awkzarr._core.layout import assembly, columns, ndarrays
from awkzarr._core.layout.indexed import has_unordered_categories
from awkzarr._core.layout.item_patches import BEHIND, Added, Interleaved, interleaved
from awkzarr._core.layout.lists import List, OffsetList, StartStopList, end_to_end, lists_of
from awkzarr._core.layout.node import (
    FormMapping,
    Kind,
    Node,
    Path,
    Piece,
    Plan,
    Tree,
    Wanted,
    together,
)
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.splicing import in_order, picked, row_map
from awkzarr._core.layout.union_mapping import mapped_on
from awkzarr._core.ranges import Ints, Ranges

_MISFIT = "its lists or its None are not those of the rows it patches"


class Layer(NamedTuple):
    """What one patch replaces in some rows, at one level of their form."""

    #: The rows that the patch applies to, in order, and the patch's value for each of them.
    places: Ranges
    values: list[Piece]
    #: The columns that the patch replaces, from this level on. None stands for the whole value.
    wanted: Wanted
    #: Returns the error for a patch that does not fit its rows, given the problem.
    damaged: Callable[[str], Exception]
    #: Whether the values are lists of items to add to the rows' lists, and replace nothing.
    adds_items: bool = False
    #: If any of those items do not go at the end, the rows of `Patch.behind`, one for each place.
    behind: Piece | None = None

    @property
    def replaces_all(self) -> bool:
        return self.wanted is None and not self.adds_items

    def among(self, rows: Ranges) -> "Layer":
        """Return the layer for those of its places that are in some ordered `rows`."""
        ranks = self.places.ranks_among(rows)
        return self._replace(
            places=self.places.pick(ranks),
            values=picked(self.values, ranks),
            behind=self.behind and self.behind._replace(rows=self.behind.rows.pick(ranks)),
        )


#: Takes the form that is being read, and returns the layers that it needs, oldest first.
FindLayers = Callable[[Node], Sequence[Layer]]


def sparse(node: Node, wanted: Wanted) -> Node:
    """Return a patch's form, with the records on the way to its columns marked as `sparse`."""
    if wanted is None or not (node.children or isinstance(node, Record)):
        return node
    if not isinstance(node, Record):
        return node.replace(children=tuple(sparse(child, wanted) for child in node.children))
    # Records stay in a patch even if the only column that it had in them has been dropped.
    children = tuple(sparse(child, wanted.get(name, {})) for name, child in node.fields())
    return node.replace(children=children, sparse=True, partial=False)


def covers(node: Node, wanted: Wanted) -> bool:
    """Whether a patch of some columns replaces all the values of a form, which may be pruned."""
    if wanted is None:
        return True
    fields = node.fields()
    return bool(fields) and all(
        name in wanted and covers(one, wanted[name]) for name, one in fields
    )


def touches(node: Node, wanted: Wanted) -> bool:
    """Whether a form, which may be pruned, has anything that a patch of some columns replaces."""
    if wanted is None:
        return True
    return any(
        touches(child, below)
        for record in columns.down_to_records([node])
        if isinstance(record, Record)
        for name, below in _in_record(record, wanted).items()
        for child in record.named(name)
    )


def _in_record(record: Record, wanted: Wanted) -> dict[str, Wanted]:
    """Return what a patch replaces of each field of some records."""
    if wanted is None:
        return dict.fromkeys(record.names)
    # No path is made through ndarray records, so these were lists when the patch was written.
    return {ndarrays.DATA: wanted} if ndarrays.is_named(record) else dict(wanted)


def is_plain_way(node: Node, wanted: Wanted) -> bool:
    """Whether only options, lists and plain records lie on the way to some columns of a form."""
    return wanted is None or all(
        not (one.is_union or ndarrays.is_named(one))
        and (
            not isinstance(one, Record)
            or all(is_plain_way(child, wanted[n]) for n in wanted for child in one.named(n))
        )
        for one in columns.down_to_records([node])
    )


def can_gain_items(node: Node, path: Path) -> bool:
    """Whether a column of a form is a list of variable length, with only records around it."""
    for name in path:
        records = node.unwrapped
        if node.is_categorical or not isinstance(records, Record) or ndarrays.is_named(records):
            return False
        if len(found := records.named(name)) != 1:
            return False
        (node,) = found
    is_variable = isinstance(node.unwrapped, OffsetList | StartStopList)
    return is_variable and node.kind is Kind.LIST and not node.is_categorical


def _count(pieces: Sequence[Piece]) -> int:
    return sum([piece.rows.count for piece in pieces])


class Patched(Tree):
    """The rows of some pieces, end to end, under layers. `assemble` finds their values."""

    __slots__ = ("_find", "_pieces")

    is_spliced = True

    def __init__(self, node: Node, pieces: list[Piece], find: FindLayers) -> None:
        """The trees of the pieces and of the layers must be mapped to the form `node`."""
        super().__init__(node, _count(pieces))
        self._pieces, self._find = pieces, find

    def child(self, i: int) -> Tree:
        return assembly.empty(self.node.children[i])

    def sources(self, node: Node) -> list[Tree]:
        layers = (piece for layer in self._find(node) for piece in layer.values)
        return [piece.tree for piece in (*self._pieces, *layers)]

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        def mapped(pieces: list[Piece]) -> list[Piece]:
            if not mapping:
                return pieces
            return [one.into(mapped_on(one.tree, self.node, mapping)) for one in pieces]

        pieces, cover = self._pieces, rows.cover()
        layers = [one for one in self._find(node) if touches(node, one.wanted)]
        if cover.count < self.length:
            pieces, layers = picked(pieces, cover), [one.among(cover) for one in layers]
            layers = [one._replace(places=one.places.within(cover)) for one in layers]
        pieces = mapped(pieces)
        layers = [one._replace(values=mapped(one.values)) for one in layers if one.places.count]
        # Records are replaced field by field, so that a field is read only if it is needed.
        if not isinstance(node, Record) and any(one.replaces_all for one in layers):
            pieces, layers = yield from _replaced(node, pieces, layers)
        if layers:
            descend = _into_record if isinstance(node, Record) else _into_content
            if isinstance(node, List) and any(one.adds_items for one in layers):
                descend = _into_lists
            pieces = [(yield from descend(node, pieces, layers)).all()]
        if cover is rows:
            return pieces
        return (yield from in_order(node, pieces, rows.within(cover)))


def _replaced(
    node: Node, pieces: list[Piece], layers: list[Layer]
) -> Plan[tuple[list[Piece], list[Layer]]]:
    """Apply the layers that replace whole values. Return what is left of the other layers too."""
    count = end = _count(pieces)
    sources, whole, deeper = list(pieces), [], []
    for layer in layers:
        if layer.replaces_all:
            whole.append((layer.places, end))
            sources, end = sources + layer.values, end + layer.places.count
        else:
            deeper.append((layer, end))
    order = row_map(count, [], whole).stored
    # A layer applies only to the values that are older than itself.
    left = (layer.among(order.ranks_among(Ranges.between(0, end))) for layer, end in deeper)
    cover = order.cover()
    if has_unordered_categories(node):
        # Categories merge in order of first appearance, and a patch must not change that order.
        first = [one._replace(rows=Ranges.between(0, 0)) for one in pieces]
        merged = yield from assembly.assemble(node, first + picked(sources, cover))
        pieces = [Piece(merged, order.within(cover))]
    else:
        pieces = yield from in_order(node, picked(sources, cover), order.within(cover))
    return pieces, [layer for layer in left if layer.places.count]


def _child(node: Node, pieces: list[Piece], layers: list[Layer]) -> Tree:
    if not layers and len(pieces) == 1 and pieces[0].rows.span == (0, pieces[0].tree.length):
        return pieces[0].tree
    return Patched(node, [one._replace(spread=False) for one in pieces], lambda _: layers)


def _into_record(node: Node, pieces: list[Piece], layers: list[Layer]) -> Plan[Tree]:
    """Make records whose fields each have their share of the layers."""
    assert isinstance(node, Record)
    below: list[list[Layer]] = [[] for _ in node.children]
    for layer in layers:
        if layer.adds_items and layer.wanted is None:
            raise TypeMismatchError(
                "lists that have gained items cannot be read as arrays of differing shapes. "
                "Compact their dataset first."
            )
        wanted = _in_record(node, layer.wanted)
        numbers = [i for i, name in enumerate(node.names) if name in wanted]
        fields = yield from assembly.step(node.pruned(dict.fromkeys(wanted)), layer.values)
        for i, values in zip(numbers, fields.children, strict=True):
            below[i].append(layer._replace(values=values, wanted=wanted[node.names[i]]))
    own = yield from assembly.step(node, pieces)
    return Tree(node, _count(pieces), (), list(map(_child, node.children, own.children, below)))


def _one_level(node: Node, pieces: list[Piece]) -> Plan[tuple[Tree, Sequence[list[Piece]]]]:
    """Return a node's tree with hollow children, and the pieces that make those children.

    Each row gets its own copy of any content that rows share, as a patch may be for one of them.
    """
    buffers, below = yield from assembly.step(node, [one._replace(spread=True) for one in pieces])
    hollow = [Tree(child, _count(some)) for child, some in zip(node.children, below, strict=True)]
    return Tree(node, _count(pieces), buffers, hollow), below


def _into_content(node: Node, pieces: list[Piece], layers: list[Layer]) -> Plan[Tree]:
    """Make an option, a list or a union, and hand the layers on to its content."""
    (top, own), *others = yield from together(
        _one_level(node, some) for some in (pieces, *(layer.values for layer in layers))
    )
    below: list[list[Layer]] = [[] for _ in node.children]
    for layer, (theirs, values) in zip(layers, others, strict=True):
        places = yield from node.reach(Piece(top, layer.places))
        used = yield from node.reach(theirs.all())
        for i, (at, ranks) in enumerate(zip(places, used, strict=True)):
            if at.count != ranks.count:
                raise layer.damaged(_MISFIT)
            below[i].append(layer._replace(places=at, values=picked(values[i], ranks)))
    return Tree(node, top.length, top.buffers, list(map(_child, node.children, own, below)))


def _lists(node: Node, pieces: list[Piece]) -> Plan[tuple[Ints, list[Piece]]]:
    """Return the lengths of some lists of the form `node`, and the pieces that make their items."""
    pieces = yield from assembly.admitted(node, pieces)
    found = yield from together(lists_of(one._replace(spread=True)) for one in pieces)
    lengths = [np.diff(one.offsets) for one in found]
    return end_to_end(lengths, np.dtype(np.int64)), [one.items for one in found]


def added_by(node: Node, layer: Layer) -> Plan[tuple[Added, list[Piece]]]:
    """Return what a layer adds to lists of the form `node`, and the pieces that make the items."""
    plans: list[Plan[Any]] = [_lists(node, layer.values)]
    plans += [assembly.assemble(BEHIND, [layer.behind])] if layer.behind else []
    (lengths, items), *behind = yield from together(plans)
    if behind and not np.array_equal(np.diff(behind[0].buffers[0]), lengths):
        raise layer.damaged("it does not have a place for each of its items")
    numbers = behind[0].child(0).buffers[0] if behind else None
    return Added(layer.places.indices, lengths, numbers, layer.damaged), items


def _into_lists(node: Node, pieces: list[Piece], layers: list[Layer]) -> Plan[Tree]:
    """Make lists that some of the layers add items to, and hand the others on to the items."""
    plans: list[Plan[Any]] = [_lists(node, pieces), *(added_by(node, one) for one in layers)]
    (lengths, items), *others = yield from together(plans)
    added, deeper = [], []
    for layer, (one, values) in zip(layers, others, strict=True):
        if layer.adds_items:
            added.append(one)
            items += values
        else:
            deeper.append((layer._replace(values=values), _count(items)))
    offsets, order = (found := interleaved(lengths, added)).offsets, found.order()
    below = []
    for layer, older in deeper:
        # A patch of the items' fields has values for the items that are older than itself.
        places = Ranges.of(*(offsets[side] for side in layer.places.runs))
        places = places.pick(order.pick(places).ranks_among(Ranges.between(0, older)))
        if places.count != _count(layer.values):
            raise layer.damaged(_MISFIT)
        below.append(layer._replace(places=places))
    items = [one._replace(spread=False) for one in items]
    content = _child(node.content, [Interleaved(node.content, items, order).all()], below)
    wide = node.widened(content.length)
    offsets = offsets.astype(wide.dtypes()[0], copy=False)
    buffers = [offsets] if isinstance(node, OffsetList) else [offsets[:-1], offsets[1:]]
    return Tree(node, len(lengths), buffers, [content])
