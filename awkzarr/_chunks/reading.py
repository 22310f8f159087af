"""Answers a plan's requests from a store: fetches chunks, checks them and decodes them."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from awkzarr import _threads
from awkzarr._chunks import codecs, shards
from awkzarr._chunks.parts import StoredArray
from awkzarr._chunks.zarr_codecs import OneChunk
from awkzarr._errors import FormatVersionError, printable
from awkzarr._format.malformed import Malformed
from awkzarr._format.part import ZARR, stored_type
from awkzarr._nodes.base import Gather
from awkzarr._nodes.plan import from_memory
from awkzarr._progress import SILENT, Progress
from awkzarr._ranges import Array, Ranges
from awkzarr._stores.store import Bytes, Span, Store

# Decoded bytes per job: enough to dwarf the Python work, and few enough to stay in the cache.
_JOB_BYTES = 2 << 20
_PARALLEL_BYTES = 384 << 10
# Ranges this close are fetched as one.
_LOCAL_GAP, _REMOTE_GAP = 8 << 10, 256 << 10
# Before allocating more than this, make sure that the objects are as large as recorded.
_TRUSTED_BYTES = 256 << 20
# Fields share the arithmetic on a selection, unless keeping it would take too much memory.
_SHARED_ITEMS = 1 << 20


class _Load(NamedTuple):
    """Ordered items of one array, and where they go. `out` may have room for padding."""

    array: StoredArray
    rows: Ranges
    out: Array


class _Cut(NamedTuple):
    """Some chunks of one object, and which of the wanted items they hold."""

    number: int
    chunks: Sequence[int]
    first: int
    last: int


class _Job(NamedTuple):
    """What one thread fetches and decodes in one go."""

    load: _Load
    cut: _Cut
    #: Fetch the whole object, and not just these chunks of it.
    whole: bool


def _cuts(rows: Ranges, chunk: int, slots: int, most: int) -> list[_Cut]:
    """The chunks that hold some ordered items: by object of `slots` chunks, `most` at a time."""
    touched = rows.groups(chunk)
    ids = range(*touched.span) if touched.span else touched.indices.tolist()
    groups = []
    for number, members in groupby(ids, lambda i: i // slots):
        chunks = list(members)
        size = -(-len(chunks) // -(-len(chunks) // most))
        groups += [(number, chunks[at : at + size]) for at in range(0, len(chunks), size)]
    if rows.span:
        firsts = [max(chunks[0] * chunk - rows.span[0], 0) for _, chunks in groups]
    else:
        firsts = rows.rank(np.array([chunks[0] * chunk for _, chunks in groups])).tolist()
    lasts = [*firsts[1:], rows.count]
    return [_Cut(*group, a, b) for group, a, b in zip(groups, firsts, lasts, strict=True)]


class ChunkReader:
    """A `plan.Fetch` for buffers that are in any stores, or in memory."""

    def __init__(self, progress: Progress = SILENT) -> None:
        self._progress = progress

    def __call__(self, requests: list[Gather]) -> list[Array]:
        size = sum(r.dtype.itemsize * rows.count for r in requests for _, rows in r.sources)
        if size > _TRUSTED_BYTES:
            self._check_sizes(requests)
        loads: list[_Load] = []
        later: list[tuple[Ranges, Array, Array]] = []
        answers: dict[object, Array] = {}
        keys = [
            (r.dtype, *[(id(b), rows.span or id(rows)) for b, rows in r.sources]) for r in requests
        ]
        for key, request in zip(keys, requests, strict=True):
            if key not in answers:
                answers[key] = self._prepare(request, loads, later)
        by_store: dict[Store, list[_Load]] = {}
        for load in loads:
            by_store.setdefault(load.array.store, []).append(load)
        remote = any(store.remote for store in by_store)
        _threads.map_waiting(lambda one: self._run(*one), list(by_store.items()), together=remote)
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN is no error.
            for rows, items, out in later:
                rows.take(items, out)
        return [answers[key] for key in keys]

    def _check_sizes(self, requests: list[Gather]) -> None:
        objects = [
            (array, number)
            for request in requests
            for array, rows in request.sources
            if isinstance(array, StoredArray) and array.record.sizes
            for number in rows.groups(array.chunk * (array.record.shard or 1)).indices.tolist()
        ]
        sizes = [
            size
            for store, some in groupby(objects, lambda one: one[0].store)
            for size in store.size_many([array.key(number) for array, number in some])
        ]
        for (array, number), size in zip(objects, sizes, strict=True):
            if size is None:
                raise array.missing(number)
            if size < array.record.sizes[number]:
                raise array.damaged("it is cut short", number)

    @staticmethod
    def _prepare(
        request: Gather, loads: list[_Load], later: list[tuple[Ranges, Array, Array]]
    ) -> Array:
        """The array for a request. Loads, and then copies, are still to fill it."""
        dtype, sources = request
        count = padding = 0
        stored = False
        for array, rows in sources:
            count, padding = count + rows.count, 0
            if isinstance(array, StoredArray):
                stored = True
                if rows.count == array.length and array.record.sizes:
                    # With room for the last chunk's padding, that too is decoded in place.
                    padding = -array.length % array.chunk
        if not stored:
            return from_memory([request])[0]
        result, at = np.empty(count + padding, dtype), 0
        for array, rows in sources:
            start, at = at, at + rows.count
            out = result[start:at]
            if not isinstance(array, StoredArray):
                later.append((rows, np.asarray(array), out))
            elif not rows.count:
                continue
            elif (constant := array.constant()) is not None:
                out[...] = constant
            elif array.dtype == dtype and rows.ordered:
                loads.append(_Load(array, rows, result[start:] if at == count else out))
            else:
                cover = rows.cover()
                loads.append(_Load(array, cover, np.empty(cover.count, array.dtype)))
                later.append((rows.memo("within", lambda: rows.within(cover)), loads[-1].out, out))  # noqa: B023
        return result[:count] if padding else result

    def _jobs(self, load: _Load) -> Iterator[_Job]:
        array, rows, _ = load
        record, chunk = array.record, array.chunk
        if array.length <= chunk:
            yield _Job(load, _Cut(0, (0,), 0, rows.count), True)
            return
        slots, remote = record.shard or 1, array.store.remote
        most = slots if remote else max(_JOB_BYTES // (chunk * array.dtype.itemsize), 1)
        for cut in rows.memo((chunk, slots, most), lambda: _cuts(rows, chunk, slots, most)):
            # Fetching a shard whole spares a request for its index.
            present = min(slots, record.chunks - cut.number * slots)
            yield _Job(load, cut, len(cut.chunks) > present * (0.5 if remote else 0.75))

    def _run(self, store: Store, loads: list[_Load]) -> None:
        jobs = [job for load in loads for job in self._jobs(load)]
        if not jobs:
            return
        self._fetch_indexes(store, jobs)
        spans = [self._spans(job) for job in jobs]
        sizes = [len(cut.chunks) * load.array.chunk * load.out.itemsize for load, cut, _ in jobs]
        self._progress.expect(sum(sizes))

        def use(i: int, found: list[Bytes | None]) -> None:
            _decode(jobs[i], spans[i], found)
            self._progress.advance(sizes[i])

        store.read_each(spans, use, parallel=sum(sizes) > _PARALLEL_BYTES)

    def _fetch_indexes(self, store: Store, jobs: list[_Job]) -> None:
        wanted = list(
            dict.fromkeys(
                (load.array, cut.number)
                for load, cut, whole in jobs
                if not whole and cut.number not in load.array.indexes
            )
        )
        spans = []
        for array, number in wanted:
            size = array.record.sizes[number]
            start = max(size - shards.tail_size(array.record.shard), 0)
            spans.append([Span(array.key(number), start, size, size)])

        def use(i: int, found: list[Bytes | None]) -> None:
            array, number = wanted[i]
            array.indexes[number] = _index(
                array, number, _whole(array, number, spans[i][0], found[0])
            )

        if wanted:
            store.read_each(spans, use, parallel=False)

    def _spans(self, job: _Job) -> list[Span]:
        array, number = job.load.array, job.cut.number
        key, size = array.key(number), array.record.sizes[number]
        if job.whole:
            return [Span(key, 0, size, size)]
        gap = _REMOTE_GAP if array.store.remote else _LOCAL_GAP
        merged: list[list[int]] = []
        try:
            for chunk in job.cut.chunks:
                start, stop = array.indexes[number].place(chunk % array.record.shard)
                if merged and 0 <= start - merged[-1][1] <= gap:
                    merged[-1][1] = stop
                else:
                    merged.append([start, stop])
        except Malformed as error:
            raise array.damaged(str(error), number) from None
        return [Span(key, start, stop, size) for start, stop in merged]


def _whole(array: StoredArray, number: int, span: Span, data: Bytes | None) -> memoryview:
    """The bytes of a span, if all of them came."""
    if data is None:
        raise array.missing(number)
    if len(data) != span.stop - span.start:
        raise array.damaged(f"it is not {span.size:,} bytes long, as it was written", number)
    return memoryview(data)


def _index(array: StoredArray, number: int, tail: memoryview) -> shards.Index:
    record = array.record
    try:
        return shards.Index(tail, record.shard, record.sizes[number], record.checksums[number])
    except Malformed as error:
        raise array.damaged(str(error), number) from None


def _chunks(job: _Job, spans: list[Span], found: list[memoryview]) -> list[memoryview]:
    """A job's encoded chunks, each checked."""
    array, number = job.load.array, job.cut.number
    record = array.record
    if not record.shard:
        (data,) = found
        if record.codec == ZARR:
            right = zlib.crc32(data) == record.checksums[number]
        else:
            right = codecs.is_intact(data) and (
                codecs.CRC.unpack(data[-codecs.CRC.size :])[0] == record.checksums[number]
            )
        if not right:
            raise Malformed("it does not match its checksum")
        return found
    index = _index(array, number, found[0]) if job.whole else array.indexes[number]
    chunks, i = [], 0
    for chunk in job.cut.chunks:
        start, stop = index.place(slot := chunk % record.shard)
        while not spans[i].start <= start <= stop <= spans[i].stop:
            i += 1
        chunks.append(found[i][start - spans[i].start : stop - spans[i].start])
        index.check(slot, chunks[-1])
    return chunks


def _decode(job: _Job, spans: list[Span], fetched: list[Bytes | None]) -> None:
    (array, rows, out), (number, ids, first, last), _ = job
    found = [_whole(array, number, *one) for one in zip(spans, fetched, strict=True)]
    record, count = array.record, len(ids) * array.chunk
    skipped = rows.span[0] + first - ids[0] * array.chunk if rows.span else None
    in_place = skipped == 0 and (
        last - first == count or (last == rows.count and first + count <= len(out))
    )
    items = out[first : first + count] if in_place else np.empty(count, array.dtype)
    try:
        chunks = _chunks(job, spans, found)
        if record.metadata is None:
            codecs.decode(chunks, record.codec, items.view(np.uint8))
        else:
            _decode_through_zarr(array, record.metadata, chunks[0], items)
    except Malformed as error:
        raise array.damaged(str(error), number) from error
    if in_place:
        return
    if skipped is not None:
        out[first:last] = items[skipped : skipped + last - first]
        return
    if rows.has_long_runs or rows.count > _SHARED_ITEMS:

        def inside() -> Ranges:
            return rows.cut(first, last).within(Ranges.at(np.array(ids)).scaled(array.chunk))

        key = "inside", array.chunk, first, last
        if rows.has_long_runs:
            _copy_runs(items, rows.memo(key, inside), out[first:last])
        else:
            inside().take(items, out[first:last])
        return
    places = rows.memo(("places", array.chunk), lambda: _places(rows, array.chunk))[first:last]
    # Indexes are in range, and "wrap" alone writes straight to `out`.
    items.take(places - (places[0] - places[0] % array.chunk), out=out[first:last], mode="wrap")


def _copy_runs(items: Array, rows: Ranges, out: Array) -> None:
    """NumPy would give up the GIL for each run, and wait longer to get it back than a run takes."""
    source, target = items.view(np.uint8).data, out.view(np.uint8).data
    bounds = np.stack([*rows.runs, rows.before[:-1], rows.before[1:]]) * items.itemsize
    for start, stop, first, last in zip(*bounds.tolist(), strict=True):
        target[first:last] = source[start:stop]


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


def _places(rows: Ranges, chunk: int) -> Array:
    """Where items lie in the chunks that hold them, with those chunks end to end."""
    return rows.within(rows.groups(chunk).scaled(chunk)).indices
