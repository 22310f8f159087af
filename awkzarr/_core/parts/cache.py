"""What the reads of one dataset keep for each other: shard indexes and decoded offsets."""

from collections.abc import Hashable
from typing import Any

MAX_BYTES = 32 << 20
# What the key and the Python objects of an entry take.
_ENTRY_BYTES = 400


class Cache:
    """It keeps what was used lately, in about `MAX_BYTES`.

    Entries go into a new half, and when that is full, the old half is dropped. Stored objects never
    change, so no entry is ever wrong. There is no lock, which a fork could leave held: a race
    between threads can only lose an entry, or miscount its size.
    """

    __slots__ = ("_new", "_old", "_size")

    def __init__(self) -> None:
        self._new: dict[Hashable, tuple[Any, int]] = {}
        self._old: dict[Hashable, tuple[Any, int]] = {}
        self._size = 0

    def get(self, key: Hashable) -> Any:
        """None if it is not there."""
        if (entry := self._new.get(key)) is None:
            if (entry := self._old.get(key)) is None:
                return None
            self.put(key, *entry)
        return entry[0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        if size + _ENTRY_BYTES > MAX_BYTES // 2:
            return
        self._size += size + _ENTRY_BYTES
        if self._size > MAX_BYTES // 2:
            self._old, self._new, self._size = self._new, {}, size + _ENTRY_BYTES
        self._new[key] = value, size
