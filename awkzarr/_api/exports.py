"""Reads a view as a table of Arrow or pandas, or as a Dataset of xarray."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._adapters import arrow_out, pandas_frames, xarray_datasets
from awkzarr._adapters.arrow_types import arrow
from awkzarr._adapters.exploding import LongTable, long_table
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


def arrow_reader(
    view: View, explode: Columns | None, *, portable: bool
) -> "pyarrow.RecordBatchReader":
    """Return a reader that reads a batch when asked. A type that Arrow lacks is refused at once."""
    explode = list(explode) if isinstance(explode, Iterator) else explode

    def batch(rows: ak.Array) -> "pyarrow.RecordBatch":
        if explode is None:
            return arrow_out.to_batch(rows, _lone_name(view), portable=portable)
        return arrow_out.long_batch(_lines(view, rows, explode))

    schema = batch(_no_rows(view)).schema
    batches = (batch(view.exported(tree)) for tree in trees(view, view.all, _BATCH_BYTES))
    return arrow().RecordBatchReader.from_batches(schema, batches)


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
    return xarray_datasets.to_dataset(array, _lone_name(view), view.prefix)
