"""Single values that stand for a whole column."""

from datetime import date, timedelta

import awkward as ak
import numpy as np

from awkzarr._numpy import nested, objects


def is_scalar(value: object) -> bool:
    is_numpy = isinstance(value, np.generic) and not isinstance(value, np.void)
    return (
        is_numpy
        or value is None
        or objects.is_special(value)
        or isinstance(value, int | float | complex | str | date | timedelta)
    )


def repeated(value: object, count: int) -> ak.Array:
    """A NumPy scalar keeps its dtype."""
    is_number = isinstance(value, np.generic) and not isinstance(value, np.character)
    one = ak.Array(np.array([value]) if is_number else nested.from_rows([value]))
    return ak.to_packed(one[np.zeros(count, np.int64)])
