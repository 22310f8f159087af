"""Reads HyperSpy's ragged signals: flat cells in one `vlen-array`, and their shapes in another."""

import numpy as np
from awkward.contents import Content

from awkzarr._adapters import zarr_vlen
from awkzarr._adapters.numpy_in import layout_of
from awkzarr._adapters.zarr_arrays import damaged, load_metadata
from awkzarr._core.layout import builders, forms
from awkzarr._core.layout.builders import group_by
from awkzarr._core.layout.row_source import RandomAccess
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from
from awkzarr._core.storage.store import Store

_PREFIX = "_ragged_shapes_"
_OLD_NAME = "ragged_shapes"


def is_shapes(name: str) -> bool:
    """Whether HyperSpy gives this name to an array that holds the shapes of a signal's cells."""
    return name.startswith(_PREFIX) or name == _OLD_NAME


def is_axis(name: str) -> bool:
    """Whether a group of this name, beside a signal's data, describes one of its axes."""
    return name.startswith("axis-") and name[5:].isdecimal()


def find_shapes(parent: Store, name: str) -> zarr_vlen.CellGrid | None:
    """Return the array that holds the shapes for the array `name`, or None if there is none."""
    names = [] if is_shapes(name) else [_PREFIX + name, _OLD_NAME]
    for sibling, found in zip(names, load_metadata(parent, names), strict=True):
        if found is not None and zarr_vlen.is_object_array(found):
            return zarr_vlen.CellGrid(parent.child(sibling), found)
    return None


class RaggedSignal(RandomAccess):
    """The rows of a signal, in the type that `from_ndarrays` would give its cells.

    The shapes decide that type, so opening a signal reads all of them.
    """

    def __init__(self, cells: zarr_vlen.CellGrid, shapes: zarr_vlen.CellGrid) -> None:
        if cells.filter != "vlen-array" or shapes.filter != "vlen-array":
            raise damaged(shapes.store, ".zarray", "shapes and data must both be vlen-array")
        if shapes.shape != cells.shape or shapes.dtype.kind not in "iu":
            raise damaged(shapes.store, ".zarray", f"it does not hold {cells.shape} shapes")
        self._cells, self._shapes, self.grid = cells, shapes, cells.shape[1:]
        self.name, self._attrs = cells.store.name, cells.attrs
        self.length, self.nbytes = cells.shape[0], cells.nbytes

        stored = shapes.read(Ranges.between(0, self.length))
        # For each cell: whether it has a shape, its rank, and where its shape starts among all the
        # shapes, which `_dimensions` holds end to end.
        self._has_shape = zarr_vlen.is_present(stored)
        self._ranks = np.zeros(stored.shape, np.int64)
        dimensions, self._ranks[self._has_shape] = shapes.items(stored[self._has_shape].tolist())
        self._dimensions = dimensions.astype(np.int64)
        self._starts = offsets_from(self._ranks.reshape(-1))[:-1].reshape(stored.shape)
        self._inner = builders.inner_shape(self._ranks[self._has_shape], self._dimensions)
        if self._inner is not None and min(self._inner, default=0) < 0:
            raise damaged(
                shapes.store,
                ".zarray",
                f"no cell can have the shape {self._inner} after its first axis",
            )
        self.node = forms.from_form(self.read(Ranges.between(0, 0)).form)

    def read(self, rows: Ranges, *window: Ints) -> Content:
        cells, places = self._cells.read(rows, *window), np.ix_(rows.indices, *window)
        present = zarr_vlen.is_present(cells)
        flat, sizes = self._cells.items(cells[present].tolist())
        ranks, starts = self._ranks[places][present], self._starts[places][present]

        wrong = ~self._has_shape[places][present]
        for at in group_by(ranks):
            table = self._dimensions[starts[at, None] + np.arange(ranks[at[0]])]
            wrong[at] |= builders.misshapen(table, sizes[at])
        if wrong.any():
            raise self._wrong_shape([rows.indices, *window], present, int(wrong.argmax()))

        data = layout_of(flat)
        if self._inner is None:
            dimensions = Ranges.of(starts, starts + ranks).take(self._dimensions).copy()
            content = builders.ndarray_records(data, ranks, sizes, dimensions)
        else:
            content = builders.ndarray_lists(data, self._dimensions[starts], self._inner)
        return self._cells.arranged(content, present)

    def _wrong_shape(self, axes: list[Ints], present: Array, number: int) -> Exception:
        """Return the error for a cell with a wrong shape. `number` counts the `present` cells."""
        place = np.argwhere(present)[number].tolist()
        cell = (*(int(axis[i]) for axis, i in zip(axes, place, strict=False)), *place[len(axes) :])
        problem = f"its shape for the cell {cell} is missing, or does not fit the cell's items"
        return damaged(self._shapes.store, self._shapes.key_of(cell), problem)
