"""`add_fields`, `update_attrs`, `compact`, `vacuum` and `repair`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from awkzarr._api.inputs import as_batch
from awkzarr._api.reading import view_of
from awkzarr._dataset import Dataset
from awkzarr._errors import AwkzarrError
from awkzarr._maintain import compaction, repairing, vacuuming
from awkzarr._maintain import fields as field_changes
from awkzarr._maintain.repairing import RepairReport
from awkzarr._maintain.vacuuming import VacuumReport
from awkzarr._opening import nothing_there, open_snapshot
from awkzarr._progress import Progress
from awkzarr._read.snapshot import Snapshot
from awkzarr._read.view import View
from awkzarr._stores.location import StoreLike, locate
from awkzarr._write.destination import check_changeable, check_writable
from awkzarr._write.options import PART_BYTES, Encodings, WriteOptions, positive


def _snapshot(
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


def add_fields(
    store: StoreLike | Dataset,
    fields: Mapping[Any, object],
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
    options = WriteOptions(compression, chunk_bytes, encoding)
    batches = {name: as_batch(values) for name, values in fields.items()}
    snapshot = _snapshot(store, path, storage_options)
    with Progress(progress, "Writing") as bar:
        return Dataset(View(field_changes.add_fields(snapshot, batches, options, bar)))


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
    if not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must be a mapping, not {type(attrs).__name__}")
    snapshot = _snapshot(store, path, storage_options)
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
    options = WriteOptions(compression, chunk_bytes, encoding)
    part_bytes = positive(part_bytes, "part_bytes")
    snapshot = _snapshot(store, path, storage_options)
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
        as its writer may be alive. With 0 none is spared, and with `float("inf")` all are.

    Examples
    --------
    >>> _ = awkzarr.to_zarr([1], "tidy.zarr")
    >>> _ = awkzarr.write_part([2, 3], "tidy.zarr")
    >>> awkzarr.vacuum("tidy.zarr").spared, awkzarr.vacuum("tidy.zarr", older_than=0).objects
    (1, 3)
    """
    return vacuuming.vacuum(_snapshot(store, path, storage_options), older_than)


def repair(
    store: StoreLike | Dataset,
    *,
    apply: bool = False,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> RepairReport:
    """Find what can be kept of a dataset with a gap in its log, a damaged record or lost parts.

    It deletes nothing. A part for which it finds no place stays in the store, and `vacuum`
    spares it. It reads no chunk, so run `Dataset.verify` afterwards.

    Parameters
    ----------
    apply
        Commit what can be kept, which makes the dataset writable again. By default it only
        reports. Let a copy finish first: a part that has not arrived is left out.

    Examples
    --------
    >>> import shutil
    >>> _ = awkzarr.to_zarr([1, 2], "copied.zarr")
    >>> shutil.rmtree("copied.zarr/commits/0")
    >>> print(awkzarr.repair("copied.zarr", apply=True))
    Found: commits/0/zarr.json: it is missing
    Kept 2 row(s) in 1 part(s).
    >>> len(awkzarr.to_zarr([3], "copied.zarr", mode="a"))
    3
    """
    if isinstance(store, Dataset):
        place = _snapshot(store, path, storage_options).store
    else:
        place = locate(store, path, storage_options).store
    if apply:
        check_writable(place)
        check_changeable(place, 3)
    if not place.listable:
        raise AwkzarrError(f"{place.name}: a repair must list the store, which this one forbids")
    if not repairing.has_remains(place):
        raise nothing_there(place)
    return repairing.repair(place, apply=apply)
