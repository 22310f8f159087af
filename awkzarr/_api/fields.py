"""`add_fields`, `drop_fields` and `rename_fields`."""

from collections.abc import Iterator, Mapping
from typing import Any

import awkward as ak

from awkzarr._api.changing import as_dataset, behavior_of, snapshot_of
from awkzarr._api.inputs import as_batch
from awkzarr._api.scalars import is_scalar, repeated
from awkzarr._dataset import Dataset
from awkzarr._maintain import adding_fields, renaming_fields
from awkzarr._maintain.field_values import NewField, Scalar
from awkzarr._nodes import hints
from awkzarr._nodes.base import Tree
from awkzarr._nodes.columns import Columns
from awkzarr._progress import Progress
from awkzarr._stores.location import StoreLike
from awkzarr._write.batch import Batch
from awkzarr._write.options import Encodings, WriteOptions
from awkzarr._xarray import LAYOUT


def _new_field(given: object) -> NewField:
    # As for `ak.Array`, a string that starts with a bracket is JSON.
    if isinstance(given, str) and not given.lstrip().startswith("["):
        return given
    if is_scalar(given) and not isinstance(given, str):
        return Scalar(as_batch(repeated(given, 1)).tree)
    if callable(given):
        return lambda rows: _computed(given(rows))
    return _computed(given)


def _computed(values: object) -> Batch:
    """Awkward carries parameters through arithmetic, so metres over seconds would stay metres.

    Values therefore lose the units of the xarray variables that they were made from.
    """
    batch = as_batch(values)
    if not (isinstance(values, ak.Array) and LAYOUT in values.attrs):
        return batch
    variables = values.attrs[LAYOUT].get("variables", {}).values()
    inherited = {str(one.get("attrs", {}).get("units")) for one in variables}

    def plain(tree: Tree) -> Tree:
        children, kept = list(map(plain, tree.children)), dict(tree.node.parameters)
        if str(kept.get(hints.UNITS)) in inherited:
            kept.pop(hints.UNITS, None)
        node = tree.node.replace(parameters=kept, children=tuple(one.node for one in children))
        return Tree(node, tree.length, tree.buffers, children)

    return batch._replace(tree=plain(batch.tree))


def add_fields(
    store: StoreLike | Dataset,
    fields: Mapping[Any, object],
    *,
    path: str | None = None,
    replace: bool = False,
    compression: str | None = "auto",
    chunk_bytes: int | None = None,
    encoding: Encodings | None = None,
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
        Maps each new name to an array with a value for each row, a function from a batch of rows
        to such an array, an expression such as `"muons.pt * 1.02"`, or a scalar. `"muons.iso"`,
        or `("muons", "iso")`, goes inside the records of `muons`, and needs their list lengths.
    replace
        Let a new field take the place of one with its name.
    path, compression, chunk_bytes, encoding, bundle, progress, storage_options
        As in `awkzarr.to_zarr`.

    Raises
    ------
    ConflictError
        If an array is given, and the rows have changed since the Dataset was opened.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"hits": [{"x": 1}, {"x": 2}]}], "grown.zarr")
    >>> awkzarr.add_fields(ds, {"hits.y": "hits.x * 10", "good": True}).read().to_list()
    [{'hits': [{'x': 1, 'y': 10}, {'x': 2, 'y': 20}], 'good': True}]
    """
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must map names to arrays, not be a {type(fields).__name__}")
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    new = {name: _new_field(given) for name, given in fields.items()}
    snapshot = snapshot_of(store, path, storage_options)
    with Progress(progress, "Writing") as bar:
        snapshot = adding_fields.add_fields(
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
    return as_dataset(renaming_fields.drop_fields(snapshot, columns), store)


def rename_fields(
    store: StoreLike | Dataset,
    names: Mapping[Any, str | tuple[str, ...]],
    *,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Give fields new names, all at once, in the records where they are. It writes no values.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"w": 0.5, "hits": [{"x": 1}]}], "renamed.zarr")
    >>> awkzarr.rename_fields(ds, {"w": "weight", "hits.x": "u"}).read().to_list()
    [{'weight': 0.5, 'hits': [{'u': 1}]}]
    """
    if not isinstance(names, Mapping):
        raise TypeError(f"names must map old names to new ones, not be a {type(names).__name__}")
    snapshot = snapshot_of(store, path, storage_options)
    return as_dataset(renaming_fields.rename_fields(snapshot, names), store)
