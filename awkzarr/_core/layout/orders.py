"""The members of ordered categoricals, which a stored form keeps in a parameter.

The parameter lists each node of the categories' form, parents first, as its length followed by the
little-endian bytes of each of its buffers.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.layout import categories, logical
from awkzarr._core.layout.base import Kind, Node, Piece, Tree
from awkzarr._core.layout.logical.order import MEMBERS
from awkzarr._core.layout.plan import assemble, build, descend, load, run
from awkzarr._core.ranges import Ints, Ranges

_SHOWN_MEMBERS = 8


def is_ordered(node: Node) -> bool:
    return node.is_categorical and logical.Ordered.of(node.parameters) is not None


def stripped(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key != MEMBERS}


def with_members(node: Node, members: Tree) -> Node:
    """An ordered categorical, whose members are the rows of a tree in memory."""
    encoded = []
    for tree in descend(run(assemble(node.content, [members.all()]))):
        arrays = map(np.asarray, tree.buffers)
        little = (array.astype(array.dtype.newbyteorder("<")).tobytes() for array in arrays)
        encoded.append([tree.length, *little])
    return node.replace(parameters=node.parameters | {MEMBERS: encoded})


def members_of(node: Node) -> Tree | None:
    """The members of an ordered categorical, from the least up.

    None for any other node, and for a form that lacks them: one from awkward or from format 1.1, or
    one whose categories have lost fields.
    """
    if MEMBERS in node.parameters and is_ordered(node):
        with suppress(TypeError, ValueError):
            tree = _decoded(node.content, entries := iter(node.parameters[MEMBERS]))
            if next(entries, None) is None:
                return run(load(node.content, tree))
    return None


def _decoded(node: Node, entries: Iterator[Sequence[Any]]) -> Tree:
    length, *raw = next(entries, ())
    buffers = [
        np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
        for data, dtype in zip(raw, node.dtypes(), strict=True)
    ]
    tree = Tree(node, length, buffers, [_decoded(child, entries) for child in node.children])
    needed = node.child_length(length) or 0
    if not node.has_length(tree) or any(child.length < needed for child in tree.children):
        raise ValueError("the members do not have their form")
    return tree


def numbered(node: Node, several: Sequence[Tree]) -> tuple[Tree, list[Ints]]:
    """The different values of some trees, in the form `node`, and each row's place among those."""
    sources = [(np.arange(tree.length), tree) for tree in several]
    places, pieces = run(categories.combine(node, sources))
    return run(assemble(node, pieces)), [one.astype(np.int64) for one in places]


def listed(members: Tree) -> str:
    """An order for a message, such as `'low' < 'high'`."""
    shown = build(members)[:_SHOWN_MEMBERS].to_list()
    words = [printable(f"{one!r:.40}") for one in shown]
    return " < ".join(words + ["..."] * (members.length > _SHOWN_MEMBERS)) or "empty"


def joined(node: Node, old: Node, new: Node) -> Node:
    """`node` is the join of two forms. This gives it the members of both, or `Incompatible`."""
    sides = [members_of(one) for one in (old, new) if one.kind is not Kind.UNKNOWN]
    known = [one for one in sides if one is not None]
    if not (known and len(known) == len(sides) and is_ordered(node)):
        return node
    values, places = numbered(node.content, known)
    try:
        order = logical.Ordered.merged(places[0], places[-1])
    except logical.Incompatible as why:
        raise logical.Incompatible(
            f"{why} They are {listed(known[0])} and {listed(known[-1])}. Give the new rows one "
            "order that has all the categories."
        ) from None
    return with_members(node, run(assemble(node.content, [Piece(values, Ranges.at(order))])))
