"""Reads a dataset's key indexes, which give the base rows that may have some keys.

An index only names candidates. Whoever asks still reads their keys, and compares those.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from awkzarr._core.errors import column_name
from awkzarr._core.filter.probes import Search
from awkzarr._core.format import documents
from awkzarr._core.format.manifest import IndexRun, KeyIndex, Manifest
from awkzarr._core.keys import buckets
from awkzarr._core.layout import assembly
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.node import Path, Tree, together
from awkzarr._core.parts import stored_parts
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ints, Ranges

if TYPE_CHECKING:
    from awkzarr._core.read.snapshot import Snapshot

# With fewer rows than this for each key, reading all their keys is quicker than an index.
_ROWS_PER_KEY = 4


class Run(NamedTuple):
    """An `IndexRun` whose row sets are loaded. Its entries are not read yet."""

    stored: IndexRun
    entries: Tree
    #: The base rows, and the number that each has in the entries' field `row`.
    rows: Ranges
    numbers: Ranges

    def checked(self, numbers: Ints, where: str) -> Ints:
        """Return values of the entries' `row`, or raise if the run cannot have them."""
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < self.stored.length:
            key = stored_parts.document_key(self.stored.entries.name, 3)
            raise documents.damaged(where, key, "it indexes rows that it does not have")
        return numbers


def numbers_of(snapshot: "Snapshot", run: IndexRun) -> Ranges:
    """Return the values of the entries' `row` that still stand for rows."""
    numbers = Ranges.between(0, run.length)
    found = numbers.without(*snapshot.row_sets([run.gone])) if run.gone else numbers
    if found.count != run.rows.count:
        raise documents.damaged(snapshot.name, "zarr.json", "an index has lost rows that it lacks")
    return found


def load_runs(snapshot: "Snapshot", runs: Sequence[IndexRun]) -> list[Run]:
    parts = snapshot.side_parts([one.entries for one in runs])
    for part in parts:
        if not same_form(part.node, buckets.ENTRIES):
            key = stored_parts.document_key(part.name, 3)
            raise documents.damaged(snapshot.name, key, "it holds no entries of an index")
    snapshot.row_sets([row_set for one in runs for row_set in one.row_sets])
    return [
        Run(one, part.tree, snapshot.base_rows([one.rows])[0], numbers_of(snapshot, one))
        for one, part in zip(runs, parts, strict=True)
    ]


def unindexed(snapshot: "Snapshot", index: KeyIndex) -> Ranges:
    """Return the base rows whose keys the runs may not have."""
    tail = Ranges.between(index.length, snapshot.state.base_length)
    return Ranges.joined([*snapshot.base_rows(index.pending), tail]).cover()


def _hits(snapshot: "Snapshot", index: KeyIndex, hashes: Array) -> Ranges:
    """Return the base rows that have an entry for any of some hashes."""
    if not len(hashes):
        return Ranges.between(0, 0)
    runs, hashes, found = load_runs(snapshot, index.runs), np.sort(hashes), []
    reading = together(buckets.rows_with(one.entries, hashes) for one in runs)
    for run, some in zip(runs, assembly.run(reading, snapshot.fetcher(SILENT)), strict=True):
        numbers = Ranges.at(run.checked(some, snapshot.name)).cover()
        numbers = numbers.among(run.numbers) if run.stored.gone else numbers
        found.append(run.rows.pick(numbers.within(run.numbers)))
    return Ranges.joined(found).cover()


def candidates(snapshot: "Snapshot", search: Search, rows: int) -> tuple[Ranges, Ranges] | None:
    """Return the base rows that an index finds for a search, and those that it cannot tell of.

    The result is None if no index is worth using for a search among so many rows.
    """
    indexes = sorted(snapshot.state.indexes, key=lambda one: -len(one.on))
    for index in indexes if search.hashes else ():
        assert search.hashes is not None
        if (hashes := search.hashes(snapshot.node, index.on, rows // _ROWS_PER_KEY)) is not None:
            return _hits(snapshot, index, hashes), unindexed(snapshot, index)
    return None


def name_of(index: KeyIndex) -> str:
    return " and ".join(map(column_name, index.on))


def rekeyed_since(then: Manifest, now: "Snapshot", on: Sequence[Path]) -> Ranges | None:
    """Return those base rows of an earlier state that may have other keys in a later one.

    The result is None if the rows may have other numbers, or the fields may have changed.
    """
    state = now.state
    is_renumbered = state.parts[: len(then.parts)] != then.parts
    if is_renumbered or state.revised.get("parts", -1) != then.revised.get("parts"):
        return None
    earlier = set(then.edits.patches)
    patches = (one for one in state.edits.patches if one not in earlier)
    rows = now.base_rows([one.rows for one in patches if one.changes_any(on)])
    return Ranges.joined(rows).cover().among(Ranges.between(0, then.base_length))
