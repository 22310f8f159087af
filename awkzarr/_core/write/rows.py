"""New rows, from their first batch to their commit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from awkzarr._core.errors import ConflictError
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.format.names import is_bundled
from awkzarr._core.layout.base import Node, Tree
from awkzarr._core.parts import parts
from awkzarr._core.parts.buffers import MissingObject
from awkzarr._core.parts.encoding import Settings
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.write import frame_indexes, part_types
from awkzarr._core.write.batch import Batch
from awkzarr._core.write.changes import WriteRows
from awkzarr._core.write.destination import Mode
from awkzarr._core.write.joining import Joining
from awkzarr._core.write.options import ALL_COLUMNS, WriteOptions
from awkzarr._core.write.receipt import Part, receipt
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
        trees = [part.own_tree for part in parts.load(store, 3, entries, None)]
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
    rewrite(part_types.conformed(joining, trees))
    joining = joined(transaction, mode, joining, trees)
    options = receipts[0]._options if receipts else WriteOptions()
    if mode == "w" and options.bundle is None and receipts and is_bundled(receipts[0].name):
        # `write_part` has followed the dataset that is now replaced.
        options = replace(options, bundle=True)
    state = transaction.commit(WriteRows(mode, entries, joining, header, options), write_id)
    # With the replaced parts gone, their receipts cannot be committed a second time.
    transaction.discard({part.name for part in receipts} - {entry.name for entry in entries})
    return state
