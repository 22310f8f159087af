"""Works out what an update must store: the fewest columns that hold all that it changes."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from awkzarr._core.layout import columns, field_patches, logical, ndarrays
from awkzarr._core.layout.assembly import run
from awkzarr._core.layout.forms import in_same_form
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import only_used_categories, positions_of
from awkzarr._core.layout.lists import lists_of
from awkzarr._core.layout.node import Kind, Node, Path, Piece, Tree, Wanted
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.row_updates import (
    HAS_KEY,
    Conform,
    Given,
    Overlay,
    Values,
    needs_old_rows,
)
from awkzarr._core.layout.traversal import rebuilt, walk
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.options import ALL_COLUMNS


class PatchValues(NamedTuple):
    """The values for a patch, in memory."""

    tree: Tree
    #: The columns that the tree replaces, as `Patch.fields` has them.
    fields: tuple[Path, ...]
    #: The columns that have no old values in the tree, and so may go through a lossy filter.
    new_columns: Collection[Path]


def patch_values(snapshot: Snapshot, rows: Ranges, given: Given, conform: Conform) -> PatchValues:
    """Lay new values over some ordered rows, and return the columns that have changed.

    Only the given columns are read and returned, as long as the records and lists around them stay
    as they are. A list that gets another length, or a record that becomes None, is returned whole.
    """
    # A patch of fields cannot lie over a patch of cells.
    paths = [()] if snapshot.state.edits.grid else _given_paths(snapshot.node, given, ())
    while True:
        view, wanted = View(snapshot).keeping(paths), columns.as_wanted(paths)
        form = view.node if wanted is None else rebuilt(view.node, _complete)
        keeps_old, old = needs_old_rows(form, given), None
        if keeps_old or not _has_only_records(form, wanted):
            # The patch needs only the categories that its rows use. The dataset may have millions.
            old = in_same_form(only_used_categories(view.tree(rows)), form).all()
        tree = Overlay(conform, form).of(old, given, rows.count)
        if not (reshaped := list(_reshaped(old, tree.all(), wanted, ()))):
            break
        paths = [p for p in paths if not any(p[: len(one)] == one for one in reshaped)] + reshaped
    tree = cleared(tree)
    return PatchValues(
        in_same_form(tree, field_patches.sparse(tree.node, wanted)),
        () if wanted is None else tuple(sorted(paths)),
        list(_given_columns(given)) if keeps_old else ALL_COLUMNS,
    )


def _complete(node: Node) -> Node:
    return node.replace(partial=False) if isinstance(node, Record) and node.partial else node


def _plain_records(node: Node) -> Record | None:
    """Return the records inside a form's options and lists, if their fields can change alone."""
    while True:
        stores_type = any(not kind.describes_items for kind in logical.all_of(node.parameters))
        if stores_type or node.is_categorical or ndarrays.is_named(node):
            return None
        if not (node.is_wrapper or (node.kind is Kind.LIST and node.children)):
            return node if isinstance(node, Record) and not node.is_tuple else None
        node = node.content


def _given_paths(form: Node, given: "Given | Node", path: Path) -> list[Path]:
    """Return the columns that an update gives values for, at or below the column `path`."""
    given = given.piece.tree.node if isinstance(given, Values) else given
    if (records := _plain_records(form)) is None:
        return [path]
    fields: Mapping[str, Given | Node]
    if isinstance(given, Node):
        new = _plain_records(given)
        name = records.parameters.get("__record__")
        if new is None or new.parameters.get("__record__", name) not in (name, None):
            return [path]
        fields = dict(new.fields())
    else:
        fields = given
    old, found = columns.fields_of([records]), list[Path]()
    for name, one in fields.items():
        if len(forms := old.get(name, [])) == 1:
            found += _given_paths(forms[0], one, (*path, name))
        elif not name.startswith(HAS_KEY):
            found.append((*path, name))
    is_whole = set(found).issuperset((*path, name) for name in old)
    # Lists of records that had lost all their fields would not be known as records any more.
    is_hollow = form.kind is Kind.LIST and old.keys().isdisjoint(fields)
    return [path] if is_whole or is_hollow or not found else found


def _has_only_records(form: Node, wanted: Wanted) -> bool:
    """Whether no option or list lies on the way to some columns."""
    return wanted is None or (
        isinstance(form, Record)
        and all(_has_only_records(one, wanted[name]) for name, one in form.fields())
    )


def _reshaped(old: Piece | None, new: Piece, wanted: Wanted, path: Path) -> Iterator[Path]:
    """Yield the columns on the way to the `wanted` ones whose None or lists have changed.

    `old` is None if the way has only records.
    """
    if wanted is None:
        return
    was_none = np.zeros(new.rows.count, bool)
    if old is not None:
        index, content = run(positions_of(old))
        old, was_none = Piece(content, Ranges.at(index[index >= 0])), index < 0
    index, content = run(positions_of(new))
    new, node = Piece(content, Ranges.at(index[index >= 0])), content.node
    kind = Kind.RECORD if old is None else old.tree.node.kind
    if node.kind is not kind or not np.array_equal(was_none, index < 0):
        yield path
    elif isinstance(node, Record):
        for name, below in wanted.items():
            if below is not None:
                before = old and old.into(old.tree.child(old.tree.node.labels.index(name)))
                after = new.into(new.tree.child(node.names.index(name)))
                yield from _reshaped(before, after, below, (*path, name))
    elif old is not None:
        then, now = run(lists_of(old)), run(lists_of(new))
        if np.array_equal(np.diff(then.offsets), np.diff(now.offsets)):
            yield from _reshaped(then.items, now.items, wanted, path)
        else:
            yield path


def _given_columns(given: "Given | Node", path: Path = ()) -> Iterator[Path]:
    """Yield the columns for which an update gives every one of its rows a new value."""
    if isinstance(given, Values):
        given = given.piece.tree.node
    if isinstance(given, Node) and given.fields() and any(n.is_union for n in walk(given)):
        # The members of a union may have different fields, so a row may keep any old value.
        return
    fields: Mapping[str, Given | Node] = dict(given.fields()) if isinstance(given, Node) else given
    if isinstance(given, Node) and not any(isinstance(n, Record) for n in walk(given)):
        yield path
    for name, one in fields.items():
        if HAS_KEY + name not in fields:
            yield from _given_columns(one, (*path, name))
