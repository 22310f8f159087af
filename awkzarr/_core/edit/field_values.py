"""The values of a new field, from an array, a function, an expression or a scalar."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.edit.computed_types import ComputedTypes
from awkzarr._core.filter import Expr, Expression
from awkzarr._core.format.manifest import FillValues, updated_fill_values
from awkzarr._core.layout.base import Piece, Tree
from awkzarr._core.layout.common_form import concatenated
from awkzarr._core.layout.indexed import has_unordered_categories, only_used_categories
from awkzarr._core.layout.plan import take
from awkzarr._core.ranges import Ranges
from awkzarr._core.read import filtering, stretches
from awkzarr._core.read.functions import RowFunction
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.batch import Batch

_NO_ROWS = Ranges.between(0, 0)


class Scalar(NamedTuple):
    #: Of one row.
    tree: Tree


class Function(NamedTuple):
    call: Callable[[ak.Array], object]
    #: Makes a batch of what `call` returns, given the view of the rows that it got.
    convert: Callable[[object, View], Batch]
    batch_size: int | None


#: A string is an expression.
NewField = Batch | Scalar | Function | str | Expr


class FieldValues:
    """Gives a field's values for the rows of one part after another."""

    #: A value from outside a list stands for each of its items.
    broadcast = False
    fill_values: FillValues

    def __init__(self, view: View, name: str) -> None:
        """`name` is what an error calls the field."""
        self._view, self._name, self.fill_values = view, f"{view.name}: {name}", []

    def skip_to(self, row: int) -> None:
        """Says that the values of earlier rows will not be asked for."""

    def of(self, part: int, rows: Ranges) -> Piece:
        """`rows` are all the rows whose values lie in the part with this number."""
        raise NotImplementedError

    def _check_length(self, tree: Tree, length: int, what: str) -> None:
        if tree.length != length:
            raise ValueError(f"{self._name} has {tree.length:,} rows, and {what} has {length:,}")

    def _joined(self, trees: list[Tree]) -> Tree:
        return concatenated(trees, f"{self._name} differs from batch to batch: ")


def field_values(given: NewField, view: View, name: str) -> FieldValues:
    """`view` is of a whole dataset."""
    if isinstance(given, Function):
        return _FromFunction(given, view, name)
    if isinstance(given, Batch | Scalar):
        return _FromMemory(given, view, name)
    return _FromExpression(given, view, name)


class _FromMemory(FieldValues):
    def __init__(self, given: Batch | Scalar, view: View, name: str) -> None:
        super().__init__(view, name)
        self._tree, self.broadcast = given.tree, isinstance(given, Scalar)
        if isinstance(given, Batch):
            self._check_length(given.tree, view.length, "the dataset")
            self.fill_values = given.header.fill_values

    def of(self, part: int, rows: Ranges) -> Piece:
        rows = Ranges.at(np.zeros(rows.count, np.int64)) if self.broadcast else rows
        return Piece(self._tree, rows)


class _FromExpression(FieldValues):
    broadcast = True

    def __init__(self, given: str | Expr, view: View, name: str) -> None:
        super().__init__(view, name)
        self._expression = Expression(given, view.node, view.name, partial(filtering.scan, view))
        self._last: Tree | None = None

    def of(self, part: int, rows: Ranges) -> Piece:
        # No rows say little of the type, so the values of earlier rows stand in.
        if rows.count or self._last is None:
            view, size, node = self._view, filtering.EXPRESSION_BYTES, self._expression.node
            batches = stretches.planned(view, rows, size, node) if rows.count else [rows]
            trees = (t for some in batches for t in stretches.bounded_trees(view, some, size, node))
            self._last = self._joined(list(map(self._expression.values, trees)))
        return Piece(self._last, Ranges.between(0, rows.count))


class _FromFunction(FieldValues):
    """Calls the function once for each batch, in order, and keeps each part's share until asked."""

    def __init__(self, given: Function, view: View, name: str) -> None:
        super().__init__(view, name)
        call = partial(ComputedTypes(view).of_function, given.call)
        self._function, self._convert = RowFunction(call, view, given.batch_size), given.convert
        self._size, self._next_row = given.batch_size or max(view.length, 1), 0
        self._shares: defaultdict[int, list[Tree]] = defaultdict(list)
        self._last: Tree | None = None

    def skip_to(self, row: int) -> None:
        self._next_row = row - row % self._size

    def of(self, part: int, rows: Ranges) -> Piece:
        view = self._view
        if self._size >= view.length or not rows.count:
            # No rows say little of the type, so the values of earlier rows stand in.
            if self._last is None:
                self._last = self._called(view.all if self._size >= view.length else _NO_ROWS)
            return Piece(self._last, rows)
        while self._next_row < rows.runs[1][-1]:
            batch = view.all.cut(self._next_row, self._next_row + self._size)
            self._last = self._called(batch)
            self._share_out(batch, self._last)
            self._next_row += batch.count
        return self._joined(self._shares.pop(part)).all()

    def _called(self, rows: Ranges) -> Tree:
        batch = self._function.answer(rows, self._convert)
        self._check_length(batch.tree, rows.count, "the array that its function got")
        self.fill_values = updated_fill_values(batch.header.fill_values, self.fill_values)
        # A categorical that the function has masked or cut still has the lost values as categories.
        has_categories = has_unordered_categories(self._view.node)
        return only_used_categories(batch.tree) if has_categories else batch.tree

    def _share_out(self, batch: Ranges, values: Tree) -> None:
        snapshot, stored = self._view.source, self._view.located(batch)
        assert isinstance(snapshot, Snapshot)
        bounds = snapshot.bounds
        for part in np.flatnonzero(np.diff(stored.cover().rank(bounds))).tolist():
            share = stored.ranks_among(Ranges.between(int(bounds[part]), int(bounds[part + 1])))
            self._shares[part].append(values if share.count == batch.count else take(values, share))
