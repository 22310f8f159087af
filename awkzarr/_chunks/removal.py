"""Which objects can go when parts leave a dataset.

A part that gained fields keeps its older arrays where they were, so one part's folder can hold
arrays that another part reaches.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress

from awkzarr._chunks import parts
from awkzarr._errors import CorruptDataError
from awkzarr._format import documents
from awkzarr._format.malformed import Malformed
from awkzarr._stores import groups
from awkzarr._stores.store import Store


def arrays_of(store: Store, names: Collection[str], zarr_format: int = 3) -> set[str]:
    """The paths of some parts' arrays. A part whose record is lost or damaged has none."""
    paths = set()
    keys = [parts.record_key(name, zarr_format) for name in names]
    for name, raw in zip(names, store.get_many(keys, documents.MAX_BYTES), strict=True):
        with suppress(CorruptDataError, Malformed):
            record = parts.parse_record(store, zarr_format, name, raw)
            paths |= {array.path for array in record.arrays()}
    return paths


def folders_of(arrays: Iterable[str]) -> set[str]:
    return {path.rpartition("/")[0] for path in arrays}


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
