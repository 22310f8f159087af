"""The statistics of a part, as a pure function of its tree."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from awkzarr._core.layout import records
from awkzarr._core.layout.assembly import Fetch, from_memory, run
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List
from awkzarr._core.layout.node import Kind, Node, Piece, Plan, Tree
from awkzarr._core.layout.summary import (
    MAX_COUNT,
    VALUE_BINS,
    Summary,
    key_range,
    of_equal_lengths,
    of_lengths,
    of_values,
)
from awkzarr._core.ranges import BLOCK, Array, Ints, Ranges

# JOINED: A rough histogram of a large column's numbers, from a sample of them.
#
# Counting every value would take about as long as storing it. A bin is a power of two wide and
# starts
# at a multiple of its width, so the bins of different parts nest, and add up without blurring.


#: A column of a part with fewer values gets no histogram, and pays nothing.
FEWEST_VALUES = 100_000
_SAMPLE = 2048
_TALLEST = 255
# Multiples of the golden ratio spread evenly, and keep step with no period in the data.
_PLACES = np.arange(1, _SAMPLE + 1) * (math.sqrt(5) - 1) / 2 % 1
# Beyond these, the edges of the bins could not be told apart as doubles.
_LARGEST, _FINEST = 1e300, 2.0**-48


class Sample(NamedTuple):
    values: Array
    #: How many values of the column each one stands for.
    weight: float


class Bins(NamedTuple):
    """Bin `i` starts at `(first + i) * 2**exponent`."""

    exponent: int
    first: int
    size: int

    def edges(self) -> list[float]:
        return [math.ldexp(self.first + i, self.exponent) for i in range(self.size + 1)]


class Histogram(NamedTuple):
    bins: Bins
    #: About how many values lie in each bin.
    counts: Array


def sample(values: Array, times: int, length: int) -> Sample:
    """Of some of a buffer's `length` values, each of which a read gives so many times."""
    count = min(-(-_SAMPLE * len(values) // length), _SAMPLE)
    picked = values[(_PLACES[:count] * len(values)).astype(np.intp)]
    return Sample(picked, times * len(values) / max(count, 1))


def _bins(low: float, high: float, least_exponent: int) -> Bins:
    """The narrowest that reach from `low` to `high`."""
    exponent = max(math.frexp(high - low)[1] - VALUE_BINS.bit_length() - 1, least_exponent)
    while True:
        first, last = (math.floor(math.ldexp(end, -exponent)) for end in (low, high))
        if last - first < VALUE_BINS:
            return Bins(exponent, first, last - first + 1)
        exponent += 1


def _bins_of(summary: Summary) -> Bins | None:
    if summary.range is None or summary.bound:
        return None
    low, high = summary.range
    largest = max(abs(low), abs(high))
    if not 1 / _LARGEST < largest < _LARGEST or high - low <= largest * _FINEST:
        return None
    return _bins(low, high, 0 if isinstance(low, int) else -2000)


def encoded(samples: Sequence[Sample], summary: Summary) -> bytes:
    """`Summary.histogram`, for samples of all that the summary describes."""
    if summary.count < FEWEST_VALUES or (bins := _bins_of(summary)) is None:
        return b""
    values = np.concatenate([one.values for one in samples]).astype(np.float64)
    weights = np.repeat([one.weight for one in samples], [len(one.values) for one in samples])
    places = np.floor(np.ldexp(values, -bins.exponent)) - bins.first
    is_number = places == places
    places = np.clip(places[is_number], 0, bins.size - 1).astype(np.intp)
    counts = np.bincount(places, weights[is_number], bins.size)
    if not counts.any():
        return b""
    return bytes(np.ceil(counts / counts.max() * _TALLEST).astype(np.uint8))


def decoded(summary: Summary) -> Histogram | None:
    """None if it has none, or one that does not suit its range."""
    bins = _bins_of(summary) if any(summary.histogram) else None
    if bins is None or bins.size != len(summary.histogram):
        return None
    heights = np.frombuffer(summary.histogram, np.uint8)
    return Histogram(bins, heights / heights.sum() * (summary.count - (summary.nan or 0)))


def merged(several: Sequence[Histogram], summary: Summary) -> Histogram | None:
    """Those of some parts, in bins that reach over the range of all parts."""
    if not several or summary.range is None or _bins_of(summary) is None:
        return None
    bins = _bins(*summary.range, max(one.bins.exponent for one in several))
    counts = np.zeros(bins.size)
    for (exponent, first, size), some in several:
        places = [((first + i) >> (bins.exponent - exponent)) - bins.first for i in range(size)]
        np.add.at(counts, np.clip(places, 0, bins.size - 1), some)
    return Histogram(bins, counts)


Summaries = dict[Tree, Summary]
#: Some rows of a tree, and how many times a read gives each of them.
_Uses = list[tuple[Ranges, int]]
_Samples = dict[Tree, list[Sample]]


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
        found[leaf] = replace(found[leaf], histogram=encoded(some, found[leaf]))
    too_many = any(max(one.count, one.total) > MAX_COUNT for one in found.values())
    return {} if too_many else found


def _add(tree: Tree, uses: _Uses, fetch: Fetch, found: Summaries, samples: _Samples) -> None:
    node = tree.node
    if tree.is_stored or (isinstance(node, Leaf) and node.is_text):
        return
    if isinstance(node, Leaf):
        (rows, times), buffer = uses[0], tree.buffers[0]
        is_whole = rows.span == (0, tree.length) and times == len(uses) == 1 and tree not in found
        if is_whole and isinstance(buffer, np.ndarray) and len(buffer) < FEWEST_VALUES:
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
                if length >= FEWEST_VALUES and values.dtype.kind in "iuf":
                    samples.setdefault(tree, []).append(sample(values, times, length))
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
        return Summary(count, shapes=(yield from records.of_records(piece))), reached
    if isinstance(node, List):
        return of_equal_lengths(count, node.child_length(1) or 0), reached
    return Summary(count, missing=count - reached[0].count if node.is_wrapper else 0), reached


def string_keys(offsets: Array, items: Piece, lengths: Ints, counts: Ints) -> tuple[Array, Array]:
    """`strings.key_range` for some strings in memory, as `List.lists` gives them."""
    starts = offsets[:-1].astype(np.int64, copy=False)
    if not items.rows.span:
        starts = items.rows.nth(np.minimum(starts - starts[0], items.rows.count - 1))
    elif shift := items.rows.span[0] - int(starts[0]):
        starts = starts + shift
    return key_range(np.asarray(items.tree.buffers[0]), starts, lengths, counts)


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
