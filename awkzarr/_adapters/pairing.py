"""Pairs the columns of a dict with each other, where they have indexes."""

from collections.abc import Iterator
from typing import Any

from awkzarr._adapters import foreign
from awkzarr._core.errors import column_name
from awkzarr._core.layout.base import Path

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
            order = _order(index, wanted)
            if bare := next((one for one in flat if one not in indexes), None):
                raise ValueError(f"their orders differ, and {column_name(bare)} has no index")
        except ValueError as why:
            raise ValueError(
                f"{column_name(first)} and {column_name(path)} cannot be paired by their indexes: "
                f"{why}. Align them, as pandas.DataFrame does, or to pair them by position, pass "
                "their .to_numpy()."
            ) from None
        column = flat[path]
        is_pandas = foreign.is_among(type(column), _INDEXED)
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
    if foreign.is_among(type(column), _INDEXED):
        return column.index
    if not (foreign.is_among(type(column), _DATA_ARRAY) and column.ndim):
        return None
    along = column.dims[0]
    if along in column.indexes:
        return column.indexes[along]
    # A coordinate need not have an index. The first along the rows then labels them.
    names = sorted((name for name, one in column.coords.items() if one.dims == (along,)), key=str)
    return column.coords[names[0]].to_index() if names else None


def _order(index: Any, wanted: Any) -> Any:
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
        if foreign.is_among(type(one), _DATA_ARRAY) and one.ndim
    }
    rows = {own[0]: path for path, own in dims.items()}
    for path, own in dims.items():
        if other := next((rows[name] for name in own[1:] if name in rows), None):
            raise ValueError(
                f"the rows of {column_name(other)} run along an inner dimension of "
                f"{column_name(path)}. Give both the same first dimension, with transpose."
            )
