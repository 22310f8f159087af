"""Checks whether an edit still applies after the commits that other writers have made meanwhile."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from awkzarr._core.errors import ConflictError, column_name
from awkzarr._core.format.commit import COMPACT, DELETE, UPDATE, Commit
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.layout import assembly, columns
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.node import Path, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.log.commits import history, replay_between
from awkzarr._core.ranges import Ranges
from awkzarr._core.read import batches
from awkzarr._core.read.snapshot import Snapshot, load_row_sets
from awkzarr._core.read.view import View
from awkzarr._core.storage.store import Store

_STRETCH_BYTES = 16 << 20


def keeps_rows(store: Store, before: Manifest, after: Manifest) -> bool:
    """Whether each row of a state has the same number and the same fields in a later one."""
    has_parts = bool(before.parts) and after.parts[: len(before.parts)] == before.parts
    if has_parts and after.edits.deletions == before.edits.deletions:
        return True
    return not any(
        commit.contents
        or (commit.action == DELETE and commit.edits_rows)
        or (commit.form and commit.replace)
        for commit in history(store, after, after=before.head)
    )


class Target(NamedTuple):
    """The rows that an edit is for, as ordered base rows: numbered before any deletion applies."""

    snapshot: Snapshot
    rows: Ranges

    def followed_to(self, latest: Manifest) -> "Target":
        """Return the same rows in a later state. Raise `ConflictError` if they may have changed."""
        target = self
        for step in replay_between(self.snapshot.store, self.snapshot.state, latest):
            commit, token = step.commit, target.snapshot.token
            assert commit is not None
            if (commit.contents and not commit.purge) or commit.parent != token:
                raise self._conflict("purged its past" if commit.purge else "replaced the dataset")
            snapshot = target.snapshot.at(step.known_state())
            target = target._replace(snapshot=snapshot, rows=target._after(commit))
        return target._replace(snapshot=self.snapshot.at(latest))

    def _after(self, commit: Commit) -> Ranges:
        """Return the rows' numbers after one more commit, or raise `ConflictError`."""
        if commit.form and commit.replace:
            raise self._conflict("changed its fields")
        if commit.edits is None:
            return self.rows
        if commit.action == COMPACT:
            # A compaction applies the deletions, so the remaining rows become the base rows.
            return self.rows.within(self.snapshot.row_map.base)
        own = [(one, 1) for one in commit.edits.deletions[-1:] if commit.action == DELETE]
        if commit.action == UPDATE:
            own = [(one.rows, one.cells_per_row) for one in commit.own_patches]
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


def check_columns_unchanged(
    opened: Snapshot, latest: Snapshot, names: Iterable[str | Path]
) -> None:
    """Raise `ConflictError` unless some columns, or their absence, are the same in two states.

    An array must not replace a field that another writer has changed since the array was computed.
    The states have the same rows. No commit says which fields it replaced, so values are compared.
    """
    if keeps_rows(opened.store, opened.state, latest.state):
        return
    then, now = columns.Fields([opened.node]), columns.Fields([latest.node])
    for name in names:
        try:
            path = columns.path_of(then, name, opened.name, may_be_new=True)
        except KeyError:
            # The name leads into another new field, or is a mistake that is reported later.
            continue
        existed = bool(then.at(path))
        is_same = now.at(path[:-1]) and existed == bool(now.at(path))
        if not is_same or (existed and not _has_same_values(opened, latest, path)):
            raise ConflictError(
                f"{opened.name}: a later commit has changed {column_name(path)}, which this array "
                "would replace. Nothing was changed; open it and compute the array again."
            )


def _has_same_values(opened: Snapshot, latest: Snapshot, path: Path) -> bool:
    old, new = (View(one).keeping([path]) for one in (opened, latest))
    return same_form(old.node, new.node) and all(
        _is_equal(old.tree(rows), new.tree(rows))
        for rows in batches.planned(old, old.all, _STRETCH_BYTES)
    )


def _is_equal(one: Tree, other: Tree) -> bool:
    def contents(tree: Tree) -> list[bytes]:
        packed = assembly.run(assembly.assemble(tree.node, [tree.all()._replace(spread=True)]))
        return [np.asarray(a).tobytes() for below in walk(packed) for a in below.buffers]

    return contents(one) == contents(other)
