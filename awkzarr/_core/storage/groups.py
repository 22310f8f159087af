"""Zarr groups, in both of Zarr's formats."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from awkzarr._core.format import documents
from awkzarr._core.malformed import Malformed
from awkzarr._core.storage.store import Store

V3, V2_GROUP, V2_ATTRIBUTES, V2_ARRAY = "zarr.json", ".zgroup", ".zattrs", ".zarray"
V2_CONSOLIDATED = ".zmetadata"
#: The attributes of the group `parts`. They show that it is ours without a listing of it.
PARTS_ATTRIBUTES = {"awkzarr.group": "parts"}


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def attributes_key(folder: str, zarr_format: int) -> str:
    return join(folder, V3 if zarr_format == 3 else V2_ATTRIBUTES)


def attributes_in(raw: bytes, zarr_format: int) -> dict[str, Any]:
    """A node's attributes, from the object at `attributes_key`."""
    data = documents.load_json(raw)
    attributes = data.get("attributes") or {} if zarr_format == 3 else data
    if not isinstance(attributes, dict):
        raise Malformed("its attributes are not a JSON object")
    return attributes


class _Attributes(msgspec.Struct):
    ours: msgspec.Raw = msgspec.field(name=documents.ATTRIBUTE)


class _Group(msgspec.Struct):
    attributes: _Attributes


def our_text(raw: bytes, zarr_format: int) -> bytes:
    """Our attribute in the same object, unparsed. It is empty if that takes a lenient parser."""
    with suppress(Malformed):
        if len(raw) <= documents.MAX_BYTES and zarr_format == 3:
            return bytes(documents.parse_text(raw, _Group).attributes.ours)
    return b""


def group_objects(folder: str, attributes: dict[str, Any], zarr_format: int) -> dict[str, bytes]:
    """The objects of a group, the one with its attributes last."""
    document = attributes
    if zarr_format == 3:
        document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    ours = attributes.keys() <= {documents.ATTRIBUTE, "zarr_conventions"}
    # Other people's attributes may hold NaN, which only the standard encoder keeps.
    data = msgspec.json.encode(document) if ours else json.dumps(document).encode()
    if len(data) > documents.MAX_BYTES:
        raise ValueError(f"the metadata would be larger than {documents.MAX_BYTES >> 20} MiB")
    if zarr_format == 3:
        return {join(folder, V3): data}
    group = {join(folder, V2_GROUP): b'{"zarr_format":2}'}
    return group | {join(folder, V2_ATTRIBUTES): data} if attributes else group


def is_group(raw: bytes | None, zarr_format: int) -> bool:
    """Whether an object is a group's `zarr.json` or `.zgroup`."""
    try:
        data = documents.load_json(raw or b"")
    except Malformed:
        return False
    return data.get("zarr_format") == zarr_format and (
        zarr_format == 2 or data.get("node_type") == "group"
    )


def ensure(
    store: Store, folders: list[str], zarr_format: int, attributes: dict[str, Any] | None = None
) -> None:
    """Make groups where there are none, or where a power cut has left an empty file."""
    objects = [
        one
        for folder in folders
        for one in group_objects(folder, attributes or {}, zarr_format).items()
    ]
    for (key, data), size in zip(objects, store.size_many([k for k, _ in objects]), strict=True):
        if size is None:
            store.put_absent(key, data)
        elif size == 0 and store.needs_syncs:
            store.put(key, data)


class Occupant(msgspec.Struct, frozen=True):
    """The Zarr node at some place."""

    zarr_format: int
    is_group: bool
    attributes: dict[str, Any]


def occupant(store: Store) -> Occupant | None:
    keys = [V3, V2_GROUP, V2_ARRAY, V2_ATTRIBUTES]
    v3, group, array, attributes = store.get_many(keys, documents.MAX_BYTES)
    if v3 is not None:
        with documents.parsing(store.name, V3):
            is_group = documents.load_json(v3).get("node_type") == "group"
            return Occupant(3, is_group, attributes_in(v3, 3))
    if group is None and array is None:
        return None
    with documents.parsing(store.name, V2_ATTRIBUTES):
        return Occupant(2, array is None, attributes_in(attributes or b"{}", 2))
