"""New rows, from their first batch to their commit. `write_rows` has the steps in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import awkward as ak

from awkzarr._core.format.column_attrs import UnnamedIndex, unnamed_index_of
from awkzarr._core.format.commit import Commit
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import (
    NO_SETTINGS,
    Contents,
    FillValues,
    Manifest,
    PartEntry,
    PartMapping,
    StoredSettings,
    encode_fill_values,
    updated_fill_values,
)
from awkzarr._core.layout import assembly, categories, columns, forms
from awkzarr._core.layout.fill_values import resolve_fill_values
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.node import MAX_LENGTH, Node, Path, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.parts.array_writing import Settings
from awkzarr._core.parts.buffers import MissingObject
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.write.changes import attrs_if_changed, settings_if_changed
from awkzarr._core.write.destination import Mode, check_mode
from awkzarr._core.write.join_state import Convert, Joining
from awkzarr._core.write.options import ALL_COLUMNS, PART_BYTES, WriteOptions
from awkzarr._core.write.transaction import Transaction

# The memory of the Python objects for one node of a waiting batch, and of those made to join it.
_NODE_BYTES = 2048


class Header(NamedTuple):
    """What a dataset takes from its first batch besides the rows, encoded as JSON data."""

    attrs: EncodedAttrs
    fill_values: FillValues
    #: True if the user gave fill values, which then also apply to a dataset that exists.
    sets_fill_values: bool = False
    #: True if the one row was given as an `ak.Record`.
    is_record: bool = False
    #: The attrs that the user gave, which are also set on a dataset that exists.
    updated_attrs: EncodedAttrs | None = None


NO_HEADER = Header(EncodedAttrs({}), [])


class Batch(NamedTuple):
    """Some new rows in memory, flattened into a tree of buffers."""

    tree: Tree
    header: Header


def prepare(
    data: ak.Array | ak.Record,
    fill_values: Mapping[Path, Any],
    *,
    sets_fill_values: bool,
    pack: bool = True,
) -> Batch:
    """Flatten an adapter's array into a batch, sharing the caller's buffers where possible.

    With `pack`, the batch has no value that a reader cannot see.
    """
    is_record = isinstance(data, ak.Record)
    layout = data.layout.array if is_record else data.layout
    if layout.backend.name == "typetracer":
        raise TypeError("a typetracer has no data to store")
    tree = forms.split(layout if layout.backend.name == "cpu" else layout.to_backend("cpu"))
    for node in walk(tree.node):
        if node.parameters:
            forms.check_parameters(node)
    if is_record:
        tree = assembly.take(tree, Ranges.between(at := int(data.layout.at), at + 1))
    else:
        tree = assembly.packed(tree) if pack else assembly.run(assembly.load(tree.node, tree))
    if pack:
        tree = cleared(tree)
    attrs = EncodedAttrs.of(data.attrs)
    return Batch(tree, Header(attrs, encode_fill_values(fill_values), sets_fill_values, is_record))


@dataclass(frozen=True)
class RowWrite:
    """One call's write of new rows. Its methods are the steps that all such writes share."""

    transaction: Transaction
    mode: Mode
    options: WriteOptions
    evolve: bool = False

    @property
    def base(self) -> Manifest | None:
        """The dataset that the rows join, as last seen. None if they create or replace one."""
        return self.transaction.state if self.mode == "a" else None

    @property
    def unnamed_index(self) -> UnnamedIndex:
        """The dataset's rule for a table's unnamed index. None if the first rows will decide."""
        return None if self.base is None else unnamed_index_of(self.base.attrs.decoded())

    def start(self) -> Joining:
        return Joining.start(self.transaction.store, self.base, evolve=self.evolve)

    def join(
        self, joining: Joining, trees: Sequence[Tree], convert: Convert | None = None
    ) -> Joining:
        """Join more rows to the latest known state, or raise `TypeMismatchError`."""
        return self.transaction.with_state(
            lambda _: joining.rebased(self.base).with_rows(trees, convert)
        )

    def settings(self, node: Node) -> Settings:
        """Return how to encode a part of new values, for a dataset with the form `node`."""
        zarr_format, where = self.transaction.zarr_format, self.transaction.store.name
        return self.options.over(self.base).settings(
            node, zarr_format, where, evolve=self.evolve, new_columns=ALL_COLUMNS
        )

    def commit(
        self,
        entries: Sequence[PartEntry],
        joining: Joining,
        header: Header,
        write_id: str | None = None,
    ) -> Manifest:
        """Commit the stored parts, of which there is one for each of `joining.new`."""
        change = WriteRows(self.mode, entries, joining, header, self.options)
        return self.transaction.commit(change, write_id)


def write_rows(write: RowWrite, batches: Iterator[Batch], progress: Progress) -> Manifest:
    """Write and commit the batches that an adapter has made. There must be at least one."""
    first = list(islice(batches, 2))
    if len(first) > 1:
        # A Stream takes the same steps, a part at a time.
        stream = Stream(write, progress)
        while first:
            stream.add(first.pop(0))
        stream.add_all(batches)
        return stream.commit()
    (tree, header), joining = first[0], write.start()
    # Join: the values take their columns' units and categories, and the two forms become one.
    # Rows that do not fit are refused here, before anything is stored.
    tree = joining.conformed(tree)
    joining = write.join(joining, [tree])
    # Encode and store: each buffer becomes a Zarr array in a part that no reader sees yet.
    form = joining.form if tree.node is joining.node else None
    part = write.transaction.write(tree, write.settings(joining.node), progress, form)
    # Commit: the part is listed in the log. If another writer got in first, the join is rebased.
    return write.commit([part.entry], joining, header)


@dataclass(frozen=True)
class WriteRows:
    """Creates a dataset, overwrites it or appends to it, as the mode and the state decide."""

    mode: Mode
    #: The new parts, one for each of `joining.new`.
    entries: Sequence[PartEntry]
    joining: Joining
    header: Header
    options: WriteOptions

    def commit_for(self, state: Manifest | None) -> Commit:
        check_mode(self.joining.store, state, self.mode)
        if state is not None and self.mode == "a":
            return self._append(state)
        joining, header = self.joining.rebased(None), self.header
        # Even with no rows, a part can hold categories.
        kept = [entry for entry in self.entries if entry.rows] or self.entries[:1]
        settings = self.options.over(None).remembered(joining.node)
        contents = Contents(
            form=joining.form,
            length=sum(entry.rows for entry in kept),
            record=header.is_record and self.mode != "a",
            attrs=header.attrs,
            fill_values=header.fill_values,
            parts=tuple(kept),
            mappings=self._mappings(joining, kept),
            # msgspec omits a default from the JSON only if it is the same object, not an equal one.
            settings=NO_SETTINGS if settings == NO_SETTINGS else settings,
        )
        return Commit(action="overwrite" if state else "create", contents=contents)

    def _append(self, state: Manifest) -> Commit:
        joining, header = self.joining.rebased(state), self.header
        kept = [entry for entry in self.entries if entry.rows]
        attrs = header.updated_attrs
        fill_values = updated_fill_values(state.fill_values, header.fill_values)
        return Commit(
            action="append",
            form=joining.form if joining.changes_form else None,
            attrs=attrs and attrs_if_changed(state, state.attrs.decoded() | attrs.decoded()),
            fill_values=fill_values if header.sets_fill_values else None,
            settings=settings_if_changed(
                state, self.options.remembered_after_adding(state, joining.node)
            ),
            append=tuple(kept),
            mappings=self._mappings(joining, kept),
        )

    def _mappings(self, joining: Joining, kept: Sequence[PartEntry]) -> tuple[PartMapping, ...]:
        names = {entry.name for entry in kept}
        return joining.mappings([one.name if one.name in names else None for one in self.entries])


class Stream:
    """Gathers batches in memory, stores them as parts of about `part_bytes`, and commits those.

    A batch that is refused, or that cannot be stored, leaves the stream as it was.
    """

    def __init__(
        self,
        write: RowWrite,
        progress: Progress,
        *,
        part_bytes: int = PART_BYTES,
        fill_value: object = None,
        joining: Joining | None = None,
    ) -> None:
        """`fill_value` is the user's. It is fitted to the columns that all the batches have.

        `joining`, which has no rows yet, stands in for `write.start()`.
        """
        self._write, self._progress = write, progress
        self._part_bytes, self._fill_value = part_bytes, fill_value
        #: `_joining.new` has the stored parts, followed by the batches that wait in memory.
        self._joining = joining or write.start()
        self._entries: tuple[PartEntry, ...] = ()
        #: The header of the first batch, or None before there is one.
        self.header: Header | None = None
        #: How many rows have been added.
        self.length = 0
        #: Whether a commit has failed. New rows then need to fit only the rows that wait, since the
        #: dataset may fit those again by the next commit.
        self.is_held = False
        self._waiting_bytes = self._written_extent = 0
        #: The categories of the waiting batches. Slices of one categorical array share one copy.
        self._categories = categories.Pool()

    def following(self, write: RowWrite) -> "Stream":
        """Return the same Writer's next stream, which has no rows yet."""
        return Stream(
            write,
            self._progress,
            part_bytes=self._part_bytes,
            fill_value=self._fill_value,
            joining=self._joining.restarted(write.base),
        )

    def copying(self, source: StoredSettings) -> None:
        """Note that the next rows are copied from a dataset with the settings `source`.

        A new dataset inherits those settings only if these are the stream's first rows.
        """
        options = self._write.options
        options = options.keeping_values() if self.header else options.copying(source)
        self._write = replace(self._write, options=options)

    def add_all(self, batches: Iterable[Batch], source: StoredSettings | None = None) -> None:
        """Add all of the batches or none. The transaction removes any part that is stored in vain.

        If the batches come from a dataset, `source` has the settings of that dataset.
        """
        before = vars(self).copy()
        try:
            if source is not None:
                self.copying(source)
            for batch in batches:
                self.add(batch)
        except BaseException:
            vars(self).update(before)
            raise

    def add(self, batch: Batch) -> None:
        tree = self._joining.conformed(batch.tree)
        joining = self._joined(tree)
        size = nbytes(joining.node, joining.new[-1].mapped(), categories=False)
        size += _NODE_BYTES * sum(1 for _ in walk(tree.node))
        # Items that take no bytes, such as empty records, are limited only by their number.
        too_many = joining.new_extent - self._written_extent > MAX_LENGTH
        if self._waiting_bytes and (self._waiting_bytes + size > self._part_bytes or too_many):
            # The batch does not fit in this part. Store the earlier batches without it, and join it
            # again as the start of the next part.
            self._store_waiting(self._joining)
            joining = self._joined(tree)
        if size > self._part_bytes // 2 and not self._waiting_bytes:
            self._store_waiting(joining)
        else:
            # Copy the batch, as the caller may fill the same buffers with its next batch.
            copy = assembly.copied(tree, self._kept_categories)
            self._joining = joining.with_last(copy)
            self._waiting_bytes += size
        self.header = self.header or batch.header._replace(is_record=False)
        self.length += tree.length

    @property
    def changes_dataset(self) -> bool:
        """Whether a commit would add rows, or else a type that batches without rows have given."""
        return self.length > 0 or (self.header is not None and self._joining.changes_form)

    @property
    def part_names(self) -> list[str]:
        """The names of the parts that are stored so far."""
        return [entry.name for entry in self._entries]

    def commit(self, *, is_last: bool = True) -> Manifest:
        """Commit the rows. Unless `is_last`, the fill values may name columns that are to come."""
        if self._waiting_bytes:
            self._store_waiting(self._joining)
        header, evolve = self.header or NO_HEADER, self._write.evolve and not is_last
        if self.header and (asked := self._asked_fill_values(self._joining.node, evolve=evolve)):
            fill_values = updated_fill_values(header.fill_values, asked)
            header = header._replace(fill_values=fill_values, sets_fill_values=True)
        return self._write.commit(self._entries, self._joining, header)

    def _joined(self, tree: Tree) -> Joining:
        joining = None
        if self.is_held:
            with suppress(MissingObject):
                joining = self._joining.with_rows([tree])
        joining = joining or self._write.join(self._joining, [tree])
        if joining.node is not self._joining.node or self.header is None:
            # Options that do not suit the new form should raise now, and not at the end.
            self._write.settings(joining.node)
            self._asked_fill_values(joining.node, evolve=joining.evolve)
        return joining

    def _kept_categories(self, tree: Tree) -> Tree:
        """Return the stream's own copy of some categories."""
        if (kept := self._categories.find(tree)) is None:
            kept = self._categories.add(assembly.copied(tree))
            # The first batch's categories do not count towards `part_bytes`: a new part would need
            # them too.
            self._waiting_bytes += nbytes(tree.node, tree) if self._waiting_bytes else 0
        return kept

    def _store_waiting(self, joining: Joining) -> None:
        """Store the rows of `joining` that are in memory as one part, and go on from `joining`."""
        transaction, waiting = self._write.transaction, joining.new[len(self._entries) :]
        tree = assembly.run(
            assembly.assemble(joining.node, [one.mapped().all() for one in waiting])
        )
        settings = self._write.settings(joining.node)
        # Catch up first: a part's name holds a time, and a recent vacuum may bar earlier times.
        transaction.refresh()
        part = transaction.write(tree, settings, self._progress, joining.form)
        self._joining = joining.with_part(len(waiting), part)
        self._entries += (part.entry,)
        self._written_extent = joining.new_extent
        self._waiting_bytes, self._categories = 0, categories.Pool()

    def _asked_fill_values(self, node: Node, *, evolve: bool) -> FillValues:
        """Return the user's fill values for a form. With `evolve`, they may name absent columns."""
        if self._fill_value is not None:
            with columns.allowing_later_columns(node, evolve=evolve):
                empty = ak.Array(assembly.build(assembly.empty(node)))
                return encode_fill_values(resolve_fill_values(None, empty, self._fill_value))
        return []
