"""NumPy's indexing, as the flat positions that an index picks from an array of some shape."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.ranges import Array, Ranges


class Picked(NamedTuple):
    positions: Ranges
    #: That of the result; None if it is a single item and no array.
    shape: tuple[int, ...] | None


def _flat(shape: Sequence[int], key: Any) -> Array:
    """For each axis, NumPy indexes an array that takes no memory and tells each item's place."""
    found: Array = np.broadcast_to(np.int64(0), shape)[key]
    for axis, size in enumerate(shape):
        steps = np.arange(size).reshape(-1, *[1] * (len(shape) - axis - 1))
        found = found * size + np.broadcast_to(steps, shape)[key]
    return found


def _is_integer(item: Any) -> bool:
    return type(item) is int or isinstance(item, np.integer)


def pick(shape: Sequence[int], key: Any) -> Picked:
    """Its errors are NumPy's."""
    result = np.broadcast_to(False, shape)[key]
    result_shape = result.shape if isinstance(result, np.ndarray) else None
    items = list(key) if isinstance(key, tuple) else [key]
    items = items[:-1] if items and items[-1] is Ellipsis else items
    if not all(_is_integer(item) or isinstance(item, slice) for item in items):
        return Picked(Ranges.at(np.reshape(_flat(shape, key), -1)), result_shape)
    # Integers and slices need no array with an item for each position.
    items += [slice(None)] * (len(shape) - len(items))
    starts, run = np.zeros(1, np.int64), 1
    for axis, (size, item) in enumerate(zip(shape, items, strict=True)):
        wanted = (
            range(size)[item] if isinstance(item, slice) else range(size)[item : item + 1 or None]
        )
        stride = math.prod(shape[axis + 1 :])
        if wanted.step == 1 and all(one == slice(None) for one in items[axis + 1 :]):
            starts, run = starts + wanted.start * stride, len(wanted) * stride
            break
        steps = np.arange(len(wanted)) * (wanted.step if len(wanted) > 1 else 0) + wanted.start
        starts = (starts[:, None] + steps * stride).reshape(-1)
    return Picked(Ranges.of(starts, starts + run), result_shape)
