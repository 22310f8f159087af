"""Finds the rows for which `where` is true."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import awkward as ak
from numpy.typing import ArrayLike

from awkzarr._filter import Condition
from awkzarr._nodes.base import Node, Tree
from awkzarr._progress import SILENT, Progress
from awkzarr._ranges import Ranges
from awkzarr._read import stretches
from awkzarr._read.rows import flat
from awkzarr._read.view import Behavior, View
from awkzarr._upstream.messages import awkward_needs_loaded_array

T = TypeVar("T")
#: An expression, or a function from an array of rows to one boolean per row.
Where = str | Callable[[ak.Array], ArrayLike]

# What a function would need for one batch if it touched every column.
FUNCTION_BYTES = 64 << 20
# Of the columns that an expression names. Its temporary arrays take a few times as much.
EXPRESSION_BYTES = 16 << 20


class Filter:
    """A `where` for the rows of a view. One that does not suit the view is refused at once."""

    def __init__(
        self,
        view: View,
        where: Where,
        behavior: Behavior | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """`behavior` and `attrs` are for the arrays that a function gets."""
        if not isinstance(where, str) and not callable(where):
            raise TypeError(
                "where must be an expression or a function of the array; pass a mask as rows="
            )
        self._view, self._behavior, self._attrs = view, behavior, attrs
        self._where = (
            Condition(where, view.node, view.prefix, view.name)
            if isinstance(where, str)
            else OnVirtual(where)
        )

    def passing(self, rows: Ranges, progress: Progress = SILENT) -> Ranges:
        """Those of some rows that it keeps, in their order."""
        stored = self._view.located(rows)
        # Each row is judged once, and in the order in which it is stored.
        view = self._view.at_stored(stored.cover())
        if isinstance(self._where, Condition):
            found = _by_expression(view, self._where, progress)
        else:
            found = self._by_function(view, self._where, progress)
        kept = Ranges.joined(list(found))
        return rows.pick(kept if stored.ordered else stored.ranks_among(view.located(kept)))

    def _by_function(
        self, view: View, function: Callable[[ak.Array], ArrayLike], progress: Progress
    ) -> Iterator[Ranges]:
        for rows in stretches.planned(view, view.all, FUNCTION_BYTES):
            answer = function(view.wrap(view.virtual(rows, progress), self._behavior, self._attrs))
            mask = flat(answer)
            if mask is None or mask.dtype.kind != "b" or len(mask) != rows.count:
                kind = answer.type if isinstance(answer, ak.Array) else type(answer).__name__
                raise TypeError(
                    f"where must give one boolean per row, and gave {kind} for {rows.count:,} "
                    "rows. Reduce lists with ak.any or ak.all along axis=1."
                )
            yield rows.pick(Ranges.where(mask))


class OnVirtual(Generic[T]):
    """A user's function, for arrays whose buffers load when they are touched."""

    def __init__(self, function: Callable[[ak.Array], T]) -> None:
        self._function, self._needs_loading = function, False

    def __call__(self, array: ak.Array) -> T:
        if not self._needs_loading:
            try:
                return self._function(array)
            except TypeError as error:
                if not awkward_needs_loaded_array(error):
                    raise
            # The function has passed the array to Numba, which cannot load buffers as it goes.
            self._needs_loading = True
        return self._function(ak.materialize(array))


def not_ruled_out(view: View, rows: Ranges, condition: Condition) -> Ranges:
    """Of some rows that are stored in order, those that statistics leave possible."""
    stored = view.located(rows)
    return rows.pick(view.source.possible(stored, condition.possible_rows).within(stored))


def _by_expression(view: View, condition: Condition, progress: Progress) -> Iterator[Ranges]:
    def read(node: Node, rows: Ranges) -> Iterator[Tree]:
        return stretches.bounded_trees(view, rows, EXPRESSION_BYTES, node, progress)

    possible = not_ruled_out(view, view.all, condition)
    for rows in stretches.planned(view, possible, EXPRESSION_BYTES, condition.node):
        yield condition.passing(rows, read)
