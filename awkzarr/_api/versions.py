"""`history`, `restore`, `tag` and `untag`."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import as_dataset, nothing_there, snapshot_of, view_of
from awkzarr._core.errors import AwkzarrError, quoted
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import timeline
from awkzarr._core.log.state import load
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.changes import AddTag, RemoveTag, Restore, existing
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.transaction import Change
from awkzarr._display.history import History, Version

#: What a command line takes for a version's number, and so no tag may look like.
NUMBER = re.compile(r"[-+]?[0-9]+")
_LONGEST_TAG = 200


def history(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> History:
    """Every version of a dataset, up to the latest. It reads the commit log and no part.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([1, 2, 3], "logged.zarr")
    >>> _ = awkzarr.delete_rows(ds, rows=[0])
    >>> [(one.version, one.action, one.rows) for one in awkzarr.history("logged.zarr")]
    [(0, 'create', 3), (1, 'delete', 2)]
    """
    if not isinstance(source := view_of(store, path, storage_options).source, Snapshot):
        raise AwkzarrError(f"{source.name}: only a single awkzarr dataset has a history")
    state = load(source.store, reading=True) if isinstance(store, Dataset) else source.state
    if state is None:
        raise nothing_there(source.store)
    if state.zarr_format == 2:
        return History([Version(state.head, None, "create", state.length, (), True)])
    found, tags = timeline.up_to(source.store, state), dict[int, tuple[str, ...]]()
    for name, number in sorted(state.tags.items()):
        tags[number] = (*tags.get(number, ()), name)
    readable = found.readable()
    return History(
        Version(number, step.time, step.action, step.rows, tags.get(number, ()), number in readable)
        for number, step in found.steps.items()
    )


def _commit(snapshot: Snapshot, change_after: Callable[[Manifest], Change]) -> Snapshot:
    # Its own `with` would report a version that is gone as a conflict.
    with closing(begin_change(snapshot.store, snapshot.state)) as transaction:
        return snapshot.at(transaction.commit(change_after(existing(transaction.state))))


def restore(
    store: StoreLike | Dataset,
    version: int | str,
    *,
    path: str | None = None,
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
        return Restore(opened.store, timeline.number_of(version, latest, opened.name))

    return as_dataset(_commit(opened, change), store)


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
    version: int | str | None = None,
    *,
    path: str | None = None,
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
        return AddTag(opened.store, name, timeline.number_of(wanted, latest, opened.name))

    return as_dataset(_commit(opened, change), store)


def untag(
    store: StoreLike | Dataset,
    name: str,
    *,
    path: str | None = None,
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
    return as_dataset(_commit(opened, lambda _: RemoveTag(opened.name, name)), store)
