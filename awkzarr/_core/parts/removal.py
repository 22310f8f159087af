"""Which objects can go when parts leave a dataset.

A part that gained fields keeps its older arrays where they were, so one part's folder can hold
arrays that another part reaches.
"""

from collections.abc import Collection, Iterable
from itertools import islice

from awkzarr._core.errors import CorruptDataError
from awkzarr._core.format import documents
from awkzarr._core.malformed import Malformed
from awkzarr._core.parts import parts
from awkzarr._core.parts.parts import StoredPart
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

_RECORDS_AT_ONCE = 64


def array_paths(
    store: Store, names: Collection[str], zarr_format: int = 3
) -> tuple[set[str], set[str]]:
    """The paths of some parts' arrays, and the parts whose records are lost or damaged."""
    paths, unreadable, waiting = set[str](), set[str](), iter(names)
    while some := list(islice(waiting, _RECORDS_AT_ONCE)):
        keys = [parts.record_key(name, zarr_format) for name in some]
        for name, raw in zip(some, store.get_many(keys, documents.MAX_BYTES), strict=True):
            try:
                record = parts.parse_record(store, zarr_format, name, raw)
                paths.update(array.path for array in record.arrays())
            except (CorruptDataError, Malformed):
                unreadable.add(name)
    return paths, unreadable


def folders_of(arrays: Iterable[str]) -> set[str]:
    return {path.rpartition("/")[0] for path in arrays}


def owners(some: Iterable[StoredPart]) -> set[str]:
    """The names of the parts in whose folders the arrays of some parts lie."""
    return {array.path.split("/")[1] for part in some for array in part.arrays()}


def unreached(store: Store, folders: Iterable[str], reached: Collection[str]) -> list[str]:
    """What to delete of some part folders, so that only the arrays in `reached` stay."""
    in_use, doomed = folders_of(reached), []
    for folder in folders:
        if folder in in_use:
            inside = (f"{folder}/{one}" for one in store.names(folder) if one != groups.V3)
            doomed += [path for path in inside if path not in reached]
        else:
            doomed.append(folder)
    return doomed
