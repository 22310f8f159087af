"""Makes the terms for `floor` and `round`. Integers, decimals and floats keep their kind."""

import ast
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np

from awkzarr._core.filter import integers, operations
from awkzarr._core.filter.functions import at_least_double
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import (
    Apply,
    Constant,
    ItemWise,
    Term,
    Type,
    constant,
    digits_of,
    of_result,
    unsuited,
)
from awkzarr._core.layout.logical.decimals import MOST_DIGITS
from awkzarr._core.layout.node import Kind
from awkzarr._core.ranges import Array


def rounded(operation: ItemWise, operands: Sequence[Term], piece: ast.expr) -> Term:
    """Return the term for `floor(x)`, `round(x)` or `round(x, digits)`."""
    term, digits = operations.as_integer(operands[0]), _digits(operands[1]) if operands[1:] else 0
    items, name = term.type, operation.name
    if items.kind is not Kind.NUMBER or items.dtype.kind == "c":
        raise unsuited(name, [items], piece)
    if isinstance(term, Constant):
        return _of_constant(operation, term, digits, piece)
    kept = of_result(name, [items], piece)
    if items.dtype.kind == "f":
        found = Type.of(items.depth, items.dtype)._replace(meanings=kept)
        return Apply(found, piece, (term,), name, partial(_of_floats, operation, digits))
    scale = integers.scale_of(items)
    digits = min(digits, scale)
    # Rounding to hundreds gives a scale of 0, as Parquet has no negative scale.
    new_scale = max(digits, min(scale, 0))
    if items.is_decimal:
        kind = integers.decimal_type(items)
        with refusing(piece):
            whole = min(max(kind.whole, -digits, 0) + 1, MOST_DIGITS - new_scale)
            kept = (kind.with_digits(whole, new_scale, kind.bits), *kept)
        found = Type(items.depth, Kind.NUMBER)
    else:
        low, high = (int(_exactly(operation, Decimal(end), digits)) for end in items.span)
        found = integers.result_type(items.depth, (low, high), [items.dtype])

    def function(values: Array) -> Array:
        values = _quotients(operation, values, 10 ** (scale - digits))
        values = integers.multiplied(values, 10 ** (new_scale - digits))
        if found.is_decimal:
            return integers.limited_decimals(values)
        values = integers.limited(values)
        return values if found.is_wide else values.astype(found.dtype, copy=False)

    return Apply(found._replace(meanings=kept), piece, (term,), name, function)


def _digits(term: Term) -> int:
    if isinstance(term, Constant) and type(term.value) is int and abs(term.value) <= MOST_DIGITS:
        return term.value
    limits = f"from -{MOST_DIGITS} to {MOST_DIGITS}"
    raise Refusal(f"the digits of round() must be a constant integer {limits}", term.piece)


def _exactly(operation: ItemWise, number: Decimal, digits: int) -> Decimal:
    assert operation.rounds
    digits = min(digits, -int(number.as_tuple().exponent))
    return Decimal(f"{operation.rounds(Fraction(number) * Fraction(10) ** digits)}E{-digits}")


def _of_constant(operation: ItemWise, term: Constant, digits: int, piece: ast.expr) -> Constant:
    written = digits_of(term)
    exact = None if written is None else _exactly(operation, written, digits)
    if isinstance(term.value, float):
        with np.errstate(all="ignore"):
            value = _of_floats(operation, digits, np.array([term.value])).item()
        return constant(value, piece, exact)
    assert exact is not None
    return constant(exact if term.type.is_decimal else int(exact), piece)


def _of_floats(operation: ItemWise, digits: int, values: Array) -> Array:
    """Round as NumPy does in 64 bits, but never overflow for a large value or many digits."""
    if not digits:
        whole: Array = operation.on_floats(values)
        return whole
    wide = values.astype(at_least_double(values.dtype), copy=False)
    found: Array = wide.round(digits).astype(values.dtype, copy=False)
    # A float of this size has no digits to lose.
    least = 10.0**-digits / np.finfo(wide.dtype).eps
    np.copyto(found, values, where=(wide >= least) | (wide <= -least))
    return found


def _quotients(operation: ItemWise, values: Array, divisor: int) -> Array:
    """Divide integers by a power of ten. `round` takes a tie to the even neighbour."""
    if divisor == 1:
        return values
    down = integers.exact(np.floor_divide, values, divisor)
    if operation.rounds is not round:
        return down
    rest, half = integers.exact(np.remainder, values, divisor), divisor // 2
    is_up = (rest > half) | ((rest == half) & (down & 1 == 1))
    return integers.exact(np.add, down, is_up.astype(np.int64))
