"""The contract for whatever holds rows: a dataset, another tool's store, or a file.

Every source describes its rows alike, as a `RowSource`. How it gives them follows from what it is:

- `RandomAccess.read` returns any rows, by their positions, in memory. Adapters implement it.
- `Sequential.batches` yields all rows from start to end. The converter's inputs implement it.
- `Source.pieces`, in `read/source.py`, returns trees whose buffers are still in the store, so that
  a read can fetch only the chunks that it needs.

One method cannot serve all three. A gzipped JSON file cannot reach a row without parsing all the
rows before it, so reading it by position would take quadratic time, or memory for the whole file.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import awkward as ak

from awkzarr._core.layout.node import Layout, Node, Path
from awkzarr._core.ranges import Ints, Ranges


class RowSource(ABC):
    """Rows of one form, with a name and attrs."""

    #: What messages call the source. It is safe to print.
    name: str
    #: The form of the rows.
    node: Node
    #: The number of rows.
    length: int
    _attrs: dict[str, Any]

    def attrs(self) -> dict[str, Any]:
        """Return a copy of the source's attrs, which the caller may change."""
        return dict(self._attrs)

    def fill_values(self) -> dict[Path, Any]:
        """Return the fill value of each column that has one, by the column's path."""
        return {}


class RandomAccess(RowSource):
    """A source that can read any of its rows into memory. It must be possible to pickle it."""

    #: Roughly how much memory all the rows take.
    nbytes: float
    #: The axes inside a row along which the source has chunks. `read` can cut along these axes.
    grid: tuple[int, ...] = ()

    @abstractmethod
    def read(self, rows: Ranges, *window: Ints) -> Layout:
        """Return some rows, which are given in order and without repeats, in the form `node`.

        `window` has the ordered positions to keep along the first axes of `grid`. With a window,
        each row is a smaller grid than `node` says.
        """


class Sequential(RowSource):
    """A source that is read from start to end, in bounded memory."""

    @abstractmethod
    def batches(self, columns: Sequence[Path] | None = None) -> Iterator[ak.Array]:
        """Yield every row, in batches of one type. A source without rows yields an empty batch.

        `columns` has the paths of the columns that are needed, and None stands for all. A source
        that cannot pass over the other columns may include them.
        """
