"""The statistics of a part, as a pure function of its tree."""

from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from awkzarr._core.layout import records
from awkzarr._core.layout.assembly import Fetch, from_memory, run
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, lists_of
from awkzarr._core.layout.node import Kind, Node, Piece, Plan, Tree, together
from awkzarr._core.layout.summary import (
    KEY,
    KEY_BYTES,
    MAX_COUNT,
    MOST_AXES,
    ShapeRange,
    Summary,
    of_equal_lengths,
    of_lengths,
    of_values,
)
from awkzarr._core.ranges import BLOCK, Array, Ints, Ranges, offsets_from
from awkzarr._core.statistics import histograms

# `_FIRST_BYTES[n]` keeps the first n bytes of a big-endian word.
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * n) for n in range(9)], np.uint64)

Summaries = dict[Tree, Summary]
#: Some rows of a tree, and how many times a read gives each of them.
_Uses = list[tuple[Ranges, int]]
_Samples = dict[Tree, list[histograms.Sample]]


class _TooMany(Exception):
    """Rows share their content so often that its count does not fit the format."""


def summarise(tree: Tree, length: int, fetch: Fetch = from_memory) -> Summaries:
    """The statistics of a tree's first `length` rows, for it and each tree below it.

    Stored trees, which have theirs already, are left out, and so are the bytes of strings.
    """
    found: Summaries = {}
    samples: _Samples = {}
    try:
        _add(tree, [(Ranges.between(0, length), 1)], fetch, found, samples)
    except _TooMany:
        return {}
    for leaf, some in samples.items():
        found[leaf] = replace(found[leaf], histogram=histograms.encoded(some, found[leaf]))
    too_many = any(max(one.count, one.total) > MAX_COUNT for one in found.values())
    return {} if too_many else found


def _add(tree: Tree, uses: _Uses, fetch: Fetch, found: Summaries, samples: _Samples) -> None:
    node = tree.node
    if tree.is_stored or (isinstance(node, Leaf) and node.is_text):
        return
    if isinstance(node, Leaf):
        (rows, times), buffer = uses[0], tree.buffers[0]
        is_whole = rows.span == (0, tree.length) and times == len(uses) == 1 and tree not in found
        if is_whole and isinstance(buffer, np.ndarray) and len(buffer) < histograms.FEWEST_VALUES:
            # Wide data has thousands of these, for which the rest would be most of the work.
            found[tree] = of_values(buffer)
            return
        uses = [(rows.scaled(node.items_per_row), times) for rows, times in uses]
    # Only a node with buffers needs memory for each row; the others may have billions.
    size = BLOCK if node.roles or _has_bytes(node) or records.is_ndarray(node) else MAX_COUNT
    # A block without rows still gives every node a summary.
    groups = [[(one, times) for one in rows.pieces(size)] or [(rows, 1)] for rows, times in uses]
    for blocks in zip_longest(*groups):
        below: list[_Uses] = [[] for _ in node.children]
        for rows, times in filter(None, blocks):
            if isinstance(node, Leaf):
                (values,) = fetch([Piece(tree, rows).gather()])
                summary, reached = of_values(values), list[Ranges]()
                length = len(tree.buffers[0])
                if length >= histograms.FEWEST_VALUES and values.dtype.kind in "iuf":
                    samples.setdefault(tree, []).append(histograms.sample(values, times, length))
            else:
                summary, reached = run(_of_block(Piece(tree, rows)), fetch)
            summary *= times
            found[tree] = found[tree] + summary if tree in found else summary
            for child_uses, items in zip(below, reached, strict=True):
                child_uses.append((items, times))
        for i, child_uses in enumerate(below):
            _add(tree.child(i), _without_repeats(child_uses), fetch, found, samples)


def _has_bytes(node: Node) -> bool:
    """Whether it holds strings that can differ."""
    is_string = isinstance(node, List) and node.kind in (Kind.STRING, Kind.BYTESTRING)
    return is_string and node.child_length(1) != 0


def _of_block(piece: Piece) -> Plan[tuple[Summary, list[Ranges]]]:
    """The statistics of a node that is no leaf, and the rows of each child that are used."""
    node, count = piece.tree.node, piece.rows.count
    if isinstance(node, List) and (node.roles or _has_bytes(node)):
        offsets, items = yield from node.lists(piece)
        lengths = np.diff(offsets).astype(np.int64, copy=False)
        summary = of_lengths(lengths)
        if _has_bytes(node) and count:
            low, high = string_keys(offsets, items, lengths, np.array([count]))
            summary = replace(summary, first=low[0].hex(), last=high[0].hex())
        return summary, [items.rows]
    reached = list((yield from node.reach(piece)))
    if records.is_ndarray(node):
        return Summary(count, shapes=(yield from _shape_ranges(piece))), reached
    if isinstance(node, List):
        return of_equal_lengths(count, node.child_length(1) or 0), reached
    return Summary(count, missing=count - reached[0].count if node.is_wrapper else 0), reached


def _without_repeats(uses: _Uses) -> _Uses:
    """The same uses, as ordered rows that are each used a power of two times.

    A row that is used five times is among those used once and among those used four times. So the
    work follows the size of the content, however often it is shared.
    """
    if sum(rows.count * times for rows, times in uses) > MAX_COUNT:
        raise _TooMany
    uses = [one for one in uses if one[0].count] or uses[:1]
    if len(uses) == 1 and uses[0][0].ordered:
        return uses
    bounds = [side for rows, _ in uses for side in rows.runs]
    end = max(int(side.max()) for side in bounds)
    if end < 4 * sum(map(len, bounds)):
        # Few items, such as categories, are quicker to count one by one than to sort.
        edges = np.arange(end + 1)
    else:
        edges, places = np.unique(np.concatenate(bounds), return_inverse=True)
        bounds = np.split(places, np.cumsum([len(side) for side in bounds[:-1]]))
    steps = np.zeros(len(edges), np.int64)
    for (_, times), starts, stops in zip(uses, bounds[::2], bounds[1::2], strict=True):
        steps += times * np.bincount(starts, minlength=len(edges))
        steps -= times * np.bincount(stops, minlength=len(edges))
    # `counts[i]` is how often the rows from `edges[i]` to `edges[i + 1]` are used.
    counts = np.cumsum(steps[:-1])
    powers = [1 << bit for bit in range(int(counts.max()).bit_length())]
    chosen = [(np.flatnonzero(counts & power), power) for power in powers]
    return [(Ranges.of(edges[at], edges[at + 1]), power) for at, power in chosen if len(at)]


def _shape_ranges(piece: Piece) -> Plan[tuple[ShapeRange, ...] | None]:
    """`Summary.shapes`, for some rows of a tree whose node `is_ndarray`."""
    fields = dict(zip(piece.tree.node.labels, piece.tree.children, strict=True))
    if any(one.is_stored for one in fields.values()):
        return None
    shape, data = yield from together(lists_of(piece.into(fields[k])) for k in ("shape", "data"))
    (lengths,) = yield [shape.items.gather()]
    ranks, starts = np.diff(shape.offsets), shape.offsets[:-1] - shape.offsets[0]
    if ranks.max(initial=0) > MOST_AXES or lengths.min(initial=0) < 0:
        return None
    found = []
    for rank in np.flatnonzero(np.bincount(ranks)).tolist():
        # A record with no axes and no item is no ndarray. Such records fill out a patch of cells.
        if rank or np.diff(data.offsets)[ranks == 0].any():
            firsts = starts[ranks == rank]
            axes = [lengths[firsts + axis] for axis in range(rank)]
            low, high = (tuple(int(end(one)) for one in axes) for end in (np.min, np.max))
            found.append((low, high))
    return tuple(found)


def string_keys(offsets: Array, items: Piece, lengths: Ints, counts: Ints) -> tuple[Array, Array]:
    """`strings.key_range` for some strings in memory, as `List.lists` gives them."""
    starts = offsets[:-1].astype(np.int64, copy=False)
    if not items.rows.span:
        starts = items.rows.nth(np.minimum(starts - starts[0], items.rows.count - 1))
    elif shift := items.rows.span[0] - int(starts[0]):
        starts = starts + shift
    return _key_range(np.asarray(items.tree.buffers[0]), starts, lengths, counts)


def _key_range(data: Array, starts: Ints, lengths: Ints, counts: Ints) -> tuple[Array, Array]:
    """The least and the greatest key of each group of strings that lie in the bytes `data`.

    The groups follow each other, and `counts` has the number of strings in each, at least 1.
    """
    data = np.ascontiguousarray(data) if len(data) >= 8 else np.append(data, np.zeros(8, np.uint8))
    # Comparing one byte is several times quicker than comparing eight, and leaves few in the race.
    initials = data.take(starts, mode="clip")
    initials *= lengths > 0
    low, high = (
        _extreme(choose, data, *_tied(choose, initials, starts, lengths, counts)[1:])
        for choose in (np.minimum, np.maximum)
    )
    return low, high


def _tied(
    choose: np.ufunc, keys: Array, starts: Ints, lengths: Ints, counts: Ints
) -> tuple[Array, Ints, Ints, Ints]:
    """The best of some keys in each group, and the strings that have it."""
    edges = offsets_from(counts)
    best = choose.reduceat(keys, edges[:-1])
    tied = np.flatnonzero(keys == (best if len(best) == 1 else np.repeat(best, counts)))
    return best, starts[tied], lengths[tied], np.diff(np.searchsorted(tied, edges))


def _extreme(choose: np.ufunc, data: Array, starts: Ints, lengths: Ints, counts: Ints) -> Array:
    # The eight bytes from each position on.
    words: Array = np.ndarray((len(data) - 7,), ">u8", data, strides=(1,))
    keys = np.zeros((len(counts), KEY_BYTES // 8), ">u8")
    for word, skipped in enumerate(range(0, min(int(lengths.max()), KEY_BYTES), 8)):
        wanted = starts + skipped
        # Near the end of the data, an earlier word is read and shifted.
        at = np.minimum(wanted, len(words) - 1)
        found = words[at].astype(np.uint64) << (8 * np.minimum(wanted - at, 7)).astype(np.uint64)
        found &= _FIRST_BYTES[np.clip(lengths - skipped, 0, 8)]
        keys[:, word], starts, lengths, counts = _tied(choose, found, starts, lengths, counts)
    return keys.view(KEY)[:, 0]
