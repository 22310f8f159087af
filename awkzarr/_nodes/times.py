"""Changes of time unit, for values whose unit was chosen by pandas or Python and not by a user."""

import warnings
from collections.abc import Sequence

import numpy as np

from awkzarr._errors import column_name
from awkzarr._nodes import hints
from awkzarr._nodes.base import DType, Kind, Node, Path, Tree
from awkzarr._nodes.leaves import Empty, Leaf, primitive_of
from awkzarr._nodes.records import Record
from awkzarr._ranges import Array

KINDS = (Kind.DATETIME, Kind.TIMEDELTA)


def converted(values: Array, dtype: DType) -> Array | None:
    """Times in another unit; None if any would change."""
    missing = np.isnat(values)
    if missing.all():
        return np.full(values.shape, "NaT", dtype)
    if values.dtype.kind != dtype.kind or not np.can_cast(values.dtype, dtype, "same_kind"):
        return None
    try:
        result = values.astype(dtype)
        return result if ((result.astype(values.dtype) == values) | missing).all() else None
    except OverflowError:
        return None


def microseconds(dtype: DType) -> DType:
    """The dtype that release 1.0 gave the times of a Series, since it iterated over them."""
    is_clock = dtype.kind in "mM" and np.datetime_data(dtype)[0] in ("s", "ms", "ns")
    return np.dtype(f"{dtype.kind}8[us]") if is_clock else dtype


def in_microseconds(trees: Sequence[Tree]) -> list[Tree]:
    """The pieces of a Series, with the units of release 1.0 if that changes no value."""

    def wanted(node: Node) -> Node:
        if isinstance(node, Leaf) and hints.TIMEZONE not in node.parameters:
            return node.replace(primitive=primitive_of(microseconds(node.dtype)))
        return node.replace(children=tuple(map(wanted, node.children)))

    def dtypes(node: Node) -> list[DType]:
        return [one.dtype for one in node.descend() if isinstance(one, Leaf)]

    found = [in_units_of(tree, wanted(tree.node)) for tree in trees]
    all_did = all(dtypes(one.node) == dtypes(wanted(one.node)) for one in found)
    return found if all_did else list(trees)


def in_units_of(tree: Tree, form: Node, *, rounding: bool = False, path: Path = ()) -> Tree:
    """A tree in memory, whose times have the units of a form wherever that changes none of them.

    With `rounding`, nanoseconds become microseconds in any case, as they did in release 1.0.
    """
    node = tree.node
    if node.is_wrapper or node.is_union:
        below = [(form, path)] * len(node.children)
    else:
        own = next((one for one in form.unwrapped.members if one.kind is node.kind), form).unwrapped
        if isinstance(node, Leaf):
            for _ in node.inner_shape:
                own = own.regular().content.unwrapped if own.kind is Kind.LIST else own
            return _leaf(tree, node, own, path, rounding=rounding)
        if isinstance(node, Record) and isinstance(own, Record):
            places = zip(node.names, node.places(own), strict=True)
            below = [(Empty() if i is None else own.children[i], (*path, n)) for n, i in places]
        elif node.kind is own.kind is Kind.LIST:
            below = [(own.regular().content, path)]
        else:
            return tree
    children = [
        in_units_of(child, inner, rounding=rounding, path=at)
        for child, (inner, at) in zip(tree.children, below, strict=True)
    ]
    if all(new is old for new, old in zip(children, tree.children, strict=True)):
        return tree
    node = node.replace(children=tuple(child.node for child in children))
    return Tree(node, tree.length, tree.buffers, children)


def _leaf(tree: Tree, node: Leaf, own: Node, path: Path, *, rounding: bool) -> Tree:
    if not isinstance(own, Leaf) or own.dtype == node.dtype:
        return tree
    if node.dtype.kind not in "mM" or own.dtype.kind not in "mM":
        return tree
    values = np.asarray(tree.buffers[0])
    if (result := converted(values, own.dtype)) is None:
        is_finer = np.datetime_data(node.dtype)[0] == "ns"
        if not (rounding and is_finer and own.dtype == microseconds(node.dtype)):
            return tree
        warnings.warn(
            f"{column_name(path)} holds microseconds, so the new rows lose their nanoseconds",
            stacklevel=2,
        )
        result = values.astype(own.dtype)
    return Tree(node.replace(primitive=own.primitive), tree.length, [result], ())
