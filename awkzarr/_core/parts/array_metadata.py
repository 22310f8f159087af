"""The Zarr metadata of a part's arrays, which follows from their entries in the part document."""

from typing import Any

from awkzarr._core.errors import FormatVersionError, Malformed, printable
from awkzarr._core.format.documents import load_json
from awkzarr._core.format.part import CONSTANT, UNCOMPRESSED, ArrayEntry, zarr_fill_value
from awkzarr._core.parts import codecs, shards, zarr_codecs
from awkzarr._core.storage import groups


def metadata_of(entry: ArrayEntry, rows: int, zarr_format: int) -> dict[str, dict[str, Any]]:
    """Return an array's Zarr metadata, by the keys of its files. The part has `rows` rows."""
    # xarray wants a name for each dimension, and one length for each name.
    dimensions = ["rows" if entry.length == rows else f"items_{entry.length}"]
    metadata = (
        _default_metadata(entry) if entry.metadata is None else load_json(entry.metadata.encode())
    )
    if zarr_format == 3:
        return {f"{entry.path}/{groups.V3}": metadata | {"dimension_names": dimensions}}
    return {
        f"{entry.path}/{groups.V2_ARRAY}": metadata,
        f"{entry.path}/{groups.V2_ATTRIBUTES}": {"_ARRAY_DIMENSIONS": dimensions},
    }


def metadata_agrees(key: str, raw: bytes, expected: dict[str, Any]) -> bool:
    """Whether stored metadata means the same as `expected`, whatever attributes were added."""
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
        # zarr-python has just accepted `expected`, so the fault lies in the stored metadata.
        return False


def _without_attributes(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key != "attributes"}


def _default_metadata(entry: ArrayEntry) -> dict[str, Any]:
    codec = UNCOMPRESSED if entry.codec == CONSTANT else entry.codec
    size = entry.item_size
    chain = codecs.chunk_metadata(codec, entry.typesize or size, entry.chunk * size)
    grid = [entry.chunk * (entry.shard or 1)]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [entry.length],
        "data_type": entry.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": entry.separator}},
        "fill_value": zarr_fill_value(entry.fill_value, entry.dtype),
        "codecs": [shards.metadata(entry.chunk, chain)] if entry.shard else chain,
    }
