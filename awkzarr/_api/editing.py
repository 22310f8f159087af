"""The functions that delete and update rows, and those that add, drop and rename fields."""

from collections.abc import Iterator, Mapping
from typing import Any

from awkzarr._adapters.inputs import is_json_list, is_scalar, repeated
from awkzarr._adapters.missing_keys import with_marks
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch
from awkzarr._api.opening import as_dataset, behavior_of, snapshot_of
from awkzarr._api.row_choices import by_index, plain_rows, plain_values
from awkzarr._core.edit import fields as field_edits
from awkzarr._core.edit import rows as row_edits
from awkzarr._core.edit.field_values import ComputedTypes, Function, NewField, Scalar
from awkzarr._core.edit.rows import NewValues
from awkzarr._core.errors import column_name
from awkzarr._core.filter import Expr
from awkzarr._core.layout import columns
from awkzarr._core.layout.columns import Columns
from awkzarr._core.layout.node import Path
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.selecting import Filter, RowSelection, Where, checked_batch_size, chosen
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions
from awkzarr._core.write.rows import Batch


def _new_values(
    data: object, view: View, rows: Ranges, *, by_filter: bool, by_selection: bool
) -> NewValues:
    """Convert the data of an update.

    `by_filter` says that `where=` chose the rows, and `by_selection` that `rows=` was a Dataset.
    """
    if isinstance(data, dict) and not data:
        raise ValueError(f"{view.name}: the update names no column")
    new = NewValues(view, rows)

    def put(data: object, path: Path) -> None:
        # With `where=`, data cannot have a value per row, so `[]` sets every row to an empty list.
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
        # JSON's numbers have no dtype, so treat those of every column like Python's own numbers.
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
    """Return the rows that `rows=` and `where=` choose for an edit, which needs one of the two."""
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
    message: str | None = None,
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
    return as_dataset(row_edits.delete_rows(snapshot, found, message), store)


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
    message: str | None = None,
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
    path, compression, chunk_bytes, encoding, bundle, progress, message, storage_options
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
        snapshot = row_edits.update_rows(snapshot, new, options, bar, message, evolve=evolve)
    return as_dataset(snapshot, store)


def _new_field(given: object, view: View, types: ComputedTypes, batch_size: int | None) -> NewField:
    """Convert what the user gave for one new field."""
    is_json = is_json_list(given)
    if isinstance(given, str | Expr) and not is_json:
        return given
    if is_scalar(given) and not is_json:
        return Scalar(as_batch(repeated(given, 1)).tree)
    if callable(given):
        return Function(given, _for_rows, batch_size)
    return _for_rows(types.of_array(given), view)


def _for_rows(values: object, view: View) -> Batch:
    """Convert values that go with the rows of a view, pairing them by their index if any."""
    if is_scalar(values) and not isinstance(values, str):
        raise TypeError(
            f"{view.name}: a function must give a value for each row, and gave one "
            f"{type(values).__name__}. For the same value in every row, pass that value itself."
        )
    return as_batch(by_index(values, view, view.all))


def add_fields(
    store: StoreLike | Dataset,
    fields: Mapping[Any, object],
    *,
    path: str | None = None,
    replace: bool = False,
    batch_size: int | None = None,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
    bundle: bool | None = None,
    progress: bool | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Add fields to the rows that are there, writing only the new values.

    Parameters
    ----------
    store
        A store, or the Dataset that the values were computed from.
    fields
        Maps each new name to an array with a value for each row, a function from an array of rows
        to such an array, an expression such as `"muons.pt * 1.02"`, or a scalar. `"muons.iso"`,
        or `("muons", "iso")`, goes inside the records of `muons`, and needs their list lengths.

        A Series, a frame or a DataArray is paired with the rows by its index, which holds the
        labels of the dataset's own index or of the columns that it is named for. Other unnamed
        integers are row numbers, so the default index pairs by position. Any other is refused.

        A function is called once, with all rows, and loads the columns that it touches. It is
        refused if those take over 2 GiB. Units or a period stay only on a column's own values, as
        awkward's arithmetic would keep them where they are no longer true.
    replace
        Let a new field take the place of one with its name.
    batch_size
        Call each function on so many rows at a time, in their order and in bounded memory.
    path, compression, chunk_bytes, encoding, bundle, progress, message, storage_options
        As in an append with `awkzarr.to_zarr`. The `encoding` of a new field is remembered.

    Raises
    ------
    ConflictError
        If an array is given, and since the Dataset was opened the rows have changed, or the field
        that the array is to replace.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"hits": [{"x": 1}, {"x": 2}]}], "grown.zarr")
    >>> awkzarr.add_fields(ds, {"hits.y": "hits.x * 10", "good": True}).read().to_list()
    [{'hits': [{'x': 1, 'y': 10}, {'x': 2, 'y': 20}], 'good': True}]
    """
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must map names to arrays, not be a {type(fields).__name__}")
    for name in fields:
        if not all(isinstance(one, str) for one in (name if isinstance(name, tuple) else [name])):
            raise TypeError(f"a field's name must be a string or a tuple of strings, not {name!r}")
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    batch_size = checked_batch_size(batch_size)
    snapshot = snapshot_of(store, path, storage_options)
    types = ComputedTypes(view := View(snapshot))
    new = {name: _new_field(given, view, types, batch_size) for name, given in fields.items()}
    with Progress(progress, "Writing") as bar:
        snapshot = field_edits.add_fields(
            snapshot, new, options, bar, message, replace=replace, behavior=behavior_of(store)
        )
    return as_dataset(snapshot, store)


def drop_fields(
    store: StoreLike | Dataset,
    columns: Columns,
    *,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Remove the fields that `columns` names, as in `awkzarr.from_zarr`. It writes no values.

    `compact` and then `vacuum` free their room.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"n": 1, "hits": [{"x": 1, "y": 2}]}], "thinned.zarr")
    >>> awkzarr.drop_fields(ds, ["n", "hits.y"]).read().to_list()
    [{'hits': [{'x': 1}]}]
    """
    columns = list(columns) if isinstance(columns, Iterator) else columns
    snapshot = snapshot_of(store, path, storage_options)
    return as_dataset(field_edits.drop_fields(snapshot, columns, message), store)


def rename_fields(
    store: StoreLike | Dataset,
    names: Mapping[Any, str | tuple[str, ...]],
    *,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Give fields new names, all at once, in the records where they are. It writes no values.

    A new name is the field's own, as in `{"hits.x": "u"}`, or its whole path, `"hits.u"`.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"w": 0.5, "hits": [{"x": 1}]}], "renamed.zarr")
    >>> awkzarr.rename_fields(ds, {"w": "weight", "hits.x": "u"}).read().to_list()
    [{'weight': 0.5, 'hits': [{'u': 1}]}]
    """
    if not isinstance(names, Mapping):
        raise TypeError(f"names must map old names to new ones, not be a {type(names).__name__}")
    snapshot = snapshot_of(store, path, storage_options)
    return as_dataset(field_edits.rename_fields(snapshot, names, message), store)
