"""Reads anndata's Awkward Arrays: Zarr groups with a form, a length and one array for each buffer.

Other programs that store the output of `ak.to_buffers` write the same kind of group.
"""

import json
import math
import re
import sys
from collections.abc import Mapping
from itertools import starmap
from typing import Any

import awkward as ak
import msgspec
import numpy as np
from awkward.contents import Content
from awkward.forms import Form

from awkzarr._adapters.zarr_arrays import (
    ArrayV3,
    ChunkGrid,
    Decoder,
    Json,
    Metadata,
    Size,
    any_dtype,
    damaged,
    load_metadata,
    name_and_options,
    parse_v3,
    parsing,
    plain_dtype,
    regular_axes,
)
from awkzarr._core.errors import AwkzarrError, FormatVersionError, Malformed, printable, quoted
from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.builders import zeros
from awkzarr._core.layout.node import MAX_LENGTH, DType, Gather, Node, Piece, Tree
from awkzarr._core.layout.row_source import RandomAccess
from awkzarr._core.layout.traversal import rebuilt
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.storage.store import Store

_OWN_ATTRS = ("encoding-type", "encoding-version", "form", "length")
# A form names its buffers, so a name such as "../x" would read outside the group.
_BUFFER_NAME = re.compile(r"\w[\w-]{0,200}", re.ASCII)


class _Attrs(msgspec.Struct):
    form: str | dict[str, Any]
    length: Size


def is_awkward(found: Metadata) -> bool:
    """Whether a group is anndata's "awkward-array", or has its attributes "form" and "length"."""
    attrs, form = found.attrs, found.attrs.get("form")
    # Other groups may have a "form" and a "length" too, so look for the key "class" in the form.
    is_plain = "length" in attrs and isinstance(form, str | dict) and "class" in form
    return not found.is_array and (attrs.get("encoding-type") == "awkward-array" or is_plain)


class AwkwardGroup(RandomAccess):
    """The rows of a group of buffers. `assemble` reads them, as it reads a dataset's rows."""

    def __init__(self, store: Store, group: Metadata) -> None:
        self._attrs = {key: value for key, value in group.attrs.items() if key not in _OWN_ATTRS}
        version = group.attrs.get("encoding-version")
        if "encoding-type" in group.attrs and version != "0.1.0":
            raise FormatVersionError(
                f"{store.name}: anndata wrote this array in its encoding {quoted(str(version))}, "
                'and awkzarr knows only "0.1.0". Read it with anndata.'
            )
        with parsing(store, ".zattrs" if group.zarr_format == 2 else "zarr.json"):
            attrs = msgspec.convert(group.attrs, _Attrs)
            stored_form, node = _parse_form(store, attrs.form)
            buffers = _open_buffers(store, stored_form.expected_from_buffers())
            self._tree = _tree(node, stored_form, buffers)
            if attrs.length > self._tree.length:
                raise Malformed(
                    f"it gives {attrs.length} rows, but the buffers hold {self._tree.length}"
                )
        self.name, self.node, self.length = store.name, node, attrs.length
        self.nbytes = sum(len(buffer) * buffer.dtype.itemsize for buffer in buffers.values())

    def read(self, rows: Ranges, *window: Ints) -> Content:
        pieces = [Piece(self._tree, rows)] if rows.count else []
        return assembly.build(assembly.run(assembly.assemble(self._tree.node, pieces), _fetch))


def _parse_form(store: Store, stored: str | dict[str, Any]) -> tuple[Form, Node]:
    """Return a stored form both as awkward's Form, which names the buffers, and as a Node."""
    try:
        document = json.loads(stored) if isinstance(stored, str) else stored
        if not isinstance(document, dict | str):
            raise Malformed("its form is not a JSON object")
        form = ak.forms.from_dict(document)
        return form, forms.from_form(form)
    except KeyError as error:
        raise Malformed(f"its form lacks {error}") from error
    except (ValueError, RecursionError) as error:
        raise Malformed(f"its form is impossible ({error})") from error
    except (TypeError, AssertionError) as error:
        # Awkward raises these errors for a wrong form and for its own bugs alike, so they are not
        # reported as damage.
        raise AwkzarrError(
            f"{store.name}: awkward {ak.__version__} cannot read the form of this array "
            f"({type(error).__name__}: {printable(str(error)):.200})."
        ) from error


def _open_buffers(store: Store, dtypes: Mapping[str, DType]) -> dict[str, "_Buffer"]:
    if not all(map(_BUFFER_NAME.fullmatch, dtypes)):
        raise Malformed("its form has a key that is not the name of a buffer")
    buffers = {}
    for name, array in zip(dtypes, load_metadata(store, list(dtypes)), strict=True):
        if array is None or not array.is_array:
            raise damaged(store, name, "the array is missing")
        buffer = buffers[name] = _Buffer(store, name, array)
        if buffer.dtype != dtypes[name]:
            raise buffer.damaged(f"it holds {buffer.dtype}, not {dtypes[name]}")
    return buffers


def _tree(node: Node, form: Form, buffers: Mapping[str, "_Buffer"]) -> Tree:
    """Return the tree of stored buffers for a node. `form` is the same node as awkward's Form."""
    below = form.contents if form.is_record or form.is_union else [getattr(form, "content", None)]
    children = [_tree(child, below[i], buffers) for i, child in enumerate(node.children)]
    own = [buffers[f"{form.form_key}-{role}"] for role in node.roles]
    length = _capacity(form, list(map(len, own)), [child.length for child in children])
    return Tree(node, min(length, MAX_LENGTH), own, children)


def _capacity(form: Form, buffers: list[int], children: list[int]) -> int:
    """Return how many rows a form can have, given the lengths of its buffers and its children.

    The group stores only the length of the top node. For the others, `assemble` checks offsets and
    indexes against this number, so nothing is read past the end of a buffer. Rows that take no
    bytes, such as records without fields, have no limit.
    """
    if form.is_unknown:
        return 0
    if form.is_numpy:
        size: int = math.prod(form.inner_shape)
        return buffers[0] // size if size else MAX_LENGTH
    if form.is_regular:
        return children[0] // int(form.size) if form.size else MAX_LENGTH
    if isinstance(form, ak.forms.ListOffsetForm):
        return max(buffers[0] - 1, 0)
    if isinstance(form, ak.forms.BitMaskedForm):
        return min(8 * buffers[0], children[0])
    if form.is_list or form.is_indexed or form.is_union:
        return min(buffers)
    # A record, a byte mask or no mask: each row has one item in every buffer and child.
    return min(buffers + children, default=MAX_LENGTH)


class _ArrayV2(msgspec.Struct):
    shape: tuple[Size]
    chunks: tuple[Size]
    dtype: str
    filters: list[Json] | None
    compressor: Json | None


class _Buffer:
    """A one-dimensional Zarr array of numbers, as a `Stored` buffer that `_fetch` reads."""

    def __init__(self, group: Store, name: str, array: Metadata) -> None:
        self._group, self._name = group, name
        self._store = store = group.child(name)
        with parsing(store, array.document_name):
            if array.zarr_format == 2:
                v2 = msgspec.convert(array.document, _ArrayV2)
                [self._length], self._stored_dtype = v2.shape, plain_dtype(v2.dtype)
                self._grid = ChunkGrid(store, regular_axes(v2.shape, v2.chunks), "", ".")
                configs = [*(v2.filters or ()), v2.compressor]
                self._decoder = Decoder(store, [config for config in configs if config])
            else:
                v3 = msgspec.convert(array.document, ArrayV3)
                [self._length] = msgspec.convert(v3.shape, tuple[Size])
                self._grid, (_, byte_order, self._decoder) = parse_v3(store, v3, "bytes")
                self._stored_dtype = _dtype(v3).newbyteorder(byte_order)
            self.dtype = self._stored_dtype.newbyteorder("=")
            #: The value of the items in a chunk that the writer left out.
            self._fill = _fill(array.document.get("fill_value"), self.dtype)

    def __len__(self) -> int:
        return self._length

    def damaged(self, problem: str) -> Exception:
        return damaged(self._group, self._name, problem)

    def take(self, items: Ranges) -> Array:
        """Return some items, reading only the chunks that hold them."""
        ordered, grid = items.cover(), self._grid
        result = zeros((ordered.count,), self.dtype)
        if not ordered.count:
            return result
        bands = grid.axes[0].bands(ordered)
        for chunk, key, data in grid.load((number,) for number in bands):
            places, inside = bands[chunk[0]]
            if data is None:
                result[places] = self._fill
            else:
                inside.take(self._decode(key, data, *grid.shape_of(chunk)), out=result[places])
        return items.within(ordered).take(result)

    def _decode(self, key: str, data: bytes, length: int) -> Array:
        with parsing(self._store, key):
            data = self._decoder.decode(data)
            if len(data) != length * self._stored_dtype.itemsize:
                raise Malformed(f"it holds {len(data)} bytes, not {length} items")
        return np.frombuffer(data, self._stored_dtype)


def _fetch(requests: list[Gather]) -> list[Array]:
    """Answer a plan's requests for the items of `_Buffer`s."""

    def taken(buffer: object, items: Ranges) -> Array:
        assert isinstance(buffer, _Buffer)
        return buffer.take(items)

    def in_memory(request: Gather) -> Gather:
        everything = [Ranges.between(0, items.count) for items in request.rows]
        return Gather(request.dtype, list(starmap(taken, request.sources)), everything)

    return assembly.from_memory(list(map(in_memory, requests)))


def _dtype(array: ArrayV3) -> DType:
    name, options = name_and_options(array.data_type)
    if name.startswith("numpy."):
        # "numpy.datetime64" with the scale factor 1 and the unit "s" becomes "datetime64[1s]".
        name = f"{name.removeprefix('numpy.')}[{options.get('scale_factor')}{options.get('unit')}]"
    return plain_dtype(any_dtype(name).str)


def _fill(value: Any, dtype: DType) -> Array:
    """Parse a fill value from JSON: `0`, `"NaN"`, bits as in `"0x7fc00000"`, or `[real, imag]`."""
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
        # NumPy raises any of these three if a value does not fit a dtype.
        raise Malformed(f"its fill_value cannot be {value!r}") from error


def without_view_state(data: ak.Array | ak.Record) -> ak.Array | ak.Record:
    """Return an array or a record without the parameters that anndata puts on a slice.

    They point to the AnnData object in memory that the slice belongs to, and must not be stored.
    """
    if "anndata" not in sys.modules:
        return data

    def unmarked(layout: Content) -> Content:
        if layout.parameter("_view_args") is None:
            return layout
        kept = {key: value for key, value in layout.parameters.items() if key != "_view_args"}
        if kept.get("__list__") == "AwkwardArrayView":
            del kept["__list__"]
        return layout.copy(parameters=kept or None)

    is_record = isinstance(data, ak.Record)
    marked = data.layout.array if is_record else data.layout
    if (layout := rebuilt(marked, unmarked)) is marked:
        return data
    array = ak.Array(layout, behavior=data.behavior, attrs=data.attrs)
    return array[int(data.layout.at)] if is_record else array
