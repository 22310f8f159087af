"""Answers a plan's requests from stores. `picking.py` and `fetching.py` do the work on chunks."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np

from awkzarr._core import threads
from awkzarr._core.errors import Malformed
from awkzarr._core.layout.assembly import from_memory
from awkzarr._core.layout.node import Gather
from awkzarr._core.parts import chunk_plan, codecs
from awkzarr._core.parts.buffers import StoredArray, StoredBuffer
from awkzarr._core.parts.chunk_plan import Job, Load
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.storage.store import Bytes, Span, Store

# JOINED: Fetches the chunks of some jobs, in the way that suits their store.


# Threads pay only if there is so much to decode, in all and for each job. Otherwise they mostly
# wait for the GIL.
_PARALLEL_BYTES, _PARALLEL_JOB_BYTES = 1 << 20, 48 << 10
# Ranges this close are fetched as one.
_LOCAL_GAP, _REMOTE_GAP = 16 << 10, 256 << 10


def run_jobs(store: Store, jobs: list[Job], progress: Progress) -> None:
    """Do some jobs. It takes one round trip, and one more if it needs the indexes of shards."""
    total = sum([job.nbytes for job in jobs])
    progress.expect(total)
    parallel = total > max(_PARALLEL_BYTES, _PARALLEL_JOB_BYTES * len(jobs))
    if store.reads_directly:
        _directly(store, jobs, progress, parallel=parallel)
    else:
        _by_requests(store, jobs, progress, parallel=parallel)


def _directly(store: Store, jobs: list[Job], progress: Progress, *, parallel: bool) -> None:
    """A file answers at once, so each job reads for itself.

    Planning requests, as for other stores, would take longer than a small read's decoding does.
    """

    def do(job: Job) -> None:
        array, chunks = job.array, list[Bytes]()
        for number, slots in job.shares:
            try:
                chunks += _chunks_of_file(store, array, number, slots)
            except Malformed as error:
                raise array.damaged(str(error), number) from None
        job.decode(chunks)
        progress.advance(job.nbytes)

    threads.each(do, jobs, parallel=parallel)


def _chunks_of_file(
    store: Store, array: StoredArray, number: int, slots: Sequence[int]
) -> Sequence[Bytes]:
    def read(starts: list[int], lengths: list[int]) -> Sequence[Bytes]:
        if (found := store.read_ranges(array.key(number), starts, lengths)) is None:
            raise array.missing(number)
        if list(map(len, found)) != lengths:
            raise chunk_plan.cut_short(array, number)
        return found

    if chunk_plan.is_mostly_wanted(array, number, len(slots)):
        return chunk_plan.chunks_in(array, number, slots, read([0], [array.entry.sizes[number]])[0])
    if (index := array.cache.get(chunk_plan.cache_key(array, number))) is None:
        start = chunk_plan.index_start(array, number)
        (tail,) = read([start], [array.entry.sizes[number] - start])
        index = chunk_plan.keep_index(array, number, tail)
    starts, lengths = index.places(slots)
    if len(slots) > 1 and starts[-1] + lengths[-1] - starts[0] == sum(lengths):
        first = starts[0]
        data = memoryview(read([first], [sum(lengths)])[0])
        places = zip(starts, lengths, strict=True)
        chunks: Sequence[Bytes] = [data[at - first : at - first + size] for at, size in places]
    else:
        chunks = read(starts, lengths)
    index.check(slots, chunks)
    return chunks


class _Request:
    """What to ask a store for, for a job whose chunks are of one object."""

    __slots__ = ("array", "homes", "index", "job", "number", "places", "slots", "spans", "whole")

    def __init__(self, job: Job) -> None:
        self.job, self.array, ((self.number, self.slots),) = job, job.array, job.shares
        self.whole = chunk_plan.is_mostly_wanted(self.array, self.number, len(self.slots))
        self.index: codecs.Index | None = None
        if not self.whole:
            self.index = self.array.cache.get(chunk_plan.cache_key(self.array, self.number))

    def find_spans(self) -> list[Span]:
        array, number = self.array, self.number
        key, size = array.key(number), array.entry.sizes[number]
        if self.index is None:
            self.spans = [Span(key, 0, size, size)]
            return self.spans
        try:
            self.places = self.index.places(self.slots)
        except Malformed as error:
            raise array.damaged(str(error), number) from None
        gap = _REMOTE_GAP if array.store.remote else _LOCAL_GAP
        #: For each chunk, the number of the span that holds it.
        self.homes, firsts, lasts = list[int](), list[int](), list[int]()
        for start, length in zip(*self.places, strict=True):
            if lasts and 0 <= start - lasts[-1] <= gap:
                lasts[-1] = start + length
            else:
                firsts.append(start)
                lasts.append(start + length)
            self.homes.append(len(lasts) - 1)
        self.spans = [Span(key, a, b, size) for a, b in zip(firsts, lasts, strict=True)]
        return self.spans

    def chunks(self, fetched: list[Bytes | None]) -> list[Bytes]:
        """Its checked chunks, from the bytes of its spans."""
        found = _complete(self.array, self.number, self.spans, fetched)
        if self.index is None:
            return chunk_plan.chunks_in(self.array, self.number, self.slots, found[0])
        chunks = list[Bytes]()
        for home, start, length in zip(self.homes, *self.places, strict=True):
            at = start - self.spans[home].start
            chunks.append(found[home][at : at + length])
        self.index.check(self.slots, chunks)
        return chunks


def _by_requests(store: Store, jobs: list[Job], progress: Progress, *, parallel: bool) -> None:
    """All of the jobs' requests are made together, and each is decoded when its answer is in."""
    requests = list(map(_Request, jobs))
    if lacking := [one for one in requests if not one.whole and one.index is None]:
        _fetch_indexes(store, lacking)

    def use(i: int, fetched: list[Bytes | None]) -> None:
        request = requests[i]
        try:
            chunks = request.chunks(fetched)
        except Malformed as error:
            raise request.array.damaged(str(error), request.number) from None
        request.job.decode(chunks)
        progress.advance(request.job.nbytes)

    store.read_each([one.find_spans() for one in requests], use, parallel=parallel)


def _fetch_indexes(store: Store, requests: list[_Request]) -> None:
    by_shard: dict[tuple[StoredArray, int], list[_Request]] = {}
    for request in requests:
        by_shard.setdefault((request.array, request.number), []).append(request)
    wanted, spans = list(by_shard), []
    for array, number in wanted:
        size = array.entry.sizes[number]
        spans.append([Span(array.key(number), chunk_plan.index_start(array, number), size, size)])

    def use(i: int, fetched: list[Bytes | None]) -> None:
        array, number = wanted[i]
        try:
            (tail,) = _complete(array, number, spans[i], fetched)
            index = chunk_plan.keep_index(array, number, tail)
        except Malformed as error:
            raise array.damaged(str(error), number) from None
        for request in by_shard[array, number]:
            request.index = index

    store.read_each(spans, use, parallel=False)


def _complete(
    array: StoredArray, number: int, spans: list[Span], fetched: list[Bytes | None]
) -> list[memoryview]:
    """The bytes of some spans of one object, if all of them came."""
    found = []
    for (_, start, stop, _), data in zip(spans, fetched, strict=True):
        if data is None:
            raise array.missing(number)
        if len(data) != stop - start:
            raise chunk_plan.cut_short(array, number)
        found.append(memoryview(data))
    return found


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
            run = partial(run_jobs, progress=self._progress)
            threads.map_waiting(lambda one: run(*one), list(by_store.items()))
        else:
            for store, jobs in by_store.items():
                run_jobs(store, jobs, self._progress)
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
            chunk_plan.add_array_jobs(jobs.setdefault(load.buffer.array.store, []), load)
    for array, its in bundles.items():
        chunk_plan.add_bundle_jobs(jobs.setdefault(array.store, []), array, its)
    return {store: some for store, some in jobs.items() if some}


def _check_sizes(requests: list[Gather]) -> None:
    wanted: dict[tuple[StoredArray, int], None] = {}
    for buffer, rows in (source for request in requests for source in request.sources):
        if isinstance(buffer, StoredBuffer) and (array := buffer.array).entry.sizes:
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
        if size < array.entry.sizes[number]:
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
