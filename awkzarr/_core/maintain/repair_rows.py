"""The rows that a repair keeps, when some of a dataset's parts or patches are lost.

A lost value never lets an older value show in its place. In a grid, where a cell is known by its
position, the cell becomes None. Any other row is left out, as by a deletion. But a list
only lacks the items of a lost patch of items, unless a later patch counts on those items.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from awkzarr._core.errors import CorruptDataError, Damage, FormatVersionError
from awkzarr._core.format.commit import Commit
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import (
    NO_EDITS,
    Contents,
    Edits,
    Manifest,
    PartEntry,
    Patch,
    RowSet,
    merged_mappings,
)
from awkzarr._core.layout import assembly, grids
from awkzarr._core.layout.indexed import Indexed
from awkzarr._core.layout.leaves import Empty
from awkzarr._core.layout.lists import Regular, lists_of
from awkzarr._core.layout.node import Kind, Node, Path, Piece, Tree
from awkzarr._core.layout.records import is_ndarray
from awkzarr._core.layout.splicing import row_map
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ints, Ranges, offsets_from
from awkzarr._core.read.snapshot import load_row_sets
from awkzarr._core.storage.store import Store
from awkzarr._core.write.join_state import Joining, MappedRows
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.row_sets import write_row_set
from awkzarr._core.write.transaction import Transaction


class _Merge(NamedTuple):
    """How a writer made one row set: as the union of `merged`, less the union of `left_out`.

    Each row set comes with a factor: the cells per row if it counts rows and the new set counts
    cells, and otherwise 1.
    """

    merged: list[tuple[RowSet, int]]
    left_out: list[tuple[RowSet, int]]


def _merges_between(before: Edits, after: Edits) -> Iterable[tuple[RowSet, _Merge]]:
    """Yield each row set that one delete or update made by merging earlier row sets.

    A commit lists such a merged deletion or patch before its own, which comes last.
    """
    old_sets, new_sets = set(before.row_sets), set(after.row_sets)
    if gone := [(one, 1) for one in before.deletions if one not in new_sets]:
        for deletion in after.deletions[:-1]:
            if deletion not in old_sets:
                yield deletion, _Merge(gone, [])
    names = {patch.values.name for patch in after.patches}
    if patches := [patch for patch in before.patches if patch.values.name not in names]:
        for new in [patch for patch in after.patches[:-1] if patch.rows not in old_sets][:1]:
            unit = new.cells_per_row
            merged = [(patch.rows, unit // patch.cells_per_row) for patch in patches]
            yield new.rows, _Merge(merged, [(one, unit) for one in after.deletions])


def _merges(commits: Mapping[int, Commit]) -> dict[RowSet, _Merge]:
    """Return how each merged row set in the log was made."""
    found: dict[RowSet, _Merge] = {}
    edits = NO_EDITS
    for number, commit in commits.items():
        before = edits if number - 1 in commits else NO_EDITS
        edits = commit.contents.edits if commit.contents else before
        if commit.edits is not None:
            edits = commit.edits
            found.update(_merges_between(before, edits) if commit.edits_rows else ())
    return found


class RowSets:
    """Loads the row numbers of edits. Lost numbers are rebuilt from the log where that can be."""

    def __init__(self, store: Store, commits: Mapping[int, Commit]) -> None:
        self._store, self._commits = store, commits
        self.damage: list[Damage] = []
        #: The damage after which an edit's row numbers are not known.
        self.doubts: list[Damage] = []

    def load(self, row_set: RowSet, consequence: str) -> Ranges:
        """Return a row set's rows, or no rows if they are lost and cannot be rebuilt.

        `consequence` completes the message "so the 5 row(s) that it ...".
        """
        try:
            return load_row_sets(self._store, [row_set])[0]
        except FormatVersionError:
            raise
        except CorruptDataError as error:
            key, problem = error.key, error.problem
        if (rows := self._rebuilt(row_set, _merges(self._commits))) is not None:
            self.damage.append(Damage(key, f"{problem}, but earlier commits tell its row numbers"))
            return rows
        doubt = Damage(key, f"{problem}, so the {row_set.count:,} row(s) that it {consequence}")
        self.damage.append(doubt)
        self.doubts.append(doubt)
        return Ranges.between(0, 0)

    def _rebuilt(self, row_set: RowSet, merges: dict[RowSet, _Merge]) -> Ranges | None:
        """Return a lost row set's rows from the sets that it was merged from, or else None."""
        if row_set not in merges:
            return None
        others = {key: value for key, value in merges.items() if key != row_set}
        sides = [self._union(some, others) for some in merges[row_set]]
        if (merged := sides[0]) is None or (left_out := sides[1]) is None:
            return None
        rows = merged.without(left_out)
        return rows if rows.count == row_set.count else None

    def _union(self, some: list[tuple[RowSet, int]], merges: dict[RowSet, _Merge]) -> Ranges | None:
        found = []
        for row_set, factor in some:
            rows = None
            with suppress(CorruptDataError):
                (rows,) = load_row_sets(self._store, [row_set])
            if rows is None and (rows := self._rebuilt(row_set, merges)) is None:
                return None
            found.append(rows.scaled(factor))
        return Ranges.joined(found).cover()


class _KeptPatch(NamedTuple):
    """A patch that outlasts the repair, with the base rows or cells that the patch replaces."""

    patch: Patch
    rows: Ranges
    #: The positions of the patch's values that stay. The others are for rows of a lost part.
    left: Ranges

    @property
    def is_cut(self) -> bool:
        return self.left.count < self.rows.count


class KeptRows:
    """Decides all that a repair does to the rows, so that a dry run can tell the outcome."""

    def __init__(
        self,
        store: Store,
        old: Manifest,
        kept: Contents,
        lost: Mapping[str, Damage],
        row_sets: RowSets,
    ) -> None:
        """`lost` has the damage to each of the `old` state's `value_parts` that cannot be kept.

        `kept` has the other parts, and lists each patch of whole rows as if it were an appended
        part.
        """
        self._store, self._old, self._lost = store, old, dict(lost)
        self._kept = replace(old, **asdict(kept))
        #: The shape of a row, if the rows are a grid's.
        self.grid = old.edits.grid or _grid_of(kept.node)
        stays = [self.grid is not None or part.name not in lost for part in old.parts]
        self._parts = [part for part, one in zip(old.parts, stays, strict=True) if one]
        #: The base rows that stay, by their old numbers.
        self._base = _stretches([part.rows for part in old.parts], stays)
        deletions = [row_sets.load(one, "deleted would be back") for one in old.edits.deletions]
        patches = [
            (one, row_sets.load(one.rows, "updated would have their old values"))
            for one in old.edits.patches
        ]
        for i, (one, rows) in enumerate(patches):
            if one.adds_items and rows.count < one.rows.count:
                problem = "the numbers of its rows are lost"
                key = stored_parts.document_key(one.values.name, 3)
                self._lost.setdefault(one.values.name, Damage(key, problem))
                patches[i] = one, Ranges.between(0, old.base_length)
        self._patches = [found for one in patches if (found := self._kept_patch(*one))]
        self.damage: list[Damage] = []
        #: The base rows or cells whose last patch is lost.
        self._emptied = self._without_values(deletions, patches)
        if self.grid is None:
            deletions, self._emptied = [*deletions, self._emptied], Ranges.between(0, 0)
        self._deleted = Ranges.joined(deletions).cover().among(self._base)
        self.length = self._base.count - self._deleted.count
        self.part_count = len(self._parts) + len(self._patches) + bool(self._emptied.count)

    def _kept_patch(self, patch: Patch, rows: Ranges) -> _KeptPatch | None:
        """Return what stays of a patch, or None if its values or all of its rows are lost."""
        kept = _KeptPatch(patch, rows, rows.ranks_among(self._base.scaled(patch.cells_per_row)))
        if patch.values.name in self._lost or not kept.left.count:
            return None
        try:
            if kept.is_cut:
                self._cut(kept)
                self._cut_behind(kept)
        except FormatVersionError:
            raise
        except CorruptDataError as error:
            self._lost[patch.values.name] = Damage(error.key, error.problem)
            return None
        return kept

    def _cut(self, kept: _KeptPatch) -> MappedRows:
        """Read the values that stay of a patch. A grid never needs this."""
        (part,) = stored_parts.load(self._store, 3, [kept.patch.values], self._kept)
        cutting = assembly.assemble(part.node, [Piece(part.own_tree, kept.left)])
        return MappedRows(assembly.run(cutting, ChunkReader()), part.mapping)

    def _cut_behind(self, kept: _KeptPatch) -> Tree | None:
        """Read the places of the items that stay of a patch."""
        if kept.patch.behind is None:
            return None
        (part,) = stored_parts.load(self._store, 3, [kept.patch.behind], None)
        cutting = assembly.assemble(part.node, [Piece(part.own_tree, kept.left)])
        return assembly.run(cutting, ChunkReader())

    def _without_values(
        self, deletions: list[Ranges], patches: list[tuple[Patch, Ranges]]
    ) -> Ranges:
        """Return the base rows or cells whose last patch is lost. Add each loss to `damage`."""
        old, unit = self._old, math.prod(self.grid or ())
        cells = [
            rows if patch.grid else self._needing(patch, rows, patches[i + 1 :]).scaled(unit)
            for i, (patch, rows) in enumerate(patches)
        ]
        sizes = [*(part.rows * unit for part in old.parts), *(one.count for one in cells)]
        bounds, count = offsets_from(np.array(sizes, np.int64)).tolist(), len(old.parts)
        placed = list(zip(cells, bounds[count:], strict=False))
        base, stored = row_map(bounds[count], [rows.scaled(unit) for rows in deletions], placed)
        for number, entry in enumerate(old.value_parts):
            if damage := self._lost.get(entry.name):
                # The rows of a lost part go even if they were updated, unless they are a grid's.
                positions = base if number < count and self.grid is None else stored
                shown = positions.ranks_among(Ranges.between(*bounds[number : number + 2]))
                if (patch := old.field_patches.get(entry.name)) and patch.adds_items:
                    loss = f"{damage.problem}; {patch.rows.count:,} row(s) lose the items it added"
                    damage = Damage(damage.key, loss)
                self.damage.append(self._with_cost(damage, shown, unit))
        is_lost = [n >= count and one.name in self._lost for n, one in enumerate(old.value_parts)]
        return base.pick(stored.ranks_among(_stretches(sizes, is_lost)))

    def _needing(self, patch: Patch, rows: Ranges, later: list[tuple[Patch, Ranges]]) -> Ranges:
        """Return the rows of a patch that stand or fall with it, unless whole rows replace them.

        A sound patch of fields has none, as it cannot make up for lost values below it. A lost one
        has those rows whose same fields no later patch has replaced.
        """
        if not patch.fields:
            return rows
        if patch.values.name not in self._lost:
            return Ranges.between(0, 0)
        if patch.adds_items:
            rows = self._counting_on(patch.fields[0], rows, later)
        for other, theirs in later:
            replaced = () if other.adds_items else other.fields
            if all(any(p[: len(one)] == one for one in replaced) for p in patch.fields):
                rows = rows.without(theirs)
        return rows

    def _counting_on(self, into: Path, rows: Ranges, later: list[tuple[Patch, Ranges]]) -> Ranges:
        """Return the rows of a lost patch of items in which a later patch counts its items.

        Such a patch has a value for each item, or puts an item before one that is not younger.
        """
        found, younger = [], np.zeros(rows.count, np.int64)
        for other, theirs in later:
            if not other.adds_items:
                is_inside = any(one[: len(into)] == into != one for one in other.fields)
                found += [theirs] if is_inside else []
            elif other.fields == (into,) and other.values.name not in self._lost:
                ranks, at = theirs.ranks_among(rows), rows.ranks_among(theirs).indices
                try:
                    counts, most = self._added(other, ranks)
                except CorruptDataError:
                    found.append(theirs)
                    continue
                found.append(rows.pick(Ranges.at(at[most > younger[at]])))
                younger[at] += counts
        return rows.among(Ranges.joined(found).cover())

    def _added(self, patch: Patch, ranks: Ranges) -> tuple[Ints, Ints]:
        """Return how many items a patch adds to some of its rows, and their greatest `behind`."""
        entry = patch.behind or patch.values
        tree: Tree = stored_parts.load(self._store, 3, [entry], None)[0].own_tree
        while tree.node.kind is Kind.RECORD:
            tree = tree.child(0)
        offsets, items = assembly.run(lists_of(Piece(tree, ranks)), ChunkReader())
        counts, most = np.diff(offsets).astype(np.int64), np.zeros(ranks.count, np.int64)
        if patch.behind:
            (numbers,) = ChunkReader()([items.gather()])
            np.maximum.at(most, np.arange(ranks.count).repeat(counts), numbers)
        return counts, most

    def _with_cost(self, damage: Damage, shown: Ranges, unit: int) -> Damage:
        """Return the damage, with the rows or cells that the user loses by it."""
        if not shown.count:
            return damage
        cost = "row(s) are left out" if self.grid is None else "cell(s) become None"
        starts, stops = shown.groups(unit).runs
        problem = f"{damage.problem}, so {shown.count:,} {cost}"
        return Damage(damage.key, problem, range(int(starts[0]), int(stops[-1])))

    def unchanged(self) -> list[PartEntry]:
        """Return the parts with values that the dataset goes on using as they are."""
        patches = (one.patch.values for one in self._patches if not one.is_cut)
        return [*(part for part in self._parts if part.name not in self._lost), *patches]

    def contents(self, transaction: Transaction) -> Contents:
        """Return the repaired dataset's contents, after writing the new parts that those need.

        The new parts hold the edits' row numbers, the Nones for lost cells, and any patch that was
        cut.
        """
        kept, grid, names = self._kept, self.grid or (), list[str]()
        joining = Joining.start(self._store, kept, evolve=True)

        def store(tree: Tree, patch_grid: Sequence[int] = ()) -> PartEntry:
            """Write the values of `joining.new[-1]`, which then need not stay in memory."""
            nonlocal joining
            settings = WriteOptions().over(kept).settings(joining.node, 3, self._store.name)
            part = transaction.write(tree, settings, SILENT)
            joining = joining.with_last(grids.in_grid(part.own_tree, patch_grid))
            names.append(part.name)
            return part.entry

        def write(tree: Tree, patch_grid: Sequence[int] = ()) -> PartEntry:
            nonlocal joining
            joining = joining.with_rows([grids.in_grid(tree, patch_grid)])
            return store(tree, patch_grid)

        entries = tuple(
            write(_nones(kept.node, part.rows, grid)) if part.name in self._lost else part
            for part in self._parts
        )
        patches = []
        for one in self._patches:
            rows = one.rows.pick(one.left).within(self._base.scaled(one.patch.cells_per_row))
            values, behind = one.patch.values, one.patch.behind
            if one.is_cut:
                cut = self._cut(one)
                joining = dataclasses.replace(joining, new=(*joining.new, cut))
                values = store(cut.tree)
                if places := self._cut_behind(one):
                    settings = WriteOptions().settings(places.node, 3, self._store.name)
                    behind = transaction.write(places, settings, SILENT).entry
            row_set = write_row_set(transaction, rows)
            patches.append(replace(one.patch, rows=row_set, values=values, behind=behind))
        if self._emptied.count:
            values = write(_nones(kept.node, self._emptied.count, [1] * len(grid)), grid)
            patches.append(Patch(write_row_set(transaction, self._emptied), values, grid))
        deleted = self._deleted.within(self._base)
        deletions = (write_row_set(transaction, deleted),) if deleted.count else ()
        result = replace(
            kept.contents(),
            form=EncodedForm.of(joining.node) if joining.changes_form else kept.form,
            length=self.length,
            record=kept.record and not names,
            parts=entries,
            edits=Edits(deletions, tuple(patches)) or NO_EDITS,
        )
        in_use = result.part_names()
        mappings = (
            replace(one, parts=tuple(filter(in_use.__contains__, one.parts)))
            for one in (*(() if joining.changes_form else kept.mappings), *joining.mappings(names))
        )
        return replace(result, mappings=merged_mappings(mappings))


def _stretches(sizes: list[int], chosen: list[bool]) -> Ranges:
    """Return the positions of the chosen stretches, among stretches that lie end to end."""
    bounds = offsets_from(np.array(sizes, np.int64))
    return Ranges.of(bounds[:-1][chosen], bounds[1:][chosen])


def _is_cell(node: Node) -> bool:
    """Whether a node can be a grid's cell: a list, an ndarray, or a union of those."""
    node = node.unwrapped
    if node.is_union:
        return all(map(_is_cell, node.children))
    return node.kind is Kind.LIST or is_ndarray(node)


def _grid_of(node: Node) -> tuple[int, ...] | None:
    """Return the shape of one row if the rows can be opened as a grid of cells, or else None."""
    sizes, cell = list[int](), node
    while isinstance(cell, Regular) and cell.kind is Kind.LIST:
        sizes, cell = [*sizes, cell.size], cell.content
    if _is_cell(cell):
        return tuple(sizes)
    # In a dense array, each row is a cell.
    return () if sizes else None


def _nones(node: Node, rows: int, sizes: Sequence[int]) -> Tree:
    """Return rows whose cells are None, inside the outer lists of `node` with the given sizes."""
    if sizes:
        below = _nones(node.content, rows * sizes[0], sizes[1:])
        return Tree(node.replace(size=sizes[0], children=(below.node,)), rows, (), [below])
    index = np.broadcast_to(np.int64(-1), rows)
    return Tree(Indexed(option=True, children=(Empty(),)), rows, [index], [assembly.empty(Empty())])
