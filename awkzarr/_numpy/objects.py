"""Python values that `ak.from_iter` refuses or rounds: decimals, zoned times and pandas' own."""

import sys
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._nodes import hints, times
from awkzarr._numpy import layouts

KINDS = (datetime, timedelta, Decimal)


def _is_pandas(item: object, name: str) -> bool:
    return "pandas" in sys.modules and item is getattr(sys.modules["pandas"], name, KINDS)


def is_missing(item: object) -> bool:
    return _is_pandas(item, "NA") or (isinstance(item, Decimal) and item.is_nan())


def is_special(item: object) -> bool:
    if isinstance(item, datetime):
        # The nanosecond of NaT is NaN.
        return item.tzinfo is not None or getattr(item, "nanosecond", 0) != 0
    if isinstance(item, timedelta):
        # awkward takes a pandas Timedelta in seconds or milliseconds for zero.
        return hasattr(item, "nanoseconds")
    return isinstance(item, Decimal) or _is_pandas(item, "NA")


def kinds(items: Sequence[Any], usual: list[Hashable]) -> list[Hashable]:
    """The `usual` kind of each item of a column, or else the one of `KINDS` that it belongs to."""
    own = {
        one: next((k for k in KINDS if issubclass(one, k)), None) for one in set(map(type, items))
    }
    if not any(own.values()):
        return usual
    if Decimal in own.values():
        own[int] = Decimal
    found = [own[type(item)] or kind for item, kind in zip(items, usual, strict=True)]
    # As in pandas, NaT is a time among times, a duration among durations, and else missing.
    is_nat = [_is_pandas(item, "NaT") for item in items]
    others = {kind for kind, nat in zip(found, is_nat, strict=True) if not nat} - {None}
    meant = next((one for one in (datetime, timedelta) if one in others or not others), None)
    return [meant if nat else kind for kind, nat in zip(found, is_nat, strict=True)]


def layout_of(kind: Hashable, items: Sequence[Any]) -> Content:
    """For items of one of `KINDS`."""
    if kind is Decimal:
        return _decimals(list(map(Decimal, items)))
    real = [item for item in items if not _is_pandas(item, "NaT")]
    zoned = [item for item in real if getattr(item, "tzinfo", None) is not None]
    if 0 < len(zoned) < len(real):
        raise ValueError(f"a column has times with a zone, such as {zoned[0]}, and times without")
    letter, finest = ("M", "nanosecond") if kind is datetime else ("m", "nanoseconds")
    values = np.array([_in_numpy(item) for item in items], f"{letter}8[us]")
    extra = np.array([0 if _is_pandas(one, "NaT") else getattr(one, finest, 0) for one in items])
    if extra.any():
        if (finer := times.converted(values, np.dtype(f"{letter}8[ns]"))) is None:
            raise ValueError("a column has times with nanoseconds, and times too far off for those")
        values = finer + extra.astype("m8[ns]")
    parameters = {hints.TIMEZONE: _zone(zoned[0])} if zoned else None
    return ak.contents.NumpyArray(values, parameters=parameters)


def _in_numpy(item: Any) -> Any:
    if _is_pandas(item, "NaT"):
        return "NaT"
    if hasattr(item, "to_numpy"):
        return item.to_numpy()
    if isinstance(item, timedelta):
        return np.timedelta64(item)
    return np.datetime64(item.astimezone(UTC).replace(tzinfo=None) if item.tzinfo else item)


def _zone(time: datetime) -> str:
    """As Arrow names it. zoneinfo has the name in `key`, and pytz in `zone`."""
    name = getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None)
    offset = time.strftime("%z")
    return name or (f"{offset[:3]}:{offset[3:5]}" if time.utcoffset() else "UTC")


def _decimals(items: list[Decimal]) -> Content:
    """As Arrow's decimals are stored."""
    if odd := [item for item in items if not item.is_finite()]:
        raise ValueError(f"a decimal must be finite, and not {odd[0]}")
    scale = max(0, *(-int(item.as_tuple().exponent) for item in items))
    precision = max(max(0, *(item.adjusted() + 1 for item in items)) + scale, 1)
    if precision > (most := hints.DECIMAL_DIGITS[256]):
        raise ValueError(f"these decimals need {precision} digits, and a column holds {most}")
    hint = [precision, scale, 128 if precision <= hints.DECIMAL_DIGITS[128] else 256]
    texts = [format(item, f".{scale}f").encode() for item in items]
    return layouts.strings(texts, text=True, parameters={hints.DECIMAL: hint})
