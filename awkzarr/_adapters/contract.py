"""What an adapter provides for a line of the table in `inputs.py`, and what it is given."""

import copy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import awkward as ak
from awkward.contents import Content

from awkzarr._core.format.column_attrs import UnnamedIndex
from awkzarr._core.layout.node import Path

#: One or more arrays that together hold all the rows, in order. An `ak.Record` comes alone.
Arrays = Iterable[ak.Array | ak.Record]
#: Class names by module, such as `{"pandas": ("Series", "Index")}`. Naming a class in this way
#: does not import its library.
Classes = Mapping[str, Sequence[str]]
#: Converts Python values to a layout. The path names their column in error messages.
FromRows = Callable[[Iterable[Any], Path], Content]


def is_among(cls: type, classes: Classes) -> bool:
    """Whether `cls` derives from one of `classes`. A library that is not imported matches none."""
    return any(
        issubclass(cls, getattr(sys.modules.get(module), name, ()))
        for module, names in classes.items()
        for name in names
    )


class Context(NamedTuple):
    """What an adapter is given beside the data."""

    #: The converter for any Python objects in the data, such as pandas' object columns.
    from_rows: FromRows
    #: About how much to read at a time, if the data is not in memory.
    batch_bytes: int
    unnamed_index: UnnamedIndex


def _only(values: list[Any]) -> Any:
    [value] = values
    return value


class Nested(NamedTuple):
    """How to convert a library's columns or scalars that lie inside Python's rows.

    An example is the Series in `[{"hits": series}]`. Taken apart into Python objects, such a value
    would lose its dtype, categories or nanoseconds. So it goes to its library's adapter, after
    being joined to its neighbours, as calling an adapter for each row would be slow.
    """

    classes: Classes
    #: Whether an instance is one value. Otherwise it is a column, and becomes a list.
    is_scalar: bool = False
    #: Gives equal keys for values that `joined` can join unchanged. By default no keys are equal.
    type_key: Callable[[Any], object] = lambda _: object()
    #: Makes one column of the library from values with equal keys. Scalars need this function.
    joined: Callable[[list[Any]], Any] = _only
    #: Copies a column, since an iterator may refill the same memory for its next row.
    copied: Callable[[Any], Any] = copy.deepcopy


class NestedArrays(NamedTuple):
    """How to convert a library's ndarrays with attributes, where they lie inside Python's rows."""

    classes: Classes
    #: Gives the plain ndarray inside one of the arrays.
    values: Callable[[Any], Any]
    #: Adds to the layout of a column the logical type that the attributes of its arrays state.
    typed: Callable[[Content, list[Any], Path], Content]
    copied: Callable[[Any], Any] = copy.deepcopy


class InputKind(NamedTuple):
    """One kind of object that can be stored."""

    accepts: Callable[[Any], bool]
    #: Converts an accepted object to rows.
    arrays: Callable[[Any, Context], Arrays]
    #: The library's values that keep their types inside Python's rows. Any others are converted
    #: there through `__array__`, `tolist` or iteration.
    nested: Sequence[Nested | NestedArrays] = ()
