"""A selection of positions, held as runs so that its cost follows the runs, not the positions."""

import zlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from awkzarr._core import threads
from awkzarr._core.threads import cached_property

Array = NDArray[Any]
Ints = NDArray[np.int64]
T = TypeVar("T")

#: How many items to handle at a time, where a temporary array as long as a buffer is too costly.
BLOCK = 1 << 18
_INDEX_BLOCK = 1 << 16
# Runs at least this long are quicker to copy as slices than through an index.
_LONG_RUN = 128
# Shorter runs of bytes are copied through windows, if they are this long on average.
_FEWEST_IN_WINDOW = 6


def slices(length: int) -> Iterator[slice]:
    """Yield slices of at most `BLOCK` items that cover `length` items."""
    return (slice(at, min(at + BLOCK, length)) for at in range(0, length, BLOCK))


def offsets_from(counts: Array) -> Ints:
    """Return the running sum of counts, starting with 0: [2, 3] gives [0, 2, 5]."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


class Ranges:
    """An immutable sequence of positions, which may be in any order and may repeat.

    A run is a stretch of consecutive positions: [4, 5, 6, 9] has the runs 4:7 and 9:10. A
    position's rank is its index in the sequence: 9 has the rank 3.
    """

    def __init__(
        self,
        count: int,
        span: tuple[int, int] | None = None,
        *,
        runs: tuple[Ints, Ints] | None = None,
        indices: Ints | None = None,
    ) -> None:
        """Use `between`, `of` or `at` instead. `runs` and `indices` are computed on demand."""
        self.count = count
        #: The start and the stop if the positions are a single run or empty, and otherwise None.
        self.span = span
        self._runs, self._indices = runs, indices
        self._memos: dict[Hashable, Any] = {}

    @classmethod
    def between(cls, start: int, stop: int) -> "Ranges":
        return cls(stop - start, (start, stop)) if start < stop else cls(0, (0, 0))

    @classmethod
    def of(cls, starts: Array, stops: Array) -> "Ranges":
        """Return the runs from `starts` to `stops`. Empty runs go, and touching runs merge."""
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
        return cls(int(np.add.reduce(stops - starts)), runs=(starts, stops))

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
        """Return the positions at which a boolean mask is true."""
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls.of(edges[0::2], edges[1::2])

    @classmethod
    def from_steps(cls, steps: Array) -> "Ranges":
        """Return the positions whose `steps()` are given."""
        bounds = np.cumsum(steps)
        return cls.of(bounds[0::2].copy(), bounds[1::2].copy())

    @classmethod
    def joined(cls, many: "list[Ranges]") -> "Ranges":
        """Return the concatenation of several sequences of positions."""
        if len(many) < 2:
            return many[0] if many else cls.between(0, 0)
        return cls.of(*(np.concatenate([one.runs[side] for one in many]) for side in (0, 1)))

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return `make()`, cached under `key` for all the fields that read these positions."""
        if key not in self._memos:
            self._memos[key] = make()
        value: T = self._memos[key]
        return value

    def fresh(self) -> "Ranges":
        """Return the same positions, without the values that `memo` has cached.

        A read caches its work on its `Ranges` of rows. So a `Ranges` that outlives a read, as a
        Dataset's does, must give each read a fresh copy.
        """
        return Ranges(self.count, self.span, runs=self._runs, indices=self._indices)

    @property
    def runs(self) -> tuple[Ints, Ints]:
        """The start and the stop of each run, as two arrays."""
        if self._runs is None:
            if self.span is None:
                self._runs = Ranges.of(self.indices, self.indices + 1).runs
            else:
                start, stop = np.array(self.span, np.int64).reshape(2, 1)
                self._runs = (start, stop) if self.count else (start[:0], stop[:0])
        return self._runs

    @cached_property
    def before(self) -> Ints:
        """The number of positions before each run, followed by the total count."""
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
        if self.is_scattered:
            return bool((self.indices[1:] > self.indices[:-1]).all())
        return bool(self.span or (self.runs[0][1:] >= self.runs[1][:-1]).all())

    def cover(self) -> "Ranges":
        """Return these positions sorted, and without repeats."""
        return self if self.span or self.ordered else self.memo("cover", self._sorted)

    def _sorted(self) -> "Ranges":
        if self.is_scattered:
            found = np.sort(self.indices)
            is_new = np.append(True, found[1:] != found[:-1])
            return Ranges.at(found if is_new.all() else found[is_new])
        starts, stops = np.sort(self.runs[0]), np.sort(self.runs[1])
        # With starts and stops sorted separately, a start exceeds the previous stop only at a gap.
        gaps = starts[1:] > stops[:-1]
        return Ranges.of(starts[np.append(True, gaps)], stops[np.append(gaps, True)])

    def sorting(self) -> "Ranges":
        """Return the ranks in the order of their positions, of which none may repeat."""
        if self.ordered:
            return Ranges.between(0, self.count)
        if self.is_scattered:
            return Ranges.at(np.argsort(self.indices))
        order = np.argsort(self.runs[0])
        return Ranges.of(self.before[:-1][order], self.before[1:][order])

    def without(self, ordered: "Ranges") -> "Ranges":
        """Return the positions of `self` that are not in `ordered`, in the order of `self`."""
        if not (self.count and ordered.count):
            return self
        starts, stops = ordered.runs
        return self.among(Ranges.of(np.append(0, stops), np.append(starts, self.runs[1].max())))

    def rank(self, positions: Array) -> Ints:
        """Return how many positions of `self`, which must be ordered, are below each given one."""
        positions = positions.astype(np.int64, copy=False)
        if self.span:
            inside: Ints = np.minimum(np.maximum(positions - self.span[0], 0), self.count)
            return inside
        if self.is_scattered:
            return self.indices.searchsorted(positions)
        starts, stops = self.runs
        run = np.maximum(starts.searchsorted(positions, "right") - 1, 0)
        start = starts[run]
        ranks: Ints = self.before[run] + np.maximum(np.minimum(positions, stops[run]) - start, 0)
        return ranks

    def within(self, cover: "Ranges") -> "Ranges":
        """Return the ranks of these positions in `cover`, which is ordered and has them all.

        For example, [9, 5] within [4, 5, 6, 9] gives [3, 1].
        """
        if cover is self:
            return Ranges.between(0, self.count)
        if self.span and cover.span:
            return Ranges.between(self.span[0] - cover.span[0], self.span[1] - cover.span[0])
        if self.is_scattered and cover.span:
            return Ranges.at(self.indices - cover.span[0]) if cover.span[0] else self
        starts, stops = self.runs
        ranks = cover.rank(starts)
        return Ranges.of(ranks, ranks + (stops - starts))

    def nth(self, ranks: Array) -> Ints:
        """Return the positions with the given ranks, as `self.indices[ranks]` would."""
        ranks = ranks.astype(np.int64, copy=False)
        if self.span:
            return ranks + self.span[0]
        if self._indices is not None:
            return self._indices[ranks]
        run = np.searchsorted(self.before, ranks, "right") - 1
        return np.add(self.runs[0][run], ranks - self.before[run], dtype=np.int64)

    def pick(self, ranks: "Ranges") -> "Ranges":
        """Return the positions with the given ranks, as `nth` does, but from and to `Ranges`."""
        if self.span:
            return ranks.shifted(self.span[0])
        if ranks.span:
            return self.cut(*ranks.span)
        if self._runs is None or ranks._runs is None:
            return Ranges.at(self.nth(ranks.indices))
        starts, stops, _, run = _overlaps(ranks.runs, (self.before[:-1], self.before[1:]))
        shift = self.runs[0][run] - self.before[run]
        return Ranges.of(starts + shift, stops + shift)

    def _lies_in(self, other: "Ranges") -> bool:
        """Whether `other` is one run that has all of these positions, as all of the rows are."""
        if not (other.span and self.count):
            return False
        start, stop = self.span or (self.runs[0].min(), self.runs[1].max())
        return bool(other.span[0] <= start and stop <= other.span[1])

    def among(self, ordered: "Ranges") -> "Ranges":
        """Return the positions of `self` that are also in `ordered`, in the order of `self`."""
        if self._lies_in(ordered):
            return self.fresh()
        return Ranges.of(*_overlaps(self.runs, ordered.runs)[:2])

    def ranks_among(self, ordered: "Ranges") -> "Ranges":
        """Return the ranks in `self` of the positions that are also in `ordered`."""
        if self._lies_in(ordered):
            return Ranges.between(0, self.count)
        starts, stops, run, _ = _overlaps(self.runs, ordered.runs)
        shift = self.before[run] - self.runs[0][run]
        return Ranges.of(starts + shift, stops + shift)

    def steps(self) -> Ints:
        """Return the gap before each run and its length, in turn: 4:7, 9:10 gives [4, 3, 2, 1]."""
        return np.diff(np.stack(self.runs, axis=1).reshape(-1), prepend=0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the compressed `steps`, and nothing that is cached."""
        return _unpickled, (zlib.compress(self.steps().tobytes(), 1),)

    def cut(self, first: int, last: int) -> "Ranges":
        """Return a slice of the sequence, as `self.indices[first:last]` would."""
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
        """Yield consecutive slices of at most `size` positions."""
        return (self.cut(at, at + size) for at in range(0, self.count, size))

    def shifted(self, by: int) -> "Ranges":
        if not by:
            return self
        if self.span:
            return Ranges.between(self.span[0] + by, self.span[1] + by)
        if self.is_scattered:
            return Ranges(self.count, indices=self.indices + by)
        return Ranges.of(self.runs[0] + by, self.runs[1] + by)

    def scaled(self, size: int) -> "Ranges":
        """Return the items of these rows, at `size` items a row: [1] by 3 gives [3, 4, 5]."""
        if size == 1:
            return self
        if self.span:
            return Ranges.between(self.span[0] * size, self.span[1] * size)
        return Ranges.of(self.runs[0] * size, self.runs[1] * size)

    def groups(self, size: int) -> "Ranges":
        """Return which groups of `size` hold these positions: [25, 3] by 10 gives [0, 2]."""
        if self.span:
            return Ranges.between(self.span[0] // size, -(-self.span[1] // size))
        return Ranges.of(self.runs[0] // size, -(-self.runs[1] // size)).cover()

    def offset_positions(self) -> "Ranges":
        """Return which offsets bound the lists at these ordered positions: 4:7 gives 4:8."""
        if self.span:
            return Ranges.between(self.span[0], self.span[1] + bool(self.count))
        return self.memo("offsets", lambda: Ranges.of(self.runs[0], self.runs[1] + 1))

    @property
    def is_scattered(self) -> bool:
        """Whether these positions are held only one by one, so that `runs` would take work."""
        return self.span is None and self._runs is None

    @property
    def has_long_runs(self) -> bool:
        """Whether these positions are quicker to handle run by run than one by one."""
        return self._indices is None and self.count > _LONG_RUN * len(self.runs[0])

    def _suits_windows(self, array: Array) -> bool:
        """Whether an array is many bytes in runs, as of strings, which an index would dwarf."""
        is_bytes = array.itemsize == array.ndim == 1 and array.flags.c_contiguous
        is_many = self._indices is None and self.count > BLOCK and len(array) > BLOCK
        return is_bytes and is_many and self.count > _FEWEST_IN_WINDOW * len(self.runs[0])

    def take(self, array: Array, out: Array | None = None) -> Array:
        """Return an array's items at these positions: in `out`, or else as a view if possible."""
        if self.span:
            taken = array[self.span[0] : self.span[1]]
        elif self.has_long_runs:
            runs = zip(self.runs[0].tolist(), self.runs[1].tolist(), strict=True)
            return np.concatenate([array[a:b] for a, b in runs], out=out, casting="unsafe")
        elif self._suits_windows(array):
            taken = _through_windows(array, *self.runs)
        else:
            taken = array[self.indices]
        if out is None:
            return taken
        out[...] = taken
        return out

    def suits_blocks(self, array: Array) -> bool:
        """Whether `take_by_blocks` can take these positions of an array, and beats `take`."""
        has_longest_runs = self.has_long_runs and self.count > 8 * _LONG_RUN * len(self.runs[0])
        is_plain = array.ndim == 1 and array.flags.c_contiguous and array.flags.aligned
        return is_plain and not (self.span or has_longest_runs or self._suits_windows(array))

    def take_by_blocks(self, pairs: list[tuple[Array, Array]]) -> None:
        """Do `take(array, out)` for several pairs, in threads.

        A block's index is made once for all the arrays, and stays in the processor's cache.
        """

        def take(first: int) -> None:
            indices = self.cut(first, first + _INDEX_BLOCK).indices
            if indices.max() >= shortest:
                raise IndexError(f"an array of {shortest:,} items lacks some of the positions")
            for array, out in pairs:
                # With its default mode, NumPy would take into a copy of `out`.
                array.take(indices, out=out[first : first + _INDEX_BLOCK], mode="wrap")

        if self._indices is None:
            self.before  # noqa: B018 - Otherwise each thread would compute it.
        shortest = min(len(array) for array, _ in pairs)
        threads.each(take, range(0, self.count, _INDEX_BLOCK))


def windows(data: Array, starts: Ints, size: int) -> Array:
    """Return a row of `size` bytes from each start on, with zeros past the end of the data."""

    def gathered(data: Array, starts: Ints) -> Array:
        # Each item of this view begins one byte after the one before.
        view: Array = np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))
        return view[np.minimum(starts, len(view) - 1)]

    last = max(len(data) - size, 0)
    found = gathered(data, starts) if last else np.empty(len(starts), f"V{size}")
    if len(late := np.flatnonzero(starts >= last)):
        padded = np.concatenate([data[last:], np.zeros(size, data.dtype)])
        found[late] = gathered(padded, starts[late] - last)
    return found.view(data.dtype).reshape(len(starts), size)


def _through_windows(data: Array, starts: Ints, stops: Ints) -> Array:
    """Return `data[start:stop]` for each run, end to end, without an index for each byte.

    The runs are copied as `windows` of equal length, and the bytes past a run's end are dropped.
    """
    lengths = stops - starts
    size = int(np.quantile(lengths[:: len(lengths) // 256 + 1], 0.8, method="higher"))
    size = min(size, _LONG_RUN)
    if (counts := -(-lengths // size)).max() > 1:
        skipped = size * (np.arange(counts.sum()) - offsets_from(counts)[:-1].repeat(counts))
        starts, lengths = starts.repeat(counts) + skipped, lengths.repeat(counts) - skipped
    is_used = np.tri(size + 1, size, -1, bool)
    found, end = np.empty(int(np.minimum(lengths, size).sum()), data.dtype), 0
    for at in range(0, len(starts), step := BLOCK // size):
        some = windows(data, starts[at : at + step], size)
        some = some[is_used.take(lengths[at : at + step], axis=0, mode="clip")]
        found[end : (end := end + len(some))] = some
    return found


def shares(rows: Ranges, bounds: Ints) -> dict[int, Ranges]:
    """Split ordered rows among stretches, such as parts, of which the i-th starts at `bounds[i]`.

    Each share counts from its stretch's start: [1, 12] by [0, 10, 20] gives {0: [1], 1: [2]}.
    """
    ranks = rows.rank(bounds)
    return {
        i: rows.cut(int(ranks[i]), int(ranks[i + 1])).shifted(-int(bounds[i]))
        for i in np.flatnonzero(np.diff(ranks)).tolist()
    }


def _unpickled(data: bytes) -> Ranges:
    return Ranges.from_steps(np.frombuffer(zlib.decompress(data), np.int64))


def _overlaps(runs: tuple[Ints, Ints], ordered: tuple[Ints, Ints]) -> tuple[Ints, Ints, Ints, Ints]:
    """Return each overlap's start and stop, and its run's number in `runs` and in `ordered`."""
    first = np.searchsorted(ordered[1], runs[0], "right")
    last = np.searchsorted(ordered[0], runs[1])
    ours, theirs = np.repeat(np.arange(len(first)), last - first), Ranges.of(first, last).indices
    starts = np.maximum(runs[0][ours], ordered[0][theirs])
    return starts, np.minimum(runs[1][ours], ordered[1][theirs]), ours, theirs
