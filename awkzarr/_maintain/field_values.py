"""The values of a new field, from an array, a function, an expression or a scalar."""

from collections.abc import Callable
from typing import NamedTuple

import awkward as ak
import numpy as np

from awkzarr._filter import Expression
from awkzarr._format.manifest import FillValues, updated_fill_values
from awkzarr._nodes.base import Piece, Tree
from awkzarr._nodes.common_form import concatenated
from awkzarr._ranges import Ranges
from awkzarr._read import filtering, functions, stretches
from awkzarr._read.view import View
from awkzarr._write.batch import Batch


class Scalar(NamedTuple):
    #: Of one row.
    tree: Tree


#: A string is an expression.
NewField = Batch | Scalar | str | Callable[[ak.Array], Batch]


class FieldValues:
    """Gives a field's values for any rows of a view. `name` is what an error calls the field."""

    def __init__(self, given: NewField, view: View, name: str) -> None:
        self._view, self._name = view, f"{view.name}: {name}"
        #: A value from outside a list stands for each of its items.
        self.broadcast = isinstance(given, Scalar | str)
        self.fill_values: FillValues = given.header.fill_values if isinstance(given, Batch) else []
        self._given: Batch | Scalar | Expression | Callable[[ak.Array], Batch]
        if isinstance(given, str):
            self._given = Expression(given, view.node, view.name)
        else:
            self._given = functions.OnVirtual(given) if callable(given) else given
        if isinstance(given, Batch):
            self._check_length(given.tree, view.length, "the dataset")
        self._last: Tree | None = None

    def _check_length(self, tree: Tree, length: int, what: str) -> None:
        if tree.length != length:
            raise ValueError(f"{self._name} has {tree.length:,} rows, and {what} has {length:,}")

    def of(self, rows: Ranges) -> Piece:
        given = self._given
        if isinstance(given, Batch):
            return Piece(given.tree, rows)
        if isinstance(given, Scalar):
            return Piece(given.tree, Ranges.at(np.zeros(rows.count, np.int64)))
        # What a function makes of no rows says little of its type, so earlier rows are asked.
        if rows.count or self._last is None:
            is_expression = isinstance(given, Expression)
            size = filtering.EXPRESSION_BYTES if is_expression else 64 << 20
            node = given.node if isinstance(given, Expression) else None
            batches = stretches.planned(self._view, rows, size, node) if rows.count else [rows]
            trees = [tree for some in batches for tree in self._computed(given, some, size)]
            self._last = concatenated(trees, f"{self._name} differs from batch to batch: ")
        return Piece(self._last, Ranges.between(0, rows.count))

    def _computed(
        self, given: Expression | Callable[[ak.Array], Batch], rows: Ranges, size: int
    ) -> list[Tree]:
        view = self._view
        if isinstance(given, Expression):
            return list(map(given.values, stretches.bounded_trees(view, rows, size, given.node)))
        tree, header = given(view.wrap(view.virtual(rows)))
        self._check_length(tree, rows.count, "the batch that its function got")
        self.fill_values = updated_fill_values(header.fill_values, self.fill_values)
        return [tree]
