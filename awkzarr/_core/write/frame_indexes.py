"""Whether a write keeps a frame's unnamed index of integers as a column.

The first rows of a dataset decide: the index is kept unless it is 0, 1, 2, ... A part is written
before anybody knows which rows come first. So `write_part` guesses that an index which counts up by
one only numbers the rows of a larger frame, and `commit` rewrites the parts that guessed wrongly.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from awkzarr._core.format import column_attrs
from awkzarr._core.format.column_attrs import UNNAMED_INDEX_COLUMNS, UnnamedIndex, unnamed_index_of
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.layout import assembly
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import Node, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.write.batch import NO_HEADER, Header, Part


def rule(state: Manifest | None, mode: str) -> UnnamedIndex:
    return unnamed_index_of(state.attrs.decoded()) if state and mode == "a" else None


def agreed(
    state: Manifest | None, mode: str, receipts: Sequence[Part], trees: Sequence[Tree]
) -> tuple[Header, Iterator[tuple[int, Tree]]]:
    """The header for a commit, and the number and the new rows of each part that must change."""
    if not receipts:
        return NO_HEADER, iter(())
    header, name = receipts[0]._header, rule(state, mode)
    kept = {name for name, _ in (state.node if state and mode == "a" else trees[0].node).fields()}
    if name is None:
        attrs = header.attrs.decoded()
        name = unnamed_index_of(attrs)
        if receipts[0]._first_label:
            name = next(one for one in UNNAMED_INDEX_COLUMNS if one not in kept)
            attrs = column_attrs.with_unnamed_index(attrs, name)
            header = header._replace(attrs=EncodedAttrs.of(attrs))

    def changed() -> Iterator[tuple[int, Tree]]:
        for i, (part, tree) in enumerate(zip(receipts, trees, strict=True)):
            own = unnamed_index_of(part._header.attrs.decoded())
            if isinstance(name, str) and part._first_label is not None:
                yield i, _with_index(_loaded(tree), name, part._first_label)
            elif isinstance(own, str) and own not in kept and own in tree.node.labels:
                if isinstance(name, str) and name not in tree.node.labels:
                    yield i, _renamed(_loaded(tree), own, name)
                elif not name and _is_integer(tree.node.named(own)[0]):
                    yield i, _loaded(tree, [one for one, _ in tree.node.fields() if one != own])

    return header, changed()


def _loaded(tree: Tree, names: Sequence[str] | None = None) -> Tree:
    node = tree.node if names is None else tree.node.pruned(dict.fromkeys(names))
    found = assembly.run(assembly.load(node, tree), ChunkReader())
    return Tree(found.node.replace(partial=False), found.length, (), found.children)


def _is_integer(node: Node) -> bool:
    return isinstance(node, Leaf) and node.dtype.kind in "iu"


def _renamed(tree: Tree, old: str, new: str) -> Tree:
    names = tuple(new if name == old else name for name, _ in tree.node.fields())
    return Tree(tree.node.replace(names=names), tree.length, (), tree.children)


def _with_index(tree: Tree, name: str, first: int) -> Tree:
    assert isinstance(tree.node, Record)
    labels = Tree(Leaf(primitive="int64"), tree.length, [first + np.arange(tree.length)])
    node = tree.node.replace(
        names=(name, *tree.node.names), children=(labels.node, *tree.node.children)
    )
    return Tree(node, tree.length, (), [labels, *tree.children])
