"""`delete_rows` and `update_rows`."""

from collections.abc import Mapping
from typing import Any

from awkzarr._adapters.inputs import is_json_list, is_scalar, repeated
from awkzarr._adapters.partial_rows import with_marks
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch
from awkzarr._api.opening import as_dataset, behavior_of, snapshot_of
from awkzarr._api.selections import by_index, plain_rows, plain_values
from awkzarr._core.edit import rows as row_edits
from awkzarr._core.edit.rows import NewValues
from awkzarr._core.errors import column_name
from awkzarr._core.filter import Expr
from awkzarr._core.layout import columns
from awkzarr._core.layout.node import Path
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.rows import RowSelection, chosen
from awkzarr._core.read.selecting import Filter, Where
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions


def _new_values(
    data: object, view: View, rows: Ranges, *, by_filter: bool, by_selection: bool
) -> NewValues:
    """Convert the data of an update. A filter or a selection may have chosen the rows."""
    if isinstance(data, dict) and not data:
        raise ValueError(f"{view.name}: the update names no column")
    new = NewValues(view, rows)

    def put(data: object, path: Path) -> None:
        # A filter takes no list of rows, so there an empty list is the value for every row.
        is_empty_list = by_filter and isinstance(data, list) and not data
        if isinstance(data, dict):
            new.put(path, {})
            for key, value in data.items():
                put(value, new.path_of(key, path))
        elif isinstance(data, Expr):
            new.put_expression(path, data)
        elif callable(data):
            raise TypeError(
                f"{view.name}: an update takes no function. Pass awkzarr.expr(...), or "
                "give the function to add_fields with replace=True."
            )
        elif is_empty_list or is_scalar(data):
            with_marks([data], path, new.unsized)
            new.put_scalar(path, as_batch([data] if is_empty_list else repeated(data, 1)).tree)
        else:
            put_rows(data, path)

    def put_rows(data: object, path: Path) -> None:
        what = column_name(path) if path else "the data"
        if by_filter:
            raise TypeError(
                f"{view.name}: {what} has a value for each row, but nobody can see the order of "
                "the rows that where= matches. Pass scalars or awkzarr.expr(...), or choose the "
                "rows with rows=, which also takes ds.select(where=...)."
            )
        data = by_index(data, view, rows, of_selection=by_selection)
        tree = as_batch(with_marks(data, path, new.unsized)).tree
        if tree.length != rows.count:
            raise ValueError(
                f"{view.name}: {rows.count:,} row(s) are chosen, and {what} has {tree.length:,}"
            )
        new.put_rows(path, tree)

    if is_json_list(data):
        # No number in JSON states a width.
        new.unsized.update(columns.all_paths(view.top), [()])
        put_rows(data, ())
    else:
        put(data, ())
    return new


def chosen_rows(
    view: View,
    rows: RowSelection,
    where: Where | None,
    progress: bool | None,
    batch_size: int | None = None,
) -> Ranges:
    if rows is None and where is None:
        raise TypeError("choose the rows with rows= or where=; rows=slice(None) means all of them")
    found = chosen(view, plain_rows(rows, view))
    if where is None:
        return found
    with Progress(progress, "Selecting") as bar:
        return Filter(view, where, batch_size=batch_size, plain=plain_values).passing(found, bar)


def delete_rows(
    store: StoreLike | Dataset,
    *,
    rows: RowSelection = None,
    where: Where | None = None,
    batch_size: int | None = None,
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
    rows, where, batch_size
        As in `awkzarr.from_zarr`. `rows` or `where` is needed.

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
    view = View(snapshot, behavior=behavior_of(store))
    found = chosen_rows(view, rows, where, progress, batch_size)
    return as_dataset(row_edits.delete_rows(snapshot, found), store)


def update_rows(
    store: StoreLike | Dataset,
    data: object,
    *,
    rows: RowSelection = None,
    where: Where | None = None,
    batch_size: int | None = None,
    path: str | None = None,
    evolve: bool = False,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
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
        As in `awkzarr.to_zarr`, with a row for each of `rows`; a Series or a frame is paired with
        them by its index. The fields that a row leaves out keep their values. In a dict, a key
        such as `"muons.pt"` stands for that column alone, a scalar for all the rows, and
        `awkzarr.expr` for a value that is computed from each old row. With `where`, only scalars
        and `expr` are allowed.
    rows, where, batch_size
        As in `awkzarr.from_zarr`. `rows` or `where` is needed, and no row may come twice.
    evolve
        Let the dataset's type change, as in an append. Otherwise the values take the types of
        their columns, or are refused. A column of floats rounds Python's numbers and the results
        of `expr`, and nothing else is rounded. Any column takes None.
    path, compression, chunk_bytes, encoding, bundle, progress, storage_options
        As in `awkzarr.to_zarr`, for this call alone. A lossy filter rounds only the given values.

    Raises
    ------
    ConflictError
        If since the Dataset was opened any of these rows, or the fields, have changed.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"n": 1, "x": [1.5]}, {"n": 2, "x": []}], "corrected.zarr")
    >>> awkzarr.update_rows(ds, [{"x": [2.5, 3.5]}], rows=[1]).read().to_list()
    [{'n': 1, 'x': [1.5]}, {'n': 2, 'x': [2.5, 3.5]}]
    >>> doubled = {"x": awkzarr.expr("x * 2")}
    >>> awkzarr.update_rows("corrected.zarr", doubled, where="n == 1").read().x.to_list()
    [[3.0], [2.5, 3.5]]
    """
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    snapshot = snapshot_of(store, path, storage_options)
    view = View(snapshot, behavior=behavior_of(store))
    found = chosen_rows(view, rows, where, progress, batch_size)
    new = _new_values(
        data, view, found, by_filter=where is not None, by_selection=isinstance(rows, Dataset)
    )
    with Progress(progress, "Writing") as bar:
        snapshot = row_edits.update_rows(snapshot, new, options, bar, evolve=evolve)
    return as_dataset(snapshot, store)
