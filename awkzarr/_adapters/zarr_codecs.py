"""Decoding chunks with the codecs that a stored file names, but only with harmless ones."""

import inspect
import zlib
from collections.abc import Sequence
from contextlib import suppress

import google_crc32c
import numcodecs
from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes
from numcodecs.registry import codec_registry

from awkzarr._adapters.damage import MalformedError
from awkzarr._adapters.zarr_metadata import Json, any_dtype
from awkzarr._core.errors import AwkzarrError, quoted
from awkzarr._core.parts.codecs import check_blosc_length
from awkzarr._core.storage.store import Store

# numcodecs' registry also has "pickle", and whatever other installed packages add.
_HARMLESS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
}
_DTYPE_OPTIONS = ("astype", "decode_dtype", "dtype", "encode_dtype")

# How codecs refuse bytes that they did not write. Anything else is a fault of the codec itself.
_BAD_BYTES: list[type[Exception]] = [
    *(EOFError, IndexError, OSError, RuntimeError, ValueError),
    zlib.error,
]
with suppress(ImportError):  # Python can be built without lzma.
    import lzma

    _BAD_BYTES.append(lzma.LZMAError)


def unsupported(store: Store, name: str) -> AwkzarrError:
    """The error for a codec that awkzarr never runs."""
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


def _not_installed(store: Store, name: str) -> AwkzarrError:
    return AwkzarrError(
        f"{store.name}: this array needs the codec {quoted(name)}, which the installed numcodecs "
        "lacks. Install a build of numcodecs that has it."
    )


class Decoder:
    """Undoes codecs that are given as Zarr 2 configures them, in the order in which they encode.

    An example is `[{"id": "delta", "dtype": "<i8"}, {"id": "zlib", "level": 1}]`.
    """

    def __init__(self, store: Store, configs: Sequence[Json]) -> None:
        self._store = store
        self._codecs = [_codec(store, config) for config in configs][::-1]

    def decode(self, data: bytes) -> bytes:
        """Raises MalformedError on bytes that the codecs did not write."""
        for codec in self._codecs:
            is_blosc = isinstance(codec, numcodecs.Blosc)
            try:
                if is_blosc:
                    check_blosc_length(data)
                data = ensure_bytes(codec.decode(data))
            except NotImplementedError:
                raise
            except tuple(_BAD_BYTES) as error:
                # Blosc fails in the same way on damage and on a compressor, such as Snappy, that
                # it was built without.
                if is_blosc and codec.cname not in numcodecs.blosc.list_compressors():
                    raise _not_installed(self._store, f"blosc with {codec.cname}") from error
                raise MalformedError(f"it cannot be decoded ({error})") from error
        return data


def _codec(store: Store, config: Json) -> Codec:
    options = dict(config)
    name = options.pop("id", None)
    if not isinstance(name, str):
        raise MalformedError("a codec has no id")
    if name not in _HARMLESS:
        raise unsupported(store, name)
    if any(any_dtype(options.get(key)).hasobject for key in _DTYPE_OPTIONS):
        raise unsupported(store, f"{name} of objects")
    if name == "crc32c" and options.get("location", "end") == "end":
        return _Crc32c()
    if name not in codec_registry:
        raise _not_installed(store, name)
    signature = inspect.signature(codec_registry[name])
    try:
        # Checked apart from the call, whose own TypeError would not be the document's fault.
        signature.bind(**options)
    except TypeError as error:
        raise MalformedError(f"its codec {quoted(name)} has wrong options ({error})") from error
    try:
        return numcodecs.get_codec(dict(config))
    except ValueError as error:
        raise MalformedError(f"its codec {quoted(name)} has a wrong value ({error})") from error


class _Crc32c:
    """numcodecs has this codec only if an optional package is installed."""

    def decode(self, data: bytes) -> bytes:
        if google_crc32c.value(data[:-4]).to_bytes(4, "little") != data[-4:]:
            raise ValueError("its checksum is wrong")
        return data[:-4]
