"""Finds out whether a stored part holds values that no reader sees."""

import numpy as np

from awkzarr._core.format.array import ZARR
from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Tree
from awkzarr._core.layout.hidden import cleared
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.masks import Masked
from awkzarr._core.layout.orders import is_ordered
from awkzarr._core.layout.stand_ins import with_stand_ins
from awkzarr._core.parts.buffers import StoredBuffer


def _lengths(tree: Tree) -> list[int]:
    return [one.length for one in plan.descend(tree)]


def _is_equal(one: Tree, other: Tree) -> bool:
    """Whether the top nodes of two trees in memory have the same bits."""
    pairs = zip(one.buffers, other.buffers, strict=True)
    return all(a is b or np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in pairs)


def _has_encoding(tree: Tree) -> bool:
    return any(isinstance(b, StoredBuffer) and b.array.record.codec == ZARR for b in tree.buffers)


def holds_hidden_values(tree: Tree, fetch: plan.Fetch) -> bool:
    """Whether it has content that no row reaches, as unused categories are, or values under a mask.

    It reads the offsets and indexes, and the values only of the columns in which a mask hides some.
    """
    if not tree.node.children or is_ordered(tree.node):
        return False
    reached = plan.run(tree.node.reach(tree.all()), fetch)
    below = zip(reached, tree.children, strict=True)
    if all(rows.cover().count == child.length for rows, child in below):
        return any(holds_hidden_values(child, fetch) for child in tree.children)
    if not isinstance(tree.node, Masked):
        return True
    packed = plan.run(plan.assemble(tree.node, [tree.all()]), fetch)
    clean = only_used_categories(cleared(packed))
    if _lengths(clean) != _lengths(tree):
        return True
    if clean is packed:
        return False
    # Behind a filter, a blank repeats a visible value.
    trees = tree, packed, clean, with_stand_ins(clean, lambda _: True)
    return not all(
        _is_equal(own, blank) or (_has_encoding(stored) and _is_equal(own, repeating))
        for stored, own, blank, repeating in zip(*map(plan.descend, trees), strict=True)
    )
