"""The one way in which a dataset changes: write any new parts, and then commit a `Change`."""

import dataclasses
import errno
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Protocol, Self, TypeVar

from msgspec.structs import replace

from awkzarr._core import errors
from awkzarr._core.errors import AwkzarrError, ConflictError, CorruptDataError, StaleDatasetError
from awkzarr._core.format.commit import MAX_MESSAGE, Commit
from awkzarr._core.format.documents import MAX_BYTES, new_part_name, part_time
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.layout.node import Tree
from awkzarr._core.log import commits, committing
from awkzarr._core.log.state import catch_up, latest, next_number
from awkzarr._core.parts import stored_parts, writing
from awkzarr._core.parts.array_writing import Settings
from awkzarr._core.parts.buffers import MissingObject
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.storage import groups
from awkzarr._core.storage.location import Location
from awkzarr._core.storage.store import Store, SyncError
from awkzarr._core.write.key_indexes import Upkeep
from awkzarr._core.write.needed_parts import overwritten

T = TypeVar("T")
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)


def checked_message(message: object) -> str | None:
    """Return a user's `message=` for a commit, or raise if a commit cannot hold it."""
    if message is None:
        return None
    if not isinstance(message, str):
        raise TypeError(f"message must be a string, not {type(message).__name__}")
    if len(message) > MAX_MESSAGE:
        raise ValueError(f"a message can have at most {MAX_MESSAGE:,} characters")
    # A shell's argument has a lone surrogate for each byte that is not UTF-8.
    return message.encode(errors="backslashreplace").decode() or None


class Change(Protocol):
    """What a writer wants done, as a value that can be applied to any later state."""

    def commit_for(self, state: Manifest | None) -> Commit:
        """Return the commit that makes the change after this state, even if it changes nothing.

        Raise if the change cannot apply to the state. This is called again after each lost race.
        """


class Transaction:
    """Stores parts and commits a change. Leaving its `with` block removes uncommitted parts."""

    def __init__(
        self,
        store: Store,
        state: Manifest | None,
        *,
        zarr_format: int = 3,
        durable: bool = True,
        location: Location | None = None,
        draft: ExitStack | None = None,
        message: str | None = None,
    ) -> None:
        """Give `location` for a dataset that may be created, so that its parent groups are too.

        If `store` lies in a new zip file, closing `draft` moves that file into its place. Each
        commit gets the `message`.
        """
        self.store, self.zarr_format = store, zarr_format
        self._message = checked_message(message)
        #: The latest state that the transaction has seen. None if there is no dataset yet.
        self.state = state
        #: True marks the parts as written by a purge. The next purge may delete them at any age.
        self.for_purge = False
        #: False if another transaction may commit the parts, and will then check the store.
        self.commits_own_parts = True
        self._draft, self._pid = draft or ExitStack(), os.getpid()
        self._location = location or Location(store, "")
        self._needs_parent_groups = location is not None
        self._wants_syncs, self._has_listed_log = durable, False
        self._defer_syncs(durable)
        #: The parts that closing the transaction removes, as no commit lists them.
        self._own: set[str] = set()
        #: The parts that are on the disk, or will be after the next sync.
        self._synced: set[str] = set()
        #: The ranges of the new parts, for the manifest.
        self._ranges: dict[str, str] = {}
        self._outcome = errors.Outcome()

    def _defer_syncs(self, durable: bool) -> None:
        self._durable = durable
        self._deferred = self._location._replace(root=self._location.root.deferred(durable=durable))
        #: The store with its syncs deferred. All that the commit needs is written through it, and
        #: is synced together.
        self._disk = self._deferred.store

    def following(self, state: Manifest) -> "Transaction":
        """Begin the same writer's next transaction, from the state that the writer has left."""
        after = Transaction(self.store, state, durable=self._wants_syncs, message=self._message)
        after._has_listed_log = True
        return after

    @property
    def may_have_committed(self) -> bool:
        return self._outcome.note is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)
        is_full = isinstance(error, OSError) and error.errno in DISK_IS_FULL
        if error and is_full and self._outcome.note is None and self.store.name not in str(error):
            advice = " `vacuum` frees what only earlier versions need." if self.state else ""
            error.add_note(f"{self.store.name}: the disk is full. Nothing was changed.{advice}")
        if isinstance(error, StaleDatasetError) and self._outcome.note is None:
            raise ConflictError(
                f"{self.store.name}: another writer replaced the data meanwhile. "
                "Nothing was changed."
            ) from None

    def close(self, error: BaseException | None = None) -> None:
        if self._pid != os.getpid():
            # A forked child is leaving the parent's `with` block. The parts are the parent's.
            return
        with self._outcome:
            if error is not None:
                self._outcome.add_to(error)
            own, self._own = self._own, set()
            self.discard(own)
            # A zip draft that is still open was not committed. An error makes it delete itself.
            error = error or AwkzarrError("the write was not committed")
            self._draft.__exit__(type(error), error, error.__traceback__)

    def discard(self, names: Iterable[str]) -> None:
        """Remove parts that no commit lists. If a power cut undoes that, `vacuum` removes them."""
        stored_parts.discard(self._disk, names)

    def refresh(self) -> None:
        """Catch up with other writers, and refuse a log that is damaged."""
        if self.zarr_format == 3 and not (self._has_listed_log and self._reached_root()):
            self.state = latest(self.store, self.state)

    def _reached_root(self) -> bool:
        """Catch up without listing the log, which takes longer with every commit.

        Return whether the root agrees on the last commit, so that no gap hides later commits.
        """
        with suppress(CorruptDataError):
            if state := self.state and catch_up(self.store, self.state):
                root = self.store.get(groups.V3, MAX_BYTES) or b""
                if re.search(rb'"token":\s*"%b"' % state.token.encode(), root):
                    self.state = state
                    return True
        return False

    def with_state(self, use: Callable[[Manifest | None], T]) -> T:
        """Call `use` with the state, and again with a later one if parts that it reads are gone."""
        while True:
            try:
                return use(self.state)
            except MissingObject:
                seen = next_number(self.state)
                self.refresh()
                if next_number(self.state) == seen:
                    raise

    def _make_parent_groups(self) -> None:
        if self.state is None and self._needs_parent_groups:
            groups.ensure(self._deferred.root, self._deferred.ancestors(), self.zarr_format)
            self._needs_parent_groups = False

    def write(
        self,
        tree: Tree,
        settings: Settings,
        progress: Progress,
        form: EncodedForm | None = None,
        *,
        of_index: bool = False,
    ) -> StoredPart:
        """Store a part, which no reader sees until a commit lists it.

        `form` is the tree's form, for a caller that has it already. `of_index` marks the part
        as one of a key index.
        """
        form = form or EncodedForm.of(tree.node)
        if self.zarr_format == 3 and self.commits_own_parts:
            # A store that cannot take a commit should be refused before the rows are uploaded.
            committing.check_store(self.store)
        self._make_parent_groups()
        horizon = self.state.horizon if self.state else ""
        name = new_part_name(horizon, by_purge=self.for_purge, of_index=of_index)
        settings = dataclasses.replace(settings, separator=self.store.chunk_separator)
        try:
            part = writing.write_part(self.store, self._disk, name, tree, form, settings, progress)
            if self.commits_own_parts and not of_index:
                self.note_ranges([part])
        except BaseException:
            self.discard([name])
            raise
        self._own.add(name)
        if self._durable:
            self._synced.add(name)
        return part

    def note_ranges(self, parts: Iterable[StoredPart]) -> None:
        """Work out the ranges of new parts, so that their documents need not be fetched again."""
        self._ranges.update((part.entry.checksum, part.ranges()) for part in parts)

    def sync_parts(self) -> bool:
        """Finish the parts that another transaction will commit. Return whether they are synced."""
        self._disk.sync()
        return self._durable

    def take_as_synced(self, names: Iterable[str]) -> None:
        """Spare the commit from syncing parts whose writers have done so."""
        self._synced.update(names)

    def adopt(self, names: Iterable[str]) -> None:
        """Take over parts that others stored, so they are removed unless they are committed."""
        self._own.update(names)

    def commit(self, change: Change, write_id: str | None = None) -> Manifest:
        """Commit a change, rebasing it after each lost race, and return the state after it.

        If the log has a commit with the given `write_id`, it raises `ConflictError`.
        """
        with self._outcome:
            return self._commit(change, write_id)

    def _commit(self, change: Change, write_id: str | None) -> Manifest:
        searched, own, indexes = -1, self._own, Upkeep(self)
        while True:
            self.refresh()
            commit = self.with_state(change.commit_for)
            state = self.state
            if state and write_id:
                history = commits.all_readable(self.store, state, searched)
                if any(one.write_id == write_id for one in history):
                    raise ConflictError(f"{self.store.name}: this write has been committed before")
                searched = state.commit
            commit = indexes.applied(state, commit)
            self._check_parts(commit.new_names(state))
            if self.try_commit(replace(commit, write_id=write_id), next_number(state)):
                break
        assert self.state is not None
        if state and commit.starts_anew:
            self._remove_overwritten(state, self.state, set(commit.new_names(state)) - own)
        return self.state

    def try_commit(self, commit: Commit, number: int) -> bool:
        """Try once to commit under one number. Return False if another writer has taken it."""
        store, state, commit = self.store, self.state, replace(commit, message=self._message)
        if state and commit.starts_anew and not self._durable:
            # Sync despite `durable=False`: the old data is about to be deleted, and a power cut
            # must not lose the new data as well.
            self._defer_syncs(True)
        proposal = committing.propose(
            store, state, commit, number, self.zarr_format, self._ranges, durable=self._durable
        )
        if self.zarr_format == 3:
            committing.prepare(self._disk, is_new=state is None)
        self._make_parent_groups()
        names = set(commit.new_names(state))
        for name in names - self._synced if self._durable else ():
            self._disk.include(stored_parts.folder_of(name))
            self._synced.add(name)
        # From here on, these parts stay unless it is sure that no commit lists them.
        own, self._own = self._own, self._own - names
        note = self._outcome.note
        self._set_note(f"{store.name}: {errors.IN_DOUBT}")
        try:
            if committing.try_commit(store, self._disk, proposal):
                # In a folder, the commit's last syncs are made together with the root's first.
                if store.mutable and not store.needs_syncs:
                    self._set_note(f"{store.name}: {errors.COMMITTED}")
                # The log has no ranges, so those of other writers' parts and of restored parts are
                # fetched. That waits until now, so as not to make a lost race more likely.
                if more := stored_parts.fetch_ranges(store, proposal.after.lacking_ranges()):
                    proposal = proposal.with_ranges(more)
                committing.refresh_root(self._disk if self._durable else store, proposal)
            self._disk.sync()
            self._draft.close()
        except committing.NotCommitted as outcome:
            self._own, failure = own, outcome.error
            self._set_note(note)
        except FileExistsError:
            # Another writer has made the zip file.
            self._set_note(note)
            raise
        else:
            self._set_note(f"{store.name}: {errors.COMMITTED}")
            self.state = proposal.after
            groups.refresh(store, self.zarr_format)
            return True
        if failure is not None:
            raise failure
        return False

    def _set_note(self, note: str | None) -> None:
        """Set the note that any later error gets, here or further on in the user's call."""
        self._outcome.note = errors.current_outcome().note = note

    def _check_parts(self, names: Sequence[str]) -> None:
        """Refuse parts that are gone, that a vacuum may be removing, or that were used before."""
        store, state = self.store, self.state
        if state and (old := {name for name in names if part_time(name) < state.horizon}):
            # A vacuum never removes the parts that a repair set aside.
            old -= commits.unplaced(commits.history(store, state))
            if old:
                raise ConflictError(
                    f"{store.name}: the part {min(old)} is older than the last vacuum allowed "
                    "for, and may be gone. Nothing was changed; write it again."
                )
        if None in store.size_many(
            [stored_parts.document_key(name, self.zarr_format) for name in names]
        ):
            raise ConflictError(f"{store.name} was removed during the write. Nothing was changed.")
        if state and (repeated := self._committed_before(state, set(names) - self._own)):
            raise ConflictError(f"{store.name}: the part {repeated} has been committed before")

    def _committed_before(self, state: Manifest, names: set[str]) -> str | None:
        """Return one of `names` that an earlier commit has listed, or None."""
        if not names:
            return None
        known = state.part_names()
        if any(part_time(name) <= state.retired for name in names):
            history = list(commits.all_readable(self.store, state))
            known |= commits.added(history) - commits.unplaced(history)
        return min(names & known, default=None)

    def _remove_overwritten(self, old: Manifest, new: Manifest, may_share: set[str]) -> None:
        """Delete the data that an overwrite has replaced. A failure to do so is only a warning.

        `may_share` names the new parts that could use arrays in the old parts' folders.
        """
        try:
            for key in overwritten(self.store, old, new, may_share):
                self._disk.delete(key)
            self._disk.sync()
        except SyncError:
            raise
        except Exception as error:
            warnings.warn(
                f"{self.store.name}: the new data is committed, but the old could not be deleted "
                f"({error}). `vacuum` removes it.",
                RuntimeWarning,
                stacklevel=2,
            )
        if self.zarr_format == 2:
            # Zarr v2's consolidated metadata still lists the arrays that were just deleted.
            groups.refresh(self.store, 2)
