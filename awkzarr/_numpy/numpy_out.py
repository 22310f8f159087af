"""From awkward layouts to NumPy arrays.

Each step is given the positions wanted from a node, where a negative one stands for a missing
value or for padding. So node classes, and content that no row reaches, make no difference.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from awkzarr._errors import column_name
from awkzarr._numpy import arrays, dtypes
from awkzarr._numpy.arrays import Array, Integers, Rows
from awkzarr._numpy.fills import Path, fit, numpy_default
from awkzarr._numpy.numpy_in import Content, misshapen

# Cells of one length are cut out together, which pays if there are this many on average.
_GROUP = 32


class Lists(NamedTuple):
    content: Content
    starts: Integers
    counts: Integers
    missing: Array


class Shapes(NamedTuple):
    """The checked fields of "awkzarr.ndarray" records."""

    ranks: Integers
    dimensions: Integers
    data: Lists

    def by_rank(self) -> Iterator[tuple[Integers, Integers]]:
        """For each rank: the rows that have it, and a table of their shapes."""
        starts, rows = arrays.offsets_of(self.ranks), np.flatnonzero(~self.data.missing)
        for group in arrays.groups(self.ranks[rows]):
            at = rows[group]
            yield at, self.dimensions[starts[at, None] + np.arange(self.ranks[at[0]])]


def _missing(rows: Rows) -> Array:
    return np.zeros(arrays.count(rows), bool) if isinstance(rows, slice) else rows < 0


def _pick(values: Array, rows: Rows, blank: Any) -> Array:
    if isinstance(rows, slice) or not (missing := rows < 0).any():
        return values[rows]
    if not len(values):
        return np.full(len(rows), blank, values.dtype)
    picked = values.take(rows, mode="clip")
    picked[missing] = blank
    return picked


def _index(index: Any, rows: Rows, blank: int) -> Integers:
    values = index.data
    if isinstance(rows, slice):
        return values[rows].astype(np.int64, copy=False)  # type: ignore[no-any-return]
    picked = _pick(values, rows, 0).astype(np.int64, copy=False)
    picked[rows < 0] = blank
    return picked


def _unwrapped(node: Content, rows: Rows) -> tuple[Content, Rows, bool]:
    """Look through options and indexes. The flag tells whether there was an option."""
    optional = False
    while node.is_option or node.is_indexed:
        if node.is_option:
            node, optional = node.to_IndexedOptionArray64(), True
        node, rows = node.content, np.maximum(_index(node.index, rows, -1), -1)
    if node.is_numpy and node.data.ndim > 1:
        node = node.to_RegularArray()
    return node, rows, optional


def _lists(node: Content, rows: Rows) -> Lists:
    node, rows, _ = _unwrapped(node, rows)
    starts = _index(node.starts, rows, 0)
    return Lists(node.content, starts, _index(node.stops, rows, 0) - starts, _missing(rows))


def is_ndarray(node: Content) -> bool:
    """Whether a node is a whole "awkzarr.ndarray" record, and not some columns of one."""
    if not (node.is_record and node.parameter("__record__") == dtypes.NDARRAY):
        return False
    return sorted(node.fields) == ["data", "shape"]


def shapes_of(node: Content, rows: Rows) -> Shapes:
    problem = f'an "{dtypes.NDARRAY}" record'
    fields = [_unwrapped(node.content(name), rows)[:2] for name in ("shape", "data")]
    if not all(field.is_list for field, _ in fields):
        raise ValueError(f"{problem} must have lists as its shape and its data")
    shape, data = (_lists(*field) for field in fields)
    leaf, items, _ = _unwrapped(shape.content, arrays.items_of(shape.starts, shape.counts))
    if arrays.count(items) and not (leaf.is_numpy and leaf.dtype.kind in "iu"):
        raise ValueError(f"{problem} must have integers in its shape")
    dimensions = _index(leaf, items, -1) if arrays.count(items) else np.empty(0, np.int64)
    shapes = Shapes(shape.counts, dimensions, data)
    for at, table in shapes.by_rank():
        wrong = misshapen(table, data.counts[at])
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{problem} has the shape {tuple(table[row].tolist())!s:.200} "
                f"but {data.counts[at[row]]} items"
            )
    return shapes


def _decoded(item: bytes) -> str:
    try:
        return item.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return item.decode("utf-8", "surrogateescape")


def _split(flat: Array, counts: Integers) -> Array:
    """An object array of consecutive runs of `flat`."""
    offsets = arrays.offsets_of(counts)
    plain = type(flat) is np.ndarray and flat.dtype.kind in "biufc" and flat.size
    small = plain and len(counts) >= _GROUP and flat.nbytes < 1024 * len(counts)
    groups = arrays.groups(counts) if small else []
    if not groups or len(groups) * _GROUP > len(counts):
        return arrays.objects((flat[a:b] for a, b in pairwise(offsets.tolist())), len(counts))
    # Iterating over a table makes ndarrays twice as fast as slicing does.
    cells = np.empty(len(counts), object)
    items, inner = flat.reshape(-1), flat.shape[1:]
    step = math.prod(inner)
    for at in groups:
        length = int(counts[at[0]])
        table = sliding_window_view(items, length * step)[offsets[at] * step]
        cells[at] = arrays.objects(table.reshape(len(at), length, *inner), len(at))
    return cells


class _Values(NamedTuple):
    """The parts of a masked array. `fill` is None, or a 0-d array of the dtype of `data`."""

    data: Array
    mask: Array | None = None
    fill: Any = None

    def reshaped(self, *leading: int) -> "_Values":
        shape = (*leading, *self.data.shape[1:])
        mask = None if self.mask is None else self.mask.reshape(shape)
        return _Values(self.data.reshape(shape), mask, self.fill)

    def joined(self) -> Array:
        if self.mask is None:
            return self.data
        return np.ma.MaskedArray(self.data, self.mask, fill_value=self.fill)


@dataclass(frozen=True)
class Converter:
    pad: bool
    fills: Mapping[Path, object]
    path: Path = ()

    def convert(self, node: Content) -> Array:
        values = self._values(node, slice(0, node.length), optional=False).joined()
        marked = node.parameter(dtypes.SCALAR) is True
        return values.reshape(()) if marked and values.shape == (1,) else values

    def _field(self, name: str) -> "Converter":
        return replace(self, path=(*self.path, name))

    def _values(self, node: Content, rows: Rows, optional: bool) -> _Values:
        node, rows, option = _unwrapped(node, rows)
        optional = (optional or option) and not self.pad
        if node.is_numpy:
            return self._numbers(node, rows, optional)
        if node.is_unknown:
            return self._unknown(node, rows)
        if node.is_union:
            return self._union(node, rows)
        if node.is_record:
            if is_ndarray(node):
                return self._field("data")._ndarrays(shapes_of(node, rows))
            return self._record(node, rows, optional)
        if node.parameter("__array__") in ("string", "bytestring"):
            return self._strings(node, rows, optional)
        if node.is_regular:
            items = self._values(node.content, arrays.regular_items(rows, node.size), optional)
            return items.reshaped(arrays.count(rows), node.size)
        lists = _lists(node, rows)
        return self._padded(lists) if self.pad else _Values(self._cells(lists))

    def _fill(self, node: Content) -> Any:
        """The column's fill value, fitted again: an append may have promoted the column."""
        if self.path in self.fills:
            try:
                return fit(self.fills[self.path], node.form, self.path)
            except ValueError:
                if self.pad:
                    raise
        return None

    def _masked(self, data: Array, rows: Rows, fill: Any) -> _Values:
        own = None if fill is None else np.array(fill, data.dtype)
        # NumPy's default does not fit narrow dtypes; it stays the default if left unsaid.
        if own is not None and data.dtype.kind != "T":
            own = None if own.tobytes() == numpy_default(data.dtype).tobytes() else own
        return _Values(data, _missing(rows), own)

    def _numbers(self, node: Content, rows: Rows, optional: bool) -> _Values:
        fill = self._fill(node) if optional or self.pad else None
        data = _pick(node.data, rows, np.zeros((), node.dtype) if fill is None else fill)
        data = np.require(data, dtypes.with_byteorder(node.dtype, node.parameters), ["C", "W"])
        return self._masked(data, rows, fill) if optional else _Values(data)

    def _unknown(self, node: Content, rows: Rows) -> _Values:
        if self.pad:
            fill = self._fill(node)
            return _Values(np.full(arrays.count(rows), 0.0 if fill is None else fill))
        return _Values(np.full(arrays.count(rows), None, object))

    def _strings(self, node: Content, rows: Rows, optional: bool) -> _Values:
        text = node.parameter("__array__") == "string"
        lists = _lists(node, rows)
        raw = lists.content.data[arrays.items_of(lists.starts, lists.counts)].tobytes()
        items: list[Any] = [raw[a:b] for a, b in pairwise(arrays.offsets_of(lists.counts).tolist())]
        if text:
            items = list(map(_decoded, items))
        fill = self._fill(node) if optional or self.pad else None
        if fill is not None:
            for at in np.flatnonzero(lists.missing).tolist():
                items[at] = fill

        dtype = _string_dtype(node, items, text)
        data = arrays.zeros((len(items),), dtype)
        if dtype.itemsize:
            data[:] = arrays.objects(items, len(items))
        na_object = None if dtype.kind == "O" else getattr(dtype, "na_object", "")
        if optional and not isinstance(na_object, str):
            data[lists.missing] = na_object
        elif optional:
            return self._masked(data, rows, fill)
        return _Values(data)

    def _record(self, node: Content, rows: Rows, optional: bool) -> _Values:
        fields = {
            name: self._field(name)._values(content, rows, optional)
            for name, content in zip(node.fields, node.contents, strict=True)
        }
        for name, field in fields.items():
            # NumPy does not allow StringDType inside a structured dtype.
            if field.data.dtype.kind == "T":
                fields[name] = _Values(field.data.astype(object), field.mask)
        shapes = {name: (field.data.dtype, field.data.shape[1:]) for name, field in fields.items()}
        data = arrays.zeros((arrays.count(rows),), dtypes.struct(shapes, node.parameters))
        for name, field in fields.items():
            data[name] = field.data
        if all(field.mask is None for field in fields.values()):
            return _Values(data)

        mask = np.zeros(len(data), np.ma.make_mask_descr(data.dtype))
        fill = None
        for name, field in fields.items():
            if field.mask is not None:
                mask[name] = field.mask
            if field.fill is not None:
                fill = numpy_default(data.dtype) if fill is None else fill
                fill[name] = field.fill
        return _Values(data, mask, fill)

    def _items(self, lists: Lists) -> Array:
        if lists.content.is_unknown:
            return np.empty(0)
        rows = arrays.items_of(lists.starts, lists.counts)
        return self._values(lists.content, rows, optional=False).joined()

    def _cells(self, lists: Lists) -> Array:
        cells = _split(self._items(lists), lists.counts)
        cells[lists.missing] = None
        return cells

    def _padded(self, lists: Lists) -> _Values:
        longest = int(lists.counts.max(initial=0))
        arrays.check_room(16 * len(lists.counts) * longest)
        steps = np.arange(longest)
        rows = lists.starts[:, None] + steps
        rows[steps >= lists.counts[:, None]] = -1
        items = self._values(lists.content, rows.reshape(-1), optional=False)
        return items.reshaped(len(lists.counts), longest)

    def _ndarrays(self, shapes: Shapes) -> _Values:
        if self.pad:
            return self._padded_ndarrays(shapes)
        cells = self._cells(shapes.data)
        for at, table in shapes.by_rank():
            if table.shape[1] != 1:
                pairs = zip(cells[at], table.tolist(), strict=True)
                shaped = (cell.reshape((*shape, *cell.shape[1:])) for cell, shape in pairs)
                cells[at] = arrays.objects(shaped, len(at))
        return _Values(cells)

    def _padded_ndarrays(self, shapes: Shapes) -> _Values:
        ranks, data = list(shapes.by_rank()), shapes.data
        if len(ranks) > 1:
            raise ValueError(
                f"the arrays in {column_name(self.path[:-1])} have {ranks[0][1].shape[1]} and "
                f"{ranks[1][1].shape[1]} dimensions, so no dense array holds them. "
                "Use pad=False, or choose rows of one kind."
            )
        at, table = ranks[0] if ranks else (np.empty(0, np.int64), np.empty((0, 1), np.int64))
        box = table.max(axis=0, initial=0).tolist()
        arrays.check_room(16 * len(data.counts) * math.prod(box))
        rows = np.full((len(data.counts), *box), -1, np.int64)
        if rows.size:
            inside = np.zeros(rows.shape, bool)
            inside[at] = True
            for axis, longest in enumerate(box):
                steps = np.arange(longest).reshape(-1, *[1] * (len(box) - axis - 1))
                inside[at] &= steps < table[:, axis].reshape(-1, *[1] * len(box))
            rows[inside] = arrays.listed(arrays.items_of(data.starts, data.counts))
        return self._values(data.content, rows.reshape(-1), optional=False).reshaped(*rows.shape)

    def _union(self, node: Content, rows: Rows) -> _Values:
        if self.pad:
            raise ValueError(
                f"{column_name(self.path)} holds values of several types, so no dense array "
                "holds it. Use pad=False, or leave the column out."
            )
        tags, index = _index(node.tags, rows, -1), _index(node.index, rows, -1)
        cells = np.full(len(tags), None, object)
        for tag, content in enumerate(node.contents):
            at = np.flatnonzero(tags == tag)
            member, items, _ = _unwrapped(content, index[at])
            present = ~_missing(items)
            values = self._values(member, arrays.listed(items)[present], optional=False).joined()
            cells[at[present]] = arrays.objects(values, len(values))
        return _Values(cells)


def _string_dtype(node: Content, items: list[Any], text: bool) -> dtypes.DType:
    if node.is_regular and not text:
        with suppress(TypeError):
            return np.dtype(f"V{node.size}")
    if text and (dtype := dtypes.stringdtype(node.parameters)) is not None:
        return dtype
    width, null = dtypes.width(node.parameters), "\0" if text else b"\0"
    # A fixed-width string cannot end in a null character.
    if width is None or any(item.endswith(null) for item in items):
        return np.dtype(object)
    width = max(width, max(map(len, items), default=0))
    return dtypes.with_byteorder(np.dtype(f"{'U' if text else 'S'}{width}"), node.parameters)


def materialized(array: Any) -> Content:
    """The layout of an array, in main memory."""
    layout = ak.to_layout(array, allow_record=False, primitive_policy="error")
    return ak.to_backend(ak.materialize(layout, highlevel=False), "cpu", highlevel=False)
