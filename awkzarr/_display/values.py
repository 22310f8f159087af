"""Rows' values as short texts, at a cost that does not grow with the length of a list.

A value is `Items`, `Block`, `Fields`, `Text`, `Formatted`, a NumPy scalar or None, taken straight
from a tree in memory. So none of the user's Awkward behaviors runs, and nothing becomes a Python
object before it is shown.
"""

import copy
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.errors import printable, quoted, text_width
from awkzarr._core.layout import logical
from awkzarr._core.layout.assembly import CutLists, run
from awkzarr._core.layout.lists import List, Regular
from awkzarr._core.layout.logical import Decimal, LogicalType
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import Kind, Node, Path, Piece, Tree
from awkzarr._core.layout.records import Record, is_ndarray
from awkzarr._core.ranges import Ranges
from awkzarr._display import markup, wording

Value = Any

_DIGITS = 6
_DECIMAL = re.compile(rb"[-+.0-9E]{1,160}")
# Fewer characters than this would show nothing of a list or a record.
_NARROWEST = 12


class Projection(NamedTuple):
    """A selection of fields, as in `value[path][order]`, to apply at the first records reached."""

    path: Path = ()
    order: Sequence[str] | None = None


class Items(NamedTuple):
    """A list of `length` items. `rows` of `tree` are the items read, perhaps only the first few."""

    tree: Tree
    rows: Ranges
    length: int
    projection: Projection


class Block(NamedTuple):
    """An ndarray record, or a subarray of one, which is shown as nested lists."""

    #: The array's first items in C order, as far as they were read.
    flat: Items
    shape: tuple[int, ...]

    @property
    def stride(self) -> int:
        return math.prod(self.shape[1:])


class Fields(NamedTuple):
    """The record at position `at` of `tree`."""

    tree: Tree
    at: int
    #: The name of each field that is shown, and its index among the tree's children.
    shown: Sequence[tuple[str, int]]


class Text(NamedTuple):
    """A string or a bytestring. `data` may hold only the first bytes of a long one."""

    data: bytes
    is_bytes: bool


@dataclass(frozen=True)
class Formatted:
    """A value that its logical type has already turned into text, such as a decimal."""

    text: str
    is_number: bool = False

    def __str__(self) -> str:
        return self.text


def value_at(
    tree: Tree, at: int, projection: Projection, outer: Sequence[LogicalType] = ()
) -> Value:
    """Return item `at` of a tree. `outer` has the logical types of the options around the tree."""
    kinds = [*outer, *logical.all_of(tree.node.parameters)]
    tree = tree.node.regular_tree(tree)
    node, piece = tree.node, Piece(tree, Ranges.between(at, at + 1))
    if isinstance(node, Wrapper):
        at = int(run(node.positions(piece))[0])
        return None if at < 0 else value_at(tree.child(0), at, projection, kinds)
    if node.is_union:
        tag, at = (int(np.asarray(buffer)[at]) for buffer in tree.buffers)
        return value_at(tree.child(tag), at, projection)
    if isinstance(node, List):
        content, rows, _ = run(node.lists(piece)).items
        if node.kind is not Kind.LIST:
            data = rows.take(np.asarray(content.buffers[0])).tobytes()
            if any(isinstance(kind, Decimal) for kind in kinds) and _DECIMAL.fullmatch(data):
                return Formatted(data.decode(), is_number=True)
            return Text(data, node.kind is Kind.BYTESTRING)
        for kind in (one for one in logical.all_of(node.parameters) if one.describes_items):
            # A multidimensional leaf became lists, with its parameters on the outermost. Pass the
            # logical types down to the items.
            content = copy.copy(content)
            content.node = content.node.replace(
                parameters=content.node.parameters | kind.parameters()
            )
        length = int(tree.lengths[at]) if isinstance(tree, CutLists) else rows.count
        return Items(content, rows, length, projection)
    if not isinstance(node, Record):
        value = np.asarray(tree.buffers[0])[at]
        return Formatted(text) if (text := wording.text_of(value, kinds)) else value
    if path := projection.path:
        field = tree.child(node.names.index(path[0]))
        return value_at(field, at, projection._replace(path=path[1:]))
    record = Fields(tree, at, _shown(node, projection))
    return _as_block(record) if is_ndarray(node) and projection.order is None else record


def _as_block(record: Fields) -> Value:
    """Return an ndarray record as a `Block`, or unchanged if its shape does not fit its data."""
    fields = dict(entries(record, 0, 2))
    axes, flat = fields["shape"], fields["data"]
    shape = tuple(int(length) for _, length in entries(axes, 0, axes.length))
    if len(shape) != axes.length or min(shape, default=0) < 0 or math.prod(shape) != flat.length:
        return record
    return Block(flat, shape) if shape else child(flat, 0)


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
    return isinstance(value, Items | Block)


def is_number(value: Value) -> bool:
    return value.is_number if isinstance(value, Formatted) else isinstance(value, np.number)


def size(value: Value) -> int:
    """Return how many items or fields a value has; 0 for a scalar or a string."""
    if isinstance(value, Block):
        return value.shape[0]
    return len(value.shown) if is_record(value) else value.length if is_list(value) else 0


def loaded(value: Value) -> int:
    """Return how many of a value's items or fields were read, at least in part."""
    if isinstance(value, Block):
        return -(-value.flat.rows.count // value.stride) if value.stride else size(value)
    return int(value.rows.count) if is_list(value) else size(value)


def child(value: Value, i: int) -> Value:
    if isinstance(value, Block):
        flat, stride = value.flat, value.stride
        if len(value.shape) == 1:
            return child(flat, i)
        rows = flat.rows.cut(i * stride, (i + 1) * stride)
        return Block(flat._replace(rows=rows, length=stride), value.shape[1:])
    if is_record(value):
        return value_at(value.tree.child(value.shown[i][1]), value.at, Projection())
    return value_at(value.tree, int(value.rows.nth(np.array([i]))[0]), value.projection)


def innermost(value: Items | Block) -> tuple[tuple[int, ...], Node]:
    """Return a list's shape (its length, then any fixed-size axes) and the form of its items."""
    if isinstance(value, Block):
        return value.shape, value.flat.tree.node
    shape, tree = [value.length], value.tree
    while True:
        tree = tree.node.regular_tree(tree)
        if not (isinstance(tree.node, Regular) and tree.node.kind is Kind.LIST):
            break
        # A preview shortens a long axis in the form too, so the true length is in `lengths`.
        lengths = tree.lengths[:1].tolist() if isinstance(tree, CutLists) else []
        shape += lengths or [tree.node.size]
        tree = tree.child(0)
    node = tree.node
    for name in value.projection.path:
        if isinstance(node.unwrapped, Record):
            node = node.named(name)[0]
    return tuple(shape), node


def all_items(value: Items | Block) -> Piece | None:
    """Return the items inside a list's fixed-size axes, in C order; None unless all were read."""
    flat, shape = value.flat if isinstance(value, Block) else value, innermost(value)[0]
    tree, rows = flat.tree, flat.rows
    for _ in () if isinstance(value, Block) else shape[1:]:
        tree = tree.node.regular_tree(tree)
        tree, rows = tree.child(0), rows.scaled(tree.node.child_length(1) or 0)
    return Piece(tree, rows) if rows.count == math.prod(shape) else None


def shape_of(value: Value) -> tuple[int, ...] | None:
    """Return the shape of an array with two or more axes; None for any other value."""
    if not is_list(value):
        return None
    shape, node = innermost(value)
    is_array = isinstance(value, Block) or not node.unwrapped.regular().children
    return shape if is_array and len(shape) > 1 else None


def key(value: Value, i: int) -> str:
    return value.shown[i][0] if is_record(value) else str(i)


def entries(value: Value, start: int, stop: int) -> Iterator[tuple[str, Value]]:
    """Yield the name or index, and the value, of each field or item in a range that was read."""
    for i in range(start, min(stop, loaded(value))):
        yield key(value, i), child(value, i)


def _text(value: Text, most: int) -> str:
    if value.is_bytes:
        return repr(value.data[: most + 1])
    # A character takes at most four bytes.
    return quoted(value.data[: 4 * most + 4].decode(errors="backslashreplace")[: most + 1])


def _scalar(value: Value, exact: bool) -> str:
    if isinstance(value, np.floating) and not exact:
        text = wording.number(float(value), _DIGITS)
        return f"{text}.0" if text.lstrip("-").isdecimal() and value % 1 == 0 else text
    if isinstance(value, np.complexfloating) and not exact:
        return f"{complex(value):.{_DIGITS}g}"
    return str(value)


def brief(value: Value, most: int, *, exact: bool = False) -> tuple[str, bool]:
    """Return a value as one line about `most` characters wide, and whether nothing was left out.

    An array with several axes starts with its shape. With `exact`, numbers keep all their digits.
    """
    if (shape := shape_of(value)) is None:
        return _line(value, most, exact)
    if (room := most - len(str(shape)) - 1) < _NARROWEST:
        return f"{shape} array", False
    text, whole = _line(value, room, exact)
    return f"{shape} {text}", whole


def _line(value: Value, most: int, exact: bool) -> tuple[str, bool]:
    if is_text(value):
        text = _text(value, most)
        short = markup.cut(text, max(most, _NARROWEST))
        return short, short == text
    if not (is_record(value) or is_list(value)):
        return _scalar(value, exact), True
    named = is_record(value) and not value.tree.node.is_tuple
    opening, closing = "{}" if named else "()" if is_record(value) else "[]"
    count, shown, whole = size(value), list[str](), True
    room, has_axes = most - 2, shape_of(value) is not None
    for name, item in entries(value, 0, count):
        after = count - len(shown) - 1
        start = f"{label(name)}: " if named else ""
        left = room - len(start) - (len(_rest(after, value)) + 2 if after else 0)
        if left < 1:
            break
        shape = None if has_axes else shape_of(item)
        text, complete = (f"{shape} array", False) if shape else _line(item, left, exact)
        is_stub = shown and not (complete or shape) and left < 2 * _NARROWEST
        if text_width(text) > left or is_stub:
            break
        shown.append(start + text)
        whole &= complete
        room -= text_width(shown[-1]) + 2
    if len(shown) < count:
        whole = False
        is_bare = is_list(value) and not shown
        shown.append(
            wording.counted(count, "item") if is_bare else _rest(count - len(shown), value)
        )
    return opening + ", ".join(shown) + closing, whole


def hover(value: Value, most: int) -> str:
    """Return the tooltip for `brief(value, most)`: a longer line, with unrounded numbers."""
    return brief(value, 3 * most, exact=True)[0]


def _rest(count: int, value: Value) -> str:
    return "…" if is_record(value) else f"… +{count:,}"


def label(name: str) -> str:
    return printable(name) or '""'


def field_names(items: Items | Block) -> list[str]:
    """Return the field names of a list's records, or [] if its items are not records."""
    if isinstance(items, Block):
        return field_names(items.flat) if len(items.shape) == 1 else []
    node: Node = items.tree.node.unwrapped
    for name in items.projection.path:
        if not isinstance(node, Record):
            return []
        node = node.named(name)[0].unwrapped
    if not isinstance(node, Record) or (is_ndarray(node) and items.projection.order is None):
        return []
    return [name for name, _ in _shown(node, items.projection)]


def cells(row: Value, count: int) -> list[Value]:
    """Return the first `count` fields of a record, or as many None if the record is None."""
    return [None if row is None else child(row, i) for i in range(count)]
