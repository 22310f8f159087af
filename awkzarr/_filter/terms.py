"""A checked expression: a tree of terms, each with the type of its result."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from awkzarr._nodes.base import DType, Kind, Path
from awkzarr._ranges import Array

TEXT = (Kind.STRING, Kind.BYTESTRING)
NUMERIC = (Kind.NUMBER, Kind.BOOLEAN)
_KINDS = {"b": Kind.BOOLEAN, "M": Kind.DATETIME, "m": Kind.TIMEDELTA}


class Type(NamedTuple):
    """So many levels of lists around items of one kind. Any list or item may be None."""

    depth: int
    kind: Kind
    #: Strings are held as `bytes` in arrays of objects.
    dtype: DType = np.dtype(object)

    @classmethod
    def of(cls, depth: int, dtype: DType) -> "Type":
        return cls(depth, _KINDS.get(dtype.kind, Kind.NUMBER), dtype)

    def __str__(self) -> str:
        name = self.kind.value if self.dtype.kind == "O" else str(self.dtype)
        return "list of " * self.depth + ("None" if self.kind is Kind.UNKNOWN else name)


def boolean(depth: int) -> Type:
    return Type.of(depth, np.dtype(bool))


@dataclass(frozen=True)
class Term:
    type: Type
    #: Where it stands in the expression.
    piece: ast.expr
    operands: "tuple[Term, ...]"

    def descend(self) -> "Iterator[Term]":
        yield self
        for operand in self.operands:
            yield from operand.descend()


@dataclass(frozen=True)
class Constant(Term):
    #: A Python number, which takes the dtype of what it meets; `bytes`; a NumPy time; or None.
    value: Any


@dataclass(frozen=True)
class Column(Term):
    path: Path
    #: If False, only its outer `type.depth` levels of lists are read, and which items are None.
    has_values: bool


@dataclass(frozen=True)
class Item(Term):
    """One item of each list that lies `axis` lists deep."""

    axis: int
    index: int


@dataclass(frozen=True)
class Length(Term):
    """Of each list that lies `type.depth` lists deep."""


@dataclass(frozen=True)
class IsNone(Term):
    """Of each list or item that lies `type.depth` lists deep."""


@dataclass(frozen=True)
class Apply(Term):
    """A function of its operands' items, which is None where one of them is."""

    #: As it is written, such as `<=` or `abs`.
    name: str
    function: Callable[..., Any]


@dataclass(frozen=True)
class IsIn(Term):
    #: Sorted arrays of constants. An item is cast to each one's dtype, and looked up there.
    groups: tuple[Array, ...]
    #: The list holds None, so an item that is not found gives None.
    has_none: bool


@dataclass(frozen=True)
class Logic(Term):
    """`and` or `or`, by SQL's rules."""

    is_and: bool


@dataclass(frozen=True)
class Reduce(Term):
    """`any`, `all`, `sum`, `min` or `max` of each innermost list."""

    name: str
