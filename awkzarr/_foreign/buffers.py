"""Another tool's one-dimensional Zarr arrays, as buffers that `assemble` can read from.

zarr-python is not used: it would unpickle a chunk if the metadata said so, and hands a cut chunk
to Blosc unchecked. Nor is our own chunk reader, which needs the checksums and sizes of a part.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise

import numpy as np

from awkzarr._foreign.chunking import Sharding, parse_chunking
from awkzarr._foreign.damage import MalformedError, damaged, parsing
from awkzarr._foreign.metadata import Metadata
from awkzarr._nodes import plan
from awkzarr._nodes.base import Gather
from awkzarr._numpy.arrays import zeros
from awkzarr._ranges import Array, Ranges
from awkzarr._stores.store import Bytes, Span, Store

CHUNKS_AT_ONCE = 64
# What a shard's index gives as the offset of a chunk that was left out.
_ABSENT = 2**64 - 1

#: A chunk's number, the key of the object that it is in, and its bytes unless it was left out.
_Loaded = tuple[int, str, bytes | None]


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
        ordered, size = items.cover(), self._chunking.chunk_length
        result = zeros((ordered.count,), self.dtype)
        if not ordered.count:
            return result
        numbers = ordered.groups(size).indices
        # Where the items of each chunk start and stop in the result.
        bounds = pairwise([*ordered.rank(numbers * size).tolist(), ordered.count])
        for (number, key, data), (start, stop) in zip(
            self._load(numbers.tolist()), bounds, strict=True
        ):
            if data is None:
                result[start:stop] = self._chunking.fill
            else:
                inside = ordered.cut(start, stop).shifted(-number * size)
                inside.take(self._decode(key, data), out=result[start:stop])
        return items.within(ordered).take(result)

    def _decode(self, key: str, data: bytes) -> Array:
        chunking = self._chunking
        with parsing(self._store, key):
            data = chunking.decoder.decode(data)
            if len(data) != chunking.chunk_length * chunking.dtype.itemsize:
                raise MalformedError(
                    f"it holds {len(data)} bytes, not {chunking.chunk_length} items"
                )
        return np.frombuffer(data, chunking.dtype)

    def _load(self, numbers: list[int]) -> Iterator[_Loaded]:
        prefix, sharding = self._chunking.key_prefix, self._chunking.sharding
        if sharding is None:
            for first in range(0, len(numbers), CHUNKS_AT_ONCE):
                batch = numbers[first : first + CHUNKS_AT_ONCE]
                keys = [f"{prefix}{number}" for number in batch]
                yield from zip(batch, keys, self._store.get_many(keys), strict=True)
            return
        for shard, group in groupby(numbers, lambda number: number // sharding.chunks):
            key, inside = f"{prefix}{shard}", list(group)
            found = self._read(self._spans(key, inside, sharding))
            yield from ((number, key, found.get(number)) for number in inside)

    def _spans(self, key: str, numbers: list[int], sharding: Sharding) -> dict[int, Span]:
        """Where some chunks lie in the shard `key`, for those that it has."""
        size = self._store.size(key)
        if size is None:
            return {}
        with parsing(self._store, key):
            if size < sharding.index_bytes:
                raise MalformedError("it is too short for its index")
            first = 0 if sharding.index_first else size - sharding.index_bytes
            raw = bytes(
                self._store.read(Span(key, first, first + sharding.index_bytes, size)) or b""
            )
            if len(raw) != sharding.index_bytes:
                raise MalformedError("it changed while it was being read")
            index = np.frombuffer(sharding.index_decoder.decode(raw), sharding.index_dtype)
            entries = index.reshape(-1, 2)[np.array(numbers) % sharding.chunks].tolist()
            spans = {
                number: Span(key, start, start + length, size)
                for number, (start, length) in zip(numbers, entries, strict=True)
                if start != _ABSENT
            }
            if any(span.stop > size for span in spans.values()):
                raise MalformedError("its index points outside it")
        return spans

    def _read(self, spans: dict[int, Span]) -> dict[int, bytes]:
        """The bytes of each span, in one round trip."""
        numbers, found = list(spans), dict[int, bytes]()

        def keep(job: int, pieces: list[Bytes | None]) -> None:
            found[numbers[job]] = bytes(pieces[0] or b"")

        self._store.read_each([[span] for span in spans.values()], keep, parallel=False)
        return found


def fetch(requests: list[Gather]) -> list[Array]:
    """Answer a plan's requests for the items of `ForeignBuffer`s."""

    def in_memory(buffer: object, items: Ranges) -> tuple[Array, Ranges]:
        assert isinstance(buffer, ForeignBuffer)
        return buffer.take(items), Ranges.between(0, items.count)

    return plan.from_memory(
        [Gather(dtype, [in_memory(*source) for source in sources]) for dtype, sources in requests]
    )
