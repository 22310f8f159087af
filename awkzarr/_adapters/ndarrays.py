"""The public functions for collections of ndarrays whose shapes differ."""

from collections.abc import Iterable, Mapping
from typing import Literal

import awkward as ak
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from awkzarr._adapters import inputs, numpy_in
from awkzarr._adapters.numpy_out import NumpyConverter, materialized
from awkzarr._core.errors import printable
from awkzarr._core.layout import builders
from awkzarr._core.layout.builders import objects
from awkzarr._core.layout.flat_column import unfolded
from awkzarr._core.ranges import Array


def from_ndarrays(
    arrays: Iterable[ArrayLike | None],
    dtype: DTypeLike | None = None,
    shapes: Literal["infer", "any"] = "infer",
) -> ak.Array:
    """Make an Awkward Array of ndarrays whose shapes differ, keeping their dtype.

    Parameters
    ----------
    arrays : iterable or numpy.ndarray
        The arrays: a list of them, or an object array of any shape. Each can be None, or
        anything that `numpy.asarray` accepts.
    dtype : dtype, optional
        The dtype of the result. By default, the one that the arrays with items promote to.
    shapes : {"infer", "any"}
        With "infer", arrays that differ only in their first axis become plain lists, and others
        become records named "awkzarr.ndarray", with a `shape` and flat `data`. "any" always
        gives the records, so that all batches of a dataset have one type.

    Returns
    -------
    ak.Array

    Raises
    ------
    ValueError
        If the conversion would change a value. Only a floating-point `dtype` may round.
    TypeError
        If the arrays have no dtype in common.

    See Also
    --------
    to_ndarrays, unfold

    Examples
    --------
    >>> points = [np.zeros((2, 3), "f4"), np.zeros((0, 3), "f4")]
    >>> print(awkzarr.from_ndarrays(points).type)
    2 * var * 3 * float32
    >>> awkzarr.from_ndarrays([[1, 3, 5], [[4, 3], [2, 1]]], dtype="i4").tolist()
    [{'shape': [3], 'data': [1, 3, 5]}, {'shape': [2, 2], 'data': [4, 3, 2, 1]}]
    """
    if shapes not in ("infer", "any"):
        raise ValueError(f'shapes must be "infer" or "any", not {printable(repr(shapes))}')
    wanted = None if dtype is None else np.dtype(dtype)
    if wanted is not None and wanted.subdtype:
        raise TypeError(f"dtype must be that of one item, not the subarray {wanted}")
    if isinstance(arrays, np.ndarray) and arrays.dtype.kind == "O":
        cells, grid = arrays.reshape(-1).tolist(), arrays.shape
    elif isinstance(arrays, str | bytes | Mapping) or not np.iterable(arrays):
        raise TypeError(
            f"arrays must be a list or an object array of arrays, not {type(arrays).__name__}"
        )
    else:
        cells, grid = list(arrays), ()
    layout = numpy_in.cells_layout(
        cells, set(map(type, cells)), inputs.from_rows, wanted, any_shape=shapes == "any"
    )
    return ak.Array(builders.regular(layout, grid))


def to_ndarrays(array: ak.Array | ak.Record) -> Array:
    """Turn an Awkward Array into an object array of ndarrays: the inverse of `from_ndarrays`.

    Parameters
    ----------
    array : ak.Array or ak.Record
        Lists, or "awkzarr.ndarray" records. Regular dimensions above them give the shape of the
        result. An array without either gives one ndarray for each row.

    Returns
    -------
    numpy.ndarray
        Of dtype object, with None for missing arrays. The arrays may share memory with `array`.
        A single record gives its own ndarray.

    See Also
    --------
    from_ndarrays, unfold

    Examples
    --------
    >>> array = awkzarr.from_ndarrays([np.ones((2, 2), "u1"), None, np.ones(3, "u1")])
    >>> cells = awkzarr.to_ndarrays(array)
    >>> cells[0].shape, cells[1], cells[2]
    ((2, 2), None, array([1, 1, 1], dtype=uint8))
    """
    if isinstance(array, ak.Record):
        return to_ndarrays(_as_row(array))[0]  # type: ignore[no-any-return]
    values = NumpyConverter(pad=False, fills={}).convert(materialized(array))
    if values.dtype.kind == "O":
        return values
    values = np.atleast_1d(values)
    return objects((values[row, ...] for row in range(len(values))), len(values))


def unfold(array: ak.Array | ak.Record) -> ak.Array:
    """Turn "awkzarr.ndarray" records, at any depth, into nested lists.

    Parameters
    ----------
    array : ak.Array or ak.Record

    Returns
    -------
    ak.Array
        With a union wherever the arrays differ in their number of dimensions. Lists cannot tell
        the shape `(0, 2)` from `(0, 3)`, so keep the records if that matters.

    See Also
    --------
    from_ndarrays, to_ndarrays

    Examples
    --------
    >>> lists = awkzarr.unfold(awkzarr.from_ndarrays([[1, 3, 5], [[4, 3], [2, 1]]], dtype="i4"))
    >>> lists.tolist()
    [[1, 3, 5], [[4, 3], [2, 1]]]
    >>> print(lists.type)
    2 * union[var * int32, var * var * int32]
    """
    if isinstance(array, ak.Record):
        return unfold(_as_row(array))[0]
    return unfolded(array)


def _as_row(record: ak.Record) -> ak.Array:
    at = record.layout.at
    return ak.Array(record.layout.array[at : at + 1], behavior=record.behavior, attrs=record.attrs)
