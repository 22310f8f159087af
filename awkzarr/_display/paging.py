"""One page of rows, and what lies inside its values, as plain data for the widget."""

from collections.abc import Sequence
from typing import Any

from awkzarr._display import values
from awkzarr._display.values import Value
from awkzarr._nodes.base import Path
from awkzarr._ranges import Ranges
from awkzarr._read.view import View

_CELL_WIDTH = 40
_PAGE_WIDTH = 160
_UNFOLDED_ITEMS = 25
_MOST_TABLE_FIELDS = 30
_LONGEST_TEXT = 20_000


def _cell(value: Value, most: int) -> dict[str, Any]:
    text, whole = values.brief(value, most)
    cell: dict[str, Any] = {"text": text}
    if value is None:
        cell["kind"] = "none"
    elif values.is_number(value):
        cell |= {"kind": "number", "tip": str(value)}
    elif values.size(value):
        cell |= {"folded": not whole, "tip": values.extent(value)}
    else:
        cell["folded"] = not whole
    return cell


class Page:
    """Some rows of some columns. Making it reads them, and nothing else is read afterwards."""

    def __init__(self, view: View, paths: Sequence[Path], start: int, stop: int) -> None:
        rows = Ranges.between(start, stop)
        self.array = (view if () in paths else view.keeping(paths)).array(rows)
        self._columns = []
        for path in paths:
            layout = self.array.layout
            for name in path:
                layout = layout[name]
            self._columns.append(layout)

    def rows(self) -> list[list[dict[str, Any]]]:
        most = max(_CELL_WIDTH, _PAGE_WIDTH // max(len(self._columns), 2))
        return [[_cell(one[i], most) for one in self._columns] for i in range(len(self.array))]

    def inside(self, trail: Sequence[int], start: int) -> dict[str, Any]:
        """Some items of the value that a column's number, a row and further positions lead to."""
        value = self._columns[trail[0]]
        for i in trail[1:]:
            value = values.child(value, i)
        if values.is_text(value):
            return {"text": values.brief(value, _LONGEST_TEXT)[0]}
        names = values.field_names(value) if values.is_list(value) else []
        names = names if len(names) <= _MOST_TABLE_FIELDS else []
        entries = list(values.entries(value, start, start + _UNFOLDED_ITEMS))
        rows = [values.cells(item, len(names)) if names else [item] for _, item in entries]
        return {
            "names": list(map(values.label, names)),
            "labels": [values.label(label) for label, _ in entries],
            "rows": [[_cell(item, _CELL_WIDTH) for item in row] for row in rows],
            "total": values.size(value),
        }
