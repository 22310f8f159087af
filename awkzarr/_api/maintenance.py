"""The functions for a dataset's versions, tags and attrs, and those that keep it tidy and sound."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from datetime import timedelta
from typing import Any

from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import as_dataset, nothing_there, snapshot_of, view_of
from awkzarr._core.errors import AwkzarrError, positive, quoted
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import timeline
from awkzarr._core.log.state import load
from awkzarr._core.log.timeline import VersionName
from awkzarr._core.maintain import compact as compaction
from awkzarr._core.maintain import purge as purging
from awkzarr._core.maintain import repair as repairing
from awkzarr._core.maintain import vacuum as vacuuming
from awkzarr._core.maintain.purge import PurgeReport
from awkzarr._core.maintain.repair import RepairReport
from awkzarr._core.maintain.vacuum import VacuumReport
from awkzarr._core.progress import Progress
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.location import StoreLike, locate
from awkzarr._core.write.changes import AddTag, RemoveTag, Restore, SetAttrs, existing
from awkzarr._core.write.destination import begin_change, check_changeable, check_writable
from awkzarr._core.write.options import PART_BYTES, ChunkBytes, Compression, Encodings, WriteOptions
from awkzarr._core.write.transaction import Change, checked_message
from awkzarr._display.history import History, Version

#: The command line reads text that matches this as a version's number, so no tag may match.
NUMBER = re.compile(r"[-+]?[0-9]+")
_LONGEST_TAG = 200


def history(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> History:
    """List every version of a dataset, up to the latest. It reads the commit log and no part.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([1, 2, 3], "logged.zarr")
    >>> _ = awkzarr.delete_rows(ds, rows=[0], message="a test run")
    >>> [(one.action, one.rows, one.deleted, one.message) for one in awkzarr.history("logged.zarr")]
    [('create', 3, 0, None), ('delete', 2, 1, 'a test run')]
    """
    if not isinstance(source := view_of(store, path, storage_options).source, Snapshot):
        raise AwkzarrError(f"{source.name}: only a single awkzarr dataset has a history")
    state = load(source.store, reading=True) if isinstance(store, Dataset) else source.state
    if state is None:
        raise nothing_there(source.store)
    if state.zarr_format == 2:
        return History(
            [Version(state.head, None, "create", state.length, (), True, state.length, 0, 0)]
        )
    found, tags = timeline.up_to(source.store, state), dict[int, tuple[str, ...]]()
    for name, number in sorted(state.tags.items()):
        tags[number] = (*tags.get(number, ()), name)
    readable = found.readable()
    return History(
        Version(
            number,
            step.time,
            step.action,
            step.rows,
            tags.get(number, ()),
            number in readable,
            *step.effect[:3],
            tuple(".".join(path) for path in step.effect.columns),
            step.effect.message,
        )
        for number, step in found.steps.items()
    )


def _commit(
    snapshot: Snapshot, change_after: Callable[[Manifest], Change], message: str | None
) -> Snapshot:
    """Commit the change that `change_after` makes from the latest state."""
    # Use `closing`: `with transaction` would report a vacuumed version as a `ConflictError`.
    with closing(begin_change(snapshot.store, snapshot.state, message)) as transaction:
        return snapshot.at(transaction.commit(change_after(existing(transaction.state))))


def restore(
    store: StoreLike | Dataset,
    version: VersionName,
    *,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Make an earlier version the latest again, in a new commit that copies nothing.

    Parameters
    ----------
    version
        As in `awkzarr.open`. -2 undoes the last call that asked for a change, even one that found
        nothing to do. Tags stay as they are, and a `vacuum` cannot be undone, so after those
        calls it changes nothing.

    Raises
    ------
    StaleDatasetError
        If the data of that version is gone.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([1, 2, 3], "undone.zarr")
    >>> _ = awkzarr.delete_rows(ds, rows=[0, 1])
    >>> awkzarr.restore("undone.zarr", ds.version).read().to_list()
    [1, 2, 3]
    """
    opened = snapshot_of(store, path, storage_options)

    def change(latest: Manifest) -> Change:
        return Restore(opened.store, timeline.number_of(opened.store, latest, version))

    return as_dataset(_commit(opened, change, message), store)


def _check_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a tag must be a string, not {name!r}")
    if not 0 < len(name) <= _LONGEST_TAG or NUMBER.fullmatch(name) or not name.isprintable():
        raise ValueError(
            f"a tag must have 1 to {_LONGEST_TAG} printable characters and be no whole number, "
            f"unlike {quoted(name[:_LONGEST_TAG])}"
        )


def tag(
    store: StoreLike | Dataset,
    name: str,
    version: VersionName | None = None,
    *,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Name a version, and keep it readable: `vacuum` and `mode="w"` spare what a tag reaches.

    Parameters
    ----------
    version
        As in `awkzarr.open`. By default that of the Dataset, or else the latest.

    Examples
    --------
    >>> _ = awkzarr.tag(awkzarr.to_zarr([1, 2], "cited.zarr"), "paper")
    >>> _ = awkzarr.to_zarr([3], "cited.zarr", mode="w")
    >>> awkzarr.from_zarr("cited.zarr", version="paper").to_list()
    [1, 2]
    """
    _check_name(name)
    opened = snapshot_of(store, path, storage_options)

    def change(latest: Manifest) -> Change:
        wanted = opened.state.head if version is None else version
        return AddTag(opened.store, name, timeline.number_of(opened.store, latest, wanted))

    return as_dataset(_commit(opened, change, message), store)


def untag(
    store: StoreLike | Dataset,
    name: str,
    *,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Remove a tag. The next `vacuum` may then remove the data of its version.

    Examples
    --------
    >>> ds = awkzarr.tag(awkzarr.to_zarr([1], "uncited.zarr"), "draft")
    >>> awkzarr.history(awkzarr.untag(ds, "draft"))[0].tags
    ()
    """
    _check_name(name)
    opened = snapshot_of(store, path, storage_options)
    return as_dataset(_commit(opened, lambda _: RemoveTag(opened.store, name), message), store)


def update_attrs(
    store: StoreLike | Dataset,
    attrs: Mapping[str, Any],
    *,
    replace: bool = False,
    path: str | None = None,
    message: str | None = None,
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
    snapshot = snapshot_of(store, path, storage_options)
    with begin_change(snapshot.store, snapshot.state, message) as transaction:
        return as_dataset(snapshot.at(transaction.commit(SetAttrs(attrs, replace))), store)


def compact(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    part_bytes: int = PART_BYTES,
    executor: Executor | None = None,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
    bundle: bool | None = None,
    progress: bool | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Merge neighbouring small parts, and write those with deleted or updated rows again.

    Others can read and append meanwhile. The old parts stay, for earlier versions, until `vacuum`.

    Parameters
    ----------
    part_bytes
        The most that a merged part takes in memory. It needs about twice this, in each worker.
    executor
        Write the new parts on a `concurrent.futures` executor, as in `awkzarr.add_fields`.
    bundle
        True or False converts every part to bundles, or from them, and is remembered. By default
        the parts follow what the dataset remembers, or else those with many small arrays are
        bundled.
    compression, chunk_bytes, encoding
        As in `awkzarr.to_zarr`, for the merged parts; by default as the dataset remembers. Those
        that are given are remembered from then on. No value changes: a lossy filter is left out
        for a buffer that it would round.
    store, path, progress, message, storage_options
        As in `awkzarr.to_zarr`.

    Examples
    --------
    >>> for n in range(3):
    ...     _ = awkzarr.to_zarr([n], "many.zarr", mode="a")
    >>> awkzarr.compact("many.zarr").verify().parts
    1
    """
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    part_bytes = positive(part_bytes, "part_bytes")
    snapshot = snapshot_of(store, path, storage_options)
    with Progress(progress, "Compacting", "task" if executor else "B") as bar:
        snapshot = compaction.compact(snapshot, options, part_bytes, bar, message, executor)
    return as_dataset(snapshot, store)


def vacuum(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    older_than: timedelta | float = timedelta(days=7),
    keep: int | timedelta | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> VacuumReport:
    """Delete the parts that only earlier versions need, and those of failed writes.

    It spares what a tag reaches, and whatever a damaged document may name. The report's `notes`
    say what stays, and why. A Dataset of a version that it removes raises `StaleDatasetError`.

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
    return vacuuming.vacuum(snapshot_of(store, path, storage_options), older_than, keep, message)


def purge(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    older_than: timedelta | float = timedelta(days=7),
    progress: bool | None = None,
    message: str | None = None,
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
        return purging.purge(snapshot, older_than, bar, message)


def repair(
    store: StoreLike | Dataset,
    *,
    apply: bool = False,
    accept_doubts: bool = False,
    path: str | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> RepairReport:
    """Find what can be kept of a dataset with a gap in its log, a damaged document or lost parts.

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
    return repairing.repair(
        place, checked_message(message), apply=apply, accept_doubts=accept_doubts
    )
