"""What all documents share: their version and checksum, and the names and times that they hold.

A document is the `awkzarr` attribute of a Zarr group: a manifest, a commit or a part document.
"""

import json
import re
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec

from awkzarr._core.errors import CorruptDataError, FormatVersionError, Malformed, printable, quoted
from awkzarr._core.format.json_values import digest_of, from_json, to_json

ATTRIBUTE = "awkzarr"
VERSION = [2, 0]
#: The features that a document may list in `requires`. A document that lists any other is refused.
FEATURES = frozenset({"mapping", "categories", "repair", "edits", "tags", "bundles"})
#: Declares the attribute in a group's `zarr_conventions`.
CONVENTION = {
    "uuid": "6f1d3c0e-8b57-4a9d-9c42-a7e5b0d2f183",
    "name": ATTRIBUTE,
    "description": "Ragged and nested data, as Awkward Array buffers in Zarr arrays",
}
#: The most that one document may take.
MAX_BYTES = 128 << 20
_VERIFY_REMEDY = "Restore it from a copy; `awkzarr verify` lists all the damage."
_REPAIR_REMEDY = "Restore it from a copy, or run `awkzarr repair` to see what can be kept."
_INDEX_REMEDY = "It belongs to an index and holds no rows. `awkzarr repair` makes the index anew."

_TIME = r"[0-9]{8}T[0-9]{12}Z"
_BY_PURGE, _OF_INDEX = "-purge", "-index"
#: The ending of the names of the parts that release 1.1 bundled.
BUNDLED = "-bundled"
PART_NAME = re.compile(rf"{_TIME}-[0-9a-f]{{12}}({_BY_PURGE})?({_OF_INDEX}|{BUNDLED})?")
#: A text that sorts after every time.
LAST_TIME = "99999999T999999999999Z"

#: A time as `time_text` spells it, or the empty text for none.
Time = Annotated[str, msgspec.Meta(pattern=rf"^({_TIME})?\Z")]
PartName = Annotated[str, msgspec.Meta(pattern=rf"^{PART_NAME.pattern}\Z")]
#: Identifies a commit: its number, a hyphen and 16 random hex digits.
Token = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,15}-[0-9a-f]{16}\Z")]

T = TypeVar("T")
Error = TypeVar("Error", bound=CorruptDataError)
Document = TypeVar("Document", bound=msgspec.Struct)
SealedDocument = TypeVar("SealedDocument", bound="Sealed")


class _NewerOrDamaged(FormatVersionError, CorruptDataError):
    """A document names a newer format, and its checksum does not match.

    It may be damaged, or that format may compute checksums in another way.
    """


def damaged(store: str, key: str, problem: str) -> CorruptDataError:
    """Return the error for a damaged object, which says what the user can do about it."""
    return damaged_as(CorruptDataError, store, key, problem)


def damaged_as(kind: type[Error], store: str, key: str, problem: str) -> Error:
    remedy = _REPAIR_REMEDY if key.startswith("commits/") else _VERIFY_REMEDY
    remedy = _INDEX_REMEDY if is_in_index(key) else remedy
    error = kind(f"{store}: {printable(key)} is damaged: {printable(problem)}. {remedy}")
    error.key, error.problem = key, printable(problem)
    return error


@contextmanager
def parsing(store: str, key: str) -> Iterator[None]:
    """Report a `Malformed` from the block as damage to the object `key`. Other errors pass."""
    try:
        yield
    except Malformed as error:
        raise damaged(store, key, str(error)[:300]) from error


def load_json(raw: bytes) -> dict[str, Any]:
    """Parse a JSON object. Raise `Malformed` for anything else."""
    if len(raw) > MAX_BYTES:
        raise Malformed(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        try:
            data = msgspec.json.decode(raw)
        except msgspec.DecodeError:
            # zarr-python writes other people's attributes with bare NaNs.
            data = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise Malformed(str(error)) from error
    if not isinstance(data, dict):
        raise Malformed("it is not a JSON object")
    return data


def unpacked(packed: bytes, what: str, most: int = MAX_BYTES) -> bytes:
    """Inflate a piece of a document to at most `most` bytes. Errors call the piece `what`."""
    stream = zlib.decompressobj()
    try:
        # To zlib, a limit of 0 means none.
        data = stream.decompress(packed, max(most, 1))
    except zlib.error as error:
        raise Malformed(f"its {what} cannot be decompressed") from error
    if not stream.eof:
        raise Malformed(f"the end of its {what} is missing, or past {most:,} bytes")
    return data


def canonical(data: object) -> bytes:
    """Return the JSON that checksums are computed over: sorted keys, and no white space."""
    return msgspec.json.encode(data, order="sorted")


def sealed(body: dict[str, Any]) -> dict[str, Any]:
    """Return a document's keys with its version and its checksum added."""
    body = {"version": VERSION, **body}
    return body | {"checksum": digest_of(canonical(body))}


def encode(document: msgspec.Struct) -> dict[str, Any]:
    """Return a manifest or a commit as the attribute that stores it."""
    return sealed(msgspec.to_builtins(document, enc_hook=to_json))


class _Envelope(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that documents have in every version of the format."""

    version: tuple[int, int]
    requires: tuple[str, ...] = ()


class Sealed(_Envelope, frozen=True, kw_only=True):
    """The base class for documents that `decode_canonical` parses straight from their text."""

    checksum: str


@cache
def _decoder(kind: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    return msgspec.json.Decoder(kind).decode


def parse_text(text: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Parse JSON text as `kind`. Raise `Malformed` if it breaks that type's annotations."""
    try:
        found: T = _decoder(kind)(text)  # type: ignore[arg-type]
        return found
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Malformed(str(error)) from error


def convert(data: object, kind: type[Document]) -> Document:
    """Convert JSON data to `kind`. Raise `Malformed` if it breaks that type's annotations."""
    try:
        return msgspec.convert(data, kind, dec_hook=from_json)
    except (msgspec.ValidationError, RecursionError, UnicodeError) as error:
        raise Malformed(str(error)) from error


def _checked(attribute: object, tag: object, store: str, key: str) -> dict[str, Any]:
    """Return `attribute`. Raise if it is too new, fails its checksum, or its kind is not `tag`."""
    if not isinstance(attribute, dict):
        raise Malformed(f"it has no valid attribute {quoted(ATTRIBUTE)}")
    body = dict(attribute)
    try:
        whole = body.pop("checksum", None) == digest_of(canonical(body))
    except (RecursionError, UnicodeError):
        whole = False
    envelope = convert(body, _Envelope)
    (major, minor), unknown = envelope.version, set(envelope.requires) - FEATURES
    if major > VERSION[0] or unknown:
        need = ", ".join(map(quoted, sorted(unknown))) or f"format {major}.{minor}"
        raise _too_new(f"{store}: {key} needs {need}", key, whole=whole)
    if not whole or major < 1:
        raise Malformed("its checksum does not match")
    if body.get("kind") != tag:
        raise Malformed(f"it holds a {body.get('kind')}, not a {tag}")
    return attribute


def decode(attribute: object, kind: type[Document], store: str, key: str) -> Document:
    """Return the document in an attribute. Raise if it is damaged, or needs a newer awkzarr."""
    with parsing(store, key):
        return convert(_checked(attribute, kind.__struct_config__.tag, store, key), kind)


def decode_canonical(text: bytes, kind: type[SealedDocument]) -> SealedDocument | None:
    """Parse a document whose text is canonical, intact and of a known version; else return None.

    The checksum of such a text is checked without printing the document again, which is slow for a
    wide part. Pass any other text through `as_canonical`.
    """
    with suppress(Malformed):
        document = parse_text(text, kind)
        body = text.replace(b'"checksum":"%s",' % document.checksum.encode(), b"", 1)
        is_known = 1 <= document.version[0] <= VERSION[0] and FEATURES.issuperset(document.requires)
        if is_known and digest_of(body) == document.checksum:
            return document
    return None


def as_canonical(attribute: object, kind: type[Sealed], store: str, key: str) -> bytes:
    """Return an attribute as canonical JSON. Raise if it is damaged, or needs a newer awkzarr."""
    with parsing(store, key):
        return canonical(_checked(attribute, kind.__struct_config__.tag, store, key))


def _too_new(need: str, key: str, *, whole: bool) -> FormatVersionError:
    message = f"{need}, which this awkzarr does not know. Upgrade awkzarr"
    if whole:
        return FormatVersionError(f"{message}.")
    error = _NewerOrDamaged(f"{message}; if that does not help, the file is damaged.")
    error.key, error.problem = key, "its checksum does not match"
    return error


def attributes(attribute: object, others: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return a group's attributes: awkzarr's `attribute`, its declaration, and the `others`."""
    others = others or {}
    declared = others.get("zarr_conventions")
    conventions = [one for one in declared if one != CONVENTION] if type(declared) is list else []
    return others | {"zarr_conventions": [*conventions, CONVENTION], ATTRIBUTE: attribute}


def now() -> datetime:
    return datetime.now(UTC)


def time_text(time: datetime) -> str:
    """Spell a UTC time so that text order is time order, as in `20270131T235959000001Z`."""
    return f"{time.year:04}{time:%m%dT%H%M%S%f}Z"


def parse_time(text: str) -> datetime | None:
    """Parse the result of `time_text`. Return None if the text is no time of the calendar."""
    try:
        return datetime.strptime(text, "%Y%m%dT%H%M%S%fZ").replace(tzinfo=UTC)
    except ValueError:
        return None


def just_after(time: str) -> str:
    """Return the time text that sorts right after `time`. It need not be in the calendar."""
    digits = f"{int(time[:8] + time[9:-1]) + 1:020}"
    return f"{digits[:8]}T{digits[8:]}Z"


def new_part_name(horizon: str, *, by_purge: bool = False, of_index: bool = False) -> str:
    """Return a unique name for a part, which begins with the time, so that names sort by age.

    A vacuum commits a time, the *horizon*, and from then on no part with an earlier name can be
    committed. That check compares only names, so a wrong clock cannot make a vacuum delete a
    committed part. Nor can a slow clock block writing: a new name is never before `horizon`.
    """
    marks = _BY_PURGE * by_purge + _OF_INDEX * of_index
    return f"{max(time_text(now()), horizon)}-{secrets.token_hex(6)}{marks}"


def is_of_index(name: str) -> bool:
    """Whether the part with this name belongs to a key index, and so holds no rows."""
    return name.endswith(_OF_INDEX)


def is_in_index(key: str) -> bool:
    """Whether the object with this key lies in a part of a key index."""
    folder, _, rest = key.partition("/")
    return folder == "parts" and is_of_index(rest.partition("/")[0])


def is_by_purge(name: str) -> bool:
    """Whether a purge wrote the part with this name. Such a part only repeats other parts' rows."""
    return _BY_PURGE in name


def part_time(name: str) -> str:
    return name.partition("-")[0]


def new_token(number: int) -> str:
    return f"{number}-{secrets.token_hex(8)}"


def token_number(token: str) -> int:
    return int(token.partition("-")[0])
