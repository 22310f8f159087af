"""Gets the encoded chunks of a read's jobs from a store, and verifies their checksums."""

import zlib
from collections.abc import Callable, Sequence
from operator import sub

from google_crc32c import value as crc32c

from awkzarr._core import threads
from awkzarr._core.errors import Malformed
from awkzarr._core.format.part import UNCOMPRESSED, ZARR
from awkzarr._core.parts import codecs, shards
from awkzarr._core.parts.buffers import StoredArray
from awkzarr._core.parts.chunk_plan import Job
from awkzarr._core.parts.shards import ShardIndex
from awkzarr._core.storage.store import Bytes, Span, Store

# Byte ranges this close are fetched as one.
_LOCAL_GAP, _REMOTE_GAP = 32 << 10, 256 << 10
# Fewer chunks of a local file are quicker to read one by one than to plan ranges for.
_FEWEST_MERGED = 10

#: A job's chunks, which have passed their checksums.
Checked = Sequence[Bytes] | codecs.WholeShard
#: Takes a job and its chunks. It may be called on any thread.
Decode = Callable[[Job, Checked], None]


def fetch(store: Store, jobs: list[Job], decode: Decode, *, parallel: bool) -> None:
    """Call `decode` with each job's chunks, as they arrive.

    That takes one round trip, and one more if the indexes of some shards are needed first.
    """
    if store.reads_directly:
        _fetch_directly(jobs, decode, parallel=parallel)
    else:
        _fetch_by_requests(store, jobs, decode, parallel=parallel)


def _fetch_directly(jobs: list[Job], decode: Decode, *, parallel: bool) -> None:
    """Fetch from a store of local files, where each job reads its own chunks.

    Planning requests, as for other stores, would take longer than a small read's decoding does.
    """

    def do(job: Job) -> None:
        chunks = list[Bytes]()
        for number, slots in job.shares:
            try:
                found = _chunks_of_file(job, number, slots)
            except Malformed as error:
                raise job.array.damaged(str(error), number) from None
            if isinstance(found, codecs.WholeShard):
                return decode(job, found)
            chunks += found
        return decode(job, chunks)

    threads.each(do, jobs, parallel=parallel)


def _chunks_of_file(job: Job, number: int, slots: Sequence[int]) -> Checked:
    array = job.array

    def read(starts: list[int], lengths: list[int]) -> Sequence[Bytes]:
        if (found := array.store.read_ranges(array.key(number), starts, lengths)) is None:
            raise array.missing(number)
        if list(map(len, found)) != lengths:
            raise _cut_short(array, number)
        return found

    if _is_mostly_wanted(array, number, len(slots)):
        return _chunks_in(job, number, slots, read([0], [array.entry.sizes[number]])[0])
    if (index := array.cache.get(array.cache_key(number))) is None:
        start = _index_start(array, number)
        (tail,) = read([start], [array.entry.sizes[number] - start])
        index = _cached_index(array, number, tail)
    starts, lengths = index.places(slots)
    if len(slots) < _FEWEST_MERGED:
        chunks = read(starts, lengths)
    else:
        merged = _Merged(starts, lengths, _LOCAL_GAP)
        chunks = merged.chunks(read(merged.starts, list(map(sub, merged.stops, merged.starts))))
    index.check(slots, chunks)
    return chunks


class _Merged:
    """The byte ranges in which to fetch some chunks, where chunks within `gap` share a range."""

    __slots__ = ("_places", "starts", "stops")

    def __init__(self, starts: list[int], lengths: list[int], gap: int) -> None:
        self.starts, self.stops = firsts, lasts = list[int](), list[int]()
        #: For each chunk, the number of its range and its slice of that range.
        self._places = places = list[tuple[int, slice]]()
        first = last = -gap - 1
        for start, length in zip(starts, lengths, strict=True):
            if 0 <= start - last <= gap:
                lasts[-1] = last = start + length
            else:
                firsts.append(first := start)
                lasts.append(last := start + length)
            places.append((len(firsts) - 1, slice(start - first, last - first)))

    def chunks(self, fetched: Sequence[Bytes]) -> list[Bytes]:
        """Return the chunks, given the bytes of the ranges."""
        views = [memoryview(one) for one in fetched]
        return [views[number][place] for number, place in self._places]


class _Request:
    """The byte ranges to ask a store for, for a job whose chunks lie in one object."""

    __slots__ = ("array", "index", "job", "merged", "number", "slots", "spans", "whole")

    def __init__(self, job: Job) -> None:
        self.job, self.array, ((self.number, self.slots),) = job, job.array, job.shares
        self.whole = _is_mostly_wanted(self.array, self.number, len(self.slots))
        self.index: ShardIndex | None = None
        if not self.whole:
            self.index = self.array.cache.get(self.array.cache_key(self.number))

    def find_spans(self) -> list[Span]:
        array, number = self.array, self.number
        key, size = array.key(number), array.entry.sizes[number]
        if self.index is None:
            self.spans = [Span(key, 0, size, size)]
            return self.spans
        try:
            places = self.index.places(self.slots)
        except Malformed as error:
            raise array.damaged(str(error), number) from None
        self.merged = merged = _Merged(*places, _REMOTE_GAP if array.store.remote else _LOCAL_GAP)
        self.spans = [
            Span(key, *one, size) for one in zip(merged.starts, merged.stops, strict=True)
        ]
        return self.spans

    def chunks(self, fetched: list[Bytes | None]) -> Checked:
        """Return the job's checked chunks, given the bytes of the spans."""
        found = _complete(self.array, self.number, self.spans, fetched)
        if self.index is None:
            return _chunks_in(self.job, self.number, self.slots, found[0])
        chunks = self.merged.chunks(found)
        self.index.check(self.slots, chunks)
        return chunks


def _fetch_by_requests(store: Store, jobs: list[Job], decode: Decode, *, parallel: bool) -> None:
    """Send the requests of all jobs together, and decode each job when its answer is in."""
    requests = list(map(_Request, jobs))
    if lacking := [one for one in requests if not one.whole and one.index is None]:
        _fetch_indexes(store, lacking)

    def use(i: int, fetched: list[Bytes | None]) -> None:
        request = requests[i]
        try:
            chunks = request.chunks(fetched)
        except Malformed as error:
            raise request.array.damaged(str(error), request.number) from None
        decode(jobs[i], chunks)

    store.read_each([one.find_spans() for one in requests], use, parallel=parallel)


def _fetch_indexes(store: Store, requests: list[_Request]) -> None:
    """Give each request the index of its shard."""
    by_shard: dict[tuple[StoredArray, int], list[_Request]] = {}
    for request in requests:
        by_shard.setdefault((request.array, request.number), []).append(request)
    wanted, spans = list(by_shard), []
    for array, number in wanted:
        size = array.entry.sizes[number]
        spans.append([Span(array.key(number), _index_start(array, number), size, size)])

    def use(i: int, fetched: list[Bytes | None]) -> None:
        array, number = wanted[i]
        try:
            (tail,) = _complete(array, number, spans[i], fetched)
            index = _cached_index(array, number, tail)
        except Malformed as error:
            raise array.damaged(str(error), number) from None
        for request in by_shard[array, number]:
            request.index = index

    store.read_each(spans, use, parallel=False)


def _complete(
    array: StoredArray, number: int, spans: list[Span], fetched: list[Bytes | None]
) -> list[memoryview]:
    """Return the bytes of some spans of one object. Raise if any span is missing or cut short."""
    found = []
    for (_, start, stop, _), data in zip(spans, fetched, strict=True):
        if data is None:
            raise array.missing(number)
        if len(data) != stop - start:
            raise _cut_short(array, number)
        found.append(memoryview(data))
    return found


def _cut_short(array: StoredArray, number: int) -> Malformed:
    return Malformed(f"it is not {array.entry.sizes[number]:,} bytes long, as it was written")


def _is_mostly_wanted(array: StoredArray, number: int, wanted: int) -> bool:
    """Whether to fetch a whole object for `wanted` of its chunks, and spare reading its index."""
    return wanted > array.chunks_in(number) * (0.5 if array.store.remote else 0.75)


def _index_start(array: StoredArray, number: int) -> int:
    """Return the offset in a shard at which its seal and its index begin."""
    return max(array.entry.sizes[number] - shards.tail_size(array.slots), 0)


def _index_in(array: StoredArray, number: int, tail: Bytes) -> ShardIndex:
    entry = array.entry
    return ShardIndex(tail, entry.shard, entry.sizes[number], entry.checksums[number])


def _cached_index(array: StoredArray, number: int, tail: Bytes) -> ShardIndex:
    """Parse the index in the last bytes of a shard, and cache it for later reads."""
    index = _index_in(array, number, tail)
    array.cache.put(array.cache_key(number), index, len(tail))
    return index


def _chunks_in(job: Job, number: int, slots: Sequence[int], data: Bytes) -> Checked:
    """Return some checked chunks of an object that was fetched whole."""
    array, entry = job.array, job.array.entry
    is_whole = bool(entry.totals) and job.count == len(slots) == array.chunks_in(number)
    is_intact = is_whole and crc32c(data) == entry.totals[number]
    if is_intact:
        raw = entry.codec == UNCOMPRESSED
        if whole := shards.as_whole(data, entry.shard, job.count, raw=raw):
            return whole
    data = memoryview(data)
    if entry.shard:
        index = _index_in(array, number, data)
        places = zip(*index.places(slots), strict=True)
        chunks: list[Bytes] = [data[start : start + length] for start, length in places]
        index.check(slots, chunks)
        if is_whole and not is_intact:
            raise Malformed("it does not match its checksum")
        return chunks
    checksum = entry.checksums[number]
    if entry.codec == ZARR:
        is_right = zlib.crc32(data) == checksum
    else:
        tail = data[-codecs.CRC.size :]
        is_right = codecs.is_intact(data) and codecs.CRC.unpack(tail) == (checksum,)
    if not is_right:
        raise Malformed("it does not match its checksum")
    return [data]
