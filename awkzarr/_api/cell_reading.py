"""A grid's cells, their shapes, or a piece of one, as NumPy arrays."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters.ndarrays import to_ndarrays
from awkzarr._adapters.numpy_out import NumpyConverter
from awkzarr._api.grid import Grid, inner_axes, is_ndarray
from awkzarr._api.positions import pick
from awkzarr._core.layout import grids, layouts, plan
from awkzarr._core.layout.arrays import objects
from awkzarr._core.layout.base import Kind, Node, Path, Piece, Plan, Tree
from awkzarr._core.layout.leaves import Leaf, Unread
from awkzarr._core.layout.lists import List, OffsetList, Regular
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.records import Record
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.cells import cell_pieces, read_cells
from awkzarr._core.read.view import View, in_order


def _each(tree: Tree, node: Node, path: Path, convert: Callable[[Tree, Node], Array]) -> Array:
    """An object array with what `convert(tree, node)` makes of the cells, and None where it is.

    `node` is the whole form, of which the tree may have only a part.
    """
    if isinstance(tree.node, Wrapper):
        index = plan.run(tree.node.positions(tree.all()))
        found = _each(tree.child(0), node.content, path, convert)
        return np.append(found, np.empty(1, object))[np.maximum(index, -1)]
    if node.is_union:
        (tags, index), found = map(np.asarray, tree.buffers), np.empty(tree.length, object)
        for tag, member in enumerate(tree.children):
            found[tags == tag] = _each(member, node.children[tag], path, convert)[
                index[tags == tag]
            ]
        return found
    if path:
        return _each(tree.child(0), node.content, path[1:], convert)
    return convert(tree, node)


def _plain_records(tree: Tree) -> tuple[Array, Array, Array, Array] | None:
    """The offsets and items of `shape` and of `data`, if both are simple lists of numbers."""
    found: list[Array] = []
    for name in ("shape", "data") if is_ndarray(tree.node) else ():
        lists = tree.child(list(tree.node.labels).index(name))
        content = lists.node.content if isinstance(lists.node, OffsetList) else None
        if isinstance(content, Leaf) and not (content.parameters or content.inner_shape):
            found += [np.asarray(lists.buffers[0]), np.asarray(lists.child(0).buffers[0])]
    return (found[0], found[1], found[2], found[3]) if len(found) == 4 else None


def _ndarrays(tree: Tree, node: Node) -> Array:
    if (node.kind is not Kind.LIST and not is_ndarray(node)) or inner_axes(node)[0]:
        # `to_ndarrays` would take the items for the cells if they are objects, as strings can be.
        rows = np.atleast_1d(NumpyConverter(False, {}).convert(plan.build(tree)))
        return objects((rows[at, ...] for at in range(tree.length)), tree.length)
    if tree.length and (plain := _plain_records(tree)):
        ranks, dimensions, offsets, data = np.diff(plain[0]), *plain[1:]
        if tree.length == 1 and math.prod(shape := dimensions.tolist()) == len(data):
            return objects([data.reshape(shape)], 1)
        # Cutting one array into many is much quicker than also giving each its shape.
        if (inner := layouts.inner_shape(ranks, dimensions)) is not None:
            table = dimensions.reshape(tree.length, -1)
            if not layouts.misshapen(table, np.diff(offsets)).any():
                lists = layouts.ndarray_lists(ak.contents.NumpyArray(data), table[:, 0], inner)
                return to_ndarrays(ak.Array(lists))
    return to_ndarrays(ak.Array(plan.build(tree)))


def cells(view: View, grid: Grid, positions: Ranges) -> Array:
    tree = read_cells(view, grid.levels, grid.unit, positions)
    return _each(tree, grid.node, grid.path, _ndarrays)


def _without_values(node: Node, path: Path) -> Node:
    if node.is_wrapper or node.is_union or path:
        rest = path[isinstance(node, Record) :]
        return node.replace(children=tuple(_without_values(one, rest) for one in node.children))
    if is_ndarray(node):
        return node.pruned({"shape": None})
    is_variable = isinstance(node, List) and not isinstance(node, Regular)
    return node.replace(children=(Unread(),)) if is_variable else Unread()


def _shapes(tree: Tree, node: Node) -> Array:
    if is_ndarray(node):
        return objects(map(tuple, plan.build(tree.child(0)).to_list()), tree.length)
    if not isinstance(tree.node, List):
        return objects([inner_axes(node)[0]] * tree.length, tree.length)
    inner, offsets = inner_axes(node.content)[0], plan.run(tree.node.lists(tree.all())).offsets
    return objects(((b - a, *inner) for a, b in pairwise(offsets.tolist())), tree.length)


def shapes(view: View, grid: Grid, positions: Ranges) -> Array:
    node = _without_values(grid.node, grid.path)
    tree = read_cells(view, grid.levels, grid.unit, positions, node)
    return _each(tree, grid.node, grid.path, _shapes)


def _items(view: View, grid: Grid, cell: Ranges) -> Plan[tuple[Node, list[Piece]]]:
    """The items of one cell that is not None, in C order, and their form."""
    (pieces, _), node = (yield from cell_pieces(view, grid.levels, grid.unit, cell)), grid.node
    path = grid.path
    while path or node.kind in (Kind.LIST, Kind.UNION) or is_ndarray(node.unwrapped):
        if is_ndarray(node):
            node = node.pruned({"data": None})
        elif isinstance(node, Record):
            path = path[1:]
        below = (yield from plan.step(node := node.regular(), pieces)).children
        taken = next((i for i, some in enumerate(below) if any(p.rows.count for p in some)), 0)
        node, pieces = node.children[taken], below[taken]
    return node, pieces


def crop(view: View, grid: Grid, cell: Ranges, index: Any) -> Any:
    if (shape := shapes(view, grid, cell)[0]) is None:
        return None
    (positions, result_shape), fetch = pick(shape, index), view.source.fetcher(SILENT)
    node, pieces = plan.run(_items(view, grid, cell), fetch)
    if sum(piece.rows.count for piece in pieces) != math.prod(shape):
        raise ValueError(f"{view.name}: the cell's shape, {shape}, does not fit its items")
    cover = positions.cover()
    tree = plan.run(plan.assemble(node, grids.picked(pieces, cover)), fetch)
    layout = plan.build(in_order(Piece(tree, positions.within(cover))))
    flat = NumpyConverter(False, {}).convert(layout) if positions.count else np.empty(0, grid.dtype)
    return flat[0] if result_shape is None else flat.reshape(result_shape)
