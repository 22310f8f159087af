"""Shards, the objects of Zarr's `sharding_indexed`: making one, and checking its chunks.

A shard holds a Blosc header, its chunks, a seal, and the index with its checksum. The header makes
all the chunks one frame, and is left out where they cannot be. The seal repeats each chunk's
checksum, which ties the chunk to its place. The index points to neither, so other readers pass
over both.
"""

import struct
import sys
from array import array
from collections.abc import Sequence
from operator import add, itemgetter
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c

from awkzarr._core.errors import Malformed
from awkzarr._core.parts import codecs
from awkzarr._core.parts.codecs import CRC, Chunks, WholeShard, is_intact
from awkzarr._core.storage.store import Bytes

# An entry of a shard's index: a chunk's offset and its length.
_ENTRY = struct.Struct("<QQ")
# Up to this many chunks are quicker to check one by one than all at once.
_FEW = 4
_checksum_of = itemgetter(slice(-CRC.size, None))


def metadata(chunk: int, chain: list[dict[str, Any]]) -> dict[str, Any]:
    """Return Zarr's metadata for shards whose chunks have `chunk` items and these codecs."""
    configuration = {
        "chunk_shape": [chunk],
        "codecs": chain,
        "index_codecs": [chain[0], chain[-1]],
        "index_location": "end",
    }
    return {"name": "sharding_indexed", "configuration": configuration}


def tail_size(slots: int) -> int:
    """Return the size of the seal and the index of a shard with room for `slots` chunks."""
    return (CRC.size + _ENTRY.size) * slots + CRC.size


class Shard(NamedTuple):
    """A new shard, with its two checksums for the part document."""

    data: bytes
    #: The CRC-32C of the seal and the index, and that of all the bytes.
    checksum: int
    total: int


def make(chunks: Chunks, slots: int, chunk_bytes: int) -> Shard:
    """Return the shard of some encoded chunks, each of which decodes to `chunk_bytes` bytes."""
    heads, bodies = chunks
    count, extra, checksums = len(bodies), heads[0].nbytes + CRC.size, chunks.checksums()
    lengths = [len(body) + extra for body in bodies]
    lead = chunks.shared_lead(chunk_bytes)
    start = codecs.frame_start(lead, chunk_bytes, lengths) if lead else b""
    # An unused slot has all its bits set.
    entries = np.full((slots, 2), -1, "<i8")
    entries[:count, 1] = lengths
    entries[:count, 0] = entries[:count, 1].cumsum() - entries[:count, 1] + len(start)
    seal, index = checksums.tobytes().ljust(CRC.size * slots, b"\0"), entries.tobytes()
    # After each body come its checksum and the next chunk's head, which are joined as one piece.
    between = np.empty((count, 1 + heads.shape[1]), "<u4")
    between[:, 0], between[:-1, 1:] = checksums, heads[1:]
    pieces: list[Bytes] = [start + heads[0].tobytes()] * (2 * count + 1)
    pieces[1::2], pieces[2::2] = bodies, codecs.as_texts(between)
    pieces[-1] = pieces[-1][: CRC.size]
    data = b"".join([*pieces, seal, index, CRC.pack(crc32c(index))])
    return Shard(data, crc32c(seal + index), crc32c(data))


def as_whole(data: Bytes, slots: int, count: int, *, raw: bool) -> WholeShard | None:
    """Prepare a shard that matches its `total` for decoding all its `count` chunks at once.

    Return None if the chunks must be checked and decoded one by one: because they are compressed
    and make no frame, or because the shard is damaged, and only that will tell where.
    """
    if (seal := len(data) - tail_size(slots)) < 0:
        return None
    entries = np.frombuffer(data, "<i8", 2 * count, seal + CRC.size * slots)
    if entries[0] != (0 if raw else codecs.frame_start_size(count)):
        return None
    # A CRC is the same over any intact chunks of the same lengths, as each ends with its own CRC.
    # So only the seal can tell that two chunks changed places.
    words: Any = np.ndarray((len(data) - 3,), "<u4", data, strides=(1,))
    try:
        found = words[entries[0::2] + entries[1::2] - CRC.size].tobytes()
    except IndexError:
        return None
    return WholeShard(data, count) if found == data[seal : seal + len(found)] else None


class ShardIndex:
    """Where a shard's chunks lie, and their checksums. Any damage raises `Malformed`."""

    __slots__ = ("_lengths", "_seal", "_size", "_starts")

    def __init__(self, tail: Bytes, slots: int, size: int, checksum: int) -> None:
        """Parse the `tail` of a shard, for which the part document has `size` and `checksum`."""
        tail, split = bytes(tail[-tail_size(slots) :]), CRC.size * slots
        if len(tail) < tail_size(slots) or not is_intact(tail[split:]):
            raise Malformed("its index does not match its checksum")
        if crc32c(tail[: -CRC.size]) != checksum:
            raise Malformed("it is not the shard that was written here")
        entries = array("Q", tail[split : -CRC.size])
        if sys.byteorder == "big":
            entries.byteswap()
        self._starts, self._lengths = memoryview(entries)[0::2], memoryview(entries)[1::2]
        self._seal, self._size = tail[:split], size

    def places(self, slots: Sequence[int]) -> tuple[list[int], list[int]]:
        """Return the offsets and the lengths of the chunks in some slots."""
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
        """Raise unless each chunk is intact, and is the chunk that was written to its slot."""
        seal, size = self._seal, CRC.size
        if len(slots) > _FEW:
            if slots[-1] - slots[0] + 1 == len(slots):
                sealed = seal[size * slots[0] : size * (slots[-1] + 1)]
            else:
                sealed = b"".join([seal[size * slot : size * slot + size] for slot in slots])
            are_intact = set(map(crc32c, chunks)) == {codecs.INTACT}
            if are_intact and b"".join(map(_checksum_of, chunks)) == sealed:
                return
        for slot, chunk in zip(slots, chunks, strict=True):
            if not is_intact(chunk):
                raise Malformed(f"its chunk {slot} does not match its checksum")
            if chunk[-size:] != seal[size * slot : size * slot + size]:
                raise Malformed(f"its chunk {slot} is not the one that was written here")
