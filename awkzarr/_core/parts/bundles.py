"""Bundles, which put a part's small buffers end to end in a few Zarr arrays, to save objects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from awkzarr._core.format.documents import is_bundled
from awkzarr._core.format.part import ZARR, is_long_double, stored_type
from awkzarr._core.layout.node import DType
from awkzarr._core.parts import codecs
from awkzarr._core.parts.array_writing import constant_of
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.ranges import Array

#: A buffer of this size or more gets an array of its own, and stays out of bundles.
LARGE_BYTES = 1 << 20
# Buffers smaller than this share their chunks, so one trial of the codecs decides for them all.
_OWN_TRIAL_BYTES = 64 << 10
# Suggest bundles only if at least this many objects could go in them. Fewer strain no file quota.
_MANY_OBJECTS = 1000


def is_small(dtype: DType, nbytes: int) -> bool:
    """Whether a buffer may go in a bundle.

    Long doubles never do, so that on another kind of processor only they are unreadable.
    """
    return nbytes < LARGE_BYTES and not is_long_double(dtype)


@dataclass(eq=False)
class Member:
    """A buffer that is to go in a bundle."""

    data: Array
    role: str
    #: The number of the bundle's array, the buffer's first item in it, and the buffer's length.
    place: tuple[int, int, int] = (0, 0, 0)


class Bundle(NamedTuple):
    """Buffers with the same role, dtype and codec, which will share one array."""

    role: str
    codec: codecs.Candidate | None
    members: list[Member]

    def joined(self, number: int) -> Array:
        """Return the members' values end to end, and give each its place in the array `number`."""
        at = 0
        for member in self.members:
            member.place, at = (number, at, len(member.data)), at + len(member.data)
        return _joined(self.members)


def _joined(members: Sequence[Member]) -> Array:
    return np.concatenate([one.data for one in members]) if members[1:] else members[0].data


def _constant(member: Member) -> bytes | None:
    """Return the bytes of the value that a member repeats, or None if it varies or is small."""
    if member.data.nbytes < _OWN_TRIAL_BYTES or constant_of(_items(member.data)) is None:
        return None
    return member.data[:1].tobytes()


def _items(data: Array) -> Array:
    return data.view(stored_type(data.dtype)[1])


def bundles(members: Sequence[Member], compression: str | None) -> Iterator[Bundle]:
    """Group members into bundles, one for each role, dtype and codec, keeping their order.

    Members with only one value are bundled by that value, so that their array needs no chunks.
    """
    constants = {one: value for one in members if (value := _constant(one))}
    trials: dict[object, list[Member]] = {}
    for one in members:
        if one not in constants:
            key = one if one.data.nbytes >= _OWN_TRIAL_BYTES else (one.role, one.data.dtype)
            trials.setdefault(key, []).append(one)
    chosen: dict[Member, codecs.Candidate] = {}
    for some in trials.values():
        if len(data := _joined(some)):
            codec = codecs.choose(_items(data), compression, is_index=some[0].role != "data")
            chosen.update(dict.fromkeys(some, codec))
    groups: dict[tuple[str, codecs.Candidate | None, DType, bytes | None], list[Member]] = {}
    for one in members:
        group = one.role, chosen.get(one), one.data.dtype, constants.get(one)
        groups.setdefault(group, []).append(one)
    return (Bundle(role, codec, some) for (role, codec, *_), some in groups.items())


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
