"""Rows and statistics, worked out from a layout item by item. It uses nothing of awkzarr."""

from dataclasses import dataclass, field
from typing import NamedTuple

import awkward as ak
import numpy as np


@dataclass
class Record:
    name: str | None
    fields: dict
    #: The field names and the unions' tags that lead to its node.
    place: tuple = field(compare=False)


class Value(NamedTuple):
    """With its kind, since Python holds `True == 1`, and as text, since NaN differs from itself."""

    kind: str
    text: str


def _picked(layout, i):
    """The position in an option's or an index's content; None for a missing value."""
    if layout.is_indexed:
        return int(layout.index[i]) if layout.index[i] >= 0 else None
    return i if layout.mask_as_bool(True)[i] else None


def _items(layout, i):
    if layout.is_regular:
        return range(i * layout.size, (i + 1) * layout.size)
    return range(int(layout.starts[i]), int(layout.stops[i]))


def _regular(layout):
    return layout.to_RegularArray() if layout.is_numpy and layout.data.ndim > 1 else layout


def _is_text(layout):
    return layout.parameter("__array__") in ("string", "bytestring")


def _scalar(value):
    if value.dtype.kind in "iuf":
        # An integer may be read as a float, if that is the same number.
        whole = value.dtype.kind != "f" or (value.is_integer() and repr(value.item()) != "-0.0")
        return Value("number", repr(int(value) if whole else float(value)))
    return Value(str(value.dtype), str(value))


def _row(layout, i, place):
    layout = _regular(layout)
    if layout.is_union:
        tag = int(layout.tags[i])
        return _row(layout.contents[tag], int(layout.index[i]), (*place, tag))
    if layout.is_option or layout.is_indexed:
        return None if (at := _picked(layout, i)) is None else _row(layout.content, at, place)
    if layout.is_numpy:
        return _scalar(layout.data[i])
    if _is_text(layout):
        return Value(layout.parameter("__array__"), repr(layout.content.data[_items(layout, i)]))
    if layout.is_list:
        return [_row(layout.content, j, place) for j in _items(layout, i)]
    pairs = zip(layout.fields, layout.contents, strict=True)
    fields = {name: _row(one, i, (*place, name)) for name, one in pairs}
    return Record(layout.parameter("__record__"), fields, place)


def rows(array):
    """With every None, each value's kind and each record's name."""
    layout = ak.to_layout(ak.materialize(array))
    return [_row(layout, i, ()) for i in range(layout.length)]


def assert_grown(found, before, places=None):
    """The same values, in records that may have gained fields with None in them.

    With `places`, records that lay in one node must still lie in one.
    """
    assert type(found) is type(before), (found, before)
    if isinstance(before, list):
        for pair in zip(found, before, strict=True):
            assert_grown(*pair, places)
    elif isinstance(before, Record):
        assert found.name == before.name
        assert found.fields.keys() >= before.fields.keys()
        for name, value in found.fields.items():
            assert_grown(value, before.fields.get(name), places)
        if places is not None:
            assert places.setdefault(before.place, found.place) == found.place
    else:
        assert found == before


def _assert_lengths(found, lengths, missing):
    expected = len(lengths), missing, lengths.count(0)
    assert (found.count, found.missing, found.empty) == expected
    assert (found.min, found.max) == (min(lengths, default=None), max(lengths, default=None))
    assert found.mean == (sum(lengths) / len(lengths) if lengths else None)
    assert list(found.histogram) == np.bincount(np.array(lengths, int) // found.bin_width).tolist()


def assert_describes(column, layout, at):
    """That a `ColumnSummary` is true of the items at some positions, which may repeat."""
    lists, missing, here = list(column.lists), 0, 0
    while True:
        layout = _regular(layout)
        if layout.is_option or layout.is_indexed:
            picked = [_picked(layout, i) for i in at]
            here += picked.count(None)
            layout, at = layout.content, [i for i in picked if i is not None]
        elif layout.is_list and not _is_text(layout):
            _assert_lengths(lists.pop(0), [len(_items(layout, i)) for i in at], here)
            missing, here = missing + here, 0
            layout, at = layout.content, [j for i in at for j in _items(layout, i)]
        else:
            break
    count = len(at)
    if layout.is_union:
        for tag, (member, one) in enumerate(zip(column.members, layout.contents, strict=True)):
            inside = [int(layout.index[i]) for i in at if layout.tags[i] == tag]
            assert_describes(member, one, inside)
            none = sum(_picked(one, i) is None for i in inside) if one.is_option else 0
            here, count = here + none, count - none
    elif layout.is_record:
        for below, one in zip(column.fields, layout.contents, strict=True):
            assert_describes(below, one, at)
    elif _is_text(layout):
        _assert_lengths(column.strings, [len(_items(layout, i)) for i in at], here)
    elif layout.is_numpy and layout.dtype.kind == "b":
        assert column.true == layout.data[at].sum()
    elif layout.is_numpy and layout.dtype.kind != "c":
        values = [value for value in layout.data[at] if value == value]
        assert (column.min, column.max) == (min(values, default=None), max(values, default=None))
    assert (column.count, column.missing, lists) == (count, missing + here, [])
