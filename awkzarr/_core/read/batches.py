"""A pass over all rows in bounded memory, in order or shuffled."""

import operator
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Piece, Tree
from awkzarr._core.ranges import Ranges
from awkzarr._core.read import stretches
from awkzarr._core.read.view import View
from awkzarr._core.threads import read_ahead

#: What `numpy.random.default_rng` takes.
Seed = (
    int
    | Sequence[int]
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | None
)
#: The index of one share of the rows, and the number of shares.
Shard = tuple[int, int]

_WINDOW_BYTES = 32 << 20
_SHUFFLED_WINDOW_BYTES = 64 << 20
# The chunks at a block's ends are decoded for its neighbours too. With this many bytes for
# each buffer, that adds about a quarter.
_BLOCK_BYTES_PER_BUFFER = 256 << 10
_FEWEST_BLOCKS_PER_WINDOW = 4


class Share(NamedTuple):
    """Places `first` to `last` in the order of a pass."""

    first: int
    last: int
    #: Tells it from the other shares, which are mixed in other ways.
    number: int
    #: The order depends on this: its blocks are small enough to give so many shares several each.
    among: int


class Mixing(NamedTuple):
    """How a shuffle groups rows. With the seed, these two numbers decide the order."""

    #: Neighbouring rows that are read together.
    block: int
    #: Rows that are mixed in memory.
    window: int


def batches(
    view: View, size: int, *, shuffle: bool, seed: Seed, shard: Shard | None, start: int
) -> Iterator[ak.Array]:
    """The arguments are checked now, and nothing is read until the first batch is asked for."""
    size, start = operator.index(size), operator.index(start)
    if size < 1:
        raise ValueError(f"a batch must have at least one row, not {size}")
    if start < 0:
        raise ValueError(f"start counts the batches to leave out, and cannot be {start}")
    index, count = (0, 1) if shard is None else _checked(shard)
    is_fresh = seed is None or isinstance(seed, np.random.Generator | np.random.BitGenerator)
    if shuffle and is_fresh and (start or count > 1):
        raise ValueError(
            "a shuffle with shard or start needs a seed, such as an integer. Without one, or with "
            "a generator, each call would have another order."
        )
    share = Share(view.length * index // count, view.length * (index + 1) // count, index, count)
    return batches_of(view, size, share, np.random.default_rng(seed) if shuffle else None, start)


def batches_of(
    view: View,
    size: int,
    share: Share,
    random: np.random.Generator | None,
    start: int,
    mixing: Mixing | None = None,
) -> Iterator[ak.Array]:
    """A share's batches from number `start` on; shuffled if there is a generator.

    `mixing` is that of the pass that is being resumed. By default it suits the size of the rows.
    """
    if random is None:
        return _batches(view, _windows(view, size, share, start * size), size, _WINDOW_BYTES)
    windows = _shuffled_windows(view, random, share, start * size, mixing)
    return _batches(view, windows, size, _SHUFFLED_WINDOW_BYTES)


def _checked(shard: Shard) -> Shard:
    try:
        index, count = map(operator.index, shard)
    except (TypeError, ValueError):
        raise TypeError(f"shard must be two integers, (index, count), not {shard!r}") from None
    if not 0 <= index < count:
        raise ValueError(f"a shard's index must be from 0 to its count less 1, not {shard!r}")
    return index, count


def _windows(view: View, size: int, share: Share, skipped: int) -> Iterator[Ranges]:
    """A shard's rows after the first `skipped`, in stretches of whole batches."""
    rows = view.all.cut(share.first, share.last)
    rows = rows.cut(skipped, rows.count)
    ends = {min(-(-cut // size) * size, rows.count) for cut in view.cuts(rows, _WINDOW_BYTES)}
    for first, last in pairwise(sorted(ends)):
        yield rows.cut(first, last)


def mixing_for(view: View) -> Mixing:
    """It follows from all of the source's columns, so the view's own have no say in the order."""
    whole = View(view.source)
    row_bytes = whole.nbytes(whole.all) / whole.length
    buffers = sum(len(node.roles) for node in whole.node.descend())
    block_bytes = min(
        max(buffers, 1) * _BLOCK_BYTES_PER_BUFFER,
        _SHUFFLED_WINDOW_BYTES // _FEWEST_BLOCKS_PER_WINDOW,
    )
    # As powers of two, they seldom change when a compaction changes the estimate a little.
    block, window = (
        1 << (int(size / row_bytes) | 1).bit_length() - 1
        for size in (block_bytes, _SHUFFLED_WINDOW_BYTES)
    )
    return Mixing(block, window)


def _shuffled_windows(
    view: View, random: np.random.Generator, share: Share, skipped: int, mixing: Mixing | None
) -> Iterator[Ranges]:
    """Blocks of rows in random order; a shard's share of them; and its rows mixed by window."""
    if not view.length:
        return
    block, window = mixing or mixing_for(view)
    block = min(block, max(view.length // (_FEWEST_BLOCKS_PER_WINDOW * share.among), 1))
    # The blocks start elsewhere for each seed, so that neighbours do not always travel together.
    edges = np.arange(-random.integers(block), view.length + block, block).clip(0, view.length)
    mix = random.permutation(len(edges) - 1)
    rows = Ranges.of(edges[:-1][mix], edges[1:][mix]).cut(share.first, share.last)
    entropy = random.integers(2**63, size=2).tolist()
    # Windows of equal size, so that the last is mixed as well as the others.
    count = -(-rows.count // window)
    for number in range(count):
        first, last = rows.count * number // count, rows.count * (number + 1) // count
        if last > skipped:
            # Each window has a generator of its own, so skipped ones need not be mixed.
            own = np.random.default_rng([*entropy, share.number, number])
            inside = own.permutation(last - first)
            yield Ranges.at(rows.cut(first, last).indices[inside[max(skipped - first, 0) :]])


def _batches(
    view: View, windows: Iterator[Ranges], size: int, window_bytes: int
) -> Iterator[ak.Array]:
    def array(trees: list[Tree]) -> ak.Array:
        if len(trees) > 1:
            trees = [plan.run(plan.assemble(view.node, [tree.all() for tree in trees]))]
        return view.wrap(plan.build(trees[0]))

    pieces = (
        one for rows in windows for one in stretches.bounded(view, rows, window_bytes, unit=size)
    )
    # The rows of the batch that is being gathered, which may come from several windows.
    gathered: list[Tree] = []
    lacking = size
    for piece in read_ahead(pieces):
        first = 0
        while first < piece.rows.count:
            gathered.append(_own_tree(piece, first, first + lacking))
            first, lacking = first + lacking, lacking - gathered[-1].length
            if not lacking:
                ready, gathered, lacking = [array(gathered)], [], size
                yield ready.pop()
        del piece
    if gathered:
        yield array(gathered)


def _own_tree(window: Piece, first: int, last: int) -> Tree:
    """Some of a window's rows. As a view, a batch that is kept would keep the window alive."""
    rows = window.rows.cut(first, last)
    tree = plan.take(window.tree, rows)
    if rows.span and rows.count < window.tree.length:
        return plan.copied(tree, categories=lambda shared: shared)
    return tree
