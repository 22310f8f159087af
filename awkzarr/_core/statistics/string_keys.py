"""The least and the greatest key of many strings, without making a key for each string.

Each step compares a few more bytes, and keeps only the strings that tie for the extreme.
"""

from typing import NamedTuple

import numpy as np

from awkzarr._core.layout.node import Piece
from awkzarr._core.layout.node_statistics import KEY, KEY_BYTES
from awkzarr._core.ranges import Array, Ints

_LEAST, _GREATEST = 0, 1
_WORDS = KEY_BYTES // 8
# Python compares this many strings sooner than NumPy takes another step.
_FEW = 32
# `_FIRST_BYTES[n]` keeps the first n bytes of a big-endian word.
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * n) for n in range(9)], np.uint64)


class _Strings(NamedTuple):
    """Groups of strings, as positions in their bytes."""

    starts: Ints
    stops: Ints
    #: Where each group starts among the strings, and where the last one ends. None is empty.
    edges: Ints

    def keys(self, data: Array) -> list[bytes]:
        """Return each string's key, without its padding."""
        view, bounds = data.data, zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return [bytes(view[start : min(stop, start + KEY_BYTES)]) for start, stop in bounds]

    def words(self, data: Array, word: int) -> Array | None:
        """Return the nth eight bytes of each key as an integer, or None if no string has any."""
        starts = self.starts + 8 * word if word else self.starts
        left = self.stops - starts
        if left[left.argmax()] <= 0:
            return None
        # `words[i]` is the eight bytes from position `i` on, as one big-endian integer.
        words: Array = np.ndarray((len(data) - 7,), ">u8", data, strides=(1,))
        last = len(words) - 1
        found: Array = words[np.minimum(starts, last)].astype(np.uint64)
        # Near the end of the data, an earlier word was read, which must be shifted.
        (late,) = (starts > last).nonzero()
        if len(late):
            found[late] <<= (8 * np.minimum(starts[late] - last, 7)).astype(np.uint64)
        if left[left.argmin()] < 8:
            found &= _FIRST_BYTES.take(left, mode="clip")
        return found

    def tied(self, side: int, keys: Array) -> "tuple[Array, _Strings]":
        """Return the `_LEAST` or `_GREATEST` of `keys` in each group, and the strings with it."""
        starts, stops, edges = self
        best = (np.minimum, np.maximum)[side].reduceat(keys, edges[:-1])
        is_tied = keys == (best if len(best) == 1 else best.repeat(edges[1:] - edges[:-1]))
        if np.count_nonzero(is_tied) == len(keys):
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
    strings, keys = _Strings(starts, stops, edges), np.zeros((2, len(edges) - 1, _WORDS), ">u8")
    # The strings that may still hold the least keys, and those that may still hold the greatest.
    sides = {side: strings.tied(side, initials)[1] for side in (_LEAST, _GREATEST)}
    for word in range(_WORDS):
        read, found = None, None
        for side, some in list(sides.items()):
            if len(some.edges) == 2 and len(some.starts) <= _FEW:
                keys[side].view(KEY)[0] = (min, max)[side](some.keys(data))
                del sides[side]
                continue
            # Strings that all begin alike tie on both sides, and their words are read only once.
            if some is not read:
                read, found = some, some.words(data, word)
            if found is None:
                del sides[side]
            else:
                keys[side, :, word], sides[side] = some.tied(side, found)
    low, high = keys.view(KEY)[..., 0]
    return low, high
