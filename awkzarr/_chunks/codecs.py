"""Chunks in the default chain of `bytes`, `blosc` and `crc32c`, and the choice of a codec."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numcodecs import blosc

from awkzarr._format.malformed import Malformed
from awkzarr._format.part import UNCOMPRESSED
from awkzarr._ranges import Array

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
    #: The share of the input that it must save to be worth the time it takes, both ways.
    min_saving: float
    chunk_bytes: int


_LZ4 = [Candidate("lz4-9-shuffle", 0.0, 64 << 10), Candidate("lz4-9-bitshuffle", 0.015, 64 << 10)]
_SMALL = [Candidate(f"zstd-5-{shuffle}", 0.0, 128 << 10) for shuffle in _SHUFFLES]
_FAST = [*_LZ4, Candidate("lz4-9-noshuffle", 0.03, 64 << 10)]
# Zstandard is slow on values, so smaller chunks keep single rows cheap; up to 16 KiB it also finds
# shorter repeats, such as those in rounded decimals. On an index it is almost as quick as LZ4.
_AUTO = {
    "index": [*_LZ4, Candidate("zstd-1-shuffle", 0.012, 64 << 10)],
    "bytes": [*_LZ4, Candidate("zstd-1-noshuffle", 0.07, 32 << 10)],
    "numbers": [
        *_LZ4,
        Candidate("zstd-1-shuffle", 0.07, 16 << 10),
        Candidate("zstd-1-noshuffle", 0.15, 16 << 10),
    ],
}
_RAW = Candidate(UNCOMPRESSED, 0.0, 64 << 10)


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


def is_intact(data: bytes | memoryview) -> bool:
    """Whether some bytes end with their own checksum."""
    return len(data) >= CRC.size and bool(crc32c(data) == _INTACT)


def check_blosc_length(frame: bytes | bytearray | memoryview) -> None:
    """Blosc trusts the length in its header, and would read past the end of a shorter frame."""
    if len(frame) < _HEADER.size or _HEADER.unpack_from(frame)[3] != len(frame):
        raise Malformed("it does not have the length that its header gives")


def decode(chunks: Sequence[memoryview], codec: str, out: Array) -> None:
    """Decode intact chunks, end to end, into bytes. `Malformed` if they do not fill them."""
    size = len(out) // len(chunks)
    if codec == UNCOMPRESSED:
        if any(len(chunk) != size + CRC.size for chunk in chunks):
            raise Malformed("a chunk has the wrong size")
        for i, chunk in enumerate(chunks):
            out.data[i * size : (i + 1) * size] = chunk[: -CRC.size]
        return
    if min(map(len, chunks)) < _HEADER.size + CRC.size:
        raise Malformed("a chunk is too short")
    headers = [_HEADER.unpack_from(chunk) for chunk in chunks]
    for chunk, (_, decoded, _, encoded) in zip(chunks, headers, strict=True):
        # Blosc trusts both sizes.
        if decoded != size or encoded != len(chunk) - CRC.size:
            raise Malformed("a chunk has the wrong size")
    lead = headers[0][0]
    try:
        if (
            len(chunks) > 1
            and not lead[2] & _STORED_RAW
            and all(header[0] == lead and header[2] == size for header in headers)
        ):
            blosc.decompress(_as_one(chunks, lead, size), out)
        else:
            for i, chunk in enumerate(chunks):
                blosc.decompress(chunk, out[i * size : (i + 1) * size])
    except RuntimeError as error:
        # That is how numcodecs passes on Blosc's own verdict on the bytes.
        raise Malformed("a chunk does not decompress") from error


def _as_one(chunks: Sequence[memoryview], lead: bytes, size: int) -> bytes:
    """One Blosc frame whose blocks are those of chunks with one block each.

    A frame is a header, the offset of each block, and the blocks, which need not be adjacent.
    One call for many chunks spares the threads from passing the GIL back and forth.
    """
    table = _HEADER.size + 4 * len(chunks)
    *starts, end = accumulate(map(len, chunks), initial=table)
    blocks = struct.pack(f"<{len(chunks)}I", *[start + _HEADER.size + 4 for start in starts])
    return b"".join([_HEADER.pack(lead, size * len(chunks), size, end), blocks, *chunks])
