"""Chooses how to store an array: its codec and the size of its chunks."""

from collections.abc import Callable
from typing import NamedTuple

from awkzarr._core.format.part import UNCOMPRESSED
from awkzarr._core.layout.node import DType
from awkzarr._core.parts import codecs
from awkzarr._core.ranges import Array

#: The values of the option `compression`.
COMPRESSIONS = ("auto", "fast", "small", None)
#: The usual chunk, and so the least that a read decodes.
CHUNK_BYTES = 16 << 10
#: Integers are stored narrower than their dtype only in an array that would have this many bytes.
NARROWED_BYTES = 64 << 10
# An array of this size is laid out for speed, so that Blosc can encode a shard in one call. A
# smaller one has few chunks, and is laid out for size.
_LARGE_BYTES = 256 << 10
# A trial compresses this many stretches from all over an array, which make one chunk together. A
# large bundle has unlike buffers, and gets up to `_MOST_TRIALS`.
_STRETCHES, _MOST_TRIALS = 8, 4
# In a part smaller than this, the time goes more to documents and files than to codecs. So their
# prices fall with the part's size, down to the given share.
_FULL_PRICE_BYTES, _LEAST_PRICE = 8 << 20, 0.15


class Candidate(NamedTuple):
    """A codec that `choose` may pick."""

    codec: str
    #: The fraction of an array's bytes that the codec must save to be worth its time.
    price: float
    chunk_bytes: int = CHUNK_BYTES


#: The codec for values that cannot be sampled.
USUAL_CODEC = "lz4-5-shuffle"
_RAW = Candidate(UNCOMPRESSED, 0)
# LZ4 decodes shuffled bytes so quickly that a larger chunk costs a small read little.
_SHUFFLED = Candidate(USUAL_CODEC, 0.13, codecs.LEAST_BLOCK_BYTES)
_BITS = Candidate("lz4-9-bitshuffle", 0.16)
_PLAIN = Candidate("lz4-9-noshuffle", 0.21)
_FAST = [_SHUFFLED, _BITS, _PLAIN]
# Zstandard takes five times as long as LZ4 to decode, and up to ten times as long to encode. It
# pays on text and on rounded decimals, whose short repeats it finds only in chunks up to 16 KiB.
_AUTO = [*_FAST, Candidate("zstd-1-noshuffle", 0.31), Candidate("zstd-1-shuffle", 0.35)]
_SMALL = [Candidate(f"zstd-5-{shuffle}", 0, 128 << 10) for shuffle in codecs.SHUFFLES]


class Subject(NamedTuple):
    """An array to choose for, which is not empty."""

    dtype: DType
    length: int
    #: The items in each value, which a chunk must not split, and the number of buffers.
    width: int
    buffers: int
    #: `sample(count, size)` joins `count` stretches of `size` items, from all over the array.
    sample: Callable[[int, int], Array]


class Choice(NamedTuple):
    """How to encode an array."""

    codec: str
    #: The item size that Blosc shuffles by.
    typesize: int
    #: The number of items in a chunk.
    chunk: int


def even(total: int, most: int, multiple: int = 1) -> int:
    """Return the size for cutting `total` into the fewest equal pieces of about `most` or less.

    Equal pieces keep the last one's padding small: 130 in pieces of at most 100 gives 65.
    """
    size = -(-total // -(-total // most))
    return -(-size // multiple) * multiple


def choose(
    array: Subject, compression: str | None, chunk_bytes: int | None, part_bytes: int
) -> Choice:
    """Return the encoding that serves an array best, judged on a sample of its values.

    `compression` and `chunk_bytes` are the user's options. The array's part has `part_bytes`.
    """
    dtype, length, width, size = array.dtype, array.length, array.width, array.dtype.itemsize
    is_large = length * size >= _LARGE_BYTES
    if compression is None:
        best = _RAW
    elif dtype.kind == "b" and compression != "small":
        # Bit shuffling always shrinks booleans to about an eighth or less.
        best = _BITS
    else:
        share = min(max(part_bytes / _FULL_PRICE_BYTES, _LEAST_PRICE), 1)
        best = _best_on(_samples(array), compression, share)
    most = max((chunk_bytes or best.chunk_bytes) // size // width, 1)
    # Blosc shuffles bits only in whole groups of eight items.
    multiple = 8 if min(most, length) >= 64 else 1
    most -= most % multiple
    if not is_large or best is _RAW or length < 4 * most * width:
        chunk = even(length // width, most, multiple) * width
        return Choice(best.codec, _typesize(best, size, chunk * size), chunk)
    # Padding costs next to nothing once compressed, so the chunks keep their round size.
    chunk, wide = most * width, codecs.WIDE_ITEM
    if best is _BITS and chunk * size < codecs.LEAST_BLOCK_BYTES and not chunk * size % (8 * wide):
        return Choice(best.codec, wide, chunk)
    return Choice(best.codec, _typesize(best, size, chunk * size), chunk)


def _typesize(candidate: Candidate, item_size: int, chunk_bytes: int) -> int:
    if candidate is not _PLAIN:
        return item_size
    # Without a shuffle, LZ4 finds more repeats in a block that Blosc has not split by item size.
    return 1 if chunk_bytes % codecs.WIDE_ITEM else codecs.WIDE_ITEM


def _samples(array: Subject) -> list[Array]:
    """Return one or a few chunks' worth of an array's items, to try the codecs on."""
    length, size = array.length, array.dtype.itemsize
    count = min(max(length * size // 16, 4 << 10), CHUNK_BYTES) // size
    if length <= 2 * count:
        return [array.sample(1, length // 8 * 8 or length)]
    trials = max(min(array.buffers // _STRETCHES, length * size // _LARGE_BYTES, _MOST_TRIALS), 1)
    items = array.sample(trials * _STRETCHES, count // _STRETCHES // 8 * 8)
    return list(items.reshape(trials, -1))


def _best_on(samples: list[Array], compression: str, share: float) -> Candidate:
    """Return the candidate with the least sum of its size and a `share` of its price."""
    size, nbytes = samples[0].itemsize, len(samples) * samples[0].nbytes
    best, best_ratio, least = _RAW, 1.0, 1.0
    for candidate in {"fast": _FAST, "small": _SMALL}.get(compression, _AUTO):
        codec, price = candidate.codec, share * candidate.price
        # Skip a codec that would have to shrink the best size so far to under a third.
        if (size > 1 or not codec.endswith("-shuffle")) and least - price > best_ratio / 3:
            typesize = _typesize(candidate, size, samples[0].nbytes)
            ratio = sum([codecs.compressed_size(one, codec, typesize) for one in samples]) / nbytes
            if ratio + price < least:
                best, best_ratio, least = candidate, ratio, ratio + price
    return best
