"""Bundles, which put a part's small buffers end to end in a few Zarr arrays, to save objects."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from awkzarr._core.format.documents import is_bundled
from awkzarr._core.format.part import ZARR, is_long_double, narrower_types
from awkzarr._core.layout.node import DType
from awkzarr._core.parts.array_writing import NewBuffer, constant_of
from awkzarr._core.parts.stored_parts import StoredPart

#: A buffer of this size or more gets an array of its own, and stays out of bundles.
LARGE_BYTES = 1 << 20
# A smaller buffer with one value is left to the codec, as an array for that value would cost more.
_CONSTANT_BYTES = 64 << 10
# The least that the members of one width must hold for a bundle of their own.
_NARROWED_BUNDLE_BYTES = 256 << 10
# Suggest bundles only if at least this many objects could go in them. Fewer strain no file quota.
_MANY_OBJECTS = 1000


def is_small(dtype: DType, nbytes: int) -> bool:
    """Whether a buffer may go in a bundle.

    Long doubles never do, so that on another kind of processor only they are unreadable.
    """
    return nbytes < LARGE_BYTES and not is_long_double(dtype)


def _constant(member: NewBuffer) -> bytes | None:
    """Return the bytes of the value that a member repeats, or None if it varies or is small."""
    if member.data.nbytes < _CONSTANT_BYTES or constant_of(member.items) is None:
        return None
    return member.data[:1].tobytes()


def bundles(members: Sequence[NewBuffer]) -> Iterator[list[NewBuffer]]:
    """Group members into bundles, one for each role and dtype, keeping their order.

    Members with only one value are bundled by that value, so that their array needs no chunks.
    Integers that fit a narrower dtype get a bundle of their own, if there are enough of them.
    """
    groups: dict[tuple[str, DType, bytes | None], list[NewBuffer]] = {}
    for one in members:
        groups.setdefault((one.role, one.data.dtype, _constant(one)), []).append(one)
    for (_, dtype, constant), left in groups.items():
        for low, high in () if constant else narrower_types(dtype).values():
            fitting = [one for one in left if one.fits(low, high)]
            if sum(one.data.nbytes for one in fitting) >= _NARROWED_BUNDLE_BYTES:
                yield fitting
                left = [one for one in left if not one.fits(low, high)]
        if left:
            yield left


class ObjectCount(NamedTuple):
    """How many objects, or files, a dataset takes in its store."""

    total: int
    #: How many of the objects belong to arrays that could lie in bundles, and do not.
    small: int

    @property
    def wants_bundles(self) -> bool:
        """Whether bundles would save enough objects to be worth suggesting to the user."""
        return self.small >= _MANY_OBJECTS and 2 * self.small > self.total


def count_objects(parts: Iterable[StoredPart], zarr_format: int) -> ObjectCount:
    """Count the objects of some parts: their documents, and their arrays' metadata and chunks."""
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
