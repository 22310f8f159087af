"""Keeps a dataset's key indexes true through each commit, at a cost that follows the change.

An index is true as long as each row either has an entry in a run, or counts as *unindexed*, so that
readers look at its key. A small change only leaves its rows unindexed. A large one adds a run for
them. Now and then a commit also *tidies*: it gives the unindexed rows a run, and merges small runs.

Runs are made from keys that are read back from the store, so they hold what readers will see.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from awkzarr._core.errors import (
    ConflictError,
    CorruptDataError,
    NoSuchName,
    StaleDatasetError,
    TypeMismatchError,
)
from awkzarr._core.filter.keys import Key, hashing_of
from awkzarr._core.format import documents
from awkzarr._core.format.commit import COMPACT, CREATE_INDEX, Commit
from awkzarr._core.format.manifest import IndexRun, KeyIndex, Manifest, PartEntry, RowSet, parts_of
from awkzarr._core.keys import buckets
from awkzarr._core.layout import columns
from awkzarr._core.layout.node import Node, Path
from awkzarr._core.log.state import next_number
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.by_key import key_batches
from awkzarr._core.read.key_indexes import name_of, numbers_of, rekeyed_since, unindexed
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.row_sets import worth_merging, write_row_set

if TYPE_CHECKING:
    from awkzarr._core.write.transaction import Transaction

# Every lookup reads the keys of the unindexed rows. So those get a run once they are this many, or
# lie in this many stretches or parts.
_MOST_ROWS, _MOST_STRETCHES, _MOST_PARTS = 4096, 64, 16
# A commit merges runs of up to this many rows, or of this many times its own rows.
_MERGED_ROWS, _MERGED_PER_ROW = 4 << 20, 8
# Hashes do not compress. A lookup reads one chunk of each array.
_OPTIONS = WriteOptions(compression=None, chunk_bytes=8 << 10)
#: Raised for keys that cannot be read. Their rows stay unindexed, and the commit goes ahead.
_UNREADABLE = (CorruptDataError, StaleDatasetError)


@dataclass(frozen=True)
class SetIndex:
    """Creates indexes, or makes them anew. `Upkeep` gives them their runs."""

    where: str
    keys: Sequence[tuple[Path, ...]]

    def commit_for(self, state: Manifest | None) -> Commit:
        assert state is not None
        found = {one.on: one for one in state.indexes}
        for on in self.keys:
            if not all(columns.at(state.node, path) for path in on):
                raise ConflictError(
                    f"{self.where}: a later commit has changed its fields. Nothing was changed."
                )
            found[on] = KeyIndex(on)
        changed = tuple(path for on in self.keys for path in on)
        return Commit(action=CREATE_INDEX, columns=changed, indexes=tuple(found.values()))


@dataclass(frozen=True)
class DropIndex:
    where: str
    on: tuple[Path, ...]

    def commit_for(self, state: Manifest | None) -> Commit:
        assert state is not None
        others = tuple(one for one in state.indexes if one.on != self.on)
        if others == state.indexes:
            present = f"only on {'; '.join(map(name_of, others))}" if others else "nor on any other"
            raise NoSuchName(
                f"{self.where} has no index on {name_of(KeyIndex(self.on))}, {present}."
            )
        return Commit(action="drop index", columns=self.on, indexes=others)


class _Tidied(NamedTuple):
    """An index of one state, before and after it was tidied."""

    state: Manifest
    before: KeyIndex
    after: KeyIndex

    def fits(self, index: KeyIndex, state: Manifest, *, is_eager: bool) -> bool:
        """Whether `after` can replace an index of a later state.

        Only with `is_eager` may it replace runs that other writers have added since.
        """
        if self.state.form != state.form:
            hashings = (_hashing(one.node, index, "") for one in (self.state, state))
            if next(hashings) != next(hashings):
                return False
        runs = index.runs[: len(self.before.runs)] if is_eager else index.runs
        is_same = [one.entries for one in runs] == [one.entries for one in self.before.runs]
        # A part that has left the dataset meanwhile cannot be committed again.
        left = set(parts_of(self.state.indexes)) - set(parts_of(state.indexes))
        return is_same and left.isdisjoint(self.after.parts)


class Upkeep:
    """Adds to one transaction's commit what its indexes need.

    After a lost race the runs are used again, or a slow writer might never get its turn.
    """

    def __init__(self, transaction: "Transaction") -> None:
        self._transaction = transaction
        self._tidied: dict[tuple[Path, ...], _Tidied] = {}
        #: The runs for the commit's own rows, by the index and by the parts that hold those rows.
        self._own: dict[tuple[tuple[Path, ...], tuple[PartEntry, ...]], list[IndexRun]] = {}

    def applied(self, state: Manifest | None, commit: Commit) -> Commit:
        """Return the commit with the indexes that the dataset is to have after it."""
        if commit.contents:
            if not (commit.repair and commit.contents.indexes):
                return commit
            after = self._after(None, commit)
            rebuilt = tuple(self._rebuilt(one, after) for one in commit.contents.indexes)
            return replace(commit, contents=replace(commit.contents, indexes=rebuilt))
        assert state is not None
        indexes = state.indexes if commit.indexes is None else commit.indexes
        changes_rows = commit.append or commit.own_patches or commit.replace or commit.form
        if not indexes or not (changes_rows or commit.action in (COMPACT, CREATE_INDEX)):
            return commit
        before, after = Snapshot(self._transaction.store, state), self._after(state, commit)
        found = tuple(self._kept(one, before, commit, after) for one in indexes)
        return commit if found == indexes else replace(commit, indexes=found)

    def _after(self, state: Manifest | None, commit: Commit) -> Snapshot:
        token = documents.new_token(next_number(state))
        return Snapshot(self._transaction.store, replace(commit, token=token).apply(state))

    def _kept(self, index: KeyIndex, before: Snapshot, commit: Commit, after: Snapshot) -> KeyIndex:
        if commit.action == CREATE_INDEX:
            is_new = not index.length and set(index.on) <= set(commit.columns)
            return self._tidy(index, before, 0, is_eager=True) if is_new else index
        if commit.action == COMPACT:
            if commit.edits is not None and before.state.edits.deletions:
                index = self._renumbered(index, before)
            written = sum(part.rows for one in commit.replace for part in one.new)
            with suppress(*_UNREADABLE):
                return self._tidy(index, after, _budget(written), is_eager=True)
            return index
        if commit.form:
            try:
                hashing = _hashing(after.node, index, after.name)
            except TypeMismatchError as error:
                raise TypeMismatchError(
                    f"{error} It has an index. Call drop_index first."
                ) from None
            if commit.replace:
                # A change of fields has emptied the indexes whose columns it replaces.
                return index if index.length else self._rebuilt(index, after)
            if hashing != _hashing(before.node, index, before.name):
                return self._rebuilt(index, after)
        with suppress(*_UNREADABLE):
            index = self._tidy(index, before, _budget(sum(part.rows for part in commit.append)))
        for patch in commit.own_patches:
            if patch.changes_any(index.on):
                index = self._with_own(index, after, patch.rows, (patch.values,))
        first, end = before.state.base_length, after.state.base_length
        if end - first >= _MOST_ROWS:
            tail = self._row_sets([Ranges.between(index.length, first)])
            index = replace(index, length=end, pending=index.pending + tail)
            (rows,) = self._row_sets([Ranges.between(first, end)])
            index = self._with_own(index, after, rows, commit.append)
        return index

    def _with_own(
        self, index: KeyIndex, after: Snapshot, rows: RowSet, parts: tuple[PartEntry, ...]
    ) -> KeyIndex:
        """Return the index with some rows that have got their keys from the commit's `parts`."""
        (base,) = after.base_rows([rows])
        if rows.count >= _MOST_ROWS or len(base.runs[0]) > _MOST_STRETCHES:
            with suppress(*_UNREADABLE):
                if (runs := self._own.get((index.on, parts))) is None:
                    runs = self._own[index.on, parts] = self._runs(index, after, base)
                else:
                    # Other writers' commits may have given the same rows other numbers.
                    moved = self._row_sets(base.pieces(buckets.MOST_ROWS))
                    runs = [replace(one, rows=new) for one, new in zip(runs, moved, strict=True)]
                return replace(index, runs=(*index.runs, *runs))
        pending = self._row_sets([base.among(Ranges.between(0, index.length))])
        return replace(index, pending=index.pending + pending)

    def _row_sets(self, many: Iterable[Ranges]) -> tuple[RowSet, ...]:
        """Return the row sets for some ordered base rows, leaving out the empty ones."""
        return tuple(write_row_set(self._transaction, x, of_index=True) for x in many if x.count)

    def _runs(self, index: KeyIndex, snapshot: Snapshot, rows: Ranges) -> list[IndexRun]:
        """Store runs for some ordered base rows, without those that are deleted."""
        view, live, runs = View(snapshot), snapshot.row_map.base, []
        key = Key.at(snapshot.node, index.on, snapshot.name)
        settings = _OPTIONS.settings(buckets.ENTRIES, 3, snapshot.name)
        for some in rows.among(live).pieces(buckets.MOST_ROWS):
            entries = buckets.entries_of(key_batches(view, some.within(live), key), some.count)
            part = self._transaction.write(entries, settings, SILENT, of_index=True)
            runs.append(IndexRun(self._row_sets([some])[0], part.entry))
        return runs

    def _merged(self, index: KeyIndex, snapshot: Snapshot, count: int) -> KeyIndex:
        """Return the index with new runs in place of its last `count` and its unindexed rows."""
        kept = index.runs[: len(index.runs) - count]
        old = snapshot.base_rows([one.rows for one in index.runs[len(kept) :]])
        runs = self._runs(
            index, snapshot, Ranges.joined([*old, unindexed(snapshot, index)]).cover()
        )
        return KeyIndex(index.on, snapshot.state.base_length, (*kept, *runs))

    def _rebuilt(self, index: KeyIndex, snapshot: Snapshot) -> KeyIndex:
        with suppress(*_UNREADABLE):
            return self._merged(KeyIndex(index.on), snapshot, 0)
        return KeyIndex(index.on)

    def _tidy(
        self, index: KeyIndex, snapshot: Snapshot, budget: int, *, is_eager: bool = False
    ) -> KeyIndex:
        """Tidy an index if that is due. It merges runs of up to `budget` rows in all."""
        state, earlier = snapshot.state, self._tidied.get(index.on)
        if earlier and earlier.fits(index, state, is_eager=is_eager):
            rekeyed = rekeyed_since(earlier.state, snapshot, index.on)
            if rekeyed is not None:
                return replace(earlier.after, pending=self._row_sets([rekeyed]))
        waiting = state.base_length - index.length + sum(one.count for one in index.pending)
        sizes = [one.rows.count for one in index.runs]
        affordable = int(np.searchsorted(np.cumsum(sizes[::-1]), budget, "right"))
        sizes, runs = sizes[len(sizes) - affordable :], index.runs[len(sizes) - affordable :]
        if is_eager:
            count = affordable
            is_due = waiting > 0 or count > 1 or any(one.gone for one in runs)
        elif is_due := _has_many_unindexed(index, state, waiting):
            count = max(worth_merging([*sizes, waiting]) - 1, 0)
        else:
            is_due = (count := worth_merging(sizes)) > 0
        # A writer that has lost a race to another one that tidied leaves the rest to later commits.
        if not is_due or (earlier and not is_eager):
            return index
        self._tidied[index.on] = _Tidied(state, index, self._merged(index, snapshot, count))
        return self._tidied[index.on].after

    def _renumbered(self, index: KeyIndex, before: Snapshot) -> KeyIndex:
        """Return the index for the base rows that a compaction leaves. Its entries stay."""
        live, runs = before.row_map.base, []
        try:
            pending = Ranges.joined(before.base_rows(index.pending)).cover().among(live)
            for run, rows in zip(
                index.runs, before.base_rows([one.rows for one in index.runs]), strict=True
            ):
                ranks = rows.ranks_among(live)
                gone = Ranges.between(0, run.length).without(numbers_of(before, run).pick(ranks))
                if ranks.count:
                    stays, *lost = self._row_sets([rows.pick(ranks).within(live), gone])
                    runs.append(IndexRun(stays, run.entries, *lost))
        except _UNREADABLE:
            return KeyIndex(index.on)
        length = int(live.rank(np.array([index.length]))[0])
        return KeyIndex(index.on, length, tuple(runs), self._row_sets([pending.within(live)]))


def _budget(own_rows: int) -> int:
    return max(_MERGED_ROWS, _MERGED_PER_ROW * own_rows)


def _hashing(node: Node, index: KeyIndex, where: str) -> list[object]:
    return [hashing_of(column.type) for column in Key.at(node, index.on, where).terms]


def _has_many_unindexed(index: KeyIndex, state: Manifest, count: int) -> bool:
    stretches = sum(one.step_count for one in index.pending) // 2
    last_parts = state.parts[-_MOST_PARTS:]
    tail = state.base_length - index.length
    in_many_parts = len(last_parts) == _MOST_PARTS and tail >= sum(p.rows for p in last_parts) > 0
    return count >= _MOST_ROWS or stretches > _MOST_STRETCHES or in_many_parts
