"""Arithmetic on arrays of integers that never wraps.

An operation runs in a dtype that holds its operands and its result. Their spans tell which dtype
does: first the spans of their types, which cost nothing; else those of the values at hand. Python's
integers are the last resort.
"""

import ast
import decimal
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import Apply, Constant, Span, Term, Type
from awkzarr._core.layout import logical
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.logical.decimals import MOST_DIGITS
from awkzarr._core.layout.node import DType, Kind
from awkzarr._core.ranges import Array, Ints

INT64, UINT64, OBJECT = np.dtype(np.int64), np.dtype(np.uint64), np.dtype(object)
#: What int64 or uint64 holds.
SIXTY_FOUR_BITS: Span = (-(2**63), 2**64 - 1)
PAST_64_BITS = "a result does not fit in 64 bits. To compute in floats, multiply an operand by 1.0"

NEGATIVE, POSITIVE = "a minus sign", "a plus sign"
UFUNCS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": np.power,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "~": np.invert,
    NEGATIVE: np.negative,
    POSITIVE: np.positive,
    "abs": np.absolute,
    "min": np.minimum,
    "max": np.maximum,
}
#: An array of integers, or one integer.
Whole = Array | int


def within(span: Span, limits: Span) -> bool:
    return limits[0] <= span[0] and span[1] <= limits[1]


def clipped(span: Span) -> Span:
    """Less what does not fit in 64 bits, which is refused."""
    low, high = (min(max(end, SIXTY_FOUR_BITS[0]), SIXTY_FOUR_BITS[1]) for end in span)
    return low, high


def span_of(values: Whole) -> Span:
    if isinstance(values, int):
        return values, values
    return (int(values.min()), int(values.max())) if values.size else (0, 0)


def holding(spans: Sequence[Span], preferred: Sequence[DType] = ()) -> DType:
    """The first dtype that holds some spans: a preferred one, int64, uint64, or else objects."""
    for dtype in (*preferred, INT64, UINT64):
        if all(within(span, exact_integers(dtype)) for span in spans):
            return dtype
    return OBJECT


def narrowed(values: Array) -> Array:
    """As int64 if that holds them, or else as uint64 if that does."""
    return values if values.dtype == INT64 else values.astype(holding([span_of(values)]))


def joined(many: Sequence[Array]) -> Array:
    dtype = holding(list(map(span_of, many)))
    return np.concatenate([np.zeros(0, dtype), *(one.astype(dtype, copy=False) for one in many)])


def result_span(name: str, spans: Sequence[Span]) -> Span:
    """A span that holds each result of an operation. For `**`, at least those within 64 bits."""
    a, b = spans[0], spans[-1]
    ends: Sequence[int]
    match name:
        case "+":
            ends = a[0] + b[0], a[1] + b[1]
        case "-":
            ends = a[0] - b[1], a[1] - b[0]
        case "*":
            ends = [x * y for x in a for y in b]
        case "//":
            ends = [x // y for x in a for y in (*b, -1, 1) if y and b[0] <= y <= b[1]] or [0]
        case "%":
            ends = min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "**":
            # Any base but -1, 0 and 1 is past 64 bits at this exponent.
            most = max(-a[0], a[1], 1) ** min(max(b[1], 0), 65)
            ends = -most if a[0] < 0 else 0, most
        case "&" if a[0] >= 0 or b[0] >= 0:
            ends = 0, min(high for low, high in spans if low >= 0)
        case "&" | "|":
            size = 1 << max((~end if end < 0 else end).bit_length() for end in (*a, *b))
            ends = -size if min(a[0], b[0]) < 0 else 0, size - 1
        case "~":
            ends = ~a[0], ~a[1]
        case "abs":
            ends = max(a[0], -a[1], 0), max(-a[0], a[1])
        case "min":
            ends = min(a[0], b[0]), min(a[1], b[1])
        case "max":
            ends = max(a[0], b[0]), max(a[1], b[1])
        case _:
            ends = (-a[0], -a[1]) if name == NEGATIVE else a
    return min(ends), max(ends)


def in_dtype(name: str, dtype: DType, *operands: Whole) -> Array:
    """An operation in a dtype that is known to hold its operands and its results."""
    if name in ("//", "%") and not np.all(operands[1] != 0):
        raise ZeroDivisionError("a divisor is 0. Guard it, as in `n != 0 and x // n > 1`")
    if name == "**" and np.any(operands[1] < 0):
        raise ValueError("an integer has a negative exponent. Write a float, as in `x ** -1.0`")
    arrays = [np.array([one], dtype) if isinstance(one, int) else one for one in operands]
    result: Array = UFUNCS[name](*arrays, dtype=dtype, casting="unsafe")
    return result


def exact(name: str, *operands: Whole) -> Array:
    """An operation whose results may have any size, but for `**`."""
    spans = list(map(span_of, operands))
    dtype = holding([*spans, result_span(name, spans)])
    if name == "**" and dtype == OBJECT:
        base, exponent = operands
        if np.any(((base > 1) | (base < -1)) & (exponent > 64)):
            raise OverflowError(PAST_64_BITS)
    result = in_dtype(name, dtype, *operands)
    return narrowed(result) if dtype == OBJECT else result


def limited(values: Array, limits: Span = SIXTY_FOUR_BITS, problem: str = PAST_64_BITS) -> Array:
    """The same values; `OverflowError` if any is outside the limits."""
    may_exceed = values.dtype == OBJECT or not within(exact_integers(values.dtype), limits)
    if may_exceed and len(values) and not within(span_of(values), limits):
        raise OverflowError(problem)
    return values


def times(values: Any, factor: int) -> Any:
    """Some integers, or one, times a positive factor."""
    if factor == 1:
        return values
    return values * factor if isinstance(values, int) else exact("*", values, factor)


def divided(values: Array, divisor: int) -> Array:
    """The quotients of those values that a positive integer divides."""
    return (
        values if divisor == 1 else exact("//", values[exact("%", values, divisor) == 0], divisor)
    )


def ratios(a: Whole, b: Whole) -> Array:
    """`a / b`, each rounded once. As for floats, a divisor of 0 gives an infinity or NaN."""
    if all(within(span_of(one), (-(2**53), 2**53)) for one in (a, b)):
        return np.atleast_1d(np.asarray(a, np.float64) / np.asarray(b, np.float64))
    a, b = (np.array(one, object, ndmin=1) for one in (a, b))
    quotients = (a / np.where(b == 0, 1, b)).astype(np.float64)
    return np.where(b == 0, quotients / 0, quotients)


def sums(values: Array, starts: Ints) -> Array:
    """Of the runs that begin at some places, none of them empty."""
    longest = int(np.diff(starts, append=len(values)).max(initial=0))
    low, high = exact_integers(values.dtype) if values.itemsize < 8 else span_of(values)
    dtype = holding([(low * longest, high * longest), (low, high)])
    result: Array = np.add.reduceat(values.astype(dtype, copy=False), starts)
    return narrowed(result) if dtype == OBJECT else result


# JOINED: Constants, and arithmetic on constants alone.


MAX_INTEGER_BITS = 1000
#: Of a constant beside a decimal, before the point and after it.
MAX_DIGITS = 400
_EXACT = decimal.Context(2 * MAX_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])

#: On constants these are Python's operators, and on arrays NumPy's.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "&": operator.and_,
    "|": operator.or_,
    "~": operator.invert,
    NEGATIVE: operator.neg,
    POSITIVE: operator.pos,
    "abs": operator.abs,
    "sqrt": np.sqrt,
    "isnan": np.isnan,
    "min": np.minimum,
    "max": np.maximum,
}
#: The operations that give decimals for decimals.
ON_DIGITS: dict[str, Callable[..., Decimal]] = {
    "+": _EXACT.add,
    "-": _EXACT.subtract,
    "*": _EXACT.multiply,
    NEGATIVE: _EXACT.minus,
    POSITIVE: _EXACT.plus,
    "abs": _EXACT.abs,
    "min": _EXACT.min,
    "max": _EXACT.max,
}


def constant(value: object, piece: ast.expr, digits: Decimal | None = None) -> Constant:
    if isinstance(value, int) and not isinstance(value, bool):
        if value.bit_length() > MAX_INTEGER_BITS:
            raise Refusal("this number is too large", piece)
        return Constant(Type(0, Kind.NUMBER, INT64, (), (value, value)), piece, (), value)
    if isinstance(value, bool | float | complex):
        return Constant(Type.of(0, np.dtype(type(value))), piece, (), value, digits)
    if isinstance(value, Decimal):
        return Constant(Type(0, Kind.NUMBER), piece, (), value)
    if isinstance(value, str):
        try:
            return Constant(Type(0, Kind.STRING), piece, (), value.encode(errors="surrogateescape"))
        except UnicodeError:
            raise Refusal("this string is not valid Unicode", piece) from None
    if isinstance(value, bytes):
        return Constant(Type(0, Kind.BYTESTRING), piece, (), value)
    if value is None:
        return Constant(Type(0, Kind.UNKNOWN), piece, (), None)
    raise Refusal("an expression has no `...`. Write out all the items of a list", piece)


def spelled(value: float, text: str, piece: ast.expr) -> Constant:
    """A float, with the digits of its text."""
    try:
        digits = Decimal(text)
    except ArithmeticError:
        raise Refusal("this exponent is too large", piece) from None
    return constant(value, piece, digits if digits.is_finite() else None)


def _written(one: Constant) -> Decimal | None:
    return Decimal(one.value) if isinstance(one.value, int | Decimal) else one.digits


def digits_of(one: Constant, *, even_if_computed: bool = False) -> Decimal | None:
    """What a constant means beside a decimal; None if it is only a float there.

    For a float that was computed, those are the fewest digits that tell it from other floats.
    """
    digits = _written(one)
    if digits is None and even_if_computed and type(one.value) is float and isfinite(one.value):
        digits = Decimal(repr(one.value))
    if digits is not None and max(digits.adjusted(), -int(digits.as_tuple().exponent)) > MAX_DIGITS:
        raise Refusal("this number has too many digits for a decimal", one.piece)
    return digits


def folded(name: str, operands: Sequence[Constant], piece: ast.expr) -> Constant:
    """Python's result for some numbers. So that `0.1 + 0.2` equals a decimal, digits add up too."""
    values, digits = [one.value for one in operands], None
    if name in ON_DIGITS and None not in (written := list(map(_written, operands))):
        with suppress(ArithmeticError):
            digits = ON_DIGITS[name](*written)
    if any(isinstance(one, Decimal) for one in values):
        if digits is not None:
            return constant(digits, piece)
        values = [float(one) if isinstance(one, Decimal) else one for one in values]
    if name in ("min", "max") and all(isinstance(one, int) for one in values):
        return constant(min(values) if name == "min" else max(values), piece)
    if name == "**" and list(map(type, values)) == [int, int]:
        base, exponent = values
        if (abs(base).bit_length() - 1) * exponent > MAX_INTEGER_BITS:
            raise Refusal("this number is too large", piece)
    if name in ("sqrt", "isnan", "min", "max"):
        values = [float(one) if isinstance(one, int) else one for one in values]
    with np.errstate(all="ignore"):
        result = ARITHMETIC[name](*values)
    result = result.item() if isinstance(result, np.generic) else result
    return constant(result, piece, digits if isinstance(result, float) else None)


# JOINED: Asks the logical types of an operation's operands whether it may be done, and what it
# gives.


_SIGNS = {NEGATIVE: "-", POSITIVE: "+"}


def of_result(name: str, types: Sequence[Type], piece: ast.expr) -> tuple[LogicalType, ...]:
    """The logical types of a result. A decimal's is left out, as `decimals.py` works that out."""
    found: dict[type, LogicalType] = {}
    with refusing(piece):
        for ours, theirs in zip(types, reversed(types), strict=True):
            for one in ours.meanings:
                if not isinstance(one, logical.Decimal):
                    other = theirs.meaning(type(one))
                    if result := _asked(one, name, other, is_alone=len(types) == 1):
                        found.setdefault(type(result), result)
    return tuple(found.values())


def _asked(
    one: LogicalType, name: str, other: LogicalType | None, *, is_alone: bool
) -> LogicalType | None:
    if name in ("min", "max"):
        # These pick among values that compare, so they keep a type that all the values have.
        one.result_of("<", other)
        if other:
            return one
    return one.result_of(_SIGNS.get(name, name), None if is_alone else other)


def unsuited(name: str, types: Sequence[Type], piece: ast.expr) -> Refusal:
    items = (str(one._replace(depth=0)) for one in types)
    problem = f"{name} does not work on {' and '.join(items)}"
    if any(one.kind is Kind.UNKNOWN for one in types):
        problem += ". To ask for None, write `is None`"
    return Refusal(problem, piece)


# JOINED: Arithmetic on decimals, which are held as integers: each value times `10**scale`.


_LIMITS = 1 - 10**MOST_DIGITS, 10**MOST_DIGITS - 1
_FLOAT = np.dtype(np.float64)


def scale_of(items: Type) -> int:
    """Integers have the scale 0."""
    return kind.scale if (kind := items.meaning(logical.Decimal)) else 0


def scaled(number: Decimal, scale: int) -> Fraction:
    return Fraction(number) * Fraction(10) ** scale


def limited_decimals(values: Array) -> Array:
    return limited(values, _LIMITS, f"a result has more than {MOST_DIGITS} digits")


def floats(values: Whole, scale: int) -> Array:
    """The nearest float64 to each."""
    return ratios(times(values, 10 ** max(-scale, 0)), 10 ** max(scale, 0))


def as_float(term: Term) -> Term:
    """A decimal as float64. Any other term stays as it is."""
    if not term.type.is_decimal:
        return term
    if isinstance(term, Constant):
        return constant(float(term.value), term.piece)
    function = partial(floats, scale=scale_of(term.type))
    return Apply(Type.of(term.type.depth, _FLOAT), term.piece, (term,), "float", function)


def type_of(items: Type) -> logical.Decimal:
    """That of decimals, or one that holds some integers."""
    if kind := items.meaning(logical.Decimal):
        return kind
    low, high = items.span
    return logical.Decimal.with_digits(len(str(max(-low, high))), 0, least_bits=32)


def _held(term: Term) -> tuple[logical.Decimal, Term] | None:
    """An operand's type as a decimal, and a term for its integers. None for floats."""
    if not isinstance(term, Constant):
        return (type_of(term.type), term) if term.type.is_decimal or term.type.is_integer else None
    if (digits := digits_of(term)) is None:
        return None
    kind = logical.Decimal.holding([digits])
    return kind, constant(int(scaled(digits, kind.scale)), term.piece)


def arithmetic(name: str, operands: Sequence[Term], piece: ast.expr) -> Apply | None:
    """For operands of which some are decimals. None if the operation is one for floats."""
    if name in ("&", "|", "~"):
        raise Refusal(f"{name} does not work on decimals", piece)
    if name not in (*ON_DIGITS, "/", "//", "%"):
        return None
    with refusing(piece):
        held = [one for one in map(_held, operands) if one]
        if len(held) < len(operands):
            return None
        kinds, terms = zip(*held, strict=True)
        # A sign changes the digits no more than `abs` does.
        result = kinds[0].result_of("abs" if name in (NEGATIVE, POSITIVE) else name, kinds[-1])
    scale = max(one.scale for one in kinds)
    factors = [1 if name == "*" else 10 ** (scale - one.scale) for one in kinds]

    def function(*values: Whole) -> Array:
        values = tuple(map(times, values, factors))
        if name == "/":
            return ratios(*values)
        found = exact(name, *values)
        return limited_decimals(found) if result else floats(found, scale if name == "%" else 0)

    depth = max(one.type.depth for one in terms)
    found = Type(depth, Kind.NUMBER, meanings=(result,)) if result else Type.of(depth, _FLOAT)
    return Apply(found, piece, terms, name, function)
