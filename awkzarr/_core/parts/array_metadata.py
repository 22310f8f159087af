"""The Zarr metadata of a buffer's array, which follows from its record."""

from typing import Any

import msgspec

from awkzarr._core.errors import FormatVersionError, printable
from awkzarr._core.format.array import CONSTANT, UNCOMPRESSED, ArrayRecord, zarr_fill_value
from awkzarr._core.format.documents import load_json
from awkzarr._core.malformed import Malformed
from awkzarr._core.parts import codecs, shards, zarr_codecs
from awkzarr._core.storage import groups


def documents(record: ArrayRecord, rows: int, zarr_format: int) -> dict[str, dict[str, Any]]:
    """By key. `rows` is the length of the part."""
    # xarray wants a name for each dimension, and one length for each name.
    dimensions = ["rows" if record.length == rows else f"items_{record.length}"]
    metadata = _default(record) if record.metadata is None else load_json(record.metadata.encode())
    if zarr_format == 3:
        return {f"{record.path}/{groups.V3}": metadata | {"dimension_names": dimensions}}
    return {
        f"{record.path}/{groups.V2_ARRAY}": metadata,
        f"{record.path}/{groups.V2_ATTRIBUTES}": {"_ARRAY_DIMENSIONS": dimensions},
    }


def objects(record: ArrayRecord, rows: int, zarr_format: int) -> dict[str, bytes]:
    found = documents(record, rows, zarr_format)
    return {key: msgspec.json.encode(document) for key, document in found.items()}


def agrees(key: str, raw: bytes, expected: dict[str, Any]) -> bool:
    """Whether stored metadata means what it should. Other tools may add attributes to it."""
    try:
        found = load_json(raw)
    except Malformed:
        return False
    if key.endswith(groups.V2_ATTRIBUTES):
        return all(found.get(name) == value for name, value in expected.items())
    if _without_attributes(found) == _without_attributes(expected):
        return True
    # Another tool may have spelled out defaults, or left them out.
    try:
        wanted = zarr_codecs.normal(expected)
    except Malformed:
        return False
    except Exception as error:
        raise FormatVersionError(
            f"{key} cannot be checked, as zarr-python does not take its metadata here: "
            f"{printable(repr(error))}. It may need a codec that is not installed."
        ) from error
    try:
        return zarr_codecs.normal(found) == wanted
    except Exception:
        # zarr-python took the right metadata just now, so what it refuses is this.
        return False


def _without_attributes(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key != "attributes"}


def _default(record: ArrayRecord) -> dict[str, Any]:
    codec = UNCOMPRESSED if record.codec == CONSTANT else record.codec
    chain = codecs.zarr_codecs(codec, record.item_size, record.chunk)
    grid = [record.chunk * (record.shard or 1)]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [record.length],
        "data_type": record.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": zarr_fill_value(record.fill_value, record.dtype),
        "codecs": [shards.zarr_codec(record.chunk, chain)] if record.shard else chain,
    }
