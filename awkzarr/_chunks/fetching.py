"""Fetches chunks, checks them and decodes them. Each step takes all of a job's chunks at once."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._chunks import codecs, shards
from awkzarr._chunks.buffers import StoredArray
from awkzarr._chunks.zarr_codecs import OneChunk
from awkzarr._errors import FormatVersionError, printable
from awkzarr._format.array import ZARR, stored_type
from awkzarr._format.malformed import Malformed
from awkzarr._progress import Progress
from awkzarr._ranges import Array
from awkzarr._stores.store import Bytes, Span, Store

# Threads pay only if there is so much to decode, in all and for each job. Otherwise they mostly
# wait for the GIL.
_PARALLEL_BYTES, _PARALLEL_JOB_BYTES = 1 << 20, 48 << 10
# Ranges this close are fetched as one.
_LOCAL_GAP, _REMOTE_GAP = 16 << 10, 256 << 10


class Job(NamedTuple):
    """Some chunks of one object, which one thread fetches and decodes in one go."""

    array: StoredArray
    number: int
    #: The chunks' numbers within the object, in order.
    slots: Sequence[int]
    #: Where to decode them, end to end; or a function that takes what it wants of them.
    target: Array | Callable[[Array], None]
    #: Look for the decoded chunks in the array's cache, and leave them there.
    cached: bool = False


class _Fetch:
    """A job, and what is known of its chunks so far."""

    __slots__ = ("homes", "index", "job", "known", "places", "slots", "spans", "whole")

    def __init__(self, job: Job) -> None:
        array, number, slots, _, cached = self.job = job
        #: For a job that is cached, each chunk's decoded bytes or None.
        self.known: list[bytes | None] = []
        if cached:
            self.known = [array.cache.get(_cache_key(job, slot)) for slot in slots]
            slots = [slot for slot, one in zip(slots, self.known, strict=True) if one is None]
        #: The chunks to fetch.
        self.slots = slots
        self.index: shards.Index | None = None
        record = array.record
        present = min(record.shard, record.chunks - number * record.shard)
        #: Fetching a shard whole spares a request for its index.
        self.whole = len(slots) > present * (0.5 if array.store.remote else 0.75)
        if slots and not self.whole:
            self.index = array.cache.get(_cache_key(job, None))

    def find_spans(self) -> list[Span]:
        array, number = self.job[:2]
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
        for start, stop in zip(*self.places, strict=True):
            if lasts and 0 <= start - lasts[-1] <= gap:
                lasts[-1] = stop
            else:
                firsts.append(start)
                lasts.append(stop)
            self.homes.append(len(lasts) - 1)
        self.spans = [Span(key, a, b, size) for a, b in zip(firsts, lasts, strict=True)]
        return self.spans

    def _checked_chunks(self, found: list[memoryview]) -> list[memoryview]:
        array, number = self.job[:2]
        record = array.record
        if not record.shard:
            _check_lone_chunk(found[0], record.codec, record.checksums[number])
            return found
        if (index := self.index) is None:
            data, index = found[0], _index(array, number, found[0])
            chunks = [data[a:b] for a, b in zip(*index.places(self.slots), strict=True)]
        elif len(found) == len(self.slots):
            chunks = found
        else:
            firsts = [span.start for span in self.spans]
            places = zip(self.homes, *self.places, strict=True)
            chunks = [found[i][a - firsts[i] : b - firsts[i]] for i, a, b in places]
        index.check(self.slots, chunks)
        return chunks

    def decode(self, fetched: list[Bytes | None]) -> None:
        array, number, _, target, cached = self.job
        found = _complete(array, number, self.spans, fetched)
        is_array = isinstance(target, np.ndarray)
        items = target if is_array else np.empty(len(self.slots) * array.chunk, array.dtype)
        assert isinstance(items, np.ndarray)
        try:
            chunks = self._checked_chunks(found)
            if array.record.metadata is None:
                codecs.decode(chunks, array.record.codec, items.view(np.uint8))
            else:
                _decode_through_zarr(array, array.record.metadata, chunks[0], items)
        except Malformed as error:
            raise array.damaged(str(error), number) from error
        if cached:
            self.deliver_with_known(items)
        elif callable(target):
            target(items)

    def deliver_with_known(self, fetched: Array | None) -> None:
        """Join the chunks that were cached and those that were fetched, and cache the latter."""
        job, chunks = self.job, list[bytes]()
        fresh = iter(() if fetched is None else fetched.reshape(len(self.slots), -1))
        for slot, chunk in zip(job.slots, self.known, strict=True):
            if chunk is None:
                chunk = next(fresh).tobytes()
                job.array.cache.put(_cache_key(job, slot), chunk, len(chunk))
            chunks.append(chunk)
        if fetched is None or len(self.slots) < len(chunks):
            fetched = np.frombuffer(b"".join(chunks), job.array.dtype)
        assert callable(job.target)
        job.target(fetched)


def _cache_key(job: Job, slot: int | None) -> Hashable:
    """That of a decoded chunk, or without a slot, that of the shard's index."""
    record = job.array.record
    return record.path, job.number, slot, record.checksums[job.number]


def run(store: Store, jobs: list[Job], progress: Progress) -> None:
    """It takes one round trip, and one more if it needs the indexes of shards."""
    fetches = []
    for job in jobs:
        if (fetch := _Fetch(job)).slots:
            fetches.append(fetch)
        else:
            fetch.deliver_with_known(None)
    if not fetches:
        return
    if lacking := [one for one in fetches if not one.whole and one.index is None]:
        _fetch_indexes(store, lacking)
    sizes = [len(one.slots) * one.job.array.chunk * one.job.array.dtype.itemsize for one in fetches]
    progress.expect(total := sum(sizes))

    def use(i: int, found: list[Bytes | None]) -> None:
        fetches[i].decode(found)
        progress.advance(sizes[i])

    parallel = total > max(_PARALLEL_BYTES, _PARALLEL_JOB_BYTES * len(sizes))
    store.read_each([one.find_spans() for one in fetches], use, parallel=parallel)


def _fetch_indexes(store: Store, fetches: list[_Fetch]) -> None:
    by_shard: dict[tuple[StoredArray, int], list[_Fetch]] = {}
    for fetch in fetches:
        by_shard.setdefault(fetch.job[:2], []).append(fetch)
    wanted, spans = list(by_shard), []
    for array, number in wanted:
        size = array.record.sizes[number]
        start = max(size - shards.tail_size(array.record.shard), 0)
        spans.append([Span(array.key(number), start, size, size)])

    def use(i: int, found: list[Bytes | None]) -> None:
        (array, number), waiting = wanted[i], by_shard[wanted[i]]
        (tail,) = _complete(array, number, spans[i], found)
        index = _index(array, number, tail)
        array.cache.put(_cache_key(waiting[0].job, None), index, len(tail))
        for fetch in waiting:
            fetch.index = index

    store.read_each(spans, use, parallel=False)


def _complete(
    array: StoredArray, number: int, spans: list[Span], fetched: list[Bytes | None]
) -> list[memoryview]:
    """The bytes of some spans of one object, if all of them came."""
    found = []
    for (_, start, stop, size), data in zip(spans, fetched, strict=True):
        if data is None:
            raise array.missing(number)
        if len(data) != stop - start:
            raise array.damaged(f"it is not {size:,} bytes long, as it was written", number)
        found.append(memoryview(data))
    return found


def _index(array: StoredArray, number: int, tail: memoryview) -> shards.Index:
    record = array.record
    try:
        return shards.Index(tail, record.shard, record.sizes[number], record.checksums[number])
    except Malformed as error:
        raise array.damaged(str(error), number) from None


def _check_lone_chunk(data: memoryview, codec: str, checksum: int) -> None:
    if codec == ZARR:
        right = zlib.crc32(data) == checksum
    else:
        right = codecs.is_intact(data) and codecs.CRC.unpack(data[-codecs.CRC.size :]) == (
            checksum,
        )
    if not right:
        raise Malformed("it does not match its checksum")


def _decode_through_zarr(array: StoredArray, metadata: str, chunk: memoryview, out: Array) -> None:
    stored = stored_type(array.dtype)[1]
    try:
        out.view(stored)[...] = OneChunk(metadata, stored, array.record.chunk).decode(chunk)
    except (Malformed, MemoryError):
        raise
    except Exception as error:
        # The bytes have passed their checksum, so they are the ones that were written.
        raise FormatVersionError(
            f"{array.name} is whole, but zarr-python cannot decode it here: "
            f"{printable(repr(error))}. It may need a codec that is not installed."
        ) from error
