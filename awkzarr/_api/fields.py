"""`add_fields`, `drop_fields` and `rename_fields`."""

from collections.abc import Iterator, Mapping
from typing import Any

from awkzarr._adapters.inputs import is_json_list, is_scalar, repeated
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch
from awkzarr._api.opening import as_dataset, behavior_of, snapshot_of
from awkzarr._api.selections import by_index
from awkzarr._core.edit import fields as field_edits
from awkzarr._core.edit.field_values import ComputedTypes, Function, NewField, Scalar
from awkzarr._core.filter import Expr
from awkzarr._core.layout.columns import Columns
from awkzarr._core.progress import Progress
from awkzarr._core.read.selecting import checked_batch_size
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.batch import Batch
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions


def _new_field(given: object, view: View, types: ComputedTypes, batch_size: int | None) -> NewField:
    is_json = is_json_list(given)
    if isinstance(given, str | Expr) and not is_json:
        return given
    if is_scalar(given) and not is_json:
        return Scalar(as_batch(repeated(given, 1)).tree)
    if callable(given):
        return Function(given, _for_rows, batch_size)
    return _for_rows(types.of_array(given), view)


def _for_rows(values: object, view: View) -> Batch:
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
    path, compression, chunk_bytes, encoding, bundle, progress, storage_options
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
            snapshot, new, options, bar, replace=replace, behavior=behavior_of(store)
        )
    return as_dataset(snapshot, store)


def drop_fields(
    store: StoreLike | Dataset,
    columns: Columns,
    *,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Remove the fields that `columns` names, as in `awkzarr.from_zarr`. It writes no values.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"n": 1, "hits": [{"x": 1, "y": 2}]}], "thinned.zarr")
    >>> awkzarr.drop_fields(ds, ["n", "hits.y"]).read().to_list()
    [{'hits': [{'x': 1}]}]
    """
    columns = list(columns) if isinstance(columns, Iterator) else columns
    snapshot = snapshot_of(store, path, storage_options)
    return as_dataset(field_edits.drop_fields(snapshot, columns), store)


def rename_fields(
    store: StoreLike | Dataset,
    names: Mapping[Any, str | tuple[str, ...]],
    *,
    path: str | None = None,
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
    return as_dataset(field_edits.rename_fields(snapshot, names), store)
