"""Turns what users pass as `rows=` into row numbers: integers, slices, masks or selections."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import awkward as ak
import numpy as np
from numpy.typing import ArrayLike

from awkzarr._core.log.commits import history
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Source
from awkzarr._core.read.view import View

#: An integer, a slice, integers, one boolean per row, or a selection of the same dataset.
RowSelection: TypeAlias = "SupportsIndex | slice | Sequence[int] | ArrayLike | ak.Array | None"

#: Converts another library's choice among a view's rows, such as a Series, to a NumPy array.
Plain = Callable[[Any, View], Any]


def already_plain(values: Any, view: View) -> Any:
    """Return `values` as they are: the `Plain` for callers that have converted them already."""
    return values


def is_integer(value: Any) -> bool:
    """Whether a value is a single integer of any library. A boolean is none."""
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "iu"
    if not hasattr(type(value), "__index__") or isinstance(value, bool | np.bool_):
        return False
    # A tensor has `__index__` whatever its shape and dtype.
    return not hasattr(value, "ndim") or (value.ndim == 0 and type(value.item()) is int)


def flat(values: Any) -> Array | None:
    """Return values as a 1-D NumPy array, or None if they are not one. In a mask, None is False."""
    if type(values) is np.ndarray:
        return values if values.ndim == 1 else None
    try:
        if isinstance(values, list | tuple) and None in values:
            values = ak.Array(list(values))
        if isinstance(values, ak.Array | ak.contents.Content):
            if ak.Array(values).ndim != 1:
                return None
            values = ak.to_numpy(ak.fill_none(values, False) if _all_none(values) else values)
        if np.ma.is_masked(values):
            values = values.filled(False) if values.dtype.kind == "b" else None
        array = np.asarray(values)
    except (TypeError, ValueError):
        return None
    return array if array.ndim == 1 else None


def _all_none(values: Any) -> bool:
    return str(ak.Array(values).type.content) == "?unknown"


def positions(indices: Array, length: int, where: str) -> Ranges:
    """Return the rows that some integers name, where -1 is the last, or raise `IndexError`."""
    if len(indices) == 1 and 0 <= (row := int(indices[0])) < length:
        return Ranges.between(row, row + 1)
    if len(indices):
        low, high = int(indices.min()), int(indices.max())
        if low < -length or high >= length:
            row = low if low < -length else high
            raise IndexError(f"{where}: row {row} is out of range for {length:,} rows")
        # The copy keeps a virtual array safe from later changes to the caller's index.
        indices = indices.astype(np.int64)
        if low < 0:
            indices[indices < 0] += length
    return Ranges.at(indices)


def chosen(view: View, rows: Any) -> Ranges:
    """Return the rows of a view that `rows` names, in that order. A selection comes as its View."""
    if isinstance(rows, View):
        return rows_in(view, rows)
    return select(rows, view.length, view.name)


def select(rows: Any, length: int, where: str) -> Ranges:
    """Return the rows that integers, a slice or a mask name. Errors call the dataset `where`."""
    if rows is None:
        return Ranges.between(0, length)
    if isinstance(rows, slice):
        start, stop, step = rows.indices(length)
        if step == 1:
            return Ranges.between(start, stop)
        return Ranges.at(np.arange(start, stop, max(min(step, length + 1), -length - 1)))
    if isinstance(rows, range):
        # Check the ends first, as the range may be far too long to spell out.
        positions(np.array([*rows[:1], *rows[-1:]], object), length, where)
        rows = np.arange(rows[0], rows[-1] + rows.step, rows.step) if rows[1:] else list(rows)
    if is_integer(rows):
        return positions(np.array([operator.index(rows)], object), length, where)
    array = flat(rows)
    if array is not None and array.dtype.kind == "b":
        if len(array) != length:
            raise IndexError(f"{where}: the mask has {len(array):,} items for {length:,} rows")
        return Ranges.at(np.flatnonzero(array))
    if array is None or not (
        array.dtype.kind in "iu"
        or not len(array)
        or (array.dtype.kind == "O" and all(map(is_integer, array)))
    ):
        raise TypeError(
            "rows must be an integer, a slice, a flat array of integers or one boolean per row, "
            f"not this {type(rows).__name__}"
        )
    return positions(array, length, where)


def row_numbers(view: View) -> Ranges:
    """Return the numbers that a view's rows have in the whole dataset."""
    view = view.in_dataset
    return view.all if view.rows is None else _places(view.rows, view.source.rows)


def rows_in(view: View, selection: View) -> Ranges:
    """Return the numbers that a selection's rows have in `view`, in the selection's order."""
    ours, theirs = view.in_dataset.source, selection.in_dataset.source
    if not _number_rows_alike(ours, theirs):
        raise ValueError(
            f"{view.name}: the selection is of another dataset, or of a version whose rows have "
            "other numbers. Select the rows again, from this Dataset."
        )
    wanted, present = row_numbers(selection), row_numbers(view)
    if lacking := wanted.count - wanted.among(present.cover()).count:
        raise IndexError(
            f"{view.name}: {lacking:,} of the selection's rows are not in this Dataset. "
            "Select the rows from this Dataset."
        )
    return _places(wanted, present)


def _places(wanted: Ranges, among: Ranges) -> Ranges:
    """Return where each of the `wanted` positions first occurs in `among`, which has them all."""
    cover = among.cover()
    if among.ordered:
        return wanted.within(cover)
    if cover.count < among.count:
        places = Ranges.at(np.unique(among.indices, return_index=True)[1])
    else:
        order = np.argsort(among.runs[0])
        places = Ranges.of(among.before[:-1][order], among.before[1:][order])
    return places.pick(wanted.within(cover))


def _number_rows_alike(one: Source, other: Source) -> bool:
    """Whether two sources are versions of one dataset in which no row has changed its number."""
    if one.token == other.token:
        return True
    if not (isinstance(one, Snapshot) and isinstance(other, Snapshot)):
        return False
    early, late = sorted((one, other), key=lambda snapshot: snapshot.state.head)
    commits = list(history(late.store, late.state, after=early.state.head))
    if not commits or commits[-1].parent != early.token or any(c.contents for c in commits):
        return False
    appended = sum(part.rows for commit in commits for part in commit.append)
    return late.length == early.length + appended
