"""Another tool's one-dimensional Zarr arrays, as buffers that `assemble` can read from.

zarr-python is not used: it would unpickle a chunk if the metadata said so, and hands a cut chunk
to Blosc unchecked. Nor is our own chunk reader, which needs the checksums and sizes of a part.
"""

import numpy as np

from awkzarr._adapters.chunking import parse_chunking
from awkzarr._adapters.damage import MalformedError, damaged, parsing
from awkzarr._adapters.zarr_metadata import Metadata
from awkzarr._core.layout import plan
from awkzarr._core.layout.arrays import zeros
from awkzarr._core.layout.base import Gather
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.storage.store import Store


class ForeignBuffer:
    """The array `name` in a group. It is a `Stored` buffer, for `fetch` to read."""

    def __init__(self, group: Store, name: str, array: Metadata) -> None:
        self._group, self._name, self._store = group, name, group.child(name)
        self._chunking = parse_chunking(self._store, array)
        self.dtype = self._chunking.dtype.newbyteorder("=")

    def __len__(self) -> int:
        return self._chunking.length

    def damaged(self, problem: str) -> Exception:
        return damaged(self._group, self._name, problem)

    def take(self, items: Ranges) -> Array:
        """Some items, for which only the chunks that hold them are read."""
        ordered, grid = items.cover(), self._chunking.grid
        result = zeros((ordered.count,), self.dtype)
        if not ordered.count:
            return result
        bands = grid.axes[0].bands(ordered)
        for chunk, key, data in grid.load((number,) for number in bands):
            places, inside = bands[chunk[0]]
            if data is None:
                result[places] = self._chunking.fill
            else:
                inside.take(self._decode(key, data, *grid.shape_of(chunk)), out=result[places])
        return items.within(ordered).take(result)

    def _decode(self, key: str, data: bytes, length: int) -> Array:
        chunking = self._chunking
        with parsing(self._store, key):
            data = chunking.decoder.decode(data)
            if len(data) != length * chunking.dtype.itemsize:
                raise MalformedError(f"it holds {len(data)} bytes, not {length} items")
        return np.frombuffer(data, chunking.dtype)


def fetch(requests: list[Gather]) -> list[Array]:
    """Answer a plan's requests for the items of `ForeignBuffer`s."""

    def in_memory(buffer: object, items: Ranges) -> tuple[Array, Ranges]:
        assert isinstance(buffer, ForeignBuffer)
        return buffer.take(items), Ranges.between(0, items.count)

    return plan.from_memory(
        [Gather(dtype, [in_memory(*source) for source in sources]) for dtype, sources in requests]
    )
