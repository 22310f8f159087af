"""The default codecs, which awkzarr runs itself: each chunk is a Blosc frame and its CRC-32C.

A Blosc frame is a header, a table with the offset of each block, and the blocks, which are
compressed one by one. A chunk is a frame of one block. So one call of Blosc can encode or decode
many chunks as the blocks of one frame, and threads seldom have to pass the GIL back and forth.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise, repeat
from operator import sub
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import extend
from google_crc32c import value as crc32c
from numcodecs import blosc

from awkzarr._core.errors import Malformed
from awkzarr._core.format.part import UNCOMPRESSED
from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Array
from awkzarr._core.storage.store import Bytes

CRC = struct.Struct("<I")
#: The CRC-32C of any bytes followed by their own CRC-32C.
INTACT = 0x48674BC7
SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}
#: Blosc makes LZ4's blocks no smaller than `LEAST_BLOCK_BYTES`, unless the item size that it is
#: told is above `MOST_SPLIT_ITEM`. A multiple of the true size only reorders the shuffled bits.
LEAST_BLOCK_BYTES, MOST_SPLIT_ITEM = 64 << 10, 16

# Blosc's header: versions, flags and item size; then decoded, block and encoded sizes.
_HEADER = struct.Struct("<4sIII")
_STORED_RAW = 0x02
# A chunk's block comes after its header and its table of one offset.
_BLOCK_START = _HEADER.size + 4


class Chunks(NamedTuple):
    """Encoded chunks. Chunk i is row i of `heads`, then `bodies[i]`, then its checksum."""

    #: Each chunk's Blosc header and table, as 32-bit words. Uncompressed chunks have no words.
    heads: Array
    bodies: list[Bytes]

    def checksums(self) -> Array:
        """Return the CRC-32C of each chunk's head and body."""
        starts = map(crc32c, as_texts(self.heads)) if self.heads.size else repeat(0)
        return np.fromiter(map(extend, starts, self.bodies), "<u4", len(self.bodies))

    def shared_lead(self, size: int) -> bytes | None:
        """Return the first bytes of the Blosc headers, if all are one block of `size` bytes."""
        lead = self.heads[0, :1].tobytes()
        if not lead or lead[2] & _STORED_RAW:
            return None
        start = _HEADER.pack(lead, size, size, 0)[:12]
        return lead if self.heads[:, :3].tobytes() == start * len(self.heads) else None


def as_texts(rows: Array) -> list[bytes]:
    """Return the bytes of each row of a contiguous table."""
    texts: list[bytes] = rows.view(f"V{rows.strides[0]}").ravel().tolist()
    return texts


class WholeShard(NamedTuple):
    """The checked bytes of a shard whose chunks can all be decoded in one call.

    Uncompressed chunks lie end to end from the first byte. Others are the blocks of a Blosc frame
    that starts there.
    """

    data: Bytes
    chunks: int


@lru_cache(maxsize=256)
def _settings(codec: str) -> tuple[bytes, int, int]:
    name, level, shuffle = codec.split("-")
    return name.encode(), int(level), SHUFFLES[shuffle]


def chunk_metadata(codec: str, typesize: int, chunk_bytes: int) -> list[dict[str, Any]]:
    """Return the codecs of a chunk as Zarr's metadata lists them."""
    chain: list[dict[str, Any]] = [{"name": "bytes", "configuration": {"endian": "little"}}]
    if codec != UNCOMPRESSED:
        name, level, shuffle = codec.split("-")
        settings = {"cname": name, "clevel": int(level), "shuffle": shuffle}
        sizes = {"typesize": typesize, "blocksize": chunk_bytes}
        chain.append({"name": "blosc", "configuration": settings | sizes})
    return [*chain, {"name": "crc32c"}]


def compressed_size(data: Array, codec: str, typesize: int) -> int:
    """Return how many bytes Blosc makes of some items as one chunk, without the header."""
    return len(blosc.compress(data, *_settings(codec), data.nbytes, typesize)) - _HEADER.size


def encode(items: Array, codec: str, typesize: int, chunk: int) -> Chunks:
    """Encode contiguous items as chunks of `chunk` items. The last is padded with zeros."""
    data, size = items.view(np.uint8), chunk * items.itemsize
    rest = len(data) % size
    whole = _encode_whole_chunks(data[: len(data) - rest], codec, typesize, size)
    if not rest:
        return whole
    last = np.zeros(size, np.uint8)
    last[:rest] = data[-rest:]
    head, body = _encode_whole_chunks(last, codec, typesize, size)
    return Chunks(np.concatenate([whole.heads, head]), whole.bodies + body)


def _encode_whole_chunks(data: Array, codec: str, typesize: int, size: int) -> Chunks:
    """Encode the chunks of `size` bytes that fill `data`."""
    view, starts = data.data, range(0, len(data), size)
    if codec == UNCOMPRESSED:
        return Chunks(np.empty((len(starts), 0), "<u4"), [view[at : at + size] for at in starts])
    # Importing zarr has turned Blosc's own threads off, so Blosc uses the calling thread.
    name, level, shuffle = _settings(codec)
    is_split = name != b"zstd" and typesize <= MOST_SPLIT_ITEM
    # Where Blosc splits a block by the bytes of its items, it takes the block's size in items, and
    # keeps that within these limits.
    is_allowed = not is_split or LEAST_BLOCK_BYTES <= size <= min(1 << 20, typesize << 18)
    if len(starts) > 1 and is_allowed:
        block = size // typesize if is_split else size
        frame = blosc.compress(data, name, level, shuffle, block, typesize)
        if found := _blocks_as_chunks(frame, size):
            return found
    frames = [
        blosc.compress(view[at : at + size], name, level, shuffle, size, typesize) for at in starts
    ]
    # A chunk of under four bytes is stored raw, in a frame that ends before `_BLOCK_START`.
    cut = _BLOCK_START if size >= 4 else _HEADER.size
    heads = np.frombuffer(b"".join([one[:cut] for one in frames]), "<u4").reshape(-1, cut // 4)
    return Chunks(heads, [one[cut:] for one in frames])


def _blocks_as_chunks(frame: bytes, size: int) -> Chunks | None:
    """Give each block of a frame a head of its own. Return None unless the blocks have `size`."""
    lead, decoded, block, encoded = _HEADER.unpack_from(frame)
    if block != size or lead[2] & _STORED_RAW:
        return None
    count, view = decoded // size, memoryview(frame)
    edges = [*struct.unpack_from(f"<{count}I", frame, _HEADER.size), encoded]
    if edges != sorted(edges):
        # A user has turned Blosc's own threads on, which store the blocks in any order.
        return None
    bodies: list[Bytes] = [view[start:stop] for start, stop in pairwise(edges)]
    heads = np.empty((count, _BLOCK_START // 4), "<u4")
    heads[:] = int.from_bytes(lead, "little"), size, size, 0, _BLOCK_START
    heads[:, 3] = [len(body) + _BLOCK_START for body in bodies]
    return Chunks(heads, bodies)


def frame_start_size(chunks: int) -> int:
    """Return the size of the header and the table of a Blosc frame with this many blocks."""
    return _HEADER.size + 4 * chunks


def frame_start(lead: bytes, size: int, lengths: Sequence[int]) -> bytes:
    """Return the header and the table that make one frame of the chunks that follow them.

    The chunks have these encoded `lengths`, and `size` bytes each when decoded. A frame's blocks
    need not be adjacent, so Blosc passes over each chunk's own head and checksum.
    """
    count = len(lengths)
    *starts, end = accumulate(lengths, initial=frame_start_size(count) + _BLOCK_START)
    return struct.pack(f"<4s{3 + count}I", lead, size * count, size, end - _BLOCK_START, *starts)


def is_intact(data: Bytes) -> bool:
    """Whether some bytes end with their own checksum."""
    return len(data) >= CRC.size and bool(crc32c(data) == INTACT)


def check_blosc_length(frame: Bytes) -> None:
    """Refuse a frame whose header gives another length. Blosc would read past its end."""
    if len(frame) < _HEADER.size or _HEADER.unpack_from(frame)[3] != len(frame):
        raise Malformed("it does not have the length that its header gives")


def decode(chunks: Sequence[Bytes] | WholeShard, codec: str, stored: DType, out: Array) -> None:
    """Decode checked chunks of `stored` items, end to end, into `out`, or raise `Malformed`.

    `out` has that dtype, or a wider one.
    """
    if isinstance(chunks, WholeShard) and codec == UNCOMPRESSED:
        _copy_shard(chunks, stored, out)
        return
    items = out if out.dtype == stored else np.empty(len(out), stored)
    target = items.view(np.uint8)
    try:
        if isinstance(chunks, WholeShard):
            _decompress_shard(chunks.data, target)
        elif codec == UNCOMPRESSED:
            _copy(chunks, 0, target)
        elif len(chunks) == 1:
            _decompress_one(chunks[0], target)
        else:
            _decompress_many(chunks, target)
    except struct.error:
        raise Malformed("a chunk is too short") from None
    except RuntimeError as error:
        # numcodecs raises this class when Blosc refuses the bytes.
        raise Malformed("a chunk does not decompress") from error
    if items is not out:
        out[...] = items


def _copy_shard(shard: WholeShard, stored: DType, out: Array) -> None:
    rows = out.reshape(shard.chunks, -1)
    step = rows.shape[1] * stored.itemsize + CRC.size
    if step * shard.chunks > len(shard.data):
        raise Malformed("a chunk has the wrong size")
    rows[...] = np.ndarray(rows.shape, stored, shard.data, strides=(step, stored.itemsize))


def _decompress_shard(frame: Bytes, out: Array) -> None:
    lead, decoded, _, encoded = _HEADER.unpack_from(frame)
    # Blosc trusts both sizes in the header, and would read or write out of bounds.
    if decoded != len(out) or not _HEADER.size <= encoded <= len(frame) or lead[2] & _STORED_RAW:
        raise Malformed("a chunk has the wrong size")
    blosc.decompress(frame, out)


def _decompress_one(chunk: Bytes, out: Array) -> None:
    lead, decoded, _, encoded = _HEADER.unpack_from(chunk)
    # Blosc trusts both sizes in the header, and would read or write out of bounds.
    if decoded != len(out) or not _HEADER.size <= encoded == len(chunk) - CRC.size:
        raise Malformed("a chunk has the wrong size")
    if lead[2] & _STORED_RAW:
        _copy([chunk], _HEADER.size, out)
    else:
        blosc.decompress(chunk, out)


def _decompress_many(chunks: Sequence[Bytes], out: Array) -> None:
    size, stop = len(out) // len(chunks), 0
    leads, decoded, blocks, encoded = zip(*map(_HEADER.unpack_from, chunks), strict=True)
    spare = set(map(sub, map(len, chunks), encoded))
    if set(decoded) != {size} or spare != {CRC.size} or min(encoded) < _HEADER.size:
        raise Malformed("a chunk has the wrong size")
    for (lead, block), alike in groupby(zip(leads, blocks, strict=True)):
        start, stop = stop, stop + len(list(alike))
        target = out[start * size : stop * size]
        if lead[2] & _STORED_RAW:
            _copy(chunks[start:stop], _HEADER.size, target)
        elif block == size and stop - start > 1:
            some = chunks[start:stop]
            table = frame_start(lead, size, list(map(len, some)))
            blosc.decompress(b"".join([table, *some]), target)
        else:
            for i, chunk in enumerate(chunks[start:stop]):
                blosc.decompress(chunk, target[i * size : (i + 1) * size])


def _copy(chunks: Sequence[Bytes], header: int, out: Array) -> None:
    """Copy the bytes of uncompressed chunks, each after a header of `header` bytes, to `out`."""
    size, target = len(out) // len(chunks), out.data
    if set(map(len, chunks)) != {header + size + CRC.size}:
        raise Malformed("a chunk has the wrong size")
    for at, chunk in zip(range(0, len(out), size), chunks, strict=True):
        target[at : at + size] = memoryview(chunk)[header : -CRC.size]
