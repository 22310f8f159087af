"""Zarr 2 object arrays with a `vlen-array`, `vlen-utf8` or `vlen-bytes` filter.

A decompressed chunk is a count of cells, then each cell as a length in bytes and the bytes.
Counts and lengths are little-endian uint32.
"""

import base64
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise, product
from typing import Annotated, Any, Literal

import msgspec
import numcodecs
import numpy as np
from awkward.contents import Content

from awkzarr._errors import AwkzarrError
from awkzarr._foreign.buffers import CHUNKS_AT_ONCE
from awkzarr._foreign.codecs import Decoder, unsupported
from awkzarr._foreign.damage import MalformedError, damaged, parsing
from awkzarr._foreign.metadata import Json, Metadata, Size, plain_dtype
from awkzarr._numpy import layouts
from awkzarr._numpy.arrays import check_memory, lengths
from awkzarr._numpy.numpy_in import layout_of
from awkzarr._ranges import Array, Ints, Ranges
from awkzarr._stores.store import Store

_FILTERS = ("vlen-array", "vlen-utf8", "vlen-bytes")
# Up to here, each chunk is asked for by name, which needs no listing.
_FEW_CHUNKS = 1024
# NumPy cannot make an object array with rows this large, not even one of no rows.
_MAX_ROW_CELLS = 2**60

#: The position of a cell in the array, or of a chunk in the grid of chunks.
Position = tuple[int, ...]


class _ObjectArray(msgspec.Struct):
    """The `.zarray` of an object array."""

    shape: Annotated[tuple[Size, ...], msgspec.Meta(max_length=32)]
    chunks: tuple[Size, ...]
    order: Literal["C", "F"]
    filters: Annotated[list[Json], msgspec.Meta(min_length=1)]
    compressor: Json | None
    dimension_separator: Literal[".", "/", ""] | None = None
    fill_value: Any = None


def is_object_array(found: Metadata) -> bool:
    return found.zarr_format == 2 and found.is_array and found.document.get("dtype") in ("|O", "O")


def is_readable(found: Metadata) -> bool:
    """Whether it is an object array with one of the filters that we read."""
    match found.document.get("filters"):
        case [{"id": name}, *_]:
            return is_object_array(found) and name in _FILTERS
    return False


class CellGrid:
    """The cells of an object array, as bytes; None where a chunk was never written."""

    def __init__(self, store: Store, found: Metadata) -> None:
        self.store, self.attrs = store, found.attrs
        with parsing(store, ".zarray"):
            array = msgspec.convert(found.document, _ObjectArray)
            first, *others = array.filters
            self.filter = msgspec.convert(first.get("id"), str)
            if self.filter not in _FILTERS:
                raise unsupported(store, self.filter)
            #: The dtype of the items in a cell.
            self.dtype = plain_dtype(first.get("dtype") if self.filter == "vlen-array" else "u1")
            self._decoder = Decoder(
                store, [*others, array.compressor] if array.compressor else others
            )
            # An array of no dimensions is read as one row.
            self.shape, self._chunks = array.shape or (1,), array.chunks or (1,)
            if len(self.shape) != len(self._chunks) or not all(self._chunks):
                raise MalformedError("its shape and its chunks do not go together")
            if math.prod(side or 1 for side in self.shape[1:]) >= _MAX_ROW_CELLS:
                raise MalformedError(f"its shape cannot be {self.shape}")
            self._fill = self._fill_of(array.fill_value)
        self._order, self._separator = array.order, array.dimension_separator or "."
        self._grid = tuple(-(-n // c) for n, c in zip(self.shape, self._chunks, strict=True))
        self._last: tuple[Position, Array] | None = None

        stored = self._stored_sizes()
        #: Whether cells can be None.
        self.optional = self._fill is None and len(stored) < math.prod(self._grid)
        #: A guess at the memory that all cells take, as chunks are compressed.
        self.nbytes = 2 * sum(stored) + 8 * math.prod(self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last": None}

    def _fill_of(self, value: object) -> bytes | None:
        """Zarr leaves out a chunk of strings that all equal the fill value."""
        if self.filter == "vlen-array" or not isinstance(value, str):
            return None
        try:
            return value.encode() if self.filter == "vlen-utf8" else base64.b64decode(value)
        except ValueError as error:
            raise MalformedError(f"its fill_value cannot be {value!r}") from error

    def _key(self, position: Position) -> str:
        return self._separator.join(map(str, position))

    def key_of(self, cell: Position) -> str:
        """The chunk that holds a cell."""
        return self._key(tuple(int(i) // c for i, c in zip(cell, self._chunks, strict=True)))

    def _stored_sizes(self) -> list[int]:
        """The size of each chunk that is stored; of none, if many chunks cannot be listed."""
        if not all(self._grid):
            return []
        if math.prod(self._grid) <= _FEW_CHUNKS:
            keys = [self._key(position) for position in product(*map(range, self._grid))]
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

    def read(self, rows: Ranges, *window: Ints) -> Array:
        """An object array of the cells in some ordered rows.

        `window` has the ordered positions to keep along each further axis; by default all.
        """
        axes = [rows, *map(Ranges.at, window)]
        axes += [Ranges.between(0, size) for size in self.shape[len(axes) :]]
        check_memory(64 * math.prod(axis.count for axis in axes))
        cells = np.full([axis.count for axis in axes], self._fill, object)
        if not cells.size:
            return cells
        bands = [_bands(axis, side) for axis, side in zip(axes, self._chunks, strict=True)]
        for position, chunk in self._load(product(*bands)):
            places, inside = zip(*(b[i] for b, i in zip(bands, position, strict=True)), strict=True)
            cells[places] = chunk[np.ix_(*inside)]
        return cells

    def _load(self, positions: Iterator[Position]) -> Iterator[tuple[Position, Array]]:
        while batch := list(islice(positions, CHUNKS_AT_ONCE)):
            # HyperSpy puts a whole signal in one chunk, which each row would decode again.
            if (last := self._last) is not None and last[0] in batch:
                batch.remove(last[0])
                yield last
            keys = list(map(self._key, batch))
            for position, key, data in zip(batch, keys, self.store.get_many(keys), strict=True):
                if data is not None:
                    with parsing(self.store, key):
                        self._last = last = position, self._split(self._decoder.decode(data))
                    yield last
                elif not self.optional and self._fill is None:
                    raise damaged(self.store, key, "it has gone since the array was opened")

    def _split(self, data: bytes) -> Array:
        """The cells of a decompressed chunk, in the chunk's shape."""
        count, declared = math.prod(self._chunks), int.from_bytes(data[:4], "little")
        if len(data) >= 4 and declared != count:
            raise MalformedError(f"it declares {declared} cells, but a chunk has {count}")
        # Checked first, because numcodecs makes room for the cells before it looks at any.
        if len(data) < 4 + 4 * count:
            raise MalformedError(f"it is too short for its {count} cells")
        try:
            # All three filters frame their cells alike, and this one leaves them as bytes.
            cells: Array = numcodecs.VLenBytes().decode(data)
        except ValueError as error:
            raise MalformedError(f"it ends before the last of its {count} cells") from error
        items = cells.tolist()
        sizes = lengths(items)
        if (used := 4 + 4 * count + int(sizes.sum())) != len(data):
            raise MalformedError(f"its cells take {used} bytes, but it has {len(data)}")
        if (sizes % self.dtype.itemsize).any():
            raise MalformedError(f"a cell is not a whole number of {self.dtype} items")
        if self.filter == "vlen-utf8":
            try:
                # The separator keeps a character from starting in one cell and ending in the next.
                b"\n".join(items).decode()
            except UnicodeDecodeError as error:
                raise MalformedError("a cell is not UTF-8") from error
        return cells.reshape(self._chunks, order=self._order)

    def items(self, cells: list[bytes]) -> tuple[Array, Ints]:
        """The items of cells, end to end in native byte order, and how many each cell has."""
        flat = np.frombuffer(bytearray().join(cells), self.dtype)
        native = flat.astype(self.dtype.newbyteorder("="), copy=False)
        return native, lengths(cells) // self.dtype.itemsize

    def arranged(self, content: Content, present: Array) -> Content:
        """The layout of some rows, given that of the cells in them that are present."""
        if self.optional:
            content = layouts.optional(present.reshape(-1), content)
        return layouts.regular(content, present.shape)


def _bands(positions: Ranges, side: int) -> dict[int, tuple[slice, Ints]]:
    """For each chunk along an axis: which of some positions it has, and where it has them."""
    numbers = positions.groups(side).indices
    bounds = pairwise([*positions.rank(numbers * side).tolist(), positions.count])
    return {
        number: (slice(*ends), positions.cut(*ends).indices - number * side)
        for number, ends in zip(numbers.tolist(), bounds, strict=True)
    }


def is_present(cells: Array) -> Array:
    """Which cells are not None."""
    present = np.fromiter((cell is not None for cell in cells.flat), bool, cells.size)
    return present.reshape(cells.shape)


class VlenArray:
    """The rows of an object array whose cells are flat arrays, strings or bytes."""

    def __init__(self, grid: CellGrid) -> None:
        self._grid, self.grid = grid, grid.shape[1:]
        self.length, self.attrs, self.nbytes = grid.shape[0], grid.attrs, grid.nbytes
        self.form = self.read(Ranges.between(0, 0)).form

    def read(self, rows: Ranges, *window: Ints) -> Content:
        grid = self._grid
        cells = grid.read(rows, *window)
        present = is_present(cells)
        if grid.filter == "vlen-array":
            flat, counts = grid.items(cells[present].tolist())
            content = layouts.lists(counts, layout_of(flat))
        else:
            content = layouts.strings(cells[present].tolist(), text=grid.filter == "vlen-utf8")
        return grid.arranged(content, present)
