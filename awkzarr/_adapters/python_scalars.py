"""From Python's scalars to layouts: numbers, text, decimals and times. None of them is rounded.

Each function in the table `BY_CLASS` takes the values of one column, none of which is missing, and
the set of their classes. It raises `Unstorable` if no one type holds them all.
"""

import decimal
import operator
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import repeat
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._core.errors import printable
from awkzarr._core.layout import builders, logical
from awkzarr._core.layout.builders import lengths
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.logical.extensions import UUID
from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Array

_INTEGERS = (int, np.integer)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
# The repr of a zone from dateutil, which has the zone's name in no public attribute.
_ZONE_FILE = re.compile(r"tzfile\('(?:.*zoneinfo/)?(\w[\w/+-]*)'\)")


class Unstorable(ValueError):
    """No type holds all of a column's values. The message, "has ...", follows the column's name."""


def booleans(items: Sequence[Any], _: set[type]) -> Content:
    return ak.contents.NumpyArray(np.fromiter(items, bool, len(items)))


def numbers(items: Sequence[Any], classes: set[type]) -> Content:
    """Convert numbers to their common dtype. NumPy's keep their width, and Python's are 64-bit."""
    dtypes = set(map(_dtype_of, classes))
    dtype = np.result_type(*dtypes)
    kinds = {one.kind for one in dtypes}
    if kinds <= {"i", "u"}:
        return ak.contents.NumpyArray(_integers(items, dtype, classes))
    try:
        values = np.fromiter(items, dtype, len(items))
        may_round = bool(kinds & {"i", "u"} and (abs(values.real) >= np.float64(2**53)).any())
    except OverflowError:
        values, may_round = np.empty(0, dtype), True
    if may_round and (integer := rounded_integer(items)) is not None:
        raise Unstorable(
            f"has floats beside the integer {_shown(integer)}, which a float cannot hold. Make "
            "the numbers all integers, all floats or all decimal.Decimal"
        )
    return ak.contents.NumpyArray(values)


def rounded_integer(items: Sequence[Any]) -> int | None:
    """Return the first integer among some numbers that a float64 would round, or None."""
    integers = (int(item) for item in items if isinstance(item, _INTEGERS))
    return next((n for n in integers if n.bit_length() > 1023 or float(n) != n), None)


def _dtype_of(kind: type) -> DType:
    if issubclass(kind, np.generic):
        return np.dtype(kind)
    return np.dtype("i8" if issubclass(kind, int) else "f8" if issubclass(kind, float) else "c16")


def _integers(items: Sequence[Any], promoted: DType, classes: set[type]) -> Array:
    # NumPy promotes uint64 and a signed integer to a float.
    dtype = np.dtype(np.int64) if promoted.kind == "f" else promoted
    items = items if len(classes) == 1 else list(map(int, items))
    try:
        return np.fromiter(items, dtype, len(items))
    except OverflowError:
        return np.fromiter(items, integer_dtype(min(items), max(items)), len(items))


def integer_dtype(low: int, high: int) -> DType:
    """Return int64 if it holds a range of integers, or else uint64, or raise `Unstorable`."""
    if low < -(2**63) or high >= 2**64:
        raise Unstorable(
            f"has {_shown(high if high >= 2**64 else low)}, which is too large for a 64-bit "
            "integer. Use decimal.Decimal, text or floats"
        )
    if low < 0 and high >= 2**63:
        raise Unstorable(
            f"has both {low} and {high}, and no type of integer holds both. Use decimal.Decimal"
        )
    return np.dtype(np.int64 if high < 2**63 else np.uint64)


def _shown(integer: int) -> str:
    """Return an integer as text for a message. `str` refuses very long integers."""
    return str(integer) if integer.bit_length() < 256 else f"{decimal.Decimal(integer):.3e}"


def strings(items: Sequence[str], _: set[type]) -> Content:
    try:
        text = "".join(items)
        if not text.isascii():
            return builders.strings(list(map(str.encode, items)), text=True)
    except UnicodeEncodeError as error:
        raise Unstorable(
            f"has the text {error.object[:80]!a}, which is not valid Unicode. Store it as bytes"
        ) from None
    return builders.cut_strings(bytearray(text, "ascii"), lengths(items), text=True)


def bytestrings(items: Sequence[Any], classes: set[type]) -> Content:
    return builders.strings(items if classes == {bytes} else list(map(bytes, items)), text=False)


def uuids(items: Sequence[Any], _: set[type]) -> Content:
    data = np.frombuffer(bytearray().join(item.bytes for item in items), np.uint8)
    raw = ak.contents.NumpyArray(data, parameters={"__array__": "byte"})
    parameters = {"__array__": "bytestring"} | logical.Extension(UUID, "").parameters()
    return ak.contents.RegularArray(raw, 16, parameters=parameters)


def decimals(items: Sequence[Any], _: set[type]) -> Content:
    """Convert decimals, and any integers among them, to the narrowest decimal type for all."""
    exact = [
        one if isinstance(one, decimal.Decimal) else decimal.Decimal(int(one)) for one in items
    ]
    if not all(map(decimal.Decimal.is_finite, exact)):
        raise Unstorable(
            "has an infinite decimal, and a decimal must be finite. Use None or floats"
        )
    try:
        kind = logical.Decimal.holding(exact)
    except logical.Incompatible as why:
        raise Unstorable(f"has too many digits. {why} Round the decimals, or use text") from None
    texts: list[Any] = list(map(kind.text_of, exact))
    return builders.strings(texts, text=True, parameters=kind.parameters())


def dates(items: Sequence[date], _: set[type]) -> Content:
    days = np.fromiter(map(date.toordinal, items), np.int64, len(items)) - _EPOCH.toordinal()
    return ak.contents.NumpyArray(days.view("M8[D]"))


def times_of_day(items: Sequence[time], _: set[type]) -> Content:
    if zoned := next((item for item in items if item.tzinfo is not None), None):
        raise Unstorable(
            f"has the time of day {zoned} with a zone, which needs a date. Use datetime.combine, "
            "or take the zone off with replace(tzinfo=None)"
        )
    instants = list(map(datetime.combine, repeat(_EPOCH), items))
    values = _times(instants, {datetime}, "M", _EPOCH)
    return ak.contents.NumpyArray(values, parameters=logical.TimeOfDay().parameters())


def instants(items: Sequence[Any], classes: set[type]) -> Content:
    """Convert datetimes. The column takes the zone of the first one that is not NaT."""
    zoned = [item for item in items if getattr(item, "tzinfo", None) is not None]
    if not zoned:
        return ak.contents.NumpyArray(_times(items, classes, "M", _EPOCH))
    if len(zoned) < len(items) and len(zoned) < sum(item == item for item in items):
        raise Unstorable(
            f"has times with a zone, such as {zoned[0]}, and times without. Give them all a zone"
        )
    values = _times(items, classes, "M", _EPOCH.replace(tzinfo=UTC))
    kind = zoned_time(zoned[0].tzinfo)
    return ak.contents.NumpyArray(values, parameters=kind.parameters())


def durations(items: Sequence[Any], classes: set[type]) -> Content:
    return ak.contents.NumpyArray(_times(items, classes, "m", timedelta()))


def zoned_time(zone: tzinfo) -> logical.ZonedTime:
    """Return the logical type for a zone: by its name, or else its fixed offset, or else UTC."""
    # zoneinfo has the name in `key`, and pytz in `zone`.
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return logical.ZonedTime(name)
    if file := _ZONE_FILE.fullmatch(repr(zone)):
        return logical.ZonedTime(file[1])
    fixed = None
    # A user's own subclass of tzinfo may fail when it is given None for the time.
    with suppress(AttributeError, TypeError):
        fixed = zone.utcoffset(None)
    minutes, rest = divmod(fixed or timedelta(), timedelta(minutes=1))
    offset = "{}{:02}:{:02}".format("-" if minutes < 0 else "+", *divmod(abs(minutes), 60))
    return logical.ZonedTime(offset if minutes and not rest else "UTC")


def _times(items: Sequence[Any], classes: set[type], letter: str, zero: Any) -> Array:
    """Return times (`letter` "M") or durations ("m") since `zero`, in their finest unit."""
    if classes <= {datetime, timedelta}:
        counts = map(
            operator.floordiv, map(operator.sub, items, repeat(zero)), repeat(_MICROSECOND)
        )
        return _microseconds(list(counts)).view(f"{letter}8[us]")
    scalars = [_in_numpy(item, letter, zero) for item in items]
    groups: dict[DType, list[int]] = {}
    for at, scalar in enumerate(scalars):
        if scalar is not None:
            groups.setdefault(scalar.dtype, []).append(at)
    # pandas' times get microseconds, as Python's do, unless they have nanoseconds.
    has_clock = any(issubclass(cls, datetime | timedelta) for cls in classes)
    units = [*groups, np.dtype(f"{letter}8[us]")] if has_clock or not groups else [*groups]
    try:
        values = np.full(len(items), "NaT", np.result_type(*units))
        for dtype, places in groups.items():
            some = np.array([scalars[at] for at in places], dtype)
            values[places] = cast(some, values.dtype, rounding=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise Unstorable(
            f"has times in a fine unit, and times too far off for that unit "
            f"({printable(str(error))}). Round the fine times"
        ) from None
    return values


def _microseconds(counts: list[int]) -> Array:
    # -2**63 is refused too, since NumPy reads it as NaT.
    if max(max(counts), -min(counts)) >= 2**63:
        raise Unstorable("has a duration of over 292,000 years. Use np.timedelta64 in seconds")
    return np.array(counts, np.int64)


def _in_numpy(item: Any, letter: str, zero: Any) -> Any:
    """Return a time or a duration as a NumPy scalar, or None for a NaT that has no unit."""
    if isinstance(item, np.datetime64 | np.timedelta64):
        has_unit = np.datetime_data(item.dtype)[0] != "generic"
        return item if has_unit or item == item else None
    if hasattr(item, "to_numpy"):
        if item != item:
            return None
        scalar = item.to_numpy()
        if np.datetime_data(scalar.dtype)[0] != "ns" or int(scalar.view("i8")) % 1000:
            return scalar
        return np.int64(int(scalar.view("i8")) // 1000).view(f"{letter}8[us]")
    if not isinstance(item, datetime | timedelta):
        return np.datetime64(item, "D")
    return _microseconds([(item - zero) // _MICROSECOND]).view(f"{letter}8[us]")[0]


#: The table from Python's classes to logical types: the function that converts each class. The
#: first match holds, since a bool is an int, a datetime a date, and NumPy's duration a number.
BY_CLASS: list[tuple[tuple[type, ...], Callable[[Sequence[Any], set[type]], Content]]] = [
    ((bool, np.bool_), booleans),
    ((timedelta, np.timedelta64), durations),
    ((int, float, complex, np.number), numbers),
    ((str,), strings),
    ((bytes, bytearray, memoryview), bytestrings),
    ((datetime, np.datetime64), instants),
    ((date,), dates),
    ((time,), times_of_day),
    ((decimal.Decimal,), decimals),
    ((uuid.UUID,), uuids),
]
