"""Arithmetic that never wraps, on integers and on decimals, which are held as scaled integers.

An operation runs in a dtype that holds its operands and its result. Their spans, the least and
greatest possible values, tell which dtype does: first the spans of their types, which cost nothing,
and else those of the values at hand. Python's integers are the last resort.
"""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from awkzarr._core.filter.terms import Span, Type
from awkzarr._core.layout import logical
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.logical.decimals import MOST_DIGITS
from awkzarr._core.layout.node import DType, Kind
from awkzarr._core.ranges import Array, Ints

INT64, UINT64, OBJECT = np.dtype(np.int64), np.dtype(np.uint64), np.dtype(object)
#: From the least int64 to the greatest uint64.
SIXTY_FOUR_BITS: Span = (-(2**63), 2**64 - 1)
PAST_64_BITS = "a result does not fit in 64 bits. To compute in floats, multiply an operand by 1.0"

_DECIMAL_LIMITS = 1 - 10**MOST_DIGITS, 10**MOST_DIGITS - 1

#: An array of integers, or one integer.
Whole = Array | int


def within(span: Span, limits: Span) -> bool:
    return limits[0] <= span[0] and span[1] <= limits[1]


def clipped(span: Span) -> Span:
    """Cut a span down to 64 bits. A result beyond those is refused anyway."""
    low, high = (min(max(end, SIXTY_FOUR_BITS[0]), SIXTY_FOUR_BITS[1]) for end in span)
    return low, high


def span_of(values: Whole) -> Span:
    if isinstance(values, int):
        return values, values
    return (int(values.min()), int(values.max())) if values.size else (0, 0)


def holding(spans: Sequence[Span], preferred: Sequence[DType] = ()) -> DType:
    """Return the first dtype that holds some spans: a preferred one, int64, uint64 or object."""
    for dtype in (*preferred, INT64, UINT64):
        if all(within(span, exact_integers(dtype)) for span in spans):
            return dtype
    return OBJECT


def narrowed(values: Array) -> Array:
    """Return integers as int64 if that holds them, else as uint64, and else as objects."""
    return values if values.dtype == INT64 else values.astype(holding([span_of(values)]))


def joined(many: Sequence[Array]) -> Array:
    """Concatenate arrays of integers in a dtype that holds them all."""
    dtype = holding(list(map(span_of, many)))
    return np.concatenate([np.zeros(0, dtype), *(one.astype(dtype, copy=False) for one in many)])


def result_span(ufunc: np.ufunc, spans: Sequence[Span]) -> Span:
    """Return a span with every result of an operation on operands that lie within `spans`.

    For a power, the span may leave out results that are past 64 bits.
    """
    a, b = spans[0], spans[-1]
    ends: Sequence[int]
    match ufunc:
        case np.add:
            ends = a[0] + b[0], a[1] + b[1]
        case np.subtract:
            ends = a[0] - b[1], a[1] - b[0]
        case np.multiply:
            ends = [x * y for x in a for y in b]
        case np.floor_divide:
            ends = [x // y for x in a for y in (*b, -1, 1) if y and b[0] <= y <= b[1]] or [0]
        case np.remainder:
            ends = min(b[0] + 1, 0), max(b[1] - 1, 0)
        case np.power:
            # Cap the exponent at 65, where any base but -1, 0 and 1 is already past 64 bits.
            most = max(-a[0], a[1], 1) ** min(max(b[1], 0), 65)
            ends = -most if a[0] < 0 else 0, most
        case np.bitwise_and if a[0] >= 0 or b[0] >= 0:
            ends = 0, min(high for low, high in spans if low >= 0)
        case np.bitwise_and | np.bitwise_or:
            size = 1 << max((~end if end < 0 else end).bit_length() for end in (*a, *b))
            ends = -size if min(a[0], b[0]) < 0 else 0, size - 1
        case np.invert:
            ends = ~a[0], ~a[1]
        case np.absolute:
            ends = max(a[0], -a[1], 0), max(-a[0], a[1])
        case np.minimum:
            ends = min(a[0], b[0]), min(a[1], b[1])
        case np.maximum:
            ends = max(a[0], b[0]), max(a[1], b[1])
        case np.negative:
            ends = -a[0], -a[1]
        case np.positive:
            ends = a
        case _:
            raise NotImplementedError(ufunc)
    return min(ends), max(ends)


def result_type(depth: int, span: Span, dtypes: Sequence[DType]) -> Type:
    """Return the type of integers within a span, in the operands' `dtypes` if those hold them."""
    span, own = clipped(span), np.result_type(*dtypes)
    dtype = holding([span], [own] if own.kind in "iu" else [])
    if dtype == OBJECT or (dtype == UINT64 and all(one.kind == "i" for one in dtypes)):
        # A negative lower end makes `Type.is_wide` true, so that the result becomes uint64 only if
        # its values need that.
        dtype, span = INT64, (min(span[0], -1), span[1])
    return Type(depth, Kind.NUMBER, dtype, limits=span)


def in_dtype(ufunc: np.ufunc, dtype: DType, *operands: Whole) -> Array:
    """Compute in a dtype that is known to hold the operands and the results."""
    if ufunc in (np.floor_divide, np.remainder) and not np.all(operands[1] != 0):
        raise ZeroDivisionError("a divisor is 0. Guard it, as in `n != 0 and x // n > 1`")
    if ufunc is np.power and np.any(operands[1] < 0):
        raise ValueError("an integer has a negative exponent. Write a float, as in `x ** -1.0`")
    arrays = [np.array([one], dtype) if isinstance(one, int) else one for one in operands]
    result: Array = ufunc(*arrays, dtype=dtype, casting="unsafe")
    return result


def exact(ufunc: np.ufunc, *operands: Whole) -> Array:
    """Compute exactly, in whichever dtype the values need. A huge power raises OverflowError."""
    spans = list(map(span_of, operands))
    dtype = holding([*spans, result_span(ufunc, spans)])
    if ufunc is np.power and dtype == OBJECT:
        base, exponent = operands
        if np.any(((base > 1) | (base < -1)) & (exponent > 64)):
            raise OverflowError(PAST_64_BITS)
    result = in_dtype(ufunc, dtype, *operands)
    return narrowed(result) if dtype == OBJECT else result


def limited(values: Array, limits: Span = SIXTY_FOUR_BITS, problem: str = PAST_64_BITS) -> Array:
    """Return the values unchanged, or raise `OverflowError` if any is outside the limits."""
    may_exceed = values.dtype == OBJECT or not within(exact_integers(values.dtype), limits)
    if may_exceed and len(values) and not within(span_of(values), limits):
        raise OverflowError(problem)
    return values


def multiplied(values: Any, factor: int) -> Any:
    """Return an array of integers, or one integer, times a positive factor."""
    if factor == 1:
        return values
    return values * factor if isinstance(values, int) else exact(np.multiply, values, factor)


def divided(values: Array, divisor: int) -> Array:
    """Divide by a positive integer, and leave out the values that would leave a remainder."""
    return (
        values
        if divisor == 1
        else exact(np.floor_divide, values[exact(np.remainder, values, divisor) == 0], divisor)
    )


def ratios(a: Whole, b: Whole) -> Array:
    """Return `a / b` as floats, rounded only once. A divisor of 0 gives an infinity or NaN."""
    if all(within(span_of(one), (-(2**53), 2**53)) for one in (a, b)):
        return np.atleast_1d(np.asarray(a, np.float64) / np.asarray(b, np.float64))
    a, b = (np.array(one, object, ndmin=1) for one in (a, b))
    quotients = (a / np.where(b == 0, 1, b)).astype(np.float64)
    return np.where(b == 0, quotients / 0, quotients)


def sums(values: Array, starts: Ints) -> Array:
    """Return the exact sum of each run of values. Runs begin at `starts`, and none is empty."""
    longest = int(np.diff(starts, append=len(values)).max(initial=0))
    low, high = exact_integers(values.dtype) if values.itemsize < 8 else span_of(values)
    dtype = holding([(low * longest, high * longest), (low, high)])
    result: Array = np.add.reduceat(values.astype(dtype, copy=False), starts)
    return narrowed(result) if dtype == OBJECT else result


def scale_of(items: Type) -> int:
    """Return the number of digits after the point, which is 0 for integers."""
    return kind.scale if (kind := items.meaning(logical.Decimal)) else 0


def scaled(number: Decimal, scale: int) -> Fraction:
    """Return `number * 10**scale`, exactly."""
    return Fraction(number) * Fraction(10) ** scale


def limited_decimals(values: Array) -> Array:
    return limited(values, _DECIMAL_LIMITS, f"a result has more than {MOST_DIGITS} digits")


def floats(values: Whole, scale: int, divisors: Whole = 1) -> Array:
    """Return the float64 that is nearest to each `value / 10**scale / divisor`."""
    divisors = multiplied(divisors, 10 ** max(scale, 0))
    return ratios(multiplied(values, 10 ** max(-scale, 0)), divisors)


def decimal_type(items: Type) -> logical.Decimal:
    """Return the logical type of decimals, or for integers a decimal type that holds them."""
    if kind := items.meaning(logical.Decimal):
        return kind
    low, high = items.span
    return logical.Decimal.with_digits(len(str(max(-low, high))), 0, least_bits=32)
