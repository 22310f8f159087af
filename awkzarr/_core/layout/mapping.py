"""Mappings from a part's form to the dataset's.

Fields are matched by name, but the members of a union have none. Take a part of `{x}` in a
dataset of `union[{x, y}, {x}]`: either member could hold its rows, and they read differently.
`join` decides that once, when the part is committed, and the manifest keeps the answer.

A mapping mirrors a type, not a layout. Options and plain indexes have no level of their own in it,
and an nD leaf has one for each dimension.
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
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.summary import Blocks
from awkzarr._core.layout.traversal import child_paths, walk
from awkzarr._core.ranges import Ranges

#: A mapping as it is stored: the member for each node that does not have the plain one.
Pairs = tuple[tuple[Route, int], ...]


def of_children(children: Mapping[int, FormMapping]) -> FormMapping:
    kept = {i: child for i, child in children.items() if child}
    return FormMapping(children=kept) if kept else PLAIN


def of_members(source: Node, chosen: Sequence[tuple[int, FormMapping]]) -> FormMapping:
    """From the target's member for each of `source.members`, and the mapping into that member."""
    members = [
        FormMapping(None if tag == place else tag, inner.children)
        for place, (tag, inner) in enumerate(chosen)
    ]
    return of_children(dict(enumerate(members))) if source.is_union else members[0]


def members_of(source: Node, mapping: FormMapping) -> list[tuple[int, FormMapping]]:
    """The inverse of `of_members`."""
    count = len(source.members)
    members = [mapping.child(i) for i in range(count)] if source.is_union else [mapping]
    return [(i if one.member is None else one.member, one) for i, one in enumerate(members)]


def _typed(node: Node) -> Node:
    """The node whose children are those of a node's type."""
    return node if node.is_categorical else node.unwrapped.regular()


def compose(source: Node, first: FormMapping, middle: Node, second: FormMapping) -> FormMapping:
    """The mapping for `source`, which `first` maps to `middle`, once `second` maps that on."""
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
    """`compose`, for lists that are read as ndarray records. Only their items have a mapping."""
    data = records.names.index(ndarrays.DATA)
    for _ in axes.lists:
        first = first.child(0)
    items = _typed(records.children[data]).content
    found = compose(axes.items, first, items, second.child(data).child(0))
    for _ in axes.lists:
        found = of_children({0: found})
    return found


def to_pairs(mapping: FormMapping) -> Pairs:
    def pairs(one: FormMapping, route: Route) -> Iterator[tuple[Route, int]]:
        if one.member is not None:
            yield route, one.member
        for i in sorted(one.children):
            yield from pairs(one.children[i], (*route, i))

    return tuple(pairs(mapping, ()))


def from_pairs(pairs: Iterable[tuple[Route, int]], depth: int = 0) -> FormMapping:
    # The dimensions of nD leaves make a type deeper than its form.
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
        super().__init__(tree.node, tree.length, tree.buffers, (), tree.summary)
        self.unmapped, self._mapping, self.is_spliced = tree, mapping, tree.is_spliced

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        return self.unmapped.resolved(node, rows, mapping)

    @property
    def mapping(self) -> FormMapping:
        return self._mapping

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
    """The same tree, for `assemble` to read through a mapping."""
    if not mapping:
        return tree
    return _MappedTree(tree.node.regular_tree(tree) if mapping.children else tree, mapping)


def mapped_on(tree: Tree, middle: Node, onward: FormMapping) -> Tree:
    """A tree that is mapped to the form `middle`, for the form that `onward` maps that to."""
    mapping = compose(tree.node, tree.mapping, middle, onward)
    return mapped(tree.unmapped if isinstance(tree, _MappedTree) else tree, mapping)


# JOINED: Which nodes of some trees supply each node of a form, found without reading a buffer.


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
        return list(map(match, node.children, groups, child_paths(node, self.path)))


def match(node: Node, trees: Sequence[Tree], path: Path = ()) -> Match:
    return Match(path, node, [one for tree in trees for one in suppliers(node, tree)])


def nbytes(node: Node, tree: Tree, *, categories: bool = True) -> int:
    """About how much memory a whole tree takes in a given form.

    Without its categories, that is the share which grows with the number of rows.
    """

    def below(one: Match) -> list[Match]:
        return one.children() if categories or not one.node.is_categorical else []

    return sum(one.node.nbytes(one.length) for one in walk(match(node, [tree]), below))


def _hollow(node: Node) -> Tree:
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
