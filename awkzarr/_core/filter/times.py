"""Times and durations in expressions: their constants, and exact arithmetic in any units.

NumPy brings two units to the finer one, and wraps in silence if a value does not fit. So this
module computes on ticks, the integers that count a unit, with `integers.py`.
"""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from math import lcm
from typing import Any

import numpy as np

from awkzarr._core.errors import quoted
from awkzarr._core.filter import integers
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import (
    TIMES,
    Apply,
    Constant,
    ItemWise,
    Term,
    Type,
    boolean,
    constant,
    digits_of,
    of_result,
    unsuited,
)
from awkzarr._core.layout import logical
from awkzarr._core.layout.node import DType, Kind
from awkzarr._core.layout.time_units import (
    COMMON_UNITS,
    CYCLE_DAYS,
    CYCLE_MONTHS,
    FINEST_UNITS,
    LAST_TICK,
    NAT,
    SECONDS_PER_DAY,
    in_months,
    tick_of,
)
from awkzarr._core.ranges import Array, Ints

_CLOCK = r"\d\d(:\d\d(?P<seconds>:\d\d)?)?"
_FRACTION = r"(?(seconds)([.,](?P<fraction>\d{1,18}))?)"
_ISO = re.compile(
    rf"(?P<whole>\d{{4}}(-\d\d(-\d\d([T ]{_CLOCK})?)?)?){_FRACTION}"
    r"(?P<zone>Z|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3]):?(?P<minutes>[0-5]\d))?",
    re.ASCII,
)
_OF_DAY = re.compile(rf"(?=..:)(?P<whole>{_CLOCK}){_FRACTION}", re.ASCII)
_EVER_FINER = [f"[{unit}]" for unit in ("D", *COMMON_UNITS, *FINEST_UNITS)]
_UNITLESS = np.dtype("m8")
_CLOCKS = logical.ZonedTime, logical.TimeOfDay


def _counted(dtype: DType, others: Sequence[DType]) -> DType:
    """Return the dtype to convert `dtype` to, before an operation with the `others` dtypes.

    Months differ in length, so beside other units a month or a year becomes its first day.
    """
    return np.dtype("M8[D]") if in_months(dtype) and not all(map(in_months, others)) else dtype


def check_units(a: Type, b: Type, piece: ast.expr) -> None:
    """Refuse a duration in months, in years or in no unit beside times in any other unit."""
    for one, other in (a.dtype, b.dtype), (b.dtype, a.dtype):
        if one == _UNITLESS and other.kind in "mM" and other != _UNITLESS:
            raise Refusal(f"a timedelta64 without a unit cannot meet {other}. Give it one", piece)
        if one.kind == "m" and other.kind in "mM" and in_months(one) and not in_months(other):
            raise Refusal(f"months and years differ in length, so {one} cannot meet {other}", piece)


def _duration(dtype: DType) -> DType:
    return np.dtype(dtype.str.replace("M8", "m8"))


def ticks(values: Any, dtype: DType | None = None) -> Array:
    """Return the ticks of an array of times, or of one time, with 0 for NaT.

    To count months or years in days, pass `datetime64[D]` as `dtype`.
    """
    values = np.atleast_1d(values)
    found: Ints = np.where(np.isnat(values), 0, values.view(np.int64))
    if dtype is None or dtype == values.dtype:
        return found
    months = integers.multiplied(found, int(tick_of(values.dtype)))
    cycles, rest = (
        integers.exact(one, months, CYCLE_MONTHS) for one in (np.floor_divide, np.remainder)
    )
    days = rest.astype(np.int64).view("M8[M]").astype(dtype).view(np.int64)
    return integers.exact(np.add, integers.multiplied(cycles, CYCLE_DAYS), days)


def _common(values: Sequence[Any]) -> list[Array]:
    """Return two arrays' ticks in the longest unit that counts both exactly."""
    dtypes = [one.dtype for one in values]
    dtypes = [_counted(one, dtypes) for one in dtypes]
    lengths = list(map(tick_of, dtypes))
    unit = lengths[0] / (lengths[0] / lengths[-1]).numerator
    factors = [int(one / unit) for one in lengths]
    return list(map(integers.multiplied, map(ticks, values, dtypes), factors))


def judged(test: Callable[[Any, Any], Any], a: Any, b: Any) -> Array:
    """Apply a test, such as `operator.lt`, exactly to times in two different units."""
    return np.where(np.isnat(a) | np.isnat(b), test is operator.ne, test(*_common([a, b])))


def near(values: Array, dtype: DType) -> Array:
    """Return times in another unit. One that the unit cannot count exactly becomes another time."""
    ours, theirs = _counted(values.dtype, [dtype]), _counted(dtype, [values.dtype])
    ratio = tick_of(ours) / tick_of(theirs)
    found = integers.multiplied(ticks(values, ours), ratio.numerator)
    found = integers.exact(np.floor_divide, found, ratio.denominator)
    counts: Array = np.clip(found, -LAST_TICK, LAST_TICK).astype(np.int64)
    return counts.view(theirs).astype(dtype)


def _from_ticks(found: Array, is_nat: Array, dtype: DType, *, of_day: bool = False) -> Array:
    """Return ticks as times of a dtype, or raise `OverflowError` if they are out of range."""
    found = np.where(is_nat, 0, found)
    if of_day:
        limits = 0, -int(-SECONDS_PER_DAY // tick_of(dtype)) - 1
        integers.limited(found, limits, "a time of day passes midnight")
    integers.limited(found, (-LAST_TICK, LAST_TICK), f"a result is beyond the range of {dtype}")
    return np.where(is_nat, NAT, found.astype(np.int64, copy=False)).view(dtype)


def in_unit(values: Array, dtype: DType) -> Array:
    """Return times in a unit that is at least as fine, or raise `OverflowError`."""
    own = _counted(values.dtype, [dtype])
    found = integers.multiplied(ticks(values, own), int(tick_of(own) / tick_of(dtype)))
    return _from_ticks(found, np.isnat(values), dtype)


def sums(values: Array, starts: Ints) -> Array:
    """Return the sum of each run of durations, or NaT if the run has a NaT."""
    is_nat = np.logical_or.reduceat(np.isnat(values), starts)
    return _from_ticks(integers.sums(ticks(values), starts), is_nat, values.dtype)


def is_time_for(one: Type, other: Type) -> bool:
    """Whether a constant of the type `one` stands for a time beside values of `other`."""
    if other.kind is Kind.DATETIME:
        return one.kind in (Kind.STRING, Kind.DATETIME)
    return other.kind is Kind.TIMEDELTA and (one.is_integer or one.kind is Kind.TIMEDELTA)


def _parsed(time: Constant) -> tuple[Fraction, Type]:
    """Return the seconds since 1970 that an ISO string spells, and the type of that time.

    The seconds are in UTC if the string has a zone.
    """
    text, kind = time.value.decode(errors="replace"), Type(0, Kind.DATETIME)
    try:
        if found := _OF_DAY.fullmatch(text):
            whole, kind = (
                f"1970-01-01T{found['whole']}",
                kind._replace(meanings=(logical.TimeOfDay(),)),
            )
        elif found := _ISO.fullmatch(text):
            whole = found["whole"]
        else:
            raise ValueError
        seconds = int(np.datetime64(whole, "s").astype(np.int64))
    except ValueError:
        examples = '"2024-03-01", "2024-03-01T12:30:00Z" or "12:30"'
        raise Refusal(
            f"{quoted(text[:100])} is no ISO time, such as {examples}", time.piece
        ) from None
    if found.groupdict().get("zone"):
        kind = kind._replace(meanings=(logical.ZonedTime("UTC"),))
        if found["sign"]:
            minutes = 60 * int(found["hours"]) + int(found["minutes"])
            seconds -= int(f"{found['sign']}60") * minutes
    return seconds + Fraction(f"0.{found['fraction'] or 0}"), kind


def _zone_for(given: Type, other: Type, piece: ast.expr) -> logical.ZonedTime | None:
    """Return the zone in which to read constants without one: the zone of the `other` times.

    Returns None if the constants need no zone, and raises `Refusal` if the types do not compare.
    """
    zone = None if given.meaning(logical.ZonedTime) else other.meaning(logical.ZonedTime)
    if zone and given.may_be_utc:
        raise Refusal(
            f"a datetime64 has no zone, and could be in UTC, as reads give it, or in "
            f'{quoted(zone.zone)}. Give it a zone, as with pd.Timestamp(value, tz="UTC") or '
            "pd.to_datetime(values, utc=True)",
            piece,
        )
    given = given._replace(meanings=(*given.meanings, zone)) if zone else given
    of_result("<", [given, other], piece)
    return zone


def _offsets(zone: logical.ZonedTime, seconds: Array, piece: ast.expr) -> Ints:
    """Return how many seconds a zone is ahead of UTC at some readings of its clocks."""
    with refusing(piece):
        # The clip is at a hundred billion years, where no zone's rules mean anything.
        return zone.offsets_at(np.clip(seconds.astype(object), -(2**62), 2**62).astype(np.int64))


def _seconds(time: Constant, other: Type) -> Fraction:
    """Return a constant, which is not NaT, in seconds: since 1970 in UTC, if it is a time.

    If both the constant and `other` count months, the result is in months.
    """
    if time.type.kind is Kind.STRING:
        seconds, given = _parsed(time)
    else:
        check_units(time.type, other, time.piece)
        dtype, given = _counted(time.type.dtype, [other.dtype]), time.type
        seconds = int(ticks(time.value, dtype)[0]) * tick_of(dtype)
    if given.kind is other.kind and (zone := _zone_for(given, other, time.piece)):
        seconds -= int(_offsets(zone, np.array([seconds // 1], object), time.piece)[0])
    return seconds


def _is_nat(time: Constant) -> bool:
    return time.type.kind in TIMES and bool(np.isnat(time.value))


def exact_ticks(time: Constant, other: Type) -> Fraction | None:
    """Return a constant as an exact number of ticks of another type's unit, or None for NaT.

    If that unit is months, a time within a month counts as the middle of the month.
    """
    if time.type.is_integer or _is_nat(time):
        return Fraction(time.value) if time.type.is_integer else None
    seconds = _seconds(time, other)
    if not in_months(other.dtype) or (time.type.kind in TIMES and in_months(time.type.dtype)):
        return seconds / tick_of(other.dtype)
    start = np.datetime64(seconds // SECONDS_PER_DAY, "D").astype(other.dtype)
    is_start = seconds == int(ticks(start, np.dtype("M8[D]"))[0]) * SECONDS_PER_DAY
    return int(ticks(start)[0]) + Fraction(not is_start, 2)


def as_ticks_of(values: Array, given: Type, other: Type, piece: ast.expr) -> Array:
    """Return many times as ticks of another type's unit, leaving out those between two ticks."""
    check_units(given, other, piece)
    values = values[~np.isnat(values)]
    ours, theirs = _counted(given.dtype, [other.dtype]), _counted(other.dtype, [given.dtype])
    # In this unit, a second and a tick of each dtype are all whole numbers.
    per_second = lcm(tick_of(ours).denominator, tick_of(theirs).denominator)
    found = integers.multiplied(ticks(values, ours), int(tick_of(ours) * per_second))
    if zone := _zone_for(given, other, piece):
        offsets = _offsets(zone, integers.exact(np.floor_divide, found, per_second), piece)
        found = integers.exact(np.subtract, found, integers.multiplied(offsets, per_second))
    found = integers.divided(found, int(tick_of(theirs) * per_second))
    if theirs == other.dtype:
        return found
    days = found[(found >= -LAST_TICK) & (found <= LAST_TICK)].astype(np.int64).view(theirs)
    months = days.astype(other.dtype)
    return ticks(months[months.astype(theirs) == days])


def converted_for(time: Constant, other: Type) -> Constant:
    """Convert a constant to the zone of the times that it meets, and to their unit if it fits."""
    kind = Kind.DATETIME if time.type.kind is Kind.STRING else time.type.kind
    meant = other if kind is other.kind else time.type
    clocks = (one for one in meant.meanings if isinstance(one, _CLOCKS))
    found, letter = Type(0, kind, meanings=tuple(clocks)), "M" if kind is Kind.DATETIME else "m"
    if _is_nat(time):
        dtype = np.dtype(letter + other.dtype.str[2:])
        return Constant(found._replace(dtype=dtype), time.piece, (), np.array(NAT).view(dtype)[()])
    if time.type.kind in TIMES and in_months(_counted(time.type.dtype, [other.dtype])):
        return time
    seconds = _seconds(time, other)
    own = [] if in_months(other.dtype) else [other.dtype.str[3:]]
    for dtype in (np.dtype(f"{letter}8{unit}") for unit in (*own, *_EVER_FINER)):
        count = seconds / tick_of(dtype)
        if count.denominator == 1 and abs(count) <= LAST_TICK:
            value = np.array(int(count)).view(dtype)[()]
            return Constant(found._replace(dtype=dtype), time.piece, (), value)
    raise Refusal("no unit of time is both fine and wide enough for this", time.piece)


def _letter(items: Type) -> str:
    """Return the letter that stands for an operand in `ItemWise.on_times`."""
    if items.kind is Kind.NUMBER:
        return "i" if items.is_integer else "c" if items.dtype.kind == "c" else "f"
    return items.dtype.kind


def _scaling(name: str, factor: Term) -> tuple[Term, int]:
    """Return the numerator and the denominator of a duration's constant factor or divisor."""
    digits = None
    if isinstance(factor, Constant):
        digits = digits_of(factor, even_if_computed=True)
    if digits is None:
        raise Refusal(
            f"{name} on a duration and {factor.type._replace(depth=0)} would round. First divide "
            "the duration by another, which gives a float",
            factor.piece,
        )
    numerator, denominator = digits.as_integer_ratio()
    return constant(numerator, factor.piece), denominator


def _quotients(a: Array, b: Any) -> Array:
    if integers.exact(np.remainder, a, b).any():
        raise ValueError("a duration is no whole number of its unit. To round down, write //")
    return integers.exact(np.floor_divide, a, b)


def arithmetic(operation: ItemWise, operands: Sequence[Term], piece: ast.expr) -> Apply:
    """Return the term for an operation that has a time or a duration among its operands."""
    name, operands = operation.name, list(operands)
    for i, (one, other) in enumerate(zip(operands, operands[::-1], strict=True)):
        if isinstance(one, Constant) and other.type.kind in TIMES and len(operands) > 1:
            is_text = one.type.kind is Kind.STRING and other.type.kind is Kind.DATETIME
            is_time = one.type.kind in TIMES and not isinstance(other, Constant)
            operands[i] = converted_for(one, other.type) if is_text or is_time else one
    types = [one.type for one in operands]
    letters = "".join(map(_letter, types))
    if not (letter := operation.on_times.get(letters)):
        raise unsuited(name, types, piece)
    check_units(types[0], types[-1], piece)
    kept = of_result(
        "<" if (name, letters) == ("-", "MM") else name, types, piece, picks=operation.picks
    )
    depth, denominator = max(one.depth for one in types), 1
    if letter == "b":
        return Apply(boolean(depth), piece, tuple(operands), name, operation.on_floats)
    if "f" in letters:
        at = letters.index("f")
        operands[at], denominator = _scaling(name, operands[at])
    dtypes = [one.dtype for one in types if one.kind in TIMES]
    counted = {one: _counted(one, dtypes) for one in dtypes}
    try:
        unit = reduce(np.promote_types, map(_duration, counted.values()))
    except OverflowError:
        raise unsuited(name, types, piece) from None
    dtype = {"i": integers.INT64, "f": np.dtype(float)}.get(letter) or np.dtype(
        letter + unit.str[2:]
    )
    found = Type.of(depth, dtype)._replace(meanings=kept if letter in "mM" else ())

    def function(*values: Any) -> Array:
        is_nat, counts = np.zeros(1, bool), list(values)
        for i, one in enumerate(values):
            if letters[i] in "mM":
                is_nat, own = is_nat | np.isnat(one), counted[one.dtype]
                counts[i] = integers.multiplied(ticks(one, own), int(tick_of(own) / tick_of(unit)))
        if letter == "f":
            return np.where(is_nat, np.nan, np.divide(*(one.astype(float) for one in counts)))
        if letter == "i" and is_nat.any():
            raise ValueError("no integer stands for NaT. Guard it with `not isnan(...)`")
        if name in ("/", "//", "%") and is_nat.any():
            counts = [np.where(is_nat, 0, counts[0]), np.where(is_nat, 1, np.array(counts[1]))]
        if name == "/":
            result = _quotients(integers.multiplied(counts[0], denominator), counts[1])
        else:
            assert operation.on_integers
            result = integers.exact(operation.on_integers, *counts)
            result = result if denominator == 1 else _quotients(result, denominator)
        if letter == "i":
            return integers.limited(result, (NAT, LAST_TICK)).astype(np.int64)
        return _from_ticks(result, is_nat, dtype, of_day=bool(found.meaning(logical.TimeOfDay)))

    return Apply(found, piece, tuple(operands), name, function)
