"""Pairs data that has an index, such as a Series, with a dataset's rows or with other such data.

An index holds either labels, which columns of the dataset hold too, or row numbers, as `to_pandas`
gives them. The default index 0, 1, 2, ... pairs by position, unless that is ambiguous.

The functions here return an *order*: for each row, the position of its value in the data. An order
of None means that the values are in the order of the rows already.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import cf_ragged, pandas_frames
from awkzarr._adapters.contract import is_among
from awkzarr._core.errors import column_name, listed, printable
from awkzarr._core.format import column_attrs
from awkzarr._core.layout.node import Path
from awkzarr._core.ranges import Ints, Ranges

PANDAS = {"pandas": ("Series", "DataFrame")}
_DATA_ARRAY = {"xarray": ("DataArray",)}
_XARRAY_DATASET = {"xarray": ("Dataset",)}


class Target(NamedTuple):
    """The rows of a dataset that some data is to be paired with."""

    #: The dataset's name, for messages.
    name: str
    #: The numbers of the rows, in the order wanted.
    rows: Ranges
    #: Whether the rows were given as a selection, whose own `to_pandas` numbers them from 0.
    is_selection: bool
    #: The length, the top-level columns and the attrs of the dataset that `rows` counts in.
    length: int
    columns: Collection[str]
    attrs: Mapping[str, Any]
    #: Reads some of `columns` for `rows`, as records.
    read: Callable[[Sequence[str]], Content]


class _Unpaired(Exception):
    """Says why an index does not tell which value goes to which row."""


def has_index(data: object) -> bool:
    """Whether data is a Series, a DataFrame or a DataArray."""
    return is_among(type(data), PANDAS | _DATA_ARRAY)


def has_labels(data: object) -> bool:
    """Whether `by_index` takes the data: it `has_index`, or is an xarray Dataset."""
    return has_index(data) or is_among(type(data), _XARRAY_DATASET)


def by_index(data: Any, target: Target) -> Any:
    """Return labelled data in the order of the target's rows, or raise `ValueError`.

    A Series, a DataFrame or a DataArray comes back without its labels. Data with another number of
    rows comes back unchanged, for the caller to refuse.
    """
    if is_among(type(data), _XARRAY_DATASET):
        return _variables_by_index(data, target)
    if not data.ndim or len(data) != target.rows.count:
        return data
    is_pandas = is_among(type(data), PANDAS)
    index = data.index if is_pandas else coordinates_of(data, target.columns)
    if index is None:
        return data
    try:
        order = _order(index, target) if target.rows.count else None
    except _Unpaired as why:
        way_out = ".to_numpy()"
        if is_pandas and data.ndim > 1:
            is_default = np.array_equal(index, np.arange(len(index)))
            way_out = "columns as a dict of arrays" if is_default else ".reset_index(drop=True)"
        raise ValueError(
            f"{target.name}: this {type(data).__name__} cannot be paired with the rows by its "
            f"{'index' if is_pandas else 'coordinates'}: {why}. If its values are in the order of "
            f"the rows, pass its {way_out}."
        ) from None
    return without_labels(data if order is None else _reordered(data, order))


def without_labels(data: Any) -> Any:
    """Return a Series, a frame or a DataArray without the labels of its rows."""
    if is_among(type(data), PANDAS):
        return data.reset_index(drop=True)
    return data.drop_vars([name for name, one in data.coords.items() if data.dims[0] in one.dims])


def _variables_by_index(data: Any, target: Target) -> Any:
    """Return an xarray Dataset in the order of the rows. Its coordinates stay, as columns."""
    links, along = cf_ragged.find_links(data, data.sizes), None
    with suppress(cf_ragged.NoRowsError):
        along = cf_ragged.row_dimension(data, links)
    index = data.indexes.get(along)
    if index is None or len(index) != target.rows.count:
        return data
    if not all(name in target.columns for name in index.names):
        return data
    try:
        order = _order(index, target)
        if order is not None and links:
            raise _Unpaired("its rows have samples, and are in another order")
    except _Unpaired as why:
        raise ValueError(
            f"{target.name}: this xarray Dataset cannot be paired with the rows by its "
            f"coordinates: {why}. If its values are in the order of the rows, pass its "
            f".drop_indexes({printable(repr(along))})."
        ) from None
    return data if order is None else data.isel({along: order})


def coordinates_of(array: Any, columns: Collection[str]) -> Any:
    """Return the pandas index that labels a DataArray's first dimension, or None.

    Coordinates that are named like columns of the dataset are preferred.
    """
    along = array.dims[0]
    index = array.indexes.get(along)
    if index is not None and all(name in columns for name in index.names):
        return index
    names = [name for name, one in array.coords.items() if one.dims == (along,) and name in columns]
    if not names:
        return index
    levels = [array.coords[name].values for name in names]
    return sys.modules["pandas"].MultiIndex.from_arrays(levels, names=names)


def _reordered(data: Any, order: Ints) -> Any:
    return data.take(order) if is_among(type(data), PANDAS) else data[order]


def _order(index: Any, target: Target) -> Ints | None:
    """Decide whether an index holds labels or row numbers, and return the order that it gives."""
    columns, rows = target.columns, target.rows
    names = [None if name is None else str(name) for name in index.names]
    if all(name in columns for name in names):
        return _by_labels(index, _labels(target, [str(name) for name in names]))
    is_integer = index.nlevels == 1 and index.dtype.kind in "iu" and not index.hasnans
    is_default = is_integer and np.array_equal(index, np.arange(len(index)))
    own = target.attrs.get(column_attrs.INDEX)
    own = own if isinstance(own, list) and all(str(name) in columns for name in own) else []
    # When only some rows were chosen, the default index says that the values follow those rows.
    is_listed = is_default and rows.span != (0, target.length)
    if (
        not is_listed
        and len(own) == len(names)
        and all(a in (None, b) for a, b in zip(names, own, strict=True))
    ):
        labels = _labels(target, own)
        if not is_integer:
            return _by_labels(index, labels)
        return _by_labels_or_numbers(index, labels, rows, is_default=is_default)
    if is_default or (names == [None] and is_integer):
        return _by_numbers(index, rows, is_positional=is_default or target.is_selection)
    if lacking := [name for name in names if name is not None and name not in columns]:
        raise _Unpaired(f"the dataset has no column {listed(lacking, 4)}")
    raise _Unpaired("the index has no name. Give it the name of the column that has those labels")


def _by_numbers(index: Any, rows: Ranges, *, is_positional: bool) -> Ints | None:
    """Return the order for an index of row numbers.

    If `is_positional`, a permutation of 0, 1, 2, ... counts among the chosen rows instead.
    """
    places = np.arange(rows.count)
    if not (is_positional and np.array_equal(np.sort(index), places)):
        return _by_labels(index, sys.modules["pandas"].Index(rows.indices), "row number")
    if rows.cover().span == (0, rows.count) and not rows.ordered:
        raise _Unpaired(
            "its integers could be row numbers or places among the chosen rows, which are in "
            "another order. For row numbers, choose the rows in ascending order"
        )
    return None if index.is_monotonic_increasing else np.argsort(np.asarray(index))


def _by_labels_or_numbers(
    index: Any, labels: Any, rows: Ranges, *, is_default: bool
) -> Ints | None:
    """Return the order for an unnamed index of integers, when the dataset has an index too.

    The integers may be labels or row numbers. If both readings fit, they must agree.
    """
    try:
        order = _by_labels(index, labels)
    except _Unpaired:
        if is_default:
            return None
        raise
    # If the dataset's own index had no name either, the integers are its labels.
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


def _labels(target: Target, names: Sequence[str]) -> Any:
    """Read some columns of the target's rows as a pandas index."""
    frame = pandas_frames.to_frame(ak.Array(target.read(names)), "values")
    if len(names) == 1:
        return sys.modules["pandas"].Index(frame[names[0]])
    return sys.modules["pandas"].MultiIndex.from_frame(frame[list(names)])


def _by_labels(
    given: Any, wanted: Any, what: str = "label", *, missing_is_label: bool = False
) -> Ints | None:
    """Return where each wanted label is among the given ones, or None if they are in that order.

    Both are pandas indexes of one length. Labels may be repeated or missing only if no value has to
    move. With `missing_is_label`, a missing label is matched like any other.
    """
    count = len(given)
    is_plain = isinstance(given.dtype, np.dtype) and given.dtype.kind in "iu"
    if is_plain and given.dtype == wanted.dtype and given.is_unique:
        # Distinct integers are the usual labels, and pandas finds them faster than it numbers them.
        order: Ints = given.get_indexer(wanted)
        if np.array_equal(order, np.arange(count)):
            return None
    else:
        keys, has_missing = _keys(given, wanted)
        if np.array_equal(keys[:count], keys[count:]):
            return None
        if has_missing and not missing_is_label:
            raise _Unpaired(
                "some labels are missing, and the others are not in the order of the rows"
            )
        places = np.full(2 * count + 1, -1)
        places[keys[:count]] = np.arange(count)
        order = places[keys[count:]]

    def first(labels: Any, marked: Any) -> str:
        return printable(f"{labels[marked][:1].tolist()[0]!r:.80}")

    if (order < 0).any():
        raise _Unpaired(f"it has no value for the {what} {first(wanted, order < 0)}")
    if (repeats := np.bincount(order, minlength=count)[order] > 1).any():
        raise _Unpaired(f"the {what} {first(wanted, repeats)} is repeated, in another order")
    return order


def _keys(given: Any, wanted: Any) -> tuple[Ints, bool]:
    """Number the labels of two indexes, end to end, and say whether any label is missing.

    Equal labels get equal numbers, from 0 to the number of labels. An index may have levels.
    """
    keys, has_missing = np.zeros(0, np.int64), False
    for level in range(given.nlevels):
        codes = _codes(given.get_level_values(level), wanted.get_level_values(level))
        has_missing |= bool((codes < 0).any())
        if level:
            # Each combination of labels gets a number, so that the keys stay small.
            codes = sys.modules["pandas"].factorize(keys * (len(keys) + 1) + codes + 1)[0]
        keys = codes + 1
    return keys, has_missing


def _codes(given: Any, wanted: Any) -> Ints:
    """Number the labels of two flat indexes, end to end. Equal labels get equal numbers.

    A missing label gets -1.
    """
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


def paired(columns: dict[Any, Any]) -> dict[Any, Any]:
    """Return a dict's columns in the order of the first index among them, or raise `ValueError`.

    The columns of inner dicts are paired too, as they belong to the same rows.
    """
    flat = dict(flattened(columns, ()))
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
            if len(index) != len(wanted) or index.nlevels != wanted.nlevels:
                raise _Unpaired("it has another number of labels or levels")
            if (order := _by_labels(index, wanted, missing_is_label=True)) is None:
                continue
            if bare := next((one for one in flat if one not in indexes), None):
                raise _Unpaired(f"its order is another, and {column_name(bare)} has no index")
        except _Unpaired as why:
            raise ValueError(
                f"{column_name(first)} and {column_name(path)} cannot be paired by their indexes, "
                f"whose labels differ ({column_name(path)}: {why}). Align them, as "
                "pandas.DataFrame does, or to pair them by position, pass their .to_numpy()."
            ) from None
        reordered[path] = _reordered(flat[path], order)
    return replaced(columns, reordered, ()) if reordered else columns


def flattened(columns: dict[Any, Any], path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the values of each column in nested dicts, which lie at `path`."""
    for name, column in columns.items():
        if isinstance(column, dict):
            yield from flattened(column, (*path, str(name)))
        else:
            yield (*path, str(name)), column


def replaced(columns: dict[Any, Any], new: dict[Path, Any], path: Path) -> dict[Any, Any]:
    """Copy nested dicts of columns, with the values from `new` at the paths that `new` has."""
    return {
        name: replaced(column, new, (*path, str(name)))
        if isinstance(column, dict)
        else new.get((*path, str(name)), column)
        for name, column in columns.items()
    }


def _index(column: Any) -> Any:
    """Return the pandas index that labels the rows of a column, or None."""
    if is_among(type(column), PANDAS):
        return column.index
    if not (is_among(type(column), _DATA_ARRAY) and column.ndim):
        return None
    along = column.dims[0]
    if along in column.indexes:
        return column.indexes[along]
    # Without an index, the labels are the coordinate along the rows whose name sorts first.
    names = sorted((name for name, one in column.coords.items() if one.dims == (along,)), key=str)
    return column.coords[names[0]].to_index() if names else None


def _check_dimensions(columns: dict[Path, Any]) -> None:
    """Refuse a DataArray whose first dimension, the rows, is a later dimension of another."""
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
