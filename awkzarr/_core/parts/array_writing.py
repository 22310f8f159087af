"""Writes a buffer, or a bundle of buffers, as the objects of one Zarr array."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from awkzarr._core import threads
from awkzarr._core.errors import column_name
from awkzarr._core.format import json_values
from awkzarr._core.format.manifest import StoredEncoding
from awkzarr._core.format.part import (
    CONSTANT,
    LONG_DOUBLE_BITS,
    MAX_CHUNK_BYTES,
    UNCOMPRESSED,
    ZARR,
    ArrayEntry,
    Separator,
    is_long_double,
    narrower_types,
    stored_type,
)
from awkzarr._core.layout.node import DType, Path
from awkzarr._core.parts import codec_choice, codecs, shards, zarr_codecs
from awkzarr._core.parts.codec_choice import even
from awkzarr._core.parts.new_buffers import EndToEnd, NewBuffer, as_stored, constant_of
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array
from awkzarr._core.storage.store import Put

# The most that a shard holds before compression, and the most once narrowed integers are widened.
_SHARD_BYTES, _WIDENED_SHARD_BYTES = 4 << 20, 16 << 20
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
    #: Whether to put small buffers in bundles. None leaves that to `bundles.is_wanted`.
    bundle: bool | None = None
    #: The encodings come from the dataset's settings, and not from the caller.
    inherits_encodings: bool = False
    #: The columns whose values a lossy filter may round. All other values stay as they are.
    new_columns: Collection[Path] = ()
    #: Columns inside `new_columns` whose values must stay as they are nonetheless.
    exact_columns: Collection[Path] = ()
    #: The store's `chunk_separator`.
    separator: Separator = "/"

    def encoding_for(self, path: Path) -> Encoding | None:
        if not self.encodings:
            return None
        prefixes = [path[:n] for n in range(len(path), -1, -1)]
        found = next((self.encodings[one] for one in prefixes if one in self.encodings), None)
        is_new = any(one in self.new_columns for one in prefixes)
        may_round = is_new and not any(one in self.exact_columns for one in prefixes)
        return None if found is None else Encoding(found, self.inherits_encodings, may_round)


class NewArray:
    """A Zarr array that is being written: `choose_layout`, `write` each object, `finished`."""

    def __init__(
        self, path: str, column: Path, buffers: Sequence[NewBuffer], encoding: Encoding | None
    ) -> None:
        """The array holds `buffers` end to end. They have one dtype."""
        self.path, self.column, self.buffers, self.encoding = path, column, buffers, encoding
        dtype = buffers[0].data.dtype
        self._long_double = is_long_double(dtype)
        #: The dtype of the Zarr array, which `choose_layout` may narrow.
        self._dtype: DType = stored_type(dtype)[1]
        #: Stored items per value; a chunk never splits a value.
        self._width = dtype.itemsize // self._dtype.itemsize
        self._values = EndToEnd(buffers)
        self._length = self._values.length * self._width
        #: The size of the buffers in memory.
        self.nbytes = self._length * self._dtype.itemsize
        self.constant: bool | int | float | None = None
        #: The size and the two checksums of each shard, or of each chunk if there are no shards.
        self.objects: list[tuple[int, int, int]] = []
        #: The items that a lossy filter has changed, as they decode, by their object's number.
        self._changed: dict[int, Array] = {}
        #: The objects that a trial of the encoding has already made, by their numbers.
        self._encoded: dict[int, bytes] = {}
        self.entry: ArrayEntry

    def find_constant(self) -> None:
        """Set `constant` if all the items have one value that can be a fill value."""
        values = (constant_of(one.data) for one in self.buffers if len(one.data))
        first = next(values, None)
        if first is not None and all(value == first for value in values):
            self.constant = first

    def choose_layout(self, settings: Settings, part_bytes: int) -> None:
        """Choose the codec and the chunks, and set `entry`. An unsuitable encoding is dropped.

        `part_bytes` is the size of all the buffers that the part is to store.
        """
        self._part_bytes = part_bytes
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
        layout = dict[str, Any](codec=CONSTANT, chunk=self._width)
        if encoding is not None or settings.zarr_format == 2:
            layout = self._layout_for_zarr(settings, encoding or StoredEncoding())
        elif self.constant is not None:
            layout["chunk"] = min(self._length, _SHARD_BYTES)
        elif self._length:
            layout = self._own_layout(settings)
        self.entry = ArrayEntry(
            path=self.path,
            dtype=stored_type(self._dtype)[0],
            length=self._length,
            fill_value=json_values.encode(self.constant or 0, "a constant"),
            separator=settings.separator,
            mantissa_bits=LONG_DOUBLE_BITS if self._long_double else None,
            **layout,
        )
        if self.entry.codec != CONSTANT:
            self.objects = [(0, 0, 0)] * -(-self.entry.chunks // (self.entry.shard or 1))

    def _choice(self, settings: Settings) -> codec_choice.Choice:
        def sample(count: int, size: int) -> Array:
            return self._as_items(self._values.sample(count, -(-size // self._width)))

        is_index = self.buffers[0].role != "data"
        array = codec_choice.Subject(
            self._dtype, self._length, self._width, len(self.buffers), is_index, sample
        )
        return codec_choice.choose(
            array, settings.compression, settings.chunk_bytes, self._part_bytes
        )

    def _own_layout(self, settings: Settings) -> dict[str, Any]:
        """Narrow the array's dtype if it may be, and return the layout for the default codecs."""
        wide = self._dtype
        if settings.compression is not None and self.nbytes >= codec_choice.NARROWED_BYTES:
            for name, (low, high) in narrower_types(self.buffers[0].data.dtype).items():
                if all(one.fits(low, high) for one in self.buffers):
                    self._dtype = np.dtype(name)
                    break
        codec, typesize, chunk = self._choice(settings)
        size = self._dtype.itemsize
        layout = {"codec": codec, "chunk": chunk, "typesize": 0 if typesize == size else typesize}
        if chunk < self._length:
            items = min(_SHARD_BYTES // size, _WIDENED_SHARD_BYTES // wide.itemsize)
            slots = min(max(items // chunk, 1), _SHARD_CHUNKS)
            layout["shard"] = even(-(-self._length // chunk), slots)
        return layout

    def _layout_for_zarr(self, settings: Settings, encoding: StoredEncoding) -> dict[str, Any]:
        size, width = self._dtype.itemsize, self._width
        most = (settings.chunk_bytes or _ZARR_CHUNK_BYTES) // size // width
        count = max(self._length // width, 1)
        wanted = min(encoding.chunks, count) if encoding.chunks else even(count, most or 1)
        chunk = width * min(wanted, MAX_CHUNK_BYTES // size // width)
        compressors = encoding.compressors
        if compressors is None:
            codec = self._choice(settings).codec if self._length else UNCOMPRESSED
            if codec == UNCOMPRESSED and settings.compression and encoding.filters:
                # The trial saw the values without the filters, which are there to help a codec.
                codec = codec_choice.USUAL_CODEC
            compressors = zarr_codecs.as_texts(codecs.chunk_metadata(codec, size, 0)[1:-1])
        try:
            metadata = zarr_codecs.metadata(
                self._dtype,
                self._length,
                chunk,
                encoding.filters,
                compressors,
                settings.zarr_format,
                settings.separator,
            )
        except zarr_codecs.BAD_CODEC as error:
            raise ValueError(f"{column_name(self.column)}: no valid encoding: {error}") from error
        return {"codec": ZARR, "chunk": chunk, "metadata": json.dumps(metadata, allow_nan=False)}

    def _as_items(self, values: Array) -> Array:
        return np.ascontiguousarray(as_stored(values), self._dtype)

    def _items(self, number: int, *, measuring: bool = False) -> Array:
        """Return the items of the shard or chunk with this number, contiguous and in its dtype."""
        step = self.entry.chunk * (self.entry.shard or 1) // self._width
        start = number * step
        return self._as_items(self._values.stretch(start, start + step, measuring=measuring))

    def write(self, number: int, put: Put, zarr_format: int, progress: Progress) -> None:
        """Measure, encode and store the shard or chunk with this number."""
        entry, items, total = self.entry, self._items(number, measuring=True), 0
        if entry.metadata is not None:
            data = self._encoded.pop(number, None) or self._through_zarr(number, items)
            checksum = zlib.crc32(data)
        else:
            typesize = entry.typesize or items.itemsize
            chunks = codecs.encode(items, entry.codec, typesize, entry.chunk)
            if entry.shard:
                data, checksum, total = shards.make(
                    chunks, entry.shard, entry.chunk * items.itemsize
                )
            else:
                checksum = int(chunks.checksums()[0])
                data = b"".join([chunks.heads.tobytes(), *chunks.bodies, codecs.CRC.pack(checksum)])
        put(entry.key(number, zarr_format), data)
        self.objects[number] = len(data), checksum, total
        progress.advance(len(items) * self.nbytes // self._length)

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
        data, chunk = as_stored(self.buffers[0].data).copy(), self.entry.chunk
        for number, items in self._changed.items():
            data[number * chunk : (number + 1) * chunk] = items
        return data

    def finished(self) -> ArrayEntry:
        """Return the entry for the part document, once all objects are written."""
        sizes, checksums, totals = zip(*self.objects, strict=True) if self.objects else ((), (), ())
        totals = totals if self.entry.shard else ()
        return msgspec.structs.replace(self.entry, sizes=sizes, checksums=checksums, totals=totals)
