"""Computing the `Summary` of each node of a part from the part's tree."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from awkzarr._core.layout import records
from awkzarr._core.layout.assembly import Fetch, from_memory, run
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, lists_of
from awkzarr._core.layout.node import Kind, Node, Piece, Plan, Tree, together
from awkzarr._core.layout.node_statistics import (
    KEY,
    KEY_BYTES,
    MAX_COUNT,
    MOST_AXES,
    ShapeRange,
    Summary,
    of_equal_lengths,
    of_lengths,
)
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import BLOCK, Array, Ints, Ranges, offsets_from
from awkzarr._core.statistics.measuring import Measured, measure

# `_FIRST_BYTES[n]` keeps the first n bytes of a big-endian word.
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * n) for n in range(9)], np.uint64)

# A field gets a task of its own if one of its nodes has at least this many items.
_PARALLEL_ITEMS = 100_000

Summaries = dict[Tree, Summary]
#: Pairs of some rows of a tree, and the number of times that a read gives each of those rows.
_Uses = list[tuple[Ranges, int]]


class _TooMany(Exception):
    """Rows share their content so often that a count would exceed `MAX_COUNT`."""


def summarise(tree: Tree, length: int, fetch: Fetch = from_memory) -> Summaries:
    """Return the statistics of every node of a tree, as `PartStatistics` finds them."""
    statistics = PartStatistics(tree, length, fetch)
    for task in statistics.tasks():
        task()
    return statistics.finished({})


class PartStatistics:
    """Finds the statistics of every node of a tree: run all the `tasks`, then call `finished`.

    The tasks do not read a leaf if the rows use each of its values once, as is usual. So the caller
    can measure the leaves' buffers meanwhile, in a pass that it makes anyway.

    Stored trees get no statistics, as they have them already, and nor do the bytes of strings. A
    field gets none if one of its counts is too large to store.
    """

    def __init__(self, tree: Tree, length: int, fetch: Fetch) -> None:
        """The statistics are those of the tree's first `length` rows."""
        self._records: Summaries = {}
        self._fields = [_Field(one, length, fetch) for one in self._split(tree, length)]

    def _split(self, tree: Tree, length: int) -> list[Tree]:
        """Return the fields of nested records, and note the records' own statistics."""
        node = tree.node
        if isinstance(node, Record) and not tree.is_stored and not records.is_ndarray(node):
            self._records[tree] = Summary(length)
            return [field for one in tree.children for field in self._split(one, length)]
        return [tree]

    def tasks(self) -> list[Callable[[], None]]:
        """Return tasks that may run in any order, on any threads.

        Short fields make one task. Their time goes to Python, where threads only hinder each other.
        """

        def follow(fields: list[_Field]) -> None:
            for field in fields:
                field.follow()

        short, long = list[_Field](), list[_Field]()
        for field in self._fields:
            is_long = any(one.length >= _PARALLEL_ITEMS for one in walk(field.tree))
            (long if is_long else short).append(field)
        return [partial(follow, short), *(field.follow for field in long)]

    def finished(self, measured: Mapping[int, Measured]) -> Summaries:
        """Return the statistics. `measured` has those of some whole buffers, by each one's `id`.

        Any other buffer that is needed is measured now.
        """
        found = dict(self._records)
        for field in self._fields:
            found.update(field.finished(measured))
        return found


class _Field:
    """Follows the first `length` rows of a tree down to its leaves, and adds up statistics."""

    def __init__(self, tree: Tree, length: int, fetch: Fetch) -> None:
        self.tree, self._length, self._fetch = tree, length, fetch
        self._found: Summaries = {}
        self._leaves: dict[Tree, Measured] = {}
        #: For each leaf, how many of its first values are used once and are not measured yet.
        self._put_off: dict[Tree, int] = {}

    def follow(self) -> None:
        try:
            self._add(self.tree, [(Ranges.between(0, self._length), 1)])
        except _TooMany:
            self._found, self._leaves, self._put_off = {}, {}, {}
        for leaf, count in list(self._put_off.items()):
            if count < len(leaf.buffers[0]):
                self._measure(leaf, Ranges.between(0, self._put_off.pop(leaf)), 1)

    def finished(self, measured: Mapping[int, Measured]) -> Summaries:
        for leaf, count in self._put_off.items():
            if (whole := measured.get(id(leaf.buffers[0]))) is None:
                self._measure(leaf, Ranges.between(0, count), 1)
            else:
                self._add_measured(leaf, whole)
        found = self._found | {leaf: one.finished() for leaf, one in self._leaves.items()}
        too_many = any(max(one.count, one.total) > MAX_COUNT for one in found.values())
        return {} if too_many else found

    def _add(self, tree: Tree, uses: _Uses) -> None:
        """Add the statistics of the used rows of a tree, and of the trees below it."""
        node, found = tree.node, self._found
        if tree.is_stored:
            return
        if isinstance(node, Leaf):
            for rows, times in () if node.is_text else uses:
                self._add_values(tree, rows.scaled(node.items_per_row), times)
            return
        # If a node's rows take memory, handle `BLOCK` rows at a time. Other nodes, such as records,
        # may have billions of rows at no cost, and are handled in one go.
        size = BLOCK if node.roles or _has_strings(node) or records.is_ndarray(node) else MAX_COUNT
        groups = [[(one, times) for one in _blocks(rows, size)] for rows, times in uses]
        for blocks in zip_longest(*groups):
            below: list[_Uses] = [[] for _ in node.children]
            for rows, times in filter(None, blocks):
                summary, reached = run(_of_block(Piece(tree, rows)), self._fetch)
                summary *= times
                found[tree] = found[tree] + summary if tree in found else summary
                for child_uses, items in zip(below, reached, strict=True):
                    child_uses.append((items, times))
            for i, child_uses in enumerate(below):
                self._add(tree.child(i), _without_repeats(child_uses))

    def _add_values(self, leaf: Tree, items: Ranges, times: int) -> None:
        before = self._put_off.get(leaf, 0)
        if times == 1 and items.span and items.span[0] == before:
            self._put_off[leaf] = items.span[1]
        else:
            self._measure(leaf, items, times)

    def _measure(self, leaf: Tree, items: Ranges, times: int) -> None:
        for some in _blocks(items, BLOCK):
            (values,) = self._fetch([Piece(leaf, some).gather()])
            self._add_measured(leaf, measure(values, len(leaf.buffers[0]), times))

    def _add_measured(self, leaf: Tree, more: Measured) -> None:
        self._leaves[leaf] = self._leaves[leaf] + more if leaf in self._leaves else more


def _blocks(rows: Ranges, size: int) -> list[Ranges]:
    """Cut rows into blocks. No rows make one empty block, so that every node gets a summary."""
    return list(rows.pieces(size)) if rows.count > size else [rows]


def _has_strings(node: Node) -> bool:
    """Whether a node holds strings or bytestrings, other than those of the fixed size 0."""
    is_string = isinstance(node, List) and node.kind in (Kind.STRING, Kind.BYTESTRING)
    return is_string and node.child_length(1) != 0


def _of_block(piece: Piece) -> Plan[tuple[Summary, list[Ranges]]]:
    """Compute the statistics of a piece that is no leaf, and find the used rows of each child."""
    node, count = piece.tree.node, piece.rows.count
    if isinstance(node, List) and (node.roles or _has_strings(node)):
        offsets, items = yield from node.lists(piece)
        lengths = np.diff(offsets).astype(np.int64, copy=False)
        summary = of_lengths(lengths)
        if _has_strings(node) and count:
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
    """Return the same uses as groups of ordered rows, each used a power of two times.

    A row that is used five times is in the group used once and in the group used four times. So the
    work follows the size of the content, however often that content is shared.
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
    """Compute `Summary.shapes` for a piece of ndarray records."""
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
        # Skip records with an empty `shape` and no `data`: they only pad a patch of cells.
        if rank or np.diff(data.offsets)[ranks == 0].any():
            firsts = starts[ranks == rank]
            axes = [lengths[firsts + axis] for axis in range(rank)]
            low, high = (tuple(int(end(one)) for one in axes) for end in (np.min, np.max))
            found.append((low, high))
    return tuple(found)


def string_keys(offsets: Array, items: Piece, lengths: Ints, counts: Ints) -> tuple[Array, Array]:
    """Return the least and the greatest key in each group of strings in memory.

    `offsets` and `items` come from `List.lists`. The groups follow each other, and `counts` has the
    number of strings in each, which is at least 1.
    """
    starts = offsets[:-1].astype(np.int64, copy=False)
    if not items.rows.span:
        starts = items.rows.nth(np.minimum(starts - starts[0], items.rows.count - 1))
    elif shift := items.rows.span[0] - int(starts[0]):
        starts = starts + shift
    return _key_range(np.asarray(items.tree.buffers[0]), starts, lengths, counts)


def _key_range(data: Array, starts: Ints, lengths: Ints, counts: Ints) -> tuple[Array, Array]:
    """Do the work of `string_keys`, given where each string starts in the bytes `data`."""
    data = np.ascontiguousarray(data) if len(data) >= 8 else np.append(data, np.zeros(8, np.uint8))
    # Start with each string's first byte: comparing one byte is several times quicker than
    # comparing eight, and rules out most strings.
    initials = data.take(starts, mode="clip")
    initials *= lengths > 0
    low, high = (
        _extreme_keys(choose, data, *_tied(choose, initials, starts, lengths, counts)[1:])
        for choose in (np.minimum, np.maximum)
    )
    return low, high


def _tied(
    choose: np.ufunc, keys: Array, starts: Ints, lengths: Ints, counts: Ints
) -> tuple[Array, Ints, Ints, Ints]:
    """Return the extreme of `keys` in each group, and only the strings that have that extreme.

    `choose` is `np.minimum` or `np.maximum`. The strings are given as starts, lengths and counts.
    """
    edges = offsets_from(counts)
    best = choose.reduceat(keys, edges[:-1])
    tied = np.flatnonzero(keys == (best if len(best) == 1 else np.repeat(best, counts)))
    return best, starts[tied], lengths[tied], np.diff(np.searchsorted(tied, edges))


def _extreme_keys(
    choose: np.ufunc, data: Array, starts: Ints, lengths: Ints, counts: Ints
) -> Array:
    """Return the least or the greatest key in each group, comparing eight bytes at a time."""
    # `words[i]` is the eight bytes from position `i` on, as one big-endian integer.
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
