"""Makes one try at one commit: checks the resulting state, syncs, and creates the commit document.

The commit takes effect when its document is created, which only one writer can do for each number.
The root's manifest is refreshed afterwards. `Transaction` tries again after a lost race.
"""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from awkzarr._core.errors import (
    AwkzarrError,
    ConflictError,
    Malformed,
    past_limit,
)
from awkzarr._core.format import documents
from awkzarr._core.format.commit import Commit, parts_digest
from awkzarr._core.format.documents import MAX_BYTES
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import commits
from awkzarr._core.log.state import check_lineage, write_root
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store, SyncError

#: The attribute that a writer with `durable=False` adds to its commit's group.
_UNSYNCED = "awkzarr.unsynced"
_READ_BACK_TRIES = 3


class Proposal(NamedTuple):
    """A commit that is ready to be stored, and is within all of the format's limits."""

    before: Manifest | None
    commit: Commit
    after: Manifest
    #: The bytes of the commit document, and the encoded manifest for the root group.
    document: bytes
    manifest: dict[str, Any]
    durable: bool

    def with_ranges(self, more: Mapping[str, str]) -> "Proposal":
        after = self.after.with_ranges(more)
        return self._replace(after=after, manifest=documents.encode(after))


class NotCommitted(Exception):
    """A try has failed, and will never take effect. `error` is None if another writer won."""

    def __init__(self, error: BaseException | None = None) -> None:
        self.error = error


def propose(
    store: Store,
    before: Manifest | None,
    commit: Commit,
    number: int,
    zarr_format: int,
    ranges: Mapping[str, str],
    *,
    durable: bool = True,
) -> Proposal:
    """Give a commit its token, parent and time, and work out the state after it.

    `ranges` has those of the new parts. It raises `ValueError` unless a reader would accept both
    the commit and that state.
    """
    commit = replace(commit, token=documents.new_token(number), parent=before and before.token)
    revised = before.revised if before else {}
    commit = replace(commit, time=documents.time_text(documents.now()), revised=revised)
    try:
        after = replace(commit.apply(before), zarr_format=zarr_format).with_ranges(ranges)
        after.check()
        if commit.edits is not None:
            commit = replace(commit, edited=parts_digest(after.parts))
        attribute, manifest = documents.encode(commit), documents.encode(after)
        documents.convert(attribute, Commit), documents.convert(manifest, Manifest)
    except Malformed as error:
        raise past_limit(store.name, str(error)) from None
    mark = {_UNSYNCED: True} if store.needs_syncs and not durable else None
    # `group_objects` refuses a document that is too large, so the manifest goes through it too.
    (document,) = groups.group_objects("", documents.attributes(attribute, mark), 3).values()
    groups.group_objects("", documents.attributes(manifest), zarr_format)
    return Proposal(before, commit, after, document, manifest, durable)


def check_store(store: Store) -> None:
    """Refuse a store on which two writers could both win a commit."""
    if store.needs_create_check:
        ((key, data),) = groups.group_objects(commits.FOLDER, {}, 3).items()
        store.check_create(key, data)


def prepare(store: Store, *, is_new: bool) -> None:
    """Check the store before a commit, and make the group `commits` for a new dataset."""
    check_store(store)
    if is_new:
        groups.ensure(store, [commits.FOLDER], 3)


def try_commit(store: Store, disk: Store, proposal: Proposal) -> bool:
    """Commit, or raise `NotCommitted`. After any other error, the outcome is not known.

    `disk` is the deferred store through which the commit's parts were written. The commit is on
    the disk after its next sync. The result says whether the caller should call `refresh_root`.
    """
    before, after = proposal.before, proposal.after
    try:
        if proposal.durable and store.needs_syncs:
            if before is None:
                # A power cut between the first commit and the manifest then still leaves a Zarr
                # group.
                groups.ensure(disk, [""], after.zarr_format)
            _include_earlier(disk, before, after.commit, after.zarr_format)
        if after.zarr_format == 2:
            disk.sync()
    except BaseException as error:
        raise NotCommitted(error) from None
    if after.zarr_format == 3:
        return _create_commit(disk, proposal)
    # A Zarr 2 export has no log, so writing its manifest is the commit.
    write_root(store, proposal.manifest, 2, durable=proposal.durable)
    return False


def refresh_root(store: Store, proposal: Proposal) -> None:
    """Cache the state after a successful commit in the root group. A failure is only a warning."""
    starts_over = proposal.before is None or proposal.commit.repair is not None
    number = None if starts_over else proposal.after.commit
    try:
        write_root(store, proposal.manifest, 3, durable=proposal.durable, after_commit=number)
    except SyncError:
        raise
    except Exception as error:
        # An error would invite a retry, which would append the rows twice.
        warnings.warn(
            f"{store.name}: the change is committed, but the root {groups.V3} could not be "
            f"refreshed ({error}). awkzarr reads the dataset correctly all the same.",
            RuntimeWarning,
            stacklevel=2,
        )


def rewrite_root(store: Store, state: Manifest) -> None:
    """Cache a state in the root group without a new commit, after syncing the state's commits."""
    if store.needs_syncs:
        _include_earlier(disk := store.deferred(), state, state.commit + 1, 3)
        disk.sync()
    write_root(store, documents.encode(state.with_ranges({})), 3)


def _create_commit(store: Store, proposal: Proposal) -> bool:
    """Create the commit document, and read it back to learn which writer won the number.

    It returns False if a purge has already replaced the document by a stub. The commit stands, but
    its state has purged values and must not be cached in the root.
    """
    key, failure = commits.key_of(proposal.after.commit), None
    try:
        store.create(key, proposal.document, durable=proposal.durable)
    except BaseException as error:
        if store.remote and not isinstance(error, Exception):
            raise
        # The request may have failed after it took effect.
        failure = error
    for tries_left in reversed(range(_READ_BACK_TRIES)):
        try:
            winner = store.get(key, MAX_BYTES)
            has_won = winner is not None and proposal.after.token.encode() in winner
            before = proposal.before
            if has_won and before and not proposal.commit.repair:
                _check_parent(store, before)
            break
        except OSError:
            if not tries_left:
                raise
    if failure is not None and (isinstance(failure, SyncError) or not store.remote):
        # In a folder the outcome is known. An error after the document was made is still raised, as
        # the document may not be on the disk.
        raise failure if has_won else NotCommitted(failure)
    if has_won:
        return winner == proposal.document
    if winner is not None:
        raise NotCommitted
    if failure is None:
        raise OSError(f"{store.name}: {key} was written, and is not there")
    if store.remote and not isinstance(failure, AwkzarrError | PermissionError):
        # The outcome is unknown, as a request that timed out can still arrive.
        raise failure
    raise NotCommitted(failure)


def _check_parent(store: Store, before: Manifest) -> None:
    """Raise `NotCommitted` if the parent commit is gone, as readers then skip the new commit."""
    try:
        check_lineage(store, before)
    except ConflictError as error:
        raise NotCommitted(error) from None


def _include_earlier(disk: Store, state: Manifest | None, number: int, zarr_format: int) -> None:
    """Have the next `sync` of a deferred store cover all that the commit `number` builds on.

    Earlier writers may have left their commits and parts in the operating system's cache only.
    """
    any_unsynced = zarr_format == 3 and _include_unsynced(disk, state, number)
    # A dataset without parts may never have had its group `parts` synced.
    if any_unsynced or not (state and state.parts and zarr_format == 3):
        names = [groups.V3] if zarr_format == 3 else [groups.V2_GROUP, groups.V2_ATTRIBUTES]
        # A root that already has a manifest is about to be replaced, and so needs no sync.
        for folder in ("parts", commits.FOLDER, *([] if state and zarr_format == 3 else [""])):
            disk.include(groups.join(folder, names[0]))
        disk.include("", inside=False)
        disk.include_above(names)


def _include_unsynced(disk: Store, state: Manifest | None, end: int) -> bool:
    """Add the last unsynced commits and their parts to the next sync; True if there are any.

    A durable writer commits only when all earlier commits are on the disk. So the search backwards
    from `end` stops at the first commit without `_UNSYNCED`, which is usually the latest commit.
    """
    number = end - 1
    while number >= 0:
        raw = disk.get(commits.key_of(number), MAX_BYTES)
        if raw is not None and _UNSYNCED.encode() not in raw:
            # This commit's writer may not have synced the commit's folder yet. A root that names
            # the commit proves otherwise, since a durable writer writes the root last.
            if number < end - 1 or not _is_in_root(disk, state):
                disk.include(f"{commits.FOLDER}/{number}", inside=False)
            break
        # Only a repair meets a commit that is absent or damaged.
        if commit := commits.parse(disk, number, raw).commit:
            for name in commits.added([commit]):
                disk.include(f"parts/{name}")
        disk.include(f"{commits.FOLDER}/{number}")
        number -= 1
    return number < end - 1


def _is_in_root(store: Store, state: Manifest | None) -> bool:
    return state is not None and state.token.encode() in (store.get(groups.V3, MAX_BYTES) or b"")
