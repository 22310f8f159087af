"""Private names of awkward."""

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
    """A buffer that is made when it is first used. Its `shape` may have an unknown length.

    The only public way to get one is `ak.from_buffers`, which changes forms.
    """
    return VirtualNDArray(Numpy.instance(), shape, dtype, make, make_shape)


def placeholder_buffer(dtype: np.dtype[Any], name: str) -> object:
    """A buffer of unknown length that raises if it is used. Its "nplike" has no public name."""
    shape = (ak.typetracer.unknown_length,)
    return ak.typetracer.PlaceholderArray(Numpy.instance(), shape, dtype, name)


def awkward_needs_loaded_array(error: TypeError) -> bool:
    """Whether a virtual array was passed to a Numba function."""
    return "Only fully materialized arrays" in str(error)
