"""The items of many ndarrays, end to end in one flat array of one dtype."""

from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter

import numpy as np

from awkzarr._adapters.objects import Unstorable, integer_dtype
from awkzarr._core.errors import printable
from awkzarr._core.layout.base import DType
from awkzarr._core.layout.casting import cast, common_dtype
from awkzarr._core.ranges import Array, Ints


def sizes(cells: Sequence[Array]) -> Ints:
    """How many items each array has."""
    return np.fromiter(map(attrgetter("size"), cells), np.int64, len(cells))


def _concatenated(cells: Sequence[Array], dtype: DType) -> Array:
    """The items of arrays of one dtype, each array in C order."""
    if dtype.kind in "biufc":
        # Much faster than np.concatenate on small arrays, but only for contiguous ones.
        with suppress(TypeError, ValueError, BufferError):
            return np.frombuffer(bytearray().join(cells), dtype)  # type: ignore[arg-type]
    flat: Array = np.concatenate(list(map(np.asarray, cells)), axis=None, dtype=dtype)
    return flat


def _integer_dtype(pieces: Sequence[Array]) -> DType:
    """For uint64 beside signed integers, of which NumPy makes floats."""
    ends = [int(end) for piece in pieces for end in (piece.min(), piece.max())] or [0]
    try:
        return integer_dtype(min(ends), max(ends))
    except Unstorable as why:
        raise ValueError(f"the integers do not fit one dtype: a column {why}.") from None


def flat_items(cells: Sequence[Array], wanted: DType | None) -> Array:
    """The items of one or more arrays, as `wanted` or else as the dtype that they promote to."""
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
    source = np.repeat([numbers[each] for each in found], sizes(cells))
    flat = np.empty(len(source), dtype)
    for number, piece in enumerate(pieces):
        flat[source == number] = piece
    return flat


def flat_mask(cells: Sequence[Array], kinds: set[type], dtype: DType) -> Array | None:
    """The mask that goes with `flat_items`, if any of the cells' Python types is masked."""
    if not any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return None
    masks = [np.ma.getmaskarray(cell) for cell in cells]
    return _concatenated(masks, np.ma.make_mask_descr(dtype))
