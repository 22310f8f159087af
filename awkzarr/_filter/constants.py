"""Constants: arithmetic on them, and their exact comparison with columns of any dtype."""

import ast
import re
from collections.abc import Sequence
from fractions import Fraction
from math import floor
from typing import Any

import numpy as np

from awkzarr._errors import quoted
from awkzarr._filter.parsing import Refusal
from awkzarr._filter.terms import NUMERIC, TEXT, Constant, Type
from awkzarr._nodes.base import DType, Kind
from awkzarr._ranges import Array

MAX_INTEGER_BITS = 1000
_ISO = re.compile(
    r"(?P<whole>\d{4}(-\d\d(-\d\d([T ]\d\d(:\d\d(?P<seconds>:\d\d)?)?)?)?)?)"
    r"(?(seconds)([.,](?P<fraction>\d{1,18}))?)"
    r"(Z|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3]):?(?P<minutes>[0-5]\d))?",
    re.ASCII,
)
_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1} | {
    f"{prefix}s": Fraction(1, 1000**n) for n, prefix in enumerate("munpfa", 1)
}
# The least int64 is NaT.
_LAST_TICK = 2**63 - 1


def constant(value: object, piece: ast.expr) -> Constant:
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise Refusal("this number is too large", piece)
    if isinstance(value, bool | int | float | complex):
        return Constant(Type.of(0, np.dtype(type(value))), piece, (), value)
    if isinstance(value, str):
        try:
            return Constant(Type(0, Kind.STRING), piece, (), value.encode(errors="surrogateescape"))
        except UnicodeError:
            raise Refusal("this string is not valid Unicode", piece) from None
    if isinstance(value, bytes):
        return Constant(Type(0, Kind.BYTESTRING), piece, (), value)
    if value is None:
        return Constant(Type(0, Kind.UNKNOWN), piece, (), None)
    raise Refusal("a filter cannot have this", piece)


def _ticks(time: Constant, dtype: DType) -> tuple[int, bool]:
    """The last tick of a dtype that is not after a constant, and whether it is that very time."""
    if dtype.kind == "m":
        return int(time.value), True
    text = time.value.decode(errors="replace")
    try:
        if not (found := _ISO.fullmatch(text)):
            raise ValueError
        seconds = int(np.datetime64(found["whole"], "s").astype(np.int64))
    except ValueError:
        problem = (
            f'{quoted(text[:100])} is no ISO time, such as "2024-03-01" or "2024-03-01T12:30:00Z"'
        )
        raise Refusal(problem, time.piece) from None
    if found["sign"]:
        seconds -= int(f"{found['sign']}60") * (60 * int(found["hours"]) + int(found["minutes"]))
    exact = seconds + Fraction(f"0.{found['fraction'] or 0}")
    unit, step = np.datetime_data(dtype)
    if unit in _SECONDS:
        ticks = exact / (_SECONDS[unit] * step)
        return floor(ticks), ticks.denominator == 1
    # Years and months differ in length.
    start = np.datetime64(seconds, "s").astype(dtype)
    return int(start.astype(np.int64)), exact == int(start.astype("M8[s]").astype(np.int64))


def is_time_for(one: Constant, column: Type) -> bool:
    """Whether a constant stands for a time when it is compared with a column."""
    if column.kind is Kind.DATETIME:
        return one.type.kind is Kind.STRING
    return column.kind is Kind.TIMEDELTA and type(one.value) is int


def in_own_unit(name: str, time: Constant, dtype: DType) -> tuple[str, Constant]:
    """For `column <name> time`: a comparison with the same result and a time of the column's dtype.

    NumPy would convert both to the finer unit, which silently overflows for years such as 9999.
    """
    tick, exact = _ticks(time, dtype)
    if tick < -_LAST_TICK:
        tick, exact, name = -_LAST_TICK, False, {"<=": "<", ">": ">="}.get(name, name)
    elif tick > _LAST_TICK or not exact:
        tick, exact, name = min(tick, _LAST_TICK), False, {"<": "<=", ">=": ">"}.get(name, name)
    if not exact and name in ("==", "!="):
        # Nothing equals NaT.
        tick = -_LAST_TICK - 1
    return name, Constant(Type.of(0, dtype), time.piece, (), np.array(tick).view(dtype)[()])


def comparable(a: Type, b: Type) -> bool:
    if a.kind in NUMERIC and b.kind in NUMERIC:
        return True
    return a.kind is b.kind and a.kind in (*TEXT, Kind.DATETIME, Kind.TIMEDELTA)


def lookup_groups(constants: Sequence[Constant], column: Type) -> tuple[Array, ...]:
    """`IsIn.groups`: a lookup in them finds just what `==` with each constant would."""
    values: list[Any] = []
    for one in constants:
        if is_time_for(one, column):
            values.append(in_own_unit("==", one, column.dtype)[1].value)
        elif comparable(one.type, column):
            values.append(one.value)
        else:
            raise Refusal(f"cannot compare {column._replace(depth=0)} with {one.type}", one.piece)
    dtype = np.dtype(np.int64) if column.kind is Kind.BOOLEAN else column.dtype
    groups: dict[DType, list[Any]] = {}
    if column.kind in NUMERIC:
        # A Python number takes the column's dtype, unless it is of a wider kind.
        dtypes = {kind: np.result_type(dtype, kind(0)) for kind in set(map(type, values))}
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        least, most = (int(limits.min), int(limits.max)) if limits else (0, 0)
        for value in values:
            if not (limits and isinstance(value, int)) or least <= value <= most:
                groups.setdefault(dtypes[type(value)], []).append(value)
    else:
        groups[dtype] = values
    with np.errstate(over="ignore"):
        arrays = [np.array(some, dtype) for dtype, some in groups.items()]
    return tuple(np.sort(some) for array in arrays if len(some := array[array == array]))
