"""Python's rows in an update, where a dict may leave out keys that other dicts have.

A key that is left out keeps its old value, and None replaces that value. A layout cannot tell the
two apart, so such dicts gain a mark for the key before they are converted:
`[{"x": 1}, {}]` becomes `[{"x": 1, HAS_KEY + "x": True}, {"x": None, HAS_KEY + "x": False}]`.
"""

import copy
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from awkzarr._core.layout.builders import objects
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.row_updates import HAS_KEY


def with_marks(data: Any, path: Path, unsized: set[Path]) -> object:
    """Return the data for the column at `path`, with marks wherever it holds Python's own values.

    `unsized` gains the columns that hold Python's numbers, which state no width.
    """
    if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
        # An iterator may fill the same objects for its next row.
        data = list(map(copy.deepcopy, data))
    if isinstance(data, list | tuple | range):
        return _marked(list(data), path, unsized)
    if hasattr(type(data), "isetitem"):
        frame, data = data, data.copy(deep=False)
        for i, (name, column) in enumerate(frame.items()):
            if (marked := with_marks(column, (*path, str(name)), unsized)) is not column:
                data.isetitem(i, marked)
    elif getattr(data, "dtype", None) == np.dtype(object) and np.ndim(data) == 1:
        items = list(data)
        if (marked := _marked(items, path, unsized)) is not items:
            cells = objects(marked, len(marked))
            return cells if isinstance(data, np.ndarray) else type(data)(cells)
    return data


def _marked(items: list[Any], path: Path, unsized: set[Path]) -> list[Any]:
    """Return a column's values with their marks, or the very same list if they need none."""
    kinds = set(map(type, items))
    if any(issubclass(kind, int | float | complex | Decimal) for kind in kinds):
        unsized.add(path)
    for base, mark in ((dict, _marked_dicts), (list | tuple, _marked_lists)):
        if any(issubclass(kind, base) for kind in kinds):
            some = [item for item in items if isinstance(item, base)]
            if (marked := mark(some, path, unsized)) is not some:
                new = iter(marked)
                items = [next(new) if isinstance(item, base) else item for item in items]
    return items


def _marked_lists(lists: list[Any], path: Path, unsized: set[Path]) -> list[Any]:
    for one in lists:
        # A tuple's slots are columns of their own. They are replaced whole, and so get no marks.
        for i, slot in enumerate(one) if isinstance(one, tuple) else ():
            name = one._fields[i] if hasattr(one, "_fields") else str(i)
            _marked([slot], (*path, name), unsized)
    items = [*chain.from_iterable(one for one in lists if isinstance(one, list))]
    if (marked := _marked(items, path, unsized)) is items:
        return lists
    new = iter(marked)
    return [[next(new) for _ in one] if isinstance(one, list) else one for one in lists]


def _marked_dicts(dicts: list[Any], path: Path, unsized: set[Path]) -> list[Any]:
    found = dicts
    for key in dict.fromkeys(chain.from_iterable(dicts)):
        values, has_key = [one.get(key) for one in dicts], [key in one for one in dicts]
        marked = _marked(values, (*path, key), unsized)
        if marked is not values or not all(has_key):
            found = list(map(dict, dicts)) if found is dicts else found
            for one, value, has in zip(found, marked, has_key, strict=True):
                one.update({key: value, f"{HAS_KEY}{key}": has})
    return found
