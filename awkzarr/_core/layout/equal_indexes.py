"""Finding equal index buffers, such as the offsets that a particle's fields each have a copy of."""

import numpy as np

from awkzarr._core.ranges import Array, slices

_SAMPLED_ITEMS = 64
# Up to this many items are quicker to copy and compare as bytes than to hand to NumPy.
_SHORT = 2048


class EqualIndexes:
    """Remembers arrays of integers, so that work on equal ones is done only once."""

    def __init__(self) -> None:
        #: The arrays so far, by a sample of their items.
        self._alike: dict[object, list[Array]] = {}

    def earlier(self, data: Array) -> Array | None:
        """Return the first array that was given with the same dtype and items, or None."""
        sample = data[:: len(data) // _SAMPLED_ITEMS + 1].tobytes()
        alike = self._alike.setdefault((data.dtype, len(data), sample), [])
        for other in alike:
            if other is data or _equal(data, other):
                return other
        alike.append(data)
        return None


def _equal(a: Array, b: Array) -> bool:
    if len(a) <= _SHORT:
        return a.tobytes() == b.tobytes()
    return not any(np.count_nonzero(a[some] != b[some]) for some in slices(len(a)))
