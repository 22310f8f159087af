"""Takes chunks out of the bytes of a stored object, and holds them to the part's record."""

import zlib
from collections.abc import Hashable, Sequence

from awkzarr._core.format.array import ZARR
from awkzarr._core.malformed import Malformed
from awkzarr._core.parts import codecs, shards
from awkzarr._core.parts.buffers import StoredArray
from awkzarr._core.storage.store import Bytes


def cache_key(array: StoredArray, number: int, slot: int | None = None) -> Hashable:
    """That of a decoded chunk of one object, or without a slot, that of the shard's index."""
    return array.record.path, number, slot, array.record.checksums[number]


def is_mostly_wanted(array: StoredArray, number: int, wanted: int) -> bool:
    """Whether so many chunks of an object are best fetched with the rest, sparing its index."""
    present = min(array.record.shard, array.chunks - number * array.slots)
    return wanted > present * (0.5 if array.store.remote else 0.75)


def index_start(array: StoredArray, number: int) -> int:
    """Where the bytes begin that `index_in` needs."""
    return max(array.record.sizes[number] - shards.tail_size(array.slots), 0)


def cut_short(array: StoredArray, number: int) -> Malformed:
    return Malformed(f"it is not {array.record.sizes[number]:,} bytes long, as it was written")


def index_in(array: StoredArray, number: int, tail: Bytes) -> shards.Index:
    """The index in the last bytes of a shard."""
    record = array.record
    return shards.Index(tail, record.shard, record.sizes[number], record.checksums[number])


def keep_index(array: StoredArray, number: int, tail: Bytes) -> shards.Index:
    """As `index_in`, and later reads find it in the cache."""
    index = index_in(array, number, tail)
    array.cache.put(cache_key(array, number), index, len(tail))
    return index


def chunks_in(array: StoredArray, number: int, slots: Sequence[int], data: Bytes) -> list[Bytes]:
    """Some checked chunks of an object that was fetched whole."""
    record, data = array.record, memoryview(data)
    if record.shard:
        index = index_in(array, number, data)
        places = zip(*index.places(slots), strict=True)
        chunks: list[Bytes] = [data[start : start + length] for start, length in places]
        index.check(slots, chunks)
        return chunks
    checksum = record.checksums[number]
    if record.codec == ZARR:
        is_right = zlib.crc32(data) == checksum
    else:
        tail = data[-codecs.CRC.size :]
        is_right = codecs.is_intact(data) and codecs.CRC.unpack(tail) == (checksum,)
    if not is_right:
        raise Malformed("it does not match its checksum")
    return [data]
