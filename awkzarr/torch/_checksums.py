"""Checksums for a saved state, which show that a view has the same rows and values as before.

They must be equal in every process and run, which the bytes of a pickle are not.
"""

import zlib
from collections.abc import Iterator

import msgspec
import numpy as np

from awkzarr._core.filter import Expr
from awkzarr._core.filter.checking import Bound, text_and_values
from awkzarr._core.filter.comparisons import Group, Listed
from awkzarr._core.filter.given_keys import KeyRows
from awkzarr._core.layout import assembly
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.cut_source import CutSource
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Concatenation, Source
from awkzarr._core.read.view import View


def of_rows(view: View) -> int:
    """Return a checksum of the numbers that a view's rows have in their dataset, in order."""
    whole, numbers = view.in_dataset, view.all
    if whole.rows is not None:
        # Updates and compactions change a row's stored position, but not its number.
        stored = whole.source.rows
        numbers = stored.sorting().pick(whole.rows.within(stored.cover()))
    return zlib.crc32(np.concatenate(Ranges.of(*numbers.runs).runs).astype("<i8").tobytes())


def of_expression(view: View, given: str | Expr) -> int:
    """Return a checksum of an expression, and of the fields and items that it sees in a view."""
    return zlib.crc32(ascii([_spelled(given), *_choices(view)]).encode())


def of_values(view: View) -> int:
    """Return a checksum of a dataset's values. Tags, attrs, indexes and vacuums do not count."""
    return zlib.crc32(msgspec.json.encode(_contents(view.in_dataset.source)))


def _contents(source: Source) -> object:
    if isinstance(source, Snapshot):
        return source.state.parts, source.state.edits
    return list(map(_contents, source.sources)) if isinstance(source, Concatenation) else None


def _choices(view: View) -> Iterator[object]:
    """Yield the field names and the `items=` that have led to a view."""
    yield view.prefix
    source = view.source
    while isinstance(source, CutSource):
        yield [(places, _spelled(given)) for places, given in source.cuts.expressions()]
        source = source.whole
    if view.origin is not None:
        # The view comes from an index of names, such as `ds[["a", "b"], "x"]`.
        yield getattr(getattr(source, "reader", None), "keys", None)
        yield from _choices(view.origin)


def _spelled(given: str | Expr) -> object:
    text, values = text_and_values(given)
    return text, [(name, _spelled_value(values[name])) for name in sorted(values)]


def _spelled_value(value: Bound) -> object:
    """Spell out a named value in full. Many values are sorted, as they may come from a set."""
    if isinstance(value, KeyRows):
        return sorted(map(ascii, assembly.build(value.tree).to_list()))
    if isinstance(value, Listed):
        return sorted(ascii(_spelled_value(one)) for one in value.groups), value.has_none
    if isinstance(value, Group):
        return str(value.type), sorted(map(ascii, value.values.tolist()))
    return (value.dtype.name, value.item()) if isinstance(value, np.generic) else value
