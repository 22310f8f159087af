"""`vacuum` and `purge`, which delete what a dataset no longer needs."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from awkzarr._api.changing import snapshot_of
from awkzarr._api.dataset import Dataset
from awkzarr._core.maintain import purging, vacuuming
from awkzarr._core.maintain.purging import PurgeReport
from awkzarr._core.maintain.vacuuming import VacuumReport
from awkzarr._core.progress import Progress
from awkzarr._core.storage.location import StoreLike


def vacuum(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    older_than: timedelta | float = timedelta(days=7),
    keep: int | timedelta | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> VacuumReport:
    """Delete the parts that only earlier versions need, and those of failed writes.

    It spares what a tag reaches, and whatever a damaged record may name. The report's `notes` say
    what stays, and why. A Dataset of a version that it removes raises `StaleDatasetError`.

    Parameters
    ----------
    older_than
        A timedelta, or seconds. A part that was never committed is spared until it is this old,
        as its writer may be alive. With 0 none is spared, and with `float("inf")` all are.
    keep
        Spare so many of the latest versions, not counting vacuums, tags and calls that found
        nothing to do; or for a timedelta, every version that the dataset has had for that long.
        By default only the latest.

    Examples
    --------
    >>> _ = awkzarr.to_zarr([1], "tidy.zarr")
    >>> _ = awkzarr.write_part([2, 3], "tidy.zarr")
    >>> awkzarr.vacuum("tidy.zarr").spared, awkzarr.vacuum("tidy.zarr", older_than=0).objects
    (1, 3)
    """
    return vacuuming.vacuum(snapshot_of(store, path, storage_options), older_than, keep)


def purge(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    older_than: timedelta | float = timedelta(days=7),
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> PurgeReport:
    """Erase every value that the latest version lacks, for good. It ends all earlier versions.

    That covers deleted and replaced rows, dropped fields, values under a mask, unused categories,
    statistics, old attrs and fill values, and the leftovers of failed writes. The members of an
    ordered type stay. If it is killed, the dataset is whole; run it again.

    Parameters
    ----------
    older_than
        A timedelta, or seconds. A part that no version has is deleted only if it is this old, as
        its writer may be alive. Pass 0 if no writer is.

    Raises
    ------
    AwkzarrError
        If such a part is younger, or a tagged version needs what would be removed. The
        error names them, and nothing is erased. Other tagged versions stay readable.

    Examples
    --------
    >>> ds = awkzarr.to_zarr(["keep", "secret"], "erased.zarr")
    >>> _ = awkzarr.delete_rows(ds, rows=[1])
    >>> awkzarr.purge("erased.zarr").rewritten
    1
    >>> [one.action for one in awkzarr.history("erased.zarr")]
    ['purge']
    """
    snapshot = snapshot_of(store, path, storage_options)
    with Progress(progress, "Purging") as bar:
        return purging.purge(snapshot, older_than, bar)
