"""A stable sort of keys, by their most significant bits first.

Each column becomes unsigned integers, its *digits*, that sort as its values do. Later digits are
looked at only for the rows that the earlier ones have left tied.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from awkzarr._core import threads
from awkzarr._core.keys.values import (
    WORD,
    Column,
    KeyColumn,
    Keys,
    Numbers,
    Strings,
    blocks,
    by_blocks,
    wrapped,
)
from awkzarr._core.ranges import Array, Ints, windows

_SIGN = np.uint64(2**63)
_MOST_COMMON_BYTES = 64
_STRETCH = 1 << 16
# The bits of the widest decimal.
_WIDEST = 256


class _Ties(NamedTuple):
    """Runs of rows that are still tied. Each run has at least two rows."""

    #: The rows' places in the result, ascending, and the rows that are in those places now.
    places: Ints
    rows: Ints
    #: True for the first row of each run.
    is_first: Array

    def only(self, mask: Array) -> "_Ties":
        """Return the runs that a mask picks, which has a boolean for each row."""
        return self if mask.all() else _Ties(*(one[mask] for one in self))

    def stretches(self) -> list["_Ties"]:
        """Cut the runs into stretches that threads can sort apart, in the processor's cache."""
        if len(self.rows) <= _STRETCH or not self.is_first[1:].any():
            return [self]
        starts = np.append(np.flatnonzero(self.is_first), len(self.rows))
        wanted = np.append(np.arange(0, len(self.rows), _STRETCH), len(self.rows))
        cuts = dict.fromkeys(starts[starts.searchsorted(wanted)].tolist())
        return [_Ties(*(one[first:last] for one in self)) for first, last in pairwise(cuts)]


def order_of(keys: Keys, descending: Sequence[bool]) -> Ints:
    """Return the positions of some keys in their order. In each column, missing values go last."""
    order, numbers = np.arange(keys.length), np.arange(keys.length)
    waiting = [_Ties(numbers, numbers, order == 0)] if keys.length > 1 else []
    for column, flips in zip(keys.columns, descending, strict=True):
        waiting = _all_by_column(order, waiting, column, flips)
    return order


def _all_by_column(order: Ints, tied: list[_Ties], column: KeyColumn, flips: bool) -> list[_Ties]:
    stretches, left = [one for ties in tied for one in ties.stretches()], list[_Ties]()
    threads.each(
        lambda ties: left.extend(list(_by_column(order, ties, column, flips))),
        stretches,
        parallel=sum(len(ties.rows) for ties in stretches) > _STRETCH,
    )
    return [ties for ties in left if len(ties.rows)]


def order_of_integers(integers: Array) -> Ints:
    """Return what a stable `argsort` does, several times sooner."""
    if (integers[1:] >= integers[:-1]).all():
        return np.arange(len(integers))
    if integers.itemsize <= 2:
        return np.argsort(integers, kind="stable")
    return order_of(Keys([KeyColumn(Numbers(integers), None)], len(integers)), [False])


def _by_column(order: Ints, ties: _Ties, column: KeyColumn, flips: bool) -> Iterator[_Ties]:
    """Break ties by one column, in `order`, and yield the ties that are left."""
    if (present := column.present) is not None:
        ties = _refined(order, ties, (~present[ties.rows]).astype(np.uint64), flips=False)
        has_value = present[ties.rows]
        yield ties.only(~has_value)
        ties = ties.only(has_value)
    if isinstance(column.values, Strings):
        yield from _by_strings(order, ties, column.values, flips)
        return
    values = column.values.values
    for word in range(_WIDEST // 64 if values.dtype.kind == "O" else 1):
        if len(ties.rows):
            ties = _refined(order, ties, _digits(values[ties.rows], word), flips=flips)
    yield ties


def _digits(values: Array, word: int = 0) -> Array:
    """Return the digits of numbers or times. Python's integers have several, the highest first."""
    kind = values.dtype.kind
    if kind == "O":
        return wrapped((values + 2 ** (_WIDEST - 1)) >> (_WIDEST - 64 * (word + 1)))
    if kind == "f":
        with np.errstate(invalid="ignore"):
            # Adding zero turns -0.0 into 0.0.
            bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
        # Flip all the bits of a negative number, and only the sign of any other.
        bits ^= (bits.view(np.int64) >> 63).view(np.uint64) | _SIGN
        return bits
    if kind in "bu":
        return values.astype(np.uint64, copy=False)
    return values.astype(np.int64, copy=False).view(np.uint64) ^ _SIGN


def fixed_digits(column: Column, *, is_wide: bool) -> list[Array | Strings]:
    """Return arrays that sort as a column does, and that other batches of it can be sorted with.

    `is_wide` says that some batch may hold integers of more than 64 bits.
    """
    if isinstance(column, Strings):
        return [column]
    if not is_wide:
        return [_digits(column.values)]
    return [_digits(column.values.astype(object), word) for word in range(_WIDEST // 64)]


def _by_strings(order: Ints, ties: _Ties, strings: Strings, flips: bool) -> Iterator[_Ties]:
    """Do what `_by_column` does, for strings, in stretches of words that grow in length."""

    def stretch(first: int, count: int) -> Array:
        def compute(block: slice) -> Array:
            data, starts, lengths = strings.take(ties.rows[block])
            rest = Strings(data, starts + common, lengths - common)
            return rest.stretch(first, count).byteswap().view(f"V{WORD * count}")[:, 0]

        found = by_blocks(len(ties.rows), f"V{WORD * count}", compute)
        return found.view(np.uint64).reshape(-1, count)

    if not len(ties.rows):
        return
    tied = strings if len(ties.rows) == len(strings.starts) else strings.take(ties.rows)
    common, first, shortest = _common_bytes(tied), 0, tied.lengths.min()
    while len(ties.rows):
        words = stretch(first, count := max(first // 2, 1))
        if count == 1:
            ties = _refined(order, ties, words[:, 0], flips=flips)
        else:
            # Most words of long strings that are tied are equal, and need no sorting.
            differ = ((words[1:] != words[:-1]) & ~ties.is_first[1:, None]).any(axis=0)
            for word in np.flatnonzero(differ).tolist():
                ties = _refined(order, ties, stretch(first + word, 1)[:, 0], flips=flips)
                if not len(ties.rows):
                    return
        first += count
        if len(ties.rows) and shortest <= (end := common + WORD * first):
            # Of two strings whose words are equal, one that ends sooner comes first.
            lengths = np.minimum(strings.lengths[ties.rows], end + 1)
            ties = _refined(order, ties, lengths.view(np.uint64), flips=flips)
            goes_on = strings.lengths[ties.rows] > end
            yield ties.only(~goes_on)
            ties = ties.only(goes_on)


def _common_bytes(strings: Strings) -> int:
    """Count the bytes that all strings begin with, as "img_" in the names of images."""
    size = min(int(strings.lengths.min()), _MOST_COMMON_BYTES)
    for block in blocks(len(strings.starts)):
        if not size:
            break
        rows = windows(strings.data, np.append(strings.starts[:1], strings.starts[block]), size)
        if (differs := rows != rows[0]).any():
            size = int(differs.any(axis=0).argmax())
    return size


def _squeezed(digits: Array) -> int:
    """Make digits as small as can be, in place and in the same order. Return the bits they take.

    The bits that all digits share are left out, as the upper half of each byte in "0" to "9".
    """
    lowest = digits.min()
    used = int(np.bitwise_or.reduce(digits) ^ np.bitwise_and.reduce(digits))
    if (bits := int(digits.max() - lowest).bit_length()) <= used.bit_count():
        digits -= lowest
        return bits
    runs = [(64 - one.end(), len(one[0])) for one in re.finditer("1+", f"{used:064b}")]

    def squeeze(block: slice) -> None:
        some = digits[block]
        found: Array = np.zeros(1, np.uint64)
        for low, count in runs:
            found = (found << count) | ((some >> low) & np.uint64(2**count - 1))
        digits[block] = found

    threads.each(squeeze, list(blocks(len(digits))))
    return used.bit_count()


def _refined(order: Ints, ties: _Ties, digits: Array, *, flips: bool) -> _Ties:
    """Sort each run of ties by a digit for each row, which is used up. Return the ties left."""
    if not len(digits):
        return ties
    if flips:
        np.invert(digits, out=digits)
    high = _squeezed(digits)
    while high and len(digits):
        # One word holds a row's run, as many bits as fit, and its place, which makes the sort
        # stable. Plain words sort several times faster than `argsort` works.
        place_bits = (len(digits) - 1).bit_length()
        bits = min(high, 64 - place_bits - int(np.count_nonzero(ties.is_first)).bit_length())
        high -= bits
        # New memory is slow at first use, so the words take the digits' place if they can, and then
        # become the rows.
        words, runs = np.empty_like(digits) if high else digits, np.uint64(0)
        for block in blocks(len(words)):
            some = np.cumsum(ties.is_first[block], dtype=np.uint64) + runs
            runs = some[-1]
            some <<= bits
            some |= (digits[block] >> high) & np.uint64(2**bits - 1)
            some <<= place_bits
            words[block] = some | np.arange(block.start, block.start + len(some), dtype=np.uint64)
        words.sort()
        is_first = np.ones(len(words) + 1, bool)
        for block in blocks(len(words) - 1):
            is_first[1:-1][block] = (words[1:][block] ^ words[:-1][block]) >= 2**place_bits
        words &= np.uint64(2**place_bits - 1)
        rows = words.view(np.int64)
        digits = digits[rows] if high else digits
        for block in blocks(len(rows)):
            if ties.rows is ties.places:
                # No row has moved yet.
                order[block] = rows[block]
            else:
                order[ties.places[block]] = rows[block] = ties.rows[rows[block]]
        is_tied = ~(is_first[:-1] & is_first[1:])
        ties = _Ties(ties.places, rows, is_first[:-1]).only(is_tied)
        if high and not is_tied.all():
            digits = digits[is_tied]
    return ties
