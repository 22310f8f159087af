"""A job is some chunks of one array, which one thread decodes in one go."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from awkzarr._core.errors import FormatVersionError, printable
from awkzarr._core.format.array import stored_type
from awkzarr._core.malformed import Malformed
from awkzarr._core.parts import checking, codecs
from awkzarr._core.parts.buffers import StoredArray
from awkzarr._core.parts.zarr_codecs import OneChunk
from awkzarr._core.ranges import Array
from awkzarr._core.storage.store import Bytes

#: The number of an object, and the slots of some chunks within it, in order.
Share = tuple[int, Sequence[int]]


class Job(msgspec.Struct, gc=False):
    array: StoredArray
    #: The chunks to fetch, in order. Only in a local folder can they be of several objects.
    shares: list[Share]
    #: How many they are.
    count: int
    #: Where to decode them, end to end; or a function that takes what it wants of them.
    target: Array | Callable[[Array], None]

    @property
    def nbytes(self) -> int:
        return self.count * self.array.chunk_bytes

    def decode(self, chunks: Sequence[Bytes]) -> None:
        """Give the target the items of its chunks, which have passed their checksums."""
        array, target = self.array, self.target
        items = np.empty(self.count * array.chunk, array.dtype) if callable(target) else target
        try:
            if array.record.metadata is None:
                codecs.decode(chunks, array.record.codec, items.view(np.uint8))
            else:
                _decode_through_zarr(array, array.record.metadata, chunks[0], items)
        except Malformed as error:
            number = None if self.shares[1:] else self.shares[0][0]
            raise array.damaged(str(error), number) from error
        if callable(target):
            target(items)

    def through_cache(self) -> "Job | None":
        """The job for those of its chunks that are not cached, which also caches them.

        If all of them are, the target gets its items at once, and there is no such job.
        """
        array, target, cache = self.array, self.target, self.array.cache
        assert callable(target)
        keys = [checking.cache_key(array, n, slot) for n, slots in self.shares for slot in slots]
        chunks = list(map(cache.get, keys))
        lacking = [i for i, chunk in enumerate(chunks) if chunk is None]
        if not lacking:
            target(np.frombuffer(b"".join(chunks), array.dtype))
            return None

        def keep(items: Array) -> None:
            # A copy, as the job lives until the read ends and would keep all that it decoded.
            filled = chunks.copy()
            for i, fresh in zip(lacking, items.reshape(len(lacking), -1), strict=True):
                filled[i] = fresh.tobytes()
                cache.put(keys[i], filled[i], array.chunk_bytes)
            is_all = len(lacking) == len(filled)
            target(items if is_all else np.frombuffer(b"".join(filled), array.dtype))

        numbers = [n * array.slots + slot for n, slots in self.shares for slot in slots]
        return Job(array, by_object([numbers[i] for i in lacking], array.slots), len(lacking), keep)


def by_object(chunks: list[int], slots: int) -> list[Share]:
    """Ordered chunks of an array whose objects have so many slots."""
    shares, done = list[Share](), 0
    while done < len(chunks):
        number = chunks[done] // slots
        first = number * slots
        start, done = done, bisect_left(chunks, first + slots, done)
        shares.append((number, [chunk - first for chunk in chunks[start:done]]))
    return shares


def _decode_through_zarr(array: StoredArray, metadata: str, chunk: Bytes, out: Array) -> None:
    stored = stored_type(array.dtype)[1]
    try:
        out.view(stored)[...] = OneChunk(metadata, stored, array.record.chunk).decode(chunk)
    except (Malformed, MemoryError):
        raise
    except Exception as error:
        # The bytes have passed their checksum, so they are the ones that were written.
        raise FormatVersionError(
            f"{array.name} is whole, but zarr-python cannot decode it here: "
            f"{printable(repr(error))}. It may need a codec that is not installed."
        ) from error
