"""The core's uses of awkward's private names, and of the texts of its errors."""

from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np
from awkward._nplikes.numpy import Numpy
from awkward._nplikes.virtual import VirtualNDArray
from numpy.typing import NDArray


def virtual_buffer(
    shape: tuple[Any, ...],
    dtype: np.dtype[Any],
    make: Callable[[], NDArray[Any]],
    make_shape: Callable[[], tuple[int, ...]],
) -> object:
    """Return a buffer that is made when it is first used. `shape` may have an unknown length.

    The only public way to get such a buffer is `ak.from_buffers`, which changes forms.
    """
    return VirtualNDArray(Numpy.instance(), shape, dtype, make, make_shape)


def placeholder_buffer(dtype: np.dtype[Any], name: str) -> object:
    """Return a buffer of unknown length that raises if used. awkward's `Numpy` is private."""
    shape = (ak.typetracer.unknown_length,)
    return ak.typetracer.PlaceholderArray(Numpy.instance(), shape, dtype, name)


def awkward_needs_loaded_array(error: TypeError) -> bool:
    """Whether an error says that a virtual array was passed to a Numba function."""
    return "Only fully materialized arrays" in str(error)
