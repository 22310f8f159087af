"""New rows, completed from the rows that they replace: with other fields, and with parameters."""

import numpy as np

from awkzarr._errors import column_name
from awkzarr._nodes import categories, hints, times
from awkzarr._nodes.base import Kind, Node, Path, Piece, Tree
from awkzarr._nodes.indexed import Indexed, positions_of
from awkzarr._nodes.leaves import Empty
from awkzarr._nodes.lists import List, OffsetList, Regular
from awkzarr._nodes.masks import Wrapper
from awkzarr._nodes.plan import run, take
from awkzarr._nodes.records import Record
from awkzarr._ranges import Ranges, offsets_from


def conformed(tree: Tree, form: Node) -> Tree:
    """A packed tree whose plain values have what a form has of names, units and categories."""
    node, own = tree.node, form.unwrapped
    if node.is_categorical or not node.same_kind(form) or node.is_union:
        return tree
    if form.is_categorical:
        index, content = run(positions_of(tree.all()))
        codes, values = categories.encoded(conformed(content, own))
        index = np.append(codes, -1)[np.maximum(index, -1)]
        node = Indexed(option=node.is_option, children=(values.node,), parameters=form.parameters)
        return Tree(node, tree.length, [index], [values])
    if node.is_wrapper:
        children = [conformed(tree.child(0), form)]
    else:
        below = own.regular().children
        if isinstance(node, Record) and isinstance(own, Record):
            below = tuple(Empty() if i is None else below[i] for i in node.places(own))
        children = list(map(conformed, tree.children, below))
        node = node.replace(parameters=form.parameters | own.parameters | node.parameters)
        if node.kind in times.KINDS and np.isnat(np.asarray(tree.buffers[0])).any():
            node = node.replace(parameters=hints.allowing_null(node.parameters))
    node = node.replace(children=tuple(child.node for child in children))
    return Tree(node, tree.length, tree.buffers, children)


def lacks_fields(old: Node, new: Node) -> bool:
    """Whether a form leaves out fields of another. Unions, tuples and categories count as whole."""
    if old.is_categorical or new.is_categorical:
        return False
    old, new = old.unwrapped, new.unwrapped
    if old.kind is new.kind is Kind.RECORD:
        given = dict(new.fields())
        return any(
            name not in given or lacks_fields(one, given[name]) for name, one in old.fields()
        )
    both_lists = isinstance(old, List) and isinstance(new, List)
    return both_lists and lacks_fields(old.content, new.content)


def overlaid(old: Piece, new: Piece, path: Path = ()) -> Tree:
    """For equally many rows in memory. `ValueError` where the old rows have no fields to give."""
    ours, theirs = old.tree.node, new.tree.node
    if not lacks_fields(ours, theirs):
        return take(new.tree, new.rows)
    if isinstance(theirs, Wrapper):
        index = run(theirs.positions(new))
        present = index >= 0
        old = old.into(old.tree, old.rows.pick(Ranges.where(present)))
        content = overlaid(old, new.into(new.tree.child(0), Ranges.at(index[present])), path)
        if present.all():
            return content
        node = Indexed(option=True, children=(content.node,))
        return Tree(node, len(index), [np.where(present, np.cumsum(present) - 1, -1)], [content])
    if isinstance(ours, Wrapper):
        if ((index := run(ours.positions(old))) < 0).any():
            raise ValueError(f"{column_name(path)} replaces None, so it needs all of its fields")
        return overlaid(old.into(old.tree.child(0), Ranges.at(index)), new, path)
    if isinstance(ours, List) and isinstance(theirs, List):
        return _lists(ours, old, theirs, new, path)
    assert isinstance(ours, Record)
    assert isinstance(theirs, Record)
    return _records(ours, old, theirs, new, path)


def _lists(ours: List, old: Piece, theirs: List, new: Piece, path: Path) -> Tree:
    before, after = run(ours.lists(old)), run(theirs.lists(new))
    lengths = np.diff(before.offsets)
    if not np.array_equal(lengths, np.diff(after.offsets)):
        raise ValueError(
            f"{column_name(path)} gets lists of other lengths, so it needs all of its fields"
        )
    content = overlaid(before.items, after.items, path)
    if isinstance(ours, Regular):
        return Tree(ours.replace(children=(content.node,)), len(lengths), (), [content])
    node = ours if isinstance(ours, OffsetList) else OffsetList(parameters=ours.parameters)
    offsets = offsets_from(lengths).astype(node.dtypes()[0])
    return Tree(node.replace(children=(content.node,)), len(lengths), [offsets], [content])


def _records(ours: Record, old: Piece, theirs: Record, new: Piece, path: Path) -> Tree:
    fields = []
    for i, (name, place) in enumerate(zip(ours.names, ours.places(theirs), strict=True)):
        field = old.into(old.tree.child(i))
        given = field if place is None else new.into(new.tree.child(place))
        fields.append((name, overlaid(field, given, (*path, name))))
    for i, (name, place) in enumerate(zip(theirs.names, theirs.places(ours), strict=True)):
        if place is None:
            fields.append((name, take(new.tree.child(i), new.rows)))
    node = ours.replace(
        names=tuple(name for name, _ in fields), children=tuple(tree.node for _, tree in fields)
    )
    return Tree(node, new.rows.count, (), [tree for _, tree in fields])
