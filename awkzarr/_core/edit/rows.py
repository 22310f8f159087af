"""Deletes and updates rows. No part changes: the manifest gains a deletion or a patch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

import msgspec

from awkzarr._core.edit.conflicts import Target
from awkzarr._core.errors import TypeMismatchError, prefixed
from awkzarr._core.format.commit import DELETE, UPDATE, Commit
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import Manifest, Patch, RowSet
from awkzarr._core.layout import grids
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.mapping import nbytes
from awkzarr._core.layout.node import Node, Path, Tree
from awkzarr._core.layout.overlay import HAS_KEY, Given, Overlay, Values, needs_old_rows, picked
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import walk
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.indexing import read_cells
from awkzarr._core.read.snapshot import STEPS, Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.changes import NoChange, existing
from awkzarr._core.write.conforming import Conformer
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.joining import Joining
from awkzarr._core.write.options import ALL_COLUMNS, WriteOptions
from awkzarr._core.write.transaction import Transaction

# JOINED: Keeps a dataset's deletions and patches few, by merging small ones as they gather.
#
# An edit merges only those that came before it. So the last in its commit are the edit itself,
# which tells other writers what rows it touched.


Layer = TypeVar("Layer", RowSet, Patch)

# So few steps are kept in the manifest, where they cost no further request or sync.
_INLINE_STEPS = 512
_FEWEST_MERGED = 4
# A small edit must stay cheap, so larger patches wait for `compact`.
_MOST_MERGED_BYTES = 8 << 20


def write_row_set(transaction: Transaction, rows: Ranges) -> RowSet:
    """For ordered base rows."""
    if len(steps := rows.steps()) <= _INLINE_STEPS:
        return RowSet(rows.count, tuple(steps.tolist()))
    settings = WriteOptions(bundle=False).settings(STEPS, 3, transaction.store.name)
    part = transaction.write(Tree(STEPS, len(steps), [steps]), settings, SILENT)
    return RowSet(rows.count, part=part.entry)


class Merge(NamedTuple, Generic[Layer]):
    """One layer, or none, that has the same effect as a run of others."""

    old: tuple[Layer, ...] = ()
    new: tuple[Layer, ...] = ()

    def applied_to(self, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        """It changes nothing if another writer has merged some of them meanwhile."""
        start = layers.index(self.old[0]) if self.old and self.old[0] in layers else 0
        stop = start + len(self.old)
        return (
            layers[:start] + self.new + layers[stop:] if layers[start:stop] == self.old else layers
        )


def _worth_merging(sizes: Sequence[int]) -> int:
    """How many of the last layers to merge: the most whose first is no larger than the rest.

    A row is then merged again only once its layer has doubled, and the layers number about the
    logarithm of their rows.
    """
    pairs = enumerate(zip(reversed(sizes), accumulate(reversed(sizes)), strict=True), 1)
    counts = (n for n, (size, total) in pairs if n >= _FEWEST_MERGED and 2 * size <= total)
    return max(counts, default=0)


def merge_deletions(transaction: Transaction, snapshot: Snapshot) -> Merge[RowSet]:
    layers = snapshot.state.edits.deletions
    if not (count := _worth_merging([s.part.rows if s.part else len(s.steps) for s in layers])):
        return Merge()
    rows = Ranges.joined(snapshot.edited_rows[0][-count:]).cover()
    return Merge(layers[-count:], (write_row_set(transaction, rows),))


def merge_patches(
    transaction: Transaction, snapshot: Snapshot, options: WriteOptions
) -> Merge[Patch]:
    """The new patch has the snapshot's form, and leaves out the rows that no longer show."""
    layers, end = snapshot.state.edits.patches, len(snapshot.state.value_parts)
    count, total = _worth_merging([patch.rows.count for patch in layers]), 0
    for small in range(count):
        total += nbytes(snapshot.node, snapshot.parts([end - 1 - small])[0].tree)
        if total > _MOST_MERGED_BYTES:
            count = _worth_merging([patch.rows.count for patch in layers[len(layers) - small :]])
            break
    if not count:
        return Merge()
    # If any patch is one of cells, so is the new one.
    grid, first = snapshot.state.edits.grid, int(snapshot.bounds[end - count])
    unit, (base, stored) = math.prod(grid), snapshot.cell_map if grid else snapshot.row_map
    shown = stored.ranks_among(Ranges.between(first * unit, snapshot.stored_length * unit))
    if not shown.count:
        return Merge(layers[-count:])
    cells = cleared(read_cells(View(snapshot), len(grid), unit, shown))
    settings = options.over(snapshot.state).settings(snapshot.node, 3, snapshot.name, evolve=True)
    values = transaction.write(grids.as_patch(cells, grid), settings, SILENT)
    patch = Patch(write_row_set(transaction, base.pick(shown)), values.entry, grid)
    return Merge(layers[-count:], (patch,))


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
    if isinstance(given, Node) and given.fields() and any(n.is_union for n in walk(given)):
        # Each member of a union may leave out other fields.
        return
    fields: Mapping[str, Given | Node] = dict(given.fields()) if isinstance(given, Node) else given
    if isinstance(given, Node) and not any(isinstance(n, Record) for n in walk(given)):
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
