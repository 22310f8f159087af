"""Single values that stand for a whole column."""

import awkward as ak
import numpy as np

from awkzarr._adapters import nested
from awkzarr._core.layout import merging


def repeated(value: object, count: int) -> ak.Array:
    """A column with the type that a list of the value has."""
    one = nested.from_rows([value])
    return ak.Array(merging.concatenated([one], order=np.zeros(count, np.int64)))
