"""How a one-dimensional Zarr array of numbers is stored, from its metadata in format 2 or 3."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from awkzarr._foreign.codecs import Decoder, unsupported
from awkzarr._foreign.damage import MalformedError, parsing
from awkzarr._foreign.metadata import Json, Metadata, Size, any_dtype, plain_dtype
from awkzarr._nodes.base import DType
from awkzarr._ranges import Array
from awkzarr._stores.store import Store


class Sharding(NamedTuple):
    """How many chunks a shard has, and how the index of their places is stored."""

    chunks: int
    index_decoder: Decoder
    index_dtype: DType
    index_bytes: int
    index_first: bool


class Chunking(NamedTuple):
    """All that is needed to find and decode an array's chunks."""

    length: int
    chunk_length: int
    #: In the stored byte order.
    dtype: DType
    #: A 0-d array: what a chunk holds if Zarr has left it out.
    fill: Array
    #: What comes before the number in the key of a chunk or shard, such as "c/".
    key_prefix: str
    decoder: Decoder
    sharding: Sharding | None = None


class _ArrayV2(msgspec.Struct):
    shape: tuple[Size]
    chunks: tuple[Size]
    dtype: str
    filters: list[Json] | None
    compressor: Json | None
    fill_value: Any = None


class _Named(msgspec.Struct):
    """Zarr 3's way of choosing a codec, a dtype or a grid. A bare string is short for it."""

    name: str
    configuration: Json | None = None


class _ArrayV3(msgspec.Struct):
    shape: tuple[Size]
    data_type: _Named | str
    chunk_grid: _Named
    chunk_key_encoding: _Named | str
    codecs: Annotated[list[_Named | str], msgspec.Meta(min_length=1)]
    storage_transformers: list[_Named | str] | None = None
    fill_value: Any = None


class _GridV3(msgspec.Struct):
    chunk_shape: tuple[Size]


class _ShardingV3(_GridV3):
    codecs: list[_Named | str]
    index_codecs: list[_Named | str]
    index_location: Literal["start", "end"] = "end"


def parse_chunking(store: Store, array: Metadata) -> Chunking:
    """The chunking of the array at the root of `store`."""
    with parsing(store, ".zarray" if array.zarr_format == 2 else "zarr.json"):
        if array.zarr_format == 2:
            chunking = _from_v2(store, msgspec.convert(array.document, _ArrayV2))
        else:
            chunking = _from_v3(store, msgspec.convert(array.document, _ArrayV3))
        if chunking.length and not chunking.chunk_length:
            raise MalformedError("its chunks have no room for its items")
    return chunking


def _from_v2(store: Store, array: _ArrayV2) -> Chunking:
    codecs = [codec for codec in [*(array.filters or ()), array.compressor] if codec]
    dtype = plain_dtype(array.dtype)
    fill = _fill(array.fill_value, dtype)
    return Chunking(array.shape[0], array.chunks[0], dtype, fill, "", Decoder(store, codecs))


def _from_v3(store: Store, array: _ArrayV3) -> Chunking:
    if array.storage_transformers:
        raise unsupported(store, _unpack(array.storage_transformers[0])[0])
    [chunk_length] = msgspec.convert(array.chunk_grid.configuration, _GridV3).chunk_shape
    codecs, sharding = array.codecs, None
    name, options = _unpack(codecs[0])
    if name == "sharding_indexed" and len(codecs) == 1:
        inner = msgspec.convert(options, _ShardingV3)
        sharding = _sharding(store, inner, chunk_length)
        codecs, [chunk_length] = inner.codecs, inner.chunk_shape
    decoder, order = _decoder(store, codecs)
    dtype = _dtype(array.data_type).newbyteorder(order)
    fill, prefix = _fill(array.fill_value, dtype), _key_prefix(array.chunk_key_encoding)
    if sharding and array.shape[0] and not sharding.chunks:
        raise MalformedError("its shards have no room for its chunks")
    return Chunking(array.shape[0], chunk_length, dtype, fill, prefix, decoder, sharding)


def _unpack(entry: _Named | str) -> tuple[str, Json]:
    return (entry, {}) if isinstance(entry, str) else (entry.name, entry.configuration or {})


def _key_prefix(encoding: _Named | str) -> str:
    name, options = _unpack(encoding)
    if name not in ("v2", "default"):
        raise MalformedError(f"its chunk_key_encoding cannot be {name!r}")
    return "" if name == "v2" else "c." if options.get("separator") == "." else "c/"


def _sharding(store: Store, inner: _ShardingV3, shard_length: int) -> Sharding:
    chunks, rest = divmod(shard_length, max(inner.chunk_shape[0], 1))
    names = [_unpack(codec)[0] for codec in inner.index_codecs]
    if rest or names not in (["bytes"], ["bytes", "crc32c"]):
        raise MalformedError("its shards are impossible")
    decoder, order = _decoder(store, inner.index_codecs)
    size = 16 * chunks + 4 * ("crc32c" in names)
    return Sharding(chunks, decoder, np.dtype(f"{order}u8"), size, inner.index_location == "start")


def _decoder(store: Store, codecs: list[_Named | str]) -> tuple[Decoder, Literal["<", ">"]]:
    """The decoder for some Zarr 3 codecs, and the byte order of what it gives."""
    configs: list[Json] = []
    big_endian = False
    for name, options in map(_unpack, codecs):
        if name == "bytes":
            big_endian = options.get("endian") == "big"
        elif name == "blosc":
            # Only so that an error can name a compressor that Blosc lacks.
            configs.append({"id": name, "cname": str(options.get("cname", "lz4"))})
        elif name in ("crc32c", "gzip", "zstd"):
            # Their options matter only for encoding.
            configs.append({"id": name})
        elif name.startswith("numcodecs."):
            configs.append(options | {"id": name.removeprefix("numcodecs.")})
        elif name != "transpose":  # It changes nothing in one dimension.
            raise unsupported(store, name)
    return Decoder(store, configs), ">" if big_endian else "<"


def _dtype(data_type: _Named | str) -> DType:
    name, options = _unpack(data_type)
    if name.startswith("numpy."):
        # Times, as in "numpy.datetime64" with a scale factor of 1 and the unit "s".
        name = f"{name.removeprefix('numpy.')}[{options.get('scale_factor')}{options.get('unit')}]"
    return plain_dtype(any_dtype(name).str)


def _fill(value: Any, stored: DType) -> Array:
    """A fill value as JSON spells it: `0`, `"NaN"`, bits as `"0x7fc00000"`, or `[real, imag]`."""
    dtype = stored.newbyteorder("=")
    try:
        if isinstance(value, list):
            parts = [_fill(part, np.empty(0, dtype).real.dtype) for part in value]
            return np.array(parts).view(dtype).reshape(())
        if isinstance(value, str) and value.startswith("0x"):
            return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)
        if dtype.kind in "mM" and value != "NaT":
            return np.array(value or 0, np.int64).view(dtype)
        return np.array(0 if value is None else value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        # These are NumPy's ways of saying that a value does not fit a dtype.
        raise MalformedError(f"its fill_value cannot be {value!r}") from error
