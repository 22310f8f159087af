"""New fields and new attrs for the rows that are there."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from awkzarr._chunks.parts import StoredPart
from awkzarr._errors import ConflictError, column_name
from awkzarr._format.manifest import FillValues, Replacement
from awkzarr._nodes import columns, plan
from awkzarr._nodes.base import PLAIN, FormMapping, Node, Path, Piece, Tree
from awkzarr._nodes.fitting import fitted
from awkzarr._nodes.forms import check_depth, split
from awkzarr._nodes.graft import Graft, NeedsRewrite
from awkzarr._progress import Progress
from awkzarr._read.snapshot import Snapshot
from awkzarr._write.batch import Batch
from awkzarr._write.changes import Outdated, SetAttrs, SetForm
from awkzarr._write.destination import begin_change
from awkzarr._write.joining import MappedRows, stored_mappings
from awkzarr._write.options import WriteOptions
from awkzarr._write.transaction import Transaction

#: A pattern that ends in the new name, or a tuple of field names.
FieldName = str | tuple[str, ...]


def _path(node: Node, name: FieldName, where: str) -> Path:
    """The path of a new field; in a string, what comes before the last dot is its parent."""
    if isinstance(name, str):
        parent, dot, last = name.rpartition(".")
        found = columns.resolve([node], parent, where) if dot else [()]
    elif isinstance(name, tuple) and name and all(isinstance(one, str) for one in name):
        found, last = columns.resolve([node], [name[:-1]], where), name[-1]
    else:
        raise TypeError(f"a field's name must be a string or a tuple of strings, not {name!r}")
    if len(found) > 1:
        raise ValueError(f"{where}: {name!r} names several places; add one field to each")
    return (*found[0], last)


def add_fields(
    opened: Snapshot, fields: Mapping[FieldName, Batch], options: WriteOptions, progress: Progress
) -> Snapshot:
    snapshot = opened
    while True:
        # If the parts are replaced meanwhile and the rows stay, the work can be done again.
        with suppress(Outdated), begin_change(snapshot.store, snapshot.state) as transaction:
            snapshot = snapshot.at(transaction.state)
            if snapshot.state.rows_token != opened.state.rows_token:
                raise ConflictError(
                    f"{snapshot.name}: its rows have changed since it was opened, so the new "
                    "fields may not line up. Nothing was changed; open it and compute them again."
                )
            if not fields:
                return snapshot
            change = _write_fields(transaction, snapshot, fields, options, progress)
            return snapshot.at(transaction.commit(change))


def _write_fields(
    transaction: Transaction,
    snapshot: Snapshot,
    fields: Mapping[FieldName, Batch],
    options: WriteOptions,
    progress: Progress,
) -> SetForm:
    node, grafts, name = snapshot.node, [], snapshot.name
    fill_values: FillValues = []
    for key, (tree, header) in fields.items():
        path = _path(node, key, name)
        if tree.length != snapshot.length:
            raise ValueError(
                f"{name}: {column_name(path)} has {tree.length:,} rows, "
                f"and the dataset has {snapshot.length:,}"
            )
        grafts.append(Graft(node, path, tree))
        node = grafts[-1].form(node)
        fill_values += [((*path, *inside), value) for inside, value in header.fill_values]
    check_depth(node)
    settings, fetch = options.settings(node, 3, name), snapshot.fetcher(progress)
    replacements, rows, any_rewritten = [], [], False
    for part, first_row in zip(snapshot.each_part(), snapshot.bounds.tolist(), strict=False):
        mapping: FormMapping = part.mapping
        try:
            tree = _grafted(part.own_tree, grafts, first_row, fetch, spread=False)
        except NeedsRewrite:
            tree = _grafted(
                _unshared(snapshot.node, part, fetch), grafts, first_row, fetch, spread=True
            )
            mapping, any_rewritten = PLAIN, True
        new = transaction.write(tree, settings, progress)
        replacements.append(Replacement((part.name,), (new.entry,)))
        rows.append((new.name, MappedRows(new.own_tree, mapping)))
    node = snapshot.node
    for graft in grafts:
        node = graft.form(node)
    if any_rewritten:
        # Content that is no longer shared may outgrow a 32-bit index.
        node = plan.run(fitted(node, [one.mapped() for _, one in rows]), fetch)
    mappings = stored_mappings(node, rows)
    return SetForm("add fields", snapshot.state, node, tuple(replacements), mappings, fill_values)


def _grafted(
    tree: Tree, grafts: Sequence[Graft], first_row: int, fetch: plan.Fetch, *, spread: bool
) -> Tree:
    for graft in grafts:
        tree = plan.run(graft.onto(tree, first_row, spread=spread), fetch)
    return tree


def _unshared(node: Node, part: StoredPart, fetch: plan.Fetch) -> Tree:
    """A part in memory, in the dataset's form, with content of its own for each row."""
    rows = Piece(part.tree, part.tree.all().rows, spread=True)
    # Splitting its layout picks up any index that had to be widened.
    return split(plan.build(plan.run(plan.assemble(node, [rows]), fetch)))


def update_attrs(snapshot: Snapshot, attrs: Mapping[str, Any], *, replace: bool) -> Snapshot:
    with begin_change(snapshot.store, snapshot.state) as transaction:
        return snapshot.at(transaction.commit(SetAttrs(attrs, replace)))
