"""What `Dataset.explore` returns, with its filter and histograms. Importing this needs anywidget.

The front end is in `static/explorer`, and `widget_pages.py` reads the rows that it shows.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import anywidget
import traitlets

from awkzarr._core.errors import AwkzarrError, FilterError, printable, require
from awkzarr._core.filter import Expr
from awkzarr._core.filter.checking import text_and_values
from awkzarr._core.layout.columns import Columns, resolve
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.traversal import walk
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.selecting import Filter
from awkzarr._core.read.view import View
from awkzarr._display import axes, histograms, markup, values, wording
from awkzarr._display.axes import LABEL_WIDTH, Variable
from awkzarr._display.histograms import Frequencies, Histogram, Steps
from awkzarr._display.summaries import holds_ndarrays, outline, record_fields
from awkzarr._display.widget_pages import Page

_FIRST_FIELDS = 12
_LARGEST_PAGE = 1_000
# Long work is split into steps of about this many seconds, and the front end asks for each step.
_SECONDS = 0.3
_MOST_SAVED_ROWS = 25
_SCRIPTS = ("elements", "kernel", "pager", "picker", "filter", "histogram", "table", "explorer")

# The first stretch of rows to be filtered has about this many bytes, and at most this many rows.
_FIRST_BYTES, _FIRST_ROWS = 32 << 20, 1 << 16
# The stretches of rows to be filtered double in length until one takes this long.
_STRETCH_SECONDS = 0.1


class Matches:
    """The rows that the widget's filter keeps, found one stretch of rows at a time.

    None or "" keeps every row. An expression that does not suit the view raises `FilterError`.
    """

    def __init__(self, view: View, where: str | Expr | None) -> None:
        if not isinstance(where, str | Expr | None):
            raise TypeError(
                f"the widget's filter must be an expression, not this {type(where).__name__}. "
                "Filter by a function with ds.select(where=...) first."
            )
        self.where = where if isinstance(where, Expr) else (where or "").strip()
        #: The filter as the text that the widget shows.
        self.text, self._view = text_and_values(self.where)[0], view
        self._filter = Filter(view, self.where) if self.where else None
        #: How many of the view's first rows have been tested, and which of those rows match.
        self.judged, self.rows = (
            (0, Ranges.between(0, 0)) if self._filter else (view.length, view.all)
        )
        self._stretch = 0
        # JupyterLab answers a widget in a thread of its own, while cells run.
        self._lock = threading.Lock()

    def edited(self, text: str) -> str | Expr:
        """Return the filter for newly typed text, which may use the values bound to this filter."""
        values = text_and_values(self.where)[1]
        return Expr(text, values) if values and text.strip() else text

    @property
    def done(self) -> bool:
        return self.judged == self._view.length

    def find(self, count: float = math.inf, seconds: float = math.inf) -> None:
        """Test more rows until `count` match in all, the rows end, or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        with self._lock:
            found, judged = [self.rows], self.judged
            count -= self.rows.count
            while self._filter and count > 0 and judged < self._view.length:
                began, stop = (
                    time.monotonic(),
                    min(judged + self._stretch_length(self._filter), self._view.length),
                )
                found.append(self._filter.passing(Ranges.between(judged, stop)))
                judged, count = stop, count - found[-1].count
                self._stretch *= 2 if time.monotonic() - began < _STRETCH_SECONDS else 1
                if time.monotonic() >= deadline:
                    break
            self.rows, self.judged = Ranges.joined(found), judged

    def _stretch_length(self, row_filter: Filter) -> int:
        if not self._stretch:
            first = Ranges.between(0, min(_FIRST_ROWS, self._view.length))
            read = row_filter.candidates(first)
            share = min(_FIRST_BYTES / self._view.nbytes(read), 1) if read.count else 1
            self._stretch = max(int(first.count * share), 1)
        return self._stretch

    def view(self) -> View:
        """Find all the matching rows, and return a view of only those."""
        self.find()
        return self._view.with_rows(self.rows) if self._filter else self._view


class _RowCounter(Progress):
    """A `Progress` that draws no bar, and only counts rows for the widget to show."""

    def __init__(self) -> None:
        super().__init__(False)
        self.done = 0

    def advance(self, amount: int) -> None:
        self.done += amount


class ColumnHistogram:
    """A column's histogram under the filter, counted in steps. Lists of records give lengths."""

    def __init__(self, matches: Matches, path: Path) -> None:
        self._counter = _RowCounter()
        self._steps = self._count(matches, path)

    def advance(self, seconds: float) -> dict[str, Any]:
        """Count for `seconds`. Return the finished chart, or else `{"read": rows so far}`."""
        deadline = time.monotonic() + seconds
        try:
            next(self._steps)
            while time.monotonic() < deadline:
                next(self._steps)
        except StopIteration as stop:
            return _chart(stop.value)
        return {"read": self._counter.done}

    def _count(self, matches: Matches, path: Path) -> Steps[Histogram | Frequencies]:
        while not matches.done:
            matches.find(seconds=0)
            yield
        column = Variable(axes.narrowed(matches.view(), path))
        if not column.is_numeric and record_fields(column.summary):
            if column.view.form.purelist_depth < 2:
                raise TypeError(f"{column.where} holds records. Pick one of its fields.")
            return (yield from histograms.of_lengths(column, 1, None, None, self._counter))
        return (yield from histograms.of_values(column, None, None, self._counter))


def _spans(found: Histogram) -> list[tuple[Any, Any]]:
    """Return the least and the greatest value that each bin could hold."""
    (origin, edges, limits), column = found.bins, found.variable
    if column is not None and not column.is_whole:
        return list(pairwise((edges + origin).tolist()))
    firsts = [math.ceil(edge) + origin for edge in edges[:-1].tolist()]
    lasts = [first - 1 for first in firsts[1:]] + [limits[1] if limits else firsts[-1]]
    value = int if column is None else column.value
    return [(value(first), value(last)) for first, last in zip(firsts, lasts, strict=True)]


def _chart(found: Histogram | Frequencies) -> dict[str, Any]:
    """Return a histogram as the plain data that histogram.js draws."""
    if isinstance(found, Frequencies):
        bars = [(markup.cut(text, LABEL_WIDTH), count) for text, count in found.bars]
        return {"label": found.label, "left_out": found.left_out, "bars": bars, "named": True}
    spans, counts, limits = _spans(found), found.counts.tolist(), found.bins.limits
    if len(spans) > 1 and limits and limits[0] == limits[1]:
        # If all values are equal, show one bar: the other bins would name values that do not occur.
        spans, counts = [limits], [sum(counts)]
    kinds = found.variable.logical if found.variable else ()
    texts = (wording.span(low, high, kinds) for low, high in spans)
    return {
        # Each bar is named by its actual values, so the label omits the origin (see `axes.py`).
        "label": found.variable.label() if found.variable else found.scale.label,
        "left_out": found.left_out,
        "bars": list(zip(texts, counts, strict=True)),
        "ends": wording.ends(spans[0][0], spans[-1][1], kinds),
    }


def _first_picks(view: View, paths: list[Path], columns: Columns | None) -> list[int]:
    if columns is None:
        return [i for i, path in enumerate(paths) if len(path) <= 1][:_FIRST_FIELDS]
    places = {path: i for i, path in enumerate(paths)}
    # A field inside a union is shown as that union.
    nearest = (
        next(places[path[:n]] for n in range(len(path), -1, -1) if path[:n] in places)
        for path in resolve(view.top, columns, view.name)
    )
    return list(dict.fromkeys(nearest))


class Explorer(anywidget.AnyWidget):  # type: ignore[misc]
    """A table that pages through a dataset, reading only the rows and columns that it shows.

    Attributes
    ----------
    start, page_size
        How many of the matching rows come before the page, and how many are on the page. Setting
        either turns the page.
    """

    _esm = "\n".join(markup.static(f"explorer/{name}.js") for name in _SCRIPTS)
    _css = "".join(map(markup.static, ("base.css", "table.css", "explorer/explorer.css")))

    start = traitlets.CInt(0).tag(sync=True)
    page_size = traitlets.CInt(10, min=1, max=_LARGEST_PAGE).tag(sync=True)
    _about = traitlets.Dict().tag(sync=True)
    #: The indexes of the fields shown, in the list `_about["fields"]`.
    _picked = traitlets.List(traitlets.Int()).tag(sync=True)
    #: The filter, and how far the search for its matches has come.
    _found = traitlets.Dict().tag(sync=True)
    _shown = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        view: View,
        dataset_of: Callable[[View], Any],
        columns: Columns | None,
        where: str | Expr | None,
        start: int,
        page_size: int,
    ) -> None:
        if not 1 <= page_size <= _LARGEST_PAGE:
            raise ValueError(f"page_size must be from 1 to {_LARGEST_PAGE:,}, not {page_size}")
        overview = outline(view)
        # Fields inside a union are not offered, since not every row has them.
        choices = list(walk(overview.root, lambda one: one.fields))[1:]
        if not choices or holds_ndarrays(overview.root):
            choices.insert(0, overview.root)
        paths = [choice.path for choice in choices]
        fields = [
            {
                "name": values.label(one.name) if one.path else "value",
                "type": printable(wording.with_units(one.type, one)),
                "doc": printable(" ".join((one.doc or "").split())),
            }
            for one in choices
        ]
        about = {"title": wording.title(overview), "rows": overview.rows, "fields": fields}
        self._view, self._dataset_of, self._paths, self._turns = view, dataset_of, paths, 0
        self._matches = Matches(view, where)
        self._page: Page | None = None
        self._histograms: dict[str, ColumnHistogram] = {}
        # JupyterLab answers a widget in a thread of its own, while cells run.
        self._lock = threading.RLock()
        self._about = about | {"saved": f"akz-saved-{secrets.token_hex(8)}"}
        is_one_value = columns is None and not paths[0]
        self._picked = [0] if is_one_value else _first_picks(view, paths, columns)
        self.page_size, self.start = page_size, start
        # Read the first page before the widget opens, so that the opening message holds that page.
        self._turn()
        super().__init__()
        self.observe(self._turn, ["start", "page_size", "_picked"])
        self.on_msg(self._answer)

    @property
    def columns(self) -> list[Path]:
        """The columns shown, in a form that `ds[...]` and `Dataset.read(columns=...)` take."""
        return [self._paths[i] for i in self._picked]

    @property
    def array(self) -> Any:
        """The page shown, as an `ak.Array`; None if it could not be read."""
        with self._lock:
            if self._page is not None and self._is_filling:
                self._matches.find(self.start + self.page_size)
                self._turn()
            return None if self._page is None else self._page.array

    @property
    def where(self) -> str | Expr:
        """The filter expression. None or "" clears the filter; a wrong one raises `FilterError`."""
        return self._matches.where

    @where.setter
    def where(self, where: str | Expr | None) -> None:
        matches = Matches(self._view, where)
        matches.find(self.page_size, 0)
        with self._lock, self.hold_sync():
            self._matches, self._histograms, was_first = matches, {}, not self.start
            self.start = 0
            if was_first:
                self._turn()

    @property
    def selection(self) -> Any:
        """A Dataset of all the rows that the filter keeps, with all their columns."""
        return self._dataset_of(self._matches.view())

    @traitlets.validate("start")
    def _within_the_rows(self, proposal: Any) -> int:
        if not (start := int(proposal["value"])):
            return 0
        self._matches.find(self._view.length if start < 0 else start + 1)
        length = self._matches.rows.count
        return max(min(start + length if start < 0 else start, length - 1), 0)

    @property
    def _is_filling(self) -> bool:
        """Whether the page is short, and matches for it may remain to be found or shown."""
        count, matches = len(self._shown["rows"]), self._matches
        return count < self.page_size and (
            not matches.done or self.start + count < matches.rows.count
        )

    def _turn(self, _: Any = None) -> None:
        """Read the page that `start`, `page_size` and `_picked` ask for, and show it."""
        with self._lock, self.hold_sync():
            self._turns += 1
            start, stop = self.start, self.start + self.page_size
            shown: dict[str, Any] = {"turn": self._turns, "start": start, "size": self.page_size}
            shown["picked"] = list(self._picked)
            try:
                self._matches.find(stop, _SECONDS)
                self._page = page = Page(
                    self._view, self.columns, self._matches.rows.cut(start, stop)
                )
                self._shown = shown | {
                    "rows": page.rows(),
                    "numbers": page.numbers.indices.tolist(),
                }
            except (AwkzarrError, OSError) as error:
                # Show the error in the widget: if raised, it would go to a log that nobody reads.
                self._page = None
                self._shown = shown | {"rows": [], "numbers": [], "error": self._problem(error)}
            self._report()

    def _report(self) -> None:
        found = self._matches
        self._found = {"where": found.text, "count": found.rows.count, "judged": found.judged}

    def _problem(self, error: Exception) -> str:
        text = str(error).removeprefix(f"{self._view.name}: ")
        if not isinstance(error, FilterError | TypeError):
            text = f"{type(error).__name__}: {text}"
        return "\n".join(map(printable, text.split("\n")))

    def _answer(self, _: Any, request: dict[str, Any], buffers: Any) -> None:
        """Answer a request even if the work fails, since the front end waits for an answer."""
        try:
            with self._lock:
                answer = self._work_on(request)
        except Exception as error:
            answer = {"error": self._problem(error)}
        self.send({"id": request["id"]} | answer)

    def _work_on(self, request: dict[str, Any]) -> dict[str, Any]:
        match request:
            case {"ask": "filter", "where": where}:
                self.where = self._matches.edited(where) if isinstance(where, str) else where
            case {"ask": "count"}:
                self._matches.find(seconds=_SECONDS)
                if self._page is not None and self._is_filling:
                    self._turn()
                self._report()
            case {"ask": "histogram", "field": field, "view": view, "first": first}:
                # A notebook can show the widget several times. `view` identifies one such copy, and
                # each copy has its own histogram.
                job = self._histograms.pop(view, None)
                if first or job is None:
                    job = ColumnHistogram(self._matches, self._paths[field])
                if "read" in (answer := job.advance(_SECONDS)):
                    self._histograms[view] = job
                return answer
            case {"ask": "inside", "turn": turn, "trail": trail, "start": start}:
                if self._page is None or turn != self._turns:
                    return {"error": "The page has turned."}
                return self._page.inside(trail, start)
        return {}

    def _ipython_display_(self) -> None:
        """Show the widget, after a plain table that stands in for it when there is no kernel."""
        display = require("IPython.display", "widget", "Dataset.explore").display
        display(_saved_table(self._about, self._found, self._shown), raw=True)
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)

    def __repr__(self) -> str:
        return f"<awkzarr.Explorer {self._about['title']}: it shows in a running notebook>"


def _saved_table(
    about: dict[str, Any], found: dict[str, Any], shown: dict[str, Any]
) -> dict[str, str]:
    """Return a page's first rows as text and HTML that a notebook can show without a kernel."""
    names = ["", *(about["fields"][i]["name"] for i in shown["picked"])]
    numbered = zip(shown["numbers"][:_MOST_SAVED_ROWS], shown["rows"], strict=False)
    rows = [[f"{number:,}", *(cell["text"] for cell in row)] for number, row in numbered]
    facts = [f"{len(rows):,} of {wording.counted(about['rows'], 'row')}"]
    facts += [f"where {found['where']}"] * bool(found["where"])
    table = markup.html_table(
        markup.cells("th", names),
        [f"<th>{number}</th>{markup.cells('td', row)}" for number, *row in rows],
        markup.heading("awkzarr.Explorer", about["title"], facts),
        markup.note(shown.get("error"), failed=True)
        + markup.note("These rows were saved with the notebook. Run the cell again to explore."),
        ["saved"],
    )
    return {
        "text/plain": "\n".join(markup.text_table([names, *rows])),
        "text/html": f'<div class="{about["saved"]}">{table}</div>',
    }
