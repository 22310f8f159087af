"""Writes a tree as a part: one Zarr array per buffer, and then the part's record."""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from awkzarr import _threads
from awkzarr._chunks import array_metadata, codecs, parts, shards, zarr_codecs
from awkzarr._chunks.parts import StoredArray, StoredPart, StoredTree
from awkzarr._errors import column_name
from awkzarr._format import documents, values
from awkzarr._format.manifest import PartEntry, new_part_name
from awkzarr._format.part import (
    CONSTANT,
    LONG_DOUBLE_BITS,
    MAX_CONSTANT_BYTES,
    ZARR,
    ArrayRecord,
    NodeRecord,
    PartRecord,
    is_long_double,
    stored_type,
)
from awkzarr._nodes.base import Path, Tree
from awkzarr._nodes.plan import summarise
from awkzarr._progress import Progress
from awkzarr._ranges import Array, Ranges, blocks
from awkzarr._stores import groups
from awkzarr._stores.store import Put, Store

_SHARD_BYTES = 4 << 20
_SHARD_CHUNKS = 4096
# zarr-python's overhead per chunk is a hundred times ours.
_ZARR_CHUNK_BYTES = 1 << 20
_PARALLEL_BYTES = 256 << 10
_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+")


@dataclass(frozen=True)
class Encoding:
    """How to store one column's values through zarr-python."""

    filters: Any = None
    compressors: Any = "auto"
    #: In items.
    chunks: int | None = None


@dataclass(frozen=True)
class Settings:
    compression: str | None = "auto"
    chunk_bytes: int | None = None
    zarr_format: int = 3
    #: By the path of a column or of one above it; the longest path counts.
    encodings: Mapping[Path, Encoding] = field(default_factory=dict)

    def encoding_for(self, path: Path) -> Encoding | None:
        prefixes = (path[:n] for n in range(len(path), -1, -1))
        return next((self.encodings[one] for one in prefixes if one in self.encodings), None)


def _even(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal pieces of at most about `most`, so that padding stays small."""
    size = -(-total // -(-total // most))
    return -(-size // multiple) * multiple


def _equal(a: Array, b: Array) -> bool:
    return all((a[block] == b[block]).all() for block in blocks(len(a)))


def _constant(data: Array) -> bool | int | float | None:
    """The one value of a buffer, if it has just one and every Zarr reader will parse it exactly."""
    if data.dtype.kind == "c":
        return None
    bits = data.view(f"u{data.itemsize}")
    first = bits[0]
    if first != bits[-1] or first != bits[len(bits) // 2]:
        return None
    value: bool | int | float = data[0].item()
    exact = first <= 1 if data.dtype.kind == "b" else abs(value) < 2**53 and (value or not first)
    varies = (np.count_nonzero(bits[block] != first) for block in blocks(len(bits)))
    return value if exact and not any(varies) else None


class _Array:
    """One buffer on its way to the store."""

    def __init__(self, path: str, column: Path, data: Array, encoding: Encoding | None) -> None:
        self.path, self.column, self.encoding = path, column, encoding
        self.is_index = not path.endswith("data")
        self.long_double = is_long_double(data.dtype)
        self.dtype, stored = stored_type(data.dtype)
        #: Stored items per value; a chunk never splits a value.
        self.width = data.itemsize // stored.itemsize
        self.data = (np.ascontiguousarray(data) if self.long_double else data).view(stored)
        self.constant: bool | int | float | None = None
        self.objects: list[tuple[int, int]] = []
        self.record: ArrayRecord

    def plan(self, settings: Settings) -> None:
        """Choose its codec and its chunks."""
        data, layout = self.data, dict[str, Any](codec=CONSTANT, chunk=self.width)
        if self.encoding is not None or settings.zarr_format == 2:
            layout = self._plan_for_zarr(settings)
        elif self.constant is not None:
            layout["chunk"] = min(len(data), _SHARD_BYTES)
        elif len(data):
            choice = codecs.choose(data, settings.compression, is_index=self.is_index)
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
        self.record = ArrayRecord(
            path=self.path,
            dtype=self.dtype,
            length=len(data),
            fill_value=values.encode(self.constant or 0, "a constant"),
            mantissa_bits=LONG_DOUBLE_BITS if self.long_double else None,
            **layout,
        )
        if self.record.codec != CONSTANT:
            self.objects = [(0, 0)] * -(-self.record.chunks // (self.record.shard or 1))

    def _plan_for_zarr(self, settings: Settings) -> dict[str, Any]:
        data, encoding = self.data, self.encoding or Encoding()
        most = (settings.chunk_bytes or _ZARR_CHUNK_BYTES) // data.itemsize // self.width
        count = max(len(data) // self.width, 1)
        chunk = self.width * (
            min(encoding.chunks, count) if encoding.chunks else _even(count, most or 1)
        )
        compressors = encoding.compressors
        if compressors == "auto":
            compression = settings.compression if len(data) else None
            codec = codecs.choose(data, compression, is_index=self.is_index).codec
            compressors = codecs.zarr_codecs(codec, data.itemsize, 0)[1:-1]
        try:
            metadata = zarr_codecs.metadata(
                data.dtype, len(data), chunk, encoding.filters, compressors, settings.zarr_format
            )
        except (TypeError, ValueError, AttributeError, KeyError) as error:
            raise ValueError(f"{column_name(self.column)}: no valid encoding: {error}") from error
        return {"codec": ZARR, "chunk": chunk, "metadata": json.dumps(metadata, allow_nan=False)}

    def write(self, number: int, put: Put, zarr_format: int, progress: Progress) -> None:
        """Encode and store one of its objects."""
        record = self.record
        step = record.chunk * (record.shard or 1)
        items = self.data[number * step : (number + 1) * step]
        if record.metadata is not None:
            data = self._through_zarr(record.metadata, items)
            checksum = zlib.crc32(data)
        elif record.shard:
            chunks = codecs.encode(items, record.codec, record.chunk)
            data, checksum = shards.assemble(chunks, record.shard)
        else:
            ((body, tail),) = codecs.encode(items, record.codec, record.chunk)
            data, (checksum,) = body + tail, codecs.CRC.unpack(tail)
        put(record.key(number, zarr_format), data)
        self.objects[number] = len(data), checksum
        progress.advance(items.nbytes)

    def _through_zarr(self, metadata: str, items: Array) -> bytes:
        column = column_name(self.column)
        try:
            codec = zarr_codecs.OneChunk(metadata, items.dtype, self.record.chunk)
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
        return data

    def finished(self) -> ArrayRecord:
        sizes, checksums = zip(*self.objects, strict=True) if self.objects else ((), ())
        return msgspec.structs.replace(self.record, sizes=sizes, checksums=checksums)


class _Draft:
    """A part's arrays, numbered. Equal index buffers, and buffers already stored, get one each."""

    def __init__(self, folder: str, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self.arrays: list[_Array | ArrayRecord] = []
        self._numbers: dict[object, list[int]] = {}
        self._constant_bytes = 0

    def add(self, tree: Tree, path: Path = ()) -> Callable[[], NodeRecord]:
        """Take in a tree's buffers. Its record can be made once it is summarised."""
        node = tree.node
        buffers = {
            role: self._number(buffer, role, path)
            for role, buffer in zip(node.roles, tree.buffers, strict=True)
        }
        below = [
            self.add(child, path if label is None else (*path, label))
            for label, child in zip(node.labels, tree.children, strict=True)
        ]
        return lambda: NodeRecord(tree.length, buffers, tree.summary, tuple([r() for r in below]))

    def _number(self, buffer: Any, role: str, path: Path) -> int:
        if isinstance(buffer, StoredArray):
            alike = self._numbers.setdefault(buffer.record.path, [])
            if not alike:
                alike.append(len(self.arrays))
                self.arrays.append(buffer.record)
                self._constant_bytes += buffer.nbytes * (buffer.record.codec == CONSTANT)
            return alike[0]
        if role != "data":
            sample = buffer[:: len(buffer) // 64 + 1].tobytes()
            alike = self._numbers.setdefault((buffer.dtype, len(buffer), sample), [])
            for number in alike:
                if isinstance(other := self.arrays[number], _Array) and _equal(buffer, other.data):
                    return number
            alike.append(len(self.arrays))
        label = _UNSAFE.sub("_", ".".join(path)).strip(".")[-60:]
        name = "-".join(filter(None, [str(len(self.arrays)), label, role]))
        encoding = self._settings.encoding_for(path) if role == "data" else None
        self.arrays.append(_Array(f"{self._folder}/{name}", path, buffer, encoding))
        return len(self.arrays) - 1

    def fresh(self) -> list[_Array]:
        """The arrays to be written, with the constant ones marked as far as the limit allows."""
        arrays = [array for array in self.arrays if isinstance(array, _Array)]
        for array in arrays if self._settings.zarr_format == 3 else ():
            size = array.data.nbytes
            if array.encoding is None and 0 < size <= MAX_CONSTANT_BYTES - self._constant_bytes:
                array.constant = _constant(array.data)
                self._constant_bytes += size * (array.constant is not None)
        return arrays


def _summary_tasks(tree: Tree, rows: Ranges) -> list[Callable[[], None]]:
    if isinstance(tree, StoredTree) or tree.summary is not None:
        return []
    if tree.node.labels and None not in tree.node.labels:
        return [task for child in tree.children for task in _summary_tasks(child, rows)]
    return [partial(summarise, tree, rows)]


def write_part(store: Store, tree: Tree, settings: Settings, progress: Progress) -> StoredPart:
    """Write a checked tree. Buffers that are already in this store are only pointed to."""
    form, name = documents.encode_form(tree.node), new_part_name()
    folder, zarr_format = parts.folder_of(name), settings.zarr_format
    draft = _Draft(folder, settings)
    make_nodes = draft.add(tree)
    arrays = draft.fresh()
    size = sum(array.data.nbytes for array in arrays if array.constant is None)
    parallel = size > _PARALLEL_BYTES
    progress.expect(size)

    def describe(put: Put, array: _Array) -> None:
        array.plan(settings)
        for key, data in array_metadata.objects(array.record, tree.length, zarr_format).items():
            put(key, data)

    groups.ensure(store, ["parts"], zarr_format)
    try:
        # Icechunk takes no chunk of an array before its metadata.
        with store.putting() as put:
            _threads.each(partial(describe, put), arrays, parallel=parallel)
        with store.putting() as put:
            # Slow shards first, so that the threads finish together.
            tasks: list[Callable[[], None]] = [
                partial(array.write, number, put, zarr_format, progress)
                for array in sorted(
                    arrays, key=lambda one: one.is_index or "lz4" in one.record.codec
                )
                for number in range(len(array.objects))
            ]
            tasks += _summary_tasks(tree, tree.all().rows)
            _threads.each(lambda task: task(), tasks, parallel=parallel)
        records = (one.finished() if isinstance(one, _Array) else one for one in draft.arrays)
        record = PartRecord(name=name, form=form, nodes=make_nodes(), arrays=tuple(records))
        attribute = documents.seal(record)
        objects = groups.group_objects(folder, documents.attributes(attribute), zarr_format)
        for key, data in objects.items():
            store.put(key, data)
    except BaseException:
        discard(store, [name])
        raise
    extent = max(node.length for node in record.nodes.descend())
    entry = PartEntry(name, tree.length, attribute["checksum"], extent)
    return StoredPart(store, zarr_format, entry, record, tree.node)


def discard(store: Store, names: list[str]) -> None:
    """Remove parts that nothing refers to. What cannot be removed now waits for `vacuum`."""
    for name in names if store.mutable else ():
        with suppress(OSError):
            store.delete(parts.folder_of(name))
