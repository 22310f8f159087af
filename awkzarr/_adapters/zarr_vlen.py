"""Reads Zarr 2 object arrays with a `vlen-*` filter, and Zarr 3 arrays of strings or bytes.

A decompressed chunk is a count of cells, then each cell as a length in bytes and the bytes. Counts
and lengths are little-endian uint32.
"""

import base64
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import product
from operator import contains
from typing import Annotated, Any, Literal

import msgspec
import numcodecs
import numpy as np
from awkward.contents import Content

from awkzarr._adapters.numpy_in import layout_of
from awkzarr._adapters.zarr_arrays import (
    ArrayV3,
    Axis,
    ChunkGrid,
    Decoder,
    Json,
    Metadata,
    Position,
    Shape,
    Size,
    damaged,
    parse_v3,
    parsing,
    plain_dtype,
    regular_axes,
    unsupported,
)
from awkzarr._core.errors import AwkzarrError, Malformed
from awkzarr._core.layout import builders, forms
from awkzarr._core.layout.builders import check_memory, lengths
from awkzarr._core.layout.row_source import RandomAccess
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.storage.store import Store

_FILTERS = ("vlen-array", "vlen-utf8", "vlen-bytes")
#: The codec for each Zarr 3 data type. A codec lays out cells like the Zarr 2 filter of its name.
_V3_FILTERS = {"string": "vlen-utf8", "variable_length_bytes": "vlen-bytes", "bytes": "vlen-bytes"}
# With up to this many chunks, each chunk's size is asked for by key, which needs no listing.
_FEW_CHUNKS = 1024
# NumPy cannot make an object array with rows this large, not even one of no rows.
_MAX_ROW_CELLS = 2**60


class _ObjectArray(msgspec.Struct):
    """The `.zarray` of an object array."""

    shape: Shape
    chunks: tuple[Size, ...]
    order: Literal["C", "F"]
    filters: Annotated[list[Json], msgspec.Meta(min_length=1)]
    compressor: Json | None
    dimension_separator: Literal[".", "/", ""] | None = None
    fill_value: Any = None


def _v3_filter(found: Metadata) -> str | None:
    kind = found.document.get("data_type") if found.zarr_format == 3 else None
    return _V3_FILTERS.get(str(kind.get("name") if isinstance(kind, dict) else kind))


def is_object_array(found: Metadata) -> bool:
    """Whether metadata is that of an array whose cells vary in length."""
    is_v2 = found.zarr_format == 2 and found.document.get("dtype") in ("|O", "O")
    return found.is_array and (is_v2 or _v3_filter(found) is not None)


def is_readable(found: Metadata) -> bool:
    """Whether metadata is that of an object array with a filter that awkzarr reads."""
    match found.document.get("filters"):
        case [{"id": name}, *_]:
            return is_object_array(found) and name in _FILTERS
    return is_object_array(found) and found.zarr_format == 3


class CellGrid:
    """The cells of an object array, as bytes. Cells of a chunk that is not stored may be None."""

    def __init__(self, store: Store, found: Metadata) -> None:
        self.store, self.attrs = store, found.attrs
        #: The dtype of the items in a cell.
        self.dtype = plain_dtype("u1")
        with parsing(store, found.document_name):
            array: _ObjectArray | ArrayV3
            if v3_filter := _v3_filter(found):
                array, self.filter = msgspec.convert(found.document, ArrayV3), v3_filter
                self._grid, (self._order, _, self._decoder) = parse_v3(store, array, v3_filter)
            else:
                array = msgspec.convert(found.document, _ObjectArray)
                self._parse_v2(array)
            # An array of no dimensions is read as one row.
            self.shape = array.shape or (1,)
            if math.prod(side or 1 for side in self.shape[1:]) >= _MAX_ROW_CELLS:
                raise Malformed(f"its shape cannot be {self.shape}")
            self._fill = self._fill_of(array.fill_value, is_required=v3_filter is not None)
        self._last: tuple[Position, Array] | None = None

        stored = self._stored_sizes()
        #: Whether cells can be None.
        self.optional = self._fill is None and len(stored) < math.prod(self._grid.objects)
        #: A guess at the memory that all cells take, as chunks are compressed.
        self.nbytes = 2 * sum(stored) + 8 * math.prod(self.shape)

    def _parse_v2(self, array: _ObjectArray) -> None:
        first, *others = array.filters
        self.filter = msgspec.convert(first.get("id"), str)
        if self.filter not in _FILTERS:
            raise unsupported(self.store, self.filter)
        if self.filter == "vlen-array":
            self.dtype = plain_dtype(first.get("dtype"))
        codecs = [*others, array.compressor] if array.compressor else others
        self._decoder = Decoder(self.store, codecs)
        axes = regular_axes(array.shape, array.chunks)
        self._grid = ChunkGrid(self.store, axes, "", array.dimension_separator or ".")
        self._order = tuple(range(len(axes)))[:: -1 if array.order == "F" else 1]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last": None}

    def _fill_of(self, value: object, *, is_required: bool) -> bytes | None:
        """Return the cell that fills a chunk which is not stored, or None if there is no such cell.

        Zarr leaves out a chunk of strings that all equal the fill value.
        """
        if self.filter == "vlen-array" or not (is_required or isinstance(value, str)):
            return None
        with suppress(ValueError):
            if isinstance(value, str):
                return value.encode() if self.filter == "vlen-utf8" else base64.b64decode(value)
            if self.filter == "vlen-bytes":
                return bytes(msgspec.convert(value, list[int]))
        raise Malformed(f"its fill_value cannot be {value!r}")

    def key_of(self, cell: Position) -> str:
        """Return the key of the object that holds a cell."""
        return self._grid.key_of(cell)

    def _stored_sizes(self) -> list[int]:
        """Return each stored object's size, or `[]` if they are many and cannot be listed."""
        grid = self._grid
        if not all(grid.objects):
            return []
        if math.prod(grid.objects) <= _FEW_CHUNKS:
            keys = [grid.key(position) for position in product(*map(range, grid.objects))]
            return [size for size in self.store.size_many(keys) if size is not None]
        with suppress(OSError, NotImplementedError, AwkzarrError):
            return [size for key, size in self.store.sizes("").items() if grid.is_key(key)]
        return []

    def read(self, rows: Ranges, *window: Ints) -> Array:
        """Return an object array of the cells in some rows, which are in ascending order.

        `window` has the ascending positions to keep along each further axis; by default all.
        """
        axes = [rows, *map(Ranges.at, window)]
        axes += [Ranges.between(0, size) for size in self.shape[len(axes) :]]
        check_memory(64 * math.prod(axis.count for axis in axes))
        cells = np.full([axis.count for axis in axes], self._fill, object)
        if not cells.size:
            return cells
        bands = list(map(Axis.bands, self._grid.axes, axes))
        for position, chunk in self._load(bands):
            places, inside = zip(*(b[i] for b, i in zip(bands, position, strict=True)), strict=True)
            cells[places] = chunk[np.ix_(*(some.indices for some in inside))]
        return cells

    def _load(self, numbers: Sequence[Collection[int]]) -> Iterator[tuple[Position, Array]]:
        """Yield the position and the cells of each stored chunk with these numbers on its axes."""
        known = None
        # Cache the last decoded chunk: HyperSpy puts a whole signal in one chunk, which the read of
        # each row would otherwise decode again.
        if (last := self._last) is not None and all(map(contains, numbers, last[0])):
            known = last[0]
            yield last
        for position, key, data in self._grid.load(
            one for one in product(*numbers) if one != known
        ):
            if data is not None:
                with parsing(self.store, key):
                    cells = self._split(self._decoder.decode(data), self._grid.shape_of(position))
                self._last = position, cells
                yield position, cells
            elif not self.optional and self._fill is None:
                raise damaged(self.store, key, "it has gone since the array was opened")

    def _split(self, data: bytes, shape: Position) -> Array:
        """Return the cells of a decompressed chunk, in the chunk's shape."""
        count, declared = math.prod(shape), int.from_bytes(data[:4], "little")
        if len(data) >= 4 and declared != count:
            raise Malformed(f"it declares {declared} cells, but a chunk has {count}")
        # numcodecs allocates all the declared cells before it reads any, so check the size first.
        if len(data) < 4 + 4 * count:
            raise Malformed(f"it is too short for its {count} cells")
        try:
            # All three filters lay out their cells alike, and VLenBytes leaves the cells as bytes.
            cells: Array = numcodecs.VLenBytes().decode(data)
        except ValueError as error:
            raise Malformed(f"it ends before the last of its {count} cells") from error
        items = cells.tolist()
        sizes = lengths(items)
        if (used := 4 + 4 * count + int(sizes.sum())) != len(data):
            raise Malformed(f"its cells take {used} bytes, but it has {len(data)}")
        if (sizes % self.dtype.itemsize).any():
            raise Malformed(f"a cell is not a whole number of {self.dtype} items")
        if self.filter == "vlen-utf8":
            try:
                # The separator keeps a character from starting in one cell and ending in the next.
                b"\n".join(items).decode()
            except UnicodeDecodeError as error:
                raise Malformed("a cell is not UTF-8") from error
        stored = cells.reshape([shape[axis] for axis in self._order])
        return stored.transpose(np.argsort(self._order))

    def items(self, cells: list[bytes]) -> tuple[Array, Ints]:
        """Return the cells' items end to end in native byte order, and each cell's item count."""
        flat = np.frombuffer(bytearray().join(cells), self.dtype)
        native = flat.astype(self.dtype.newbyteorder("="), copy=False)
        return native, lengths(cells) // self.dtype.itemsize

    def arranged(self, content: Content, present: Array) -> Content:
        """Return the layout of some rows, from the flat layout of their cells that are present."""
        if self.optional:
            content = builders.optional(present.reshape(-1), content)
        return builders.regular(content, present.shape)


def is_present(cells: Array) -> Array:
    """Return a mask of the cells that are not None."""
    present = np.fromiter((cell is not None for cell in cells.flat), bool, cells.size)
    return present.reshape(cells.shape)


class VlenArray(RandomAccess):
    """The rows of an object array whose cells are flat arrays, strings or bytes."""

    def __init__(self, grid: CellGrid) -> None:
        self._grid, self.grid = grid, grid.shape[1:]
        self.name, self._attrs = grid.store.name, grid.attrs
        self.length, self.nbytes = grid.shape[0], grid.nbytes
        self.node = forms.from_form(self.read(Ranges.between(0, 0)).form)

    def read(self, rows: Ranges, *window: Ints) -> Content:
        grid = self._grid
        cells = grid.read(rows, *window)
        present = is_present(cells)
        if grid.filter == "vlen-array":
            flat, counts = grid.items(cells[present].tolist())
            content = builders.lists(counts, layout_of(flat))
        else:
            content = builders.strings(cells[present].tolist(), text=grid.filter == "vlen-utf8")
        return grid.arranged(content, present)
