"""Compares a key index with the keys of the rows."""

import numpy as np

from awkzarr._core.errors import Damage
from awkzarr._core.filter.keys import Key
from awkzarr._core.format import documents
from awkzarr._core.format.manifest import KeyIndex
from awkzarr._core.keys import buckets
from awkzarr._core.layout import assembly
from awkzarr._core.parts import stored_parts
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.by_key import key_batches
from awkzarr._core.read.key_indexes import Run, load_runs, name_of, unindexed
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage import groups


def of_index(index: KeyIndex, key: str, problem: str) -> Damage:
    """Return the damage to an object of an index."""
    return Damage(key, f"{problem}. `awkzarr repair` makes the index on {name_of(index)} anew")


def check_index(snapshot: Snapshot, index: KeyIndex) -> None:
    """Read an index and its key's columns. Raise `CorruptDataError` if it would miss a row."""
    waiting = snapshot.row_map.base.without(unindexed(snapshot, index))
    # Of the runs that have a row, the last one was made from the row's present key.
    for run in reversed(load_runs(snapshot, index.runs)):
        _check_run(snapshot, index, run, run.rows.among(waiting))
        waiting = waiting.without(run.rows)
    if waiting.count:
        problem = f"its index on {name_of(index)} leaves out {waiting.count:,} row(s)"
        raise documents.damaged(snapshot.name, groups.V3, problem)


def _check_run(snapshot: Snapshot, index: KeyIndex, run: Run, rows: Ranges) -> None:
    """Raise unless a run has the right entry for each of some base rows."""
    reading = buckets.read(run.entries, run.entries.all().rows)
    prefixes, numbers = assembly.run(reading, snapshot.fetcher(SILENT))
    stored = np.full(run.stored.length, -1)
    stored[run.checked(numbers, snapshot.name)] = prefixes
    stored, first = run.numbers.pick(rows.within(run.rows)).take(stored), 0
    key = Key.at(snapshot.node, index.on, snapshot.name)
    for keys in key_batches(View(snapshot), rows.within(snapshot.row_map.base), key):
        wanted = buckets.prefixes_of(keys.hashes(), run.entries.length)
        is_wrong, first = stored[first : first + keys.length] != wanted, first + keys.length
        if (is_wrong if (present := keys.present) is None else is_wrong & present).any():
            document = stored_parts.document_key(run.stored.entries.name, 3)
            raise documents.damaged(snapshot.name, document, "it does not match the rows' keys")


def has_old_hashes(snapshot: Snapshot, index: KeyIndex) -> bool:
    """Whether an index of a dataset without edits may have hashes of keys that no row has now."""
    if index.pending or any(one.gone for one in index.runs):
        return True
    rows = Ranges.joined(snapshot.base_rows([one.rows for one in index.runs]))
    return rows.cover().count < rows.count
