"""Statistics for each block of a large part's rows, with which a filter can skip blocks.

They are stored only for the nodes whose values differ from block to block. A sample of blocks finds
those nodes, so that the other nodes cost no second pass.
"""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from awkzarr._core.layout.assembly import Fetch, run
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import DType, Kind, Node, Piece, Tree
from awkzarr._core.layout.node_statistics import KEY, Blocks, Summary
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from
from awkzarr._core.statistics.computing import Summaries
from awkzarr._core.statistics.string_keys import key_ranges

#: The bits of a block's flags. A value is a list, or an item that is not None, NaN or NaT.
HAS_VALUE, HAS_NONE, HAS_NAN = 1, 2, 4

_MOST_BLOCKS = 1024
_FEWEST_BLOCKS = 4
_SAMPLED_BLOCKS = 4
# A first look at the sampled blocks takes one row in this many.
_GLIMPSE = 16
_MOST_ITEM_BYTES = 8
# About how many bytes of values are summarised in one go, which bounds the temporary arrays.
_BYTES_AT_ONCE = 16 << 20
# A node gets no blocks if shared content makes a read give over this many times the stored items,
# as summarising them would take too long.
_MOST_USES = 4


class Ranged(NamedTuple):
    """One node's flags and range for each block. Without `HAS_VALUE`, `low` and `high` are 0."""

    flags: Array
    low: Array | None = None
    high: Array | None = None


def range_dtype(node: Node) -> DType | None:
    """Return the dtype of a node's range of values, list lengths or string keys, if it has one."""
    if isinstance(node, Leaf):
        return node.dtype if node.dtype.kind not in "cV" and node.dtype.itemsize <= 8 else None
    if isinstance(node, List):
        return np.dtype(np.int64) if node.kind is Kind.LIST else KEY
    return None


def is_valid(blocks: Blocks, node: Node, rows: int) -> bool:
    """Whether stored blocks have the right sizes for their node, in a part of `rows` rows."""
    count, dtype = -(-rows // blocks.rows), range_dtype(node)
    size = 0 if dtype is None else count * dtype.itemsize
    return (len(blocks.flags), len(blocks.min), len(blocks.max)) == (count, size, size)


def decoded(blocks: Blocks, node: Node) -> Ranged:
    """Return the stored blocks of a node as arrays."""
    flags, dtype = np.frombuffer(blocks.flags, np.uint8), range_dtype(node)
    if dtype is None:
        return Ranged(flags)
    return Ranged(flags, np.frombuffer(blocks.min, dtype), np.frombuffer(blocks.max, dtype))


def of_part(summary: Summary, node: Node) -> Ranged:
    """Return a node's statistics for a whole part as if the part were a single block."""
    if node.is_wrapper:
        return Ranged(_flag(summary.count > summary.missing, none=summary.missing > 0))
    dtype, bounds, nan = np.dtype(np.int64), summary.range, False
    if node.kind in (Kind.STRING, Kind.BYTESTRING):
        low, high = (
            summary.first or "",
            "ff" * KEY.itemsize if summary.last is None else summary.last,
        )
        keys = np.array([bytes.fromhex(low), bytes.fromhex(high)], KEY)
        return Ranged(_flag(summary.count > 0), keys[:1], keys[1:])
    if isinstance(node, Leaf):
        dtype = node.dtype
        # Where the count of NaN is not known, there may be some.
        nan = dtype.kind in "fcmM" and summary.count > 0 and summary.nan != 0
        if dtype.kind == "c":
            return Ranged(_flag(summary.count > 0, nan=nan))
        if dtype.kind == "b" and summary.count:
            bounds = summary.total == summary.count, summary.total > 0
    ends = np.array(bounds or (0, 0), np.int64 if dtype.kind in "mM" else dtype).view(dtype)
    return Ranged(_flag(bounds is not None, nan=nan), ends[:1], ends[1:])


def _flag(value: bool, none: bool = False, nan: bool = False) -> Array:
    """Do what `_flags` does for one block, in a fraction of the time."""
    return np.array([value * HAS_VALUE + none * HAS_NONE + nan * HAS_NAN], np.uint8)


def _flags(value: Array, none: Array | bool = False, nan: Array | bool = False) -> Array:
    flags: Array = (value * HAS_VALUE + (none * HAS_NONE + nan * HAS_NAN)).astype(np.uint8)
    return flags


def compute(
    tree: Tree, summaries: Summaries, fetch: Fetch, *, chunk_bytes: int, most_bytes: int
) -> dict[Tree, Blocks]:
    """Return blocks for those nodes of a part's tree where they would let a filter skip rows.

    Together they take at most about `most_bytes` when stored.
    """
    # A read decodes whole chunks, so blocks smaller than a chunk would save nothing.
    least = _FEWEST_BLOCKS * chunk_bytes
    large = {
        one: size
        for one, summary in summaries.items()
        if summary.count * _MOST_ITEM_BYTES >= least
        and (size := summary.count * _item_bytes(one.node)) >= least
    }
    followed = _followed(tree, summaries, large, 0) if large else []
    sizes = {one: large[one] for one in followed}
    if not sizes or tree.length < _FEWEST_BLOCKS:
        return {}
    rows = -(-tree.length // min(max(sizes.values()) // chunk_bytes, _MOST_BLOCKS))
    starts = np.arange(0, tree.length, rows)
    # Sample the blocks in the middle of each quarter of the rows.
    middles = {
        (len(starts) - 1) * (2 * i + 1) // (2 * _SAMPLED_BLOCKS) for i in range(_SAMPLED_BLOCKS)
    }
    sampled = starts[sorted(middles)]
    wholes = {one: of_part(summaries[one], one.node) for one in sizes}
    wanted = list(sizes)
    # More rows only widen a block's range, so the first few rule out most nodes at little cost.
    for some in (rows // _GLIMPSE + 1, rows):
        sample = _BlockWalk(tree, wanted, fetch).blocks(sampled, some)
        if not (wanted := [one for one in wanted if _varies(sample[one], wholes[one])]):
            return {}
    walk = _BlockWalk(tree, wanted, fetch)
    groups = np.array_split(
        starts, min(sum(sizes[one] for one in wanted) // _BYTES_AT_ONCE + 1, len(starts))
    )
    stretches = [walk.blocks(some, rows) for some in groups]
    found = {one: _end_to_end([stretch[one] for stretch in stretches]) for one in wanted}
    # Merge neighbouring blocks until they fit. Stored as base64, they take a third more bytes.
    while (
        sum(a.nbytes for one in found.values() for a in one if a is not None) * 4 / 3 > most_bytes
    ):
        if (rows := 2 * rows) >= tree.length:
            return {}
        found = {one: _in_pairs(ranged) for one, ranged in found.items()}
    return {one: _encoded(ranged, rows) for one, ranged in found.items()}


def _item_bytes(node: Node) -> int:
    """Return about the bytes that a filter reads for each item; 0 if a node can have no blocks."""
    if isinstance(node, Leaf):
        return 0 if range_dtype(node) is None else node.dtype.itemsize
    return _MOST_ITEM_BYTES if node.roles and (node.is_option or isinstance(node, List)) else 0


def _followed(tree: Tree, found: Summaries, among: Collection[Tree], longest: int) -> list[Tree]:
    """Return the trees of `among` that blocks of rows can be followed to at a fitting cost."""
    if (summary := found.get(tree)) is None:
        return []
    longest = max(longest, tree.length, *map(len, tree.buffers))
    if summary.count > _MOST_USES * longest or tree.node.is_union:
        return []
    trees = [tree] if tree in among else []
    for child in tree.children:
        if child.node.children or child in among:
            trees += _followed(child, found, among, longest)
    return trees


def _varies(sample: Ranged, whole: Ranged) -> bool:
    """Whether some condition would rule out one of the sampled blocks, and not the whole part."""
    if set(sample.flags.tolist()) != set(whole.flags.tolist()):
        return True
    if sample.low is None or sample.high is None or whole.low is None or whole.high is None:
        return False
    ranges = list(zip(_numbers(sample.low), _numbers(sample.high), strict=True))
    width = _numbers(whole.high)[0] - _numbers(whole.low)[0]
    return any(4 * (high - low) < width for low, high in ranges) or any(
        a[1] < b[0] or b[1] < a[0] for a, b in combinations(ranges, 2)
    )


def _numbers(ends: Array) -> list[float]:
    if ends.dtype == KEY:
        return [int.from_bytes(key.ljust(KEY.itemsize, b"\0")) for key in ends.tolist()]
    numbers: list[float] = (ends.view(np.int64) if ends.dtype.kind in "mM" else ends).tolist()
    return numbers


class _BlockWalk:
    """Follows blocks of rows down a tree, and summarises them at the nodes that are wanted."""

    def __init__(self, tree: Tree, wanted: Collection[Tree], fetch: Fetch) -> None:
        self._tree, self._wanted, self._fetch = tree, set(wanted), fetch
        self._on_the_way: set[Tree] = set()
        self._mark(tree)

    def _mark(self, tree: Tree) -> bool:
        """Note the trees that are wanted or have a wanted tree below. Return whether `tree` is."""
        children = () if tree.is_stored else tree.children
        below = [self._mark(one) for one in children if one.node.children or one in self._wanted]
        if tree in self._wanted or any(below):
            self._on_the_way.add(tree)
        return tree in self._on_the_way

    def blocks(self, starts: Ints, rows: int) -> dict[Tree, Ranged]:
        """Return each wanted tree's statistics for the blocks of `rows` rows at `starts`."""
        stops = np.minimum(starts + rows, self._tree.length)
        piece = Piece(self._tree, Ranges.of(starts, stops))
        return dict(self._down(piece, offsets_from(stops - starts)))

    def _down(self, piece: Piece, edges: Ints) -> Iterator[tuple[Tree, Ranged]]:
        """Yield the statistics of the wanted trees at and below a piece.

        `edges` says where each block starts among the piece's rows, and where the last block ends.
        """
        tree, node, wanted = piece.tree, piece.tree.node, piece.tree in self._wanted
        if isinstance(node, Leaf):
            size = node.items_per_row
            (values,) = self._fetch([piece.gather(0, piece.rows.scaled(size))])
            yield tree, _of_values(values, edges * size)
            return
        rows = piece.rows
        if isinstance(node, List):
            offsets, items = run(node.lists(piece), self._fetch)
            if wanted:
                yield tree, _of_lists(node, offsets, items, edges)
            rows, edges = items.rows, offsets[edges].astype(np.int64) - int(offsets[0])
        elif isinstance(node, Wrapper):
            index = run(node.positions(piece), self._fetch)
            present = np.flatnonzero(index >= 0)
            counts, edges = np.diff(edges), np.searchsorted(present, edges)
            if wanted:
                yield tree, Ranged(_flags(np.diff(edges) > 0, none=np.diff(edges) < counts))
            rows = Ranges.at(index[present])
        for child in tree.children:
            if child in self._on_the_way:
                yield from self._down(Piece(child, rows), edges)


def _for_all_blocks(filled: Array, found: Array) -> Array:
    """Return `found` at the blocks for which `filled` is true, and zero at the other blocks."""
    result = np.zeros(len(filled), found.dtype)
    result[filled] = found
    return result


def _of_values(values: Array, edges: Ints) -> Ranged:
    filled = edges[:-1] < edges[1:]
    starts = edges[:-1][filled]
    with np.errstate(invalid="ignore"):
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        if np.count_nonzero(nan := low != low):
            low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        elif len(starts) == len(filled):
            return Ranged(filled.view(np.uint8), low, high)
    has_value = _for_all_blocks(filled, low == low)
    low, high = (_for_all_blocks(has_value, ends[low == low]) for ends in (low, high))
    return Ranged(_flags(has_value, nan=_for_all_blocks(filled, nan)), low, high)


def _of_lists(node: List, offsets: Array, items: Piece, edges: Ints) -> Ranged:
    if node.kind is Kind.LIST:
        return _of_values((offsets[1:] - offsets[:-1]).astype(np.int64, copy=False), edges)
    filled = edges[:-1] < edges[1:]
    low = high = np.zeros(0, KEY)
    if len(offsets) > 1:
        low, high = key_ranges(offsets, items, np.append(edges[:-1][filled], edges[-1]))
    return Ranged(_flags(filled), _for_all_blocks(filled, low), _for_all_blocks(filled, high))


def _end_to_end(stretches: list[Ranged]) -> Ranged:
    flags, *ends = (
        None if arrays[0] is None else np.concatenate(arrays)
        for arrays in zip(*stretches, strict=True)
    )
    assert flags is not None
    return Ranged(flags, *ends)


def _in_pairs(ranged: Ranged) -> Ranged:
    """Merge each two neighbouring blocks into one."""
    flags, low, high = ranged
    a = np.arange(0, len(flags), 2)
    b = np.minimum(a + 1, len(flags) - 1)
    if low is None or high is None:
        return Ranged(flags[a] | flags[b])
    # If one block of a pair has no values, the pair takes the range of the other.
    i, j = np.where(flags[a] & HAS_VALUE, a, b), np.where(flags[b] & HAS_VALUE, b, a)
    low, high = (
        np.where(low[i] < low[j], low[i], low[j]),
        np.where(high[i] > high[j], high[i], high[j]),
    )
    return Ranged(flags[a] | flags[b], low, high)


def _encoded(ranged: Ranged, rows: int) -> Blocks:
    return Blocks(rows, *(array.tobytes() for array in ranged if array is not None))
