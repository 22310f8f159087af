"""From NumPy's arrays of any dtype, and from objects that convert to them, to layouts.

Python objects inside an array go to the converter `from_rows`, which the caller passes in.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from types import NoneType
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import numpy_dtypes
from awkzarr._adapters.contract import Arrays, Context, FromRows, is_among
from awkzarr._adapters.python_scalars import Unstorable, integer_dtype
from awkzarr._core.errors import printable, quoted
from awkzarr._core.layout import builders, cell_shapes
from awkzarr._core.layout.builders import lengths
from awkzarr._core.layout.dtypes import cast, common_dtype
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.node import DType
from awkzarr._core.layout.parameters import CELL_SHAPE, OF_DTYPE, SCALAR, STRINGDTYPE
from awkzarr._core.layout.traversal import rebuilt
from awkzarr._core.ranges import Array, Ints


class NotRectangularError(ValueError):
    """Nested lists do not make an ndarray, or several ndarrays have no dtype in common."""


def is_tensor(value: object) -> bool:
    return is_among(type(value), {"torch": ("Tensor",)})


def as_ndarray(value: Any) -> Array:
    """Like `np.asarray`, but it also takes a tensor that has a gradient or is on another device."""
    if is_tensor(value):
        # NumPy has no bfloat16, and float32 holds every bfloat16 exactly.
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
        value = value.numpy(force=True)
    return np.asarray(value)


def from_ndarray(data: Any, context: Context) -> Arrays:
    """Convert an ndarray of any dtype and shape, or an object that `as_ndarray` takes."""
    data = data if isinstance(data, np.ndarray) else as_ndarray(data)
    if data.ndim == 0:
        layout = layout_of(data.reshape(1), context.from_rows).with_parameter(SCALAR, True)
    elif _is_plain(data):
        layout = ak.contents.NumpyArray(np.asarray(data))
    else:
        layout = layout_of(data, context.from_rows)
    return [ak.Array(layout)]


def is_array_like(data: Any) -> bool:
    """Whether data converts to NumPy and has a NumPy dtype, as h5py's and Zarr's arrays do."""
    return hasattr(type(data), "__array__") and isinstance(getattr(data, "dtype", None), np.dtype)


def from_array_like(
    data: Any, context: Context, loaded: Callable[[Any], Array] = np.asanyarray
) -> Arrays:
    """Convert an array-like a slice at a time. `loaded` makes an ndarray of each slice."""
    shape = getattr(data, "shape", None)
    if not (shape and hasattr(type(data), "__getitem__")):
        yield from from_ndarray(data, context)
        return
    step = max(context.batch_bytes // max(math.prod(shape[1:]) * data.dtype.itemsize, 1), 1)
    for start in range(0, shape[0] or 1, step):
        values = loaded(data[start : start + step])
        # Like `ak.Array`, make lists of varying length from anything iterable, so that rows of
        # another width can be appended.
        if isinstance(data, Iterable):
            items = plain_layout(values.reshape(-1), context.from_rows)
            for axis in range(values.ndim - 1, 0, -1):
                counts = np.full(math.prod(values.shape[:axis]), values.shape[axis])
                items = builders.lists(counts, items)
            yield ak.Array(items)
        else:
            yield from from_ndarray(values, context)


def _is_plain(values: Array) -> bool:
    """Whether awkward can use an array's memory as it is."""
    dtype = values.dtype
    return dtype.kind in "biufcmM" and dtype.isnative and not np.ma.isMaskedArray(values)


def layout_of(values: Array, from_rows: FromRows | None = None) -> Content:
    """Return the layout of an array, masked or not, that has at least one dimension.

    `from_rows` is needed only if the array may hold Python objects.
    """
    mask = np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
    return _layout(np.asarray(values), mask, from_rows)


def _layout(values: Array, mask: Array | None, from_rows: FromRows | None) -> Content:
    flat = values.reshape(values.size)
    hidden = None if mask is None else mask.reshape(values.size)
    names = values.dtype.names
    if names is not None:
        fields = [
            _layout(flat[name], None if hidden is None else hidden[name], from_rows)
            for name in names
        ]
        parameters = numpy_dtypes.describe(values.dtype) or None
        content = ak.contents.RecordArray(fields, list(names), len(flat), parameters=parameters)
    elif values.dtype.kind == "O" and from_rows:
        visible = flat if hidden is None else np.where(hidden, np.array(None), flat)
        content = from_rows(visible.tolist(), ())
    else:
        content = _scalars(flat)
        if hidden is not None:
            index = ak.index.Index8(np.ascontiguousarray(hidden).view(np.int8))
            content = ak.contents.ByteMaskedArray.simplified(index, content, valid_when=False)
    return builders.regular(content, values.shape)


def _scalars(flat: Array) -> Content:
    """Return the layout of a flat array of numbers, times, strings or bytes."""
    dtype, parameters = flat.dtype, numpy_dtypes.describe(flat.dtype)
    if dtype.kind in "biufcmM":
        native = np.require(flat, dtype.newbyteorder("="), ["C", "A"])
        return ak.contents.NumpyArray(native, parameters=parameters or None)
    if dtype.kind == "S":
        return builders.strings(flat.tolist(), text=False, parameters=parameters)
    if dtype.kind in "UT":
        items = flat.tolist()
        if "na" not in parameters.get(STRINGDTYPE, ()):
            return _text(items, parameters)
        present = np.fromiter((isinstance(item, str) for item in items), bool, len(items))
        return builders.optional(
            present, _text([i for i in items if isinstance(i, str)], parameters)
        )
    if dtype.type is np.void:
        data = np.frombuffer(flat.tobytes(), np.uint8)
        raw = ak.contents.NumpyArray(data, parameters={"__array__": "byte"})
        return ak.contents.RegularArray(
            raw, dtype.itemsize, len(flat), parameters={"__array__": "bytestring"}
        )
    raise TypeError(f"the dtype {quoted(str(dtype))} cannot be stored. Convert it with astype().")


def _text(items: Sequence[str], parameters: Parameters) -> Content:
    """Return the layout of NumPy's strings. They keep lone surrogates, unlike Python's."""
    encoded = [item.encode("utf-8", "surrogatepass") for item in items]
    return builders.strings(encoded, text=True, parameters=parameters)


def plain_layout(values: Array, from_rows: FromRows | None = None) -> Content:
    """Like `layout_of`, but without the parameters that restore the dtype, such as a width.

    The result has the type that the same values would get as Python objects.
    """
    if values.ndim == 1 and _is_plain(values):
        return ak.contents.NumpyArray(values)
    return without_dtype_parameters(layout_of(values, from_rows))


def without_dtype_parameters(layout: Content) -> Content:
    def plain(one: Content) -> Content:
        kept = {k: v for k, v in one.parameters.items() if k not in OF_DTYPE}
        return one if len(kept) == len(one.parameters) else one.copy(parameters=kept or None)

    return rebuilt(layout, plain)


def rectangular(lists: list[Any], dtype: DType | None) -> Array:
    """Return nested lists as an ndarray, or raise `NotRectangularError`."""
    try:
        return np.array(lists, dtype)
    except ValueError:
        raise NotRectangularError from None


def check_common_dtype(cells: Sequence[Array]) -> None:
    """Raise `NotRectangularError` if the arrays' items share no dtype other than object."""
    if len(set(map(attrgetter("dtype"), cells))) > 1:
        found = {cell.dtype for cell in cells if cell.size} or {cell.dtype for cell in cells}
        with suppress(TypeError):
            if common_dtype(found).kind != "O" or len(found) == 1:
                return
        raise NotRectangularError


def cells_layout(
    cells: Sequence[Any],
    classes: set[type],
    from_rows: FromRows,
    dtype: DType | None = None,
    *,
    any_shape: bool = False,
    cell_shape: cell_shapes.CellShape | None = None,
) -> Content:
    """Return a layout with a row for each cell, which is an array or None.

    The rows are lists if the arrays differ only in their first axis. Otherwise, or with
    `any_shape`, they are "awkzarr.ndarray" records. With `cell_shape`, they are those of a grid
    that declares it, and other shapes are refused. `classes` has the Python class of every cell.
    """
    if not classes <= {np.ndarray, NoneType}:
        cells = [_exact_ndarray(cell, dtype, at) for at, cell in enumerate(cells)]
    present = None
    if NoneType in classes:
        present = np.fromiter((cell is not None for cell in cells), bool, len(cells))
        cells = [cell for cell in cells if cell is not None]

    if cells:
        flat = _flat_items(cells, dtype)
        data = _layout(flat, _flat_mask(cells, classes, flat.dtype), from_rows)
    else:
        data = (
            ak.contents.EmptyArray() if dtype is None else layout_of(np.empty(0, dtype), from_rows)
        )

    if cell_shape is not None:
        content = cell_shapes.as_lists(data, list(map(attrgetter("shape"), cells)), cell_shape)
        present = np.ones(len(cells), bool) if present is None else present
        option = builders.optional(present, content)
        return option.copy(content=option.content.with_parameter(CELL_SHAPE, list(cell_shape)))
    ndims = list(map(attrgetter("ndim"), cells))
    if not any_shape and ndims.count(1) == len(cells):
        content = builders.lists(lengths(cells), data)
    else:
        ranks = np.array(ndims, np.int64)
        dimensions = np.fromiter(chain.from_iterable(map(attrgetter("shape"), cells)), np.int64)
        inner = None if any_shape else builders.inner_shape(ranks, dimensions)
        if inner is None:
            content = builders.ndarray_records(data, ranks, _sizes(cells), dimensions)
        else:
            content = builders.ndarray_lists(data, lengths(cells), inner)
    return content if present is None else builders.optional(present, content)


def _exact_ndarray(cell: Any, dtype: DType | None, at: int) -> Array | None:
    """Return cell number `at` as an ndarray with its exact values, to be cast to `dtype` later.

    NumPy converts a list here, not `from_rows`, since `from_ndarrays` promises NumPy's reading: a
    tuple is an axis or a structured item, and text may spell a time.
    """
    if cell is None or np.ma.isMaskedArray(cell):
        return cell
    if not isinstance(cell, list | tuple | str):
        return np.asarray(cell)
    try:
        if dtype is not None and dtype.names is not None:
            return np.array(cell, _lenient(dtype))
        array = np.array(cell)
        if dtype is not None and dtype.kind in "mM":
            # Without a unit, NumPy takes the finest that the values have.
            return np.array(cell, dtype if array.dtype.kind in "iu" else dtype.kind + "8")
    except (TypeError, ValueError, OverflowError) as error:
        raise NotRectangularError(
            f"item {at} does not make an ndarray ({printable(str(error))}). "
            "Nested lists of uneven lengths can go to ak.Array as they are."
        ) from None
    # `np.array` turns numbers into text if a list has both, and rounds integers beside floats.
    if array.dtype.kind in "SUfc" and array.size:
        exact = np.array(cell, object)
        if not ((exact == array.astype(object)) | (exact != exact)).all():
            return exact
    return array


def _lenient(dtype: DType) -> DType:
    """Return `dtype` with objects for its booleans, integers and strings, which could truncate.

    A later cast to `dtype` can then check that the values fit.
    """
    if dtype.subdtype:
        return np.dtype((_lenient(dtype.base), dtype.shape))
    if dtype.names is not None:
        return np.dtype(
            {"names": dtype.names, "formats": [_lenient(dtype[n]) for n in dtype.names]}
        )
    return np.dtype(object) if dtype.kind in "biuSU" else dtype


def _sizes(cells: Sequence[Array]) -> Ints:
    """Return how many items each array has."""
    return np.fromiter(map(attrgetter("size"), cells), np.int64, len(cells))


def _concatenated(cells: Sequence[Array], dtype: DType) -> Array:
    """Return the items of arrays of one dtype end to end, each array in C order."""
    if dtype.kind in "biufc":
        # Joining bytes is much faster than np.concatenate on small arrays, if they are contiguous.
        with suppress(TypeError, ValueError, BufferError):
            return np.frombuffer(bytearray().join(cells), dtype)  # type: ignore[arg-type]
    flat: Array = np.concatenate(list(map(np.asarray, cells)), axis=None, dtype=dtype)
    return flat


def _integer_dtype(pieces: Sequence[Array]) -> DType:
    """Return the integer dtype for a mix of uint64 and signed arrays, which NumPy makes floats."""
    ends = [int(end) for piece in pieces for end in (piece.min(), piece.max())] or [0]
    try:
        return integer_dtype(min(ends), max(ends))
    except Unstorable as why:
        raise ValueError(f"the integers do not fit one dtype: a column {why}.") from None


def _flat_items(cells: Sequence[Array], wanted: DType | None) -> Array:
    """Return the items of arrays end to end, as `wanted` or else in their common dtype."""
    found = list(map(attrgetter("dtype"), cells))
    if found.count(found[0]) == len(found):
        pieces, numbers = [_concatenated(cells, found[0])], {found[0]: 0}
    else:
        numbers = {dtype: number for number, dtype in enumerate(dict.fromkeys(found))}
        members: list[list[Array]] = [[] for _ in numbers]
        for cell in cells:
            members[numbers[cell.dtype]].append(cell)
        pieces = list(map(_concatenated, members, numbers))

    # Empty arrays do not decide the dtype: `np.array([])` is float64 by accident.
    deciding = [piece.dtype for piece in pieces if piece.size] or list(numbers)
    if wanted is None or (wanted.kind in "SU" and not wanted.itemsize):
        dtype = common_dtype(deciding)
        if dtype.kind == "f" and all(one.kind in "biu" for one in deciding):
            dtype = _integer_dtype([piece for piece in pieces if piece.size])
        if wanted is not None and wanted.kind != dtype.kind:
            raise ValueError(f"{printable(str(dtype))} values do not fit {wanted}")
    else:
        dtype = wanted
    try:
        pieces = [cast(piece, dtype, rounding=wanted is not None) for piece in pieces]
    except ValueError as error:
        advice = "Choose another dtype."
        if wanted is None:
            advice = "Pass dtype= to from_ndarrays to have it rounded."
        raise ValueError(f"{error}. {advice}") from None
    if len(pieces) == 1:
        return pieces[0]
    source = np.repeat([numbers[each] for each in found], _sizes(cells))
    flat = np.empty(len(source), dtype)
    for number, piece in enumerate(pieces):
        flat[source == number] = piece
    return flat


def _flat_mask(cells: Sequence[Array], classes: set[type], dtype: DType) -> Array | None:
    """Return the mask for the result of `_flat_items`, or None if no cell is a masked array."""
    if not any(issubclass(cls, np.ma.MaskedArray) for cls in classes):
        return None
    masks = [np.ma.getmaskarray(cell) for cell in cells]
    return _concatenated(masks, np.ma.make_mask_descr(dtype))
