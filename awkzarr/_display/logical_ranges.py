"""The ranges of decimals and of ordered categories, which do not sort as they are stored."""

import decimal
from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.layout.base import Layout
from awkzarr._core.layout.logical import Decimal, Ordered
from awkzarr._core.layout.selection import Selection, select_lists, unwrap
from awkzarr._core.progress import Progress
from awkzarr._core.read.view import View
from awkzarr._display import counting
from awkzarr._display.columns import ColumnSummary

#: Something to sort by, and the value that it stands for.
_End = tuple[Any, Any]


def with_ranges(view: View, column: ColumnSummary, progress: Progress) -> ColumnSummary:
    """A column of a view, with those ranges at and below it. It reads the columns that need one."""
    if column.fields:
        fields = tuple(with_ranges(view, one, progress) for one in column.fields)
        return replace(column, fields=fields)
    kinds = [kind for kind in column._logical if isinstance(kind, Ordered | Decimal)]
    if not (kinds and column.count):
        return column
    ends: list[_End] = []
    for array in counting.stretches(view.narrowed(column.path) if column.path else view, progress):
        if (found := _ends(array.layout, Selection.all_of(array.layout))) is None:
            return column
        ends += found
    ends.sort(key=lambda end: end[0])
    return replace(column, min=ends[0][1], max=ends[-1][1]) if ends else column


def _ends(layout: Layout, chosen: Selection) -> list[_End] | None:
    """Some values, among them the least and the greatest. None if the values have no range."""
    is_ordered = Ordered.of(layout.parameters) is not None
    layout, chosen, _ = unwrap(layout, chosen)
    is_text = layout.parameter("__array__") in ("string", "bytestring")
    if not (is_text or layout.is_numpy):
        if is_ordered or not layout.is_list:
            return None
        lists = select_lists(layout, chosen)
        return _ends(lists.content, Selection(lists.items()))
    if not len(places := chosen.items.indices):
        return []
    try:
        if is_ordered:
            return [(rank, _member(layout, rank)) for rank in (places.min(), places.max())]
        texts = ak.to_numpy(ak.Array(layout)[places])
        # Rounding keeps the order, so only the decimals that round to the least or the greatest
        # float need an exact comparison.
        rough = texts.astype(float)
        near = np.unique(texts[(rough == rough.min()) | (rough == rough.max())])
        return [(number, number) for number in map(decimal.Decimal, near.tolist())]
    except (ValueError, decimal.InvalidOperation):
        # Release 1.1 let an update put any text among decimals.
        return None


def _member(members: Layout, rank: int) -> Any:
    if not members.is_numpy:
        [text] = members[rank : rank + 1].to_list()
        return decimal.Decimal(text) if Decimal.of(members.parameters) else text
    value = members.data[rank]
    return value if value.dtype.kind in "mM" else value.item()
