"""A pass over all rows in bounded memory, in order or shuffled."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import awkward as ak
import numpy as np

from awkzarr._core.layout import assembly
from awkzarr._core.layout.mapping import nbytes
from awkzarr._core.layout.node import Gather, Node, Piece, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.view import View, in_order
from awkzarr._core.threads import read_ahead

# JOINED: Reads many rows a stretch at a time, in bounded memory however their sizes vary.
#
# Statistics give only the average size of a part's rows. But offsets are read before content, so a
# stretch that is far larger than expected can be given up before its content is read, and cut
# again.


T = TypeVar("T")

# A stretch may be this many times as large as was asked for.
_SLACK = 1.5


class _TooLarge(Exception):
    """Raised in place of a round of reads that would go past the limit."""


def _limited(fetch: assembly.Fetch, most: float) -> assembly.Fetch:
    def limited(requests: list[Gather]) -> list[Array]:
        nonlocal most
        most -= sum(one.dtype.itemsize * rows.count for one in requests for _, rows in one.sources)
        if most < 0:
            raise _TooLarge
        return fetch(requests)

    return limited


def _category_bytes(view: View, rows: Ranges, node: Node) -> float:
    """Categories are read whole, however few rows use them."""
    if view.source.part_count is None or not any(one.is_categorical for one in walk(node)):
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
        return assembly.run(
            assembly.assemble(piece.tree.node, [piece]), _limited(assembly.from_memory, most)
        )

    return _halving(view, rows, size, 1, view.node if node is None else node, read)


def planned(view: View, rows: Ranges, size: float, node: Node | None = None) -> Iterator[Ranges]:
    """Some rows in stretches that statistics expect to take about `size` bytes each."""
    return (rows.cut(first, last) for first, last in pairwise(view.cuts(rows, size, node)))


def trees(view: View, rows: Ranges, size: float, progress: Progress = SILENT) -> Iterator[Tree]:
    """Some rows in trees of about `size` bytes. No rows give one empty tree."""
    for some in planned(view, rows, size) if rows.count else [rows]:
        yield from bounded_trees(view, some, size, progress=progress)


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
    buffers = sum(len(node.roles) for node in walk(whole.node))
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
            trees = [assembly.run(assembly.assemble(view.node, [tree.all() for tree in trees]))]
        return view.wrap(assembly.build(trees[0]))

    pieces = (one for rows in windows for one in bounded(view, rows, window_bytes, unit=size))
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
    tree = assembly.take(window.tree, rows)
    if rows.span and rows.count < window.tree.length:
        return assembly.copied(tree, categories=lambda shared: shared)
    return tree
