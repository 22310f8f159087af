"""Checks a joined form against the values that are to go into it."""

from collections.abc import Sequence

import numpy as np

from awkzarr._errors import TypeMismatchError, column_name
from awkzarr._nodes.base import Node, Path, Plan, Tree, together
from awkzarr._nodes.forms import type_text
from awkzarr._nodes.join import mismatch
from awkzarr._nodes.leaves import Leaf, exact_integers
from awkzarr._nodes.matching import Match, match
from awkzarr._nodes.statistics.summary import of_values
from awkzarr._ranges import Ranges

_NARROW_INDEX = 2**31 - 1


def may_overflow(node: Node, extent: int) -> bool:
    """Whether a form has an index that may be too narrow for `extent` items at one level."""
    return extent > _NARROW_INDEX and any(
        one.widened(2**62).describe() != one.describe() for one in node.descend()
    )


def fitted(node: Node, trees: Sequence[Tree]) -> Plan[Node]:
    """A form with indexes wide enough for all of some mapped trees.

    `TypeMismatchError` if one of their integers would change in it. Values are read only where
    the stored statistics cannot tell.
    """
    checks: list[Plan[None]] = []
    node = _widened(match(node, trees), checks, in_categories=False)
    yield from together(checks)
    return node


def _widened(found: Match, checks: list[Plan[None]], *, in_categories: bool) -> Node:
    path, node, trees = found
    for tree in trees:
        if not node.admits(tree.node):
            raise mismatch(path, node, tree.node, "Convert the new rows to that type.")
        if isinstance(node, Leaf) and _may_round(node, tree):
            checks.append(_check_integers(path, node, tree, in_categories=in_categories))
    if not node.children:
        return node
    below, in_categories = found.children(), in_categories or node.is_categorical
    children = tuple(_widened(one, checks, in_categories=in_categories) for one in below)
    return node.replace(children=children).widened(max(one.length for one in below))


def _holds(node: Leaf, low: float, high: float) -> bool:
    least, most = exact_integers(node.dtype)
    return least <= low and high <= most


def _may_round(node: Leaf, tree: Tree) -> bool:
    (data,) = tree.buffers
    return (
        data.dtype.kind in "iu" and len(data) > 0 and not _holds(node, *exact_integers(data.dtype))
    )


def _check_integers(path: Path, node: Leaf, tree: Tree, *, in_categories: bool) -> Plan[None]:
    summary = tree.summary
    # Statistics cover the values that rows use, but unused categories are read as well.
    if summary is None or in_categories:
        (values,) = yield [tree.all().gather(0, Ranges.between(0, len(tree.buffers[0])))]
        summary = of_values(np.asarray(values))
    if summary.range is not None and not _holds(node, *summary.range):
        error = TypeMismatchError(
            f"{column_name(path)} has both {type_text(tree.node)} and {type_text(node)}, which "
            "cannot hold all those integers exactly. Convert the new rows with "
            "ak.values_astype, if that loses nothing you need."
        )
        error.column = path
        raise error
