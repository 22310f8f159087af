"""A stored part as a tree whose buffers are still in the store."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from awkzarr._chunks import shards
from awkzarr._errors import CorruptDataError, FormatVersionError
from awkzarr._format import documents, values
from awkzarr._format.malformed import Malformed
from awkzarr._format.manifest import Contents, PartEntry
from awkzarr._format.part import (
    CONSTANT,
    LONG_DOUBLE_BITS,
    ArrayRecord,
    NodeRecord,
    PartRecord,
    is_long_double,
    stored_type,
)
from awkzarr._nodes.base import PLAIN, DType, FormMapping, Node, Tree
from awkzarr._nodes.inference import infer
from awkzarr._nodes.mapping import mapped
from awkzarr._nodes.matching import fits
from awkzarr._nodes.statistics import blocks
from awkzarr._nodes.statistics.summary import (
    Blocks,
    Summary,
    with_rounded_range,
    with_unknown_range,
)
from awkzarr._ranges import Array
from awkzarr._stores import groups
from awkzarr._stores.store import Store


class MissingObject(CorruptDataError):
    """Either damage, or the sign that a dataset has moved on."""

    #: The names of the part that needs it, and of its store.
    part = store = ""


def folder_of(name: str) -> str:
    return f"parts/{name}"


def record_key(name: str, zarr_format: int) -> str:
    return groups.attributes_key(folder_of(name), zarr_format)


def missing(store: Store, key: str, part: str) -> MissingObject:
    error = documents.damaged_as(MissingObject, store.name, key, "it is missing")
    error.part, error.store = part, store.name
    return error


class StoredArray:
    """A buffer in a store. It remembers the indexes of the shards that it has read from."""

    __slots__ = ("_owner", "chunk", "dtype", "indexes", "length", "record")

    def __init__(self, owner: "_Origin", record: ArrayRecord, dtype: DType) -> None:
        record.check(dtype)
        if is_long_double(dtype) and (
            dtype.kind == "V" or record.mantissa_bits != LONG_DOUBLE_BITS
        ):
            raise FormatVersionError(
                f"{owner.store.name}: {record.path} holds long doubles with a mantissa of "
                f"{record.mantissa_bits} bits, which NumPy does not have on this computer. "
                "Other columns can be read with columns=."
            )
        items = dtype.itemsize // stored_type(dtype)[1].itemsize
        self._owner, self.record, self.dtype = owner, record, dtype
        self.length, self.chunk = record.length // items, record.chunk // items
        self.indexes: dict[int, shards.Index] = {}

    def __len__(self) -> int:
        return self.length

    @property
    def store(self) -> Store:
        return self._owner.store

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return f"{self._owner.store.name}: {self.record.path}"

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize

    def constant(self) -> Array | None:
        """Every item's value, or None if it has chunks."""
        if self.record.codec != CONSTANT:
            return None
        stored = stored_type(self.dtype)[1]
        count = self.dtype.itemsize // stored.itemsize
        return np.full(count, values.decode(self.record.fill_value), stored).view(self.dtype)

    def key(self, number: int) -> str:
        return self.record.key(number, self._owner.zarr_format)

    def damaged(self, problem: str, number: int | None = None) -> CorruptDataError:
        key = self.record.path if number is None else self.key(number)
        return documents.damaged(self._owner.store.name, key, problem)

    def missing(self, number: int) -> CorruptDataError:
        return missing(self._owner.store, self.key(number), self._owner.name)


class _Origin(NamedTuple):
    """What a part's arrays know of it. With no reference back, they are freed without a GC."""

    store: Store
    name: str
    zarr_format: int


class _Arrays:
    """A part's arrays, each made once, so that a shared one is read once."""

    def __init__(self, owner: _Origin, records: Sequence[ArrayRecord], rows: int) -> None:
        self.owner, self._records, self.rows = owner, records, rows
        self._made: dict[tuple[int, DType], StoredArray] = {}

    def get(self, number: int | None, dtype: DType) -> StoredArray:
        if number is None or number >= len(self._records):
            raise Malformed("one of its nodes has no array")
        if (array := self._made.get((number, dtype))) is None:
            array = self._made[number, dtype] = StoredArray(
                self.owner, self._records[number], dtype
            )
        return array


def _trusted(summary: Summary, array: StoredArray) -> Summary:
    """A leaf's statistics, with a bound in place of a range that may be wrong.

    Format 1.0, which counts no NaN, took the range before any lossy filter, and rounded that of
    long doubles.
    """
    if summary.nan is not None or array.dtype.kind != "f":
        return summary
    if array.record.may_be_lossy:
        return with_unknown_range(summary)
    return with_rounded_range(summary) if is_long_double(array.dtype) else summary


class StoredTree(Tree):
    """Checked against the form one node at a time, so that unread fields cost nothing."""

    __slots__ = ("_arrays", "_made", "_record")

    is_stored = True

    def __init__(self, arrays: _Arrays, node: Node, record: NodeRecord) -> None:
        self._arrays, self._record = arrays, record
        self._made: dict[int, Tree] = {}
        try:
            numbers = [record.buffers.get(role) for role in node.roles]
            buffers = list(map(arrays.get, numbers, node.dtypes()))
            summary = record.summary
            if summary is not None and node.roles == ("data",):
                summary = _trusted(summary, buffers[0])
            super().__init__(node, record.length, buffers, (), summary)
            if len(record.children) != len(node.children):
                raise Malformed("its nodes do not match its form")
            if record.blocks and not blocks.is_valid(record.blocks, node, arrays.rows):
                raise Malformed("the statistics of its blocks do not match their node")
            needed = node.child_length(record.length)
            if (needed and any(child.length < needed for child in record.children)) or (
                not node.has_length(self)
            ):
                raise Malformed("the lengths of its nodes and arrays do not agree")
        except Malformed:
            # Entered only now, as it costs more than the checks do.
            store, name, zarr_format = arrays.owner
            with documents.parsing(store.name, record_key(name, zarr_format)):
                raise

    @property
    def blocks(self) -> Blocks | None:
        return self._record.blocks

    @property
    def digest(self) -> str | None:
        return self._record.digest

    def child(self, i: int) -> Tree:
        if (tree := self._made.get(i)) is None:
            node, record = self.node.children[i], self._record.children[i]
            tree = self._made[i] = StoredTree(self._arrays, node, record)
        return tree


class StoredPart:
    def __init__(
        self,
        store: Store,
        zarr_format: int,
        entry: PartEntry,
        record: PartRecord,
        node: Node,
        mapping: FormMapping = PLAIN,
    ) -> None:
        self.entry, self.record = entry, record
        #: Its own form, and the mapping from that to the form of its dataset.
        self.node, self.mapping = node, mapping
        arrays = _Arrays(_Origin(store, entry.name, zarr_format), record.arrays, entry.rows)
        #: Its values in its own form, and the same for `assemble` to read in the dataset's.
        self.own_tree = StoredTree(arrays, node, record.nodes)
        self.tree = mapped(self.own_tree, mapping)

    @property
    def name(self) -> str:
        return self.entry.name


def parse_record(
    store: Store, zarr_format: int, name: str, raw: bytes | None
) -> tuple[PartRecord, str]:
    """A part's record, and its checksum."""
    key = record_key(name, zarr_format)
    if raw is None:
        raise missing(store, key, name)
    with documents.parsing(store.name, key):
        attribute = groups.attributes_in(raw, zarr_format).get(documents.ATTRIBUTE)
        record = documents.decode(attribute, PartRecord, store.name, key)
        if record.name != name:
            raise Malformed("it is the record of another part")
        record.check()
    assert isinstance(attribute, dict)
    return record, attribute["checksum"]


def parse(
    store: Store, zarr_format: int, entry: PartEntry, raw: bytes | None, dataset: Contents | None
) -> StoredPart:
    """A part from its record, held to its entry and, if given, to its dataset's form."""
    record, checksum = parse_record(store, zarr_format, entry.name, raw)
    with documents.parsing(store.name, record_key(entry.name, zarr_format)):
        if (record.nodes.length, checksum) != (entry.rows, entry.checksum):
            raise Malformed("it is not the record that the manifest lists")
        node, mapping = _form_in(dataset, record) if dataset else (record.form.node, PLAIN)
    return StoredPart(store, zarr_format, entry, record, node, mapping)


def _form_in(dataset: Contents, record: PartRecord) -> tuple[Node, FormMapping]:
    """A part's form, and its mapping to the dataset's."""
    mapping = dataset.stored_mapping(record.name)
    if not mapping and record.form == dataset.form:
        return dataset.node, PLAIN
    node = record.form.node
    if mapping is None:
        mapping = infer(dataset.node, node)
    elif not fits(dataset.node, node, mapping):
        mapping = None
    if mapping is None:
        raise Malformed("its form does not fit the dataset's")
    return node, mapping


def load(
    store: Store, zarr_format: int, entries: Sequence[PartEntry], dataset: Contents | None
) -> list[StoredPart]:
    """Some parts, in one round trip."""
    keys = [record_key(entry.name, zarr_format) for entry in entries]
    raws = store.get_many(keys, documents.MAX_BYTES)
    return [
        parse(store, zarr_format, entry, raw, dataset)
        for entry, raw in zip(entries, raws, strict=True)
    ]


def discard(store: Store, names: Iterable[str]) -> None:
    """Remove parts that nothing refers to. What cannot be removed now waits for `vacuum`."""
    for name in names if store.mutable else ():
        with suppress(OSError):
            store.delete(folder_of(name))
