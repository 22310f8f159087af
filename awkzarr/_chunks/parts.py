"""A stored part as a tree whose buffers are still in the store."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from awkzarr._chunks import shards
from awkzarr._errors import CorruptDataError, FormatVersionError
from awkzarr._format import documents, values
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
from awkzarr._nodes.base import DType, Node, Tree
from awkzarr._nodes.plan import promotes
from awkzarr._stores import groups
from awkzarr._stores.store import Store


class MissingObject(CorruptDataError):
    """Either damage, or the sign that a dataset has moved on."""

    #: The name of the part that needs it.
    part = ""


def folder_of(name: str) -> str:
    return f"parts/{name}"


def record_key(name: str, zarr_format: int) -> str:
    return groups.attributes_key(folder_of(name), zarr_format)


def missing(store: Store, key: str, part: str) -> CorruptDataError:
    error = documents.damaged(store.name, key, "it is missing", MissingObject)
    error.__dict__["part"] = part
    return error


class StoredArray:
    """A buffer in a store. It remembers the indexes of the shards that it has read from."""

    __slots__ = ("_owner", "chunk", "dtype", "indexes", "length", "record")

    def __init__(self, owner: "_Origin", record: ArrayRecord, dtype: DType) -> None:
        record.check(dtype)
        if is_long_double(dtype) and record.mantissa_bits != LONG_DOUBLE_BITS:
            raise FormatVersionError(
                f"{owner.store.name}: {record.path} holds long doubles with a mantissa of "
                f"{record.mantissa_bits} bits, and this processor's have {LONG_DOUBLE_BITS}."
            )
        items = dtype.itemsize // stored_type(dtype)[1].itemsize
        self._owner, self.record, self.dtype = owner, record, dtype
        self.length, self.chunk = record.length // items, record.chunk // items
        self.indexes: dict[int, shards.Index] = {}

    def __len__(self) -> int:
        return self.length

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize

    def constant(self) -> Any:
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


class _Origin:
    """What a part's arrays know of it. With no reference back, they are freed without a GC."""

    def __init__(self, store: Store, name: str, zarr_format: int) -> None:
        self.store, self.name, self.zarr_format = store, name, zarr_format


class _Arrays:
    """A part's arrays, each made once, so that a shared one is read once."""

    def __init__(self, owner: _Origin, records: Sequence[ArrayRecord]) -> None:
        self.owner, self._records = owner, records
        self._made: dict[tuple[int, DType], StoredArray] = {}

    def get(self, number: int, dtype: DType) -> StoredArray:
        if (array := self._made.get((number, dtype))) is None:
            array = self._made[number, dtype] = StoredArray(
                self.owner, self._records[number], dtype
            )
        return array


class StoredTree(Tree):
    """Checked against the form one node at a time, so that unread fields cost nothing."""

    __slots__ = ("_arrays", "_made", "_record")

    def __init__(self, arrays: _Arrays, node: Node, record: NodeRecord) -> None:
        self._arrays, self._record = arrays, record
        self._made: dict[int, Tree] = {}
        try:
            numbers = [record.buffers[role] for role in node.roles]
            buffers = list(map(arrays.get, numbers, node.dtypes()))
            super().__init__(node, record.length, buffers, (), record.summary)
            if len(record.children) != len(node.children):
                raise ValueError("its nodes do not match its form")
            needed = node.child_length(record.length)
            if (needed and any(child.length < needed for child in record.children)) or (
                not node.has_length(self)
            ):
                raise ValueError("the lengths of its nodes and arrays do not agree")
        except documents.MALFORMED:
            owner = arrays.owner
            with documents.parsing(owner.store.name, record_key(owner.name, owner.zarr_format)):
                raise

    def child(self, i: int) -> Tree:
        if (tree := self._made.get(i)) is None:
            node, record = self.node.children[i], self._record.children[i]
            tree = self._made[i] = StoredTree(self._arrays, node, record)
        return tree


class StoredPart:
    def __init__(
        self, store: Store, zarr_format: int, entry: PartEntry, record: PartRecord, node: Node
    ) -> None:
        self.entry, self.record, self.node = entry, record, node
        self._arrays = _Arrays(_Origin(store, entry.name, zarr_format), record.arrays)
        self.tree = StoredTree(self._arrays, node, record.nodes)

    @property
    def nbytes(self) -> int:
        """Roughly what it takes in memory."""
        return sum(array.nbytes for array in self.record.arrays)


def parse(
    store: Store, zarr_format: int, entry: PartEntry, raw: bytes | None, dataset: Contents | None
) -> StoredPart:
    """A part from its record, held to its entry and, if given, to its dataset's form."""
    key = record_key(entry.name, zarr_format)
    if raw is None:
        raise missing(store, key, entry.name)
    with documents.parsing(store.name, key):
        attribute = groups.attributes_in(raw, zarr_format)[documents.ATTRIBUTE]
        record = documents.unseal(attribute, PartRecord, store.name, key)
        found = record.name, record.nodes.length, attribute["checksum"]
        if found != (entry.name, entry.rows, entry.checksum):
            raise ValueError("it is not the record that the manifest lists")
        record.check()
        if dataset is not None and record.form == dataset.form:
            node = dataset.node
        else:
            node = documents.decode_form(record.form)
            if dataset is not None and not promotes(dataset.node, node):
                raise ValueError("its form does not fit the dataset's")
    return StoredPart(store, zarr_format, entry, record, node)


def load(
    store: Store, zarr_format: int, entries: Sequence[PartEntry], dataset: Contents | None
) -> list[StoredPart]:
    keys = [record_key(entry.name, zarr_format) for entry in entries]
    raws = store.get_many(keys, documents.MAX_BYTES)
    return [
        parse(store, zarr_format, entry, raw, dataset)
        for entry, raw in zip(entries, raws, strict=True)
    ]
