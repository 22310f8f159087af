"""Nodes that pick items by an index: IndexedArray, IndexedOptionArray and categoricals."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.layout import assembly, categories
from awkzarr._core.layout.leaves import Empty
from awkzarr._core.layout.lists import end_to_end
from awkzarr._core.layout.masks import Wrapper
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
    own_copy,
    together,
)
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Array, Ranges, slices


def _picked(index: Array) -> Ranges:
    """Return the items that an index picks, in its order."""
    # `compress` is several times quicker than indexing with a mask that has no pattern.
    return Ranges.at(index.compress(index >= 0))


def compacted(index: Array, *, spread: bool) -> tuple[Array, Ranges]:
    """Return an index renumbered to count only the items that it picks, and those items.

    For example, `[7, -1, 3, 7]` gives `[1, -1, 0, 1]` and the items 3 and 7. With `spread`, each
    use of an item gets its own copy: `[0, -1, 1, 2]` and the items 7, 3 and 7.
    """
    if spread:
        present = index >= 0
        return np.where(present, np.cumsum(present) - 1, -1), _picked(index)
    some = (index[block] for block in slices(len(index)))
    items = Ranges.joined([_picked(one).cover() for one in some]).cover()
    if items.span and not items.span[0]:
        return index, items
    return np.where(index < 0, np.int64(-1), items.rank(index)), items


def _shifted(index: Array, by: int) -> Array:
    return np.where(index < 0, np.int64(-1), index + np.int64(by)) if by else index


def positions_of(piece: Piece) -> Plan[tuple[Array, Tree]]:
    """Find a piece's rows as an index, with the tree that the index points into.

    For an option or an indexed node, that tree is the content, and a row that is None has a
    negative index. For other nodes it is `piece.tree`.
    """
    node = piece.tree.node
    if isinstance(node, Wrapper):
        return (yield from node.positions(piece)), piece.tree.child(0)
    return piece.rows.indices, piece.tree


class Indexed(Wrapper, frozen=True, kw_only=True):
    """An IndexedArray or an IndexedOptionArray. Either may be a categorical."""

    index: str = "i64"
    option: bool

    roles = ("index",)

    @property
    def is_option(self) -> bool:
        return self.option

    @property
    def is_categorical(self) -> bool:
        return bool(self.parameters.get("__array__") == "categorical")

    @property
    def is_transparent(self) -> bool:
        return not self.option and not self.is_categorical

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        option = form["class"] == "IndexedOptionArray"
        index = choice(form, "index", ["i32", "i64"] if option else INDEX_TYPES)
        return cls(index=index, option=option, **common).checked()

    def describe(self) -> dict[str, Any]:
        return {
            "class": "IndexedOptionArray" if self.option else "IndexedArray",
            "index": self.index,
        }

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        index = in_memory(layout.index)
        node = cls(index=index_name(index), option=layout.is_option)
        tree = node.around(layout, len(index), [index], [below(layout.content)])
        if categories.is_ordered(tree.node):
            tree.node = categories.with_members(tree.node, tree.child(0))
        return tree

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        kind = ak.contents.IndexedOptionArray if self.option else ak.contents.IndexedArray
        return kind(ak.index.Index(buffers[0]), children[0], parameters=self.own_parameters())

    def own_parameters(self) -> dict[str, Any] | None:
        # Leave out `MEMBERS`: the layout of an ordered categorical has its categories in order.
        return own_copy(categories.stripped(self.parameters)) if self.parameters else None

    def array_names(self) -> tuple[str, ...]:
        return ("categorical",)

    def dtypes(self) -> Sequence[DType]:
        return (INDEX_TYPES[self.index],)

    def widened(self, child_length: int) -> Node:
        return self.replace(index=index_for(self.index, child_length))

    def check(self, tree: Tree, buffers: Sequence[Array]) -> None:
        (index,) = buffers
        if len(index) and (
            int(index.max()) >= tree.child(0).length or (not self.option and index.min() < 0)
        ):
            raise invalid(tree.buffers[0], "an index outside the content")

    def positions(self, piece: Piece) -> Plan[Array]:
        (index,) = yield [piece.gather()]
        self.check(piece.tree, [index])
        return index

    def admits(self, other: Node) -> bool:
        if other.is_option and not self.option:
            return False
        return other.kind is Kind.UNKNOWN or other.is_categorical == self.is_categorical

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        return [(0, tree.child(0) if tree.node.is_wrapper else tree)]

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        found = yield from together(map(positions_of, pieces))
        if self.is_categorical:
            # Merged categories come in order of first appearance. Putting the members of an ordered
            # categorical first therefore keeps their order.
            members = categories.members_of(self)
            first = [] if members is None else [(np.empty(0, np.int64), members)]
            indexes, items = yield from categories.combine(self.content, first + found)
            indexes = indexes[len(first) :]
        else:
            indexes, items, before = [], [], 0
            for piece, (index, content) in zip(pieces, found, strict=True):
                index, rows = compacted(index, spread=piece.spread)
                items.append(piece.into(content, rows))
                indexes.append(_shifted(index, before))
                before += rows.count
        dtype = INDEX_TYPES[index_for(self.index, sum(one.rows.count for one in items))]
        return Step([end_to_end(indexes, dtype)], [items])

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        index = yield from self.positions(piece)
        return [_picked(index) if self.option else Ranges.at(index)]


def optional(node: Node) -> Node:
    """Return a form that holds the values of `node`, and None too."""
    if node.is_union:
        return node.replace(children=tuple(map(optional, node.children)))
    if node.is_transparent:
        return optional(unindexed(node))
    if node.is_wrapper:
        return Indexed(option=True, children=node.children, parameters=node.parameters)
    return Indexed(option=True, children=(node,))


def unindexed(node: Node) -> Node:
    """Return a form without its top node if that is a plain index, and keep its parameters."""
    if not node.is_transparent:
        return node
    if isinstance(node.content, Empty):
        return node.content
    return node.content.replace(parameters=node.content.parameters | node.parameters)


class Absent(Wrapper, frozen=True, kw_only=True):
    """A node that stands for a field which a part lacks. It is never stored or built."""

    @property
    def is_option(self) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        return {}

    def positions(self, piece: Piece) -> Plan[Array]:
        yield from ()
        return np.full(piece.rows.count, -1, np.int64)


ABSENT = Absent(children=(Empty(),))


def absent(length: int) -> Tree:
    """Return a tree of `length` rows that are all None, of unknown type."""
    return Tree(ABSENT, length, (), [Tree(ABSENT.content, 0)])


def with_nones(values: Piece, present: Array) -> Piece:
    """Return a row for each boolean: the next of some values where it is True, and else None."""
    if present.all():
        return values
    tree = assembly.run(assembly.assemble(optional(values.tree.node), [values, absent(1).all()]))
    return Piece(tree, Ranges.at(np.where(present, np.cumsum(present) - 1, values.rows.count)))


def has_unordered_categories(node: Node) -> bool:
    """Whether a form has a categorical that may lose the categories that no row uses."""
    return any(one.is_categorical and not categories.is_ordered(one) for one in walk(node))


def used_categories(index: Array, count: int) -> Array:
    """Return a boolean for each of `count` categories, true if the index picks that category."""
    used = np.zeros(count + 1, bool)
    for block in slices(len(index)):
        used[np.maximum(index[block], np.int64(-1))] = True
    return used[:-1]


def renumbered(index: Array, kept: Array) -> Array:
    """Return an index renumbered to count only the categories for which `kept` is true."""
    if kept.all():
        return index
    numbers: Array = np.append(np.cumsum(kept) - 1, -1).astype(index.dtype)
    return numbers[np.maximum(index, np.int64(-1))]


def step_with_used_categories(node: Node, pieces: list[Piece]) -> Plan[Step]:
    """Do what `assembly.step` does, and drop the unordered categories that no row uses."""
    taken = yield from assembly.step(node, pieces)
    if not (node.is_categorical and taken.children[0]) or categories.is_ordered(node):
        return taken
    (index,), ((content, rows, _),) = taken.buffers, taken.children[0]
    used = used_categories(index, rows.count)
    return Step([renumbered(index, used)], [[Piece(content, rows.pick(Ranges.where(used)))]])


def only_used_categories(tree: Tree) -> Tree:
    """Return a packed tree in memory without the unordered categories that no row uses.

    The result is `tree` itself if it has no such categories.
    """
    if not tree.node.children or categories.is_ordered(tree.node):
        return tree
    buffers, children = tree.buffers, tree.children
    if tree.node.is_categorical:
        index = np.asarray(buffers[0])
        if not (used := used_categories(index, children[0].length)).all():
            buffers, children = (
                [renumbered(index, used)],
                [assembly.take(children[0], Ranges.where(used))],
            )
    children = list(map(only_used_categories, children))
    return tree if children == tree.children else Tree(tree.node, tree.length, buffers, children)
