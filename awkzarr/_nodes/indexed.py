"""Nodes that pick items by an index: IndexedArray, IndexedOptionArray and categoricals."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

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
    choice,
    in_memory,
    index_for,
    index_name,
    invalid,
    together,
)
from awkzarr._nodes.leaves import Empty
from awkzarr._nodes.lists import end_to_end
from awkzarr._nodes.masks import Wrapper
from awkzarr._nodes.plan import assemble, build
from awkzarr._nodes.summary import Summary
from awkzarr._ranges import Array, Ranges, blocks


def compacted(index: Array, *, spread: bool) -> tuple[Array, Ranges]:
    """The items that an index picks, and an index into just those. Negative entries stay so."""
    if spread:
        present = index >= 0
        return np.where(present, np.cumsum(present) - 1, -1), Ranges.at(index[present])
    some = (index[block] for block in blocks(len(index)))
    items = Ranges.joined([Ranges.at(one[one >= 0]).cover() for one in some]).cover()
    if items.span and not items.span[0]:
        return index, items
    return np.where(index < 0, np.int64(-1), items.rank(index)), items


def moved(index: Array, by: int) -> Array:
    return np.where(index < 0, np.int64(-1), index + np.int64(by)) if by else index


def positions_of(piece: Piece) -> Plan[tuple[Array, Tree]]:
    """Rows of any tree as an index, and the tree that it points into."""
    node = piece.tree.node
    if isinstance(node, Wrapper):
        return (yield from node.positions(piece)), piece.tree.child(0)
    return piece.rows.indices, piece.tree


class Indexed(Wrapper, frozen=True, kw_only=True):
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
        return node.around(layout, len(index), [index], [below(layout.content)])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        kind = ak.contents.IndexedOptionArray if self.option else ak.contents.IndexedArray
        return kind(ak.index.Index(buffers[0]), children[0], parameters=self.own_parameters())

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
        categorical = isinstance(other, Indexed) and other.is_categorical
        return other.kind == "unknown" or categorical == self.is_categorical

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        return [(0, tree.child(0) if tree.node.is_wrapper else tree)]

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        found = yield from together(map(positions_of, pieces))
        indexes, items, total = [], [], 0
        for piece, (index, content) in zip(pieces, found, strict=True):
            if self.is_categorical:
                items.append(content.all())
            else:
                index, rows = compacted(index, spread=piece.spread)
                items.append(piece.into(content, rows))
            indexes.append(moved(index, total))
            total += items[-1].rows.count
        index = end_to_end(indexes, INDEX_TYPES[index_for(self.index, total)])
        if self.is_categorical and len(items) > 1 and total:
            categories = yield from assemble(self.content, items)
            codes, first = _distinct(build(categories))
            index = np.append(codes, -1)[np.maximum(index, np.int64(-1))]
            index = index.astype(INDEX_TYPES[index_for(self.index, len(first))])
            items = [Piece(categories, Ranges.at(first))]
        return Step([index], [items])

    def summarise(self, piece: Piece) -> Plan[tuple[Summary | None, Sequence[Ranges]]]:
        index = yield from self.positions(piece)
        present = index[index >= 0]
        return Summary(len(index), missing=len(index) - len(present)), [Ranges.at(present).cover()]


def _distinct(categories: Layout) -> tuple[Array, Array]:
    """A code for each category, in order of first appearance, and where each code first is."""
    if categories.is_numpy and categories.data.dtype.kind in "fc":
        # By bits, so that NaNs merge, and -0.0 stays apart from 0.0.
        keys: list[Hashable] = [row.tobytes() for row in categories.data]
    else:
        with np.printoptions(floatmode="unique", legacy=False):
            keys = [repr(value) for value in categories.to_list()]
    seen: dict[Hashable, int] = {}
    codes = np.array([seen.setdefault(key, len(seen)) for key in keys], np.int64)
    return codes, np.unique(codes, return_index=True)[1]


class Absent(Wrapper, frozen=True, kw_only=True):
    """Stands for a field that a part does not have. It is never stored or built."""

    @property
    def is_option(self) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        return {}

    def positions(self, piece: Piece) -> Plan[Array]:
        yield from ()
        return np.full(piece.rows.count, -1, np.int64)


def absent(length: int) -> Tree:
    node = Absent(children=(Empty(),))
    return Tree(node, length, (), [Tree(node.content, 0)], Summary(length, missing=length))
