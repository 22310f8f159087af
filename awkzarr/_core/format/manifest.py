"""A dataset's state: its form, attrs, parts, edits and settings, as the root group stores them.

The *base rows* are the rows of the dataset's `parts`, counted as if none had been deleted. A delete
or an update does not change any part: it adds an *edit*, which names base rows.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec.structs import replace

from awkzarr._core.errors import Malformed, checking_json
from awkzarr._core.format import json_values, range_pages
from awkzarr._core.format.documents import PartName, Time, Token, token_number
from awkzarr._core.format.json_values import EncodedAttrs, EncodedForm
from awkzarr._core.layout import ndarrays
from awkzarr._core.layout.columns import Fields, as_wanted, at
from awkzarr._core.layout.field_patches import can_gain_items
from awkzarr._core.layout.grids import has_grid
from awkzarr._core.layout.node import MAX_DEPTH, MAX_LENGTH, FormMapping, Kind, Node, Path, Wanted
from awkzarr._core.layout.union_mapping import from_pairs
from awkzarr._core.threads import cached_property

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_LENGTH)]
_Size = Annotated[int, msgspec.Meta(ge=1, le=MAX_LENGTH)]
ColumnPath = Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=MAX_DEPTH)]
#: The path of each column that has a fill value, with that value as JSON.
FillValues = list[tuple[tuple[str, ...], Any]]
#: The version that each tag names.
Tags = dict[Annotated[str, msgspec.Meta(min_length=1, max_length=200)], Count]
#: For each of `commit.ASPECTS`, a version after which no commit has changed that aspect. After a
#: gap in the log, this tells a repair what the lost commits can have done.
Revised = dict[str, Count]


class PartEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How a manifest or a commit refers to one part."""

    name: PartName
    rows: Count
    #: The checksum of the part document.
    checksum: str
    #: The length of the part's longest node, which tells if joining parts could overflow an index.
    extent: Count


class RowSet(msgspec.Struct, frozen=True, omit_defaults=True):
    """A sorted set of base rows."""

    count: Count
    #: Numbers of rows to skip and to take, in turn: (2, 3, 1, 1) means the rows 2, 3, 4 and 6.
    steps: tuple[Count, ...] = ()
    #: A part that holds the steps instead, if they are many.
    part: PartEntry | None = None

    @property
    def step_count(self) -> int:
        return self.part.rows if self.part else len(self.steps)


class Patch(msgspec.Struct, frozen=True, omit_defaults=True):
    """New values for some base rows, in the order of those rows."""

    rows: RowSet
    values: PartEntry
    #: For a patch of single cells, the shape of the grid of cells in each row; otherwise empty.
    #: `rows` then counts cells, in C order. The part `values` has one cell in each row.
    grid: tuple[_Size, ...] = ()
    #: For a patch of some fields, their paths; otherwise empty. The rest of each row stays.
    fields: tuple[ColumnPath, ...] = ()
    #: Whether the one column of `fields` has lists whose items are added to the rows' lists.
    adds_items: bool = False
    #: A part with a number for each new item: how many of its list's earlier items come after it.
    #: None if all the new items go at the end.
    behind: PartEntry | None = None

    @property
    def wanted(self) -> Wanted:
        """The columns that the patch replaces, as nested dicts. None if it replaces them all."""
        return as_wanted(self.fields or [()])

    def changes_any(self, columns: Iterable[Path]) -> bool:
        """Whether the patch replaces the values of any of some columns that have no fields."""
        fields = self.fields or [()]
        return any(path[: len(field)] == field for path in columns for field in fields)

    @property
    def cells_per_row(self) -> int:
        return math.prod(self.grid)

    @property
    def filled_rows(self) -> int:
        """How many of the dataset's rows the patch's values would fill."""
        return -(-self.rows.count // self.cells_per_row)


class Edits(msgspec.Struct, frozen=True, omit_defaults=True):
    """The deletions and updates of base rows since the dataset was last compacted."""

    deletions: tuple[RowSet, ...] = ()
    #: They apply in this order, so a later patch replaces what an earlier one gave a row.
    patches: tuple[Patch, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.deletions or self.patches)

    @property
    def deleted(self) -> int:
        """How many base rows are deleted."""
        return sum(one.count for one in self.deletions)

    @property
    def grid(self) -> tuple[int, ...]:
        """The grid that all the patches of cells share, or () if there is no such patch."""
        return max((patch.grid for patch in self.patches), default=())

    @property
    def row_sets(self) -> list[RowSet]:
        return [*self.deletions, *(patch.rows for patch in self.patches)]

    @property
    def position_parts(self) -> list[PartEntry]:
        """The parts that hold no values: only the numbers of rows, or the places of items."""
        found = *(one.part for one in self.row_sets), *(one.behind for one in self.patches)
        return [part for part in found if part]

    @property
    def parts(self) -> list[PartEntry]:
        return [*(one.values for one in self.patches), *self.position_parts]

    def fits_lists_of(self, node: Node) -> bool:
        """Whether a form has a list of variable length for each patch that adds items."""
        paths = {one.fields for one in self.patches if one.adds_items}
        return all(len(one) == 1 and can_gain_items(node, one[0]) for one in paths)


NO_EDITS = Edits()


class IndexRun(msgspec.Struct, frozen=True, omit_defaults=True):
    """The hashes of the keys that some base rows had when the run was made."""

    rows: RowSet
    #: A part as `keys/buckets.py` describes it. Its entries number the rows from 0, in order.
    entries: PartEntry
    #: The numbers of the rows that a compaction has removed. The other numbers stand for `rows`.
    gone: RowSet | None = None

    @property
    def length(self) -> int:
        """How many rows the run was made for."""
        return self.rows.count + (self.gone.count if self.gone else 0)

    @property
    def row_sets(self) -> list[RowSet]:
        return [self.rows, self.gone] if self.gone else [self.rows]


class KeyIndex(msgspec.Struct, frozen=True, omit_defaults=True):
    """Finds base rows by their key. Each row is unindexed, or has its present key in some run."""

    #: The columns of the key.
    on: Annotated[tuple[ColumnPath, ...], msgspec.Meta(min_length=1)]
    #: The base rows from this number on are unindexed, and so are those in `pending`.
    length: Count = 0
    runs: tuple[IndexRun, ...] = ()
    pending: tuple[RowSet, ...] = ()

    @property
    def parts(self) -> list[PartEntry]:
        row_sets = [*self.pending, *(one for run in self.runs for one in run.row_sets)]
        return [*(run.entries for run in self.runs), *(one.part for one in row_sets if one.part)]


def parts_of(indexes: Iterable[KeyIndex] | None) -> list[PartEntry]:
    return [part for index in indexes or () for part in index.parts]


class PartMapping(msgspec.Struct, frozen=True, omit_defaults=True):
    """For some parts, which member of each of the dataset's unions takes their values."""

    parts: tuple[PartName, ...]
    #: A `FormMapping`, as `layout.mapping.to_pairs` encodes it.
    members: tuple[tuple[tuple[Count, ...], Annotated[int, msgspec.Meta(ge=0, le=127)]], ...]


class StoredEncoding(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to store a column's values through zarr-python.

    Each codec is the JSON text of its Zarr v3 metadata, since a document can hold no floats.
    """

    filters: tuple[str, ...] = ()
    #: None leaves the choice of a compressor to the option `compression`.
    compressors: tuple[str, ...] | None = None
    #: The number of items in a chunk.
    chunks: _Size | None = None


class EncodedColumns(StoredEncoding, frozen=True, omit_defaults=True, kw_only=True):
    """The columns that share an encoding. The empty path stands for all values."""

    columns: tuple[Path, ...]


class StoredSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """The options of a write that a dataset remembers, as `to_zarr` takes them."""

    compression: str | None = "auto"
    chunk_bytes: _Size | None = None
    encoding: tuple[EncodedColumns, ...] = ()
    #: Whether small buffers go in bundles, or None if no write has said.
    bundle: bool | None = None

    def encodings(self) -> dict[Path, StoredEncoding]:
        """Return the encodings by path. The longest match wins: "muons.pt" overrides "muons"."""
        return {
            path: StoredEncoding(group.filters, group.compressors, group.chunks)
            for group in self.encoding
            for path in group.columns
        }

    def with_encodings(self, encodings: Mapping[Path, StoredEncoding]) -> Self:
        groups: dict[StoredEncoding, list[Path]] = {}
        for path in sorted(encodings):
            groups.setdefault(encodings[path], []).append(path)
        grouped = (
            EncodedColumns(one.filters, one.compressors, one.chunks, columns=tuple(paths))
            for one, paths in groups.items()
        )
        return replace(self, encoding=tuple(grouped))

    def moved(self, new_path: Callable[[Path], Path | None]) -> Self:
        """Return the settings with each encoding at `new_path(path)`, or gone if that is None."""
        moved = ((new_path(path), one) for path, one in self.encodings().items())
        return self.with_encodings({path: one for path, one in moved if path is not None})

    def within(self, node: Node) -> Self:
        """Return the settings without the encodings of columns that the form `node` lacks."""
        top = Fields([node])
        return self.moved(lambda path: path if top.at(path) else None)

    def inside(self, column: Path) -> Self:
        """Return the settings for a copy of one column, whose values become the copy's rows."""
        found, cut = self.encodings(), len(column)
        around = [((), found[column[:n]]) for n in range(cut) if column[:n] in found]
        below = {path[cut:]: one for path, one in found.items() if path[:cut] == column}
        return self.with_encodings(dict(around) | below)


NO_SETTINGS = StoredSettings()


class Contents(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """All that one version holds. A creation, overwrite, restore, repair or purge commits this."""

    form: EncodedForm
    length: Count
    #: Whether the data was written as an `ak.Record`. The dataset then has one row.
    record: bool = False
    attrs: EncodedAttrs
    fill_values: FillValues
    parts: tuple[PartEntry, ...]
    #: The parts' mappings. A part that is not listed gets `PartDocument.unlisted_mapping`.
    mappings: tuple[PartMapping, ...] = ()
    edits: Edits = NO_EDITS
    settings: StoredSettings = NO_SETTINGS
    indexes: tuple[KeyIndex, ...] = ()

    @property
    def node(self) -> Node:
        return self.form.node

    @property
    def base_length(self) -> int:
        """The number of base rows."""
        return self.length + self.edits.deleted

    @cached_property
    def value_parts(self) -> tuple[PartEntry, ...]:
        """The parts that hold rows: `parts`, and then the values of each patch."""
        return (*self.parts, *(patch.values for patch in self.edits.patches))

    @cached_property
    def cell_patches(self) -> dict[str, Patch]:
        """The patches of single cells, each by the name of the part that holds its values."""
        return {patch.values.name: patch for patch in self.edits.patches if patch.grid}

    @cached_property
    def field_patches(self) -> dict[str, Patch]:
        """The patches of some fields, each by the name of the part that holds its values."""
        return {patch.values.name: patch for patch in self.edits.patches if patch.fields}

    def all_parts(self) -> list[PartEntry]:
        """Return `parts`, and the parts of the edits and of the indexes."""
        return [*self.parts, *self.edits.parts, *parts_of(self.indexes)]

    def part_names(self) -> set[str]:
        """Return the names of all the parts that this version needs."""
        return {part.name for part in self.all_parts()}

    def contents(self) -> "Contents":
        """Return only the fields of `Contents`, without those that a `Manifest` adds."""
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
        """Return the mapping that `mappings` lists for a part, or None if it lists none."""
        return self._mappings.get(part)

    def check(self) -> None:
        """Raise `Malformed` if the fields cannot be decoded, or contradict each other."""
        self.attrs.decoded(), self.decoded_fill_values()
        names, edits = self.part_names(), self.edits
        if any(one.values.rows != one.rows.count for one in edits.patches):
            raise Malformed("a patch does not have a value for each of its rows")
        grid = edits.grid
        if not has_grid(self.node, grid) or any(p.grid not in ((), grid) for p in edits.patches):
            raise Malformed("a patch has cells that its rows do not have")
        if any(patch.grid and patch.fields for patch in edits.patches):
            raise Malformed("a patch has both cells and fields")
        if not edits.fits_lists_of(self.node):
            raise Malformed("a patch adds items to lists that its rows do not have")
        if any(
            one.behind and not (one.adds_items and one.behind.rows == one.rows.count)
            for one in edits.patches
        ):
            raise Malformed("a patch has places for items that it does not add")
        if self.length != sum(part.rows for part in self.parts) - edits.deleted:
            raise Malformed("its length is not that of its parts")
        if self.base_length > MAX_LENGTH:
            raise Malformed(f"it has more than {MAX_LENGTH:,} rows")
        if len(names) < len(self.all_parts()):
            raise Malformed("it lists a part twice")
        for index in self.indexes:
            if index.length > self.base_length or not all(at(self.node, p) for p in index.on):
                raise Malformed("an index has rows or columns that the dataset lacks")
            if any(run.entries.rows.bit_count() != 1 for run in index.runs):
                raise Malformed("the number of an index's buckets is no power of two")
        if not names.issuperset(self._mappings):
            raise Malformed("it has a mapping for a part that it does not list")
        is_record = self.node.kind in (Kind.RECORD, Kind.TUPLE) and not self.node.is_wrapper
        if self.record and (self.length != 1 or not is_record):
            raise Malformed("it claims to be one record, and is not")


class Manifest(Contents, frozen=True, kw_only=True, tag="manifest", tag_field="kind"):
    """A dataset's state after some commit: its contents, and what the next commit must know."""

    zarr_format: Literal[2, 3]
    #: The number of the last commit that was read, whether it was applied or passed over.
    commit: Count
    #: The token of the last commit that was applied.
    token: Token
    #: The token of the last commit that changed the rows.
    rows_token: Token
    #: A vacuum may have deleted any uncommitted part older than this, so none may be committed.
    horizon: Time
    #: The time in the name of the youngest part that has left the dataset.
    retired: Time
    #: The number of the last repair or purge, or 0 if none is known. Earlier commits may be
    #: missing.
    repaired: Count = 0
    tags: Tags = {}
    revised: Revised = {}
    #: A cache of the ranges of some columns of each part. No commit has them, as commits outlive
    #: the parts whose values a vacuum erases.
    ranges: range_pages.Pages = {}

    @cached_property
    def part_ranges(self) -> dict[str, str]:
        """The text from `statistics/part_ranges.py` for each part that has one, by its checksum."""
        return range_pages.unpacked(self.ranges.values())

    def _with_rows(self) -> list[PartEntry]:
        """Return the parts that a filter can rule out, which are those with whole rows."""
        whole = (one.values for one in self.edits.patches if not (one.grid or one.fields))
        return [*self.parts, *whole]

    def with_ranges(self, more: Mapping[str, str]) -> Self:
        """Return the state with ranges for more parts, and none for parts that it does not have."""
        parts = [part.checksum for part in self._with_rows()]
        return replace(self, ranges=range_pages.updated(self.ranges, parts, more))

    def lacking_ranges(self) -> list[PartEntry]:
        """Return the parts that have no ranges, in a state that `with_ranges` has made."""
        parts = self._with_rows()
        lacking = range_pages.lacking(self.ranges, [part.checksum for part in parts])
        return [part for part in parts if part.checksum in lacking] if lacking else []

    @property
    def head(self) -> int:
        """The number of the last commit that was applied, which is the version's number."""
        return token_number(self.token)


def merged_mappings(mappings: Iterable[PartMapping]) -> tuple[PartMapping, ...]:
    """Return the same mappings, with one entry for all the parts whose mappings are equal."""
    groups: dict[PartMapping, list[str]] = {}
    for one in mappings:
        groups.setdefault(replace(one, parts=()), []).extend(one.parts)
    return tuple(replace(one, parts=tuple(names)) for one, names in groups.items() if names)


def encode_fill_values(fill_values: Mapping[Path, Any]) -> FillValues:
    return [(path, json_values.encode(value, "fill_value")) for path, value in fill_values.items()]


def updated_fill_values(old: FillValues, new: FillValues) -> FillValues:
    """Return the old fill values, updated by the new ones.

    The new ones come last and so win, even if an old one names the same column by another path.
    """
    newer = dict(new)
    return [*((path, value) for path, value in old if path not in newer), *newer.items()]
