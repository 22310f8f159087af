"""`Dataset.plot`: from its arguments to the picture that they ask for."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from awkzarr._core.progress import Progress
from awkzarr._core.read.rows import RowSelection, chosen
from awkzarr._core.read.view import View
from awkzarr._display import counting, distribution, quantity
from awkzarr._display.distribution import Frequencies
from awkzarr._display.overview import full_overview, outline
from awkzarr._display.plots import histograms
from awkzarr._display.plots.canvas import Canvas
from awkzarr._display.plots.density import density
from awkzarr._display.plots.lines import lines
from awkzarr._display.plots.pairs import Pairs
from awkzarr._display.plots.sizes import sizes
from awkzarr._display.quantity import Column, Quantity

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
        view = quantity.narrowed(view, quantity.path_of(view, how.column))
    elif not how.lengths and any(one.fields for one in quantity.ends(outline(view).root)):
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
        return histograms.bars(found, canvas, style, log=how.log)
    return histograms.stairs(found, canvas, style, log=how.log)
