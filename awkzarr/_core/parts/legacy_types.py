"""The logical types of a dataset from release 1.1, whose form does not state all of them.

The first append, update or change of fields stores them in the form.
"""

from contextlib import suppress

import numpy as np

from awkzarr._core.errors import CorruptDataError
from awkzarr._core.format.legacy import with_types_from_attrs
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.layout import assembly, logical
from awkzarr._core.layout.categories import is_ordered, members_of, numbered, with_members
from awkzarr._core.layout.mapping import Match, match
from awkzarr._core.layout.node import Node, Plan, together
from awkzarr._core.layout.traversal import walk
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.parts.stored import load
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.storage.store import Store


def typed_form(store: Store, state: Manifest) -> Node:
    """A dataset's form with all of its logical types. If it lacks none, `state.node` itself."""
    node = state.node if state.typed else with_types_from_attrs(state.node, state.attrs.decoded())
    if b'"ordered"' in state.form.text and _lacks_members(node):
        # Damage is reported by the reads that meet it, and must not keep other columns shut.
        with suppress(CorruptDataError):
            stored = load(store, state.zarr_format, state.value_parts, state)
            return assembly.run(
                _with_members(match(node, [one.tree for one in stored])), ChunkReader()
            )
    return node


def _lacks_members(node: Node) -> bool:
    return any(is_ordered(one) and members_of(one) is None for one in walk(node))


def _with_members(found: Match) -> Plan[Node]:
    """Release 1.1 kept an order only as the order of each part's categories."""
    node = found.node
    if not _lacks_members(node):
        return node
    if not is_ordered(node):
        return node.replace(
            children=tuple((yield from together(map(_with_members, found.children()))))
        )
    categories = {tree.digest or id(tree): tree for tree in found.children()[0].trees}
    loading = (assembly.assemble(node.content, [tree.all()]) for tree in categories.values())
    values, places = numbered(node.content, (yield from together(loading)))
    return with_members(node, assembly.take(values, Ranges.at(_one_order(places))))


def _one_order(waiting: list[Ints]) -> Ints:
    """Where the orders leave a choice or contradict each other, the earlier categories go first."""
    order = np.empty(0, np.int64)
    while waiting:
        left = []
        for one in waiting:
            try:
                order = logical.Ordered.merged(order, one)
            except logical.Incompatible:
                left.append(one)
        if len(left) == len(waiting):
            first = left.pop(0)
            order = np.append(order, first[~np.isin(first, order)])
        waiting = left
    return order
