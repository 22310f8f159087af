"""What `Dataset.explore` returns. Importing this needs anywidget."""

import secrets
import threading
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from awkzarr._core.errors import AwkzarrError, FilterError, printable, require
from awkzarr._core.filter import Expr
from awkzarr._core.layout.columns import Columns, resolve
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.traversal import walk
from awkzarr._core.read.view import View
from awkzarr._display import markup, values, wording
from awkzarr._display.columns import holds_ndarrays
from awkzarr._display.overview import outline
from awkzarr._display.widget_filter import ColumnHistogram, Matches
from awkzarr._display.widget_pages import Page

_FIRST_FIELDS = 12
_LARGEST_PAGE = 1_000
# Long work is done in turns of about this length, each of which the front end asks for.
_SECONDS = 0.3
_MOST_SAVED_ROWS = 25
_SCRIPTS = ("elements", "kernel", "pager", "picker", "filter", "histogram", "table", "explorer")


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
        How many of the matching rows come before the page, and how many are on it. Setting either
        turns the page.
    """

    _esm = "\n".join(markup.static(f"explorer/{name}.js") for name in _SCRIPTS)
    _css = "".join(map(markup.static, ("base.css", "table.css", "explorer/explorer.css")))

    start = traitlets.CInt(0).tag(sync=True)
    page_size = traitlets.CInt(10, min=1, max=_LARGEST_PAGE).tag(sync=True)
    _about = traitlets.Dict().tag(sync=True)
    #: Places in the list of fields that `_about` holds.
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
        # Before the widget opens, so that its opening message holds the first page.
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
        """The filter expression. None or "" clears it, and a wrong one raises `FilterError`."""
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
        """Whether the page may have rows that it does not show yet."""
        count, matches = len(self._shown["rows"]), self._matches
        return count < self.page_size and (
            not matches.done or self.start + count < matches.rows.count
        )

    def _turn(self, _: Any = None) -> None:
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
                # Raised here, it would go to a log that nobody has open.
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
        """Every request gets an answer, since the front end shows that it waits for one."""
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
                # Each view of the widget in the notebook can have one open.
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
        """The widget, after a plain table that takes its place in a notebook without a kernel."""
        display = require("IPython.display", "widget", "Dataset.explore").display
        display(_saved(self._about, self._found, self._shown), raw=True)
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)

    def __repr__(self) -> str:
        return f"<awkzarr.Explorer {self._about['title']}: it shows in a running notebook>"


def _saved(about: dict[str, Any], found: dict[str, Any], shown: dict[str, Any]) -> dict[str, str]:
    """The first rows of a page as text and as HTML. The widget hides them once it runs."""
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
