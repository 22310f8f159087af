"""Python rows that have arrays somewhere inside them, as a layout.

The lists, records, options and unions are those that `ak.from_iter` makes. But that goes through
an array item by item, and widens its dtype. Here each column's arrays are joined by NumPy, and
`ak.from_iter` gets only the columns that have none. The values of `objects.py` count as arrays.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from itertools import chain, compress
from types import NoneType
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._numpy import flattening, layouts, merging, numpy_in, objects
from awkzarr._numpy.arrays import lengths
from awkzarr._ranges import Array, offsets_from

_SCALARS = frozenset({NoneType, bool, int, float, complex, str, bytes})
_TABLE_MEMBERS = ("columns", "keys", "__dataframe__", "__arrow_c_stream__")


def is_tensor(kind: type) -> bool:
    return any(base.__module__ == "torch" for base in kind.__mro__)


def as_ndarray(value: Any) -> Array:
    """`np.asarray`, which also takes a tensor that has a gradient or is on another device."""
    if is_tensor(type(value)):
        # NumPy has no bfloat16, and float32 holds each one exactly.
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
        value = value.numpy(force=True)
    return np.asarray(value)


@cache
def _needs_care(kind: type) -> bool:
    """Whether a value may be an array, hide one, or be a table that iterating would garble."""
    if issubclass(kind, ak.Array | ak.Record | Content | np.generic | str | bytes):
        return False
    return issubclass(kind, Iterator) or any(
        hasattr(kind, name) for name in ("__array__", *_TABLE_MEMBERS)
    )


def holds_arrays(item: Any) -> bool:
    if isinstance(item, dict):
        item = item.values()
    elif not isinstance(item, list | tuple):
        return _needs_care(item.__class__) or objects.is_special(item)
    return not _SCALARS.issuperset(map(type, item)) and any(map(holds_arrays, item))


def from_rows(rows: Iterable[Any]) -> Content:
    """The layout of some rows. An iterator is gone through once."""
    try:
        if isinstance(rows, list | tuple):
            if holds_arrays(rows):
                return _layout(_plain(list(rows), copy=False))
            return ak.from_iter(rows, highlevel=False)
        # Rows without arrays go straight to awkward's buffers, so no list of them is ever held.
        later, rest = list[Any](), iter(rows)
        start = ak.from_iter(_until_an_array(rest, later), highlevel=False)
        if not later:
            return start
        return _layout([*start.to_list(), *later, *(_plain(row, copy=True) for row in rest)])
    except RecursionError:
        raise ValueError("a row contains itself, or is nested too deeply") from None


def _until_an_array(rows: Iterator[Any], found: list[Any]) -> Iterator[Any]:
    for row in rows:
        if holds_arrays(row):
            found.append(_plain(row, copy=True))
            return
        yield row


def _plain(item: Any, *, copy: bool) -> Any:
    """A value with an ndarray for each array in it, and a list for each iterator.

    `copy` is for what an iterator gave, as it may fill the same objects for its next item.
    """
    if type(item) in _SCALARS:
        return item
    if isinstance(item, dict):
        return {key: _plain(value, copy=copy) for key, value in item.items()}
    if isinstance(item, list | tuple):
        flat = _SCALARS.issuperset(map(type, item))
        items = list(item) if flat else [_plain(one, copy=copy) for one in item]
        return tuple(items) if isinstance(item, tuple) else items
    if not _needs_care(item.__class__):
        return None if objects.is_missing(item) else item
    if isinstance(item, Iterator):
        return [_plain(one, copy=True) for one in item]
    if not isinstance(item, np.ndarray):
        if not (is_tensor(type(item)) or _has_numpy_values(item)):
            return _plain(_as_list(item), copy=copy)
        item = as_ndarray(item)
    if item.dtype.kind in "OSUT":
        return _plain(item.tolist(), copy=copy)
    if not np.ma.isMaskedArray(item):
        item = np.asarray(item)
    return item.copy() if copy else item


def _has_numpy_values(item: Any) -> bool:
    on_a_gpu = hasattr(type(item), "__cuda_array_interface__")
    return isinstance(getattr(item, "dtype", None), np.dtype) and not on_a_gpu


def _as_list(item: Any) -> Any:
    """A column that has types of its own, such as Arrow's, which NumPy would change."""
    for name in ("tolist", "to_list"):
        if hasattr(type(item), name):
            return getattr(item, name)()
    if any(hasattr(type(item), name) for name in _TABLE_MEMBERS):
        raise TypeError(
            f"a row holds a {type(item).__name__}, which looks like a table. Make a dict of it, "
            "or give each table to Writer.write."
        )
    return np.asarray(item)


def _layout(items: list[Any]) -> Content:
    """For values that are `_plain`."""
    if not holds_arrays(items):
        return ak.from_iter(items, highlevel=False)
    groups = _grouped(objects.kinds(items, list(map(_kind, items))))
    if None in groups:
        present = np.ones(len(items), bool)
        present[groups[None]] = False
        return layouts.optional(present, _layout([*compress(items, present)]))
    members = [_of_one_kind(kind, [items[i] for i in at]) for kind, at in groups.items()]
    return _in_order(members, groups.values())


def _kind(item: Any) -> Hashable:
    if isinstance(item, np.ndarray):
        return list if item.ndim else _family(item)
    if isinstance(item, tuple):
        return len(item)
    return type(item) if isinstance(item, list | dict) else None if item is None else object


def _family(array: Array) -> Hashable:
    """Equal for arrays whose items NumPy can join without making one kind of value another."""
    dtype = array.dtype
    return array.ndim, dtype if dtype.kind == "V" else "f" if dtype.kind in "iufc" else dtype.kind


def _grouped(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for at, key in enumerate(keys):
        groups[key].append(at)
    return groups


def _in_order(members: list[Content], places: Iterable[list[int]]) -> Content:
    """The items of several layouts, each at its place."""
    if len(members) == 1:
        return members[0]
    return merging.concatenated(members)[np.argsort(np.concatenate(list(places)))].to_packed()


def _of_one_kind(kind: Hashable, items: list[Any]) -> Content:
    if kind is list:
        return _lists(items)
    if kind in objects.KINDS:
        return objects.layout_of(kind, items)
    if kind is dict:
        names = list(dict.fromkeys(chain.from_iterable(items)))
        if odd := [name for name in names if not isinstance(name, str)]:
            raise TypeError(f"the keys of a row must be strings, not {odd[0]!r}")
        fields = [_layout([item.get(name) for item in items]) for name in names]
        return ak.contents.RecordArray(fields, names, len(items))
    if isinstance(kind, int):
        slots = [_layout(list(slot)) for slot in zip(*items, strict=True)]
        return ak.contents.RecordArray(slots, None, len(items))
    return _layout(items) if kind is object else _items(items)


def _lists(items: list[Any]) -> Content:
    """For Python lists and arrays, side by side."""
    counts = lengths(items)
    # An empty one has no say in the type, unless all are empty: `np.array([])` is float64.
    deciding = counts > 0 if counts.any() else np.ones(len(items), bool)
    at = np.flatnonzero(deciding)
    groups = _grouped(list if isinstance(items[i], list) else _family(items[i]) for i in at)
    contents = []
    for kind, places in groups.items():
        some = [items[i] for i in at[places]]
        contents.append(_layout([*chain.from_iterable(some)]) if kind is list else _items(some))
    if len(contents) == 1:
        return layouts.lists(counts, contents[0])
    order = at[np.concatenate(list(groups.values()))]
    starts = np.zeros(len(items), np.int64)
    starts[order] = offsets_from(counts[order])[:-1]
    bounds = map(ak.index.Index64, (starts, starts + counts))
    return ak.contents.ListArray(*bounds, merging.concatenated(contents)).to_packed()


def _items(arrays: list[Array]) -> Content:
    """The items along the first axis of arrays of one `_family`. Further axes become lists."""
    flat = flattening.flat_items(arrays, merging.integer_dtype(arrays))
    mask = flattening.flat_mask(arrays, set(map(type, arrays)), flat.dtype)
    content = plain_layout(flat if mask is None else np.ma.MaskedArray(flat, mask))
    shapes = np.array([array.shape for array in arrays], np.int64)
    for axis in range(arrays[0].ndim - 1, 0, -1):
        content = layouts.lists(np.repeat(shapes[:, axis], shapes[:, :axis].prod(1)), content)
    return content


def plain_layout(values: Array) -> Content:
    """An array's layout without the parameters for its dtype, so that it joins Python's values."""
    if values.ndim == 1 and numpy_in.is_plain(values):
        return ak.contents.NumpyArray(values)
    if values.dtype.kind == "O":
        return layouts.regular(from_rows(values.reshape(-1).tolist()), values.shape)
    return _without_dtype_parameters(numpy_in.layout_of(values))


def _without_dtype_parameters(layout: Content) -> Content:
    kept = {k: v for k, v in layout.parameters.items() if not k.startswith("awkzarr.")} or None
    if layout.is_record:
        contents = [_without_dtype_parameters(one) for one in layout.contents]
        return layout.copy(contents=contents, parameters=kept)
    if layout.is_list or layout.is_option:
        return layout.copy(content=_without_dtype_parameters(layout.content), parameters=kept)
    return layout.copy(parameters=kept) if layout.is_numpy else layout
