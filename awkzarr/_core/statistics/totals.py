"""The parts' statistics and sizes, added up for each node of a form. No chunk is read."""

from collections.abc import Callable

from msgspec.structs import replace

from awkzarr._core.layout import ndarrays, records
from awkzarr._core.layout.assembly import is_passed_over
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, Regular
from awkzarr._core.layout.node import Buffer, DType, Kind, Node, Tree
from awkzarr._core.layout.node_statistics import Summary, of_equal_lengths
from awkzarr._core.layout.time_units import ticks_in
from awkzarr._core.statistics import histograms
from awkzarr._core.statistics.computing import summarise

#: A function that gives the stored bytes to count for one use of a buffer.
StoredSize = Callable[[Buffer], int]


class Totals:
    """A node of a dataset's form, with its statistics and sizes summed over all parts."""

    __slots__ = (
        "children",
        "count",
        "histograms",
        "known",
        "length",
        "node",
        "stored_bytes",
        "summary",
    )

    def __init__(self, node: Node) -> None:
        self.node, self.children = node, [Totals(child) for child in node.children]
        #: `length` items are stored, and a read gives `count`. The two differ where rows share
        #: content, or leave some content unused.
        self.length = self.count = 0
        self.stored_bytes = 0
        self.summary = Summary()
        #: False if some part has values of this node, and no statistics of them.
        self.known = True
        #: The histogram of each part that stores one for this node.
        self.histograms: list[histograms.Histogram] = []

    @property
    def memory_bytes(self) -> int:
        """The size in memory of this node's own buffers, without those of its children."""
        return self.node.nbytes(self.length)

    def add(self, tree: Tree, count: int, stored_size: StoredSize) -> None:
        """Add a part's tree that is mapped to this node, and of which `count` items are used."""
        node, source = self.node, tree.node
        if source.has_no_rows:
            return
        if is_passed_over(source, node):
            self.stored_bytes += sum(map(stored_size, tree.buffers))
            for child in tree.children:
                self.add(child, _member_count(child) if source.is_union else count, stored_size)
            return
        summary = self._summary_of(tree, count)
        self.length, self.count = self.length + tree.length, self.count + count
        self.summary = self.summary + summary if self.summary.count else summary
        if self.summary.bins and sum(self.summary.bins) < self.summary.count:
            # Drop a histogram of lengths that misses some lists. Lists that are read as ndarray
            # records may have no `bins`.
            self.summary = replace(self.summary, bins=())
        if summary.histogram and (histogram := histograms.decoded(summary)):
            self.histograms.append(histogram)
        if source.is_wrapper == node.is_wrapper and source.is_union == node.is_union:
            # Count a tree's bytes only once. If `node` adds an option or a union, or splits an nD
            # leaf into lists, the tree is added to a child of `node` too, and counted there.
            is_split = isinstance(source, Leaf) and bool(node.children)
            self.stored_bytes += 0 if is_split else sum(map(stored_size, tree.buffers))
        if not node.children:
            return
        items = summary.total if isinstance(node, List) else summary.count - summary.missing
        for i, child in node.below(tree):
            is_member = node.is_union and source.is_union
            self.children[i].add(child, _member_count(child) if is_member else items, stored_size)

    def add_in_memory(self, tree: Tree) -> None:
        """Compute and add the statistics of rows that were read into memory."""
        for one, summary in summarise(tree).items():
            one.summary = summary
        self.add(tree, tree.length, lambda _: 0)

    def _summary_of(self, tree: Tree, count: int) -> Summary:
        """Return a tree's statistics, converted to the type of this node."""
        node, source = self.node, tree.node
        if node.is_wrapper and source.is_option and source.kind is Kind.UNKNOWN:
            return Summary(count, missing=count)
        if isinstance(node, List) and isinstance(regular := source.regular(), Regular):
            return of_equal_lengths(count, regular.size)
        if records.is_ndarray(node) and source.kind is Kind.LIST:
            return Summary(count, shapes=ndarrays.shape_ranges(tree))
        if isinstance(tree, ndarrays.LengthsTree) and tree.summary is not None:
            return replace(tree.summary, count=count) if count else Summary()
        if records.is_ndarray(node) and tree.summary is not None:
            return Summary(count, shapes=tree.summary.shapes)
        is_text = isinstance(node, Leaf) and node.is_text
        if is_text or not (
            isinstance(node, Leaf | List) or (node.is_wrapper and source.is_wrapper)
        ):
            return Summary(count)
        if tree.summary is None:
            is_empty = not count or (isinstance(source, Leaf) and not source.items_per_row)
            self.known &= is_empty
            return Summary()
        if isinstance(node, Leaf) and isinstance(source, Leaf):
            return _promoted(tree.summary, source.dtype, node.dtype)
        return tree.summary


def _promoted(summary: Summary, old: DType, new: DType) -> Summary:
    """Return the statistics of values of the dtype `old`, once they are read as `new`."""
    if old != new and (ticks := ticks_in(old, new)) and summary.range:
        low, high = (str(int(end) * ticks) for end in summary.range)
        return replace(summary, min=low, max=high)
    if old.kind in "iu" and new.kind in "fc":
        summary = replace(summary, nan=0)
    return replace(summary, min=None, max=None) if new.kind == "c" else summary


def _member_count(member: Tree) -> int:
    """Return how many rows of a union belong to one of its members."""
    node, summary = member.node, member.summary
    if summary is None and isinstance(node, Regular) and node.size:
        # `member` is the first dimension of an nD leaf, whose statistics are on the leaf below.
        return _member_count(member.child(0)) // node.size
    size = node.items_per_row if isinstance(node, Leaf) else 1
    return summary.count // size if summary is not None and size else member.length
