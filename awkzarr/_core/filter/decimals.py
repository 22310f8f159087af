"""Arithmetic on decimals, which are held as integers: each value times `10**scale`."""

import ast
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np

from awkzarr._core.filter import constants, integers
from awkzarr._core.filter.integers import NEGATIVE, POSITIVE, Whole
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import Apply, Constant, Term, Type
from awkzarr._core.layout import logical
from awkzarr._core.layout.base import Kind
from awkzarr._core.layout.logical.decimals import MOST_DIGITS
from awkzarr._core.ranges import Array

_LIMITS = 1 - 10**MOST_DIGITS, 10**MOST_DIGITS - 1
_FLOAT = np.dtype(np.float64)


def scale_of(items: Type) -> int:
    """Integers have the scale 0."""
    return kind.scale if (kind := items.meaning(logical.Decimal)) else 0


def scaled(number: Decimal, scale: int) -> Fraction:
    return Fraction(number) * Fraction(10) ** scale


def limited(values: Array) -> Array:
    return integers.limited(values, _LIMITS, f"a result has more than {MOST_DIGITS} digits")


def floats(values: Whole, scale: int) -> Array:
    """The nearest float64 to each."""
    return integers.ratios(integers.times(values, 10 ** max(-scale, 0)), 10 ** max(scale, 0))


def as_float(term: Term) -> Term:
    """A decimal as float64. Any other term stays as it is."""
    if not term.type.is_decimal:
        return term
    if isinstance(term, Constant):
        return constants.constant(float(term.value), term.piece)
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
    if (digits := constants.digits_of(term)) is None:
        return None
    kind = logical.Decimal.holding([digits])
    return kind, constants.constant(int(scaled(digits, kind.scale)), term.piece)


def arithmetic(name: str, operands: Sequence[Term], piece: ast.expr) -> Apply | None:
    """For operands of which some are decimals. None if the operation is one for floats."""
    if name in ("&", "|", "~"):
        raise Refusal(f"{name} does not work on decimals", piece)
    if name not in (*constants.ON_DIGITS, "/", "//", "%"):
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
        values = tuple(map(integers.times, values, factors))
        if name == "/":
            return integers.ratios(*values)
        found = integers.exact(name, *values)
        return limited(found) if result else floats(found, scale if name == "%" else 0)

    depth = max(one.type.depth for one in terms)
    found = Type(depth, Kind.NUMBER, meanings=(result,)) if result else Type.of(depth, _FLOAT)
    return Apply(found, piece, terms, name, function)
