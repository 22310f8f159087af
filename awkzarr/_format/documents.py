"""The `awkzarr` attribute of a Zarr group: its version, its checksum and its envelope."""

import hashlib
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from awkzarr._errors import (
    CorruptDataError,
    FormatVersionError,
    column_name,
    printable,
    quoted,
)
from awkzarr._format import values
from awkzarr._nodes import forms
from awkzarr._nodes.base import Node, Path

ATTRIBUTE = "awkzarr"
VERSION = [1, 0]
#: The features that a document may require of its reader.
FEATURES: frozenset[str] = frozenset()
CONVENTION = {
    "uuid": "6f1d3c0e-8b57-4a9d-9c42-a7e5b0d2f183",
    "name": ATTRIBUTE,
    "description": "Ragged and nested data, as Awkward Array buffers in Zarr arrays",
}
MAX_BYTES = 128 << 20
#: What parsing raises when the data is not as it should be.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    msgspec.MsgspecError,
    struct.error,
)

Document = TypeVar("Document", bound=msgspec.Struct)


class _NewerOrDamaged(FormatVersionError, CorruptDataError):
    """A newer format may compute its checksum differently, so the two cannot be told apart."""


def damaged(
    store: str, key: str, problem: str, kind: type[CorruptDataError] = CorruptDataError
) -> CorruptDataError:
    error = kind(
        f"{store}: {printable(key)} is damaged: {printable(problem)}. Restore it from a copy; "
        "`awkzarr verify` lists all the damage."
    )
    error.key, error.problem = key, printable(problem)
    return error


@contextmanager
def parsing(store: str, key: str) -> Iterator[None]:
    """Report whatever is wrong with an object's contents as damage to it."""
    try:
        yield
    except MALFORMED as error:
        problem = f"it lacks or misuses {error}" if isinstance(error, KeyError) else str(error)
        raise damaged(store, key, problem[:300]) from error


def load_json(raw: bytes) -> dict[str, Any]:
    if len(raw) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        data = msgspec.json.decode(raw)
    except msgspec.DecodeError:
        # zarr-python writes other people's attributes with bare NaNs.
        data = json.loads(raw)
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()[:16]


def seal(document: msgspec.Struct) -> dict[str, Any]:
    """The attribute for a document."""
    body = {"version": VERSION, **msgspec.to_builtins(document)}
    return body | {"checksum": checksum(body)}


def unseal(attribute: Any, kind: type[Document], store: str, key: str) -> Document:
    """The document in an attribute, if this version can read it and it is whole."""
    with parsing(store, key):
        body = dict(attribute)
        whole = body.pop("checksum", None) == checksum(body)
        major, minor = msgspec.convert(body["version"], tuple[int, int])
        unknown = set(msgspec.convert(body.get("requires", []), list[str])) - FEATURES
        if major > VERSION[0] or unknown:
            need = ", ".join(map(quoted, sorted(unknown))) or f"format {major}.{minor}"
            error = (FormatVersionError if whole else _NewerOrDamaged)(
                f"{store}: {key} needs {need}, and this awkzarr reads only format {VERSION[0]}. "
                f"Upgrade awkzarr{'' if whole else '; if that does not help, the file is damaged'}."
            )
            error.__dict__.update(key=key, problem="its checksum does not match")
            raise error
        if not whole or major < 1:
            raise ValueError("its checksum does not match")
        if body["kind"] != kind.__struct_config__.tag:
            raise ValueError(f"it holds a {body['kind']}, not a {kind.__struct_config__.tag}")
        return msgspec.convert(body, kind)


def attributes(attribute: dict[str, Any], others: dict[str, Any] | None = None) -> dict[str, Any]:
    """A group's attributes with ours among them."""
    others = others or {}
    declared = others.get("zarr_conventions")
    conventions = [one for one in declared if one != CONVENTION] if type(declared) is list else []
    return others | {"zarr_conventions": [*conventions, CONVENTION], ATTRIBUTE: attribute}


def encode_form(node: Node) -> dict[str, Any]:
    def parameters(given: dict[str, Any], path: Path) -> Any:
        return values.encode(given, f"{column_name(path)}: parameters")

    form = forms.to_dict(node, parameters)
    try:
        msgspec.json.encode(form)
    except UnicodeError as error:
        raise ValueError(f"the field name {quoted(error.args[1])} is not valid Unicode") from None
    return form


def decode_form(form: dict[str, Any]) -> Node:
    return forms.from_dict(form, values.decode)
