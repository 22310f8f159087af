"""A commit, which is one change to a dataset, and how it turns one manifest into the next."""

import hashlib
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec.structs import asdict, replace

from awkzarr._core.errors import Malformed
from awkzarr._core.format.documents import PartName, Time, Token, part_time, token_number
from awkzarr._core.format.json_values import EncodedAttrs, EncodedForm
from awkzarr._core.format.manifest import (
    NO_EDITS,
    ColumnPath,
    Contents,
    Count,
    Edits,
    FillValues,
    KeyIndex,
    Manifest,
    PartEntry,
    PartMapping,
    Patch,
    Revised,
    StoredSettings,
    Tags,
    merged_mappings,
    parts_of,
)

#: The aspects of a dataset for which `Manifest.revised` notes the last change.
ASPECTS = ("append", "attrs", "edits", "fill_values", "parts", "tags")

#: The actions that readers and writers act on. Any other action is only shown to people.
DELETE, UPDATE, COMPACT, VACUUM, RESTORE = "delete", "update", "compact", "vacuum", "restore"
CREATE_INDEX = "create index"
#: The actions of a purge and of a *stub*, the emptied commit that a purge leaves in the place of
#: each earlier one.
PURGE, PURGED = "purge", "purged"
#: The most characters in a commit's message.
MAX_MESSAGE = 10_000


class Replacement(msgspec.Struct, frozen=True):
    """New parts that replace a run of neighbouring parts, with the same rows after any edits."""

    old: Annotated[tuple[PartName, ...], msgspec.Meta(min_length=1)]
    new: tuple[PartEntry, ...]


class Repair(msgspec.Struct, frozen=True):
    """What marks a commit as a repair."""

    #: The parts for which the repair found no place in the dataset. `vacuum` spares them.
    unplaced: tuple[PartName, ...]


class KeptVersion(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tagged version, restated by a purge because the version's own commit becomes a stub."""

    token: Token
    action: str
    time: Time
    contents: Contents
    #: Whether this version's rows are the first rows of the purge's own `contents`.
    leads: bool = False


class Purge(msgspec.Struct, frozen=True):
    """What marks a commit as a purge."""

    kept: tuple[KeptVersion, ...]


class Commit(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="commit", tag_field="kind"
):
    """One change to a dataset. Whatever the commit does not mention stays as it was."""

    action: str
    #: `token` is this commit's number with a random suffix. `parent` is the previous commit's.
    token: Token | None = None
    parent: Token | None = None
    #: Names a write that may be tried more than once, and must take effect only once.
    write_id: str | None = None
    #: What the user said of the change.
    message: Annotated[str, msgspec.Meta(max_length=MAX_MESSAGE)] | None = None
    #: The columns that the commit adds, drops, renames or indexes, for people to see.
    columns: tuple[ColumnPath, ...] = ()
    contents: Contents | None = None
    repair: Repair | None = None
    purge: Purge | None = None
    #: In a stub, the number of the purge that removed what this commit said.
    purged_by: Count | None = None
    form: EncodedForm | None = None
    attrs: EncodedAttrs | None = None
    fill_values: FillValues | None = None
    settings: StoredSettings | None = None
    replace: tuple[Replacement, ...] = ()
    append: tuple[PartEntry, ...] = ()
    #: With a new `form`, the mappings of all parts; otherwise only those of the new parts.
    mappings: tuple[PartMapping, ...] = ()
    #: All the edits that the dataset has from now on. Those that this commit makes come last.
    edits: Edits | None = None
    #: For an update, how many of the last patches in `edits` are the update's own.
    own: Annotated[int, msgspec.Meta(ge=1)] = 1
    #: With `edits`, the `parts_digest` of the dataset's parts after this commit.
    edited: str = ""
    #: All the indexes that the dataset has from now on.
    indexes: tuple[KeyIndex, ...] | None = None
    tags: Tags | None = None
    #: From this commit on, no part whose name has an earlier time may be committed.
    horizon: Time = ""
    #: The first version whose parts a vacuum keeps; by default the vacuum's own.
    keep: Count | None = None
    time: Time = ""
    #: A copy of the previous manifest's `revised`, which tells a repair what lost commits changed.
    revised: Revised = {}

    @property
    def number(self) -> int:
        """The commit's place in the log. A commit has none until it is given its token."""
        assert self.token is not None
        return token_number(self.token)

    def added(self) -> list[PartEntry]:
        """Return the parts that the commit adds, and those of edits and indexes that it repeats."""
        whole = self.contents.all_parts() if self.contents else ()
        replacing = [part for one in self.replace for part in one.new]
        edits = (self.edits or NO_EDITS).parts
        return [*whole, *replacing, *self.append, *edits, *parts_of(self.indexes)]

    def new_names(self, before: Contents | None) -> list[str]:
        """Return the names of the parts that no commit has listed before this one."""
        earlier = {part.name for part in before.edits.parts} if before and self.edits else set()
        earlier.update(part.name for part in parts_of(before.indexes if before else ()))
        added = () if self.action == RESTORE or self.purge else self.added()
        return [part.name for part in added if part.name not in earlier]

    @property
    def starts_anew(self) -> bool:
        """Whether the commit is a creation, an overwrite or a repair, which ends older versions."""
        return self.contents is not None and self.action != RESTORE and not self.purge

    @property
    def is_checkpoint(self) -> bool:
        """Whether the commit is a repair or a purge, after which no earlier commit is needed."""
        return self.repair is not None or self.purge is not None

    @property
    def edits_rows(self) -> bool:
        """Whether the commit deletes or updates rows. A delete that matched no row does not."""
        return self.action in (DELETE, UPDATE) and self.edits is not None

    @property
    def own_patches(self) -> tuple[Patch, ...]:
        """The patches that an update has made, without those that it has merged."""
        return self.edits.patches[-self.own :] if self.edits and self.action == UPDATE else ()

    @property
    def keeps_contents(self) -> bool:
        """Whether the commit leaves the dataset's contents as they were, as a tag does."""
        replaced = self.contents, self.form, self.attrs, self.fill_values, self.edits
        if any(one is not None for one in (*replaced, self.settings, self.indexes)):
            return False
        return not (self.replace or self.append)

    @property
    def revises(self) -> set[str]:
        """The `ASPECTS` that the commit changes. A compaction changes none."""
        if self.contents is not None:
            return set(ASPECTS) - ({"tags"} if self.tags is None else set())
        found = {key for key in ("attrs", "fill_values", "tags") if getattr(self, key) is not None}
        rows = {
            "append": self.append,
            "edits": self.edits_rows,
            "parts": self.form and self.replace,
        }
        return found | {aspect for aspect, is_changed in rows.items() if is_changed}

    def follows(self, token: str | None) -> bool:
        """Whether this commit applies after the commit with the given token.

        A commit that does not is passed over: its writer had opened a dataset that was since
        removed.
        """
        return self.repair is not None or self.parent == token

    def apply(self, state: Manifest | None) -> Manifest:
        """Return the state after this commit. Raise `Malformed` if it cannot apply to `state`."""
        assert self.token is not None
        number = self.number
        horizon = max(state.horizon if state else "", self.horizon)
        tags = (state.tags if state else {}) if self.tags is None else self.tags
        revised = (state and state.revised) or dict.fromkeys(
            ASPECTS, state.head if state else number
        )
        revised = revised | dict.fromkeys(self.revises, number)
        if self.contents is not None:
            gone = state.part_names() if state else set()
            return Manifest(
                **asdict(self.contents),
                zarr_format=3,
                commit=number,
                token=self.token,
                rows_token=self.token,
                horizon=horizon,
                retired=max([state.retired if state else "", *map(part_time, gone)]),
                repaired=number if self.is_checkpoint else state.repaired if state else 0,
                tags=tags,
                revised=revised,
                ranges=state.ranges if state else {},
            )
        if self.purged_by is not None:
            raise Malformed(f"it was purged, and the purge's commit, {self.purged_by}, is lost")
        if state is None or self.is_checkpoint:
            raise Malformed("it changes a dataset that was never created")
        gone = {name for change in self.replace for name in change.old}
        parts, edits = state.parts, state.edits
        added = sum(part.rows for part in self.append)
        length = state.length + added
        if self.replace:
            parts = _replaced(parts, self.replace, folds_edits=self.edits == NO_EDITS)
        if self.edits is not None:
            edits = self.edits or NO_EDITS
            gone |= {part.name for part in set(state.edits.parts) - set(edits.parts)}
            length = sum(part.rows for part in parts) + added - edits.deleted
        if self.indexes is not None:
            gone |= {one.name for one in set(parts_of(state.indexes)) - set(parts_of(self.indexes))}
        stated = "form", "attrs", "fill_values", "settings", "indexes"
        changes = {key: getattr(self, key) for key in stated}
        return replace(
            state,
            **{key: value for key, value in changes.items() if value is not None},
            length=length,
            parts=parts + self.append,
            mappings=_mappings_after(state, self, gone),
            edits=edits,
            commit=number,
            token=self.token,
            rows_token=self.token if added or self.edits_rows else state.rows_token,
            horizon=horizon,
            retired=max([state.retired, *map(part_time, gone)]),
            tags=tags,
            revised=revised,
        )


def parts_digest(parts: Sequence[PartEntry]) -> str:
    """Return a hash of parts' names. It tells a repair which parts an edit's row numbers count."""
    return hashlib.sha256(" ".join(part.name for part in parts).encode()).hexdigest()[:16]


def _replaced(
    parts: tuple[PartEntry, ...], changes: Sequence[Replacement], *, folds_edits: bool
) -> tuple[PartEntry, ...]:
    """Return a dataset's parts after some replacements.

    With `folds_edits`, the new parts lack the deleted rows, and so may be shorter than the old.
    """
    places = {part.name: i for i, part in enumerate(parts)}
    result: list[PartEntry] = []
    done = 0
    for change in changes:
        start = places.get(change.old[0], len(parts))
        old = parts[start : start + len(change.old)]
        if start < done or tuple(part.name for part in old) != change.old:
            raise Malformed("it replaces parts that are not in a run")
        if not folds_edits and sum(p.rows for p in old) != sum(p.rows for p in change.new):
            raise Malformed("it replaces parts by others of another length")
        result += [*parts[done:start], *change.new]
        done = start + len(old)
    return (*result, *parts[done:])


def _mappings_after(state: Manifest, commit: Commit, gone: set[str]) -> tuple[PartMapping, ...]:
    """Return a dataset's mappings after a commit that removes the parts named in `gone`."""
    if commit.form is not None:
        return commit.mappings
    kept = (
        replace(one, parts=tuple(name for name in one.parts if name not in gone))
        for one in state.mappings
    )
    return merged_mappings([*kept, *commit.mappings])
