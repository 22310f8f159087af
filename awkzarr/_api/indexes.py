"""The functions that create and drop key indexes."""

from collections.abc import Mapping
from typing import Any

from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import as_dataset, snapshot_of
from awkzarr._core.layout.columns import Columns
from awkzarr._core.read.by_key import key_of, paths_of
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.key_indexes import DropIndex, SetIndex


def create_index(
    store: StoreLike | Dataset,
    on: Columns,
    *,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Index a key, so that finding a few rows by it does not read the keys of all the others.

    `Dataset.lookup`, `on=`, and `==` and `in` in filters then use the index, with the same results
    as without it. Every later change keeps it true. It takes about 6.5 bytes for each row. Keys
    need not be unique. If the index exists, it is made anew.

    Parameters
    ----------
    store
        A store, or a Dataset. The index is of the latest version.
    on
        The key: a column, or a list of columns. Only a search for all of them uses the index.

    Examples
    --------
    >>> ds = awkzarr.to_zarr({"id": ["c", "a", "b"], "n": [1, 2, 3]}, "indexed.zarr")
    >>> ds = awkzarr.create_index(ds, "id")
    >>> ds.indexes, ds.read(where="id == 'a'").n.to_list()
    (['id'], [2])
    """
    snapshot = snapshot_of(store, path, storage_options)
    with begin_change(snapshot.store, snapshot.state, message) as transaction:
        key = key_of(View(snapshot.at(transaction.state)), on)
        state = transaction.commit(SetIndex(snapshot.name, [key.paths]))
    return as_dataset(snapshot.at(state), store)


def drop_index(
    store: StoreLike | Dataset,
    on: Columns,
    *,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Remove the index that `awkzarr.create_index` made for a key. `vacuum` frees its room.

    Raises
    ------
    KeyError
        If there is no such index.

    Examples
    --------
    >>> ds = awkzarr.create_index(awkzarr.to_zarr({"id": [7, 3]}, "unindexed.zarr"), "id")
    >>> awkzarr.drop_index(ds, "id").indexes
    []
    """
    snapshot = snapshot_of(store, path, storage_options)
    with begin_change(snapshot.store, snapshot.state, message) as transaction:
        paths = paths_of(View(snapshot.at(transaction.state)), on)
        state = transaction.commit(DropIndex(snapshot.name, tuple(paths)))
    return as_dataset(snapshot.at(state), store)
