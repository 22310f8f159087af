"""Reads many rows in bounded memory: as trees of a given size, or as batches, perhaps shuffled.

Statistics give only the average size of a part's rows. But offsets are read before content, so a
stretch of rows that is far larger than expected is given up before its content is read, and halved.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import awkward as ak
import numpy as np

from awkzarr._core.keys.sorting import order_of_integers
from awkzarr._core.layout import assembly
from awkzarr._core.layout.node import Gather, Node, Piece, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges, slices
from awkzarr._core.read.reordering import Placed, Reordering
from awkzarr._core.read.view import View, in_order
from awkzarr._core.threads import read_ahead

T = TypeVar("T")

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

# A window is the rows that are in memory together, and that batches are cut from.
_WINDOW_BYTES = 32 << 20
_SHUFFLED_WINDOW_BYTES = 64 << 20
# A shuffle reads blocks of neighbouring rows, and decodes the chunks at their ends twice. With
# blocks of this many bytes for each buffer, that adds about a quarter to the work.
_BLOCK_BYTES_PER_BUFFER = 256 << 10
_FEWEST_BLOCKS_PER_WINDOW = 4
# A stretch of rows may take this many times the bytes that were asked for.
_SLACK = 1.5
# Rows out of order go through temporary files if that spares decoding each chunk this many times.
_MOST_DECODINGS, _CHUNK_BYTES = 4, 32 << 10


class TooLarge(BaseException):
    """An `Allowance` is spent. It is no `Exception`, so that a user's handlers let it pass."""


class Allowance:
    """The bytes that a read, or one call of a user's function, may still load."""

    def __init__(self, most: float) -> None:
        self.left = most

    def spend(self, nbytes: float) -> None:
        self.left -= nbytes
        if self.left < 0:
            raise TooLarge

    def counting(self, fetch: assembly.Fetch) -> assembly.Fetch:
        """Wrap `fetch` so that it raises `TooLarge` before it would read past the allowance."""

        def counted(requests: list[Gather]) -> list[Array]:
            self.spend(
                sum(r.dtype.itemsize * rows.count for r in requests for _, rows in r.sources)
            )
            return fetch(requests)

        return counted


def _category_bytes(view: View, rows: Ranges, node: Node) -> float:
    """Return the bytes of the categories of some rows' parts, which are always read whole."""
    if view.source.part_count is None or not any(one.is_categorical for one in walk(node)):
        return 0
    pieces = view.source.pieces(view.located(rows).cover())
    trees = [tree for piece in pieces for tree in piece.tree.sources(node)]
    return sum(nbytes(node, one) - nbytes(node, one, categories=False) for one in trees)


def _halving(
    view: View, rows: Ranges, size: float, unit: int, node: Node, read: Callable[[Ranges, float], T]
) -> Iterator[T]:
    """Yield `read(rows, limit in bytes)`. Where that raises `TooLarge`, read each half instead.

    The rows are cut only at multiples of `unit`.
    """
    waiting = [rows]
    while waiting:
        rows = waiting.pop()
        most = _SLACK * size + _category_bytes(view, rows, node) if rows.count > unit else math.inf
        try:
            yield read(rows, most)
        except TooLarge:
            half = -(-rows.count // (2 * unit)) * unit
            waiting += [rows.cut(half, rows.count), rows.cut(0, half)]


def bounded_trees(
    view: View, rows: Ranges, size: float, node: Node | None = None, progress: Progress = SILENT
) -> Iterator[Tree]:
    """Yield some rows, in their order, as one tree, or as several if they take over `size` bytes.

    A row that is asked for several times counts each time.
    """

    def read(some: Ranges, most: float) -> Tree:
        piece = view.piece(some, Allowance(most).counting(view.source.fetcher(progress)), node)
        if piece.rows.count == piece.tree.length:
            return in_order(piece)
        return assembly.run(
            assembly.assemble(piece.tree.node, [piece]),
            Allowance(most).counting(assembly.from_memory),
        )

    return _halving(view, rows, size, 1, view.node if node is None else node, read)


def planned(view: View, rows: Ranges, size: float, node: Node | None = None) -> Iterator[Ranges]:
    """Cut some rows into stretches that take about `size` bytes each, going by statistics."""
    if rows.count == 1:
        return iter([rows])
    return (rows.cut(first, last) for first, last in pairwise(view.cuts(rows, size, node)))


def trees(view: View, rows: Ranges, size: float, progress: Progress = SILENT) -> Iterator[Tree]:
    """Yield some rows as trees of about `size` bytes. If there are no rows, yield an empty tree."""
    if _is_far_from_order(view, rows, size):
        yield from read_ahead(_reordered(view, rows, size, progress))
        return
    for some in planned(view, rows, size) if rows.count else [rows]:
        yield from bounded_trees(view, some, size, progress=progress)


def _is_far_from_order(view: View, rows: Ranges, size: float) -> bool:
    """Whether reading some rows in stretches of `size` bytes would decode chunks many times."""
    if view.rows is None or (stored := view.located(rows)).ordered:
        return False
    nbytes = view.nbytes(rows)
    if (stretches := nbytes / size) <= _MOST_DECODINGS:
        return False
    buffers = sum(len(node.roles) for node in walk(view.node))
    block = max(int(_CHUNK_BYTES * buffers * rows.count / nbytes), 1)
    sample = stored.cut(0, math.ceil(rows.count / stretches))
    blocks = stored.cover().groups(block).count
    return stretches * sample.groups(block).count > _MOST_DECODINGS * blocks


def _reordered(view: View, rows: Ranges, size: float, progress: Progress) -> Iterator[Tree]:
    """Do what `trees` does, reading the rows in stored order."""
    nbytes, stored = view.nbytes(rows), view.located(rows)
    if stored.cover().count == rows.count:
        # No row repeats, so ranks give what `stored.sorting()` would, without a second sort.
        places = np.empty(rows.count, np.int64)
        for at in slices(rows.count):
            places[stored.cover().rank(stored.indices[at])] = np.arange(at.start, at.stop)
        in_store = view.at_stored(stored.cover())
    else:
        places = order_of_integers(stored.indices)
        in_store = view.at_stored(Ranges.at(stored.indices[places]))

    def read() -> Iterator[Placed]:
        first = 0
        for some in planned(in_store, in_store.all, size):
            for tree in bounded_trees(in_store, some, size, progress=progress):
                yield Placed(tree, places[first : first + tree.length])
                first += tree.length

    return Reordering(view.node, size).in_order(read(), range(rows.count), nbytes)


class Share(NamedTuple):
    """The rows that one reader gets: `[first:last]` of all rows, after any shuffle of blocks."""

    first: int
    last: int
    #: The share's number, which seeds its shuffle, so that each share is mixed in its own way.
    number: int
    #: The number of shares. A shuffle makes its blocks small enough to give each share several.
    among: int


class Mixing(NamedTuple):
    """How a shuffle groups rows. With the seed, these two numbers decide the order."""

    #: The number of neighbouring rows that are read together.
    block: int
    #: The number of rows that are mixed in memory.
    window: int


def batches(
    view: View, size: int, *, shuffle: bool, seed: Seed, shard: Shard | None, start: int
) -> Iterator[ak.Array]:
    """Check the arguments of `Dataset.batches`, and return its iterator. Nothing is read yet."""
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
    """Return a share's batches from number `start` on, shuffled if `random` is given.

    To resume a pass, give the `mixing` that it used. The default suits the size of the rows.
    """
    if random is None:
        return _batches(view, _in_order(view, size, share, start * size), size)
    return of_windows(view, _shuffled_windows(view, random, share, start * size, mixing), size)


def of_windows(view: View, windows: Iterable[Ranges], size: int) -> Iterator[ak.Array]:
    """Return the batches of rows in any order, which are read a shuffle's window at a time."""
    return _batches(view, _pieces(view, windows, size, _SHUFFLED_WINDOW_BYTES), size)


def _checked(shard: Shard) -> Shard:
    try:
        index, count = map(operator.index, shard)
    except (TypeError, ValueError):
        raise TypeError(f"shard must be two integers, (index, count), not {shard!r}") from None
    if not 0 <= index < count:
        raise ValueError(f"a shard's index must be from 0 to its count less 1, not {shard!r}")
    return index, count


def _in_order(view: View, size: int, share: Share, skipped: int) -> Iterator[Piece]:
    """Yield a share's rows after the first `skipped`, as windows in memory."""
    rows = view.all.cut(share.first, share.last)
    rows = rows.cut(skipped, rows.count)
    if _is_far_from_order(view, rows, _WINDOW_BYTES):
        yield from (tree.all() for tree in _reordered(view, rows, _WINDOW_BYTES, SILENT))
        return
    ends = {min(-(-cut // size) * size, rows.count) for cut in view.cuts(rows, _WINDOW_BYTES)}
    windows = (rows.cut(first, last) for first, last in pairwise(sorted(ends)))
    yield from _pieces(view, windows, size, _WINDOW_BYTES)


def mixing_for(view: View) -> Mixing:
    """Choose how to shuffle. All columns count, so that `columns=` cannot change the order."""
    whole = View(view.source.uncut)
    row_bytes = whole.nbytes(whole.all) / whole.length
    buffers = sum(len(node.roles) for node in walk(whole.node))
    block_bytes = min(
        max(buffers, 1) * _BLOCK_BYTES_PER_BUFFER,
        _SHUFFLED_WINDOW_BYTES // _FEWEST_BLOCKS_PER_WINDOW,
    )
    # Both sizes are powers of two, so a compaction that changes the estimate seldom changes them.
    block, window = (
        1 << (int(size / row_bytes) | 1).bit_length() - 1
        for size in (block_bytes, _SHUFFLED_WINDOW_BYTES)
    )
    return Mixing(block, window)


def shuffled_blocks(
    view: View, random: np.random.Generator, share: Share, block: int
) -> tuple[Ranges, list[int]]:
    """Return a share's rows as blocks in random order, and a seed for mixing them further."""
    block = min(block, max(view.length // (_FEWEST_BLOCKS_PER_WINDOW * share.among), 1))
    # Shift the blocks' edges with the seed, so that the same rows do not always share a block.
    edges = np.arange(-random.integers(block), view.length + block, block).clip(0, view.length)
    mix = random.permutation(len(edges) - 1)
    rows = Ranges.of(edges[:-1][mix], edges[1:][mix]).cut(share.first, share.last)
    return rows, random.integers(2**63, size=2).tolist()


def _shuffled_windows(
    view: View, random: np.random.Generator, share: Share, skipped: int, mixing: Mixing | None
) -> Iterator[Ranges]:
    """Yield a share's windows: blocks of rows in random order, mixed again within each window."""
    if not view.length:
        return
    block, window = mixing or mixing_for(view)
    rows, entropy = shuffled_blocks(view, random, share, block)
    # Windows of equal size, so that the last is mixed as well as the others.
    count = -(-rows.count // window)
    for number in range(count):
        first, last = rows.count * number // count, rows.count * (number + 1) // count
        if last > skipped:
            # Each window has a generator of its own, so skipped ones need not be mixed.
            own = np.random.default_rng([*entropy, share.number, number])
            inside = own.permutation(last - first)
            yield Ranges.at(rows.cut(first, last).indices[inside[max(skipped - first, 0) :]])


def _pieces(view: View, windows: Iterable[Ranges], size: int, window_bytes: int) -> Iterator[Piece]:
    """Read windows of rows. One that is too large is cut between batches of `size` rows."""

    def read(rows: Ranges, most: float) -> Piece:
        return view.piece(rows, Allowance(most).counting(view.source.fetcher(SILENT)))

    for rows in windows:
        yield from _halving(view, rows, window_bytes, size, view.node, read)


def _batches(view: View, pieces: Iterator[Piece], size: int) -> Iterator[ak.Array]:
    def array(trees: list[Tree]) -> ak.Array:
        if len(trees) > 1:
            trees = [assembly.run(assembly.assemble(view.node, [tree.all() for tree in trees]))]
        return view.wrap(assembly.build(trees[0]))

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
    """Copy some of a window's rows. A slice would keep the whole window alive with the batch."""
    rows = window.rows.cut(first, last)
    tree = assembly.take(window.tree, rows)
    if rows.span and rows.count < window.tree.length:
        return assembly.copied(tree, categories=lambda shared: shared)
    return tree
