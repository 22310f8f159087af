"""Mappings from a part's form to the dataset's.

Fields are matched by name, but the members of a union have none. Take a part of `{x}` in a
dataset of `union[{x, y}, {x}]`: either member could hold its rows, and they read differently.
`join` decides that once, when the part is committed, and the manifest keeps the answer.

A mapping mirrors a type, not a layout. Options and plain indexes have no level of their own in it,
and an nD leaf has one for each dimension.

`match` follows the mappings of some trees to find, without reading a buffer, which of their nodes
supply each node of the dataset's form.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from awkzarr._core.layout import ndarrays
from awkzarr._core.layout.assembly import is_passed_over
from awkzarr._core.layout.node import (
    MAX_DEPTH,
    PLAIN,
    FormMapping,
    Kind,
    Node,
    Path,
    Piece,
    Plan,
    Route,
    Tree,
)
from awkzarr._core.layout.node_statistics import Blocks, Summary
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import child_paths
from awkzarr._core.ranges import Ranges

#: A mapping as it is stored: the route and the member of each node whose member is not the default.
Pairs = tuple[tuple[Route, int], ...]


def of_children(children: Mapping[int, FormMapping]) -> FormMapping:
    """Return the mapping of a node that is no union, given the mappings of its children."""
    kept = {i: child for i, child in children.items() if child}
    return FormMapping(children=kept) if kept else PLAIN


def of_members(source: Node, chosen: Sequence[tuple[int, FormMapping]]) -> FormMapping:
    """Return the mapping of `source`, given where each of `source.members` goes.

    Each item of `chosen` is the number of a member of the target, and the mapping into that member.
    """
    members = [
        FormMapping(None if tag == place else tag, inner.children)
        for place, (tag, inner) in enumerate(chosen)
    ]
    return of_children(dict(enumerate(members))) if source.is_union else members[0]


def members_of(source: Node, mapping: FormMapping) -> list[tuple[int, FormMapping]]:
    """Return the target's member, and the mapping into it, for each of `source.members`."""
    count = len(source.members)
    members = [mapping.child(i) for i in range(count)] if source.is_union else [mapping]
    return [(i if one.member is None else one.member, one) for i, one in enumerate(members)]


def _typed(node: Node) -> Node:
    """Return the node whose children are the next level of a mapping, below any option."""
    return node if node.is_categorical else node.unwrapped.regular()


def compose(source: Node, first: FormMapping, middle: Node, second: FormMapping) -> FormMapping:
    """Chain two mappings: `first` from `source` to `middle`, and `second` from `middle` onward."""
    if not second or source.has_no_rows:
        return first
    onward, chosen = members_of(middle, second), []
    for member, (tag, inner) in zip(source.members, members_of(source, first), strict=True):
        if member.has_no_rows:
            chosen.append((0, PLAIN))
            continue
        ours, theirs = _typed(member), _typed(middle.members[tag])
        final, further = onward[tag]
        if isinstance(theirs, Record) and (axes := ndarrays.axes_of(ours)):
            chosen.append((final, _compose_items(axes, inner, theirs, further)))
            continue
        places: Sequence[int | None] = range(len(ours.children))
        if isinstance(ours, Record) and isinstance(theirs, Record):
            places = ours.places(theirs)
        children = {
            i: compose(ours.children[i], inner.child(i), theirs.children[j], further.child(j))
            for i, j in enumerate(places)
            if j is not None and member.kind is not Kind.UNKNOWN
        }
        chosen.append((final, of_children(children)))
    return of_members(source, chosen)


def _compose_items(
    axes: ndarrays.Axes, first: FormMapping, records: Record, second: FormMapping
) -> FormMapping:
    """Do what `compose` does for lists that are read as ndarray records, by their items."""
    data = records.names.index(ndarrays.DATA)
    for _ in axes.lists:
        first = first.child(0)
    items = _typed(records.children[data]).content
    found = compose(axes.items, first, items, second.child(data).child(0))
    for _ in axes.lists:
        found = of_children({0: found})
    return found


def to_pairs(mapping: FormMapping) -> Pairs:
    """Return a mapping in its stored shape."""

    def pairs(one: FormMapping, route: Route) -> Iterator[tuple[Route, int]]:
        if one.member is not None:
            yield route, one.member
        for i in sorted(one.children):
            yield from pairs(one.children[i], (*route, i))

    return tuple(pairs(mapping, ()))


def from_pairs(pairs: Iterable[tuple[Route, int]], depth: int = 0) -> FormMapping:
    """Return the mapping for some stored pairs, or raise ValueError if it is too deep."""
    # A mapping can be deeper than its form, as it has a level for each dimension of an nD leaf.
    if depth > 2 * MAX_DEPTH:
        raise ValueError("a mapping is deeper than any type")
    member, below = None, dict[int, list[tuple[Route, int]]]()
    for route, tag in pairs:
        if route:
            below.setdefault(route[0], []).append((route[1:], tag))
        else:
            member = tag
    return FormMapping(member, {i: from_pairs(some, depth + 1) for i, some in below.items()})


class _MappedTree(Tree):
    __slots__ = ("_mapping", "is_spliced", "unmapped")

    def __init__(self, tree: Tree, mapping: FormMapping) -> None:
        self.node, self.length, self.buffers = tree.node, tree.length, tree.buffers
        self._children = ()
        self.unmapped, self._mapping, self.is_spliced = tree, mapping, tree.is_spliced

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        return self.unmapped.resolved(node, rows, mapping)

    def sources(self, node: Node) -> list[Tree]:
        if not self.is_spliced:
            return [self]
        return [mapped_on(one, self.node, self._mapping) for one in self.unmapped.sources(node)]

    @property
    def mapping(self) -> FormMapping:
        return self._mapping

    @property
    def summary(self) -> Summary | None:  # type: ignore[override]
        return self.unmapped.summary

    @property
    def blocks(self) -> Blocks | None:
        return self.unmapped.blocks

    @property
    def digest(self) -> str | None:
        return self.unmapped.digest

    def child(self, i: int) -> Tree:
        has_level = self.node.is_categorical or not self.node.is_wrapper
        return mapped(
            self.unmapped.child(i), self._mapping.child(i) if has_level else self._mapping
        )


def mapped(tree: Tree, mapping: FormMapping) -> Tree:
    """Return a view of `tree` with `mapping` attached, for `assemble` to follow."""
    if not mapping:
        return tree
    return _MappedTree(tree.node.regular_tree(tree) if mapping.children else tree, mapping)


def mapped_on(tree: Tree, middle: Node, onward: FormMapping) -> Tree:
    """Given a tree that is mapped to the form `middle`, chain `onward` to the tree's mapping."""
    mapping = compose(tree.node, tree.mapping, middle, onward)
    return mapped(tree.unmapped if isinstance(tree, _MappedTree) else tree, mapping)


def suppliers(node: Node, tree: Tree) -> list[Tree]:
    """Return the trees from which `assemble` would make the top of `node`, when given `tree`."""
    if tree.node is node:
        return [tree]
    trees = tree.children if is_passed_over(tree.node, node) else [tree]
    return [one for one in trees if not one.node.has_no_rows]


class Match(NamedTuple):
    """A node of a form, with its column's path and the trees that supply its values."""

    path: Path
    node: Node
    trees: list[Tree]

    @property
    def length(self) -> int:
        return sum(tree.length for tree in self.trees)

    def children(self) -> list["Match"]:
        """Return the match of each of the node's children."""
        node = self.node
        if not node.children:
            return []
        groups: list[list[Tree]] = [[] for _ in node.children]
        for tree in self.trees:
            for i, child in node.below(tree):
                groups[i].append(child)
        return list(map(match, node.children, groups, child_paths(node, self.path)))


def match(node: Node, trees: Sequence[Tree], path: Path = ()) -> Match:
    """Return the match for the top of a form, given the trees that are to be assembled into it."""
    return Match(path, node, [one for tree in trees for one in suppliers(node, tree)])


def nbytes(node: Node, tree: Tree, *, categories: bool = True) -> int:
    """Return about how much memory a whole tree takes once it is assembled in the form `node`.

    With `categories=False`, the result counts only what grows with the number of rows.
    """
    total = 0
    for one in suppliers(node, tree):
        total += node.nbytes(one.length)
        if node.children and (categories or not node.is_categorical):
            for i, child in node.below(one):
                total += nbytes(node.children[i], child, categories=categories)
    return total


def _hollow(node: Node) -> Tree:
    """Return a tree of a form with no rows and no buffers, which is enough for `match`."""
    return Tree(node, 0, (), [_hollow(child) for child in node.children])


def fits(node: Node, source: Node, mapping: FormMapping) -> bool:
    """Whether `assemble` can make the form `node` from trees of the form `source`."""
    return _can_make(node, mapped(_hollow(source), mapping))


def _can_make(node: Node, tree: Tree) -> bool:
    count = len(node.children)
    for supplier in suppliers(node, tree):
        if not node.admits(supplier.node):
            return False
        for i, child in node.below(supplier) if count else ():
            if i >= count or not _can_make(node.children[i], child):
                return False
    return True
