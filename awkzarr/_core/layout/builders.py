"""Small builders of awkward layouts, from flat items and the counts or shapes that divide them."""

import math
import os
import sys
from collections.abc import Iterable, Sequence, Sized

import awkward as ak
import numpy as np
from awkward.contents import Content
from numpy.typing import DTypeLike

from awkzarr._core.layout import ndarrays
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.ranges import Array, Ints, offsets_from

# JOINED: Making NumPy arrays whose sizes may come from a stored file, and grouping their items.


def _physical_memory() -> int:
    try:
        return max(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 2**30)
    except (AttributeError, OSError, ValueError):
        # Windows has no sysconf. It does not overcommit either, so NumPy's own error will do.
        return sys.maxsize


_MEMORY = _physical_memory()


def check_memory(nbytes: float) -> None:
    """Raise MemoryError if so many bytes cannot fit in this machine.

    A system that overcommits would grant them, and kill the process when it uses them.
    """
    if nbytes > _MEMORY:
        raise MemoryError(
            f"the result needs {nbytes / 2**30:,.0f} GiB, more than this machine has. "
            "Ask for fewer rows or columns."
        )


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """`np.zeros`, after `check_memory`."""
    itemsize = np.dtype(dtype).itemsize
    check_memory(math.prod(shape) * itemsize)
    # np.zeros would widen "S0" to "S1".
    return np.zeros(shape, dtype) if itemsize else np.ndarray(shape, dtype)


def objects(items: Iterable[object], count: int) -> Array:
    """An object array of exactly these items; `np.array` would look inside them."""
    return np.fromiter(items, object, count)


def lengths(items: Sequence[Sized]) -> Ints:
    """The `len` of each item."""
    return np.fromiter(map(len, items), np.int64, len(items))


def group_by(keys: Ints) -> list[Ints]:
    """The positions of each distinct key, smallest key first: `[5, 2, 5]` gives `[1], [0, 2]`."""
    if not len(keys):
        return []
    # NumPy sorts narrow integers in linear time.
    narrow = keys.astype(np.uint16) if keys.min() >= 0 and keys.max() < 2**16 else keys
    order = np.argsort(narrow, kind="stable").astype(np.int64, copy=False)
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def regular(content: Content, shape: Sequence[int]) -> Content:
    """Give flat items a shape: 6 numbers and `(2, 3)` make the type `2 * 3 * number`."""
    for axis in range(len(shape) - 1, 0, -1):
        content = ak.contents.RegularArray(content, shape[axis], math.prod(shape[:axis]))
    return content


def lists(counts: Ints, content: Content, parameters: Parameters | None = None) -> Content:
    """Cut items into lists of the given lengths."""
    offsets = ak.index.Index64(offsets_from(counts))
    return ak.contents.ListOffsetArray(offsets, content, parameters=parameters)


def optional(present: Array, content: Content) -> Content:
    """Put the items where `present` is true, and None in the other places."""
    index = np.where(present, np.cumsum(present, dtype=np.int64) - 1, -1)
    return ak.contents.IndexedOptionArray.simplified(ak.index.Index64(index), content)


def optional_members(present: Array, content: Content) -> Content:
    """As `optional`, but a union keeps its members, which awkward would merge where it can."""
    if not content.is_union:
        return optional(present, content)
    first, *others = content.contents
    tags, index = np.zeros(len(present), np.int8), np.full(len(present), first.length, np.int64)
    tags[present], index[present] = content.tags.data, content.index.data[: content.length]
    # As from `ak.from_iter`, the first member holds the None.
    members = [optional(np.arange(first.length + 1) < first.length, first)]
    members += [
        one if one.is_option else ak.contents.UnmaskedArray.simplified(one) for one in others
    ]
    return ak.contents.UnionArray(ak.index.Index8(tags), ak.index.Index64(index), members)


def union(members: Sequence[Content], places: Sequence[Ints]) -> Content:
    """Put the items of each member at its places."""
    length = sum(map(len, places))
    tags, index = np.empty(length, np.int8), np.empty(length, np.int64)
    for tag, at in enumerate(places):
        tags[at], index[at] = tag, np.arange(len(at))
    return ak.contents.UnionArray(ak.index.Index8(tags), ak.index.Index64(index), members)


def strings(items: Sequence[bytes], *, text: bool, parameters: Parameters | None = None) -> Content:
    """Strings, from their UTF-8, if `text`; otherwise bytestrings."""
    return cut_strings(bytearray().join(items), lengths(items), text=text, parameters=parameters)


def cut_strings(
    joined: bytearray, counts: Ints, *, text: bool, parameters: Parameters | None = None
) -> Content:
    """As `strings`, from their bytes end to end."""
    data = np.frombuffer(joined, np.uint8)
    characters = ak.contents.NumpyArray(data, parameters={"__array__": "char" if text else "byte"})
    kind = "string" if text else "bytestring"
    return lists(counts, characters, {"__array__": kind, **(parameters or {})})


# The shapes of many ndarrays are held as `ranks`, the number of axes that each has, and
# `dimensions`, all the shapes end to end. For (2, 3) and (4,) these are [2, 1] and [2, 3, 4].


def ndarray_records(data: Content, ranks: Ints, sizes: Ints, dimensions: Ints) -> Content:
    """Arrays of any shapes as "awkzarr.ndarray" records. `sizes` counts each array's items."""
    return ak.contents.RecordArray(
        [lists(ranks, ak.contents.NumpyArray(dimensions)), lists(sizes, data)],
        ["shape", "data"],
        len(ranks),
        parameters={"__record__": ndarrays.NAME},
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
