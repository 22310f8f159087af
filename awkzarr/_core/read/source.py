"""The sources that a `View` reads from. `Snapshot`, for one stored dataset, has its own file.

A source addresses rows by *stored position*, which also counts the rows that edits have deleted or
replaced. Without edits, a row's stored position is its number.
"""

import hashlib
import secrets
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np

from awkzarr._core import threads
from awkzarr._core.errors import AwkzarrError, CorruptDataError, TypeMismatchError, prefixed
from awkzarr._core.filter.probes import Search
from awkzarr._core.layout import assembly, ndarrays
from awkzarr._core.layout.common_form import common_form, fitted, may_overflow
from awkzarr._core.layout.forms import same_form, split
from awkzarr._core.layout.node import Gather, InvalidLayout, Node, Path, Piece, Tree
from awkzarr._core.layout.row_source import RandomAccess, RowSource
from awkzarr._core.layout.union_mapping import mapped_on
from awkzarr._core.parts.buffers import Cache, MissingObject
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from, shares
from awkzarr._core.threads import cached_property

T = TypeVar("T")

#: Takes a part's tree, and returns the bytes that all of its rows take in memory.
PartSize = Callable[[Tree], int]


class Weight(NamedTuple):
    """A number of neighbouring rows, and about how much memory they take."""

    rows: int
    nbytes: float


class Source(RowSource):
    """A `RowSource` with what stored parts add: versions, statistics and buffers not yet read.

    The methods take rows as stored positions, in ascending order.
    """

    #: Whether the one row was written as an `ak.Record`.
    is_record = False
    #: Two sources with the same name and the same token have the same data.
    token: str
    #: The number of the dataset's last commit, or None if the source is not a single dataset.
    version: int | None = None
    #: Whether each request to the store takes long, as over a network.
    remote = False
    #: How many parts hold the rows, or None if some rows come from another tool's store.
    part_count: int | None = None
    #: No level of nesting has more items than this.
    extent: int

    @cached_property
    def rows(self) -> Ranges:
        """The stored position of each row."""
        return Ranges.between(0, self.length)

    @property
    def stored_length(self) -> int:
        """How many stored positions there are."""
        return self.length

    @property
    def uncut(self) -> "Source":
        """The same rows with all their items: this source itself, unless it is a `CutSource`."""
        return self

    @property
    def cut_paths(self) -> set[Path]:
        """The columns of lists that lack some of their stored items."""
        return set()

    @abstractmethod
    def pieces(self, rows: Ranges) -> list[Piece]:
        """Return the pieces that hold some rows. The buffers of parts are not read yet."""

    def stored_trees(self) -> Iterator[Tree]:
        """Yield the tree of every part, with its statistics, in bounded memory."""
        return iter(())

    def grown_lists(self) -> Counter[Path]:
        """Count, for each column, the stored positions that only hold more items for its lists."""
        return Counter()

    def latest(self) -> "Source":
        """Return the same source as it is now."""
        raise AwkzarrError(f"{self.name}: only an awkzarr dataset has versions")

    def share_cache(self, cache: Cache) -> None:
        """Use `cache` from now on, if this source caches anything."""

    def object_count(self) -> int | None:
        """Count the stored objects, or return None if some rows come from another tool's store."""
        return None

    @abstractmethod
    def weights(self, rows: Ranges, node: Node, size: PartSize) -> list[Weight]:
        """Estimate the memory of some rows in the form `node`, with a `Weight` for each part."""

    def possible(self, rows: Ranges, search: Search) -> Ranges:
        """Return `rows` without those that a search rules out, by statistics or by an index."""
        return rows

    def detecting_staleness(self) -> AbstractContextManager[None]:
        """Report a `MissingObject` as damage, or as staleness if a later change removed it."""
        return nullcontext()

    def fetcher(self, progress: Progress) -> assembly.Fetch:
        """Return the function that reads buffers for a plan over this source's pieces."""
        reader = ChunkReader(progress)

        def fetch(requests: list[Gather]) -> list[Array]:
            try:
                return reader(requests)
            except MissingObject:
                # Enter `detecting_staleness` only after a failure, as it would slow a small read.
                with self.detecting_staleness():
                    raise

        return fetch


class Computed(Source):
    """Lets a `View` read a source that has no parts, such as another tool's store."""

    def __init__(self, reader: RandomAccess) -> None:
        self.reader, self._attrs = reader, reader.attrs()
        self.name, self.node, self.length = reader.name, reader.node, reader.length
        # The token is random, as there are no commits to show that the data is still the same.
        self.token, self.extent = secrets.token_hex(), max(reader.length, int(reader.nbytes))

    def pieces(self, rows: Ranges, *window: Ints) -> list[Piece]:
        """Read some rows, and check their offsets. `window` is as in `RandomAccess.read`."""
        layout = self.reader.read(rows, *window)
        try:
            tree: Tree = split(layout)
            return [assembly.run(assembly.load(tree.node, tree)).all()]
        except InvalidLayout as error:
            raise CorruptDataError(f"{self.name}: {error}") from error

    def weights(self, rows: Ranges, node: Node, size: PartSize) -> list[Weight]:
        return [Weight(rows.count, self.reader.nbytes * rows.count / max(self.length, 1))]


class Concatenation(Source):
    """Several sources read as one, end to end, with the attrs of the first.

    Making one raises `TypeMismatchError` if the types of the sources do not join.
    """

    def __init__(self, name: str, sources: Sequence[Source], *, evolve: bool) -> None:
        self.name, self.sources, self._evolve = name, sources, evolve
        self.length = sum(one.length for one in sources)
        self.extent = sum(one.extent for one in sources)
        self.remote = any(one.remote for one in sources)
        counts = [one.part_count for one in sources]
        self.part_count = None if None in counts else sum(count or 0 for count in counts)
        tokens = repr([evolve, *((one.name, one.token) for one in sources)])
        self.token = hashlib.sha256(tokens.encode()).hexdigest()
        self._bounds = offsets_from(np.array([one.stored_length for one in sources], np.int64))
        self.node, self._mappings = common_form(
            [one.node for one in sources],
            lambda i: f"{sources[i].name} does not fit the stores before it: ",
            evolve=evolve,
        )
        self.share_cache(Cache())
        self._fit_to_values()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.share_cache(Cache())

    def latest(self) -> Source:
        found = threads.map_waiting(lambda one: one.latest(), self.sources, together=self.remote)
        return Concatenation(self.name, found, evolve=self._evolve)

    def share_cache(self, cache: Cache) -> None:
        """Give all sources one cache, so that its memory does not grow with their number."""
        for source in self.sources:
            source.share_cache(cache)

    def _fit_to_values(self) -> None:
        """Widen the indexes that would overflow, and refuse integers that would be rounded."""
        overflows = may_overflow(self.node, self.extent)

        def trees(number: int) -> list[Tree]:
            source = self.sources[number]
            if not overflows and same_form(source.node, self.node):
                return []
            if source.part_count is None:
                return [self._mapped(number, piece.tree) for piece in source.pieces(source.rows)]
            return [self._mapped(number, tree) for tree in source.stored_trees()]

        found = threads.map_waiting(trees, range(len(self.sources)), together=self.remote)
        if some := [tree for one in found for tree in one]:
            try:
                self.node = assembly.run(fitted(self.node, some), self.fetcher(SILENT))
            except TypeMismatchError as error:
                raise prefixed(error, f"{self.name}: ") from None

    def _mapped(self, number: int, tree: Tree) -> Tree:
        return mapped_on(tree, self.sources[number].node, self._mappings[number])

    def _each(self, rows: Ranges, ask: Callable[[int, Ranges], T]) -> list[T]:
        """Call `ask(number, its rows)` for each source that has any of the rows."""
        found = list(shares(rows, self._bounds).items())
        return threads.map_waiting(lambda share: ask(*share), found, together=self.remote)

    @cached_property
    def rows(self) -> Ranges:
        starts = zip(self.sources, self._bounds.tolist(), strict=False)
        return Ranges.joined([source.rows.shifted(start) for source, start in starts])

    @property
    def stored_length(self) -> int:
        return int(self._bounds[-1])

    def attrs(self) -> dict[str, Any]:
        return self.sources[0].attrs()

    def fill_values(self) -> dict[Path, Any]:
        """Return each column's fill value, from the first source that has one for it."""
        each = (source.fill_values() for source in reversed(self.sources))
        moved = (ndarrays.with_paths_in(self.node, some) for some in each)
        return {path: value for some in moved for path, value in some.items()}

    def pieces(self, rows: Ranges) -> list[Piece]:
        def ask(number: int, some: Ranges) -> list[Piece]:
            found = self.sources[number].pieces(some)
            return [one.into(self._mapped(number, one.tree)) for one in found]

        return [piece for some in self._each(rows, ask) for piece in some]

    def grown_lists(self) -> Counter[Path]:
        return sum((one.grown_lists() for one in self.sources), Counter[Path]())

    def stored_trees(self) -> Iterator[Tree]:
        for number, source in enumerate(self.sources):
            yield from (self._mapped(number, tree) for tree in source.stored_trees())

    def object_count(self) -> int | None:
        counts = [count for one in self.sources if (count := one.object_count())]
        return sum(counts) if len(counts) == len(self.sources) else None

    def weights(self, rows: Ranges, node: Node, size: PartSize) -> list[Weight]:
        def ask(number: int, some: Ranges) -> list[Weight]:
            source = self.sources[number]
            return source.weights(some, node, lambda tree: size(self._mapped(number, tree)))

        return [weight for some in self._each(rows, ask) for weight in some]

    def possible(self, rows: Ranges, search: Search) -> Ranges:
        def ask(number: int, some: Ranges) -> Ranges:
            own = search._replace(in_part=lambda tree: search.in_part(self._mapped(number, tree)))
            left = self.sources[number].possible(some, own)
            return left.shifted(int(self._bounds[number]))

        return Ranges.joined(self._each(rows, ask))

    @contextmanager
    def detecting_staleness(self) -> Iterator[None]:
        try:
            yield
        except MissingObject as error:
            source = next(one for one in self.sources if one.name == error.store)
            with source.detecting_staleness():
                raise
