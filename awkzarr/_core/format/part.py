"""A part's record: its form, its nodes' lengths, and how each of its arrays is stored.

A record may describe thousands of columns, and a read may want one. So the nodes and arrays stay
JSON text until they are used.
"""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Raw

from awkzarr._core.errors import Malformed
from awkzarr._core.format import documents, json_values
from awkzarr._core.format.documents import PART_NAME, PartName, canonical, is_bundled, parse_text
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import Count, PartEntry
from awkzarr._core.layout.node import PLAIN, DType, FormMapping, Node
from awkzarr._core.layout.summary import Blocks, Summary
from awkzarr._core.layout.traversal import walk
from awkzarr._core.threads import cached_property

# JOINED: What a part's record says of each of its Zarr arrays.


MAX_CHUNK_BYTES = 256 << 20
MAX_SHARD_CHUNKS = 1 << 16
#: Nothing in Blosc compresses further: zstd needs four bytes for each 128 KiB.
MAX_RATIO = 1 << 15
#: How much of a part may be constant buffers, which no stored byte vouches for.
MAX_CONSTANT_BYTES = 256 << 20

#: The `codec` of an array with no chunks, whose fill value is its data.
CONSTANT = "constant"
#: The `codec` of an array that zarr-python encodes, as its `metadata` says.
ZARR = "zarr"
UNCOMPRESSED = "none"
_BLOSC = re.compile(r"(lz4|lz4hc|blosclz|zlib|zstd)-[0-9]-(noshuffle|shuffle|bitshuffle)")
_PATH = re.compile(rf"parts/{PART_NAME.pattern}/[0-9]+-[A-Za-z0-9_.-]{{1,100}}")
_CODEC_NAME = re.compile(r'"(?:name|id)": "([^"]*)"')
# "regular" and "default" are the names of the chunk grid and of the chunks' keys.
_LOSSLESS = frozenset(
    "regular default bytes crc32c blosc bz2 gzip lz4 lzma shuffle zlib zstd".split()  # noqa: SIM905
)

LONG_DOUBLE_BITS = int(np.finfo(np.longdouble).nmant)


def is_long_double(dtype: DType) -> bool:
    """Raw bytes stand in for long doubles where NumPy has none."""
    return dtype.char in "gGV" and dtype.itemsize > (16 if dtype.char == "G" else 8)


@lru_cache(maxsize=256)
def stored_type(dtype: DType) -> tuple[str, DType]:
    """The core Zarr data type that holds a dtype's bits, and its NumPy dtype."""
    name = "int64" if dtype.kind in "mM" else "uint8" if is_long_double(dtype) else dtype.name
    return name, np.dtype(name)


def zarr_fill_value(fill_value: Any, dtype: str) -> Any:
    """A record's fill value as Zarr spells it."""
    value = json_values.decode(fill_value)
    return [0.0, 0.0] if dtype.startswith("complex") else bool(value) if dtype == "bool" else value


class ArrayEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    #: Relative to the dataset, so that it may lie in another part's folder.
    path: str
    #: The Zarr array's data type, length and fill value.
    dtype: str
    length: Count
    fill_value: Any
    codec: str
    #: Items in a chunk, and chunks in a shard; 0 if it has no shards.
    chunk: Annotated[int, msgspec.Meta(ge=1, le=MAX_CHUNK_BYTES)]
    shard: Annotated[int, msgspec.Meta(ge=0, le=MAX_SHARD_CHUNKS)] = 0
    #: The length and checksum of each object: each shard, or else each chunk.
    sizes: tuple[Annotated[int, msgspec.Meta(ge=1, le=1 << 30)], ...] = ()
    checksums: tuple[int, ...] = ()
    metadata: str | None = None
    #: Of long doubles, whose layout depends on the processor.
    mantissa_bits: int | None = None

    @property
    def chunks(self) -> int:
        return -(-self.length // self.chunk)

    @property
    def folder(self) -> str | None:
        """The folder of the part that it was written for; None if its path is not valid."""
        return self.path.rpartition("/")[0] if _PATH.fullmatch(self.path) else None

    def key(self, number: int, zarr_format: int) -> str:
        """The key of one of its objects."""
        return f"{self.path}/c/{number}" if zarr_format == 3 else f"{self.path}/{number}"

    def check(self, dtype: DType) -> None:
        """Raise unless it can hold a buffer of this dtype."""
        name, stored = stored_type(dtype)
        items = dtype.itemsize // stored.itemsize
        if not _PATH.fullmatch(self.path):
            raise Malformed(f"{self.path!r} is no valid path of an array")
        if self.dtype != name or self.length % items or self.chunk % items:
            raise Malformed(f"{self.path} does not have the dtype that the form needs")
        if self.codec == CONSTANT:
            if self.sizes or not _is_exact(json_values.decode(self.fill_value), stored):
                raise Malformed(f"{self.path} has no valid constant")
            return
        zarr = self.codec == ZARR
        if not (zarr or self.codec == UNCOMPRESSED or _BLOSC.fullmatch(self.codec)):
            raise Malformed(f"{self.codec!r} is no known codec")
        if zarr != (self.metadata is not None) or (zarr and self.shard):
            raise Malformed(f"{self.path} has no valid encoding")
        chunk_bytes = self.chunk * stored.itemsize
        if not len(self.sizes) == len(self.checksums) == -(-self.chunks // (self.shard or 1)):
            raise Malformed(f"the length of {self.path} does not match its objects")
        if chunk_bytes > MAX_CHUNK_BYTES or (
            not zarr and self.chunks * chunk_bytes > sum(self.sizes) * MAX_RATIO
        ):
            raise Malformed(f"the stored bytes of {self.path} cannot hold its length")

    @property
    def may_be_lossy(self) -> bool:
        """Whether its codecs could give back other values than they were given."""
        return self.metadata is not None and not _LOSSLESS.issuperset(
            name.removeprefix("numcodecs.") for name in _CODEC_NAME.findall(self.metadata)
        )

    @property
    def item_size(self) -> int:
        return _item_size(self.dtype)

    @property
    def nbytes(self) -> int:
        return self.length * self.item_size


def _is_exact(value: object, dtype: DType) -> bool:
    try:
        return type(value) in (bool, int, float) and bool(dtype.type(value) == value)
    except (OverflowError, ValueError):
        return False


@lru_cache(maxsize=32)
def _item_size(name: str) -> int:
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", name):
        raise Malformed(f"{name!r} is no core data type")
    return np.dtype(name).itemsize


class NodeEntry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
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

    def child(self, i: int) -> "NodeEntry":
        return parse_text(self.children[i], NodeEntry)

    def all_children(self) -> list["NodeEntry"]:
        return [parse_text(text, NodeEntry) for text in self.children]


class _Shape(msgspec.Struct, frozen=True):
    """What a bundled part has in `packed`."""

    form: Raw
    nodes: NodeEntry


class SealedPart(documents.Sealed, frozen=True, kw_only=True, tag="part", tag_field="kind"):
    name: PartName
    arrays: tuple[Raw, ...]
    form: Raw = Raw()
    nodes: NodeEntry | None = None
    packed: bytes | None = None


def encode(name: str, form: EncodedForm, nodes: NodeEntry, arrays: Sequence[ArrayEntry]) -> bytes:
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


class PartDocument:
    """Whatever is wrong with a piece of it raises `Malformed` when that piece is used."""

    def __init__(self, document: SealedPart, size: int) -> None:
        """`size` is that of the document's text."""
        self.name, self.checksum, self._arrays = document.name, document.checksum, document.arrays
        form, nodes = document.form, document.nodes
        if document.packed is not None:
            shape = parse_text(text := _unpacked(document.packed), _Shape)
            form, nodes, size = shape.form, shape.nodes, size + len(text)
        if nodes is None or not form:
            raise Malformed("it lacks its form or its nodes")
        self.form_text, self.nodes = form, nodes
        #: About how much memory it takes once all of its nodes are in use.
        self.nbytes = 6 * size

    def has_form(self, form: EncodedForm) -> bool:
        return bytes(self.form_text) == form.text

    @cached_property
    def form(self) -> EncodedForm:
        return EncodedForm(parse_text(self.form_text, object))

    def unlisted_mapping(self, dataset: EncodedForm, node: Node) -> FormMapping | None:
        """Return the mapping from `node`, the part's form, if the manifest lists none for it."""
        return PLAIN

    def array(self, number: int) -> ArrayEntry:
        if number >= len(self._arrays):
            raise Malformed("one of its nodes has no array")
        return parse_text(self._arrays[number], ArrayEntry)

    def arrays(self) -> list[ArrayEntry]:
        return [parse_text(text, ArrayEntry) for text in self._arrays]

    def entry(self, extent: int | None = None) -> PartEntry:
        """What a manifest lists for it. `extent` spares it a walk through all of its nodes."""
        extent = (
            max(node.length for node in walk(self.nodes, NodeEntry.all_children))
            if extent is None
            else extent
        )
        return PartEntry(self.name, self.nodes.length, self.checksum, extent)
