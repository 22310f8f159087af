"""What `Dataset.explore` returns. Importing this needs anywidget."""

from collections.abc import Iterator
from typing import Any

import anywidget
import traitlets

from awkzarr._display import markup, values, wording
from awkzarr._display.columns import ColumnSummary
from awkzarr._display.overview import outline
from awkzarr._display.paging import Page
from awkzarr._errors import AwkzarrError, printable
from awkzarr._nodes.base import Path
from awkzarr._nodes.columns import Columns, resolve
from awkzarr._read.view import View

_FIRST_FIELDS = 12
_LARGEST_PAGE = 1_000


def _choices(column: ColumnSummary) -> Iterator[ColumnSummary]:
    """The columns that every row has, so none from inside a union."""
    for field in column.fields:
        yield field
        yield from _choices(field)


class Explorer(anywidget.AnyWidget):  # type: ignore[misc]
    """A table that pages through a dataset, reading only the rows and columns that it shows.

    Attributes
    ----------
    start, page_size
        The first row shown, and how many are. Setting either turns the page.
    """

    _esm = markup.static("explorer.js")
    _css = "".join(map(markup.static, ("base.css", "table.css", "explorer.css")))

    start = traitlets.CInt(0).tag(sync=True)
    page_size = traitlets.CInt(10, min=1, max=_LARGEST_PAGE).tag(sync=True)
    _about = traitlets.Dict().tag(sync=True)
    #: Places in the list of fields that `_about` holds.
    _picked = traitlets.List(traitlets.Int()).tag(sync=True)
    _shown = traitlets.Dict().tag(sync=True)

    def __init__(self, view: View, columns: Columns | None, start: int, page_size: int) -> None:
        if not 1 <= page_size <= _LARGEST_PAGE:
            raise ValueError(f"page_size must be from 1 to {_LARGEST_PAGE:,}, not {page_size}")
        overview = outline(view)
        choices = list(_choices(overview.root)) or [overview.root]
        paths = [choice.path for choice in choices]
        if columns is None:
            picked = [i for i, path in enumerate(paths) if len(path) <= 1][:_FIRST_FIELDS]
        else:
            places = {path: i for i, path in enumerate(paths)}
            wanted = resolve(view.top, columns, view.name)
            # A field inside a union is shown as that union.
            nearest = (
                next(places[path[:n]] for n in range(len(path), -1, -1) if path[:n] in places)
                for path in wanted
            )
            picked = list(dict.fromkeys(nearest))
        fields = [
            {
                "name": values.label(one.name) if one.path else "value",
                "type": printable(one.type + (f" [{one.units}]" if one.units else "")),
                "doc": printable(" ".join((one.doc or "").split())),
            }
            for one in choices
        ]
        about = {"title": wording.title(overview), "rows": overview.rows, "fields": fields}
        self._view, self._paths, self._turns = view, paths, 0
        self._page: Page | None = None
        super().__init__(_about=about, _picked=picked, start=start, page_size=page_size)
        self._turn()
        self.observe(self._turn, ["start", "page_size", "_picked"])
        self.on_msg(self._unfold)

    @property
    def columns(self) -> list[Path]:
        """The columns shown, in a form that `Dataset.read(columns=...)` takes."""
        return [self._paths[i] for i in self._picked]

    @property
    def array(self) -> Any:
        """The page shown, as an `ak.Array`; None if it could not be read."""
        return None if self._page is None else self._page.array

    @traitlets.validate("start")
    def _within_the_rows(self, proposal: Any) -> int:
        start, length = int(proposal["value"]), self._view.length
        return max(min(start + length if start < 0 else start, length - 1), 0)

    def _turn(self, _: Any = None) -> None:
        self._turns += 1
        shown = {"turn": self._turns, "start": self.start, "picked": list(self._picked)}
        stop = min(self.start + self.page_size, self._view.length)
        try:
            self._page = Page(self._view, self.columns, self.start, stop)
            self._shown = shown | {"rows": self._page.rows()}
        except (AwkzarrError, OSError) as error:
            # Raised here, it would go to a log that nobody has open.
            self._page = None
            problem = printable(f"{type(error).__name__}: {error}")
            self._shown = shown | {"rows": [], "error": problem}

    def _unfold(self, _: Any, request: dict[str, Any], buffers: Any) -> None:
        if self._page is not None and request.get("turn") == self._turns:
            self.send({"id": request["id"]} | self._page.inside(request["trail"], request["start"]))

    def __repr__(self) -> str:
        return f"<awkzarr.Explorer {self._about['title']}: it shows in a running notebook>"
