"""Reads single cells of rows that are grids. Cells are counted in C order, row after row."""

import math

import numpy as np

from awkzarr._core.layout import grids, plan
from awkzarr._core.layout.base import Node, Piece, Plan, Tree
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.read.inside import grid_of, pieces_of
from awkzarr._core.read.view import View, in_order


def cell_pieces(
    view: View, levels: int, unit: int, cells: Ranges
) -> Plan[tuple[list[Piece], Ranges]]:
    """The pieces that hold some cells in stored order, and the place of each cell among those.

    The cells lie `levels` nodes below the top of the view's form, and each row has `unit`.
    """
    rows = cells.groups(unit)
    located = view.located(rows)
    stored = located.scaled(unit).pick(cells.within(rows.scaled(unit)))
    cover, rows = stored.cover(), located.cover()
    ranks, window = cover.within(rows.scaled(unit)), list[Ints]()
    if (grid := grid_of(view)) and math.prod(grid) == unit:
        places, *others = np.unravel_index(ranks.indices, (rows.count, *grid))
        for along in others:
            kept, inside = np.unique(along, return_inverse=True)
            window.append(kept)
            places = places * len(kept) + inside
        ranks = Ranges.at(places)
    node, pieces = pieces_of(view, rows, window)
    pieces = yield from grids.cells_of(node, pieces, levels)
    return grids.picked(pieces, ranks), stored.within(cover)


def read_cells(view: View, levels: int, unit: int, cells: Ranges, node: Node | None = None) -> Tree:
    """Some cells in memory: in their own form, or in `node`, which leaves parts of it out."""
    node = grids.cell_form(view.node, levels) if node is None else node
    if not cells.count:
        return plan.empty(node)
    fetch = view.source.fetcher(SILENT)
    pieces, places = plan.run(cell_pieces(view, levels, unit, cells), fetch)
    return in_order(Piece(plan.run(plan.assemble(node, pieces), fetch), places))
