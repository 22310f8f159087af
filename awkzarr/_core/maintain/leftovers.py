"""What failed writes leave in a store, and how to tell it from the work of a writer that is alive.

The clock only chooses which leftovers to remove. What makes that safe is the commit of a horizon
past their names, as `_format/names.py` explains.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from awkzarr._core.format import names
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import records
from awkzarr._core.parts import parts
from awkzarr._core.storage import conditions, groups
from awkzarr._core.storage.local import TEMPORARY, Folder
from awkzarr._core.storage.store import Store
from awkzarr._core.storage.temporaries import is_older


def cutoff_for(older_than: timedelta | float) -> str:
    """The time before which an uncommitted part counts as left over."""
    seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"older_than must be a timedelta or seconds, not {older_than!r}")
    if not seconds >= 0:
        raise ValueError(f"older_than cannot be negative or NaN, and is {older_than}")
    if not seconds:
        # That includes a part whose writer's clock was ahead of ours.
        return names.LAST_TIME
    try:
        return names.time_text(names.now() - timedelta(seconds=seconds))
    except OverflowError:
        return ""


class Inventory(NamedTuple):
    """The parts that have a folder in a store, by what the log says of them."""

    present: set[str]
    #: A commit has brought them in, so they can never be committed again.
    committed: set[str]
    #: A repair has set them aside.
    unplaced: set[str]
    #: They are not known to have been committed, and a horizon already bars them.
    barred: set[str]
    #: Their writers may still commit them.
    pending: set[str]


def inventory(store: Store, state: Manifest) -> Inventory:
    history = list(records.history(store, state))
    present = parts.listed(store)
    unplaced = present & records.unplaced(history)
    committed = (present & records.added(history)) - unplaced
    others = present - committed - unplaced
    barred = {name for name in others if names.part_time(name) < state.horizon}
    return Inventory(present, committed, unplaced, barred, others - barred)


def older(part_names: Iterable[str], cutoff: str) -> set[str]:
    return {name for name in part_names if names.part_time(name) < cutoff}


def horizon_past(part_names: Iterable[str]) -> str:
    """The earliest horizon that bars some parts."""
    return max((names.just_after(names.part_time(name)) for name in part_names), default="")


def temporaries(store: Store, cutoff: str, folders: Sequence[str] = ()) -> list[str]:
    """The temporary objects of killed writers, in the usual folders and in some more."""
    folders = ("", "commits", "parts", *folders)
    if store.renames:
        found = ((folder, name) for folder in folders for name in store.names(folder))
        return [groups.join(folder, name) for folder, name in found if is_older(name, cutoff)]
    if not isinstance(store, Folder):
        return conditions.leftovers(store, cutoff)
    # One that is younger than this call is about to be renamed.
    keys, cutoff = [], min(cutoff, names.time_text(names.now()))
    for folder in folders:
        for name in filter(TEMPORARY.fullmatch, store.names(folder)):
            with suppress(FileNotFoundError):
                key = groups.join(folder, name)
                changed = datetime.fromtimestamp(os.path.getmtime(store.child(key).root), UTC)
                if names.time_text(changed) < cutoff:
                    keys.append(key)
    return keys


def sizes_of(store: Store, folders: Iterable[str], files: Sequence[str] = ()) -> list[int]:
    """The length of each object in some folders, and of some single files."""
    inside = (size for folder in folders for size in store.sizes(folder).values())
    return [*inside, *(size or 0 for size in store.size_many(files))]


def delete(store: Store, folders: Sequence[str], files: Sequence[str]) -> list[int]:
    """Delete some folders and files, and return the length of each object that went."""
    sizes = sizes_of(store, folders, files)
    disk = store.deferred()
    for key in (*folders, *files):
        disk.delete(key)
    disk.sync()
    return sizes
