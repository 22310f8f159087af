"""The range of strings, as keys: their first bytes, padded with zeros.

If one string comes before another, its key does not come after the other's. So keys bound strings,
though equal keys say nothing of their order.
"""

import numpy as np

from awkzarr._core.ranges import Array, Ints, offsets_from

KEY_BYTES = 32
KEY = np.dtype(f"S{KEY_BYTES}")
# `_FIRST_BYTES[n]` keeps the first n bytes of a big-endian word.
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * n) for n in range(9)], np.uint64)


def key_range(data: Array, starts: Ints, lengths: Ints, counts: Ints) -> tuple[Array, Array]:
    """The least and the greatest key of each group of strings that lie in the bytes `data`.

    The groups follow each other, and `counts` has the number of strings in each, at least 1.
    """
    data = np.ascontiguousarray(data) if len(data) >= 8 else np.append(data, np.zeros(8, np.uint8))
    # Comparing one byte is several times quicker than comparing eight, and leaves few in the race.
    initials = data.take(starts, mode="clip")
    initials *= lengths > 0
    low, high = (
        _extreme(choose, data, *_tied(choose, initials, starts, lengths, counts)[1:])
        for choose in (np.minimum, np.maximum)
    )
    return low, high


def _tied(
    choose: np.ufunc, keys: Array, starts: Ints, lengths: Ints, counts: Ints
) -> tuple[Array, Ints, Ints, Ints]:
    """The best of some keys in each group, and the strings that have it."""
    edges = offsets_from(counts)
    best = choose.reduceat(keys, edges[:-1])
    tied = np.flatnonzero(keys == (best if len(best) == 1 else np.repeat(best, counts)))
    return best, starts[tied], lengths[tied], np.diff(np.searchsorted(tied, edges))


def _extreme(choose: np.ufunc, data: Array, starts: Ints, lengths: Ints, counts: Ints) -> Array:
    # The eight bytes from each position on.
    words: Array = np.ndarray((len(data) - 7,), ">u8", data, strides=(1,))
    keys = np.zeros((len(counts), KEY_BYTES // 8), ">u8")
    for word, skipped in enumerate(range(0, min(int(lengths.max()), KEY_BYTES), 8)):
        wanted = starts + skipped
        # Near the end of the data, an earlier word is read and shifted.
        at = np.minimum(wanted, len(words) - 1)
        found = words[at].astype(np.uint64) << (8 * np.minimum(wanted - at, 7)).astype(np.uint64)
        found &= _FIRST_BYTES[np.clip(lengths - skipped, 0, 8)]
        keys[:, word], starts, lengths, counts = _tied(choose, found, starts, lengths, counts)
    return keys.view(KEY)[:, 0]
