"""Empties the log before a purge: each earlier record becomes a stub, and the root is made current.

A record is never deleted, or a slow writer could win its number. A stub keeps the record's token,
by which that writer knows its own commit, and its `write_id`, so that no write is committed twice.
"""

from contextlib import suppress
from itertools import islice

from awkzarr._core import threads
from awkzarr._core.errors import CorruptDataError
from awkzarr._core.format import documents, names
from awkzarr._core.format.manifest import PURGED, Commit, Manifest
from awkzarr._core.log import records, root
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

_RECORDS_AT_ONCE = 64


def _stub(store: Store, number: int, raw: bytes, purge: int) -> bytes | None:
    """None if the record is a stub already."""
    try:
        old = records.parse(store, number, raw)
    except CorruptDataError:
        # A damaged record from before a repair may still hold values.
        old = Commit(action=PURGED, token=names.new_token(number))
    if old.purged_by is not None:
        return None
    stub = Commit(action=PURGED, token=old.token, write_id=old.write_id, purged_by=purge)
    (data,) = groups.group_objects("", documents.attributes(documents.encode(stub)), 3).values()
    return data


def replace_earlier_records(store: Store, purged: Manifest) -> int:
    """`purged` is the state that a purge committed. It returns how many stubs it wrote."""
    numbers = (number for number in records.listed(store) if number < purged.head)
    waiting = (
        (records.key_of(number), stub)
        for number, raw in records.fetch(store, numbers)
        if raw is not None and (stub := _stub(store, number, raw, purged.head))
    )
    count = 0
    while some := list(islice(waiting, _RECORDS_AT_ONCE)):
        count += len(threads.map_waiting(lambda one: store.put(*one), some))
    return count


def refresh_root(store: Store, purged: Manifest) -> None:
    """Raise unless the root is as new as a purge. Other commits only warn if it is not."""
    with suppress(CorruptDataError):
        if (found := root.read(store)) and found.head >= purged.head:
            return
    root.write(store, documents.encode(purged), 3)
