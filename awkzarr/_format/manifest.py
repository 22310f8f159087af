"""A dataset's state, and the commits that change it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from awkzarr._format import documents, values
from awkzarr._format.encoded import EncodedAttrs, EncodedForm
from awkzarr._format.malformed import Malformed, checking_json
from awkzarr._format.names import PartName, Time, Token, part_time, token_number
from awkzarr._nodes.base import MAX_LENGTH, FormMapping, Kind, Node, Path
from awkzarr._nodes.mapping import from_pairs

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_LENGTH)]
FillValues = list[tuple[tuple[str, ...], Any]]


def encode_fill_values(fill_values: Mapping[Path, Any]) -> FillValues:
    return [(path, values.encode(value, "fill_value")) for path, value in fill_values.items()]


def updated_fill_values(old: FillValues, new: FillValues) -> FillValues:
    return list((dict(old) | dict(new)).items())


class PartEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: PartName
    rows: Count
    #: The checksum of its record.
    checksum: str
    #: The length of its longest node, which tells if joining could overflow an index.
    extent: Count


class PartMapping(msgspec.Struct, frozen=True, omit_defaults=True):
    """The mapping that some parts have to the dataset's form."""

    parts: tuple[PartName, ...]
    #: As `_nodes.mapping.to_pairs` gives it.
    members: tuple[tuple[tuple[Count, ...], Annotated[int, msgspec.Meta(ge=0, le=127)]], ...]
    #: Format 1.0 would infer another, and so misread these parts.
    required: bool = False


def merged_mappings(mappings: Iterable[PartMapping]) -> tuple[PartMapping, ...]:
    """With one entry for all the parts that have the same mapping."""
    groups: dict[PartMapping, list[str]] = {}
    for one in mappings:
        groups.setdefault(replace(one, parts=()), []).extend(one.parts)
    return tuple(replace(one, parts=tuple(names)) for one, names in groups.items() if names)


class Contents(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """What a dataset holds. Creation, overwrite and repair commit all of it."""

    form: EncodedForm
    length: Count
    #: It was written as an `ak.Record`, and has one row.
    record: bool = False
    attrs: EncodedAttrs
    fill_values: FillValues
    parts: tuple[PartEntry, ...]
    #: A part that is not listed here has the mapping that format 1.0 infers.
    mappings: tuple[PartMapping, ...] = ()

    @property
    def node(self) -> Node:
        return self.form.node

    @cached_property
    def _mappings(self) -> dict[str, FormMapping]:
        with checking_json():
            decoded = [(one.parts, from_pairs(one.members)) for one in self.mappings]
        return {name: mapping for names, mapping in decoded for name in names}

    def decoded_fill_values(self) -> dict[Path, Any]:
        return {path: values.decode(value) for path, value in self.fill_values}

    def stored_mapping(self, part: str) -> FormMapping | None:
        return self._mappings.get(part)

    def requires(self) -> set[str]:
        """The features without which a reader would misread it."""
        needed = {
            documents.MAPPING: any(one.required for one in self.mappings),
            documents.CATEGORIES: len(self.parts) > 1 and self.form.has_union_in_categories,
        }
        return {feature for feature, is_needed in needed.items() if is_needed}

    def check(self) -> None:
        """Raise `Malformed` unless it makes sense."""
        self.attrs.decoded(), self.decoded_fill_values()
        names = {part.name for part in self.parts}
        if self.length != sum(part.rows for part in self.parts):
            raise Malformed("its length is not that of its parts")
        if self.length > MAX_LENGTH:
            raise Malformed(f"it has more than {MAX_LENGTH:,} rows")
        if len(names) < len(self.parts):
            raise Malformed("it lists a part twice")
        if not names.issuperset(self._mappings):
            raise Malformed("it has a mapping for a part that it does not list")
        is_record = self.node.kind in (Kind.RECORD, Kind.TUPLE) and not self.node.is_wrapper
        if self.record and (self.length != 1 or not is_record):
            raise Malformed("it claims to be one record, and is not")


class Replacement(msgspec.Struct, frozen=True):
    """Parts that take the place of a run of others, with the same rows."""

    old: Annotated[tuple[PartName, ...], msgspec.Meta(min_length=1)]
    new: tuple[PartEntry, ...]


class Repair(msgspec.Struct, frozen=True):
    """What marks a commit as a repair."""

    #: Parts in the store for which it found no place. `vacuum` spares them.
    unplaced: tuple[PartName, ...]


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
    form: EncodedForm | None = None
    attrs: EncodedAttrs | None = None
    fill_values: FillValues | None = None
    replace: tuple[Replacement, ...] = ()
    append: tuple[PartEntry, ...] = ()
    #: With a new `form`, those of all parts; otherwise those of the parts that it brings in.
    mappings: tuple[PartMapping, ...] = ()
    horizon: Time = ""

    def added(self) -> list[PartEntry]:
        """The parts that it brings in."""
        replacing = [part for one in self.replace for part in one.new]
        return [*(self.contents.parts if self.contents else ()), *replacing, *self.append]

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
    #: The number of the last repair, if that is known. Earlier records may be missing.
    repaired: Count = 0

    @property
    def head(self) -> int:
        """The number of the last commit applied."""
        return token_number(self.token)


def _replaced(
    parts: tuple[PartEntry, ...], changes: Sequence[Replacement]
) -> tuple[PartEntry, ...]:
    places = {part.name: i for i, part in enumerate(parts)}
    result: list[PartEntry] = []
    done = 0
    for change in changes:
        start = places.get(change.old[0], len(parts))
        old = parts[start : start + len(change.old)]
        if start < done or tuple(part.name for part in old) != change.old:
            raise Malformed("it replaces parts that are not in a run")
        if sum(part.rows for part in old) != sum(part.rows for part in change.new):
            raise Malformed("it replaces parts by others of another length")
        result += [*parts[done:start], *change.new]
        done = start + len(old)
    return (*result, *parts[done:])


def apply(state: Manifest | None, commit: Commit) -> Manifest:
    """The state after a commit that has its token. `Malformed` if it cannot apply."""
    assert commit.token is not None
    number = token_number(commit.token)
    horizon = max(state.horizon if state else "", commit.horizon)
    if commit.contents is not None:
        gone = [part.name for part in state.parts] if state else []
        return Manifest(
            **asdict(commit.contents),
            zarr_format=3,
            commit=number,
            token=commit.token,
            rows_token=commit.token,
            horizon=horizon,
            retired=max([state.retired if state else "", *map(part_time, gone)]),
            repaired=number if commit.repair else state.repaired if state else 0,
        )
    if state is None or commit.repair:
        raise Malformed("it changes a dataset that was never created")
    gone = [name for change in commit.replace for name in change.old]
    added = sum(part.rows for part in commit.append)
    changes = {key: getattr(commit, key) for key in ("form", "attrs", "fill_values")}
    return replace(
        state,
        **{key: value for key, value in changes.items() if value is not None},
        length=state.length + added,
        parts=(_replaced(state.parts, commit.replace) if gone else state.parts) + commit.append,
        mappings=_mappings_after(state, commit, set(gone)),
        commit=number,
        token=commit.token,
        rows_token=commit.token if added else state.rows_token,
        horizon=horizon,
        retired=max([state.retired, *map(part_time, gone)]),
    )


def _mappings_after(state: Manifest, commit: Commit, gone: set[str]) -> tuple[PartMapping, ...]:
    if commit.form is not None:
        return commit.mappings
    kept = (
        replace(one, parts=tuple(name for name in one.parts if name not in gone))
        for one in state.mappings
    )
    return merged_mappings([*kept, *commit.mappings])
