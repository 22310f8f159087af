"""The rows of deletions and patches, for a repair. Lost row numbers may follow from the log."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from awkzarr._core.errors import CorruptDataError, Damage, FormatVersionError
from awkzarr._core.format.manifest import NO_EDITS, Commit, Edits, RowSet
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.edits import load_row_sets, row_map
from awkzarr._core.storage.store import Store


class _Merge(NamedTuple):
    """How a writer made one row set from others. Each comes with the factor to the new unit."""

    merged: list[tuple[RowSet, int]]
    left_out: list[tuple[RowSet, int]]


def _merges_between(before: Edits, after: Edits) -> Iterable[tuple[RowSet, _Merge]]:
    """An edit lists any layer that it merged from earlier ones before its own."""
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
    """Loads row sets, and notes those that are damaged."""

    def __init__(self, store: Store, commits: Mapping[int, Commit]) -> None:
        self._store, self._commits = store, commits
        self.damage: list[Damage] = []
        #: The damage that leaves an edit without its rows.
        self.doubts: list[Damage] = []

    def load(self, row_set: RowSet, consequence: str) -> Ranges:
        """No rows, if they cannot be told. `consequence` ends "the rows that it ..."."""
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
        if row_set not in merges:
            return None
        others = {key: value for key, value in merges.items() if key != row_set}
        sides = [self._union(some, others) for some in merges[row_set]]
        if (merged := sides[0]) is None or (left_out := sides[1]) is None:
            return None
        end = max(int(one.runs[1].max(initial=0)) for one in (merged, left_out))
        rows = merged.among(row_map(end, [left_out], []).base)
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
