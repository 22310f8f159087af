"""Where the chunks of another tool's Zarr array lie, and fetching their bytes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from typing import NamedTuple

import numpy as np

from awkzarr._adapters.damage import MalformedError, parsing
from awkzarr._adapters.zarr_codecs import Decoder
from awkzarr._core.layout.base import DType
from awkzarr._core.ranges import Ints, Ranges, offsets_from
from awkzarr._core.storage.store import Bytes, Span, Store

_CHUNKS_AT_ONCE = 64
# What a shard's index gives as the offset of a chunk that was left out.
_ABSENT = 2**64 - 1

#: The position of a cell in the array, or of a chunk or shard in their grid.
Position = tuple[int, ...]
#: A chunk's position, the key of the object that it is in, and its bytes unless it was left out.
Loaded = tuple[Position, str, bytes | None]


class Axis:
    """How one axis is cut, as runs of `(size, count)`. The last piece may reach past the end.

    For a length of 10, `[(2, 3), (4, 1)]` makes three pieces of 2 and one of 4.
    """

    def __init__(self, length: int, runs: Sequence[tuple[int, int]]) -> None:
        covered = sum(size * count for size, count in runs)
        if not (length <= covered < 2**63 and all(size > 0 and count >= 0 for size, count in runs)):
            raise MalformedError("its chunks do not fit its shape")
        self.runs = [run for run in runs if run[1]] or [(1, 0)]
        self._sizes, counts = np.array(self.runs, np.int64).T
        # The first item and the first piece of each run.
        self._starts = offsets_from(self._sizes * counts)[:-1]
        self._firsts = offsets_from(counts)[:-1]
        #: How many pieces hold items.
        self.count = self.number_of(length - 1) + 1 if length else 0

    @classmethod
    def regular(cls, length: int, size: int) -> "Axis":
        return cls(length, [(size, -(-length // max(size, 1)))] if length else [])

    def _numbers(self, items: Ints) -> Ints:
        run = self._starts.searchsorted(items, "right") - 1
        numbers: Ints = self._firsts[run] + (items - self._starts[run]) // self._sizes[run]
        return numbers

    def number_of(self, item: int) -> int:
        """The piece that holds an item."""
        return int(self._numbers(np.array(item)))

    def extent(self, number: int) -> tuple[int, int]:
        """The first item of a piece, and its size."""
        run = int(self._firsts.searchsorted(number, "right")) - 1
        size = self.runs[run][0]
        return int(self._starts[run]) + (number - int(self._firsts[run])) * size, size

    def bands(self, items: Ranges) -> dict[int, tuple[slice, Ranges]]:
        """For each piece with some of these ordered items: which it has, and where it has them."""
        starts, stops = items.runs
        numbers = Ranges.of(self._numbers(starts), self._numbers(stops - 1) + 1).cover().indices
        firsts = [self.extent(number)[0] for number in numbers.tolist()]
        bounds = pairwise([*items.rank(np.array(firsts)).tolist(), items.count])
        return {
            number: (slice(*ends), items.cut(*ends).shifted(-first))
            for number, first, ends in zip(numbers.tolist(), firsts, bounds, strict=True)
        }


class Sharding(NamedTuple):
    """Which chunks each shard has, and how the index of their places is stored."""

    #: Their items are chunks.
    axes: tuple[Axis, ...]
    index_decoder: Decoder
    index_dtype: DType
    checksum_bytes: int
    index_first: bool


class ChunkGrid(NamedTuple):
    """The chunks of the array at the root of `store`."""

    store: Store
    axes: tuple[Axis, ...]
    #: What comes before the numbers in the key of a chunk or shard, such as "c/", and between them.
    key_prefix: str
    separator: str
    sharding: Sharding | None = None
    #: An array of no dimensions is read as one row. In Zarr 3, its only key may be "c".
    only_key: str | None = None

    @property
    def objects(self) -> Position:
        """How many objects there can be along each axis."""
        return tuple(axis.count for axis in (self.sharding or self).axes)

    def key(self, position: Position) -> str:
        """That of the object at a position: a shard, if there are shards."""
        return self.only_key or self.key_prefix + self.separator.join(map(str, position))

    def is_key(self, key: str) -> bool:
        parts = key.removeprefix(self.key_prefix).split(self.separator)
        if len(parts) != len(self.axes) or not all(part.isdecimal() for part in parts):
            return False
        position = tuple(map(int, parts))
        is_inside = all(at < count for at, count in zip(position, self.objects, strict=True))
        return is_inside and key == self.key(position)

    def key_of(self, cell: Position) -> str:
        """That of the object that holds a cell."""
        chunk = _holder(self.axes, cell)
        return self.key(_holder(self.sharding.axes, chunk) if self.sharding else chunk)

    def shape_of(self, chunk: Position) -> Position:
        return tuple(axis.extent(at)[1] for axis, at in zip(self.axes, chunk, strict=True))

    def load(self, chunks: Iterable[Position]) -> Iterator[Loaded]:
        """Some chunks, a few at a time, and not always in the order given."""
        if (sharding := self.sharding) is None:
            rest = iter(chunks)
            while batch := list(islice(rest, _CHUNKS_AT_ONCE)):
                keys = list(map(self.key, batch))
                yield from zip(batch, keys, self.store.get_many(keys), strict=True)
            return
        placed = sorted((_holder(sharding.axes, chunk), chunk) for chunk in chunks)
        for shard, group in groupby(placed, lambda pair: pair[0]):
            inside = [chunk for _, chunk in group]
            found = self._read(self._spans(shard, inside, sharding))
            yield from ((chunk, self.key(shard), found.get(chunk)) for chunk in inside)

    def _spans(
        self, shard: Position, chunks: list[Position], sharding: Sharding
    ) -> dict[Position, Span]:
        """Where some chunks lie in their shard, for the chunks that it has."""
        key = self.key(shard)
        size = self.store.size(key)
        if size is None:
            return {}
        corner, shape = zip(*map(Axis.extent, sharding.axes, shard), strict=True)
        index_bytes = 16 * math.prod(shape) + sharding.checksum_bytes
        with parsing(self.store, key):
            if size < index_bytes:
                raise MalformedError("it is too short for its index")
            first = 0 if sharding.index_first else size - index_bytes
            raw = bytes(self.store.read(Span(key, first, first + index_bytes, size)) or b"")
            if len(raw) != index_bytes:
                raise MalformedError("it changed while it was being read")
            index = np.frombuffer(sharding.index_decoder.decode(raw), sharding.index_dtype)
            entries = index.reshape(*shape, 2)[tuple((np.array(chunks) - corner).T)].tolist()
            spans = {
                chunk: Span(key, start, start + length, size)
                for chunk, (start, length) in zip(chunks, entries, strict=True)
                if start != _ABSENT
            }
            if any(span.stop > size for span in spans.values()):
                raise MalformedError("its index points outside it")
        return spans

    def _read(self, spans: dict[Position, Span]) -> dict[Position, bytes]:
        """The bytes of each span, in one round trip."""
        chunks, found = list(spans), dict[Position, bytes]()

        def keep(job: int, pieces: list[Bytes | None]) -> None:
            found[chunks[job]] = bytes(pieces[0] or b"")

        self.store.read_each([[span] for span in spans.values()], keep, parallel=False)
        return found


def _holder(axes: Sequence[Axis], position: Position) -> Position:
    return tuple(map(Axis.number_of, axes, position))
