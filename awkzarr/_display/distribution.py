"""How a column's values or lengths are distributed, ready for a plot or for the widget."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.errors import quoted
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array
from awkzarr._core.read.rows import is_integer
from awkzarr._display import axes, counting, wording
from awkzarr._display.axes import Quantity, Scale
from awkzarr._display.columns import record_fields
from awkzarr._display.counting import Binned, Binning, Bins, Counts, Limits, Steps

MOST_BARS = 20
_MOST_DISTINCT = 100_000


class Histogram(NamedTuple):
    counts: Array
    bins: Binned
    scale: Scale
    #: The column whose values were counted; None if those are lengths.
    quantity: Quantity | None = None
    #: What could not be counted, such as "67% NaN".
    left_out: str = ""


class Frequencies(NamedTuple):
    #: The most common values, each with its count. Ordered categories are in their order.
    bars: list[tuple[str, int]]
    label: str
    left_out: str = ""


def has_few_values(quantity: Quantity) -> bool:
    """Whether each value gets a bar of its own."""
    return quantity.is_text or quantity.kinds == {"b"} or quantity.order is not None


def of_values(
    quantity: Quantity, bins: Bins, limits: Limits | None, progress: Progress
) -> Steps[Histogram | Frequencies]:
    view, root = quantity.view, quantity.summary
    # Only an ndarray is both a record and numbers.
    data = Quantity(view.narrowed(["data"])) if root.fields and quantity.is_numeric else quantity
    if fields := record_fields(data.summary):
        # An ndarray can be left in a union. Its last field is its data.
        field = fields[-1] if quantity.is_numeric else fields[0]
        lengths = ", or lengths=True" * (view.form.purelist_depth > 1)
        raise TypeError(
            f"{quantity.where} holds records. Plot a field, such as "
            f"{quoted('.'.join((*view.prefix, *field.path)))}{lengths}."
        )
    if has_few_values(quantity):
        return (yield from _frequencies(data, progress))
    if not quantity.is_numeric:
        raise TypeError(f"{quantity.where} has the type {root.type}, which has no histogram.")

    def blocks() -> Iterator[Array]:
        return map(counting.values_in, map(data.numbers, counting.stretches(data.view, progress)))

    binning = Binning.of(bins, limits, data.clock)
    found = yield from counting.histogram(blocks, binning, data.limits, whole=data.is_whole)
    shares = {wording.nan_word(data.summary): found.nan, "infinite": found.infinite}
    return Histogram(
        found.counts,
        found.bins,
        axes.scale_of(quantity, found.bins.origin, found.bins.limits),
        quantity,
        ", ".join(f"{wording.share(n, found.total)} {word}" for word, n in shares.items() if n),
    )


def _frequencies(quantity: Quantity, progress: Progress) -> Steps[Frequencies]:
    counts: Counter[Any] = Counter()
    for array in counting.stretches(quantity.view, progress):
        counts.update(ak.flatten(array, axis=None).to_list())
        if len(counts) > _MOST_DISTINCT:
            raise ValueError(
                f"{quantity.where} has more than {_MOST_DISTINCT:,} different strings, which "
                "is too many to count. Their lengths can be plotted, with lengths=True."
            )
        yield
    common = counts.most_common(MOST_BARS)
    if order := quantity.order:
        ranks = {member: rank for rank, member in enumerate(order)}
        common.sort(key=lambda bar: ranks.get(bar[0], len(ranks)))
    bars = [(wording.text_of(one, quantity.logical) or str(one) or '""', n) for one, n in common]
    others, rest = len(counts) - len(bars), counts.total() - sum(count for _, count in bars)
    left_out = f"{wording.counted(others, 'other value')} with a total count of {rest:,}"
    return Frequencies(bars, quantity.name or "value", left_out if others else "")


def of_lengths(
    quantity: Quantity, axis: int, bins: Bins, limits: Limits | None, progress: Progress
) -> Steps[Histogram]:
    view, root = quantity.view, quantity.summary
    depth = max(view.form.purelist_depth - 1, len(root.lists)) + quantity.is_text
    if depth < 1:
        raise TypeError(f"{quantity.where} has the type {root.type}, with no lengths.")
    if not (is_integer(axis) and 1 <= axis <= depth):
        raise ValueError(f"axis must be from 1 to {depth} for the type {root.type}, not {axis!r}")
    stored = [*root.lists, root.strings][axis - 1 : axis]
    known = stored[0] if stored else None
    # The fields of the records in the lists have no part in their lengths.
    bare = replace(view.keeping([]), order=None) if root.fields else view

    def blocks() -> Iterator[Array]:
        arrays = counting.stretches(bare, progress)
        return (counting.values_in(ak.num(array, axis=axis)) for array in arrays)

    binning = Binning.of(bins, limits)
    span = (known.min, known.max) if known and known.count else None
    # Statistics that count a shared list only once have fewer lists than rows, and will not do.
    if known and (axis, known.bin_width, known.count + known.missing) == (1, 1, view.length):
        over = binning.over(span, whole=True)
        lengths = np.arange(len(known.histogram)) - float(over.origin)
        weights = np.array(known.histogram, np.int64) * over.holds(lengths)
        found = Counts(np.histogram(lengths, over.edges, weights=weights)[0], over)
    else:
        found = yield from counting.histogram(blocks, binning, span, whole=True)
    label = f"length of {quantity.name or 'row'}" + (f" at axis {axis}" if axis > 1 else "")
    return Histogram(found.counts, found.bins, Scale(label, True, found.bins.origin))
