"""Turns the keys that users give, in lists, arrays, tuples or tables, into those of the core."""

import math
from collections.abc import Iterable, Sequence, Set
from itertools import chain
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters import inputs, key_columns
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
    """Rewrite the spellings of many keys that the adapters would misread.

    A MultiIndex with names becomes a table. In Python's lists, an inner list becomes a tuple, and
    NaN beside strings or times becomes None, since pandas' `tolist` gives keys in those forms.
    """
    if isinstance(keys, dict):
        return {name: _without_nan(x) if isinstance(x, list) else x for name, x in keys.items()}
    if not isinstance(keys, list | tuple):
        return key_columns.as_table(keys)
    kinds = set(map(type, keys))
    if kinds and kinds <= {list, tuple}:
        if len(set(map(len, keys))) > 1:
            raise ValueError("the keys differ in their number of values")
        if float not in set(map(type, chain.from_iterable(keys))):
            return list(map(tuple, keys))
        columns = [_without_nan(one) for one in zip(*keys, strict=True)]
        return list(zip(*columns, strict=True))
    return _without_nan(keys)


def _without_nan(values: Sequence[Any]) -> Sequence[Any]:
    """Replace NaN by None in a column that is not all numbers, which would else be a union."""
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
    if isinstance(keys, np.ndarray) and not keys.ndim:
        keys = keys.reshape(1)
    elif _is_one_key(keys, key):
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
    array = inputs.whole(key_columns.only_columns(plain_keys(keys), key_names(key, view)))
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


def _is_one_key(keys: object, key: Key) -> bool:
    """Whether a lookup got a single key: a scalar, or a tuple or a dict of a key's values."""
    if isinstance(keys, tuple) and len(key.paths) > 1:
        return all(map(inputs.is_scalar, keys))
    if isinstance(keys, dict) and keys:
        return all(map(inputs.is_scalar, keys.values()))
    has_items = isinstance(keys, Iterable) or hasattr(type(keys), "__len__")
    return isinstance(keys, str) or inputs.is_scalar(keys) or not has_items
