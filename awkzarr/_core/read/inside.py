"""Reads inside rows: only some items of their lists."""

from collections.abc import Sequence

import numpy as np

from awkzarr._core.layout import columns, plan
from awkzarr._core.layout.base import Node, Piece, Tree
from awkzarr._core.layout.cutting import cut
from awkzarr._core.layout.forms import check_primitives
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.read.source import Computed
from awkzarr._core.read.view import View, in_order


def grid_of(view: View) -> tuple[int, ...]:
    """The axes inside a row along which another tool's store has chunks of its own."""
    return view.source.grid if isinstance(view.source, Computed) else ()


def pieces_of(view: View, stored: Ranges, window: Sequence[Ints]) -> tuple[Node, list[Piece]]:
    """Ordered stored rows, and their form. `window` keeps some positions along `grid_of`."""
    check_primitives(view.node, view.name)
    if not window:
        return view.node, view.source.pieces(stored)
    assert isinstance(view.source, Computed)
    pieces = view.source.pieces(stored, *window)
    node = pieces[0].tree.node
    return (node if view.kept is None else columns.keep(node, view.kept)), pieces


def read_cut(
    view: View,
    rows: Ranges,
    cuts: Sequence[slice],
    progress: Progress = SILENT,
    *,
    preview: bool = False,
) -> Piece:
    """As `View.piece`, with the arguments of `cutting.cut`."""
    stored = view.located(rows)
    cover, cuts, window = stored.cover(), list(cuts), []
    for axis, size in enumerate(grid_of(view)[: len(cuts)]):
        wanted = range(size)[cuts[axis]]
        window.append(np.sort(np.array(wanted, np.int64)))
        cuts[axis] = slice(None, None, 1 if wanted.step > 0 else -1)
    node, pieces = pieces_of(view, cover, window)
    tree = plan.run(cut(node, pieces, cuts, preview=preview), view.source.fetcher(progress))
    return Piece(tree, stored.within(cover))


def cut_tree(view: View, rows: Ranges, cuts: Sequence[slice], progress: Progress) -> Tree:
    return in_order(read_cut(view, rows, cuts, progress))
