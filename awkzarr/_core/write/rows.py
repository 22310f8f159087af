"""New rows, from their first batch to their commit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from awkzarr._core.errors import ConflictError
from awkzarr._core.format.documents import is_bundled
from awkzarr._core.format.manifest import FillValues, Manifest, PartEntry, updated_fill_values
from awkzarr._core.format.settings import StoredSettings
from awkzarr._core.layout import assembly, categories, columns
from awkzarr._core.layout.mapping import nbytes
from awkzarr._core.layout.node import MAX_LENGTH, Node, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.parts import stored
from awkzarr._core.parts.buffers import MissingObject
from awkzarr._core.parts.encoding import Settings
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.write import frame_indexes
from awkzarr._core.write.batch import NO_HEADER, Batch, Header, Part, receipt
from awkzarr._core.write.changes import WriteRows
from awkzarr._core.write.destination import Mode
from awkzarr._core.write.joining import Joining, conformed
from awkzarr._core.write.options import ALL_COLUMNS, PART_BYTES, WriteOptions
from awkzarr._core.write.transaction import Transaction


def start_joining(transaction: Transaction, mode: Mode, *, evolve: bool) -> Joining:
    base = transaction.state if mode == "a" else None
    return Joining.start(transaction.store, base, evolve=evolve)


def joined(
    transaction: Transaction, mode: Mode, joining: Joining, trees: Sequence[Tree]
) -> Joining:
    """Join more rows, so that they can be refused before they are written."""
    return transaction.with_state(
        lambda state: joining.rebased(state if mode == "a" else None).with_rows(trees)
    )


def settings_for(
    transaction: Transaction, mode: Mode, options: WriteOptions, node: Node, *, evolve: bool = False
) -> Settings:
    """For a part of new values. Only an append inherits from the dataset that is there."""
    options, where = (
        options.over(transaction.state if mode == "a" else None),
        transaction.store.name,
    )
    return options.settings(
        node, transaction.zarr_format, where, evolve=evolve, new_columns=ALL_COLUMNS
    )


def write_batch(
    transaction: Transaction,
    mode: Mode,
    batch: Batch,
    options: WriteOptions,
    progress: Progress,
    *,
    evolve: bool,
) -> Manifest:
    """Write some rows as one part, and commit it."""
    joining = start_joining(transaction, mode, evolve=evolve)
    tree = joining.conformed(batch.tree)
    joining = joined(transaction, mode, joining, [tree])
    settings = settings_for(transaction, mode, options, joining.node, evolve=evolve)
    part = transaction.write(tree, settings, progress)
    return transaction.commit(WriteRows(mode, [part.entry], joining, batch.header, options))


def write_uncommitted(
    transaction: Transaction,
    mode: Mode,
    batch: Batch,
    options: WriteOptions,
    first_label: int | None = None,
) -> Part:
    """Write some rows as one part, for `commit_parts`. Closing the transaction would remove it."""
    settings = settings_for(transaction, mode, options, batch.tree.node)
    entry = transaction.write(batch.tree, settings, SILENT).entry
    part = receipt(entry, batch.header, first_label, options)
    return replace(part, _is_synced=transaction.sync_parts())


def commit_parts(
    transaction: Transaction,
    mode: Mode,
    receipts: Sequence[Part],
    *,
    evolve: bool,
    write_id: str | None = None,
) -> Manifest:
    """Commit parts that other transactions wrote.

    A new dataset takes the first part's attrs and options.
    """
    store, entries = transaction.store, [part._entry for part in receipts]
    if len({entry.name for entry in entries}) < len(entries):
        raise ConflictError(f"{store.name}: a part is listed twice")
    transaction.take_as_synced(part.name for part in receipts if part._is_synced)
    try:
        trees = [part.own_tree for part in stored.load(store, 3, entries, None)]
    except MissingObject as error:
        raise ConflictError(
            f"{store.name}: the part {error.part} is not there. It was vacuumed, or written to "
            "another store, such as a worker's copy of one in memory."
        ) from None

    def rewrite(changed: Iterable[tuple[int, Tree]]) -> None:
        for i, tree in changed:
            own = receipts[i]._options.over(transaction.state if mode == "a" else None)
            settings = own.settings(tree.node, 3, store.name, evolve=True)
            part = transaction.write(tree, settings, SILENT)
            entries[i], trees[i] = part.entry, part.own_tree

    header, with_other_index = frame_indexes.agreed(transaction.state, mode, receipts, trees)
    rewrite(with_other_index)
    joining = start_joining(transaction, mode, evolve=evolve)
    rewrite(conformed(joining, trees))
    joining = joined(transaction, mode, joining, trees)
    options = receipts[0]._options if receipts else WriteOptions()
    if mode == "w" and options.bundle is None and receipts and is_bundled(receipts[0].name):
        # `write_part` has followed the dataset that is now replaced.
        options = replace(options, bundle=True)
    state = transaction.commit(WriteRows(mode, entries, joining, header, options), write_id)
    # With the replaced parts gone, their receipts cannot be committed a second time.
    transaction.discard({part.name for part in receipts} - {entry.name for entry in entries})
    return state


# JOINED: Gathers batches into parts of a sensible size.


# What the Python objects for one node of a waiting batch take, with those made to join it.
_NODE_BYTES = 2048


class Stream:
    """A batch that is refused, or that cannot be written, leaves it as it was."""

    def __init__(
        self,
        transaction: Transaction,
        mode: Mode,
        options: WriteOptions,
        progress: Progress,
        *,
        evolve: bool,
        part_bytes: int = PART_BYTES,
        fill_values: Callable[[Node], FillValues] | None = None,
    ) -> None:
        """`fill_values` gives those that the user asked for, for the columns of a form."""
        self._transaction, self._mode, self._options = transaction, mode, options
        self._progress, self._part_bytes, self._fill_values = progress, part_bytes, fill_values
        #: Its new rows are the parts that are written, and then the batches that wait in memory.
        self._joining = start_joining(transaction, mode, evolve=evolve)
        self._entries: tuple[PartEntry, ...] = ()
        self._header: Header | None = None
        #: How many rows it has been given.
        self.length = 0
        self._waiting_bytes = self._written_extent = 0
        #: The categories of the waiting batches. Slices of one categorical array all share theirs.
        self._categories = categories.Pool()

    def copying(self, source: StoredSettings) -> None:
        """The next rows come from a dataset. If they are the first, its settings are inherited."""
        options = self._options
        self._options = options.keeping_values() if self._header else options.copying(source)

    def add_all(self, batches: Iterable[Batch], source: StoredSettings | None = None) -> None:
        """All of them or none. The transaction removes any part that is written in vain.

        `source` is what the dataset that they come from remembers.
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
        size += _NODE_BYTES * sum(1 for _ in walk(tree))
        # Items that take no bytes, such as empty records, are limited only by their number.
        too_many = joining.new_extent - self._written_extent > MAX_LENGTH
        if self._waiting_bytes and (self._waiting_bytes + size > self._part_bytes or too_many):
            self._write_waiting(self._joining)
            joining = self._joined(tree)
        if size > self._part_bytes // 2 and not self._waiting_bytes:
            self._write_waiting(joining)
        else:
            # The caller may fill the same buffers with its next batch.
            copy = joining.new[-1]._replace(tree=assembly.copied(tree, self._kept_categories))
            self._joining = replace(joining, new=(*joining.new[:-1], copy))
            self._waiting_bytes += size
        self._header = self._header or batch.header._replace(is_record=False)
        self.length += tree.length

    def _joined(self, tree: Tree) -> Joining:
        joining = joined(self._transaction, self._mode, self._joining, [tree])
        if joining.node is not self._joining.node or self._header is None:
            # Options that do not suit the form are better known now than at the end.
            self._settings(joining)
            self._asked_fill_values(joining.node, evolve=joining.evolve)
        return joining

    def _settings(self, joining: Joining) -> Settings:
        return settings_for(
            self._transaction, self._mode, self._options, joining.node, evolve=joining.evolve
        )

    def _kept_categories(self, tree: Tree) -> Tree:
        if (kept := self._categories.find(tree)) is None:
            kept = self._categories.add(assembly.copied(tree))
            # Every part needs those of its first batch, so they are no reason to end one.
            self._waiting_bytes += nbytes(tree.node, tree) if self._waiting_bytes else 0
        return kept

    def _write_waiting(self, joining: Joining) -> None:
        """Write the rows of `joining` that are in memory as one part, and go on from there."""
        transaction, waiting = self._transaction, joining.new[len(self._entries) :]
        tree = assembly.run(
            assembly.assemble(joining.node, [one.mapped().all() for one in waiting])
        )
        settings = self._settings(joining)
        # A part's name must not lie before the horizon of a vacuum that has run meanwhile.
        transaction.refresh()
        part = transaction.write(tree, settings, self._progress)
        self._joining = joining.with_part(len(waiting), part)
        self._entries += (part.entry,)
        self._written_extent = joining.new_extent
        self._waiting_bytes, self._categories = 0, categories.Pool()

    def _asked_fill_values(self, node: Node, *, evolve: bool) -> FillValues:
        with columns.allowing_later_columns(node, evolve=evolve):
            return self._fill_values(node) if self._fill_values else []
        return []

    def commit(self) -> Manifest:
        if self._waiting_bytes:
            self._write_waiting(self._joining)
        header = self._header or NO_HEADER
        if self._header and (asked := self._asked_fill_values(self._joining.node, evolve=False)):
            fill_values = updated_fill_values(header.fill_values, asked)
            header = header._replace(fill_values=fill_values, sets_fill_values=True)
        change = WriteRows(self._mode, self._entries, self._joining, header, self._options)
        return self._transaction.commit(change)
