"""anndata's "awkward-array" groups: a form, a length, and the buffers of `ak.to_buffers`."""

import re
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._errors import FormatVersionError, quoted
from awkzarr._foreign.buffers import Buffer
from awkzarr._foreign.metadata import Node, damaged, interpreting, load_nodes, sizes
from awkzarr._numpy import arrays
from awkzarr._numpy.arrays import Array, Rows
from awkzarr._numpy.numpy_in import Content
from awkzarr._ranges import Ranges
from awkzarr._stores.store import Store

Form = Any

_OWN_ATTRS = ("encoding-type", "encoding-version", "form", "length")
_BUFFER_NAME = re.compile(r"\w[\w-]{0,200}", re.ASCII)


def is_awkward(node: Node) -> bool:
    return not node.is_array and node.attrs.get("encoding-type") == "awkward-array"


class AwkwardGroup:
    def __init__(self, store: Store, node: Node) -> None:
        self._store = store
        self.attrs = {key: value for key, value in node.attrs.items() if key not in _OWN_ATTRS}
        if (version := node.attrs.get("encoding-version")) != "0.1.0":
            raise FormatVersionError(
                f"{store.name}: anndata wrote this array in its encoding {quoted(str(version))}, "
                'and awkzarr knows only "0.1.0". Read it with anndata.'
            )
        document = ".zattrs" if node.version == 2 else "zarr.json"
        with interpreting(store, document):
            [self.length] = sizes([node.attrs["length"]], "length")
            self._stored = ak.forms.from_json(node.attrs["form"])
            expected = self._stored.expected_from_buffers()
            if not all(map(_BUFFER_NAME.fullmatch, expected)):
                raise ValueError("its form has a key that is not the name of a buffer")

        self._buffers = {}
        for name, child in zip(expected, load_nodes(store, list(expected)), strict=True):
            if child is None or not child.is_array:
                raise damaged(store, name, "the array is missing")
            buffer = self._buffers[name] = Buffer(store.child(name), child)
            if buffer.dtype != expected[name]:
                raise damaged(store, name, f"it holds {buffer.dtype}, not {expected[name]}")
        self.nbytes = sum(b.length * b.dtype.itemsize for b in self._buffers.values())
        with interpreting(store, document):
            self.form = self.read(Ranges.between(0, 0)).form

    def read(self, rows: Ranges) -> Content:
        starts, stops = rows.runs
        return self._node(self._stored, arrays.items_of(starts, stops - starts))

    def _take(self, form: Form, role: str, rows: Rows) -> Array:
        name = f"{form.form_key}-{role}"
        try:
            return self._buffers[name].take(rows)
        except IndexError as error:
            raise damaged(self._store, name, f"{error}; it is cut, or an index is wrong") from None

    def _check(self, valid: object, form: Form, role: str) -> None:
        if not valid:
            raise damaged(self._store, f"{form.form_key}-{role}", "it holds impossible positions")

    def _node(self, form: Form, rows: Rows) -> Content:
        length, parameters = arrays.count(rows), form.parameters or None
        if form.is_numpy:
            items = rows
            for size in form.inner_shape:
                items = arrays.regular_items(items, size)
            data = self._take(form, "data", items).reshape(length, *form.inner_shape)
            return ak.contents.NumpyArray(data, parameters=parameters)
        if form.is_unknown:
            if length:
                raise damaged(
                    self._store, str(form.form_key), "an empty node is said to have items"
                )
            return ak.contents.EmptyArray()
        if form.is_record:
            contents = [self._node(content, rows) for content in form.contents]
            fields = None if form.is_tuple else form.fields
            return ak.contents.RecordArray(contents, fields, length, parameters=parameters)
        if form.is_regular:
            content = self._node(form.content, arrays.regular_items(rows, form.size))
            return ak.contents.RegularArray(content, form.size, length, parameters=parameters)
        if form.is_list:
            return self._list(form, rows)
        if form.is_union:
            return self._union(form, rows)
        return self._indexed(form, rows) if form.is_indexed else self._masked(form, rows)

    def _list(self, form: Form, rows: Rows) -> Content:
        if isinstance(form, ak.forms.ListForm):
            role, starts = "starts", self._take(form, "starts", rows)
            stops = self._take(form, "stops", rows)
        elif isinstance(rows, slice):
            role = "offsets"
            edges = self._take(form, role, slice(rows.start, rows.stop + bool(arrays.count(rows))))
            starts, stops = edges[:-1], edges[1:]
        else:
            role = "offsets"
            starts, stops = self._take(form, role, np.stack([rows, rows + 1]).ravel()).reshape(
                2, -1
            )
        self._check(((starts >= 0) & (starts <= stops)).all(), form, role)
        counts = (stops - starts).astype(np.int64)
        content = self._node(form.content, arrays.items_of(starts.astype(np.int64), counts))
        self._check(content.length <= np.iinfo(starts.dtype).max, form, role)
        offsets = ak.index.Index(arrays.offsets_of(counts).astype(starts.dtype))
        parameters = form.parameters or None
        if role == "starts":
            return ak.contents.ListArray(offsets[:-1], offsets[1:], content, parameters=parameters)
        return ak.contents.ListOffsetArray(offsets, content, parameters=parameters)

    def _reached(self, content: Form, index: Array) -> tuple[Content, Array]:
        """The items that an index reaches, and the index into them."""
        used, renumbered = np.unique(index.astype(np.int64), return_inverse=True)
        return self._node(content, arrays.items_of(used, np.ones_like(used))), renumbered

    def _indexed(self, form: Form, rows: Rows) -> Content:
        index = self._take(form, "index", rows)
        valid = index >= 0
        self._check(form.is_option or valid.all(), form, "index")
        if form.parameter("__array__") == "categorical":
            # The categories keep their numbers, whichever rows are read.
            stop = int(index[valid].max()) + 1 if valid.any() else 0
            content = self._node(form.content, slice(0, stop))
        else:
            content, index[valid] = self._reached(form.content, index[valid])
        kind = ak.contents.IndexedOptionArray if form.is_option else ak.contents.IndexedArray
        return kind(ak.index.Index(index), content, parameters=form.parameters or None)

    def _union(self, form: Form, rows: Rows) -> Content:
        tags, index = self._take(form, "tags", rows), self._take(form, "index", rows)
        self._check(((tags >= 0) & (tags < len(form.contents))).all(), form, "tags")
        self._check((index >= 0).all(), form, "index")
        contents = []
        for tag, member in enumerate(form.contents):
            content, index[tags == tag] = self._reached(member, index[tags == tag])
            contents.append(content)
        return ak.contents.UnionArray(
            ak.index.Index(tags),
            ak.index.Index(index),
            contents,
            parameters=form.parameters or None,
        )

    def _masked(self, form: Form, rows: Rows) -> Content:
        content, parameters = self._node(form.content, rows), form.parameters or None
        if isinstance(form, ak.forms.UnmaskedForm):
            return ak.contents.UnmaskedArray(content, parameters=parameters)
        if isinstance(form, ak.forms.ByteMaskedForm):
            mask = ak.index.Index(self._take(form, "mask", rows))
            return ak.contents.ByteMaskedArray(
                mask, content, form.valid_when, parameters=parameters
            )
        at = arrays.listed(rows)
        bits = self._take(form, "mask", at // 8) >> (at % 8 if form.lsb_order else 7 - at % 8) & 1
        mask = ak.index.Index(np.packbits(bits, bitorder="little" if form.lsb_order else "big"))
        return ak.contents.BitMaskedArray(
            mask, content, form.valid_when, len(at), form.lsb_order, parameters=parameters
        )
