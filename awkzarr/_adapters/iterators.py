"""Copies of what an iterator gives, as it may fill the same objects again for its next item."""

from collections.abc import Iterable, Iterator
from types import NoneType
from typing import Any

import numpy as np

from awkzarr._adapters import foreign
from awkzarr._adapters.kinds import Kind, direct, kind_of
from awkzarr._core.layout.arrays import objects

_BUILT_IN = frozenset({NoneType, bool, int, float, complex, str, bytes})


class Copier:
    """Makes deep copies that convert as the originals would have at that time."""

    def __init__(self) -> None:
        #: All values so far were of the classes that a layout's `to_list` gives back.
        self.saw_only_built_ins = True

    def items(self, values: Iterable[Any]) -> list[Any]:
        return [one if type(one) in _BUILT_IN else self._copy(one) for one in values]

    def _copy(self, value: Any) -> Any:
        cls = type(value)
        if cls is dict:
            found = value.copy()
            for key in value:
                if type(value[key]) not in _BUILT_IN:
                    found[key] = self._copy(value[key])
            return found
        if cls is list:
            for one in value:
                if type(one) not in _BUILT_IN:
                    return self.items(value)
            return value.copy()
        if cls is tuple:
            return tuple(self.items(value))
        self.saw_only_built_ins = False
        return self._copy_other(value)

    def _copy_other(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value is not np.ma.masked:
            if value.dtype.kind != "O" or np.ma.isMaskedArray(value):
                return value.copy()
            return objects(self.items(value.flat), value.size).reshape(value.shape)
        match kind_of(value.__class__):
            case Kind.RECORD:
                return self._copy(dict(value) if isinstance(value, dict) else value._asdict())
            case Kind.TUPLE:
                return tuple(self.items(value))
            case Kind.LIST:
                return self.items(value)
            case Kind.INDIRECT if isinstance(value, Iterator):
                return self.items(value)
            case Kind.INDIRECT:
                return self._copy(direct(value))
            case Kind.FOREIGN_COLUMN:
                return foreign.copied(value)
            case Kind.DATA_ARRAY:
                return value.copy()
        return bytes(value) if isinstance(value, bytearray | memoryview) else value
