"""What `Dataset.describe` returns: a table of every column's statistics."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.errors import NoSuchName, quoted
from awkzarr._core.layout import forms, logical
from awkzarr._core.layout.columns import Fields, path_of
from awkzarr._core.layout.flat_column import Selection, select_lists, unwrap
from awkzarr._core.layout.node import Layout
from awkzarr._core.layout.traversal import walk
from awkzarr._core.progress import Progress
from awkzarr._core.read.view import View
from awkzarr._display import axes, markup, tree_view, wording
from awkzarr._display.histograms import stretches
from awkzarr._display.summaries import (
    ColumnSummary,
    Overview,
    exact_overview,
    is_plain_record,
    walk_columns,
)

_HEADER = (
    *("column", "type", "count", "missing", "NaN", "min", "max", "true"),
    *("list lengths", "shapes", "empty", "stored", "in memory"),
)
_RIGHT = (2, 3, 4, 5, 6, 7, 10, 11, 12)
_MOST_HTML_ROWS = 2_000

#: A candidate for a column's minimum or maximum: its sort key, and its value.
_End = tuple[Any, Any]


def _plain(value: Any) -> Any:
    """Return summaries or their values as strict JSON data, which has no infinities or times."""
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
        Every `ColumnSummary`, parents first. Iterating over the description gives these too.
    rows, parts, stored_bytes, memory_bytes
        The totals of the dataset. All but `rows` are None for another tool's store. `parts` and
        `stored_bytes` are None for a selection of rows, and `stored_bytes` is also None until
        deleted or replaced rows are compacted away.
    """

    def __init__(self, overview: Overview) -> None:
        self._overview, root = overview, overview.root
        self.rows, self.parts = overview.rows, overview.parts
        self.stored_bytes, self.memory_bytes = root.stored_bytes, root.memory_bytes
        self.columns = tuple(walk_columns(root))[is_plain_record(root) :]
        self._top = Fields(overview.view.top)
        self._by_path = {one.path: one for one in walk(root, lambda one: one.fields)}
        # The members of unions have names such as "u<0>", which `path_of` does not resolve.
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
        """Return the statistics for strict JSON. Times, decimals and infinities become strings.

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
        lists, low, high = wording.varying_lists(column), column.min, column.max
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
        # Column names are never cut, so that users can copy them or search for them.
        table = markup.text_table(
            rows, right=_RIGHT, flexible=(1, 8, 9), most=markup.terminal_width(), narrowest=28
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
    """Return the statistics of a view's columns, reading rows if stored statistics will not do."""
    overview = exact_overview(view)
    with Progress(None, "Describing") as progress:
        root = _with_ranges(view, overview.root, progress)
    return Description(replace(overview, root=root))


def _with_ranges(view: View, column: ColumnSummary, progress: Progress) -> ColumnSummary:
    """Add `min` and `max` to the decimals and ordered categories in and below a column.

    These values do not sort as they are stored, so their columns have to be read.
    """
    if column.fields:
        fields = tuple(_with_ranges(view, one, progress) for one in column.fields)
        return replace(column, fields=fields)
    kinds = [
        kind for kind in column._logical if isinstance(kind, logical.Ordered | logical.Decimal)
    ]
    if not (kinds and column.count):
        return column
    ends: list[_End] = []
    for array in stretches(axes.narrowed(view, column.path), progress):
        if (found := _extremes(array.layout, Selection.all_of(array.layout))) is None:
            return column
        ends += found
    ends.sort(key=lambda end: end[0])
    return replace(column, min=ends[0][1], max=ends[-1][1]) if ends else column


def _extremes(layout: Layout, chosen: Selection) -> list[_End] | None:
    """Return candidates for the least and greatest chosen value; None if there is no range."""
    is_ordered = logical.Ordered.of(layout.parameters) is not None
    layout, chosen, _ = unwrap(layout, chosen)
    is_text = layout.parameter("__array__") in ("string", "bytestring")
    if not (is_text or layout.is_numpy):
        if is_ordered or not layout.is_list:
            return None
        lists = select_lists(layout, chosen)
        return _extremes(lists.content, Selection(lists.items()))
    if not len(places := chosen.items.indices):
        return []
    try:
        if is_ordered:
            return [(rank, _category(layout, rank)) for rank in (places.min(), places.max())]
        texts = ak.to_numpy(ak.Array(layout)[places])
        # Rounding keeps the order, so only the decimals that round to the least or the greatest
        # float need an exact comparison.
        rough = texts.astype(float)
        near = np.unique(texts[(rough == rough.min()) | (rough == rough.max())])
        return [(number, number) for number in map(Decimal, near.tolist())]
    except (ValueError, InvalidOperation):
        # A stored column of decimals may hold text that is no number, and then has no range.
        return None


def _category(members: Layout, rank: int) -> Any:
    if not members.is_numpy:
        [text] = members[rank : rank + 1].to_list()
        return Decimal(text) if logical.Decimal.of(members.parameters) else text
    value = members.data[rank]
    return value if value.dtype.kind in "mM" else value.item()
