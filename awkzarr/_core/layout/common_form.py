"""One form for many forms, the check that values fit that form, and concatenation in it.

`join.py` decides from two forms alone. What depends on the values, such as whether a large integer
survives as a float, is checked here.
"""

from collections.abc import Callable, Sequence

import numpy as np
from awkward.contents import Content

from awkzarr._core.errors import TypeMismatchError, column_error, column_name, prefixed
from awkzarr._core.layout import assembly, forms, logical, time_units
from awkzarr._core.layout.assembly import assemble, run
from awkzarr._core.layout.forms import check_depth, same_form, type_text
from awkzarr._core.layout.join import join, mismatch
from awkzarr._core.layout.leaves import Leaf, exact_integers
from awkzarr._core.layout.lists import lists_of
from awkzarr._core.layout.node import (
    PLAIN,
    DType,
    FormMapping,
    Kind,
    Node,
    Path,
    Plan,
    Tree,
    together,
)
from awkzarr._core.layout.node_statistics import of_values
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.union_mapping import Match, compose, mapped, match
from awkzarr._core.ranges import Ints, Ranges

_NARROW_INDEX = 2**31 - 1


def may_overflow(node: Node, extent: int) -> bool:
    """Whether a form has a 32-bit index, and `extent` items at one level may be too many for it."""
    return extent > _NARROW_INDEX and any(
        one.widened(2**62).describe() != one.describe() for one in walk(node)
    )


def fitted(node: Node, trees: Sequence[Tree]) -> Plan[Node]:
    """Return a joined form with indexes that are wide enough for all the rows of some trees.

    The trees must be mapped to that form. Raises `TypeMismatchError` if the form would change one
    of their integers, times or decimals. Values are read only where the stored statistics cannot
    tell.
    """
    checks: list[Plan[None]] = []
    node = _widened(match(node, trees), checks, in_categories=False)
    yield from together(checks)
    return node


def _widened(found: Match, checks: list[Plan[None]], *, in_categories: bool) -> Node:
    """Return `found.node` with wide enough indexes, and add to `checks` that the values fit it."""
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
    """Return the least and greatest integer or tick of `source` that a leaf holds exactly."""
    if source.kind in "iu":
        return exact_integers(node.dtype)
    last = time_units.LAST_TICK // (time_units.ticks_in(source, node.dtype) or 1)
    return -last, last


def _holds(node: Leaf, source: DType, low: float, high: float) -> bool:
    least, most = _limits(node, source)
    return least <= low and high <= most


def _may_change(node: Leaf, tree: Tree) -> bool:
    """Whether the dtype of `node` may be unable to hold some integer or time of a leaf's tree."""
    (data,) = tree.buffers
    if data.dtype == node.dtype or data.dtype.kind not in "iumM" or not len(data):
        return False
    return data.dtype.kind in "mM" or not _holds(node, data.dtype, *exact_integers(data.dtype))


def _check_range(path: Path, node: Leaf, tree: Tree, *, in_categories: bool) -> Plan[None]:
    summary = tree.summary
    # Statistics cover only the values that rows use, and unused categories must fit the dtype too.
    if summary is None or in_categories:
        (values,) = yield [tree.all().gather(0, Ranges.between(0, len(tree.buffers[0])))]
        summary = of_values(np.asarray(values))
    source = tree.buffers[0].dtype
    if summary.range is not None and not _holds(node, source, *summary.range):
        what = "all those integers exactly" if source.kind in "iu" else "times so far off"
        raise column_error(
            TypeMismatchError,
            path,
            f"{column_name(path)} has both {type_text(tree.node)} and {type_text(node)}, which "
            f"cannot hold {what}. Convert the new rows with ak.values_astype, if that loses "
            "nothing you need.",
        )


def _check_digits(
    path: Path, joined: logical.Decimal, own: logical.Decimal, tree: Tree
) -> Plan[None]:
    """Raise if a decimal in `tree` has more digits before the point than `joined` allows."""
    offsets, items = yield from lists_of(tree.all())
    # A short string cannot have too many digits before the point, so skip parsing. With a negative
    # scale it can, as in "1E+9".
    if own.scale >= 0 and np.diff(offsets).max(initial=0) <= joined.whole:
        return
    (data,) = yield [items.gather()]
    offsets = offsets.astype(np.int64) - offsets[0]
    # Under a None there may be an empty text, which is no decimal.
    filled = offsets[:-1] < offsets[1:]
    scaled = own.scaled(np.asarray(data), offsets[:-1][filled], offsets[1:][filled])
    largest = max(-int(scaled.min(initial=0)), int(scaled.max(initial=0)))
    if largest >= 10 ** (joined.whole + own.scale):
        raise column_error(
            TypeMismatchError,
            path,
            f"{column_name(path)} has both {own} and {joined}, which cannot hold numbers so "
            "large. Cast the new rows to the column's scale, or to Arrow's decimal256.",
        )


def common_form(
    nodes: Sequence[Node], blame: Callable[[int], str], *, evolve: bool
) -> tuple[Node, list[FormMapping]]:
    """Return the form that appending each form to the first gives, and each form's mapping.

    If form number `i` does not join, the error's message starts with `blame(i)`.
    """
    common, mappings = nodes[0], list[FormMapping]()
    for i, node in enumerate(nodes):
        if same_form(common, node):
            mappings.append(PLAIN)
            continue
        try:
            joined = join(common, node, evolve=evolve)
        except TypeMismatchError as error:
            raise prefixed(error, blame(i)) from None
        if joined.old:
            earlier = zip(nodes, mappings, strict=False)
            mappings = [compose(one, mapping, common, joined.old) for one, mapping in earlier]
        common = joined.node
        mappings.append(joined.new)
    check_depth(common)
    return common, mappings


def concatenated(trees: Sequence[Tree], blame: str) -> Tree:
    """Concatenate trees in memory, which may differ in their fields and their unions' members."""
    if len(trees) == 1:
        return trees[0]
    node, mappings = common_form([tree.node for tree in trees], lambda _: blame, evolve=True)
    trees = list(map(mapped, trees, mappings))
    return run(assemble(run(fitted(node, trees)), [tree.all() for tree in trees]))


def concatenated_layouts(
    layouts: Sequence[Content], path: Path = (), order: Ints | None = None
) -> Content:
    """Concatenate layouts as an append would, and keep only the positions `order` if given.

    `ak.concatenate` would round large integers and drop logical types.
    """
    if len(layouts) == 1:
        return layouts[0] if order is None else _taken(forms.split(layouts[0]), order)
    blame = f"the values of {column_name(path)} come in pieces that do not join: "
    tree = concatenated(list(map(forms.split, layouts)), blame)
    return assembly.build(tree) if order is None else _taken(tree, order)


def _taken(tree: Tree, order: Ints) -> Content:
    return assembly.build(assembly.take(tree, Ranges.at(order)))
