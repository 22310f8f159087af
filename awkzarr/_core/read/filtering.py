"""Finds the rows for which `where` is true."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import awkward as ak
from numpy.typing import ArrayLike

from awkzarr._core.filter import Condition, Expr
from awkzarr._core.layout.base import Node, Tree
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read import stretches
from awkzarr._core.read.functions import RowFunction, checked_batch_size
from awkzarr._core.read.rows import flat, paired_mask
from awkzarr._core.read.source import PartTest
from awkzarr._core.read.view import Behavior, View

#: An expression, or a function from an array of rows to one boolean per row.
Where = str | Expr | Callable[[ak.Array], ArrayLike]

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
        *,
        batch_size: int | None = None,
    ) -> None:
        """`behavior`, `attrs` and `batch_size` are for the arrays that a function gets."""
        if not isinstance(where, str | Expr) and not callable(where):
            raise TypeError(
                "where must be an expression or a function of the array; pass a mask as rows="
            )
        self._view, batch_size = view, checked_batch_size(batch_size)
        self._where = (
            Condition(where, view.node, view.prefix, view.name)
            if isinstance(where, str | Expr)
            else RowFunction(where, view, batch_size, behavior, attrs)
        )

    def passing(self, rows: Ranges, progress: Progress = SILENT) -> Ranges:
        """Those of some rows that it keeps, in their order. Each row is judged once."""
        if isinstance(self._where, RowFunction):
            function = self._where
            found = [
                batch.pick(function.answer(batch, _true_rows, progress))
                for batch in function.batches(rows.cover())
            ]
            return rows.among(Ranges.joined(found))
        # An expression judges each row by itself, so the order in which they are stored will do.
        stored = self._view.located(rows)
        view = self._view.at_stored(stored.cover())
        kept = Ranges.joined(list(_by_expression(view, self._where, progress)))
        return rows.pick(kept if stored.ordered else stored.ranks_among(view.located(kept)))


def _true_rows(answer: object, batch: View) -> Ranges:
    mask = flat(paired_mask(answer, batch))
    if mask is None or mask.dtype.kind != "b" or len(mask) != batch.length:
        kind = answer.type if isinstance(answer, ak.Array) else type(answer).__name__
        raise TypeError(
            f"where must give one boolean per row, and gave {kind} for {batch.length:,} "
            "rows. Reduce lists with ak.any or ak.all along axis=1."
        )
    return Ranges.where(mask)


def not_ruled_out(view: View, rows: Ranges, condition: Condition) -> Ranges:
    """Of some rows that are stored in order, those that statistics leave possible."""
    return _narrowed(view, rows, condition.possible_rows)


def _narrowed(view: View, rows: Ranges, test: PartTest) -> Ranges:
    stored = view.located(rows)
    return rows.pick(view.source.possible(stored, test).within(stored))


def scan(view: View, node: Node, test: PartTest) -> Iterator[Tree]:
    """A view's rows in a form and in any order, less those that a test of their part leaves out."""
    view = view.at_stored(view.source.possible(view.located(view.all).cover(), test))
    for rows in stretches.planned(view, view.all, EXPRESSION_BYTES, node):
        yield from stretches.bounded_trees(view, rows, EXPRESSION_BYTES, node)


def _by_expression(view: View, condition: Condition, progress: Progress) -> Iterator[Ranges]:
    def read(node: Node, rows: Ranges) -> Iterator[Tree]:
        return stretches.bounded_trees(view, rows, EXPRESSION_BYTES, node, progress)

    possible = not_ruled_out(view, view.all, condition)
    for rows in stretches.planned(view, possible, EXPRESSION_BYTES, condition.node):
        yield condition.passing(rows, read, partial(_narrowed, view))
