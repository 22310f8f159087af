"""Seeded layouts of a given type, in which each level is stored by a node picked at random."""

import awkward as ak
import numpy as np
from awkward import contents as c

from tests.support.samples import categorical, index


class Layouts:
    """Each method takes a number of rows. `items` and the fields are such methods too."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def wrapped(self, count, make):
        """The rows of `make`, perhaps behind an option or an index, which may share rows."""
        random, flags = self.random, self.random.random(count) < 0.8
        match random.integers(8):
            case 0:
                return c.IndexedArray(index(random.integers(5, size=count)), make(5))
            case 1:
                return c.IndexedOptionArray(index(random.integers(-1, 5, count), "i4"), make(5))
            case 2:
                return c.ByteMaskedArray(index(~flags, "i1"), make(count + 1), False)
            case 3:
                return c.BitMaskedArray(
                    index(np.packbits(flags), "u1"), make(count), True, count, False
                )
            case 4:
                return c.UnmaskedArray(make(count))
        return make(count)

    def numbers(self, count):
        return self.wrapped(count, lambda n: c.NumpyArray(self.random.integers(9, size=n)))

    def strings(self, count):
        codes, words = self.random.integers(3, size=count), ["", "mu", "électron"]
        if self.random.integers(2):
            return categorical(codes, words).layout
        return ak.to_packed(ak.Array(words)[codes]).layout

    def plain_lists(self, count, items):
        random, dtype = self.random, self.random.choice(["i4", "u4", "i8"])
        match random.integers(4):
            case 0:
                size = int(random.integers(4))
                return c.RegularArray(items(count * size), size, count)
            case 1:
                starts = random.integers(6, size=count)
                stops = starts + random.integers(4, size=count)
                return c.ListArray(index(starts, dtype), index(stops, dtype), items(9))
        offsets = np.cumsum(random.integers(4, size=count + 1))
        return c.ListOffsetArray(index(offsets, dtype), items(int(offsets[-1]) + 1))

    def lists(self, count, items):
        return self.wrapped(count, lambda n: self.plain_lists(n, items))

    def number_lists(self, count):
        if self.random.integers(6):
            return self.lists(count, self.numbers)
        return self.wrapped(count, lambda n: c.NumpyArray(self.random.integers(9, size=(n, 2))))

    def record(self, count, **fields):
        return c.RecordArray([make(count) for make in fields.values()], list(fields), count)

    def records(self, count, **fields):
        return self.wrapped(count, lambda n: self.record(n, **fields))
