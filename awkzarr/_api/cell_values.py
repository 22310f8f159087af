"""A grid's cells: finding them in a form, indexing them, and converting to and from NumPy."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._adapters import inputs, numpy_in
from awkzarr._adapters.ndarrays import from_ndarrays, to_ndarrays
from awkzarr._adapters.numpy_out import NumpyConverter
from awkzarr._core.layout import assembly, builders, cell_shapes, ndarrays, splicing
from awkzarr._core.layout.builders import objects
from awkzarr._core.layout.cell_shapes import CellShape
from awkzarr._core.layout.dtypes import common_dtype
from awkzarr._core.layout.flat_column import Origin, Selection, locate, select_lists
from awkzarr._core.layout.forms import split, type_text
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.leaves import Leaf, Unread
from awkzarr._core.layout.lists import OffsetList, Regular
from awkzarr._core.layout.node import DType, Kind, Layout, Node, Path, Piece, Plan, Tree
from awkzarr._core.layout.parameters import SCALAR
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import walk
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from
from awkzarr._core.read.indexing import cell_pieces, read_cells
from awkzarr._core.read.view import View, in_order
from awkzarr._core.threads import cached_property


def is_ndarray(node: Node) -> bool:
    """Whether a node is an "awkzarr.ndarray" record with both of its fields, of any types."""
    is_named = node.parameters.get("__record__") == ndarrays.NAME
    return is_named and isinstance(node, Record) and sorted(node.names) == ["data", "shape"]


def _is_axis(node: Node) -> bool:
    """Whether a node is a regular list, and so an axis of a grid or of a cell."""
    return node.kind is Kind.LIST and isinstance(node.regular(), Regular)


def inner_axes(node: Node) -> tuple[tuple[int, ...], Node]:
    """Return the sizes of the regular lists that a form starts with, and their items' form."""
    sizes: tuple[int, ...] = ()
    while _is_axis(node.unwrapped):
        node = node.unwrapped.regular()
        sizes, node = (*sizes, node.child_length(1) or 0), node.content
    return sizes, node


class Grid:
    """The axes and cells of a view. Raises `TypeError` if its rows are no ndarrays.

    The regular lists above the cells are axes of the grid. A cell is a list, perhaps of regular
    lists, or an "awkzarr.ndarray" record. If the form has neither, each row is one cell. A grid
    that declares its cells' shape says itself where the cells begin.
    """

    def __init__(self, view: View) -> None:
        node, path, sizes, levels = view.node, view.prefix, list[int](), 0
        #: The form of a cell, how many nodes lie above that form, and the rest of the column's
        #: path, which names fields inside the cell.
        self.node, self.levels, self.path = node, 0, path
        while (isinstance(node, Regular) and _is_axis(node)) or (path and isinstance(node, Record)):
            sizes += [node.size] if isinstance(node, Regular) else []
            node, path, levels = node.content, path[isinstance(node, Record) :], levels + 1
        is_declared = cell_shapes.declared(node) is not None
        if is_declared or all(self._is_ragged(one) for one in self._members(node, path)):
            self.node, self.levels, self.path = node, levels, path
        else:
            sizes = []
        #: The grid's shape without its first axis.
        self.inner = tuple(sizes)
        self.unit = math.prod(sizes)
        #: The forms that a cell's ndarray can have; several in a union.
        self.members = list(self._members(self.node, self.path))
        is_scalar = view.node.parameters.get(SCALAR) is True and view.length == 1
        self.shape: tuple[int, ...] = () if is_scalar else (view.length, *sizes)
        #: The declared shape of the cells, or None. A field's own axes are part of it.
        self.cell_shape = cell_shapes.axes_of(self.members[0])[0] if is_declared else None
        self._items = [self._items_of(one) for one in self.members]
        if any(one.kind in (Kind.LIST, Kind.UNION) for one in self._items) or not (
            is_declared or any(one.kind is Kind.LIST or is_ndarray(one) for one in self.members)
        ):
            advice = "A cell is a list of values, or of lists that have a fixed size."
            if any(isinstance(one, Record) for top in view.top for one in walk(top)):
                advice = "Open it with awkzarr.open, and pass a column of that here."
            elif any(one.kind is Kind.LIST for one in self._items):
                advice = (
                    "A grid's axes must have fixed sizes, which a filter in Awkward drops. Restore "
                    "each before writing, as in to_zarr(ak.to_regular(cells, axis=1), ...)."
                )
            raise TypeError(
                f"{view.name} has rows of the type {type_text(view.node)}, which are no ndarrays. "
                + advice
            )

    @classmethod
    def _members(cls, node: Node, path: tuple[str, ...]) -> Iterator[Node]:
        node = node.unwrapped
        if node.is_union or (path and isinstance(node, Record)):
            for child in node.children:
                yield from cls._members(child, path[isinstance(node, Record) :])
        elif path and node.kind is Kind.LIST:
            # The column is a field of the records in these lists, as `muons.pt` is.
            first, *others = cls._members(node.content, path)
            yield node if others else node.replace(children=(first,))
        else:
            yield node

    @staticmethod
    def _is_ragged(node: Node) -> bool:
        return is_ndarray(node) or (node.kind is Kind.LIST and not _is_axis(node))

    def _items_of(self, node: Node) -> Node:
        if self.cell_shape is not None and not is_ndarray(node):
            return cell_shapes.axes_of(node)[1]
        if is_ndarray(node):
            node = node.named("data")[0].unwrapped
        is_variable = node.kind is Kind.LIST and not _is_axis(node)
        return inner_axes(node.content if is_variable else node)[1]

    def check_items(self, cells: Node) -> None:
        """Refuse new cells with items of another kind, which the dtype `object` would let in."""
        kinds = {one.kind for one in self._items} | {Kind.UNKNOWN}
        for items in map(self._items_of, self._members(cells, ())):
            if self.dtype.kind == "O" and items.kind not in kinds:
                raise ValueError(
                    f"{type_text(items)} values do not fit cells of {type_text(self._items[0])}"
                )

    @cached_property
    def dtype(self) -> DType:
        known = [one for one in self._items if one.kind is not Kind.UNKNOWN]
        empty = (
            NumpyConverter(False, {}).convert(assembly.build(assembly.empty(one))) for one in known
        )
        return common_dtype({one.dtype for one in empty} or {np.dtype(float)})


class Picked(NamedTuple):
    """The flat positions that an index picks from an array, in C order."""

    positions: Ranges
    #: The shape of the result. None if the result is a single item and no array.
    shape: tuple[int, ...] | None


def _flat(shape: Sequence[int], key: Any) -> Array:
    """Return the flat positions that any index picks, without making an array of all positions.

    For each axis, NumPy indexes a broadcast array that holds each item's place along that axis.
    """
    found: Array = np.broadcast_to(np.int64(0), shape)[key]
    for axis, size in enumerate(shape):
        steps = np.arange(size).reshape(-1, *[1] * (len(shape) - axis - 1))
        found = found * size + np.broadcast_to(steps, shape)[key]
    return found


def _is_integer(item: Any) -> bool:
    return type(item) is int or isinstance(item, np.integer)


def pick(shape: Sequence[int], key: Any) -> Picked:
    """Apply a NumPy index to the positions of an array of some shape. Any error is NumPy's."""
    result = np.broadcast_to(False, shape)[key]
    result_shape = result.shape if isinstance(result, np.ndarray) else None
    items = list(key) if isinstance(key, tuple) else [key]
    items = items[:-1] if items and items[-1] is Ellipsis else items
    if not all(_is_integer(item) or isinstance(item, slice) for item in items):
        return Picked(Ranges.at(np.reshape(_flat(shape, key), -1)), result_shape)
    # Integers and slices need no array with an item for each position.
    items += [slice(None)] * (len(shape) - len(items))
    starts, run = np.zeros(1, np.int64), 1
    for axis, (size, item) in enumerate(zip(shape, items, strict=True)):
        wanted = (
            range(size)[item] if isinstance(item, slice) else range(size)[item : item + 1 or None]
        )
        stride = math.prod(shape[axis + 1 :])
        if wanted.step == 1 and all(one == slice(None) for one in items[axis + 1 :]):
            starts, run = starts + wanted.start * stride, len(wanted) * stride
            break
        steps = np.arange(len(wanted)) * (wanted.step if len(wanted) > 1 else 0) + wanted.start
        starts = (starts[:, None] + steps * stride).reshape(-1)
    return Picked(Ranges.of(starts, starts + run), result_shape)


def _each(tree: Tree, grid: Grid, convert: Callable[[Origin, Node], Array]) -> Array:
    """Return an object array with each cell as `convert` gives it, or None for a missing cell.

    `convert` is called for each of `grid.members`, with the `Origin` of that member's cells and
    the member's full form. The tree may have been read with only part of that form.
    """
    found, origins = np.empty(tree.length, object), locate(tree.all(), grid.path).origins
    for origin, node in zip(origins, grid.members, strict=True):
        present, items = origin.chosen.present, origin.chosen.items
        found[... if present is None else present] = items.take(convert(origin, node))
    return found


def _plain_records(tree: Tree) -> tuple[Array, Array, Array, Array] | None:
    """Return the offsets and items of `shape` and `data`, if both are plain lists of numbers."""
    found: list[Array] = []
    for name in ("shape", "data") if is_ndarray(tree.node) else ():
        lists = tree.child(list(tree.node.labels).index(name))
        content = lists.node.content if isinstance(lists.node, OffsetList) else None
        if isinstance(content, Leaf) and not (content.parameters or content.inner_shape):
            found += [np.asarray(lists.buffers[0]), np.asarray(lists.child(0).buffers[0])]
    return (found[0], found[1], found[2], found[3]) if len(found) == 4 else None


def _column(origin: Origin) -> Tree:
    """Return an origin's tree, narrowed to the field that the rest of its path names."""
    tree = origin.tree
    for name in origin.path:
        tree = split(assembly.build(tree)[name])
    return tree


def taken_apart(
    origin: Origin, rows: Ranges, axes: CellShape, depth: int
) -> tuple[Ints, Layout, Ranges]:
    """Take the first `depth` axes off some cells in an origin's tree, which are lists.

    Return each cell's sizes along those axes, the layout below them, and the cells' rows in it.
    """
    tree = _column(origin)
    layout, items = assembly.build(tree), rows
    for _ in range(depth):
        lists = select_lists(layout, Selection(items))
        layout, items = lists.content, lists.items()
    return cell_shapes.shapes_of(locate(Piece(tree, rows), (), depth).levels, axes), layout, items


def _ndarrays(origin: Origin, node: Node) -> Array:
    axes = cell_shapes.axes_of(node)[0]
    if (depth := cell_shapes.free_depth(axes)) > 1:
        table, content, items = taken_apart(origin, origin.tree.all().rows, axes, depth)
        flat = items.take(NumpyConverter(False, {}).convert(content))
        bounds = pairwise(offsets_from(table.prod(axis=1)).tolist())
        pairs, fixed = zip(bounds, table.tolist(), strict=True), flat.shape[1:]
        return objects((flat[a:b].reshape(*sizes, *fixed) for (a, b), sizes in pairs), len(table))
    tree = _column(origin)
    if (node.kind is not Kind.LIST and not is_ndarray(node)) or inner_axes(node)[0]:
        # Cells of a fixed shape are the rows of one ndarray. `to_ndarrays` would mistake its items
        # for cells if their dtype is object, as it can be for strings.
        rows = np.atleast_1d(NumpyConverter(False, {}).convert(assembly.build(tree)))
        return objects((rows[at, ...] for at in range(tree.length)), tree.length)
    if tree.length and (plain := _plain_records(tree)):
        ranks, dimensions, offsets, data = np.diff(plain[0]), *plain[1:]
        if tree.length == 1 and math.prod(shape := dimensions.tolist()) == len(data):
            return objects([data.reshape(shape)], 1)
        # If the cells differ only in their first axis, slice them out of one array. That is much
        # quicker than reshaping each cell.
        if (inner := builders.inner_shape(ranks, dimensions)) is not None:
            table = dimensions.reshape(tree.length, -1)
            if not builders.misshapen(table, np.diff(offsets)).any():
                lists = builders.ndarray_lists(ak.contents.NumpyArray(data), table[:, 0], inner)
                return to_ndarrays(ak.Array(lists))
    return to_ndarrays(ak.Array(assembly.build(tree)))


def cells(view: View, grid: Grid, positions: Ranges) -> Array:
    """Read the cells at some positions, as an object array."""
    tree = read_cells(view, grid.levels, grid.unit, positions)
    return _each(tree, grid, _ndarrays)


def without_values(node: Node, path: Path) -> Node:
    """Return the part of a cell's form that is needed to tell its shape."""
    if node.is_wrapper or node.is_union or path:
        rest = path[isinstance(node, Record) :]
        return node.replace(children=tuple(without_values(one, rest) for one in node.children))
    if is_ndarray(node):
        return node.pruned({"shape": None})
    if None in cell_shapes.axes_of(node)[0]:
        is_last = None not in cell_shapes.axes_of(node.content)[0]
        return node.replace(children=(Unread() if is_last else without_values(node.content, ()),))
    return Unread()


def _shapes(origin: Origin, node: Node) -> Array:
    tree = origin.tree
    if is_ndarray(node):
        return objects(map(tuple, assembly.build(tree.child(0)).to_list()), tree.length)
    axes = cell_shapes.axes_of(node)[0]
    if not (depth := cell_shapes.free_depth(axes)):
        return objects([axes] * tree.length, tree.length)
    table = cell_shapes.shapes_of(locate(tree.all(), origin.path, depth).levels, axes)
    fixed = axes[depth:]
    return objects(((*sizes, *fixed) for sizes in table.tolist()), tree.length)


def shapes(view: View, grid: Grid, positions: Ranges) -> Array:
    """Read the shapes of the cells at some positions, as an object array of tuples."""
    node = without_values(grid.node, grid.path)
    tree = read_cells(view, grid.levels, grid.unit, positions, node)
    return _each(tree, grid, _shapes)


def _items(view: View, grid: Grid, cell: Ranges) -> Plan[tuple[Node, list[Piece]]]:
    """Return the form of the items of one cell that is not None, and the items in C order."""
    (pieces, _), node = (yield from cell_pieces(view, grid.levels, grid.unit, cell)), grid.node
    path = grid.path
    while (
        path
        or node.kind in (Kind.LIST, Kind.UNION)
        or is_ndarray(node.unwrapped)
        or (node is grid.node and node.is_option)
    ):
        if is_ndarray(node):
            node = node.pruned({"data": None})
        elif isinstance(node, Record):
            path = path[1:]
        below = (yield from assembly.step(node := node.regular(), pieces)).children
        taken = next((i for i, some in enumerate(below) if any(p.rows.count for p in some)), 0)
        node, pieces = node.children[taken], below[taken]
    return node, pieces


def crop(view: View, grid: Grid, cell: Ranges, index: Any) -> Any:
    """Read `cell[index]`, fetching only the items that the index picks."""
    if (shape := shapes(view, grid, cell)[0]) is None:
        return None
    (positions, result_shape), fetch = pick(shape, index), view.source.fetcher(SILENT)
    node, pieces = assembly.run(_items(view, grid, cell), fetch)
    if sum(piece.rows.count for piece in pieces) != math.prod(shape):
        raise ValueError(f"{view.name}: the cell's shape, {shape}, does not fit its items")
    cover = positions.cover()
    tree = assembly.run(assembly.assemble(node, splicing.picked(pieces, cover)), fetch)
    layout = assembly.build(in_order(Piece(tree, positions.within(cover))))
    flat = NumpyConverter(False, {}).convert(layout) if positions.count else np.empty(0, grid.dtype)
    return flat[0] if result_shape is None else flat.reshape(result_shape)


def new_layout(cells: list[Any], dtype: DType, cell_shape: CellShape | None) -> Layout:
    """Return cells as the lists of a declared shape, or without one as ndarray records."""
    classes = set(map(type, cells))
    return numpy_in.cells_layout(
        cells, classes, inputs.from_rows, dtype, any_shape=True, cell_shape=cell_shape
    )


def _cells_layout(cells: Array, grid: Grid) -> Layout:
    """Return new cells in the grid's own form if they fit it, and else as ndarray records."""
    if grid.cell_shape is not None or any(map(is_ndarray, grid.members)):
        return new_layout(cells.tolist(), grid.dtype, grid.cell_shape)
    layout = from_ndarrays(cells, grid.dtype).layout
    own, lists = grid.members[0], layout.content if layout.is_option else layout
    if lists.is_list:
        inner = inner_axes(split(lists).node.content)[0]
        if isinstance(own.regular(), Regular):
            size, *rest = inner_axes(own)[0]
            if tuple(rest) == inner and (np.diff(lists.offsets) == size).all():
                regular = ak.contents.RegularArray(lists.content, size, lists.length)
                return layout.copy(content=regular) if layout.is_option else regular
        elif inner == inner_axes(own.content)[0]:
            return layout
    if layout.is_option and not lists.length:
        return ak.contents.IndexedOptionArray(layout.index, ak.contents.EmptyArray())
    return from_ndarrays(cells, grid.dtype, "any").layout


def checked_copies(cells: Array, grid: Grid) -> tuple[list[Array | None], int]:
    """Return copies of new cells in the grid's dtype, and how many bytes they take."""
    given, dtype = cells.tolist(), grid.dtype
    if dtype.kind in "biufc" and all(
        type(one) is np.ndarray and one.dtype == dtype for one in given
    ):
        # Numeric cells in the grid's dtype need no check, and a copy is several times as quick as a
        # conversion.
        copies, size = [one.copy() for one in given], sum(one.nbytes for one in given)
    else:
        checked = from_ndarrays(cells, dtype, "any")
        grid.check_items(split(checked.layout).node)
        copies, size = to_ndarrays(checked).tolist(), checked.nbytes
    if grid.cell_shape is not None:
        copies = [one if one is None else _fitted(one, grid.cell_shape) for one in copies]
    return copies, size


def _fitted(cell: Array, cell_shape: CellShape) -> Array:
    shape = cell_shapes.fitted(cell.shape, cell_shape)
    return cell if shape == cell.shape else cell.reshape(shape)


def as_tree(grid: Grid, cells: Array) -> Tree:
    """Return an object array of new cells as a tree, or raise if the grid cannot hold them."""
    tree = cleared(split(_cells_layout(cells, grid)))
    grid.check_items(tree.node)
    return tree


def spread(value: Any, shape: tuple[int, ...]) -> Array:
    """Return a cell for each position of a region, from the value that is assigned to it."""
    if value is None or (isinstance(value, np.ndarray) and value.dtype.kind == "O"):
        return np.broadcast_to(np.array(value, object), shape).reshape(-1)
    cells = [value]
    for size in shape:
        if not all(
            hasattr(one, "__len__") and getattr(one, "ndim", 1) and len(one) == size
            for one in cells
        ):
            raise ValueError(
                f"a region of the shape {shape} takes an object array of cells, or lists of them "
                "with that shape"
            )
        cells = [cell for one in cells for cell in one]
    return objects(cells, len(cells))


def read_only(cells: Array) -> Array:
    """Make an object array and its cells read-only, as a change would never reach the store."""
    for cell in cells.tolist():
        if type(cell) is np.ndarray:
            cell.setflags(write=False)
        elif isinstance(cell, np.ndarray):
            cell.setflags(write=False)
            if isinstance(mask := np.ma.getmask(cell), np.ndarray):
                mask.setflags(write=False)
    cells.setflags(write=False)
    return cells
