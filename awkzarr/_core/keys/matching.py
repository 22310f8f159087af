"""Finds equal keys: among the keys of one table, and between a table and other rows."""

import numpy as np

from awkzarr._core.keys.values import Keys, by_blocks
from awkzarr._core.ranges import Array, Ints, offsets_from
from awkzarr._core.threads import cached_property

# A small table gets up to this many times more buckets than keys, so that most other keys meet an
# empty bucket. Its buckets still fit in the processor's cache.
_SPARE_BITS, _CACHED_BITS = 4, 17


def tagged(hashes: Array, numbers: Array, bits: int) -> Array:
    """Replace the last `bits` bits of some hashes by a number for each, in place.

    Sorting these words puts the numbers in the order of the hashes, several times faster than
    `argsort` would.
    """
    hashes &= ~np.uint64(2**bits - 1)
    hashes |= numbers.view(np.uint64)
    return hashes


class KeyTable:
    """Some keys, arranged by their hashes. A hash only finds candidates, which are compared."""

    def __init__(self, keys: Keys) -> None:
        self.keys, self._bits = keys, keys.length.bit_length()
        entries, present = tagged(keys.hashes(), np.arange(keys.length), self._bits), keys.present
        entries = entries if present is None else entries[present]
        entries.sort()
        #: The positions of the keys that equal an earlier one, in order, and of the first such one.
        self.repeats, self.originals, kept = self._repeats_in(entries)
        #: The `tagged` hash of each distinct key, in order.
        self._entries = entries[kept] if len(self.repeats) else entries

    def _positions(self, entries: Array) -> Ints:
        return (entries & np.uint64(2**self._bits - 1)).view(np.int64)

    def _repeats_in(self, entries: Array) -> tuple[Ints, Ints, Array]:
        """Return `repeats`, `originals`, and a mask of the sorted entries that are no repeats."""
        follows = np.zeros(len(entries) + 1, bool)
        follows[1:-1] = (entries[1:] ^ entries[:-1]) < 2**self._bits
        waiting, kept = np.flatnonzero(follows[1:] | follows[:-1]), np.ones(len(entries), bool)
        found = [np.zeros((2, 0), np.int64)]
        # Each pass compares the keys that share a hash with the first of them. Only a collision
        # leaves any keys for another pass.
        while len(waiting):
            some = entries[waiting]
            is_first = np.append(True, (some[1:] ^ some[:-1]) >= 2**self._bits)
            positions, waiting = self._positions(some), waiting[~is_first]
            pairs = np.stack([positions, positions[is_first][np.cumsum(is_first) - 1]])
            pairs = pairs[:, ~is_first]
            same = self.keys.equals(pairs[0], self.keys, pairs[1])
            found.append(pairs[:, same])
            kept[waiting[same]], waiting = False, waiting[~same]
        repeats, originals = np.concatenate(found, axis=1)
        order = np.argsort(repeats)
        return repeats[order], originals[order], kept

    @cached_property
    def _buckets(self) -> tuple[int, Ints]:
        """The shift that turns a hash into its bucket, and where each bucket's entries start."""
        bits = len(self._entries).bit_length()
        bits = max(bits, min(bits + _SPARE_BITS, _CACHED_BITS))
        buckets = (self._entries >> (64 - bits)).view(np.int64)
        return 64 - bits, offsets_from(np.bincount(buckets, minlength=2**bits))

    def find(self, keys: Keys) -> Ints:
        """Return the first position of each of some keys in the table, or -1 if it has none.

        Their columns must have the types of the table's.
        """
        shift, starts = self._buckets
        return by_blocks(keys.length, np.int64, lambda at: self._find(keys.take(at), shift, starts))

    def _find(self, keys: Keys, shift: int, starts: Ints) -> Ints:
        hashes, present = keys.hashes(), keys.present
        buckets, found = (hashes >> shift).view(np.int64), np.full(keys.length, -1)
        at, ends = starts.take(buckets), starts[1:].take(buckets)
        seeking = np.flatnonzero(at < ends if present is None else (at < ends) & present)
        at, ends = at[seeking], ends[seeking]
        while len(seeking):
            entries = self._entries.take(at)
            hits = np.flatnonzero((entries ^ hashes[seeking]) < 2**self._bits)
            positions = self._positions(entries[hits])
            same = keys.equals(seeking[hits], self.keys, positions)
            found[seeking[hits[same]]] = positions[same]
            at += 1
            goes_on = at < ends
            goes_on[hits[same]] = False
            seeking, at, ends = seeking[goes_on], at[goes_on], ends[goes_on]
        return found
