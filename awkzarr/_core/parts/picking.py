"""Which chunks hold some items, and how to take those items out of them once they are decoded.

Fields of one record ask for the same `Ranges`, so the arithmetic is kept with those and done once.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from awkzarr._core.parts.buffers import StoredArray, StoredBuffer
from awkzarr._core.parts.jobs import Job, Share, by_object
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.storage.local import Folder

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
    across = isinstance(array.store, Folder) and array.record.metadata is None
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
