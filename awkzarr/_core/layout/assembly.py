"""Making a tree from rows of other trees with `assemble`, and running the plans that do so.

`take`, `empty`, `cut` and `reordered` are uses of `assemble`. `load` reads a whole tree as it lies.
"""

from collections.abc import Callable, Sequence
from itertools import count, repeat
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from awkzarr._core import threads
from awkzarr._core.layout.equal_indexes import EqualIndexes
from awkzarr._core.layout.leaves import Leaf, Unread, dtype_of
from awkzarr._core.layout.lists import List, OffsetList, Regular, lists_of
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import (
    FlatFields,
    Gather,
    Kind,
    Layout,
    Node,
    Piece,
    Plan,
    Step,
    Tree,
    together,
)
from awkzarr._core.layout.traversal import walk, with_children
from awkzarr._core.ranges import BLOCK, Array, Ints, Ranges, offsets_from

T = TypeVar("T")
#: A function that answers one round of a plan's requests, with an array for each.
Fetch = Callable[[list[Gather]], list[Array]]
#: A function that can stand in for `step`.
TakeStep = Callable[[Node, list[Piece]], Plan[Step]]
#: Makes the tree of a child, given the child's number, its form and its pieces.
MakeChild = Callable[[int, Node, list[Piece]], Plan[Tree]]

# The bounds of a slice are clipped to this number, so that their sums still fit in 64 bits.
_BEYOND_ANY_LIST = 2**61
# A preview reads about `_PREVIEW_ITEMS` items of each node, shared among the node's lists. Each
# list gets `_FEWEST_ITEMS` to `_MOST_ITEMS`, and each string at least `FEWEST_PREVIEW_BYTES`.
_PREVIEW_ITEMS = 20_000
_FEWEST_ITEMS, _MOST_ITEMS = 8, 128
FEWEST_PREVIEW_BYTES = 2048
# Checking more offsets than this is worth the start of threads.
_PARALLEL_OFFSETS = 1 << 20


def from_memory(requests: list[Gather]) -> list[Array]:
    """Answer requests for buffers in memory, with views where that is possible."""
    answers, large = [], dict[Ranges, list[tuple[Array, Array]]]()
    for request in requests:
        dtype = request.dtype
        if len(request.rows) == 1 and request.rows[0].count > BLOCK:
            (rows,), source = request.rows, np.asarray(request.buffers[0])
            if source.dtype == dtype and rows.suits_blocks(source):
                answers.append(np.empty(rows.count, dtype))
                large.setdefault(rows, []).append((source, answers[-1]))
                continue
        arrays = list(map(Ranges.take, request.rows, map(np.asarray, request.buffers)))
        if len(arrays) == 1 and arrays[0].dtype == dtype:
            answers.append(arrays[0])
        else:
            with np.errstate(invalid="ignore"):  # Widening a signalling NaN is no error.
                answers.append(
                    np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype, casting="unsafe")
                )
    for rows, pairs in large.items():
        rows.take_by_blocks(pairs)
    return answers


def run(plan: Plan[T], fetch: Fetch = from_memory) -> T:
    """Run a plan to its end and return its result. `fetch` answers each round of requests."""
    try:
        requests = next(plan)
        while True:
            requests = plan.send(fetch(requests))
    except StopIteration as stop:
        result: T = stop.value
        return result


class _Checked(Tree):
    """A tree in memory whose indexes are known to be valid, so that it needs no more checks."""

    __slots__ = ()


class _Packed(_Checked):
    """A checked tree whose children have no unused rows, except perhaps unused categories."""

    __slots__ = ()

    is_packed = True


def is_passed_over(source: Node, node: Node) -> bool:
    """Whether the form `node` has no level for `source`, and is made from `source`'s children.

    That is so where `node` drops a plain index, or has merged the members of a union into one.
    """
    if source.is_union:
        return not node.is_union
    return source.is_transparent and not node.is_transparent


def _without_top_node(node: Node, piece: Piece) -> Plan[Piece]:
    """Find the same rows one level further down, if `node` passes over the piece's top node."""
    source = piece.tree.node
    if not is_passed_over(source, node):
        return piece
    if isinstance(source, Wrapper):
        return piece.into(piece.tree.child(0), Ranges.at((yield from source.positions(piece))))
    members, places = yield from source.by_member(piece)
    return piece.into((yield from assemble(node, members)), places)


def _resolved(node: Node, piece: Piece) -> Plan[list[Piece]]:
    """Replace a piece of a spliced tree with pieces of the trees that hold its values."""
    tree, rows, spread = piece
    if not tree.is_spliced:
        return [piece]
    found = yield from _all_resolved(node, (yield from tree.resolved(node, rows, tree.mapping)))
    return [one._replace(spread=spread) for one in found]


def _all_resolved(node: Node, pieces: list[Piece]) -> Plan[list[Piece]]:
    if not any(piece.tree.is_spliced for piece in pieces):
        return pieces
    found = yield from together(_resolved(node, piece) for piece in pieces)
    return [piece for some in found for piece in some]


def admitted(node: Node, pieces: list[Piece]) -> Plan[list[Piece]]:
    """Convert pieces to ones with the same rows that `node.step` can take.

    This resolves spliced trees (`Tree.is_spliced`), and goes below nodes that `is_passed_over`.
    """
    pieces = yield from _all_resolved(node, pieces)
    pieces = [piece for piece in pieces if not piece.tree.node.has_no_rows]
    if any(is_passed_over(piece.tree.node, node) for piece in pieces):
        pieces = yield from together(_without_top_node(node, piece) for piece in pieces)
    return pieces


def _are_of(node: Node, pieces: list[Piece]) -> bool:
    """Whether all the pieces have the very form `node` and their own values, as most do."""
    for tree, _, _ in pieces:  # noqa: SIM110 - `all` takes several times as long for one piece.
        if tree.node is not node or tree.is_spliced:
            return False
    return True


def step(node: Node, pieces: list[Piece]) -> Plan[Step]:
    """Do one level of `assemble`: make a node's own buffers, and find its children's pieces."""
    return node.step(pieces) if _are_of(node, pieces) else _step_from_others(node, pieces)


def _step_from_others(node: Node, pieces: list[Piece]) -> Plan[Step]:
    return (yield from node.step((yield from admitted(node, pieces))))


def _is_plain_leaf(tree: Tree) -> bool:
    """Whether a tree is a leaf in memory, whose whole buffer can be used without a copy."""
    if type(tree) is not Tree or not isinstance(tree.node, Leaf):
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
        if tree.node is node and rows.span == (0, tree.length):
            if isinstance(tree, _Checked) and not spread:
                return tree
            if _is_plain_leaf(tree):
                return _Checked(node, tree.length, tree.buffers)
    if pieces and pieces[0].tree.is_spliced:
        # The trees behind a spliced one may suit the quick ways below.
        pieces = yield from _all_resolved(node, pieces)
    if isinstance(node, Leaf):
        # Most forms end in flat leaves, so those skip the general steps if they can.
        if not node.inner_shape and _are_of(node, pieces):
            sources = [piece.tree.buffers[0] for piece in pieces]
            (data,) = yield [Gather(node.dtype, sources, [piece.rows for piece in pieces])]
            return _Checked(node, len(data), (data,))
    elif (
        make_child is None
        and take_step is step
        and (fields := node.flat_fields([piece.tree for piece in pieces]))
    ):
        return (yield from _assemble_record(node, pieces, fields))
    buffers, below = yield from take_step(node, pieces)
    length = sum([piece.rows.count for piece in pieces])
    if make_child is None:
        children = (yield from together(map(assemble, node.children, below))) if below else []
        return _Packed(node, length, buffers, children)
    children = yield from together(map(make_child, count(), node.children, below))
    return Tree(with_children(node, [child.node for child in children]), length, buffers, children)


def _assemble_record(node: Node, pieces: list[Piece], fields: FlatFields) -> Plan[Tree]:
    """Do the work of `assemble` for a record, given its `flat_fields` in the pieces' trees."""
    rows = [piece.rows for piece in pieces]
    plans: list[Plan[Any]] = [_leaves(node, fields, rows)]
    for at, i in enumerate(fields.others):
        below = [trees[at] for trees in fields.trees]
        plans.append(assemble(node.children[i], list(map(Piece.into, pieces, below))))
    leaves, *others = yield from together(plans)
    return _Packed(node, leaves[0].length, (), fields.merged(leaves, others))


def _leaves(node: Node, fields: FlatFields, rows: list[Ranges]) -> Plan[list[Tree]]:
    """Read the flat leaves among a record's fields, given the rows to take from each tree."""
    leaves: list[Any] = [node.children[i] for i in fields.numbers]
    dtypes = [dtype_of(leaf.primitive) for leaf in leaves]
    answers = yield list(map(Gather, dtypes, zip(*fields.buffers, strict=True), repeat(rows)))
    return list(map(_Checked, leaves, map(len, answers), zip(answers)))


def packed(top: Tree) -> Tree:
    """Check a tree from `forms.split`, and return it without the content that no row reaches.

    It gives the values that `take` gives for all the rows, but does not `assemble` the nodes that
    plainly use all their content, as most do. Those of them with equal offsets get the same array.
    """
    unchecked: list[Tree] = []
    result = _packed(top, EqualIndexes(), unchecked)
    threads.each(
        lambda lists: lists.node.check(lists, [np.asarray(lists.buffers[0])]),
        unchecked,
        parallel=sum([lists.length for lists in unchecked]) > _PARALLEL_OFFSETS,
    )
    return result


def _packed(tree: Tree, indexes: EqualIndexes, unchecked: list[Tree]) -> Tree:
    """Do the work of `packed`, but add the lists whose offsets need a check to `unchecked`."""
    node, buffers = tree.node, tree.buffers
    if isinstance(node, Leaf) and buffers[0].dtype == node.dtype:
        return tree
    offsets = np.asarray(buffers[0]) if isinstance(node, OffsetList) else None
    used = node.child_length(tree.length) if offsets is None or offsets[0] else offsets.item(-1)
    children = tree.children
    if {child.length for child in children} != {used}:
        return run(assemble(node, [tree.all()]))
    if offsets is not None:
        if (earlier := indexes.earlier(offsets)) is None:
            unchecked.append(tree)
        else:
            buffers = (earlier,)
    children = [_packed(child, indexes, unchecked) for child in children]
    return _Packed(node, tree.length, buffers, children)


def load(node: Node, tree: Tree) -> Plan[Tree]:
    """Read and check a whole tree, less the fields that `node` lacks, in one round of requests.

    Unlike `assemble`, this keeps any content that no row reaches.
    """
    made, indexes = list[Tree](), list[tuple[Tree, Tree]]()
    top = _unread(node, tree, made, indexes)
    buffers = [buffer for one in made for buffer in one.buffers]
    lengths = list(map(len, buffers))
    whole = {length: (Ranges.between(0, length),) for length in set(lengths)}
    answers = yield [
        Gather(buffer.dtype, (buffer,), whole[n])
        for buffer, n in zip(buffers, lengths, strict=True)
    ]
    at = 0
    for one in made:
        one.buffers = answers[at : (at := at + len(one.buffers))]
    checked = set()
    for old, new in indexes:
        # Fields with equal offsets get the same array from a read, so check that only once.
        key = type(old.node), old.node.is_option, *map(id, new.buffers), old.child(0).length
        if old.node.is_union or key not in checked:
            old.node.check(old, cast(list[Array], new.buffers))
            checked.add(key)
    return top


def _unread(node: Node, tree: Tree, made: list[Tree], indexes: list[tuple[Tree, Tree]]) -> Tree:
    """Return the tree that `load` gives, but with its buffers still unread.

    Each new tree with buffers is added to `made`. If those point into children, it is added to
    `indexes` too, after the tree that it was made from.
    """
    children: list[Tree] = []
    if isinstance(node, Unread):
        return _Checked(node, tree.length, (), children)
    if node.children:
        # A filter's form may have regular lists in place of a leaf of several dimensions.
        tree = tree.node.regular_tree(tree)
    if fields := node.flat_fields([tree]):
        flat = zip(fields.numbers, fields.buffers[0], strict=True)
        others = zip(fields.others, fields.trees[0], strict=True)
        made += (children := [_Checked(node.children[i], len(one), (one,)) for i, one in flat])
        below = [_unread(node.children[i], child, made, indexes) for i, child in others]
        children = fields.merged(children, below)
    elif node.children:
        children = [_unread(node.children[i], one, made, indexes) for i, one in node.below(tree)]
    new = _Checked(node, tree.length, tree.buffers, children)
    if tree.buffers:
        made.append(new)
        if children:
            indexes.append((tree, new))
    return new


def build(tree: Tree) -> Layout:
    """Return the awkward layout of a tree in memory."""
    node = tree.node
    children = list(map(build, tree.children)) if node.children else []
    return node.build(tree.buffers, children, tree.length)


def take(tree: Tree, rows: Ranges) -> Tree:
    """Return some rows of a tree in memory, as a tree of the same form."""
    return run(assemble(tree.node, [Piece(tree, rows)]))


def copied(tree: Tree, categories: Callable[[Tree], Tree] | None = None) -> Tree:
    """Return a copy of a tree in memory, which shares no buffer with the original.

    If `categories` is given, it is called for the content of each categorical, in place of copying.
    """
    children: Sequence[Tree]
    if not tree.node.children:
        children = ()
    elif categories is not None and tree.node.is_categorical:
        children = [categories(tree.child(0))]
    else:
        children = [copied(child, categories) for child in tree.children]
    return tree.remade(tree.node, tuple(map(np.array, tree.buffers)), children)


def empty(node: Node) -> Tree:
    """Return a tree in memory with the form `node` and no rows."""
    return run(assemble(node, []))


class CutLists(Tree):
    """A tree of lists that `cut` has shortened. `lengths` are their lengths before the cut."""

    __slots__ = ("lengths",)

    lengths: Ints


def _bounds(cut: slice, lengths: Ints) -> tuple[Ints, Ints, int]:
    """Apply a slice to lists of many lengths. Return the first items, the counts and the step."""
    step = 1 if cut.step is None else max(min(cut.step, _BEYOND_ANY_LIST), -_BEYOND_ANY_LIST)
    low, high = (0, lengths) if step > 0 else (-1, lengths - 1)

    def bound(given: int | None, default: Array | int) -> Array:
        if given is None:
            return np.broadcast_to(default, lengths.shape)
        given = max(min(given, _BEYOND_ANY_LIST), -_BEYOND_ANY_LIST)
        return np.clip(given + lengths * (given < 0), low, high)

    first = bound(cut.start, low if step > 0 else high)
    last = bound(cut.stop, high if step > 0 else low)
    return first, np.maximum(-((first - last) // step), 0), step


def _sliced_items(offsets: Array, cut: slice) -> tuple[Ints, Ranges]:
    """Return how many items a slice leaves of each list, and their positions among all items."""
    offsets = offsets.astype(np.int64) - int(offsets[0])
    first, counts, step = _bounds(cut, np.diff(offsets))
    starts = offsets[:-1] + first
    if step == 1:
        return counts, Ranges.of(starts, starts + counts)
    inside = np.arange(counts.sum()) - np.repeat(offsets_from(counts)[:-1], counts)
    return counts, Ranges.at(np.repeat(starts, counts) + inside * step)


def _preview_slice(node: Node, length: int) -> slice:
    """Return the slice that a preview takes of each of `length` lists or strings."""
    share = _PREVIEW_ITEMS // max(length, 1)
    if node.kind is not Kind.LIST:
        return slice(max(share, FEWEST_PREVIEW_BYTES))
    return slice(min(max(share, _FEWEST_ITEMS), _MOST_ITEMS))


def cut(
    node: Node, pieces: list[Piece], cuts: Sequence[slice], *, preview: bool = False
) -> Plan[Tree]:
    """Assemble the pieces' rows with only some items of each list. The others are never read.

    The slice `cuts[n]` applies to the lists and strings that lie inside n other lists. With
    `preview`, deeper lists and strings keep only as many of their first items as a display can
    show.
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
    """Do the work of `cut` for a node of lists or an nD leaf, whose pieces are `admitted`."""
    length, lists = sum(piece.rows.count for piece in pieces), node.regular()
    wanted = cuts[0] if cuts else _preview_slice(node, length)
    found = yield from together(map(lists_of, pieces))
    chosen = [_sliced_items(offsets, wanted) for offsets, _ in found]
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


class _Moves(NamedTuple):
    """The moves that permute an array in place."""

    #: The runs of items that only slide to the right, without passing a later run: an array of
    #: their starts, stops and new starts. The last run comes first, so that none is overwritten.
    sliding: Array
    #: The old positions of the items that do not slide, and their new positions.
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
    """Return `array[order]` for a permutation, in place if most items only slide to the right."""
    sliding, others, places = order.memo("moves", lambda: _moves(order))
    if others.count > len(array) // 8:
        return order.take(array)
    data, saved = array.view(np.uint8).data, array[others.indices]
    for start, stop, to in zip(*(sliding * array.itemsize).tolist(), strict=True):
        data[to : to + stop - start] = data[start:stop]
    array[places.indices] = saved
    return array


def reordered(piece: Piece) -> Tree:
    """Do what `take` does, but in place where that saves a copy. The piece's tree is used up.

    Updated rows are stored last, and a read uses this to put them back among the other rows.
    Nothing else may refer to the tree's buffers.
    """
    tree, rows, _ = piece
    if rows.span or not (rows.has_long_runs and rows.count == rows.cover().count == tree.length):
        return take(tree, rows)
    # Permute only the buffers of leaves in place, as several nodes may share an offsets buffer.
    ours = {id(one.buffers[0]) for one in walk(tree) if isinstance(one.node, Leaf)}

    def answer(request: Gather) -> Array:
        if len(request.buffers) == 1:
            ((buffer, items),) = request.sources
            if id(buffer) in ours and items.count == len(buffer) and not items.ordered:
                return _permuted(np.asarray(buffer), items)
        return from_memory([request])[0]

    return run(assemble(tree.node, [piece]), lambda requests: list(map(answer, requests)))
