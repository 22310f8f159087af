"""A checked expression: a tree of terms, each with the type of its result."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.layout.leaves import Unread, exact_integers
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.node import MAX_DEPTH, MAX_LENGTH, DType, Kind, Node, Path
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array
from awkzarr._core.threads import cached_property

TEXT = (Kind.STRING, Kind.BYTESTRING)
NUMERIC = (Kind.NUMBER, Kind.BOOLEAN)
TIMES = (Kind.DATETIME, Kind.TIMEDELTA)
#: The least and the greatest of some integers.
Span = tuple[int, int]
L = TypeVar("L", bound=LogicalType)

_KINDS = {"b": Kind.BOOLEAN, "M": Kind.DATETIME, "m": Kind.TIMEDELTA}


class Type(NamedTuple):
    """So many levels of lists around items of one kind. Any list or item may be None."""

    depth: int
    kind: Kind
    #: Strings are held as `bytes` in arrays of objects. Decimals have this dtype too, and are held
    #: as integers: each value times `10**scale`.
    dtype: DType = np.dtype(object)
    #: The logical types of the items, other than an order.
    meanings: tuple[LogicalType, ...] = ()
    #: For integers, if it is not their dtype's: what they can be, whatever the rows are.
    limits: Span | None = None
    #: For ordered categories, the categorical node that has the members of their order.
    order: Node | None = None
    #: For constants that are NumPy's times, which is how a read gives zoned times, in UTC.
    may_be_utc: bool = False

    @classmethod
    def of(cls, depth: int, dtype: DType) -> "Type":
        return cls(depth, _KINDS.get(dtype.kind, Kind.NUMBER), dtype)

    def meaning(self, kind: type[L]) -> L | None:
        return next((one for one in self.meanings if isinstance(one, kind)), None)

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_decimal(self) -> bool:
        return self.kind is Kind.NUMBER and self.dtype.kind == "O"

    @property
    def span(self) -> Span:
        return self.limits or ((0, 1) if self.kind is Kind.BOOLEAN else exact_integers(self.dtype))

    @property
    def is_wide(self) -> bool:
        """Whether these integers may need either of int64 and uint64, or both.

        Their arrays, like those of decimals, have whichever dtype holds the values at hand: one of
        those two, or else objects.
        """
        return self.is_integer and self.span[0] < 0 and self.span[1] >= 2**63

    def __str__(self) -> str:
        name = self.kind.value if self.dtype.kind == "O" else str(self.dtype)
        if named := [one for one in self.meanings if one.replaces_type_name]:
            name = printable(str(named[0]))
        elif self.is_decimal:
            name = "decimal"
        return "list of " * self.depth + ("None" if self.kind is Kind.UNKNOWN else name)


def boolean(depth: int) -> Type:
    return Type.of(depth, np.dtype(bool))


def counts(depth: int) -> Type:
    return Type(depth, Kind.NUMBER, np.dtype(np.int64), limits=(0, MAX_LENGTH))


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
    #: A Python number or `Decimal`; `bytes`; a NumPy time; or None.
    value: Any
    #: For a float, the digits that were written. None if it was computed, as `1 / 3` is.
    digits: Decimal | None = None


@dataclass(frozen=True)
class Column(Term):
    path: Path
    #: If False, only its outer `type.depth` levels of lists are read, and which items are None.
    has_values: bool
    #: A union's member that lies this many lists deep, or more but not `type.depth`, counts as a
    #: list of one item. None if there is no such member.
    shallowest: int | None = None
    #: If its items are the places of ordered categories in their order, the categories' kind.
    ranks_of: Kind | None = None

    @property
    def kind(self) -> Kind:
        """That of the members of a union which supply its items."""
        return self.ranks_of or self.type.kind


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
class Integers(Apply):
    """Arithmetic on integers."""

    #: Its function checks the range, since the operands' types allow a result past 64 bits.
    is_checked: bool


@dataclass(frozen=True)
class Compare(Apply):
    #: Applies any test, such as `operator.lt`, to values that are held as its operands' are.
    judge: Callable[[Callable[[Any, Any], Any], Any, Any], Any]


@dataclass(frozen=True)
class IsIn(Term):
    #: The constants that an item can equal, sorted, and held as the items are.
    keys: Array
    #: The list holds None, so an item that is not found gives None.
    has_none: bool

    @cached_property
    def key_set(self) -> frozenset[Any]:
        return frozenset(self.keys.tolist())


@dataclass(frozen=True)
class Logic(Term):
    """`and` or `or`, by SQL's rules."""

    is_and: bool


@dataclass(frozen=True)
class Reduce(Term):
    """`any`, `all`, `sum`, `min` or `max` of each innermost list."""

    name: str


# JOINED: What must be read to compute a term.


# More levels of lists than any type has.
_ALL_LEVELS = 100 * MAX_DEPTH


class Need(NamedTuple):
    """A column, and how many levels of its lists are read. Its values count as all levels."""

    path: Path
    levels: int


def needs_of(term: Term) -> list[Need]:
    return [
        Need(one.path, _ALL_LEVELS if one.has_values else one.type.depth)
        for one in term.descend()
        if isinstance(one, Column)
    ]


def only(node: Node, needs: Sequence[Need]) -> Node:
    """A form with only what some needs ask for. So `len(x)` reads offsets, and no items."""
    if isinstance(node, Record):
        by_name: dict[str, list[Need]] = {}
        for path, levels in needs:
            if path:
                by_name.setdefault(path[0], []).append(Need(path[1:], levels))
        record = node.pruned(dict.fromkeys(by_name))
        assert isinstance(record, Record)
        return record.replace(children=tuple(only(one, by_name[n]) for n, one in record.fields()))
    if node.is_wrapper or node.is_union:
        return node.replace(children=tuple(only(child, needs) for child in node.children))
    if any(levels > MAX_DEPTH and not path for path, levels in needs) and not node.fields():
        return node
    if node.kind is Kind.LIST and (
        inside := [Need(path, max(n - 1, 0)) for path, n in needs if n or path]
    ):
        node = node.regular()
        return node.replace(children=(only(node.content, inside),))
    return node if node.kind is Kind.UNKNOWN else Unread()
