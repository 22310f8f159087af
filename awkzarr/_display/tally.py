"""The parts' statistics and sizes, added up for each node of a form. No chunk is read."""

from collections.abc import Iterator
from itertools import islice

from awkzarr._chunks.parts import StoredArray
from awkzarr._nodes import plan
from awkzarr._nodes.base import Node
from awkzarr._nodes.summary import Summary
from awkzarr._read.source import Snapshot

_PARTS_AT_ONCE = 64


class Tally:
    """A node, with what all parts together hold of it."""

    __slots__ = ("children", "length", "node", "stored_bytes", "summary")

    def __init__(self, node: Node) -> None:
        self.node, self.children = node, [Tally(child) for child in node.children]
        self.length = self.stored_bytes = 0
        self.summary = Summary()

    @property
    def memory_bytes(self) -> int:
        """Of its own buffers."""
        sizes = zip(self.node.sizes(self.length), self.node.dtypes(), strict=True)
        return sum(size * dtype.itemsize for size, dtype in sizes)

    def descend(self) -> Iterator["Tally"]:
        stack = [self]
        while stack:
            yield (tally := stack.pop())
            stack += tally.children

    def add(self, source: Snapshot) -> None:
        """Take in every part of a dataset."""
        trees = (part.tree for part in source.each_part())
        while some := list(islice(trees, _PARTS_AT_ONCE)):
            self._add(plan.match(self.node, some), set())

    def _add(self, match: plan.Match, counted: set[str]) -> None:
        self.length += sum(tree.length for tree in match.trees)
        if (summary := match.summary()) is not None:
            self.summary = self.summary + summary if self.summary.count else summary
        for tree in (*match.dropped, *match.trees):
            for buffer in tree.buffers:
                # Equal offsets are one array, which is charged to the first node that uses it.
                if isinstance(buffer, StoredArray) and buffer.record.path not in counted:
                    counted.add(buffer.record.path)
                    self.stored_bytes += sum(buffer.record.sizes)
        for child, below in zip(self.children, match.children(), strict=True):
            child._add(below, counted)
