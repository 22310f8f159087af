"""Checks what a place (a path in a store) holds and whether it may be written; begins the write."""

import re
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

from awkzarr._core.errors import (
    Advice,
    AwkzarrError,
    Malformed,
    NoDatasetError,
    PlaceTakenError,
    TypeMismatchError,
    listed,
    with_advice,
)
from awkzarr._core.format import documents
from awkzarr._core.format.documents import PART_NAME
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log.state import load
from awkzarr._core.parts import stored_parts
from awkzarr._core.storage import groups
from awkzarr._core.storage.location import Location
from awkzarr._core.storage.store import TEMPORARY, Store
from awkzarr._core.write.transaction import Transaction, checked_message

Mode = Literal["w-", "w", "a"]


_CONVERTIBLE = {b"PAR1": "a Parquet file", b"ARRO": "a Feather file", b"root": "a ROOT file"}
_GROUP_KEYS = (groups.V3, groups.V2_GROUP, groups.V2_ATTRIBUTES, groups.V2_CONSOLIDATED)
# File browsers and Jupyter leave these in any folder that somebody has looked at.
_LITTER = re.compile(
    r"\.DS_Store|\._.*|__MACOSX|(eh)?thumbs\.db|desktop\.ini|\.directory|\.ipynb_checkpoints",
    re.IGNORECASE,
)

# The search for datasets inside a group only serves an error message, so it stops early.
_MOST_GROUPS = 200
_MOST_LISTED = 20


class OtherData(NamedTuple):
    """What a place holds if that is not a dataset."""

    #: Such as "a Zarr v3 array".
    description: str
    #: True for a file that `awkzarr convert` reads.
    convertible: bool = False


def _is_harmless(name: str) -> bool:
    """Whether a name is one that an empty group, a killed write or a file browser leaves."""
    return name in _GROUP_KEYS or bool(TEMPORARY.fullmatch(name) or _LITTER.fullmatch(name))


def _is_marked_as_parts(store: Store) -> bool:
    raw = store.get(f"parts/{groups.V3}", documents.MAX_BYTES)
    try:
        return groups.PARTS_ATTRIBUTES.items() <= groups.attributes_in(raw or b"{}", 3).items()
    except Malformed:
        return False


def _is_ours(store: Store, name: str) -> bool:
    """Whether a name at the top of a place is harmless, or was left by an uncommitted write."""
    if name not in ("parts", "commits"):
        return _is_harmless(name)
    # Trust awkzarr's attributes on the group `parts`, so that thousands of `write_part` calls need
    # not each list the parts.
    if name == "parts" and _is_marked_as_parts(store):
        return True
    # Keys that `sizes` finds after `names` found none may be awkzarr's too: another writer may have
    # stored them between the two listings.
    inside = store.names(name) or [
        key.removeprefix(f"{name}/").partition("/")[0] for key in store.sizes(name)
    ]
    if not inside:
        return not store.is_file(name)
    is_valid = PART_NAME.fullmatch if name == "parts" else str.isdecimal
    return all(is_valid(one) or _is_harmless(one) for one in inside)


def unknown_keys(store: Store) -> list[str]:
    """Return the names in a place that belong to somebody else."""
    return sorted(name for name in store.names() if not _is_ours(store, name))


def other_data(store: Store) -> OtherData | None:
    """Return what a place without a dataset holds, or None if a dataset may be created there."""
    if store.is_file():
        kind = _CONVERTIBLE.get(store.get("", limit=3) or b"")
        return OtherData(kind or "a file", convertible=kind is not None)
    node = groups.occupant(store)
    if node and not node.is_group:
        return OtherData(f"a Zarr v{node.zarr_format} array")
    if not (names := unknown_keys(store)):
        return None
    if node:
        return OtherData(f"a Zarr v{node.zarr_format} group with {listed(names, 5)}")
    return OtherData(f"other files: {listed(names, 5)}")


def _datasets_below(store: Store) -> list[str]:
    """Return the paths of the datasets inside a Zarr group, nearest first."""
    found, queue = [], deque(sorted(store.names()))
    for _ in range(_MOST_GROUPS):
        if not queue:
            break
        path = queue.popleft()
        with suppress(AwkzarrError):
            node = groups.occupant(store.child(path))
            if node and documents.ATTRIBUTE in node.attributes:
                found.append(path)
            elif node and node.is_group:
                queue += [f"{path}/{name}" for name in sorted(store.names(path))]
    return found


def no_dataset_error(store: Store, other_paths: Iterable[str]) -> NoDatasetError:
    """Return the error for a place without a dataset, which says what is there instead.

    `other_paths` are the paths inside it at which another tool's data can be opened.
    """
    other, paths, uncommitted = None, [], 0
    # A web server or a bucket may not allow listing.
    with suppress(OSError, NotImplementedError):
        other = other_data(store)
        paths = _datasets_below(store) if other else []
        uncommitted = 0 if other else len(stored_parts.listed(store))
    paths = sorted({*paths, *other_paths})
    reason = f"{store.name}: no dataset there."
    if uncommitted:
        reason += (
            f" It has {uncommitted:,} part(s) of a write that is not committed. If that write has "
            "failed, delete the folder to erase them."
        )
    if other:
        reason = f"{store.name} holds {other.description}, not a dataset."
    if paths:
        reason += f" Inside it are {listed(paths, _MOST_LISTED)}."
    elif other and other.convertible:
        reason += " `awkzarr convert` makes one from it."
    return with_advice(NoDatasetError, reason, Advice.CHOOSE_PATH if paths else None)


def check_writable(store: Store) -> None:
    if store.read_only:
        raise PermissionError(f"{store.name}: the store is open for reading only")


def check_changeable(store: Store, zarr_format: int) -> None:
    """Refuse a change to a dataset in Zarr v2, or in a store that is written once."""
    if zarr_format == 2 or not store.mutable:
        kind = "a Zarr v2 dataset" if store.mutable else "a zip file, or a store like it,"
        reason = f"{store.name}: {kind} is written once and never changed."
        raise with_advice(AwkzarrError, reason, Advice.COPY_TO_FOLDER)


def check_mode(store: Store, state: Manifest | None, mode: str) -> None:
    """Refuse a mode that is unknown, or that does not allow a write to what is there."""
    if mode not in ("w-", "w", "a"):
        raise ValueError(f'mode must be "w-", "w" or "a", not {mode!r}')
    if state and mode == "w-":
        reason = f"{store.name} already holds a dataset."
        raise with_advice(PlaceTakenError, reason, Advice.CHOOSE_MODE)
    if state and mode == "a":
        check_changeable(store, state.zarr_format)
        if state.record:
            raise TypeMismatchError(f"{store.name} holds one ak.Record, not rows")


def begin_change(store: Store, state: Manifest, message: str | None) -> Transaction:
    """Begin a transaction on a dataset that exists, and bring it up to the latest state."""
    check_writable(store)
    check_changeable(store, state.zarr_format)
    transaction = Transaction(store, state, message=message)
    transaction.refresh()
    return transaction


def begin_write(
    location: Location,
    mode: str,
    *,
    zarr_format: int | None = None,
    durable: bool = True,
    message: str | None = None,
) -> Transaction:
    """Begin a transaction for new rows. Nothing is stored yet, except a new zip's draft file."""
    store = location.store
    check_mode(store, None, mode)
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    message = checked_message(message)
    check_writable(store)
    state = load(store, ignore_bad_root=mode == "w")
    check_mode(store, state, mode)
    if state is None and (other := other_data(store)):
        reason = f"{store.name} holds {other.description}, not an awkzarr dataset, "
        raise with_advice(PlaceTakenError, f"{reason}and is never replaced.", Advice.CHOOSE_PLACE)
    found = state.zarr_format if state else _format_around(location) or zarr_format or 3
    if message and (zarr_format or found) == 2:
        raise ValueError(f"{store.name}: a Zarr v2 export has no history, and so takes no message")
    draft = ExitStack()
    if new_root := location.root.draft(
        lambda: state is not None and not _holds_more(location), durable=durable
    ):
        root = draft.enter_context(new_root)
        location, state, found = Location(root, location.path), None, zarr_format or found
    elif zarr_format not in (None, found):
        raise ValueError(f"{store.name} lies in Zarr v{found}, and formats cannot be mixed")
    elif state and not store.mutable:
        check_changeable(store, state.zarr_format)
    return Transaction(
        location.store,
        state,
        zarr_format=found,
        durable=durable,
        location=location,
        draft=draft,
        message=message,
    )


def begin_with_parts(
    location: Location, mode: str, *, durable: bool = True, message: str | None = None
) -> Transaction:
    """Begin a transaction for parts that are stored in some calls and committed in another."""
    if not location.root.mutable:
        raise AwkzarrError(
            f"{location.store.name}: a zip file is written in one go. Use to_zarr or a Writer."
        )
    transaction = begin_write(location, mode, zarr_format=3, durable=durable, message=message)
    transaction.commits_own_parts = False
    return transaction


def _format_around(location: Location) -> int | None:
    """Return the Zarr format of the groups around a new dataset, or None if there are no groups.

    A place inside a Zarr array or inside another dataset is refused.
    """
    found = None
    for path in [*location.ancestors(), location.path]:
        place = location.root.child(path)
        if (node := groups.occupant(place)) is None:
            continue
        found = node.zarr_format
        if path != location.path and (not node.is_group or documents.ATTRIBUTE in node.attributes):
            kind = "an awkzarr dataset" if node.is_group else "a Zarr array"
            raise PlaceTakenError(f"{place.name} is {kind}, so nothing can be stored inside it")
    return found


def _holds_more(location: Location) -> bool:
    """Whether a store holds anything besides the dataset at a location and the groups above it."""
    return bool(unknown_keys(location.store)) or any(
        set(unknown_keys(location.root.child(folder))) - {name}
        for folder, name in zip(location.ancestors(), location.path.split("/"), strict=False)
    )
