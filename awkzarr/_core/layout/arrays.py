"""Making NumPy arrays whose sizes may come from a stored file, and grouping their items."""

import math
import os
import sys
from collections.abc import Iterable, Sequence, Sized

import numpy as np
from numpy.typing import DTypeLike

from awkzarr._core.ranges import Array, Ints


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
