"""`Dataset.plot`: from its arguments to the picture that they ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.progress import Progress
from awkzarr._core.read.rows import RowSelection, chosen
from awkzarr._core.read.view import View
from awkzarr._display import axes, counting, distribution, tree_view, wording
from awkzarr._display.axes import Column, Quantity, Scale
from awkzarr._display.columns import ColumnSummary, record_fields
from awkzarr._display.distribution import MOST_BARS, Frequencies, Histogram
from awkzarr._display.overview import Overview, full_overview, outdated_rows, outline
from awkzarr._display.plot_canvas import LITERAL, Canvas, note_left_out
from awkzarr._display.plot_pairs import Pairs, density, lines
from awkzarr._display.tree_view import Branch

# JOINED: Draws a column's histogram, or a bar for each of its most common values.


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


# JOINED: Draws which fields take the bytes.


if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _shares(column: ColumnSummary, below: Sequence[Branch]) -> Iterator[tuple[str, int, int]]:
    """Each innermost column's stored and in-memory bytes, and what holds the columns together."""
    stored, memory = column.stored_bytes or 0, column.memory_bytes or 0
    for branch in below:
        yield from _shares(branch.column, () if branch.is_family else branch.children)
        stored -= branch.column.stored_bytes or 0
        memory -= branch.column.memory_bytes or 0
    if not below:
        yield column.name, stored, memory
    elif stored or memory:
        yield f"{column.name} ({'offsets' if column.lists else 'index'})".strip(), stored, memory


def sizes(overview: Overview, canvas: Canvas, *, log: bool) -> "Axes":
    root, style = overview.root, canvas.style_for("barh", height=0.75, label="stored")
    if root.stored_bytes is None:
        raise AwkzarrError(
            f"{overview.view.name}: the sizes of its fields are not known. Name a column to plot."
        )
    bars = sorted(_shares(root, tree_view.below(root)), key=lambda bar: -bar[1])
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
        # A bar for them would often dwarf all others.
        _, stored, memory = zip(*rest, strict=True)
        stored_size, memory_size = wording.size(sum(stored)), wording.size(sum(memory))
        others = wording.counted(len(rest), "other")
        notes.append(f"Not drawn: {others}, {stored_size} stored and {memory_size} in memory")
    if outdated := outdated_rows(overview.view):
        notes.append(f"With {wording.counted(outdated, 'deleted or replaced row')}")
    ax.set_xlabel("\n".join(notes), fontsize="small")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax


if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    # Before the reading, which may be long, and before the bar starts to count seconds.
    canvas.module("")
    how.check()
    rows = None if how.rows is None else chosen(view, how.rows)
    if how.y is None:
        return _one_column(view if rows is None else view.with_rows(rows), how, canvas)
    pairs = Pairs(view, how.x, how.y)
    if rows is not None:
        with Progress(how.progress, "Reading") as bar:
            return lines(pairs, rows, how.kind, canvas, bar, log=how.log)
    with Progress(how.progress, "Counting", " rows") as bar:
        return density(pairs, how.bins, how.limits, canvas, bar, log=how.log)


def _one_column(view: View, how: Request, canvas: Canvas) -> "Axes":
    if how.column is not None:
        view = axes.narrowed(view, axes.path_of(view, how.column))
    elif not how.lengths and record_fields(outline(view).root):
        return sizes(full_overview(view), canvas, log=how.log)
    column = Quantity(view)
    has_bars = not how.lengths and distribution.has_few_values(column)
    style = canvas.style_for("barh") if has_bars else canvas.style_for("stairs", fill=True)
    with Progress(how.progress, "Counting", " rows") as bar:
        found = counting.finish(
            distribution.of_lengths(column, how.axis, how.bins, how.limits, bar)
            if how.lengths
            else distribution.of_values(column, how.bins, how.limits, bar)
        )
    if isinstance(found, Frequencies):
        return bars(found, canvas, style, log=how.log)
    return stairs(found, canvas, style, log=how.log)
