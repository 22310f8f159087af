"""Adds a field to records, in a form and in a tree, and keeps the buffers that are there."""

import numpy as np

from awkzarr._errors import column_name
from awkzarr._nodes.base import Kind, Node, Path, Piece, Plan, Tree
from awkzarr._nodes.forms import split, to_form, type_text
from awkzarr._nodes.indexed import absent
from awkzarr._nodes.join import optional
from awkzarr._nodes.lists import List, lists_of
from awkzarr._nodes.masks import Wrapper
from awkzarr._nodes.plan import assemble, run
from awkzarr._nodes.records import Record
from awkzarr._ranges import Array, Ranges


class NeedsRewrite(Exception):
    """A part cannot take the field as it is stored.

    Either several rows reach one stored record, and may now need a different value each, or the
    records lie in a union that the dataset's form has merged.
    """


def _with_child(node: Node, i: int, child: Node) -> Node:
    return node.replace(children=(*node.children[:i], child, *node.children[i + 1 :]))


def _with_field(record: Record, name: str, field: Node) -> Node:
    return record.replace(names=(*record.names, name), children=(*record.children, field))


class Graft:
    """One new field. `values` has a row for each row, and the lists that lead to its records."""

    def __init__(self, node: Node, path: Path, values: Tree) -> None:
        self._path, self._values, self._name = path, values, column_name(path)
        self._field = self._field_form(node, path, values.node)
        self._needs_none = False

    def _field_form(self, node: Node, path: Path, values: Node) -> Node:
        if isinstance(node, Record) and not node.is_tuple:
            if len(path) > 1:
                return self._field_form(node.children[node.names.index(path[0])], path[1:], values)
            if path[0] in node.names:
                raise ValueError(f"there already is a column {self._name}")
            return values
        if node.is_wrapper and not node.is_categorical:
            return self._field_form(node.content, path, values)
        if not isinstance(node, List) or node.kind is not Kind.LIST:
            raise TypeError(
                f"cannot add {self._name} to {type_text(node)}: fields go in records, "
                "and not through tuples, unions or categoricals"
            )
        lists = values.unwrapped.regular()
        if lists.kind not in (Kind.LIST, Kind.UNKNOWN):
            raise ValueError(f"{self._name} lies inside lists, so its values must be lists too")
        return self._field_form(node.content, path, lists.content if lists.children else lists)

    def form(self, node: Node, path: Path | None = None) -> Node:
        """The dataset's form with the field. Ask once every part has it."""
        path = path or self._path
        if not isinstance(node, Record):
            return _with_child(node, 0, self.form(node.content, path))
        if len(path) == 1:
            field = optional(self._field) if self._needs_none else self._field
            return _with_field(node, path[0], field)
        i = node.names.index(path[0])
        return _with_child(node, i, self.form(node.children[i], path[1:]))

    def onto(self, tree: Tree, first_row: int, *, spread: bool) -> Plan[Tree]:
        """A part's tree with the field, given the number of the part's first row."""
        rows = Ranges.between(first_row, first_row + tree.length)
        return self._onto(tree.all(), Piece(self._values, rows, spread), self._path)

    def _onto(self, piece: Piece, values: Piece, path: Path) -> Plan[Tree]:
        tree, node, i = piece.tree, piece.tree.node, 0
        if isinstance(node, Record):
            if len(path) == 1:
                field = self._aligned(piece, values)
                children = [*tree.children, field]
                return Tree(_with_field(node, path[0], field.node), tree.length, (), children)
            if path[0] not in node.names:
                return tree
            i, path = node.names.index(path[0]), path[1:]
            below = piece.into(tree.child(i))
        elif isinstance(node, Wrapper):
            index = yield from node.positions(piece)
            present = index >= 0
            below = piece.into(tree.child(0), Ranges.at(index[present]))
            values = values.into(values.tree, Ranges.at(values.rows.indices[present]))
        elif isinstance(node, List):
            offsets, below = yield from node.lists(piece)
            values = self._items(values, np.diff(offsets))
        elif node.is_union:
            raise NeedsRewrite
        else:
            return tree
        children = tree.children
        children[i] = yield from self._onto(below, values, path)
        return Tree(_with_child(node, i, children[i].node), tree.length, tree.buffers, children)

    def _items(self, values: Piece, lengths: Array) -> Piece:
        """The items of the values' lists, which must be as long as the stored ones."""
        if isinstance(node := values.tree.node, Wrapper):
            index = run(node.positions(values))
            if (index < 0).any():
                raise ValueError(f"{self._name} has None where the dataset has a list")
            values = values.into(values.tree.child(0), Ranges.at(index))
        if values.tree.node.kind is Kind.UNKNOWN:
            return values
        offsets, items = run(lists_of(values))
        if len(wrong := np.flatnonzero(np.diff(offsets) != lengths)):
            at = wrong[0]
            raise ValueError(
                f"the list lengths of {self._name} do not match the dataset's: it has a list of "
                f"{offsets[at + 1] - offsets[at]} where the dataset has one of {lengths[at]}"
            )
        return items

    def _aligned(self, records: Piece, values: Piece) -> Tree:
        """The field's tree, with an item for each stored record, even one that no row reaches."""
        length, rows = records.tree.length, records.rows
        if rows.cover().count < rows.count:
            raise NeedsRewrite
        if rows.span == (0, length):
            return run(assemble(self._field, [values]))
        if rows.count:
            sources = np.full(length, values.rows.indices[0])
            sources[rows.indices] = values.rows.indices
            return run(assemble(self._field, [values.into(values.tree, Ranges.at(sources))]))
        # No row sees these items, so any value of the type will do, and the type stays as it is.
        first = Ranges.at(np.zeros(length, np.int64))
        if values.tree.length:
            return run(assemble(self._field, [values.into(values.tree, first)]))
        try:
            blank = split(to_form(self._field).length_one_array())
        except TypeError:
            # The unknown type has no value but None.
            self._needs_none = True
            return run(assemble(optional(self._field), [absent(length).all()]))
        return run(assemble(self._field, [Piece(blank, first)]))
