"""Several sources, end to end, read in place as one."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from awkzarr._core import threads
from awkzarr._core.caching import cached_property
from awkzarr._core.errors import TypeMismatchError, prefixed
from awkzarr._core.layout import ndarrays, plan
from awkzarr._core.layout.base import Path, Piece, Tree
from awkzarr._core.layout.common_form import common_form
from awkzarr._core.layout.fitting import fitted, may_overflow
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.mapping import mapped_on
from awkzarr._core.parts.buffers import MissingObject
from awkzarr._core.parts.cache import Cache
from awkzarr._core.parts.counting import ObjectCount
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ranges, offsets_from, shares
from awkzarr._core.read.source import PartSize, PartTest, Source, Weight

T = TypeVar("T")


class Concatenation(Source):
    """It has the attrs of the first source. `TypeMismatchError` if their types do not join."""

    def __init__(self, name: str, sources: Sequence[Source], *, evolve: bool) -> None:
        self.name, self.sources = name, sources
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

    def share_cache(self, cache: Cache) -> None:
        """With one for all sources, its bound does not grow with their number."""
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
                self.node = plan.run(fitted(self.node, some), self.fetcher(SILENT))
            except TypeMismatchError as error:
                raise prefixed(error, f"{self.name}: ") from None

    def _mapped(self, number: int, tree: Tree) -> Tree:
        return mapped_on(tree, self.sources[number].node, self._mappings[number])

    def _each(self, rows: Ranges, ask: Callable[[int, Ranges], T]) -> list[T]:
        """Call a function with the number and the share of each source that has any of the rows."""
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
        """For each column, that of the first source which has one."""
        each = (source.fill_values() for source in reversed(self.sources))
        moved = (ndarrays.with_paths_in(self.node, some) for some in each)
        return {path: value for some in moved for path, value in some.items()}

    def pieces(self, rows: Ranges) -> list[Piece]:
        def ask(number: int, some: Ranges) -> list[Piece]:
            found = self.sources[number].pieces(some)
            return [one.into(self._mapped(number, one.tree)) for one in found]

        return [piece for some in self._each(rows, ask) for piece in some]

    def stored_trees(self) -> Iterator[Tree]:
        for number, source in enumerate(self.sources):
            yield from (self._mapped(number, tree) for tree in source.stored_trees())

    def object_count(self) -> ObjectCount | None:
        counts = [count for one in self.sources if (count := one.object_count())]
        if len(counts) < len(self.sources):
            return None
        return ObjectCount(*map(sum, zip(*counts, strict=True)))

    def weights(self, rows: Ranges, size: PartSize) -> list[Weight]:
        def ask(number: int, some: Ranges) -> list[Weight]:
            return self.sources[number].weights(some, lambda tree: size(self._mapped(number, tree)))

        return [weight for some in self._each(rows, ask) for weight in some]

    def possible(self, rows: Ranges, test: PartTest) -> Ranges:
        def ask(number: int, some: Ranges) -> Ranges:
            left = self.sources[number].possible(some, lambda t: test(self._mapped(number, t)))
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
