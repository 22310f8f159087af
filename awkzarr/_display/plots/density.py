"""Draws a 2-D histogram of all rows, counted one stretch of rows at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array
from awkzarr._display import counting, wording
from awkzarr._display.counting import Binned, Binning
from awkzarr._display.plots.canvas import Canvas, note_left_out
from awkzarr._display.plots.pairs import Pairs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each value becomes a float with a place and a bin, so a stretch holds fewer than for one column.
_SHARE_OF_STRETCH = 1 / 8


def _binnings(pairs: Pairs, bins: Any, limits: Any) -> list[Binning]:
    """As in `numpy.histogram2d`, two of anything are one for each axis."""
    is_pair = isinstance(bins, tuple | list | np.ndarray) and len(bins) == 2
    if limits is not None and not (
        np.iterable(limits) and [one is None or np.shape(one) == (2,) for one in limits] == [1, 1]
    ):
        raise ValueError(f"range must be a pair for x and a pair for y, or None, not {limits!r}")
    each = zip(
        bins if is_pair else (bins, bins),
        (None, None) if limits is None else limits,
        (pairs.x, pairs.y),
        strict=True,
    )
    return [Binning.of(some, ends, one.quantity.clock if one else None) for some, ends, one in each]


def _blocks(pairs: Pairs, progress: Progress) -> Iterator[tuple[Array, Array]]:
    first = 0
    for array in counting.stretches(
        pairs.view, progress, counting.STRETCH_BYTES * _SHARE_OF_STRETCH
    ):
        x, y = pairs.of(array, np.arange(first, first + len(array)))
        first += len(array)
        yield x, y.values


def _bins(pairs: Pairs, binnings: list[Binning], progress: Progress) -> list[Binned]:
    axes = (pairs.x, pairs.y)
    known = [one.limits if one else None for one in axes]
    if any(not (limits or one.limits) for limits, one in zip(known, binnings, strict=True)):
        found = pairs.limits_in(lambda: _blocks(pairs, progress))
        known = [stored or seen for stored, seen in zip(known, found, strict=True)]
    bins = [
        binning.over(limits, whole=one is None or one.quantity.is_whole)
        for binning, limits, one in zip(binnings, known, axes, strict=True)
    ]
    pairs.count_from(one.origin for one in bins)
    return bins


def density(
    pairs: Pairs, bins: Any, limits: Any, canvas: Canvas, progress: Progress, *, log: bool
) -> "Axes":
    style, binnings = canvas.style_for("pcolormesh"), _binnings(pairs, bins, limits)
    x_bins, y_bins = _bins(pairs, binnings, progress)
    x_edges, y_edges = x_bins.edges, y_bins.edges
    counts, total, drawn = np.zeros((len(x_edges) - 1, len(y_edges) - 1), np.int64), 0, 0
    for x, y in _blocks(pairs, progress):
        kept = np.isfinite(x) & np.isfinite(y)
        total, drawn = total + len(x), drawn + int(kept.sum())
        kept &= x_bins.holds(x) & y_bins.holds(y)
        counts += np.histogram2d(x[kept], y[kept], (x_edges, y_edges))[0].astype(np.int64)
    if log and counts.any():
        style = {"norm": "log"} | style
    ax = canvas.axes(4.2)
    x_scale, y_scale = pairs.scales([x_bins.limits, y_bins.limits])
    mesh = ax.pcolormesh(
        x_scale.edges(x_edges), y_scale.edges(y_edges), np.ma.masked_equal(counts.T, 0), **style
    )
    canvas.colorbar(ax, mesh, "count", whole=True)
    canvas.label(ax.xaxis, x_scale)
    canvas.label(ax.yaxis, y_scale)
    left_out = f"{wording.share(total - drawn, total)} None, NaN or infinite" * (drawn < total)
    note_left_out(ax, left_out, is_empty=not counts.any())
    return ax
