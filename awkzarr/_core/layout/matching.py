"""Which nodes of some trees supply each node of a form, found without reading a buffer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from awkzarr._core.layout.base import FormMapping, Node, Path, Tree
from awkzarr._core.layout.mapping import mapped
from awkzarr._core.layout.plan import is_passed_over


def suppliers(node: Node, tree: Tree) -> list[Tree]:
    """The trees that `assemble` makes a node from, when it is given one tree."""
    if tree.node is node:
        return [tree]
    trees = tree.children if is_passed_over(tree.node, node) else [tree]
    return [one for one in trees if not one.node.has_no_rows]


class Match(NamedTuple):
    """A node of a form, with the trees that supply it."""

    path: Path
    node: Node
    trees: list[Tree]

    @property
    def length(self) -> int:
        return sum(tree.length for tree in self.trees)

    def children(self) -> list["Match"]:
        node = self.node
        if not node.children:
            return []
        groups: list[list[Tree]] = [[] for _ in node.children]
        for tree in self.trees:
            for i, child in node.below(tree):
                groups[i].append(child)
        return [
            match(child, trees, self.path if label is None else (*self.path, label))
            for label, child, trees in zip(node.labels, node.children, groups, strict=True)
        ]

    def descend(self, *, categories: bool = True) -> Iterator["Match"]:
        """Itself, and then all that are below it; the content of categoricals if asked for."""
        yield self
        if categories or not self.node.is_categorical:
            for child in self.children():
                yield from child.descend(categories=categories)


def match(node: Node, trees: Sequence[Tree], path: Path = ()) -> Match:
    return Match(path, node, [one for tree in trees for one in suppliers(node, tree)])


def nbytes(node: Node, tree: Tree, *, categories: bool = True) -> int:
    """About how much memory a whole tree takes in a given form.

    Without its categories, that is the share which grows with the number of rows.
    """
    found = match(node, [tree]).descend(categories=categories)
    return sum(one.node.nbytes(one.length) for one in found)


def _hollow(node: Node) -> Tree:
    return Tree(node, 0, (), [_hollow(child) for child in node.children])


def fits(node: Node, source: Node, mapping: FormMapping) -> bool:
    """Whether `assemble` can make the form `node` from trees of the form `source`."""
    for _, target, trees in match(node, [mapped(_hollow(source), mapping)]).descend():
        for tree in trees:
            if not target.admits(tree.node):
                return False
            if target.is_union and max(i for i, _ in target.below(tree)) >= len(target.children):
                return False
    return True
