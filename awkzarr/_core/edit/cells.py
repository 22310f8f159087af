"""Creates a grid, and commits assignments to its cells as patches."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import awkward as ak
import numpy as np
from msgspec.structs import replace

from awkzarr._adapters.ndarrays import from_ndarrays, to_ndarrays
from awkzarr._api.cell_values import Grid, inner_axes, is_ndarray
from awkzarr._core.edit.conflicts import keeps_rows
from awkzarr._core.edit.rows import AddPatches, Merge, merge_patches, write_row_set
from awkzarr._core.errors import ConflictError, StaleDatasetError
from awkzarr._core.format.commit import UPDATE, Commit
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import Manifest, PartEntry, Patch, RowSet
from awkzarr._core.format.part import MAX_CONSTANT_BYTES
from awkzarr._core.layout import grids
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import Indexed
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.node import MAX_LENGTH, DType, Layout, Tree
from awkzarr._core.layout.parameters import SCALAR
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.location import Location
from awkzarr._core.write.batch import NO_HEADER
from awkzarr._core.write.changes import NoChange, SetAttrs, existing
from awkzarr._core.write.destination import Mode, begin_change, begin_write
from awkzarr._core.write.joining import Joining
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.rows import RowWrite
from awkzarr._core.write.transaction import Change

# A transaction writes a patch once its cells take so much, counting this for each cell besides.
_WAITING_BYTES = 32 << 20
_CELL_BYTES = 256
# Up to so many patches, listing them in each commit costs less than merging them would. Writers
# that fill a grid side by side would also each merge the same ones.
_UNMERGED_PATCHES = 100


def _as_scalar(tree: Tree) -> Tree:
    """The one cell of a grid without axes."""
    node = tree.node.replace(parameters=tree.node.parameters | {SCALAR: True})
    return Tree(node, tree.length, tree.buffers, tree.children)


def create(
    location: Location, mode: Mode, shape: tuple[int, ...], dtype: DType, options: WriteOptions
) -> Snapshot:
    """Every cell is None. The index that says so is a constant array, which has no chunks."""
    if math.prod(size or 1 for size in shape) > MAX_LENGTH:
        raise ValueError(f"a grid can have at most {MAX_LENGTH:,} cells")
    length, unit = shape[0] if shape else 1, math.prod(shape[1:])
    rows_per_part = max(MAX_CONSTANT_BYTES // 8 // max(unit, 1), 1)
    no_cells, trees = split(from_ndarrays([], dtype, "any").layout), []
    optional = Indexed(option=True, children=(no_cells.node,))
    for first in range(0, length or 1, rows_per_part):
        count = min(rows_per_part, length - first)
        # This index takes no memory. Awkward would copy it, so the tree is made without a layout.
        index = np.broadcast_to(np.int64(-1), count * unit)
        tree = Tree(optional, len(index), [index], [no_cells])
        for axis in range(len(shape) - 1, 0, -1):
            lists = Regular(size=shape[axis], children=(tree.node,))
            tree = Tree(lists, count * math.prod(shape[1:axis]), (), [tree])
        trees.append(tree if shape else _as_scalar(tree))
    with begin_write(location, mode) as transaction:
        write = RowWrite(transaction, mode, options)
        joining = write.join(write.start(), trees)
        settings = write.settings(joining.node)
        entries = [transaction.write(tree, settings, SILENT).entry for tree in trees]
        state = write.commit(entries, joining, NO_HEADER)
    return Snapshot(location.store, state)


def _cells_layout(cells: Array, grid: Grid) -> Layout:
    """In the grid's own form if they fit that, and else as records, which any ndarray fits."""
    if any(map(is_ndarray, grid.members)):
        return from_ndarrays(cells, grid.dtype, "any").layout
    layout = from_ndarrays(cells, grid.dtype).layout
    own, lists = grid.members[0], layout.content if layout.is_option else layout
    if lists.is_list:
        inner = inner_axes(split(lists).node.content)[0]
        if isinstance(own.regular(), Regular):
            size, *rest = inner_axes(own)[0]
            if tuple(rest) == inner and (np.diff(lists.offsets) == size).all():
                regular = ak.contents.RegularArray(lists.content, size, lists.length)
                return layout.copy(content=regular) if layout.is_option else regular
        elif inner == inner_axes(own.content)[0]:
            return layout
    if layout.is_option and not lists.length:
        return ak.contents.IndexedOptionArray(layout.index, ak.contents.EmptyArray())
    return from_ndarrays(cells, grid.dtype, "any").layout


def _checked_copies(cells: Array, grid: Grid) -> tuple[list[Array | None], int]:
    """The cells in the grid's dtype, sharing no memory with those given, and their bytes."""
    given, dtype = cells.tolist(), grid.dtype
    if dtype.kind in "biufc" and all(
        type(one) is np.ndarray and one.dtype == dtype for one in given
    ):
        # Nothing can be wrong with these, and converting them takes several times as long.
        return [one.copy() for one in given], sum(one.nbytes for one in given)
    checked = from_ndarrays(cells, dtype, "any")
    grid.check_items(split(checked.layout).node)
    return to_ndarrays(checked).tolist(), checked.nbytes


@dataclasses.dataclass(frozen=True)
class _WithAttrs:
    """A change of cells and one of attrs, as one commit."""

    cells: Change
    attrs: SetAttrs
    #: Raises if a state no longer has the same grid.
    follow: Callable[[Manifest], None]

    def commit_for(self, state: Manifest | None) -> Commit:
        self.follow(existing(state))
        return replace(self.cells.commit_for(state), attrs=self.attrs.commit_for(state).attrs)


class Assignments:
    """Cells and attrs on their way into one commit.

    They are named by their positions, so a commit that may move rows meanwhile is a conflict.
    """

    def __init__(self, snapshot: Snapshot, grid: Grid, options: WriteOptions) -> None:
        self._grid, self._options = grid, options
        self._transaction = begin_change(snapshot.store, snapshot.state)
        #: The latest state in which the positions are known to name the same cells.
        self._snapshot = snapshot
        self._joining = Joining.start(snapshot.store, snapshot.state, evolve=True)
        #: The ordered positions of each patch that is written, and its values.
        self._written: list[tuple[Ranges, PartEntry]] = []
        self._row_sets: dict[tuple[int, tuple[RowSet, ...]], RowSet] = {}
        #: The cells that are not written yet, by their positions.
        self.waiting: dict[int, Array | None] = {}
        self._waiting_bytes = 0
        #: All the changes to the attrs; None if there are none.
        self.attrs: SetAttrs | None = None

    def follow(self, state: Manifest) -> None:
        """Go on to a later state, or raise `ConflictError`. An earlier one is passed over."""
        known = self._snapshot
        if state.commit <= known.state.commit:
            return
        if not (
            keeps_rows(known.store, known.state, state)
            and grids.has_grid(state.node, self._grid.inner)
        ):
            raise ConflictError(
                f"{known.name}: a later commit has deleted rows, or purged, replaced or reshaped "
                "the grid. Nothing was assigned; assign the cells again."
            )
        self._snapshot = known.at(state)

    def hold(self, positions: Ranges, cells: Array) -> None:
        """Check some cells now, and keep a copy of all or none of them to write later."""
        copies, size = _checked_copies(cells, self._grid)
        new = dict(zip(positions.indices.tolist(), copies, strict=True))
        size += self._waiting_bytes + _CELL_BYTES * positions.count
        if size > _WAITING_BYTES:
            self._write_waiting(self.waiting | new)
        else:
            self.waiting.update(new)
            self._waiting_bytes = size

    def hold_attrs(self, change: SetAttrs) -> None:
        """Check a change to the attrs now, and keep a copy of its values."""
        earlier = self.attrs or SetAttrs({}, replace=False)
        attrs = change.applied_to(earlier.attrs)
        removed = (*earlier.removed, *change.removed)
        self.attrs = SetAttrs(EncodedAttrs.of(attrs).decoded(), replace=False, removed=removed)

    def _write_waiting(self, waiting: Mapping[int, Array | None]) -> None:
        if waiting:
            cells = np.fromiter(waiting.values(), object, len(waiting))
            self.write(Ranges.at(np.array(list(waiting))), cells)
            self.waiting, self._waiting_bytes = {}, 0

    def write(self, positions: Ranges, cells: Array) -> None:
        """Of several cells for one position, the last counts."""
        if not positions.count:
            return
        if not positions.ordered:
            ordered, last = np.unique(positions.indices[::-1], return_index=True)
            positions, cells = Ranges.at(ordered), cells[::-1][last]
        grid, transaction = self._grid, self._transaction
        tree = cleared(split(_cells_layout(cells, grid)))
        grid.check_items(tree.node)
        tree = grids.as_patch(tree, grid.inner)
        tree = tree if grid.shape else _as_scalar(tree)

        def joined(state: Manifest | None) -> Joining:
            self.follow(existing(state))
            rows = grids.in_grid(tree, grid.inner)
            return self._joining.rebased(self._snapshot.state).with_rows([rows])

        joining = transaction.with_state(joined)
        settings = RowWrite(transaction, "a", self._options).settings(joining.node)
        part = transaction.write(tree, settings, SILENT)
        # What was written stands in for the cells, so that they need not stay in memory.
        self._joining = joining.with_last(grids.in_grid(part.own_tree, grid.inner))
        self._written.append((positions, part.entry))

    def _patches(self, state: Manifest) -> Sequence[Patch]:
        self.follow(state)
        grid, snapshot = self._grid, self._snapshot
        deletions, patches = state.edits.deletions, []
        for number, (positions, values) in enumerate(self._written):
            if (number, deletions) not in self._row_sets:
                if deletions:
                    positions = snapshot.row_map.base.scaled(grid.unit).pick(positions)
                self._row_sets[number, deletions] = write_row_set(self._transaction, positions)
            patches.append(Patch(self._row_sets[number, deletions], values, grid.inner))
        return patches

    def so_far(self, latest: Snapshot) -> Snapshot:
        """The dataset with the patches that are written, as if they were committed now."""
        self.follow(latest.state)
        if not self._written:
            return latest
        commit = AddPatches(self._patches, self._joining, Merge()).commit_for(latest.state)
        return latest.at(replace(commit, token=latest.state.token).apply(latest.state))

    def commit(self) -> Snapshot:
        with self._transaction as transaction:
            self._write_waiting(self.waiting)
            if not self._written:
                return self._commit(NoChange(UPDATE))
            snapshot, merge = self._snapshot.at(existing(self._joining.base)), Merge[Patch]()
            has_many = len(snapshot.state.edits.patches) > _UNMERGED_PATCHES
            if has_many and not self._joining.changes_form:
                # The patches may have been compacted and vacuumed meanwhile.
                with suppress(StaleDatasetError):
                    merge = merge_patches(transaction, snapshot, self._options)
            return self._commit(AddPatches(self._patches, self._joining, merge))

    def _commit(self, cells: Change) -> Snapshot:
        change = cells if self.attrs is None else _WithAttrs(cells, self.attrs, self.follow)
        state = self._transaction.commit(change)
        return self._snapshot.at(state)

    def abort(self) -> None:
        self._transaction.close()
