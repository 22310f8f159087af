"""Merges the small parts that a Writer's flushes leave, unless a compaction gets there first.

Each commit writes the list of all parts. With a part for each flush, a Writer that runs for days
would get slower and slower, and so would its readers.
"""

import warnings
from contextlib import suppress

from msgspec.structs import replace

from awkzarr._core import errors
from awkzarr._core.errors import AwkzarrError, ConflictError
from awkzarr._core.format.manifest import NO_EDITS, Manifest
from awkzarr._core.maintain import compact
from awkzarr._core.progress import SILENT
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.store import Store
from awkzarr._core.write.changes import existing
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.options import WriteOptions

#: A merge is due once so many of a Writer's parts are still in the dataset.
MOST_PARTS = 256


class FlushedParts:
    """The parts that one Writer has committed since its last merge."""

    def __init__(self, store: Store, part_bytes: int) -> None:
        self._store, self._part_bytes, self._names = store, part_bytes, set[str]()

    def add(self, state: Manifest, names: list[str]) -> Manifest:
        """Note the parts of the flush that has made `state`. Return the state after any merge."""
        self._names.update(names)
        if len(self._names) >= MOST_PARTS:
            self._names &= state.part_names()
        if len(self._names) < MOST_PARTS:
            return state
        due, self._names = self._names, set()
        # The flush is committed whatever happens here, and an error would invite a second try.
        try:
            with suppress(ConflictError), errors.noting_commits():
                return self._merged(state, due)
        except (AwkzarrError, OSError) as error:
            warnings.warn(
                f"{self._store.name}: the rows are committed, but the small parts of earlier "
                f"flushes could not be merged ({error}). `compact` merges them.",
                RuntimeWarning,
                stacklevel=2,
            )
        return state

    def _merged(self, state: Manifest, names: set[str]) -> Manifest:
        size = self._part_bytes
        with begin_change(self._store, state, compact.BY_WRITER) as transaction:
            now = existing(transaction.state)
            # The edits stay as they are: they name base rows, whose numbers the merge keeps.
            base = Snapshot(self._store, replace(now, edits=NO_EDITS, length=now.base_length))
            first = next(
                (n for n, one in enumerate(now.parts) if one.name in names), len(now.parts)
            )
            # Parts that are too large for one long run are not worth the time and the room.
            runs = [
                run
                for run in compact.small_parts(base, first, size)
                if len(run.parts) >= MOST_PARTS // 4
            ]
            if not runs:
                return state
            return compact.rewrite(
                transaction, base, runs, SILENT, WriteOptions(), size, erases=False
            )
