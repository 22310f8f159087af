"""Gathers the new values of an update, column by column."""

from contextlib import suppress
from typing import Any

import numpy as np

from awkzarr._core.edit.field_values import field_values
from awkzarr._core.errors import column_name
from awkzarr._core.filter import Expr
from awkzarr._core.layout import columns
from awkzarr._core.layout.fields import check_changeable
from awkzarr._core.layout.node import Path, Piece, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.row_updates import HAS_KEY, Given, Values
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.view import View
from awkzarr._core.write.type_conversion import Conformer


class NewValues:
    """The new values of an update of a whole dataset, before its rows are known."""

    def __init__(self, view: View) -> None:
        self.view, self._top = view, columns.Fields(view.top)
        #: The values that differ from row to row: whole, or in nested dicts by field name.
        self.given: Given = {}
        #: The other values: an expression, or a tree of one row that stands for every row.
        self._for_all: list[tuple[Path, Expr | Tree]] = []
        #: The columns of `given` that only appended rows get.
        self.of_new_rows: list[Path] = []
        #: The columns whose numbers may be rounded: see the same attributes of `Conformer`.
        self.unsized, self.computed = set[Path](), set[Path]()

    def path_of(self, key: object, parent: Path) -> Path:
        """Return the path of the column that a key, such as "muons.pt", names inside `parent`."""
        here = self._top.inside(parent)
        inner = columns.path_of(here, key, self.view.name, may_be_new=True)
        if not here.at(inner):
            check_changeable(self.view.node, (*parent, *inner), "add", self.view.name)
        return (*parent, *inner)

    def put(self, path: Path, given: Given) -> None:
        """Give the column at `path` its values. The empty path stands for whole rows."""
        if not path and isinstance(given, Values):
            self.given = given
            return
        _merge(self.given, _nested(path, given), ())

    def put_for_all(self, path: Path, value: Expr | Tree) -> None:
        """Give a column an expression, or one row's value for every row."""
        self._for_all.append((path, value))
        if isinstance(value, Expr):
            self.computed.add(path)

    def completed(self, given: Given, view: View | None, rows: Ranges) -> Given:
        """Return some rows of `given`, with the values from `put_for_all` added.

        `rows` are those rows' numbers in `view`. Without a view they are new, and only counted.
        """
        given = _copied(given)
        for path, value in self._for_all:
            if isinstance(value, Tree):
                piece = Piece(value, Ranges.at(np.zeros(rows.count, np.int64)))
            elif view is None:
                raise ValueError(
                    f"{self.view.name}: the expression for {column_name(path)} needs old values, "
                    "which new rows lack. Append those in a call of their own."
                )
            else:
                piece = field_values(value, view, column_name(path)).of(0, rows)
            if path:
                _merge(given, _nested(path, Values(piece, broadcast=True)), ())
            else:
                given = Values(piece, broadcast=True)
        return given

    def conformer(self, evolve: bool) -> Conformer:
        return Conformer(True, not evolve, self.unsized, self.computed)

    def put_rows(self, path: Path, tree: Tree) -> None:
        """Give a value to each row. A column named "met.pt" goes inside "met", if that exists."""
        here, moved = self._top.inside(path), dict[str, Path]()
        for name in tree.node.names if isinstance(tree.node, Record) else ():
            if "." in name and name not in here.below and not name.startswith(HAS_KEY):
                with suppress(KeyError):
                    if self._top.at((column := self.path_of(name, path))[:-1])[0].fields():
                        moved[name] = column
        if not moved:
            self.put(path, Values(tree.all()))
            return
        for label, child in zip(map(str, tree.node.labels), tree.children, strict=True):
            name, is_mark = label.removeprefix(HAS_KEY), label.startswith(HAS_KEY)
            *parents, last = moved.get(name, (*path, name))
            if (*path, name) in self.unsized:
                self.unsized.add((*parents, last))
            self.put((*parents, HAS_KEY * is_mark + last), Values(child.all(), broadcast=is_mark))


def _nested(path: Path, given: Given) -> Given:
    for name in reversed(path):
        given = {name: given}
    return given


def _copied(given: Given) -> Given:
    return given if isinstance(given, Values) else {k: _copied(one) for k, one in given.items()}


def _merge(found: Any, more: Any, path: Path) -> None:
    """Add nested dicts of values to `found`, and refuse a column that is given twice."""
    for name, given in more.items():
        if name not in found:
            found[name] = given
        elif isinstance(found[name], dict) and isinstance(given, dict):
            _merge(found[name], given, (*path, name))
        else:
            raise ValueError(
                f"{column_name((*path, name))} is given twice, or both whole and by its fields"
            )
