"""`Dataset.plot`: checking its arguments, and drawing the picture that they ask for.

`Canvas` also serves `Dataset.imshow`. The numbers come from `histograms.py` and `plot_pairs.py`.
"""

import difflib
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from awkzarr._core.errors import AwkzarrError, printable, require
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, Ranges, offsets_from
from awkzarr._core.read.selecting import RowSelection, chosen
from awkzarr._core.read.view import View
from awkzarr._display import axes, histograms, markup, tree_view, wording
from awkzarr._display.axes import CALENDAR, LABEL_WIDTH, Column, Scale, Variable
from awkzarr._display.histograms import MOST_BARS, Frequencies, Histogram
from awkzarr._display.plot_pairs import Pairs, binnings_of, bins_of, blocks_of
from awkzarr._display.summaries import (
    ColumnSummary,
    Overview,
    full_overview,
    outdated_rows,
    outline,
    record_fields,
)
from awkzarr._display.tree_view import Branch

if TYPE_CHECKING:
    from matplotlib.axes import Axes


#: Keywords that keep matplotlib from reading a user's text as mathtext or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

# For each method of Axes: the module and class of what it draws, and further keywords that it takes
# though its signature does not list them.
_ARTISTS = {
    "stairs": ("patches", "StepPatch", ()),
    "barh": (
        "patches",
        "Rectangle",
        ("tick_label", "xerr", "yerr", "ecolor", "capsize", "error_kw"),
    ),
    "plot": ("lines", "Line2D", ()),
    "pcolormesh": ("collections", "QuadMesh", ()),
    "imshow": ("image", "AxesImage", ()),
}
# The parameters of those Axes methods that take the data, which users must not pass as style.
_TAKEN = {"self", "args", "kwargs", "data", "values", "edges", "y", "width", "X"}
_OWN = {
    "plot": ("column", "x", "y", "rows", "kind", "lengths", "axis", "bins", "range", "log", "ax"),
    "imshow": ("index", "column", "ax"),
}

_COUNT = Scale("count", whole=True)

# More rows than this are drawn as one line with gaps: matplotlib takes a millisecond per line.
_MOST_LINES = 500
_MOST_IN_LEGEND = 10
_POINTS = {"linestyle": "none", "marker": "."}


@dataclass(frozen=True)
class Canvas:
    """Where and how to draw: the user's Axes, if any, and the user's keywords for matplotlib."""

    #: The method of Dataset that was called.
    caller: str
    ax: "Axes | None"
    style: dict[str, Any]

    def module(self, name: str) -> Any:
        return require(f"matplotlib{name and '.'}{name}", "plot", f"Dataset.{self.caller}")

    def style_for(self, method: str, **defaults: Any) -> dict[str, Any]:
        """Check and return the keywords for a method of Axes. Call this before any slow reading."""
        module, name, unannounced = _ARTISTS[method]
        artist, axes = getattr(self.module(module), name), self.module("axes").Axes
        if self.ax is not None and not isinstance(self.ax, axes):
            raise TypeError(f"ax must be one matplotlib Axes, not this {type(self.ax).__name__}")
        known = [one.removeprefix("set_") for one in dir(artist) if one.startswith("set_")]
        known += [*unannounced, *inspect.signature(getattr(axes, method)).parameters]
        for key in self.style:
            if key in _TAKEN:
                raise TypeError(
                    f"Dataset.{self.caller} has no argument {key}=. It takes that from the dataset."
                )
            if key not in known:
                near = difflib.get_close_matches(key, [*_OWN[self.caller], *known], 1, 0.7)
                advice = f"Did you mean {near[0]}=?" if near else ""
                advice = "Filter with ds.select(where=...) first." if key == "where" else advice
                raise TypeError(
                    f"Dataset.{self.caller} has no argument {printable(key)}=, and neither has "
                    f"Axes.{method}, which draws this picture. {advice}".strip()
                )
        given: dict[str, Any] = self.module("cbook").normalize_kwargs(self.style, artist)
        return defaults | given

    def axes(self, height: float = 3.6) -> "Axes":
        if self.ax is not None:
            return self.ax
        ax: Axes = self.module("pyplot").subplots(figsize=(6.4, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    def bar_axes(self, labels: Sequence[str], *, log: bool) -> "Axes":
        ax = self.axes(1.2 + 0.24 * len(labels))
        shown = [markup.cut(label, LABEL_WIDTH) for label in labels]
        ax.set_yticks(range(len(labels)), shown, **LITERAL)
        ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
        ax.tick_params(axis="y", length=0)
        ax.margins(x=0.12)
        if log:
            ax.set_xscale("log")
        return ax

    def label(self, axis: Any, scale: Scale) -> None:
        """Set the label of `ax.xaxis` or `ax.yaxis`, and give it ticks that suit its values."""
        axis.set_label_text(scale.label, **LITERAL)
        locator = axis.get_major_locator()
        if scale.time_dtype is not None:
            dates = self.module("dates")
            if scale.zone:
                axis.set_major_locator(locator := dates.AutoDateLocator(scale.zone))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, scale.zone))
            # Keep the axis within matplotlib's calendar, which a margin after 9999-12-31 would
            # leave. With a time zone, stay a day inside each end, as the zone shifts the dates.
            shown = axis.get_view_interval()
            inside = shown.clip(*dates.date2num(CALENDAR) + np.array([1, -1]) * bool(scale.zone))
            if (inside != shown).any():
                axis.axes.set(**{f"{axis.axis_name}lim": inside})
        elif scale.whole and isinstance(locator, self.module("ticker").MaxNLocator):
            locator.set_params(integer=True, min_n_ticks=1)

    def colorbar(self, ax: "Axes", drawn: Any, text: str, *, whole: bool = False) -> None:
        bar = ax.figure.colorbar(drawn, ax=ax)
        self.label(bar.ax.yaxis, Scale(text, whole))


def _note_left_out(ax: "Axes", text: str, *, is_empty: bool) -> None:
    """Note above the picture what was not drawn, or that there was nothing to draw."""
    if text or is_empty:
        note = f"Not drawn: {text}" if text else "No values to draw"
        ax.set_title(note, loc="right", fontsize="small", **LITERAL)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `Dataset.plot`."""

    column: Column | None
    x: Column | int | None
    y: Column | int | None
    rows: RowSelection
    kind: str | None
    lengths: bool
    axis: int
    bins: Any
    limits: Any
    log: bool
    progress: bool | None

    def check(self) -> None:
        draws_rows = self.y is not None and self.rows is not None
        if self.x is not None and self.y is None:
            raise TypeError(
                "x= needs y=. For a histogram of one column, pass it without a keyword."
            )
        if self.y is not None and (self.column is not None or self.lengths or self.axis != 1):
            raise TypeError("column, lengths= and axis= are for a histogram, and do not go with y=")
        if self.kind not in (None, "lines", "points"):
            raise ValueError(f'kind must be "lines" or "points", not {self.kind!r}')
        if self.kind is not None and not draws_rows:
            raise TypeError("kind= needs y= and rows=. For all rows, pass rows=slice(None).")
        if draws_rows and (self.bins is not None or self.limits is not None):
            raise TypeError(
                "bins= and range= are for histograms, and y= with rows= draws the rows themselves. "
                "For a 2-D histogram of some rows, plot ds.select(rows=...)."
            )


def plot(view: View, how: Request, canvas: Canvas) -> "Axes":
    # Import matplotlib first: if it is missing, fail before any reading or progress bar starts.
    canvas.module("")
    how.check()
    rows = None if how.rows is None else chosen(view, how.rows)
    if how.y is None:
        return _one_column(view if rows is None else view.with_rows(rows), how, canvas)
    pairs = Pairs(view, how.x, how.y)
    if rows is not None:
        with Progress(how.progress, "Reading") as bar:
            return _draw_lines(pairs, rows, how.kind, canvas, bar, log=how.log)
    with Progress(how.progress, "Counting", " rows") as bar:
        return _draw_density(pairs, how.bins, how.limits, canvas, bar, log=how.log)


def _one_column(view: View, how: Request, canvas: Canvas) -> "Axes":
    if how.column is not None:
        view = axes.narrowed(view, axes.path_of(view, how.column))
    elif not how.lengths and record_fields(outline(view).root):
        return _draw_sizes(full_overview(view), canvas, log=how.log)
    column = Variable(view)
    has_bars = not how.lengths and histograms.has_few_values(column)
    style = canvas.style_for("barh") if has_bars else canvas.style_for("stairs", fill=True)
    with Progress(how.progress, "Counting", " rows") as bar:
        found = histograms.finish(
            histograms.of_lengths(column, how.axis, how.bins, how.limits, bar)
            if how.lengths
            else histograms.of_values(column, how.bins, how.limits, bar)
        )
    if isinstance(found, Frequencies):
        return _draw_bars(found, canvas, style, log=how.log)
    return _draw_stairs(found, canvas, style, log=how.log)


def _draw_stairs(found: Histogram, canvas: Canvas, style: dict[str, Any], *, log: bool) -> "Axes":
    ax = canvas.axes()
    ax.stairs(found.counts, found.scale.edges(found.bins.edges), **style)
    upright = style.get("orientation") != "horizontal"
    if not found.counts.any():
        # If all counts are zero, matplotlib would centre the axis on zero.
        ax.update_datalim([(1, 1)], updatex=not upright, updatey=upright)
        ax.autoscale_view()
    if log:
        (ax.set_yscale if upright else ax.set_xscale)("log")
    canvas.label(ax.xaxis if upright else ax.yaxis, found.scale)
    canvas.label(ax.yaxis if upright else ax.xaxis, _COUNT)
    _note_left_out(ax, found.left_out, is_empty=not found.counts.any())
    return ax


def _draw_bars(found: Frequencies, canvas: Canvas, style: dict[str, Any], *, log: bool) -> "Axes":
    ax = canvas.bar_axes([text for text, _ in found.bars], log=log)
    counts = [count for _, count in found.bars]
    drawn = ax.barh(range(len(counts)), counts, **style)
    ax.bar_label(drawn, [f"{count:,}" for count in counts], padding=3, fontsize="small")
    canvas.label(ax.xaxis, _COUNT)
    ax.set_ylabel(found.label, **LITERAL)
    _note_left_out(ax, found.left_out, is_empty=not counts)
    return ax


def _size_bars(column: ColumnSummary, below: Sequence[Branch]) -> Iterator[tuple[str, int, int]]:
    """Yield a label, stored bytes and bytes in memory per innermost column, and for offsets."""
    stored, memory = column.stored_bytes or 0, column.memory_bytes or 0
    for branch in below:
        yield from _size_bars(branch.column, () if branch.is_family else branch.children)
        stored -= branch.column.stored_bytes or 0
        memory -= branch.column.memory_bytes or 0
    if not below:
        yield column.name, stored, memory
    elif stored or memory:
        yield f"{column.name} ({'offsets' if column.lists else 'index'})".strip(), stored, memory


def _draw_sizes(overview: Overview, canvas: Canvas, *, log: bool) -> "Axes":
    """Draw a bar for each of the fields that take the most stored bytes."""
    root, style = overview.root, canvas.style_for("barh", height=0.75, label="stored")
    if root.stored_bytes is None:
        raise AwkzarrError(
            f"{overview.view.name}: the sizes of its fields are not known. Name a column to plot."
        )
    bars = sorted(_size_bars(root, tree_view.branches_below(root)), key=lambda bar: -bar[1])
    labels, stored, memory = zip(*bars[:MOST_BARS], strict=True)
    ax, places = canvas.bar_axes(labels, log=log), range(len(labels))
    ax.barh(places, memory, 0.75, color="#88888844", label="in memory")
    drawn = ax.barh(places, stored, **style)
    ax.bar_label(drawn, list(map(wording.size, stored)), padding=3, fontsize="small")
    ax.xaxis.set_major_formatter(lambda nbytes, _: wording.size(nbytes).replace(".0 ", " "))
    if not log:
        ax.locator_params(axis="x", nbins=6)
    notes = []
    if rest := bars[MOST_BARS:]:
        # The smaller fields get a note, since one bar for all of them would often dwarf the rest.
        _, stored, memory = zip(*rest, strict=True)
        stored_size, memory_size = wording.size(sum(stored)), wording.size(sum(memory))
        others = wording.counted(len(rest), "other")
        notes.append(f"Not drawn: {others}, {stored_size} stored and {memory_size} in memory")
    if outdated := outdated_rows(overview.view):
        notes.append(f"With {wording.counted(outdated, 'deleted or replaced row')}")
    ax.set_xlabel("\n".join(notes), fontsize="small")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax


def _lone_points(x: Array, y: Array) -> dict[str, Any]:
    """Return a style that marks the points without a neighbour, which a line would not show."""
    drawn = np.concatenate([[False], np.isfinite(x) & np.isfinite(y), [False]])
    lone = np.flatnonzero(drawn[1:-1] & ~drawn[:-2] & ~drawn[2:])
    return {"marker": ".", "markevery": lone.tolist()} if len(lone) else {}


def _draw_lines(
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
        # A NaN makes matplotlib leave a gap in the line between two lists.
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
    _note_left_out(ax, "", is_empty=not (np.isfinite(x) & np.isfinite(y.values)).any())
    if each_row and 1 < rows.count <= _MOST_IN_LEGEND and not style.keys() & {"label", "color"}:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def _draw_density(
    pairs: Pairs, bins: Any, limits: Any, canvas: Canvas, progress: Progress, *, log: bool
) -> "Axes":
    """Draw a 2-D histogram of all rows, counted one stretch of rows at a time."""
    style, binnings = canvas.style_for("pcolormesh"), binnings_of(pairs, bins, limits)
    x_bins, y_bins = bins_of(pairs, binnings, progress)
    x_edges, y_edges = x_bins.edges, y_bins.edges
    counts, total, drawn = np.zeros((len(x_edges) - 1, len(y_edges) - 1), np.int64), 0, 0
    for x, y in blocks_of(pairs, progress):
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
    _note_left_out(ax, left_out, is_empty=not counts.any())
    return ax
