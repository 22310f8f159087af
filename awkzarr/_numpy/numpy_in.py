"""From NumPy arrays of any dtype to awkward layouts."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from numbers import Number
from operator import attrgetter
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._errors import printable, quoted
from awkzarr._numpy import dtypes
from awkzarr._numpy.arrays import Array, Integers, offsets_of
from awkzarr._numpy.casting import cast, common_dtype

Content = Any

_NONE = type(None)
# awkward crashes on a union of more than 128 types, and each length of tuple is one.
_MOST_TUPLES = 100
_DEEPEST = 200


class NotRectangularError(ValueError):
    """Nested Python lists that no ndarray can stand for."""


def is_plain(values: Array) -> bool:
    """Whether awkward can use the array's memory as it is."""
    dtype = values.dtype
    return dtype.kind in "biufcmM" and dtype.isnative and not np.ma.isMaskedArray(values)


def regular(content: Content, shape: Sequence[int]) -> Content:
    """Give flat items a shape."""
    for axis in range(len(shape) - 1, 0, -1):
        content = ak.contents.RegularArray(content, shape[axis], math.prod(shape[:axis]))
    return content


def lists(counts: Integers, content: Content, parameters: dict[str, Any] | None = None) -> Content:
    offsets = ak.index.Index64(offsets_of(counts))
    return ak.contents.ListOffsetArray(offsets, content, parameters=parameters)


def optional(present: Array, content: Content) -> Content:
    """Spread items over the places that are present."""
    index = np.where(present, np.cumsum(present, dtype=np.int64) - 1, -1)
    return ak.contents.IndexedOptionArray.simplified(ak.index.Index64(index), content)


def lengths(items: Sequence[Any]) -> Integers:
    return np.fromiter(map(len, items), np.int64, len(items))


def strings(items: Sequence[bytes], *, text: bool, parameters: dtypes.Parameters) -> Content:
    data = np.frombuffer(bytearray().join(items), np.uint8)
    characters = ak.contents.NumpyArray(data, parameters={"__array__": "char" if text else "byte"})
    kind = "string" if text else "bytestring"
    return lists(lengths(items), characters, {"__array__": kind, **parameters})


def _text(items: Sequence[str], parameters: dtypes.Parameters) -> Content:
    encoded = [item.encode("utf-8", "surrogatepass") for item in items]
    return strings(encoded, text=True, parameters=parameters)


def shaped(data: Content, ranks: Integers, sizes: Integers, dimensions: Integers) -> Content:
    """Arrays of any shapes, from their flat items and their shapes laid end to end."""
    return ak.contents.RecordArray(
        [lists(ranks, ak.contents.NumpyArray(dimensions)), lists(sizes, data)],
        ["shape", "data"],
        len(ranks),
        parameters={"__record__": dtypes.NDARRAY},
    )


def stacked(data: Content, counts: Integers, inner: Sequence[int]) -> Content:
    """Arrays that differ only in their first axis."""
    return lists(counts, regular(data, (int(counts.sum()), *inner)))


def inner_shape(ranks: Integers, dimensions: Integers) -> tuple[int, ...] | None:
    """The shape that all arrays have after their first axis, if there is one."""
    if not len(ranks):
        return ()
    if ranks[0] == 0 or (ranks != ranks[0]).any():
        return None
    inner = dimensions.reshape(len(ranks), -1)[:, 1:]
    return tuple(inner[0].tolist()) if (inner == inner[0]).all() else None


def misshapen(shapes: Integers, sizes: Integers) -> Array:
    """Which rows of a table of shapes do not suit arrays of these sizes."""
    # Floats cannot wrap around, and are exact for any size that fits in memory.
    with np.errstate(all="ignore"):
        wrong: Array = (shapes < 0).any(axis=1) | (shapes.prod(1, np.float64) != sizes)
    return wrong


def layout_of(values: Array) -> Content:
    """An array of one or more dimensions, masked or not."""
    mask = np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
    return _layout(np.asarray(values), mask)


def _layout(values: Array, mask: Array | None) -> Content:
    flat = values.reshape(values.size)
    hidden = None if mask is None else mask.reshape(values.size)
    names = values.dtype.names
    if names is not None:
        fields = [_layout(flat[name], None if hidden is None else hidden[name]) for name in names]
        parameters = dtypes.describe(values.dtype) or None
        content = ak.contents.RecordArray(fields, list(names), len(flat), parameters=parameters)
    elif values.dtype.kind == "O":
        content = _objects((flat if hidden is None else np.where(hidden, None, flat)).tolist())  # type: ignore[call-overload]
    else:
        content = _scalars(flat)
        if hidden is not None:
            index = ak.index.Index8(np.ascontiguousarray(hidden).view(np.int8))
            content = ak.contents.ByteMaskedArray.simplified(index, content, valid_when=False)
    return regular(content, values.shape)


def _scalars(flat: Array) -> Content:
    dtype, parameters = flat.dtype, dtypes.describe(flat.dtype)
    if dtype.kind in "biufcmM":
        native = np.require(flat, dtype.newbyteorder("="), ["C", "A"])
        return ak.contents.NumpyArray(native, parameters=parameters or None)
    if dtype.kind == "S":
        return strings(flat.tolist(), text=False, parameters=parameters)
    if dtype.kind in "UT":
        items = flat.tolist()
        if "na" not in parameters.get(dtypes.STRINGDTYPE, ()):
            return _text(items, parameters)
        present = np.fromiter((isinstance(item, str) for item in items), bool, len(items))
        return optional(present, _text([i for i in items if isinstance(i, str)], parameters))
    if dtype.type is np.void:
        data = np.frombuffer(flat.tobytes(), np.uint8)
        raw = ak.contents.NumpyArray(data, parameters={"__array__": "byte"})
        return ak.contents.RegularArray(
            raw, dtype.itemsize, len(flat), parameters={"__array__": "bytestring"}
        )
    raise TypeError(f"the dtype {quoted(str(dtype))} cannot be stored. Convert it with astype().")


def holds_ndarrays(kinds: set[type]) -> bool:
    """Whether items of these types are ndarrays, perhaps among lists and numbers."""
    others = (np.ndarray, _NONE, list, tuple, Number, np.generic)
    return any(issubclass(k, np.ndarray) for k in kinds) and all(
        issubclass(k, others) for k in kinds
    )


def _objects(items: list[Any]) -> Content:
    kinds = set(map(type, items))
    if holds_ndarrays(kinds):
        with suppress(NotRectangularError):
            return cells_layout(items, kinds)
    if _NONE in kinds:
        present = np.fromiter((item is not None for item in items), bool, len(items))
        return optional(present, _objects([item for item in items if item is not None]))
    if not items:
        return ak.contents.EmptyArray()
    if all(issubclass(kind, str) for kind in kinds):
        return _text(items, {})
    if len(kinds) == 1 and isinstance(items[0], np.number | np.datetime64):
        return _scalars(np.array(items))
    _check_nesting(items)
    try:
        return ak.from_iter(items, highlevel=False)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        names = printable(", ".join(sorted(kind.__name__ for kind in kinds)))
        raise TypeError(
            f"an object array of {names} cannot be stored: its items must be made of arrays, "
            "numbers of up to 64 bits, strings, lists, dicts and None."
        ) from error


def _check_nesting(items: list[Any]) -> None:
    for _ in range(_DEEPEST):
        nested = {id(i): i for i in items if isinstance(i, list | tuple | dict)}.values()
        if not nested:
            return
        if len({len(i) for i in nested if isinstance(i, tuple)}) > _MOST_TUPLES:
            raise TypeError("tuples of many lengths cannot be stored. Use lists or ndarrays.")
        items = [*chain.from_iterable(i.values() if isinstance(i, dict) else i for i in nested)]
    raise ValueError(f"an item contains itself, or is nested more than {_DEEPEST} deep")


def cells_layout(
    cells: Sequence[Any],
    kinds: set[type],
    dtype: dtypes.DType | None = None,
    *,
    any_shape: bool = False,
) -> Content:
    """One row for each array or None. `kinds` are the cells' Python types."""
    if not kinds <= {np.ndarray, _NONE}:
        cells = [_as_ndarray(cell, dtype, at) for at, cell in enumerate(cells)]
    present = None
    if _NONE in kinds:
        present = np.fromiter((cell is not None for cell in cells), bool, len(cells))
        cells = [cell for cell in cells if cell is not None]

    if cells:
        flat = _joined(cells, dtype)
        data = _layout(flat, _joined_masks(cells, kinds, flat.dtype))
    else:
        data = ak.contents.EmptyArray() if dtype is None else layout_of(np.empty(0, dtype))

    ndims = list(map(attrgetter("ndim"), cells))
    if not any_shape and ndims.count(1) == len(cells):
        content = lists(lengths(cells), data)
    else:
        ranks = np.array(ndims, np.int64)
        dimensions = np.fromiter(chain.from_iterable(map(attrgetter("shape"), cells)), np.int64)
        inner = None if any_shape else inner_shape(ranks, dimensions)
        if inner is None:
            content = shaped(data, ranks, _sizes(cells), dimensions)
        else:
            content = stacked(data, lengths(cells), inner)
    return content if present is None else optional(present, content)


def _as_ndarray(cell: Any, dtype: dtypes.DType | None, at: int) -> Array | None:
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
    # NumPy has turned numbers into text if the list has both, and may have rounded integers.
    if array.dtype.kind in "SUfc" and array.size:
        exact = np.array(cell, object)
        if not ((exact == array.astype(object)) | (exact != exact)).all():
            return exact
    return array


def _lenient(dtype: dtypes.DType) -> dtypes.DType:
    """A dtype that takes Python values without cutting them, so that a cast can check them."""
    if dtype.subdtype:
        return np.dtype((_lenient(dtype.base), dtype.shape))
    if dtype.names is not None:
        return np.dtype(
            {"names": dtype.names, "formats": [_lenient(dtype[n]) for n in dtype.names]}
        )
    return np.dtype(object) if dtype.kind in "biuSU" else dtype


def _sizes(cells: Sequence[Array]) -> Integers:
    return np.fromiter(map(attrgetter("size"), cells), np.int64, len(cells))


def _concatenated(cells: Sequence[Array], dtype: dtypes.DType) -> Array:
    """The items of arrays of one dtype, each array in C order."""
    if dtype.kind in "biufc":
        # Much faster than np.concatenate on small arrays, but only for contiguous ones.
        with suppress(TypeError, ValueError, BufferError):
            return np.frombuffer(bytearray().join(cells), dtype)  # type: ignore[arg-type]
    flat: Array = np.concatenate(list(map(np.asarray, cells)), axis=None, dtype=dtype)
    return flat


def _joined(cells: Sequence[Array], wanted: dtypes.DType | None) -> Array:
    found = list(map(attrgetter("dtype"), cells))
    if found.count(found[0]) == len(found):
        pieces, numbers = [_concatenated(cells, found[0])], {found[0]: 0}
    else:
        numbers = {dtype: number for number, dtype in enumerate(dict.fromkeys(found))}
        members: list[list[Array]] = [[] for _ in numbers]
        for cell in cells:
            members[numbers[cell.dtype]].append(cell)
        pieces = list(map(_concatenated, members, numbers))

    # An empty array has no say: `np.array([])` is float64 by accident.
    voters = [piece.dtype for piece in pieces if piece.size] or list(numbers)
    if wanted is None or (wanted.kind in "SU" and not wanted.itemsize):
        dtype = common_dtype(voters)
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


def _joined_masks(cells: Sequence[Array], kinds: set[type], dtype: dtypes.DType) -> Array | None:
    if not any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return None
    masks = [np.ma.getmaskarray(cell) for cell in cells]
    return _concatenated(masks, np.ma.make_mask_descr(dtype))
