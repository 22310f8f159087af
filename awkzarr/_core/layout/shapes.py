"""The range of the shapes of ndarrays that are stored as records, with `shape` and `data`."""

import numpy as np

from awkzarr._core.layout.base import Kind, Node, Piece, Plan, together
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import List, lists_of
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.summary import MOST_AXES, ShapeRange


def is_ndarray(node: Node) -> bool:
    """Whether it is such a record, in the plain form that `from_ndarrays` gives it."""
    if node.parameters.get("__record__") != "awkzarr.ndarray" or not isinstance(node, Record):
        return False
    fields = dict(node.fields())
    if sorted(fields) != ["data", "shape"] or not all(
        isinstance(one, List) and one.kind is Kind.LIST for one in fields.values()
    ):
        return False
    axes = fields["shape"].content
    return isinstance(axes, Leaf) and axes.dtype == np.int64 and not axes.inner_shape


def of_records(piece: Piece) -> Plan[tuple[ShapeRange, ...] | None]:
    """`Summary.shapes`, for some rows of a tree whose node `is_ndarray`."""
    fields = dict(zip(piece.tree.node.labels, piece.tree.children, strict=True))
    if any(one.is_stored for one in fields.values()):
        return None
    shape, data = yield from together(lists_of(piece.into(fields[k])) for k in ("shape", "data"))
    (lengths,) = yield [shape.items.gather()]
    ranks, starts = np.diff(shape.offsets), shape.offsets[:-1] - shape.offsets[0]
    if ranks.max(initial=0) > MOST_AXES or lengths.min(initial=0) < 0:
        return None
    found = []
    for rank in np.flatnonzero(np.bincount(ranks)).tolist():
        # A record with no axes and no item is no ndarray. Such records fill out a patch of cells.
        if rank or np.diff(data.offsets)[ranks == 0].any():
            firsts = starts[ranks == rank]
            axes = [lengths[firsts + axis] for axis in range(rank)]
            low, high = (tuple(int(end(one)) for one in axes) for end in (np.min, np.max))
            found.append((low, high))
    return tuple(found)
