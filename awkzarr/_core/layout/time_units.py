"""NumPy's units of time: how long each is, and exact changes from one to another.

A time or a duration is stored as an int64, which counts ticks of its dtype's unit.
"""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from awkzarr._core.layout.node import DType, Kind
from awkzarr._core.ranges import Array

KINDS = (Kind.DATETIME, Kind.TIMEDELTA)
#: The tick that stands for NaT.
NAT = -(2**63)
#: Every other tick lies between `-LAST_TICK` and `LAST_TICK`.
LAST_TICK = 2**63 - 1

SECONDS_PER_DAY = 86_400
#: The calendar repeats every 400 years, which are this many months and days.
CYCLE_MONTHS, CYCLE_DAYS = 4800, 146_097

#: A `datetime64` in one of these units is a date.
DATE_UNITS = ("Y", "M", "W", "D")
#: The units that most libraries have for a time.
COMMON_UNITS = ("s", "ms", "us", "ns")
FINEST_UNITS = ("ps", "fs", "as")

_MONTHS = {"Y": 12, "M": 1}
_SECONDS = {"W": 7 * SECONDS_PER_DAY, "D": SECONDS_PER_DAY, "h": 3600, "m": 60} | {
    unit: Fraction(1, 1000**n) for n, unit in enumerate(COMMON_UNITS + FINEST_UNITS)
}


def unit_of(dtype: DType) -> str:
    return np.datetime_data(dtype)[0]


def in_months(dtype: DType) -> bool:
    """Whether a dtype counts months or years, which have no fixed length."""
    return unit_of(dtype) in _MONTHS


@lru_cache(maxsize=256)
def tick_of(dtype: DType) -> Fraction:
    """Return the length of a tick in seconds, or in months if the unit is months or years.

    It is 1 for a dtype without a unit, whose ticks compare only with each other.
    """
    unit, step = np.datetime_data(dtype)
    return Fraction((_MONTHS | _SECONDS).get(unit, 1) * step)


def ticks_in(coarse: DType, fine: DType) -> int | None:
    """Return how many ticks of `fine` make one of `coarse`, or None if no whole number does.

    Months and years have no fixed length, and a date is not a time, so both give None too.
    """
    if coarse.kind != fine.kind or coarse.kind not in "mM":
        return None
    for unit in map(unit_of, (coarse, fine)):
        if unit not in _SECONDS or (coarse.kind == "M" and unit in DATE_UNITS):
            return None
    count = tick_of(coarse) / tick_of(fine)
    return int(count) if count.denominator == 1 and count <= LAST_TICK else None


def converted(values: Array, dtype: DType) -> Array | None:
    """Return times or durations in another unit, or None if that would change any of them."""
    missing = np.isnat(values)
    if missing.all():
        return np.full(values.shape, "NaT", dtype)
    if values.dtype.kind != dtype.kind or not np.can_cast(values.dtype, dtype, "same_kind"):
        return None
    try:
        result = values.astype(dtype)
        return result if ((result.astype(values.dtype) == values) | missing).all() else None
    except OverflowError:
        return None
