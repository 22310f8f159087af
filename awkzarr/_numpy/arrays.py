"""Small NumPy tools for sizes and positions that may come from a stored file."""

import math
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Integers = NDArray[np.int64]
#: Positions in a node. A slice has a start and a stop, and costs no memory.
Rows = slice | Integers


def _memory() -> int:
    try:
        return max(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 2**30)
    except (AttributeError, OSError, ValueError):
        return sys.maxsize


_MEMORY = _memory()


def check_room(nbytes: float) -> None:
    """Fail now: a system that overcommits would grant the memory, then kill the process."""
    if nbytes > _MEMORY:
        raise MemoryError(
            f"the result needs {nbytes / 2**30:,.0f} GiB, more than this machine has. "
            "Ask for fewer rows or columns."
        )


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    itemsize = np.dtype(dtype).itemsize
    check_room(math.prod(shape) * itemsize)
    # np.zeros would widen "S0" to "S1".
    return np.zeros(shape, dtype) if itemsize else np.ndarray(shape, dtype)


def objects(items: Iterable[object], count: int) -> Array:
    """An object array of exactly these items; `np.array` would look inside them."""
    return np.fromiter(items, object, count)


def offsets_of(counts: Integers) -> Integers:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def count(rows: Rows) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


def listed(rows: Rows) -> Integers:
    if not isinstance(rows, slice):
        return rows
    check_room(8 * count(rows))
    return np.arange(rows.start, rows.stop, dtype=np.int64)


def items_of(starts: Integers, counts: Integers) -> Rows:
    """The positions of the items of several lists, one list after another."""
    if not counts.all():
        starts, counts = starts[counts > 0], counts[counts > 0]
    if not len(starts):
        return slice(0, 0)
    stops = starts + counts
    if np.array_equal(starts[1:], stops[:-1]):
        return slice(int(starts[0]), int(stops[-1]))
    check_room(16 * float(counts.sum(dtype=np.float64)))
    offsets = offsets_of(counts)
    items = np.repeat(starts - offsets[:-1], counts)
    items += np.arange(len(items))
    return items


def regular_items(rows: Rows, size: int) -> Rows:
    """The positions of the items of lists of one size. Negative rows give negative positions."""
    if isinstance(rows, slice):
        return slice(rows.start * size, rows.stop * size)
    if not len(rows):
        return rows
    check_room(8 * len(rows) * size)
    return (rows[:, None] * size + np.arange(size)).reshape(-1)


def groups(keys: Integers) -> list[Integers]:
    """The positions of each distinct key, in the order of the keys."""
    if not len(keys):
        return []
    # NumPy sorts narrow integers in linear time.
    narrow = keys.astype(np.uint16) if keys.min() >= 0 and keys.max() < 2**16 else keys
    order = np.argsort(narrow, kind="stable").astype(np.int64, copy=False)
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
