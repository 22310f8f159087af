"""Removing the values that a tree holds and that no reader sees.

A byte or bit mask keeps an item for each row that is None, and so does every node below the mask.
Such a *hidden* row gets a blank: zero, an empty list or None, whatever the row held before.

A user's Zarr filter may suit only values in some range, or values close to their neighbours, as
`FixedScaleOffset` and `Delta` do. A zero would then be refused, or would spoil the values after it.
So `with_stand_ins` makes such a blank repeat the last visible value, which reveals nothing new.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from awkzarr._core.layout import categories, logical
from awkzarr._core.layout.assembly import Fetch, from_memory, run, take
from awkzarr._core.layout.indexed import compacted, renumbered, used_categories
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, OffsetList, Regular, StartStopList
from awkzarr._core.layout.masks import BitMasked, ByteMasked, Unmasked
from awkzarr._core.layout.node import Path, Piece, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import child_paths, with_children
from awkzarr._core.ranges import BLOCK, Array, Ranges, offsets_from

#: A boolean for each row, true if the row is hidden; None if no row is. Below regular lists, one
#: boolean stands for all the items of a list.
Hidden = Array | None
#: A node's new buffers, and its children with their hidden rows.
_Level = tuple[Sequence[Array], list[tuple[Tree, Hidden]]]

_NAT = np.uint64(1 << 63)


def cleared(tree: Tree, hidden: Hidden = None) -> Tree:
    """Return a checked tree with the same form and visible values, and no other values.

    Hidden rows are blank, and content that no row reaches is gone. So are the unordered categories
    that only such rows and content used. The result is `tree` itself if there was nothing to
    remove. No buffer is changed in place, and buffers that are in a store are left as they are.

    `hidden` marks rows of the tree itself that no reader sees, as in a new field of stored records.
    """
    return _cleared(tree, hidden if hidden is not None and hidden.any() else None, tree)


def _cleared(tree: Tree, hidden: Hidden, original: Tree, *, is_decimal: bool = False) -> Tree:
    """Do the work of `cleared`. `tree` has some rows of `original`, and all its categories."""
    node = tree.node
    if not node.children:
        return tree if hidden is None or not tree.buffers else _zeroed(tree, hidden)
    if tree.is_stored:
        return tree
    if hidden is None and tree.is_packed and isinstance(node, List) and not node.content.children:
        # Packed lists of a leaf hide nothing, and wide data has hundreds of them.
        return tree
    is_decimal = is_decimal or bool(node.parameters and logical.Decimal.of(node.parameters))
    if node.roles and hidden is not None and len(hidden) != tree.length:
        hidden = np.repeat(hidden, tree.length // len(hidden)) if tree.length else None
    buffers, below = _cleared_level(tree, hidden, original, is_decimal=is_decimal)
    children = [
        _cleared(child, rows, original.child(i), is_decimal=is_decimal and node.is_wrapper)
        for i, (child, rows) in enumerate(below)
    ]
    if children == tree.children and all(map(_is_same, buffers, tree.buffers)):
        return tree
    node = with_children(node, [child.node for child in children])
    if categories.is_ordered(node) and children[0] is not tree.child(0):
        node = categories.with_members(node, children[0])
    return Tree(node, tree.length, buffers, children)


def _is_same(new: Array, old: object) -> bool:
    return new is old or np.array_equal(new, np.asarray(old))


def _cleared_level(tree: Tree, hidden: Hidden, original: Tree, *, is_decimal: bool) -> _Level:
    """Return the top node's buffers with hidden rows blanked, and what is hidden in each child."""
    node, children = tree.node, tree.children
    if not all(isinstance(buffer, np.ndarray) for buffer in tree.buffers):
        return tree.buffers, [(child, None) for child in children]  # type: ignore[return-value]
    if isinstance(node, Record | Regular | Unmasked):
        length = node.child_length(tree.length)
        return (), [(_first_rows(child, length), hidden) for child in children]
    if isinstance(node, ByteMasked | BitMasked):
        mask, hidden = _mask(tree, node, hidden)
        return [mask], [(_first_rows(children[0], tree.length), hidden)]
    if node.is_categorical:
        return _categorical(tree, hidden, original)
    if hidden is None:
        return _without_unreached(tree)
    if isinstance(node, OffsetList | StartStopList):
        return _zero_texts(tree, hidden) if is_decimal else _emptied(tree, hidden)
    if node.is_union:
        return _union(tree, hidden)
    index = np.asarray(tree.buffers[0])
    if node.is_option:
        return _without_unreached(Tree(node, tree.length, [np.where(hidden, -1, index)], children))
    places, blank, content = _with_blank(children[0], index[~hidden])
    index = np.full_like(index, blank)
    index[~hidden] = places
    return [index], [content]


def _rows(tree: Tree, rows: Ranges) -> Tree:
    return tree if rows.span == (0, tree.length) or tree.is_stored else take(tree, rows)


def _first_rows(tree: Tree, length: int) -> Tree:
    return tree if tree.length == length else _rows(tree, Ranges.between(0, length))


def _without_unreached(tree: Tree) -> _Level:
    """Return a node's buffers and children, less the content that no row points to."""
    if tree.is_packed or not any(child.length for child in tree.children):
        return list(map(np.asarray, tree.buffers)), [(child, None) for child in tree.children]
    buffers, below = run(tree.node.step([tree.all()]))
    return buffers, [(_rows(piece.tree, piece.rows), None) for (piece,) in below]


def _zeroed(tree: Tree, hidden: Array) -> Tree:
    """Return a leaf with zeros in its hidden rows. A NaT stays, as it holds no value either."""
    data = np.asarray(tree.buffers[0])
    if not len(data):
        return tree
    size = math.gcd(data.itemsize, 8)
    bits = (data if size == data.itemsize else np.ascontiguousarray(data)).view(f"u{size}")
    bits = bits.reshape(len(hidden), -1)
    result, step = None, max(BLOCK // bits.shape[1], 1)
    for at in range(0, len(bits), step):
        some = bits[at : at + step]
        wrong = (some != 0) & hidden[at : at + step, None]
        if data.dtype.kind in "mM":
            wrong &= some != _NAT
        if result is None and np.count_nonzero(wrong):
            result = np.empty(bits.shape, bits.dtype)
            result[:at] = bits[:at]
        if result is not None:
            np.multiply(some, ~wrong, out=result[at : at + step])
    if result is None:
        return tree
    return Tree(tree.node, tree.length, [result.reshape(-1).view(data.dtype)])


def _is_full(mask: Array, node: BitMasked, length: int) -> bool:
    """Whether a bit mask has no None and no stray spare bit, as most masks from Arrow do."""
    whole, rest = divmod(length, 8)
    last = ((1 << rest) - 1) << (0 if node.lsb_order else 8 - rest)
    full = b"\xff" * whole + bytes([last] if rest else [])
    return mask.tobytes() == (full if node.valid_when else bytes(len(mask)))


def _mask(tree: Tree, node: ByteMasked | BitMasked, hidden: Hidden) -> tuple[Array, Hidden]:
    """Return a mask in which the hidden rows are None too, and the rows that this mask hides."""
    mask = np.asarray(tree.buffers[0])
    if hidden is None and isinstance(node, BitMasked) and _is_full(mask, node, tree.length):
        return mask, None
    missing = ~run(node.present(tree.all()))
    if hidden is not None:
        missing |= hidden
    if isinstance(node, ByteMasked):
        mask = mask if hidden is None else np.where(hidden, np.int8(not node.valid_when), mask)
    elif hidden is not None or tree.length % 8:
        # Repack the mask, as the spare bits of its last byte may be those of rows that were left
        # out.
        mask = np.packbits(missing != node.valid_when, bitorder=node.bit_order)
    return mask, missing if np.count_nonzero(missing) else None


def _bounds(tree: Tree) -> tuple[Array, Array]:
    """Return the starts and the stops of a tree of lists."""
    first, last = np.asarray(tree.buffers[0]), np.asarray(tree.buffers[-1])
    return (first[:-1], first[1:]) if isinstance(tree.node, OffsetList) else (first, last)


def _emptied(tree: Tree, hidden: Array) -> _Level:
    """Return the buffers and the content of lists, with the hidden lists made empty."""
    starts, stops = _bounds(tree)
    if isinstance(tree.node, StartStopList):
        bounds = [starts * ~hidden, stops * ~hidden]
        return _without_unreached(Tree(tree.node, tree.length, bounds, tree.children))
    if not ((starts != stops) & hidden).any():
        return _without_unreached(tree)
    offsets = offsets_from((stops - starts) * ~hidden).astype(starts.dtype, copy=False)
    first, last = Ranges.where(~hidden).runs
    return [offsets], [(take(tree.child(0), Ranges.of(starts[first], stops[last - 1])), None)]


def _zero_texts(tree: Tree, hidden: Array) -> _Level:
    """Return decimals with "0" in the hidden rows. They are text, and "" would be no number."""
    (starts, stops), text = _bounds(tree), tree.child(0)
    data = np.append(np.asarray(text.buffers[0]), np.uint8(ord("0")))
    starts, stops = np.where(hidden, text.length, starts), np.where(hidden, len(data), stops)
    offsets = offsets_from(stops - starts).astype(starts.dtype, copy=False)
    data = Ranges.of(starts, stops).take(data)
    if not _is_same(data, text.buffers[0]):
        text = Tree(text.node, len(data), [data])
    buffers = [offsets] if isinstance(tree.node, OffsetList) else [offsets[:-1], offsets[1:]]
    return buffers, [(text, None)]


def _items_then_blank(content: Tree, kept: Ranges) -> tuple[Tree, Hidden]:
    """Return the items `kept` of a tree and then one more item, which is marked as hidden."""
    last = Ranges.between(content.length - 1, content.length)
    return _rows(content, Ranges.joined([kept, last])), np.arange(kept.count + 1) == kept.count


def _with_blank(content: Tree, index: Array) -> tuple[Array, int, tuple[Tree, Hidden]]:
    """Reduce `content` to the items that an index picks, and one blank.

    Returns the renumbered index, the position of the blank, and the new content with its hidden
    rows.
    """
    index, used = compacted(index, spread=False)
    return index, used.count, _items_then_blank(content, used)


def _union(tree: Tree, hidden: Array) -> _Level:
    """Point all of a union's hidden rows at one blank item in its first nonempty member."""
    (tags, old), members = map(np.asarray, tree.buffers), tree.children
    first = next(tag for tag, member in enumerate(members) if member.length)
    index, below = np.empty_like(old), list[tuple[Tree, Hidden]]()
    for tag, member in enumerate(members):
        chosen = (tags == tag) & ~hidden
        if tag == first:
            index[chosen], index[hidden], content = _with_blank(member, old[chosen])
            below.append(content)
        else:
            index[chosen], used = compacted(old[chosen], spread=False)
            below.append((_rows(member, used), None))
    return [np.where(hidden, np.int8(first), tags), index], below


def _categorical(tree: Tree, hidden: Hidden, original: Tree) -> _Level:
    """Give a categorical's hidden rows None, or a category that reveals nothing about them."""
    node, index, content = tree.node, np.asarray(tree.buffers[0]), tree.child(0)
    if hidden is not None and (node.is_option or categories.is_ordered(node)):
        index, hidden = np.where(hidden, -1 if node.is_option else 0, index), None
    if categories.is_ordered(node) or (hidden is None and index is original.buffers[0]):
        return [index], [(content, None)]
    visible = used_categories(index if hidden is None else index[~hidden], content.length)
    before = used_categories(np.asarray(original.buffers[0]), content.length)
    is_kept = visible | ~before
    kept = Ranges.where(is_kept)
    if hidden is not None:
        if not visible.any():
            # No row is visible, so use a blank category. Drop all the other categories, since
            # categories must be distinct and one of them might equal the blank.
            return [np.zeros_like(index)], [_items_then_blank(content, Ranges.between(0, 0))]
        index = np.where(hidden, int(visible.argmax()), index)
    return [renumbered(index, is_kept)], [(_rows(content, kept), None)]


class Unseen(Tree):
    """A leaf with only blanks, and so no value to repeat. It must not go through a Zarr filter."""

    __slots__ = ()


def with_stand_ins(
    tree: Tree, is_filtered: Callable[[Path], bool], fetch: Fetch = from_memory
) -> Tree:
    """Return a tree in which blanks repeat visible values, in the columns that have Zarr filters.

    Buffers that are already stored stay as they are.
    """

    def has_work(tree: Tree, path: Path) -> bool:
        node = tree.node
        if tree.is_stored or node.is_categorical:
            return False
        if isinstance(node, Leaf):
            return not node.is_text and is_filtered(path)
        return any(has_work(*one) for one in below(tree, path))

    def below(tree: Tree, path: Path) -> list[tuple[Tree, Path]]:
        return list(zip(tree.children, child_paths(tree, path), strict=True))

    def filled(tree: Tree, path: Path, seen: Ranges) -> Tree:
        if not has_work(tree, path):
            return tree
        if isinstance(tree.node, Leaf):
            return _repeating(tree, seen.scaled(tree.node.items_per_row))
        reached = run(tree.node.reach(Piece(tree, seen)), fetch)
        children = [
            filled(*one, rows.cover()) for one, rows in zip(below(tree, path), reached, strict=True)
        ]
        return with_children(tree, children)

    return filled(tree, (), Ranges.between(0, tree.length))


def _repeating(leaf: Tree, seen: Ranges) -> Tree:
    """Return a leaf in which each zero outside the items `seen` repeats the last seen value.

    Unseen items that are not zero stay, as `pack=False` has kept them on purpose.
    """
    data = np.asarray(leaf.buffers[0])
    if seen.count == len(data):
        return leaf
    if not seen.count:
        return Unseen(leaf.node, leaf.length, leaf.buffers)
    starts, stops = seen.runs
    gaps = np.append(0, stops), np.append(starts, len(data))
    places = Ranges.of(*gaps).indices
    # Blanks that come before any visible value repeat the first visible value.
    values = np.repeat(data[np.append(starts[0], stops - 1)], gaps[1] - gaps[0])
    is_blank = data[places] == np.zeros((), data.dtype)
    data = data.copy()
    data[places[is_blank]] = values[is_blank]
    return Tree(leaf.node, leaf.length, [data])
