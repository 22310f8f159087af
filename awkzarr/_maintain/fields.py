"""New fields and new attrs for the rows that are there."""

from collections.abc import Mapping
from typing import Any

from awkzarr._errors import ConflictError, column_name
from awkzarr._format import documents, values
from awkzarr._format.manifest import Commit, Manifest, Replacement
from awkzarr._log import commits
from awkzarr._maintain.changing import changing
from awkzarr._nodes import columns, plan
from awkzarr._nodes.base import Node, Path, Piece, Tree
from awkzarr._nodes.forms import split
from awkzarr._nodes.graft import Graft, SharedRecords
from awkzarr._progress import Progress
from awkzarr._read.source import Snapshot
from awkzarr._write.options import Options


class _PartsChanged(ConflictError):
    """The rows are the same, so the work can be done again."""


def _path(node: Node, name: str | tuple[str, ...], where: str) -> Path:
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
    snapshot: Snapshot, fields: Mapping[Any, Tree], options: Options, progress: Progress
) -> Snapshot:
    store, rows_token = snapshot.store, snapshot.state.rows_token
    while True:
        state = commits.catch_up(store, snapshot.state)
        if state.rows_token != rows_token:
            raise ConflictError(
                f"{store.name}: its rows have changed since it was opened, so the new fields "
                "may not line up. Nothing was changed; open it and compute them again."
            )
        snapshot = snapshot if state is snapshot.state else Snapshot(store, state)
        try:
            return _add(snapshot, fields, options, progress) if fields else snapshot
        except _PartsChanged:
            continue


def _add(
    snapshot: Snapshot, fields: Mapping[Any, Tree], options: Options, progress: Progress
) -> Snapshot:
    node, grafts, name = snapshot.node, [], snapshot.name
    for key, tree in fields.items():
        path = _path(node, key, name)
        if tree.length != snapshot.length:
            raise ValueError(
                f"{name}: {column_name(path)} has {tree.length:,} rows, "
                f"and the dataset has {snapshot.length:,}"
            )
        grafts.append(Graft(node, path, tree))
        node = grafts[-1].form(node)
    settings, fetch = options.settings(node, 3, name), snapshot.fetcher(progress)

    def grafted(tree: Tree, first_row: int, *, spread: bool) -> Tree:
        for graft in grafts:
            tree = plan.run(graft.onto(tree, first_row, spread=spread), fetch)
        return tree

    with changing(snapshot) as change:
        replacements = []
        for part, first_row in zip(snapshot.each_part(), snapshot.bounds.tolist(), strict=False):
            try:
                tree = grafted(part.tree, first_row, spread=False)
            except SharedRecords:
                apart = Piece(part.tree, part.tree.all().rows, spread=True)
                own = plan.run(plan.assemble(part.node, [apart]), fetch)
                # Splitting its layout picks up any index that had to be widened.
                tree = grafted(split(plan.build(own)), first_row, spread=True)
            entry = change.write(tree, settings, progress)
            replacements.append(Replacement((part.entry.name,), (entry,)))
        node = snapshot.node
        for graft in grafts:
            node = graft.form(node)

        def make(state: Manifest) -> Commit:
            if (state.parts, state.form) != (snapshot.state.parts, snapshot.state.form):
                raise _PartsChanged
            form = documents.encode_form(node)
            return Commit(action="add fields", form=form, replace=tuple(replacements))

        return change.commit(make)


def update_attrs(snapshot: Snapshot, attrs: Mapping[str, Any], *, replace: bool) -> Snapshot:
    if not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must be a mapping, not {type(attrs).__name__}")

    def make(state: Manifest) -> Commit:
        encoded = values.encode_attrs(({} if replace else state.decoded_attrs()) | dict(attrs))
        values.decode_attrs(encoded)
        return Commit(action="update attrs", attrs=encoded)

    with changing(snapshot) as change:
        return change.commit(make)
