"""Where the tasks of one write put their parts, and the commit of those parts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from awkzarr._api.writing import Part, commit, write_part
from awkzarr._chunks import writing
from awkzarr._chunks.parts import folder_of
from awkzarr._dataset import Dataset
from awkzarr._errors import AwkzarrError, ConflictError
from awkzarr._format import documents
from awkzarr._format.manifest import PartEntry, new_part_name
from awkzarr._log import commits
from awkzarr._read.source import Snapshot
from awkzarr._read.view import View
from awkzarr._stores import groups
from awkzarr._stores.location import locate
from awkzarr._stores.store import Store
from awkzarr._write.destination import check_committable

Keywords = Mapping[str, Any]


class Target:
    """One write. Each attempt at a task makes a new part, and only one receipt of it counts."""

    def __init__(self, place: Keywords, part_options: Keywords, commit_options: Keywords) -> None:
        self._place, self._part_options, self._commit_options = place, part_options, commit_options
        self._name = new_part_name()

    def write(self, data: Any) -> Part:
        return write_part(data, **self._place, **self._part_options)

    def _commit(self, parts: Sequence[Part]) -> Dataset:
        return commit(parts=parts, **self._place, **self._commit_options)

    def commit_from_driver(self, parts: Sequence[Part]) -> Dataset:
        try:
            return self._commit(parts)
        except (AwkzarrError, FileExistsError):
            writing.discard(locate(**self._place).store, [part.name for part in parts])
            raise

    def commit_from_task(self, parts: Sequence[Part]) -> Dataset:
        """Commit at most once, however often it is called.

        If a worker dies just after committing, Dask runs this again, perhaps with parts that
        were written anew. So all attempts agree on one set of parts, which cannot go in twice.
        """
        store = locate(**self._place).store
        agreed = self._agree(store, parts)
        names = {part.name for part in agreed}
        try:
            # A vacuum that removed an earlier agreement has left a horizon that says so.
            check_committable(store, commits.load(store, mend=True), [self._name])
            writing.discard(store, [part.name for part in parts if part.name not in names])
            return self._commit(agreed)
        except (ConflictError, FileExistsError):
            state = commits.load(store)
            if state and any(names & set(one.added()) for one in commits.read_log(store, state)):
                return Dataset(View(Snapshot(store, state)))
            raise

    def _agree(self, store: Store, parts: Sequence[Part]) -> list[Part]:
        """The parts of the first attempt. Their list is named like a part, for `vacuum`."""
        listed = {"parts": msgspec.to_builtins([part._entry for part in parts])}
        ((key, data),) = groups.group_objects(folder_of(self._name), listed, 3).items()
        store.create(key, data, durable=True)
        if (first := store.get(key, documents.MAX_BYTES)) is None:
            raise ConflictError(f"{store.name} was removed during the write. Nothing was changed.")
        with documents.parsing(store.name, key):
            entries = msgspec.convert(groups.attributes_in(first, 3)["parts"], list[PartEntry])
            return [
                replace(part, name=entry.name, rows=entry.rows, _entry=entry)
                for part, entry in zip(parts, entries, strict=True)
            ]
