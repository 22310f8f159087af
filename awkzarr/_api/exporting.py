"""A view's rows as the tables of other libraries."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._adapters import arrow_out, notes, pandas_out, pandas_values, xarray_out
from awkzarr._adapters.arrow_metadata import arrow
from awkzarr._core.layout import plan
from awkzarr._core.progress import Progress
from awkzarr._core.read import stretches
from awkzarr._core.read.view import View

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import xarray

# A consumer may hold a batch for each of its threads.
_BATCH_BYTES = 16 << 20


def lone_name(view: View) -> str:
    """What to call the one column of rows that are not records."""
    return view.prefix[-1] if view.prefix else "values"


def arrow_reader(view: View, *, portable: bool) -> "pyarrow.RecordBatchReader":
    """A type that cannot go is refused now. Nothing is read until a batch is asked for."""
    name, empty = lone_name(view), view.wrap(plan.build(plan.empty(view.node)))
    schema = arrow_out.to_batch(empty, name, portable=portable).schema

    def batches() -> Iterator["pyarrow.RecordBatch"]:
        for tree in stretches.trees(view, view.all, _BATCH_BYTES):
            yield arrow_out.to_batch(view.exported(tree), name, portable=portable)

    return arrow().RecordBatchReader.from_batches(schema, batches())


def _all_rows(view: View) -> ak.Array:
    with Progress(None, "Reading") as progress:
        return view.exported(view.tree(view.all, progress))


def to_pandas(view: View) -> "pandas.DataFrame":
    return pandas_out.to_frame(_all_rows(view), lone_name(view))


def to_xarray(view: View) -> "xarray.Dataset":
    rows = _all_rows(view)
    rows.attrs = notes.digested(rows.attrs)
    return xarray_out.to_dataset(rows, lone_name(view), view.prefix, pandas_values.picker)
