"""Stand-ins for the blanks of a column that is stored through a user's filter.

A filter may suit only values in some range, or values close to their neighbours, as
`FixedScaleOffset` and `Delta` do. The zero in a hidden row would then be refused, or would spoil
the values after it. So such a row repeats the last visible value, which tells nothing new.
"""

from collections.abc import Callable

import numpy as np

from awkzarr._core.layout.base import Path, Piece, Tree
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.plan import Fetch, from_memory, run
from awkzarr._core.ranges import Ranges


class Unseen(Tree):
    """A leaf without a visible value to repeat. Its blanks must not go through a filter."""

    __slots__ = ()


def with_stand_ins(
    tree: Tree, is_filtered: Callable[[Path], bool], fetch: Fetch = from_memory
) -> Tree:
    """A tree in which the blanks of some columns repeat visible values. Stored buffers stay."""

    def has_work(tree: Tree, path: Path) -> bool:
        node = tree.node
        if tree.is_stored or node.is_categorical:
            return False
        if isinstance(node, Leaf):
            return not node.is_text and is_filtered(path)
        return any(has_work(*one) for one in below(tree, path))

    def below(tree: Tree, path: Path) -> list[tuple[Tree, Path]]:
        pairs = zip(tree.children, tree.node.labels, strict=True)
        return [(child, path if label is None else (*path, label)) for child, label in pairs]

    def filled(tree: Tree, path: Path, seen: Ranges) -> Tree:
        if not has_work(tree, path):
            return tree
        if isinstance(tree.node, Leaf):
            return _repeating(tree, seen.scaled(tree.node.items_per_row))
        reached = run(tree.node.reach(Piece(tree, seen)), fetch)
        children = [
            filled(*one, rows.cover()) for one, rows in zip(below(tree, path), reached, strict=True)
        ]
        if children == tree.children:
            return tree
        return Tree(tree.node, tree.length, tree.buffers, children)

    return filled(tree, (), Ranges.between(0, tree.length))


def _repeating(leaf: Tree, seen: Ranges) -> Tree:
    """Items that are not zero stay, as `pack=False` has kept those on purpose."""
    data = np.asarray(leaf.buffers[0])
    if seen.count == len(data):
        return leaf
    if not seen.count:
        return Unseen(leaf.node, leaf.length, leaf.buffers)
    starts, stops = seen.runs
    gaps = np.append(0, stops), np.append(starts, len(data))
    places = Ranges.of(*gaps).indices
    # The blanks before the first visible value repeat that one.
    values = np.repeat(data[np.append(starts[0], stops - 1)], gaps[1] - gaps[0])
    is_blank = data[places] == np.zeros((), data.dtype)
    data = data.copy()
    data[places[is_blank]] = values[is_blank]
    return Tree(leaf.node, leaf.length, [data])
