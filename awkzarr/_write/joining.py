"""The form of a dataset once new rows have joined it."""

from collections.abc import Iterable, Sequence

from awkzarr._chunks import parts
from awkzarr._errors import TypeMismatchError, prefixed
from awkzarr._format.manifest import Manifest
from awkzarr._nodes import plan
from awkzarr._nodes.base import Node, Tree
from awkzarr._nodes.join import fitted, join, same_form
from awkzarr._nodes.leaves import Empty
from awkzarr._stores.store import Store

_NARROW_INDEX = 2**31 - 1


def extent(tree: Tree) -> int:
    return max(one.length for one in plan.descend(tree))


def joined_form(
    store: Store,
    state: Manifest | None,
    new: Sequence[Tree],
    *,
    evolve: bool,
    earlier: tuple[Node, Iterable[Tree]] | None = None,
) -> Node:
    """`TypeMismatchError` if there is none. `earlier` is the result for rows not yet committed.

    It is the same object as before if nothing changed. Only a change, or a possible overflow,
    makes it look at the records of the parts that are there.
    """
    before, others = earlier or (state.node if state else Empty(), ())
    if state is None and earlier is None and len(new) == 1:
        return new[0].node
    try:
        node = before
        for tree in new:
            node = node if same_form(node, tree.node) else join(node, tree.node, evolve=evolve)
        entries = state.parts if state else ()
        items = sum(entry.extent for entry in entries) + sum(map(extent, new))
        trees = list(new)
        if not same_form(node, before) or (items > _NARROW_INDEX and _may_overflow(node)):
            trees += others
            if state:
                trees += [part.tree for part in parts.load(store, 3, entries, state)]
        elif all(same_form(node, tree.node) for tree in new):
            return before
        node = fitted(node, trees)
    except TypeMismatchError as error:
        raise prefixed(error, f"{store.name}: ") from None
    return before if same_form(node, before) else node


def _may_overflow(node: Node) -> bool:
    wide = node.widened(2**62)
    return wide.describe() != node.describe() or any(map(_may_overflow, node.children))
