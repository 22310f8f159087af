"""Cuts a long table of any size into stretches that fit in memory, and that split no key's lines.

A table that is too large for memory waits in a temporary file. A `Sorter` finds each line's place
in the order of the keys, and the lines are then put in that order.
"""

import pickle
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from math import inf
from pathlib import Path
from typing import IO

import numpy as np

from awkzarr._core.edit.grouping import Grouping, fields_in, is_blank, with_nones_for
from awkzarr._core.keys.sorting import fixed_digits
from awkzarr._core.keys.values import Strings
from awkzarr._core.layout import assembly
from awkzarr._core.layout.common_form import common_form, concatenated, fitted
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.node import Kind, Node, Tree
from awkzarr._core.layout.union_mapping import mapped, nbytes
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.read.reordering import Placed, Reordering

#: Takes the columns to sort by, batch after batch, and a folder for its own files. Yields the place
#: that each line has after a stable sort, in the lines' order and in batches of any size.
Sorter = Callable[[Iterator[list[Array | Strings]], Path], Generator[Ints, None, None]]

#: Batches of up to this many bytes in all are grouped in memory, which takes about 4 times as much.
MEMORY_BYTES = 64 << 20
# Sorting a line takes this much memory besides the line's values.
_LINE_BYTES = 8


def _size(tree: Tree) -> int:
    return nbytes(tree.node, tree) + _LINE_BYTES * tree.length


def _note(forms: list[Node], node: Node) -> int:
    """Return the number of a form among some distinct ones, after adding it if it is new."""
    number = next((i for i, one in enumerate(forms) if same_form(one, node)), len(forms))
    forms += [node] * (number == len(forms))
    return number


class LongTable:
    """All the batches of a table. Closing `stack` removes any temporary files."""

    def __init__(
        self,
        batches: Iterator[Tree],
        grouping: Grouping,
        sorter: Sorter,
        stack: ExitStack,
        *,
        evolve: bool,
    ) -> None:
        """Read the batches, or raise if they do not join. There must be at least one."""
        self._grouping, self._sorter, self._stack = grouping, sorter, stack
        self._held: list[Tree] = []
        self._file: IO[bytes] | None = None
        self._length = self._size = 0
        #: The distinct forms of the batches.
        self._forms: list[Node] = []
        for tree in map(grouping.lines_in, batches):
            self._add(tree)
        if not self._length:
            self._held, self._forms = [tree], [tree.node]
        self._kinds = self._kinds_with_values()
        if self._kinds:
            self._forms = []
            for tree in self._batches():
                _note(self._forms, tree.node)
        blame = f"{grouping.where}: the table's batches differ: "
        self._node, self._mappings = common_form(self._forms, lambda _: blame, evolve=evolve)

    def _add(self, tree: Tree) -> None:
        if not tree.length:
            # Readers of text give the columns of an empty batch any type.
            return
        # Refuse a line without a key as soon as it comes, and by its place in the whole table.
        self._grouping.keys_of(tree, self._length)
        _note(self._forms, tree.node)
        self._held.append(tree)
        self._length, self._size = self._length + tree.length, self._size + _size(tree)
        # A lone batch is in memory as a whole already.
        if self._file is None and self._held[1:] and self._size > MEMORY_BYTES:
            self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while self._file and self._held:
            pickle.dump(self._held.pop(0), self._file, pickle.HIGHEST_PROTOCOL)

    def _as_given(self) -> Iterator[Tree]:
        yield from self._held
        if self._file is not None:
            # The file has no name, so nobody else can have changed it.
            at, end = 0, self._file.seek(0, 2)
            while self._file.seek(at) < end:
                tree, at = pickle.load(self._file), self._file.tell()
                yield tree

    def _kinds_with_values(self) -> dict[str, set[Kind]]:
        """Find the columns whose kind differs among batches, with the kinds that have any value."""
        kinds = defaultdict[str, set[Kind]](set)
        for name, node in (field for form in self._forms for field in form.fields()):
            kinds[name] |= {node.kind} - {Kind.UNKNOWN}
        found = {name: set[Kind]() for name, some in kinds.items() if len(some) > 1}
        for tree in self._as_given() if found else ():
            for name, column in fields_in(tree).items():
                if name in found and not is_blank(column):
                    found[name].add(column.node.kind)
        return found

    def _batches(self) -> Iterator[Tree]:
        return (with_nones_for(tree, self._kinds) for tree in self._as_given())

    def _joined(self, size: float) -> Iterator[Tree]:
        """Yield the lines in their order and in one form, about `size` bytes at a time."""
        trees, total, done = list[Tree](), 0, 0
        for tree in self._batches():
            trees.append(mapped(tree, self._mappings[_note(self._forms, tree.node)]))
            total, done = total + _size(tree), done + tree.length
            if total > size or done == self._length:
                # This also refuses integers that the joined form would round.
                node = assembly.run(fitted(self._node, trees))
                node = self._node if same_form(node, self._node) else node
                yield assembly.run(assembly.assemble(node, [one.all() for one in trees]))
                trees, total = [], 0

    def stretches(self) -> Iterator[Tree]:
        """Yield all the lines. This may be called again."""
        if self._file is None:
            return self._joined(inf)
        return _whole_keys(self._sorted(), self._grouping)

    def _sorted(self) -> Iterator[Tree]:
        key, size = self._grouping.key_in(assembly.empty(self._node)), MEMORY_BYTES // 2
        if self._forms[1:]:
            # Raise here if a value does not fit, as the sorter would wrap the error in its own.
            deque(self._joined(size), 0)
        columns = (
            [
                digits
                for term, (values, _) in zip(key.terms, key.of(tree).columns, strict=True)
                for digits in fixed_digits(values, is_wide=term.type.is_decimal)
            ]
            for tree in self._joined(size // 4)
        )
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="awkzarr-"))
        # The sorter must let go of its files before the folder is removed.
        found = self._stack.enter_context(closing(self._sorter(columns, Path(folder))))

        def placed() -> Iterator[Placed]:
            places = next(found)
            for tree in self._joined(size):
                while len(places) < tree.length:
                    places = np.concatenate([places, next(found)])
                yield Placed(tree, places[: tree.length])
                places = places[tree.length :]
            found.close()

        return Reordering(self._node, size).in_order(placed(), range(self._length), self._size)


def _whole_keys(trees: Iterator[Tree], grouping: Grouping) -> Iterator[Tree]:
    """Move the lines of the last key of each sorted stretch to the start of the next stretch."""
    held: list[Tree] = []
    for tree in trees:
        tree = concatenated([*held, tree], f"{grouping.where}: ")
        keys, lines = grouping.keys_of(tree), np.arange(tree.length)
        end = int(keys.equals(lines, keys, np.full_like(lines, lines[-1])).argmax())
        held = [assembly.copied(assembly.take(tree, Ranges.between(end, tree.length)))]
        if end:
            yield assembly.take(tree, Ranges.between(0, end))
    yield from held
