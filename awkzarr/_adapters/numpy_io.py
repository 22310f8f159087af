"""NumPy's arrays as data to store, and stored data as NumPy's arrays."""

from collections.abc import Mapping

import awkward as ak
import numpy as np

from awkzarr._adapters import numpy_in
from awkzarr._adapters.numpy_out import NumpyConverter, materialized
from awkzarr._core.layout import dtypes
from awkzarr._core.ranges import Array


def from_numpy(data: Array | np.void) -> ak.Array:
    """Convert an ndarray of any dtype and shape."""
    return ak.Array(_from_ndarray(np.asarray(data) if isinstance(data, np.void) else data))


def _from_ndarray(data: Array) -> ak.contents.Content:
    if data.ndim == 0:
        return numpy_in.layout_of(data.reshape(1)).with_parameter(dtypes.SCALAR, True)
    if numpy_in.is_plain(data):
        return ak.contents.NumpyArray(np.asarray(data))
    return numpy_in.layout_of(data)


def check_pad(pad: object) -> None:
    """A word or a length would otherwise count as True, and pad in a way that was not asked."""
    if not (pad is None or (isinstance(pad, int | np.bool_) and pad in (0, 1))):
        raise TypeError(
            f"pad must be True or False, not {pad!r}. Lists are padded at their ends, to the "
            "longest of them."
        )


def to_numpy(array: ak.Array, *, pad: bool, fill_values: Mapping[tuple[str, ...], object]) -> Array:
    """Convert to the nearest NumPy array; docs/numpy.md has the rules.

    Lists become cells of an object array and missing values are masked. With `pad`, both are
    filled instead: from `fill_values`, or else with zeros and empty strings.
    """
    return NumpyConverter(pad, fill_values).convert(materialized(array))
