"""A dataset's state, the commits that change it, and the names of its parts."""

import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from awkzarr._format import values
from awkzarr._format.documents import decode_form
from awkzarr._nodes.base import MAX_LENGTH, Node, Path

_TIME = r"[0-9]{8}T[0-9]{12}Z"
PART_NAME = re.compile(rf"{_TIME}-[0-9a-f]{{12}}")

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_LENGTH)]
Time = Annotated[str, msgspec.Meta(pattern=rf"^({_TIME})?\Z")]
PartName = Annotated[str, msgspec.Meta(pattern=rf"^{PART_NAME.pattern}\Z")]
Token = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,15}-[0-9a-f]{16}\Z")]
FillValues = list[tuple[tuple[str, ...], Any]]


def time_text(time: datetime) -> str:
    """A UTC time, spelled so that text order is time order."""
    return f"{time.year:04}{time:%m%dT%H%M%S%f}Z"


def new_part_name() -> str:
    return f"{time_text(datetime.now(UTC))}-{secrets.token_hex(6)}"


def part_time(name: str) -> str:
    return name.partition("-")[0]


def new_token(number: int) -> str:
    return f"{number}-{secrets.token_hex(8)}"


def encode_fill_values(fill_values: Mapping[Path, Any]) -> FillValues:
    return [(path, values.encode(value, "fill_value")) for path, value in fill_values.items()]


class PartEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: PartName
    rows: Count
    #: The checksum of its record.
    checksum: str
    #: The length of its longest node, which tells if joining could overflow an index.
    extent: Count


class Contents(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """What a dataset holds. Creation and overwrite commit all of it."""

    form: dict[str, Any]
    length: Count
    #: It was written as an `ak.Record`, and has one row.
    record: bool = False
    attrs: Any
    fill_values: FillValues
    parts: tuple[PartEntry, ...]

    @cached_property
    def node(self) -> Node:
        return decode_form(self.form)

    def decoded_attrs(self) -> dict[str, Any]:
        return values.decode_attrs(self.attrs)

    def decoded_fill_values(self) -> dict[Path, Any]:
        return {path: values.decode(value) for path, value in self.fill_values}

    def check(self) -> None:
        """Raise one of `documents.MALFORMED` unless it makes sense."""
        self.decoded_attrs(), self.decoded_fill_values()
        if self.length != sum(part.rows for part in self.parts):
            raise ValueError("its length is not that of its parts")
        if len({part.name for part in self.parts}) < len(self.parts):
            raise ValueError("it lists a part twice")
        node = self.node
        if self.record and (self.length != 1 or node.describe()["class"] != "RecordArray"):
            raise ValueError("it claims to be one record, and is not")


class Replacement(msgspec.Struct, frozen=True):
    """Parts that take the place of a run of others, with the same rows."""

    old: tuple[PartName, ...]
    new: tuple[PartEntry, ...]


class Commit(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="commit", tag_field="kind"
):
    """One change. What it does not mention stays as it was."""

    action: str
    token: Token | None = None
    parent: Token | None = None
    contents: Contents | None = None
    form: dict[str, Any] | None = None
    attrs: Any = None
    fill_values: FillValues | None = None
    replace: tuple[Replacement, ...] = ()
    append: tuple[PartEntry, ...] = ()
    horizon: Time = ""

    def added(self) -> list[str]:
        """The names of the parts that it brings in."""
        replacing = [part for one in self.replace for part in one.new]
        whole = self.contents.parts if self.contents else ()
        return [part.name for part in (*whole, *replacing, *self.append)]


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

    @property
    def head(self) -> int:
        """The number of the last commit applied."""
        return int(self.token.partition("-")[0])


def _replaced(
    parts: tuple[PartEntry, ...], changes: Sequence[Replacement]
) -> tuple[PartEntry, ...]:
    places = {part.name: i for i, part in enumerate(parts)}
    result: list[PartEntry] = []
    done = 0
    for change in changes:
        start = places[change.old[0]]
        old = parts[start : start + len(change.old)]
        if start < done or tuple(part.name for part in old) != change.old:
            raise ValueError("it replaces parts that are not in a run")
        if sum(part.rows for part in old) != sum(part.rows for part in change.new):
            raise ValueError("it replaces parts by others of another length")
        result += [*parts[done:start], *change.new]
        done = start + len(old)
    return (*result, *parts[done:])


def apply(state: Manifest | None, commit: Commit, number: int) -> Manifest:
    """The state after a commit. One of `documents.MALFORMED` if it cannot apply."""
    token = commit.token
    if token is None or not token.startswith(f"{number}-"):
        raise ValueError("it is the record of another commit")
    if commit.contents is not None:
        gone = [part.name for part in state.parts] if state else []
        after = Manifest(
            **msgspec.structs.asdict(commit.contents),
            zarr_format=3,
            commit=number,
            token=token,
            rows_token=token,
            horizon=state.horizon if state else "",
            retired=max([state.retired if state else "", *map(part_time, gone)]),
        )
        after.__dict__["node"] = commit.contents.node
        return after
    if state is None:
        raise ValueError("it changes a dataset that was never created")
    parts = _replaced(state.parts, commit.replace) if commit.replace else state.parts
    gone = [name for change in commit.replace for name in change.old]
    added = sum(part.rows for part in commit.append)
    changes = {key: getattr(commit, key) for key in ("form", "attrs", "fill_values")}
    after = replace(
        state,
        **{key: value for key, value in changes.items() if value is not None},
        length=state.length + added,
        parts=parts + commit.append,
        commit=number,
        token=token,
        rows_token=token if added else state.rows_token,
        horizon=max(state.horizon, commit.horizon),
        retired=max([state.retired, *map(part_time, gone)]),
    )
    if after.length > MAX_LENGTH:
        raise ValueError(f"a dataset can have at most {MAX_LENGTH:,} rows")
    if commit.form is None:
        after.__dict__["node"] = state.node
    return after
