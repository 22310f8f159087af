"""Removes what the current state does not reach, and no writer can still commit."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from awkzarr._chunks import parts
from awkzarr._format.manifest import PART_NAME, Commit, part_time, time_text
from awkzarr._log import commits
from awkzarr._maintain.changing import changing
from awkzarr._read.source import Snapshot
from awkzarr._stores import groups
from awkzarr._stores.local import TEMPORARY, Folder


@dataclass(frozen=True)
class VacuumReport:
    """What `vacuum` freed, and how many uncommitted parts it spared as too young."""

    objects: int
    nbytes: int
    spared: int

    def __str__(self) -> str:
        spared = f"; spared {self.spared:,} recent uncommitted part(s)" if self.spared else ""
        return f"removed {self.objects:,} objects, {self.nbytes:,} bytes{spared}"


def _horizon(older_than: timedelta | float) -> datetime:
    if isinstance(older_than, int | float) and not isinstance(older_than, bool):
        older_than = timedelta(seconds=older_than)
    if not isinstance(older_than, timedelta):
        raise TypeError(f"older_than must be a timedelta or seconds, not {older_than!r}")
    if older_than < timedelta(0):
        raise ValueError("older_than cannot be negative")
    now = datetime.now(UTC)
    return now - min(older_than, now - datetime.fromtimestamp(0, UTC))


def _stale_temporaries(store: Folder, horizon: datetime) -> list[str]:
    """Files that a writer was killed before it could rename."""
    keys = []
    for folder in ("", "commits", "parts"):
        for name in filter(TEMPORARY.fullmatch, store.names(folder)):
            with suppress(FileNotFoundError):
                key = groups.join(folder, name)
                if os.path.getmtime(store.child(key).root) < horizon.timestamp():
                    keys.append(key)
    return keys


def vacuum(snapshot: Snapshot, older_than: timedelta | float) -> VacuumReport:
    store, horizon = snapshot.store, _horizon(older_than)
    with changing(snapshot) as change:
        # From this commit on, no older part can join the dataset.
        snapshot = change.commit(lambda _: Commit(action="vacuum", horizon=time_text(horizon)))
        reached = {array.path for part in snapshot.each_part() for array in part.record.arrays}
    current = {parts.folder_of(entry.name) for entry in snapshot.state.parts}
    in_use = current | {path.rpartition("/")[0] for path in reached}
    committed = {name for one in commits.read_log(store, snapshot.state) for name in one.added()}
    doomed, spared = [], 0
    for name in filter(PART_NAME.fullmatch, store.names("parts")):
        folder = parts.folder_of(name)
        if folder in current:
            continue
        if folder in in_use:
            inside = (f"{folder}/{one}" for one in store.names(folder) if one != groups.V3)
            doomed += [path for path in inside if path not in reached]
        elif name in committed or part_time(name) < time_text(horizon):
            doomed.append(folder)
        else:
            spared += 1
    sizes = [size for folder in doomed for size in store.sizes(folder).values()]
    if isinstance(store, Folder):
        temporaries = _stale_temporaries(store, horizon)
        sizes += [store.size(key) or 0 for key in temporaries]
        doomed += temporaries
    for key in doomed:
        store.delete(key)
    return VacuumReport(len(sizes), sum(sizes), spared)
