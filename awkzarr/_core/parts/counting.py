"""How many objects, or files, some parts take, and how many of those bundles would spare."""

from collections.abc import Iterable
from typing import NamedTuple

from awkzarr._core.format.array import ZARR
from awkzarr._core.format.names import is_bundled
from awkzarr._core.parts.bundling import LARGE_BYTES
from awkzarr._core.parts.parts import StoredPart

# With their folders, so many are thousands of entries against a file system's quota.
_MANY_OBJECTS = 1000


class ObjectCount(NamedTuple):
    total: int
    #: Those of arrays that could lie in bundles, and do not.
    small: int

    @property
    def wants_bundles(self) -> bool:
        return self.small >= _MANY_OBJECTS and 2 * self.small > self.total


def count_objects(parts: Iterable[StoredPart], zarr_format: int) -> ObjectCount:
    """Their records, and the metadata and the chunks of their arrays."""
    # Zarr 2 has a node's attributes in an object of their own.
    per_node = 1 if zarr_format == 3 else 2
    total = small = 0
    for part in parts:
        total += per_node
        with part.parsing():
            for array in part.arrays():
                total += (objects := per_node + len(array.sizes))
                could_join = array.codec != ZARR and array.nbytes < LARGE_BYTES
                small += objects * (could_join and not is_bundled(array.path.rpartition("/")[0]))
    return ObjectCount(total, small)
