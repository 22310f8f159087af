"""Answers a plan's requests from stores. `picking.py` and `fetching.py` do the work on chunks."""

from functools import partial
from itertools import groupby

import numpy as np

from awkzarr._core import threads
from awkzarr._core.layout.base import Gather
from awkzarr._core.layout.plan import from_memory
from awkzarr._core.parts import fetching, picking
from awkzarr._core.parts.buffers import StoredArray, StoredBuffer
from awkzarr._core.parts.jobs import Job
from awkzarr._core.parts.picking import Load
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.storage.store import Store

# Before allocating more than this, make sure that the objects are as large as recorded.
_TRUSTED_BYTES = 256 << 20

#: Some items of an array in memory, and where to copy them once all loads are done.
_Copy = tuple[Ranges, Array, Array]


class ChunkReader:
    """A `plan.Fetch` for buffers that are in any stores, or in memory."""

    def __init__(self, progress: Progress = SILENT) -> None:
        self._progress = progress

    def __call__(self, requests: list[Gather]) -> list[Array]:
        loads, copies, answers = list[Load](), list[_Copy](), list[Array]()
        # Fields with equal offsets ask for the same items of the same buffer.
        earlier: dict[object, Array] = {}
        size = 0
        for request in requests:
            dtype, sources = request
            key: tuple[object, ...]
            if len(sources) == 1:
                ((buffer, rows),) = sources
                count, key = rows.count, (dtype, id(buffer), rows.span or id(rows))
            else:
                count = sum([rows.count for _, rows in sources])
                key = dtype, *[(id(buffer), rows.span or id(rows)) for buffer, rows in sources]
            if (answer := earlier.get(key)) is None:
                if size <= _TRUSTED_BYTES < (size := size + count * dtype.itemsize):
                    _check_sizes(requests)
                answer = earlier[key] = _prepare(request, count, loads, copies)
            answers.append(answer)
        by_store = _jobs(loads)
        if len(by_store) > 1 and any(store.remote for store in by_store):
            run = partial(fetching.run, progress=self._progress)
            threads.map_waiting(lambda one: run(*one), list(by_store.items()))
        else:
            for store, jobs in by_store.items():
                fetching.run(store, jobs, self._progress)
        if copies:
            with np.errstate(invalid="ignore"):  # Widening a signalling NaN is no error.
                for rows, items, out in copies:
                    rows.take(items, out)
        return answers


def _jobs(loads: list[Load]) -> dict[Store, list[Job]]:
    jobs: dict[Store, list[Job]] = {}
    bundles: dict[StoredArray, list[Load]] = {}
    for load in loads:
        if load.buffer.in_bundle:
            bundles.setdefault(load.buffer.array, []).append(load)
        else:
            picking.add_array_jobs(jobs.setdefault(load.buffer.array.store, []), load)
    for array, its in bundles.items():
        picking.add_bundle_jobs(jobs.setdefault(array.store, []), array, its)
    return {store: some for store, some in jobs.items() if some}


def _check_sizes(requests: list[Gather]) -> None:
    wanted: dict[tuple[StoredArray, int], None] = {}
    for buffer, rows in (source for request in requests for source in request.sources):
        if isinstance(buffer, StoredBuffer) and (array := buffer.array).record.sizes:
            numbers = rows.shifted(buffer.start).groups(array.chunk * array.slots)
            wanted.update(((array, number), None) for number in numbers.indices.tolist())
    sizes = [
        size
        for store, some in groupby(wanted, lambda one: one[0].store)
        for size in store.size_many([array.key(number) for array, number in some])
    ]
    for (array, number), size in zip(wanted, sizes, strict=True):
        if size is None:
            raise array.missing(number)
        if size < array.record.sizes[number]:
            raise array.damaged("it is cut short", number)


def _prepare(request: Gather, count: int, loads: list[Load], copies: list[_Copy]) -> Array:
    """The array for a request of `count` items. Loads, and then copies, are still to fill it."""
    dtype, sources = request
    if not sources or not (
        isinstance(sources[0][0], StoredBuffer)
        or any(isinstance(buffer, StoredBuffer) for buffer, _ in sources)
    ):
        return from_memory([request])[0]
    (last, rows), padding = sources[-1], 0
    if isinstance(last, StoredBuffer) and rows.count == last.length and not last.in_bundle:
        # With room for the last chunk's padding, that too is decoded in place.
        padding = 0 if last.is_constant else -last.length % last.array.chunk
    result, at = np.empty(count + padding, dtype), 0
    for buffer, rows in sources:
        start, at = at, at + rows.count
        if not isinstance(buffer, StoredBuffer):
            copies.append((rows, np.asarray(buffer), result[start:at]))
        elif not rows.count:
            continue
        elif buffer.is_constant:
            result[start:at] = buffer.array.constant()
        elif buffer.dtype == dtype and (rows.span or rows.ordered):
            loads.append(Load(buffer, rows, result[start : None if at == count else at]))
        else:
            cover = rows.cover()
            loads.append(Load(buffer, cover, np.empty(cover.count, buffer.dtype)))
            within = rows.memo("within", lambda: rows.within(cover))  # noqa: B023
            copies.append((within, loads[-1].out, result[start:at]))
    return result[:count] if padding else result
