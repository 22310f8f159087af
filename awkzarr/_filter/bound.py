"""An expression together with the values that its names stand for."""

import reprlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NoReturn


class Expr:
    """An expression with named values, as `awkzarr.expr` makes it. It never changes."""

    __slots__ = ("_text", "_values")
    _text: str
    _values: dict[str, Any]

    def __init__(self, text: str, values: Mapping[str, Any]) -> None:
        if not isinstance(text, str):
            raise TypeError(f"an expression must be a string, not {type(text).__name__}")
        object.__setattr__(self, "_text", text)
        object.__setattr__(self, "_values", deepcopy(dict(values)))

    @property
    def text(self) -> str:
        """The expression as it was written."""
        return self._text

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("an Expr cannot be changed; call awkzarr.expr again")

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self._text, self._values)

    def __repr__(self) -> str:
        values = (f"{name}={reprlib.repr(value)}" for name, value in self._values.items())
        return f"expr({', '.join([repr(self._text), *values])})"


def text_and_values(given: str | Expr) -> tuple[str, Mapping[str, Any]]:
    return (given, {}) if isinstance(given, str) else (given._text, given._values)
