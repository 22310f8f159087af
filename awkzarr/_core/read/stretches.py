"""Reads many rows a stretch at a time, in bounded memory however their sizes vary.

Statistics give only the average size of a part's rows. But offsets are read before content, so a
stretch that is far larger than expected can be given up before its content is read, and cut again.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Gather, Node, Piece, Tree
from awkzarr._core.layout.matching import nbytes
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.view import View, in_order

T = TypeVar("T")

# A stretch may be this many times as large as was asked for.
_SLACK = 1.5


class _TooLarge(Exception):
    """Raised in place of a round of reads that would go past the limit."""


def _limited(fetch: plan.Fetch, most: float) -> plan.Fetch:
    def limited(requests: list[Gather]) -> list[Array]:
        nonlocal most
        most -= sum(one.dtype.itemsize * rows.count for one in requests for _, rows in one.sources)
        if most < 0:
            raise _TooLarge
        return fetch(requests)

    return limited


def _category_bytes(view: View, rows: Ranges, node: Node) -> float:
    """Categories are read whole, however few rows use them."""
    if view.source.part_count is None or not any(one.is_categorical for one in node.descend()):
        return 0
    trees = [piece.tree for piece in view.source.pieces(view.located(rows).cover())]
    return sum(nbytes(node, one) - nbytes(node, one, categories=False) for one in trees)


def _halving(
    view: View, rows: Ranges, size: float, unit: int, node: Node, read: Callable[[Ranges, float], T]
) -> Iterator[T]:
    """Calls `read` with some rows and a limit in bytes, and with each half if it gives up."""
    waiting = [rows]
    while waiting:
        rows = waiting.pop()
        most = _SLACK * size + _category_bytes(view, rows, node) if rows.count > unit else math.inf
        try:
            yield read(rows, most)
        except _TooLarge:
            half = -(-rows.count // (2 * unit)) * unit
            waiting += [rows.cut(half, rows.count), rows.cut(0, half)]


def bounded(view: View, rows: Ranges, size: float, *, unit: int = 1) -> Iterator[Piece]:
    """Rows that should take about `size` bytes, as `View.piece` gives them; in several if not.

    It cuts only at multiples of `unit` rows.
    """

    def read(some: Ranges, most: float) -> Piece:
        return view.piece(some, _limited(view.source.fetcher(SILENT), most))

    return _halving(view, rows, size, unit, view.node, read)


def bounded_trees(
    view: View, rows: Ranges, size: float, node: Node | None = None, progress: Progress = SILENT
) -> Iterator[Tree]:
    """As `bounded`, as trees with the rows in their order. A row that repeats counts each time."""

    def read(some: Ranges, most: float) -> Tree:
        piece = view.piece(some, _limited(view.source.fetcher(progress), most), node)
        if piece.rows.count == piece.tree.length:
            return in_order(piece)
        return plan.run(plan.assemble(piece.tree.node, [piece]), _limited(plan.from_memory, most))

    return _halving(view, rows, size, 1, view.node if node is None else node, read)


def planned(view: View, rows: Ranges, size: float, node: Node | None = None) -> Iterator[Ranges]:
    """Some rows in stretches that statistics expect to take about `size` bytes each."""
    return (rows.cut(first, last) for first, last in pairwise(view.cuts(rows, size, node)))


def trees(view: View, rows: Ranges, size: float, progress: Progress = SILENT) -> Iterator[Tree]:
    """Some rows in trees of about `size` bytes. No rows give one empty tree."""
    for some in planned(view, rows, size) if rows.count else [rows]:
        yield from bounded_trees(view, some, size, progress=progress)
