"""A dataset's state: its form, attrs, parts and edits, as the root group stores them."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from awkzarr._core.errors import Malformed, checking_json
from awkzarr._core.format import json_values
from awkzarr._core.format.documents import PartName, Time, Token, token_number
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
    attrs: EncodedAttrs
    fill_values: FillValues
    parts: tuple[PartEntry, ...]
    #: For a part that is not listed here, see `PartDocument.unlisted_mapping`.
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
