"""A selection of positions, held as runs so that its cost follows the runs, not the positions."""

import zlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from awkzarr._core.threads import cached_property

Array = NDArray[Any]
Ints = NDArray[np.int64]
T = TypeVar("T")

#: Items handled at a time where a temporary the size of a whole buffer would cost too much.
BLOCK = 1 << 18
# Runs at least this long are quicker to copy as slices than through an index.
_LONG_RUN = 128


def slices(length: int) -> Iterator[slice]:
    return (slice(at, min(at + BLOCK, length)) for at in range(0, length, BLOCK))


def offsets_from(counts: Array) -> Ints:
    """The running sum of counts, starting with 0."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


class Ranges:
    """Positions in a given order, which may repeat. It is immutable."""

    def __init__(
        self,
        count: int,
        span: tuple[int, int] | None = None,
        *,
        runs: tuple[Ints, Ints] | None = None,
        indices: Ints | None = None,
    ) -> None:
        """Use `between`, `of` or `at`. Each gives one spelling, and the others follow on demand."""
        self.count = count
        #: The start and stop, if the positions are one run or none.
        self.span = span
        self._runs, self._indices = runs, indices
        self._memos: dict[Hashable, Any] = {}

    @classmethod
    def between(cls, start: int, stop: int) -> "Ranges":
        return cls(stop - start, (start, stop)) if start < stop else cls(0, (0, 0))

    @classmethod
    def of(cls, starts: Array, stops: Array) -> "Ranges":
        """The given runs, less the empty ones; neighbours that touch become one."""
        starts, stops = starts.astype(np.int64, copy=False), stops.astype(np.int64, copy=False)
        filled = starts < stops
        if np.count_nonzero(filled) < len(filled):
            starts, stops = starts[filled], stops[filled]
        if not len(starts):
            return cls.between(0, 0)
        (breaks,) = (starts[1:] != stops[:-1]).nonzero()
        if not len(breaks):
            return cls.between(int(starts[0]), int(stops[-1]))
        if len(breaks) + 1 < len(starts):
            starts = np.concatenate((starts[:1], starts[breaks + 1]))
            stops = np.concatenate((stops[breaks], stops[-1:]))
        return cls(int((stops - starts).sum()), runs=(starts, stops))

    @classmethod
    def at(cls, indices: Array) -> "Ranges":
        indices = indices.astype(np.int64, copy=False)
        if not len(indices):
            return cls.between(0, 0)
        first, last = int(indices[0]), int(indices[-1])
        if last - first == len(indices) - 1 and (indices[1:] > indices[:-1]).all():
            return cls.between(first, last + 1)
        return cls(len(indices), indices=indices)

    @classmethod
    def where(cls, mask: Array) -> "Ranges":
        """The positions at which some booleans are true."""
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls.of(edges[0::2], edges[1::2])

    @classmethod
    def from_steps(cls, steps: Array) -> "Ranges":
        bounds = np.cumsum(steps)
        return cls.of(bounds[0::2].copy(), bounds[1::2].copy())

    @classmethod
    def joined(cls, many: "list[Ranges]") -> "Ranges":
        if len(many) < 2:
            return many[0] if many else cls.between(0, 0)
        return cls.of(*(np.concatenate([one.runs[side] for one in many]) for side in (0, 1)))

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something derived from these positions, made once for all the fields that share them."""
        if key not in self._memos:
            self._memos[key] = make()
        value: T = self._memos[key]
        return value

    def fresh(self) -> "Ranges":
        """The same positions, without their memos.

        A read keeps its work in the memos of its rows. So ranges that outlive a read, as those of
        a Dataset do, must give each read a fresh copy.
        """
        return Ranges(self.count, self.span, runs=self._runs, indices=self._indices)

    @property
    def runs(self) -> tuple[Ints, Ints]:
        """The starts and the stops."""
        if self._runs is None:
            if self.span is None:
                self._runs = Ranges.of(self.indices, self.indices + 1).runs
            else:
                start, stop = np.array(self.span, np.int64).reshape(2, 1)
                self._runs = (start, stop) if self.count else (start[:0], stop[:0])
        return self._runs

    @cached_property
    def before(self) -> Ints:
        """How many positions come before each run, and after the last."""
        starts, stops = self.runs
        return offsets_from(stops - starts)

    @property
    def indices(self) -> Ints:
        if self._indices is None:
            indices = np.arange(*(self.span or (self.count,)), dtype=np.int64)
            if self.span is None:
                starts, stops = self.runs
                indices += (starts - self.before[:-1]).repeat(stops - starts)
            self._indices = indices
        return self._indices

    @cached_property
    def ordered(self) -> bool:
        """Whether each position is greater than the one before."""
        return bool(self.span or (self.runs[0][1:] >= self.runs[1][:-1]).all())

    def cover(self) -> "Ranges":
        """The same positions in order, each once."""
        return self if self.ordered else self.memo("cover", self._sorted)

    def _sorted(self) -> "Ranges":
        starts, stops = np.sort(self.runs[0]), np.sort(self.runs[1])
        # Sorted apart, a start lies beyond the stop before it only where no run is open.
        gaps = starts[1:] > stops[:-1]
        return Ranges.of(starts[np.append(True, gaps)], stops[np.append(gaps, True)])

    def rank(self, positions: Array) -> Ints:
        """How many of these ordered positions are less than each of the given ones."""
        positions = positions.astype(np.int64, copy=False)
        if self.span:
            inside: Ints = np.minimum(np.maximum(positions - self.span[0], 0), self.count)
            return inside
        starts, stops = self.runs
        run = np.maximum(starts.searchsorted(positions, "right") - 1, 0)
        start = starts[run]
        ranks: Ints = self.before[run] + np.maximum(np.minimum(positions, stops[run]) - start, 0)
        return ranks

    def within(self, cover: "Ranges") -> "Ranges":
        """Where these positions lie among ordered ones that include them."""
        if cover is self:
            return Ranges.between(0, self.count)
        starts, stops = self.runs
        ranks = cover.rank(starts)
        return Ranges.of(ranks, ranks + (stops - starts))

    def nth(self, ranks: Array) -> Ints:
        """The positions that have the given numbers of others before them."""
        ranks = ranks.astype(np.int64, copy=False)
        if self.span:
            return ranks + self.span[0]
        if self._indices is not None:
            return self._indices[ranks]
        run = np.searchsorted(self.before, ranks, "right") - 1
        return np.add(self.runs[0][run], ranks - self.before[run], dtype=np.int64)

    def pick(self, ranks: "Ranges") -> "Ranges":
        """Some of these positions, as `positions[ranks]` would give."""
        if self.span:
            return ranks.shifted(self.span[0])
        if ranks.span:
            return self.cut(*ranks.span)
        if self._runs is None or ranks._runs is None:
            return Ranges.at(self.nth(ranks.indices))
        starts, stops, _, run = _overlaps(ranks.runs, (self.before[:-1], self.before[1:]))
        shift = self.runs[0][run] - self.before[run]
        return Ranges.of(starts + shift, stops + shift)

    def among(self, ordered: "Ranges") -> "Ranges":
        """Those of these positions that are also among some ordered ones."""
        return Ranges.of(*_overlaps(self.runs, ordered.runs)[:2])

    def ranks_among(self, ordered: "Ranges") -> "Ranges":
        """What to `pick` in order to get `among`."""
        starts, stops, run, _ = _overlaps(self.runs, ordered.runs)
        shift = self.before[run] - self.runs[0][run]
        return Ranges.of(starts + shift, stops + shift)

    def steps(self) -> Ints:
        """How far it is to the first run, how long that is, how far to the next, and so on."""
        return np.diff(np.stack(self.runs, axis=1).reshape(-1), prepend=0)

    def __reduce__(self) -> tuple[Any, ...]:
        """As compressed differences, and without all that was derived from it."""
        return _unpickled, (zlib.compress(self.steps().tobytes(), 1),)

    def cut(self, first: int, last: int) -> "Ranges":
        """The positions from the `first` of them up to the `last`, as a slice would give."""
        last = min(last, self.count)
        if first == 0 and last == self.count:
            return self
        if self.span or first >= last:
            start = self.span[0] if self.span else 0
            return Ranges.between(start + first, start + last)
        if self._indices is not None:
            return Ranges.at(self.indices[first:last])
        before = self.before
        low = int(np.searchsorted(before, first, "right")) - 1
        high = int(np.searchsorted(before, last))
        starts, stops = (side[low:high].copy() for side in self.runs)
        starts[0] += first - before[low]
        stops[-1] -= before[high] - last
        return Ranges.of(starts, stops)

    def pieces(self, size: int) -> "Iterator[Ranges]":
        return (self.cut(at, at + size) for at in range(0, self.count, size))

    def shifted(self, by: int) -> "Ranges":
        if not by:
            return self
        if self.span:
            return Ranges.between(self.span[0] + by, self.span[1] + by)
        return Ranges.of(self.runs[0] + by, self.runs[1] + by)

    def scaled(self, size: int) -> "Ranges":
        """The items of these rows, where each row has `size` of them."""
        if size == 1:
            return self
        if self.span:
            return Ranges.between(self.span[0] * size, self.span[1] * size)
        return Ranges.of(self.runs[0] * size, self.runs[1] * size)

    def groups(self, size: int) -> "Ranges":
        """Which groups of `size` positions are touched, in order."""
        if self.span:
            return Ranges.between(self.span[0] // size, -(-self.span[1] // size))
        return Ranges.of(self.runs[0] // size, -(-self.runs[1] // size)).cover()

    def offset_positions(self) -> "Ranges":
        """The offsets that bound the lists at these ordered positions: each run, and one more."""
        if self.span:
            return Ranges.between(self.span[0], self.span[1] + bool(self.count))
        return self.memo("offsets", lambda: Ranges.of(self.runs[0], self.runs[1] + 1))

    @property
    def has_long_runs(self) -> bool:
        """Whether it is quicker to handle run by run than position by position."""
        return self._indices is None and self.count > _LONG_RUN * len(self.runs[0])

    def take(self, array: Array, out: Array | None = None) -> Array:
        """The items at these positions; a view, if that is possible and there is no `out`."""
        if self.span:
            taken = array[self.span[0] : self.span[1]]
        elif self.has_long_runs:
            runs = zip(self.runs[0].tolist(), self.runs[1].tolist(), strict=True)
            return np.concatenate([array[a:b] for a, b in runs], out=out, casting="unsafe")
        else:
            taken = array[self.indices]
        if out is None:
            return taken
        out[...] = taken
        return out


def shares(rows: Ranges, bounds: Ints) -> dict[int, Ranges]:
    """Some ordered rows by the stretch between two bounds that they lie in, from its start."""
    ranks = rows.rank(bounds)
    return {
        i: rows.cut(int(ranks[i]), int(ranks[i + 1])).shifted(-int(bounds[i]))
        for i in np.flatnonzero(np.diff(ranks)).tolist()
    }


def _unpickled(data: bytes) -> Ranges:
    return Ranges.from_steps(np.frombuffer(zlib.decompress(data), np.int64))


def _overlaps(runs: tuple[Ints, Ints], ordered: tuple[Ints, Ints]) -> tuple[Ints, Ints, Ints, Ints]:
    """Where runs overlap ordered ones: the starts, the stops, and the numbers of the two runs."""
    first = np.searchsorted(ordered[1], runs[0], "right")
    last = np.searchsorted(ordered[0], runs[1])
    ours, theirs = np.repeat(np.arange(len(first)), last - first), Ranges.of(first, last).indices
    starts = np.maximum(runs[0][ours], ordered[0][theirs])
    return starts, np.minimum(runs[1][ours], ordered[1][theirs]), ours, theirs
