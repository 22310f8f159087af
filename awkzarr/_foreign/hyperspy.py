"""HyperSpy's ragged signals: flattened cells in one `vlen-array`, and their shapes in another."""

import numpy as np

from awkzarr._foreign import vlen
from awkzarr._foreign.metadata import damaged, interpreting, load_nodes
from awkzarr._numpy import numpy_in
from awkzarr._numpy.arrays import Array, Integers, groups, items_of, listed, offsets_of
from awkzarr._numpy.numpy_in import Content
from awkzarr._ranges import Ranges
from awkzarr._stores.store import Store

_PREFIX = "_ragged_shapes_"
_OLD_NAME = "ragged_shapes"


def is_shapes(name: str) -> bool:
    return name.startswith(_PREFIX) or name == _OLD_NAME


def find_shapes(parent: Store, name: str) -> vlen.Cells | None:
    """The array that holds the shapes for the array `name`."""
    names = [] if is_shapes(name) else [_PREFIX + name, _OLD_NAME]
    for sibling, node in zip(names, load_nodes(parent, names), strict=True):
        if node is not None and vlen.is_object_array(node):
            return vlen.Cells(parent.child(sibling), node)
    return None


class RaggedSignal:
    """Its type is the one that `from_ndarrays` gives, so opening it reads every shape."""

    def __init__(self, cells: vlen.Cells, shapes: vlen.Cells) -> None:
        if cells.kind != "vlen-array" or shapes.kind != "vlen-array":
            raise damaged(shapes.store, ".zarray", "shapes and data must both be vlen-array")
        if shapes.shape != cells.shape or shapes.dtype.kind not in "iu":
            raise damaged(shapes.store, ".zarray", f"it does not hold {cells.shape} shapes")
        self._cells, self._shapes = cells, shapes
        self.length, self.attrs, self.nbytes = cells.shape[0], cells.attrs, cells.nbytes

        stored = shapes.read(listed(slice(0, self.length)))
        self._known = vlen.is_present(stored)
        self._ranks = np.zeros(stored.shape, np.int64)
        dimensions, self._ranks[self._known] = shapes.items(stored[self._known].tolist())
        self._dimensions = dimensions.astype(np.int64)
        self._starts = offsets_of(self._ranks.reshape(-1))[:-1].reshape(stored.shape)
        self._inner = numpy_in.inner_shape(self._ranks[self._known], self._dimensions)
        with interpreting(shapes.store, ".zarray"):
            self.form = self.read(Ranges.between(0, 0)).form

    def read(self, chosen: Ranges) -> Content:
        rows = chosen.indices
        cells = self._cells.read(rows)
        present = vlen.is_present(cells)
        flat, sizes = self._cells.items(cells[present].tolist())
        ranks, starts = self._ranks[rows][present], self._starts[rows][present]

        wrong = ~self._known[rows][present]
        for at in groups(ranks):
            table = self._dimensions[starts[at, None] + np.arange(ranks[at[0]])]
            wrong[at] |= numpy_in.misshapen(table, sizes[at])
        if wrong.any():
            self._report(rows, present, int(wrong.argmax()))

        data = numpy_in.layout_of(flat)
        if self._inner is None:
            content = numpy_in.shaped(
                data, ranks, sizes, self._dimensions[items_of(starts, ranks)].copy()
            )
        else:
            content = numpy_in.stacked(data, self._dimensions[starts], self._inner)
        return self._cells.arranged(content, present)

    def _report(self, rows: Integers, present: Array, number: int) -> None:
        first, *others = np.argwhere(present)[number].tolist()
        cell = (int(rows[first]), *others)
        problem = f"its shape for the cell {cell} is missing, or does not fit the cell's items"
        raise damaged(self._shapes.store, self._shapes.key_of(cell), problem)
