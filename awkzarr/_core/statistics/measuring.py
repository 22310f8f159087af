"""The statistics of a leaf's values, a stretch at a time, for whoever has the values at hand.

A writer measures each stretch as it encodes it, so that the values come from memory only once.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from operator import add

import msgspec
import numpy as np

from awkzarr._core.layout.node_statistics import Summary, of_values
from awkzarr._core.ranges import BLOCK, Array
from awkzarr._core.statistics import histograms

_NAT = -(2**63)


class Measured(msgspec.Struct, frozen=True, gc=False):
    """The statistics of some values of one buffer. Those of several stretches add up with `+`."""

    summary: Summary = Summary()
    #: Samples of the values, if the buffer is long enough for a histogram.
    samples: tuple[histograms.Sample, ...] = ()

    def __add__(self, other: "Measured") -> "Measured":
        return Measured(self.summary + other.summary, self.samples + other.samples)

    @property
    def ends(self) -> tuple[int, int]:
        """The least and the greatest of some integers or times, and zeros if there are none.

        Unlike the summary's range, this counts NaT as the integer that stands for it.
        """
        summary = self.summary
        if summary.nan:
            return _NAT, int(summary.max or _NAT)
        return int(summary.min or 0), int(summary.max or 0)

    def finished(self) -> Summary:
        """Return the summary with its histogram, once all of a leaf's values have been added."""
        if not self.samples:
            return self.summary
        histogram = histograms.encoded(self.samples, self.summary)
        return msgspec.structs.replace(self.summary, histogram=histogram)


def measure(values: Array, length: int, times: int = 1) -> Measured:
    """Measure some of the `length` values of a buffer. A read gives each value `times` times.

    `values` must have the leaf's own dtype, and not the one that it is stored as.
    """
    return Measured(of_values(values) * times, _samples(values, length, times))


def measure_whole(values: Array) -> Measured:
    """Measure a whole buffer, with temporary arrays of a bounded size."""
    return reduce(
        add,
        (measure(values[at : at + BLOCK], len(values)) for at in range(0, len(values) or 1, BLOCK)),
    )


def _samples(values: Array, length: int, times: int = 1) -> tuple[histograms.Sample, ...]:
    if length < histograms.FEWEST_VALUES or values.dtype.kind not in "iuf":
        return ()
    return (histograms.sample(values, times, length),)


def measure_each(joined: Array, lengths: Sequence[int]) -> list[Measured]:
    """Measure whole buffers with these lengths, which lie end to end in `joined` and fill it.

    For short buffers this is several times quicker than a call of `measure` for each.
    """
    edges, kind = [0, *accumulate(lengths)], joined.dtype.kind
    starts = [start for start, stop in pairwise(edges) if start < stop]
    if kind not in "iuf" or joined.itemsize > 8 or not starts:
        return [measure(joined[start:stop], stop - start) for start, stop in pairwise(edges)]
    with np.errstate(invalid="ignore"):
        lows, highs = (end.reduceat(joined, starts).tolist() for end in (np.minimum, np.maximum))
    ends, nan = zip(lows, highs, strict=True), 0 if kind == "f" else None
    found = []
    for start, length in zip(edges, lengths, strict=False):
        low, high = next(ends) if length else (None, None)
        if 0 < length < histograms.FEWEST_VALUES and low == low:
            found.append(Measured(Summary(length, 0, repr(low), repr(high), nan=nan)))
        else:
            # The buffer is empty, needs a sample, or has NaN, which hides its range.
            found.append(measure(joined[start : start + length], length))
    return found
