"""Deletes and updates rows. No part changes: the manifest gains a deletion or a patch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from awkzarr._core.edit.conflicts import Target
from awkzarr._core.edit.patch_values import PatchValues, patch_values
from awkzarr._core.edit.patches import (
    AddPatches,
    Merge,
    merge_deletions,
    merge_patches,
)
from awkzarr._core.errors import TypeMismatchError, prefixed
from awkzarr._core.format.commit import DELETE, UPDATE, Commit
from awkzarr._core.format.manifest import Manifest, PartEntry, Patch, RowSet
from awkzarr._core.layout import columns
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.node import Node, Path
from awkzarr._core.layout.row_updates import Given, Overlay, picked
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.changes import NoChange, existing
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.join_state import Joining
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.row_sets import write_row_set
from awkzarr._core.write.transaction import Transaction
from awkzarr._core.write.type_conversion import Conformer


class UpdateOptions(NamedTuple):
    """The arguments of an update that say how to store it."""

    write: WriteOptions
    progress: Progress
    message: str | None
    evolve: bool


class NewRows(NamedTuple):
    """The rows that an update appends, in the same commit."""

    given: Given
    length: int
    #: The columns of their key, which nothing may round.
    key: Sequence[Path]
    #: Raises if the rows may not be appended to some state.
    check: Callable[[Manifest], None]


class EditedRows:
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
    rows: EditedRows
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
            EditedRows(transaction, target), merge_deletions(transaction, target.snapshot)
        )
        return opened.at(transaction.commit(change))


def update_rows(
    opened: Snapshot,
    rows: Ranges,
    given: Given,
    conform: Conformer,
    options: UpdateOptions,
    added: NewRows | None = None,
) -> Snapshot:
    """Lay new values over some rows, and store and commit the columns that change as a patch."""
    if rows.cover().count < rows.count:
        raise ValueError(f"{opened.name}: a row is chosen twice, and can take only one value")
    if not rows.ordered:
        given = picked(given, rows.sorting())
    target = _target(opened, rows)
    with begin_change(opened.store, opened.state, options.message) as transaction:
        if not (rows.count or added):
            return opened.at(transaction.commit(NoChange(UPDATE)))
        target = target.followed_to(existing(transaction.state))
        snapshot, changed, appended = target.snapshot, list[PatchValues](), list[PatchValues]()
        try:
            if rows.count:
                numbers = target.rows.within(snapshot.row_map.base)
                changed.append(patch_values(snapshot, numbers, given, conform))
            if added:
                added.check(snapshot.state)
                appended.append(_new_rows(snapshot.node, added, conform))
        except TypeMismatchError as error:
            raise prefixed(error, f"{opened.name}: ") from None
        with snapshot.detecting_staleness():
            joining = Joining.start(opened.store, snapshot.state, evolve=options.evolve)
            joining = joining.with_rows([one.tree for one in changed + appended])

        def write(values: PatchValues) -> PartEntry:
            settings = options.write.over(snapshot.state).settings(
                joining.node, 3, opened.name, evolve=options.evolve, new_columns=values.new_columns
            )
            return transaction.write(values.tree, settings, options.progress).entry

        entries, merge = list(map(write, changed)), Merge[Patch]()
        if changed and not joining.changes_form:
            merge = merge_patches(transaction, snapshot, options.write, changed[0].fields)
        edited = EditedRows(transaction, target)

        def patches_in(state: Manifest) -> list[Patch]:
            row_set = edited.in_state(state)
            if added and state.token != snapshot.token:
                added.check(state)
            return [Patch(row_set, one, fields=changed[0].fields) for one in entries]

        # A concurrent append may add fields. The new rows may lack those, as the old ones do.
        joining = replace(joining, evolve=True)
        change = AddPatches(patches_in, joining, merge, tuple(map(write, appended)))
        return opened.at(transaction.commit(change))


def _new_rows(node: Node, added: NewRows, conform: Conformer) -> PatchValues:
    """Return the rows to append, in the types of the dataset's columns wherever they fit those."""
    conform = replace(conform, keeps_type=False, key=added.key if conform.keeps_type else ())
    overlay = Overlay(conform, node, is_new=True)
    tree = cleared(overlay.of(None, added.given, added.length))
    around_key = {path[:n] for path in added.key for n in range(len(path) + 1)}
    return PatchValues(tree, (), set(columns.all_paths([tree.node])) - around_key)
