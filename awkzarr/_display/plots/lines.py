"""Draws some rows' values against each other, as lines or points."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, Ranges, offsets_from
from awkzarr._display.plots.canvas import Canvas, note_left_out
from awkzarr._display.plots.pairs import Pairs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More rows share one line with gaps in it, since matplotlib takes a millisecond for each line.
_MOST_LINES = 500
_MOST_IN_LEGEND = 10
_POINTS = {"linestyle": "none", "marker": "."}


def _lone_points(x: Array, y: Array) -> dict[str, Any]:
    """The style that marks the points with no neighbour, which a line would not show."""
    drawn = np.concatenate([[False], np.isfinite(x) & np.isfinite(y), [False]])
    lone = np.flatnonzero(drawn[1:-1] & ~drawn[:-2] & ~drawn[2:])
    return {"marker": ".", "markevery": lone.tolist()} if len(lone) else {}


def lines(
    pairs: Pairs, rows: Ranges, kind: str | None, canvas: Canvas, progress: Progress, *, log: bool
) -> "Axes":
    is_nested = any(one.is_nested for one in (pairs.x, pairs.y) if one)
    as_points = kind == "points" or (kind is None and not is_nested)
    style = canvas.style_for("plot", **(_POINTS if as_points else {}))
    array = pairs.view.array(rows, progress)

    def blocks() -> Iterator[tuple[Array, Array]]:
        x, y = pairs.of(array, rows.indices)
        yield x, y.values

    x_scale, y_scale = pairs.scales(pairs.limits_in(blocks))
    x, y = pairs.of(array, rows.indices)
    each_row = is_nested and rows.count <= _MOST_LINES
    bounds = offsets_from(y.counts).tolist() if each_row else [0, len(x)]
    ax = canvas.axes()
    for i, (start, stop) in enumerate(pairwise(bounds)):
        # A NaN lifts the pen between two lists.
        gaps = np.flatnonzero(y.opens[start:stop][1:]) + 1
        xs, ys = (np.insert(one[start:stop], gaps, np.nan) for one in (x, y.values))
        own = {} if "marker" in style else _lone_points(xs, ys)
        own |= {"label": f"row {rows.indices[i]}"} if each_row else {}
        own |= style | ({"label": "_nolegend_"} if i and "label" in style else {})
        ax.plot(x_scale.drawable(xs), y_scale.drawable(ys), **own)
    if log:
        ax.set_yscale("log")
    canvas.label(ax.xaxis, x_scale)
    canvas.label(ax.yaxis, y_scale)
    note_left_out(ax, "", is_empty=not (np.isfinite(x) & np.isfinite(y.values)).any())
    if each_row and 1 < rows.count <= _MOST_IN_LEGEND and not style.keys() & {"label", "color"}:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax
