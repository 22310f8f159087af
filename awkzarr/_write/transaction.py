"""The one way in which a dataset changes: write any new parts, and then commit a `Change`."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Protocol, Self, TypeVar

from msgspec.structs import replace

from awkzarr._chunks import parts, removal, writing
from awkzarr._chunks.buffers import MissingObject
from awkzarr._chunks.encoding import Settings
from awkzarr._chunks.parts import StoredPart
from awkzarr._errors import AwkzarrError, ConflictError, StaleDatasetError
from awkzarr._format.manifest import Commit, Manifest
from awkzarr._format.names import new_part_name, part_time
from awkzarr._log import committing, records, states, timeline
from awkzarr._nodes.base import Tree
from awkzarr._progress import Progress
from awkzarr._stores import consolidated, groups
from awkzarr._stores.location import Location
from awkzarr._stores.store import Store

T = TypeVar("T")

_IN_DOUBT = "The change may have been committed; look before you try again."


class Change(Protocol):
    """What a writer wants done, as a value that can be applied to a later state than it saw."""

    def commit_for(self, state: Manifest | None) -> Commit:
        """The commit that makes the change after this state, even if there is nothing to do.

        It raises if the change cannot apply to the state. It may be called many times.
        """


class Transaction:
    """Leaving its `with` block removes the parts that it wrote and did not commit."""

    def __init__(
        self,
        store: Store,
        state: Manifest | None,
        *,
        zarr_format: int = 3,
        durable: bool = False,
        location: Location | None = None,
        draft: ExitStack | None = None,
    ) -> None:
        """`location` is that of a dataset to be created, whose parent groups are then made too.

        Closing `draft` puts the zip file that `store` is part of in its place.
        """
        self.store, self.zarr_format = store, zarr_format
        #: The latest state that it has seen; None if there is no dataset yet.
        self.state = state
        self._durable, self._location, self._draft = durable, location, draft or ExitStack()
        #: The parts that are ours to remove.
        self._own: set[str] = set()
        self._flushed: set[str] = set()
        self._has_committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)
        if isinstance(error, StaleDatasetError):
            raise ConflictError(
                f"{self.store.name}: another writer replaced the data meanwhile. "
                "Nothing was changed."
            ) from None

    def close(self, error: BaseException | None = None) -> None:
        own, self._own = self._own, set()
        parts.discard(self.store, own)
        if self._has_committed:
            consolidated.refresh(self.store, self.zarr_format)
        # A draft that is still open was not committed, so it must see an error.
        error = error or AwkzarrError("the write was not committed")
        self._draft.__exit__(type(error), error, error.__traceback__)

    def refresh(self) -> None:
        """Catch up with other writers, and refuse a log that is damaged."""
        if self.zarr_format == 3:
            self.state = states.latest(self.store, self.state)

    def with_state(self, use: Callable[[Manifest | None], T]) -> T:
        """Call a function that may read parts, and again if they were replaced meanwhile."""
        while True:
            try:
                return use(self.state)
            except MissingObject:
                seen = states.next_number(self.state)
                self.refresh()
                if states.next_number(self.state) == seen:
                    raise

    def _make_parent_groups(self) -> None:
        if self.state is None and self._location is not None:
            groups.ensure(self._location.root, self._location.ancestors(), self.zarr_format)
            self._location = None

    def write(self, tree: Tree, settings: Settings, progress: Progress) -> StoredPart:
        """Store a part, which no reader sees until a commit lists it."""
        self._make_parent_groups()
        if settings.bundle is None:
            settings = dataclasses.replace(settings, bundle=bool(self.state and self.state.bundles))
        bundled = settings.bundle or writing.uses_bundled_part(tree)
        name = new_part_name(self.state.horizon if self.state else "", bundled=bundled)
        try:
            part = writing.write_part(self.store, name, tree, settings, progress)
        except BaseException:
            parts.discard(self.store, [name])
            raise
        self._own.add(name)
        return part

    def adopt(self, names: Iterable[str]) -> None:
        """Treat parts that others wrote for this transaction as its own."""
        self._own.update(names)

    def commit(self, change: Change, write_id: str | None = None) -> Manifest:
        """Commit a change, rebasing it after each lost race, and return the state after it.

        If the log has a commit with the given `write_id`, it raises `ConflictError`.
        """
        searched, own = -1, self._own
        while True:
            self.refresh()
            commit = self.with_state(change.commit_for)
            state = self.state
            if state and write_id:
                history = records.all_readable(self.store, state, searched)
                if any(one.write_id == write_id for one in history):
                    raise ConflictError(f"{self.store.name}: this write has been committed before")
                searched = state.commit
            self._check_parts(commit.new_names(state))
            if self.try_commit(replace(commit, write_id=write_id), states.next_number(state)):
                break
        assert self.state is not None
        if state and commit.starts_anew:
            self._remove_overwritten(state, self.state, set(commit.new_names(state)) - own)
        return self.state

    def try_commit(self, commit: Commit, number: int) -> bool:
        """Try once to commit under one number. False if another writer has taken it."""
        store, durable = self.store, self._durable or self.state is not None
        proposal = committing.propose(store, self.state, commit, number, self.zarr_format)
        self._make_parent_groups()
        names = set(commit.new_names(self.state))
        for name in names - self._flushed if durable else ():
            store.flush(parts.folder_of(name))
            self._flushed.add(name)
        if self.zarr_format == 3:
            committing.prepare(store, is_new=self.state is None)
        # From here on, these parts stay unless it is sure that no commit lists them.
        own, self._own = self._own, self._own - names
        try:
            committing.try_commit(store, proposal, durable=durable)
            self._draft.close()
        except committing.NotCommitted as outcome:
            self._own, failure = own, outcome.error
        except FileExistsError:
            # Another writer has made the zip file.
            raise
        except BaseException as error:
            error.add_note(_IN_DOUBT)
            raise
        else:
            self.state, self._has_committed = proposal.after, True
            return True
        if failure is not None:
            raise failure
        return False

    def _check_parts(self, names: Sequence[str]) -> None:
        """Refuse parts that are gone, that a vacuum may be removing, or that were used before."""
        store, state = self.store, self.state
        if state and (old := {name for name in names if part_time(name) < state.horizon}):
            # A vacuum never removes those that a repair set aside.
            old -= records.unplaced(records.history(store, state))
            if old:
                raise ConflictError(
                    f"{store.name}: the part {min(old)} is older than the last vacuum allowed "
                    "for, and may be gone. Nothing was changed; write it again."
                )
        if None in store.size_many([parts.record_key(name, self.zarr_format) for name in names]):
            raise ConflictError(f"{store.name} was removed during the write. Nothing was changed.")
        if state and (repeated := self._committed_before(state, set(names) - self._own)):
            raise ConflictError(f"{store.name}: the part {repeated} has been committed before")

    def _committed_before(self, state: Manifest, names: set[str]) -> str | None:
        if not names:
            return None
        known = state.part_names()
        if any(part_time(name) <= state.retired for name in names):
            history = list(records.all_readable(self.store, state))
            known |= records.added(history) - records.unplaced(history)
        return min(names & known, default=None)

    def _remove_overwritten(self, old: Manifest, new: Manifest, may_share: set[str]) -> None:
        """`may_share` names the new parts that could reach arrays in the old ones' folders."""
        store, names = self.store, old.part_names()
        try:
            if new.tags:
                may_share = may_share | timeline.up_to(store, new).stored_parts()
            folders = removal.folders_of(removal.arrays_of(store, names, old.zarr_format))
            folders = folders.union(map(parts.folder_of, names))
            folders = folders.difference(map(parts.folder_of, may_share))
            for key in removal.unreached(store, folders, removal.arrays_of(store, may_share)):
                store.delete(key)
        except Exception as error:
            warnings.warn(
                f"{self.store.name}: the new data is committed, but the old could not be deleted "
                f"({error}). `vacuum` removes it.",
                RuntimeWarning,
                stacklevel=2,
            )
