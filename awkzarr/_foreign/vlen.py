"""Zarr 2 object arrays with a `vlen-array`, `vlen-utf8` or `vlen-bytes` filter.

A decompressed chunk is a count of cells, then each cell as a length in bytes and the bytes.
Counts and lengths are little-endian uint32.
"""

import base64
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import Any

import numpy as np

from awkzarr._errors import AwkzarrError
from awkzarr._foreign.codecs import Chain, unsupported
from awkzarr._foreign.metadata import Node, damaged, interpreting, plain_dtype, sizes
from awkzarr._numpy import arrays, numpy_in
from awkzarr._numpy.arrays import Array, Integers
from awkzarr._numpy.numpy_in import Content
from awkzarr._ranges import Ranges
from awkzarr._stores.store import Store

_FILTERS = ("vlen-array", "vlen-utf8", "vlen-bytes")
_LENGTH = struct.Struct("<I")
_CHUNKS_AT_ONCE = 64
# Up to here, each chunk is asked for by name, which needs no listing.
_FEW_CHUNKS = 1024

Place = tuple[int, ...]


def is_object_array(node: Node) -> bool:
    return node.version == 2 and node.is_array and node.metadata.get("dtype") in ("|O", "O")


def is_readable(node: Node) -> bool:
    with suppress(LookupError, TypeError):
        return is_object_array(node) and node.metadata["filters"][0]["id"] in _FILTERS
    return False


class Cells:
    """The cells of an object array, as bytes; None where a chunk was never written."""

    def __init__(self, store: Store, node: Node) -> None:
        self.store, self.attrs = store, node.attrs
        metadata = node.metadata
        with interpreting(store, ".zarray"):
            if not metadata["filters"]:
                raise ValueError("an object array needs a filter")
            first, *others = metadata["filters"]
            self.kind = first["id"]
            if self.kind not in _FILTERS:
                raise unsupported(store, str(self.kind))
            self.dtype = plain_dtype(first["dtype"] if self.kind == "vlen-array" else "u1")
            compressor = metadata["compressor"]
            self._chain = Chain(store, [*others, compressor] if compressor else others)

            # An array of no dimensions is read as one row.
            self.shape = sizes(metadata["shape"], "shape") or (1,)
            self._chunks = sizes(metadata["chunks"], "chunks", least=1) or (1,)
            if len(self.shape) != len(self._chunks) or len(self.shape) > 32:
                raise ValueError("its shape and its chunks do not go together")
            self._order = metadata["order"]
            self._separator = metadata.get("dimension_separator") or "."
            if self._order not in ("C", "F") or self._separator not in (".", "/"):
                raise ValueError("its order or its dimension_separator is unknown")
            self._fill = self._fill_of(metadata.get("fill_value"))
        self._grid = tuple(-(-n // c) for n, c in zip(self.shape, self._chunks, strict=True))
        self._last: tuple[Place, Array] | None = None

        stored = self._stored_sizes()
        #: Whether cells can be None.
        self.optional = self._fill is None and len(stored) < math.prod(self._grid)
        self.nbytes = 2 * sum(stored) + 8 * math.prod(self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last": None}

    def _fill_of(self, value: object) -> bytes | None:
        """Zarr leaves out a chunk of strings that all equal the fill value."""
        if self.kind == "vlen-array" or not isinstance(value, str):
            return None
        return value.encode() if self.kind == "vlen-utf8" else base64.b64decode(value)

    def _key(self, place: Place) -> str:
        return self._separator.join(map(str, place))

    def key_of(self, cell: Place) -> str:
        """The chunk that holds a cell."""
        return self._key(tuple(int(i) // c for i, c in zip(cell, self._chunks, strict=True)))

    def _stored_sizes(self) -> list[int]:
        if not all(self._grid):
            return []
        if math.prod(self._grid) <= _FEW_CHUNKS:
            keys = [self._key(place) for place in product(*map(range, self._grid))]
            return [size for size in self.store.size_many(keys) if size is not None]
        with suppress(OSError, NotImplementedError, AwkzarrError):
            return [size for key, size in self.store.sizes("").items() if self._is_chunk(key)]
        return []

    def _is_chunk(self, key: str) -> bool:
        parts = key.split(self._separator)
        return len(parts) == len(self._grid) and all(
            part.isdecimal() and part == str(int(part)) and int(part) < count
            for part, count in zip(parts, self._grid, strict=True)
        )

    def read(self, rows: Integers) -> Array:
        """An object array of the cells in some rows."""
        shape = (len(rows), *self.shape[1:])
        arrays.check_room(64 * math.prod(shape))
        cells = np.full(shape, self._fill, object)
        if not cells.size:
            return cells
        bands = {
            int(rows[at[0]]) // self._chunks[0]: at for at in arrays.groups(rows // self._chunks[0])
        }
        for place, chunk in self._load(product(bands, *map(range, self._grid[1:]))):
            at = bands[place[0]]
            sides = list(zip(place, self._chunks, self.shape, strict=True))[1:]
            # Chunks at the edges are padded to the full shape.
            inside: list[Any] = [slice(n - i * side) for i, side, n in sides]
            target: list[Any] = [slice(i * side, (i + 1) * side) for i, side, _ in sides]
            cells[(at, *target)] = chunk[(rows[at] % self._chunks[0], *inside)]
        return cells

    def _load(self, places: Iterator[Place]) -> Iterator[tuple[Place, Array]]:
        while batch := list(islice(places, _CHUNKS_AT_ONCE)):
            # HyperSpy puts a whole signal in one chunk, which each row would decode again.
            if (last := self._last) is not None and last[0] in batch:
                batch.remove(last[0])
                yield last
            keys = list(map(self._key, batch))
            for place, key, data in zip(batch, keys, self.store.get_many(keys), strict=True):
                if data is not None:
                    with interpreting(self.store, key):
                        self._last = last = place, self._split(self._chain.decode(data))
                    yield last
                elif not self.optional and self._fill is None:
                    raise damaged(self.store, key, "it has gone since the array was opened")

    def _split(self, data: bytes) -> Array:
        count, cells, stop = math.prod(self._chunks), [], _LENGTH.size
        unpack = _LENGTH.unpack_from
        try:
            if (declared := unpack(data)[0]) != count:
                raise ValueError(f"it declares {declared} cells, but a chunk has {count}")
            for _ in range(count):
                start = stop + 4
                stop = start + unpack(data, stop)[0]
                cells.append(data[start:stop])
        except struct.error:
            raise ValueError(f"it ends after {len(cells)} of its {count} cells") from None
        if stop != len(data):
            raise ValueError(f"its cells take {stop} bytes, but it has {len(data)}")
        if (numpy_in.lengths(cells) % self.dtype.itemsize).any():
            raise ValueError(f"a cell is not a whole number of {self.dtype} items")
        if self.kind == "vlen-utf8":
            b"\n".join(cells).decode()
        return arrays.objects(cells, count).reshape(self._chunks, order=self._order)

    def items(self, cells: list[bytes]) -> tuple[Array, Integers]:
        """The items of cells, end to end in native byte order, and how many each cell has."""
        flat = np.frombuffer(bytearray().join(cells), self.dtype)
        native = flat.astype(self.dtype.newbyteorder("="), copy=False)
        return native, numpy_in.lengths(cells) // self.dtype.itemsize

    def arranged(self, content: Content, present: Array) -> Content:
        """Put the cells that are present in their places in a grid."""
        if self.optional:
            content = numpy_in.optional(present.reshape(-1), content)
        return numpy_in.regular(content, present.shape)


def is_present(cells: Array) -> Array:
    present = np.fromiter((cell is not None for cell in cells.flat), bool, cells.size)
    return present.reshape(cells.shape)


class VlenArray:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self.length, self.attrs, self.nbytes = cells.shape[0], cells.attrs, cells.nbytes
        with interpreting(cells.store, ".zarray"):
            self.form = self.read(Ranges.between(0, 0)).form

    def read(self, rows: Ranges) -> Content:
        source = self._cells
        cells = source.read(rows.indices)
        present = is_present(cells)
        if source.kind == "vlen-array":
            flat, counts = source.items(cells[present].tolist())
            content = numpy_in.lists(counts, numpy_in.layout_of(flat))
        else:
            text = source.kind == "vlen-utf8"
            content = numpy_in.strings(cells[present].tolist(), text=text, parameters={})
        return source.arranged(content, present)
