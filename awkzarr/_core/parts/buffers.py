"""Buffers that are still in a store: a whole Zarr array, or a stretch of a bundle."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from awkzarr._core.errors import CorruptDataError, FormatVersionError, Malformed
from awkzarr._core.format import documents, json_values
from awkzarr._core.format.part import (
    CONSTANT,
    LONG_DOUBLE_BITS,
    ArrayEntry,
    is_long_double,
    stored_type,
)
from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Array
from awkzarr._core.storage.store import Store

# JOINED: What the reads of one dataset keep for each other: shard indexes and decoded offsets.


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


class MissingObject(CorruptDataError):
    """Either damage, or the sign that a dataset has moved on."""

    #: The names of the part that needs it, and of its store.
    part = store = ""


def missing(store: Store, key: str, part: str) -> MissingObject:
    error = documents.damaged_as(MissingObject, store.name, key, "it is missing")
    error.part, error.store = part, store.name
    return error


class Origin(NamedTuple):
    """What a part's arrays know of it. With no reference back, they are freed without a GC."""

    store: Store
    name: str
    zarr_format: int
    cache: Cache


class StoredArray:
    """A Zarr array, whose items are taken to have some dtype."""

    __slots__ = (
        "_origin",
        "cache",
        "chunk",
        "chunk_bytes",
        "chunks",
        "dtype",
        "entry",
        "is_index",
        "length",
        "slots",
        "store",
    )

    def __init__(self, origin: Origin, entry: ArrayEntry, dtype: DType, role: str) -> None:
        entry.check(dtype)
        if is_long_double(dtype) and (dtype.kind == "V" or entry.mantissa_bits != LONG_DOUBLE_BITS):
            raise FormatVersionError(
                f"{origin.store.name}: {entry.path} holds long doubles with a mantissa of "
                f"{entry.mantissa_bits} bits, which NumPy does not have on this computer. "
                "Other columns can be read with columns=."
            )
        items = dtype.itemsize // stored_type(dtype)[1].itemsize
        self._origin, self.store, self.cache = origin, origin.store, origin.cache
        self.entry, self.dtype, self.is_index = entry, dtype, role != "data"
        self.length, self.chunk = entry.length // items, entry.chunk // items
        self.chunks, self.chunk_bytes = entry.chunks, self.chunk * dtype.itemsize
        #: How many chunks each of its objects has room for.
        self.slots = entry.shard or 1

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return f"{self.store.name}: {self.entry.path}"

    def constant(self) -> Array:
        """Every item's value, if its codec is `CONSTANT`."""
        stored = stored_type(self.dtype)[1]
        count = self.dtype.itemsize // stored.itemsize
        return np.full(count, json_values.decode(self.entry.fill_value), stored).view(self.dtype)

    def whole(self) -> "StoredBuffer":
        return StoredBuffer(self, 0, self.length, False, self.dtype, self.entry.codec == CONSTANT)

    def stretch(self, start: int, length: int) -> "StoredBuffer":
        """A buffer that lies in this bundle."""
        if start + length > self.length or self.length != self.entry.length:
            raise Malformed(f"one of its buffers does not lie in {self.entry.path}")
        return StoredBuffer(self, start, length, True, self.dtype, self.entry.codec == CONSTANT)

    def key(self, number: int) -> str:
        return self.entry.key(number, self._origin.zarr_format)

    def cache_key(self, number: int, slot: int | None = None) -> Hashable:
        """Return the cache's key for a decoded chunk or, without a slot, for the shard's index."""
        return self.entry.path, number, slot, self.entry.checksums[number]

    def damaged(self, problem: str, number: int | None = None) -> CorruptDataError:
        key = self.entry.path if number is None else self.key(number)
        return documents.damaged(self.store.name, key, problem)

    def missing(self, number: int) -> CorruptDataError:
        return missing(self.store, self.key(number), self._origin.name)


class StoredBuffer(msgspec.Struct, eq=False, gc=False):
    """`length` items of an array, from `start` on.

    A wide dataset has tens of thousands. None is in a cycle, so the garbage collector skips them.
    """

    array: StoredArray
    start: int
    length: int
    in_bundle: bool
    dtype: DType
    is_constant: bool

    def __len__(self) -> int:
        return self.length

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize

    @property
    def stored_bytes(self) -> int:
        """In a bundle, its share by length. The shares add up to the array's size."""
        size, length = sum(self.array.entry.sizes), self.array.length or 1
        return size * (self.start + self.length) // length - size * self.start // length

    def damaged(self, problem: str) -> CorruptDataError:
        return self.array.damaged(problem)
