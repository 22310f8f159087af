"""Chunks in any other codec chain, and in Zarr v2, encoded and decoded by zarr-python.

zarr-python sees one chunk at a time, in memory. The bytes reach the store by the same road as
all others, so a lost or altered chunk is found here too.
"""

import json
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.buffer import cpu
from zarr.storage import MemoryStore

from awkzarr._chunks import codecs
from awkzarr._format.documents import load_json
from awkzarr._format.malformed import Malformed
from awkzarr._nodes.base import DType
from awkzarr._ranges import Array
from awkzarr._stores.store import Bytes
from awkzarr._upstream.zarr import event_loop

_PREFIX = "numcodecs."
# These build Python objects from stored bytes; pickle would run whatever a store told it to.
_REFUSED = ("pickle", "json2", "msgpack2", "vlen-array", "vlen-bytes", "vlen-utf8")


@contextmanager
def _using_zarr() -> Iterator[None]:
    # zarr would wait for ever on its loop if that loop's thread had once failed to start.
    event_loop()
    # It warns that numcodecs' codecs are not in its specification, but the user chose them.
    # Warning filters are global, so threads take turns.
    with _filters_lock(os.getpid()), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


@cache
def _filters_lock(process: int) -> threading.Lock:
    return threading.Lock()


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _for_v3(codec: Any) -> Any:
    if not isinstance(codec, numcodecs.abc.Codec):
        return codec
    configuration = codec.get_config()
    return {"name": _PREFIX + configuration.pop("id"), "configuration": configuration}


def _for_v2(codec: Any) -> Any:
    if isinstance(codec, numcodecs.abc.Codec):
        return codec
    spelled = codec if isinstance(codec, Mapping) else codec.to_dict()
    if "id" in spelled:
        return numcodecs.get_codec(dict(spelled))
    name, configuration = spelled["name"], dict(spelled.get("configuration", {}))
    if name == "blosc":
        configuration.pop("typesize", None)
        shuffle = configuration.get("shuffle") or "shuffle"
        configuration["shuffle"] = ("noshuffle", "shuffle", "bitshuffle").index(shuffle)
    return numcodecs.get_codec(configuration | {"id": name.removeprefix(_PREFIX)})


def _refuse_object_codecs(data: Any) -> None:
    if isinstance(data, dict):
        for key in ("id", "name"):
            if isinstance(name := data.get(key), str) and name.removeprefix(_PREFIX) in _REFUSED:
                raise Malformed(f"the codec {name} is for Python objects, and is never used")
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            _refuse_object_codecs(item)


def metadata(
    dtype: DType, length: int, chunk: int, filters: Any, compressors: Any, zarr_format: int
) -> dict[str, Any]:
    """An array's metadata. `compressors="auto"` is zarr's default."""
    options: dict[str, Any] = {"zarr_format": zarr_format}
    if zarr_format == 3:
        options["filters"] = [_for_v3(codec) for codec in _listed(filters)]
        if compressors != "auto":
            options["compressors"] = [_for_v3(codec) for codec in _listed(compressors)]
    else:
        options["filters"] = [_for_v2(codec) for codec in _listed(filters)] or None
        # Any other fill value would have xarray mask the items that equal it.
        options["fill_value"] = None
        if compressors != "auto":
            options["compressors"] = [_for_v2(codec) for codec in _listed(compressors)] or None
    objects: dict[str, Any] = {}
    with _using_zarr():
        zarr.create_array(
            MemoryStore(objects), shape=(length,), chunks=(chunk,), dtype=dtype, **options
        )
    data: dict[str, Any] = json.loads(objects[_keys(zarr_format)[0]].to_bytes())
    _refuse_object_codecs(data)
    return data


def _keys(zarr_format: int) -> tuple[str, str]:
    return ("zarr.json", "c/0") if zarr_format == 3 else (".zarray", "0")


def _in_memory(metadata: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """An array without chunks, and the dict that is its store."""
    _refuse_object_codecs(metadata)
    zarr_format = metadata["zarr_format"]
    objects: dict[str, Any] = {
        _keys(zarr_format)[0]: cpu.Buffer.from_bytes(json.dumps(metadata).encode())
    }
    with _using_zarr():
        array = zarr.open_array(MemoryStore(objects), zarr_format=zarr_format, mode="r+")
        return array.with_config({"write_empty_chunks": True}), objects


def normal(metadata: dict[str, Any]) -> dict[str, Any]:
    """Metadata as zarr-python spells it, without attributes."""
    spelled: dict[str, Any] = _in_memory(metadata)[0].metadata.to_dict()
    return spelled | {"attributes": {}}


class OneChunk:
    """An array with another's codecs and room for one chunk. It serves one thread."""

    def __init__(self, text: str, dtype: DType, chunk: int) -> None:
        metadata = load_json(text.encode())
        array, self._objects = _in_memory(metadata | {"shape": [chunk]})
        self._array, self._key = array, _keys(metadata["zarr_format"])[1]
        last = metadata["codecs"][-1] if "codecs" in metadata else metadata["compressor"] or {}
        self._is_blosc = last.get("name", last.get("id")) in ("blosc", _PREFIX + "blosc")
        if array.dtype != dtype or array.chunks != (chunk,) or array.shards:
            raise Malformed("its metadata does not match its record")

    def encode(self, items: Array) -> bytes:
        padding = np.zeros(self._array.shape[0] - len(items), items.dtype)
        self._array[:] = np.concatenate((items, padding))
        return bytes(self._objects[self._key].to_bytes())

    def decode(self, data: Bytes) -> Array:
        if self._is_blosc:
            codecs.check_blosc_length(data)
        self._objects[self._key] = cpu.Buffer.from_bytes(bytes(data))
        return np.asarray(self._array[:])
