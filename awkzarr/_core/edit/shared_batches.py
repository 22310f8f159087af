"""Computes a function's batches ahead, where one worker for each part would not do.

A function gets the same batches with an executor as without, and gets each of them once. A batch
may hold rows of several workers' parts, and a large part has batches enough for many workers. Such
batches are computed first. Their values wait in the store, in parts that no commit lists.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from awkzarr._core.edit.field_values import FromFunction, Share
from awkzarr._core.format.manifest import FillValues
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.transaction import Transaction
from awkzarr._core.write.workers import Workers

# An executor does not tell how many workers it has. A task with more than this fraction of the rows
# counts as large, and is cut into tasks of the second fraction.
_LARGE, _SMALL = 1 / 8, 1 / 64

#: The number of a function, that of a part of the dataset, the first batch, and the fill values.
_Note = tuple[int, int, int, FillValues]


def compute_ahead(
    workers: Workers, snapshot: Snapshot, functions: Sequence[FromFunction], tasks: Sequence[Ranges]
) -> None:
    """Give each function its `stored_batches` and their `shares`. `tasks` has each task's rows."""
    counts, ahead = [rows.count for rows in tasks], []
    most_rows = min(int(_SMALL * sum(counts)), max(counts, default=0))
    for number, function in enumerate(functions):
        size, bare = function.batch_size, function.for_worker({})
        users = np.zeros(-(-snapshot.length // size), np.int64)
        for rows in tasks:
            batches = rows.groups(size)
            is_large = rows.count > _LARGE * sum(counts) and batches.count > 1
            users[batches.indices] += 2 if is_large else 1
        function.stored_batches, step = Ranges.where(users > 1), max(most_rows // size, 1)
        for start, stop in zip(
            *(one.tolist() for one in function.stored_batches.runs), strict=True
        ):
            for first in range(start, stop, step):
                ahead.append(partial(_stored, number, bare, range(first, min(first + step, stop))))

    def take(stored: StoredPart, note: _Note) -> None:
        number, part, batch, fill_values = note
        functions[number].shares[part].append(Share(batch, stored.entry, fill_values))

    workers.run(snapshot, ahead, take, durable=False)


def _stored(
    number: int,
    function: FromFunction,
    batches: range,
    transaction: Transaction,
    progress: Progress,
) -> Iterator[tuple[StoredPart, _Note]]:
    """Compute some batches, and store each part's share of their values."""
    store = transaction.store
    options = WriteOptions(compression="fast" if store.remote else None)
    for part, values, fill_values in function.computed(batches):
        stored = transaction.write(values, options.settings(values.node, 3, store.name), progress)
        yield stored, (number, part, batches.start, fill_values)
