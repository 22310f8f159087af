"""What all changes to an existing dataset share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from awkzarr._chunks import parts, writing
from awkzarr._errors import AwkzarrError, ConflictError, StaleDatasetError
from awkzarr._format.manifest import Commit, Manifest, PartEntry
from awkzarr._log import commits
from awkzarr._nodes.base import Tree
from awkzarr._progress import Progress
from awkzarr._read.source import Snapshot
from awkzarr._write.destination import check_changeable, check_committable


class Change:
    """New parts for a dataset, and then one commit."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._store, self._state = snapshot.store, snapshot.state
        self.written: list[str] = []

    def write(self, tree: Tree, settings: writing.Settings, progress: Progress) -> PartEntry:
        entry = writing.write_part(self._store, tree, settings, progress).entry
        self.written.append(entry.name)
        self._store.flush(parts.folder_of(entry.name))
        return entry

    def commit(self, make: Callable[[Manifest], Commit]) -> Snapshot:
        """`make` is called for the state that the commit will follow."""
        written, self.written = self.written, []

        def change(state: Manifest | None) -> Commit:
            assert state is not None
            check_committable(self._store, state, written)
            return make(state)

        try:
            _, after = commits.commit(self._store, self._state, change, durable=True)
        except AwkzarrError:
            self.written = written
            raise
        return Snapshot(self._store, after)


@contextmanager
def changing(snapshot: Snapshot) -> Iterator[Change]:
    """Parts that were not committed are removed at the end."""
    check_changeable(snapshot.store, snapshot.state)
    change = Change(snapshot)
    try:
        yield change
    except StaleDatasetError:
        raise ConflictError(
            f"{snapshot.name}: another writer replaced the data meanwhile. Nothing was changed."
        ) from None
    finally:
        writing.discard(snapshot.store, change.written)
