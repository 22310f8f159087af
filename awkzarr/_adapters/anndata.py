"""Groups with a form, a length and the buffers of `ak.to_buffers`, as anndata and others write."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import awkward as ak
import msgspec
import numpy as np
from awkward.contents import Content
from awkward.forms import Form

from awkzarr._adapters.zarr_chunks import parse_chunking
from awkzarr._adapters.zarr_metadata import (
    MalformedError,
    Metadata,
    Size,
    damaged,
    load_metadata,
    parsing,
)
from awkzarr._core.errors import AwkzarrError, FormatVersionError, printable, quoted
from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.builders import zeros
from awkzarr._core.layout.node import MAX_LENGTH, DType, Gather, Node, Piece, Tree
from awkzarr._core.layout.row_source import RandomAccess
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.storage.store import Store

# JOINED: Another tool's one-dimensional Zarr arrays, as buffers that `assemble` can read from.
#
# zarr-python is not used: it would unpickle a chunk if the metadata said so, and hands a cut chunk
# to Blosc unchecked. Nor is our own chunk reader, which needs the checksums and sizes of a part.


class ForeignBuffer:
    """The array `name` in a group. It is a `Stored` buffer, for `fetch` to read."""

    def __init__(self, group: Store, name: str, array: Metadata) -> None:
        self._group, self._name, self._store = group, name, group.child(name)
        self._chunking = parse_chunking(self._store, array)
        self.dtype = self._chunking.dtype.newbyteorder("=")

    def __len__(self) -> int:
        return self._chunking.length

    def damaged(self, problem: str) -> Exception:
        return damaged(self._group, self._name, problem)

    def take(self, items: Ranges) -> Array:
        """Some items, for which only the chunks that hold them are read."""
        ordered, grid = items.cover(), self._chunking.grid
        result = zeros((ordered.count,), self.dtype)
        if not ordered.count:
            return result
        bands = grid.axes[0].bands(ordered)
        for chunk, key, data in grid.load((number,) for number in bands):
            places, inside = bands[chunk[0]]
            if data is None:
                result[places] = self._chunking.fill
            else:
                inside.take(self._decode(key, data, *grid.shape_of(chunk)), out=result[places])
        return items.within(ordered).take(result)

    def _decode(self, key: str, data: bytes, length: int) -> Array:
        chunking = self._chunking
        with parsing(self._store, key):
            data = chunking.decoder.decode(data)
            if len(data) != length * chunking.dtype.itemsize:
                raise MalformedError(f"it holds {len(data)} bytes, not {length} items")
        return np.frombuffer(data, chunking.dtype)


def fetch(requests: list[Gather]) -> list[Array]:
    """Answer a plan's requests for the items of `ForeignBuffer`s."""

    def in_memory(buffer: object, items: Ranges) -> tuple[Array, Ranges]:
        assert isinstance(buffer, ForeignBuffer)
        return buffer.take(items), Ranges.between(0, items.count)

    return assembly.from_memory(
        [Gather(dtype, [in_memory(*source) for source in sources]) for dtype, sources in requests]
    )


_OWN_ATTRS = ("encoding-type", "encoding-version", "form", "length")
# A form names its buffers, so a name such as "../x" would read outside the group.
_BUFFER_NAME = re.compile(r"\w[\w-]{0,200}", re.ASCII)


class _Attrs(msgspec.Struct):
    form: str | dict[str, Any]
    length: Size


def is_awkward(found: Metadata) -> bool:
    """Whether it is anndata's "awkward-array", or a plain group with the same two attributes."""
    attrs, form = found.attrs, found.attrs.get("form")
    # "form" and "length" are common words, but only awkward's forms name a class.
    is_plain = "length" in attrs and isinstance(form, str | dict) and "class" in form
    return not found.is_array and (attrs.get("encoding-type") == "awkward-array" or is_plain)


class AwkwardGroup(RandomAccess):
    """The rows of one such group. They are read as a dataset's are, by `assemble` on a tree."""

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
                raise MalformedError(
                    f"it gives {attrs.length} rows, but the buffers hold {self._tree.length}"
                )
        self.name, self.node, self.length = store.name, node, attrs.length
        self.nbytes = sum(len(buffer) * buffer.dtype.itemsize for buffer in buffers.values())

    def read(self, rows: Ranges, *window: Ints) -> Content:
        pieces = [Piece(self._tree, rows)] if rows.count else []
        return assembly.build(assembly.run(assembly.assemble(self._tree.node, pieces), fetch))


def _parse_form(store: Store, stored: str | dict[str, Any]) -> tuple[Form, Node]:
    """A stored form as awkward's, which names the buffers, and as our node."""
    try:
        document = json.loads(stored) if isinstance(stored, str) else stored
        if not isinstance(document, dict | str):
            raise MalformedError("its form is not a JSON object")
        form = ak.forms.from_dict(document)
        return form, forms.from_form(form)
    except KeyError as error:
        raise MalformedError(f"its form lacks {error}") from error
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"its form is impossible ({error})") from error
    except (TypeError, AssertionError) as error:
        # Awkward raises these for a wrong form, and would also for a fault of its own.
        raise AwkzarrError(
            f"{store.name}: awkward {ak.__version__} cannot read the form of this array "
            f"({type(error).__name__}: {printable(str(error)):.200})."
        ) from error


def _open_buffers(store: Store, dtypes: Mapping[str, DType]) -> dict[str, ForeignBuffer]:
    if not all(map(_BUFFER_NAME.fullmatch, dtypes)):
        raise MalformedError("its form has a key that is not the name of a buffer")
    buffers = {}
    for name, array in zip(dtypes, load_metadata(store, list(dtypes)), strict=True):
        if array is None or not array.is_array:
            raise damaged(store, name, "the array is missing")
        buffer = buffers[name] = ForeignBuffer(store, name, array)
        if buffer.dtype != dtypes[name]:
            raise buffer.damaged(f"it holds {buffer.dtype}, not {dtypes[name]}")
    return buffers


def _tree(node: Node, form: Form, buffers: Mapping[str, ForeignBuffer]) -> Tree:
    """The tree for a node, whose form is `form`."""
    below = form.contents if form.is_record or form.is_union else [getattr(form, "content", None)]
    children = [_tree(child, below[i], buffers) for i, child in enumerate(node.children)]
    own = [buffers[f"{form.form_key}-{role}"] for role in node.roles]
    length = _capacity(form, list(map(len, own)), [child.length for child in children])
    return Tree(node, min(length, MAX_LENGTH), own, children)


def _capacity(form: Form, buffers: list[int], children: list[int]) -> int:
    """How many rows a form can have, given the lengths of its buffers and of its children.

    Only the top's length is stored. Below it, `assemble` checks offsets and indexes against this
    number, so nothing is read past the end of a buffer. Rows that take no bytes, such as records
    without fields, have no limit.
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
