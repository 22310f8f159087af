"""How another tool's Zarr array is stored, from its metadata in format 2 or 3."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from awkzarr._adapters.damage import MalformedError, parsing
from awkzarr._adapters.grid import Axis, ChunkGrid, Sharding
from awkzarr._adapters.zarr_codecs import Decoder, unsupported
from awkzarr._adapters.zarr_metadata import Json, Metadata, Size, any_dtype, plain_dtype
from awkzarr._core.errors import AwkzarrError, quoted
from awkzarr._core.layout.base import DType
from awkzarr._core.ranges import Array
from awkzarr._core.storage.store import Store

Shape = Annotated[tuple[Size, ...], msgspec.Meta(max_length=32)]


class Chunking(NamedTuple):
    """All that is needed to find and decode the chunks of a one-dimensional array of numbers."""

    length: int
    #: In the stored byte order.
    dtype: DType
    #: A 0-d array: what a chunk holds if Zarr has left it out.
    fill: Array
    grid: ChunkGrid
    decoder: Decoder


class Codecs(NamedTuple):
    """What a chain of Zarr 3 codecs does to a chunk."""

    #: The chunk's axes in the order in which its items are stored.
    order: tuple[int, ...]
    byte_order: Literal["<", ">"]
    #: Gives back the bytes that the array's serializer made.
    decoder: Decoder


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


class ArrayV3(msgspec.Struct):
    shape: Shape
    data_type: _Named | str
    chunk_grid: _Named
    chunk_key_encoding: _Named | str
    codecs: Annotated[list[_Named | str], msgspec.Meta(min_length=1)]
    storage_transformers: list[_Named | str] | None = None
    fill_value: Any = None


class _RegularGrid(msgspec.Struct):
    chunk_shape: Shape


class _RectilinearGrid(msgspec.Struct):
    kind: Literal["inline"]
    #: For each axis: one size for all chunks, or a list of sizes and of pairs `[size, count]`.
    #: `Axis` checks their bounds: msgspec 0.23 crashes on a bounded int in a union with a tuple.
    chunk_shapes: list[int | list[int | tuple[int, int]]]


class _ShardingV3(_RegularGrid):
    codecs: list[_Named | str]
    index_codecs: list[_Named | str]
    index_location: Literal["start", "end"] = "end"


def parse_chunking(store: Store, array: Metadata) -> Chunking:
    """The chunking of the one-dimensional array of numbers at the root of `store`."""
    with parsing(store, array.document_name):
        if array.zarr_format == 2:
            return _from_v2(store, msgspec.convert(array.document, _ArrayV2))
        document = msgspec.convert(array.document, ArrayV3)
        [length] = msgspec.convert(document.shape, tuple[Size])
        grid, codecs = parse_v3(store, document, "bytes")
        dtype = _dtype(document.data_type).newbyteorder(codecs.byte_order)
        return Chunking(length, dtype, _fill(document.fill_value, dtype), grid, codecs.decoder)


def _from_v2(store: Store, array: _ArrayV2) -> Chunking:
    codecs = [codec for codec in [*(array.filters or ()), array.compressor] if codec]
    dtype = plain_dtype(array.dtype)
    fill = _fill(array.fill_value, dtype)
    grid = ChunkGrid(store, regular_axes(array.shape, array.chunks), "", ".")
    return Chunking(array.shape[0], dtype, fill, grid, Decoder(store, codecs))


def parse_v3(store: Store, array: ArrayV3, serializer: str) -> tuple[ChunkGrid, Codecs]:
    """`serializer` names the codec that must make bytes of the items, such as "vlen-utf8"."""
    if array.storage_transformers:
        raise unsupported(store, _unpack(array.storage_transformers[0])[0])
    axes, codecs, sharding = _axes(store, array), array.codecs, None
    name, options = _unpack(codecs[0])
    if name == "sharding_indexed" and len(codecs) == 1:
        inner = msgspec.convert(options, _ShardingV3)
        shards, axes = axes, regular_axes(array.shape, inner.chunk_shape)
        codecs, sharding = inner.codecs, _sharding(store, inner, shards, axes)
    name, options = _unpack(array.chunk_key_encoding)
    if name not in ("v2", "default"):
        raise MalformedError(f"its chunk_key_encoding cannot be {name!r}")
    separator = options.get("separator", "." if name == "v2" else "/")
    if separator not in (".", "/"):
        raise MalformedError(f"its separator cannot be {separator!r}")
    prefix = "" if name == "v2" else f"c{separator}"
    grid = ChunkGrid(store, axes, prefix, separator, sharding, None if array.shape else prefix[:1])
    return grid, _codecs(store, codecs, serializer, len(axes))


def _unpack(entry: _Named | str) -> tuple[str, Json]:
    return (entry, {}) if isinstance(entry, str) else (entry.name, entry.configuration or {})


def regular_axes(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """An array of no dimensions gets one axis, as it is read as one row."""
    if len(shape) != len(chunk_shape):
        raise MalformedError("its shape and its chunks do not go together")
    return tuple(map(Axis.regular, shape or (1,), chunk_shape or (1,)))


def _axes(store: Store, array: ArrayV3) -> tuple[Axis, ...]:
    name, options = _unpack(array.chunk_grid)
    if name == "regular":
        return regular_axes(array.shape, msgspec.convert(options, _RegularGrid).chunk_shape)
    if name != "rectilinear":
        raise AwkzarrError(
            f"{store.name}: awkzarr cannot read the chunk grid {quoted(name)}. Load the data with "
            "the library that wrote it, and pass the result to to_zarr."
        )
    cuts = msgspec.convert(options, _RectilinearGrid).chunk_shapes
    if len(cuts) != len(array.shape):
        raise MalformedError("its shape and its chunks do not go together")
    return tuple(
        Axis.regular(length, sizes)
        if isinstance(sizes, int)
        else Axis(length, [(one, 1) if isinstance(one, int) else one for one in sizes])
        for length, sizes in zip(array.shape or (1,), cuts or [1], strict=True)
    )


def _sharding(
    store: Store, inner: _ShardingV3, shards: tuple[Axis, ...], chunks: tuple[Axis, ...]
) -> Sharding:
    """`shards` and `chunks` both cut the array's items."""
    names = [_unpack(codec)[0] for codec in inner.index_codecs]
    axes = []
    for outer, axis in zip(shards, chunks, strict=True):
        side = axis.runs[0][0]
        is_whole = all(size % side == 0 for size, _ in outer.runs)
        if not is_whole or names not in (["bytes"], ["bytes", "crc32c"]):
            raise MalformedError("its shards are impossible")
        axes.append(Axis(axis.count, [(size // side, count) for size, count in outer.runs]))
    index = _codecs(store, inner.index_codecs, "bytes", 1)
    dtype, is_first = np.dtype(f"{index.byte_order}u8"), inner.index_location == "start"
    return Sharding(tuple(axes), index.decoder, dtype, 4 * ("crc32c" in names), is_first)


def _codecs(store: Store, codecs: list[_Named | str], serializer: str, ndim: int) -> Codecs:
    configs: list[Json] = []
    order, big_endian = tuple(range(ndim)), False
    for name, options in map(_unpack, codecs):
        if name == serializer:
            big_endian = options.get("endian") == "big"
        elif name == "blosc":
            # Only so that an error can name a compressor that Blosc lacks.
            configs.append({"id": name, "cname": str(options.get("cname", "lz4"))})
        elif name in ("crc32c", "gzip", "zstd"):
            # Their options matter only for encoding.
            configs.append({"id": name})
        elif name.startswith("numcodecs."):
            configs.append(options | {"id": name.removeprefix("numcodecs.")})
        elif name != "transpose":
            raise unsupported(store, name)
        elif ndim > 1:
            moved = msgspec.convert(options.get("order"), list[int])
            if sorted(moved) != list(range(ndim)):
                raise MalformedError(f"its axes cannot be in the order {moved}")
            order = tuple(order[axis] for axis in moved)
    return Codecs(order, ">" if big_endian else "<", Decoder(store, configs))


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
