"""A grid as a contiguous ragged array: the length of each cell, and the cells' items end to end."""

from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np

from awkzarr._adapters import xarray_datasets
from awkzarr._api import cell_values
from awkzarr._api.cell_values import Grid, is_ndarray
from awkzarr._core.errors import quoted
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly, builders, cell_shapes, flat_column, logical
from awkzarr._core.layout.flat_column import Origin, Selection, locate, picked
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.node import Layout, Node
from awkzarr._core.ranges import BLOCK, Array, Ints, Ranges
from awkzarr._core.read.indexing import read_cells
from awkzarr._core.read.view import View

if TYPE_CHECKING:
    import xarray

#: The names of the instance dimension and the sample dimension in xarray.
_CELL, _OBS = "cell", "obs"


def _no_first_axis(name: str) -> ValueError:
    return ValueError(
        f"{name}: a cell has the shape (), and so no first axis to count. z.shapes() gives each "
        "cell's shape."
    )


def count_of(name: str, cell: Array) -> int:
    """Return the length of a cell in the grid called `name`."""
    if not cell.ndim:
        raise _no_first_axis(name)
    return len(cell)


def _lengths(origin: Origin, node: Node, name: str) -> Ints:
    """Return the length of each cell of the form `node`, and 0 for the other cells."""
    if is_ndarray(node):
        shapes = locate(origin.tree.all(), ("shape",), 1)
        sizes = shapes.column([one.numbers() for one in shapes.origins], np.dtype(np.int64)).data
        offsets = shapes.levels[0].offsets
        if origin.chosen.take(offsets[1:] == offsets[:-1], False).any():
            raise _no_first_axis(name)
        return origin.chosen.integers(picked(sizes, offsets[:-1]), 0)
    axes = cell_shapes.axes_of(node)[0]
    if axes and axes[0] is None:
        return origin.lists().counts
    if not axes and origin.chosen.items.count:
        raise _no_first_axis(name)
    return np.where(origin.chosen.gaps(), 0, (axes[0] or 0) if axes else 0)


def counts(view: View, grid: Grid, positions: Ranges) -> Ints:
    """Read the length of the cells at some positions. A cell that is None has the length 0."""
    node, found = cell_values.without_values(grid.node, grid.path), np.zeros(positions.count, "i8")
    # Go block by block, so that the offsets and indexes take little memory beside the result.
    for number, some in enumerate(positions.pieces(BLOCK)):
        tree = read_cells(view, grid.levels, grid.unit, some, node)
        for origin, member in zip(locate(tree.all(), grid.path).origins, grid.members, strict=True):
            found[number * BLOCK : (number + 1) * BLOCK] += _lengths(origin, member, view.name)
    return found


def _later_axes(tables: list[Ints], name: str) -> tuple[int, ...]:
    """Return the sizes that cells share after their first axis. Each table has shapes of one rank.

    Cells of the length 0 add no items, and so need not agree with the others.
    """
    if any(not table.shape[1] for table in tables):
        raise _no_first_axis(name)
    if len(tables) == 1 and all((sizes == sizes[0]).all() for sizes in tables[0].T[1:]):
        return tuple(tables[0][0, 1:].tolist())
    filled = [some for table in tables if len(some := table[table[:, 0] > 0])]
    if not filled:
        # `[]` has the shape (0,), and says less about the axes than (0, 3) does.
        return max((tuple(one[0, 1:].tolist()) for one in tables), key=len, default=())
    first = filled[0][0]
    for table in filled:
        is_alike = table.shape[1] == len(first)
        if len(odd := table[(table[:, 1:] != first[1:]).any(axis=1)] if is_alike else table):
            raise ValueError(
                f"{name}: cells have the shapes {tuple(first.tolist())} and "
                f"{tuple(odd[0].tolist())}, but in a contiguous ragged array only the first axis "
                "can vary. Read the cells with z[...], or through z.dataset."
            )
    return tuple(first[1:].tolist())


def _as_ragged(origin: Origin, node: Node, grid: Grid, name: str) -> Layout:
    """Return cells of the form `node` as lists of regular lists. A cell that is None is empty."""
    axes = cell_shapes.axes_of(node)[0]
    if is_ndarray(node):
        found = flat_column.select_ndarrays(assembly.build(origin.tree), origin.chosen)
        later = _later_axes([table for _, table in found.by_rank()], name)
        firsts = picked(found.dimensions, found.ranks.cumsum() - found.ranks)
        lengths = np.where(found.data.missing, 0, firsts)
        content, items = found.data.content, found.data.items()
    elif axes:
        depth = max(cell_shapes.free_depth(axes), 1)
        table, content, items = cell_values.taken_apart(origin, origin.chosen.items, axes, depth)
        later = tuple(size or 0 for size in axes[1:depth])
        later = _later_axes([table], name) if later and len(table) else later
        lengths = Selection(Ranges.between(0, len(table)), origin.chosen.present).take(
            table[:, 0], 0
        )
    else:
        raise _no_first_axis(name)
    content = content[slice(*items.span) if items.span else items.indices]
    # A unit may be stated on the cells, or on the option around them.
    quantity = logical.Quantity.of({**grid.node.parameters, **grid.members[0].parameters})
    content = builders.regular(content, (int(lengths.sum()), *later))
    return builders.lists(lengths, content, quantity.parameters() if quantity else None)


def ragged(view: View, grid: Grid, positions: Ranges) -> Layout:
    """Read the cells at some positions as lists, in which only the first axis varies."""
    if len(grid.members) > 1:
        return ragged_from(view.name, grid, cell_values.cells(view, grid, positions))
    tree = read_cells(view, grid.levels, grid.unit, positions)
    [origin], [node] = locate(tree.all(), grid.path).origins, grid.members
    return _as_ragged(origin, node, grid, view.name)


def ragged_from(name: str, grid: Grid, cells: Array) -> Layout:
    """Do what `ragged` does, for a flat object array of cells."""
    if any(cell is not None and not cell.ndim for cell in cells):
        raise _no_first_axis(name)
    tree = split(cell_values.new_layout(cells.tolist(), grid.dtype, grid.cell_shape))
    [origin] = locate(tree.all()).origins
    return _as_ragged(origin, origin.tree.node, grid, name)


def _by_field(items: Layout) -> Layout:
    """Move regular axes into the fields, since each is a variable: `3 * {x}` gives `{x: 3 *}`."""
    if not items.fields:
        return items
    fields = [_by_field(items[name]) for name in items.fields]
    return ak.contents.RecordArray(fields, items.fields, items.length)


def to_xarray(
    view: View, shape: tuple[int, ...], lists: Layout, attrs: dict[str, Any]
) -> "xarray.Dataset":
    """Return a grid's cells, as `ragged` gives them, as a contiguous ragged array of CF.

    CF's count variable must have one dimension only. So the cells lie along that one in C order,
    and a coordinate for each axis of the grid says where each cell belongs.
    """
    places = [f"dim_{axis}" for axis in range(len(shape))]
    items, lone_name = _by_field(lists.content), view.prefix[-1] if view.prefix else "values"
    items = items if items.fields else ak.contents.RecordArray([items], [lone_name])
    lists = lists.copy(content=items)
    for name in set(lists.fields) & {_CELL, _OBS, *places}:
        raise ValueError(
            f"{view.name}: xarray needs the name {quoted(name)} for the grid, but a field has it. "
            "Rename the field with awkzarr.rename_fields."
        )
    attrs = column_attrs.digested(attrs) | {column_attrs.VARIABLES: {"rows": _CELL}}
    found = xarray_datasets.to_dataset(ak.Array(lists, attrs=attrs), _OBS, (_OBS,))
    indices = np.indices(shape).reshape(len(shape), lists.length)
    return found.assign_coords(
        {name: (_CELL, at) for name, at in zip(places, indices, strict=True)}
    )
