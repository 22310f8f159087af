"""`assemble` with only some items of each list, so that the others are never read."""

from collections.abc import Sequence

import numpy as np

from awkzarr._core.layout.base import Kind, Node, Piece, Plan, Tree, together
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, OffsetList, Regular, lists_of
from awkzarr._core.layout.plan import admitted, assemble, run, step
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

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


def _preview(node: Node, count: int) -> slice:
    share = _PREVIEW_ITEMS // max(count, 1)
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
    if node.is_categorical:
        whole = yield from assemble(node, pieces)
        buffers, children = whole.buffers, [run(cut(node.content, [whole.child(0).all()], cuts))]
    elif isinstance(node.regular(), List):
        return (yield from _cut_lists(node, (yield from admitted(node, pieces)), cuts, preview))
    else:
        buffers, below = yield from step(node, pieces)
        pairs = zip(node.children, below, strict=True)
        children = yield from together(cut(*pair, cuts, preview=preview) for pair in pairs)
    node = node.replace(children=tuple(child.node for child in children))
    return Tree(node, sum(piece.rows.count for piece in pieces), buffers, children)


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
