"""The stored statistics of one node, which add up exactly across blocks and parts.

They are defined here because every `Tree` carries them. `_core/statistics` computes them for a
part.
"""

import math
from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np

from awkzarr._core.ranges import Array

#: A string's key is its first bytes, padded with zeros. Keys sort as their strings do, so they
#: bound a range of strings, but two strings with equal keys may come in either order.
KEY_BYTES = 32
KEY = np.dtype(f"S{KEY_BYTES}")


#: The most bins in a histogram of list lengths, and in a histogram of numbers.
BINS, VALUE_BINS = 32, 20
#: Ndarrays with more axes than this get no statistics of their shapes.
MOST_AXES = 8
MAX_COUNT = 2**62
_COUNTED_IN_PAIRS = 16_384

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
# Numbers are stored as text, because JSON has no infinity and many of its readers round integers.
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
    """The statistics of the values that a read of one node gives.

    Content that three rows share therefore counts three times.
    """

    #: The number of values, lists or optional items.
    count: _Count = 0
    #: The number of items that are None.
    missing: _Count = 0
    #: The least and greatest value or list length. NaN and NaT are left out; times are ticks.
    min: _Number | None = None
    max: _Number | None = None
    #: The sum of the list lengths, or the number of true booleans.
    total: _Count = 0
    #: The number of lists with no items.
    empty: _Count = 0
    #: `bins[i]` counts the lists whose length, shifted right by `shift` bits, is `i`.
    shift: Annotated[int, msgspec.Meta(ge=0, le=62)] = 0
    bins: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=BINS)] = ()
    #: The number of NaN or NaT. None for other types, and where they were not counted.
    nan: _Count | None = None
    #: Whether `min` and `max` are only bounds, which need not be among the values.
    bound: bool = False
    #: The least and the greatest key of strings, as hex digits; None where that is not known.
    first: _Key | None = None
    last: _Key | None = None
    #: The heights of a rough histogram of one part's numbers, from `statistics/histograms.py`. The
    #: sum of two summaries has none.
    histogram: Annotated[bytes, msgspec.Meta(max_length=VALUE_BINS)] = b""
    #: For ndarray records, a range for each rank that occurs; None where that is not known.
    shapes: tuple[ShapeRange, ...] | None = None

    @property
    def range(self) -> tuple[int | float, int | float] | None:
        """The least and the greatest value as numbers, or None if there is no range."""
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
        # These fields are None where they are not known, which a summary of no items cannot spoil.
        nan = first = last = None
        if not (self.count and other.count):
            seen = other if other.count else self
            nan, shapes = seen.nan, seen.shapes
            if seen.first is not None and seen.last is not None:
                first, last = seen.first, seen.last
        else:
            shapes = _widest(self.shapes, other.shapes)
            if self.nan is not None and other.nan is not None:
                nan = self.nan + other.nan
            keys = [self.first, self.last, other.first, other.last]
            if None not in keys:
                first, last = min(keys), max(keys)  # type: ignore[type-var]
        return Summary(
            count=self.count + other.count,
            missing=self.missing + other.missing,
            min=_either(min, self.min, other.min),
            max=_either(max, self.max, other.max),
            total=self.total + other.total,
            empty=self.empty + other.empty,
            shift=shift,
            bins=tuple(bins),
            nan=nan,
            bound=self.bound or other.bound,
            first=first,
            last=last,
            shapes=shapes,
        )

    def __mul__(self, times: int) -> "Summary":
        """Return the statistics of the same items, with each one repeated `times` times."""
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


def _either(choose: Callable[..., str], a: str | None, b: str | None) -> str | None:
    """Return the `min` or the `max` of two numbers as text, of which either may be absent."""
    return b if a is None else a if b is None else choose(a, b, key=_number)


def _widest(
    a: tuple[ShapeRange, ...] | None, b: tuple[ShapeRange, ...] | None
) -> tuple[ShapeRange, ...] | None:
    """Merge ranges of ndarray shapes, rank by rank. The result is None if either is unknown."""
    if a is None or b is None:
        return None
    by_rank: dict[int, list[tuple[int, ...]]] = {}
    for shape in (end for ends in a + b for end in ends):
        by_rank.setdefault(len(shape), []).append(shape)
    axes = (list(zip(*by_rank[rank], strict=True)) for rank in sorted(by_rank))
    return tuple((tuple(map(min, one)), tuple(map(max, one))) for one in axes)


class Blocks(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The statistics of one node for each block of a part's rows; see `statistics/blocks.py`."""

    #: The number of top-level rows in each block but the last.
    rows: Annotated[int, msgspec.Meta(ge=1, le=MAX_COUNT)]
    #: A byte for each block, whose bits say whether the block has a value, a None and a NaN.
    flags: bytes
    #: The least and the greatest item of each block, little-endian. An option has neither.
    min: bytes = b""
    max: bytes = b""


def _shift_for(longest: int) -> int:
    """Return the least `Summary.shift` at which the length `longest` falls in a bin."""
    return (longest // BINS).bit_length()


def of_lists(offsets: Array) -> Summary:
    """Return the statistics of the lists between some offsets, which must not decrease."""
    lengths = offsets[1:] - offsets[:-1]
    if not (count := len(lengths)):
        return Summary()
    longest, total = int(lengths.max()), int(offsets[-1]) - int(offsets[0])
    shift = _shift_for(longest)
    bins = _counted(lengths >> shift if shift else lengths, (longest >> shift) + 1)
    if shift:
        shortest = int(lengths.min())
        empty = 0 if shortest else count - int(np.count_nonzero(lengths))
    else:
        shortest, empty = next(i for i, some in enumerate(bins) if some), bins[0]
    return Summary(count, 0, str(shortest), str(longest), total, empty, shift, tuple(bins))


def _counted(numbers: Array, size: int) -> list[int]:
    """Count how often each number below `size` occurs. The greatest is `size - 1`, under `BINS`."""
    if len(numbers) < _COUNTED_IN_PAIRS:
        counts = np.bincount(numbers)
    else:
        # `bincount` is slow for each item, so let it count each two neighbours as one number.
        even = len(numbers) & -2
        pairs = numbers[:even].astype(np.uint8).view(np.uint16)
        table = np.bincount(pairs, minlength=size << 8).reshape(size, 256)[:, :size]
        counts = table.sum(0) + table.sum(1)
        counts[numbers[even:]] += 1
    found: list[int] = counts.tolist()
    return found


def of_equal_lengths(count: int, size: int) -> Summary:
    """Return the statistics of `count` lists that each have `size` items."""
    if not count:
        return Summary()
    shift = _shift_for(size)
    bins = (0,) * (size >> shift) + (count,)
    return Summary(count, 0, str(size), str(size), count * size, 0 if size else count, shift, bins)


def of_values(values: Array) -> Summary:
    """Return the statistics of a flat array of numbers, booleans or times."""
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
    if count and (least := values.min()) != least:
        values = values[values == values]
        least = values.min(initial=np.inf)
    if not len(values):
        return Summary(count, nan=count)
    most = values.max()
    low, high = float(least), float(most)
    summary = Summary(count, min=repr(low), max=repr(high), nan=count - len(values))
    # `min` and `max` are doubles, to which the ends of a long double's range were rounded.
    return summary if low == least and high == most else with_rounded_range(summary)


def with_rounded_range(summary: Summary) -> Summary:
    """Widen a range whose ends were rounded to doubles, so that it surely bounds the values."""
    if summary.range is None or summary.bound:
        return summary
    low, high = map(math.nextafter, summary.range, (-math.inf, math.inf))
    return msgspec.structs.replace(summary, min=repr(low), max=repr(high), bound=True)


def with_unknown_range(summary: Summary) -> Summary:
    """Replace a range that cannot be trusted with bounds that rule out no value."""
    return msgspec.structs.replace(summary, min="-inf", max="inf", bound=True)
