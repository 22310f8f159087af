"""Values in few characters, at a cost that does not grow with the length of a list.

A value is `Items`, `Fields`, `Text`, a NumPy scalar or None, taken straight from a tree in memory.
So no behavior of the user's runs, and nothing becomes a Python object before it is shown.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from awkzarr._display import terminal, wording
from awkzarr._errors import printable, quoted, text_width
from awkzarr._nodes.base import Kind, Node, Path, Piece, Tree
from awkzarr._nodes.cutting import CutLists
from awkzarr._nodes.lists import List
from awkzarr._nodes.masks import Wrapper
from awkzarr._nodes.plan import run
from awkzarr._nodes.records import Record
from awkzarr._ranges import Ranges

Value = Any

_DIGITS = 6
# Less than this shows nothing of a list or a record.
_NARROWEST = 12


class Projection(NamedTuple):
    """The field to take of the nearest records, and so on; then which fields to keep, in order."""

    path: Path = ()
    order: Sequence[str] | None = None


class Items(NamedTuple):
    """A list of `length` items. Only those at `rows` of the tree were read."""

    tree: Tree
    rows: Ranges
    length: int
    projection: Projection


class Fields(NamedTuple):
    tree: Tree
    at: int
    #: The name and the number of each field that is shown.
    shown: Sequence[tuple[str, int]]


class Text(NamedTuple):
    """A string's bytes, or its first ones."""

    data: bytes
    is_bytes: bool


def value_at(tree: Tree, at: int, projection: Projection) -> Value:
    tree = tree.node.regular_tree(tree)
    node, piece = tree.node, Piece(tree, Ranges.between(at, at + 1))
    if isinstance(node, Wrapper):
        at = int(run(node.positions(piece))[0])
        return None if at < 0 else value_at(tree.child(0), at, projection)
    if node.is_union:
        tag, at = (int(np.asarray(buffer)[at]) for buffer in tree.buffers)
        return value_at(tree.child(tag), at, projection)
    if isinstance(node, List):
        content, rows, _ = run(node.lists(piece)).items
        if node.kind is not Kind.LIST:
            return Text(
                rows.take(np.asarray(content.buffers[0])).tobytes(), node.kind is Kind.BYTESTRING
            )
        length = int(tree.lengths[at]) if isinstance(tree, CutLists) else rows.count
        return Items(content, rows, length, projection)
    if not isinstance(node, Record):
        return np.asarray(tree.buffers[0])[at]
    if path := projection.path:
        field = tree.child(node.names.index(path[0]))
        return value_at(field, at, projection._replace(path=path[1:]))
    return Fields(tree, at, _shown(node, projection))


def _shown(node: Record, projection: Projection) -> list[tuple[str, int]]:
    if projection.order is None:
        return list(zip(node.names, range(len(node.names)), strict=True))
    return [(name, node.names.index(name)) for name in projection.order if name in node.names]


def rows_of(piece: Piece, projection: Projection) -> Items:
    return Items(piece.tree, piece.rows, piece.rows.count, projection)


def is_record(value: Value) -> bool:
    return isinstance(value, Fields)


def is_text(value: Value) -> bool:
    return isinstance(value, Text)


def is_list(value: Value) -> bool:
    return isinstance(value, Items)


def is_number(value: Value) -> bool:
    return isinstance(value, np.number)


def size(value: Value) -> int:
    """How many items or fields it has."""
    return len(value.shown) if is_record(value) else value.length if is_list(value) else 0


def loaded(value: Value) -> int:
    """How many of them were read."""
    return int(value.rows.count) if is_list(value) else size(value)


def child(value: Value, i: int) -> Value:
    if is_record(value):
        return value_at(value.tree.child(value.shown[i][1]), value.at, Projection())
    return value_at(value.tree, int(value.rows.nth(np.array([i]))[0]), value.projection)


def entries(value: Value, start: int, stop: int) -> Iterator[tuple[str, Value]]:
    """Some of the items or fields that were read, each with its label."""
    for i in range(start, min(stop, loaded(value))):
        yield value.shown[i][0] if is_record(value) else str(i), child(value, i)


def _text(value: Text, most: int) -> str:
    if value.is_bytes:
        return repr(value.data[: most + 1])
    # A character takes at most four bytes.
    return quoted(value.data[: 4 * most + 4].decode(errors="backslashreplace")[: most + 1])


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
    named = is_record(value) and not value.tree.node.is_tuple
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


def field_names(items: Items) -> list[str]:
    """The fields of a list whose items are records or None; else none."""
    node: Node = items.tree.node.unwrapped
    for name in items.projection.path:
        if not isinstance(node, Record):
            return []
        node = node.named(name)[0].unwrapped
    return [name for name, _ in _shown(node, items.projection)] if isinstance(node, Record) else []


def cells(row: Value, count: int) -> list[Value]:
    """The first fields of such an item."""
    return [None if row is None else child(row, i) for i in range(count)]
