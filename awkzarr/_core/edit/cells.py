"""Creates a grid, and commits assignments to its cells as patches."""

import asyncio
import dataclasses
import inspect
import math
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar

import numpy as np
from msgspec.structs import replace

from awkzarr._core.edit.conflicts import keeps_rows
from awkzarr._core.edit.patches import AddPatches, Merge, merge_patches
from awkzarr._core.errors import ConflictError, StaleDatasetError
from awkzarr._core.format.commit import UPDATE, Commit
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import Manifest, PartEntry, Patch, RowSet
from awkzarr._core.format.part import MAX_CONSTANT_BYTES
from awkzarr._core.layout import grids
from awkzarr._core.layout.indexed import Indexed
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.node import MAX_LENGTH, Tree
from awkzarr._core.layout.parameters import SCALAR
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.location import Location
from awkzarr._core.write.changes import NoChange, SetAttrs, existing
from awkzarr._core.write.destination import Mode, begin_change, begin_write
from awkzarr._core.write.join_state import Joining
from awkzarr._core.write.open_writes import Uncommitted
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.row_sets import write_row_set
from awkzarr._core.write.rows import NO_HEADER, RowWrite
from awkzarr._core.write.transaction import Change

# A transaction stores its waiting cells as a patch once they take `_WAITING_BYTES`. Each cell
# counts as its values plus `_CELL_BYTES`.
_WAITING_BYTES = 32 << 20
_CELL_BYTES = 256
# Patches of cells are merged only above this count. Below it, listing them in each commit is
# cheaper, and concurrent writers of one grid would all repeat the same merge.
_UNMERGED_PATCHES = 100

#: A mark for each `with` block that the running code is in, or that created its asyncio task.
_ENTERED: ContextVar[frozenset[object]] = ContextVar("awkzarr_transactions", default=frozenset())
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


def _as_scalar(tree: Tree) -> Tree:
    """Mark a tree of one cell as a grid without axes."""
    node = tree.node.replace(parameters=tree.node.parameters | {SCALAR: True})
    return tree.with_node(node)


def create(
    location: Location,
    mode: Mode,
    shape: tuple[int, ...],
    no_cells: Tree,
    options: WriteOptions,
    message: str | None,
) -> Snapshot:
    """Create a grid whose cells are all None. `no_cells` is an empty tree with the cells' form.

    The index that marks the cells as missing is a constant array, so no chunks are stored.
    """
    if math.prod(size or 1 for size in shape) > MAX_LENGTH:
        raise ValueError(f"a grid can have at most {MAX_LENGTH:,} cells")
    length, unit = shape[0] if shape else 1, math.prod(shape[1:])
    rows_per_part = max(MAX_CONSTANT_BYTES // 8 // max(unit, 1), 1)
    trees = []
    no_cells = no_cells.child(0) if no_cells.node.is_option else no_cells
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
    with begin_write(location, mode, message=message) as transaction:
        write = RowWrite(transaction, mode, options)
        joining = write.join(write.start(), trees)
        settings = write.settings(joining.node)
        entries = [transaction.write(tree, settings, SILENT).entry for tree in trees]
        state = write.commit(entries, joining, NO_HEADER)
    return Snapshot(location.store, state)


@dataclasses.dataclass(frozen=True)
class _WithAttrs:
    """A change of cells and one of attrs, as one commit."""

    cells: Change
    attrs: SetAttrs
    #: Raises `ConflictError` if a state no longer has the same grid.
    follow: Callable[[Manifest], None]

    def commit_for(self, state: Manifest | None) -> Commit:
        self.follow(existing(state))
        return replace(self.cells.commit_for(state), attrs=self.attrs.commit_for(state).attrs)


class Assignments:
    """Assignments to cells and attrs that become one commit.

    Cells are named by their positions, so another writer's commit that may move rows is a conflict.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        inner: tuple[int, ...],
        options: WriteOptions,
        as_tree: Callable[[Array], Tree],
        *,
        is_scalar: bool,
        message: str | None = None,
    ) -> None:
        """`inner` is the shape of one row. `as_tree` is the adapter for an object array of cells.

        `is_scalar` marks a grid without axes, which has one cell.
        """
        self._inner, self._is_scalar = inner, is_scalar
        self._options, self._as_tree = options, as_tree
        self._transaction = begin_change(snapshot.store, snapshot.state, message)
        #: The latest state in which the positions are known to name the same cells.
        self._snapshot = snapshot
        self._joining = Joining.start(snapshot.store, snapshot.state, evolve=True)
        #: For each stored patch, the ordered positions of its cells and the part with its values.
        self._written: list[tuple[Ranges, PartEntry]] = []
        self._row_sets: dict[tuple[int, tuple[RowSet, ...]], RowSet] = {}
        #: The cells that are not written yet, by their positions.
        self.waiting: dict[int, Array | None] = {}
        self._waiting_bytes = 0
        #: All the changes to the attrs; None if there are none.
        self.attrs: SetAttrs | None = None

    def follow(self, state: Manifest) -> None:
        """Move on to a later state, or raise `ConflictError`. An earlier state is ignored."""
        known = self._snapshot
        if state.commit <= known.state.commit:
            return
        if not (
            keeps_rows(known.store, known.state, state) and grids.has_grid(state.node, self._inner)
        ):
            raise ConflictError(
                f"{known.name}: a later commit has deleted rows, or purged, replaced or reshaped "
                "the grid. Nothing was assigned; assign the cells again."
            )
        self._snapshot = known.at(state)

    def hold(self, positions: Ranges, copies: list[Array | None], size: int) -> None:
        """Queue checked cells of `size` bytes, all or none. If too many wait, store them all."""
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
        """Convert cells and store them as a patch. If a position repeats, its last cell wins."""
        if not positions.count:
            return
        if not positions.ordered:
            ordered, last = np.unique(positions.indices[::-1], return_index=True)
            positions, cells = Ranges.at(ordered), cells[::-1][last]
        transaction, tree = self._transaction, grids.as_patch(self._as_tree(cells), self._inner)
        tree = _as_scalar(tree) if self._is_scalar else tree

        def joined(state: Manifest | None) -> Joining:
            self.follow(existing(state))
            rows = grids.in_grid(tree, self._inner)
            return self._joining.rebased(self._snapshot.state).with_rows([rows])

        joining = transaction.with_state(joined)
        settings = RowWrite(transaction, "a", self._options).settings(joining.node)
        part = transaction.write(tree, settings, SILENT)
        # The stored part takes the place of the cells, so that they need not stay in memory.
        self._joining = joining.with_last(grids.in_grid(part.own_tree, self._inner))
        self._written.append((positions, part.entry))

    def _patches(self, state: Manifest) -> Sequence[Patch]:
        """Return the stored patches, with positions counted among the base rows of a state."""
        self.follow(state)
        deletions, patches, unit = state.edits.deletions, [], math.prod(self._inner)
        for number, (positions, values) in enumerate(self._written):
            if (number, deletions) not in self._row_sets:
                if deletions:
                    positions = self._snapshot.row_map.base.scaled(unit).pick(positions)
                self._row_sets[number, deletions] = write_row_set(self._transaction, positions)
            patches.append(Patch(self._row_sets[number, deletions], values, self._inner))
        return patches

    def so_far(self, latest: Snapshot) -> Snapshot:
        """Return the dataset as it would be if the stored patches were committed now."""
        self.follow(latest.state)
        if not self._written:
            return latest
        commit = AddPatches(self._patches, self._joining, Merge()).commit_for(latest.state)
        return latest.at(replace(commit, token=latest.state.token).apply(latest.state))

    def commit_alone(self, positions: Ranges, cells: Array) -> Snapshot:
        """Store and commit one assignment that is not part of a `with` block."""
        try:
            self.write(positions, cells)
        except BaseException:
            self.abort()
            raise
        return self.commit()

    def commit(self) -> Snapshot:
        with self._transaction as transaction:
            self._write_waiting(self.waiting)
            if not self._written:
                return self._commit(NoChange(UPDATE))
            snapshot, merge = self._snapshot.at(existing(self._joining.base)), Merge[Patch]()
            has_many = len(snapshot.state.edits.patches) > _UNMERGED_PATCHES
            if has_many and not self._joining.changes_form:
                # Skip the merge if the patches were compacted and vacuumed meanwhile.
                with suppress(StaleDatasetError):
                    merge = merge_patches(transaction, snapshot, self._options)
            return self._commit(AddPatches(self._patches, self._joining, merge))

    def _commit(self, cells: Change) -> Snapshot:
        change = cells if self.attrs is None else _WithAttrs(cells, self.attrs, self.follow)
        state = self._transaction.commit(change)
        return self._snapshot.at(state)

    def abort(self) -> None:
        self._transaction.close()


class Block:
    """The `with` block of `CellArray.transaction`: who takes part in it, and how it ends.

    The CellArray's lock guards every method but `includes_caller`.
    """

    def __init__(self, assignments: Assignments, where: str) -> None:
        self.assignments = assignments
        self.uncommitted = Uncommitted(
            where, "assignment", "the transaction was never ended. Use it in a `with` block."
        )
        self._thread, self._task = threading.current_thread(), _current_task()
        self._earlier_threads, self._mark = set(threading.enumerate()), object()
        #: How many assignments came from threads that may not know of the block: `_taken_in` became
        #: part of it, and `_left_out` were commits of their own.
        self._taken_in = self._left_out = 0
        _ENTERED.set(_ENTERED.get() | {self._mark})

    def includes_caller(self) -> bool:
        """Whether the calling thread or asyncio task takes part in the block.

        A thread or task that was at other work when the block began does not. Python does not tell
        who started a thread or gave a pool its work. So all threads that are younger than the block
        take part, and so do the workers of every pool.
        """
        if self._mark in _ENTERED.get():
            return True
        if (thread := threading.current_thread()) is self._thread:
            return _current_task() is self._task
        return thread not in self._earlier_threads or _works_for_a_pool()

    def count_held(self) -> None:
        """Count an assignment by the caller that waits for the block's commit."""
        self.uncommitted.count += 1
        is_own = self._mark in _ENTERED.get() or threading.current_thread() is self._thread
        self._taken_in += not is_own

    def count_left_out(self) -> None:
        self._left_out += 1

    def commit(self) -> Snapshot:
        self._leave()
        try:
            return self.assignments.commit()
        except BaseException as error:
            self._announce(error)
            raise

    def abort(self, error: BaseException) -> None:
        self.assignments.abort()
        self._leave(error)
        self._announce(error)

    def _leave(self, error: BaseException | None = None) -> None:
        _ENTERED.set(_ENTERED.get() - {self._mark})
        self.uncommitted.settle(error)

    def _announce(self, error: BaseException) -> None:
        """Say what the block's failure means for other threads, which do not see the error."""
        if self._left_out:
            error.add_note(
                f"{self._left_out:,} assignment(s) from threads or tasks that are older than the "
                "transaction were commits of their own, and stay."
            )
        if self._taken_in:
            text = (
                f"{self._taken_in:,} assignment(s) from other threads were part of a transaction "
                "that failed, and are rolled back with it. A thread that is to commit by itself "
                "needs its own open_cells(...)."
            )
            error.add_note(text)
            self.uncommitted.warn(text)


def _current_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _works_for_a_pool() -> bool:
    stack = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_globals.get("__name__") in _POOLS for frame, _ in stack)
