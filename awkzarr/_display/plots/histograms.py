"""Draws a column's histogram, or a bar for each of its most common values."""

from typing import TYPE_CHECKING, Any

from awkzarr._display.distribution import Frequencies, Histogram
from awkzarr._display.plots.canvas import LITERAL, Canvas, note_left_out
from awkzarr._display.scales import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COUNT = Scale("count", whole=True)


def stairs(found: Histogram, canvas: Canvas, style: dict[str, Any], *, log: bool) -> "Axes":
    ax = canvas.axes()
    ax.stairs(found.counts, found.scale.edges(found.bins.edges), **style)
    upright = style.get("orientation") != "horizontal"
    if not found.counts.any():
        # Without a count, matplotlib would centre the axis on zero.
        ax.update_datalim([(1, 1)], updatex=not upright, updatey=upright)
        ax.autoscale_view()
    if log:
        (ax.set_yscale if upright else ax.set_xscale)("log")
    canvas.label(ax.xaxis if upright else ax.yaxis, found.scale)
    canvas.label(ax.yaxis if upright else ax.xaxis, _COUNT)
    note_left_out(ax, found.left_out, is_empty=not found.counts.any())
    return ax


def bars(found: Frequencies, canvas: Canvas, style: dict[str, Any], *, log: bool) -> "Axes":
    ax = canvas.bar_axes([text for text, _ in found.bars], log=log)
    counts = [count for _, count in found.bars]
    drawn = ax.barh(range(len(counts)), counts, **style)
    ax.bar_label(drawn, [f"{count:,}" for count in counts], padding=3, fontsize="small")
    canvas.label(ax.xaxis, _COUNT)
    ax.set_ylabel(found.label, **LITERAL)
    note_left_out(ax, found.left_out, is_empty=not counts)
    return ax
