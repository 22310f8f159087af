"""Fetches the chunks of some jobs, in the way that suits their store."""

from collections.abc import Sequence

from awkzarr._core import threads
from awkzarr._core.malformed import Malformed
from awkzarr._core.parts import checking, shards
from awkzarr._core.parts.buffers import StoredArray
from awkzarr._core.parts.jobs import Job
from awkzarr._core.progress import Progress
from awkzarr._core.storage.local import Folder
from awkzarr._core.storage.store import Bytes, Span, Store

# Threads pay only if there is so much to decode, in all and for each job. Otherwise they mostly
# wait for the GIL.
_PARALLEL_BYTES, _PARALLEL_JOB_BYTES = 1 << 20, 48 << 10
# Ranges this close are fetched as one.
_LOCAL_GAP, _REMOTE_GAP = 16 << 10, 256 << 10


def run(store: Store, jobs: list[Job], progress: Progress) -> None:
    """Do some jobs. It takes one round trip, and one more if it needs the indexes of shards."""
    total = sum([job.nbytes for job in jobs])
    progress.expect(total)
    parallel = total > max(_PARALLEL_BYTES, _PARALLEL_JOB_BYTES * len(jobs))
    if isinstance(store, Folder):
        _from_folder(store, jobs, progress, parallel=parallel)
    else:
        _by_requests(store, jobs, progress, parallel=parallel)


def _from_folder(folder: Folder, jobs: list[Job], progress: Progress, *, parallel: bool) -> None:
    """A file answers at once, so each job reads for itself.

    Planning requests, as for other stores, would take longer than a small read's decoding does.
    """

    def do(job: Job) -> None:
        array, chunks = job.array, list[Bytes]()
        for number, slots in job.shares:
            try:
                chunks += _chunks_of_file(folder, array, number, slots)
            except Malformed as error:
                raise array.damaged(str(error), number) from None
        job.decode(chunks)
        progress.advance(job.nbytes)

    threads.each(do, jobs, parallel=parallel)


def _chunks_of_file(
    folder: Folder, array: StoredArray, number: int, slots: Sequence[int]
) -> Sequence[Bytes]:
    def read(starts: list[int], lengths: list[int]) -> Sequence[Bytes]:
        if (found := folder.read_ranges(array.key(number), starts, lengths)) is None:
            raise array.missing(number)
        if list(map(len, found)) != lengths:
            raise checking.cut_short(array, number)
        return found

    if checking.is_mostly_wanted(array, number, len(slots)):
        return checking.chunks_in(array, number, slots, read([0], [array.record.sizes[number]])[0])
    if (index := array.cache.get(checking.cache_key(array, number))) is None:
        start = checking.index_start(array, number)
        (tail,) = read([start], [array.record.sizes[number] - start])
        index = checking.keep_index(array, number, tail)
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
        self.whole = checking.is_mostly_wanted(self.array, self.number, len(self.slots))
        self.index: shards.Index | None = None
        if not self.whole:
            self.index = self.array.cache.get(checking.cache_key(self.array, self.number))

    def find_spans(self) -> list[Span]:
        array, number = self.array, self.number
        key, size = array.key(number), array.record.sizes[number]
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
            return checking.chunks_in(self.array, self.number, self.slots, found[0])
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
        size = array.record.sizes[number]
        spans.append([Span(array.key(number), checking.index_start(array, number), size, size)])

    def use(i: int, fetched: list[Bytes | None]) -> None:
        array, number = wanted[i]
        try:
            (tail,) = _complete(array, number, spans[i], fetched)
            index = checking.keep_index(array, number, tail)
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
            raise checking.cut_short(array, number)
        found.append(memoryview(data))
    return found
