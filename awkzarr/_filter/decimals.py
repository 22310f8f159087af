"""Arrow's decimals, which are stored as text, as the numbers that an expression sees."""

import ast
from decimal import Decimal

import numpy as np

from awkzarr._errors import quoted
from awkzarr._filter.parsing import Refusal
from awkzarr._nodes import hints
from awkzarr._nodes.base import Kind, Node
from awkzarr._ranges import Array

DTYPE = np.dtype(np.float64)
# Numbers with no more digits than this stay distinct, and in order, as floats.
_SAFE_DIGITS = 15


def is_decimal(node: Node) -> bool:
    return node.kind is Kind.STRING and hints.decimal(node.parameters) is not None


def kind_of(node: Node) -> Kind:
    return Kind.NUMBER if is_decimal(node) else node.kind


def as_floats(texts: Array, piece: ast.expr) -> Array:
    """`Refusal` for a number that might then compare equal to another."""

    def number(text: bytes) -> float:
        try:
            value = float(text)
        except ValueError:
            shown = quoted(text[:100].decode(errors="replace"))
            raise Refusal(f"this column of decimals holds {shown}", piece) from None
        is_short = len(text) <= _SAFE_DIGITS
        if abs(value) < 2**53 and (is_short or Decimal(repr(value)) == Decimal(text.decode())):
            return value
        raise Refusal(
            f"the decimal {text[:100].decode()} has too many digits for an expression, which "
            "computes in float64. Pass a function instead",
            piece,
        )

    return np.fromiter(map(number, texts), DTYPE, len(texts))
