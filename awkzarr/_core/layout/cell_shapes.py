"""The shape that a grid declares for its cells, such as `(None, 3)`, where None is a free axis.

Such cells are plain lists, with a level for each axis: `option[var * 3 * float32]`. The node inside
the option has the parameter `CELL_SHAPE`. That tells the cells' fixed axes from the grid's, and a
declared grid from a grid that `to_zarr` wrote as lists, which takes cells of any shape.
"""

from collections.abc import Sequence

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._core.errors import TypeMismatchError
from awkzarr._core.layout import builders
from awkzarr._core.layout.flat_column import Level, Selection, locate, picked, select_ndarrays
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.node import Kind, Node, Tree
from awkzarr._core.layout.parameters import CELL_SHAPE
from awkzarr._core.ranges import Ints

CellShape = tuple[int | None, ...]


def axes_of(node: Node) -> tuple[CellShape, Node]:
    """Return the size of each level of lists that a form starts with, and their items' form."""
    sizes: CellShape = ()
    while (lists := node.unwrapped.regular()).kind is Kind.LIST:
        sizes, node = (*sizes, lists.size if isinstance(lists, Regular) else None), lists.content
    return sizes, node


def declared(cell: Node) -> CellShape | None:
    """Return the shape that a cell's form declares. None if it declares none that fits the form."""
    if not cell.is_option or (stated := cell.content.parameters.get(CELL_SHAPE)) is None:
        return None
    sizes, items = axes_of(cell)
    return sizes if stated == list(sizes) and items.kind is not Kind.UNION else None


def _declared_grid(node: Node) -> tuple[tuple[int, ...], CellShape] | None:
    """Return the shape of a row and that of its cells, if the rows' form declares the latter."""
    inner: tuple[int, ...] = ()
    while isinstance(node, Regular):
        inner, node = (*inner, node.size), node.content
    return None if (cell_shape := declared(node)) is None else (inner, cell_shape)


def free_depth(cell_shape: CellShape) -> int:
    """Return the number of axes up to the last free one: 2 for `(4, None, 3)`."""
    return max((axis + 1 for axis, size in enumerate(cell_shape) if size is None), default=0)


def fitted(shape: tuple[int, ...], cell_shape: CellShape) -> tuple[int, ...]:
    """Return the shape with which a new cell is stored, or raise `ValueError`.

    That is the cell's own shape, except that `[]` stands for no items, as `(0, 3)` does.
    """
    if shape == (0,) and cell_shape and not cell_shape[0]:
        return tuple(size or 0 for size in cell_shape)
    pairs = list(zip(shape, cell_shape, strict=False))
    if len(shape) != len(cell_shape) or any(size not in (None, own) for own, size in pairs):
        raise ValueError(
            f"a cell of the shape {shape} does not fit the grid's cell_shape, {cell_shape}. "
            "Reshape it, or create a grid without cell_shape, which takes any shape."
        )
    if 0 in shape:
        first = shape.index(0)
        kept = (*shape[:first], 0, *(size or 0 for size in cell_shape[first + 1 :]))
        if kept != shape:
            raise ValueError(
                f"with the cell_shape {cell_shape}, an empty cell of the shape {shape} would come "
                f"back as {kept}. Reshape it to that, or create a grid without cell_shape."
            )
    return shape


def as_lists(items: Content, shapes: Sequence[tuple[int, ...]], cell_shape: CellShape) -> Content:
    """Return cells as the declared lists, from their shapes and their items end to end."""
    numbers = {shape: number for number, shape in enumerate(dict.fromkeys(shapes))}
    distinct = np.array([fitted(shape, cell_shape) for shape in numbers], np.int64)
    table = distinct.reshape(len(numbers), len(cell_shape))[list(map(numbers.__getitem__, shapes))]
    for axis, size in reversed(list(enumerate(cell_shape))):
        lists_per_cell = table[:, :axis].prod(axis=1)
        if size is None:
            builders.check_memory(16 * int(lists_per_cell.sum()))
            items = builders.lists(np.repeat(table[:, axis], lists_per_cell), items)
        else:
            items = ak.contents.RegularArray(items, size, int(lists_per_cell.sum()))
    return items


def from_records(records: Content, cell_shape: CellShape) -> Content:
    """Return "awkzarr.ndarray" records as the declared lists, or raise `TypeMismatchError`."""
    data = select_ndarrays(records, Selection.all_of(records)).data
    shapes = list(map(tuple, records["shape"].to_list()))
    try:
        return as_lists(data.content[data.items().indices], shapes, cell_shape)
    except ValueError as error:
        raise TypeMismatchError(str(error)) from None


def shapes_of(levels: Sequence[Level], cell_shape: CellShape) -> Ints:
    """Return a row for each cell, with the sizes of the axes that `levels` are the lists of.

    Raises `ValueError` for uneven lists, which the form of a free axis allows.
    """
    lists_per_cell = np.diff(levels[0].offsets)
    columns = [lists_per_cell]
    for level, size in zip(levels[1:], cell_shape[1:], strict=False):
        counts, firsts = np.diff(level.offsets), lists_per_cell.cumsum() - lists_per_cell
        sizes = np.where(lists_per_cell > 0, picked(counts, firsts), size or 0)
        if (np.repeat(sizes, lists_per_cell) != counts).any():
            raise ValueError(
                "a cell has lists of uneven lengths, so it is no ndarray. Such lists need a "
                "Dataset, and not a grid with a cell_shape."
            )
        columns.append(sizes)
        lists_per_cell = lists_per_cell * sizes
    return np.stack(columns, axis=1)


def check_rows(name: str, old: Node, joined: Node, trees: Sequence[Tree]) -> None:
    """Raise `TypeMismatchError` if a dataset declares a cell shape that new rows do not have.

    `old` is the form of the dataset called `name`, and `joined` its form with the new rows.
    """
    if (grid := _declared_grid(old)) is None:
        return
    inner, cell_shape = grid
    if joined is not old and _declared_grid(joined) != grid:
        raise TypeMismatchError(
            f"{name}: each row has the shape {inner}, with cells of the cell_shape {cell_shape}, "
            "and the new rows do not. Pass an object array of such cells, or of None."
        )
    for cells in trees if (depth := free_depth(cell_shape)) > 1 else ():
        for _ in inner:
            cells = cells.child(0) if cells.node.children else cells
        if not cells.is_stored:
            try:
                shapes_of(locate(cells.all(), (), depth).levels, cell_shape)
            except ValueError as error:
                raise TypeMismatchError(f"{name}: {error}") from None
