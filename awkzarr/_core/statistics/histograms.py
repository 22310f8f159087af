"""A rough histogram of a large column's numbers, made from a sample of them.

Counting every value would take about as long as storing it. A bin is a power of two wide and starts
at a multiple of its width, so the bins of different parts nest, and add up without blurring.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.layout.node_statistics import VALUE_BINS, Summary
from awkzarr._core.ranges import Array

#: A part's column gets a histogram only if it has at least this many values.
FEWEST_VALUES = 100_000
_SAMPLE = 2048
_TALLEST = 255
# Where to sample, as fractions of a column. Multiples of the golden ratio spread evenly, and do not
# fall in step with any period in the data.
_PLACES = np.arange(1, _SAMPLE + 1) * (math.sqrt(5) - 1) / 2 % 1
# Values beyond `_LARGEST`, or with a relative range under `_FINEST`, get no histogram, as the edges
# of their bins could not be told apart as doubles.
_LARGEST, _FINEST = 1e300, 2.0**-48


class Sample(NamedTuple):
    values: Array
    #: How many values of the column each sampled value stands for.
    weight: float


class Bins(NamedTuple):
    """`size` bins of equal width, of which bin `i` starts at `(first + i) * 2**exponent`."""

    exponent: int
    first: int
    size: int

    def edges(self) -> list[float]:
        return [math.ldexp(self.first + i, self.exponent) for i in range(self.size + 1)]


class Histogram(NamedTuple):
    bins: Bins
    #: About how many values lie in each bin.
    counts: Array


def sample(values: Array, times: int, length: int) -> Sample:
    """Return a sample of `values`, which are some of the `length` values of a buffer.

    A read gives each of `values` as often as `times` says.
    """
    count = min(-(-_SAMPLE * len(values) // length), _SAMPLE)
    picked = values[(_PLACES[:count] * len(values)).astype(np.intp)]
    return Sample(picked, times * len(values) / max(count, 1))


def _bins(low: float, high: float, least_exponent: int) -> Bins:
    """Return the narrowest bins of which at most `VALUE_BINS` reach from `low` to `high`."""
    exponent = max(math.frexp(high - low)[1] - VALUE_BINS.bit_length() - 1, least_exponent)
    while True:
        first, last = (math.floor(math.ldexp(end, -exponent)) for end in (low, high))
        if last - first < VALUE_BINS:
            return Bins(exponent, first, last - first + 1)
        exponent += 1


def _bins_of(summary: Summary) -> Bins | None:
    """Return the bins for a summary's range, or None if that range can have no histogram."""
    if summary.bound or (ends := summary.range) is None:
        return None
    low, high = ends
    largest = max(abs(low), abs(high))
    if not 1 / _LARGEST < largest < _LARGEST or high - low <= largest * _FINEST:
        return None
    return _bins(low, high, 0 if isinstance(low, int) else -2000)


def encoded(samples: Sequence[Sample], summary: Summary) -> bytes:
    """Return the bytes of `Summary.histogram`, given samples of all the summary's values."""
    if summary.count < FEWEST_VALUES or (bins := _bins_of(summary)) is None:
        return b""
    values = np.concatenate([one.values for one in samples])
    weights = np.array([one.weight for one in samples]).repeat([len(one.values) for one in samples])
    if summary.nan:
        # Arithmetic would warn of a signalling NaN, so NaN goes before any is done.
        is_number = ~np.isnan(values)
        values, weights = values[is_number], weights[is_number]
    places = np.floor(values.astype(np.float64) / 2.0**bins.exponent) - bins.first
    # A large integer may have been rounded to just outside the bins.
    places = np.minimum(np.maximum(places.astype(np.intp), 0), bins.size - 1)
    counts = np.bincount(places, weights, bins.size).tolist()
    tallest = max(counts)
    return bytes([math.ceil(count / tallest * _TALLEST) for count in counts]) if tallest else b""


def decoded(summary: Summary) -> Histogram | None:
    """Return a summary's histogram, or None if it has none or one that does not suit its range."""
    bins = _bins_of(summary) if any(summary.histogram) else None
    if bins is None or bins.size != len(summary.histogram):
        return None
    heights = np.frombuffer(summary.histogram, np.uint8)
    return Histogram(bins, heights / heights.sum() * (summary.count - (summary.nan or 0)))


def merged(several: Sequence[Histogram], summary: Summary) -> Histogram | None:
    """Add up the histograms of some parts, in bins that cover the range of `summary`."""
    if not several or summary.range is None or _bins_of(summary) is None:
        return None
    bins = _bins(*summary.range, max(one.bins.exponent for one in several))
    counts = np.zeros(bins.size)
    for (exponent, first, size), some in several:
        places = [((first + i) >> (bins.exponent - exponent)) - bins.first for i in range(size)]
        np.add.at(counts, np.clip(places, 0, bins.size - 1), some)
    return Histogram(bins, counts)
