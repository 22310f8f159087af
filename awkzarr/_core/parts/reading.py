"""Reads items from stored buffers: it plans the chunks, has them fetched, and decodes them."""

from itertools import groupby

import numpy as np

from awkzarr._core import threads
from awkzarr._core.errors import FormatVersionError, Malformed, printable
from awkzarr._core.format.part import UNCOMPRESSED, stored_type
from awkzarr._core.layout.assembly import from_memory
from awkzarr._core.layout.node import Gather
from awkzarr._core.parts import codecs
from awkzarr._core.parts.buffers import StoredArray, StoredBuffer
from awkzarr._core.parts.chunk_plan import Job, Load, by_object, jobs_for
from awkzarr._core.parts.fetching import Checked, fetch
from awkzarr._core.parts.memory import Arena
from awkzarr._core.parts.zarr_codecs import OneChunk
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.storage.store import Bytes, Store

# Threads pay only if there is this much to decode, in all and for each job. With less, they mostly
# wait for the GIL.
_PARALLEL_BYTES, _PARALLEL_JOB_BYTES = 1 << 20, 48 << 10
# Chunks that hold this many times more than is wanted lie scattered, and take Python work that
# threads cannot share. Threads then pay only for this many times as much.
_SCATTERED = 6
# Before allocating more than this, make sure that the objects are as large as their entries say.
_TRUSTED_BYTES = 256 << 20

#: Some items of an array in memory, and where to copy them once all loads are done.
_Copy = tuple[Ranges, Array, Array]


class ChunkReader:
    """Answers a `Plan`'s requests for items of buffers, which may be in any stores or in memory."""

    def __init__(self, progress: Progress = SILENT) -> None:
        self._progress = progress

    def __call__(self, requests: list[Gather]) -> list[Array]:
        # Fields with equal offsets ask for the same items of the same buffer.
        distinct: dict[object, tuple[Gather, int]] = {}
        in_memory: dict[object, Gather] = {}
        keys = []
        for request in requests:
            dtype, buffers = request.dtype, request.buffers
            key: tuple[object, ...]
            if len(buffers) == 1:
                (buffer,), (rows,) = buffers, request.rows
                count, key = rows.count, (dtype, id(buffer), rows.span or id(rows))
            else:
                count = sum([rows.count for rows in request.rows])
                key = dtype, *map(id, buffers), *[rows.span or id(rows) for rows in request.rows]
            if StoredBuffer in map(type, buffers):
                distinct[key] = request, count
            else:
                in_memory[key] = request
            keys.append(key)
        sizes = [(count + _padding(one)) * one.dtype.itemsize for one, count in distinct.values()]
        if sum(sizes) > _TRUSTED_BYTES:
            _check_sizes(requests)
        loads, copies = list[Load](), list[_Copy]()
        with Arena(sizes) as arena:
            answers = {
                key: _prepare(*one, size, arena, loads, copies)
                for (key, one), size in zip(distinct.items(), sizes, strict=True)
            }
            self._fill(loads, copies)
        if in_memory:
            answers.update(zip(in_memory, from_memory(list(in_memory.values())), strict=True))
        return [answers[key] for key in keys]

    def _fill(self, loads: list[Load], copies: list[_Copy]) -> None:
        by_store = _jobs(loads)
        if len(by_store) > 1 and any(store.remote for store in by_store):
            threads.map_waiting(lambda one: self._run(*one), list(by_store.items()))
        else:
            for store, jobs in by_store.items():
                self._run(store, jobs)
        if copies:
            with np.errstate(invalid="ignore"):  # Widening a signalling NaN is no error.
                for rows, items, out in copies:
                    rows.take(items, out)

    def _run(self, store: Store, jobs: list[Job]) -> None:
        total = sum([job.nbytes for job in jobs])
        self._progress.expect(total)
        fetch(store, jobs, self._decode, parallel=_is_worth_threads(jobs, total))

    def _decode(self, job: Job, chunks: Checked) -> None:
        """Decode a job's chunks, which have passed their checksums, for the job's target."""
        array, target = job.array, job.target
        items = np.empty(job.count * array.chunk, array.decoded) if callable(target) else target
        try:
            if array.entry.metadata is None:
                codecs.decode(chunks, array.entry.codec, array.decoded, items)
            else:
                assert not isinstance(chunks, codecs.WholeShard)
                _decode_through_zarr(array, array.entry.metadata, chunks[0], items)
        except Malformed as error:
            number = None if job.shares[1:] else job.shares[0][0]
            raise array.damaged(str(error), number) from error
        if callable(target):
            target(items)
        self._progress.advance(job.nbytes)


def _is_worth_threads(jobs: list[Job], total: int) -> bool:
    """Whether to share some jobs, whose chunks decode to `total` bytes, among threads."""
    if total <= max(_PARALLEL_BYTES, _PARALLEL_JOB_BYTES * len(jobs)):
        return False
    if total > _SCATTERED * _PARALLEL_BYTES:
        return True
    # Other codecs are so slow that decoding outweighs the Python work for each chunk.
    quick = [job for job in jobs if job.array.entry.codec.startswith(("lz4", UNCOMPRESSED))]
    unused = sum([job.nbytes - job.wanted * job.array.decoded.itemsize for job in quick])
    return total < _SCATTERED * (total - unused)


def _check_sizes(requests: list[Gather]) -> None:
    """Raise if an object that the requests need is missing, or shorter than its entry says."""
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


def _padding(request: Gather) -> int:
    """Return how many spare items let the last chunk of a request's answer be decoded in place."""
    for last in request.buffers[-1:]:
        if isinstance(last, StoredBuffer) and request.rows[-1].count == last.length:
            return 0 if last.in_bundle or last.is_constant else -last.length % last.array.chunk
    return 0


def _prepare(
    request: Gather, count: int, size: int, arena: Arena, loads: list[Load], copies: list[_Copy]
) -> Array:
    """Allocate a request's answer, and add the loads and copies that fill it.

    The answer has `count` items, and takes `size` bytes with its padding.
    """
    dtype = request.dtype
    result, at = arena.empty(size // dtype.itemsize, dtype), 0
    for buffer, rows in zip(request.buffers, request.rows):  # noqa: B905 - keywords are slow.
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
    return result[:count] if count < len(result) else result


def _jobs(loads: list[Load]) -> dict[Store, list[Job]]:
    """Return the jobs for some loads, by store, without the chunks that are in the cache."""
    by_array: dict[StoredArray, list[Load]] = {}
    for load in loads:
        by_array.setdefault(load.buffer.array, []).append(load)
    by_store: dict[Store, list[Job]] = {}
    for array, own in by_array.items():
        for job in jobs_for(array, own):
            # Cache decoded offsets: every read of a list needs them first, and a small read uses
            # only a few from each chunk.
            is_cached = array.is_index and 2 * job.wanted < job.count * array.chunk
            if left := _through_cache(job) if is_cached else job:
                by_store.setdefault(array.store, []).append(left)
    return by_store


def _through_cache(job: Job) -> Job | None:
    """Return a job for just the chunks that are not in the cache, which also caches them.

    If all the chunks are in the cache, the target gets its items at once, and the result is None.
    """
    array, target, cache = job.array, job.target, job.array.cache
    if not callable(target):
        return job
    keys = [array.cache_key(number, slot) for number, slots in job.shares for slot in slots]
    chunks = list(map(cache.get, keys))
    lacking = [i for i, chunk in enumerate(chunks) if chunk is None]
    if not lacking:
        target(np.frombuffer(b"".join(chunks), array.decoded))
        return None

    def keep(items: Array) -> None:
        # Fill a copy of the list: the job holds `chunks` until the read ends, and would keep every
        # decoded chunk in memory.
        filled, is_all = chunks.copy(), len(lacking) == len(chunks)
        for i, fresh in zip(lacking, items.reshape(len(lacking), -1), strict=True):
            cache.put(keys[i], chunk := fresh.tobytes(), array.chunk_bytes)
            filled[i] = None if is_all else chunk
        target(items if is_all else np.frombuffer(b"".join(filled), array.decoded))

    numbers = [number * array.slots + slot for number, slots in job.shares for slot in slots]
    shares = by_object([numbers[i] for i in lacking], array.slots)
    return Job(array, shares, len(lacking), keep, job.wanted)


def _decode_through_zarr(array: StoredArray, metadata: str, chunk: Bytes, out: Array) -> None:
    stored = stored_type(array.dtype)[1]
    try:
        out.view(stored)[...] = OneChunk(metadata, stored, array.entry.chunk).decode(chunk)
    except (Malformed, MemoryError):
        raise
    except Exception as error:
        # This is not damage, as the bytes have passed their checksum.
        raise FormatVersionError(
            f"{array.name} is whole, but zarr-python cannot decode it here: "
            f"{printable(repr(error))}. It may need a codec that is not installed."
        ) from error
