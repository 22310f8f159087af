"""The functions that delete and update rows, and those that add, drop and rename fields."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, get_args

from awkzarr._api import new_values
from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import as_dataset, behavior_of, snapshot_of
from awkzarr._api.row_choices import plain_rows, plain_values
from awkzarr._core.edit import adding_fields, renaming_fields
from awkzarr._core.edit import rows as row_edits
from awkzarr._core.edit.by_key import Unmatched, update_by_key
from awkzarr._core.edit.rows import UpdateOptions
from awkzarr._core.layout.columns import Columns
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.by_key import key_of
from awkzarr._core.read.selecting import Filter, RowSelection, Where, checked_batch_size, chosen
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions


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
    on: Columns | None = None,
    unmatched: Unmatched = "error",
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
    """Give rows new values, in one commit that writes only the given fields of those rows.

    Parameters
    ----------
    store
        A store, or the Dataset whose rows are meant.
    data
        As in `awkzarr.to_zarr`. The fields that a row leaves out keep their values. In a dict, a
        key such as `"muons.pt"` stands for that column alone, a scalar for all the rows, and
        `awkzarr.expr` for a value that is computed from each old row.
    on
        The key that pairs the data with the rows: a column or a list of columns, which the data
        has too, perhaps as a pandas index. Keys compare as in `Dataset.lookup`. None may come twice
        in the data, or match several rows. It takes the place of `rows` and `where`.
    unmatched
        For a key that no row has: `"error"`, `"ignore"`, or `"append"` to add a row. New rows come
        in the data's order, and join as in an append: they may widen a column of numbers, and the
        fields that they lack need `evolve`.
    rows, where, batch_size
        As in `awkzarr.from_zarr`. No row may come twice. With `rows`, the data has a row for each;
        a Series or a frame is paired with them by its index. With `where`, only scalars and `expr`
        are allowed.
    evolve
        Let the dataset's type change, as in an append. Otherwise the values take the types of
        their columns, or are refused. A column of floats rounds Python's numbers and the results
        of `expr`, and nothing else is rounded. Any column takes None.
    path, compression, chunk_bytes, encoding, bundle, progress, message, storage_options
        As in `awkzarr.to_zarr`, for this call alone. A lossy filter rounds only the given values.

    Raises
    ------
    KeyError
        If no row has one of the keys, and `unmatched` is `"error"`.
    ConflictError
        If since the Dataset was opened any of these rows, or the fields, have changed, or a row has
        got a key that would be appended. With `on` and a store, the update waits its turn instead.

    Examples
    --------
    >>> ds = awkzarr.to_zarr({"id": ["a", "b"], "label": [0, 0]}, "labelled.zarr")
    >>> fixes = {"id": ["c", "a"], "label": [2, 1]}
    >>> awkzarr.update_rows(ds, fixes, on="id", unmatched="append").read().to_list()
    [{'id': 'a', 'label': 1}, {'id': 'b', 'label': 0}, {'id': 'c', 'label': 2}]
    >>> ds = awkzarr.to_zarr([{"n": 1, "x": [1.5]}, {"n": 2, "x": []}], "corrected.zarr")
    >>> awkzarr.update_rows(ds, [{"x": [2.5, 3.5]}], rows=[1]).read().to_list()
    [{'n': 1, 'x': [1.5]}, {'n': 2, 'x': [2.5, 3.5]}]
    >>> doubled = {"x": awkzarr.expr("x * 2")}
    >>> awkzarr.update_rows("corrected.zarr", doubled, where="n == 1").read().x.to_list()
    [[3.0], [2.5, 3.5]]
    """
    if unmatched not in get_args(Unmatched):
        raise ValueError(f'unmatched must be "error", "ignore" or "append", not {unmatched!r}')
    if on is None and unmatched != "error":
        raise TypeError('unmatched= is for keys. Name their column with on=, as in on="id".')
    if on is not None and not (rows is None and where is None):
        raise TypeError("on= chooses the rows by their keys, so it takes no rows= or where=")
    if on is None and rows is None and where is None:
        raise TypeError(
            'choose the rows by a key, as in on="id", or with rows= or where=; rows=slice(None) '
            "means all of them"
        )
    write = WriteOptions(compression, chunk_bytes, encoding, bundle)
    snapshot = snapshot_of(store, path, storage_options)
    view = View(snapshot, behavior=behavior_of(store))
    options = UpdateOptions(write, Progress(progress, "Writing"), message, evolve)
    if on is not None:
        new = new_values.for_keys(data, view, key := key_of(view, on))
        with options.progress:
            takes_turns = not isinstance(store, Dataset)
            snapshot = update_by_key(
                snapshot, key, new, unmatched, options, takes_turns=takes_turns
            )
        return as_dataset(snapshot, store)
    found = chosen_rows(view, rows, where, progress, batch_size)
    new = new_values.for_rows(
        data, view, found, by_filter=where is not None, by_selection=isinstance(rows, Dataset)
    )
    given = new.completed(new.given, view, found)
    with options.progress:
        snapshot = row_edits.update_rows(snapshot, found, given, new.conformer(evolve), options)
    return as_dataset(snapshot, store)


def add_fields(
    store: StoreLike | Dataset,
    fields: object,
    *,
    on: Columns | None = None,
    path: str | None = None,
    replace: bool = False,
    batch_size: int | None = None,
    executor: Executor | None = None,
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
    on
        A key, as in `awkzarr.update_rows`, which makes this a join. `fields` is then a table, as
        `awkzarr.to_zarr` takes it, with the key and the new columns. Every row gets the values of
        its key, or None if the table lacks that key. Keys that no row has are passed over.
    replace
        Let a new field take the place of one with its name.
    batch_size
        Call each function on so many rows at a time, in their order and in bounded memory.
    executor
        Compute and store the new values on a `concurrent.futures` executor, such as a pool of
        threads or processes, or Dask's `client.get_executor()`. The result is the same. A function
        then needs `batch_size`, and gets its batches in any order. Other processes must reach the
        store, and be able to unpickle the function; they have their own `ak.behavior`.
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
    >>> ds = awkzarr.to_zarr({"run": [7, 8, 7]}, "joined.zarr")
    >>> awkzarr.add_fields(ds, {"run": [9, 7], "lumi": [0.5, 1.5]}, on="run").read().lumi.to_list()
    [1.5, None, 1.5]
    """
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    batch_size = checked_batch_size(batch_size)
    snapshot = snapshot_of(store, path, storage_options)
    view = View(snapshot)
    if on is None:
        new = new_values.new_fields(fields, view, batch_size)
    else:
        new = new_values.joined_fields(fields, view, key_of(view, on))
    with Progress(progress, "Writing", "task" if executor else "B") as bar:
        snapshot = adding_fields.add_fields(
            snapshot,
            new,
            options,
            bar,
            message,
            replace=replace,
            behavior=behavior_of(store),
            executor=executor,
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
    return as_dataset(renaming_fields.drop_fields(snapshot, columns, message), store)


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
    return as_dataset(renaming_fields.rename_fields(snapshot, names, message), store)
