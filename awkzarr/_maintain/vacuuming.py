"""Removes what no version that is kept reaches, and no writer can still commit.

The clock only chooses which leftovers to remove. What makes that safe is the commit of a horizon
past their names, as `_format/names.py` explains.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from awkzarr._arguments import positive
from awkzarr._chunks import parts, removal
from awkzarr._format import names
from awkzarr._log import records, timeline
from awkzarr._read.snapshot import Snapshot
from awkzarr._stores import consolidated, groups
from awkzarr._stores.local import TEMPORARY, Folder
from awkzarr._write.changes import SetHorizon
from awkzarr._write.destination import begin_change


@dataclass(frozen=True)
class VacuumReport:
    """What `vacuum` freed, and how many uncommitted parts it spared as too young."""

    objects: int
    nbytes: int
    spared: int

    def __str__(self) -> str:
        spared = f"; spared {self.spared:,} recent uncommitted part(s)" if self.spared else ""
        return f"removed {self.objects:,} objects, {self.nbytes:,} bytes{spared}"


def _cutoff(older_than: timedelta | float) -> str:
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


def _stale_temporaries(store: Folder, cutoff: str) -> list[str]:
    """Files that a writer was killed before it could rename."""
    # One that is younger than this vacuum is about to be renamed.
    keys, cutoff = [], min(cutoff, names.time_text(names.now()))
    for folder in ("", "commits", "parts"):
        for name in filter(TEMPORARY.fullmatch, store.names(folder)):
            with suppress(FileNotFoundError):
                key = groups.join(folder, name)
                changed = datetime.fromtimestamp(os.path.getmtime(store.child(key).root), UTC)
                if names.time_text(changed) < cutoff:
                    keys.append(key)
    return keys


def _first_kept(snapshot: Snapshot, keep: int | timedelta | None) -> int | None:
    if keep is None:
        return None
    if isinstance(keep, timedelta):
        if keep < timedelta(0):
            raise ValueError(f"keep cannot be negative, and is {keep}")
    else:
        keep = positive(keep, "keep, unless it is a timedelta,")
    steps = timeline.up_to(snapshot.store, snapshot.state).steps
    if isinstance(keep, int):
        return [number for number, step in steps.items() if not step.is_same][-keep:][0]
    now = names.now()
    recent = [number for number, step in steps.items() if step.time and now - step.time < keep]
    # The version before the first recent one was the latest until then.
    return max(recent[0] - 1, 0) if recent else None


def vacuum(
    opened: Snapshot, older_than: timedelta | float, keep: int | timedelta | None
) -> VacuumReport:
    store, cutoff = opened.store, _cutoff(older_than)
    with begin_change(store, opened.state) as transaction:
        before = opened.at(transaction.state).state
        history = list(records.history(store, before))
        committed, unplaced = records.added(history), records.unplaced(history)
        present = list(filter(names.PART_NAME.fullmatch, store.names("parts")))
        old = {name for name in present if names.part_time(name) < cutoff} - committed - unplaced
        horizon = names.just_after(names.part_time(max(old))) if old else ""
        change = SetHorizon(horizon, _first_kept(opened.at(before), keep))
        snapshot = opened.at(transaction.commit(change))
        reached = {array.path for part in snapshot.each_part() for array in part.arrays()}
    committed |= records.added(records.history(store, snapshot.state, after=before.commit))
    kept = timeline.up_to(store, snapshot.state).stored_parts()
    loaded = {entry.name for entry in snapshot.state.value_parts}
    reached |= removal.arrays_of(store, (kept - loaded) | unplaced)
    folders = removal.folders_of(reached)
    left = set(present) - kept
    in_use = {name for name in left if parts.folder_of(name) in folders}
    gone = (left - unplaced) & (committed | old | in_use)
    doomed = removal.unreached(store, map(parts.folder_of, gone), reached)
    sizes = [size for folder in doomed for size in store.sizes(folder).values()]
    if isinstance(store, Folder):
        temporaries = _stale_temporaries(store, cutoff)
        sizes += [store.size(key) or 0 for key in temporaries]
        doomed += temporaries
    for key in doomed:
        store.delete(key)
    consolidated.refresh(store, 3)
    return VacuumReport(len(sizes), sum(sizes), len(left - gone))
