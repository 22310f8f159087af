"""Which chunks hold some items, and how to take those items out of them once they are decoded.

Fields of one record ask for the same `Ranges`, so the arithmetic is kept with those and done once.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from awkzarr._chunks.buffers import StoredArray, StoredBuffer
from awkzarr._chunks.fetching import Job
from awkzarr._ranges import Array, Ranges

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
        return array.record.shard or 1
    return max(_JOB_BYTES // (array.chunk * array.dtype.itemsize), 1)


def _is_worth_keeping(array: StoredArray, chunks: int, wanted: int) -> bool:
    """Offsets stand before every read of their lists, and a small read uses few of a chunk's."""
    return array.is_index and 2 * wanted < chunks * array.chunk


class _Cut(NamedTuple):
    """Some chunks of one object, and which of the wanted items they hold."""

    number: int
    slots: Sequence[int]
    first: int
    last: int
    #: How many items the chunks of all the earlier cuts hold, wanted or not.
    base: int


def _cuts(rows: Ranges, chunk: int, slots: int, most: int) -> list[_Cut]:
    """The chunks that hold some ordered items: by object of `slots` chunks, `most` at a time."""
    if span := rows.span:
        ids: Sequence[int] = range(span[0] // chunk, -(-span[1] // chunk))
    else:
        ids = _touched(rows, chunk).indices.tolist()
    edges = [0]
    while (done := edges[-1]) < len(ids):
        # The jobs of one object get about as many chunks each.
        left = bisect_left(ids, (ids[done] // slots + 1) * slots, done) - done
        edges.append(done + -(-left // -(-left // most)))
    starts = [ids[at] * chunk for at in edges[1:-1]]
    ranks = [at - span[0] for at in starts] if span else rows.rank(np.array(starts)).tolist()
    cuts = []
    for (a, b), bounds in zip(pairwise(edges), pairwise([0, *ranks, rows.count]), strict=True):
        number, low = divmod(ids[a], slots)
        own = range(low, low + b - a) if span else [one % slots for one in ids[a:b]]
        cuts.append(_Cut(number, own, *bounds, a * chunk))
    return cuts


def _touched(rows: Ranges, chunk: int) -> Ranges:
    return rows.memo(("touched", chunk), lambda: rows.groups(chunk))


def _inside(rows: Ranges, chunk: int) -> Ranges:
    """Where items lie in the chunks that hold them, with those chunks end to end."""
    return rows.memo(("inside", chunk), lambda: rows.within(_touched(rows, chunk).scaled(chunk)))


def array_jobs(load: Load) -> Iterator[Job]:
    """For a buffer that has an array to itself."""
    array, rows, out = load.buffer.array, load.rows, load.out
    chunk, slots, most = array.chunk, array.record.shard or 1, _chunks_per_job(array)
    for cut in rows.memo((chunk, slots, most), lambda: _cuts(rows, chunk, slots, most)):
        number, own, first, last, _ = cut
        count, target = len(own) * chunk, out[first:last]
        take: Callable[[Array], None]
        if rows.span:
            skipped = (rows.span[0] + first) % chunk
            has_room = last == rows.count and first + count <= len(out)
            if not skipped and (last - first == count or has_room):
                yield Job(array, number, own, out[first : first + count])
                continue
            take = partial(_take_stretches, [(skipped, None, target)])
        elif rows.has_long_runs:
            take = partial(_take_runs, _run_lists(_inside(rows, chunk)), cut.base, out)
        elif rows.count > _SHARED_ITEMS:
            take = partial(_take_unshared, rows, cut, chunk, slots, target)
        else:
            places = _inside(rows, chunk).indices[first:last]
            take = partial(_take_stretches, [(-cut.base, places, target)])
        yield Job(array, number, own, take, _is_worth_keeping(array, len(own), last - first))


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


def _take_unshared(
    rows: Ranges, cut: _Cut, chunk: int, slots: int, out: Array, items: Array
) -> None:
    chunks = Ranges.at(np.array(cut.slots) + cut.number * slots)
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


def bundle_jobs(array: StoredArray, loads: list[Load]) -> Iterator[Job]:
    """For buffers of one bundle. A chunk is decoded once, however many of them it holds."""
    chunk, slots, most = array.chunk, array.record.shard or 1, _chunks_per_job(array)
    wanted: list[tuple[int, int, int, Array | None, Array]] = []
    for load in loads:
        at, rows, out = load.buffer.start, load.rows, load.out
        if rows.span:
            wanted.append((at + rows.span[0], at + rows.span[1], at, None, out))
            continue
        groups = rows.memo(("without gaps", chunk), partial(_without_gaps, rows, chunk))
        wanted += [(at + a, at + b, at, places, out[i:j]) for a, b, places, i, j in groups]
    jobs: dict[tuple[int, int], tuple[list[int], list[_Stretch]]] = {}
    for start, stop, at, places, out in sorted(wanted, key=itemgetter(0)):
        while start < stop:
            number, slot = divmod(start // chunk, slots)
            own, stretches = jobs.setdefault((number, slot // most), ([], []))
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
    for (number, _), (own, stretches) in jobs.items():
        keep = array.is_index and _is_worth_keeping(
            array, len(own), sum(len(out) for _, _, out in stretches)
        )
        yield Job(array, number, own, partial(_take_stretches, stretches), keep)
