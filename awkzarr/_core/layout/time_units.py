"""Exact changes of the unit of times."""

import numpy as np

from awkzarr._core.layout.node import DType, Kind
from awkzarr._core.ranges import Array

KINDS = (Kind.DATETIME, Kind.TIMEDELTA)
#: The least int64 is NaT.
LAST_TICK = 2**63 - 1

_ATTOSECONDS = {"h": 3600 * 10**18, "m": 60 * 10**18} | {
    f"{prefix}s": 1000**n for n, prefix in enumerate(["a", "f", "p", "n", "u", "m", ""])
}
_DAYS = {"D": 24 * _ATTOSECONDS["h"], "W": 7 * 24 * _ATTOSECONDS["h"]}


def ticks_in(coarse: DType, fine: DType) -> int | None:
    """How many ticks of one dtype of times make a tick of another; None if no whole number does.

    Months and years have no fixed length, and a date is not a time, so those give None too.
    """
    if coarse.kind != fine.kind or coarse.kind not in "mM":
        return None
    sizes = _ATTOSECONDS | (_DAYS if coarse.kind == "m" else {})
    a, b = (sizes.get(unit, 0) * step for unit, step in map(np.datetime_data, (coarse, fine)))
    return a // b if a and b and not a % b and a // b <= LAST_TICK else None


def converted(values: Array, dtype: DType) -> Array | None:
    """Times in another unit; None if any would change."""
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
