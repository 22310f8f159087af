"""Chunks in the default chain of `bytes`, `blosc` and `crc32c`, and the choice of a codec."""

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

COMPRESSIONS = ("auto", "fast", "small", None)


class Candidate(NamedTuple):
    codec: str
    #: How much longer than LZ4 it takes to decode a byte, in nanoseconds on a 2 GHz core.
    slowness: float
    chunk_bytes: int

    @property
    def min_saving(self) -> float:
        """The share of the input that it must save, to win that time back in fetching."""
        return self.slowness * _FETCHED_PER_NANOSECOND


# In bytes: a gigabit link. A local disk is quicker, and its space counts too.
_FETCHED_PER_NANOSECOND = 0.11
#: The least that a read decodes. Smaller chunks would cost more to write than they save.
CHUNK_BYTES = 16 << 10

_LZ4 = [
    Candidate("lz4-9-shuffle", 0, CHUNK_BYTES),
    Candidate("lz4-9-bitshuffle", 0.13, CHUNK_BYTES),
]
_SMALL = [Candidate(f"zstd-5-{shuffle}", 0, 128 << 10) for shuffle in _SHUFFLES]
_FAST = [*_LZ4, Candidate("lz4-9-noshuffle", 0.27, CHUNK_BYTES)]
# Zstandard is slow on values, so smaller chunks keep single rows cheap; up to 16 KiB it also finds
# shorter repeats, such as those in rounded decimals. On an index it is nearly as quick as LZ4.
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
    """A few stretches from all over a buffer: a small share of it, or a page of a small one."""
    size = min(max(data.nbytes // 128, 4 << 10), 16 << 10) // data.itemsize
    if len(data) <= size:
        return np.ascontiguousarray(data[: len(data) // 8 * 8 or None])
    stretch, step = size // 32 * 8, len(data) // 4
    return np.concatenate([data[i * step : i * step + stretch] for i in range(4)])


def choose(data: Array, compression: str | None, *, is_index: bool) -> Candidate:
    """The codec that serves a buffer best, judged on a sample."""
    if compression is None:
        return _RAW
    if data.dtype.kind == "b" and compression != "small":
        # Bit shuffling leaves an eighth at most, and wide data has too many flags to try each.
        return _LZ4[1]
    kind = "bytes" if data.itemsize == 1 else "index" if is_index else "numbers"
    sample, candidates = (
        _sample(data),
        {"fast": _FAST, "small": _SMALL}.get(compression, _AUTO[kind]),
    )
    best, least = candidates[0], 2.0
    for candidate in candidates:
        # A trial costs time too, and seldom halves what the best so far has left.
        if candidate.min_saving < least / 2:
            encoded = blosc.compress(sample, *_settings(candidate.codec), 0)
            cost = (len(encoded) - _HEADER.size) / sample.nbytes + candidate.min_saving
            if cost < least:
                best, least = candidate, cost
    return best


def zarr_codecs(codec: str, item_size: int, chunk: int) -> list[dict[str, Any]]:
    """The chain as Zarr's metadata spells it."""
    chain: list[dict[str, Any]] = [{"name": "bytes", "configuration": {"endian": "little"}}]
    if codec != UNCOMPRESSED:
        name, level, shuffle = codec.split("-")
        settings = {"cname": name, "clevel": int(level), "shuffle": shuffle}
        sizes = {"typesize": item_size, "blocksize": chunk * item_size}
        chain.append({"name": "blosc", "configuration": settings | sizes})
    return [*chain, {"name": "crc32c"}]


def encode(data: Array, codec: str, chunk: int) -> list[tuple[bytes, bytes]]:
    """Each chunk of some items, as its body and its checksum. The last is padded with zeros."""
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


def are_intact(chunks: Iterable[Bytes]) -> bool:
    return set(map(crc32c, chunks)) == {_INTACT}


def check_blosc_length(frame: Bytes) -> None:
    """Blosc trusts the length in its header, and would read past the end of a shorter frame."""
    if len(frame) < _HEADER.size or _HEADER.unpack_from(frame)[3] != len(frame):
        raise Malformed("it does not have the length that its header gives")


def decode(chunks: Sequence[Bytes], codec: str, out: Array) -> None:
    """Decode intact chunks, end to end, into bytes. `Malformed` if they do not fill them."""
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
        # That is how numcodecs passes on Blosc's own verdict on the bytes.
        raise Malformed("a chunk does not decompress") from error


def _decompress_one(chunk: Bytes, out: Array) -> None:
    lead, decoded, _, encoded = _HEADER.unpack_from(chunk)
    # Blosc trusts both sizes.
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
            blosc.decompress(_as_one(chunks[start:stop], lead, size), target)
        else:
            for i, chunk in enumerate(chunks[start:stop]):
                blosc.decompress(chunk, target[i * size : (i + 1) * size])


def _copy(chunks: Sequence[Bytes], header: int, out: Array) -> None:
    """For chunks that hold their bytes as they are, after a header."""
    size, target = len(out) // len(chunks), out.data
    if set(map(len, chunks)) != {header + size + CRC.size}:
        raise Malformed("a chunk has the wrong size")
    for at, chunk in zip(range(0, len(out), size), chunks, strict=True):
        target[at : at + size] = memoryview(chunk)[header : -CRC.size]


def _as_one(chunks: Sequence[Bytes], lead: bytes, size: int) -> bytes:
    """One Blosc frame whose blocks are those of chunks with one block each.

    A frame is a header, the offset of each block, and the blocks, which need not be adjacent.
    One call for many chunks spares the threads from passing the GIL back and forth.
    """
    # A chunk's block comes after its own header and its own table of one offset.
    skipped = _HEADER.size + 4
    *starts, end = accumulate(map(len, chunks), initial=_HEADER.size + 4 * len(chunks) + skipped)
    header = _HEADER.pack(lead, size * len(chunks), size, end - skipped)
    return b"".join([header, struct.pack(f"<{len(chunks)}I", *starts), *chunks])


# JOINED: Zarr's `sharding_indexed` objects, with a seal that ties each chunk to its place.
#
# A shard is its chunks, the seal, and the index with its checksum. The seal repeats each chunk's
# checksum in bytes that the index does not point to, so other readers pass over it.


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
