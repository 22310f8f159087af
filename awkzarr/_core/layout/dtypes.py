"""Casts and promotions of NumPy dtypes that fail where NumPy would change a value."""

from collections.abc import Collection

import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Array

# Groups of `dtype.kind` codes within which a cast makes sense: numbers, text, bytes and so on.
_FAMILIES = ("biufc", "UT", "S", "M", "m", "V", "O")


def _related(a: DType, b: DType) -> bool:
    """Whether a cast between two dtypes makes sense, as from integers to floats but not to text."""
    return a.names == b.names and any(a.kind in f and b.kind in f for f in _FAMILIES)


def common_dtype(dtypes: Collection[DType]) -> DType:
    """Return NumPy's promotion of some dtypes, or raise TypeError if numbers would become text.

    A lone dtype keeps its byte order.
    """
    first, *others = dtypes
    if not others:
        return first
    if any(dtype.kind == "O" for dtype in dtypes):
        return np.dtype(object)
    names = printable(", ".join(sorted(map(str, dtypes))))
    problem = TypeError(f"the arrays have no dtype in common: {names}. Convert them to one.")
    if not all(_related(first, other) for other in others):
        raise problem
    try:
        return np.result_type(*dtypes)
    except TypeError:
        raise problem from None


def cast(values: Array, dtype: DType, *, rounding: bool) -> Array:
    """Return the values as `dtype`, or raise ValueError if any value would change.

    With `rounding`, a number may become the nearest float.
    """
    if values.dtype == dtype or dtype.kind == "O" or not values.size:
        return values if values.dtype == dtype else _converted(values, dtype)
    if values.dtype.kind != "O" and not _related(values.dtype, dtype):
        raise ValueError(printable(f"{values.dtype} values do not fit {dtype}"))
    result = _converted(values, dtype)
    for name in values.dtype.names or ():
        cast(values[name], result[name].dtype, rounding=rounding)
    if values.dtype.names is None:
        with np.errstate(all="ignore"):
            kept = _unchanged(values, result, rounding)
        if not kept.all():
            raise ValueError(printable(f"{values[~kept][0]!s:.80} does not fit {dtype}"))
    return result


def _converted(values: Array, dtype: DType) -> Array:
    if not values.size:
        return np.empty(values.shape, dtype)
    source = values.real if values.dtype.kind == "c" and dtype.kind not in "cO" else values
    try:
        with np.errstate(all="ignore"):
            return source.astype(dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(printable(f"a value does not fit {dtype} ({error})")) from None


def _unchanged(values: Array, result: Array, rounding: bool) -> Array:
    """Return a boolean for each of `values`, true if the cast to `result` has kept it."""
    old, new = values.dtype.kind, result.dtype.kind
    kept: Array
    if old == "O":
        if rounding and new in "fc":
            kept = np.isfinite(result) | (result.astype(object) == values) | (values != values)
        else:
            kept = (result.astype(object) == values) | (values != values) & (result != result)
    elif old not in "biufc":
        back = result.astype(values.dtype)
        kept = (back == values) | (back != back) & (values != values)
    elif rounding and new in "fc":
        kept = np.isfinite(result) == np.isfinite(values)
    else:
        before, after = values.real, result.real
        kept = (after.astype(before.dtype) == before) | (after != after) & (before != before)
        kept &= (after < 0) == (before < 0)
        # A cast may saturate: 2.0**63 becomes the largest int64, which casts back to 2.0**63.
        for integers, floats in ((before, after), (after, before)):
            if integers.dtype.kind in "iu" and floats.dtype.kind == "f":
                kept &= np.isfinite(floats) & (
                    floats < np.float64(np.iinfo(integers.dtype).max + 1)
                )
    if old == "c" and new != "c":
        kept &= values.imag == 0
    return np.asarray(kept)
