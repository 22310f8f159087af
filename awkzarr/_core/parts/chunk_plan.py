"""Plans a read: which chunks of an array hold the wanted items, and where each item then goes.

A plan is arithmetic only. `fetching.py` gets the chunks of each job, and `reading.py` decodes them.
One plan serves all the buffers in an array, be that one buffer or a bundle of thousands.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from awkzarr._core.parts.buffers import StoredArray, StoredBuffer
from awkzarr._core.ranges import Array, Ints, Ranges

# Decoded bytes per job: enough to dwarf the Python work, and few enough for the processor's cache.
_JOB_BYTES = 2 << 20
# The jobs of a load share one array of its items' positions. Above this many items that array would
# be too large, so each job works out its own positions.
_SHARED_ITEMS = 1 << 20

#: Some chunks of one stored object: the object's number, and the chunks' slots in it, in order.
Share = tuple[int, Sequence[int]]

#: The items that one load takes from one job, as `(load, first, last, shift, moved)`. Items `first`
#: to `last` of the load with that number lie at their positions plus `shift` in the job's decoded
#: chunks. The positions are the load's `rows`, or `moved` where chunks between them are skipped.
_Pick = tuple[int, int, int, int, Ranges | None]
#: `(shares, count, picks, wanted)`: a `Job` without its array, so that columns can share the plan.
_JobPlan = tuple[list[Share], int, list[_Pick], int]


class Load(msgspec.Struct, gc=False):
    """A request to copy the ordered items `rows` of a buffer into `out`, which may be longer."""

    buffer: StoredBuffer
    rows: Ranges
    out: Array


class Job(msgspec.Struct, gc=False):
    """Some chunks of one array, which one thread fetches and decodes in one go."""

    array: StoredArray
    #: The chunks, in order. They lie in one object, unless the store `reads_directly`.
    shares: list[Share]
    #: The number of chunks.
    count: int
    #: The array to decode the chunks into, or a function that copies items out of them.
    target: Array | Callable[[Array], None]
    #: How many of the decoded items are used.
    wanted: int

    @property
    def nbytes(self) -> int:
        return self.count * self.array.chunk_bytes


class _Stretches(NamedTuple):
    """Ordered items, split wherever a gap could hold a whole chunk."""

    #: The position of each stretch's first item, and the position after its last.
    bounds: list[tuple[int, int]]
    #: How many runs, and how many items, each stretch has. Scattered items have no runs.
    runs: Ints | None
    items: Ints


def jobs_for(array: StoredArray, loads: list[Load]) -> list[Job]:
    """Return the jobs that fill some loads from one array. No chunk is in two jobs."""
    jobs = []
    for shares, count, picks, wanted in _plan(array, loads):
        number, first, _, shift, _ = picks[0]
        load, size = loads[number], count * array.chunk
        target: Array | Callable[[Array], None] = partial(_take, loads, picks)
        if (span := load.rows.span) and span[0] + first + shift == 0 and not picks[1:]:
            # If one load wants a single run from the job's first item on, decode straight into
            # `out`, provided that whole chunks fit there.
            target = load.out[first : first + size] if first + size <= len(load.out) else target
        jobs.append(Job(array, shares, count, target, wanted))
    return jobs


def by_object(chunks: list[int], slots: int) -> list[Share]:
    """Group the ordered numbers of chunks by their objects, which have `slots` chunks each."""
    shares, done = list[Share](), 0
    while done < len(chunks):
        number = chunks[done] // slots
        first = number * slots
        start, done = done, bisect_left(chunks, first + slots, done)
        shares.append((number, [chunk - first for chunk in chunks[start:done]]))
    return shares


def _plan(array: StoredArray, loads: list[Load]) -> list[_JobPlan]:
    store, chunk, slots = array.store, array.chunk, array.slots
    most = slots if store.remote else _JOB_BYTES // array.chunk_bytes or 1
    rows, at = loads[0].rows, loads[0].buffer.start
    if rows.span and not loads[1:]:
        # A shortcut for the commonest case in small and in wide reads: one run, for one job.
        first = (at + rows.span[0]) // chunk
        count, slot = -(-(at + rows.span[1]) // chunk) - first, first % slots
        if (count <= most and slot + count <= slots) or (
            not slot and count == array.chunks_in(first // slots)
        ):
            share = first // slots, range(slot, slot + count)
            return [([share], count, [(0, 0, rows.count, at - first * chunk, None)], rows.count)]
    # zarr-python decodes the arrays that have `metadata`, and takes one object at a time.
    across = store.reads_directly and array.entry.metadata is None
    plan = partial(_plan_loads, loads, chunk, slots, array.chunks, most, across=across)
    # The fields of a record ask for the same rows, and many of them have equal chunks.
    return plan() if loads[1:] else rows.memo((at, chunk, slots, array.chunks, most, across), plan)


def _plan_loads(
    loads: list[Load], chunk: int, slots: int, total: int, most: int, *, across: bool
) -> list[_JobPlan]:
    chunks, shifts = _needed_chunks(loads, chunk)
    edges = _job_edges(chunks, slots, total, most, across=across)
    # The position in the array at which each job after the first begins.
    starts = [chunks[edge] * chunk for edge in edges[1:-1]]
    picks: list[list[_Pick]] = [[] for _ in edges[1:]]
    wanted = [0] * len(picks)
    for number, (load, own) in enumerate(zip(loads, shifts, strict=True)):
        rows, at = load.rows, load.buffer.start
        moved, shift = (None, own[0]) if own[0] == own[-1] else (_moved(rows, chunk, own), 0)
        job, first = 0, 0
        if starts:
            ends = [rows.span] if rows.span else _stretches(rows, chunk).bounds
            start, stop = ends[0][0], ends[-1][1]
            job, end = bisect_right(starts, at + start), bisect_left(starts, at + stop)
            for last in rows.rank(np.array(starts[job:end]) - at).tolist() if job < end else ():
                if first < last:
                    picks[job].append((number, first, last, at + shift - edges[job] * chunk, moved))
                    wanted[job] += last - first
                job, first = job + 1, last
        picks[job].append((number, first, rows.count, at + shift - edges[job] * chunk, moved))
        wanted[job] += rows.count - first
    return [
        (by_object(chunks[a:b], slots), b - a, picks[job], wanted[job])
        for job, (a, b) in enumerate(pairwise(edges))
    ]


def _needed_chunks(loads: list[Load], chunk: int) -> tuple[list[int], list[list[int]]]:
    """Return the numbers of the chunks that hold the loads' items, in order, and the loads' shifts.

    A load has a shift for each of its `_Stretches`. It says how far those items move when the
    needed chunks are put end to end: -200 after two skipped chunks of 100 items.
    """
    shifts: list[list[int]] = [[] for _ in loads]
    stretches = []
    for load, own in zip(loads, shifts, strict=True):
        rows, at = load.rows, load.buffer.start
        if rows.span:
            stretches.append((at + rows.span[0], at + rows.span[1], own))
        else:
            stretches += [(at + a, at + b, own) for a, b in _stretches(rows, chunk).bounds]
    stretches.sort(key=itemgetter(0))
    chunks, end, shift = list[int](), 0, 0
    for start, stop, own in stretches:
        if (first := start // chunk) > end:
            end, shift = first, shift - (first - end) * chunk
        if (last := -(-stop // chunk)) > end:
            chunks += range(end, last)
            end = last
        own.append(shift)
    return chunks, shifts


def _stretches(rows: Ranges, chunk: int) -> _Stretches:
    """Split ordered items so that a stretch needs every chunk between its ends.

    That holds wherever the chunks begin, so all the buffers of a bundle share the result.
    """

    def split() -> _Stretches:
        # Finding the runs of scattered items would take longer than all the rest of the plan.
        each = int(rows.is_scattered)
        starts, stops = (rows.indices, rows.indices) if each else rows.runs
        (gaps,) = (starts[1:] - stops[:-1] >= chunk + each).nonzero()
        edges = np.concatenate(([0], gaps + 1, [len(starts)]))
        firsts, ends, ranks = edges[:-1], edges[1:], edges if each else rows.before[edges]
        bounds = list(zip(starts[firsts].tolist(), (stops[ends - 1] + each).tolist(), strict=True))
        return _Stretches(bounds, None if each else ends - firsts, ranks[1:] - ranks[:-1])

    return rows.memo(("stretches", chunk), split)


def _moved(rows: Ranges, chunk: int, shifts: list[int]) -> Ranges:
    """Return the positions of some items, with each of their stretches moved by its own shift."""
    stretches = _stretches(rows, chunk)
    if stretches.runs is not None and (rows.has_long_runs or rows.count > _SHARED_ITEMS):
        by_run = np.array(shifts).repeat(stretches.runs)
        return Ranges(rows.count, runs=(rows.runs[0] + by_run, rows.runs[1] + by_run))
    return Ranges(rows.count, indices=rows.indices + np.array(shifts).repeat(stretches.items))


def _job_edges(chunks: list[int], slots: int, total: int, most: int, *, across: bool) -> list[int]:
    """Cut ordered chunks into jobs of at most `most`, and return the cuts' places in `chunks`.

    A job keeps to one object of `slots` chunks, unless it may reach `across` objects. An
    object that is wanted whole is one job, whatever its size. The array has `total` chunks.
    """
    edges, count = [0], len(chunks)
    while (done := edges[-1]) < count:
        first = chunks[done] // slots * slots
        end = bisect_left(chunks, first + slots, done)
        if slots > 1 and end - done == min(slots, total - first):
            edges.append(end)
            continue
        if across and end < count and end - done < most // 2:
            # Objects with few wanted chunks share a job, as each job has a cost of its own.
            end = min(done + most, count)
            if end < count:
                end = bisect_left(chunks, chunks[end] // slots * slots, done)
        # The jobs of one object get about as many chunks each.
        jobs = -(-(end - done) // most)
        edges.append(done + -(-(end - done) // jobs))
    return edges


def _take(loads: list[Load], picks: list[_Pick], items: Array) -> None:
    """Copy the wanted items of a job's decoded chunks to their loads."""
    for number, first, last, shift, moved in picks:
        load = loads[number]
        rows, out = moved or load.rows, load.out[first:last]
        if rows.span:
            start = rows.span[0] + shift
            out[...] = items[start + first : start + last]
        elif rows.has_long_runs:
            taken = out if out.dtype == items.dtype else np.empty(len(out), items.dtype)
            _take_runs(rows, shift, items, taken, first)
            if taken is not out:
                out[...] = taken
        elif rows.count > _SHARED_ITEMS and not rows.is_scattered:
            rows.cut(first, last).shifted(shift).take(items, out)
        else:
            places = rows.indices[first:last]
            places = places + shift if shift else places
            if out.dtype == items.dtype:
                # With any other mode, NumPy would fill a temporary array first.
                items.take(places, out=out, mode="clip")
            else:
                out[...] = items.take(places)


def _take_runs(rows: Ranges, shift: int, items: Array, out: Array, first: int) -> None:
    """Copy the runs of `rows` that lie in `items`, or their parts that do, to their place in `out`.

    `out` starts with the item of rank `first`. NumPy would give up the GIL for each run, and wait
    longer to get it back than a run takes.
    """
    starts, stops, before = rows.memo(
        "run lists", lambda: [one.tolist() for one in (*rows.runs, rows.before)]
    )
    source, target, width = items.view(np.uint8).data, out.view(np.uint8).data, items.itemsize
    base, end = -shift, len(items) - shift
    for i in range(bisect_right(stops, base), bisect_left(starts, end)):
        start, stop = max(starts[i], base), min(stops[i], end)
        at, size = (before[i] - first + start - starts[i]) * width, (stop - start) * width
        start = (start - base) * width
        target[at : at + size] = source[start : start + size]
