"""What `Dataset.describe` returns."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from awkzarr._core.errors import NoSuchName, quoted
from awkzarr._core.layout import forms
from awkzarr._core.layout.columns import Fields, path_of
from awkzarr._core.layout.traversal import walk
from awkzarr._core.progress import Progress
from awkzarr._core.read.view import View
from awkzarr._display import markup, tree_view, wording
from awkzarr._display.columns import ColumnSummary, is_plain_record, walk_columns
from awkzarr._display.counting import with_ranges
from awkzarr._display.overview import Overview, exact_overview

_HEADER = (
    *("column", "type", "count", "missing", "NaN", "min", "max", "true"),
    *("list lengths", "shapes", "empty", "stored", "in memory"),
)
_RIGHT = (2, 3, 4, 5, 6, 7, 10, 11, 12)
_MOST_HTML_ROWS = 2_000


def _plain(value: Any) -> Any:
    """For strict JSON, which has no infinities and no times."""
    if isinstance(value, tuple):
        return [_plain(one) for one in value]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, float) and not math.isfinite(value):
        return "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(value) if isinstance(value, np.generic | bytes) else value


class Description:
    """A dataset's statistics: a table when shown, and a `ColumnSummary` for each column.

    Index it with a column's name, or with a tuple of field names; `()` is the rows themselves.

    Attributes
    ----------
    columns
        Every `ColumnSummary`, parents first. Iterating gives the same.
    rows, parts, stored_bytes, memory_bytes
        Of all the columns together. All but `rows` are None for another tool's store, and
        `parts` and `stored_bytes` for a selection of rows. `stored_bytes` is also None until
        deleted or replaced rows are compacted away.
    """

    def __init__(self, overview: Overview) -> None:
        self._overview, root = overview, overview.root
        self.rows, self.parts = overview.rows, overview.parts
        self.stored_bytes, self.memory_bytes = root.stored_bytes, root.memory_bytes
        self.columns = tuple(walk_columns(root))[is_plain_record(root) :]
        self._top = Fields(overview.view.top)
        self._by_path = {one.path: one for one in walk(root, lambda one: one.fields)}
        # The members of unions have names such as "u<0>", which no other call takes.
        others = (one for one in walk_columns(root) if self._by_path.get(one.path) is not one)
        self._by_name = {"": root} | {one.name: one for one in others}

    def __getitem__(self, column: str | tuple[str, ...]) -> ColumnSummary:
        view = self._overview.view
        try:
            path = () if column == () else path_of(self._top, column, view.name)
        except KeyError:
            if isinstance(column, str) and column in self._by_name:
                return self._by_name[column]
            raise
        if path in self._by_path:
            return self._by_path[path]
        inside = [one.name for one in self.columns if one.path == path]
        raise NoSuchName(
            f"{view.name}: {quoted('.'.join(path))} lies in a union, whose members are described "
            f"apart. Ask for {' or '.join(map(quoted, inside))}."
        )

    def __contains__(self, column: Any) -> bool:
        with suppress(KeyError, TypeError, ValueError):
            return self[column] is not None
        return False

    def __iter__(self) -> Iterator[ColumnSummary]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def _ipython_key_completions_(self) -> list[str]:
        return [column.name for column in self.columns]

    def to_dict(self) -> dict[str, Any]:
        """All of it as plain data for strict JSON. Times, decimals and infinities become strings.

        Returns
        -------
        dict
            With the keys `rows`, `type`, `parts`, `stored_bytes`, `memory_bytes` and `columns`,
            a list with the attributes of each `ColumnSummary` but `fields` and `members`.

        Examples
        --------
        >>> found = awkzarr.to_zarr([{"x": [1, 5]}], "plain.zarr").describe().to_dict()
        >>> found["type"], found["columns"][0]["max"]
        ('1 * {x: var * int64}', 5)
        """
        form = self._overview.view.form
        try:
            text = str(form.type)
        except TypeError:
            # Awkward prints parameters as JSON, and an extension type's settings may be bytes.
            text = forms.type_text(forms.from_form(form), sys.maxsize)
        return {
            "rows": self.rows,
            "type": f"{self.rows} * {text}",
            "parts": self.parts,
            "stored_bytes": self.stored_bytes,
            "memory_bytes": self.memory_bytes,
            "columns": _plain(self.columns),
        }

    def _cells(self, column: ColumnSummary) -> list[str]:
        lists, low, high = wording.varying(column), column.min, column.max
        return [
            column.name or ('""' if column.path else tree_view.root_label(self._overview)),
            wording.with_units(column.type, column),
            "" if column.count is None else f"{column.count:,}",
            wording.missing(column),
            wording.nan_share(column),
            *(("", "") if low is None else wording.ends(low, high, column._logical)),
            "" if column.true is None else wording.share(column.true, column.count or 0),
            wording.lengths(lists),
            wording.shapes(column),
            " / ".join(wording.share(one.empty, one.count) for one in lists),
            wording.size(column.stored_bytes),
            wording.size(column.memory_bytes),
        ]

    def __repr__(self) -> str:
        rows = [list(_HEADER), *map(self._cells, self.columns)]
        # A name stays whole, to be copied or searched for.
        table = markup.text_table(
            rows, right=_RIGHT, flexible=(1, 8, 9), most=markup.columns(), narrowest=28
        )
        return "\n".join([*tree_view.heading(self._overview, "Description"), "", *table])

    def _repr_html_(self) -> str:
        overview, rows = self._overview, list(map(self._cells, self.columns[:_MOST_HTML_ROWS]))
        kinds = {
            i: f' class="akz-{_HEADER[i].split()[-1]}{" akz-number" * (i in _RIGHT)}"'
            for i in range(1, len(_HEADER))
            if any(row[i] for row in rows)
        }
        body = [
            markup.name_cell("th", row[0])
            + "".join(f"<td{kind}>{markup.escaped(row[i], 80)}</td>" for i, kind in kinds.items())
            for row in rows
        ]
        more = len(self.columns) - len(rows)
        return markup.html_table(
            f"<th>{_HEADER[0]}</th>"
            + "".join(f"<th{k}>{_HEADER[i]}</th>" for i, k in kinds.items()),
            body,
            markup.heading("Statistics", wording.title(overview), wording.facts(overview))
            + markup.note(overview.note),
            markup.note(f"… and {more:,} more, which print() shows." if more else None),
            ["statistics"],
        )


def describe(view: View) -> Description:
    """Return the statistics of a view's columns, reading rows where stored ones fall short."""
    overview = exact_overview(view)
    with Progress(None, "Describing") as progress:
        root = with_ranges(view, overview.root, progress)
    return Description(replace(overview, root=root))
