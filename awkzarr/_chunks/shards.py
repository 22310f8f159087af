"""Zarr's `sharding_indexed` objects, with a seal that ties each chunk to its place.

A shard is its chunks, the seal, and the index with its checksum. The seal repeats each chunk's
checksum in bytes that the index does not point to, so other readers pass over it.
"""

import struct
from collections.abc import Sequence
from typing import Any

from google_crc32c import value as crc32c

from awkzarr._chunks.codecs import CRC, is_intact
from awkzarr._format.malformed import Malformed
from awkzarr._stores.store import Bytes

_ENTRY = struct.Struct("<QQ")
_UNUSED = _ENTRY.pack(2**64 - 1, 2**64 - 1)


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

    __slots__ = ("_entries", "_seal", "_size")

    def __init__(self, tail: Bytes, slots: int, size: int, checksum: int | None) -> None:
        """From the last bytes of a shard of `size` bytes. With no checksum, it has no seal."""
        tail = bytes(tail[-tail_size(slots) :])
        split = len(tail) - _ENTRY.size * slots - CRC.size
        self._seal = None if checksum is None else tail[:split]
        self._entries, self._size = tail[split:], size
        if split < 0 or not is_intact(self._entries):
            raise Malformed("its index does not match its checksum")
        if checksum is not None and crc32c(tail[: -CRC.size]) != checksum:
            raise Malformed("it is not the shard that was written here")

    def place(self, slot: int) -> tuple[int, int]:
        start, length = _ENTRY.unpack_from(self._entries, _ENTRY.size * slot)
        if start + length > self._size or length < CRC.size:
            raise Malformed(f"it lacks chunk {slot}")
        return start, start + length

    def check(self, slot: int, chunk: memoryview) -> None:
        if not is_intact(chunk):
            raise Malformed(f"its chunk {slot} does not match its checksum")
        at = CRC.size * slot
        if self._seal is not None and chunk[-CRC.size :] != self._seal[at : at + CRC.size]:
            raise Malformed(f"its chunk {slot} is not the one that was written here")
