"""The kinds of Python value. The values of one kind in a column make one member of its union."""

import sys
from collections.abc import Hashable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np

from awkzarr._adapters import foreign, objects

_TABLE_MEMBERS = ("columns", "keys", "__dataframe__", "__arrow_c_stream__")


class Kind(Enum):
    """The kinds but those of single values, each of which is its function in `objects.py`."""

    MISSING = auto()
    #: pandas' NaT: a time among times, a duration among durations, and else missing.
    NAT = auto()
    #: A dict or a namedtuple.
    RECORD = auto()
    #: Tuples of each length are a kind of their own, which is that length.
    TUPLE = auto()
    #: A Python list or an ndarray.
    LIST = auto()
    FOREIGN_COLUMN = auto()
    FOREIGN_SCALAR = auto()
    DATA_ARRAY = auto()
    #: Stands for a value of another kind, as a set does for a list and a tensor for an ndarray.
    INDIRECT = auto()
    TABLE = auto()
    UNKNOWN = auto()


# The first match holds, since a bool is an int, a datetime a date, and NumPy's duration a number.
_BY_CLASS: list[tuple[tuple[type, ...], Hashable]] = [
    ((NoneType, type(np.ma.masked)), Kind.MISSING),
    ((bool, np.bool_), objects.booleans),
    ((timedelta, np.timedelta64), objects.durations),
    ((int, float, complex, np.number), objects.numbers),
    ((str,), objects.strings),
    ((bytes, bytearray, memoryview), objects.bytestrings),
    ((datetime, np.datetime64), objects.instants),
    ((date,), objects.dates),
    ((time,), objects.times_of_day),
    ((Decimal,), objects.decimals),
    ((UUID,), objects.uuids),
    ((dict,), Kind.RECORD),
    ((list, np.ndarray), Kind.LIST),
    ((np.void,), Kind.INDIRECT),
]
_BY_LIBRARY: list[tuple[foreign.Classes, Kind]] = [
    (foreign.SCALARS, Kind.FOREIGN_SCALAR),
    (foreign.COLUMNS, Kind.FOREIGN_COLUMN),
    (foreign.DATA_ARRAYS, Kind.DATA_ARRAY),
]


@lru_cache(maxsize=1024)
def kind_of(cls: type) -> Hashable:
    """The kind of the values of a class."""
    if pandas := sys.modules.get("pandas"):
        if cls is type(pandas.NA):
            return Kind.MISSING
        if cls is type(pandas.NaT):
            return Kind.NAT
    for classes, kind in _BY_CLASS:
        if issubclass(cls, classes):
            return kind
    if issubclass(cls, tuple):
        return Kind.RECORD if hasattr(cls, "_asdict") else Kind.TUPLE
    for names, kind in _BY_LIBRARY:
        if foreign.is_among(cls, names):
            return kind
    if any(hasattr(cls, name) for name in _TABLE_MEMBERS):
        return Kind.TABLE
    is_list = issubclass(cls, Iterable) or (hasattr(cls, "__getitem__") and hasattr(cls, "__len__"))
    converts = any(hasattr(cls, name) for name in ("__array__", "tolist", "to_list"))
    return Kind.INDIRECT if is_list or converts else Kind.UNKNOWN


def is_scalar(value: Any) -> bool:
    """Whether a value has no items that could be the rows of a column."""
    kind = kind_of(value.__class__)
    if kind is Kind.FOREIGN_SCALAR:
        return not foreign.is_among(type(value), {"awkward": ("Record",)})
    return kind in (Kind.MISSING, Kind.NAT) or not isinstance(kind, Kind)


def direct(value: object) -> object:
    """The list, dict, ndarray or scalar that a value of the kind `INDIRECT` stands for."""
    if isinstance(value, np.void):
        names = value.dtype.names
        return value.tobytes() if names is None else {name: value[name] for name in names}
    if not (foreign.is_among(type(value), foreign.TENSORS) or foreign.has_numpy_values(value)):
        for name in ("tolist", "to_list"):
            if hasattr(type(value), name):
                return getattr(value, name)()
        if not hasattr(type(value), "__array__"):
            return list(value)  # type: ignore[call-overload]
    array = foreign.as_ndarray(value)
    return array if array.ndim else array[()]
