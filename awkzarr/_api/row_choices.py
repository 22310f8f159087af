"""Turns other libraries' choices of rows into the plain ones that the core takes.

The core knows numbers, slices, NumPy and Awkward arrays, and views. A user may also give a Dataset,
a Series, a DataArray or a tensor: as `rows=`, as an index, or as the result of a `where` function.
"""

from typing import Any

import numpy as np

from awkzarr._adapters import labels
from awkzarr._adapters.numpy_in import as_ndarray, is_tensor
from awkzarr._core.layout import assembly
from awkzarr._core.layout.columns import fields_of
from awkzarr._core.layout.forms import from_form
from awkzarr._core.layout.node import Kind
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.selecting import flat, rows_in
from awkzarr._core.read.view import View


def plain_rows(rows: Any, view: View) -> Any:
    """Return a `rows=` argument as the core takes it. A Dataset of rows becomes its View."""
    if rows is None:
        return None
    selection = _selection(rows, view.name)
    return plain_values(rows, view) if selection is None else selection


def plain_index(item: Any, view: View) -> Any:
    """Return the row index of `ds[...]` for Awkward. A Dataset of rows becomes row numbers."""
    selection = _selection(item, view.name)
    return plain_values(item, view) if selection is None else rows_in(view, selection).indices


def plain_values(values: Any, view: View) -> Any:
    """Return a tensor, a Series or a DataArray as a NumPy array, and anything else unchanged.

    Booleans that have an index are put in the order of the view's rows.
    """
    if not labels.has_index(values):
        return as_ndarray(values) if is_tensor(values) else values
    if (array := _without_index(values)) is None or array.dtype.kind not in "biuO":
        return values
    if array.dtype.kind != "b":
        return array
    return _without_index(by_index(values, view, view.all))


def by_index(data: Any, view: View, rows: Ranges, *, of_selection: bool = False) -> Any:
    """Return pandas' or xarray's data in the order of some rows of a view, by the data's index.

    Each value of a dict is paired by itself. Other data comes back unchanged. `of_selection` says
    that the user gave the rows as a Dataset, such as the result of `select`.
    """
    if isinstance(data, dict):
        return {
            name: by_index(value, view, rows, of_selection=of_selection)
            for name, value in data.items()
        }
    if not labels.has_labels(data):
        return data
    dataset = view.in_dataset
    target = labels.Target(
        name=view.name,
        rows=rows,
        is_selection=of_selection,
        length=dataset.length,
        columns=fields_of(dataset.top),
        attrs=dataset.source.attrs(),
        read=lambda names: assembly.build(dataset.keeping([(one,) for one in names]).tree(rows)),
    )
    return labels.by_index(data, target)


def _selection(rows: Any, where: str) -> View | None:
    """Return the view of a Dataset that stands for its rows, and None for anything else.

    A whole column of booleans or numbers, such as `ds["is_bad"]`, stands for its values instead.
    """
    if not hasattr(type(rows), "row_numbers"):
        return None
    view: View = rows._view
    has_values = from_form(view.form).unwrapped.kind in (Kind.BOOLEAN, Kind.NUMBER)
    if has_values and view.is_selection and view.prefix:
        raise TypeError(
            f"{where}: one column of a selection could stand for its rows or for its values. "
            "Pass its .row_numbers for the rows, or its .read() for the values."
        )
    return None if has_values and not view.is_selection else view


def _without_index(series: Any) -> Any:
    """Return the values of a Series or a DataArray, or None if they are no flat array.

    Among booleans, a missing value counts as False.
    """
    if series.ndim != 1:
        return None
    if series.dtype.kind == "b" and not isinstance(series.dtype, np.dtype):
        return series.to_numpy(bool, na_value=False)
    if series.dtype.kind != "O":
        return flat(series)
    items = np.array(series, object)
    items[np.asarray(series.isnull())] = None
    return flat(items.tolist())
