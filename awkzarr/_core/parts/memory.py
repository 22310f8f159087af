"""Memory for the arrays of a large read, in huge pages where Linux has them.

The first write to each page of new memory stops in the kernel. With pages of 4 KiB that takes about
as long as decoding does, and with huge pages of 2 MiB a tenth of that. NumPy asks for huge pages
only inside an array of 4 MiB or more, which most columns are not. So a read's arrays lie side by
side in one mapping, and each gives its own pages back when it is freed.
"""

import mmap
import os
import sys
import tracemalloc
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Array

_HUGE_PAGE = 2 << 20
# A mapping is made for arrays of at least `_LEAST_ARRAY` bytes that come to `_LEAST_TOTAL`.
_LEAST_ARRAY, _LEAST_TOTAL = 16 << 10, 4 << 20

# Until a large block has been freed, glibc gives each freed block of a few MiB back to the kernel,
# and the temporary arrays of every shard would be new memory. This block is never touched.
bytes(24 << 20)


@cache
def _has_huge_pages() -> bool:
    settings = Path("/sys/kernel/mm/transparent_hugepage")
    with suppress(OSError):
        return (
            os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"
            and "[never]" not in (settings / "enabled").read_text()
            and int((settings / "hpage_pmd_size").read_text()) == _HUGE_PAGE
        )
    return False


def _in_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE


class _Pages:
    """Some pages of a mapping, which NumPy keeps alive for as long as any array uses them."""

    __slots__ = ("__array_interface__", "_advice", "_mapping")

    def __init__(self, mapping: mmap.mmap, address: int, start: int, size: int) -> None:
        assert sys.platform == "linux"
        self._mapping, self._advice = mapping, (mmap.MADV_DONTNEED, start, _in_pages(size))
        data = address + start, False
        self.__array_interface__ = {"data": data, "shape": (size,), "typestr": "|u1", "version": 3}

    def __del__(self) -> None:
        # The kernel refuses for memory that the program has locked, which goes with the mapping.
        try:  # noqa: SIM105, as `suppress` may be gone while Python exits
            self._mapping.madvise(*self._advice)
        except OSError:
            pass


class Arena:
    """Allocates the arrays of one read, which are to be filled inside its `with` block."""

    def __init__(self, sizes: list[int]) -> None:
        """`sizes` has the bytes of each array that will be asked for."""
        self._mapping: mmap.mmap | None = None
        if sys.platform != "linux" or sum(sizes) < _LEAST_TOTAL:
            return
        total = sum([_in_pages(size) for size in sizes if size >= _LEAST_ARRAY])
        # A memory profiler sees only what NumPy itself allocates.
        if total < _LEAST_TOTAL or not _has_huge_pages() or tracemalloc.is_tracing():
            return
        # If this fails, NumPy is asked, which raises `MemoryError` for a read that is too large.
        with suppress(OSError, OverflowError):
            # The last huge page is quicker than small ones, even if most of it goes unused.
            whole = total + -total % _HUGE_PAGE
            mapping = mmap.mmap(-1, whole + _HUGE_PAGE, mmap.MAP_PRIVATE)
            self._address = np.frombuffer(mapping, np.uint8).__array_interface__["data"][0]
            self._next = -self._address % _HUGE_PAGE
            self._end = self._next + total
            mapping.madvise(mmap.MADV_HUGEPAGE, self._next, whole)
            self._mapping = mapping

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if sys.platform == "linux" and self._mapping is not None:
            # Otherwise the kernel would in time make whole huge pages of the arrays that are kept.
            self._mapping.madvise(mmap.MADV_NOHUGEPAGE)
            with suppress(OSError):
                self._mapping.madvise(mmap.MADV_DONTNEED, self._next)

    def empty(self, count: int, dtype: DType) -> Array:
        """Return a new array, as `np.empty` does."""
        size = count * dtype.itemsize
        if self._mapping is None or size < _LEAST_ARRAY or self._next + size > self._end:
            return np.empty(count, dtype)
        start, self._next = self._next, self._next + _in_pages(size)
        return np.asarray(_Pages(self._mapping, self._address, start, size)).view(dtype)
