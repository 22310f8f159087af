"""Decoding chunks with codecs that a stored file names, but only with harmless ones."""

from collections.abc import Sequence
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
from numcodecs.compat import ensure_bytes

from awkzarr._chunks.codecs import check_blosc_length
from awkzarr._errors import AwkzarrError, quoted
from awkzarr._foreign.metadata import Json
from awkzarr._stores.store import Store

# numcodecs' registry also has "pickle", and whatever other installed packages add.
_HARMLESS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
}
_DTYPE_OPTIONS = ("astype", "decode_dtype", "dtype", "encode_dtype")


def unsupported(store: Store, name: str) -> AwkzarrError:
    if name == "pickle":
        return AwkzarrError(
            f'{store.name}: this array is stored with the "pickle" codec. Unpickling can run any '
            "code, so awkzarr never does it. If you trust the file, load it with zarr 2 and pass "
            "the result to to_zarr."
        )
    return AwkzarrError(
        f"{store.name}: awkzarr cannot read the codec {quoted(name)}. Load the data with the "
        "library that wrote it, and pass the result to to_zarr."
    )


class Chain:
    """Codecs as Zarr 2 configures them, in the order in which they encode."""

    def __init__(self, store: Store, configs: Sequence[Json]) -> None:
        for config in configs:
            if config["id"] not in _HARMLESS:
                raise unsupported(store, str(config["id"]))
            if any(_names_objects(config.get(key)) for key in _DTYPE_OPTIONS):
                raise unsupported(store, f"{config['id']} of objects")
        self._codecs = [_codec(config) for config in reversed(configs)]

    def decode(self, data: bytes) -> bytes:
        """Raises ValueError on bytes that the codecs did not write."""
        for codec in self._codecs:
            if isinstance(codec, numcodecs.Blosc):
                check_blosc_length(data)
            try:
                data = ensure_bytes(codec.decode(data))
            except Exception as error:
                # Each compression library has its own classes.
                raise ValueError(f"it cannot be decoded ({error})") from error
        return data


def _names_objects(dtype: Any) -> bool:
    return dtype is not None and bool(np.dtype(dtype).hasobject)


def _codec(config: Json) -> Any:
    if config["id"] == "crc32c" and config.get("location", "end") == "end":
        return _Crc32c()
    return numcodecs.get_codec(dict(config))


class _Crc32c:
    def decode(self, data: bytes) -> bytes:
        if google_crc32c.value(data[:-4]).to_bytes(4, "little") != data[-4:]:
            raise ValueError("its checksum is wrong")
        return data[:-4]
