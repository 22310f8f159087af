"""Deletes the parts that no kept version needs, and that no writer can still commit.

A part that no commit lists may be left over from a failed write, or belong to a writer that is
still at work. The part's age only chooses which of these to delete. What makes that safe is that
the vacuum first commits a *horizon*, a time past their names, after which no writer can commit
them.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from awkzarr._core.errors import StaleDatasetError, listed, positive
from awkzarr._core.format import documents
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import commits, timeline
from awkzarr._core.log.timeline import Timeline
from awkzarr._core.maintain.compact import holds_old_fields
from awkzarr._core.parts import stored_parts
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store
from awkzarr._core.write import needed_parts
from awkzarr._core.write.changes import SetHorizon
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.transaction import DISK_IS_FULL, Transaction

#: The folders in which a killed writer may leave temporary objects.
TOP_FOLDERS = ("", "commits", "parts")
# The disk space that a commit needs besides a new root manifest: a folder and two files, in whole
# blocks.
_COMMIT_OVERHEAD = 16_000
_MOST_LISTED = 5
_UNTIL_COMPACTED = "until `compact` and another vacuum"


@dataclass(frozen=True)
class VacuumReport:
    """What `vacuum` freed, and what it spared."""

    objects: int
    nbytes: int
    #: How many parts stay although no version has them.
    spared: int
    #: A sentence for each reason why something stays.
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join([f"removed {self.objects:,} objects, {self.nbytes:,} bytes", *self.notes])


def vacuum(
    opened: Snapshot,
    older_than: timedelta | float,
    keep: int | timedelta | None,
    message: str | None,
) -> VacuumReport:
    cutoff, keep = cutoff_for(older_than), _checked_keep(keep)
    with begin_change(opened.store, opened.state, message) as transaction:
        job = _Vacuum(opened.at(transaction.state), cutoff, keep)
        after = job.commit(transaction)
    return job.finish(after)


def cutoff_for(older_than: timedelta | float) -> str:
    """Return the time before which an uncommitted part counts as left over."""
    seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"older_than must be a timedelta or seconds, not {older_than!r}")
    if not seconds >= 0:
        raise ValueError(f"older_than cannot be negative or NaN, and is {older_than}")
    if not seconds:
        # An age of zero means every part, even one whose writer's clock was ahead of this one.
        return documents.LAST_TIME
    try:
        return documents.time_text(documents.now() - timedelta(seconds=seconds))
    except OverflowError:
        return ""


class Inventory(NamedTuple):
    """The parts that have a folder in a store, sorted by what the log says about them."""

    present: set[str]
    #: The parts that a commit has added, and that can therefore never be committed again.
    committed: set[str]
    #: The parts that a repair has set aside.
    unplaced: set[str]
    #: The parts that no known commit has added, and that are older than the dataset's horizon.
    barred: set[str]
    #: The other parts, which their writers may still commit.
    pending: set[str]
    #: The versions that led to the state.
    versions: Timeline


def inventory(store: Store, state: Manifest, wanted: Collection[int] = ()) -> Inventory:
    """Read the log and list the parts. The timeline keeps the states of the `wanted` versions."""
    try:
        versions = timeline.up_to(store, state, wanted)
    except StaleDatasetError:
        # The log does not lead to the state. Walking backwards raises for the commit at fault.
        list(commits.history(store, state))
        raise
    present = stored_parts.listed(store)
    unplaced = present & versions.unplaced
    committed = (present & versions.listed_in.keys()) - unplaced
    others = present - committed - unplaced
    barred = {name for name in others if documents.part_time(name) < state.horizon}
    return Inventory(present, committed, unplaced, barred, others - barred, versions)


def older(part_names: Iterable[str], cutoff: str) -> set[str]:
    """Return the parts whose writing began before a time, according to their names."""
    return {name for name in part_names if documents.part_time(name) < cutoff}


def horizon_past(part_names: Iterable[str]) -> str:
    """Return the earliest horizon that bars some parts from being committed."""
    return max((documents.just_after(documents.part_time(name)) for name in part_names), default="")


def _sizes_of(store: Store, folders: Iterable[str], files: Sequence[str] = ()) -> list[int]:
    """Return the size of each object in some folders, and of some single files."""
    inside = (size for folder in folders for size in store.sizes(folder).values())
    return [*inside, *(size or 0 for size in store.size_many(files))]


def delete(store: Store, folders: Sequence[str], files: Sequence[str]) -> list[int]:
    """Delete some folders and files, and return the size of each object that was deleted."""
    sizes = _sizes_of(store, folders, files)
    disk = store.deferred()
    for key in (*folders, *files):
        disk.delete(key)
    disk.sync()
    return sizes


def _first_kept(versions: Timeline, keep: int | timedelta | None) -> int | None:
    """Return the first version that `keep` spares, or None if only the latest is spared."""
    if keep is None:
        return None
    steps = versions.steps
    if isinstance(keep, int):
        return [number for number, step in steps.items() if not step.is_same][-keep:][0]
    now = documents.now()
    recent = [number for number, step in steps.items() if step.time and now - step.time < keep]
    # The version before the first recent one was still the latest within the period.
    return max(recent[0] - 1, 0) if recent else None


def _checked_keep(keep: int | timedelta | None) -> int | timedelta | None:
    if isinstance(keep, timedelta):
        if keep < timedelta(0):
            raise ValueError(f"keep cannot be negative, and is {keep}")
        return keep
    return keep if keep is None else positive(keep, "keep, unless it is a timedelta,")


class _Vacuum:
    """One vacuum, in three steps: it surveys the store, commits, and then deletes."""

    def __init__(self, before: Snapshot, cutoff: str, keep: int | timedelta | None) -> None:
        self._before, self._store, self._cutoff = before, before.store, cutoff
        #: The paths of the arrays of each part of the latest version.
        self._arrays: dict[str, list[str]] = {}
        self._uncompacted = self._read_latest_parts()
        self._found = found = inventory(before.store, before.state)
        #: The uncommitted parts that are old enough to count as left over.
        self._old = older(found.pending, cutoff)
        self._change = SetHorizon(horizon_past(self._old), _first_kept(found.versions, keep))
        #: The size of each object that has been deleted.
        self._sizes: list[int] = []

    def _read_latest_parts(self) -> tuple[str, ...]:
        """Note the latest version's arrays, and return a sentence if they hold removed values.

        It raises if a part document is damaged, as earlier versions may then be all that is left.
        """
        snapshot, has_old_fields = self._before, False
        for part in snapshot.each_part():
            self._arrays[part.name] = [array.path for array in part.arrays()]
            if not (snapshot.state.edits or has_old_fields):
                has_old_fields = holds_old_fields(snapshot, part)
        if snapshot.state.edits:
            return (f"Deleted and replaced rows remain in their parts {_UNTIL_COMPACTED}.",)
        if has_old_fields:
            return (f"Old fields leave values or statistics behind {_UNTIL_COMPACTED}.",)
        return ()

    def _needs(self, state: Manifest, first_kept: int = -1) -> needed_parts.Needs:
        return needed_parts.needs(
            self._store,
            state,
            self._found.versions,
            first_kept=first_kept,
            unplaced=self._found.unplaced,
            known_arrays=self._arrays,
        )

    def _delete(self, needs: needed_parts.Needs, dead: set[str]) -> None:
        """Delete what no version needs of the `dead` parts, which nobody can commit any more."""
        files = self._store.temporaries(TOP_FOLDERS, self._cutoff)
        self._sizes += delete(self._store, needs.unneeded(self._store, dead), files)

    def commit(self, transaction: Transaction) -> Manifest:
        """Commit the vacuum. On a full disk, first delete what is safe to delete without it."""
        try:
            return transaction.commit(self._change)
        except OSError as error:
            if error.errno not in DISK_IS_FULL:
                raise
        dead = self._found.committed | self._found.barred
        self._delete(self._needs(self._before.state), dead)
        try:
            return transaction.commit(self._change)
        except OSError as error:
            if error.errno not in DISK_IS_FULL:
                raise
            raise OSError(error.errno, self._room_needed(dead | self._old)) from error

    def _room_needed(self, dead: set[str]) -> str:
        """Return the message that says how much room the commit needs, and what it would free."""
        store, state, keep = self._store, self._before.state, self._change.keep
        needs = self._needs(state, state.head if keep is None else keep)
        gain = sum(_sizes_of(store, needs.unneeded(store, dead)))
        room = (store.size(groups.V3) or 0) + _COMMIT_OVERHEAD
        return (
            f"{store.name}: the disk is full, and a vacuum must commit before it deletes. Free "
            f"about {room / 1000:,.0f} kB and run it again; it will then free {gain / 1000:,.0f} kB"
        )

    def finish(self, after: Manifest) -> VacuumReport:
        """Delete what the committed state `after` allows, and report what went and what stays."""
        store, found, versions = self._store, self._found, self._found.versions
        # This reads back the vacuum's own commit, and any that other writers made before it.
        versions.extend_to(after)
        needs = self._needs(after)
        recent = (name for name, n in versions.listed_in.items() if n > self._before.state.commit)
        # A retried change of fields can reuse the arrays of a part that it never committed.
        folders = stored_parts.folders_of(needs.arrays)
        in_use = {name for name in found.pending if stored_parts.folder_of(name) in folders}
        dead = found.committed | found.barred | self._old | in_use
        dead |= found.present.intersection(recent)
        self._delete(needs, dead)
        groups.refresh(store, 3)
        young = found.pending - dead
        unplaced = found.unplaced - after.part_names()
        in_doubt = set(filter(needs.may_hide_use_of, dead - needs.parts))
        notes = (*_spared(after, needs, young, unplaced, in_doubt), *self._uncompacted)
        spared = len(young) + len(unplaced) + len(in_doubt)
        return VacuumReport(len(self._sizes), sum(self._sizes), spared, notes)


def _spared(
    state: Manifest,
    needs: needed_parts.Needs,
    young: set[str],
    unplaced: set[str],
    in_doubt: set[str],
) -> Iterator[str]:
    """Yield a sentence for each reason why parts outside the latest version stay."""
    if young:
        yield f"Spared {len(young):,} part(s) that a writer may still commit."
    if unplaced:
        yield f"Spared {len(unplaced):,} part(s) that a repair set aside."
    if earlier := needs.parts - state.part_names() - unplaced:
        tags = f", with the tags {listed(sorted(state.tags), _MOST_LISTED)}" if state.tags else ""
        yield f"Spared {len(earlier):,} part(s) of the earlier versions that are kept{tags}."
    if in_doubt:
        unreadable = [stored_parts.document_key(name, 3) for name in sorted(needs.unreadable_parts)]
        unreadable += [f"tag {name}" for name in sorted(needs.unreadable_tags)]
        yield (
            f"Spared {len(in_doubt):,} part(s) whose arrays may be in use, as these cannot be "
            f"read: {listed(unreadable, _MOST_LISTED)}. `verify` tells more."
        )
