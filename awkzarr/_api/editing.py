"""`delete_rows` and `update_rows`."""

from collections.abc import Mapping
from typing import Any

import awkward as ak

from awkzarr._api.changing import as_dataset, behavior_of, snapshot_of
from awkzarr._api.inputs import as_batch
from awkzarr._api.scalars import in_dtype_of, is_scalar, repeated
from awkzarr._dataset import Dataset
from awkzarr._errors import column_name
from awkzarr._maintain import editing
from awkzarr._nodes import columns, plan, times
from awkzarr._nodes.base import Path
from awkzarr._progress import Progress
from awkzarr._ranges import Ranges
from awkzarr._read.filtering import Filter, Where
from awkzarr._read.rows import RowSelection, select
from awkzarr._read.view import View
from awkzarr._stores.location import StoreLike
from awkzarr._write.options import Encodings, WriteOptions


def chosen_rows(
    view: View, rows: RowSelection, where: Where | None, progress: bool | None
) -> Ranges:
    if rows is None and where is None:
        raise TypeError("choose the rows with rows= or where=; rows=slice(None) means all of them")
    chosen = select(rows, view.length, view.name)
    if where is None:
        return chosen
    with Progress(progress, "Selecting") as bar:
        return Filter(view, where).passing(chosen, bar)


def _columns(value: object, count: int, top: columns.Fields, path: Path) -> object:
    """The new value of the column at `path`, with a column in place of each scalar."""
    if isinstance(value, dict):
        return {name: _columns(one, count, top, (*path, name)) for name, one in value.items()}
    return repeated(in_dtype_of(top.at(path), value), count) if is_scalar(value) else value


def _by_top_field(data: dict[Any, object], view: View, rows: Ranges) -> dict[Any, object]:
    """A key such as "muons.pt" changes that column of the old rows, whose other fields stay."""
    top, found, inner = columns.Fields(view.top), {}, {}
    for name, value in data.items():
        path = name if isinstance(name, tuple) else tuple(str(name).split("."))
        if len(path) > 1 and name not in top.below and top.at(path):
            inner[path] = value
        else:
            found[name] = _columns(value, rows.count, top, (name,))
    if not inner:
        return found
    if both := found.keys() & {path[0] for path in inner}:
        raise ValueError(f"{column_name([min(both)])} is given both whole and by its fields")
    tree = view.keeping([path[:1] for path in inner]).tree(rows)
    for path, value in inner.items():
        values = as_batch(_columns(value, rows.count, top, path)).tree
        tree = editing.with_column(tree, path, values, broadcast=is_scalar(value))
    changed = ak.Array(plan.build(tree))
    return found | {name: changed[name] for name in changed.fields}


def delete_rows(
    store: StoreLike | Dataset,
    *,
    rows: RowSelection = None,
    where: Where | None = None,
    path: str | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Delete rows, in one commit that writes only their numbers. The others keep their order.

    Their values stay in the store, for earlier versions, until `compact` and `vacuum`.

    Parameters
    ----------
    store
        A store, or the Dataset whose rows are meant.
    rows, where
        As in `awkzarr.from_zarr`. At least one is needed.

    Raises
    ------
    ConflictError
        If since the Dataset was opened any of these rows, or the fields, have changed.

    Examples
    --------
    >>> ds = awkzarr.to_zarr({"run": [1, 2, 2, 3]}, "cleaned.zarr")
    >>> awkzarr.delete_rows(ds, where="run == 2").read().to_list()
    [{'run': 1}, {'run': 3}]
    """
    snapshot = snapshot_of(store, path, storage_options)
    chosen = chosen_rows(View(snapshot, behavior=behavior_of(store)), rows, where, progress)
    return as_dataset(editing.delete_rows(snapshot, chosen), store)


def update_rows(
    store: StoreLike | Dataset,
    data: object,
    *,
    rows: RowSelection = None,
    where: Where | None = None,
    path: str | None = None,
    evolve: bool = False,
    compression: str | None = "auto",
    chunk_bytes: int | None = None,
    encoding: Encodings | None = None,
    bundle: bool | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Give rows new values, in one commit that writes only those rows.

    Parameters
    ----------
    store
        A store, or the Dataset whose rows are meant.
    data
        As in `awkzarr.to_zarr`, with a row for each chosen row, in their order. The fields that it
        leaves out keep their values. In a dict, a scalar stands for all the rows, and a key such as
        `"muons.pt"` for that column alone. Its type joins the dataset's as in an append.
    rows, where
        As in `awkzarr.from_zarr`. At least one is needed, and no row may come twice.
    path, evolve, compression, chunk_bytes, encoding, bundle, progress, storage_options
        As in `awkzarr.to_zarr`.

    Raises
    ------
    ConflictError
        If since the Dataset was opened any of these rows, or the fields, have changed.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"n": 1, "x": [1.5]}, {"n": 2, "x": []}], "corrected.zarr")
    >>> awkzarr.update_rows(ds, [{"x": [2.5, 3.5]}], rows=[1]).read().to_list()
    [{'n': 1, 'x': [1.5]}, {'n': 2, 'x': [2.5, 3.5]}]
    """
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    snapshot = snapshot_of(store, path, storage_options)
    chosen = chosen_rows(View(snapshot, behavior=behavior_of(store)), rows, where, progress)
    if isinstance(data, dict):
        data = _by_top_field(data, View(snapshot), chosen)
    values = times.in_units_of(as_batch(data).tree, snapshot.node)
    with Progress(progress, "Writing") as bar:
        snapshot = editing.update_rows(snapshot, chosen, values, options, bar, evolve=evolve)
    return as_dataset(snapshot, store)
