"""Checks of arguments that reads and writes both take."""

import operator
from typing import Any


def positive(value: Any, name: str, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if (number := operator.index(value)) < 1 or (most and number > most):
        raise ValueError(f"{name} must be at least 1{f' and at most {most:,}' if most else ''}")
    return number
