"""Joins layouts as an append joins rows. `ak.concatenate` rounds integers and drops types."""

from collections.abc import Sequence

from awkward.contents import Content

from awkzarr._core.errors import column_name
from awkzarr._core.layout import common_form, forms, plan
from awkzarr._core.layout.base import Path, Piece, Tree
from awkzarr._core.ranges import Ints, Ranges


def concatenated(layouts: Sequence[Content], path: Path = (), order: Ints | None = None) -> Content:
    """The items of some layouts end to end, or those at the positions `order` among them."""
    if len(layouts) == 1:
        return layouts[0] if order is None else _taken(forms.split(layouts[0]), order)
    blame = f"the values of {column_name(path)} come in pieces that do not join: "
    tree = common_form.concatenated(list(map(forms.split, layouts)), blame)
    return plan.build(tree) if order is None else _taken(tree, order)


def _taken(tree: Tree, order: Ints) -> Content:
    return plan.build(plan.run(plan.assemble(tree.node, [Piece(tree, Ranges.at(order))])))
