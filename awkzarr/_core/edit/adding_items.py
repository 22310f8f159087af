"""Stores a long table: its lines join the lists of the rows with their keys, or make new rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.edit import item_places
from awkzarr._core.edit.by_key import check_still_new, taking_turns
from awkzarr._core.edit.conflicts import Target
from awkzarr._core.edit.grouping import (
    Grouping,
    differing,
    fields_in,
    nones,
    only,
    records_of,
    with_nones_for,
    without_blank_text,
)
from awkzarr._core.edit.item_patches import merge_item_patches, write_behind
from awkzarr._core.edit.long_tables import LongTable
from awkzarr._core.edit.patches import AddPatches, Merge
from awkzarr._core.edit.rows import EditedRows
from awkzarr._core.errors import (
    ConflictError,
    NoSuchName,
    PlaceTakenError,
    TypeMismatchError,
    column_name,
    prefixed,
    printable,
)
from awkzarr._core.filter.keys import Key
from awkzarr._core.format.manifest import Manifest, PartEntry, Patch, RowSet
from awkzarr._core.layout import assembly, columns
from awkzarr._core.layout.common_form import concatenated
from awkzarr._core.layout.field_patches import can_gain_items, sparse
from awkzarr._core.layout.forms import in_same_form, type_text
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import Kind, Node, Path, Tree
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.read.by_key import matches
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.changes import NoChange
from awkzarr._core.write.rows import Header, RowWrite
from awkzarr._core.write.type_conversion import Conformer


def append_grouped(
    write: RowWrite, lines: LongTable, grouping: Grouping, header: Header, progress: Progress
) -> Manifest:
    """Group, store and commit a long table. After a conflict, try again on the latest version."""
    transaction = write.transaction

    def attempt() -> Manifest:
        transaction.refresh()
        if write.base is None:
            return _create(write, lines, grouping, header, progress)
        adding = _Adding(write, Snapshot(transaction.store, write.base), grouping, progress)
        for table in lines.stretches():
            adding.add(table)
        return adding.commit()

    return taking_turns(attempt, lambda: True)


def _create(
    write: RowWrite, lines: LongTable, grouping: Grouping, header: Header, progress: Progress
) -> Manifest:
    # An append would repeat the keys of a dataset that another writer has created meanwhile.
    creating = replace(write, mode="w-") if write.mode == "a" else write
    parts = _Parts(creating, progress)
    try:
        entries = [parts.add(grouping.rows_of(without_blank_text(x))) for x in lines.stretches()]
        return creating.commit(entries, parts.joining, header)
    except PlaceTakenError:
        if creating is write:
            raise
        raise ConflictError(f"{grouping.where}: another writer has created it") from None


class _Parts:
    """Joins and stores new parts, one after the other."""

    def __init__(self, write: RowWrite, progress: Progress) -> None:
        self._write, self._progress, self.joining = write, progress, write.start()
        #: The name of the part for each of `joining.new`.
        self.names: list[str] = []

    def join(self, tree: Tree) -> None:
        self.joining = self.joining.with_rows([tree])

    def store(self, tree: Tree) -> PartEntry:
        """Store the tree that was joined last, which then need not stay in memory."""
        settings = self._write.settings(self.joining.node)
        part = self._write.transaction.write(tree, settings, self._progress)
        self.joining = self.joining.with_last(part.in_form(tree.node))
        self.names.append(part.name)
        return part.entry

    def add(self, tree: Tree) -> PartEntry:
        self.join(tree)
        return self.store(tree)


class _NewPatch(NamedTuple):
    rows: EditedRows
    #: Returns the patch, given its row set in some state.
    of: Callable[[RowSet], Patch]


class _Adding:
    """One try at adding a long table to a dataset, a stretch at a time."""

    def __init__(
        self, write: RowWrite, snapshot: Snapshot, grouping: Grouping, progress: Progress
    ) -> None:
        self._write, self._snapshot, self._view = write, snapshot, View(snapshot)
        self._grouping, self._parts = grouping, _Parts(write, progress)
        top = columns.Fields([snapshot.node])
        for name in grouping.by:
            if not top.at((name,)):
                problem = columns.no_column_text([snapshot.node], name)
                raise NoSuchName(f"{snapshot.name}: its rows lack the key: {problem}")
        self._key = Key.at(snapshot.node, [(name,) for name in grouping.by], snapshot.name)
        self._patches: list[_NewPatch] = []
        self._appended: list[PartEntry] = []
        #: Each raises if a later state has a key that was found to be new.
        self._checks: list[Callable[[Manifest], None]] = []

    def add(self, table: Tree) -> None:
        with self._snapshot.detecting_staleness():
            grouping = self._with_own_columns(table)
            table = with_nones_for(table, self._stored_kinds())
            self._check_floats(table)
            rows = grouping.rows_of(table)
            keys = self._grouping.given_keys(rows)
            found, positions, _ = matches(self._view, self._key, keys)
            counts = np.bincount(positions, minlength=rows.length)
            if len(several := np.flatnonzero(counts > 1)):
                raise ValueError(
                    f"{self._snapshot.name}: several rows have the {self._key} "
                    f"{keys.shown(several)}, and new items need one. Dataset.duplicates finds the "
                    "repeats. Nothing was changed."
                )
            if found.count:
                self._extend(found, _taken(rows, positions))
            if len(lacking := np.flatnonzero(counts == 0)):
                new = _taken(rows, lacking)
                self._appended.append(self._parts.add(self._new_rows(new)))
                own = self._grouping.given_keys(only(new, self._grouping.by))
                is_new = np.ones(new.length, bool)
                self._checks.append(
                    partial(check_still_new, self._snapshot, self._key, own, is_new)
                )

    def _with_own_columns(self, table: Tree) -> Grouping:
        """Count among `per_row` the columns that the dataset has in its rows, not in its items."""
        grouping, top = self._grouping, columns.Fields([self._snapshot.node])
        named = {*grouping.by, *grouping.per_row, *(path[0] for path in grouping.order_by)}
        more = [
            name
            for name in fields_in(table)
            if name not in (*named, grouping.into)
            and top.at((name,))
            and not top.at((grouping.into, name))
        ]
        self._grouping = grouping._replace(per_row=(*grouping.per_row, *more))
        return self._grouping

    def _stored_columns(self) -> dict[Path, Node]:
        """Return the dataset's columns that take a table's values, other than its keys."""
        node, into = self._snapshot.node, self._grouping.into
        found = {(into, name): one for lists in node.named(into) for name, one in lists.fields()}
        return found | {(name,): one for name in self._grouping.per_row for one in node.named(name)}

    def _stored_kinds(self) -> dict[str, list[Kind]]:
        """Return the kind of the dataset's column for each of the table's columns that it has."""
        return {path[-1]: [one.kind] for path, one in self._stored_columns().items()}

    def _check_floats(self, table: Tree) -> None:
        """Raise if a column of floats gets other values. pandas reads empty cells as floats."""
        kinds = {name: column.node.kind for name, column in fields_in(table).items()}
        for path, stored in self._stored_columns().items():
            kind, leaf = kinds.get(path[-1], Kind.UNKNOWN), stored.unwrapped
            is_float = isinstance(leaf, Leaf) and leaf.dtype.kind == "f"
            if is_float and kind not in (Kind.NUMBER, Kind.UNKNOWN) and not self._write.evolve:
                raise TypeMismatchError(
                    f"{self._snapshot.name}: {column_name(path)} has floats, but the table has "
                    f"{type_text(fields_in(table)[path[-1]].node)}. If the column has only been "
                    "empty so far, remove it with drop_fields, and then pass evolve=True once. "
                    "Otherwise, convert the table's column. Nothing was changed."
                )

    def _new_rows(self, rows: Tree) -> Tree:
        """Convert rows as an append does, except that their keys take the stored keys' types.

        The rows get None in the dataset's other columns, such as those from `add_fields`.
        """
        fields, node = fields_in(rows), self._parts.joining.node
        conform = Conformer(is_update=True, key=() if self._write.evolve else self._key.paths)
        try:
            for name in self._grouping.by:
                fields[name] = conform(fields[name], node.named(name)[0], (name,))
        except TypeMismatchError as error:
            raise prefixed(error, f"{self._snapshot.name}: ") from None
        fields |= {name: nones(rows.length) for name, _ in node.fields() if name not in fields}
        return self._parts.joining.conformed(records_of(fields, rows.length))

    def _extend(self, rows: Ranges, new: Tree) -> None:
        """Add the items of each of the `new` rows to one of the dataset's ordered `rows`."""
        into, new = self._grouping.into, self._parts.joining.conformed(new)
        for name in self._grouping.per_row:
            self._add_patch(rows, only(new, [name]), self._lacking_value(rows, new, name))
        has_list, lists = self._has_list(rows), only(new, [into])
        self._add_patch(rows, lists, has_list, adds_items=True)
        self._add_patch(rows, lists, ~has_list)

    def _has_list(self, rows: Ranges) -> Array:
        """Tell which rows have a list to add to. The others get their items as a new list."""
        into = self._grouping.into
        found = self._snapshot.node.named(into)
        if not found or found[0].kind is Kind.UNKNOWN:
            return np.zeros(rows.count, bool)
        if found[0].kind is not Kind.LIST:
            raise self._no_lists()
        if not found[0].is_option:
            return np.ones(rows.count, bool)
        view = self._view.keeping([(into, columns.NO_FIELD)])
        return item_places.lists_in(view.tree(rows))[0]

    def _no_lists(self) -> TypeMismatchError:
        into, snapshot = self._grouping.into, self._snapshot
        return TypeMismatchError(
            f"{snapshot.name}: {column_name([into])} has type "
            f"{type_text(snapshot.node.named(into)[0])}, and items are added to lists of records. "
            "Choose another name for the lists."
        )

    def _add_patch(
        self, rows: Ranges, values: Tree, wanted: Array, *, adds_items: bool = False
    ) -> None:
        """Store the one field of `values` as a patch, for the `wanted` ones of some rows."""
        if not len(some := np.flatnonzero(wanted)):
            return
        rows, values, (name,) = rows.pick(Ranges.at(some)), _taken(values, some), fields_in(values)
        values = in_same_form(values, sparse(values.node, {name: None}))
        grouping, transaction, behind = self._grouping, self._write.transaction, None
        self._parts.join(values)
        if adds_items and not can_gain_items(self._parts.joining.node, (grouping.into,)):
            raise self._no_lists()
        if adds_items and grouping.order_by:
            lists = values.child(0)
            numbers = item_places.behind(self._view, rows, lists, grouping)
            behind = write_behind(transaction, np.asarray(lists.buffers[0]), numbers)
        patch = partial(
            Patch,
            values=self._parts.store(values),
            fields=((name,),),
            adds_items=adds_items,
            behind=behind,
        )
        target = Target(self._snapshot, self._snapshot.row_map.base.pick(rows))
        self._patches.append(_NewPatch(EditedRows(transaction, target), patch))

    def _lacking_value(self, rows: Ranges, new: Tree, name: str) -> Array:
        """Tell which rows have None or NaN in a `per_row` column, and now get a value.

        Raise if a row has a value, and `new` has another.
        """
        where, numbers = self._snapshot.name, np.arange(rows.count)
        stored = self._view.keeping([(name,)]).tree(rows)
        both = concatenated([stored, only(new, [name])], f"{where}: ")
        differs = differing(both, name, numbers, numbers + rows.count)
        values = assembly.build(both)[name]
        is_none = np.asarray(ak.is_none(ak.nan_to_none(values[: rows.count])))
        if len(odd := np.flatnonzero(differs & ~is_none)):
            old, given = values[np.array([odd[0], rows.count + odd[0]])].to_list()
            raise ValueError(
                f"{where}: the table's {column_name([name])} is not what the dataset has for the "
                f"{self._key} {self._grouping.given_keys(new).shown(odd)}: "
                + printable(f"{given!r:.60}, and not {old!r:.60}. ")
                + "To change it, call update_rows with on= first. Nothing was changed."
            )
        return differs

    def commit(self) -> Manifest:
        transaction, snapshot, joining = (
            self._write.transaction,
            self._snapshot,
            self._parts.joining,
        )
        if not self._parts.names:
            return transaction.commit(NoChange("append"))
        merge = Merge[Patch]()
        if self._patches and not joining.changes_form:
            options, into = self._write.options, self._grouping.into
            merge = merge_item_patches(transaction, snapshot, options, into)

        def patches_in(state: Manifest) -> list[Patch]:
            found = [one.of(one.rows.in_state(state)) for one in self._patches]
            for check in self._checks:
                check(state)
            return found

        # The change takes the patches' parts first, and then the appended ones.
        appended = {one.name for one in self._appended}
        pairs = sorted(
            zip(self._parts.names, joining.new, strict=True), key=lambda one: one[0] in appended
        )
        # A concurrent append may add fields. The new rows may lack those, as the old ones do.
        joining = replace(joining, evolve=True, new=tuple(rows for _, rows in pairs))
        return transaction.commit(AddPatches(patches_in, joining, merge, tuple(self._appended)))


def _taken(rows: Tree, numbers: Ints) -> Tree:
    """Return some rows, without the categories that only the other rows use."""
    some = Ranges.at(numbers)
    if some.span == (0, rows.length):
        return rows
    return only_used_categories(assembly.take(rows, some))
