"""The keys of some rows, column by column, and their hashes, as docs/format.md specifies them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from awkzarr._core import threads
from awkzarr._core.layout.flat_column import Present
from awkzarr._core.layout.time_units import tick_of
from awkzarr._core.ranges import Array, Ints, offsets_from, windows

#: Positions, or a slice of them.
At: TypeAlias = Ints | slice

WORD = 8
_ALL_BITS = 2**64 - 1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_STIRRERS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))
# `_FIRST_BYTES[n]` keeps the first n bytes of a little-endian word.
_FIRST_BYTES = np.array([2 ** (8 * n) - 1 for n in range(WORD + 1)], np.uint64)
# The temporary arrays for this many keys stay in the processor's cache.
_BLOCK = 1 << 15
# The most words of each string that a first stretch has.
_MOST_WORDS = 8


def blocks(length: int) -> Iterator[slice]:
    """Yield slices that cover `length` keys, each short enough to be worked on in the cache."""
    return (slice(at, at + _BLOCK) for at in range(0, length, _BLOCK))


def by_blocks(length: int, dtype: type | str, compute: Callable[[slice], Array]) -> Array:
    """Return an array with a value for each of `length` keys, computed block by block."""
    found: Array = np.empty(length, dtype)
    threads.each(lambda block: found.__setitem__(block, compute(block)), list(blocks(length)))
    return found


def _mixed(words: Array) -> Array:
    """Scramble unsigned words in place, one to one, with the last step of SplitMix64."""
    for shift, factor in _STIRRERS:
        words ^= words >> shift
        words *= factor
    words ^= words >> 31
    return words


def wrapped(integers: Array) -> Array:
    """Return integers of any size modulo 2**64, in a new array."""
    return (integers & _ALL_BITS if integers.dtype.kind == "O" else integers).astype(np.uint64)


class Numbers(NamedTuple):
    """One column of keys that are booleans, numbers or times."""

    #: Decimals are integers here: each value times `10**scale`. They may be Python's integers.
    values: Array
    scale: int = 0

    def take(self, at: At) -> "Numbers":
        return Numbers(self.values[at], self.scale)

    def equals(self, other: Any) -> Array:
        """Compare with as many keys of the same type, one by one."""
        found: Array = self.values == other.values
        return found

    def words(self) -> Array:
        """Return a word for each key, which does not depend on the dtype, the unit or the scale."""
        values, kind = self.values, self.values.dtype.kind
        if kind in "mM":
            attoseconds = int(tick_of(values.dtype) * 10**18)
            return values.view(np.uint64) * np.uint64(attoseconds & _ALL_BITS)
        if kind == "f":
            with np.errstate(invalid="ignore"):
                values = values.astype(np.float64)
                is_whole = (values == np.floor(values)) & (values >= -(2**63)) & (values < 2.0**64)
                sizes = abs(values).astype(np.uint64)
                return np.where(is_whole, np.where(values < 0, -sizes, sizes), values.view("u8"))
        if self.scale <= 0:
            return wrapped(values) * np.uint64(10**-self.scale & _ALL_BITS)
        places = np.full(len(values), self.scale, np.uint64)
        for _ in range(self.scale):
            if not (ends_in_zero := values % 10 == 0).any():
                break
            values, places = np.where(ends_in_zero, values // 10, values), places - ends_in_zero
        words: Array = wrapped(values) + places * _GOLDEN
        return words


class Strings(NamedTuple):
    """One column of keys that are strings or bytes."""

    data: Array
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, buffers: Sequence[Array], starts: Ints, lengths: Ints) -> "Strings":
        """Return the strings at some positions among the bytes of `buffers`, end to end."""
        data = (
            buffers[0] if len(buffers) == 1 else np.concatenate([np.zeros(0, np.uint8), *buffers])
        )
        return cls(np.ascontiguousarray(data), starts, lengths)

    @classmethod
    def of_bytes(cls, values: Collection[bytes]) -> "Strings":
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        data = np.frombuffer(b"".join(values), np.uint8)
        return cls.of([data], offsets_from(lengths)[:-1], lengths)

    def take(self, at: At) -> "Strings":
        return Strings(self.data, self.starts[at], self.lengths[at])

    def stretch(self, first: int, count: int) -> Array:
        """Return a row for each string, with `count` of its words from the word `first` on.

        Past a string's end, its bytes count as zeros.
        """
        starts = self.starts + WORD * first if first else self.starts
        found: Array = windows(self.data, starts, WORD * count).view("<u8")
        whole = min(max(int(self.lengths.min(initial=2**62)) // WORD - first, 0), count)
        if whole < count:
            left = self.lengths[:, None] - WORD * np.arange(first + whole, first + count)
            found[:, whole:] &= _FIRST_BYTES.take(left, mode="clip")
        return found

    def stretches(self) -> Iterator[tuple[At, int, int]]:
        """Go through all bytes: yield the strings that have more, and `stretch`'s arguments.

        The first stretch suits the average string. Later ones grow, so that a few long strings
        take few steps.
        """
        first, shortest = 0, self.lengths.min(initial=2**62)
        count = min(int(self.lengths.sum()) // (WORD * len(self.lengths) or 1) + 1, _MOST_WORDS)
        while len(longer := np.flatnonzero(self.lengths > WORD * first)):
            yield slice(None) if shortest > WORD * first else longer, first, count
            first += count
            count = max(first // 2, 1)

    def equals(self, other: Any) -> Array:
        """Compare with as many other strings, one by one."""
        found: Array = self.lengths == other.lengths
        for at, first, count in self.stretches():
            same = self.take(at).stretch(first, count) == other.take(at).stretch(first, count)
            found[at] &= (
                reduce(np.logical_and, same.T) if count <= _MOST_WORDS else same.all(axis=1)
            )
        return found

    def words(self) -> Array:
        """Return a word for each string, which depends on all its bytes."""
        found = self.lengths.astype(np.uint64)
        for at, first, count in self.stretches():
            factors = _GOLDEN ** np.arange(first + 1, first + count + 1, dtype=np.uint64)
            terms = _mixed(self.take(at).stretch(first, count))
            found[at] += terms @ factors
        return found


Column: TypeAlias = Numbers | Strings


def hashes_of(words: Sequence[Array]) -> Array:
    """Return the hashes of keys, given the words of each of their columns."""
    found = _mixed(words[0] + _GOLDEN)
    for column in words[1:]:
        found = _mixed(found + column + _GOLDEN)
    return found


class KeyColumn(NamedTuple):
    """The values that one column of a key has in some rows."""

    values: Column
    #: False where a row has None, NaN or NaT. Its value is then arbitrary.
    present: Present

    def take(self, at: At) -> "KeyColumn":
        return KeyColumn(self.values.take(at), None if self.present is None else self.present[at])


class Keys(NamedTuple):
    """The keys of some rows. A key that lacks a value in any column equals no other."""

    columns: Sequence[KeyColumn]
    length: int

    def take(self, at: At) -> "Keys":
        length = len(range(self.length)[at] if isinstance(at, slice) else at)
        return Keys([one.take(at) for one in self.columns], length)

    @property
    def present(self) -> Present:
        """Which keys have a value in every column."""
        masks = [one.present for one in self.columns if one.present is not None]
        return np.logical_and.reduce(masks) if masks else None

    def hashes(self) -> Array:
        """Return each key's hash. That of a key which is not `present` is arbitrary."""

        def compute(block: slice) -> Array:
            return hashes_of([one.values.take(block).words() for one in self.columns])

        return by_blocks(self.length, np.uint64, compute)

    def equals(self, at: Ints, other: "Keys", theirs: Ints) -> Array:
        """Compare some present keys, one by one, with keys whose columns have the same types."""
        found = np.ones(len(at), bool)
        for block in blocks(len(at)):
            for a, b in zip(self.columns, other.columns, strict=True):
                found[block] &= a.values.take(at[block]).equals(b.values.take(theirs[block]))
        return found
