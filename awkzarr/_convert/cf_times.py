"""CF's numbers of some unit since an epoch, as `datetime64[ns]`.

xarray reads the units and places one number in time. It does not decode the others, as it
multiplies floats by the unit, which turns 1700000000.25 seconds into 1700000000.249999872.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from awkzarr._core.errors import require
from awkzarr._core.ranges import Array

# Round numbers of nanoseconds, each with how many steps between floats a time may lie from them.
# Within half a step, the round time is stored as that very float. Times that were computed, such
# as `start + hours / 24`, lie a little further from their whole milliseconds.
_ROUND = ((10, 0.5), (100, 0.5), (1000, 0.5), (10**6, 2))
# No time moves by more than cftime's rounding to microseconds would move it.
_MOST_NANOSECONDS = 500


class Times:
    """The times of one variable."""

    def __init__(self, attrs: Mapping[str, Any], extremes: Array) -> None:
        """`attrs` has the `units` and any `calendar`, and `extremes` the least and greatest number.

        Raises ValueError or OverflowError unless `datetime64[ns]` holds all the times.
        """
        self._attrs = dict(attrs)
        # xarray falls back on cftime for an early epoch, and hands it floats.
        is_integer = extremes.dtype.kind in "iu"
        is_large = is_integer and ((extremes > 2**53) | (extremes < -(2**53))).any()
        self._use_cftime = False if is_large else None
        if not str(attrs.get("calendar", "standard")).lower().endswith(("standard", "gregorian")):
            raise ValueError("the calendar is not that of datetime64")
        #: A whole number of units, its time, and the unit; the last two in nanoseconds.
        self._number, self._time, self._unit = 0, 0, 1
        if not extremes.size:
            return
        least, greatest = extremes.min(), extremes.max()
        if not is_integer:
            least, greatest = np.floor(least), np.ceil(greatest)
        ends = np.array([int(least), int(greatest)], np.int64)
        times = self.as_in_xarray(ends)
        if times.dtype.kind != "M" or np.isnat(times).any():
            raise OverflowError("the times lie outside the range of datetime64[ns]")
        since_1970 = {"units": attrs["units"].partition("since")[0] + "since 1970-01-01"}
        unit = _decoded(np.array([1]), since_1970, None)
        self._number = int(ends[0])
        self._time, self._unit = (int(one[0].astype("M8[ns]").view("i8")) for one in (times, unit))

    def decode(self, numbers: Array) -> Array:
        """The times of some numbers between the extremes."""
        # A span of over 292 years wraps around in int64, and the sum wraps back.
        nanoseconds = (numbers.astype(np.int64) - self._number) * self._unit + self._time
        if numbers.dtype.kind == "f":
            nanoseconds += _fractions(numbers, self._unit)
        times: Array = nanoseconds.view("M8[ns]")
        return times

    def as_in_xarray(self, numbers: Array) -> Array:
        if not numbers.size:
            return np.zeros(0, "M8[ns]")
        return _decoded(numbers, self._attrs, self._use_cftime)


def _decoded(numbers: Array, attrs: dict[str, Any], use_cftime: bool | None) -> Array:
    xarray = require("xarray", "xarray", "Decoding times")
    coder = xarray.coders.CFDatetimeCoder(use_cftime=use_cftime)
    # xarray warns of times that it leaves to cftime. Those stay numbers here.
    with warnings.catch_warnings(action="ignore"):
        times: Array = coder.decode(xarray.Variable("time", numbers, attrs)).values
    return times


def _fractions(numbers: Array, unit: int) -> Array:
    """The nanoseconds in what follows the point of some floats, given the nanoseconds in a unit.

    A float that is no whole number of nanoseconds gives the roundest time that it stands for. So
    1700000000.1 seconds ends in .1, though the float is 1700000000.0999999046.
    """
    fractions = (numbers - np.trunc(numbers)).astype(np.float64)
    found: Array = np.rint(fractions * unit)
    # Only the unit's factors of two can cancel a float's denominator, and this product is exact.
    scaled = fractions * (unit & -unit)
    inexact = np.flatnonzero(scaled != np.trunc(scaled))
    given, best = fractions[inexact] * unit, found[inexact]
    step = np.spacing(np.abs(numbers[inexact])).astype(np.float64) * unit
    for size, steps in _ROUND:
        rounded = np.rint(given / size) * size
        is_near = np.abs(rounded - given) <= np.minimum(step * steps, _MOST_NANOSECONDS)
        best = np.where(is_near, rounded, best)
    found[inexact] = best
    return found.astype(np.int64)
