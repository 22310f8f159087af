"""A dataset's state, and the commits that change it."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from awkzarr._core.errors import Malformed, checking_json
from awkzarr._core.format import json_values
from awkzarr._core.format.documents import PartName, Time, Token, part_time, token_number
from awkzarr._core.format.json_values import EncodedAttrs, EncodedForm
from awkzarr._core.format.settings import NO_SETTINGS, StoredSettings
from awkzarr._core.layout import ndarrays
from awkzarr._core.layout.grids import has_grid
from awkzarr._core.layout.mapping import from_pairs
from awkzarr._core.layout.node import MAX_LENGTH, FormMapping, Kind, Node, Path
from awkzarr._core.threads import cached_property

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_LENGTH)]
FillValues = list[tuple[tuple[str, ...], Any]]
#: The version that each tag names.
Tags = dict[Annotated[str, msgspec.Meta(min_length=1, max_length=200)], Count]
#: For each of `ASPECTS`, a version after which no commit has changed that aspect. From a record
#: that follows lost ones, a repair learns what the lost commits can have done.
Revised = dict[str, Count]
ASPECTS = ("append", "attrs", "edits", "fill_values", "parts", "tags")

#: The actions that readers and writers act on. Any other is only a word for people.
DELETE, UPDATE, COMPACT, VACUUM, RESTORE = "delete", "update", "compact", "vacuum", "restore"
#: The actions of a purge, and of the stubs that it puts in the place of earlier records.
PURGE, PURGED = "purge", "purged"


def encode_fill_values(fill_values: Mapping[Path, Any]) -> FillValues:
    return [(path, json_values.encode(value, "fill_value")) for path, value in fill_values.items()]


def updated_fill_values(old: FillValues, new: FillValues) -> FillValues:
    """The new ones come last, since two paths can lead to one column: see `with_paths_in`."""
    newer = dict(new)
    return [*((path, value) for path, value in old if path not in newer), *newer.items()]


class PartEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: PartName
    rows: Count
    #: The checksum of its record.
    checksum: str
    #: The length of its longest node, which tells if joining could overflow an index.
    extent: Count


class RowSet(msgspec.Struct, frozen=True, omit_defaults=True):
    """Some base rows: rows of the dataset's `parts`, counted as if none had been deleted."""

    count: Count
    #: How many rows to pass over, how many to take, how many to pass over, and so on.
    steps: tuple[Count, ...] = ()
    #: Holds the steps if they are many.
    part: PartEntry | None = None


class Patch(msgspec.Struct, frozen=True, omit_defaults=True):
    """New values for some base rows, in their order."""

    rows: RowSet
    values: PartEntry
    #: If it is not empty, each row is a grid of this shape, and `rows` counts cells in C order. The
    #: values are then the first cells of the part, whose rows are such grids or have one cell each.
    grid: tuple[Annotated[int, msgspec.Meta(ge=1, le=MAX_LENGTH)], ...] = ()

    @property
    def cells_per_row(self) -> int:
        return math.prod(self.grid)

    @property
    def filled_rows(self) -> int:
        """How many of the dataset's rows its values would take up."""
        return -(-self.rows.count // self.cells_per_row)


class Edits(msgspec.Struct, frozen=True, omit_defaults=True):
    """What has been done to the base rows since they were last compacted."""

    deletions: tuple[RowSet, ...] = ()
    #: Of several for one row, the last counts.
    patches: tuple[Patch, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.deletions or self.patches)

    @property
    def deleted(self) -> int:
        return sum(one.count for one in self.deletions)

    @property
    def grid(self) -> tuple[int, ...]:
        """That of its patches of cells, if it has any."""
        return max((patch.grid for patch in self.patches), default=())

    @property
    def row_sets(self) -> list[RowSet]:
        return [*self.deletions, *(patch.rows for patch in self.patches)]

    @property
    def parts(self) -> list[PartEntry]:
        return [*(one.values for one in self.patches), *(s.part for s in self.row_sets if s.part)]


NO_EDITS = Edits()


def parts_digest(parts: Sequence[PartEntry]) -> str:
    """Tells which base rows some edits count, when the commits before them are lost."""
    return hashlib.sha256(" ".join(part.name for part in parts).encode()).hexdigest()[:16]


class PartMapping(msgspec.Struct, frozen=True, omit_defaults=True):
    """The mapping that some parts have to the dataset's form."""

    parts: tuple[PartName, ...]
    #: As `_nodes.mapping.to_pairs` gives it.
    members: tuple[tuple[tuple[Count, ...], Annotated[int, msgspec.Meta(ge=0, le=127)]], ...]


def merged_mappings(mappings: Iterable[PartMapping]) -> tuple[PartMapping, ...]:
    """With one entry for all the parts that have the same mapping."""
    groups: dict[PartMapping, list[str]] = {}
    for one in mappings:
        groups.setdefault(replace(one, parts=()), []).extend(one.parts)
    return tuple(replace(one, parts=tuple(names)) for one, names in groups.items() if names)


class Contents(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """What a dataset holds. Creation, overwrite, restore, repair and purge commit all of it."""

    form: EncodedForm
    length: Count
    #: It was written as an `ak.Record`, and has one row.
    record: bool = False
    #: The form has stated all logical types from the start. Format 1.1 kept some only in the attrs.
    typed: bool = False
    attrs: EncodedAttrs
    fill_values: FillValues
    parts: tuple[PartEntry, ...]
    #: A part that is not listed here has the mapping that format 1.0 infers.
    mappings: tuple[PartMapping, ...] = ()
    edits: Edits = NO_EDITS
    settings: StoredSettings = NO_SETTINGS

    @property
    def node(self) -> Node:
        return self.form.node

    @cached_property
    def value_parts(self) -> tuple[PartEntry, ...]:
        """The parts that hold rows: its own, and then those of its patches."""
        return (*self.parts, *(patch.values for patch in self.edits.patches))

    @cached_property
    def cell_patches(self) -> dict[str, Patch]:
        """Its patches of cells, by the names of their values."""
        return {patch.values.name: patch for patch in self.edits.patches if patch.grid}

    def part_names(self) -> set[str]:
        """Of all the parts that it needs."""
        return {part.name for part in (*self.parts, *self.edits.parts)}

    def contents(self) -> "Contents":
        """Without what a manifest adds."""
        return Contents(**{name: getattr(self, name) for name in Contents.__struct_fields__})

    @cached_property
    def _mappings(self) -> dict[str, FormMapping]:
        with checking_json():
            decoded = [(one.parts, from_pairs(one.members)) for one in self.mappings]
        return {name: mapping for names, mapping in decoded for name in names}

    def decoded_fill_values(self) -> dict[Path, Any]:
        found = {path: json_values.decode(value) for path, value in self.fill_values}
        return ndarrays.with_paths_in(self.node, found)

    def stored_mapping(self, part: str) -> FormMapping | None:
        return self._mappings.get(part)

    def check(self) -> None:
        """Raise `Malformed` unless it makes sense."""
        self.attrs.decoded(), self.decoded_fill_values()
        names, edits = self.part_names(), self.edits
        if any(one.values.rows not in (one.rows.count, one.filled_rows) for one in edits.patches):
            raise Malformed("a patch does not have a value for each of its rows")
        grid = edits.grid
        if not has_grid(self.node, grid) or any(p.grid not in ((), grid) for p in edits.patches):
            raise Malformed("a patch has cells that its rows do not have")
        if self.length != sum(part.rows for part in self.parts) - edits.deleted:
            raise Malformed("its length is not that of its parts")
        if self.length + edits.deleted > MAX_LENGTH:
            raise Malformed(f"it has more than {MAX_LENGTH:,} rows")
        if len(names) < len(self.parts) + len(edits.parts):
            raise Malformed("it lists a part twice")
        if not names.issuperset(self._mappings):
            raise Malformed("it has a mapping for a part that it does not list")
        is_record = self.node.kind in (Kind.RECORD, Kind.TUPLE) and not self.node.is_wrapper
        if self.record and (self.length != 1 or not is_record):
            raise Malformed("it claims to be one record, and is not")


class Replacement(msgspec.Struct, frozen=True):
    """Parts that take the place of a run of others, with the same rows once edits apply."""

    old: Annotated[tuple[PartName, ...], msgspec.Meta(min_length=1)]
    new: tuple[PartEntry, ...]


class Repair(msgspec.Struct, frozen=True):
    """What marks a commit as a repair."""

    #: Parts in the store for which it found no place. `vacuum` spares them.
    unplaced: tuple[PartName, ...]


class KeptVersion(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tagged version, which a purge describes because that version's record becomes a stub."""

    token: Token
    action: str
    time: Time
    contents: Contents
    #: Its rows are the first rows of the purge's own `contents`.
    leads: bool = False


class Purge(msgspec.Struct, frozen=True):
    """What marks a commit as a purge."""

    kept: tuple[KeptVersion, ...]


class Commit(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="commit", tag_field="kind"
):
    """One change. What it does not mention stays as it was."""

    action: str
    token: Token | None = None
    parent: Token | None = None
    #: Names a write that may be tried more than once, and must take effect only once.
    write_id: str | None = None
    contents: Contents | None = None
    repair: Repair | None = None
    purge: Purge | None = None
    #: Makes the record a stub: the number of the purge that removed what the record said.
    purged_by: Count | None = None
    form: EncodedForm | None = None
    attrs: EncodedAttrs | None = None
    fill_values: FillValues | None = None
    settings: StoredSettings | None = None
    replace: tuple[Replacement, ...] = ()
    append: tuple[PartEntry, ...] = ()
    #: With a new `form`, those of all parts; otherwise those of the parts that it brings in.
    mappings: tuple[PartMapping, ...] = ()
    #: All that the dataset has from now on. A delete or an update puts its own last.
    edits: Edits | None = None
    #: How many patches an update has of its own.
    own: Annotated[int, msgspec.Meta(ge=1)] = 1
    #: With `edits`, the `parts_digest` of the dataset's parts after this commit.
    edited: str = ""
    tags: Tags | None = None
    horizon: Time = ""
    #: The first version whose parts a vacuum keeps; by default the vacuum's own.
    keep: Count | None = None
    time: Time = ""
    #: That of the state before this commit.
    revised: Revised = {}

    def added(self) -> list[PartEntry]:
        """The parts that it brings in, and those of earlier edits that it lists again."""
        whole = (*self.contents.parts, *self.contents.edits.parts) if self.contents else ()
        replacing = [part for one in self.replace for part in one.new]
        return [*whole, *replacing, *self.append, *(self.edits or NO_EDITS).parts]

    def new_names(self, before: Contents | None) -> list[str]:
        """Those of the parts that it lists for the first time."""
        earlier = {part.name for part in before.edits.parts} if before and self.edits else ()
        added = () if self.action == RESTORE or self.purge else self.added()
        return [part.name for part in added if part.name not in earlier]

    @property
    def starts_anew(self) -> bool:
        """Whether it creates, overwrites or repairs, and so ends the versions before it."""
        return self.contents is not None and self.action != RESTORE and not self.purge

    @property
    def is_checkpoint(self) -> bool:
        """Whether it is a repair or a purge, after which no earlier record is needed."""
        return self.repair is not None or self.purge is not None

    @property
    def edits_rows(self) -> bool:
        """Whether it deletes or updates rows. A delete or an update that matched none does not."""
        return self.action in (DELETE, UPDATE) and self.edits is not None

    @property
    def keeps_contents(self) -> bool:
        """Whether its version holds just what the one before does, as after a tag or a vacuum."""
        replaced = self.contents, self.form, self.attrs, self.fill_values, self.edits
        if any(one is not None for one in (*replaced, self.settings)):
            return False
        return not (self.replace or self.append)

    @property
    def revises(self) -> set[str]:
        """Which of `ASPECTS` it changes. A compaction changes none, as it keeps every value."""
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
        """Whether it applies after the commit with this token.

        One that does not is passed over: its writer had opened a dataset that was since removed.
        """
        return self.repair is not None or self.parent == token


class Manifest(Contents, frozen=True, kw_only=True, tag="manifest", tag_field="kind"):
    """The state after some commit."""

    zarr_format: Literal[2, 3]
    #: The number of the last commit record seen, applied or not.
    commit: Count
    #: The token of the last commit applied, and of the last that changed the rows.
    token: Token
    rows_token: Token
    #: Parts older than this may have been vacuumed, and cannot be committed.
    horizon: Time
    #: The time of the youngest part that was in the dataset and no longer is.
    retired: Time
    #: The number of the last repair or purge, if that is known. Earlier records may be missing.
    repaired: Count = 0
    tags: Tags = {}
    revised: Revised = {}

    @property
    def head(self) -> int:
        """The number of the last commit applied."""
        return token_number(self.token)


def _replaced(
    parts: tuple[PartEntry, ...], changes: Sequence[Replacement], *, folds_edits: bool
) -> tuple[PartEntry, ...]:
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


def apply(state: Manifest | None, commit: Commit) -> Manifest:
    """The state after a commit that has its token. `Malformed` if it cannot apply."""
    assert commit.token is not None
    number = token_number(commit.token)
    horizon = max(state.horizon if state else "", commit.horizon)
    tags = (state.tags if state else {}) if commit.tags is None else commit.tags
    revised = (state and state.revised) or dict.fromkeys(ASPECTS, state.head if state else number)
    revised = revised | dict.fromkeys(commit.revises, number)
    if commit.contents is not None:
        gone = state.part_names() if state else set()
        return Manifest(
            **asdict(commit.contents),
            zarr_format=3,
            commit=number,
            token=commit.token,
            rows_token=commit.token,
            horizon=horizon,
            retired=max([state.retired if state else "", *map(part_time, gone)]),
            repaired=number if commit.is_checkpoint else state.repaired if state else 0,
            tags=tags,
            revised=revised,
        )
    if commit.purged_by is not None:
        raise Malformed(f"it was purged, and the record of that, {commit.purged_by}, is lost")
    if state is None or commit.is_checkpoint:
        raise Malformed("it changes a dataset that was never created")
    gone = {name for change in commit.replace for name in change.old}
    parts, edits = state.parts, state.edits
    added = sum(part.rows for part in commit.append)
    length = state.length + added
    if commit.replace:
        parts = _replaced(parts, commit.replace, folds_edits=commit.edits == NO_EDITS)
    if commit.edits is not None:
        edits = commit.edits or NO_EDITS
        gone |= {part.name for part in set(state.edits.parts) - set(edits.parts)}
        length = sum(part.rows for part in parts) + added - edits.deleted
    changes = {key: getattr(commit, key) for key in ("form", "attrs", "fill_values", "settings")}
    return replace(
        state,
        **{key: value for key, value in changes.items() if value is not None},
        length=length,
        parts=parts + commit.append,
        mappings=_mappings_after(state, commit, gone),
        edits=edits,
        commit=number,
        token=commit.token,
        rows_token=commit.token if added or commit.edits_rows else state.rows_token,
        horizon=horizon,
        retired=max([state.retired, *map(part_time, gone)]),
        tags=tags,
        revised=revised,
    )


def _mappings_after(state: Manifest, commit: Commit, gone: set[str]) -> tuple[PartMapping, ...]:
    if commit.form is not None:
        return commit.mappings
    kept = (
        replace(one, parts=tuple(name for name in one.parts if name not in gone))
        for one in state.mappings
    )
    return merged_mappings([*kept, *commit.mappings])
