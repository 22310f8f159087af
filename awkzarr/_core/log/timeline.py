"""Every version of a dataset, and which versions can still be read, worked out from the log alone.

A vacuum, an overwrite or a purge deletes parts only after its commit. So the log, unlike the store,
also tells of the parts that are about to be deleted, and a restore or a tag that is committed later
cannot come to depend on such parts.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from awkzarr._core.errors import (
    CorruptDataError,
    Malformed,
    NoSuchName,
    StaleDatasetError,
    listed,
    quoted,
)
from awkzarr._core.format import documents
from awkzarr._core.format.commit import RESTORE, VACUUM, Commit, KeptVersion, Purge
from awkzarr._core.format.manifest import Manifest, Tags
from awkzarr._core.layout.node import Path
from awkzarr._core.log import commits
from awkzarr._core.storage.store import Store

#: A version's number, a negative number that counts from the latest version, a tag, or a time.
VersionName = int | str | datetime
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Effect(NamedTuple):
    """What a commit did, for people. The numbers of rows are None where the log does not tell."""

    added: int | None = None
    changed: int | None = None
    deleted: int | None = None
    columns: tuple[Path, ...] = ()
    message: str | None = None


def _effect(commit: Commit, before: Manifest | None, after: Manifest) -> Effect:
    said, old = (commit.columns, commit.message), before.length if before else 0
    if commit.is_checkpoint or commit.action == RESTORE:
        return Effect(None, None, None, *said)
    if commit.contents:
        return Effect(after.length, 0, old, *said)
    added = sum(part.rows for part in commit.append)
    changed = sum(patch.rows.count for patch in commit.own_patches)
    fields = [path for patch in commit.own_patches for path in patch.fields]
    if changed and not fields:
        fields = [(name,) for name, _ in after.node.fields()]
    columns = commit.columns or tuple(fields)
    return Effect(added, changed, old + added - after.length, columns, commit.message)


class Step(NamedTuple):
    """What the log says about one version."""

    time: datetime | None
    action: str
    rows: int
    #: Whether the version has the same contents as the version before, as after a tag or a vacuum.
    is_same: bool
    token: str
    #: The last version that did more than append, compact, tag or set attrs. If two versions have
    #: the same `origin`, the earlier version's rows are the first rows of the later version.
    origin: int
    effect: Effect = Effect()


class Timeline:
    """The versions up to the commit `last`, and the parts that those versions need.

    `steps` sums up every version, and `states` has the whole state of the `wanted` versions. Damage
    to the log is noted in `damage` and not raised; `up_to` raises it.
    """

    def __init__(self, store: Store, last: int, wanted: Collection[int] = ()) -> None:
        self._store, self._wanted = store, wanted
        self._forget()
        #: The error for the last lost or damaged commit, if no checkpoint comes after that commit.
        self.damage: CorruptDataError | None = None
        #: For each part, the last commit that lists it, counting from the last checkpoint on.
        self.listed_in: dict[str, int] = {}
        #: The parts that a repair set aside, and that no later commit has dealt with.
        self.unplaced: set[str] = set()
        self._tags: Tags = {}
        #: The state after the last commit that was read, unless damage hides it.
        self._state: Manifest | None = None
        self._read(range(last + 1))

    def _read(self, numbers: range) -> None:
        store = self._store
        for step in commits.replay(store, self._state, commits.fetch(store, numbers), check=False):
            number, commit, state, damage = step
            if commit and commit.purged_by is not None and commit.purged_by >= numbers.stop:
                raise commits.purged_since(store)
            if damage:
                self.damage = damage
                self._retire_all_but((), number)
            elif commit and not step.is_passed_over:
                self._note(number, commit, state)
            self._state = state

    def extend_to(self, state: Manifest) -> None:
        """Read the commits up to a later state, and raise unless they lead to that state."""
        if not self.damage:
            self._read(range(self._state.commit + 1 if self._state else 0, state.head + 1))
        if self.damage:
            raise self.damage
        if self._state is None or self._state.token != state.token:
            name = self._store.name
            raise StaleDatasetError(f"{name} was removed and written anew. Open it again.")

    def _forget(self) -> None:
        """Drop all that is known about versions and their parts, as a purge does."""
        self.steps: dict[int, Step] = {}
        self.states: dict[int, Manifest] = {}
        #: For each part, the version that first had the part, where the log shows that version.
        self.made_in: dict[str, int] = {}
        #: The parts that may use arrays in other parts' folders, as after a change of fields. Each
        #: comes with the first version that is known to have the part.
        self.borrowers: dict[str, int] = {}
        #: The parts of the latest version, each with the version that added the part.
        self._present: dict[str, int] = {}
        #: The parts that have left the dataset and are still stored, with the versions that had
        #: them.
        self._retired: dict[str, list[range]] = {}
        #: The runs of versions that have lost a part.
        self._gone: list[range] = []

    def _note(self, number: int, commit: Commit, state: Manifest | None) -> None:
        """Note what a commit did. `state` is the state after it, or None after earlier damage."""
        before = self._state
        self._tags = self._tags if commit.tags is None else commit.tags
        if state:
            if commit.is_checkpoint:
                self.damage, self.listed_in = None, {}
            if commit.purge:
                self._start_at_purge(commit.purge, number)
            only_grows = commit.revises.isdisjoint(("edits", "parts"))
            origin = self.steps[before.head].origin if before and only_grows else number
            if commit.contents or commit.replace or (commit.edits, commit.indexes) != (None, None):
                self._retire_all_but(state.part_names(), number)
            self._note_added(commit, number)
            time, is_same = _time_of(commit), commit.keeps_contents
            step = Step(time, commit.action, state.length, is_same, state.token, origin)
            self._add_version(state, step._replace(effect=_effect(commit, before, state)))
        if commit.starts_anew or commit.action == VACUUM:
            self._note_deletion(number if commit.keep is None else commit.keep)

    def _add_version(self, state: Manifest, step: Step) -> None:
        self.steps[state.head] = step
        if state.head in self._wanted:
            self.states[state.head] = state

    def _note_added(self, commit: Commit, number: int) -> None:
        lists_again = commit.is_checkpoint or commit.action == RESTORE
        names = commits.added([commit])
        self.listed_in.update(dict.fromkeys(names, number))
        if commit.starts_anew or commit.purge:
            self.unplaced = commits.unplaced([commit])
        else:
            self.unplaced -= names
        for name in names - self._present.keys():
            self._present[name] = number
            if name not in self.made_in and name not in self.borrowers:
                if not lists_again:
                    self.made_in[name] = number
                if lists_again or (commit.form and commit.replace):
                    self.borrowers[name] = number

    def _start_at_purge(self, purge: Purge, number: int) -> None:
        """Forget the versions before a purge, except those that the purge's commit describes."""
        self._forget()
        try:
            with documents.parsing(self._store.name, commits.key_of(number)):
                for kept in purge.kept:
                    self._add_kept(kept, number)
        except CorruptDataError as error:
            self.damage = error

    def _add_kept(self, kept: KeptVersion, purge: int) -> None:
        state = Commit(action=kept.action, token=kept.token, contents=kept.contents).apply(None)
        state.check()
        if state.head >= purge:
            raise Malformed("it describes a version that comes after it")
        time, origin = documents.parse_time(kept.time), purge if kept.leads else state.head
        self._add_version(state, Step(time, kept.action, state.length, False, kept.token, origin))
        for name in state.part_names():
            self._retired.setdefault(name, []).append(range(state.head, state.head + 1))
            self.borrowers[name] = purge

    def _retire_all_but(self, parts: Iterable[str], number: int) -> None:
        """Note that from the version `number` on, the dataset has no part but the given ones."""
        for name in self._present.keys() - parts:
            self._retired.setdefault(name, []).append(range(self._present.pop(name), number))

    def _note_deletion(self, first_kept: int) -> None:
        """Count as deleted each part that no tag and no version from `first_kept` on needs."""
        for name in self._retired.keys() - self.stored_parts(first_kept):
            self._gone += self._retired.pop(name)

    def stored_parts(self, first_kept: int = -1) -> set[str]:
        """Return the names of the committed parts that have not been deleted.

        With `first_kept`, it returns only the parts of tagged versions and of the versions from
        `first_kept` on.
        """
        tagged = set(self._tags.values())
        return set(self._present).union(
            name
            for name, spans in self._retired.items()
            if spans[-1].stop > first_kept or any(one in span for span in spans for one in tagged)
        )

    def readable(self) -> set[int]:
        """Return the numbers of the versions that still have all their parts."""
        changes = np.zeros(max(self.steps, default=0) + 2, np.int64)
        for span in self._gone:
            changes[span.start] += 1
            changes[min(span.stop, len(changes) - 1)] -= 1
        return self.steps.keys() & np.flatnonzero(np.cumsum(changes) == 0).tolist()


def _time_of(commit: Commit) -> datetime | None:
    """Return when a commit was made. For a commit without a time, its newest part's name tells."""
    parts = (documents.part_time(part.name) for part in commit.added())
    return documents.parse_time(commit.time or max(parts, default=""))


def up_to(store: Store, state: Manifest, wanted: Collection[int] = ()) -> Timeline:
    """Return the timeline that leads to a state. It raises if the log is damaged."""
    timeline = Timeline(store, state.head, wanted)
    timeline.extend_to(state)
    return timeline


def _latest_at(store: Store, latest: Manifest, time: datetime) -> int:
    """Return the number of the version that was the latest at some time."""
    if time != time:
        raise ValueError("version cannot be NaT")
    steps = up_to(store, latest).steps if latest.zarr_format == 3 else {}
    # A pandas Timestamp becomes a plain datetime, as only that has `astimezone()` for local time.
    time = datetime.combine(time.date(), time.timetz())
    # A time without a zone may be local, as `datetime.now()` is, or in UTC, as `history` shows it.
    readings = [time if time.tzinfo else time.replace(tzinfo=UTC)]
    # The years at the ends of the calendar have no local time.
    with suppress(ValueError, OverflowError):
        readings.append(time.astimezone())
    found = {
        max((n for n, step in steps.items() if step.time and step.time <= one), default=-1)
        for one in readings
    }
    if len(found) > 1:
        raise ValueError(
            f"{store.name}: {time} has no zone, and gives another version as local time than in "
            "UTC. Pass its .astimezone() for local time, or its .replace(tzinfo=datetime.UTC)."
        )
    # After a purge, nothing tells when the versions between those that it kept were made.
    if (number := found.pop()) < 0 or (number < latest.head and number + 1 not in steps):
        raise IndexError(
            f"{store.name}: no version is known to have been the latest at {time}. "
            "awkzarr.history lists the versions with their times."
        )
    return number


def number_of(store: Store, latest: Manifest, version: VersionName) -> int:
    """Return the number of the version that a user named."""
    where = store.name
    if isinstance(version, datetime):
        return _latest_at(store, latest, version)
    if isinstance(version, str):
        if version not in latest.tags:
            tags = (
                f"Its tags are {listed(sorted(latest.tags), 10)}" if latest.tags else "It has none"
            )
            if _DATE.match(version):
                tags += ". To choose by time, pass a datetime in Python, or look at the history"
            raise NoSuchName(f"{where}: no tag {quoted(version[:200])}. {tags}.")
        return latest.tags[version]
    if isinstance(version, bool) or not isinstance(version, int | np.integer):
        raise TypeError(f"version must be an integer, a tag or a datetime, not {version!r}")
    if not -latest.head - 1 <= version <= latest.head:
        raise IndexError(f"{where}: no version {version}. The latest is {latest.head}.")
    return int(version) % (latest.head + 1)


def state_at(store: Store, latest: Manifest, version: VersionName) -> Manifest:
    """Return a version's state. `StaleDatasetError` if its data is gone, or is being deleted."""
    if (number := number_of(store, latest, version)) == latest.head:
        return latest
    timeline = up_to(store, latest, [number])
    if number not in timeline.readable():
        raise StaleDatasetError(
            f"{store.name}: the data of version {number} is gone, after a vacuum, an overwrite, "
            "a purge or a repair. awkzarr.history lists the versions that can be read."
        )
    # A writer may catch up from this state, and needs these fields as they are now.
    lasting = {key: getattr(latest, key) for key in ("horizon", "retired", "repaired", "tags")}
    lasting["ranges"] = latest.ranges
    return replace(timeline.states[number], **lasting)
