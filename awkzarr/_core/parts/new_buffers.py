"""The buffers of a part that is being written: joining them, and measuring them on the way.

Values are measured for the statistics as each shard is encoded, while they are in the processor's
cache. Integers are measured first instead, as their range decides how wide all their shards are.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import accumulate
from operator import add

import msgspec
import numpy as np

from awkzarr._core.format.part import is_long_double, narrower_types, stored_type
from awkzarr._core.format.part_document import Place
from awkzarr._core.layout.node import DType, Path
from awkzarr._core.ranges import Array, slices
from awkzarr._core.statistics.measuring import Measured, measure, measure_each

# How many bytes of integers one task measures, and the least for a buffer to have its own tasks.
_TASK_BYTES, _OWN_TASK_BYTES = 8 << 20, 1 << 20
# Fractions that follow no pattern, and are the same in every process.
_SCATTER = [math.sin(i + 1) * 1e6 % 1 for i in range(64)]


def as_stored(values: Array) -> Array:
    """Return the bits of some values as items of a core Zarr data type."""
    if (stored := stored_type(values.dtype)[1]) == values.dtype:
        return values
    return (np.ascontiguousarray(values) if is_long_double(values.dtype) else values).view(stored)


def constant_of(data: Array) -> bool | int | float | None:
    """Return the value of all of a buffer's items, or None if they differ.

    The value becomes a Zarr fill value, so it is also None unless every reader parses it exactly.
    """
    if (data := as_stored(data)).dtype.kind == "c":
        return None
    bits = data.view(f"u{data.itemsize}")
    first = bits[0]
    if first != bits[-1] or first != bits[len(bits) // 2]:
        return None
    value: bool | int | float = data[0].item()
    exact = first <= 1 if data.dtype.kind == "b" else abs(value) < 2**53 and (value or not first)
    varies = (np.count_nonzero(bits[block] != first) for block in slices(len(bits)))
    return value if exact and not any(varies) else None


class NewBuffer(msgspec.Struct, eq=False, gc=False):
    """A buffer in memory that is to be stored, in an array of its own or in a bundle."""

    data: Array
    role: str
    column: Path
    #: Whether the buffer has yet to be measured. The bytes of strings, for example, never are.
    is_unmeasured: bool
    #: The statistics of each stretch that has been measured, by the position of its first value.
    stretches: dict[int, Measured] = {}
    #: For integers that may be narrowed, the least and the greatest.
    bounds: tuple[int, int] | None = None
    #: Where the buffer will lie, once it has an array.
    place: Place = (0, 0, 0)

    def measured(self) -> Measured:
        """Return the statistics of all the values, once every stretch has been measured."""
        # The order is fixed, so that the histogram does not depend on the threads.
        return reduce(add, map(self.stretches.__getitem__, sorted(self.stretches)))

    def fits(self, low: int, high: int) -> bool:
        """Whether all items are known to lie from `low` to `high`."""
        if self.bounds is None:
            return not len(self.data)
        return low <= self.bounds[0] and self.bounds[1] <= high


class EndToEnd:
    """Buffers of one dtype as one sequence of values, which is joined only a stretch at a time."""

    def __init__(self, buffers: Sequence[NewBuffer]) -> None:
        self.buffers, self.dtype = buffers, buffers[0].data.dtype
        #: Where each buffer starts in the sequence, and where the last one ends.
        self._edges = [0, *accumulate([len(one.data) for one in buffers])]
        self.length = self._edges[-1]

    def stretch(self, start: int, stop: int, *, measuring: bool = False) -> Array:
        """Return the values from `start` to `stop`, of which there must be some.

        With `measuring`, also note their statistics in each buffer that `is_unmeasured`.
        """
        edges = self._edges
        first, last = bisect_right(edges, start) - 1, bisect_left(edges, min(stop, self.length))
        buffers, skipped = self.buffers[first:last], start - edges[first]
        pieces = [one.data for one in buffers]
        pieces[-1] = pieces[-1][: stop - edges[last - 1]]
        pieces[0] = pieces[0][skipped:]
        values = np.concatenate(pieces) if pieces[1:] else pieces[0]
        if measuring and any(one.is_unmeasured for one in buffers):
            # The first and the last piece may be only some of their buffers' values.
            head, tail, inner = len(pieces[0]), len(pieces[-1]), list(map(len, pieces[1:-1]))
            found = [measure(values[:head], len(buffers[0].data))]
            if pieces[1:]:
                found += measure_each(values[head:-tail], inner)
                found.append(measure(values[-tail:], len(buffers[-1].data)))
            for one, measured in zip(buffers, found, strict=True):
                if one.is_unmeasured:
                    one.stretches[skipped] = measured
                skipped = 0
        return values

    def sample(self, count: int, size: int) -> Array:
        """Return `count` stretches of `size` values, from all over, end to end.

        Each lies at an irregular place in its own share of the values. At even steps, all could
        fall on the start of a padded row, or on every fourth column of a bundle.
        """
        step = self.length // count
        spare = max(step - size, 0)
        starts = [i * step + int(_SCATTER[i % len(_SCATTER)] * spare) for i in range(count)]
        size = min(size, step)
        if self.buffers[1:]:
            return np.concatenate([self.stretch(at, at + size) for at in starts])
        return np.concatenate([self.buffers[0].data[at : at + size] for at in starts])


def find_bounds(
    buffers: Iterable[NewBuffer], each: Callable[[list[Callable[[], object]]], object]
) -> None:
    """Set the `bounds` of the buffers that could be narrowed. `each` runs a list of tasks."""
    groups: dict[NewBuffer | DType, list[NewBuffer]] = {}
    for one in buffers:
        data = one.data
        if len(data) and narrower_types(data.dtype):
            if one.role == "offsets":
                # Offsets have been checked not to decrease.
                one.bounds = int(data[0]), int(data[-1])
            else:
                one.is_unmeasured = True
                is_large = data.nbytes >= _OWN_TASK_BYTES
                groups.setdefault(one if is_large else data.dtype, []).append(one)
    tasks: list[Callable[[], object]] = []
    for joined in map(EndToEnd, groups.values()):
        # Several buffers are copied together, which takes memory.
        step = (_OWN_TASK_BYTES if joined.buffers[1:] else _TASK_BYTES) // joined.dtype.itemsize
        measuring = partial(joined.stretch, measuring=True)
        tasks += [partial(measuring, at, at + step) for at in range(0, joined.length, step)]
    each(tasks)
    for some in groups.values():
        for one in some:
            whole = one.measured()
            one.is_unmeasured, one.stretches, one.bounds = False, {0: whole}, whole.ends
