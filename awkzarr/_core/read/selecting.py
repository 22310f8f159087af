"""`columns`, `rows` and `where` together: as a narrower view, or as the values."""

from collections.abc import Mapping
from typing import Any

import awkward as ak

from awkzarr._core.layout.columns import Columns
from awkzarr._core.progress import Progress
from awkzarr._core.read.filtering import Filter, Where
from awkzarr._core.read.functions import checked_batch_size
from awkzarr._core.read.rows import RowSelection, chosen
from awkzarr._core.read.view import Behavior, View


def selected(
    view: View,
    columns: Columns | None,
    rows: RowSelection,
    where: Where | None,
    progress: Progress,
    behavior: Behavior | None = None,
    attrs: Mapping[str, Any] | None = None,
    *,
    batch_size: int | None = None,
) -> View:
    """`where` sees the columns that `columns` leaves out."""
    narrower, kept = view.with_columns(columns), chosen(view, rows)
    batch_size = checked_batch_size(batch_size)
    if where is not None:
        kept = Filter(view, where, behavior, attrs, batch_size=batch_size).passing(kept, progress)
    return narrower if rows is None and where is None else narrower.selecting(kept)


def read(
    view: View,
    *,
    columns: Columns | None = None,
    rows: RowSelection = None,
    where: Where | None = None,
    batch_size: int | None = None,
    virtual: bool = False,
    progress: bool | None = None,
    behavior: Behavior | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> ak.Array | ak.Record:
    with Progress(progress, "Reading") as bar:
        view = selected(view, columns, rows, where, bar, behavior, attrs, batch_size=batch_size)
        layout = view.virtual(view.all) if virtual else view.layout(view.tree(view.all, bar))
    array = view.wrap(layout, behavior, attrs)
    if view.source.is_record and view.rows is None and not view.prefix:
        # Indexing the array would renumber the named axes, which are the record's already.
        return ak.Record(array.layout[0], behavior=array.behavior, attrs=dict(array.attrs) or None)
    return array
