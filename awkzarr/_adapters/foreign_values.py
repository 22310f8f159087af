"""Other libraries' values inside Python's rows: columns, records and scalars that state a type.

Such a value is never taken apart into Python objects, which would lose its width, its categories
or its nanoseconds. It goes to the adapter that it would get as the whole of the data.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._core.layout import logical
from awkzarr._core.layout.builders import objects
from awkzarr._core.ranges import Array

#: The names of some classes, by their module.
Classes = Mapping[str, Sequence[str]]

#: The classes that hold a value for each of several items.
COLUMNS = {
    "awkward": ("Array",),
    "awkward.contents": ("Content",),
    "pandas": ("Series", "Index"),
    "pandas.api.extensions": ("ExtensionArray",),
    "polars": ("Series",),
    "pyarrow": ("Array", "ChunkedArray"),
}
#: The classes that hold one value.
SCALARS = {"awkward": ("Record",), "pandas": ("Period", "Interval"), "pyarrow": ("Scalar",)}
DATA_ARRAYS = {"xarray": ("DataArray", "Variable")}
TENSORS = {"torch": ("Tensor",)}

#: Makes the layout of one column. By default that is awkward's; `_api/adapters.py`, which lies
#: above this layer, puts the adapters of all libraries here.
adapter: Callable[[Any], Content] = ak.to_layout


def is_among(kind: type, classes: Classes) -> bool:
    """If a library was never imported, nothing is of its classes."""
    return any(
        issubclass(kind, getattr(sys.modules.get(module), name, ()))
        for module, names in classes.items()
        for name in names
    )


def _library(value: object) -> str:
    known = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next(name for name in known if name in COLUMNS)


def as_ndarray(value: Any) -> Array:
    """`np.asarray`, which also takes a tensor that has a gradient or is on another device."""
    if is_among(type(value), TENSORS):
        # NumPy has no bfloat16, and float32 holds each one exactly.
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
        value = value.numpy(force=True)
    return np.asarray(value)


def has_numpy_values(value: Any) -> bool:
    """Whether `as_ndarray` keeps all that an array-like or a column says."""
    dtype = getattr(value, "dtype", None) if not isinstance(value, ak.Array | Content) else None
    if hasattr(type(value), "__cuda_array_interface__") or not isinstance(dtype, np.dtype):
        return False
    # Among pandas' objects, NaN means a missing value.
    return dtype.kind != "O" or not is_among(type(value), COLUMNS)


def copied(column: Any) -> Any:
    """A deep copy of a column. Even an immutable column may wrap a NumPy array that changes."""
    match _library(column):
        case "awkward":
            return ak.copy(ak.to_packed(column))
        case "pyarrow" if hasattr(column, "chunks"):
            return sys.modules["pyarrow"].chunked_array([*map(copied, column.chunks)], column.type)
        case "pyarrow":
            return sys.modules["pyarrow"].concat_arrays([column])
        case "polars":
            return column.gather(np.arange(len(column)))
    return column.copy()


def runs(values: Sequence[Any], key: Callable[[Any], object]) -> Iterator[list[Any]]:
    """Neighbours of one class and with equal keys."""
    start, last = 0, None
    for at, value in enumerate(values):
        own = type(value), key(value)
        if at and own != last:
            yield list(values[start:at])
            start = at
        last = own
    yield list(values[start:])


def _column_type(column: Any) -> object:
    """Equal for columns that their library joins without changing a value or an order."""
    library = _library(column)
    if library == "awkward" or getattr(column, "nlevels", 1) > 1:
        return object()
    kind = column.type if library == "pyarrow" else column.dtype
    return object() if library == "pyarrow" and "ordered=1" in str(kind) else kind


def layouts_of_columns(columns: Sequence[Any]) -> Iterator[Content]:
    """The items of some columns end to end. An adapter takes too long to call for each row."""
    for run in runs(columns, _column_type):
        library = sys.modules[_library(run[0])]
        if len(run) == 1:
            yield adapter(run[0])
        elif library.__name__ == "pyarrow":
            chunks = [chunk for one in run for chunk in getattr(one, "chunks", [one])]
            yield adapter(library.chunked_array(chunks, run[0].type).combine_chunks())
        elif library.__name__ == "polars":
            yield adapter(library.concat(run, rechunk=True))
        else:
            series = [library.Series(one, dtype=one.dtype, copy=False) for one in run]
            yield adapter(library.concat(series, ignore_index=True))


def _scalar_type(scalar: Any) -> object:
    if isinstance(scalar, ak.Record):
        return id(scalar.layout.array)
    if _library(scalar) == "pyarrow":
        return object() if "dictionary" in str(scalar.type) else scalar.type
    if hasattr(scalar, "freq"):
        return scalar.freqstr
    return scalar.closed, type(scalar.left), type(scalar.right)


def layouts_of_scalars(scalars: Sequence[Any]) -> Iterator[Content]:
    """Some scalars end to end."""
    for run in runs(scalars, _scalar_type):
        library = sys.modules[_library(run[0])]
        if library is ak:
            yield run[0].layout.array[np.array([one.layout.at for one in run])]
        elif library.__name__ == "pyarrow":
            yield adapter(library.concat_arrays([library.repeat(one, 1) for one in run]))
        else:
            yield adapter(library.array(run))


def with_missing(array: Any) -> Array:
    """The values of an array from xarray, which puts NaN for a missing string."""
    values: Array = np.asanyarray(array)
    items = values.reshape(-1).tolist() if values.dtype.kind == "O" else []
    if any(isinstance(item, str | bytes) for item in items):
        items = [None if isinstance(item, float) else item for item in items]
        values = objects(items, len(items)).reshape(values.shape)
    return values


def with_quantity(layout: Content, quantity: logical.Quantity | None) -> Content:
    """The layout of a variable from xarray, with its units on its numbers."""
    if quantity is None or layout.is_unknown:
        return layout
    if layout.is_option or (layout.is_list and not layout.parameter("__array__")):
        return layout.copy(content=with_quantity(layout.content, quantity))
    if layout.is_record and "data" in layout.fields and layout.parameter("__record__"):
        shape, data = layout.contents
        return layout.copy(contents=[shape, with_quantity(data, quantity)])
    return layout.copy(parameters=layout.parameters | quantity.parameters())
