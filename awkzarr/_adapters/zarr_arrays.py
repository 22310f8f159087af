"""Reads the metadata and the chunks of arrays that other tools stored in Zarr 2 or 3.

zarr-python cannot do this for us. As of version 3.1.6, the newest for Python 3.11:

- It opens no `vlen-array`, no group that holds one, and no array on a rectilinear grid.
- It hands a truncated chunk to Blosc unchecked, and can then return wrong values with no error.
- It allocates as many cells as a chunk declares, and accepts a cell that declares a wrong length.
- It gives the fill value for a chunk that is not stored, where we give None or report the loss.
- Its errors do not name the damaged object, or tell damage from a fault of a library.

awkzarr's own chunk reader cannot either, as it needs the sizes and checksums in a part document.
"""

import inspect
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, islice, pairwise
from typing import Annotated, Any, Literal, NamedTuple

import google_crc32c
import msgspec
import numcodecs
import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes
from numcodecs.registry import codec_registry

from awkzarr._core.errors import AwkzarrError, CorruptDataError, Malformed, printable, quoted
from awkzarr._core.format.documents import load_json
from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Ints, Ranges, offsets_from
from awkzarr._core.storage.store import Bytes, Span, Store

Json = dict[str, Any]
#: A length in a document, with bounds that msgspec checks.
Size = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]

MAX_DOCUMENT_BYTES = 2**26
_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_DTYPE = re.compile(r"[<>|=]?[biufcmMSUV][0-9]{1,9}(\[([1-9][0-9]*)?[A-Za-z]+\])?")

# The only codecs that a stored file can make awkzarr run. numcodecs' registry also has "pickle",
# and whatever other installed packages add.
_HARMLESS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
}
_DTYPE_OPTIONS = ("astype", "decode_dtype", "dtype", "encode_dtype")

# The exceptions that codecs raise on damaged bytes. Any other exception is a fault of the codec.
_BAD_BYTES: list[type[Exception]] = [
    *(EOFError, IndexError, OSError, RuntimeError, ValueError),
    zlib.error,
]
with suppress(ImportError):  # Python can be built without lzma.
    import lzma

    _BAD_BYTES.append(lzma.LZMAError)


_CHUNKS_AT_ONCE = 64
# The offset that a shard's index gives for a chunk that is not stored.
_ABSENT = 2**64 - 1

#: The position of a cell in the array, or of a chunk or shard in their grid.
Position = tuple[int, ...]
#: A chunk's position, the key of the object that holds it, and its bytes, or None if not stored.
Loaded = tuple[Position, str, bytes | None]
Shape = Annotated[tuple[Size, ...], msgspec.Meta(max_length=32)]


def damaged(store: Store, key: str, problem: str) -> CorruptDataError:
    """Return the error for a damaged object in another tool's store, which `repair` cannot mend."""
    error = CorruptDataError(
        f"{store.name}: {quoted(key)} is damaged: {printable(problem)}. Restore it from a copy."
    )
    error.key, error.problem = key, printable(problem)
    return error


@contextmanager
def parsing(store: Store, key: str) -> Iterator[None]:
    """Report a `Malformed` or a failed validation as damage to the object `key`.

    Any other exception, such as a TypeError from a library, says nothing about the object, and
    passes through.
    """
    try:
        yield
    except (Malformed, msgspec.ValidationError) as error:
        raise damaged(store, key, f"{error!s:.200}") from error


class Metadata(NamedTuple):
    """What the documents of one Zarr array or group say."""

    zarr_format: int
    is_array: bool
    #: The contents of `zarr.json`, `.zarray` or `.zgroup`.
    document: Json
    attrs: Json

    @property
    def document_name(self) -> str:
        return "zarr.json" if self.zarr_format == 3 else ".zarray" if self.is_array else ".zgroup"


def parse_document(store: Store, key: str, data: bytes | None) -> Json | None:
    """Return the JSON object in the bytes of `key`, or None if there are no bytes."""
    if data is None:
        return None
    with parsing(store, key):
        return load_json(data)


def load_metadata(
    store: Store, paths: Sequence[str], *, strict: bool = True
) -> list[Metadata | None]:
    """Return the metadata of the array or group at each path, and None where there is neither.

    Damaged metadata raises if `strict`, and otherwise gives None.
    """
    keys = [f"{path}/{name}" if path else name for path in paths for name in _DOCUMENTS]
    try:
        found = store.get_many(keys, MAX_DOCUMENT_BYTES)
    except PermissionError:
        # A bucket that cannot be listed answers "forbidden" for a document that is absent.
        found = store.probe_many(keys, MAX_DOCUMENT_BYTES)
    loaded: list[Metadata | None] = []
    for first in range(0, len(keys), len(_DOCUMENTS)):
        numbers = range(first, first + len(_DOCUMENTS))
        try:
            loaded.append(_metadata(*(parse_document(store, keys[i], found[i]) for i in numbers)))
        except CorruptDataError:
            if strict:
                raise
            loaded.append(None)
    return loaded


def _metadata(
    v3: Json | None, array: Json | None, group: Json | None, attrs: Json | None
) -> Metadata | None:
    if v3 is not None:
        attrs = v3.get("attributes")
        is_array = v3.get("node_type") == "array"
        return Metadata(3, is_array, v3, attrs if isinstance(attrs, dict) else {})
    if array is not None:
        return Metadata(2, True, array, attrs or {})
    return None if group is None else Metadata(2, False, group, attrs or {})


def any_dtype(name: Any) -> DType:
    """Return the dtype that a value in a document names, or raise `Malformed`."""
    # NumPy raises any of these three for a dtype that it does not know.
    with suppress(TypeError, ValueError, SyntaxError):
        dtype: DType = np.dtype(name)
        return dtype
    raise Malformed(f"its dtype cannot be {name!r}")


def plain_dtype(name: object) -> DType:
    """Return a dtype without fields or objects, from its Zarr 2 spelling such as "<f4"."""
    if not (isinstance(name, str) and _DTYPE.fullmatch(name) and any_dtype(name).itemsize):
        raise Malformed(f"its dtype cannot be {name!r}")
    return np.dtype(name)


def unsupported(store: Store, name: str) -> AwkzarrError:
    """Return the error for a codec that awkzarr never runs."""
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
    """Undoes a chain of codecs, given as Zarr 2 configurations in the order of encoding.

    An example is `[{"id": "delta", "dtype": "<i8"}, {"id": "zlib", "level": 1}]`.
    """

    def __init__(self, store: Store, configs: Sequence[Json]) -> None:
        self._store = store
        self._codecs = [_codec(store, config) for config in configs][::-1]

    def decode(self, data: bytes) -> bytes:
        """Return the decoded bytes of a chunk, or raise `Malformed` if the chunk is damaged."""
        for codec in self._codecs:
            is_blosc = isinstance(codec, numcodecs.Blosc)
            try:
                # Blosc trusts the length in its header, and would read past a shorter chunk's end.
                if is_blosc and (
                    len(data) < 16 or int.from_bytes(data[12:16], "little") != len(data)
                ):
                    raise ValueError("it does not have the length that its header gives")
                data = ensure_bytes(codec.decode(data))
            except NotImplementedError:
                raise
            except tuple(_BAD_BYTES) as error:
                # Blosc fails in the same way on damage and on a compressor, such as Snappy, that
                # it was built without.
                if is_blosc and codec.cname not in numcodecs.blosc.list_compressors():
                    raise _not_installed(self._store, f"blosc with {codec.cname}") from error
                raise Malformed(f"it cannot be decoded ({error})") from error
        return data


def _codec(store: Store, config: Json) -> Codec:
    """Return the codec for a configuration, if the codec is harmless and is installed."""
    options = dict(config)
    name = options.pop("id", None)
    if not isinstance(name, str):
        raise Malformed("a codec has no id")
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
        # The options are checked first, as a TypeError from inside the codec would not mean damage.
        signature.bind(**options)
    except TypeError as error:
        raise Malformed(f"its codec {quoted(name)} has wrong options ({error})") from error
    try:
        return numcodecs.get_codec(dict(config))
    except ValueError as error:
        raise Malformed(f"its codec {quoted(name)} has a wrong value ({error})") from error


class _Crc32c:
    """The crc32c codec, which older numcodecs has only if an optional package is installed."""

    def decode(self, data: bytes) -> bytes:
        if google_crc32c.value(data[:-4]).to_bytes(4, "little") != data[-4:]:
            raise ValueError("its checksum is wrong")
        return data[:-4]


class Axis:
    """How one axis of an array is cut into pieces (chunks or shards), as runs of `(size, count)`.

    For a length of 10, `[(2, 3), (4, 1)]` makes three pieces of 2 and one of 4. The last piece may
    reach past the end.
    """

    def __init__(self, length: int, runs: Sequence[tuple[int, int]]) -> None:
        covered = sum(size * count for size, count in runs)
        if not (length <= covered < 2**63 and all(size > 0 and count >= 0 for size, count in runs)):
            raise Malformed("its chunks do not fit its shape")
        self.runs = [run for run in runs if run[1]] or [(1, 0)]
        self._sizes, counts = np.array(self.runs, np.int64).T
        # For each run, the number of its first item and of its first piece.
        self._starts = offsets_from(self._sizes * counts)[:-1]
        self._firsts = offsets_from(counts)[:-1]
        #: How many pieces hold at least one item.
        self.count = self.number_of(length - 1) + 1 if length else 0

    @classmethod
    def regular(cls, length: int, size: int) -> "Axis":
        return cls(length, [(size, -(-length // max(size, 1)))] if length else [])

    def _numbers(self, items: Ints) -> Ints:
        run = self._starts.searchsorted(items, "right") - 1
        numbers: Ints = self._firsts[run] + (items - self._starts[run]) // self._sizes[run]
        return numbers

    def number_of(self, item: int) -> int:
        """Return the number of the piece that holds an item."""
        return int(self._numbers(np.array(item)))

    def extent(self, number: int) -> tuple[int, int]:
        """Return the first item of a piece, and the piece's size."""
        run = int(self._firsts.searchsorted(number, "right")) - 1
        size = self.runs[run][0]
        return int(self._starts[run]) + (number - int(self._firsts[run])) * size, size

    def bands(self, items: Ranges) -> dict[int, tuple[slice, Ranges]]:
        """Split ascending item positions by the piece that holds them.

        For each piece's number, the result has its share as a slice of `items`, and the positions
        of that share inside the piece.
        """
        starts, stops = items.runs
        numbers = Ranges.of(self._numbers(starts), self._numbers(stops - 1) + 1).cover().indices
        firsts = [self.extent(number)[0] for number in numbers.tolist()]
        bounds = pairwise([*items.rank(np.array(firsts)).tolist(), items.count])
        return {
            number: (slice(*ends), items.cut(*ends).shifted(-first))
            for number, first, ends in zip(numbers.tolist(), firsts, bounds, strict=True)
        }


class Sharding(NamedTuple):
    """How chunks are grouped into shards, and how a shard's index of its chunks is stored."""

    #: How each axis is cut into shards, with sizes counted in chunks.
    axes: tuple[Axis, ...]
    index_decoder: Decoder
    index_dtype: DType
    checksum_bytes: int
    index_first: bool


class ChunkGrid(NamedTuple):
    """The chunks of the array at the root of `store`."""

    store: Store
    axes: tuple[Axis, ...]
    #: A key such as "c/3/0" is this prefix, "c/", and then a position joined by the separator.
    key_prefix: str
    separator: str
    sharding: Sharding | None = None
    #: For a 0-d array of Zarr 3, the key of its one chunk, which may be "c" with no number.
    only_key: str | None = None

    @property
    def objects(self) -> Position:
        """How many stored objects (shards, or else chunks) there can be along each axis."""
        return tuple(axis.count for axis in (self.sharding or self).axes)

    def key(self, position: Position) -> str:
        """Return the key of the chunk at a position, or in a sharded array, of the shard."""
        return self.only_key or self.key_prefix + self.separator.join(map(str, position))

    def is_key(self, key: str) -> bool:
        parts = key.removeprefix(self.key_prefix).split(self.separator)
        if len(parts) != len(self.axes) or not all(part.isdecimal() for part in parts):
            return False
        position = tuple(map(int, parts))
        is_inside = all(at < count for at, count in zip(position, self.objects, strict=True))
        return is_inside and key == self.key(position)

    def key_of(self, cell: Position) -> str:
        """Return the key of the object that holds a cell."""
        chunk = _holder(self.axes, cell)
        return self.key(_holder(self.sharding.axes, chunk) if self.sharding else chunk)

    def shape_of(self, chunk: Position) -> Position:
        return tuple(axis.extent(at)[1] for axis, at in zip(self.axes, chunk, strict=True))

    def load(self, chunks: Iterable[Position]) -> Iterator[Loaded]:
        """Fetch some chunks, a few at a time. They may come in another order than given."""
        if (sharding := self.sharding) is None:
            rest = iter(chunks)
            while batch := list(islice(rest, _CHUNKS_AT_ONCE)):
                keys = list(map(self.key, batch))
                yield from zip(batch, keys, self.store.get_many(keys), strict=True)
            return
        placed = sorted((_holder(sharding.axes, chunk), chunk) for chunk in chunks)
        for shard, group in groupby(placed, lambda pair: pair[0]):
            inside = [chunk for _, chunk in group]
            found = self._read(self._spans(shard, inside, sharding))
            yield from ((chunk, self.key(shard), found.get(chunk)) for chunk in inside)

    def _spans(
        self, shard: Position, chunks: list[Position], sharding: Sharding
    ) -> dict[Position, Span]:
        """Return the byte ranges of some chunks in their shard, leaving out chunks not stored."""
        key = self.key(shard)
        size = self.store.size(key)
        if size is None:
            return {}
        corner, shape = zip(*map(Axis.extent, sharding.axes, shard), strict=True)
        index_bytes = 16 * math.prod(shape) + sharding.checksum_bytes
        with parsing(self.store, key):
            if size < index_bytes:
                raise Malformed("it is too short for its index")
            first = 0 if sharding.index_first else size - index_bytes
            raw = bytes(self.store.read(Span(key, first, first + index_bytes, size)) or b"")
            if len(raw) != index_bytes:
                raise Malformed("it changed while it was being read")
            index = np.frombuffer(sharding.index_decoder.decode(raw), sharding.index_dtype)
            entries = index.reshape(*shape, 2)[tuple((np.array(chunks) - corner).T)].tolist()
            spans = {
                chunk: Span(key, start, start + length, size)
                for chunk, (start, length) in zip(chunks, entries, strict=True)
                if start != _ABSENT
            }
            if any(span.stop > size for span in spans.values()):
                raise Malformed("its index points outside it")
        return spans

    def _read(self, spans: dict[Position, Span]) -> dict[Position, bytes]:
        """Fetch the bytes of all spans, in one round trip."""
        chunks, found = list(spans), dict[Position, bytes]()

        def keep(job: int, pieces: list[Bytes | None]) -> None:
            found[chunks[job]] = bytes(pieces[0] or b"")

        self.store.read_each([[span] for span in spans.values()], keep, parallel=False)
        return found


def _holder(axes: Sequence[Axis], position: Position) -> Position:
    """Return the position of the chunk that holds a cell, or of the shard that holds a chunk."""
    return tuple(map(Axis.number_of, axes, position))


class Codecs(NamedTuple):
    """What a chain of Zarr 3 codecs does to a chunk."""

    #: The chunk's axes in the order in which its items are stored.
    order: tuple[int, ...]
    byte_order: Literal["<", ">"]
    #: Undoes the compressors and checksums, which leaves the bytes of the items.
    decoder: Decoder


class _Named(msgspec.Struct):
    """A codec, a dtype or a grid, as Zarr 3 names one. A bare string is short for `name`."""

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


def parse_v3(store: Store, array: ArrayV3, serializer: str) -> tuple[ChunkGrid, Codecs]:
    """Return the grid and the codecs of a Zarr 3 array.

    `serializer` is the codec that must turn the items into bytes, such as "vlen-utf8".
    """
    if array.storage_transformers:
        raise unsupported(store, name_and_options(array.storage_transformers[0])[0])
    axes, codecs, sharding = _axes(store, array), array.codecs, None
    name, options = name_and_options(codecs[0])
    if name == "sharding_indexed" and len(codecs) == 1:
        inner = msgspec.convert(options, _ShardingV3)
        shards, axes = axes, regular_axes(array.shape, inner.chunk_shape)
        codecs, sharding = inner.codecs, _sharding(store, inner, shards, axes)
    name, options = name_and_options(array.chunk_key_encoding)
    if name not in ("v2", "default"):
        raise Malformed(f"its chunk_key_encoding cannot be {name!r}")
    separator = options.get("separator", "." if name == "v2" else "/")
    if separator not in (".", "/"):
        raise Malformed(f"its separator cannot be {separator!r}")
    prefix = "" if name == "v2" else f"c{separator}"
    grid = ChunkGrid(store, axes, prefix, separator, sharding, None if array.shape else prefix[:1])
    return grid, _codecs(store, codecs, serializer, len(axes))


def name_and_options(entry: _Named | str) -> tuple[str, Json]:
    return (entry, {}) if isinstance(entry, str) else (entry.name, entry.configuration or {})


def regular_axes(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """Return the axes of a regular grid. A 0-d array gets one axis, as it is read as one row."""
    if len(shape) != len(chunk_shape):
        raise Malformed("its shape and its chunks do not go together")
    return tuple(map(Axis.regular, shape or (1,), chunk_shape or (1,)))


def _axes(store: Store, array: ArrayV3) -> tuple[Axis, ...]:
    name, options = name_and_options(array.chunk_grid)
    if name == "regular":
        return regular_axes(array.shape, msgspec.convert(options, _RegularGrid).chunk_shape)
    if name != "rectilinear":
        raise AwkzarrError(
            f"{store.name}: awkzarr cannot read the chunk grid {quoted(name)}. Load the data with "
            "the library that wrote it, and pass the result to to_zarr."
        )
    cuts = msgspec.convert(options, _RectilinearGrid).chunk_shapes
    if len(cuts) != len(array.shape):
        raise Malformed("its shape and its chunks do not go together")
    return tuple(
        Axis.regular(length, sizes)
        if isinstance(sizes, int)
        else Axis(length, [(one, 1) if isinstance(one, int) else one for one in sizes])
        for length, sizes in zip(array.shape or (1,), cuts or [1], strict=True)
    )


def _sharding(
    store: Store, inner: _ShardingV3, shards: tuple[Axis, ...], chunks: tuple[Axis, ...]
) -> Sharding:
    """Return the sharding of an array. The sizes in both `shards` and `chunks` count items."""
    names = [name_and_options(codec)[0] for codec in inner.index_codecs]
    axes = []
    for outer, axis in zip(shards, chunks, strict=True):
        side = axis.runs[0][0]
        is_whole = all(size % side == 0 for size, _ in outer.runs)
        if not is_whole or names not in (["bytes"], ["bytes", "crc32c"]):
            raise Malformed("its shards are impossible")
        axes.append(Axis(axis.count, [(size // side, count) for size, count in outer.runs]))
    index = _codecs(store, inner.index_codecs, "bytes", 1)
    dtype, is_first = np.dtype(f"{index.byte_order}u8"), inner.index_location == "start"
    return Sharding(tuple(axes), index.decoder, dtype, 4 * ("crc32c" in names), is_first)


def _codecs(store: Store, codecs: list[_Named | str], serializer: str, ndim: int) -> Codecs:
    configs: list[Json] = []
    order, big_endian = tuple(range(ndim)), False
    for name, options in map(name_and_options, codecs):
        if name == serializer:
            big_endian = options.get("endian") == "big"
        elif name == "blosc":
            # Decoding ignores `cname`, but an error names it if Blosc lacks that compressor.
            configs.append({"id": name, "cname": str(options.get("cname", "lz4"))})
        elif name in ("crc32c", "gzip", "zstd"):
            # The options of these codecs matter only for encoding.
            configs.append({"id": name})
        elif name.startswith("numcodecs."):
            configs.append(options | {"id": name.removeprefix("numcodecs.")})
        elif name != "transpose":
            raise unsupported(store, name)
        elif ndim > 1:
            moved = msgspec.convert(options.get("order"), list[int])
            if sorted(moved) != list(range(ndim)):
                raise Malformed(f"its axes cannot be in the order {moved}")
            order = tuple(order[axis] for axis in moved)
    return Codecs(order, ">" if big_endian else "<", Decoder(store, configs))
