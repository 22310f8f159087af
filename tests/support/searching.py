"""Searches a store in a folder for some values, with zarr-python and nothing of awkzarr."""

import base64
import json
import re
import warnings
import zlib
from contextlib import suppress

import numpy as np
import zarr

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2,3}={1,2})?")
_HEX = re.compile(r"(?:[0-9a-f]{2})+")


def spellings(mark):
    """The bytes that stand for a value in arrays, and in documents once those are unpacked."""
    if isinstance(mark, str | bytes):
        return [mark.encode() if isinstance(mark, str) else mark]
    value = np.asarray(mark)
    if value.dtype.kind in "mM":
        value = value.view(np.int64)
    if value.dtype.kind == "c":
        value = value.real
    # The padding of a long double may hold anything.
    found = [value.tobytes()[: 10 if value.dtype.char == "g" else None]]
    if value.dtype.kind == "f":
        return [*found, repr(float(value)).encode()]
    return [*found, str(value.item()).encode(), hex(abs(value.item())).encode()]


def _unpacked(data):
    """The texts in JSON data, each also as the bytes that it may spell in hex or in base64."""
    if isinstance(data, dict | list):
        for item in [*data, *data.values()] if isinstance(data, dict) else data:
            yield from _unpacked(item)
    elif not isinstance(data, str):
        yield repr(data).encode()
    else:
        yield data.encode(errors="surrogatepass")
        if _HEX.fullmatch(data):
            yield bytes.fromhex(data)
        if _BASE64.fullmatch(data):
            yield (raw := base64.b64decode(data))
            with suppress(zlib.error, ValueError):
                yield (raw := zlib.decompress(raw))
                yield from _unpacked(json.loads(raw))


def _decoded(folder, metadata):
    """An array's items, with the padding of its last chunk. Absent chunks give the fill value."""
    (chunk,) = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    padded = metadata | {"shape": [-(-metadata["shape"][0] // chunk) * chunk]}
    place = zarr.storage.StorePath(zarr.storage.LocalStore(folder, read_only=True))
    with warnings.catch_warnings(action="ignore"):
        return zarr.Array.from_dict(place, padded)[:].tobytes()


def contents(store):
    """For each file: its key, and its bytes as they are and in every way that they decode."""
    for path in sorted(one for one in store.rglob("*") if one.is_file()):
        found = [path.read_bytes()]
        with suppress(ValueError):
            found += _unpacked(document := json.loads(found[0]))
        if len(found) > 1 and isinstance(document, dict) and document.get("node_type") == "array":
            found.append(_decoded(path.parent, document))
        yield path.relative_to(store).as_posix(), b"\n".join(found)


def places_with(store, marks):
    """The keys of the documents, arrays and other files in which any of some values lies."""
    wanted = [one for mark in marks for one in spellings(mark)]
    return [key for key, data in contents(store) if any(one in data for one in wanted)]
