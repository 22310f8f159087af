"""Converts parts that were written before anybody knew the dataset's types.

`to_zarr` and a `Writer` give new rows their column's type before they write them. `write_part`
cannot, so `commit` rewrites those parts that would otherwise be refused, and no others.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from awkzarr._core.layout import logical, plan
from awkzarr._core.layout.base import Node, Tree
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.join import TypesDiffer, join
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.write.joining import Joining


def conformed(joining: Joining, trees: Sequence[Tree]) -> Iterator[tuple[int, Tree]]:
    """The number and the new rows of each part that joins the rows before it only if converted."""
    node = joining.node
    for i, tree in enumerate(trees):
        if same_form(node, tree.node):
            continue
        if (_is_typed(node) or _is_typed(tree.node)) and not _joins(node, tree.node):
            rows = plan.run(plan.load(tree.node, tree), ChunkReader())
            tree = replace(joining, node=node).conformed(rows)
            if not same_form(tree.node, rows.node):
                yield i, tree
        # The commit reports a part that does not join.
        with suppress(TypesDiffer):
            node = join(node, tree.node, evolve=joining.evolve).node


def _is_typed(node: Node) -> bool:
    return any(one.is_categorical or logical.of(one) for one in node.descend())


def _joins(old: Node, new: Node) -> bool:
    try:
        join(old, new, evolve=False)
    except TypesDiffer:
        return False
    return True
