"""`ds[...]`: the leading row index and the field names say what to read; awkward does the rest."""

from typing import Any

import awkward as ak
import numpy as np

from awkzarr._progress import Progress
from awkzarr._ranges import Ranges
from awkzarr._read.rows import is_integer, positions, select
from awkzarr._read.view import FieldKey, View

_EVERYTHING = slice(None)


def _field_key(item: Any) -> FieldKey | None:
    if isinstance(item, str):
        return str(item)
    if isinstance(item, ak.Array) and str(item.type.content) == "string":
        item = item.to_list()
    if isinstance(item, np.ndarray) and item.dtype.kind == "U" and item.ndim == 1:
        item = item.tolist()
    if isinstance(item, list | tuple) and item and all(isinstance(name, str) for name in item):
        return list(map(str, item))
    return None


def _leading(item: Any, length: int, where: str) -> tuple[Ranges, list[Any], bool]:
    """The rows that a leading index needs, the items that do its work on just those rows, and
    whether those items would change nothing."""
    if isinstance(item, slice):
        return select(item, length, where), [_EVERYTHING], True
    if is_integer(item):
        return select(item, length, where), [0], False
    everything = Ranges.between(0, length), [item], False
    if item is Ellipsis:
        return everything
    array = select(item, length, where).indices if isinstance(item, range) else item
    if type(array) is not np.ndarray:
        layout = ak.to_layout(item, primitive_policy="error", string_policy="error")
        if not layout.purelist_isregular or (
            layout.purelist_depth > 1 and "?" in str(layout.form.type)
        ):
            if layout.length != length:
                raise IndexError(
                    f"{where}: the index has {layout.length:,} lists for {length:,} rows"
                )
            return everything
        if layout.is_option:
            return _with_gaps(ak.Array(layout), length, where)
        array = ak.to_numpy(layout, allow_missing=layout.purelist_depth > 1)
        if isinstance(array, np.ma.MaskedArray):
            return everything
    if array.dtype.kind == "b" and array.ndim > 1:
        outer, *inner = np.nonzero(array)
        return positions(outer, length, where), [np.arange(len(outer)), *inner], False
    rows = select(array.reshape(-1), length, where)
    numbers = np.arange(rows.count).reshape(array.shape if array.ndim > 1 else -1)
    # Awkward treats named axes differently for a list and for an array.
    return (
        rows,
        [numbers.tolist() if isinstance(item, list | tuple | range) else numbers],
        array.ndim == 1,
    )


def _with_gaps(index: Any, length: int, where: str) -> tuple[Ranges, list[Any], bool]:
    """For an index with None in it, which gives None."""
    gaps = ak.to_numpy(ak.is_none(index))
    values = ak.to_numpy(ak.drop_none(index))
    if values.dtype.kind == "b":
        mask = ak.to_numpy(ak.fill_none(index, False))
        rows, gaps = select(mask, length, where), gaps[mask | gaps]
    else:
        rows = select(values, length, where)
    places = ak.index.Index64(np.where(gaps, -1, np.cumsum(~gaps) - 1))
    numbers = ak.contents.NumpyArray(np.arange(rows.count))
    return rows, [ak.Array(ak.contents.IndexedOptionArray(places, numbers))], False


def index(view: View, key: Any) -> View | Any:
    """A narrower view for field names alone; otherwise what `array[key]` would be."""
    length = view.length
    if isinstance(key, dict):
        return view.array(Ranges.between(0, length))[key]
    items = list(key) if isinstance(key, tuple) else [key]
    names = [_field_key(item) for item in items]
    if items and None not in names:
        return view.narrowed([name for name in names if name is not None])
    # What an ellipsis stands for depends on all the fields that are left when it is reached.
    end = next((i for i, item in enumerate(items) if item is Ellipsis), len(items))
    if fields := [name for name in names[:end] if name is not None]:
        view = view.keeping(view.paths_for(fields)[0])
    rows, is_all = Ranges.between(0, length), False
    for at, item in enumerate(items):
        if names[at] is None and item is not None:
            rows, items[at : at + 1], is_all = _leading(item, length, view.name)
            break
    with Progress(None, "Reading") as progress:
        array = view.array(rows, progress)
    if is_all and len(items) == 1 and not array.named_axis:
        return array
    return array[tuple(items) if isinstance(key, tuple) or len(items) > 1 else items[0]]
