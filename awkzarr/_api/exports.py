"""Reads a view as a table of Arrow or pandas, or as a Dataset of xarray."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._adapters import arrow_out, pandas_frames, xarray_datasets
from awkzarr._adapters.arrow_types import arrow
from awkzarr._adapters.exploding import LongTable, long_table
from awkzarr._api.cell_values import Grid
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly
from awkzarr._core.layout.columns import Columns
from awkzarr._core.progress import Progress
from awkzarr._core.read.batches import trees
from awkzarr._core.read.view import View

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import xarray

# The size of an Arrow batch. It is small, as a consumer may hold one for each of its threads.
_BATCH_BYTES = 16 << 20


def _lone_name(view: View) -> str:
    """Return the name for the one column of a table whose rows are not records."""
    return view.prefix[-1] if view.prefix else "values"


def _lines(view: View, rows: ak.Array, explode: Columns) -> LongTable:
    return long_table(rows, explode, view.name, _lone_name(view))


def _no_rows(view: View) -> ak.Array:
    return view.wrap(assembly.build(assembly.empty(view.node)))


def _all_rows(view: View) -> ak.Array:
    with Progress(None, "Reading") as progress:
        return view.exported(view.tree(view.all, progress))


def _batches(view: View) -> Iterator[ak.Array]:
    """Yield the rows a batch at a time. Without rows there is one batch, which is empty."""
    return map(view.exported, trees(view, view.all, _BATCH_BYTES))


def arrow_stream(view: View) -> "pyarrow.RecordBatchReader":
    """Return a reader that reads a batch when asked. A type that Arrow lacks is refused at once."""
    convert = partial(arrow_out.to_batch, lone_name=_lone_name(view), portable=True)
    schema = convert(_no_rows(view)).schema
    return arrow().RecordBatchReader.from_batches(schema, map(convert, _batches(view)))


def arrow_table(view: View, explode: Columns | None) -> "pyarrow.Table":
    pa, name = arrow(), _lone_name(view)
    explode = list(explode) if isinstance(explode, Iterator) else explode
    return pa.Table.from_batches(
        [
            arrow_out.to_batch(rows, name, portable=False)
            if explode is None
            else arrow_out.long_batch(_lines(view, rows, explode))
            for rows in _batches(view)
        ]
    )


def frame(view: View, explode: Columns | None) -> "pandas.DataFrame":
    if explode is None:
        return pandas_frames.to_frame(_all_rows(view), _lone_name(view))
    explode = list(explode) if isinstance(explode, Iterator) else explode
    # Refuse a wrong name or a clash of names before anything is read.
    _lines(view, _no_rows(view), explode)
    return pandas_frames.long_frame(_lines(view, _all_rows(view), explode))


def xarray_dataset(view: View) -> "xarray.Dataset":
    array = _all_rows(view)
    array.attrs = column_attrs.digested(array.attrs)
    try:
        return xarray_datasets.to_dataset(array, _lone_name(view), view.prefix)
    except ValueError as error:
        with suppress(TypeError):
            if Grid(view).inner:
                error.add_note("For a grid of cells, use awkzarr.open_cells(...).to_xarray().")
        raise
