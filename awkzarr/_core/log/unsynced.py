"""Finds what a durable commit builds on, and earlier writers may have left in memory only.

A durable writer makes its record only after all earlier commits are on the disk, and writes the
root only after its record is. A writer with `durable=False` marks its record instead. So the
search ends at the first record without the mark, which is usually the last one.
"""

from contextlib import suppress

from awkzarr._core.errors import CorruptDataError
from awkzarr._core.format.documents import MAX_BYTES
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import records
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

_MARK = "awkzarr.unsynced"
#: The attributes that a record's group gains if its writer does not sync.
ATTRIBUTES = {_MARK: True}


def include_earlier(disk: Store, state: Manifest | None, number: int, zarr_format: int) -> None:
    """Have the next `sync` of a deferred store cover all that the commit `number` builds on."""
    any_unsynced = zarr_format == 3 and _include_commits(disk, state, number)
    # Without a part, nobody need have synced the group `parts`.
    if any_unsynced or not (state and state.parts and zarr_format == 3):
        names = [groups.V3] if zarr_format == 3 else [groups.V2_GROUP, groups.V2_ATTRIBUTES]
        # A root that has our manifest is about to be replaced.
        for folder in ("parts", records.FOLDER, *([] if state and zarr_format == 3 else [""])):
            disk.include(groups.join(folder, names[0]))
        disk.include("", inside=False)
        disk.include_above(names)


def _include_commits(disk: Store, state: Manifest | None, end: int) -> bool:
    """Whether some of the last commits have the mark."""
    number = end - 1
    while number >= 0:
        raw = disk.get(records.key_of(number), MAX_BYTES)
        if raw is not None and _MARK.encode() not in raw:
            # Its writer may have been killed, or be slow, between making it and syncing its name.
            if number < end - 1 or not _is_in_root(disk, state):
                disk.include(f"{records.FOLDER}/{number}", inside=False)
            break
        # Only a repair meets a record that is absent or damaged.
        with suppress(CorruptDataError):
            for name in records.added([records.parse(disk, number, raw)]):
                disk.include(f"parts/{name}")
        disk.include(f"{records.FOLDER}/{number}")
        number -= 1
    return number < end - 1


def _is_in_root(store: Store, state: Manifest | None) -> bool:
    return state is not None and state.token.encode() in (store.get(groups.V3, MAX_BYTES) or b"")
