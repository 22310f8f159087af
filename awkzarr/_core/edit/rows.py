"""Deletes and updates rows. No part changes: the manifest gains a deletion or a patch."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from awkzarr._core.edit.conflicts import Target
from awkzarr._core.edit.field_values import field_values
from awkzarr._core.edit.patch_values import patch_values
from awkzarr._core.edit.patches import (
    AddPatches,
    Merge,
    merge_deletions,
    merge_patches,
    write_row_set,
)
from awkzarr._core.errors import TypeMismatchError, column_name, prefixed
from awkzarr._core.filter import Expr
from awkzarr._core.format.commit import DELETE, UPDATE, Commit
from awkzarr._core.format.manifest import Manifest, Patch, RowSet
from awkzarr._core.layout import columns
from awkzarr._core.layout.fields import check_changeable
from awkzarr._core.layout.node import Path, Piece, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.row_updates import HAS_KEY, Given, Values, picked
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.changes import NoChange, existing
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.join_state import Joining
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.transaction import Transaction
from awkzarr._core.write.type_conversion import Conformer


class NewValues:
    """The new values of an update, gathered column by column for some rows of a whole dataset."""

    def __init__(self, view: View, rows: Ranges) -> None:
        self.view, self.rows, self._top = view, rows, columns.Fields(view.top)
        #: The values, in the order of `rows`: whole, or in nested dicts by field name.
        self.given: Given = {}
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
        for name in reversed(path):
            given = {name: given}
        _merge(self.given, given, ())

    def put_expression(self, path: Path, expression: Expr) -> None:
        self.computed.add(path)
        values = field_values(expression, self.view, column_name(path))
        self.put(path, Values(values.of(0, self.rows), broadcast=True))

    def put_scalar(self, path: Path, one_row: Tree) -> None:
        every_row = Ranges.at(np.zeros(self.rows.count, np.int64))
        self.put(path, Values(Piece(one_row, every_row), broadcast=True))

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


class _EditedRows:
    """Gives the row set of an edit for any later state, as a compaction renumbers the rows."""

    def __init__(self, transaction: Transaction, target: Target) -> None:
        self._transaction, self._target = transaction, target
        self._row_set = write_row_set(transaction, target.rows)

    def in_state(self, state: Manifest) -> RowSet:
        before, self._target = self._target, self._target.followed_to(state)
        if self._target.rows is not before.rows:
            self._row_set = write_row_set(self._transaction, self._target.rows)
        return self._row_set


@dataclass(frozen=True)
class _Delete:
    rows: _EditedRows
    merge: Merge[RowSet]

    def commit_for(self, state: Manifest | None) -> Commit:
        edits = (state := existing(state)).edits
        deletions = (*self.merge.applied_to(edits.deletions), self.rows.in_state(state))
        return Commit(action=DELETE, edits=msgspec.structs.replace(edits, deletions=deletions))


def _target(opened: Snapshot, rows: Ranges) -> Target:
    if opened.is_record:
        raise TypeMismatchError(f"{opened.name} holds one ak.Record, not rows")
    return Target(opened, opened.row_map.base.pick(rows.cover()))


def delete_rows(opened: Snapshot, rows: Ranges, message: str | None) -> Snapshot:
    target = _target(opened, rows)
    with begin_change(opened.store, opened.state, message) as transaction:
        if not rows.count:
            return opened.at(transaction.commit(NoChange(DELETE)))
        target = target.followed_to(existing(transaction.state))
        change = _Delete(
            _EditedRows(transaction, target), merge_deletions(transaction, target.snapshot)
        )
        return opened.at(transaction.commit(change))


def update_rows(
    opened: Snapshot,
    new: NewValues,
    options: WriteOptions,
    progress: Progress,
    message: str | None,
    *,
    evolve: bool,
) -> Snapshot:
    """Lay the new values over the old rows, and join, store and commit those rows as a patch."""
    rows, given = new.rows, new.given
    conform = Conformer(
        is_update=True, keeps_type=not evolve, unsized=new.unsized, computed=new.computed
    )
    if rows.cover().count < rows.count:
        raise ValueError(f"{opened.name}: a row is chosen twice, and can take only one value")
    if not rows.ordered:
        given = picked(given, Ranges.at(rows.indices.argsort()))
    target = _target(opened, rows)
    with begin_change(opened.store, opened.state, message) as transaction:
        if not rows.count:
            return opened.at(transaction.commit(NoChange(UPDATE)))
        target = target.followed_to(existing(transaction.state))
        snapshot = target.snapshot
        try:
            values, fields, new_columns = patch_values(
                snapshot, target.rows.within(snapshot.row_map.base), given, conform
            )
        except TypeMismatchError as error:
            raise prefixed(error, f"{opened.name}: ") from None
        with snapshot.detecting_staleness():
            joining = Joining.start(opened.store, snapshot.state, evolve=evolve).with_rows([values])
        settings = options.over(snapshot.state).settings(
            joining.node, 3, opened.name, evolve=evolve, new_columns=new_columns
        )
        part = transaction.write(values, settings, progress)
        merge = Merge[Patch]()
        if not joining.changes_form:
            merge = merge_patches(transaction, snapshot, options, fields)
        row_set = _EditedRows(transaction, target)
        change = AddPatches(
            lambda state: [Patch(row_set.in_state(state), part.entry, fields=fields)],
            # A concurrent append may add fields. The new rows may lack those, as the old ones do.
            replace(joining, evolve=True),
            merge,
        )
        return opened.at(transaction.commit(change))
