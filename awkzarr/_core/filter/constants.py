"""Constants, and arithmetic on constants alone."""

import ast
import decimal
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from math import isfinite
from typing import Any

import numpy as np

from awkzarr._core.filter.integers import INT64, NEGATIVE, POSITIVE
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import Constant, Type
from awkzarr._core.layout.base import Kind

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
