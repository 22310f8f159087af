"""Single values that stand for a whole column."""

import awkward as ak
import numpy as np

from awkzarr._numpy import merging, nested


def repeated(value: object, count: int) -> ak.Array:
    """A column with the type that a list of the value has."""
    one = nested.from_rows([value])
    return ak.Array(merging.concatenated([one], order=np.zeros(count, np.int64)))
