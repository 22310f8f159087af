"""Rows that are grids of cells, which have one level of regular lists for each axis.

`grid` is always the shape of one row. A dataset of 10 by 4 by 3 cells has the grid `(4, 3)`.
"""

import math
from collections.abc import Callable, Sequence

from awkzarr._core.layout import assembly
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.node import FormMapping, Kind, Node, Piece, Plan, Tree
from awkzarr._core.layout.splicing import in_order
from awkzarr._core.layout.union_mapping import mapped_on
from awkzarr._core.ranges import Ranges

#: A function that takes the numbers of some cells in order. It finds the pieces that hold their
#: values, and each cell's position among the rows of those pieces.
FindCells = Callable[[Ranges], Plan[tuple[list[Piece], Ranges]]]


def has_grid(node: Node, grid: Sequence[int]) -> bool:
    """Whether a form starts with regular lists of the sizes in `grid`."""
    for size in grid:
        if not (isinstance(node, Regular) and node.size == size and node.kind is Kind.LIST):
            return False
        node = node.content
    return True


def cell_form(node: Node, levels: int) -> Node:
    """Return the form of one cell, for rows that are grids with `levels` axes."""
    for _ in range(levels):
        node = node.content
    return node


def cells_of(node: Node, pieces: list[Piece], levels: int) -> Plan[list[Piece]]:
    """Find the pieces that lie `levels` nodes below some rows. Each node must have one child."""
    for _ in range(levels):
        node, (pieces,) = node.content, (yield from assembly.step(node, pieces)).children
    return pieces


def as_patch(cells: Tree, grid: Sequence[int]) -> Tree:
    """Return cells as a patch stores them: one in each row, in a list of size 1 for each axis.

    The patch's size then depends only on the cells that changed, and not on the size of the grid.
    """
    return _around(cells, [1] * len(grid))


def in_grid(patch: Tree, grid: Sequence[int]) -> Tree:
    """Return a patch's tree with the list sizes of its dataset, so that the two forms can join.

    The last row may be incomplete, so only the cells that the patch really has may be read.
    """
    if not grid or not has_grid(patch.node, [1] * len(grid)):
        return patch
    below = in_grid(patch.child(0), grid[1:])
    node = patch.node.replace(size=grid[0], children=(below.node,))
    return Tree(node, -(-below.length // grid[0]), (), [below])


def form_in_grid(node: Node, grid: Sequence[int]) -> Node:
    """Return the form that `in_grid` gives to a patch of the form `node`."""
    if not grid:
        return node
    return node.replace(size=grid[0], children=(form_in_grid(node.content, grid[1:]),))


def _around(cells: Tree, grid: Sequence[int]) -> Tree:
    """Return cells inside regular lists of the sizes in `grid`."""
    for size in reversed(grid):
        cells = Tree(Regular(size=size, children=(cells.node,)), cells.length // size, (), [cells])
    return cells


class _Spliced(Tree):
    """A tree of cells without buffers. `assemble` replaces it with the trees that hold them."""

    __slots__ = ("_find",)

    is_spliced = True

    def __init__(self, node: Node, length: int, find: FindCells) -> None:
        super().__init__(node, length, (), assembly.empty(node).children)
        self._find = find

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        cover = rows.cover()
        pieces, places = yield from self._find(cover)
        pieces = [one.into(mapped_on(one.tree, self.node, mapping)) for one in pieces]
        return (yield from in_order(node, pieces, places.pick(rows.within(cover))))


def spliced(node: Node, length: int, grid: Sequence[int], find: FindCells) -> Tree:
    """Return a tree of `length` rows of the form `node`, whose cells are looked up by `find`."""
    return _around(_Spliced(cell_form(node, len(grid)), length * math.prod(grid), find), grid)
