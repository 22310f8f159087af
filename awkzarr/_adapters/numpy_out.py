"""From layouts to NumPy arrays. The table in docs/numpy.md says what each type becomes.

Each step converts a `Selection` of a layout, so content that no row reaches makes no difference.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content
from numpy.lib.stride_tricks import sliding_window_view

from awkzarr._adapters import numpy_dtypes
from awkzarr._core.errors import column_name
from awkzarr._core.layout import builders
from awkzarr._core.layout.fill_values import Fill, fit, numpy_default
from awkzarr._core.layout.flat_column import (
    SelectedLists,
    SelectedNdarrays,
    Selection,
    is_ndarray,
    select_lists,
    select_ndarrays,
    unwrap,
)
from awkzarr._core.layout.node import DType, Path
from awkzarr._core.layout.parameters import SCALAR, string_width
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

# `_split` groups lists by length if the groups have at least this many lists on average.
_MIN_GROUP = 32


def check_pad(pad: object) -> None:
    """Raise `TypeError` unless `pad` is a boolean. A value such as "left" or 5 must not pad."""
    if not (pad is None or (isinstance(pad, int | np.bool_) and pad in (0, 1))):
        raise TypeError(
            f"pad must be True or False, not {pad!r}. Lists are padded at their ends, to the "
            "longest of them."
        )


def to_numpy(array: ak.Array, *, pad: bool, fill_values: Mapping[tuple[str, ...], object]) -> Array:
    """Return the nearest NumPy array.

    Lists become cells of an object array and missing values are masked. With `pad`, both are filled
    instead: from `fill_values`, or else with zeros and empty strings.
    """
    return NumpyConverter(pad, fill_values).convert(materialized(array))


def _decoded(item: bytes) -> str:
    """Decode a stored string, also if it is not valid UTF-8.

    That takes two error handlers. NumPy's strings may hold lone surrogates, which are stored as
    three bytes each. Awkward's may hold any bytes, which are decoded as `ak.to_list` does it.
    """
    try:
        return item.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return item.decode("utf-8", "surrogateescape")


def _split(flat: Array, counts: Ints) -> Array:
    """Return an object array of consecutive runs of `flat`, with `counts` items each."""
    offsets = offsets_from(counts)
    plain = type(flat) is np.ndarray and flat.dtype.kind in "biufc" and flat.size
    small = plain and len(counts) >= _MIN_GROUP and flat.nbytes < 1024 * len(counts)
    groups = builders.group_by(counts) if small else []
    if not groups or len(groups) * _MIN_GROUP > len(counts):
        return builders.objects((flat[a:b] for a, b in pairwise(offsets.tolist())), len(counts))
    # Iterating over the rows of a 2-d array makes ndarrays twice as fast as slicing does.
    cells = np.empty(len(counts), object)
    items, inner = flat.reshape(-1), flat.shape[1:]
    step = math.prod(inner)
    for at in groups:
        length = int(counts[at[0]])
        table = sliding_window_view(items, length * step)[offsets[at] * step]
        cells[at] = builders.objects(table.reshape(len(at), length, *inner), len(at))
    return cells


class _Values(NamedTuple):
    """A masked array, taken apart. `fill` is None, or a 0-d array of the dtype of `data`."""

    data: Array
    mask: Array | None = None
    fill: Array | None = None

    def reshaped(self, *leading: int) -> "_Values":
        shape = (*leading, *self.data.shape[1:])
        mask = None if self.mask is None else self.mask.reshape(shape)
        return _Values(self.data.reshape(shape), mask, self.fill)

    def joined(self) -> Array:
        if self.mask is None:
            return self.data
        fill: Any = self.fill  # NumPy takes a 0-d array here, though its stubs do not say so.
        return np.ma.MaskedArray(self.data, self.mask, fill_value=fill)


@dataclass(frozen=True)
class NumpyConverter:
    """Converts the column at `path`; each field of a record gets a converter of its own."""

    #: Fill missing values and pad lists, so that the result is dense.
    pad: bool
    fills: Mapping[Path, object]
    path: Path = ()

    def convert(self, layout: Content) -> Array:
        values = self._values(layout, Selection.all_of(layout), optional=False).joined()
        marked = layout.parameter(SCALAR) is True
        return values.reshape(()) if marked and values.shape == (1,) else values

    def _field(self, name: str) -> "NumpyConverter":
        return replace(self, path=(*self.path, name))

    def _values(self, layout: Content, chosen: Selection, optional: bool) -> _Values:
        """Convert the chosen items. If `optional`, an option lies above, so they need a mask."""
        layout, chosen, option = unwrap(layout, chosen)
        optional = (optional or option) and not self.pad
        if layout.is_numpy:
            return self._numbers(layout, chosen, optional)
        if layout.is_unknown:
            return self._unknown(layout, chosen)
        if layout.is_union:
            return self._union(layout, chosen)
        if layout.is_record:
            if is_ndarray(layout):
                return self._field("data")._ndarrays(select_ndarrays(layout, chosen))
            return self._record(layout, chosen, optional)
        if layout.parameter("__array__") in ("string", "bytestring"):
            return self._strings(layout, chosen, optional)
        if layout.is_regular:
            items = self._values(layout.content, chosen.scaled(layout.size), optional)
            return items.reshaped(chosen.length, layout.size)
        lists = select_lists(layout, chosen)
        return self._padded(lists) if self.pad else _Values(self._cells(lists))

    def _fill(self, layout: Content) -> Fill | None:
        """Return the column's fill value in its present dtype, which an append may have changed."""
        if self.path in self.fills:
            try:
                return fit(self.fills[self.path], layout.form, self.path)
            except ValueError:
                if self.pad:
                    raise
        return None

    def _masked(self, data: Array, chosen: Selection, fill: Fill | None) -> _Values:
        own = None if fill is None else np.array(fill, data.dtype)
        # NumPy's default fill value, 999999, is stored wrapped around for a dtype such as int8.
        # Passing that back would set a fill value on an array that had none.
        if own is not None and data.dtype.kind != "T":
            own = None if own.tobytes() == numpy_default(data.dtype).tobytes() else own
        return _Values(data, chosen.gaps(), own)

    def _numbers(self, layout: Content, chosen: Selection, optional: bool) -> _Values:
        fill = self._fill(layout) if optional or self.pad else None
        data = chosen.take(layout.data, np.zeros((), layout.dtype) if fill is None else fill)
        data = np.require(
            data, numpy_dtypes.with_byteorder(layout.dtype, layout.parameters), ["C", "W"]
        )
        return self._masked(data, chosen, fill) if optional else _Values(data)

    def _unknown(self, layout: Content, chosen: Selection) -> _Values:
        if self.pad:
            fill = self._fill(layout)
            return _Values(np.full(chosen.length, 0.0 if fill is None else fill))
        return _Values(np.full(chosen.length, None, object))

    def _strings(self, layout: Content, chosen: Selection, optional: bool) -> _Values:
        text = layout.parameter("__array__") == "string"
        lists = select_lists(layout, chosen)
        raw = lists.items().take(lists.content.data).tobytes()
        items: list[Any] = [raw[a:b] for a, b in pairwise(offsets_from(lists.counts).tolist())]
        if text:
            items = list(map(_decoded, items))
        fill = self._fill(layout) if optional or self.pad else None
        if fill is not None:
            for at in np.flatnonzero(lists.missing).tolist():
                items[at] = fill

        dtype = _string_dtype(layout, items, text)
        data = builders.zeros((len(items),), dtype)
        if dtype.itemsize:
            data[:] = builders.objects(items, len(items))
        na_object = None if dtype.kind == "O" else getattr(dtype, "na_object", "")
        if optional and not isinstance(na_object, str):
            data[lists.missing] = na_object
        elif optional:
            return self._masked(data, chosen, fill)
        return _Values(data)

    def _record(self, layout: Content, chosen: Selection, optional: bool) -> _Values:
        fields = {
            name: self._field(name)._values(content, chosen, optional)
            for name, content in zip(layout.fields, layout.contents, strict=True)
        }
        for name, field in fields.items():
            # NumPy does not allow StringDType inside a structured dtype.
            if field.data.dtype.kind == "T":
                fields[name] = _Values(field.data.astype(object), field.mask)
        shapes = {name: (field.data.dtype, field.data.shape[1:]) for name, field in fields.items()}
        data = builders.zeros((chosen.length,), numpy_dtypes.struct(shapes, layout.parameters))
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

    def _items(self, lists: SelectedLists) -> Array:
        if lists.content.is_unknown:
            return np.empty(0)
        return self._values(lists.content, Selection(lists.items()), optional=False).joined()

    def _cells(self, lists: SelectedLists) -> Array:
        cells = _split(self._items(lists), lists.counts)
        cells[lists.missing] = None
        return cells

    def _padded(self, lists: SelectedLists) -> _Values:
        longest = int(lists.counts.max(initial=0))
        builders.check_memory(16 * len(lists.counts) * longest)
        present = np.arange(longest) < lists.counts[:, None]
        places = Selection(lists.items(), present.reshape(-1))
        items = self._values(lists.content, places, optional=False)
        return items.reshaped(len(lists.counts), longest)

    def _ndarrays(self, ndarrays: SelectedNdarrays) -> _Values:
        if self.pad:
            return self._padded_ndarrays(ndarrays)
        cells = self._cells(ndarrays.data)
        for at, table in ndarrays.by_rank():
            if table.shape[1] != 1:
                pairs = zip(cells[at], table.tolist(), strict=True)
                shaped = (cell.reshape((*shape, *cell.shape[1:])) for cell, shape in pairs)
                cells[at] = builders.objects(shaped, len(at))
        return _Values(cells)

    def _padded_ndarrays(self, ndarrays: SelectedNdarrays) -> _Values:
        ranks, data = list(ndarrays.by_rank()), ndarrays.data
        if len(ranks) > 1:
            raise ValueError(
                f"the arrays in {column_name(self.path[:-1])} have {ranks[0][1].shape[1]} and "
                f"{ranks[1][1].shape[1]} dimensions, so no dense array holds them. "
                "Use pad=False, or choose rows of one kind."
            )
        at, table = ranks[0] if ranks else (np.empty(0, np.int64), np.empty((0, 1), np.int64))
        box = table.max(axis=0, initial=0).tolist()
        builders.check_memory(16 * len(data.counts) * math.prod(box))
        present = np.zeros((len(data.counts), *box), bool)
        if present.size:
            present[at] = True
            for axis, longest in enumerate(box):
                steps = np.arange(longest).reshape(-1, *[1] * (len(box) - axis - 1))
                present[at] &= steps < table[:, axis].reshape(-1, *[1] * len(box))
        places = Selection(data.items(), present.reshape(-1))
        return self._values(data.content, places, optional=False).reshaped(*present.shape)

    def _union(self, layout: Content, chosen: Selection) -> _Values:
        if self.pad:
            raise ValueError(
                f"{column_name(self.path)} holds values of several types, so no dense array "
                "holds it. Use pad=False, or leave the column out."
            )
        tags, index = chosen.integers(layout.tags.data, -1), chosen.integers(layout.index.data, -1)
        cells = np.full(len(tags), None, object)
        for tag, content in enumerate(layout.contents):
            at = np.flatnonzero(tags == tag)
            member, places, _ = unwrap(content, Selection(Ranges.at(index[at])))
            values = self._values(member, Selection(places.items), optional=False).joined()
            cells[at[~places.gaps()]] = builders.objects(values, len(values))
        return _Values(cells)


def _string_dtype(layout: Content, items: list[Any], text: bool) -> DType:
    """Return the dtype that the strings came from if it still holds them, and otherwise object."""
    if layout.is_regular and not text:
        with suppress(TypeError):
            return np.dtype(f"V{layout.size}")
    if text and (dtype := numpy_dtypes.stringdtype(layout.parameters)) is not None:
        return dtype
    width, null = string_width(layout.parameters), "\0" if text else b"\0"
    # A fixed-width string cannot end in a null character.
    if width is None or any(item.endswith(null) for item in items):
        return np.dtype(object)
    width = max(width, max(map(len, items), default=0))
    return numpy_dtypes.with_byteorder(
        np.dtype(f"{'U' if text else 'S'}{width}"), layout.parameters
    )


def materialized(array: ak.Array) -> Content:
    """Return the layout of an array, with all of its buffers in main memory."""
    layout = ak.to_layout(array, allow_record=False, primitive_policy="error")
    return ak.to_backend(ak.materialize(layout, highlevel=False), "cpu", highlevel=False)
