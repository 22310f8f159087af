"""Turns the keys that users give, in lists, arrays, tuples or tables, into those of the core."""

import math
from collections.abc import Iterable, Sequence, Set
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters import inputs, labels
from awkzarr._core.filter.given_keys import GivenColumn, GivenKeys, KeyRows
from awkzarr._core.filter.keys import Key, refusing
from awkzarr._core.layout import assembly
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.node import Kind, Tree
from awkzarr._core.read.view import View


def key_names(key: Key, view: View) -> list[str]:
    """Return the names that a table has for a key's columns."""
    return [".".join(path[len(view.prefix) :]) for path in key.paths]


def plain_keys(keys: Any) -> Any:
    """Return many keys in a spelling that the adapters read as it is meant.

    In Python's lists, a list stands for a tuple, and NaN for None, as pandas' `tolist` has them.
    """
    if isinstance(keys, dict):
        return {name: _without_nan(x) if isinstance(x, list) else x for name, x in keys.items()}
    if not isinstance(keys, list | tuple):
        return labels.as_table(keys)
    kinds = set(map(type, keys))
    if kinds and kinds <= {list, tuple}:
        if len(set(map(len, keys))) > 1:
            raise ValueError("the keys differ in their number of values")
        columns = [_without_nan(one) for one in zip(*keys, strict=True)]
        return list(zip(*columns, strict=True)) if columns else keys
    return _without_nan(keys)


def _without_nan(values: Sequence[Any]) -> Sequence[Any]:
    """Put None for NaN among values that are no numbers, where it would make a union."""
    kinds = set(map(type, values))
    if float not in kinds or kinds <= {int, float, type(None)}:
        return values
    return [None if type(one) is float and math.isnan(one) else one for one in values]


def key_rows(array: ak.Array) -> KeyRows | None:
    """Return an array as keys of several columns, or None if each of its rows is one value."""
    if array.layout.purelist_isregular and array.ndim == 2 and not array.fields:
        array = ak.zip([array[:, i] for i in range(array.type.content.size)], depth_limit=1)
    tree = _tree_of(array)
    return KeyRows(tree) if tree.node.kind in (Kind.RECORD, Kind.TUPLE) else None


def _tree_of(array: ak.Array) -> Tree:
    tree = split(ak.materialize(array).layout)
    return assembly.run(assembly.load(tree.node, tree))


def given_keys(keys: Any, key: Key, view: View) -> GivenKeys:
    """Convert the `keys` of a lookup."""
    is_tuple = isinstance(keys, tuple) and len(key.paths) > 1
    is_one = is_tuple and all(map(inputs.is_scalar, keys))
    if isinstance(keys, dict) and keys:
        is_one = all(map(inputs.is_scalar, keys.values()))
    if isinstance(keys, np.ndarray) and not keys.ndim:
        keys = keys.reshape(1)
    elif is_one or isinstance(keys, str) or not _has_many(keys):
        keys = [keys]
    elif isinstance(keys, Set):
        keys = list(keys)
    elif hasattr(type(keys), "row_numbers"):
        keys = keys.read(virtual=True)
        keys = (
            keys[list(dict.fromkeys(p[len(view.prefix)] for p in key.paths))]
            if keys.fields
            else keys
        )
    array = inputs.whole(labels.only_columns(plain_keys(keys), key_names(key, view)))
    if not isinstance(array, ak.Array):
        array = ak.Array(array.layout.array[array.layout.at : array.layout.at + 1])
    with refusing(view.name):
        if rows := key_rows(array):
            return GivenKeys(rows.columns_for(key, view.prefix))
        if len(key.paths) > 1 and len(array):
            raise TypeError(
                f"{view.name}: keys of {key} must be tuples, or a table with those columns"
            )
        return GivenKeys([GivenColumn(_tree_of(array))] * len(key.paths))


def _has_many(keys: object) -> bool:
    if inputs.is_scalar(keys):
        return False
    return isinstance(keys, Iterable) or hasattr(type(keys), "__len__")
