"""Finds the columns of a key in pandas' and xarray's data, where an index may hold them."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from awkzarr._adapters.contract import is_among
from awkzarr._adapters.labels import (
    PANDAS,
    coordinates_of,
    flattened,
    has_index,
    paired,
    replaced,
    without_labels,
)
from awkzarr._core.errors import quoted


def only_columns(data: Any, names: Sequence[str]) -> Any:
    """Return a DataFrame with its index and only the columns that some dotted names lie in."""
    if not (is_among(type(data), PANDAS) and data.ndim > 1):
        return data
    wanted = {*names, *(name.partition(".")[0] for name in names)}
    found = [name for name in data.columns if str(name) in wanted]
    present = set(map(str, [*found, *data.index.names]))
    has_all = all(name in present or name.partition(".")[0] in present for name in names)
    return data[found] if has_all else data


def as_table(data: Any) -> Any:
    """Return a MultiIndex whose levels all have names as a frame, and anything else unchanged."""
    has_levels = hasattr(type(data), "get_level_values") and data.nlevels > 1
    return data.to_frame(index=False) if has_levels and None not in data.names else data


def with_key_columns(
    data: Any, names: Sequence[str], unnamed: object, is_constant: Callable[[object], bool]
) -> Any:
    """Return data in which the labels of a Series or a DataArray are columns, if they are keys.

    `names` are those of the key's columns. An index without a name counts as `unnamed`. A Series
    or a DataArray, alone or in a dict, gives a dict whose columns are in one order, without labels.
    `is_constant` tells the dict's values that stand for all rows.
    """
    if has_index(data) and (data.ndim == 1 or not is_among(type(data), PANDAS)):
        if data.name is None:
            raise TypeError(
                f"this {type(data).__name__} has no name. Name its column, as in "
                "{'label': values}."
            )
        data = {str(data.name): data}
    if not isinstance(data, dict):
        return data
    flat = {path: one for path, one in flattened(data, ()) if not is_constant(one)}
    flat = dict(
        zip(flat, paired({".".join(p): one for p, one in flat.items()}).values(), strict=True)
    )
    labelled = {path: one for path, one in flat.items() if has_index(one) and one.ndim}
    found = replaced(data, flat | {p: without_labels(one) for p, one in labelled.items()}, ())
    own = {".".join(path): one for path, one in flat.items()}
    for one in labelled.values():
        index = one.index if is_among(type(one), PANDAS) else coordinates_of(one, names)
        for level, name in enumerate(() if index is None else index.names):
            name, keys = str(unnamed if name is None else name), index.get_level_values(level)
            if name in names and name not in own:
                own[name] = found[name] = keys
            elif name in names and not keys.equals(sys.modules["pandas"].Index(own[name])):
                raise ValueError(
                    f"the data has other keys in its column {quoted(name)} than in an index of "
                    "that name. Leave out the column, or pass the values without their index."
                )
    return found
