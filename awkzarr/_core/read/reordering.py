"""Puts more rows than fit in memory into another order, by way of temporary files.

Reading rows that are far from their stored order, one stretch at a time, would decode the whole
dataset for each stretch. So they are read once, in stored order, and dealt out to files by their
places in the result. A file that is still too large for memory is dealt out again.
"""

import math
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np

from awkzarr._core.keys.sorting import order_of_integers
from awkzarr._core.layout import assembly, categories
from awkzarr._core.layout.node import Node, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Ints, Ranges, offsets_from
from awkzarr._core.threads import read_ahead

# The most files that one pass deals rows out to. `_deal` keeps a file's number in one byte.
_MOST_FILES = 128
# A file is planned to get this share of what fits in memory, since rows differ in size.
_FILL = 0.8


class Placed(NamedTuple):
    """Some rows in memory, and the place that each is to have in the result."""

    tree: Tree
    places: Ints


class _Shared:
    """Nodes and categories, which stay in memory, as each piece in a file would repeat them."""

    def __init__(self, node: Node) -> None:
        self._pool = categories.Pool()
        self.objects: dict[int, object] = {id(one): one for one in walk(node)}

    def adopted(self, tree: Tree) -> Tree:
        """Return a tree whose categories are among `objects`."""
        if not tree.node.children:
            return tree
        if not tree.node.is_categorical:
            return tree.remade(tree.node, tree.buffers, list(map(self.adopted, tree.children)))
        kept = self._pool.find(tree.child(0)) or self._pool.add(tree.child(0))
        self.objects[id(kept)] = kept
        return tree.remade(tree.node, tree.buffers, [kept])

    def write(self, file: IO[bytes], rows: Placed) -> None:
        objects = self.objects

        class Pickler(pickle.Pickler):
            def persistent_id(self, one: object) -> int | None:
                return id(one) if id(one) in objects else None

        Pickler(file, pickle.HIGHEST_PROTOCOL).dump(rows._replace(tree=self.adopted(rows.tree)))

    def read(self, file: IO[bytes]) -> Placed:
        """Read what `write` wrote. The file has no name, so nobody else can have changed it."""
        objects = self.objects

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: Any) -> object:
                return objects[key]

        found: Placed = Unpickler(file).load()
        return found


class Reordering:
    """Reorders rows of the form `node`, with about `size` bytes of them in memory at a time."""

    def __init__(self, node: Node, size: float) -> None:
        self._node, self._size, self._shared = node, size, _Shared(node)

    def in_order(self, rows: Iterator[Placed], places: range, nbytes: float) -> Iterator[Tree]:
        """Yield rows by their places, of which each comes once. They take about `nbytes` in all."""
        count = min(max(math.ceil(nbytes / self._size / _FILL), 2), _MOST_FILES)
        width = -(-len(places) // count)
        shares = [places[at : at + width] for at in range(0, len(places), width)]
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in shares]
            for some in read_ahead(rows):
                self._deal(some, (some.places - places.start) // width, files)
            for share, file in zip(shares, files, strict=True):
                end = file.tell()
                file.seek(0)
                if end > self._size and len(share) > 1:
                    yield from self.in_order(self._stretches(file, end, self._size), share, end)
                else:
                    yield _sorted(*self._stretches(file, end, math.inf), first=share.start)
                file.close()

    def _deal(self, rows: Placed, numbers: Ints, files: Sequence[IO[bytes]]) -> None:
        """Write each row to the file with its number."""
        order = order_of_integers(numbers.astype(np.uint8))
        tree, places = assembly.take(rows.tree, Ranges.at(order)), rows.places[order]
        bounds = offsets_from(np.bincount(numbers, minlength=len(files))).tolist()
        for file, (first, last) in zip(files, pairwise(bounds), strict=True):
            if first < last:
                some = assembly.take(tree, Ranges.between(first, last))
                self._shared.write(file, Placed(some, places[first:last]))

    def _stretches(self, file: IO[bytes], end: int, size: float) -> Iterator[Placed]:
        """Read a file's rows, joined into stretches of about `size` bytes."""
        while (start := file.tell()) < end:
            found = []
            while file.tell() < min(end, start + size):
                found.append(self._shared.read(file))
            tree = assembly.run(assembly.assemble(self._node, [one.tree.all() for one in found]))
            places = np.concatenate([one.places for one in found])
            del found
            yield Placed(tree, places)


def _sorted(rows: Placed, *, first: int) -> Tree:
    order = np.empty(len(rows.places), np.int64)
    order[rows.places - first] = np.arange(len(order))
    return assembly.take(rows.tree, Ranges.at(order))
