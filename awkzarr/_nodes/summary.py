"""Statistics of one node, which merge exactly across blocks and parts."""

from typing import Annotated

import msgspec
import numpy as np

from awkzarr._ranges import Array

BINS = 32

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
# Text, because JSON has no infinity and many of its readers round integers.
_Number = Annotated[str, msgspec.Meta(pattern=r"^-?(inf|[0-9]{1,20}(\.[0-9]+)?(e[-+][0-9]+)?)\Z")]


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdecimal() else float(text)


class Summary(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    #: Values, lists or optional items seen.
    count: _Count = 0
    #: Those that are None.
    missing: _Count = 0
    #: The least and greatest value or list length. NaN and NaT are left out; times are ticks.
    min: _Number | None = None
    max: _Number | None = None
    #: The sum of the list lengths, or the number of true booleans.
    total: _Count = 0
    #: Lists with no items.
    empty: _Count = 0
    #: `bins[i]` counts the lists whose length, shifted right by `shift` bits, is `i`.
    shift: Annotated[int, msgspec.Meta(ge=0, le=62)] = 0
    bins: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=BINS)] = ()

    @property
    def range(self) -> tuple[int | float, int | float] | None:
        if self.min is None or self.max is None:
            return None
        return _number(self.min), _number(self.max)

    def __add__(self, other: "Summary") -> "Summary":
        shift = max(self.shift, other.shift)
        bins = [0] * BINS
        for one in (self, other):
            for i, count in enumerate(one.bins):
                bins[i >> (shift - one.shift)] += count
        while bins and not bins[-1]:
            bins.pop()
        lows = [text for text in (self.min, other.min) if text is not None]
        highs = [text for text in (self.max, other.max) if text is not None]
        return Summary(
            count=self.count + other.count,
            missing=self.missing + other.missing,
            min=min(lows, key=_number, default=None),
            max=max(highs, key=_number, default=None),
            total=self.total + other.total,
            empty=self.empty + other.empty,
            shift=shift,
            bins=tuple(bins),
        )


def _shift_for(longest: int) -> int:
    return (longest // BINS).bit_length()


def of_lengths(lengths: Array) -> Summary:
    if not len(lengths):
        return Summary()
    longest = int(lengths.max())
    shift = _shift_for(longest)
    bins = np.bincount(lengths >> shift if shift else lengths)
    if shift:
        shortest, total = int(lengths.min()), int(lengths.sum())
        empty = len(lengths) - int(np.count_nonzero(lengths))
    else:
        shortest, total = int(np.flatnonzero(bins)[0]), int(bins @ np.arange(len(bins)))
        empty = int(bins[0])
    return Summary(
        len(lengths), 0, str(shortest), str(longest), total, empty, shift, tuple(bins.tolist())
    )


def of_equal_lengths(count: int, size: int) -> Summary:
    if not count:
        return Summary()
    shift = _shift_for(size)
    bins = (0,) * (size >> shift) + (count,)
    return Summary(count, 0, str(size), str(size), count * size, 0 if size else count, shift, bins)


def of_values(values: Array) -> Summary:
    count, kind = len(values), values.dtype.kind
    if kind == "b":
        return Summary(count, total=int(np.count_nonzero(values)))
    if kind in "mM":
        ticks = values.view(np.int64)
        if count and ticks.min() == np.iinfo(np.int64).min:
            ticks = ticks[~np.isnat(values)]
        values = ticks
    if kind == "c" or not len(values):
        return Summary(count)
    if kind != "f":
        return Summary(count, min=str(int(values.min())), max=str(int(values.max())))
    if values.dtype.itemsize == 2:
        values = values.astype(np.float32)
    low, high = values.min(), values.max()
    if low != low:
        values = values[values == values]
        if not len(values):
            return Summary(count)
        low, high = values.min(), values.max()
    return Summary(count, min=repr(float(low)), max=repr(float(high)))
