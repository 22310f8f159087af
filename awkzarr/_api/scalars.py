"""Single values that stand for a whole column."""

from collections.abc import Sequence
from datetime import date, timedelta

import awkward as ak
import numpy as np

from awkzarr._nodes.base import Node
from awkzarr._nodes.leaves import Leaf
from awkzarr._nodes.records import Record
from awkzarr._numpy import nested, objects


def is_scalar(value: object) -> bool:
    is_numpy = isinstance(value, np.generic) and not isinstance(value, np.void)
    return (
        is_numpy
        or value is None
        or objects.is_special(value)
        or isinstance(value, int | float | complex | str | bytes | date | timedelta)
    )


def in_dtype_of(column: Sequence[Node], value: object) -> object:
    """A Python number in the dtype of a column's numbers, if that holds it exactly.

    Otherwise its 64 bits would widen the whole column. Any other value is returned as it is.
    """
    nodes = [node for top in column for node in top.descend()]
    dtypes = {node.dtype for node in nodes if isinstance(node, Leaf) and not node.is_text}
    if len(dtypes) != 1 or any(isinstance(node, Record) for node in nodes):
        return value
    dtype = dtypes.pop()
    if type(value) is int and dtype.kind in "iu":
        return dtype.type(value) if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else value
    if dtype.kind == "f" and (type(value) is float or (type(value) is int and abs(value) < 2**53)):
        with np.errstate(over="ignore"):
            narrow = dtype.type(value)
        return narrow if float(narrow) == value or np.isnan(narrow) else value
    return value


def repeated(value: object, count: int) -> ak.Array:
    """A NumPy scalar keeps its dtype."""
    is_number = isinstance(value, np.generic) and not isinstance(value, np.character)
    one = ak.Array(np.array([value]) if is_number else nested.from_rows([value]))
    return ak.to_packed(one[np.zeros(count, np.int64)])
