"""Deletes and updates rows. No part changes: the manifest gains a deletion or a patch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from awkzarr._core.edit.following import Target
from awkzarr._core.edit.layers import Merge, merge_deletions, merge_patches, write_row_set
from awkzarr._core.errors import TypeMismatchError, prefixed
from awkzarr._core.format.encoded import EncodedForm
from awkzarr._core.format.manifest import DELETE, UPDATE, Commit, Manifest, Patch, RowSet
from awkzarr._core.layout.base import Node, Path
from awkzarr._core.layout.hidden import cleared
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.overlay import HAS_KEY, Given, Overlay, Values, needs_old_rows, picked
from awkzarr._core.layout.records import Record
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.changes import NoChange, existing
from awkzarr._core.write.conforming import Conformer
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.joining import Joining
from awkzarr._core.write.options import ALL_COLUMNS, WriteOptions
from awkzarr._core.write.transaction import Transaction


class _Rows:
    """The row set of an edit, for any later state. A compaction gives rows other numbers."""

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
    rows: _Rows
    merge: Merge[RowSet]

    def commit_for(self, state: Manifest | None) -> Commit:
        edits = (state := existing(state)).edits
        deletions = (*self.merge.applied_to(edits.deletions), self.rows.in_state(state))
        return Commit(action=DELETE, edits=msgspec.structs.replace(edits, deletions=deletions))


@dataclass(frozen=True)
class AddPatches:
    """The change that an update makes. There is a patch for each of `joining.new`."""

    patches_in: Callable[[Manifest], Sequence[Patch]]
    joining: Joining
    #: Of patches in `joining.base`.
    merge: Merge[Patch]

    def commit_for(self, state: Manifest | None) -> Commit:
        own = self.patches_in(state := existing(state))
        joining, patches = self.joining.rebased(state), state.edits.patches
        base = existing(self.joining.base)
        # The merged patch has no mapping, and so needs the very form that it was written in. It
        # also leaves out the rows that were deleted then, which a restore may have brought back.
        is_same = state.form == base.form and state.edits.deletions == base.edits.deletions
        if is_same and not joining.changes_form:
            patches = self.merge.applied_to(patches)
        return Commit(
            action=UPDATE,
            form=EncodedForm.of(joining.node) if joining.changes_form else None,
            mappings=joining.mappings([patch.values.name for patch in own]),
            edits=msgspec.structs.replace(state.edits, patches=(*patches, *own)),
            own=len(own),
        )


def _target(opened: Snapshot, rows: Ranges) -> Target:
    if opened.is_record:
        raise TypeMismatchError(f"{opened.name} holds one ak.Record, not rows")
    return Target(opened, opened.row_map.base.pick(rows.cover()))


def delete_rows(opened: Snapshot, rows: Ranges) -> Snapshot:
    target = _target(opened, rows)
    with begin_change(opened.store, opened.state) as transaction:
        if not rows.count:
            return opened.at(transaction.commit(NoChange(DELETE)))
        target = target.followed_to(existing(transaction.state))
        change = _Delete(_Rows(transaction, target), merge_deletions(transaction, target.snapshot))
        return opened.at(transaction.commit(change))


def _given_columns(given: "Given | Node", path: Path = ()) -> Iterator[Path]:
    """The columns of an update in which no row keeps an old value."""
    if isinstance(given, Values):
        given = given.piece.tree.node
    if isinstance(given, Node) and given.fields() and any(n.is_union for n in given.descend()):
        # Each member of a union may leave out other fields.
        return
    fields: Mapping[str, Given | Node] = dict(given.fields()) if isinstance(given, Node) else given
    if isinstance(given, Node) and not any(isinstance(n, Record) for n in given.descend()):
        yield path
    for name, one in fields.items():
        if HAS_KEY + name not in fields:
            yield from _given_columns(one, (*path, name))


def update_rows(
    opened: Snapshot,
    rows: Ranges,
    given: Given,
    conform: Conformer,
    options: WriteOptions,
    progress: Progress,
    *,
    evolve: bool,
) -> Snapshot:
    """`given` has values for each of `rows`, in their order."""
    if rows.cover().count < rows.count:
        raise ValueError(f"{opened.name}: a row is chosen twice, and can take only one value")
    if not rows.ordered:
        given = picked(given, Ranges.at(rows.indices.argsort()))
    target = _target(opened, rows)
    with begin_change(opened.store, opened.state) as transaction:
        if not rows.count:
            return opened.at(transaction.commit(NoChange(UPDATE)))
        target = target.followed_to(existing(transaction.state))
        snapshot = target.snapshot
        old = None
        if needs_old_rows(snapshot.node, given):
            tree = View(snapshot).tree(target.rows.within(snapshot.row_map.base))
            # The base rows keep the other categories, which may be millions.
            old = only_used_categories(tree).all()
        try:
            values = cleared(Overlay(conform, snapshot.node).of(old, given, rows.count))
        except TypeMismatchError as error:
            raise prefixed(error, f"{opened.name}: ") from None
        with snapshot.detecting_staleness():
            joining = Joining.start(opened.store, snapshot.state, evolve=evolve).with_rows([values])
        new_columns = ALL_COLUMNS if old is None else list(_given_columns(given))
        settings = options.over(snapshot.state).settings(
            joining.node, 3, opened.name, evolve=evolve, new_columns=new_columns
        )
        part = transaction.write(values, settings, progress)
        merge = Merge[Patch]()
        if not joining.changes_form:
            merge = merge_patches(transaction, snapshot, options)
        row_set = _Rows(transaction, target)
        change = AddPatches(
            lambda state: [Patch(row_set.in_state(state), part.entry)],
            # Appends may yet bring fields, which these rows lack as the rows that they replace do.
            replace(joining, evolve=True),
            merge,
        )
        return opened.at(transaction.commit(change))
