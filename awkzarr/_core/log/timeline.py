"""Every version of a dataset, and which of them can still be read, worked out from its log alone.

A vacuum, an overwrite or a purge deletes parts only after its commit. Asking the log, and not the
store, what is gone therefore also tells of parts that are about to go. So a restore or a tag that
is committed later cannot count on them.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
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
from awkzarr._core.format.commit import RESTORE, VACUUM, Commit, KeptVersion, Purge, apply
from awkzarr._core.format.manifest import Manifest, Tags
from awkzarr._core.log import commits
from awkzarr._core.storage.store import Store

#: A commit's number, one that counts from the end, or a tag.
VersionName = int | str


class Step(NamedTuple):
    """One version, as the log tells of it."""

    time: datetime | None
    action: str
    rows: int
    #: It holds just what the version before it does, as after a tag, a vacuum or a `NoChange`.
    is_same: bool
    #: The token of its commit.
    token: str
    #: The last version that did more than append, compact, tag or set attrs. Of two versions with
    #: the same `origin`, the earlier has the first rows of the later.
    origin: int


class Timeline:
    """The log, up to the commit `last`. It keeps the whole state of the `wanted` versions."""

    def __init__(self, store: Store, last: int, wanted: Collection[int] = ()) -> None:
        self._store, self._wanted = store, wanted
        self._forget()
        #: A record that is lost or damaged, with no checkpoint after it.
        self.damage: CorruptDataError | None = None
        #: The parts that commits from the last checkpoint on list, with the last such commit.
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
                self._keep_only((), number)
            elif commit and not step.is_passed_over:
                self._note(commit, state)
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
        self.steps: dict[int, Step] = {}
        self.states: dict[int, Manifest] = {}
        #: For a part, the version whose writer made it, where the log shows that.
        self.made_in: dict[str, int] = {}
        #: The parts that may use arrays in other parts' folders, with the first version of each.
        self.borrowers: dict[str, int] = {}
        #: The parts that are in the dataset, each with the version that brought it in.
        self._present: dict[str, int] = {}
        #: The parts that have been in it and are still stored, each with those versions.
        self._retired: dict[str, list[range]] = {}
        self._gone: list[range] = []

    def _note(self, commit: Commit, state: Manifest | None) -> None:
        """Take in a commit. `state` is the state after it, or None if earlier damage hides that."""
        number, before = commit.number, self._state
        self._tags = self._tags if commit.tags is None else commit.tags
        if state:
            if commit.is_checkpoint:
                self.damage, self.listed_in = None, {}
            if commit.purge:
                self._start_at_purge(commit.purge, number)
            only_grows = commit.revises.isdisjoint(("edits", "parts"))
            origin = self.steps[before.head].origin if before and only_grows else number
            if commit.contents or commit.replace or commit.edits is not None:
                self._keep_only(state.part_names(), number)
            self._bring_in(commit, number)
            time, is_same = _time_of(commit), commit.keeps_contents
            self._add(state, Step(time, commit.action, state.length, is_same, state.token, origin))
        if commit.starts_anew or commit.action == VACUUM:
            self._remove(number if commit.keep is None else commit.keep)

    def _add(self, state: Manifest, step: Step) -> None:
        self.steps[state.head] = step
        if state.head in self._wanted:
            self.states[state.head] = state

    def _bring_in(self, commit: Commit, number: int) -> None:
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
        """Of the versions before a purge, only those remain that the purge describes."""
        self._forget()
        try:
            with documents.parsing(self._store.name, commits.key_of(number)):
                for kept in purge.kept:
                    self._add_kept(kept, number)
        except CorruptDataError as error:
            self.damage = error

    def _add_kept(self, kept: KeptVersion, purge: int) -> None:
        state = apply(None, Commit(action=kept.action, token=kept.token, contents=kept.contents))
        state.check()
        if state.head >= purge:
            raise Malformed("it describes a version that comes after it")
        time, origin = documents.parse_time(kept.time), purge if kept.leads else state.head
        self._add(state, Step(time, kept.action, state.length, False, kept.token, origin))
        for name in state.part_names():
            self._retired.setdefault(name, []).append(range(state.head, state.head + 1))
            self.borrowers[name] = purge

    def _keep_only(self, parts: Iterable[str], number: int) -> None:
        for name in self._present.keys() - parts:
            self._retired.setdefault(name, []).append(range(self._present.pop(name), number))

    def _remove(self, first_kept: int) -> None:
        for name in self._retired.keys() - self.stored_parts(first_kept):
            self._gone += self._retired.pop(name)

    def stored_parts(self, first_kept: int = -1) -> set[str]:
        """The names of the committed parts that have not been removed.

        With `first_kept`, only those that a tag reaches, or a version from that one on.
        """
        tagged = set(self._tags.values())
        return set(self._present).union(
            name
            for name, spans in self._retired.items()
            if spans[-1].stop > first_kept or any(one in span for span in spans for one in tagged)
        )

    def readable(self) -> set[int]:
        changes = np.zeros(max(self.steps, default=0) + 2, np.int64)
        for span in self._gone:
            changes[span.start] += 1
            changes[min(span.stop, len(changes) - 1)] -= 1
        return self.steps.keys() & np.flatnonzero(np.cumsum(changes) == 0).tolist()


def _time_of(commit: Commit) -> datetime | None:
    """Release 1.0 stores no time, but the name of a part tells when its writing began."""
    parts = (documents.part_time(part.name) for part in commit.added())
    return documents.parse_time(commit.time or max(parts, default=""))


def up_to(store: Store, state: Manifest, wanted: Collection[int] = ()) -> Timeline:
    """The versions that led to a state. It raises if the log is damaged."""
    timeline = Timeline(store, state.head, wanted)
    timeline.extend_to(state)
    return timeline


def number_of(version: VersionName, latest: Manifest, where: str) -> int:
    if isinstance(version, str):
        if version not in latest.tags:
            tags = (
                f"Its tags are {listed(sorted(latest.tags), 10)}" if latest.tags else "It has none"
            )
            raise NoSuchName(f"{where}: no tag {quoted(version[:200])}. {tags}.")
        return latest.tags[version]
    if isinstance(version, bool) or not isinstance(version, int | np.integer):
        raise TypeError(f"version must be an integer or a tag, not {version!r}")
    if not -latest.head - 1 <= version <= latest.head:
        raise IndexError(f"{where}: no version {version}. The latest is {latest.head}.")
    return int(version) % (latest.head + 1)


def state_at(store: Store, latest: Manifest, version: VersionName) -> Manifest:
    """A version's state. `StaleDatasetError` if its data is gone, or is being removed."""
    if (number := number_of(version, latest, store.name)) == latest.head:
        return latest
    timeline = up_to(store, latest, [number])
    if number not in timeline.readable():
        raise StaleDatasetError(
            f"{store.name}: the data of version {number} is gone, after a vacuum, an overwrite, "
            "a purge or a repair. awkzarr.history lists the versions that can be read."
        )
    # A writer may catch up from this state, and must not forget what came before an overwrite.
    lasting = {key: getattr(latest, key) for key in ("horizon", "retired", "repaired", "tags")}
    return replace(timeline.states[number], **lasting)
