"""Chooses how to store an array: its codec and the size of its chunks."""

from collections.abc import Callable
from typing import NamedTuple

from awkzarr._core.format.part import UNCOMPRESSED
from awkzarr._core.layout.node import DType
from awkzarr._core.parts import codecs
from awkzarr._core.ranges import Array

#: The values of the option `compression`.
COMPRESSIONS = ("auto", "fast", "small", None)
#: Integers are stored narrower than their dtype only in an array that would have this many bytes.
NARROWED_BYTES = 64 << 10
# An array of this size is laid out for speed, so that Blosc can encode a shard in one call. A
# smaller one has few chunks, and is laid out for size.
_LARGE_BYTES = 256 << 10
# Blosc shuffles bits only in whole groups of this many items.
_GROUP = 8
# A chunk that a user wants smaller than this has too few widened items to shuffle.
_LEAST_WIDENED = 2 << 10
# A trial compresses this many stretches from all over an array, with up to `_TRIAL_BYTES` in all. A
# large bundle has unlike buffers, and gets up to `_MOST_TRIALS`.
_STRETCHES, _TRIAL_BYTES, _MOST_TRIALS = 8, 16 << 10, 4
# In a part smaller than this, the time goes more to documents and files than to codecs. So their
# prices fall with the part's size, down to the given share.
_FULL_PRICE_BYTES, _LEAST_PRICE = 8 << 20, 0.15


class Candidate(NamedTuple):
    """A codec that `choose` may pick."""

    codec: str
    #: The fraction of an array's bytes that the codec must save to be worth its time.
    price: float
    #: The size of a chunk, and so the least that a read decodes.
    chunk_bytes: int = 16 << 10
    #: The further price for each byte that the codec leaves, where its time grows with those.
    surcharge: float = 0
    #: Whether a large array tells Blosc that its items are too wide to split a block by. Only
    #: then can one call make chunks under `LEAST_BLOCK_BYTES` with LZ4.
    widens: bool = False


#: The codec for values that cannot be sampled.
USUAL_CODEC = "lz4-5-shuffle"
_RAW = Candidate(UNCOMPRESSED, 0)
# Large chunks are the quickest in bulk, and suit offsets, whose decoded chunks a reader caches.
# Values get small chunks, for the sake of scattered rows, unless those are larger by their price.
_SHUFFLED = Candidate(USUAL_CODEC, 0.13, codecs.LEAST_BLOCK_BYTES)
_SHUFFLED_SMALL = Candidate("lz4-9-shuffle", 0.05, widens=True)
_BITS = Candidate("lz4-9-bitshuffle", 0.16, 20 << 10, widens=True)
# Without a shuffle, LZ4 also finds more repeats in a block that is not split.
_PLAIN = Candidate("lz4-9-noshuffle", 0.21, 32 << 10, widens=True)
_FAST = [_SHUFFLED, _BITS, _PLAIN]
# Zstandard takes several times as long as LZ4, and the longer the more it leaves. So it pays where
# it leaves under about two thirds of what LZ4 does, as on text.
_AUTO = [
    *_FAST,
    Candidate("zstd-1-noshuffle", 0.22, 20 << 10, surcharge=0.4),
    Candidate("zstd-1-shuffle", 0.26, 20 << 10, surcharge=0.4),
]
_SMALL = [Candidate(f"zstd-5-{shuffle}", 0, 128 << 10) for shuffle in codecs.SHUFFLES]


class Subject(NamedTuple):
    """An array to choose for, which is not empty."""

    dtype: DType
    length: int
    #: The items in each value, which a chunk must not split, and the number of buffers.
    width: int
    buffers: int
    #: Whether the items are offsets, indexes, masks or tags, and not values.
    is_index: bool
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
    is_large = length * size >= _LARGE_BYTES and width == 1
    if compression is None:
        best = _RAW
    elif dtype.kind == "b" and compression != "small":
        # Bit shuffling always shrinks booleans to about an eighth or less.
        best = _BITS
    else:
        share = min(max(part_bytes / _FULL_PRICE_BYTES, _LEAST_PRICE), 1)
        best = _best_on(array, _samples(array), compression, share, is_large=is_large)
    most = max((chunk_bytes or best.chunk_bytes) // size // width, 1)
    if is_large and best is not _RAW and most * size >= _LEAST_WIDENED and 4 * most <= length:
        # Padding costs next to nothing once compressed, so the chunks need not be even.
        typesize = _typesize(best, size, is_large=most * size < codecs.LEAST_BLOCK_BYTES)
        return Choice(best.codec, typesize, most - most % (_GROUP * max(typesize // size, 1)))
    multiple = _GROUP if min(most, length) >= 64 else 1
    chunk = even(length // width, most - most % multiple, multiple) * width
    return Choice(best.codec, _typesize(best, size, is_large=False), chunk)


def _typesize(candidate: Candidate, item_size: int, *, is_large: bool) -> int:
    """Return the item size to tell Blosc. A widened size is a multiple of the true one."""
    if is_large and candidate.widens:
        return codecs.MOST_SPLIT_ITEM + max(item_size, 4)
    return 1 if candidate is _PLAIN else item_size


def _samples(array: Subject) -> list[Array]:
    """Return one or a few chunks' worth of an array's items, to try the codecs on."""
    length, size = array.length, array.dtype.itemsize
    count = min(max(length * size // 16, 4 << 10), _TRIAL_BYTES) // size
    if length <= 2 * count:
        return [array.sample(1, length // 8 * 8 or length)]
    trials = max(min(array.buffers // _STRETCHES, length * size // _LARGE_BYTES, _MOST_TRIALS), 1)
    items = array.sample(trials * _STRETCHES, count // _STRETCHES // 8 * 8)
    return list(items.reshape(trials, -1))


def _best_on(
    array: Subject, samples: list[Array], compression: str, share: float, *, is_large: bool
) -> Candidate:
    """Return the candidate with the least sum of its size and a `share` of its price."""
    size, nbytes = samples[0].itemsize, len(samples) * samples[0].nbytes

    def ratio_of(candidate: Candidate) -> float:
        # Blosc would shuffle no bits in a sample that is not whole groups of widened items.
        typesize = _typesize(candidate, size, is_large=is_large and candidate is not _BITS)
        sizes = [codecs.compressed_size(one, candidate.codec, typesize) for one in samples]
        return sum(sizes) / nbytes

    best, best_ratio, least = _RAW, 1.0, 1.0
    for candidate in {"fast": _FAST, "small": _SMALL}.get(compression, _AUTO):
        price, is_useless = share * candidate.price, size == 1 and "-shuffle" in candidate.codec
        # Skip a codec that would have to shrink the best size so far to under a third.
        if not is_useless and least - price > best_ratio / 3:
            ratio = ratio_of(candidate)
            if (cost := ratio + price + share * candidate.surcharge * ratio) < least:
                best, best_ratio, least = candidate, ratio, cost
    may_be_small = best is _SHUFFLED and is_large and not array.is_index
    if may_be_small and ratio_of(_SHUFFLED_SMALL) < best_ratio + _SHUFFLED_SMALL.price:
        return _SHUFFLED_SMALL
    return best
