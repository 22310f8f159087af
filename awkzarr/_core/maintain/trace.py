"""From items of a buffer back to the rows that use them."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from awkzarr._core.layout.base import Piece, Tree
from awkzarr._core.layout.plan import Fetch, run
from awkzarr._core.ranges import BLOCK, Ranges


def own_rows(tree: Tree, buffer: int, items: range) -> range:
    """The rows of a tree that use some items of one of its own buffers."""

    def used(rows: int) -> int:
        return tree.node.sizes(rows)[buffer]

    def is_past(row: int) -> bool:
        return used(row + 1) > items.stop and used(row) - used(0) >= items.stop

    rows = range(tree.length)
    first = bisect_left(rows, True, key=lambda row: used(row + 1) > items.start)
    return range(first, bisect_left(rows, True, key=is_past))


def top_rows(route: Sequence[tuple[Tree, int]], rows: range, fetch: Fetch) -> range:
    """The first to the last top row that reaches some rows, down a route of child numbers."""
    for tree, child in reversed(route):
        rows = _reaching(tree, child, rows, fetch)
    return rows


def _reaching(tree: Tree, child: int, items: range, fetch: Fetch) -> range:
    def reaches(start: int, stop: int) -> bool:
        reached = run(tree.node.reach(Piece(tree, Ranges.between(start, stop))), fetch)
        low, high = reached[child].cover().rank(np.array([items.start, items.stop]))
        return bool(low < high)

    size = BLOCK if tree.node.roles else max(tree.length, 1)
    blocks = [range(at, min(at + size, tree.length)) for at in range(0, tree.length, size)]
    blocks = [block for block in blocks if reaches(block.start, block.stop)]
    if not blocks:
        return range(0)
    low, high = blocks[0], blocks[-1]
    first = bisect_left(low, True, key=lambda row: reaches(low.start, row + 1))
    last = bisect_left(high, True, key=lambda row: not reaches(row, high.stop))
    return range(low.start + first, high.start + last)
