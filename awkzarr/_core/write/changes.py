"""The changes that a transaction can commit. Each one makes its commit from the latest state."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from awkzarr._core.errors import ConflictError, quoted
from awkzarr._core.format import documents
from awkzarr._core.format.commit import COMPACT, RESTORE, VACUUM, Commit, Replacement
from awkzarr._core.format.json_values import EncodedAttrs, EncodedForm
from awkzarr._core.format.manifest import (
    NO_EDITS,
    Edits,
    FillValues,
    KeyIndex,
    Manifest,
    PartMapping,
    StoredSettings,
)
from awkzarr._core.layout.node import PLAIN, FormMapping, Node, Path, Tree
from awkzarr._core.layout.union_mapping import fits
from awkzarr._core.log import timeline
from awkzarr._core.parts import stored_parts
from awkzarr._core.storage.store import Store
from awkzarr._core.write.join_state import MappedRows, stored_mappings
from awkzarr._core.write.options import WriteOptions


def existing(state: Manifest | None) -> Manifest:
    """Return a transaction's state, where the dataset is known to exist."""
    assert state is not None, "a transaction that began with a dataset always has one"
    return state


def attrs_if_changed(state: Manifest, attrs: Mapping[str, Any]) -> EncodedAttrs | None:
    """Return the attrs for a commit, or None if the state has them already.

    They are compared as JSON, in which True is not 1.
    """
    new = EncodedAttrs.of(attrs)
    return None if msgspec.json.encode(new.data) == msgspec.json.encode(state.attrs.data) else new


def settings_if_changed(state: Manifest, settings: StoredSettings) -> StoredSettings | None:
    """Return the settings for a commit, or None if the state has them already."""
    return None if settings == state.settings else settings


@dataclass(frozen=True)
class NoChange:
    """An empty commit, for a call that finds nothing to do, such as a delete that matches no row.

    Every call thus makes a version, so `restore(store, -2)` undoes this call and no earlier call.
    """

    action: str

    def commit_for(self, state: Manifest | None) -> Commit:
        return Commit(action=self.action)


@dataclass(frozen=True)
class MergeParts:
    """Replaces runs of parts by new parts with the same rows. Appends meanwhile are no conflict.

    If `base` has deletions or patches, the new parts have them all applied, and none is left. Even
    without replacements, the dataset remembers the options from then on.
    """

    where: str
    #: The state that was read. The new parts have its form.
    base: Manifest
    replacements: tuple[Replacement, ...]
    #: The mapping that each old part was read with.
    old_mappings: Mapping[str, FormMapping]
    options: WriteOptions

    def commit_for(self, state: Manifest | None) -> Commit:
        state, node = existing(state), self.base.node
        settings = settings_if_changed(state, self.options.over(state).remembered(state.node))
        if not self.replacements:
            return Commit(action=COMPACT, settings=settings)
        if not state.part_names().issuperset(self.old_mappings):
            raise self._conflict("replaced the parts that were being merged")
        # Compare the parts as well as the edits. Edits name base rows by number, so after a restore
        # has changed the parts, equal edits can mean other rows.
        same_parts = state.parts[: len(self.base.parts)] == self.base.parts
        if self.base.edits and not (same_parts and state.edits == self.base.edits):
            raise self._conflict("deleted, updated or restored rows")
        edits = NO_EDITS if self.base.edits else None
        commit = Commit(action=COMPACT, replace=self.replacements, edits=edits, settings=settings)
        if state.form == self.base.form:
            return commit
        # Another writer has widened the form. The new parts still fit it, unless members of a union
        # were merged and so changed their numbers.
        if not fits(state.node, node, PLAIN) or any(
            state.stored_mapping(name) not in (None, mapping)
            for name, mapping in self.old_mappings.items()
        ):
            raise self._conflict("merged members of a union")
        rows = MappedRows(Tree(node, 0))
        new = [(entry.name, rows) for one in self.replacements for entry in one.new]
        return replace(commit, mappings=stored_mappings(state.node, new))

    def _conflict(self, what: str) -> ConflictError:
        return ConflictError(
            f"{self.where}: another writer {what}. Nothing was changed; compact it again."
        )


class Outdated(ConflictError):
    """Another writer has changed what a change was computed from, so it must be computed again."""


@dataclass(frozen=True)
class SetForm:
    """Gives the dataset a new form, and replaces every part by a successor that fits the form."""

    action: str
    #: The columns that are added, dropped or renamed.
    columns: tuple[Path, ...]
    base: Manifest
    node: Node
    replacements: tuple[Replacement, ...]
    mappings: tuple[PartMapping, ...]
    #: All the deletions and patches that the dataset is to have.
    edits: Edits
    fill_values: FillValues
    #: None if the attrs stay as they are.
    attrs: EncodedAttrs | None
    settings: StoredSettings
    indexes: tuple[KeyIndex, ...]

    def commit_for(self, state: Manifest | None) -> Commit:
        for key in ("parts", "edits", "form", "fill_values", "attrs", "settings", "indexes"):
            if getattr(state, key) != getattr(self.base, key):
                raise Outdated
        return Commit(
            action=self.action,
            columns=self.columns,
            form=EncodedForm.of(self.node),
            attrs=self.attrs,
            fill_values=None if self.fill_values == self.base.fill_values else self.fill_values,
            settings=settings_if_changed(self.base, self.settings),
            replace=self.replacements,
            mappings=self.mappings,
            edits=self.edits if self.base.edits else None,
            indexes=None if self.indexes == self.base.indexes else self.indexes,
        )


@dataclass(frozen=True)
class SetAttrs:
    """Sets some attrs, and removes those named in `removed`."""

    attrs: Mapping[str, Any]
    #: If True, every attr that is not in `attrs` is removed.
    replace: bool
    removed: tuple[str, ...] = ()

    def applied_to(self, old: Mapping[str, Any]) -> dict[str, Any]:
        kept = {} if self.replace else {k: v for k, v in old.items() if k not in self.removed}
        return kept | dict(self.attrs)

    def commit_for(self, state: Manifest | None) -> Commit:
        state = existing(state)
        attrs = attrs_if_changed(state, self.applied_to(state.attrs.decoded()))
        return Commit(action="update attrs", attrs=attrs)


@dataclass(frozen=True)
class SetHorizon:
    """Bars parts begun before the time `horizon` from commits, so a vacuum can delete them."""

    horizon: str
    #: The first version whose parts stay. None means the version that this commit makes.
    keep: int | None

    def commit_for(self, state: Manifest | None) -> Commit:
        return Commit(action=VACUUM, horizon=self.horizon, keep=self.keep)


@dataclass(frozen=True)
class Restore:
    """Makes an earlier version the latest again, whatever has been committed since."""

    store: Store
    version: int

    def commit_for(self, state: Manifest | None) -> Commit:
        earlier = timeline.state_at(self.store, existing(state), self.version)
        names = sorted(earlier.part_names())
        sizes = self.store.size_many([stored_parts.document_key(name, 3) for name in names])
        if None in sizes:
            key = stored_parts.document_key(names[sizes.index(None)], 3)
            raise documents.damaged(self.store.name, key, "it is missing")
        return Commit(action=RESTORE, contents=earlier.contents())


@dataclass(frozen=True)
class AddTag:
    store: Store
    name: str
    version: int

    def commit_for(self, state: Manifest | None) -> Commit:
        state = existing(state)
        if (taken := state.tags.get(self.name)) == self.version:
            return Commit(action="tag")
        if taken is not None:
            raise ValueError(
                f"{self.store.name}: the tag {quoted(self.name)} names version {taken}. "
                "To move it, remove it first."
            )
        timeline.state_at(self.store, state, self.version)
        return Commit(action="tag", tags=state.tags | {self.name: self.version})


@dataclass(frozen=True)
class RemoveTag:
    store: Store
    name: str

    def commit_for(self, state: Manifest | None) -> Commit:
        state = existing(state)
        timeline.number_of(self.store, state, self.name)
        return Commit(action="untag", tags={k: v for k, v in state.tags.items() if k != self.name})
