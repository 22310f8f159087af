"""What the functions that change a dataset share: each takes a store or a Dataset."""

from collections.abc import Mapping
from typing import Any

from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import open_snapshot
from awkzarr._api.reading import view_of
from awkzarr._core.errors import AwkzarrError
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import Behavior, View
from awkzarr._core.storage.location import StoreLike, locate
from awkzarr._core.write.destination import check_writable


def snapshot_of(
    store: StoreLike | Dataset, path: str | None, storage_options: Mapping[str, Any] | None
) -> Snapshot:
    if not isinstance(store, Dataset):
        location = locate(store, path, storage_options)
        check_writable(location.store)
        return open_snapshot(location)
    view = view_of(store, path, storage_options)
    if view.kept is not None or view.rows is not None or not isinstance(view.source, Snapshot):
        raise AwkzarrError(f"{view.name}: only a whole awkzarr dataset can be changed")
    return view.source


def behavior_of(store: StoreLike | Dataset) -> Behavior | None:
    return store._view.behavior if isinstance(store, Dataset) else None


def as_dataset(snapshot: Snapshot, store: StoreLike | Dataset) -> Dataset:
    """With the behavior of the Dataset that was passed as the store, if one was."""
    return Dataset(View(snapshot, behavior=behavior_of(store)))
