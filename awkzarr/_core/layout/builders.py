"""Building NumPy arrays and awkward layouts from flat items and their counts or shapes."""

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


def _physical_memory() -> int:
    try:
        return max(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 2**30)
    except (AttributeError, OSError, ValueError):
        # Windows has no sysconf. It does not overcommit memory either, so NumPy raises in time.
        return sys.maxsize


_MEMORY = _physical_memory()


def check_memory(nbytes: float) -> None:
    """Raise MemoryError if `nbytes` is more than this machine's memory.

    A size may come from a stored file. A system that overcommits would grant any size, and then
    kill the process when it uses the memory.
    """
    if nbytes > _MEMORY:
        raise MemoryError(
            f"the result needs {nbytes / 2**30:,.0f} GiB, more than this machine has. "
            "Ask for fewer rows or columns."
        )


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Return `np.zeros(shape, dtype)`, or raise MemoryError if it cannot fit in memory."""
    itemsize = np.dtype(dtype).itemsize
    check_memory(math.prod(shape) * itemsize)
    # np.zeros would widen "S0" to "S1".
    return np.zeros(shape, dtype) if itemsize else np.ndarray(shape, dtype)


def objects(items: Iterable[object], count: int) -> Array:
    """Return a flat object array of `count` items. `np.array` would unpack items that are lists."""
    return np.fromiter(items, object, count)


def lengths(items: Sequence[Sized]) -> Ints:
    """Return the `len` of each item."""
    return np.fromiter(map(len, items), np.int64, len(items))


def group_by(keys: Ints) -> list[Ints]:
    """Return the positions of each distinct key, by key: `[5, 2, 5]` gives `[1], [0, 2]`."""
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
    """Return an option with the items where `present` is true, and None in the other rows."""
    index = np.where(present, np.cumsum(present, dtype=np.int64) - 1, -1)
    return ak.contents.IndexedOptionArray.simplified(ak.index.Index64(index), content)


def optional_members(present: Array, content: Content) -> Content:
    """Do what `optional` does, but keep apart the members of a union that awkward would merge."""
    if not content.is_union:
        return optional(present, content)
    first, *others = content.contents
    tags, index = np.zeros(len(present), np.int8), np.full(len(present), first.length, np.int64)
    tags[present], index[present] = content.tags.data, content.index.data[: content.length]
    # Put None in the union's first member, as `ak.from_iter` does.
    members = [optional(np.arange(first.length + 1) < first.length, first)]
    members += [
        one if one.is_option else ak.contents.UnmaskedArray.simplified(one) for one in others
    ]
    return ak.contents.UnionArray(ak.index.Index8(tags), ak.index.Index64(index), members)


def union(members: Sequence[Content], places: Sequence[Ints]) -> Content:
    """Return a union in which the items of `members[i]` lie in the rows `places[i]`."""
    length = sum(map(len, places))
    tags, index = np.empty(length, np.int8), np.empty(length, np.int64)
    for tag, at in enumerate(places):
        tags[at], index[at] = tag, np.arange(len(at))
    return ak.contents.UnionArray(ak.index.Index8(tags), ak.index.Index64(index), members)


def strings(items: Sequence[bytes], *, text: bool, parameters: Parameters | None = None) -> Content:
    """Return a layout of strings from their UTF-8 if `text` is true, and else of bytestrings."""
    return cut_strings(bytearray().join(items), lengths(items), text=text, parameters=parameters)


def cut_strings(
    joined: bytearray, counts: Ints, *, text: bool, parameters: Parameters | None = None
) -> Content:
    """Do what `strings` does, given all the bytes end to end and the length of each string."""
    data = np.frombuffer(joined, np.uint8)
    characters = ak.contents.NumpyArray(data, parameters={"__array__": "char" if text else "byte"})
    kind = "string" if text else "bytestring"
    return lists(counts, characters, {"__array__": kind, **(parameters or {})})


# The shapes of many ndarrays are held as `ranks`, the number of axes that each has, and
# `dimensions`, all the shapes end to end. For (2, 3) and (4,) these are [2, 1] and [2, 3, 4].


def ndarray_records(data: Content, ranks: Ints, sizes: Ints, dimensions: Ints) -> Content:
    """Return arrays of any shapes as "awkzarr.ndarray" records. `sizes` counts their items."""
    return ak.contents.RecordArray(
        [lists(ranks, ak.contents.NumpyArray(dimensions)), lists(sizes, data)],
        ["shape", "data"],
        len(ranks),
        parameters={"__record__": ndarrays.NAME},
    )


def ndarray_lists(data: Content, counts: Ints, inner: Sequence[int]) -> Content:
    """Return arrays that differ only in their first axis as lists, with the lengths `counts`."""
    return lists(counts, regular(data, (int(counts.sum()), *inner)))


def inner_shape(ranks: Ints, dimensions: Ints) -> tuple[int, ...] | None:
    """Return the shape that all the arrays have after their first axis, or None if they differ."""
    if not len(ranks):
        return ()
    if ranks[0] == 0 or (ranks != ranks[0]).any():
        return None
    inner = dimensions.reshape(len(ranks), -1)[:, 1:]
    return tuple(inner[0].tolist()) if (inner == inner[0]).all() else None


def misshapen(shapes: Ints, sizes: Ints) -> Array:
    """Return a boolean for each row of `shapes`, true unless that shape holds `sizes[i]` items."""
    # Floats cannot wrap around, and are exact for any size that fits in memory.
    with np.errstate(all="ignore"):
        wrong: Array = (shapes < 0).any(axis=1) | (shapes.prod(1, np.float64) != sizes)
    return wrong
