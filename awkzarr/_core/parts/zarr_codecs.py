"""The codecs that a user chooses, and those of Zarr v2, which zarr-python encodes and decodes.

zarr-python sees one chunk at a time, in memory. awkzarr stores and fetches the bytes as it does all
others, so it finds a lost or altered chunk here too.
"""

import json
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import cache
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.buffer import cpu
from zarr.codecs import BloscCodec
from zarr.storage import MemoryStore

from awkzarr._core.errors import Malformed
from awkzarr._core.format.documents import load_json
from awkzarr._core.layout.node import DType
from awkzarr._core.parts import codecs
from awkzarr._core.ranges import Array
from awkzarr._core.storage.library_internals import event_loop
from awkzarr._core.storage.store import Bytes

_PREFIX = "numcodecs."
# These codecs build Python objects from stored bytes; pickle would run whatever a store told it to.
_REFUSED = ("pickle", "json2", "msgpack2", "vlen-array", "vlen-bytes", "vlen-utf8")
# The options in which numcodecs' filters name a data type.
_DTYPE_OPTIONS = ("astype", "decode_dtype", "dtype", "encode_dtype")

#: What zarr-python and numcodecs raise for an unknown codec, or for a bad configuration.
BAD_CODEC = (TypeError, ValueError, AttributeError, KeyError)


@contextmanager
def _using_zarr() -> Iterator[None]:
    # Make sure that zarr's event loop runs. If its thread once failed to start, zarr would hang.
    event_loop()
    # zarr warns that numcodecs' codecs are not in its specification, but the user chose them.
    # Warning filters are global, so threads take turns.
    with _filters_lock(os.getpid()), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


@cache
def _filters_lock(process: int) -> threading.Lock:
    """Return a lock for each process, since a fork could leave its parent's lock held."""
    return threading.Lock()


def as_texts(given: Any) -> tuple[str, ...]:
    """Return the Zarr v3 metadata, as JSON text, of each codec in a list, a codec or None."""
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return tuple(json.dumps(_v3_metadata(one), allow_nan=False, default=_plain) for one in listed)


def _v3_metadata(codec: Any) -> dict[str, Any]:
    if isinstance(codec, BloscCodec):
        # Keep only what the user chose. zarr takes the type size and the shuffle from each array.
        narrow, wide = (
            _new_metadata(np.dtype(dtype), 1, 1, compressors=[codec])["codecs"][-1]["configuration"]
            for dtype in ("u1", "u8")
        )
        return {"name": "blosc", "configuration": {k: v for k, v in wide.items() if narrow[k] == v}}
    if isinstance(codec, numcodecs.abc.Codec):
        codec = codec.get_config()
    spelled = dict(codec if isinstance(codec, Mapping) else codec.to_dict())
    if "id" in spelled:
        return {"name": _PREFIX + spelled.pop("id"), "configuration": spelled}
    return spelled


def _plain(value: Any) -> Any:
    """Return JSON data for a dtype, a NumPy scalar or an enum in a codec's configuration."""
    if isinstance(value, np.dtype):
        return value.str
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Enum):
        return value.value
    raise TypeError(f"a codec's configuration cannot hold a {type(value).__name__}")


def _v2_codec(spelled: Mapping[str, Any]) -> Any:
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
    dtype: DType,
    length: int,
    chunk: int,
    filters: Sequence[str],
    compressors: Sequence[str],
    zarr_format: int,
    separator: str,
) -> dict[str, Any]:
    """Return the metadata of an array with codecs from `as_texts`. May raise `BAD_CODEC`."""
    options: dict[str, Any] = {}
    for key, texts in (("filters", filters), ("compressors", compressors)):
        spelled = [load_json(text.encode()) for text in texts]
        _refuse_object_codecs(spelled)
        options[key] = spelled if zarr_format == 3 else list(map(_v2_codec, spelled)) or None
    if zarr_format == 2:
        # Any other fill value would have xarray mask the items that equal it.
        options["fill_value"] = None
    else:
        options["chunk_key_encoding"] = {"name": "default", "separator": separator}
    return _new_metadata(dtype, length, chunk, zarr_format, **options)


def _new_metadata(
    dtype: DType, length: int, chunk: int, zarr_format: Any = 3, **options: Any
) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    options |= {"dtype": dtype, "zarr_format": zarr_format}
    with _using_zarr():
        zarr.create_array(MemoryStore(objects), shape=(length,), chunks=(chunk,), **options)
    data: dict[str, Any] = json.loads(objects[_metadata_key(zarr_format)].to_bytes())
    return data


def _metadata_key(zarr_format: int) -> str:
    return "zarr.json" if zarr_format == 3 else ".zarray"


def _in_memory(metadata: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Open an empty array with this metadata in memory. Return it, and the dict of its store."""
    _refuse_object_codecs(metadata)
    zarr_format = metadata["zarr_format"]
    objects: dict[str, Any] = {
        _metadata_key(zarr_format): cpu.Buffer.from_bytes(json.dumps(metadata).encode())
    }
    with _using_zarr():
        array = zarr.open_array(MemoryStore(objects), zarr_format=zarr_format, mode="r+")
        return array.with_config({"write_empty_chunks": True}), objects


def normal(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return an array's metadata as zarr-python spells it, without attributes, for comparing."""
    spelled: dict[str, Any] = _in_memory(metadata)[0].metadata.to_dict()
    return spelled | {"attributes": {}}


class OneChunk:
    """Encodes and decodes single chunks with an array's codecs. It is not thread-safe."""

    def __init__(self, text: str, dtype: DType, chunk: int) -> None:
        metadata = load_json(text.encode())
        array, self._objects = _in_memory(metadata | {"shape": [chunk]})
        self._array, self._key = array, array.metadata.encode_chunk_key((0,))
        last = metadata["codecs"][-1] if "codecs" in metadata else metadata["compressor"] or {}
        self._is_blosc = last.get("name", last.get("id")) in ("blosc", _PREFIX + "blosc")
        if array.dtype != dtype or array.chunks != (chunk,) or array.shards:
            raise Malformed("its metadata does not match the part document")

    def encode(self, items: Array) -> bytes:
        padding = np.zeros(self._array.shape[0] - len(items), items.dtype)
        self._array[:] = np.concatenate((items, padding))
        return bytes(self._objects[self._key].to_bytes())

    def decode(self, data: Bytes) -> Array:
        if self._is_blosc:
            codecs.check_blosc_length(data)
        self._objects[self._key] = cpu.Buffer.from_bytes(bytes(data))
        return np.asarray(self._array[:])


def is_rounded(values: Array, decoded: Array, filters: Sequence[str]) -> bool:
    """Whether `decoded` equals `values` to the precision that the filters' options state.

    `FixedScaleOffset(offset=0, scale=10, astype="u1")` rounds 1.23 to 1.2, as its user wants. It
    also turns 30.0 into 4.4, and NaN into 0.
    """
    step, relative = 0.0, 4 * float(np.finfo(values.dtype).eps)
    for text in filters:
        options = json.loads(text).get("configuration", {})
        if "scale" in options:
            step += 1 / abs(options["scale"])
        if "digits" in options:
            step += 10.0 ** -options["digits"]
        if "keepbits" in options:
            relative += 2.0 ** -options["keepbits"]
        dtypes = (np.dtype(options[key]) for key in _DTYPE_OPTIONS if options.get(key))
        for limits in (np.finfo(dtype) for dtype in dtypes if dtype.kind == "f"):
            step, relative = step + float(limits.smallest_subnormal), relative + float(limits.eps)
    return bool(np.allclose(decoded, values, rtol=relative, atol=step, equal_nan=True))
