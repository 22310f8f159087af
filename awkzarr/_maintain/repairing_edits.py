"""The deletions and patches that a repair keeps, when some of a dataset's parts are lost."""

from collections.abc import Collection
from itertools import accumulate

import numpy as np
from msgspec.structs import replace

from awkzarr._chunks import parts
from awkzarr._chunks.reading import ChunkReader
from awkzarr._errors import CorruptDataError, Damage, FormatVersionError
from awkzarr._format.manifest import NO_EDITS, Contents, Edits, Patch, RowSet, merged_mappings
from awkzarr._maintain.layers import write_row_set
from awkzarr._nodes import grids, plan
from awkzarr._progress import SILENT
from awkzarr._ranges import Ranges, offsets_from
from awkzarr._read.edits import load_row_sets, row_map
from awkzarr._stores.store import Store
from awkzarr._write.options import WriteOptions
from awkzarr._write.transaction import Transaction


def _stretches(sizes: list[int], chosen: list[bool]) -> Ranges:
    bounds = offsets_from(np.array(sizes, np.int64))
    return Ranges.of(bounds[:-1][chosen], bounds[1:][chosen])


class KeptEdits:
    """`kept` has those of the old state's `value_parts` that can stay.

    Patches of whole rows are plain parts there.

    A row whose patch is lost is deleted, so that its outdated values do not pass for its own.
    """

    def __init__(self, store: Store, old: Contents, kept: Contents) -> None:
        self._store, self._old, self._kept = store, old, kept
        self.damage: list[Damage] = []
        names, edits = {part.name for part in kept.value_parts}, old.edits
        self.parts = tuple(part for part in old.parts if part.name in names)
        #: The base rows that stay, by their old numbers.
        self._base = _stretches([p.rows for p in old.parts], [p.name in names for p in old.parts])
        deletions = [self._load(one, "deleted are back") for one in edits.deletions]
        patches = [
            (one, self._load(one.rows, "updated have their old values")) for one in edits.patches
        ]
        self._patches = [
            (one, rows) for one, rows in patches if rows.count and one.values.name in names
        ]
        self._deleted = Ranges.joined([*deletions, self._without_values(patches, names)]).cover()
        self._deleted = self._deleted.among(self._base)
        self.length = self._base.count - self._deleted.count

    def _load(self, row_set: RowSet, consequence: str) -> Ranges:
        try:
            return load_row_sets(self._store, [row_set])[0]
        except FormatVersionError:
            raise
        except CorruptDataError as error:
            problem = f"{error.problem}, so the {row_set.count:,} row(s) that it {consequence}"
            self.damage.append(Damage(error.key, problem))
            return Ranges.between(0, 0)

    def _without_values(
        self, patches: list[tuple[Patch, Ranges]], names: Collection[str]
    ) -> Ranges:
        """The base rows whose last patch of whole rows is lost."""
        patches = [(patch, rows) for patch, rows in patches if not patch.grid]
        sizes = [sum(part.rows for part in self._old.parts), *(rows.count for _, rows in patches)]
        lost = _stretches(sizes, [False, *(patch.values.name not in names for patch, _ in patches)])
        placed = list(zip((rows for _, rows in patches), accumulate(sizes), strict=False))
        return row_map(sizes[0], [], placed).stored.ranks_among(lost)

    def names(self) -> set[str]:
        """Of the parts that the repair keeps, or whose contents it writes again."""
        row_sets = [one.part.name for one in self._old.edits.row_sets if one.part]
        patches = (patch.values.name for patch, _ in self._patches)
        return {*(part.name for part in self.parts), *patches, *row_sets}

    def contents(self, transaction: Transaction) -> Contents:
        """It writes the row numbers again, and any patch that has lost some of its rows."""
        kept, patches = self._kept, []
        for patch, rows in self._patches:
            base = self._base.scaled(patch.cells_per_row)
            values, left = patch.values, rows.ranks_among(base)
            if 0 < left.count < rows.count:
                (part,) = parts.load(self._store, 3, [values], kept)
                cells = plan.run(grids.cells_of(kept.node, [part.tree.all()], len(patch.grid)))
                node = grids.cell_form(kept.node, len(patch.grid))
                tree = plan.run(plan.assemble(node, grids.picked(cells, left)), ChunkReader())
                tree = grids.as_patch(tree, patch.grid)
                settings = WriteOptions().settings(kept.node, 3, self._store.name)
                values = transaction.write(tree, settings, SILENT).entry
            if left.count:
                row_set = write_row_set(transaction, rows.pick(left).within(base))
                patches.append(Patch(row_set, values, patch.grid))
        deleted = self._deleted.within(self._base)
        edits = Edits(
            (write_row_set(transaction, deleted),) if deleted.count else (), tuple(patches)
        )
        result = replace(kept, length=self.length, parts=self.parts, edits=edits or NO_EDITS)
        names = result.part_names()
        mappings = (
            replace(m, parts=tuple(filter(names.__contains__, m.parts))) for m in kept.mappings
        )
        return replace(result, mappings=merged_mappings(mappings))
