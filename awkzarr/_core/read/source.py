"""What a `View` needs from the place that rows come from."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from awkzarr._core.caching import cached_property
from awkzarr._core.errors import CorruptDataError
from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Gather, InvalidLayout, Layout, Node, Path, Piece, Tree
from awkzarr._core.layout.forms import split
from awkzarr._core.parts.buffers import MissingObject
from awkzarr._core.parts.cache import Cache
from awkzarr._core.parts.counting import ObjectCount
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, Ints, Ranges

#: From a stored part's tree to those of its rows that its statistics do not rule out.
PartTest = Callable[[Tree], Ranges]
#: From a stored part's tree to the memory that all of its rows take when they are read.
PartSize = Callable[[Tree], int]


class Weight(NamedTuple):
    """A stretch of rows, and about how much memory it takes."""

    rows: int
    nbytes: float


class Source(ABC):
    """Rows of one form, `node`. Its methods take rows by their stored positions, in order."""

    name: str
    node: Node
    length: int
    is_record = False
    #: Equal only for sources of one name that have the same data.
    token: str
    #: The number of the commit that it is the state after; None unless it is one dataset.
    version: int | None = None
    #: Requests to it are slow to answer.
    remote = False
    #: How many parts hold its rows; None unless all of them are awkzarr's.
    part_count: int | None = None
    #: No level of nesting has more items than this.
    extent: int

    @cached_property
    def rows(self) -> Ranges:
        """The stored position of each of its rows."""
        return Ranges.between(0, self.length)

    @property
    def stored_length(self) -> int:
        """How many stored positions there are."""
        return self.length

    @abstractmethod
    def attrs(self) -> dict[str, Any]:
        """A copy that the caller may change."""

    def fill_values(self) -> dict[Path, Any]:
        return {}

    @abstractmethod
    def pieces(self, rows: Ranges) -> list[Piece]:
        """The trees that hold some rows."""

    def stored_trees(self) -> Iterator[Tree]:
        """All of its parts, with their statistics, in bounded memory."""
        return iter(())

    def share_cache(self, cache: Cache) -> None:  # noqa: B027
        """From now on keep what later reads can reuse there, if it keeps anything."""

    def object_count(self) -> ObjectCount | None:
        """Of the objects that it is stored in; None unless all of them are awkzarr's."""
        return None

    @abstractmethod
    def weights(self, rows: Ranges, size: PartSize) -> list[Weight]:
        """Some rows as stretches, each of one part."""

    def possible(self, rows: Ranges, test: PartTest) -> Ranges:
        """Some rows, less those that a test of their part rules out."""
        return rows

    def detecting_staleness(self) -> AbstractContextManager[None]:
        """Tell an object that is gone because the dataset moved on from one that is lost."""
        return nullcontext()

    def fetcher(self, progress: Progress) -> plan.Fetch:
        reader = ChunkReader(progress)

        def fetch(requests: list[Gather]) -> list[Array]:
            try:
                return reader(requests)
            except MissingObject:
                # Entered only now, as it would cost a small read too much.
                with self.detecting_staleness():
                    raise

        return fetch


class Computed(Source):
    """Rows that a function gives as a layout, such as those of another tool's store."""

    def __init__(
        self,
        name: str,
        node: Node,
        length: int,
        nbytes: float,
        attrs: dict[str, Any],
        read: Callable[..., Layout],
        grid: tuple[int, ...] = (),
    ) -> None:
        """If each row is a `grid`, `read` also takes the positions to keep along its axes."""
        self.grid = grid
        self.name, self.node, self.length, self.nbytes = name, node, length, nbytes
        self._attrs, self._read = attrs, read
        # There are no commits, so nothing tells that the data is still the same.
        self.token, self.extent = secrets.token_hex(), max(length, int(nbytes))

    def attrs(self) -> dict[str, Any]:
        return dict(self._attrs)

    def pieces(self, rows: Ranges, *window: Ints) -> list[Piece]:
        """With a window, the rows are smaller grids than its form says."""
        layout = self._read(rows, *window)
        try:
            tree: Tree = split(layout)
            return [plan.run(plan.load(tree.node, tree)).all()]
        except InvalidLayout as error:
            raise CorruptDataError(f"{self.name}: {error}") from error

    def weights(self, rows: Ranges, size: PartSize) -> list[Weight]:
        return [Weight(rows.count, self.nbytes * rows.count / max(self.length, 1))]
