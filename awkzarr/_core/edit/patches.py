"""Row sets and patches: how a manifest lists the rows that an edit deleted or gave new values.

Each deletion or patch is a *layer* over the base rows. To keep the layers few, an edit merges small
earlier ones, but never its own. Its own come last in its commit, and tell other writers which rows
it touched.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import msgspec

from awkzarr._core.errors import ConflictError
from awkzarr._core.format.commit import UPDATE, Commit
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import Edits, Manifest, PartEntry, Patch, RowSet
from awkzarr._core.layout import grids
from awkzarr._core.layout.field_patches import is_plain_way
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.node import Path, Tree
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.indexing import read_cells
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.changes import existing
from awkzarr._core.write.join_state import Joining
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.row_sets import worth_merging, write_row_set
from awkzarr._core.write.transaction import Transaction

Layer = TypeVar("Layer", RowSet, Patch)
# The most that an edit merges, so that a small edit stays cheap. Larger patches wait for `compact`.
_MOST_MERGED_BYTES = 8 << 20


class Merge(NamedTuple, Generic[Layer]):
    """Replaces a run of deletions or patches by one layer with the same effect, or by none."""

    old: tuple[Layer, ...] = ()
    new: tuple[Layer, ...] = ()

    def applied_to(self, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        """Return the layers with the run replaced, or unchanged if another writer has merged it."""
        start = layers.index(self.old[0]) if self.old and self.old[0] in layers else 0
        stop = start + len(self.old)
        return (
            layers[:start] + self.new + layers[stop:] if layers[start:stop] == self.old else layers
        )


def merge_deletions(transaction: Transaction, snapshot: Snapshot) -> Merge[RowSet]:
    """Merge the last deletions, if that is worth it."""
    layers = snapshot.state.edits.deletions
    if not (count := worth_merging([one.step_count for one in layers])):
        return Merge()
    rows = Ranges.joined(snapshot.base_rows(layers[-count:])).cover()
    return Merge(layers[-count:], (write_row_set(transaction, rows),))


def merge_patches(
    transaction: Transaction,
    snapshot: Snapshot,
    options: WriteOptions,
    fields: tuple[Path, ...] = (),
) -> Merge[Patch]:
    """Merge the last patches of the same `fields`, or of rows and cells, if that is worth it.

    The new patch has the snapshot's form, and the values that its rows have in the snapshot. So it
    goes after any other patches that lie between the merged ones. It leaves out deleted rows.
    """
    layers, first = snapshot.state.edits.patches, len(snapshot.state.parts)
    alike = [i for i, patch in enumerate(layers) if _replaces(patch, fields)]
    sizes = [layers[i].rows.count for i in alike]
    count, total = worth_merging(sizes), 0
    for small in range(count):
        total += nbytes(snapshot.node, snapshot.parts([first + alike[-1 - small]])[0].tree)
        if total > _MOST_MERGED_BYTES:
            count = worth_merging(sizes[len(sizes) - small :])
            break
    if not count:
        return Merge()
    old = layers[alike[-count] :]
    new = [patch for patch in old if not _replaces(patch, fields)]
    if fields:
        merged = [patch.rows for patch in old if _replaces(patch, fields)]
        rows, values = _fields_of(snapshot, Ranges.joined(snapshot.base_rows(merged)), fields)
    else:
        rows, values = _rows_or_cells_from(snapshot, first + alike[-count])
    if rows.count:
        settings = options.over(snapshot.state).settings(
            snapshot.node, 3, snapshot.name, evolve=True
        )
        part = transaction.write(values, settings, SILENT)
        grid = () if fields else snapshot.state.edits.grid
        new.append(Patch(write_row_set(transaction, rows), part.entry, grid, fields))
    return Merge(old, tuple(new))


def _replaces(patch: Patch, fields: tuple[Path, ...]) -> bool:
    return patch.fields == fields and not patch.adds_items


def _fields_of(snapshot: Snapshot, rows: Ranges, fields: Sequence[Path]) -> tuple[Ranges, Tree]:
    """Return those of some base rows that are not deleted, and their values of some fields."""
    base = snapshot.row_map.base
    rows = rows.cover().among(base)
    tree = View(snapshot).keeping(fields).tree(rows.within(base))
    return rows, cleared(only_used_categories(tree))


def _rows_or_cells_from(snapshot: Snapshot, number: int) -> tuple[Ranges, Tree]:
    """Return the base rows that lie in the `value_parts` from `number` on, and their values.

    If any patch holds cells and not whole rows, the result is of cells too.
    """
    grid, first = snapshot.state.edits.grid, int(snapshot.bounds[number])
    unit, (base, stored) = math.prod(grid), snapshot.cell_map if grid else snapshot.row_map
    shown = stored.ranks_among(Ranges.between(first * unit, snapshot.stored_length * unit))
    cells = cleared(read_cells(View(snapshot), len(grid), unit, shown))
    return base.pick(shown), grids.as_patch(cells, grid)


@dataclass(frozen=True)
class AddPatches:
    """The change that an update makes. `joining.new` has its patches, and then any `append`."""

    patches_in: Callable[[Manifest], Sequence[Patch]]
    joining: Joining
    #: A merge of some earlier patches, as they were in the state `joining.base`.
    merge: Merge[Patch]
    append: tuple[PartEntry, ...] = ()

    def commit_for(self, state: Manifest | None) -> Commit:
        own = self.patches_in(state := existing(state))
        joining, patches = self.joining, state.edits.patches
        is_plain = all(is_plain_way(state.node, patch.wanted) for patch in own)
        joining = joining.rebased(state) if is_plain else joining
        if not (is_plain and Edits(patches=tuple(own)).fits_lists_of(joining.node)):
            raise ConflictError(
                f"{self.joining.store.name}: a later commit has changed the type of these columns. "
                "Nothing was changed; open it again, and repeat the update."
            )
        base = existing(self.joining.base)
        # The merged patch has no mapping, and so needs the very form that it was written in. It
        # also leaves out the rows that were deleted then, which a restore may have brought back.
        is_same = state.form == base.form and state.edits.deletions == base.edits.deletions
        if is_same and not joining.changes_form:
            patches = self.merge.applied_to(patches)
        entries = [*(patch.values for patch in own), *self.append]
        return Commit(
            action=UPDATE,
            form=EncodedForm.of(joining.node) if joining.changes_form else None,
            mappings=joining.mappings([one.name for one in entries]),
            append=self.append,
            edits=msgspec.structs.replace(state.edits, patches=(*patches, *own)) if own else None,
            own=len(own) or 1,
        )
