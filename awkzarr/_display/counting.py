"""Bins, and the counting of values in them, one stretch of rows at a time."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import awkward as ak
import numpy as np

from awkzarr._nodes import plan
from awkzarr._nodes.base import DType
from awkzarr._progress import Progress
from awkzarr._ranges import Array
from awkzarr._read.stretches import trees
from awkzarr._read.view import View

T = TypeVar("T")
Bins = int | Sequence[Any] | Array | None
Limits = tuple[Any, Any]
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


def ticks(value: Any, clock: DType | None) -> Any:
    """A number as it is, or a time as a count of the unit of `clock`."""
    return value if clock is None else int(np.array(value, clock).view(np.int64))


def widened(limits: Limits | None, values: Array) -> Limits | None:
    """Limits that also hold the finite ones among some values."""
    if not len(values := finite(values)):
        return limits
    ends = (*(limits or ()), values.min().item(), values.max().item())
    return min(ends), max(ends)


class Binning(NamedTuple):
    """The bins that the user asked for along one axis, with times as ticks."""

    number: int | None = None
    edges: Array | None = None
    limits: Limits | None = None

    @classmethod
    def of(cls, bins: Bins, limits: Limits | None, clock: DType | None = None) -> "Binning":
        if bins is not None and not isinstance(bins, int | np.integer):
            given = () if isinstance(bins, str) or not np.ndim(bins) else bins
            edges = np.array([ticks(edge, clock) for edge in given], np.float64)
            if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
                raise ValueError(
                    "bins must be a number of bins, or two or more edges that increase"
                )
            return cls(edges=edges)
        if bins is not None and (bins := operator.index(bins)) < 1:
            raise ValueError(f"bins must be at least 1, not {bins}")
        if limits is None:
            return cls(bins)
        ends = [ticks(end, clock) for end in limits] if np.shape(limits) == (2,) else [math.nan] * 2
        if not (all(map(math.isfinite, ends)) and ends[0] <= ends[1]):
            raise ValueError(f"range must be two finite values in order, not {limits!r}")
        return cls(bins, limits=(ends[0], ends[1]))

    @property
    def needs_range(self) -> bool:
        return self.edges is None and self.limits is None

    def edges_for(self, found: Limits | None, *, whole: bool) -> Array:
        """`found` is the range of the values. `whole` says that they are all whole numbers."""
        if self.edges is not None:
            return self.edges
        edges = _even_edges(self.limits or found or (0, 1), self.number, whole=whole)
        if self.limits and self.number is None and whole:
            # The last bin is as much narrower as it has fewer numbers to count.
            edges[-1] = max(math.floor(self.limits[1]) + 0.5, edges[-2] + 1)
        return edges

    def holds(self, values: Array) -> Array:
        """Which of some floats to count. The bins may reach a little beyond the range."""
        low, high = map(float, self.limits or (-math.inf, math.inf))
        inside: Array = (values >= low) & (values <= high)
        return inside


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
    return edges


class Counts(NamedTuple):
    counts: Array
    edges: Array
    #: How many values there were, and how many of them were NaN or NaT, or infinite.
    total: int = 0
    nan: int = 0
    infinite: int = 0


def histogram(
    blocks: Callable[[], Iterator[Array]], binning: Binning, known: Limits | None, *, whole: bool
) -> Steps[Counts]:
    """It takes a pass to find the range of the values, unless that is given or `known`."""
    if known is None and binning.needs_range:
        for block in blocks():
            known = widened(known, block)
            yield
    edges = binning.edges_for(known, whole=whole)
    counts, total, nan, drawn = np.zeros(len(edges) - 1, np.int64), 0, 0, 0
    for block in blocks():
        values = finite(block).astype(np.float64, copy=False)
        total, drawn = total + len(block), drawn + len(values)
        nan += int(np.isnan(block).sum()) if len(values) < len(block) else 0
        inside = values[binning.holds(values)] if binning.limits else values
        counts += np.histogram(inside, edges)[0]
        yield
    return Counts(counts, edges, total, nan, total - drawn - nan)


def frequencies(arrays: Iterator[Any]) -> Steps[Counter[Any] | None]:
    """How often each string or boolean occurs; None if there are too many to keep count of."""
    counts: Counter[Any] = Counter()
    for array in arrays:
        counts.update(ak.flatten(array, axis=None).to_list())
        if len(counts) > MOST_DISTINCT:
            return None
        yield
    return counts
