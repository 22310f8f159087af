"""The commit log, and the root manifest that caches its result."""

import warnings
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from awkzarr._errors import AwkzarrError, ConflictError, CorruptDataError
from awkzarr._format import documents
from awkzarr._format.documents import ATTRIBUTE, MAX_BYTES
from awkzarr._format.manifest import Commit, Manifest, apply, new_token
from awkzarr._stores import groups
from awkzarr._stores.store import Store

#: Makes the commit for a state, or raises if the change cannot apply to it.
Change = Callable[[Manifest | None], Commit]

_READ_BACK_TRIES = 3
_RECORDS_AT_ONCE = 256


def key_of(number: int) -> str:
    return f"commits/{number}/{groups.V3}"


def parse_commit(store: Store, number: int, raw: bytes | None) -> Commit:
    key = key_of(number)
    if raw is None:
        raise documents.damaged(store.name, key, "it is missing")
    with documents.parsing(store.name, key):
        attribute = groups.attributes_in(raw, 3)[ATTRIBUTE]
        commit = documents.unseal(attribute, Commit, store.name, key)
        if not (commit.token or "").startswith(f"{number}-"):
            raise ValueError("it is the record of another commit")
    return commit


def _after(store: Store, state: Manifest | None, raw: bytes) -> Manifest:
    """The state after the next commit record."""
    number = state.commit + 1 if state else 0
    commit = parse_commit(store, number, raw)
    if state and commit.parent != state.token:
        # Its writer had opened a dataset that was since removed.
        return replace(state, commit=number)
    with documents.parsing(store.name, key_of(number)):
        state = apply(state, commit, number)
        state.check()
    return state


def _root(store: Store, raw: bytes | None, zarr_format: int) -> Manifest | None:
    key = groups.attributes_key("", zarr_format)
    with documents.parsing(store.name, key):
        attribute = None if raw is None else groups.attributes_in(raw, zarr_format).get(ATTRIBUTE)
        if attribute is None:
            return None
        state = documents.unseal(attribute, Manifest, store.name, key)
        state.check()
        if state.zarr_format != zarr_format or state.head > state.commit:
            raise ValueError("it contradicts itself")
    return state


def catch_up(store: Store, state: Manifest, *, reading: bool = False) -> Manifest:
    """Apply the commits that came after a state."""
    get = store.probe if reading else store.get
    while state.zarr_format == 3 and (raw := get(key_of(state.commit + 1), MAX_BYTES)) is not None:
        state = _after(store, state, raw)
    return state


def load(store: Store, *, reading: bool = False, mend: bool = False) -> Manifest | None:
    """The current state; None if there is no dataset. `mend` passes over a damaged root."""
    try:
        state = _root(store, store.get(groups.V3, MAX_BYTES), 3)
    except CorruptDataError as error:
        if store.size(key_of(0)) is None:
            raise
        if not mend or type(error) is not CorruptDataError:
            error.add_note(f"{groups.V3} is only a cache: without it, the commit log is read.")
            raise
        state = None
    if state is None:
        first, v2 = store.get_many([key_of(0), groups.V2_ATTRIBUTES], MAX_BYTES)
        if first is None:
            return _root(store, v2, 2)
        state = _after(store, None, first)
    return catch_up(store, state, reading=reading)


def records(store: Store, state: Manifest) -> Iterator[tuple[int, bytes | None]]:
    """The commit records up to a state, with their numbers."""
    count = state.commit + 1 if state.zarr_format == 3 else 0
    for first in range(0, count, _RECORDS_AT_ONCE):
        numbers = range(first, min(first + _RECORDS_AT_ONCE, count))
        yield from zip(numbers, store.get_many(list(map(key_of, numbers)), MAX_BYTES), strict=True)


def read_log(store: Store, state: Manifest) -> list[Commit]:
    """The commits that led to a state, oldest first."""
    log: list[Commit] = []
    for number, raw in records(store, state):
        commit = parse_commit(store, number, raw)
        if commit.parent == (log[-1].token if log else None):
            log.append(commit)
    return log


def _check_lineage(store: Store, state: Manifest) -> None:
    raw = store.get(key_of(state.head), MAX_BYTES)
    if raw is None or state.token.encode() not in raw:
        raise ConflictError(
            f"{store.name}: {key_of(state.head)} is not the commit that this change builds on: "
            "the dataset was removed or damaged meanwhile. Nothing was changed."
        )


def _contest(store: Store, state: Manifest | None, key: str, data: bytes, durable: bool) -> bytes:
    """Try to create a commit record, and return the record that won."""
    failure = None
    try:
        store.create(key, data, durable=durable)
    except Exception as error:
        # The request may have failed after it took effect.
        failure = error
    for tries_left in reversed(range(_READ_BACK_TRIES)):
        try:
            winner = store.get(key, MAX_BYTES)
            if winner == data and state:
                _check_lineage(store, state)
            break
        except OSError as error:
            if not tries_left:
                error.add_note("The change may have been committed; look before you try again.")
                raise
    if winner is None:
        raise failure or OSError(f"{store.name}: {key} was written, and is not there")
    return winner


def commit(
    store: Store, state: Manifest | None, change: Change, *, durable: bool, zarr_format: int = 3
) -> tuple[Manifest | None, Manifest]:
    """Commit a change, again after each lost race. Returns the states before and after it.

    An `AwkzarrError` or a `FileExistsError` means that nothing was committed.
    """
    if zarr_format == 3:
        if state is None:
            groups.ensure(store, ["commits"], 3)
        else:
            _check_lineage(store, state)
        if store.remote and (group := store.get(f"commits/{groups.V3}", MAX_BYTES)) is not None:
            store.check_create(f"commits/{groups.V3}", group)
    while True:
        number = state.commit + 1 if state else 0
        record = replace(change(state), token=new_token(number), parent=state and state.token)
        after = apply(state, record, number)
        if zarr_format == 2:
            after = replace(after, zarr_format=2)
            _write_root(store, after, durable)
            return state, after
        attributes = documents.attributes(documents.seal(record))
        ((key, data),) = groups.group_objects(f"commits/{number}", attributes, 3).items()
        winner = _contest(store, state, key, data, durable)
        if winner == data:
            break
        state = catch_up(store, _after(store, state, winner))
    try:
        _write_root(store, after, durable)
    except Exception as error:
        # An error would invite a retry, which would append the rows twice.
        warnings.warn(
            f"{store.name}: the change is committed, but the root {groups.V3} could not be "
            f"refreshed ({error}). awkzarr reads the dataset correctly all the same.",
            RuntimeWarning,
            stacklevel=2,
        )
    return state, after


def _write_root(store: Store, state: Manifest, durable: bool) -> None:
    """Keep other people's attributes, and drop consolidated metadata, which is now stale."""
    key = groups.attributes_key("", state.zarr_format)
    raw = store.get(key, MAX_BYTES)
    if raw is not None and not store.mutable:
        if state.zarr_format == 2:
            raise AwkzarrError(f"{store.name}: this store cannot replace the group's {key}")
        return
    try:
        others = groups.attributes_in(raw, state.zarr_format) if raw else {}
    except documents.MALFORMED:
        others = {}
    attributes = documents.attributes(documents.seal(state), others)
    for name, data in groups.group_objects("", attributes, state.zarr_format).items():
        if name == key or store.size(name) is None:
            store.put(name, data)
    if state.zarr_format == 2 and store.mutable:
        store.delete(groups.V2_CONSOLIDATED)
    if durable and not state.commit:
        store.flush(key)
