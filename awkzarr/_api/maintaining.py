"""`add_fields`, `update_attrs`, `compact` and `vacuum`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from awkzarr._api.inputs import as_batch
from awkzarr._dataset import Dataset
from awkzarr._errors import AwkzarrError
from awkzarr._log import commits
from awkzarr._maintain import compaction, vacuuming
from awkzarr._maintain import fields as field_changes
from awkzarr._maintain.vacuuming import VacuumReport
from awkzarr._opening import open_snapshot
from awkzarr._progress import Progress
from awkzarr._read.source import Snapshot
from awkzarr._read.view import View
from awkzarr._stores.location import StoreLike, locate
from awkzarr._write.destination import check_writable
from awkzarr._write.options import PART_BYTES, Encodings, Options, positive


def _snapshot(
    store: StoreLike | Dataset, path: str | None, storage_options: Mapping[str, Any] | None
) -> Snapshot:
    if not isinstance(store, Dataset):
        location = locate(store, path, storage_options)
        check_writable(location.store)
        return open_snapshot(location)
    view = store._view
    if path is not None or storage_options is not None:
        raise TypeError("path and storage_options cannot be used with a Dataset")
    if view.kept is not None or not isinstance(view.source, Snapshot):
        raise AwkzarrError(f"{view.name}: only a whole awkzarr dataset can be changed")
    check_writable(view.source.store)
    return view.source


def _latest(snapshot: Snapshot) -> Snapshot:
    state = commits.catch_up(snapshot.store, snapshot.state)
    return snapshot if state is snapshot.state else Snapshot(snapshot.store, state)


def add_fields(
    store: StoreLike | Dataset,
    fields: Mapping[Any, Any],
    *,
    path: str | None = None,
    compression: str | None = "auto",
    chunk_bytes: int | None = None,
    encoding: Encodings | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Add fields to the rows that are there, writing only the new values.

    Parameters
    ----------
    store
        A store, or the Dataset that the values were computed from.
    fields
        Maps each new name to one value per row. `"muons.iso"`, or `("muons", "iso")`, goes inside
        the records of `muons`, and must have the same list lengths.
    path, compression, chunk_bytes, encoding, progress, storage_options
        As in `awkzarr.to_zarr`.

    Raises
    ------
    ConflictError
        If the rows have changed since the Dataset was opened.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"hits": [{"x": 1}, {"x": 2}]}], "grown.zarr")
    >>> awkzarr.add_fields(ds, {"hits.y": ds["hits", "x"].read() * 10}).read().to_list()
    [{'hits': [{'x': 1, 'y': 10}, {'x': 2, 'y': 20}]}]
    """
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must map names to arrays, not be a {type(fields).__name__}")
    options = Options(compression, chunk_bytes, encoding)
    trees = {name: as_batch(values).tree for name, values in fields.items()}
    snapshot = _snapshot(store, path, storage_options)
    with Progress(progress, "Writing") as bar:
        return Dataset(View(field_changes.add_fields(snapshot, trees, options, bar)))


def update_attrs(
    store: StoreLike | Dataset,
    attrs: Mapping[str, Any],
    *,
    replace: bool = False,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Add or change attrs, as `dict.update` does. With `replace`, the others are removed.

    Examples
    --------
    >>> _ = awkzarr.to_zarr(ak.Array([1], attrs={"run": 7}), "noted.zarr")
    >>> dict(awkzarr.update_attrs("noted.zarr", {"good": True}).attrs)
    {'run': 7, 'good': True}
    """
    snapshot = _latest(_snapshot(store, path, storage_options))
    return Dataset(View(field_changes.update_attrs(snapshot, attrs, replace=replace)))


def compact(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    part_bytes: int = PART_BYTES,
    compression: str | None = "auto",
    chunk_bytes: int | None = None,
    encoding: Encodings | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Merge neighbouring small parts, while others read and append.

    The old parts stay, for Datasets that are open, until `vacuum`.

    Parameters
    ----------
    part_bytes
        The most that a merged part takes in memory. It needs about twice this.
    store, path, compression, chunk_bytes, encoding, progress, storage_options
        As in `awkzarr.to_zarr`, for the merged parts.

    Examples
    --------
    >>> for n in range(3):
    ...     _ = awkzarr.to_zarr([n], "many.zarr", mode="a")
    >>> awkzarr.compact("many.zarr").verify().parts
    1
    """
    options, part_bytes = (
        Options(compression, chunk_bytes, encoding),
        positive(part_bytes, "part_bytes"),
    )
    snapshot = _latest(_snapshot(store, path, storage_options))
    with Progress(progress, "Compacting") as bar:
        return Dataset(View(compaction.compact(snapshot, options, part_bytes, bar)))


def vacuum(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    older_than: timedelta | float = timedelta(days=7),
    storage_options: Mapping[str, Any] | None = None,
) -> VacuumReport:
    """Delete what the dataset no longer reaches: replaced parts, and those of failed writes.

    A Dataset that was opened before a `compact` raises `StaleDatasetError` afterwards.

    Parameters
    ----------
    older_than
        A timedelta, or seconds. A part that was never committed is spared until it is this old,
        as its writer may be alive. An older one can no longer be committed.

    Examples
    --------
    >>> _ = awkzarr.to_zarr([1], "tidy.zarr")
    >>> _ = awkzarr.write_part([2, 3], "tidy.zarr")
    >>> awkzarr.vacuum("tidy.zarr").spared, awkzarr.vacuum("tidy.zarr", older_than=0).objects
    (1, 3)
    """
    return vacuuming.vacuum(_latest(_snapshot(store, path, storage_options)), older_than)
