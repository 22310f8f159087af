"""Pairs data that has an index, such as a Series, with the rows that the index names.

An index holds labels, which columns of the dataset have too, or else row numbers, as `to_pandas`
gives them. The default index 0, 1, 2, ... pairs by position, unless that is ambiguous.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters import arrow_types, cf_ragged, pandas_out
from awkzarr._adapters.input_kinds import is_among
from awkzarr._core.errors import column_name, listed, printable
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly
from awkzarr._core.layout.columns import fields_of
from awkzarr._core.layout.node import Path
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.read.view import View


class _Unpaired(Exception):
    """Says why an index does not tell which value goes to which row."""


def has_index(data: object) -> bool:
    return is_among(type(data), {"pandas": ("Series", "DataFrame"), "xarray": ("DataArray",)})


def by_index(data: Any, view: View, rows: Ranges, *, of_selection: bool = False) -> Any:
    """A Series, frame or DataArray in the order of some rows of a view, or `ValueError`.

    The result has the default index. In a dict, each value is paired. Other data comes back as it
    is, and so does data with another number of rows, which is for the caller to refuse.
    `of_selection` says that the rows were given as a selection, whose frame numbers them anew.
    """
    if isinstance(data, dict):
        return {
            name: by_index(value, view, rows, of_selection=of_selection)
            for name, value in data.items()
        }
    if is_among(type(data), {"xarray": ("Dataset",)}):
        return _variables_by_index(data, view, rows)
    if not has_index(data) or not data.ndim or len(data) != rows.count:
        return data
    is_pandas = not is_among(type(data), {"xarray": ("DataArray",)})
    dataset = view.in_dataset
    index = data.index if is_pandas else _coordinates(data, dataset)
    if index is None:
        return data
    try:
        order = _order(index, dataset, rows, of_selection) if rows.count else None
    except _Unpaired as why:
        way_out = ".to_numpy()"
        if is_pandas and data.ndim > 1:
            is_default = np.array_equal(index, np.arange(len(index)))
            way_out = "columns as a dict of arrays" if is_default else ".reset_index(drop=True)"
        raise ValueError(
            f"{view.name}: this {type(data).__name__} cannot be paired with the rows by its "
            f"{'index' if is_pandas else 'coordinates'}: {why}. If its values are in the order of "
            f"the rows, pass its {way_out}."
        ) from None
    if is_pandas:
        return (data if order is None else data.take(order)).reset_index(drop=True)
    along = data.dims[0]
    data = data if order is None else data.isel({along: order})
    return data.drop_vars([name for name, one in data.coords.items() if along in one.dims])


def _variables_by_index(data: Any, view: View, rows: Ranges) -> Any:
    """An xarray Dataset, in the order of the rows. It keeps its coordinates, which are columns."""
    dataset = view.in_dataset
    columns = fields_of(dataset.top)
    links, along = cf_ragged.find_links(data, data.sizes), None
    with suppress(cf_ragged.NoRowsError):
        along = cf_ragged.row_dimension(data, links)
    index = data.indexes.get(along)
    if index is None or len(index) != rows.count or not set(index.names) <= columns.keys():
        return data
    try:
        order = _order(index, dataset, rows)
        if order is not None and links:
            raise _Unpaired("its rows have samples, and are in another order")
    except _Unpaired as why:
        raise ValueError(
            f"{view.name}: this xarray Dataset cannot be paired with the rows by its coordinates: "
            f"{why}. If its values are in the order of the rows, pass its "
            f".drop_indexes({printable(repr(along))})."
        ) from None
    return data if order is None else data.isel({along: order})


def _coordinates(array: Any, dataset: View) -> Any:
    """The pandas index that labels a DataArray's first dimension; None if it has no labels."""
    along, columns = array.dims[0], fields_of(dataset.top)
    index = array.indexes.get(along)
    if index is not None and all(name in columns for name in index.names):
        return index
    names = [name for name, one in array.coords.items() if one.dims == (along,) and name in columns]
    if not names:
        return index
    levels = [array.coords[name].values for name in names]
    return sys.modules["pandas"].MultiIndex.from_arrays(levels, names=names)


def _order(index: Any, dataset: View, rows: Ranges, of_selection: bool = False) -> Ints | None:
    """For each row, the place of its value; None if the values are in the order of the rows."""
    columns = fields_of(dataset.top)
    names = [None if name is None else str(name) for name in index.names]
    if all(name in columns for name in names):
        return _by_labels(index, _labels(dataset, rows, [str(name) for name in names]))
    is_integer = index.nlevels == 1 and index.dtype.kind in "iu" and not index.hasnans
    is_default = is_integer and np.array_equal(index, np.arange(len(index)))
    own = dataset.source.attrs().get(arrow_types.INDEX)
    own = own if isinstance(own, list) and all(str(name) in columns for name in own) else []
    # Beside a list of rows, the default index only says that the values follow that list.
    is_listed = is_default and rows.span != (0, dataset.length)
    if (
        not is_listed
        and len(own) == len(names)
        and all(a in (None, b) for a, b in zip(names, own, strict=True))
    ):
        labels = _labels(dataset, rows, own)
        if not is_integer:
            return _by_labels(index, labels)
        return _by_integers(index, labels, rows, is_default=is_default)
    if is_default or (names == [None] and is_integer):
        return _by_numbers(index, rows, is_positional=is_default or of_selection)
    if lacking := [name for name in names if name is not None and name not in columns]:
        raise _Unpaired(f"the dataset has no column {listed(lacking, 4)}")
    raise _Unpaired("the index has no name. Give it the name of the column that has those labels")


def _by_numbers(index: Any, rows: Ranges, *, is_positional: bool) -> Ints | None:
    """For an index of row numbers, or if `is_positional`, perhaps of places among the rows."""
    places = np.arange(rows.count)
    if not (is_positional and np.array_equal(np.sort(index), places)):
        return _by_labels(index, sys.modules["pandas"].Index(rows.indices), "row number")
    if rows.cover().span == (0, rows.count) and not rows.ordered:
        raise _Unpaired(
            "its integers could be row numbers or places among the chosen rows, which are in "
            "another order. For row numbers, choose the rows in ascending order"
        )
    return None if index.is_monotonic_increasing else np.argsort(np.asarray(index))


def _by_integers(index: Any, labels: Any, rows: Ranges, *, is_default: bool) -> Ints | None:
    """For an unnamed index of integers, and a dataset that has an index: either may be meant."""
    try:
        order = _by_labels(index, labels)
    except _Unpaired:
        if is_default:
            return None
        raise
    # A frame that was stored with an unnamed index has the very labels that the dataset keeps.
    is_stored = labels.name in column_attrs.UNNAMED_INDEX_COLUMNS
    if is_default:
        other = None
    elif is_stored or not np.array_equal(np.sort(index), np.sort(rows.indices)):
        return order
    else:
        other = _by_labels(index, sys.modules["pandas"].Index(rows.indices))
    if not np.array_equal(np.asarray(order), np.asarray(other)):
        raise _Unpaired(
            f"its integers could be labels of {listed([str(labels.name)], 1)} or "
            f"{'positions' if is_default else 'row numbers'}. For labels, name the index with "
            "rename_axis"
        )
    return order


def _labels(dataset: View, rows: Ranges, names: Sequence[str]) -> Any:
    """Some columns of some rows, as a pandas index."""
    layout = assembly.build(dataset.keeping([(name,) for name in names]).tree(rows))
    pandas, frame = sys.modules["pandas"], pandas_out.to_frame(ak.Array(layout), "values")
    if len(names) == 1:
        return pandas.Index(frame[names[0]])
    return pandas.MultiIndex.from_frame(frame[list(names)])


def _codes(given: Any, wanted: Any) -> Ints:
    """One level of both indexes, end to end, as numbers: equal for equal labels, -1 for none."""
    pandas = sys.modules["pandas"]
    if given.dtype != wanted.dtype:
        kinds = {given.dtype.kind, wanted.dtype.kind}
        # pandas would join an int64 with a float or a uint64 as floats, which round.
        if kinds not in ({"i"}, {"u"}):
            given, wanted = given.astype(object), wanted.astype(object)
    sides = [pandas.Series(one, dtype=one.dtype) for one in (given, wanted)]
    both = pandas.concat(sides, ignore_index=True)
    try:
        return np.asarray(pandas.factorize(both)[0], np.int64)
    except TypeError:
        raise _Unpaired("lists and records are no labels") from None


def _by_labels(given: Any, wanted: Any, what: str = "label") -> Ints | None:
    """As `_order`, for the labels that the values have and those that the rows have."""
    count, keys = len(given), np.zeros(2 * len(given), np.int64)
    is_missing = np.zeros(2 * count, bool)
    for level in range(given.nlevels):
        codes = _codes(given.get_level_values(level), wanted.get_level_values(level))
        is_missing |= codes < 0
        keys = sys.modules["pandas"].factorize(keys * (2 * count + 1) + codes + 1)[0]
    if np.array_equal(keys[:count], keys[count:]):
        return None

    def first(labels: Any, marked: Any) -> str:
        return printable(f"{labels[marked][:1].tolist()[0]!r:.80}")

    if is_missing.any():
        raise _Unpaired("some labels are missing, and the others are not in the order of the rows")
    places = np.full(2 * count, -1)
    places[keys[:count]] = np.arange(count)
    order: Ints = places[keys[count:]]
    if (order < 0).any():
        raise _Unpaired(f"it has no value for the {what} {first(wanted, order < 0)}")
    if (repeats := np.bincount(order, minlength=count)[order] > 1).any():
        raise _Unpaired(f"the {what} {first(wanted, repeats)} is repeated, in another order")
    return order


# JOINED: Pairs the columns of a dict with each other, where they have indexes.


_INDEXED = {"pandas": ("Series", "DataFrame")}
_DATA_ARRAY = {"xarray": ("DataArray",)}


def paired(columns: dict[Any, Any]) -> dict[Any, Any]:
    """The columns in the order of the first index among them, or `ValueError`.

    The columns of inner dicts are paired too, as they belong to the same rows.
    """
    flat = dict(_flattened(columns, ()))
    _check_dimensions(flat)
    indexes = {path: index for path, one in flat.items() if (index := _index(one)) is not None}
    if len(indexes) < 2:
        return columns
    (first, wanted), *others = indexes.items()
    reordered = {}
    for path, index in others:
        if index.equals(wanted):
            continue
        try:
            order = _pairing_order(index, wanted)
            if bare := next((one for one in flat if one not in indexes), None):
                raise ValueError(f"their orders differ, and {column_name(bare)} has no index")
        except ValueError as why:
            raise ValueError(
                f"{column_name(first)} and {column_name(path)} cannot be paired by their indexes: "
                f"{why}. Align them, as pandas.DataFrame does, or to pair them by position, pass "
                "their .to_numpy()."
            ) from None
        column = flat[path]
        is_pandas = is_among(type(column), _INDEXED)
        reordered[path] = column.take(order) if is_pandas else column[order]
    return _replaced(columns, reordered, ()) if reordered else columns


def _flattened(columns: dict[Any, Any], path: Path) -> Iterator[tuple[Path, Any]]:
    for name, column in columns.items():
        if isinstance(column, dict):
            yield from _flattened(column, (*path, str(name)))
        else:
            yield (*path, str(name)), column


def _replaced(columns: dict[Any, Any], new: dict[Path, Any], path: Path) -> dict[Any, Any]:
    return {
        name: _replaced(column, new, (*path, str(name)))
        if isinstance(column, dict)
        else new.get((*path, str(name)), column)
        for name, column in columns.items()
    }


def _index(column: Any) -> Any:
    """The pandas index that labels a column's rows, if there is one."""
    if is_among(type(column), _INDEXED):
        return column.index
    if not (is_among(type(column), _DATA_ARRAY) and column.ndim):
        return None
    along = column.dims[0]
    if along in column.indexes:
        return column.indexes[along]
    # A coordinate need not have an index. The first along the rows then labels them.
    names = sorted((name for name, one in column.coords.items() if one.dims == (along,)), key=str)
    return column.coords[names[0]].to_index() if names else None


def _pairing_order(index: Any, wanted: Any) -> Any:
    """Where each wanted label is in an index."""
    if not (index.is_unique and wanted.is_unique):
        raise ValueError("the indexes differ, and a label is repeated")
    if len(index) == len(wanted) and index.nlevels == wanted.nlevels:
        if index.dtype != wanted.dtype and index.nlevels == 1:
            # pandas would compare an integer with a float as floats, which round.
            index, wanted = index.astype(object), wanted.astype(object)
        if ((order := index.get_indexer(wanted)) >= 0).all():
            return order
    raise ValueError("their labels differ")


def _check_dimensions(columns: dict[Path, Any]) -> None:
    """The first dimension of each DataArray is its rows, so none may be an inner one of another."""
    dims = {
        path: one.dims
        for path, one in columns.items()
        if is_among(type(one), _DATA_ARRAY) and one.ndim
    }
    rows = {own[0]: path for path, own in dims.items()}
    for path, own in dims.items():
        if other := next((rows[name] for name in own[1:] if name in rows), None):
            raise ValueError(
                f"the rows of {column_name(other)} run along an inner dimension of "
                f"{column_name(path)}. Give both the same first dimension, with transpose."
            )
