"""Follows the rows of an edit through the commits that other writers have made meanwhile."""

from typing import NamedTuple

from awkzarr._core.errors import ConflictError
from awkzarr._core.format.manifest import COMPACT, DELETE, UPDATE, Commit, Manifest, apply
from awkzarr._core.log import records
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.edits import load_row_sets
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.store import Store


def keeps_rows(store: Store, before: Manifest, after: Manifest) -> bool:
    """Whether each row of a state has the same number and the same fields in a later one."""
    has_parts = bool(before.parts) and after.parts[: len(before.parts)] == before.parts
    if has_parts and after.edits.deletions == before.edits.deletions:
        return True
    return not any(
        commit.contents
        or (commit.action == DELETE and commit.edits_rows)
        or (commit.form and commit.replace)
        for commit in records.history(store, after, after=before.head)
    )


class Target(NamedTuple):
    """The rows that an edit is for, as ordered base rows of one state."""

    snapshot: Snapshot
    rows: Ranges

    def followed_to(self, latest: Manifest) -> "Target":
        """The same rows in a later state. `ConflictError` if they may have changed on the way."""
        target, state = self, self.snapshot.state
        commits = list(records.history(self.snapshot.store, latest, after=state.head))
        for commit in reversed(commits):
            if (commit.contents and not commit.purge) or commit.parent != state.token:
                raise self._conflict("purged its past" if commit.purge else "replaced the dataset")
            state = apply(state, commit)
            target = target._replace(snapshot=target.snapshot.at(state), rows=target._after(commit))
        return target._replace(snapshot=self.snapshot.at(latest))

    def _after(self, commit: Commit) -> Ranges:
        if commit.form and commit.replace:
            raise self._conflict("changed its fields")
        if commit.edits is None:
            return self.rows
        if commit.action == COMPACT:
            # The rows that were left are now the base rows.
            return self.rows.within(self.snapshot.row_map.base)
        own = [(one, 1) for one in commit.edits.deletions[-1:] if commit.action == DELETE]
        if commit.action == UPDATE:
            own = [(one.rows, one.cells_per_row) for one in commit.edits.patches[-commit.own :]]
        with self.snapshot.detecting_staleness():
            theirs = load_row_sets(self.snapshot.store, [row_set for row_set, _ in own])
        rows = (some.groups(unit) for some, (_, unit) in zip(theirs, own, strict=True))
        if own and not any(self.rows.among(some).count for some in rows):
            return self.rows
        raise self._conflict("deleted or updated some of these rows")

    def _conflict(self, what: str) -> ConflictError:
        return ConflictError(
            f"{self.snapshot.name}: a later commit has {what}. Nothing was changed; open it again, "
            "and choose the rows anew."
        )
