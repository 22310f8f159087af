"""Writes a buffer as a Zarr array: its codec and chunks, its encoded objects and its metadata."""

import json
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from awkzarr._core import threads
from awkzarr._core.errors import FormatVersionError, Malformed, column_name, printable
from awkzarr._core.format import json_values
from awkzarr._core.format.documents import load_json
from awkzarr._core.format.manifest import StoredEncoding
from awkzarr._core.format.part import (
    CONSTANT,
    LONG_DOUBLE_BITS,
    MAX_CHUNK_BYTES,
    UNCOMPRESSED,
    ZARR,
    ArrayEntry,
    is_long_double,
    stored_type,
    zarr_fill_value,
)
from awkzarr._core.layout.node import Path
from awkzarr._core.parts import codecs, zarr_codecs
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, slices
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Put

_SHARD_BYTES = 4 << 20
_SHARD_CHUNKS = 4096
# Chunks for zarr-python are large, as its overhead per chunk is a hundred times awkzarr's.
_ZARR_CHUNK_BYTES = 1 << 20


class Encoding(NamedTuple):
    """A user's codecs for one buffer, and whether they may be dropped or may change values."""

    stored: StoredEncoding
    #: True if the codecs come from the dataset's settings. They are then dropped if unsuitable.
    is_inherited: bool
    #: True if the values are new, so that a lossy filter may round them.
    may_round: bool


@dataclass(frozen=True)
class Settings:
    """How to store a part's buffers."""

    compression: str | None = "auto"
    chunk_bytes: int | None = None
    zarr_format: int = 3
    #: The user's codecs by column path. The longest match wins: "muons.pt" overrides "muons".
    encodings: Mapping[Path, StoredEncoding] = field(default_factory=dict)
    #: Put small buffers in bundles.
    bundle: bool = False
    #: The encodings come from the dataset's settings, and not from the caller.
    inherits_encodings: bool = False
    #: The columns whose values a lossy filter may round. All other values stay as they are.
    new_columns: Collection[Path] = ()
    #: Columns inside `new_columns` whose values must stay as they are nonetheless.
    exact_columns: Collection[Path] = ()

    def encoding_for(self, path: Path) -> Encoding | None:
        if not self.encodings:
            return None
        prefixes = [path[:n] for n in range(len(path), -1, -1)]
        found = next((self.encodings[one] for one in prefixes if one in self.encodings), None)
        is_new = any(one in self.new_columns for one in prefixes)
        may_round = is_new and not any(one in self.exact_columns for one in prefixes)
        return None if found is None else Encoding(found, self.inherits_encodings, may_round)


def _even(total: int, most: int, multiple: int = 1) -> int:
    """Return the size for cutting `total` into the fewest equal pieces of about `most` or less.

    Equal pieces keep the last one's padding small: 130 in pieces of at most 100 gives 65.
    """
    size = -(-total // -(-total // most))
    return -(-size // multiple) * multiple


def constant_of(data: Array) -> bool | int | float | None:
    """Return the value of all of a buffer's items, or None if they differ.

    The value becomes a Zarr fill value, so it is also None unless every reader parses it exactly.
    """
    if data.dtype.kind == "c":
        return None
    bits = data.view(f"u{data.itemsize}")
    first = bits[0]
    if first != bits[-1] or first != bits[len(bits) // 2]:
        return None
    value: bool | int | float = data[0].item()
    exact = first <= 1 if data.dtype.kind == "b" else abs(value) < 2**53 and (value or not first)
    varies = (np.count_nonzero(bits[block] != first) for block in slices(len(bits)))
    return value if exact and not any(varies) else None


class NewArray:
    """A Zarr array that is being written: `choose_layout`, `write` each object, `finished`."""

    def __init__(self, path: str, column: Path, data: Array, encoding: Encoding | None) -> None:
        self.path, self.column, self.encoding = path, column, encoding
        self.is_index = not path.endswith("data")
        self.long_double = is_long_double(data.dtype)
        self.dtype, stored = stored_type(data.dtype)
        #: Stored items per value; a chunk never splits a value.
        self.width = data.itemsize // stored.itemsize
        self.data = (np.ascontiguousarray(data) if self.long_double else data).view(stored)
        self.constant: bool | int | float | None = None
        #: The codec of a bundle, which was chosen before its buffers were put together.
        self.choice: codecs.Candidate | None = None
        #: The size and the checksum of each shard, or of each chunk if there are no shards.
        self.objects: list[tuple[int, int]] = []
        #: The items that a lossy filter has changed, as they decode, by their object's number.
        self._changed: dict[int, Array] = {}
        #: The objects that a trial of the encoding has already made, by their numbers.
        self._encoded: dict[int, bytes] = {}
        self.entry: ArrayEntry

    def choose_layout(self, settings: Settings) -> None:
        """Choose the codec and the chunks, and set `entry`. An unsuitable encoding is dropped."""
        if self.encoding is None:
            return self._lay_out(settings, None)
        wanted, is_inherited, may_round = self.encoding
        if may_round and not is_inherited:
            return self._lay_out(settings, wanted)
        unfiltered = msgspec.structs.replace(wanted, filters=())
        fallbacks = [unfiltered] if wanted.filters and unfiltered != StoredEncoding() else []
        for encoding in (wanted, *fallbacks):
            try:
                if self._suits(settings, encoding, may_round=may_round):
                    return None
            except Exception:
                # A codec may raise anything. If it came from the dataset's settings and not from
                # the caller, try the next fallback instead of failing the write.
                if not is_inherited:
                    raise
        self.encoding, self._changed, self._encoded = None, {}, {}
        return self._lay_out(settings, None)

    def _suits(self, settings: Settings, encoding: StoredEncoding, *, may_round: bool) -> bool:
        """Whether all values survive a trial of `encoding`: exactly, or rounded if allowed."""
        self._lay_out(settings, encoding)
        self._changed, self._encoded = {}, {}
        unfit: list[int] = []

        @np.errstate(all="ignore")
        def try_object(number: int) -> None:
            if unfit:
                return
            items = self._items(number)
            self._encoded[number] = self._through_zarr(number, items)
            back = self._changed.get(number)
            if back is None or (
                may_round and zarr_codecs.is_rounded(items, back, encoding.filters)
            ):
                return
            unfit.append(number)

        threads.each(try_object, range(len(self.objects)))
        return not unfit

    def _lay_out(self, settings: Settings, encoding: StoredEncoding | None) -> None:
        data, layout = self.data, dict[str, Any](codec=CONSTANT, chunk=self.width)
        if encoding is not None or settings.zarr_format == 2:
            layout = self._layout_for_zarr(settings, encoding or StoredEncoding())
        elif self.constant is not None:
            layout["chunk"] = min(len(data), _SHARD_BYTES)
        elif len(data):
            choice = self.choice or codecs.choose(
                data, settings.compression, is_index=self.is_index
            )
            most = max(
                (settings.chunk_bytes or choice.chunk_bytes) // data.itemsize // self.width, 1
            )
            # Blosc shuffles bits only in whole groups of eight items.
            multiple = 8 if min(most, len(data)) >= 64 else 1
            most -= most % multiple
            chunk = _even(len(data) // self.width, most, multiple) * self.width
            layout = {"codec": choice.codec, "chunk": chunk}
            if chunk < len(data):
                slots = min(max(_SHARD_BYTES // (chunk * data.itemsize), 1), _SHARD_CHUNKS)
                layout["shard"] = _even(-(-len(data) // chunk), slots)
        self.entry = ArrayEntry(
            path=self.path,
            dtype=self.dtype,
            length=len(data),
            fill_value=json_values.encode(self.constant or 0, "a constant"),
            mantissa_bits=LONG_DOUBLE_BITS if self.long_double else None,
            **layout,
        )
        if self.entry.codec != CONSTANT:
            self.objects = [(0, 0)] * -(-self.entry.chunks // (self.entry.shard or 1))

    def _layout_for_zarr(self, settings: Settings, encoding: StoredEncoding) -> dict[str, Any]:
        data = self.data
        most = (settings.chunk_bytes or _ZARR_CHUNK_BYTES) // data.itemsize // self.width
        count = max(len(data) // self.width, 1)
        wanted = min(encoding.chunks, count) if encoding.chunks else _even(count, most or 1)
        chunk = self.width * min(wanted, MAX_CHUNK_BYTES // data.itemsize // self.width)
        compressors = encoding.compressors
        if compressors is None:
            compression = settings.compression if len(data) else None
            codec = codecs.choose(data, compression, is_index=self.is_index).codec
            compressors = zarr_codecs.as_texts(codecs.chunk_metadata(codec, data.itemsize, 0)[1:-1])
        try:
            metadata = zarr_codecs.metadata(
                data.dtype, len(data), chunk, encoding.filters, compressors, settings.zarr_format
            )
        except zarr_codecs.BAD_CODEC as error:
            raise ValueError(f"{column_name(self.column)}: no valid encoding: {error}") from error
        return {"codec": ZARR, "chunk": chunk, "metadata": json.dumps(metadata, allow_nan=False)}

    def _items(self, number: int) -> Array:
        step = self.entry.chunk * (self.entry.shard or 1)
        return self.data[number * step : (number + 1) * step]

    def write(self, number: int, put: Put, zarr_format: int, progress: Progress) -> None:
        """Encode and store the shard or chunk with this number."""
        entry, items = self.entry, self._items(number)
        if entry.metadata is not None:
            data = self._encoded.pop(number, None) or self._through_zarr(number, items)
            checksum = zlib.crc32(data)
        elif entry.shard:
            chunks = codecs.encode(items, entry.codec, entry.chunk)
            data, checksum = codecs.make_shard(chunks, entry.shard)
        else:
            ((body, tail),) = codecs.encode(items, entry.codec, entry.chunk)
            data, (checksum,) = body + tail, codecs.CRC.unpack(tail)
        put(entry.key(number, zarr_format), data)
        self.objects[number] = len(data), checksum
        progress.advance(items.nbytes)

    def _through_zarr(self, number: int, items: Array) -> bytes:
        column, metadata = column_name(self.column), self.entry.metadata
        assert metadata is not None
        try:
            codec = zarr_codecs.OneChunk(metadata, items.dtype, self.entry.chunk)
            data = codec.encode(items)
            back = codec.decode(data)[: len(items)] if self.encoding else items
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{column}: its encoding cannot store its values: {error}") from error
        if items.dtype.kind in "biu" and not np.array_equal(back, items):
            at = int(np.flatnonzero(back != items)[0])
            raise ValueError(
                f"{column}: its filters would turn {items[at]} into {back[at]}. "
                "Give them a wider or a signed type."
            )
        if back is not items and back.tobytes() != items.tobytes():
            self._changed[number] = back
        return data

    def as_read(self) -> Array | None:
        """Return the written items as a read gives them, or None if no filter changed any."""
        if not self._changed:
            return None
        data, chunk = self.data.copy(), self.entry.chunk
        for number, items in self._changed.items():
            data[number * chunk : (number + 1) * chunk] = items
        return data

    def finished(self) -> ArrayEntry:
        """Return the entry for the part document, once all objects are written."""
        sizes, checksums = zip(*self.objects, strict=True) if self.objects else ((), ())
        return msgspec.structs.replace(self.entry, sizes=sizes, checksums=checksums)


def array_metadata(entry: ArrayEntry, rows: int, zarr_format: int) -> dict[str, dict[str, Any]]:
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
    chain = codecs.chunk_metadata(codec, entry.item_size, entry.chunk)
    grid = [entry.chunk * (entry.shard or 1)]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [entry.length],
        "data_type": entry.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": zarr_fill_value(entry.fill_value, entry.dtype),
        "codecs": [codecs.shard_metadata(entry.chunk, chain)] if entry.shard else chain,
    }
