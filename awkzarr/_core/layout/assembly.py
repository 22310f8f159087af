"""The one operation on trees, `assemble`, and the running of plans."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, OffsetList, Regular, lists_of
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import Gather, Kind, Layout, Node, Piece, Plan, Step, Tree, together
from awkzarr._core.layout.traversal import walk, with_children
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

T = TypeVar("T")
#: Answers one round of a plan's requests.
Fetch = Callable[[list[Gather]], list[Array]]
#: A function that can stand in for `step`.
TakeStep = Callable[[Node, list[Piece]], Plan[Step]]
#: Makes the tree of a child, given the child's number, its form and its pieces.
MakeChild = Callable[[int, Node, list[Piece]], Plan[Tree]]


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


def assemble(
    node: Node, pieces: list[Piece], make_child: MakeChild | None = None, take_step: TakeStep = step
) -> Plan[Tree]:
    """Make a tree of the form `node` from the pieces' rows, end to end, without unreached content.

    It asks for one round of arrays for each level of nesting. To read less than the whole form,
    pass `make_child`, which is then called for each child in place of `assemble`. It may give a
    child another form, as `cut` does. `take_step` replaces `step` for the top node only.
    """
    if len(pieces) == 1 and make_child is None:
        tree, rows, spread = pieces[0]
        whole = isinstance(tree, _Checked) and rows.span == (0, tree.length)
        if whole and tree.node is node and not spread:
            return tree
        if tree.node is node and _is_whole_leaf(tree, rows):
            return _Checked(node, tree.length, tree.buffers)
    if isinstance(node, Leaf) and not node.inner_shape:
        # Most nodes of a wide form are flat leaves, so they skip the general steps if they can.
        sources = [(t.buffers[0], rows) for t, rows, _ in pieces if t.is_stored and t.node is node]
        if len(sources) == len(pieces):
            (data,) = yield [Gather(node.dtype, sources)]
            return _Checked(node, len(data), (data,))
    buffers, below = yield from take_step(node, pieces)
    length = sum(piece.rows.count for piece in pieces)
    if make_child is None:
        children = (yield from together(map(assemble, node.children, below))) if below else []
        return _Packed(node, length, buffers, children)
    children = yield from together(map(make_child, count(), node.children, below))
    return Tree(with_children(node, [child.node for child in children]), length, buffers, children)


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


def empty(node: Node) -> Tree:
    """A tree in memory with no rows."""
    return run(assemble(node, []))


# JOINED: `assemble` with only some items of each list, so that the others are never read.


# No list is this long, and sums of two such numbers still fit in 64 bits.
_FAR = 2**61
# A preview has about so many items of each node, within these limits for each list or string.
_PREVIEW_ITEMS = 20_000
_FEWEST_ITEMS, _MOST_ITEMS = 8, 128
FEWEST_PREVIEW_BYTES = 2048


class CutLists(Tree):
    """Lists in memory that have lost some items. `lengths` are those that they had."""

    __slots__ = ("lengths",)

    lengths: Ints


def _bounds(cut: slice, lengths: Ints) -> tuple[Ints, Ints, int]:
    """As `slice.indices`, for many lengths: each one's first item and count, and the step."""
    step = 1 if cut.step is None else max(min(cut.step, _FAR), -_FAR)
    low, high = (0, lengths) if step > 0 else (-1, lengths - 1)

    def bound(given: int | None, default: Array | int) -> Array:
        if given is None:
            return np.broadcast_to(default, lengths.shape)
        given = max(min(given, _FAR), -_FAR)
        return np.clip(given + lengths * (given < 0), low, high)

    first = bound(cut.start, low if step > 0 else high)
    last = bound(cut.stop, high if step > 0 else low)
    return first, np.maximum(-((first - last) // step), 0), step


def _items(offsets: Array, cut: slice) -> tuple[Ints, Ranges]:
    """How many items a slice leaves of each list, and their places among all the lists' items."""
    offsets = offsets.astype(np.int64) - int(offsets[0])
    first, counts, step = _bounds(cut, np.diff(offsets))
    starts = offsets[:-1] + first
    if step == 1:
        return counts, Ranges.of(starts, starts + counts)
    inside = np.arange(counts.sum()) - np.repeat(offsets_from(counts)[:-1], counts)
    return counts, Ranges.at(np.repeat(starts, counts) + inside * step)


def _preview(node: Node, length: int) -> slice:
    share = _PREVIEW_ITEMS // max(length, 1)
    if node.kind is not Kind.LIST:
        return slice(max(share, FEWEST_PREVIEW_BYTES))
    return slice(min(max(share, _FEWEST_ITEMS), _MOST_ITEMS))


def cut(
    node: Node, pieces: list[Piece], cuts: Sequence[slice], *, preview: bool = False
) -> Plan[Tree]:
    """The pieces' rows, with the slice `cuts[n]` taken of the lists and strings that are n deep.

    With `preview`, deeper ones keep only as many of their first items as a display can use.
    """
    if not (cuts or preview) or not node.regular().children:
        return (yield from assemble(node, pieces))
    if isinstance(node.regular(), List):
        return (yield from _cut_lists(node, (yield from admitted(node, pieces)), cuts, preview))

    def cut_child(_: int, child: Node, some: list[Piece]) -> Plan[Tree]:
        # A preview keeps categories whole.
        return cut(child, some, cuts, preview=preview and not node.is_categorical)

    return (yield from assemble(node, pieces, cut_child))


def _cut_lists(node: Node, pieces: list[Piece], cuts: Sequence[slice], preview: bool) -> Plan[Tree]:
    length, lists = sum(piece.rows.count for piece in pieces), node.regular()
    wanted = cuts[0] if cuts else _preview(node, length)
    found = yield from together(map(lists_of, pieces))
    chosen = [_items(offsets, wanted) for offsets, _ in found]
    below = [
        items.into(items.tree, items.rows.pick(ranks))
        for (_, items), (_, ranks) in zip(found, chosen, strict=True)
    ]
    content = yield from cut(lists.content, below, cuts[1:], preview=preview)
    if isinstance(lists, Regular):
        size = len(range(lists.size)[wanted])
        if isinstance(node, Leaf) and isinstance(content.node, Leaf) and not preview:
            shape = (size, *content.node.inner_shape)
            return Tree(node.replace(inner_shape=shape), length, content.buffers)
        tree = CutLists(lists.replace(size=size, children=(content.node,)), length, (), [content])
    else:
        offsets = offsets_from(np.concatenate([np.zeros(0, int), *(one[0] for one in chosen)]))
        lists = OffsetList(children=(content.node,), parameters=node.parameters)
        tree = CutLists(lists, length, [offsets], [content])
    tree.lengths = np.concatenate([np.zeros(0, int), *(np.diff(one.offsets) for one in found)])
    return tree


# JOINED: Puts rows that were read in their stored order in another, without a second copy of them.
#
# That is how updated rows, which are stored last, get to their places among all the others.


class _Moves(NamedTuple):
    """How to carry out an order in place."""

    #: The start, stop and new start of each run that moves to the right and passes no later one.
    #: The last comes first.
    sliding: Array
    #: Where the other items are, and where they go.
    others: Ranges
    places: Ranges


def _moves(order: Ranges) -> _Moves:
    (starts, stops), before = order.runs, order.before
    slides = (starts <= before[:-1]) & (starts == np.minimum.accumulate(starts[::-1])[::-1])
    return _Moves(
        np.stack([starts, stops, before[:-1]])[:, slides][:, ::-1],
        Ranges.of(starts[~slides], stops[~slides]),
        Ranges.of(before[:-1][~slides], before[1:][~slides]),
    )


def _permuted(array: Array, order: Ranges) -> Array:
    """`array[order]`, for an order that has each item once; in place if few items must jump."""
    sliding, others, places = order.memo("moves", lambda: _moves(order))
    if others.count > len(array) // 8:
        return order.take(array)
    data, saved = array.view(np.uint8).data, array[others.indices]
    for start, stop, to in zip(*(sliding * array.itemsize).tolist(), strict=True):
        data[to : to + stop - start] = data[start:stop]
    array[places.indices] = saved
    return array


def reordered(piece: Piece) -> Tree:
    """As `plan.take`, for a tree whose values nothing else refers to. The tree is used up."""
    tree, rows, _ = piece
    if rows.span or not (rows.has_long_runs and rows.count == rows.cover().count == tree.length):
        return take(tree, rows)
    # Other buffers than those of leaves may be shared by several nodes.
    ours = {id(one.buffers[0]) for one in walk(tree) if isinstance(one.node, Leaf)}

    def answer(request: Gather) -> Array:
        if len(request.sources) == 1:
            ((buffer, items),) = request.sources
            if id(buffer) in ours and items.count == len(buffer) and not items.ordered:
                return _permuted(np.asarray(buffer), items)
        return from_memory([request])[0]

    return run(assemble(tree.node, [piece]), lambda requests: list(map(answer, requests)))
