"""The one operation on trees, `assemble`, and the running of plans."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from awkzarr._nodes.base import (
    Gather,
    Layout,
    Node,
    Path,
    Piece,
    Plan,
    Step,
    Tree,
    together,
)
from awkzarr._nodes.masks import Wrapper
from awkzarr._nodes.summary import Summary
from awkzarr._ranges import BLOCK, Array, Ranges

T = TypeVar("T")
Fetch = Callable[[list[Gather]], list[Array]]


def from_memory(requests: list[Gather]) -> list[Array]:
    """Answer requests for buffers in memory, with views where that is possible."""
    answers = []
    for dtype, sources in requests:
        arrays = [rows.take(np.asarray(buffer)) for buffer, rows in sources]
        if len(arrays) == 1 and arrays[0].dtype == dtype:
            answers.append(arrays[0])
        else:
            with np.errstate(invalid="ignore"):  # Widening a signalling NaN is no error.
                answers.append(
                    np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype, casting="unsafe")
                )
    return answers


def run(plan: Plan[T], fetch: Fetch = from_memory) -> T:
    try:
        requests = next(plan)
        while True:
            requests = plan.send(fetch(requests))
    except StopIteration as stop:
        result: T = stop.value
        return result


def _has_no_rows(node: Node) -> bool:
    return node.kind == "unknown" and not node.is_option


def _is_dropped(node: Node, source: Node) -> bool:
    """Whether the source has a plain index where the node has none."""
    return source.is_transparent and not node.is_transparent


def _direct(node: Node, piece: Piece) -> Plan[Piece]:
    source = piece.tree.node
    if not _is_dropped(node, source):
        return piece
    assert isinstance(source, Wrapper)
    return piece.into(piece.tree.child(0), Ranges.at((yield from source.positions(piece))))


def step(node: Node, pieces: list[Piece]) -> Plan[Step]:
    """One level of `assemble`."""
    if any(piece.tree.node is not node for piece in pieces):
        pieces = [piece for piece in pieces if not _has_no_rows(piece.tree.node)]
        if any(_is_dropped(node, piece.tree.node) for piece in pieces):
            pieces = yield from together(_direct(node, piece) for piece in pieces)
    return (yield from node.step(pieces))


def assemble(node: Node, pieces: list[Piece]) -> Plan[Tree]:
    """A tree of the given form with the pieces' rows, end to end, and nothing that no row reaches.

    It asks for one round of arrays per level of nesting.
    """
    buffers, below = yield from step(node, pieces)
    children: list[Tree] = []
    if below:
        children = yield from together(map(assemble, node.children, below))
    return Tree(node, sum(piece.rows.count for piece in pieces), buffers, children)


def load(node: Node, tree: Tree) -> Plan[Tree]:
    """A tree just as it is, checked, less the fields that `node` leaves out. It takes one round."""
    requests: list[Gather] = []

    def ask(node: Node, tree: Tree) -> Callable[[list[Array]], Tree]:
        first = len(requests)
        for buffer in tree.buffers:
            requests.append(Gather(buffer.dtype, [(buffer, Ranges.between(0, len(buffer)))]))
        below = [ask(node.children[i], child) for i, child in node.below(tree)]

        def finish(answers: list[Array]) -> Tree:
            buffers = answers[first : first + len(tree.buffers)]
            tree.node.check(tree, buffers)
            return Tree(node, tree.length, buffers, [child(answers) for child in below])

        return finish

    finish = ask(node, tree)
    return finish((yield requests))


def build(tree: Tree) -> Layout:
    """The awkward layout of a tree in memory."""
    return tree.node.build(tree.buffers, [build(child) for child in tree.children], tree.length)


def take(tree: Tree, rows: Ranges) -> Tree:
    """Some rows of a tree in memory, in the same form."""
    return run(assemble(tree.node, [Piece(tree, rows)]))


def copied(tree: Tree) -> Tree:
    """A tree in memory, with buffers of its own."""
    buffers = [np.array(buffer) for buffer in tree.buffers]
    return Tree(tree.node, tree.length, buffers, [copied(child) for child in tree.children])


def descend(tree: Tree) -> Iterator[Tree]:
    """A tree and all that are below it, parents first."""
    stack = [tree]
    while stack:
        yield (tree := stack.pop())
        stack += reversed(tree.children)


def summarise(tree: Tree, rows: Ranges) -> None:
    """Add the statistics of some rows to a tree in memory, and to the trees below it."""
    node = tree.node
    # Only a node with an index needs memory for each row; the rest may have billions.
    for block in rows.pieces(BLOCK if node.roles else max(rows.count, 1)):
        summary, reached = run(node.summarise(Piece(tree, block)))
        if summary is not None:
            tree.summary = summary if tree.summary is None else tree.summary + summary
        for i, items in enumerate(reached):
            summarise(tree.child(i), items)


class Match(NamedTuple):
    """A node of a form, with the trees that supply it."""

    path: Path
    node: Node
    trees: list[Tree]
    #: Trees of plain indexes that stand above those, and that the form does not have.
    dropped: list[Tree]

    def children(self) -> list["Match"]:
        groups: list[list[Tree]] = [[] for _ in self.node.children]
        for tree in self.trees:
            for i, child in self.node.below(tree):
                groups[i].append(child)
        return [
            match(child, trees, self.path if label is None else (*self.path, label))
            for label, child, trees in zip(
                self.node.labels, self.node.children, groups, strict=True
            )
        ]

    def descend(self) -> Iterator["Match"]:
        yield self
        for child in self.children():
            yield from child.descend()

    def summary(self) -> Summary | None:
        """The statistics of all its trees, as they are in this node's type."""
        found = []
        for tree in self.trees:
            if self.node.children and not self.node.is_wrapper and self.node.kind == "list":
                tree = tree.node.regular_tree(tree)
            if (
                self.node.is_wrapper and not tree.node.is_wrapper
            ) or self.node.kind != tree.node.kind:
                missing = tree.length if self.node.is_wrapper and tree.node.is_option else 0
                found.append(Summary(tree.length, missing=missing))
            elif tree.summary is not None:
                found.append(tree.summary)
        return sum(found[1:], found[0]) if found else None


def match(node: Node, trees: Sequence[Tree], path: Path = ()) -> Match:
    trees = [tree for tree in trees if not _has_no_rows(tree.node)]
    dropped = [tree for tree in trees if _is_dropped(node, tree.node)]
    if dropped:
        trees = [tree.child(0) if _is_dropped(node, tree.node) else tree for tree in trees]
    return Match(path, node, trees, dropped)


def nbytes(node: Node, tree: Tree) -> int:
    """About how much memory a whole tree takes in a given form."""
    total = 0
    for one in match(node, [tree]).descend():
        sizes = one.node.sizes(sum(tree.length for tree in one.trees))
        total += sum(n * dtype.itemsize for n, dtype in zip(sizes, one.node.dtypes(), strict=True))
    return total


def _hollow(node: Node) -> Tree:
    return Tree(node, 0, (), [_hollow(child) for child in node.children])


def promotes(node: Node, source: Node) -> bool:
    """Whether `assemble` can make this form from trees of that one."""
    return all(
        one.node.admits(tree.node)
        for one in match(node, [_hollow(source)]).descend()
        for tree in one.trees
    )
