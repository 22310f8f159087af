"""Bins, and the counting of values in them, one stretch of rows at a time."""

import decimal
import math
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import awkward as ak
import numpy as np

from awkzarr._core.layout import assembly
from awkzarr._core.layout.flat_column import Selection, select_lists, unwrap
from awkzarr._core.layout.logical import Decimal, Ordered
from awkzarr._core.layout.node import DType, Layout
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array
from awkzarr._core.read.batches import trees
from awkzarr._core.read.view import View
from awkzarr._display.columns import ColumnSummary

# JOINED: Integers, times and decimals as the floats that are counted and drawn.
#
# Near 2**60, where identifiers and times in nanoseconds lie, only every 256th integer is a float.
# So
# values that are far from zero are counted from an origin, which is the one that is nearest to
# zero.


Limits = tuple[Any, Any]

# An axis has too few floats between numbers that differ by less than one part in so many.
_FINEST = 2**40


def origin_for(limits: Limits | None, *, whole: bool) -> Any:
    """For values within some limits. `whole` says that they are all whole numbers."""
    low, high = limits or (0, 0)
    nearest = min(max(low, 0), high)
    if whole:
        return math.floor(nearest) if _FINEST < abs(nearest) <= 2**64 else 0
    return nearest if low < high and are_close(low, high) else 0


def are_close(low: Any, high: Any) -> bool:
    """Whether an axis could not tell the numbers between these two apart."""
    return bool(high - low < abs(low) / _FINEST)


def counted_from(origin: Any, values: Array) -> Array:
    """How far numbers or times lie from the origin. Times count in ticks, and NaT is NaN."""
    if values.dtype.kind in "mM":
        found = counted_from(origin, values.astype(np.int64))
        found[np.isnat(values)] = np.nan
        return found
    if not origin:
        return values.astype(float, copy=False)
    if values.dtype.kind not in "iu" or not isinstance(origin, int):
        return np.asarray(values.astype(float) - float(origin))
    # In two halves, each of which is exact as a float, and neither of which can overflow.
    upper, lower = np.divmod(values.astype(f"{values.dtype.kind}8"), 2**32)
    upper, lower = upper.astype(float) - (origin >> 32), lower.astype(float) - origin % 2**32
    return np.asarray(upper * 2**32 + lower)


def ticks(value: Any, clock: DType | None) -> Any:
    """A number as Python has it, or a time as a count of the unit of `clock`.

    A time between two ticks is halfway between them. `ValueError` for anything else.
    """
    if isinstance(value, np.generic) and value.dtype.kind in "iufb":
        value = float(value) if value.dtype.kind == "f" else int(value)
    if isinstance(value, int | float):
        return value
    if clock is None:
        return float(value)
    # The nanoseconds of a pandas time are only in `asm8`.
    given = np.array(getattr(value, "asm8", value), f"{clock.kind}8")
    whole = given.astype(clock)
    is_exact = whole.astype(given.dtype) == given
    if np.isnat(given) or (not is_exact and np.can_cast(given.dtype, clock)):
        raise ValueError(f"{value!r} is no time that {clock} can hold")
    return int(whole.view(np.int64)) + (0 if is_exact else 0.5)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def of_decimals(array: ak.Array) -> ak.Array:
    """With a float in place of each decimal, which is stored as a string."""

    def convert(layout: Layout, **_: Any) -> Layout | None:
        if layout.parameter("__array__") == "string" and Decimal.of(layout.parameters):
            return ak.contents.NumpyArray(np.fromiter(map(_number, layout.to_list()), float))
        return None

    return ak.transform(convert, array)


T = TypeVar("T")
Bins = int | Sequence[Any] | Array | None
#: Work that pauses after each stretch of rows, so that the widget can answer in between.
Steps = Generator[None, None, T]

STRETCH_BYTES = 8 << 20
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
        yield view.wrap(assembly.build(tree))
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
    ends = (*(limits or ()), *(ticks(end, None) for end in (values.min(), values.max())))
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
        return [] if isinstance(given, str) else [ticks(one, clock) for one in given]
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
        origin = origin_for(limits, whole=whole)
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
        values = counted_from(bins.origin, finite(block))
        total, drawn = total + len(block), drawn + len(values)
        nan += int(np.isnan(block).sum()) if len(values) < len(block) else 0
        inside = values[bins.holds(values)] if binning.limits else values
        counts += np.histogram(inside, bins.edges)[0]
        yield
    return Counts(counts, bins, total, nan, total - drawn - nan)


# JOINED: The ranges of decimals and of ordered categories, which do not sort as they are stored.


#: Something to sort by, and the value that it stands for.
_End = tuple[Any, Any]


def with_ranges(view: View, column: ColumnSummary, progress: Progress) -> ColumnSummary:
    """A column of a view, with those ranges at and below it. It reads the columns that need one."""
    if column.fields:
        fields = tuple(with_ranges(view, one, progress) for one in column.fields)
        return replace(column, fields=fields)
    kinds = [kind for kind in column._logical if isinstance(kind, Ordered | Decimal)]
    if not (kinds and column.count):
        return column
    ends: list[_End] = []
    for array in stretches(view.narrowed(column.path) if column.path else view, progress):
        if (found := _ends(array.layout, Selection.all_of(array.layout))) is None:
            return column
        ends += found
    ends.sort(key=lambda end: end[0])
    return replace(column, min=ends[0][1], max=ends[-1][1]) if ends else column


def _ends(layout: Layout, chosen: Selection) -> list[_End] | None:
    """Some values, among them the least and the greatest. None if the values have no range."""
    is_ordered = Ordered.of(layout.parameters) is not None
    layout, chosen, _ = unwrap(layout, chosen)
    is_text = layout.parameter("__array__") in ("string", "bytestring")
    if not (is_text or layout.is_numpy):
        if is_ordered or not layout.is_list:
            return None
        lists = select_lists(layout, chosen)
        return _ends(lists.content, Selection(lists.items()))
    if not len(places := chosen.items.indices):
        return []
    try:
        if is_ordered:
            return [(rank, _member(layout, rank)) for rank in (places.min(), places.max())]
        texts = ak.to_numpy(ak.Array(layout)[places])
        # Rounding keeps the order, so only the decimals that round to the least or the greatest
        # float need an exact comparison.
        rough = texts.astype(float)
        near = np.unique(texts[(rough == rough.min()) | (rough == rough.max())])
        return [(number, number) for number in map(decimal.Decimal, near.tolist())]
    except (ValueError, decimal.InvalidOperation):
        # A stored column of decimals may hold text that is no number, and then has no range.
        return None


def _member(members: Layout, rank: int) -> Any:
    if not members.is_numpy:
        [text] = members[rank : rank + 1].to_list()
        return decimal.Decimal(text) if Decimal.of(members.parameters) else text
    value = members.data[rank]
    return value if value.dtype.kind in "mM" else value.item()
