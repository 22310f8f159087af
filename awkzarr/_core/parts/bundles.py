"""Bundles, which put a part's small buffers end to end in a few Zarr arrays, to save objects."""

from collections.abc import Iterable, Iterator, Sequence

from awkzarr._core.format.part import ZARR, is_long_double, narrower_types
from awkzarr._core.layout.node import DType
from awkzarr._core.parts.buffers import StoredBuffer
from awkzarr._core.parts.new_buffers import NewBuffer, constant_of

#: A buffer of this size or more gets an array of its own, and stays out of bundles.
LARGE_BYTES = 1 << 20
# A smaller buffer with one value is left to the codec, as an array for that value would cost more.
_CONSTANT_BYTES = 64 << 10
# The least that the members of one width must hold for a bundle of their own.
_NARROWED_BUNDLE_BYTES = 256 << 10
# A part is bundled by default if it has this many small buffers, or if all its buffers take less
# than this. Beyond both, the files cost little beside the values, and an array for each buffer is
# easier on people and on other Zarr readers.
_MANY_BUFFERS, _SMALL_PART_BYTES = 64, 8 << 20
# Unless the user asks for bundles, a stored part is not written again to spare fewer arrays.
_FEWEST_SPARED = 8


def is_small(dtype: DType, nbytes: int) -> bool:
    """Whether a buffer may go in a bundle.

    Long doubles never do, so that on another kind of processor only they are unreadable.
    """
    return nbytes < LARGE_BYTES and not is_long_double(dtype)


def is_wanted(bundle: bool | None, small_buffers: int, nbytes: int) -> bool:
    """Whether to bundle a part with so many small buffers, and with `nbytes` in all its buffers.

    `bundle` is the user's choice, if there is one.
    """
    if bundle is not None:
        return bundle
    return small_buffers >= _MANY_BUFFERS or nbytes < _SMALL_PART_BYTES


def _constant(member: NewBuffer) -> bytes | None:
    """Return the bytes of the value that a member repeats, or None if it varies or is small."""
    if member.data.nbytes < _CONSTANT_BYTES or constant_of(member.data) is None:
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


def is_worth_converting(
    bundle: bool | None, buffers: Iterable[tuple[str, StoredBuffer]], nbytes: int
) -> bool:
    """Whether to write a stored part again to bundle it. Never so if it has just been written.

    Each buffer comes with its role. `bundle` and `nbytes` are as in `is_wanted`.
    """
    groups: dict[tuple[str, DType, str], dict[str, int]] = {}
    for role, one in buffers:
        entry = one.array.entry
        if is_small(one.dtype, one.nbytes) and not one.in_bundle and entry.codec != ZARR:
            value = entry.fill_value if one.is_constant and one.nbytes >= _CONSTANT_BYTES else None
            groups.setdefault((role, one.dtype, repr(value)), {})[entry.path] = one.nbytes
    spared = 0
    for (_, dtype, _), sizes in groups.items():
        # `bundles` may leave one buffer alone for each narrower dtype, and one for the rest.
        large = sum(size >= _NARROWED_BUNDLE_BYTES for size in sizes.values())
        spared += max(len(sizes) - min(large, len(narrower_types(dtype))) - 1, 0)
    is_enough = spared >= (1 if bundle else _FEWEST_SPARED)
    return is_enough and is_wanted(bundle, sum(map(len, groups.values())), nbytes)
