"""The least and the greatest key of many strings, without making a key for each string.

Each step compares a few more bytes, and keeps only the strings that tie for the extreme.
"""

from typing import NamedTuple

import numpy as np

from awkzarr._core.layout.node import Piece
from awkzarr._core.layout.node_statistics import KEY, KEY_BYTES
from awkzarr._core.ranges import Array, Ints

# `_FIRST_BYTES[n]` keeps the first n bytes of a big-endian word.
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * n) for n in range(9)], np.uint64)


class _Strings(NamedTuple):
    """Groups of strings, as positions in their bytes."""

    starts: Ints
    stops: Ints
    #: Where each group starts among the strings, and where the last one ends. None is empty.
    edges: Ints

    def tied(self, choose: np.ufunc, keys: Array) -> "tuple[Array, _Strings]":
        """Return the extreme of `keys` in each group, and the strings that have that extreme.

        `choose` is `np.minimum` or `np.maximum`.
        """
        starts, stops, edges = self
        best = choose.reduceat(keys, edges[:-1])
        is_tied = keys == (best if len(best) == 1 else best.repeat(edges[1:] - edges[:-1]))
        if is_tied.all():
            return best, self
        (tied,) = is_tied.nonzero()
        return best, _Strings(starts.take(tied), stops.take(tied), tied.searchsorted(edges))


def key_ranges(
    offsets: Array, items: Piece, edges: Ints, *, may_be_empty: bool = True
) -> tuple[Array, Array]:
    """Return the least and the greatest key in each group of strings in memory.

    `offsets` and `items` come from `List.lists`. `edges` says where each group starts, and where
    the last one ends. A group has at least one string. `may_be_empty=False` promises that each
    string has a byte.
    """
    offsets = offsets.astype(np.int64, copy=False)
    starts, stops = offsets[:-1], offsets[1:]
    if not items.rows.span:
        lengths = stops - starts
        starts = items.rows.nth(np.minimum(starts - starts[0], items.rows.count - 1))
        stops = starts + lengths
    elif shift := items.rows.span[0] - int(starts[0]):
        starts, stops = starts + shift, stops + shift
    data = np.asarray(items.tree.buffers[0])
    data = np.ascontiguousarray(data) if len(data) >= 8 else np.append(data, np.zeros(8, np.uint8))
    # Start with each string's first byte: comparing one byte is several times quicker than
    # comparing eight, and rules out most strings. Only an empty string can start outside the data,
    # and "wrap" is the quickest mode.
    initials = data.take(starts, mode="wrap")
    if may_be_empty:
        initials *= starts < stops
    strings = _Strings(starts, stops, edges)
    low, high = (
        _extreme_keys(choose, data, strings.tied(choose, initials)[1])
        for choose in (np.minimum, np.maximum)
    )
    return low, high


def _extreme_keys(choose: np.ufunc, data: Array, strings: _Strings) -> Array:
    """Return the least or the greatest key in each group, comparing eight bytes at a time."""
    keys = np.zeros((len(strings.edges) - 1, KEY_BYTES // 8), ">u8")
    for word in range(KEY_BYTES // 8):
        starts = strings.starts + 8 * word if word else strings.starts
        left = strings.stops - starts
        if left.max() <= 0:
            break
        found = _words_at(data, starts)
        if left.min() < 8:
            found &= _FIRST_BYTES.take(left, mode="clip")
        keys[:, word], strings = strings.tied(choose, found)
    return keys.view(KEY)[:, 0]


def _words_at(data: Array, starts: Ints) -> Array:
    """Return the eight bytes from each start on, as a big-endian integer.

    The bytes past the end of `data` may have any value.
    """
    words: Array = np.ndarray((len(data) - 7,), ">u8", data, strides=(1,))
    last = len(words) - 1
    found: Array = words[np.minimum(starts, last)].astype(np.uint64)
    # Near the end of the data, an earlier word was read, which must be shifted.
    (late,) = (starts > last).nonzero()
    if len(late):
        found[late] <<= (8 * np.minimum(starts[late] - last, 7)).astype(np.uint64)
    return found
