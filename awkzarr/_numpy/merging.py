"""Joins layouts end to end, as `ak.concatenate` does, but never makes floats of integers."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._nodes.base import DType
from awkzarr._ranges import Array

#: The fields that lead to some values, with None for each level of lists.
_Place = tuple[str | None, ...]


def integer_dtype(arrays: list[Array]) -> DType | None:
    """The dtype for uint64 beside signed integers, of which NumPy makes floats. Else None."""
    found = {array.dtype for array in arrays if array.size}
    if {dtype.kind for dtype in found} != {"i", "u"} or np.dtype(np.uint64) not in found:
        return None
    filled = [np.ma.filled(array, 0) for array in arrays if array.size]
    low, high = min(int(one.min()) for one in filled), max(int(one.max()) for one in filled)
    if low < 0 and high >= 2**63:
        raise ValueError(f"a column has both {low} and {high}, and no type of integer holds both")
    return np.dtype(np.int64 if high < 2**63 else np.uint64)


def concatenated(members: list[Content]) -> Content:
    if len(members) == 1:
        return members[0]
    found: dict[_Place, list[Array]] = defaultdict(list)

    def collect(place: _Place, values: Array) -> Array:
        if values.dtype.kind in "iu":
            found[place].append(values)
        return values

    for one in members:
        _mapped(one, collect)
    dtypes = {place: integer_dtype(arrays) for place, arrays in found.items()}

    def convert(place: _Place, values: Array) -> Array:
        dtype = dtypes[place] if values.dtype.kind in "iu" else None
        return values if dtype is None else values.astype(dtype, copy=False)

    members = [_mapped(one, convert) for one in members]
    return ak.concatenate(members, mergebool=False, highlevel=False)


def _mapped(layout: Any, change: Callable[[_Place, Array], Array], place: _Place = ()) -> Content:
    if layout.is_unknown or layout.parameter("__array__") in ("string", "bytestring"):
        return layout
    if layout.is_numpy:
        return layout.copy(data=change((*place, *[None] * (layout.data.ndim - 1)), layout.data))
    if layout.is_record:
        named = zip(layout.fields, layout.contents, strict=True)
        return layout.copy(contents=[_mapped(one, change, (*place, name)) for name, one in named])
    if layout.is_union:
        return layout.copy(contents=[_mapped(one, change, place) for one in layout.contents])
    inner = (*place, None) if layout.is_list else place
    return layout.copy(content=_mapped(layout.content, change, inner))
