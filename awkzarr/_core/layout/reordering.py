"""Puts rows that were read in their stored order in another, without a second copy of them.

That is how updated rows, which are stored last, get to their places among all the others.
"""

from typing import NamedTuple

import numpy as np

from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Gather, Piece, Tree
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.ranges import Array, Ranges


class _Moves(NamedTuple):
    """How to carry out an order in place."""

    #: The start, stop and new start of each run that moves to the right and passes no later one.
    #: The last comes first.
    sliding: Array
    #: Where the other items are, and where they go.
    others: Ranges
    places: Ranges


def _moves(order: Ranges) -> _Moves:
    (starts, stops), before = order.runs, order.before
    slides = (starts <= before[:-1]) & (starts == np.minimum.accumulate(starts[::-1])[::-1])
    return _Moves(
        np.stack([starts, stops, before[:-1]])[:, slides][:, ::-1],
        Ranges.of(starts[~slides], stops[~slides]),
        Ranges.of(before[:-1][~slides], before[1:][~slides]),
    )


def _permuted(array: Array, order: Ranges) -> Array:
    """`array[order]`, for an order that has each item once; in place if few items must jump."""
    sliding, others, places = order.memo("moves", lambda: _moves(order))
    if others.count > len(array) // 8:
        return order.take(array)
    data, saved = array.view(np.uint8).data, array[others.indices]
    for start, stop, to in zip(*(sliding * array.itemsize).tolist(), strict=True):
        data[to : to + stop - start] = data[start:stop]
    array[places.indices] = saved
    return array


def reordered(piece: Piece) -> Tree:
    """As `plan.take`, for a tree whose values nothing else refers to. The tree is used up."""
    tree, rows, _ = piece
    if rows.span or not (rows.has_long_runs and rows.count == rows.cover().count == tree.length):
        return plan.take(tree, rows)
    # Other buffers than those of leaves may be shared by several nodes.
    ours = {id(one.buffers[0]) for one in plan.descend(tree) if isinstance(one.node, Leaf)}

    def answer(request: Gather) -> Array:
        if len(request.sources) == 1:
            ((buffer, items),) = request.sources
            if id(buffer) in ours and items.count == len(buffer) and not items.ordered:
                return _permuted(np.asarray(buffer), items)
        return plan.from_memory([request])[0]

    return plan.run(plan.assemble(tree.node, [piece]), lambda requests: list(map(answer, requests)))
