"""Cuts a long table of any size into stretches that fit in memory, and that split no key's lines.

A table that is too large for memory is stored in a temporary folder. A `Sorter` finds each line's
place in the order of the keys, and the lines are then read in that order.
"""

import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from awkzarr._core.edit.grouping import Grouping
from awkzarr._core.keys.sorting import fixed_digits
from awkzarr._core.keys.values import Strings
from awkzarr._core.layout import assembly
from awkzarr._core.layout.common_form import concatenated
from awkzarr._core.layout.node import Tree
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.read import batches
from awkzarr._core.read.by_key import key_batches
from awkzarr._core.read.reordering import Placed, Reordering
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import locate
from awkzarr._core.write.destination import begin_write
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.rows import NO_HEADER, Batch, RowWrite, Stream

#: Takes the columns to sort by, batch after batch, and a folder for its own files. Yields the place
#: that each line has after a stable sort, in the lines' order and in batches of any size.
Sorter = Callable[[Iterator[list[Array | Strings]], Path], Iterator[Ints]]
#: Returns a table's stretches. It may be called more than once.
Stretches = Callable[[], Iterator[Tree]]

#: Batches of up to this many bytes in all are grouped in memory, which takes about 4 times as much.
MEMORY_BYTES = 64 << 20
# Sorting a line takes this much memory besides the line's values.
_LINE_BYTES = 8
_BLAME = "the table's batches do not join: "


@contextmanager
def stretches_of(trees: Iterator[Tree], grouping: Grouping, sorter: Sorter) -> Iterator[Stretches]:
    """Read all of a table's batches. There must be at least one, and a lone one stays in memory."""
    trees, held, size = map(grouping.lines_in, trees), list[Tree](), 0
    for tree in trees:
        held.append(tree)
        size += nbytes(tree.node, tree) + _LINE_BYTES * tree.length
        if held[1:] and size > MEMORY_BYTES:
            break
    else:
        held = [concatenated(held, _BLAME)]
        yield held.__iter__
        return
    trees = _checked(chain((held.pop(0) for _ in range(len(held))), trees), grouping)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="awkzarr-")))
        view = _stored(trees, folder / "table")

        def stretches() -> Iterator[Tree]:
            found = _whole_keys(_sorted(view, grouping, sorter, folder), grouping)
            # The sorter must let go of its files before the folder is removed.
            stack.callback(found.close)
            return found

        yield stretches


def _checked(trees: Iterator[Tree], grouping: Grouping) -> Iterator[Tree]:
    """Refuse a line without a key as soon as it comes, and by its number in the whole table."""
    first = 0
    for tree in trees:
        grouping.keys_of(tree, first)
        first += tree.length
        yield tree


def _stored(trees: Iterator[Tree], folder: Path) -> View:
    location = locate(folder, None, None)
    with begin_write(location, "w-", durable=False) as transaction:
        write = RowWrite(transaction, "w-", WriteOptions(compression="fast"), evolve=True)
        stream = Stream(write, SILENT, part_bytes=MEMORY_BYTES // 2)
        stream.add_all(Batch(tree, NO_HEADER) for tree in trees)
        return View(Snapshot(location.store, stream.commit()))


def _sorted(view: View, grouping: Grouping, sorter: Sorter, folder: Path) -> Iterator[Tree]:
    key, size = grouping.key_in(assembly.empty(view.node)), MEMORY_BYTES // 2
    columns = (
        [
            digits
            for term, (values, _) in zip(key.terms, keys.columns, strict=True)
            for digits in fixed_digits(values, is_wide=term.type.is_wide or term.type.is_decimal)
        ]
        for keys in key_batches(view, view.all, key)
    )

    def placed() -> Iterator[Placed]:
        first = 0
        for places in sorter(columns, folder):
            for tree in batches.trees(view, Ranges.between(first, first + len(places)), size):
                yield Placed(tree, places[: tree.length])
                first, places = first + tree.length, places[tree.length :]

    return Reordering(view.node, size).in_order(placed(), range(view.length), view.nbytes(view.all))


def _whole_keys(trees: Iterator[Tree], grouping: Grouping) -> Generator[Tree, None, None]:
    """Move the lines of the last key of each sorted stretch to the start of the next stretch."""
    held: list[Tree] = []
    for tree in trees:
        tree = concatenated([*held, tree], _BLAME)
        keys, lines = grouping.keys_of(tree), np.arange(tree.length)
        end = int(keys.equals(lines, keys, np.full_like(lines, lines[-1])).argmax())
        held = [assembly.copied(assembly.take(tree, Ranges.between(end, tree.length)))]
        if end:
            yield assembly.take(tree, Ranges.between(0, end))
    yield from held
