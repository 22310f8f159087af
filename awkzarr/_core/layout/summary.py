"""Statistics of one node, which merge exactly across blocks and parts."""

import math
from typing import Annotated

import msgspec
import numpy as np

from awkzarr._core.ranges import Array

#: A string's key is its first bytes, padded with zeros. Keys sort as their strings do, so they
#: bound a range of strings, but two strings with equal keys may come in either order.
KEY_BYTES = 32
KEY = np.dtype(f"S{KEY_BYTES}")


BINS = 32
VALUE_BINS = 20
MOST_AXES = 8
MAX_COUNT = 2**62

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
# Text, because JSON has no infinity and many of its readers round integers.
_Number = Annotated[str, msgspec.Meta(pattern=r"^-?(inf|[0-9]{1,20}(\.[0-9]+)?(e[-+][0-9]+)?)\Z")]

_Key = Annotated[str, msgspec.Meta(pattern=rf"^([0-9a-f]{{2}}){{0,{KEY_BYTES}}}\Z")]
_Shape = Annotated[
    tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=MOST_AXES)
]
#: The least and the greatest length of each axis, among ndarrays of one rank.
ShapeRange = tuple[_Shape, _Shape]


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdecimal() else float(text)


class Summary(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Of the values that a read gives: content that three rows share counts three times."""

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
    #: Values that are NaN or NaT. None for other types, and where the count is not known.
    nan: _Count | None = None
    #: No value lies outside `min` and `max`, but those need not be values themselves.
    bound: bool = False
    #: The least and the greatest key of strings, as hex digits; None where that is not known.
    first: _Key | None = None
    last: _Key | None = None
    #: Of a sample of many numbers; see `histograms.py`. It is one part's, and a sum has none.
    histogram: Annotated[bytes, msgspec.Meta(max_length=VALUE_BINS)] = b""
    #: For ndarray records, a range for each rank that occurs; None where that is not known.
    shapes: tuple[ShapeRange, ...] | None = None

    @property
    def range(self) -> tuple[int | float, int | float] | None:
        if self.min is None or self.max is None:
            return None
        return _number(self.min), _number(self.max)

    def __add__(self, other: "Summary") -> "Summary":
        shift, bins = max(self.shift, other.shift), []
        if self.bins or other.bins:
            bins = [0] * BINS
            for one in (self, other):
                for i, count in enumerate(one.bins):
                    bins[i >> (shift - one.shift)] += count
            while bins and not bins[-1]:
                bins.pop()
        lows = [text for text in (self.min, other.min) if text is not None]
        highs = [text for text in (self.max, other.max) if text is not None]
        seen = [one for one in (self, other) if one.count] or [self]
        nans = [one.nan for one in seen]
        keys = [key for one in seen for key in (one.first, one.last) if key is not None]
        keys = keys if len(keys) == 2 * len(seen) else []
        return Summary(
            count=self.count + other.count,
            missing=self.missing + other.missing,
            min=min(lows, key=_number, default=None),
            max=max(highs, key=_number, default=None),
            total=self.total + other.total,
            empty=self.empty + other.empty,
            shift=shift,
            bins=tuple(bins),
            nan=None if None in nans else sum(nan or 0 for nan in nans),
            bound=self.bound or other.bound,
            first=min(keys, default=None),
            last=max(keys, default=None),
            shapes=_widest([one.shapes for one in seen]),
        )

    def __mul__(self, times: int) -> "Summary":
        """Of the same items, seen several times each."""
        if times == 1:
            return self
        return msgspec.structs.replace(
            self,
            count=self.count * times,
            missing=self.missing * times,
            total=self.total * times,
            empty=self.empty * times,
            bins=tuple(count * times for count in self.bins),
            nan=self.nan and self.nan * times,
        )


def _widest(several: list[tuple[ShapeRange, ...] | None]) -> tuple[ShapeRange, ...] | None:
    if None in several:
        return None
    by_rank: dict[int, list[tuple[int, ...]]] = {}
    for shape in (end for ranges in several for ends in ranges or () for end in ends):
        by_rank.setdefault(len(shape), []).append(shape)
    axes = (list(zip(*by_rank[rank], strict=True)) for rank in sorted(by_rank))
    return tuple((tuple(map(min, one)), tuple(map(max, one))) for one in axes)


class Blocks(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What one node holds for each block of a part's rows. `blocks.py` makes and reads it."""

    #: The top-level rows in each block but the last.
    rows: Annotated[int, msgspec.Meta(ge=1, le=MAX_COUNT)]
    #: A byte for each block.
    flags: bytes
    #: A little-endian item for each block; empty for an option.
    min: bytes = b""
    max: bytes = b""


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
    if kind == "c":
        return Summary(count, nan=int(np.count_nonzero(np.isnan(values))))
    if kind == "f":
        return _of_floats(values)
    nan = None
    if kind in "mM":
        ticks = values.view(np.int64)
        has_nat = count and ticks.min() == np.iinfo(np.int64).min
        values = ticks[~np.isnat(values)] if has_nat else ticks
        nan = count - len(values)
    if not len(values):
        return Summary(count, nan=nan)
    return Summary(count, min=str(int(values.min())), max=str(int(values.max())), nan=nan)


def _of_floats(values: Array) -> Summary:
    count = len(values)
    if values.dtype.itemsize == 2:
        values = values.astype(np.float32)
    if count and np.isnan(least := values.min()):
        values = values[values == values]
        least = values.min(initial=np.inf)
    if not len(values):
        return Summary(count, nan=count)
    most = values.max()
    low, high = float(least), float(most)
    summary = Summary(count, min=repr(low), max=repr(high), nan=count - len(values))
    # The text is that of a double, which a long double may lie beside.
    return summary if low == least and high == most else with_rounded_range(summary)


def with_rounded_range(summary: Summary) -> Summary:
    """For a range that was rounded to doubles: a bound that holds whichever way it went."""
    if summary.range is None or summary.bound:
        return summary
    low, high = map(math.nextafter, summary.range, (-math.inf, math.inf))
    return msgspec.structs.replace(summary, min=repr(low), max=repr(high), bound=True)


def with_unknown_range(summary: Summary) -> Summary:
    """For a range that may not be that of the values which are read."""
    return msgspec.structs.replace(summary, min="-inf", max="inf", bound=True)
