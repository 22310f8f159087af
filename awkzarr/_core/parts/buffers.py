"""Zarr arrays and buffers that are still in a store, and the cache that their reads share."""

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

#: About the most that a `Cache` holds.
MAX_BYTES = 32 << 20
# The memory that a cache entry takes beside its value, for its key and its Python objects.
_ENTRY_BYTES = 400


class Cache:
    """Keeps the shard indexes, decoded offsets and forms that a dataset's reads used lately.

    Entries go into a new half, and when that half is full, the old half is dropped. Stored objects
    never change, so no entry is ever wrong. There is no lock, which a fork could leave held: a race
    between threads can only lose an entry, or miscount its size.
    """

    __slots__ = ("_new", "_old", "_size")

    def __init__(self) -> None:
        self._new: dict[Hashable, tuple[Any, int]] = {}
        self._old: dict[Hashable, tuple[Any, int]] = {}
        self._size = 0

    def get(self, key: Hashable) -> Any:
        """Return the cached value, or None."""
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
    """An object of a part is absent: either lost, or removed by a later change to the dataset."""

    #: The name of the part that needs the object, and the name of the store.
    part = store = ""


def missing(store: Store, key: str, part: str) -> MissingObject:
    error = documents.damaged_as(MissingObject, store.name, key, "it is missing")
    error.part, error.store = part, store.name
    return error


class PartOrigin(NamedTuple):
    """Where a part is stored.

    The part's arrays refer to this and not to the part, so that no cycle keeps them in memory.
    """

    store: Store
    name: str
    zarr_format: int
    cache: Cache


class StoredArray:
    """A Zarr array in a store, with its items read as `dtype`.

    Its chunks decode to items of `decoded`, which is `dtype` unless the integers are narrowed.
    """

    __slots__ = (
        "_origin",
        "cache",
        "chunk",
        "chunk_bytes",
        "chunks",
        "decoded",
        "dtype",
        "entry",
        "is_index",
        "length",
        "slots",
        "store",
    )

    def __init__(self, origin: PartOrigin, entry: ArrayEntry, dtype: DType, role: str) -> None:
        entry.check(dtype)
        if is_long_double(dtype) and (dtype.kind == "V" or entry.mantissa_bits != LONG_DOUBLE_BITS):
            raise FormatVersionError(
                f"{origin.store.name}: {entry.path} holds long doubles with a mantissa of "
                f"{entry.mantissa_bits} bits, which NumPy does not have on this computer. "
                "Other columns can be read with columns=."
            )
        name, stored = stored_type(dtype)
        items = dtype.itemsize // stored.itemsize
        self.decoded = dtype if entry.dtype == name else np.dtype(entry.dtype)
        self._origin, self.store, self.cache = origin, origin.store, origin.cache
        self.entry, self.dtype, self.is_index = entry, dtype, role != "data"
        self.length, self.chunk = entry.length // items, entry.chunk // items
        self.chunks, self.chunk_bytes = entry.chunks, self.chunk * self.decoded.itemsize
        #: How many chunks each stored object has room for.
        self.slots = entry.shard or 1

    @property
    def name(self) -> str:
        """The store and the path of the array, for messages."""
        return f"{self.store.name}: {self.entry.path}"

    def chunks_in(self, number: int) -> int:
        """Return how many chunks the object with this number holds."""
        return min(self.slots, self.chunks - number * self.slots)

    def constant(self) -> Array:
        """Return the value of all items, as one item, for an array with the codec `CONSTANT`."""
        stored = stored_type(self.dtype)[1]
        count = self.dtype.itemsize // stored.itemsize
        return np.full(count, json_values.decode(self.entry.fill_value), stored).view(self.dtype)

    def whole(self) -> "StoredBuffer":
        """Return the buffer that has this array to itself."""
        return StoredBuffer(self, 0, self.length, False, self.dtype, self.entry.codec == CONSTANT)

    def stretch(self, start: int, length: int) -> "StoredBuffer":
        """Return one of the buffers that lie in this array, which is a bundle."""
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
    """A buffer in a store: `length` items of a Zarr array, from `start` on.

    A wide dataset has tens of thousands of buffers. They form no cycles, so the garbage collector
    is told to skip them.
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
        """The buffer's bytes in the store. In a bundle, its share in proportion to its length."""
        size, length = sum(self.array.entry.sizes), self.array.length or 1
        return size * (self.start + self.length) // length - size * self.start // length

    def damaged(self, problem: str) -> CorruptDataError:
        return self.array.damaged(problem)
