"""What the stored numbers of a CF variable mean: which are missing, and the values of the others.

The rules for missing values and for packing are netCDF4's. They are applied here because CF's
arrays in Zarr need them too, and xarray's rules differ. xarray makes floats of integers that have a
fill value, and masks neither values that were never written nor values outside a valid range.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from awkzarr._core.errors import require
from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Array

_NAT = np.iinfo(np.int64).min
_LIMITS = ("valid_range", "valid_min", "valid_max")
# Pairs (size, steps). A time stored as a float is rounded to a multiple of `size` nanoseconds if it
# is within `steps` steps of that multiple, where a step is the gap between adjacent floats. Within
# half a step, the round time would be stored as that very float. Times that were computed, such as
# `start + hours / 24`, lie a little further from their whole milliseconds.
_ROUND = ((10, 0.5), (100, 0.5), (1000, 0.5), (10**6, 2))
# The most that rounding may move a time. It is the same as in cftime's rounding to microseconds.
_MOST_NANOSECONDS = 500


class Coding:
    """Decodes one variable's stored values. `attrs` keeps the attributes that decoding leaves."""

    def __init__(self, dtype: DType, attrs: Mapping[str, Any], default_fill: Any = None) -> None:
        """`default_fill` is what the file holds where nothing was written, if that is known."""
        self.attrs = dict(attrs)
        self._stored = self._dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        # The valid range and the packing, each as a NumPy scalar or None.
        self._low: Any = None
        self._high: Any = None
        self._scale: Any = None
        self._offset: Any = None
        #: The decoder of times, if the numbers become `datetime64`.
        self._time: Times | None = None
        self._is_surveyed = False
        if dtype.kind in "iu" and "_Unsigned" in attrs:
            sign = {"true": "u", "false": "i"}.get(str(self.attrs.pop("_Unsigned")).lower())
            self._dtype = np.dtype(f"{sign or dtype.kind}{dtype.itemsize}")
        fill, others = self._take_marks("_FillValue"), self._take_marks("missing_value")
        # A "mark" is a stored value that means "missing". `_declared` has the marks that the
        # attributes name; `_marks` also gets the default fill value and xarray's NaT.
        self._declared = [*fill, *others]
        self._marks = list(self._declared)
        if dtype.kind in "iuf":
            self._take_limits_and_packing()
        #: Whether the column's type allows None. `survey` may turn this on later.
        self.is_optional = bool(self._marks) or (self._low, self._high) != (None, None)
        if default_fill is not None and not fill:
            self._marks.append(self._with_sign(np.array(default_fill, dtype))[()])
        if self._dtype == np.int64 and (self.is_time or "timedelta" in str(attrs.get("dtype"))):
            # xarray writes NaT as the least int64.
            self._marks.append(np.int64(_NAT))

    @property
    def is_time(self) -> bool:
        units = self.attrs.get("units")
        return self._dtype.kind in "iuf" and isinstance(units, str) and "since" in units

    def _take_marks(self, key: str) -> list[Any]:
        """Remove an attribute such as `_FillValue`, and return the values that it marks.

        A double such as -999.9 means the nearest float32. The attribute is removed even if no
        stored value can equal it, as with NaN for integers, since it would look as if not yet
        applied.
        """
        given = np.ravel(self.attrs.get(key, ()))
        if self._stored.kind in "OSUT" and given.dtype.kind in "OSUT":
            self._forget(key)
            return list(given.tolist())
        if given.dtype.kind not in "iuf":
            return []
        self._forget(key)
        if self._stored.kind == "f":
            with np.errstate(all="ignore"):
                nearest, eps = given.astype(self._stored), float(np.finfo(self._stored).eps)
                return list(nearest[np.isclose(nearest, given, eps, 0, equal_nan=True)])
        return [mark for one in given for mark in self._exactly(np.ravel(one))]

    def _exactly(self, given: Array) -> list[Any]:
        """Return numbers in the variable's dtype; an empty list if that dtype would change any."""
        if self._stored.kind not in "iuf" or given.dtype.kind not in "iuf":
            return []
        with np.errstate(all="ignore"):
            for dtype in (self._stored, self._dtype):
                if np.array_equal(cast := given.astype(dtype), given, equal_nan=True):
                    return list(cast.view(self._dtype))
        return []

    def _take_limits_and_packing(self) -> None:
        """Read the valid range, `scale_factor` and `add_offset` from the attributes."""
        both, low, high = (self._exactly(np.ravel(self.attrs.get(key, ()))) for key in _LIMITS)
        self._low, self._high = both if len(both) == 2 else ([*low, None][0], [*high, None][0])
        packing = {key: np.ravel(self.attrs.get(key, ())) for key in ("scale_factor", "add_offset")}
        if all(one.size <= 1 and one.dtype.kind in "iuf" for one in packing.values()):
            self._scale, self._offset = (one[0] if one.size else None for one in packing.values())
            self._forget(*packing)
        is_recoded = (self._scale, self._offset) != (None, None) or self._dtype != self._stored
        if is_recoded and (both or low or high):
            self._restate_limits(as_range=len(both) == 2)

    def _restate_limits(self, *, as_range: bool) -> None:
        """Unpack the valid range in the attributes, which is given in stored numbers."""
        ends = [
            None if end is None else self._unpacked(np.array([end]))[0]
            for end in (self._low, self._high)
        ]
        low, high = ends[:: -1 if (self._scale or 1) < 0 else 1]
        self._forget(*_LIMITS)
        stated = {"valid_min": low, "valid_max": high}
        if as_range:
            stated = {"valid_range": np.array([low, high])}
        self.attrs |= {key: end for key, end in stated.items() if end is not None}

    def _forget(self, *keys: str) -> None:
        self.attrs = {key: value for key, value in self.attrs.items() if key not in keys}

    def missing(self, stored: Array) -> Array:
        """Return a mask of the stored values that stand for no value."""
        values = self._with_sign(stored)
        found = np.zeros(values.shape, bool)
        for mark in self._marks:
            found |= values != values if mark != mark else values == mark
        if self._low is not None:
            found |= values < self._low
        if self._high is not None:
            found |= values > self._high
        if values.dtype.kind == "f" and self._time:
            found |= np.isnan(values)
        return found

    def _with_sign(self, stored: Array) -> Array:
        """Return stored numbers in native byte order, signed or unsigned as `_Unsigned` says."""
        if self._stored.kind not in "iuf":
            return stored
        return stored.astype(self._stored, copy=False).view(self._dtype)

    def survey(self, windows: Iterable[Array]) -> None:
        """Settle `is_optional` from all stored values, so that every batch has the same type."""
        if self._marks and not (self.is_optional or self._is_surveyed):
            self.is_optional = any(self.missing(stored).any() for stored in windows)
        self._is_surveyed = True

    def survey_times(self, windows: Iterable[Array]) -> None:
        """Decode the variable as times from now on, if `datetime64[ns]` holds all its values."""
        ends, has_gaps = [self._unpacked(np.zeros(0, self._dtype))], False
        for stored in windows:
            missing = self.missing(stored) | (stored != stored)
            values = self._unpacked(_present(self._with_sign(stored), missing))
            has_gaps |= values.size < stored.size
            ends += [np.array([values.min(), values.max()])] if values.size else []
        stated = {key: one for key, one in self.attrs.items() if key in ("units", "calendar")}
        try:
            self._time = Times(stated, np.concatenate(ends))
        except (ValueError, OverflowError):
            return
        self.is_optional, self._is_surveyed = self.is_optional or has_gaps, True
        self._forget(*stated, *_LIMITS)

    def decode(self, stored: Array) -> Array:
        """Return what some stored values mean, as a masked array if the column is optional."""
        return self._decoded(stored, self._time.decode if self._time else None)

    def _decoded(self, stored: Array, as_times: Callable[[Array], Array] | None) -> Array:
        missing, values = self.missing(stored), self._with_sign(stored)
        if as_times or (self._scale, self._offset) != (None, None):
            present = self._unpacked(_present(values, missing))
            present = as_times(present) if as_times else present
            if present.size == values.size:
                values = present.reshape(values.shape)
            else:
                values = np.zeros(values.shape, present.dtype)
                values[~missing] = present
        return np.ma.MaskedArray(values, missing) if self.is_optional or missing.any() else values

    def as_in_xarray(self, stored: Array) -> Array:
        """Decode as xarray would: unwritten numbers and numbers out of range stay numbers.

        Times that are stored as floats have xarray's rounding errors.
        """
        if self._time or self._dtype.kind not in "iuf":
            return self._decoded(stored, self._time.as_in_xarray if self._time else None)
        values = self._with_sign(stored)
        return np.ma.MaskedArray(self._unpacked(values), np.isin(values, self._declared))

    def _unpacked(self, values: Array) -> Array:
        """Return numbers with `scale_factor` and `add_offset` applied."""
        given = [one for one in (self._scale, self._offset) if one is not None]
        scale, offset = 1 if self._scale is None else self._scale, self._offset or 0
        if scale == 1 and not offset and (not given or values.dtype.itemsize == 8):
            return values
        dtype = np.result_type(values, *given)
        if dtype.kind in "iu":
            # Unpack in int64, since the stored dtype would wrap around.
            if (np.abs(values * float(scale)) + abs(float(offset)) >= 2.0**63).any():
                raise ValueError("its scale_factor and add_offset give numbers beyond int64")
            return values.astype(np.int64) * int(scale) + int(offset)
        unpacked: Array = (values * scale + offset).astype(dtype, copy=False)
        return unpacked


def _present(values: Array, missing: Array) -> Array:
    """Return the values that are not missing, as a flat array."""
    return values[~missing] if missing.any() else values.reshape(-1)


class Times:
    """Turns one variable's numbers, of some unit since an epoch, into `datetime64[ns]`.

    xarray reads the units and places one number in time. It does not decode the other numbers,
    because it multiplies floats by the unit: 1700000000.25 seconds become 1700000000.249999872.
    """

    def __init__(self, attrs: Mapping[str, Any], extremes: Array) -> None:
        """`attrs` has the `units` and any `calendar`, and `extremes` the least and greatest number.

        Raises ValueError or OverflowError unless `datetime64[ns]` holds all the times.
        """
        self._attrs = dict(attrs)
        # Forbid cftime for integers beyond 2**53: for an early epoch xarray falls back on cftime
        # and hands it floats, which would round them.
        is_integer = extremes.dtype.kind in "iu"
        is_large = is_integer and ((extremes > 2**53) | (extremes < -(2**53))).any()
        self._use_cftime = False if is_large else None
        if not str(attrs.get("calendar", "standard")).lower().endswith(("standard", "gregorian")):
            raise ValueError("the calendar is not that of datetime64")
        #: A stored whole number, the time that it stands for, and the unit. The time and the unit
        #: are in nanoseconds, and every other time is computed from these three.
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
        """Return the times of some numbers that lie between the extremes."""
        # A span of over 292 years wraps around in int64, and the sum wraps back.
        nanoseconds = (numbers.astype(np.int64) - self._number) * self._unit + self._time
        if numbers.dtype.kind == "f":
            nanoseconds += _fractions(numbers, self._unit)
        times: Array = nanoseconds.view("M8[ns]")
        return times

    def as_in_xarray(self, numbers: Array) -> Array:
        """Return the times of some numbers as xarray decodes them, with its rounding errors."""
        if not numbers.size:
            return np.zeros(0, "M8[ns]")
        return _decoded(numbers, self._attrs, self._use_cftime)


def _decoded(numbers: Array, attrs: dict[str, Any], use_cftime: bool | None) -> Array:
    xarray = require("xarray", "xarray", "Decoding times")
    coder = xarray.coders.CFDatetimeCoder(use_cftime=use_cftime)
    # xarray warns of times that it leaves to cftime, but such times stay numbers here.
    with warnings.catch_warnings(action="ignore"):
        times: Array = coder.decode(xarray.Variable("time", numbers, attrs)).values
    return times


def _fractions(numbers: Array, unit: int) -> Array:
    """Return the nanoseconds in the fractional parts of floats. `unit` is in nanoseconds.

    A float that is no whole number of nanoseconds gives the roundest time that it stands for. So
    1700000000.1 seconds ends in .1, though the float is 1700000000.0999999046.
    """
    fractions = (numbers - np.trunc(numbers)).astype(np.float64)
    found: Array = np.rint(fractions * unit)
    # A fraction is whole nanoseconds only if the unit's factors of two, `unit & -unit`, cancel its
    # denominator. Multiplying by a power of two is exact, so this test has no rounding error.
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
