"""Rows that are grids of cells: regular lists, perhaps of regular lists, around each cell."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from awkzarr._core.layout import assembly
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.mapping import mapped_on
from awkzarr._core.layout.node import FormMapping, Kind, Node, Piece, Plan, Tree
from awkzarr._core.ranges import Ranges, offsets_from, shares

#: From ordered cells to the pieces that hold their values in stored order, and each one's place.
FindCells = Callable[[Ranges], Plan[tuple[list[Piece], Ranges]]]

# Up to so many runs of cells get a piece each, which leaves the reading of their values for later.
_FEW_RUNS = 64


def has_grid(node: Node, grid: Sequence[int]) -> bool:
    for size in grid:
        if not (isinstance(node, Regular) and node.size == size and node.kind is Kind.LIST):
            return False
        node = node.content
    return True


def cell_form(node: Node, levels: int) -> Node:
    for _ in range(levels):
        node = node.content
    return node


def picked(pieces: Sequence[Piece], ranks: Ranges) -> list[Piece]:
    """Some of the pieces' rows, by their ordered places among all of them."""
    bounds = offsets_from(np.array([piece.rows.count for piece in pieces], np.int64))
    return [
        pieces[i].into(pieces[i].tree, pieces[i].rows.pick(some))
        for i, some in shares(ranks, bounds).items()
    ]


def cells_of(node: Node, pieces: list[Piece], levels: int) -> Plan[list[Piece]]:
    """All that lies so many levels below some rows, down nodes that each have one child."""
    for _ in range(levels):
        node, (pieces,) = node.content, (yield from assembly.step(node, pieces)).children
    return pieces


def as_patch(cells: Tree, grid: Sequence[int]) -> Tree:
    """Cells as a patch stores them: one in each row, inside a list of size 1 for each axis.

    So the part costs the same however many cells a row of the grid has.
    """
    return _around(cells, [1] * len(grid))


def in_grid(patch: Tree, grid: Sequence[int]) -> Tree:
    """A patch's tree with the sizes of its dataset's rows, so that its form can join theirs.

    The last row may lack cells, so only those that the patch names can be read from it.
    """
    if not grid or not has_grid(patch.node, [1] * len(grid)):
        return patch
    below = in_grid(patch.child(0), grid[1:])
    node = patch.node.replace(size=grid[0], children=(below.node,))
    return Tree(node, -(-below.length // grid[0]), (), [below])


def form_in_grid(node: Node, grid: Sequence[int]) -> Node:
    """The form that `in_grid` gives."""
    if not grid:
        return node
    return node.replace(size=grid[0], children=(form_in_grid(node.content, grid[1:]),))


def _around(cells: Tree, grid: Sequence[int]) -> Tree:
    for size in reversed(grid):
        cells = Tree(Regular(size=size, children=(cells.node,)), cells.length // size, (), [cells])
    return cells


class _Spliced(Tree):
    """Cells that lie in other trees. It has no buffers, and `plan.step` puts those in its place."""

    __slots__ = ("_find",)

    is_spliced = True

    def __init__(self, node: Node, length: int, find: FindCells) -> None:
        super().__init__(node, length, (), assembly.empty(node).children)
        self._find = find

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        cover = rows.cover()
        pieces, places = yield from self._find(cover)
        pieces = [one.into(mapped_on(one.tree, self.node, mapping)) for one in pieces]
        places = places.pick(rows.within(cover))
        if len(places.runs[0]) > _FEW_RUNS:
            return [Piece((yield from assembly.assemble(node, pieces)), places)]
        runs = zip(*(side.tolist() for side in places.runs), strict=True)
        return [one for run in runs for one in picked(pieces, Ranges.between(*run))]


def spliced(node: Node, length: int, grid: Sequence[int], find: FindCells) -> Tree:
    """So many rows of the form `node`, whose cells a function finds."""
    return _around(_Spliced(cell_form(node, len(grid)), length * math.prod(grid), find), grid)
