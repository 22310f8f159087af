"""Counting a column's values or list lengths, for `Dataset.plot` and for the widget.

Rows are read one stretch at a time, so the memory needed does not grow with the dataset.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import awkward as ak
import numpy as np

from awkzarr._core.errors import quoted
from awkzarr._core.layout import assembly
from awkzarr._core.layout.node import DType
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array
from awkzarr._core.read.batches import trees
from awkzarr._core.read.selecting import is_integer
from awkzarr._core.read.view import View
from awkzarr._display import axes, wording
from awkzarr._display.axes import (
    Limits,
    Scale,
    Variable,
    counted_from,
    finite,
    origin_for,
    ticks,
    widened,
)
from awkzarr._display.summaries import record_fields

T = TypeVar("T")
Bins = int | Sequence[Any] | Array | None
#: Work that pauses after each stretch of rows, so that the widget can answer in between.
Steps = Generator[None, None, T]

STRETCH_BYTES = 8 << 20
_BINS = 50

MOST_BARS = 20
_MOST_DISTINCT = 100_000


def finish(steps: Steps[T]) -> T:
    """Run all the steps of some work without a pause, and return its result."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result


def stretches(view: View, progress: Progress, size: float | None = None) -> Iterator[Any]:
    """Yield all of a view's rows, as Awkward arrays of about `size` bytes each."""
    progress.expect(view.length)
    for tree in trees(view, view.all, size or STRETCH_BYTES) if view.length else ():
        yield view.wrap(assembly.build(tree))
        progress.advance(tree.length)


def _values_in(array: Any) -> Array:
    found: Array = ak.to_numpy(ak.flatten(array, axis=None), allow_missing=False)
    return found


class Binned(NamedTuple):
    """The bins along one axis."""

    #: `edges` and the floats to count are distances from this value; see `axes.py`.
    origin: Any
    edges: Array
    #: The range of the values to count, if it is known. The bins may reach beyond this range.
    limits: Limits | None

    def holds(self, values: Array) -> Array:
        """Return which values, given as distances from `origin`, lie within `limits`."""
        low, high = (float(end - self.origin) for end in self.limits or (-math.inf, math.inf))
        inside: Array = (values >= low) & (values <= high)
        return inside


def _ticks_of(given: Any, time_dtype: DType | None) -> list[Any]:
    """Return a sequence of numbers or times as numbers and ticks, or [] for any other argument."""
    try:
        return [] if isinstance(given, str) else [ticks(one, time_dtype) for one in given]
    except (TypeError, ValueError):
        return []


class Binning(NamedTuple):
    """The bins that the user asked for along one axis, with times as ticks."""

    number: int | None = None
    edges: list[Any] | None = None
    limits: Limits | None = None

    @classmethod
    def of(cls, bins: Bins, limits: Limits | None, time_dtype: DType | None = None) -> "Binning":
        if bins is not None and not isinstance(bins, int | np.integer):
            edges = _ticks_of(bins, time_dtype)
            if len(edges) < 2 or not all(low < high for low, high in pairwise(edges)):
                raise ValueError(
                    "bins must be a number of bins, or two or more edges that increase"
                )
            return cls(edges=edges, limits=(edges[0], edges[-1]))
        if bins is not None and (bins := operator.index(bins)) < 1:
            raise ValueError(f"bins must be at least 1, not {bins}")
        if limits is None:
            return cls(bins)
        ends = _ticks_of(limits, time_dtype)
        if not (len(ends) == 2 and all(map(math.isfinite, ends)) and ends[0] <= ends[1]):
            kind = "finite values" if time_dtype is None else f"values of {time_dtype}"
            raise ValueError(f"range must be two {kind} in order, not {limits!r}")
        return cls(bins, limits=(ends[0], ends[1]))

    def over(self, found: Limits | None, *, whole: bool) -> Binned:
        """Return the bins for values whose range is `found`. `whole` says that all are integers."""
        limits = self.limits or found
        origin = origin_for(limits, whole=whole)
        if self.edges is not None:
            return Binned(origin, np.array([edge - origin for edge in self.edges], float), limits)
        low, high = (end - origin for end in limits or (0, 1))
        edges = _even_edges((low, high), self.number, whole=whole)
        if self.limits and self.number is None and whole:
            # The user's range may end inside the last bin. Narrow that bin to the end of the range.
            edges[-1] = max(math.floor(high) + 0.5, edges[-2] + 1)
        return Binned(origin, edges, limits)


def _even_edges(limits: Limits, bins: int | None, *, whole: bool) -> Array:
    """Return the edges of equal bins. For integers, the default width is a whole number."""
    low, high = limits
    if bins is None and whole:
        low, count = math.ceil(low), max(math.floor(high) - math.ceil(low), 0) + 1
        width = -(-count // _BINS)
        return float(low) - 0.5 + float(width) * np.arange(-(-count // width) + 1)
    if low == high:
        margin = max(0.5, abs(low) * 1e-3)
        low, high = low - margin, high + margin
    low, high = float(low), float(high)
    # Work with half of each limit, since `high - low` can overflow.
    edges: Array = 2 * np.linspace(low / 2, high / 2, (bins or _BINS) + 1)
    edges[[0, -1]] = low, high
    # Halving rounds subnormal floats, which could leave edges out of order or out of range.
    return np.maximum.accumulate(edges.clip(low, high))


class Counts(NamedTuple):
    counts: Array
    bins: Binned
    #: How many values were read, how many of those were NaN or NaT, and how many were infinite.
    total: int = 0
    nan: int = 0
    infinite: int = 0


def _count(
    blocks: Callable[[], Iterator[Array]], binning: Binning, known: Limits | None, *, whole: bool
) -> Steps[Counts]:
    """Count values in bins. A first pass finds their range, unless it is `known` or given."""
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


class Histogram(NamedTuple):
    counts: Array
    bins: Binned
    scale: Scale
    #: The column whose values were counted; None if lengths were counted.
    variable: Variable | None = None
    #: What could not be counted, such as "67% NaN".
    left_out: str = ""


class Frequencies(NamedTuple):
    #: The most common values, each with its count. Ordered categories are in their order.
    bars: list[tuple[str, int]]
    label: str
    left_out: str = ""


def has_few_values(variable: Variable) -> bool:
    """Whether a column gets a bar for each value: strings, booleans, ordered categories."""
    return variable.is_text or variable.kinds == {"b"} or variable.order is not None


def of_values(
    variable: Variable, bins: Bins, limits: Limits | None, progress: Progress
) -> Steps[Histogram | Frequencies]:
    """Count a column's values: each distinct value if it `has_few_values`, or else in bins."""
    view, root = variable.view, variable.summary
    # A numeric column with fields holds ndarray records, whose numbers are in the field "data".
    data = Variable(view.narrowed(["data"])) if root.fields and variable.is_numeric else variable
    if fields := record_fields(data.summary):
        # An ndarray record inside a union ends up here. Suggest its last field, "data".
        field = fields[-1] if variable.is_numeric else fields[0]
        lengths = ", or lengths=True" * (view.form.purelist_depth > 1)
        raise TypeError(
            f"{variable.where} holds records. Plot a field, such as "
            f"{quoted('.'.join((*view.prefix, *field.path)))}{lengths}."
        )
    if has_few_values(variable):
        return (yield from _frequencies(data, progress))
    if not variable.is_numeric:
        raise TypeError(f"{variable.where} has the type {root.type}, which has no histogram.")

    def blocks() -> Iterator[Array]:
        return map(_values_in, map(data.numbers, stretches(data.view, progress)))

    binning = Binning.of(bins, limits, data.time_dtype)
    found = yield from _count(blocks, binning, data.limits, whole=data.is_whole)
    shares = {wording.nan_word(data.summary): found.nan, "infinite": found.infinite}
    return Histogram(
        found.counts,
        found.bins,
        axes.scale_of(variable, found.bins.origin, found.bins.limits),
        variable,
        ", ".join(f"{wording.share(n, found.total)} {word}" for word, n in shares.items() if n),
    )


def _frequencies(variable: Variable, progress: Progress) -> Steps[Frequencies]:
    counts: Counter[Any] = Counter()
    for array in stretches(variable.view, progress):
        counts.update(ak.flatten(array, axis=None).to_list())
        if len(counts) > _MOST_DISTINCT:
            raise ValueError(
                f"{variable.where} has more than {_MOST_DISTINCT:,} different strings, which "
                "is too many to count. Their lengths can be plotted, with lengths=True."
            )
        yield
    common = counts.most_common(MOST_BARS)
    if order := variable.order:
        ranks = {member: rank for rank, member in enumerate(order)}
        common.sort(key=lambda bar: ranks.get(bar[0], len(ranks)))
    bars = [(wording.text_of(one, variable.logical) or str(one) or '""', n) for one, n in common]
    others, rest = len(counts) - len(bars), counts.total() - sum(count for _, count in bars)
    left_out = f"{wording.counted(others, 'other value')} with a total count of {rest:,}"
    return Frequencies(bars, variable.name or "value", left_out if others else "")


def of_lengths(
    variable: Variable, axis: int, bins: Bins, limits: Limits | None, progress: Progress
) -> Steps[Histogram]:
    """Count the lengths of a column's lists or strings at `axis`, from statistics if possible."""
    view, root = variable.view, variable.summary
    depth = max(view.form.purelist_depth - 1, len(root.lists)) + variable.is_text
    if depth < 1:
        raise TypeError(f"{variable.where} has the type {root.type}, with no lengths.")
    if not (is_integer(axis) and 1 <= axis <= depth):
        raise ValueError(f"axis must be from 1 to {depth} for the type {root.type}, not {axis!r}")
    stored = [*root.lists, root.strings][axis - 1 : axis]
    known = stored[0] if stored else None
    # The lengths of lists of records can be read without any of the records' fields.
    bare = replace(view.keeping([]), order=None) if root.fields else view

    def blocks() -> Iterator[Array]:
        arrays = stretches(bare, progress)
        return (_values_in(ak.num(array, axis=axis)) for array in arrays)

    binning = Binning.of(bins, limits)
    span = (known.min, known.max) if known and known.count else None
    # The stored histogram serves only if it has a bin for each length and counts every row. It
    # counts a list that several rows share only once.
    if known and (axis, known.bin_width, known.count + known.missing) == (1, 1, view.length):
        over = binning.over(span, whole=True)
        lengths = np.arange(len(known.histogram)) - float(over.origin)
        weights = np.array(known.histogram, np.int64) * over.holds(lengths)
        found = Counts(np.histogram(lengths, over.edges, weights=weights)[0], over)
    else:
        found = yield from _count(blocks, binning, span, whole=True)
    label = f"length of {variable.name or 'row'}" + (f" at axis {axis}" if axis > 1 else "")
    return Histogram(found.counts, found.bins, Scale(label, True, found.bins.origin))
