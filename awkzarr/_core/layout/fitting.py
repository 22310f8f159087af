"""Checks a joined form against the values that are to go into it."""

from collections.abc import Sequence

import numpy as np

from awkzarr._core.errors import TypeMismatchError, column_name
from awkzarr._core.layout import logical, times
from awkzarr._core.layout.base import DType, Kind, Node, Path, Plan, Tree, together
from awkzarr._core.layout.forms import type_text
from awkzarr._core.layout.join import mismatch
from awkzarr._core.layout.leaves import Leaf, exact_integers
from awkzarr._core.layout.lists import lists_of
from awkzarr._core.layout.matching import Match, match
from awkzarr._core.layout.summary import of_values
from awkzarr._core.ranges import Ranges

_NARROW_INDEX = 2**31 - 1


def may_overflow(node: Node, extent: int) -> bool:
    """Whether a form has an index that may be too narrow for `extent` items at one level."""
    return extent > _NARROW_INDEX and any(
        one.widened(2**62).describe() != one.describe() for one in node.descend()
    )


def fitted(node: Node, trees: Sequence[Tree]) -> Plan[Node]:
    """A form with indexes wide enough for all of some mapped trees.

    `TypeMismatchError` if one of their integers, times or decimals would change in it. Values
    are read only where the stored statistics cannot tell.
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
        if isinstance(node, Leaf) and _may_change(node, tree):
            checks.append(_check_range(path, node, tree, in_categories=in_categories))
        if node.kind is Kind.STRING and (joined := logical.Decimal.of(node.parameters)):
            own = logical.Decimal.of(tree.node.parameters)
            if own and own.whole > joined.whole:
                checks.append(_check_digits(path, joined, own, tree))
    if not node.children:
        return node
    below, in_categories = found.children(), in_categories or node.is_categorical
    children = tuple(_widened(one, checks, in_categories=in_categories) for one in below)
    return node.replace(children=children).widened(max(one.length for one in below))


def _limits(node: Leaf, source: DType) -> tuple[int, int]:
    """The least and the greatest integer, or tick of time, of a dtype that a leaf holds exactly."""
    if source.kind in "iu":
        return exact_integers(node.dtype)
    last = times.LAST_TICK // (times.ticks_in(source, node.dtype) or 1)
    return -last, last


def _holds(node: Leaf, source: DType, low: float, high: float) -> bool:
    least, most = _limits(node, source)
    return least <= low and high <= most


def _may_change(node: Leaf, tree: Tree) -> bool:
    (data,) = tree.buffers
    if data.dtype == node.dtype or data.dtype.kind not in "iumM" or not len(data):
        return False
    return data.dtype.kind in "mM" or not _holds(node, data.dtype, *exact_integers(data.dtype))


def _check_range(path: Path, node: Leaf, tree: Tree, *, in_categories: bool) -> Plan[None]:
    summary = tree.summary
    # Statistics cover the values that rows use, but unused categories are read as well.
    if summary is None or in_categories:
        (values,) = yield [tree.all().gather(0, Ranges.between(0, len(tree.buffers[0])))]
        summary = of_values(np.asarray(values))
    source = tree.buffers[0].dtype
    if summary.range is not None and not _holds(node, source, *summary.range):
        what = "all those integers exactly" if source.kind in "iu" else "times so far off"
        error = TypeMismatchError(
            f"{column_name(path)} has both {type_text(tree.node)} and {type_text(node)}, which "
            f"cannot hold {what}. Convert the new rows with ak.values_astype, if that loses "
            "nothing you need."
        )
        error.column = path
        raise error


def _check_digits(
    path: Path, joined: logical.Decimal, own: logical.Decimal, tree: Tree
) -> Plan[None]:
    """For decimals whose own type has more digits before the point than the joined type."""
    offsets, items = yield from lists_of(tree.all())
    # Only a negative scale is written with an exponent that adds digits.
    if own.scale >= 0 and np.diff(offsets).max(initial=0) <= joined.whole:
        return
    (data,) = yield [items.gather()]
    offsets = offsets.astype(np.int64) - offsets[0]
    # A store from release 1.1 has an empty text under each None.
    filled = offsets[:-1] < offsets[1:]
    scaled = own.scaled(np.asarray(data), offsets[:-1][filled], offsets[1:][filled])
    largest = max(-int(scaled.min(initial=0)), int(scaled.max(initial=0)))
    if largest >= 10 ** (joined.whole + own.scale):
        error = TypeMismatchError(
            f"{column_name(path)} has both {own} and {joined}, which cannot hold numbers so "
            "large. Cast the new rows to the column's scale, or to Arrow's decimal256."
        )
        error.column = path
        raise error
