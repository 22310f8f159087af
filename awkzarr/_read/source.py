"""Where rows come from: a snapshot of a dataset, or a function that makes them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from awkzarr._chunks import parts
from awkzarr._chunks.parts import MissingObject, StoredPart
from awkzarr._chunks.reading import ChunkReader
from awkzarr._errors import CorruptDataError, StaleDatasetError
from awkzarr._format import documents
from awkzarr._format.encoded import from_json, to_json
from awkzarr._format.manifest import Manifest
from awkzarr._log import states
from awkzarr._nodes import plan
from awkzarr._nodes.base import Gather, InvalidLayout, Layout, Node, Path, Piece, Tree
from awkzarr._nodes.forms import split
from awkzarr._nodes.matching import nbytes
from awkzarr._progress import Progress
from awkzarr._ranges import Array, Ints, Ranges, offsets_from
from awkzarr._stores.store import Store

# Part records are kept until they describe this many arrays, about 100 MB.
_CACHED_ARRAYS = 50_000
_PARTS_AT_ONCE = 64


class Source(ABC):
    """Rows of one form, `node`, that a `View` reads."""

    name: str
    node: Node
    length: int
    is_record = False

    @abstractmethod
    def attrs(self) -> dict[str, Any]:
        """A copy that the caller may change."""

    def fill_values(self) -> dict[Path, Any]:
        return {}

    @abstractmethod
    def pieces(self, rows: Ranges) -> list[Piece]:
        """The trees that hold some ordered rows."""

    def fetcher(self, progress: Progress) -> plan.Fetch:
        return plan.from_memory

    @abstractmethod
    def weights(self, rows: Ranges, node: Node) -> list[tuple[int, float]]:
        """Some ordered rows as stretches: how many rows, and about how many bytes in memory."""


class Snapshot(Source):
    """One state of a dataset, whatever is committed later."""

    def __init__(self, store: Store, state: Manifest) -> None:
        self.store, self.state = store, state
        self.name, self.node = store.name, state.node
        self.length, self.is_record = state.length, state.record
        self._parts: dict[int, StoredPart] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        data = msgspec.json.encode(self.state, enc_hook=to_json)
        return _unpickle, (self.store, zlib.compress(data, 1))

    def at(self, state: Manifest | None) -> "Snapshot":
        """The same dataset in another state."""
        assert state is not None
        return self if state is self.state else Snapshot(self.store, state)

    def attrs(self) -> dict[str, Any]:
        return self.state.attrs.decoded()

    def fill_values(self) -> dict[Path, Any]:
        return self.state.decoded_fill_values()

    @cached_property
    def bounds(self) -> Ints:
        """The first row of each part, and the length."""
        return offsets_from(np.array([part.rows for part in self.state.parts], np.int64))

    @contextmanager
    def detecting_staleness(self) -> Iterator[None]:
        """Tell an object that is gone because the dataset moved on from one that is lost."""
        try:
            yield
        except MissingObject as error:
            now = states.load(self.store, reading=True)
            if now is not None and any(part.name == error.part for part in now.parts):
                raise documents.damaged(self.name, error.key, error.problem) from None
            raise StaleDatasetError(
                f"{self.name}: the data was replaced, removed or vacuumed after this Dataset "
                "was opened. Open it again."
            ) from None

    def parts(self, numbers: Sequence[int]) -> list[StoredPart]:
        """Some parts, in one round trip."""
        # Other threads may be reading the cache, so it is replaced and never changed.
        known, state = self._parts, self.state
        if lacking := [number for number in numbers if number not in known]:
            with self.detecting_staleness():
                entries = [state.parts[number] for number in lacking]
                loaded = parts.load(self.store, state.zarr_format, entries, state)
            if sum(len(part.record.arrays) for part in known.values()) > _CACHED_ARRAYS:
                known = {number: known[number] for number in numbers if number in known}
            self._parts = known = known | dict(zip(lacking, loaded, strict=True))
        return [known[number] for number in numbers]

    def each_part(self, numbers: Sequence[int] | None = None) -> Iterator[StoredPart]:
        """Some parts or all, in bounded memory."""
        numbers = range(len(self.state.parts)) if numbers is None else numbers
        for at in range(0, len(numbers), _PARTS_AT_ONCE):
            yield from self.parts(numbers[at : at + _PARTS_AT_ONCE])

    def _shares(self, rows: Ranges) -> tuple[list[int], list[int]]:
        """The parts that hold any of some rows, and how many of the rows come before each part."""
        ranks = rows.rank(self.bounds)
        return np.flatnonzero(np.diff(ranks)).tolist(), ranks.tolist()

    def pieces(self, rows: Ranges) -> list[Piece]:
        if len(self.state.parts) == 1:
            return [Piece(self.parts([0])[0].tree, rows)]
        numbers, ranks = self._shares(rows)
        return [
            Piece(part.tree, rows.cut(ranks[i], ranks[i + 1]).shifted(-int(self.bounds[i])))
            for i, part in zip(numbers, self.parts(numbers), strict=True)
        ]

    def fetcher(self, progress: Progress) -> plan.Fetch:
        reader = ChunkReader(self.store, progress)

        def fetch(requests: list[Gather]) -> list[Array]:
            with self.detecting_staleness():
                return reader(requests)

        return fetch

    def weights(self, rows: Ranges, node: Node) -> list[tuple[int, float]]:
        numbers, ranks = self._shares(rows)
        counts = [ranks[i + 1] - ranks[i] for i in numbers]
        return [
            (count, count / part.entry.rows * nbytes(node, part.tree, categories=False))
            for count, part in zip(counts, self.each_part(numbers), strict=True)
        ]


def _unpickle(store: Store, data: bytes) -> Snapshot:
    state = msgspec.json.decode(zlib.decompress(data), type=Manifest, dec_hook=from_json)
    return Snapshot(store, state)


class Computed(Source):
    """Rows that a function gives as a layout, such as those of another tool's store."""

    def __init__(
        self,
        name: str,
        node: Node,
        length: int,
        nbytes: float,
        attrs: dict[str, Any],
        read: Callable[[Ranges], Layout],
    ) -> None:
        self.name, self.node, self.length, self.nbytes = name, node, length, nbytes
        self._attrs, self._read = attrs, read

    def attrs(self) -> dict[str, Any]:
        return dict(self._attrs)

    def pieces(self, rows: Ranges) -> list[Piece]:
        layout = self._read(rows)
        try:
            tree: Tree = split(layout)
            return [plan.run(plan.load(tree.node, tree)).all()]
        except InvalidLayout as error:
            raise CorruptDataError(f"{self.name}: {error}") from error

    def weights(self, rows: Ranges, node: Node) -> list[tuple[int, float]]:
        return [(rows.count, self.nbytes * rows.count / max(self.length, 1))]
