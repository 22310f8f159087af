"""Makes rows from a long table in memory: one row for each key, with the key's lines as a list."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.errors import column_name, listed
from awkzarr._core.filter.given_keys import GivenColumn, GivenKeys
from awkzarr._core.filter.keys import Key, is_key
from awkzarr._core.keys.sorting import order_of
from awkzarr._core.keys.values import Keys, by_blocks
from awkzarr._core.layout import assembly, categories
from awkzarr._core.layout.columns import Columns, Fields, at, resolve, unknown_column
from awkzarr._core.layout.forms import type_text
from awkzarr._core.layout.indexed import Indexed, positions_of
from awkzarr._core.layout.leaves import Empty, Leaf
from awkzarr._core.layout.lists import OffsetList
from awkzarr._core.layout.node import Kind, Path, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import with_children
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.read.by_key import paths_in

_MOST_SHOWN = 5


def records_of(fields: dict[str, Tree], length: int) -> Tree:
    node = Record(names=tuple(fields), children=tuple(one.node for one in fields.values()))
    return Tree(node, length, (), list(fields.values()))


def fields_in(records: Tree) -> dict[str, Tree]:
    assert isinstance(records.node, Record)
    return dict(zip(records.node.names, records.children, strict=True))


def only(records: Tree, names: Sequence[str]) -> Tree:
    """Return records in memory with only some of their fields."""
    fields = fields_in(records)
    return records_of({name: fields[name] for name in names}, records.length)


def nones(length: int) -> Tree:
    """Return a column that has only None, and no type of its own."""
    node = Indexed(option=True, children=(Empty(),))
    return Tree(node, length, [np.full(length, -1)], [assembly.empty(node.content)])


def is_blank(column: Tree) -> bool:
    """Whether a column in memory has only None and NaN, as one whose cells were all empty."""
    index, content = assembly.run(positions_of(column.all()))
    node, index = content.node, index[index >= 0]
    if isinstance(node, Leaf) and node.dtype.kind == "f" and not node.inner_shape:
        return bool(np.isnan(np.asarray(content.buffers[0])[index]).all())
    return not len(index)


def with_nones_for(records: Tree, kinds: Mapping[str, Collection[Kind]]) -> Tree:
    """Take the type off each blank column whose kind is not among those that its name should have.

    Readers of text must give some type to a column of empty cells: pandas floats, and Polars text.
    """
    fields = fields_in(records)
    blank = {
        name: nones(records.length)
        for name, column in fields.items()
        if column.node.kind not in kinds.get(name, [column.node.kind]) and is_blank(column)
    }
    return with_children(records, list((fields | blank).values()))


def without_blank_text(records: Tree) -> Tree:
    """Take the type off each text column that has only None, so that later lines can give one."""
    names = [name for name, one in fields_in(records).items() if one.node.kind is Kind.STRING]
    return with_nones_for(records, dict.fromkeys(names, ()))


def differing(records: Tree, name: str, some: Ints, others: Ints) -> Array:
    """Tell for each pair of records whether they differ in one field. Missing values are equal."""
    if not is_key(records.node, [(name,)]):
        codes = categories.encoded(fields_in(records)[name])[0]
        differs: Array = codes[some] != codes[others]
        return differs
    keys = Key.at(records.node, [(name,)], "").of(records)
    differs = ~keys.equals(some, keys, others)
    if (present := keys.present) is None:
        return differs
    return np.where(present[some] & present[others], differs, present[some] != present[others])


def _records(table: Tree, where: str) -> Tree:
    """Return the records of a table, which some libraries wrap in an option without any None."""
    records = table.node.unwrapped
    if not isinstance(records, Record) or records.is_tuple:
        raise TypeError(
            f"{where}: a long table has named columns, and this has rows of the type "
            f"{type_text(table.node)}. Pass a data frame, an Arrow table or a dict of columns."
        )
    if len(set(records.names)) < len(records.names):
        raise ValueError(f"{where}: the table has two columns of the same name")
    if not table.node.is_wrapper:
        return table
    index, content = assembly.run(positions_of(table.all()))
    if (index < 0).any():
        raise ValueError(f"{where}: the table has rows that are None, and so have no key")
    return assembly.take(content, Ranges.at(index))


class Grouping(NamedTuple):
    """Which of a long table's columns make a row's key, its other fields and its items' order."""

    by: tuple[str, ...]
    into: str
    order_by: tuple[Path, ...]
    per_row: tuple[str, ...]
    #: The name of the dataset, for messages.
    where: str

    @classmethod
    def of(
        cls,
        table: Tree,
        by: Columns,
        into: str,
        order_by: Columns | None,
        per_row: Columns,
        where: str,
    ) -> "Grouping":
        """Return the grouping that a user's arguments describe for a table."""
        top, name = Fields([_records(table, where).node]), f"{where}: in the table"
        keys, order = paths_in(top, by, name), paths_in(top, order_by, name) if order_by else []
        own = [one for one in dict.fromkeys(resolve(top, per_row, name)) if one not in keys]
        for path in (*keys, *own):
            if len(path) != 1:
                problem = "is no column of the table itself, as a key and a column for each row are"
            elif path == (into,):
                problem = "cannot be the name both of a row's own column and of its list"
            elif any(one[:1] == path for one in order):
                problem = "is the same for all the items of a row, so it cannot order them"
            else:
                continue
            raise ValueError(f"{where}: {column_name(path)} {problem}")
        names = (tuple(path[0] for path in paths) for paths in (keys, own))
        return cls(next(names), into, tuple(order), next(names), where)

    def lines_in(self, batch: Tree) -> Tree:
        """Return a batch of the table as plain records, or raise if it lacks a named column."""
        lines = _records(batch, self.where)
        for path in (*((name,) for name in (*self.by, *self.per_row)), *self.order_by):
            if not at(lines.node, path):
                raise unknown_column([lines.node], ".".join(path), f"{self.where}: in the table")
        return lines

    def key_in(self, table: Tree) -> Key:
        return Key.at(table.node, [(name,) for name in self.by], self.where)

    def given_keys(self, rows: Tree) -> GivenKeys:
        return GivenKeys([GivenColumn(rows, (name,)) for name in self.by])

    def keys_of(self, table: Tree, first: int = 0) -> Keys:
        """Return the key of each line, or raise if one has none. `first` lines came before."""
        keys = self.key_in(table).of(table)
        for name, (_, present) in zip(self.by, keys.columns, strict=True):
            if present is not None and not present.all():
                raise ValueError(
                    f"{self.where}: the key {column_name([name])} is None or NaN in the table's "
                    f"row {first + int(present.argmin()):,}, counting from 0. Leave out such rows, "
                    "or give them a key. Nothing was changed."
                )
        return keys

    def order_in(self, items: Tree) -> Keys:
        """Return what `order_by` sorts some items or lines by."""
        return Key.at(items.node, self.order_by, self.where).for_sorting(self.where).of(items)

    def rows_of(self, table: Tree) -> Tree:
        """Return a row for each key, in the keys' order. Lines that tie keep their order."""
        keys = self.keys_of(table)
        columns = [*keys.columns, *self.order_in(table).columns]
        order = order_of(Keys(columns, table.length), [False] * len(columns))
        starts = _starts_of_runs(keys, order)
        offsets, own = np.append(starts, table.length), (*self.by, *self.per_row)
        rows = assembly.take(only(table, own), Ranges.at(order[starts]))
        for name in self.per_row:
            firsts = order[starts].repeat(np.diff(offsets))
            if len(odd := np.flatnonzero(differing(table, name, order, firsts))):
                odd = np.unique(np.searchsorted(starts, odd, "right") - 1)
                raise ValueError(
                    f"{self.where}: {column_name([name])} differs within the {self.key_in(table)} "
                    f"{self.given_keys(rows).shown(odd)}, so it cannot be a column for each row. "
                    "Nothing was changed."
                )
        if not (names := [name for name in fields_in(table) if name not in own]):
            raise ValueError(
                f"{self.where}: the table has only {listed(own, _MOST_SHOWN)}, and no column for "
                f"the items of {column_name([self.into])}"
            )
        items = assembly.take(only(table, names), Ranges.at(order))
        items = items.with_node(items.node.replace(parameters=table.node.parameters))
        lists = Tree(OffsetList(children=(items.node,)), rows.length, [offsets], [items])
        return records_of(fields_in(rows) | {self.into: lists}, rows.length)


def _starts_of_runs(keys: Keys, order: Ints) -> Ints:
    """Return the places in `order` at which a key differs from the one before."""

    def is_new(block: slice) -> Array:
        some = keys.take(order[block.start : block.stop + 1])
        found: Array = np.zeros(some.length - 1, bool)
        for values, _ in some.columns:
            found |= ~values.take(slice(1, None)).equals(values.take(slice(-1)))
        return found

    if not keys.length:
        return order
    return np.append(0, np.flatnonzero(by_blocks(keys.length - 1, bool, is_new)) + 1)
