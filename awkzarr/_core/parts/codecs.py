"""The default codecs, which awkzarr runs itself: chunks in Blosc with a CRC-32C, inside shards.

A shard is an object of Zarr's `sharding_indexed`: its chunks, a seal, and the index with its
checksum. The seal repeats each chunk's checksum, which ties the chunk to its place. The index does
not point to the seal, so other readers pass over it.
"""

import struct
import sys
from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from operator import add, itemgetter, sub
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numcodecs import blosc

from awkzarr._core.errors import Malformed
from awkzarr._core.format.part import UNCOMPRESSED
from awkzarr._core.ranges import Array
from awkzarr._core.storage.store import Bytes

CRC = struct.Struct("<I")
# The CRC-32C of any bytes followed by their own CRC-32C.
_INTACT = 0x48674BC7
# Blosc's header: versions, flags and item size; then decoded, block and encoded sizes.
_HEADER = struct.Struct("<4sIII")
_STORED_RAW = 0x02
_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}

# An entry of a shard's index: a chunk's offset and its length.
_ENTRY = struct.Struct("<QQ")
_UNUSED = _ENTRY.pack(2**64 - 1, 2**64 - 1)
# Up to this many chunks are quicker to check one by one than all at once.
_FEW = 4
_checksum_of = itemgetter(slice(-CRC.size, None))

#: The values of the option `compression`.
COMPRESSIONS = ("auto", "fast", "small", None)


class Candidate(NamedTuple):
    """A codec that `choose` may pick, with the size of chunk that suits it."""

    codec: str
    #: How much longer than LZ4 the codec takes to decode a byte, in nanoseconds on a 2 GHz core.
    slowness: float
    chunk_bytes: int

    @property
    def min_saving(self) -> float:
        """The fraction of bytes to save, for quicker fetching to make up for slower decoding."""
        return self.slowness * _FETCHED_PER_NANOSECOND


# The bytes that a gigabit link carries. A local disk is quicker, but the same figure is used for
# it, as saving disk space is worth something too.
_FETCHED_PER_NANOSECOND = 0.11
#: The usual chunk, and so the least that a read decodes. Smaller chunks cost too much to write.
CHUNK_BYTES = 16 << 10

_LZ4 = [
    Candidate("lz4-9-shuffle", 0, CHUNK_BYTES),
    Candidate("lz4-9-bitshuffle", 0.13, CHUNK_BYTES),
]
_SMALL = [Candidate(f"zstd-5-{shuffle}", 0, 128 << 10) for shuffle in _SHUFFLES]
_FAST = [*_LZ4, Candidate("lz4-9-noshuffle", 0.27, CHUNK_BYTES)]
# The candidates of compression="auto", by kind of buffer. Zstandard decodes values slowly, so small
# chunks keep a read of one row cheap. Up to 16 KiB it also finds shorter repeats, such as those in
# rounded decimals. On offsets and indexes it is nearly as quick as LZ4.
_AUTO = {
    "index": [*_LZ4, Candidate("zstd-1-shuffle", 0.3, CHUNK_BYTES)],
    "bytes": [*_LZ4, Candidate("zstd-1-noshuffle", 1.0, CHUNK_BYTES)],
    "numbers": [
        *_LZ4,
        Candidate("zstd-1-shuffle", 1.1, 16 << 10),
        Candidate("zstd-1-noshuffle", 1.5, 16 << 10),
    ],
}
_RAW = Candidate(UNCOMPRESSED, 0, CHUNK_BYTES)


@lru_cache(maxsize=256)
def _settings(codec: str) -> tuple[bytes, int, int]:
    name, level, shuffle = codec.split("-")
    return name.encode(), int(level), _SHUFFLES[shuffle]


def _sample(data: Array) -> Array:
    """Return 4 to 16 KiB of a buffer, from four places, to try the codecs on."""
    size = min(max(data.nbytes // 128, 4 << 10), 16 << 10) // data.itemsize
    if len(data) <= size:
        return np.ascontiguousarray(data[: len(data) // 8 * 8 or None])
    stretch, step = size // 32 * 8, len(data) // 4
    return np.concatenate([data[i * step : i * step + stretch] for i in range(4)])


def choose(data: Array, compression: str | None, *, is_index: bool) -> Candidate:
    """Return the codec that serves a buffer best, judged on a sample of its values."""
    if compression is None:
        return _RAW
    if data.dtype.kind == "b" and compression != "small":
        # Skip the trial: bit shuffling shrinks booleans to an eighth or less, and wide data has too
        # many boolean columns to try each.
        return _LZ4[1]
    kind = "bytes" if data.itemsize == 1 else "index" if is_index else "numbers"
    sample, candidates = (
        _sample(data),
        {"fast": _FAST, "small": _SMALL}.get(compression, _AUTO[kind]),
    )
    best, least = candidates[0], 2.0
    for candidate in candidates:
        # Skip a codec that would have to halve the best size so far, as that seldom happens.
        if candidate.min_saving < least / 2:
            encoded = blosc.compress(sample, *_settings(candidate.codec), 0)
            cost = (len(encoded) - _HEADER.size) / sample.nbytes + candidate.min_saving
            if cost < least:
                best, least = candidate, cost
    return best


def chunk_metadata(codec: str, item_size: int, chunk: int) -> list[dict[str, Any]]:
    """Return the codecs of a chunk as Zarr's metadata lists them."""
    chain: list[dict[str, Any]] = [{"name": "bytes", "configuration": {"endian": "little"}}]
    if codec != UNCOMPRESSED:
        name, level, shuffle = codec.split("-")
        settings = {"cname": name, "clevel": int(level), "shuffle": shuffle}
        sizes = {"typesize": item_size, "blocksize": chunk * item_size}
        chain.append({"name": "blosc", "configuration": settings | sizes})
    return [*chain, {"name": "crc32c"}]


def encode(data: Array, codec: str, chunk: int) -> list[tuple[bytes, bytes]]:
    """Encode items as chunks, each a body and its checksum. The last is padded with zeros."""
    data = np.ascontiguousarray(data)
    chunks = [data[at : at + chunk] for at in range(0, len(data), chunk)]
    if len(chunks[-1]) < chunk:
        chunks[-1] = np.concatenate((chunks[-1], np.zeros(chunk - len(chunks[-1]), data.dtype)))
    if codec == UNCOMPRESSED:
        bodies = [one.tobytes() for one in chunks]
    else:
        # Importing zarr has turned Blosc's own threads off, so this uses the calling thread.
        name, level, shuffle = _settings(codec)
        bodies = [blosc.compress(one, name, level, shuffle, one.nbytes) for one in chunks]
    return [(body, CRC.pack(crc32c(body))) for body in bodies]


def is_intact(data: Bytes) -> bool:
    """Whether some bytes end with their own checksum."""
    return len(data) >= CRC.size and bool(crc32c(data) == _INTACT)


def _are_intact(chunks: Iterable[Bytes]) -> bool:
    return set(map(crc32c, chunks)) == {_INTACT}


def check_blosc_length(frame: Bytes) -> None:
    """Refuse a frame whose header gives another length. Blosc would read past its end."""
    if len(frame) < _HEADER.size or _HEADER.unpack_from(frame)[3] != len(frame):
        raise Malformed("it does not have the length that its header gives")


def decode(chunks: Sequence[Bytes], codec: str, out: Array) -> None:
    """Decode checked chunks, end to end, into the bytes `out`, or raise `Malformed`."""
    try:
        if codec == UNCOMPRESSED:
            _copy(chunks, 0, out)
        elif len(chunks) == 1:
            _decompress_one(chunks[0], out)
        else:
            _decompress_many(chunks, out)
    except struct.error:
        raise Malformed("a chunk is too short") from None
    except RuntimeError as error:
        # numcodecs raises this class when Blosc refuses the bytes.
        raise Malformed("a chunk does not decompress") from error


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
            blosc.decompress(_as_one_frame(chunks[start:stop], lead, size), target)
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


def _as_one_frame(chunks: Sequence[Bytes], lead: bytes, size: int) -> bytes:
    """Join chunks of one Blosc block each into a single frame with all of those blocks.

    A frame is a header, the offset of each block, and the blocks, which need not be adjacent.
    One call for many chunks spares the threads from passing the GIL back and forth.
    """
    # A chunk's block comes after its own header and its own table of one offset.
    skipped = _HEADER.size + 4
    *starts, end = accumulate(map(len, chunks), initial=_HEADER.size + 4 * len(chunks) + skipped)
    header = _HEADER.pack(lead, size * len(chunks), size, end - skipped)
    return b"".join([header, struct.pack(f"<{len(chunks)}I", *starts), *chunks])


def shard_metadata(chunk: int, codecs: list[dict[str, Any]]) -> dict[str, Any]:
    """Return Zarr's metadata for shards whose chunks have `chunk` items and these codecs."""
    configuration = {
        "chunk_shape": [chunk],
        "codecs": codecs,
        "index_codecs": [codecs[0], codecs[-1]],
        "index_location": "end",
    }
    return {"name": "sharding_indexed", "configuration": configuration}


def tail_size(slots: int) -> int:
    """Return the size of the seal and the index of a shard with room for `slots` chunks."""
    return (CRC.size + _ENTRY.size) * slots + CRC.size


def make_shard(chunks: Sequence[tuple[bytes, bytes]], slots: int) -> tuple[bytes, int]:
    """Return a shard of encoded chunks, and its checksum for the part document."""
    entries, at = [], 0
    for body, _ in chunks:
        entries.append(_ENTRY.pack(at, len(body) + CRC.size))
        at += len(body) + CRC.size
    spare = slots - len(chunks)
    seal = b"".join([checksum for _, checksum in chunks]) + bytes(CRC.size * spare)
    index = b"".join(entries) + _UNUSED * spare
    parts = [part for chunk in chunks for part in chunk]
    return b"".join([*parts, seal, index, CRC.pack(crc32c(index))]), crc32c(seal + index)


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
        self._starts, self._lengths = entries[0::2], entries[1::2]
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
            if _are_intact(chunks) and b"".join(map(_checksum_of, chunks)) == sealed:
                return
        for slot, chunk in zip(slots, chunks, strict=True):
            if not is_intact(chunk):
                raise Malformed(f"its chunk {slot} does not match its checksum")
            if chunk[-size:] != seal[size * slot : size * slot + size]:
                raise Malformed(f"its chunk {slot} is not the one that was written here")
