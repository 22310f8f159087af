"""Integers, times and decimals as the floats that are counted and drawn.

Near 2**60, where identifiers and times in nanoseconds lie, only every 256th integer is a float. So
values that are far from zero are counted from an origin, which is the one that is nearest to zero.
"""

import math
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.layout.base import DType, Layout
from awkzarr._core.layout.logical import Decimal
from awkzarr._core.ranges import Array

Limits = tuple[Any, Any]

# An axis has too few floats between numbers that differ by less than one part in so many.
_FINEST = 2**40


def origin_for(limits: Limits | None, *, whole: bool) -> Any:
    """For values within some limits. `whole` says that they are all whole numbers."""
    low, high = limits or (0, 0)
    nearest = min(max(low, 0), high)
    if whole:
        return math.floor(nearest) if _FINEST < abs(nearest) <= 2**64 else 0
    return nearest if low < high and are_close(low, high) else 0


def are_close(low: Any, high: Any) -> bool:
    """Whether an axis could not tell the numbers between these two apart."""
    return bool(high - low < abs(low) / _FINEST)


def counted_from(origin: Any, values: Array) -> Array:
    """How far numbers or times lie from the origin. Times count in ticks, and NaT is NaN."""
    if values.dtype.kind in "mM":
        found = counted_from(origin, values.astype(np.int64))
        found[np.isnat(values)] = np.nan
        return found
    if not origin:
        return values.astype(float, copy=False)
    if values.dtype.kind not in "iu" or not isinstance(origin, int):
        return np.asarray(values.astype(float) - float(origin))
    # In two halves, each of which is exact as a float, and neither of which can overflow.
    upper, lower = np.divmod(values.astype(f"{values.dtype.kind}8"), 2**32)
    upper, lower = upper.astype(float) - (origin >> 32), lower.astype(float) - origin % 2**32
    return np.asarray(upper * 2**32 + lower)


def ticks(value: Any, clock: DType | None) -> Any:
    """A number as Python has it, or a time as a count of the unit of `clock`.

    A time between two ticks is halfway between them. `ValueError` for anything else.
    """
    if isinstance(value, np.generic) and value.dtype.kind in "iufb":
        value = float(value) if value.dtype.kind == "f" else int(value)
    if isinstance(value, int | float):
        return value
    if clock is None:
        return float(value)
    # The nanoseconds of a pandas time are only in `asm8`.
    given = np.array(getattr(value, "asm8", value), f"{clock.kind}8")
    whole = given.astype(clock)
    is_exact = whole.astype(given.dtype) == given
    if np.isnat(given) or (not is_exact and np.can_cast(given.dtype, clock)):
        raise ValueError(f"{value!r} is no time that {clock} can hold")
    return int(whole.view(np.int64)) + (0 if is_exact else 0.5)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def of_decimals(array: ak.Array) -> ak.Array:
    """With a float in place of each decimal, which is stored as a string."""

    def convert(layout: Layout, **_: Any) -> Layout | None:
        if layout.parameter("__array__") == "string" and Decimal.of(layout.parameters):
            return ak.contents.NumpyArray(np.fromiter(map(_number, layout.to_list()), float))
        return None

    return ak.transform(convert, array)
