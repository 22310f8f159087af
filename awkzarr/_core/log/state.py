"""Finds a dataset's latest state: the manifest in the root group, and the commits made since.

The root's manifest is only a cache of the commit log, and may be behind the log. A reader gets
objects by key, so it takes two absent commits in a row for the end of the log. A writer also lists
the log, to make sure that those two are not the start of a longer gap.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from awkzarr._core.errors import (
    AwkzarrError,
    ConflictError,
    CorruptDataError,
    FormatVersionError,
    Malformed,
)
from awkzarr._core.format import documents, legacy
from awkzarr._core.format.commit import Commit
from awkzarr._core.format.documents import ATTRIBUTE, MAX_BYTES
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import commits
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store


def load(store: Store, *, reading: bool = False, ignore_bad_root: bool = False) -> Manifest | None:
    """Return the latest state, or None if the store holds no dataset.

    `reading` is as in `catch_up`. With `ignore_bad_root`, a damaged root is passed over and the
    state comes from the log alone.
    """
    try:
        state = read_root(store)
    except PermissionError:
        # A bucket that cannot be listed answers "forbidden" for an absent key. So this may be a
        # Zarr 2 export, which has no `zarr.json`.
        v2 = store.probe(groups.V2_ATTRIBUTES, MAX_BYTES) if reading else None
        if (state := _parse_root(store, v2, 2)) is None:
            raise
        return state
    except CorruptDataError as error:
        if store.size(commits.key_of(0)) is None and not commits.listed(store):
            raise
        if not ignore_bad_root or isinstance(error, FormatVersionError):
            error.add_note(f"{groups.V3} is only a cache: `awkzarr repair` writes it again.")
            raise
        state = None
    if state is not None:
        # The log is listed only if catching up fails: a checkpoint may come after the damage.
        with suppress(CorruptDataError):
            return catch_up(store, state, reading=reading)
        return _to_the_end(store, state, commits.listed(store), reading=reading)
    first, v2 = store.get_many([commits.key_of(0), groups.V2_ATTRIBUTES], MAX_BYTES)
    if first is None and v2 is not None:
        return _parse_root(store, v2, 2)
    return _to_the_end(store, None, commits.listed(store), reading=reading)


def latest(store: Store, state: Manifest | None, *, reading: bool = False) -> Manifest | None:
    """Return the state that the next commit must follow, given any earlier state.

    It raises `CorruptDataError` if the log has a gap, and `ConflictError` if the given state
    belongs to a dataset that was since removed.
    """
    numbers = commits.listed(store)
    if (state := _to_the_end(store, state, numbers, reading=reading)) is None:
        return None
    check_lineage(store, state)
    # Any listed number after the state's is an empty folder, which a killed writer has left.
    numbers = [number for number in numbers if number <= state.commit]
    while (gap := _first_gap(store, numbers, state.repaired)) is not None:
        # A gap before a checkpoint is harmless. Look for one, as a manifest may lack `repaired`.
        if (found := _last_checkpoint(store, (n for n in reversed(numbers) if n > gap))) is None:
            raise _gap_error(store, gap)
        state = replace(state, repaired=found.number)
    return state


def check_lineage(store: Store, state: Manifest) -> None:
    """Raise unless a state's last commit is still in the log."""
    if commits.is_logged(store, state.token):
        return
    now = load(store, reading=True)
    if now is not None and now.zarr_format == 3 and not commits.is_logged(store, now.token):
        problem = "it is missing, or is not the commit that the manifest has seen"
        raise documents.damaged(store.name, commits.key_of(now.head), problem)
    raise ConflictError(
        f"{store.name}: {commits.key_of(state.head)} is not the commit that this change builds "
        "on: the dataset was removed or repaired meanwhile. Nothing was changed."
    )


def next_number(state: Manifest | None) -> int:
    """Return the number that the commit after a state must take."""
    return state.commit + 1 if state else 0


def catch_up(store: Store, state: Manifest, *, reading: bool = False) -> Manifest:
    """Apply the commits that follow a state, up to the first absent one.

    It raises `CorruptDataError` if the commit after the absent one exists. With `reading`, a commit
    that the store forbids counts as absent: a public bucket forbids any key that it does not have.
    """
    if state.zarr_format == 3:
        for step in commits.replay(store, state, _commits_from(store, state.commit + 1, reading)):
            state = step.known_state()
    return state


def _commits_from(store: Store, number: int, reading: bool) -> Iterator[commits.Fetched]:
    """Yield the commits from a number to the end of the log, jumping from a stub to its purge."""
    get_many = store.probe_many if reading else store.get_many
    while True:
        keys = [commits.key_of(number), commits.key_of(number + 1)]
        raw, after = get_many(keys, MAX_BYTES)
        if raw is None and after is None:
            return
        # If only the second commit was found, ask again for the first: both may have been made
        # between the two requests.
        if raw is None and (raw := get_many(keys[:1], MAX_BYTES)[0]) is None:
            raise _gap_error(store, number)
        yield (last := _past_stubs(store, commits.parse(store, number, raw)))
        if after is not None and last.number == number:
            yield (last := _past_stubs(store, commits.parse(store, number + 1, after)))
        number = last.number + 1


def _past_stubs(store: Store, fetched: commits.Fetched) -> commits.Fetched:
    """Return the same commit, or for a stub the latest purge that the stub leads to."""
    last = fetched
    while (purge := last.readable().purged_by) is not None:
        last = commits.fetch_one(store, purge)
    if last is not fetched and not last.readable().purge:
        raise documents.damaged(store.name, commits.key_of(last.number), "it should be a purge")
    return last


def _to_the_end(
    store: Store, state: Manifest | None, numbers: list[int], *, reading: bool = False
) -> Manifest | None:
    """Apply all the commits whose `numbers` were listed, going on from a checkpoint after damage.

    The listing must have been made first. Then a listed commit that is not reached lies beyond a
    gap, and is not just a commit that another writer made meanwhile.
    """
    while True:
        try:
            return _without_gap(store, state, numbers, reading=reading)
        except FormatVersionError:
            raise
        except CorruptDataError:
            later = (n for n in reversed(numbers) if n >= next_number(state))
            if (checkpoint := _last_checkpoint(store, later)) is None:
                raise
        state = commits.state_after(store, state, checkpoint)


def _without_gap(
    store: Store, state: Manifest | None, numbers: list[int], *, reading: bool
) -> Manifest | None:
    """Catch up with the log, and raise if one of the listed `numbers` lies beyond a gap."""
    if state is None and (raw := store.get(commits.key_of(0), MAX_BYTES)) is not None:
        first = _past_stubs(store, commits.parse(store, 0, raw))
        state = commits.state_after(store, None, first.readable())
    state = state and catch_up(store, state, reading=reading)
    end = next_number(state)
    later = [commits.key_of(number) for number in numbers if number > end]
    if later and any(size is not None for size in store.size_many(later)):
        raise _gap_error(store, end)
    return state


def _first_gap(store: Store, numbers: list[int], start: int) -> int | None:
    """Return the first absent commit from `start` on that comes before one of the `numbers`."""
    for number in numbers:
        # A listing is not atomic, and may lack a commit that was made while the listing ran.
        for unlisted in range(start, number):
            if store.size(commits.key_of(unlisted)) is None:
                return unlisted
        start = max(start, number + 1)
    return None


def _last_checkpoint(store: Store, newest_first: Iterable[int]) -> Commit | None:
    found = (one.commit for one in commits.fetch(store, newest_first))
    return next((commit for commit in found if commit and commit.is_checkpoint), None)


def _gap_error(store: Store, number: int) -> CorruptDataError:
    problem = "it is missing, though later commits are there"
    return documents.damaged(store.name, commits.key_of(number), problem)


def read_root(store: Store) -> Manifest | None:
    """Return the manifest in the root group, or None if that group is absent or no dataset."""
    return _parse_root(store, store.get(groups.V3, MAX_BYTES), 3)


def _parse_root(store: Store, raw: bytes | None, zarr_format: int) -> Manifest | None:
    """Return the manifest in a root group's bytes, or None if there is no group or no dataset."""
    key = groups.attributes_key("", zarr_format)
    with documents.parsing(store.name, key):
        attribute = None if raw is None else groups.attributes_in(raw, zarr_format).get(ATTRIBUTE)
        if attribute is None:
            return None
        state = legacy.decode_manifest(attribute, store.name, key)
        state.check()
        if state.zarr_format != zarr_format or state.head > state.commit:
            raise Malformed("it contradicts itself")
    return state


def write_root(
    store: Store,
    attribute: dict[str, Any],
    zarr_format: int,
    *,
    durable: bool = True,
    after_commit: int | None = None,
) -> None:
    """Store an encoded manifest in the root group, beside the attributes of other tools.

    Consolidated metadata is dropped, as it would now be stale. With `after_commit`, nothing is
    written if the root has seen a repair or a purge later than that commit: a slow writer must not
    bring back what a purge removed.
    """
    key = groups.attributes_key("", zarr_format)
    raw = store.get(key, MAX_BYTES)
    if raw is not None and not store.mutable:
        if zarr_format == 2:
            raise AwkzarrError(f"{store.name}: this store cannot replace the group's {key}")
        return
    try:
        others = groups.attributes_in(raw, zarr_format) if raw else {}
    except Malformed:
        others = {}
    if after_commit is not None and _checkpoint_of_root(others) > after_commit:
        return
    attributes = documents.attributes(attribute, others)
    # If a power cut tears the root, the log can restore the manifest. Other tools' attributes are
    # stored nowhere else, so a root that has some is always synced.
    if not durable and not _has_foreign_attributes(attributes):
        store = store.deferred(durable=False)
    for name, data in groups.group_objects("", attributes, zarr_format).items():
        if name == key or store.size(name) is None:
            store.put(name, data)
    if zarr_format == 2 and store.mutable:
        store.delete(groups.V2_CONSOLIDATED)


def _checkpoint_of_root(attributes: dict[str, Any]) -> int:
    """Return the number of the last checkpoint that a root's manifest has seen, or 0."""
    manifest = attributes.get(ATTRIBUTE)
    number = manifest.get("repaired") if isinstance(manifest, dict) else None
    return number if isinstance(number, int) else 0


def _has_foreign_attributes(attributes: dict[str, Any]) -> bool:
    return attributes != documents.attributes(attributes[ATTRIBUTE])
