"""Decimal numbers."""

import decimal
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from awkzarr._nodes.logical.base import Incompatible, LogicalType, Parameters

#: `[precision, scale, bits]`, on strings that spell decimal numbers.
DECIMAL = "awkzarr.decimal"
#: The most digits that an Arrow decimal of each width holds.
DIGITS = {32: 9, 64: 18, 128: 38, 256: 76}


@dataclass(frozen=True)
class Decimal(LogicalType):
    """Numbers of `precision` digits, `scale` of them after the point.

    They are stored as text, which is the only type in awkward that holds every decimal exactly.
    """

    precision: int
    scale: int
    #: The width of the Arrow type.
    bits: int = 128

    keys = (DECIMAL,)
    sorts_as_stored = False

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        match parameters.get(DECIMAL):
            case [int(precision), int(scale), int(bits)]:
                if 0 < precision <= DIGITS.get(bits, 0) and abs(scale) < 2**31:
                    return cls(precision, scale, bits)
        return None

    @classmethod
    def with_digits(cls, whole: int, scale: int, least_bits: int = 128) -> Self:
        """The type with so many digits before and after the point, or `Incompatible`."""
        precision = max(whole + scale, 1)
        for bits, digits in DIGITS.items():
            if bits >= least_bits and precision <= digits:
                return cls(precision, scale, bits)
        raise Incompatible(
            f"These decimals need {precision} digits, and a column holds {DIGITS[256]}."
        )

    @classmethod
    def holding(cls, numbers: Iterable[decimal.Decimal]) -> Self:
        """The narrowest type for some finite numbers, with all the digits that they spell."""
        whole = scale = 0
        for number in numbers:
            whole = max(whole, number.adjusted() + 1 if number else 0)
            scale = max(scale, -int(number.as_tuple().exponent))
        return cls.with_digits(whole, scale)

    def parameters(self) -> dict[str, Any]:
        return {DECIMAL: [self.precision, self.scale, self.bits]}

    def __str__(self) -> str:
        return f"decimal({self.precision}, {self.scale})"

    def text_of(self, number: decimal.Decimal) -> bytes | None:
        """The text that stands for a number; None if this type cannot hold the number exactly."""
        exact = decimal.Context(self.precision, traps=[decimal.Inexact, decimal.InvalidOperation])
        try:
            fitted = number.quantize(decimal.Decimal((0, (1,), -self.scale)), context=exact)
        except ArithmeticError:
            return None
        # Arrow's decimals have neither a NaN nor a negative zero.
        return None if fitted.is_nan() else format(fitted or fitted.copy_abs(), "f").encode()

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        if not (old and new):
            raise Incompatible(
                "One has decimals, and the other has text. Convert the new rows, as with "
                "decimal.Decimal or a cast in Arrow."
            )
        whole = max(old.precision - old.scale, new.precision - new.scale)
        return cls.with_digits(whole, max(old.scale, new.scale), max(old.bits, new.bits))
