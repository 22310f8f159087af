"""A part's record: its form, its nodes' lengths, and how each of its arrays is stored.

A record may describe thousands of columns, and a read may want one. So the nodes and arrays stay
JSON text until they are used.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from awkzarr._core.caching import cached_property
from awkzarr._core.format import documents
from awkzarr._core.format.array import ArrayRecord
from awkzarr._core.format.documents import canonical, parse_text
from awkzarr._core.format.encoded import EncodedForm
from awkzarr._core.format.manifest import Count, PartEntry
from awkzarr._core.format.names import PartName, is_bundled
from awkzarr._core.layout.summary import Blocks, Summary
from awkzarr._core.malformed import Malformed


class NodeRecord(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Mirrors a node of the form."""

    length: Count
    #: For each buffer, the number of its array.
    buffers: dict[str, Count] = {}
    #: For each buffer that lies in a bundle, its first item there and its length.
    places: dict[str, tuple[Count, Count]] = {}
    summary: Summary | None = None
    children: tuple[Raw, ...] = ()
    #: Of a categorical's content: equal for equal categories, which are then read only once.
    digest: str | None = None
    blocks: Blocks | None = None

    def child(self, i: int) -> "NodeRecord":
        return parse_text(self.children[i], NodeRecord)

    def descend(self) -> Iterator["NodeRecord"]:
        stack = [self]
        while stack:
            yield (record := stack.pop())
            stack += map(record.child, range(len(record.children)))


class _Shape(msgspec.Struct, frozen=True):
    """What a bundled part has in `packed`."""

    form: Raw
    nodes: NodeRecord


class PartDocument(documents.Sealed, frozen=True, kw_only=True, tag="part", tag_field="kind"):
    name: PartName
    arrays: tuple[Raw, ...]
    form: Raw = Raw()
    nodes: NodeRecord | None = None
    packed: bytes | None = None


def encode(name: str, form: EncodedForm, nodes: NodeRecord, arrays: Sequence[ArrayRecord]) -> bytes:
    """The attribute of a part's group, as canonical JSON."""
    shape: dict[str, Any] = {"form": Raw(form.text), "nodes": nodes}
    if is_bundled(name):
        shape = {"packed": zlib.compress(canonical(shape), 1)}
    body = {"kind": "part", "name": name, "arrays": Raw(canonical(arrays)), **shape}
    return canonical(documents.sealed(body))


def _unpacked(packed: bytes) -> bytes:
    stream = zlib.decompressobj()
    try:
        text = stream.decompress(packed, documents.MAX_BYTES)
    except zlib.error as error:
        raise Malformed("its form and nodes do not decompress") from error
    if not stream.eof:
        raise Malformed(
            f"its form and nodes are cut short, or over {documents.MAX_BYTES >> 20} MiB"
        )
    return text


class PartRecord:
    """Whatever is wrong with a piece of it raises `Malformed` when that piece is used."""

    def __init__(self, document: PartDocument, size: int) -> None:
        """`size` is that of the document's text."""
        self.name, self.checksum, self._arrays = document.name, document.checksum, document.arrays
        form, nodes = document.form, document.nodes
        if document.packed is not None:
            shape = parse_text(text := _unpacked(document.packed), _Shape)
            form, nodes, size = shape.form, shape.nodes, size + len(text)
        if nodes is None or not form:
            raise Malformed("it lacks its form or its nodes")
        self._form, self.nodes = form, nodes
        #: About how much memory it takes once all of its nodes are in use.
        self.nbytes = 6 * size

    def has_form(self, form: EncodedForm) -> bool:
        return bytes(self._form) == form.text

    @cached_property
    def form(self) -> EncodedForm:
        return EncodedForm(parse_text(self._form, object))

    def array(self, number: int) -> ArrayRecord:
        if number >= len(self._arrays):
            raise Malformed("one of its nodes has no array")
        return parse_text(self._arrays[number], ArrayRecord)

    def arrays(self) -> list[ArrayRecord]:
        return [parse_text(text, ArrayRecord) for text in self._arrays]

    def entry(self, extent: int | None = None) -> PartEntry:
        """What a manifest lists for it. `extent` spares it a walk through all of its nodes."""
        extent = max(node.length for node in self.nodes.descend()) if extent is None else extent
        return PartEntry(self.name, self.nodes.length, self.checksum, extent)
