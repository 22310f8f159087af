"""The categories of categorical nodes: comparing them, merging them, and keeping their order.

Two categories are equal only if they have the same type and the same bits. So `0.0` and `-0.0`
stay apart, as do `Muon[q]` and `Electron[q]` with one charge, and two NaN with equal bits merge.

The members of an ordered categorical are all its categories, from the least up. A stored form keeps
them in the parameter `MEMBERS`. That lists each node of the categories' form, parents first, as the
node's length followed by the little-endian bytes of each of its buffers.
"""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.layout import logical
from awkzarr._core.layout.assembly import assemble, build, load, run, take
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List
from awkzarr._core.layout.logical.order import MEMBERS
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import Kind, Node, Piece, Plan, Tree, together
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Array, Ints, Ranges

# An x86 long double has ten bytes. The rest of its 12 or 16 is padding, with any bits in it.
_X86_MANTISSA_BITS, _X86_BYTES = 63, 10

_SHOWN_MEMBERS = 8


def _bytes_of(buffer: object) -> Array:
    return np.ascontiguousarray(buffer).view(np.uint8)


def _forms_and_lengths(tree: Tree) -> str:
    """Return text with all that determines a tree's values, apart from its buffers."""
    return repr([(one.node.describe(), one.length) for one in walk(tree)])


def _buffers(tree: Tree) -> list[Array]:
    return [_bytes_of(buffer) for one in walk(tree) for buffer in one.buffers]


def digest(tree: Tree) -> str:
    """Return the `Tree.digest` to store with a tree that is in memory."""
    hashed = hashlib.sha256(_forms_and_lengths(tree).encode())
    for buffer in _buffers(tree):
        hashed.update(buffer.data)
    return hashed.hexdigest()[:32]


class Pool:
    """A set of trees in memory, for finding a tree with the same form and bits as a given tree."""

    def __init__(self) -> None:
        self._trees: dict[Hashable, list[Tree]] = {}

    def _alike(self, tree: Tree) -> list[Tree]:
        """Return the pool's list of the trees that match `tree` in a sample of their bytes."""
        samples = [one[:: len(one) // 256 + 1].tobytes() for one in _buffers(tree)]
        parameters = repr([node.parameters for node in walk(tree.node)])
        return self._trees.setdefault((_forms_and_lengths(tree), parameters, *samples), [])

    def find(self, tree: Tree) -> Tree | None:
        for other in self._alike(tree):
            if all(map(np.array_equal, _buffers(tree), _buffers(other))):
                return other
        return None

    def add(self, tree: Tree) -> Tree:
        self._alike(tree).append(tree)
        return tree


def combine(
    node: Node, sources: Sequence[tuple[Array, Tree]]
) -> Plan[tuple[list[Array], list[Piece]]]:
    """Merge the categories of several pairs of an index and its categories, in the form `node`.

    Returns the indexes into the merged categories, and the pieces that make those categories. Every
    category is kept, used or not, in order of first appearance.
    """
    indexes = [index for index, _ in sources]
    keys = [(tree.digest or id(tree), tree.length, repr(tree.mapping)) for _, tree in sources]
    different = {key: tree for key, (_, tree) in zip(keys, sources, strict=True) if tree.length}
    if len(different) < 2:
        return indexes, [tree.all() for tree in different.values()]
    loaded = yield from together(assemble(node, [tree.all()]) for tree in different.values())
    pool = Pool()
    shared = [pool.find(tree) or pool.add(tree) for tree in loaded]
    unique = list(dict.fromkeys(shared))
    if len(unique) == 1:
        return indexes, [unique[0].all()]
    everything = run(assemble(node, [tree.all() for tree in unique]))
    _, first, codes = np.unique(_codes(everything), return_index=True, return_inverse=True)
    codes = np.argsort(np.argsort(first))[codes]
    ends = np.cumsum([tree.length for tree in unique])
    # Each table maps a tree's old indexes to new ones. It ends in -1, so None (-1) stays None.
    tables = {
        tree: np.append(some, -1) for tree, some in zip(unique, np.split(codes, ends), strict=False)
    }
    table_of = {key: tables[tree] for key, tree in zip(different, shared, strict=True)}
    indexes = [
        table_of[key][np.maximum(index, np.int64(-1))] if key in table_of else index
        for key, index in zip(keys, indexes, strict=True)
    ]
    return indexes, [Piece(everything, Ranges.at(np.sort(first)))]


def _codes(tree: Tree) -> Ints:
    """Return a small number for each row of a tree in memory, equal only for equal rows."""
    node = tree.node
    if isinstance(node, Leaf):
        return _row_codes(_value_bytes(tree))
    if isinstance(node, Wrapper):
        index = np.maximum(run(node.positions(tree.all())), np.int64(-1))
        codes: Ints = np.append(_codes(tree.child(0)) + 1, 0)[index]
        return codes
    if isinstance(node, List):
        return _list_codes(node, tree)
    if node.kind is Kind.UNION:
        tags, index = map(np.asarray, tree.buffers)
        codes = np.zeros(tree.length, np.int64)
        for tag, member in enumerate(tree.children):
            codes[tags == tag] = _codes(member)[index[tags == tag]]
        return _row_codes(np.stack([tags, codes], axis=1))
    fields = [_codes(child)[: tree.length] for child in tree.children]
    return _row_codes(np.array(fields, np.int64).reshape(len(fields), tree.length).T)


def _value_bytes(tree: Tree) -> Array:
    """Return a matrix with the bytes of each row of a leaf, without a long double's padding."""
    (data,) = map(np.asarray, tree.buffers)
    raw = _bytes_of(data)
    if data.dtype.kind in "fc" and np.finfo(data.dtype).nmant == _X86_MANTISSA_BITS:
        raw = raw.reshape(-1, np.dtype(np.longdouble).itemsize)[:, :_X86_BYTES]
    return raw.reshape(tree.length, raw.size // max(tree.length, 1))


def _list_codes(node: List, tree: Tree) -> Ints:
    offsets, (content, rows, _) = run(node.lists(tree.all()))
    is_leaf = isinstance(content.node, Leaf)
    items = rows.take(_value_bytes(content) if is_leaf else _codes(content)[:, None])
    lengths, codes, used = np.diff(offsets), np.empty(tree.length, np.int64), 0
    order = np.argsort(lengths, kind="stable")
    # Lists of one length are compared as the rows of a matrix.
    for group in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else ():
        starts = offsets[group].astype(np.int64) - int(offsets[0])
        matrix = items[starts[:, None] + np.arange(lengths[group[0]])]
        codes[group] = used + _row_codes(matrix.reshape(len(group), matrix.size // len(group)))
        used += len(group)
    return codes


def _row_codes(matrix: Array) -> Ints:
    """Return a number below `len(matrix)` for each row, equal only for equal rows."""
    width = matrix.shape[1] * matrix.itemsize
    if not matrix.size:
        return np.zeros(len(matrix), np.int64)
    rows = np.zeros((len(matrix), max(width, 8)), np.uint8)
    rows[:, :width] = _bytes_of(matrix)
    # Integers sort several times as fast as raw bytes.
    keys = rows.view(np.uint64 if width <= 8 else f"V{width}")
    return np.unique(keys[:, 0], return_inverse=True)[1].astype(np.int64, copy=False)


def encoded(tree: Tree) -> tuple[Array, Tree]:
    """Return a tree in memory as an index and a tree of its distinct values."""
    _, first, index = np.unique(_codes(tree), return_index=True, return_inverse=True)
    return index, take(tree, Ranges.at(first))


def is_ordered(node: Node) -> bool:
    return node.is_categorical and logical.Ordered.of(node.parameters) is not None


def stripped(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return a node's parameters without `MEMBERS`, the list of ordered categories."""
    return {key: value for key, value in parameters.items() if key != MEMBERS}


def with_members(node: Node, members: Tree) -> Node:
    """Return an ordered categorical's form with the rows of a tree in memory as its members."""
    encoded = []
    for tree in walk(run(assemble(node.content, [members.all()]))):
        arrays = map(np.asarray, tree.buffers)
        little = (array.astype(array.dtype.newbyteorder("<")).tobytes() for array in arrays)
        encoded.append([tree.length, *little])
    return node.replace(parameters=node.parameters | {MEMBERS: encoded})


def members_of(node: Node) -> Tree | None:
    """Return the members of an ordered categorical, from the least up.

    The result is None for any other node, and for a form that does not list its members or whose
    categories have lost fields.
    """
    if MEMBERS in node.parameters and is_ordered(node):
        with suppress(TypeError, ValueError):
            tree = _decoded(node.content, entries := iter(node.parameters[MEMBERS]))
            if next(entries, None) is None:
                return run(load(node.content, tree))
    return None


def _decoded(node: Node, entries: Iterator[Sequence[Any]]) -> Tree:
    """Return the tree of the form `node` that the next items of `MEMBERS` describe."""
    length, *raw = next(entries, ())
    buffers = [
        np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
        for data, dtype in zip(raw, node.dtypes(), strict=True)
    ]
    tree = Tree(node, length, buffers, [_decoded(child, entries) for child in node.children])
    needed = node.child_length(length) or 0
    if not node.has_length(tree) or any(child.length < needed for child in tree.children):
        raise ValueError("the members do not have their form")
    return tree


def numbered(node: Node, several: Sequence[Tree]) -> tuple[Tree, list[Ints]]:
    """Return the merged rows of some trees of categories, and each row's position among them."""
    sources = [(np.arange(tree.length), tree) for tree in several]
    places, pieces = run(combine(node, sources))
    return run(assemble(node, pieces)), [one.astype(np.int64) for one in places]


def listed(members: Tree) -> str:
    """Return the members of an order as text for a message, such as `'low' < 'high'`."""
    shown = build(members)[:_SHOWN_MEMBERS].to_list()
    words = [printable(f"{one!r:.40}") for one in shown]
    return " < ".join(words + ["..."] * (members.length > _SHOWN_MEMBERS)) or "empty"


def joined(node: Node, old: Node, new: Node) -> Node:
    """Return `node`, the join of two categoricals, with the members of both in one order.

    Raises `logical.Incompatible` if the two orders do not merge.
    """
    sides = [members_of(one) for one in (old, new) if one.kind is not Kind.UNKNOWN]
    known = [one for one in sides if one is not None]
    if not (known and len(known) == len(sides) and is_ordered(node)):
        return node
    values, places = numbered(node.content, known)
    try:
        order = logical.Ordered.merged(places[0], places[-1])
    except logical.Incompatible as why:
        raise logical.Incompatible(
            f"{why} They are {listed(known[0])} and {listed(known[-1])}. Give the new rows one "
            "order that has all the categories."
        ) from None
    return with_members(node, run(assemble(node.content, [Piece(values, Ranges.at(order))])))
