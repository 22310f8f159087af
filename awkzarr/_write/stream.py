"""Gathers batches into parts of a sensible size."""

from collections.abc import Callable
from itertools import chain

from awkzarr._chunks.parts import StoredPart
from awkzarr._format.manifest import FillValues, Manifest
from awkzarr._nodes import columns, plan
from awkzarr._nodes.base import Node, Tree
from awkzarr._nodes.join import fitted
from awkzarr._progress import Progress
from awkzarr._write.batch import NO_HEADER, Batch, Header
from awkzarr._write.destination import Destination
from awkzarr._write.options import Options

# What the Python objects for one node of a waiting batch take, with those made to join it.
_NODE_BYTES = 2048


class Stream:
    """A batch that is refused, or that cannot be written, leaves it as it was."""

    def __init__(
        self,
        destination: Destination,
        options: Options,
        fill_values: Callable[[Node], FillValues] | None,
        part_bytes: int,
        progress: Progress,
    ) -> None:
        self._destination, self._options, self._fill_values = destination, options, fill_values
        self._part_bytes, self._progress = part_bytes, progress
        self._node: Node | None = None
        self._header: Header | None = None
        self._parts: list[StoredPart] = []
        self._waiting: list[Tree] = []
        self._waiting_bytes = 0

    def add(self, batch: Batch) -> None:
        tree, destination = batch.tree, self._destination
        others = chain((part.tree for part in self._parts), self._waiting)
        earlier = None if self._node is None else (self._node, others)
        node = destination.joined([tree], earlier)
        if node is not self._node:
            # Options that do not suit the form are better known now than at the end.
            destination.settings(self._options, node)
            self._asked_fill_values(node, growing=destination.evolve)
        size = plan.nbytes(node, tree)
        size += _NODE_BYTES * sum(1 for _ in plan.descend(tree))
        if self._waiting_bytes + size > self._part_bytes:
            self._flush()
        if size > self._part_bytes // 2 and not self._waiting:
            self._write(node, [tree])
        else:
            # The caller may fill the same buffers with its next batch.
            self._waiting.append(plan.copied(tree))
            self._waiting_bytes += size
        self._node = node
        self._header = self._header or batch.header._replace(is_record=False)

    def _write(self, node: Node, trees: list[Tree]) -> None:
        joined = plan.run(plan.assemble(fitted(node, trees), [tree.all() for tree in trees]))
        settings = self._destination.settings(self._options, node)
        self._parts.append(self._destination.write(joined, settings, self._progress))

    def _flush(self) -> None:
        if self._waiting:
            assert self._node is not None
            self._write(self._node, self._waiting)
            self._waiting, self._waiting_bytes = [], 0

    def _asked_fill_values(self, node: Node, *, growing: bool) -> FillValues:
        with columns.awaited(node, growing=growing):
            return self._fill_values(node) if self._fill_values else []
        return []

    def commit(self) -> Manifest:
        self._flush()
        header = self._header or NO_HEADER
        if self._node is not None and (asked := self._asked_fill_values(self._node, growing=False)):
            fill_values = list((dict(header.fill_values) | dict(asked)).items())
            header = header._replace(fill_values=fill_values, sets_fill_values=True)
        return self._destination.commit(self._parts, header)
