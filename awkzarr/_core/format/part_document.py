"""The part document: a part's form, its nodes and buffers, their statistics, and its arrays.

A document may describe thousands of columns, and a read may want only one. So each piece is
compressed by itself, and is inflated and parsed only when it is used. A part's form is usually the
dataset's, which a digest shows, and only filters and views need statistics.
"""

import struct
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from awkzarr._core.errors import Malformed
from awkzarr._core.format import documents
from awkzarr._core.format.documents import MAX_BYTES, PartName, canonical, parse_text, unpacked
from awkzarr._core.format.json_values import EncodedForm, digest_of
from awkzarr._core.format.manifest import PartEntry
from awkzarr._core.format.part import ArrayEntry
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import MAX_LENGTH, PLAIN, FormMapping, Node
from awkzarr._core.layout.node_statistics import Blocks, Summary
from awkzarr._core.threads import cached_property

#: Where a buffer lies: the number of its array, its first item in that array, and its length.
Place = tuple[int, int, int]
#: What a `PartDocument` finds a node by. Only the document knows what it means.
NodeKey = Any

_ANY_LEAF = Leaf(primitive="bool")
# The statistics of this many nodes are compressed together.
_PAGE_NODES = 128
# A row of the table `nodes` or `buffers`, and two neighbouring rows.
_ROW, _TWO_ROWS = struct.Struct("<3Q"), struct.Struct("<6Q")


class NodeEntry(msgspec.Struct, gc=False):
    """What a new document is to say of one node."""

    length: int
    child_count: int
    #: The place of each buffer, in the order of the node's `roles`.
    places: Sequence[Place]
    summary: Summary | None = None
    blocks: Blocks | None = None
    #: On a categorical's content: a hash of the categories, so that equal ones are read only once.
    digest: str | None = None


def encode(
    name: str, form: EncodedForm, nodes: Sequence[NodeEntry], arrays: Sequence[ArrayEntry]
) -> bytes:
    """Return a part's document as canonical JSON. The `nodes` come level by level, from the top.

    Raises `Malformed` if a reader would refuse the statistics for their size.
    """
    first_children = accumulate([node.child_count for node in nodes], initial=1)
    first_buffers = accumulate([len(node.places) for node in nodes], initial=0)
    lengths = [node.length for node in nodes]
    pages = [_page_text(nodes[at : at + _PAGE_NODES]) for at in range(0, len(nodes), _PAGE_NODES)]
    if sum(map(len, pages)) > MAX_BYTES:
        raise Malformed(f"its statistics are larger than {MAX_BYTES >> 20} MiB")
    body: dict[str, object] = {
        "kind": "part",
        "name": name,
        "form": form.packed,
        "form_digest": form.digest,
        "nodes": _packed_table(zip(lengths, first_children, first_buffers, strict=False)),
        "buffers": _packed_table(chain.from_iterable([node.places for node in nodes])),
        "statistics": [zlib.compress(page, 1) for page in pages],
        "arrays": Raw(canonical(arrays)),
    }
    if digests := {str(number): node.digest for number, node in enumerate(nodes) if node.digest}:
        body["digests"] = digests
    return canonical(documents.sealed(body))


def _packed_table(rows: Iterable[tuple[int, int, int]]) -> bytes:
    return zlib.compress(np.fromiter(chain.from_iterable(rows), "<u8").data, 1)


def _page_text(nodes: Sequence[NodeEntry]) -> bytes:
    page = {"summaries": [one.summary for one in nodes], "blocks": [one.blocks for one in nodes]}
    return msgspec.json.encode(page)


class SealedPart(documents.Sealed, frozen=True, kw_only=True, tag="part", tag_field="kind"):
    """The stored keys of a part document. `PartDocument` parses their values."""

    name: PartName
    arrays: tuple[Raw, ...]
    form: Raw = Raw()
    form_digest: str = ""
    nodes: Raw = Raw()
    buffers: bytes = b""
    statistics: tuple[Raw, ...] = ()
    digests: dict[str, str] = msgspec.field(default_factory=dict)


class _PageLists(msgspec.Struct, gc=False):
    """The statistics of up to `_PAGE_NODES` nodes, as a JSON text for each."""

    summaries: tuple[Raw, ...]
    blocks: tuple[Raw, ...]


class _Page(NamedTuple):
    lists: _PageLists
    nbytes: int


class PartDocument:
    """A part's form, nodes and arrays. A bad piece raises `Malformed` when it is first used."""

    #: The key of the top node, and that node's length.
    top: NodeKey
    rows: int
    #: Parts with equal `form_key` have the same form.
    form_key: Hashable
    #: About how much memory the document takes once all of its nodes are in use.
    nbytes: int

    def __init__(self, sealed: SealedPart) -> None:
        self.name, self.checksum, self._arrays = sealed.name, sealed.checksum, sealed.arrays

    @property
    def form(self) -> EncodedForm:
        raise NotImplementedError

    def has_form(self, form: EncodedForm) -> bool:
        """Whether the part has exactly this form. It parses nothing."""
        raise NotImplementedError

    def unlisted_mapping(self, dataset: EncodedForm, node: Node) -> FormMapping | None:
        """Return the mapping from `node`, the part's form, if the manifest lists none for it."""
        return PLAIN

    def node(self, key: NodeKey, form: Node) -> tuple[int, Iterable[Place], Sequence[NodeKey]]:
        """Return the length of a node of some form, its buffers' places and its children's keys."""
        raise NotImplementedError

    def leaves(self, keys: Iterable[NodeKey]) -> Iterator[tuple[int, Place]]:
        """Yield the length and the place of each of some leaves."""
        for key in keys:
            length, (place,), _ = self.node(key, _ANY_LEAF)
            yield length, place

    def summary(self, key: NodeKey, form: Node) -> Summary | None:
        raise NotImplementedError

    def blocks(self, key: NodeKey) -> Blocks | None:
        raise NotImplementedError

    def digest(self, key: NodeKey) -> str | None:
        raise NotImplementedError

    def extent(self) -> int:
        """Return the length of the longest node."""
        raise NotImplementedError

    def array(self, number: int) -> ArrayEntry:
        if number >= len(self._arrays):
            raise Malformed("one of its nodes has no array")
        return parse_text(self._arrays[number], ArrayEntry)

    def arrays(self) -> list[ArrayEntry]:
        return [parse_text(text, ArrayEntry) for text in self._arrays]

    def entry(self) -> PartEntry:
        """Return the manifest's entry for the part."""
        return PartEntry(self.name, self.rows, self.checksum, self.extent())


class TableDocument(PartDocument):
    """A part document of format 2. A node's key is the number of its row in the table `nodes`."""

    top = 0

    def __init__(self, sealed: SealedPart, size: int) -> None:
        """`size` is the length of the document's text, in bytes."""
        super().__init__(sealed)
        nodes = unpacked(parse_text(sealed.nodes, bytes), "nodes")
        self._buffers = unpacked(sealed.buffers, "buffers")
        if not nodes or len(nodes) % _ROW.size or len(self._buffers) % _ROW.size:
            raise Malformed("its nodes or buffers are no table")
        self._node_count = len(nodes) // _ROW.size
        self._buffer_count = len(self._buffers) // _ROW.size
        # A node's children and buffers end where the next row's begin, so the last needs one too.
        self._nodes = nodes + _ROW.pack(0, self._node_count, self._buffer_count)
        if len(sealed.statistics) != -(-self._node_count // _PAGE_NODES):
            raise Malformed("its statistics do not match its nodes")
        self._sealed, self._pages = sealed, dict[int, _Page]()
        self.rows, self.form_key = _ROW.unpack_from(nodes)[0], sealed.form_digest
        self.nbytes = 6 * size + 600 * self._node_count

    @cached_property
    def form(self) -> EncodedForm:
        text = unpacked(parse_text(self._sealed.form, bytes), "form")
        if digest_of(text) != self.form_key:
            raise Malformed("its form does not match its digest")
        return EncodedForm(parse_text(text, object))

    def has_form(self, form: EncodedForm) -> bool:
        return self.form_key == form.digest

    def node(self, key: int, form: Node) -> tuple[int, Iterable[Place], Sequence[int]]:
        length, child, buffer, _, child_end, buffer_end = _TWO_ROWS.unpack_from(
            self._nodes, key * _ROW.size
        )
        if not (
            child + len(form.children) == child_end <= self._node_count
            and buffer + len(form.roles) == buffer_end <= self._buffer_count
        ):
            raise Malformed("its nodes do not match its form")
        places = _ROW.iter_unpack(self._buffers[buffer * _ROW.size : buffer_end * _ROW.size])
        return _checked_length(length), places, range(child, child_end)

    def leaves(self, keys: Iterable[int]) -> Iterator[tuple[int, Place]]:
        # This is `node` for the commonest kind of node, at a third of the cost.
        nodes, buffers, size = self._nodes, self._buffers, _ROW.size
        two_rows, row = _TWO_ROWS.unpack_from, _ROW.unpack_from
        for key in keys:
            length, child, buffer, _, child_end, buffer_end = two_rows(nodes, key * size)
            if child != child_end or not buffer + 1 == buffer_end <= self._buffer_count:
                raise Malformed("its nodes do not match its form")
            yield length, row(buffers, buffer * size)

    def _page(self, key: int) -> _PageLists:
        if (page := self._pages.get(number := key // _PAGE_NODES)) is None:
            room = MAX_BYTES - sum([one.nbytes for one in list(self._pages.values())])
            text = unpacked(parse_text(self._sealed.statistics[number], bytes), "statistics", room)
            lists = parse_text(text, _PageLists)
            count = min(self._node_count - number * _PAGE_NODES, _PAGE_NODES)
            if not len(lists.summaries) == len(lists.blocks) == count:
                raise Malformed("its statistics do not match its nodes")
            page = self._pages[number] = _Page(lists, len(text))
        return page.lists

    def summary(self, key: int, form: Node) -> Summary | None:
        text = self._page(key).summaries[key % _PAGE_NODES]
        return None if text == _NULL else parse_text(text, Summary)

    def blocks(self, key: int) -> Blocks | None:
        text = self._page(key).blocks[key % _PAGE_NODES]
        return None if text == _NULL else parse_text(text, Blocks)

    def digest(self, key: int) -> str | None:
        return self._sealed.digests.get(str(key))

    def extent(self) -> int:
        return _checked_length(int(np.frombuffer(self._nodes, "<u8")[::3].max()))


_NULL = Raw(b"null")


def _checked_length(length: int) -> int:
    if length > MAX_LENGTH:
        raise Malformed(f"one of its nodes has more than {MAX_LENGTH:,} items")
    return length
