"""Values in few characters, at a cost that does not grow with the length of a list.

A value is what indexing a layout gives: a layout for a list, a record, a scalar or None. So no
behavior of the user's runs, and nothing becomes a Python object before it is shown.
"""

from collections.abc import Iterator
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._display import terminal, wording
from awkzarr._errors import printable, quoted, text_width

Value = Any

_DIGITS = 6
# Less than this shows nothing of a list or a record.
_NARROWEST = 12


def is_record(value: Value) -> bool:
    return isinstance(value, ak.record.Record)


def is_text(value: Value) -> bool:
    if isinstance(value, ak.contents.Content):
        return value.parameter("__array__") in ("char", "byte")
    return isinstance(value, str | bytes)


def is_list(value: Value) -> bool:
    return isinstance(value, ak.contents.Content) and not is_text(value)


def is_number(value: Value) -> bool:
    return isinstance(value, np.number | int | float)


def size(value: Value) -> int:
    """How many items or fields it has."""
    return len(value.fields) if is_record(value) else len(value) if is_list(value) else 0


def child(value: Value, i: int) -> Value:
    return value.array.contents[i][value.at] if is_record(value) else value[i]


def entries(value: Value, start: int, stop: int) -> Iterator[tuple[str, Value]]:
    """Some of its items or fields, each with its label."""
    names = value.fields if is_record(value) else None
    for i in range(start, min(stop, size(value))):
        yield names[i] if names else str(i), child(value, i)


def _text(value: Value, most: int) -> str:
    if isinstance(value, ak.contents.Content):
        # A character takes at most four bytes.
        raw = np.asarray(value.data)[: 4 * most + 4].tobytes()
        is_bytes = value.parameter("__array__") == "byte"
        value = raw if is_bytes else raw.decode(errors="backslashreplace")
    return repr(value[: most + 1]) if isinstance(value, bytes) else quoted(value[: most + 1])


def _scalar(value: Value) -> str:
    if isinstance(value, np.floating | float):
        text = wording.number(float(value), _DIGITS)
        return f"{text}.0" if text.lstrip("-").isdecimal() and value % 1 == 0 else text
    if isinstance(value, np.complexfloating | complex):
        return f"{complex(value):.{_DIGITS}g}"
    return str(value)


def brief(value: Value, most: int) -> tuple[str, bool]:
    """One line about `most` characters wide, and whether it holds the whole value."""
    if is_text(value):
        text = _text(value, most)
        short = terminal.cut(text, max(most, _NARROWEST))
        return short, short == text
    if not (is_record(value) or is_list(value)):
        return _scalar(value), True
    named = is_record(value) and not value.is_tuple
    opening, closing = "{}" if named else "()" if is_record(value) else "[]"
    count, shown, whole = size(value), list[str](), True
    room = most - 2
    for name, item in entries(value, 0, count):
        after = count - len(shown) - 1
        start = f"{label(name)}: " if named else ""
        left = room - len(start) - (len(_rest(after, value)) + 2 if after else 0)
        if left < 1:
            break
        text, complete = brief(item, left)
        if text_width(text) > left or (shown and not complete and left < 2 * _NARROWEST):
            break
        shown.append(start + text)
        whole &= complete
        room -= text_width(shown[-1]) + 2
    if len(shown) < count:
        whole = False
        shown.append(_rest(count - len(shown), value) if shown else _all(count, value))
    return opening + ", ".join(shown) + closing, whole


def _rest(count: int, value: Value) -> str:
    return "…" if is_record(value) else f"… +{count:,}"


def _all(count: int, value: Value) -> str:
    return "…" if is_record(value) else wording.counted(count, "item")


def label(name: str) -> str:
    return printable(name) or '""'


def extent(value: Value) -> str:
    return wording.counted(size(value), "field" if is_record(value) else "item")


def field_names(rows: Any) -> list[str]:
    """The fields of a layout whose items are records or None; else none."""
    while rows.is_option or rows.is_indexed:
        rows = rows.content
    return list(rows.fields) if rows.is_record else []


def cells(row: Value, count: int) -> list[Value]:
    """The first fields of such an item."""
    return [None if row is None else child(row, i) for i in range(count)]
