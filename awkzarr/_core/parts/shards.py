"""Zarr's `sharding_indexed` objects, with a seal that ties each chunk to its place.

A shard is its chunks, the seal, and the index with its checksum. The seal repeats each chunk's
checksum in bytes that the index does not point to, so other readers pass over it.
"""

import struct
import sys
from array import array
from collections.abc import Sequence
from operator import add, itemgetter
from typing import Any

from google_crc32c import value as crc32c

from awkzarr._core.malformed import Malformed
from awkzarr._core.parts.codecs import CRC, are_intact, is_intact
from awkzarr._core.storage.store import Bytes

_ENTRY = struct.Struct("<QQ")
_UNUSED = _ENTRY.pack(2**64 - 1, 2**64 - 1)
# So many chunks are quicker to check one by one than all at once.
_FEW = 4
_checksum_of = itemgetter(slice(-CRC.size, None))


def zarr_codec(chunk: int, codecs: list[dict[str, Any]]) -> dict[str, Any]:
    """The sharding codec as Zarr's metadata spells it."""
    configuration = {
        "chunk_shape": [chunk],
        "codecs": codecs,
        "index_codecs": [codecs[0], codecs[-1]],
        "index_location": "end",
    }
    return {"name": "sharding_indexed", "configuration": configuration}


def tail_size(slots: int) -> int:
    """The bytes of the seal and the index, in a shard with room for so many chunks."""
    return (CRC.size + _ENTRY.size) * slots + CRC.size


def assemble(chunks: Sequence[tuple[bytes, bytes]], slots: int) -> tuple[bytes, int]:
    """A shard of encoded chunks, and the checksum that its part records."""
    entries, at = [], 0
    for body, _ in chunks:
        entries.append(_ENTRY.pack(at, len(body) + CRC.size))
        at += len(body) + CRC.size
    spare = slots - len(chunks)
    seal = b"".join([checksum for _, checksum in chunks]) + bytes(CRC.size * spare)
    index = b"".join(entries) + _UNUSED * spare
    parts = [part for chunk in chunks for part in chunk]
    return b"".join([*parts, seal, index, CRC.pack(crc32c(index))]), crc32c(seal + index)


class Index:
    """Where a shard's chunks lie. Whatever is wrong raises `Malformed`."""

    __slots__ = ("_lengths", "_seal", "_size", "_starts")

    def __init__(self, tail: Bytes, slots: int, size: int, checksum: int) -> None:
        """From the last bytes of a shard of `size` bytes."""
        tail, split = bytes(tail[-tail_size(slots) :]), CRC.size * slots
        if len(tail) < tail_size(slots) or not is_intact(tail[split:]):
            raise Malformed("its index does not match its checksum")
        if crc32c(tail[: -CRC.size]) != checksum:
            raise Malformed("it is not the shard that was written here")
        entries = array("Q", tail[split : -CRC.size])
        if sys.byteorder == "big":
            entries.byteswap()
        self._starts, self._lengths = entries[0::2], entries[1::2]
        self._seal, self._size = tail[:split], size

    def places(self, slots: Sequence[int]) -> tuple[list[int], list[int]]:
        """Where each of some chunks starts, and its length."""
        if len(slots) == 1:
            starts, lengths = [self._starts[slots[0]]], [self._lengths[slots[0]]]
        else:
            pick = itemgetter(*slots)
            starts, lengths = list(pick(self._starts)), list(pick(self._lengths))
        if max(map(add, starts, lengths)) > self._size:
            stops = list(map(add, starts, lengths))
            raise Malformed(f"it lacks chunk {slots[stops.index(max(stops))]}")
        return starts, lengths

    def check(self, slots: Sequence[int], chunks: Sequence[Bytes]) -> None:
        seal, size = self._seal, CRC.size
        if len(slots) > _FEW:
            if slots[-1] - slots[0] + 1 == len(slots):
                sealed = seal[size * slots[0] : size * (slots[-1] + 1)]
            else:
                sealed = b"".join([seal[size * slot : size * slot + size] for slot in slots])
            if are_intact(chunks) and b"".join(map(_checksum_of, chunks)) == sealed:
                return
        for slot, chunk in zip(slots, chunks, strict=True):
            if not is_intact(chunk):
                raise Malformed(f"its chunk {slot} does not match its checksum")
            if chunk[-size:] != seal[size * slot : size * slot + size]:
                raise Malformed(f"its chunk {slot} is not the one that was written here")
