"""What `Dataset.head` returns: the first rows, as text and as HTML."""

import operator
from collections.abc import Iterator
from typing import Any

from awkzarr._core.errors import text_width
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.indexing import read_cut
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property
from awkzarr._display import markup, values, wording
from awkzarr._display.values import Value

_MOST_FIELDS = 40
_NAME_WIDTH = 32
# A terminal gets a block of lines per row if a table would need cells narrower than this.
_NARROWEST_CELL = 48
_ITEM_LINES = 4
_CELL_WIDTH = 44
_UNFOLDED_ITEMS = 20
# How many nested values the HTML can unfold in all cells together, and at least in each cell.
_UNFOLDED_VALUES, _FEWEST_UNFOLDED = 1_500, 8


class Head:
    """The first rows of a dataset, to look at. Long lists are cut, and numbers rounded.

    Attributes
    ----------
    array
        The rows, whole, as an `ak.Array`. They are read when `array` is first used.
    """

    def __init__(self, view: View, n: int) -> None:
        if (n := operator.index(n)) < 0:
            raise ValueError(f"n must not be negative, and is {n}")
        self._total = view.length
        self._view, self._chosen = view, Ranges.between(0, min(n, self._total))
        piece = read_cut(view, self._chosen, [], preview=True)
        self._rows = values.rows_of(piece, values.Projection(view.prefix, view.order))

    @cached_property
    def array(self) -> Any:
        return self._view.array(self._chosen)

    def _grid(self) -> tuple[list[str], list[list[Value]]]:
        """Return the shown fields' names and each row's cells. A row without fields is one cell."""
        names = values.field_names(self._rows)[:_MOST_FIELDS]
        rows = (row for _, row in values.entries(self._rows, 0, self._rows.length))
        return names, [values.cells(row, len(names)) if names else [row] for row in rows]

    def _footer(self) -> str:
        text = f"{self._rows.length:,} of {wording.counted(self._total, 'row')}"
        if (count := len(values.field_names(self._rows))) > _MOST_FIELDS:
            text += f"; {_MOST_FIELDS} of {count:,} fields. Select columns to see others."
        return text

    def __repr__(self) -> str:
        (names, rows), most = self._grid(), markup.terminal_width()
        lines = (_table(names, rows, most) or list(_blocks(names, rows, most))) if rows else []
        return "\n".join([*lines, f"({self._footer()})"])

    def _repr_html_(self) -> str:
        names, rows = self._grid()
        count = len(names) or 1
        budget = max(_UNFOLDED_VALUES // max(len(rows) * count, 1), _FEWEST_UNFOLDED)
        most = _CELL_WIDTH * (2 if count <= 2 else 1)
        header, body = _html_rows(names or ["value"], rows, most, budget)
        return markup.html_table(header, body, bottom=markup.note(self._footer()))


def _numeric(rows: list[list[Value]]) -> list[bool]:
    return [any(map(values.is_number, column)) for column in zip(*rows, strict=True)]


def _table(names: list[str], rows: list[list[Value]], most: int) -> list[str] | None:
    """Return a table with one line per row, or None if that does not fit in the width `most`."""
    header = [markup.cut(name, _NAME_WIDTH) for name in names] or [""]
    right = [0, *(i + 1 for i, numeric in enumerate(_numeric(rows)) if numeric)]
    for cell in range(most - len(str(len(rows))) - len(markup.GAP), 0, -8):
        texts = [[values.brief(value, cell)[0] for value in row] for row in rows]
        numbered = [[str(i), *row] for i, row in enumerate(texts)]
        lines = markup.text_table([["", *header], *numbered], right=right)
        if max(map(text_width, lines)) <= most or not names:
            return lines if names else lines[1:]
        if cell < _NARROWEST_CELL or len(names) * 3 > most:
            break
    return None


def _blocks(names: list[str], rows: list[list[Value]], most: int) -> Iterator[str]:
    """Yield a block of lines for each row, in which every field starts a new line."""
    labels = [markup.cut(name, min(_NAME_WIDTH, most // 3)) for name in names]
    indent = max(map(text_width, labels)) + 2 * len(markup.GAP)
    for i, row in enumerate(rows):
        yield f"row {i}"
        for label, value in zip(labels, row, strict=True):
            start = markup.GAP + label
            for line in _stacked(value, most - indent):
                yield start + " " * (indent - text_width(start)) + line
                start = ""


def _stacked(value: Value, most: int) -> list[str]:
    """Return a value as one line, or as a line for each of its first fields or nested items."""
    text, whole = values.brief(value, most)
    count = values.size(value)
    if whole or not count or values.shape_of(value) or not values.loaded(value):
        return [text]
    if values.is_list(value) and not values.size(values.child(value, 0)):
        return [text]
    named = values.is_record(value)
    limit = 2 * _ITEM_LINES if named else _ITEM_LINES
    lines = []
    for label, item in values.entries(value, 0, limit):
        start = f"{markup.cut(label, most // 3)}: " if named else ""
        lines.append(start + values.brief(item, most - 2 - text_width(start))[0])
    lines += [f"… +{count - limit:,}"] * (count > limit)
    opening, closing = "{}" if named else "[]"
    return (opening + ",\n ".join(lines) + closing).split("\n")


def _html_rows(
    names: list[str], rows: list[list[Value]], most: int, budget: int
) -> tuple[str, list[str]]:
    numeric = _numeric(rows) or [False] * len(names)
    kinds = [' class="akz-number"' if one else "" for one in numeric]
    header = [f"<th{k}>{markup.escaped(name)}</th>" for name, k in zip(names, kinds, strict=True)]
    body = [
        f"<th>{i}</th>"
        + "".join(
            f"<td{kind}>{_html(value, most, budget)}</td>"
            for value, kind in zip(row, kinds, strict=True)
        )
        for i, row in enumerate(rows)
    ]
    return "".join(["<th></th>", *header]), body


def _html(value: Value, most: int, budget: int) -> str:
    """Return a value as HTML. If one line cannot hold it, it unfolds into about `budget` values."""
    text, whole = values.brief(value, most)
    if value is None:
        return f'<span class="akz-none">{text}</span>'
    hover = text if values.is_text(value) else values.hover(value, most)
    if hover == text:
        text = markup.escaped(text)
    else:
        text = f'<span title="{markup.escaped(hover)}">{markup.escaped(text)}</span>'
    if whole or budget < 2:
        return text
    if values.is_text(value):
        inside = f'<div class="akz-long">{markup.escaped(values.brief(value, 500)[0])}</div>'
    else:
        inside = _html_inside(value, budget)
    return f"<details><summary>{text}</summary>{inside}</details>"


def _html_inside(value: Value, budget: int) -> str:
    count, most = values.size(value), min(values.loaded(value), _UNFOLDED_ITEMS)
    names = values.field_names(value) if values.is_list(value) else []
    if 0 < len(names) <= min(budget, _UNFOLDED_ITEMS):
        shown = min(most, budget // len(names))
        rows = [values.cells(row, len(names)) for _, row in values.entries(value, 0, shown)]
        header, body = _html_rows(names, rows, _CELL_WIDTH, budget // (shown * len(names)) - 1)
        body.insert(0, header)
    else:
        shown = min(most, budget)
        body = [
            f"<th>{markup.escaped(label)}</th><td>{_html(item, _CELL_WIDTH, budget // shown - 1)}"
            "</td>"
            for label, item in values.entries(value, 0, shown)
        ]
    more = markup.note(f"… {count - shown:,} more" if count > shown else None)
    return f"<table>{markup.table_rows(body)}</table>{more}"
