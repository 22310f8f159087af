"""Which chunks hold some items, and how to take those items out of them once they are decoded.

Fields of one record ask for the same `Ranges`, so the arithmetic is kept with those and done once.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from awkzarr._core.errors import FormatVersionError, Malformed, printable
from awkzarr._core.format.part import ZARR, stored_type
from awkzarr._core.parts import codecs
from awkzarr._core.parts.buffers import StoredArray, StoredBuffer
from awkzarr._core.parts.zarr_codecs import OneChunk
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.storage.store import Bytes

# JOINED: Takes chunks out of the bytes of a stored object, and holds them to the part's record.


def cache_key(array: StoredArray, number: int, slot: int | None = None) -> Hashable:
    """That of a decoded chunk of one object, or without a slot, that of the shard's index."""
    return array.entry.path, number, slot, array.entry.checksums[number]


def is_mostly_wanted(array: StoredArray, number: int, wanted: int) -> bool:
    """Whether so many chunks of an object are best fetched with the rest, sparing its index."""
    present = min(array.entry.shard, array.chunks - number * array.slots)
    return wanted > present * (0.5 if array.store.remote else 0.75)


def index_start(array: StoredArray, number: int) -> int:
    """Where the bytes begin that `index_in` needs."""
    return max(array.entry.sizes[number] - codecs.tail_size(array.slots), 0)


def cut_short(array: StoredArray, number: int) -> Malformed:
    return Malformed(f"it is not {array.entry.sizes[number]:,} bytes long, as it was written")


def index_in(array: StoredArray, number: int, tail: Bytes) -> codecs.Index:
    """The index in the last bytes of a shard."""
    entry = array.entry
    return codecs.Index(tail, entry.shard, entry.sizes[number], entry.checksums[number])


def keep_index(array: StoredArray, number: int, tail: Bytes) -> codecs.Index:
    """As `index_in`, and later reads find it in the cache."""
    index = index_in(array, number, tail)
    array.cache.put(cache_key(array, number), index, len(tail))
    return index


def chunks_in(array: StoredArray, number: int, slots: Sequence[int], data: Bytes) -> list[Bytes]:
    """Some checked chunks of an object that was fetched whole."""
    entry, data = array.entry, memoryview(data)
    if entry.shard:
        index = index_in(array, number, data)
        places = zip(*index.places(slots), strict=True)
        chunks: list[Bytes] = [data[start : start + length] for start, length in places]
        index.check(slots, chunks)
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


# JOINED: A job is some chunks of one array, which one thread decodes in one go.


#: The number of an object, and the slots of some chunks within it, in order.
Share = tuple[int, Sequence[int]]


class Job(msgspec.Struct, gc=False):
    array: StoredArray
    #: The chunks to fetch, in order. Only in a local folder can they be of several objects.
    shares: list[Share]
    #: How many they are.
    count: int
    #: Where to decode them, end to end; or a function that takes what it wants of them.
    target: Array | Callable[[Array], None]

    @property
    def nbytes(self) -> int:
        return self.count * self.array.chunk_bytes

    def decode(self, chunks: Sequence[Bytes]) -> None:
        """Give the target the items of its chunks, which have passed their checksums."""
        array, target = self.array, self.target
        items = np.empty(self.count * array.chunk, array.dtype) if callable(target) else target
        try:
            if array.entry.metadata is None:
                codecs.decode(chunks, array.entry.codec, items.view(np.uint8))
            else:
                _decode_through_zarr(array, array.entry.metadata, chunks[0], items)
        except Malformed as error:
            number = None if self.shares[1:] else self.shares[0][0]
            raise array.damaged(str(error), number) from error
        if callable(target):
            target(items)

    def through_cache(self) -> "Job | None":
        """The job for those of its chunks that are not cached, which also caches them.

        If all of them are, the target gets its items at once, and there is no such job.
        """
        array, target, cache = self.array, self.target, self.array.cache
        assert callable(target)
        keys = [cache_key(array, n, slot) for n, slots in self.shares for slot in slots]
        chunks = list(map(cache.get, keys))
        lacking = [i for i, chunk in enumerate(chunks) if chunk is None]
        if not lacking:
            target(np.frombuffer(b"".join(chunks), array.dtype))
            return None

        def keep(items: Array) -> None:
            # A copy, as the job lives until the read ends and would keep all that it decoded.
            filled = chunks.copy()
            for i, fresh in zip(lacking, items.reshape(len(lacking), -1), strict=True):
                filled[i] = fresh.tobytes()
                cache.put(keys[i], filled[i], array.chunk_bytes)
            is_all = len(lacking) == len(filled)
            target(items if is_all else np.frombuffer(b"".join(filled), array.dtype))

        numbers = [n * array.slots + slot for n, slots in self.shares for slot in slots]
        return Job(array, by_object([numbers[i] for i in lacking], array.slots), len(lacking), keep)


def by_object(chunks: list[int], slots: int) -> list[Share]:
    """Ordered chunks of an array whose objects have so many slots."""
    shares, done = list[Share](), 0
    while done < len(chunks):
        number = chunks[done] // slots
        first = number * slots
        start, done = done, bisect_left(chunks, first + slots, done)
        shares.append((number, [chunk - first for chunk in chunks[start:done]]))
    return shares


def _decode_through_zarr(array: StoredArray, metadata: str, chunk: Bytes, out: Array) -> None:
    stored = stored_type(array.dtype)[1]
    try:
        out.view(stored)[...] = OneChunk(metadata, stored, array.entry.chunk).decode(chunk)
    except (Malformed, MemoryError):
        raise
    except Exception as error:
        # The bytes have passed their checksum, so they are the ones that were written.
        raise FormatVersionError(
            f"{array.name} is whole, but zarr-python cannot decode it here: "
            f"{printable(repr(error))}. It may need a codec that is not installed."
        ) from error


# Decoded bytes per job: enough to dwarf the Python work, and few enough to stay in the cache.
_JOB_BYTES = 2 << 20
# Fields share the position of each item, unless keeping those would take too much memory.
_SHARED_ITEMS = 1 << 20


class Load(msgspec.Struct, gc=False):
    """Ordered items of a buffer, and where they go. `out` may have room for padding."""

    buffer: StoredBuffer
    rows: Ranges
    out: Array


def _chunks_per_job(array: StoredArray) -> int:
    if array.store.remote:
        return array.slots
    return max(_JOB_BYTES // array.chunk_bytes, 1)


def _add(jobs: list[Job], job: Job, wanted: int) -> None:
    """Offsets stand before every read of their lists, and a small read uses few of a chunk's.

    So those go through the cache. `wanted` is how many items the job's target takes.
    """
    if not (job.array.is_index and 2 * wanted < job.count * job.array.chunk):
        jobs.append(job)
    elif left := job.through_cache():
        jobs.append(left)


def add_array_jobs(jobs: list[Job], load: Load) -> None:
    """For a buffer that has an array to itself."""
    array, rows, out = load.buffer.array, load.rows, load.out
    if rows.span:
        _add_span_jobs(jobs, array, *rows.span, out)
        return
    chunk, slots, most = array.chunk, array.slots, _chunks_per_job(array)
    # Arrays in other codecs are decoded a chunk at a time.
    across = array.store.reads_directly and array.entry.metadata is None
    key = chunk, slots, most, across
    for cut in rows.memo(key, lambda: _cuts(rows, chunk, slots, most, across=across)):
        target = out[cut.first : cut.last]
        take: Callable[[Array], None]
        if rows.has_long_runs:
            take = partial(_take_runs, _run_lists(_inside(rows, chunk)), cut.base, out)
        elif rows.count > _SHARED_ITEMS:
            take = partial(_take_unshared, rows, cut, chunk, target)
        else:
            places = _chunks_and_places(rows, chunk)[1][cut.first : cut.last]
            take = partial(_take_stretches, [(-cut.base, places, target)])
        _add(jobs, Job(array, cut.shares, len(cut.chunks), take), len(target))


def _add_span_jobs(jobs: list[Job], array: StoredArray, start: int, stop: int, out: Array) -> None:
    """Chunks are decoded straight into `out`, unless the first or the last is wanted in part."""
    chunk, slots, end = array.chunk, array.slots, -(-stop // array.chunk)
    while start < stop:
        first, skipped = divmod(start, chunk)
        number, slot = divmod(first, slots)
        if (count := min(slots - slot, end - first)) > 1:
            count = _even_share(count, _chunks_per_job(array))
        shares: list[Share] = [(number, range(slot, slot + count))]
        size = count * chunk
        wanted = min(size - skipped, stop - start)
        if not skipped and size <= len(out):
            jobs.append(Job(array, shares, count, out[:size]))
        else:
            take = partial(_take_stretches, [(skipped, None, out[:wanted])])
            _add(jobs, Job(array, shares, count, take), wanted)
        start, out = start + wanted, out[wanted:]


def _even_share(left: int, most: int) -> int:
    """How many of the chunks that are left go to the next job, so that all get about as many."""
    return -(-left // -(-left // most))


class _Cut(NamedTuple):
    """The chunks of one job, and which of the wanted items they hold."""

    chunks: list[int]
    shares: list[Share]
    first: int
    last: int
    #: How many items the chunks of all the earlier cuts hold, wanted or not.
    base: int


def _cuts(rows: Ranges, chunk: int, slots: int, most: int, *, across: bool) -> list[_Cut]:
    """The chunks that hold some ordered items, `most` at a time.

    Each cut keeps to one object of `slots` chunks, unless it may reach `across` them.
    """
    if rows.has_long_runs or rows.count > _SHARED_ITEMS:
        ids: list[int] = _touched(rows, chunk).indices.tolist()
    else:
        ids = _chunks_and_places(rows, chunk)[0]
    edges = [0]
    while (done := edges[-1]) < len(ids):
        end = bisect_left(ids, (ids[done] // slots + 1) * slots, done)
        if across and end - done < most // 2:
            # Objects with few wanted chunks share a job, as each job has a cost of its own.
            end = min(done + most, len(ids))
            if end < len(ids):
                end = bisect_left(ids, ids[end] // slots * slots, done)
        edges.append(done + _even_share(end - done, most))
    starts = [ids[at] * chunk for at in edges[1:-1]]
    ranks = rows.rank(np.array(starts)).tolist() if starts else []
    return [
        _Cut(ids[a:b], by_object(ids[a:b], slots), *bounds, a * chunk)
        for (a, b), bounds in zip(pairwise(edges), pairwise([0, *ranks, rows.count]), strict=True)
    ]


def _touched(rows: Ranges, chunk: int) -> Ranges:
    return rows.memo(("touched", chunk), lambda: rows.groups(chunk))


def _inside(rows: Ranges, chunk: int) -> Ranges:
    """Where items lie in the chunks that hold them, with those chunks end to end."""
    return rows.memo(("inside", chunk), lambda: rows.within(_touched(rows, chunk).scaled(chunk)))


def _chunks_and_places(rows: Ranges, chunk: int) -> tuple[list[int], Array]:
    """`_touched` and `_inside`, worked out item by item, which is quicker for short runs."""

    def make() -> tuple[list[int], Array]:
        homes, places = np.divmod(rows.indices, chunk)
        is_next = homes[1:] != homes[:-1]
        places[1:] += is_next.cumsum() * chunk
        return [int(homes[0]), *homes[1:][is_next].tolist()], places

    return rows.memo(("chunks and places", chunk), make)


def _run_lists(rows: Ranges) -> list[list[int]]:
    return rows.memo("run lists", lambda: [one.tolist() for one in (*rows.runs, rows.before)])


def _take_runs(runs: list[list[int]], base: int, out: Array, items: Array) -> None:
    """NumPy would give up the GIL for each run, and wait longer to get it back than a run takes."""
    source, target, width = items.view(np.uint8).data, out.view(np.uint8).data, items.itemsize
    (starts, stops, before), end = runs, base + len(items)
    for i in range(bisect_right(stops, base), bisect_left(starts, end)):
        start, stop = max(starts[i], base), min(stops[i], end)
        at, size = (before[i] + start - starts[i]) * width, (stop - start) * width
        start = (start - base) * width
        target[at : at + size] = source[start : start + size]


def _take_unshared(rows: Ranges, cut: _Cut, chunk: int, out: Array, items: Array) -> None:
    chunks = Ranges.at(np.array(cut.chunks))
    rows.cut(cut.first, cut.last).within(chunks.scaled(chunk)).take(items, out)


#: `out` gets the items at `shift + places`, or without places, those from `shift` on.
_Stretch = tuple[int, Array | None, Array]


def _take_stretches(stretches: list[_Stretch], items: Array) -> None:
    for shift, places, out in stretches:
        if places is None:
            out[...] = items[shift : shift + len(out)]
        else:
            # The places are in range, and "wrap" alone writes straight to `out`.
            items.take(places + shift if shift else places, out=out, mode="wrap")


def _without_gaps(rows: Ranges, chunk: int) -> list[tuple[int, int, Array | None, int, int]]:
    """Ordered items in groups that leave out no whole chunk, wherever the chunks begin.

    Each has its start and stop, its positions unless it has all between those, and the ranks of its
    first item and of the one after its last.
    """
    starts, stops = rows.runs
    edges = [0, *(np.flatnonzero(starts[1:] - stops[:-1] >= chunk) + 1).tolist(), len(starts)]
    found = []
    for a, b in pairwise(edges):
        first, last = int(rows.before[a]), int(rows.before[b])
        places = rows.indices[first:last] if b - a > 1 else None
        found.append((int(starts[a]), int(stops[b - 1]), places, first, last))
    return found


def add_bundle_jobs(jobs: list[Job], array: StoredArray, loads: list[Load]) -> None:
    """For buffers of one bundle. A chunk is decoded once, however many of them it holds."""
    chunk, slots, most = array.chunk, array.slots, _chunks_per_job(array)
    wanted: list[tuple[int, int, int, Array | None, Array]] = []
    for load in loads:
        at, rows, out = load.buffer.start, load.rows, load.out
        if rows.span:
            wanted.append((at + rows.span[0], at + rows.span[1], at, None, out))
            continue
        groups = rows.memo(("without gaps", chunk), partial(_without_gaps, rows, chunk))
        wanted += [(at + a, at + b, at, places, out[i:j]) for a, b, places, i, j in groups]
    found: dict[tuple[int, int], tuple[list[int], list[_Stretch]]] = {}
    for start, stop, at, places, out in sorted(wanted, key=itemgetter(0)):
        while start < stop:
            number, slot = divmod(start // chunk, slots)
            own, stretches = found.setdefault((number, slot // most), ([], []))
            end = min(stop, (number * slots + min((slot // most + 1) * most, slots)) * chunk)
            last = (end - 1) // chunk - number * slots
            if not own or own[-1] < last:
                own += range(max(slot, own[-1] + 1) if own else slot, last + 1)
            inside = bisect_left(own, slot) * chunk + start % chunk
            if places is None:
                stretches.append((inside, None, out[: end - start]))
                out = out[end - start :]
            else:
                count = len(places) if end == stop else int(places.searchsorted(end - at))
                stretches.append((inside - start + at, places[:count], out[:count]))
                places, out = places[count:], out[count:]
            start = end
    for (number, _), (own, stretches) in found.items():
        job = Job(array, [(number, own)], len(own), partial(_take_stretches, stretches))
        _add(jobs, job, sum([len(out) for _, _, out in stretches]))
