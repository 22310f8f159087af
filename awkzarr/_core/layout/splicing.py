"""Mixing the rows of several trees, as a read must where edits have replaced some values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.layout import assembly
from awkzarr._core.layout.node import Node, Piece, Plan
from awkzarr._core.ranges import Ints, Ranges, offsets_from, shares

# Up to this many runs of adjacent rows each get a piece of their own, so that their values are
# read only if they are needed. With more runs, the values are read at once.
_FEW_RUNS = 64


class RowMap(NamedTuple):
    """For each row that a dataset has now: its base row, and the position of its values."""

    base: Ranges
    stored: Ranges


def row_map(
    base_rows: int, deletions: Sequence[Ranges], patches: Sequence[tuple[Ranges, int]]
) -> RowMap:
    """Apply deletions and patches to `base_rows` rows, or to as many cells.

    Each patch is the base rows that it replaces, and the stored position of its first value.
    """
    # Cut the rows wherever an edit's run starts or ends. Rows between two cuts have the same edits.
    sides = (side for rows in (*deletions, *(one for one, _ in patches)) for side in rows.runs)
    # A stable sort is quick on runs that are sorted already. `np.unique` is 100 times slower.
    edges = np.sort(np.concatenate([[0, base_rows], *sides]), kind="stable")
    edges = edges[np.append(True, edges[1:] != edges[:-1])]

    def stretches(rows: Ranges) -> Ints:
        return Ranges.of(*(np.searchsorted(edges, side) for side in rows.runs)).indices

    positions = edges[:-1].copy()
    for rows, first in patches:
        at = stretches(rows)
        positions[at] = first + rows.rank(edges[at])
    lengths = np.diff(edges)
    for rows in deletions:
        lengths[stretches(rows)] = 0
    return RowMap(*(Ranges.of(starts, starts + lengths) for starts in (edges[:-1], positions)))


def picked(pieces: Sequence[Piece], ranks: Ranges) -> list[Piece]:
    """Return the rows at the ascending positions `ranks` among all the pieces' rows, end to end."""
    bounds = offsets_from(np.array([piece.rows.count for piece in pieces], np.int64))
    return [
        pieces[i].into(pieces[i].tree, pieces[i].rows.pick(some))
        for i, some in shares(ranks, bounds).items()
    ]


def in_order(node: Node, pieces: list[Piece], ranks: Ranges) -> Plan[list[Piece]]:
    """Do what `picked` does for `ranks` in any order. `node` is the form that is being read."""
    if len(ranks.runs[0]) > _FEW_RUNS:
        return [Piece((yield from assembly.assemble(node, pieces)), ranks)]
    runs = zip(*(side.tolist() for side in ranks.runs), strict=True)
    return [one for run in runs for one in picked(pieces, Ranges.between(*run))]
