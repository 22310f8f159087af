"""Small builders of awkward layouts, from flat items and the counts or shapes that divide them."""

import math
from collections.abc import Sequence

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._numpy import dtypes
from awkzarr._numpy.arrays import lengths
from awkzarr._ranges import Array, Ints, offsets_from


def regular(content: Content, shape: Sequence[int]) -> Content:
    """Give flat items a shape: 6 numbers and `(2, 3)` make the type `2 * 3 * number`."""
    for axis in range(len(shape) - 1, 0, -1):
        content = ak.contents.RegularArray(content, shape[axis], math.prod(shape[:axis]))
    return content


def lists(counts: Ints, content: Content, parameters: dtypes.Parameters | None = None) -> Content:
    """Cut items into lists of the given lengths."""
    offsets = ak.index.Index64(offsets_from(counts))
    return ak.contents.ListOffsetArray(offsets, content, parameters=parameters)


def optional(present: Array, content: Content) -> Content:
    """Put the items where `present` is true, and None in the other places."""
    index = np.where(present, np.cumsum(present, dtype=np.int64) - 1, -1)
    return ak.contents.IndexedOptionArray.simplified(ak.index.Index64(index), content)


def strings(
    items: Sequence[bytes], *, text: bool, parameters: dtypes.Parameters | None = None
) -> Content:
    """Strings, from their UTF-8, if `text`; otherwise bytestrings."""
    data = np.frombuffer(bytearray().join(items), np.uint8)
    characters = ak.contents.NumpyArray(data, parameters={"__array__": "char" if text else "byte"})
    kind = "string" if text else "bytestring"
    return lists(lengths(items), characters, {"__array__": kind, **(parameters or {})})


# The shapes of many ndarrays are held as `ranks`, the number of axes that each has, and
# `dimensions`, all the shapes end to end. For (2, 3) and (4,) these are [2, 1] and [2, 3, 4].


def ndarray_records(data: Content, ranks: Ints, sizes: Ints, dimensions: Ints) -> Content:
    """Arrays of any shapes as "awkzarr.ndarray" records. `sizes` counts each array's items."""
    return ak.contents.RecordArray(
        [lists(ranks, ak.contents.NumpyArray(dimensions)), lists(sizes, data)],
        ["shape", "data"],
        len(ranks),
        parameters={"__record__": dtypes.NDARRAY},
    )


def ndarray_lists(data: Content, counts: Ints, inner: Sequence[int]) -> Content:
    """Arrays that differ only in their first axis, whose lengths are `counts`, as lists."""
    return lists(counts, regular(data, (int(counts.sum()), *inner)))


def inner_shape(ranks: Ints, dimensions: Ints) -> tuple[int, ...] | None:
    """The shape that all arrays have after their first axis, if there is one."""
    if not len(ranks):
        return ()
    if ranks[0] == 0 or (ranks != ranks[0]).any():
        return None
    inner = dimensions.reshape(len(ranks), -1)[:, 1:]
    return tuple(inner[0].tolist()) if (inner == inner[0]).all() else None


def misshapen(shapes: Ints, sizes: Ints) -> Array:
    """For a table with one shape in each row, which shapes do not hold `sizes` items."""
    # Floats cannot wrap around, and are exact for any size that fits in memory.
    with np.errstate(all="ignore"):
        wrong: Array = (shapes < 0).any(axis=1) | (shapes.prod(1, np.float64) != sizes)
    return wrong
