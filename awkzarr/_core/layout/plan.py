"""The one operation on trees, `assemble`, and the running of plans."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from awkzarr._core.layout.base import Gather, Layout, Node, Piece, Plan, Step, Tree, together
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.ranges import Array, Ranges

T = TypeVar("T")
#: Answers one round of a plan's requests.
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


class _Checked(Tree):
    """A tree in memory whose indexes are known to be valid, so all of it can be used as it is."""

    __slots__ = ()


class _Packed(_Checked):
    """A tree whose rows reach all the rows of its children, categories aside."""

    __slots__ = ()


def is_packed(tree: Tree) -> bool:
    """Whether the top node of a tree is known to have no content that its rows do not reach."""
    return type(tree) is _Packed


def is_passed_over(source: Node, node: Node) -> bool:
    """Whether `node` is made from the children of `source`, and has nothing for `source` itself.

    That is so for a plain index that it drops, and for a union whose members it has merged.
    """
    if source.is_union:
        return not node.is_union
    return source.is_transparent and not node.is_transparent


def _passed_over(node: Node, piece: Piece) -> Plan[Piece]:
    """The same rows, without a top node that `is_passed_over`."""
    source = piece.tree.node
    if not is_passed_over(source, node):
        return piece
    if isinstance(source, Wrapper):
        return piece.into(piece.tree.child(0), Ranges.at((yield from source.positions(piece))))
    members, places = yield from source.by_member(piece)
    return piece.into((yield from assemble(node, members)), places)


def _resolved(node: Node, piece: Piece) -> Plan[list[Piece]]:
    tree, rows, spread = piece
    found = (yield from tree.resolved(node, rows, tree.mapping)) if tree.is_spliced else [piece]
    return [one._replace(spread=spread) for one in found]


def admitted(node: Node, pieces: list[Piece]) -> Plan[list[Piece]]:
    """The same rows, as pieces whose top nodes `node` admits."""
    if any(tree.node is not node or tree.is_spliced for tree, _, _ in pieces):
        if any(piece.tree.is_spliced for piece in pieces):
            found = yield from together(_resolved(node, piece) for piece in pieces)
            pieces = [piece for some in found for piece in some]
        pieces = [piece for piece in pieces if not piece.tree.node.has_no_rows]
        if any(is_passed_over(piece.tree.node, node) for piece in pieces):
            pieces = yield from together(_passed_over(node, piece) for piece in pieces)
    return pieces


def step(node: Node, pieces: list[Piece]) -> Plan[Step]:
    """One level of `assemble`."""
    return (yield from node.step((yield from admitted(node, pieces))))


def _is_whole_leaf(tree: Tree, rows: Ranges) -> bool:
    """Whether they are all the rows of a leaf in memory, which can be used as it is."""
    if type(tree) is not Tree or not isinstance(tree.node, Leaf) or rows.span != (0, tree.length):
        return False
    return type(tree.buffers[0]) is np.ndarray and tree.buffers[0].dtype == tree.node.dtype


def assemble(node: Node, pieces: list[Piece]) -> Plan[Tree]:
    """A tree of the given form with the pieces' rows, end to end, and nothing that no row reaches.

    It asks for one round of arrays per level of nesting.
    """
    if len(pieces) == 1:
        tree, rows, spread = pieces[0]
        whole = isinstance(tree, _Checked) and rows.span == (0, tree.length)
        if whole and tree.node is node and not spread:
            return tree
        if tree.node is node and _is_whole_leaf(tree, rows):
            return _Checked(node, tree.length, tree.buffers)
    if isinstance(node, Leaf) and not node.inner_shape:
        # Most nodes of a wide form are such, so they skip the general steps if they can.
        sources = [(t.buffers[0], rows) for t, rows, _ in pieces if t.is_stored and t.node is node]
        if len(sources) == len(pieces):
            (data,) = yield [Gather(node.dtype, sources)]
            return _Checked(node, len(data), (data,))
    buffers, below = yield from step(node, pieces)
    children: list[Tree] = []
    if below:
        children = yield from together(map(assemble, node.children, below))
    return _Packed(node, sum(piece.rows.count for piece in pieces), buffers, children)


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
            return _Checked(node, tree.length, buffers, [child(answers) for child in below])

        return finish

    finish = ask(node, tree)
    return finish((yield requests))


def build(tree: Tree) -> Layout:
    """The awkward layout of a tree in memory."""
    return tree.node.build(tree.buffers, list(map(build, tree.children)), tree.length)


def take(tree: Tree, rows: Ranges) -> Tree:
    """Some rows of a tree in memory, in the same form."""
    return run(assemble(tree.node, [Piece(tree, rows)]))


def copied(tree: Tree, categories: Callable[[Tree], Tree] | None = None) -> Tree:
    """A tree in memory, with buffers of its own.

    If `categories` is given, it supplies each categorical's categories in place of a copy.
    """
    if categories is not None and tree.node.is_categorical:
        children = [categories(tree.child(0))]
    else:
        children = [copied(child, categories) for child in tree.children]
    return Tree(tree.node, tree.length, [np.array(buffer) for buffer in tree.buffers], children)


def descend(tree: Tree) -> Iterator[Tree]:
    """A tree and all that are below it, parents first."""
    stack = [tree]
    while stack:
        yield (tree := stack.pop())
        if tree.node.children:
            stack += reversed(tree.children)


def empty(node: Node) -> Tree:
    """A tree in memory with no rows."""
    return run(assemble(node, []))
