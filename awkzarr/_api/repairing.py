"""`repair`."""

from collections.abc import Mapping
from typing import Any

from awkzarr._api.changing import snapshot_of
from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import nothing_there
from awkzarr._core.errors import AwkzarrError
from awkzarr._core.maintain import repairing
from awkzarr._core.maintain.repairing import RepairReport
from awkzarr._core.storage.location import StoreLike, locate
from awkzarr._core.write.destination import check_changeable, check_writable


def repair(
    store: StoreLike | Dataset,
    *,
    apply: bool = False,
    accept_doubts: bool = False,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> RepairReport:
    """Find what can be kept of a dataset with a gap in its log, a damaged record or lost parts.

    It deletes nothing. A part for which it finds no place stays in the store, and `vacuum`
    spares it. Rows whose values are lost are left out. If the rows are lists or ndarrays, and so
    can be the cells of a grid, they become None in their places instead. It does not check the
    chunks, so run `Dataset.verify` afterwards.

    Parameters
    ----------
    apply
        Commit what can be kept, which makes the dataset writable again. By default it only
        reports. Let a copy finish first: a part that has not arrived is left out.
    accept_doubts
        Commit even if the report has `doubts`: rows that were deleted may then be back, and values,
        fields and attrs may be older ones.

    Raises
    ------
    CorruptDataError
        With `apply`, if there are doubts that are not accepted. Its `damage` has them.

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
        place = snapshot_of(store, path, storage_options).store
    else:
        place = locate(store, path, storage_options).store
    if apply:
        check_writable(place)
        check_changeable(place, 3)
    if not place.listable:
        raise AwkzarrError(f"{place.name}: a repair must list the store, which this one forbids")
    if not repairing.has_remains(place):
        raise nothing_there(place)
    return repairing.repair(place, apply=apply, accept_doubts=accept_doubts)
