"""Bins, and the counting of values in them, one stretch of rows at a time."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import awkward as ak
import numpy as np

from awkzarr._core.layout import plan
from awkzarr._core.layout.base import DType
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array
from awkzarr._core.read.stretches import trees
from awkzarr._core.read.view import View
from awkzarr._display import floats
from awkzarr._display.floats import Limits

T = TypeVar("T")
Bins = int | Sequence[Any] | Array | None
#: Work that pauses after each stretch of rows, so that the widget can answer in between.
Steps = Generator[None, None, T]

STRETCH_BYTES = 8 << 20
MOST_DISTINCT = 100_000
_BINS = 50


def finish(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result


def stretches(view: View, progress: Progress, size: float | None = None) -> Iterator[Any]:
    progress.expect(view.length)
    for tree in trees(view, view.all, size or STRETCH_BYTES) if view.length else ():
        yield view.wrap(plan.build(tree))
        progress.advance(tree.length)


def values_in(array: Any) -> Array:
    found: Array = ak.to_numpy(ak.flatten(array, axis=None), allow_missing=False)
    return found


def finite(values: Array) -> Array:
    """Without NaN, NaT and infinities, and with times as their ticks."""
    if values.dtype.kind in "mM":
        return values[~np.isnat(values)].view(np.int64)
    return values[np.isfinite(values)] if values.dtype.kind == "f" else values


def widened(limits: Limits | None, values: Array) -> Limits | None:
    """Limits that also hold the finite ones among some values."""
    if not len(values := finite(values)):
        return limits
    ends = (*(limits or ()), *(floats.ticks(end, None) for end in (values.min(), values.max())))
    return min(ends), max(ends)


class Binned(NamedTuple):
    """The bins along one axis."""

    #: `edges` and the floats to count are distances from it; see `floats.py`.
    origin: Any
    edges: Array
    #: The least and the greatest value to count, if they are known. The bins may reach beyond them.
    limits: Limits | None

    def holds(self, values: Array) -> Array:
        """Which of some floats to count."""
        low, high = (float(end - self.origin) for end in self.limits or (-math.inf, math.inf))
        inside: Array = (values >= low) & (values <= high)
        return inside


def _ticks_of(given: Any, clock: DType | None) -> list[Any]:
    """Of a sequence of numbers or times. There are none if it is anything else."""
    try:
        return [] if isinstance(given, str) else [floats.ticks(one, clock) for one in given]
    except (TypeError, ValueError):
        return []


class Binning(NamedTuple):
    """The bins that the user asked for along one axis, with times as ticks."""

    number: int | None = None
    edges: list[Any] | None = None
    limits: Limits | None = None

    @classmethod
    def of(cls, bins: Bins, limits: Limits | None, clock: DType | None = None) -> "Binning":
        if bins is not None and not isinstance(bins, int | np.integer):
            edges = _ticks_of(bins, clock)
            if len(edges) < 2 or not all(low < high for low, high in pairwise(edges)):
                raise ValueError(
                    "bins must be a number of bins, or two or more edges that increase"
                )
            return cls(edges=edges, limits=(edges[0], edges[-1]))
        if bins is not None and (bins := operator.index(bins)) < 1:
            raise ValueError(f"bins must be at least 1, not {bins}")
        if limits is None:
            return cls(bins)
        ends = _ticks_of(limits, clock)
        if not (len(ends) == 2 and all(map(math.isfinite, ends)) and ends[0] <= ends[1]):
            kind = "finite values" if clock is None else f"values of {clock}"
            raise ValueError(f"range must be two {kind} in order, not {limits!r}")
        return cls(bins, limits=(ends[0], ends[1]))

    def over(self, found: Limits | None, *, whole: bool) -> Binned:
        """`found` is the range of the values. `whole` says that they are all whole numbers."""
        limits = self.limits or found
        origin = floats.origin_for(limits, whole=whole)
        if self.edges is not None:
            return Binned(origin, np.array([edge - origin for edge in self.edges], float), limits)
        low, high = (end - origin for end in limits or (0, 1))
        edges = _even_edges((low, high), self.number, whole=whole)
        if self.limits and self.number is None and whole:
            # The last bin is as much narrower as it has fewer numbers to count.
            edges[-1] = max(math.floor(high) + 0.5, edges[-2] + 1)
        return Binned(origin, edges, limits)


def _even_edges(limits: Limits, bins: int | None, *, whole: bool) -> Array:
    """Bins of one width. Unless their number is given, each holds as many whole numbers."""
    low, high = limits
    if bins is None and whole:
        low, count = math.ceil(low), max(math.floor(high) - math.ceil(low), 0) + 1
        width = -(-count // _BINS)
        return float(low) - 0.5 + float(width) * np.arange(-(-count // width) + 1)
    if low == high:
        margin = max(0.5, abs(low) * 1e-3)
        low, high = low - margin, high + margin
    low, high = float(low), float(high)
    # Halved, since the distance between two floats can overflow.
    edges: Array = 2 * np.linspace(low / 2, high / 2, (bins or _BINS) + 1)
    edges[[0, -1]] = low, high
    # Halving rounds the floats that are nearest to zero.
    return np.maximum.accumulate(edges.clip(low, high))


class Counts(NamedTuple):
    counts: Array
    bins: Binned
    #: How many values there were, and how many of them were NaN or NaT, or infinite.
    total: int = 0
    nan: int = 0
    infinite: int = 0


def histogram(
    blocks: Callable[[], Iterator[Array]], binning: Binning, known: Limits | None, *, whole: bool
) -> Steps[Counts]:
    """It takes a pass to find the range of the values, unless that is given or `known`."""
    if known is None and binning.limits is None:
        for block in blocks():
            known = widened(known, block)
            yield
    bins = binning.over(known, whole=whole)
    counts, total, nan, drawn = np.zeros(len(bins.edges) - 1, np.int64), 0, 0, 0
    for block in blocks():
        values = floats.counted_from(bins.origin, finite(block))
        total, drawn = total + len(block), drawn + len(values)
        nan += int(np.isnan(block).sum()) if len(values) < len(block) else 0
        inside = values[bins.holds(values)] if binning.limits else values
        counts += np.histogram(inside, bins.edges)[0]
        yield
    return Counts(counts, bins, total, nan, total - drawn - nan)


def frequencies(arrays: Iterator[Any]) -> Steps[Counter[Any] | None]:
    """How often each string or boolean occurs; None if there are too many to keep count of."""
    counts: Counter[Any] = Counter()
    for array in arrays:
        counts.update(ak.flatten(array, axis=None).to_list())
        if len(counts) > MOST_DISTINCT:
            return None
        yield
    return counts
