"""Decimal numbers, which are stored as text and computed with as scaled integers."""

import decimal
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from awkzarr._core.errors import quoted
from awkzarr._core.layout.logical.base import Incompatible, LogicalType, Parameters
from awkzarr._core.layout.node import Kind, Path
from awkzarr._core.ranges import Array, Ints

#: The parameter of strings that spell decimal numbers. Its value is `[precision, scale, bits]`.
DECIMAL = "awkzarr.decimal"
#: The most digits that an Arrow decimal of each width holds.
DIGITS = {32: 9, 64: 18, 128: 38, 256: 76}
MOST_DIGITS = DIGITS[256]
# Every integer of this many digits fits int64.
_QUICK_DIGITS = DIGITS[64]
# The type of a sum has this many more digits than the type of its items.
_SUM_DIGITS = 10
_ZERO, _POINT, _MINUS = b"0.-"
_EXACT = decimal.Context(MOST_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])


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
    stored_as = Kind.STRING
    sorts_as_stored = False
    survives_arithmetic = True

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        match parameters.get(DECIMAL):
            case [int(precision), int(scale), int(bits)]:
                if 0 < precision <= DIGITS.get(bits, 0) and abs(scale) < 2**31:
                    return cls(precision, scale, bits)
        return None

    @classmethod
    def with_digits(cls, whole: int, scale: int, least_bits: int = 128) -> Self:
        """Return the type with `whole` digits before the point and `scale` digits after it."""
        precision = max(whole + scale, 1)
        for bits, digits in DIGITS.items():
            if bits >= least_bits and precision <= digits:
                return cls(precision, scale, bits)
        raise Incompatible(
            f"These decimals need {precision} digits, and a column holds {DIGITS[256]}."
        )

    @classmethod
    def holding(cls, numbers: Iterable[decimal.Decimal]) -> Self:
        """Return the narrowest type that keeps every digit of some finite numbers."""
        whole = scale = 0
        for number in numbers:
            whole = max(whole, number.adjusted() + 1 if number else 0)
            scale = max(scale, -int(number.as_tuple().exponent))
        return cls.with_digits(whole, scale)

    @property
    def whole(self) -> int:
        """The number of digits before the point."""
        return self.precision - self.scale

    def parameters(self) -> dict[str, Any]:
        return {DECIMAL: [self.precision, self.scale, self.bits]}

    def __str__(self) -> str:
        return f"decimal({self.precision}, {self.scale})"

    def needs_field(self, path: Path) -> bool:
        return False

    def text_of(self, number: decimal.Decimal) -> bytes | None:
        """Return the text that stores a number, or None if this type cannot hold it exactly."""
        exact = decimal.Context(self.precision, traps=[decimal.Inexact, decimal.InvalidOperation])
        try:
            fitted = number.quantize(decimal.Decimal((0, (1,), -self.scale)), context=exact)
        except ArithmeticError:
            return None
        # Arrow's decimals have neither a NaN nor a negative zero.
        return None if fitted.is_nan() else format(fitted or fitted.copy_abs(), "f").encode()

    def scaled(self, data: Array, starts: Ints, stops: Ints) -> Array:
        """Return the numbers that the texts `data[start:stop]` spell, each times `10**scale`.

        The result is int64 if that holds them all, and else has Python's integers.
        """
        lengths = stops - starts
        values = np.zeros(len(starts), np.int64)
        digits, decimals = np.zeros((2, len(starts)), np.int8)
        is_past_point, is_negative = np.zeros((2, len(starts)), bool)
        is_unusual = lengths > _QUICK_DIGITS + 2
        for place in range(lengths[~is_unusual].max(initial=0)):
            byte, is_inside = data.take(starts + place, mode="clip"), place < lengths
            is_digit = is_inside & (byte - _ZERO < 10)
            values = np.where(is_digit, values * 10 + (byte - _ZERO), values)
            digits += is_digit
            decimals += is_digit & is_past_point
            is_mark = is_inside & (byte == _POINT) & ~is_past_point
            is_past_point |= is_mark
            if not place:
                is_mark |= (is_negative := byte == _MINUS)
            is_unusual |= is_inside & ~is_digit & ~is_mark
        shift = self.scale - decimals.astype(np.int64)
        is_unusual |= (digits == 0) | (shift < 0) | (digits + shift > _QUICK_DIGITS)
        values *= (10 ** np.arange(_QUICK_DIGITS + 1)).take(shift, mode="clip")
        values = np.where(is_negative, -values, values)
        if is_unusual.any():
            # Python parses the texts that are long, or have an exponent, as Arrow's "1E-10" has.
            raw = data.tobytes()
            places = zip(starts[is_unusual].tolist(), stops[is_unusual].tolist(), strict=True)
            others = [self._scaled_text(raw[start:stop]) for start, stop in places]
            if max(map(abs, others)) >= 2**63:
                values = values.astype(object)
            values[is_unusual] = others
        return values

    def _scaled_text(self, text: bytes) -> int:
        try:
            number = decimal.Decimal(text.decode()).scaleb(self.scale, _EXACT)
            return int(number.quantize(1, context=_EXACT))
        except (ArithmeticError, ValueError):
            shown = quoted(text[:100].decode(errors="replace"))
            raise Incompatible(
                f"this column of {self} holds {shown}. Correct that row with update_rows"
            ) from None

    def texts(self, scaled: Array) -> tuple[bytearray, Ints]:
        """Undo `scaled`: return the numbers' texts, end to end, and the length of each."""
        largest = max(-int(scaled.min(initial=0)), int(scaled.max(initial=0)))
        if largest >= 10**self.precision:
            raise Incompatible(f"a result has too many digits for {self}")
        if largest >= 2**63 or self.scale < 0:
            numbers = (_EXACT.scaleb(one, -self.scale) for one in scaled.tolist())
            texts = [format(one, "f").encode() for one in numbers]
            lengths = np.fromiter(map(len, texts), np.int64, len(texts))
            return bytearray().join(texts), lengths
        # The table has a row for each number, and a column for the sign, each digit and the point.
        whole = max(len(str(largest)) - self.scale, 1)
        table = np.full((len(scaled), 1 + whole + bool(self.scale) + self.scale), _POINT, np.uint8)
        is_used, rest = np.ones(table.shape, bool), np.abs(scaled.astype(np.int64))
        table[:, 0], is_used[:, 0] = _MINUS, scaled < 0
        for column in range(table.shape[1] - 1, 0, -1):
            if column < whole:
                is_used[:, column] = rest > 0
            if column != whole + 1:
                rest, digit = np.divmod(rest, 10)
                table[:, column] = digit + _ZERO
        return bytearray(table[is_used].data), is_used.sum(axis=1)

    def result_of(self, operation: str, other: LogicalType | None) -> "Decimal | None":
        """Return the decimal type of a result, or None if the result is a float or a boolean.

        For an operand that is an integer, `other` must be a decimal of scale 0.
        """
        other = other if isinstance(other, Decimal) else self
        wholes = self.whole, other.whole
        if operation == "*":
            whole, scale = sum(wholes), self.scale + other.scale
        elif operation in ("+", "-", "sum", "min", "max", "abs"):
            carry = {"+": 1, "-": 1, "sum": _SUM_DIGITS}.get(operation, 0)
            whole, scale = max(wholes) + carry, max(self.scale, other.scale)
        else:
            return None
        if abs(scale) > MOST_DIGITS:
            raise Incompatible(
                f"{operation} needs a scale of {scale}, and a decimal has at most {MOST_DIGITS} "
                "digits. To compute in floats, divide an operand by 1"
            )
        # Cap the digits instead of raising: values seldom use all the digits of their type.
        return self.with_digits(min(whole, MOST_DIGITS - scale), scale, max(self.bits, other.bits))

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        if not (old and new):
            raise Incompatible(
                "One has decimals, and the other has text. Convert the new rows, as with "
                "decimal.Decimal or a cast in Arrow."
            )
        whole, scale = max(old.whole, new.whole), max(old.scale, new.scale)
        bits = max(old.bits, new.bits)
        if max(old.precision, new.precision) == DIGITS[128] and bits == 128:
            # Polars and DuckDB state 38 digits whatever the values are, and read no more than that.
            # The write checks later that the values leave room for the larger scale.
            whole = min(whole, DIGITS[128] - scale)
        return cls.with_digits(whole, scale, bits)
