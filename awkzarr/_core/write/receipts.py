"""Parts that one call stores and another call commits, and the receipts that pass between them.

Such a part is stored before anybody knows which rows come first, so it has to guess its columns'
logical types, and whether a table's unnamed index is kept. The commit rewrites the parts
that guessed wrongly, and no others.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from awkzarr._core.errors import ConflictError
from awkzarr._core.format import column_attrs
from awkzarr._core.format.column_attrs import UNNAMED_INDEX_COLUMNS, UnnamedIndex, unnamed_index_of
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import Manifest, PartEntry
from awkzarr._core.layout import assembly
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import Node, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.buffers import MissingObject
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.progress import SILENT
from awkzarr._core.storage.store import Store
from awkzarr._core.write.destination import Mode
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.rows import NO_HEADER, Batch, Header, RowWrite
from awkzarr._core.write.transaction import Transaction
from awkzarr._core.write.type_conversion import Conformer


@dataclass(frozen=True)
class Part:
    """A receipt from `write_part`, for `commit`. It is small and can be pickled."""

    name: str
    rows: int
    _entry: PartEntry = field(repr=False)
    _header: Header = field(repr=False, compare=False)
    #: The first label of an unnamed index that counts up by one, which the part does not store.
    _first_label: int | None = field(default=None, repr=False, compare=False)
    #: The options that the part was written with, which a new dataset remembers.
    _options: WriteOptions = field(default_factory=WriteOptions, repr=False, compare=False)
    #: True if the part's writer has synced it to the disk.
    _is_synced: bool = field(default=False, repr=False, compare=False)


def receipt(entry: PartEntry, header: Header) -> Part:
    return Part(entry.name, entry.rows, entry, header._replace(is_record=False))


def write_uncommitted(
    transaction: Transaction,
    mode: Mode,
    batch: Batch,
    options: WriteOptions,
    first_label: int | None = None,
) -> Part:
    """Store a batch as one part, for `commit_parts`.

    Leave the transaction open: closing it would remove the part.
    """
    settings = RowWrite(transaction, mode, options).settings(batch.tree.node)
    entry = transaction.write(batch.tree, settings, SILENT).entry
    return replace(
        receipt(entry, batch.header),
        _first_label=first_label,
        _options=options.over(None),
        _is_synced=transaction.sync_parts(),
    )


@contextmanager
def expecting_parts(store: Store) -> Iterator[None]:
    """Raise `ConflictError` if the block misses a part that another transaction has stored."""
    try:
        yield
    except MissingObject as error:
        raise ConflictError(
            f"{store.name}: the part {error.part} is not there. It was vacuumed, or written to "
            "another store, such as a worker's copy of one in memory."
        ) from None


def commit_parts(
    transaction: Transaction,
    mode: Mode,
    receipts: Sequence[Part],
    *,
    evolve: bool,
    write_id: str | None = None,
) -> Manifest:
    """Commit parts that other transactions stored.

    A new dataset takes the first part's attrs and options.
    """
    store, entries = transaction.store, [part._entry for part in receipts]
    if len({entry.name for entry in entries}) < len(entries):
        raise ConflictError(f"{store.name}: a part is listed twice")
    transaction.take_as_synced(part.name for part in receipts if part._is_synced)
    with expecting_parts(store):
        parts = stored_parts.load(store, 3, entries, None)
    transaction.note_ranges(parts)
    trees = [part.own_tree for part in parts]
    options = receipts[0]._options if receipts else WriteOptions()
    write = RowWrite(transaction, mode, options, evolve)

    def rewrite(number: int, tree: Tree) -> None:
        own = receipts[number]._options.over(write.base)
        part = transaction.write(tree, own.settings(tree.node, 3, store.name, evolve=True), SILENT)
        entries[number], trees[number] = part.entry, part.own_tree

    def convert(number: int, node: Node) -> Tree:
        rows = assembly.run(assembly.load(trees[number].node, trees[number]), ChunkReader())
        if not same_form((converted := Conformer()(rows, node)).node, rows.node):
            rewrite(number, converted)
        return trees[number]

    header = NO_HEADER
    if receipts:
        taken = {name for name, _ in (write.base or trees[0]).node.fields()}
        header, index = _index_rule(write.unnamed_index, receipts[0], taken)
        for number, tree in _with_other_index(index, receipts, trees, taken):
            rewrite(number, tree)
    state = write.commit(entries, write.join(write.start(), trees, convert), header, write_id)
    # Delete the originals of rewritten parts, so that their receipts cannot be committed again.
    transaction.discard({part.name for part in receipts} - {entry.name for entry in entries})
    return state


def _index_rule(known: UnnamedIndex, first: Part, taken: set[str]) -> tuple[Header, UnnamedIndex]:
    """Return the commit's header, and the rule for the unnamed index of all its parts.

    `known` is the rule of the dataset that is appended to. Otherwise the first rows decide: their
    index is kept unless it is 0, 1, 2, ... `taken` has the names of the columns.
    """
    header = first._header
    if known is not None:
        return header, known
    attrs = header.attrs.decoded()
    if not first._first_label:
        return header, unnamed_index_of(attrs)
    name = next(one for one in UNNAMED_INDEX_COLUMNS if one not in taken)
    attrs = column_attrs.with_unnamed_index(attrs, name)
    return header._replace(attrs=EncodedAttrs.of(attrs)), name


def _with_other_index(
    rule: UnnamedIndex, receipts: Sequence[Part], trees: Sequence[Tree], taken: set[str]
) -> Iterator[tuple[int, Tree]]:
    """Yield the number and the new rows of each part whose index column breaks the rule.

    `write_part` leaves out an index that counts up by one, which may only number the rows of a
    larger table, and keeps any other. So a part may have to gain, rename or lose that column.
    """
    for number, (part, tree) in enumerate(zip(receipts, trees, strict=True)):
        own = unnamed_index_of(part._header.attrs.decoded())
        if isinstance(rule, str) and part._first_label is not None:
            yield number, _with_index(_loaded(tree), rule, part._first_label)
        elif isinstance(own, str) and own not in taken and own in tree.node.labels:
            if isinstance(rule, str) and rule not in tree.node.labels:
                yield number, _renamed(_loaded(tree), own, rule)
            elif not rule and _is_integer(tree.node.named(own)[0]):
                yield number, _loaded(tree, [one for one, _ in tree.node.fields() if one != own])


def _loaded(tree: Tree, names: Sequence[str] | None = None) -> Tree:
    """Return the rows of a stored part in memory, with all their columns or only some."""
    node = tree.node if names is None else tree.node.pruned(dict.fromkeys(names))
    found = assembly.run(assembly.load(node, tree), ChunkReader())
    return found.with_node(found.node.replace(partial=False))


def _is_integer(node: Node) -> bool:
    return isinstance(node, Leaf) and node.dtype.kind in "iu"


def _renamed(tree: Tree, old: str, new: str) -> Tree:
    names = tuple(new if name == old else name for name, _ in tree.node.fields())
    return tree.with_node(tree.node.replace(names=names))


def _with_index(tree: Tree, name: str, first: int) -> Tree:
    assert isinstance(tree.node, Record)
    labels = Tree(Leaf(primitive="int64"), tree.length, [first + np.arange(tree.length)])
    node = tree.node.replace(
        names=(name, *tree.node.names), children=(labels.node, *tree.node.children)
    )
    return Tree(node, tree.length, (), [labels, *tree.children])
