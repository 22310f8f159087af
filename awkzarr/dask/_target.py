"""Where the tasks of one write put their parts, and the commit of those parts."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from awkzarr._api.copies import options_for
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch
from awkzarr._api.writing import dataset_at
from awkzarr._core import outcomes
from awkzarr._core.errors import ConflictError, TypeMismatchError
from awkzarr._core.log import records, states
from awkzarr._core.parts.parts import discard
from awkzarr._core.storage.location import Location
from awkzarr._core.write.destination import Mode, begin_with_parts
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.receipt import Part
from awkzarr._core.write.rows import commit_parts, write_uncommitted


@dataclass(frozen=True)
class Target:
    """One write. Each attempt at a task makes a new part, and only one receipt of it counts."""

    location: Location
    options: WriteOptions
    pack: bool
    fill_value: object
    mode: Mode
    evolve: bool
    durable: bool
    write_id: str = field(default_factory=lambda: secrets.token_hex(16))

    def write(self, data: object) -> Part:
        batch = as_batch(data, self.fill_value, pack=self.pack)
        transaction = begin_with_parts(self.location, "w", durable=self.durable)
        return write_uncommitted(transaction, self.mode, batch, options_for(data, self.options))

    def commit_from_driver(self, parts: Sequence[Part]) -> Dataset:
        location = self.location
        # The mode is checked by the commit, by when the parts are this transaction's to remove.
        with begin_with_parts(location, "w", durable=self.durable) as transaction:
            transaction.adopt(part.name for part in parts)
            state = commit_parts(transaction, self.mode, parts, evolve=self.evolve)
        return dataset_at(location, state)

    @outcomes.noting()
    def commit_from_task(self, parts: Sequence[Part]) -> Dataset:
        """Commit at most once, however often it is called.

        If a worker dies just after committing, Dask runs this again, perhaps with parts that
        were written anew. The commit record has the id of this write, and refuses a second one.
        """
        location = self.location
        try:
            with begin_with_parts(location, self.mode, durable=self.durable) as transaction:
                state = commit_parts(
                    transaction, self.mode, parts, evolve=self.evolve, write_id=self.write_id
                )
            return dataset_at(location, state)
        except (ConflictError, FileExistsError, TypeMismatchError):
            if (now := states.load(location.store)) is None:
                raise
            history = records.all_readable(location.store, now)
            if not (done := next((c for c in history if c.write_id == self.write_id), None)):
                raise
        committed = {entry.name for entry in done.added()}
        discard(location.store, [part.name for part in parts if part.name not in committed])
        return dataset_at(location, now)
