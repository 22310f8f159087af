"""Virtual layouts, whose buffers are read when awkward first touches them.

`assemble` reads all the nodes of one level together. Here each node takes its `step` alone, and
only when it is asked for a buffer.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import awkward as ak

from awkzarr._core.awkward_internals import virtual_buffer
from awkzarr._core.layout.assembly import Fetch, run, step
from awkzarr._core.layout.indexed import step_with_used_categories
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import Layout, Node, Piece, Step, Tree
from awkzarr._core.ranges import Array


class _DeferredStep:
    """Runs a node's `step` on first use, after the parent's step, which gives the node's pieces."""

    def __init__(
        self, node: Node, pieces: Callable[[], list[Piece]], fetch: Fetch, only_used: bool
    ) -> None:
        self._node, self.pieces, self.fetch, self.only_used = node, pieces, fetch, only_used
        self._step: Step | None = None

    def step(self) -> Step:
        if self._step is None:
            take_step = step_with_used_categories if self.only_used else step
            self._step = run(take_step(self._node, self.pieces()), self.fetch)
        return self._step

    def below(self, i: int) -> list[Piece]:
        return self.step().children[i]


class PendingTree(Tree):
    """The tree that `assemble` would give, with each node read only when it is first used."""

    __slots__ = ("_deferred", "_made")

    def __init__(
        self, node: Node, pieces: Callable[[], list[Piece]], fetch: Fetch, only_used: bool = False
    ) -> None:
        """With `only_used`, the tree drops the unordered categories that no row uses."""
        self.node, self.summary, self._children = node, None, ()
        self._deferred = _DeferredStep(node, pieces, fetch, only_used)
        self._made: dict[int, PendingTree] = {}

    @property
    def length(self) -> int:  # type: ignore[override]
        return sum(piece.rows.count for piece in self._deferred.pieces())

    @property
    def buffers(self) -> Sequence[Array]:  # type: ignore[override]
        return self._deferred.step().buffers

    def child(self, i: int) -> "PendingTree":
        if i not in self._made:
            own, node = self._deferred, self.node.children[i]
            self._made[i] = PendingTree(node, partial(own.below, i), own.fetch, own.only_used)
        return self._made[i]

    def after(self, check: Callable[[], None]) -> "PendingTree":
        """Return a tree of the same rows, which calls `check` before it reads any of them."""
        own = self._deferred

        def pieces() -> list[Piece]:
            check()
            return own.pieces()

        return PendingTree(self.node, pieces, own.fetch, own.only_used)


def _shape(node: Node, i: int, length: int) -> tuple[int, ...]:
    """Return the shape of a node's buffer number `i`, for `length` rows."""
    return (length, *node.inner_shape) if isinstance(node, Leaf) else (node.sizes(length)[i],)


def build_virtual(tree: PendingTree, length: int | None) -> Layout:
    """Return a tree's layout without reading it. `length` is None if only a read can tell."""
    node = tree.node

    def shape(i: int) -> tuple[int, ...]:
        return _shape(node, i, tree.length if length is None else length)

    def data(i: int) -> Array:
        return tree.buffers[i].reshape(shape(i))

    buffers = []
    for i, dtype in enumerate(node.dtypes()):
        known: tuple[Any, ...] = _shape(node, i, length or 0)
        if length is None:
            known = (ak.typetracer.unknown_length, *known[1:])
        makers = partial(data, i), partial(shape, i)
        buffers.append(virtual_buffer(known, dtype, *makers))
    below = None if length is None else node.child_length(length)
    children = [build_virtual(tree.child(i), below) for i in range(len(node.children))]
    return node.build(buffers, children, (lambda: tree.length) if length is None else length)
