"""One page of rows, and what lies inside its values, as plain data for the widget."""

from collections.abc import Sequence
from typing import Any

import awkward as ak

from awkzarr._caching import cached_property
from awkzarr._display import values
from awkzarr._display.values import Value
from awkzarr._nodes.base import Path
from awkzarr._nodes.cutting import FEWEST_PREVIEW_BYTES
from awkzarr._ranges import Ranges
from awkzarr._read.inside import read_cut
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
    """Some rows of some columns. It reads the first items of long lists, and more on demand."""

    def __init__(self, view: View, paths: Sequence[Path], start: int, stop: int) -> None:
        self._view = view if () in paths else view.keeping(paths)
        self._paths, self._rows = paths, Ranges.between(start, stop)
        piece = read_cut(self._view, self._rows, [], preview=True)
        self._columns = [values.rows_of(piece, self._projection(path)) for path in paths]

    def _projection(self, path: Path) -> values.Projection:
        return values.Projection(self._view.prefix + path, None if path else self._view.order)

    @cached_property
    def array(self) -> ak.Array:
        return self._view.array(self._rows)

    def rows(self) -> list[list[dict[str, Any]]]:
        most = max(_CELL_WIDTH, _PAGE_WIDTH // max(len(self._columns), 2))
        rows = range(self._rows.count)
        return [[_cell(values.child(one, i), most) for one in self._columns] for i in rows]

    def _read(self, trail: Sequence[int], cuts: Sequence[slice]) -> Value:
        """The value at a trail, given a slice for each list on the way and perhaps for itself."""
        path, row = self._paths[trail[0]], self._rows.cut(trail[1], trail[1] + 1)
        view = self._view.keeping([path]) if path else self._view
        piece = read_cut(view, row, cuts, preview=True)
        value = values.child(values.rows_of(piece, self._projection(path)), 0)
        for i in trail[2:]:
            value = values.child(value, 0 if values.is_list(value) else i)
        return value

    def inside(self, trail: Sequence[int], start: int) -> dict[str, Any]:
        """Some items of the value that a column's number, a row and further positions lead to."""
        value, cuts = values.child(self._columns[trail[0]], trail[1]), []
        for depth, i in enumerate(trail[2:], 3):
            cuts += [slice(i, i + 1)] * values.is_list(value)
            is_read = i < values.loaded(value)
            value = values.child(value, i) if is_read else self._read(trail[:depth], cuts)
        total, stop, skipped = values.size(value), start + _UNFOLDED_ITEMS, 0
        if values.is_text(value) and len(value.data) >= FEWEST_PREVIEW_BYTES:
            value = self._read(trail, [*cuts, slice(4 * _LONGEST_TEXT + 4)])
        elif values.loaded(value) < min(stop, total):
            value, skipped = self._read(trail, [*cuts, slice(start, stop)]), start
        if values.is_text(value):
            return {"text": values.brief(value, _LONGEST_TEXT)[0]}
        names = values.field_names(value) if values.is_list(value) else []
        names = names if len(names) <= _MOST_TABLE_FIELDS else []
        entries = list(values.entries(value, start - skipped, stop - skipped))
        if skipped:
            entries = [(str(start + i), item) for i, (_, item) in enumerate(entries)]
        rows = [values.cells(item, len(names)) if names else [item] for _, item in entries]
        return {
            "names": list(map(values.label, names)),
            "labels": [values.label(label) for label, _ in entries],
            "rows": [[_cell(item, _CELL_WIDTH) for item in row] for row in rows],
            "total": total,
        }
