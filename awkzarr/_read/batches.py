"""A pass over all rows in bounded memory, in order or shuffled."""

import operator
from collections.abc import Iterator, Sequence
from itertools import pairwise

import awkward as ak
import numpy as np

from awkzarr._nodes import plan
from awkzarr._ranges import Ranges
from awkzarr._read.view import View
from awkzarr._threads import read_ahead

#: What `numpy.random.default_rng` takes.
Seed = (
    int
    | Sequence[int]
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | None
)

_WINDOW_BYTES = 32 << 20
_SHUFFLED_WINDOW_BYTES = 48 << 20
# The chunks at a block's ends are decoded for its neighbours too. With this many bytes for
# each buffer, that adds about a quarter.
_BLOCK_BYTES_PER_BUFFER = 256 << 10
_FEWEST_BLOCKS_PER_WINDOW = 4


def _windows(order: Ranges, cuts: list[int], size: int) -> Iterator[Ranges]:
    """Stretches of whole batches, each ending near one of the cuts."""
    ends = sorted({min(-(-cut // size) * size, order.count) for cut in cuts})
    return (order.cut(first, last).cover() for first, last in pairwise(ends))


def _mixed(view: View, rows: Ranges, random: np.random.Generator) -> tuple[Ranges, list[int]]:
    """All rows as blocks in random order, and where each window of blocks ends."""
    buffers = sum(len(node.roles) for node in view.node.descend())
    most = _SHUFFLED_WINDOW_BYTES // _FEWEST_BLOCKS_PER_WINDOW
    block = min(max(buffers, 1) * _BLOCK_BYTES_PER_BUFFER, most)
    edges = np.array(view.cuts(rows, block))
    mix = random.permutation(len(edges) - 1)
    starts, stops = edges[:-1][mix], edges[1:][mix]
    ends = np.cumsum(stops - starts)
    # Windows of equal size, so that the last is mixed as well as the others.
    windows = np.array_split(ends, -(-len(ends) * block // _SHUFFLED_WINDOW_BYTES))
    return Ranges.of(starts, stops), [0, *(int(window[-1]) for window in windows)]


def batches(
    view: View, size: int, *, shuffle: bool = False, seed: Seed = None
) -> Iterator[ak.Array]:
    size = operator.index(size)
    if size < 1:
        raise ValueError(f"a batch must have at least one row, not {size}")
    return _batches(view, size, np.random.default_rng(seed) if shuffle else None)


def _batches(view: View, size: int, random: np.random.Generator | None) -> Iterator[ak.Array]:
    rows = Ranges.between(0, view.source.length)
    if not rows.count:
        return
    order, cuts = _mixed(view, rows, random) if random else (rows, view.cuts(rows, _WINDOW_BYTES))
    for window in read_ahead(view.tree, _windows(order, cuts, size)):
        inside = Ranges.at(random.permutation(window.length)) if random else window.all().rows
        for some in inside.pieces(size):
            batch = plan.take(window, some)
            if some.span and some is not inside:
                # As a view, a batch that is kept would keep its whole window alive.
                batch = plan.copied(batch, categories=lambda shared: shared)
            yield view.wrap(plan.build(batch))
        del window, batch
