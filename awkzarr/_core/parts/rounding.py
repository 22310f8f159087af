"""Checks whether a lossy filter has only rounded values, or has spoiled some outside its range.

`FixedScaleOffset(offset=0, scale=10, astype="u1")` rounds 1.23 to 1.2, as its user wants. It also
turns 30.0 into 4.4, and NaN into 0.
"""

import json
from collections.abc import Sequence

import numpy as np

from awkzarr._core.ranges import Array

# The options in which numcodecs' filters name a data type.
_DTYPE_OPTIONS = ("astype", "decode_dtype", "dtype", "encode_dtype")


def is_rounded(values: Array, decoded: Array, filters: Sequence[str]) -> bool:
    """Whether `decoded` equals `values` to the precision that the filters' options state."""
    step, relative = 0.0, 4 * float(np.finfo(values.dtype).eps)
    for text in filters:
        options = json.loads(text).get("configuration", {})
        if "scale" in options:
            step += 1 / abs(options["scale"])
        if "digits" in options:
            step += 10.0 ** -options["digits"]
        if "keepbits" in options:
            relative += 2.0 ** -options["keepbits"]
        dtypes = (np.dtype(options[key]) for key in _DTYPE_OPTIONS if options.get(key))
        for limits in (np.finfo(dtype) for dtype in dtypes if dtype.kind == "f"):
            step, relative = step + float(limits.smallest_subnormal), relative + float(limits.eps)
    return bool(np.allclose(decoded, values, rtol=relative, atol=step, equal_nan=True))
