"""Computing the `Summary` of each node of a part from the part's tree."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import zip_longest
from operator import add

import numpy as np
from msgspec.structs import replace

from awkzarr._core.layout import records
from awkzarr._core.layout.assembly import Fetch, from_memory, run
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, OffsetList, lists_of
from awkzarr._core.layout.masks import Unmasked
from awkzarr._core.layout.node import Kind, Node, Piece, Plan, Tree, together
from awkzarr._core.layout.node_statistics import (
    MAX_COUNT,
    MOST_AXES,
    ShapeRange,
    Summary,
    of_equal_lengths,
    of_lists,
)
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import BLOCK, Array, Ranges
from awkzarr._core.statistics.measuring import Measured, measure, measure_whole
from awkzarr._core.statistics.string_keys import key_ranges

# Lists, and other nodes with all that is below them, get a task of their own from this many items.
_PARALLEL_ITEMS = 100_000
_FEW_CATEGORIES = 4096

Summaries = dict[Tree, Summary]
_Task = Callable[[], None]
#: Pairs of some rows of a tree, and the number of times that a read gives each of those rows.
_Uses = list[tuple[Ranges, int]]


class _TooMany(Exception):
    """Rows share their content so often that a count would exceed `MAX_COUNT`."""


def summarise(tree: Tree) -> Summaries:
    """Return the statistics of every node of a tree in memory, as `PartStatistics` finds them."""
    statistics = PartStatistics(tree, from_memory)
    for task in statistics.tasks():
        task()
    return statistics.finished({})


class PartStatistics:
    """Finds the statistics of every node of a tree: run all the `tasks`, then call `finished`.

    The tasks do not read a leaf if the rows use each of its values once, as is usual. So the caller
    can measure the leaves' buffers meanwhile, in a pass that it makes anyway.

    Stored trees get no statistics, as they have them already, and nor do the bytes of strings.
    Where rows share content so often that a count is too large to store, some nodes get none.
    """

    def __init__(self, tree: Tree, fetch: Fetch) -> None:
        self._fetch = fetch
        self._found: Summaries = {}
        #: The leaves whose values are each used once.
        self._leaves: list[Tree] = []
        #: The lists that are each used once. Those with one key have the same statistics.
        self._lists: dict[object, list[Tree]] = {}
        #: The other nodes, whose rows must be followed to learn which items they use.
        self._branches: list[_Branch] = []
        self._sort(tree, tree.length)

    def _sort(self, tree: Tree, length: int) -> None:
        """Note what to do for a tree whose first `length` rows are each used once."""
        if tree.is_stored:
            return
        node, buffers = tree.node, tree.buffers
        is_whole = length == tree.length and bool(buffers) and isinstance(buffers[0], np.ndarray)
        if isinstance(node, Leaf) and is_whole:
            if not node.is_text:
                self._leaves.append(tree)
        elif isinstance(node, OffsetList) and is_whole and not (ends := np.asarray(buffers[0]))[0]:
            self._lists.setdefault(tree if _has_strings(node) else id(ends), []).append(tree)
            self._sort(tree.child(0), int(ends[-1]))
        elif isinstance(node, Record | Unmasked) and not records.is_ndarray(node):
            self._found[tree] = Summary(length)
            for child in tree.children:
                self._sort(child, length)
        else:
            self._branches.append(_Branch(tree, length, self._fetch))

    def tasks(self) -> list[_Task]:
        """Return tasks that may run in any order, on any threads.

        Short jobs make one task. Their time goes to Python, where threads only hinder each other.
        """
        jobs: list[tuple[int, _Task]] = [
            *((some[0].length, partial(self._add_lists, some)) for some in self._lists.values()),
            *((max(t.length for t in walk(one.tree)), one.follow) for one in self._branches),
        ]

        def short() -> None:
            for items, job in jobs:
                if items < _PARALLEL_ITEMS:
                    job()

        return [short, *(job for items, job in jobs if items >= _PARALLEL_ITEMS)]

    def _add_lists(self, alike: list[Tree]) -> None:
        tree = alike[0]
        offsets = np.asarray(tree.buffers[0])
        blocks = (offsets[at : at + BLOCK + 1] for at in range(0, tree.length or 1, BLOCK))
        found = (
            _of_lists(
                tree.node, one, Piece(tree.child(0), Ranges.between(int(one[0]), int(one[-1])))
            )
            for one in blocks
        )
        self._found.update(dict.fromkeys(alike, reduce(add, found)))

    def finished(self, measured: Mapping[int, Measured]) -> Summaries:
        """Return the statistics. `measured` has those of some whole buffers, by each one's `id`.

        Any other buffer that is needed is measured now.
        """
        found = self._found
        for leaf in self._leaves:
            whole = measured.get(id(leaf.buffers[0])) or measure_whole(np.asarray(leaf.buffers[0]))
            found[leaf] = whole.finished()
        for branch in self._branches:
            found.update(branch.finished(measured))
        return found


class _Branch:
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
        # Every block of rows uses the same few categories, so those are summarised only at the end.
        has_few = node.is_categorical and tree.child(0).length <= _FEW_CATEGORIES
        of_categories: _Uses = []
        for blocks in zip_longest(*groups):
            below: list[_Uses] = [[] for _ in node.children]
            for rows, times in filter(None, blocks):
                summary, reached = run(_of_block(Piece(tree, rows)), self._fetch)
                summary *= times
                found[tree] = found[tree] + summary if tree in found else summary
                for child_uses, items in zip(below, reached, strict=True):
                    child_uses.append((items, times))
            for i, child_uses in enumerate(map(_without_repeats, below)):
                if has_few:
                    of_categories += child_uses
                else:
                    self._add(tree.child(i), child_uses)
        if has_few:
            self._add(tree.child(0), _without_repeats(of_categories))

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
        return _of_lists(node, offsets, items), [items.rows]
    reached = list((yield from node.reach(piece)))
    if records.is_ndarray(node):
        return Summary(count, shapes=(yield from _shape_ranges(piece))), reached
    if isinstance(node, List):
        return of_equal_lengths(count, node.child_length(1) or 0), reached
    return Summary(count, missing=count - reached[0].count if node.is_wrapper else 0), reached


def _of_lists(node: Node, offsets: Array, items: Piece) -> Summary:
    """Return the statistics of some lists or strings, as `List.lists` gives them."""
    summary = of_lists(offsets)
    if not (summary.count and _has_strings(node)):
        return summary
    edges = np.array([0, summary.count])
    low, high = key_ranges(offsets, items, edges, may_be_empty=summary.empty > 0)
    return replace(summary, first=low[0].hex(), last=high[0].hex())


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
    edges, counts = _use_counts(uses)
    powers = [1 << bit for bit in range(int(counts.max()).bit_length())]
    chosen = [(np.flatnonzero(counts & power), power) for power in powers]
    return [(Ranges.of(edges[at], edges[at + 1]), power) for at, power in chosen if len(at)]


def _use_counts(uses: _Uses) -> tuple[Array, Array]:
    """Return edges, and how often the rows from each edge to the next are used."""
    if len(uses) == 1 and uses[0][0].is_scattered:
        ((rows, times),) = uses
        # Few items, such as categories, are quicker to count one by one than to sort.
        if rows.indices.max() < 8 * rows.count:
            counts = times * np.bincount(rows.indices).astype(np.int64, copy=False)
            return np.arange(len(counts) + 1), counts
    bounds = [side for rows, _ in uses for side in rows.runs]
    end = max(int(side.max()) for side in bounds)
    if end < 4 * sum(map(len, bounds)):
        edges = np.arange(end + 1)
    else:
        edges, places = np.unique(np.concatenate(bounds), return_inverse=True)
        bounds = np.split(places, np.cumsum([len(side) for side in bounds[:-1]]))
    steps = np.zeros(len(edges), np.int64)
    for (_, times), starts, stops in zip(uses, bounds[::2], bounds[1::2], strict=True):
        steps += times * np.bincount(starts, minlength=len(edges))
        steps -= times * np.bincount(stops, minlength=len(edges))
    return edges, np.cumsum(steps[:-1])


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
