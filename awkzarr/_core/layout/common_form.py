"""One form for many, as appending each to the first would give it."""

from collections.abc import Callable, Sequence

from awkzarr._core.errors import TypeMismatchError, prefixed
from awkzarr._core.layout.base import PLAIN, FormMapping, Node, Tree
from awkzarr._core.layout.fitting import fitted
from awkzarr._core.layout.forms import check_depth, same_form
from awkzarr._core.layout.join import join
from awkzarr._core.layout.mapping import compose, mapped
from awkzarr._core.layout.plan import assemble, run


def common_form(
    nodes: Sequence[Node], blame: Callable[[int], str], *, evolve: bool
) -> tuple[Node, list[FormMapping]]:
    """The form, and each one's mapping to it. `blame(i)` starts the error if one does not join."""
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
    """Trees in memory, end to end. They may differ in their fields and in their unions' members."""
    if len(trees) == 1:
        return trees[0]
    node, mappings = common_form([tree.node for tree in trees], lambda _: blame, evolve=True)
    trees = list(map(mapped, trees, mappings))
    return run(assemble(run(fitted(node, trees)), [tree.all() for tree in trees]))
