"""A checked expression: a tree of terms, each with the type of its result.

This module also has what the terms are made from: constants, and the two classes that describe an
entry in the table of functions.
"""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from math import isfinite
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.layout import logical, traversal
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.node import MAX_LENGTH, DType, Kind, Node, Path
from awkzarr._core.ranges import Array, Ints
from awkzarr._core.threads import cached_property

TEXT = (Kind.STRING, Kind.BYTESTRING)
NUMERIC = (Kind.NUMBER, Kind.BOOLEAN)
TIMES = (Kind.DATETIME, Kind.TIMEDELTA)
#: The least and the greatest of some integers.
Span = tuple[int, int]
#: Kinds of item, the most wanted first. They decide which members of a union an operation takes.
Wanted = tuple[Kind, ...]
L = TypeVar("L", bound=LogicalType)

MAX_INTEGER_BITS = 1000
#: A constant beside a decimal may have this many digits before its point, and as many after it.
MAX_DIGITS = 400
#: The names of `-x` and `+x` in messages.
NEGATIVE, POSITIVE = "a minus sign", "a plus sign"
#: Booleans that are the same for every block of rows.
YES, NO = np.ones(1, bool), np.zeros(1, bool)

_SIGNS = {NEGATIVE: "-", POSITIVE: "+"}
_KINDS = {"b": Kind.BOOLEAN, "M": Kind.DATETIME, "m": Kind.TIMEDELTA}


class Type(NamedTuple):
    """The type of a term: `depth` levels of lists around items. Any list or item may be None."""

    depth: int
    kind: Kind
    #: Strings are held as `bytes` in arrays of objects. Decimals have this dtype too, and are held
    #: as integers: each value times `10**scale`.
    dtype: DType = np.dtype(object)
    #: The logical types of the items, other than an order.
    meanings: tuple[LogicalType, ...] = ()
    #: For computed integers: the least and the greatest result that any rows could give.
    limits: Span | None = None
    #: For ordered categories, the categorical node that lists the categories in their order.
    order: Node | None = None
    #: True for a `datetime64` constant. It has no zone, but may mean UTC, since a read returns
    #: zoned times in UTC. So it is refused beside a column that has a zone.
    may_be_utc: bool = False

    @classmethod
    def of(cls, depth: int, dtype: DType) -> "Type":
        return cls(depth, _KINDS.get(dtype.kind, Kind.NUMBER), dtype)

    def meaning(self, kind: type[L]) -> L | None:
        """Return the items' logical type of one class, if they have one."""
        return next((one for one in self.meanings if isinstance(one, kind)), None)

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_decimal(self) -> bool:
        return self.kind is Kind.NUMBER and self.dtype.kind == "O"

    @property
    def can_sort(self) -> bool:
        return self.kind in (*NUMERIC, *TIMES, *TEXT) and self.dtype.kind != "c"

    @property
    def span(self) -> Span:
        """The least and the greatest value that integers or booleans of this type can have."""
        return self.limits or ((0, 1) if self.kind is Kind.BOOLEAN else exact_integers(self.dtype))

    @property
    def is_wide(self) -> bool:
        """Whether these are integers whose span fits neither int64 nor uint64.

        An array of such integers, like one of decimals, has whichever dtype holds the values at
        hand: int64, uint64, or else objects.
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
    """Return the type of the lengths of lists."""
    return Type(depth, Kind.NUMBER, np.dtype(np.int64), limits=(0, MAX_LENGTH))


class Bounds(NamedTuple):
    """What a term's items may be in each block of rows, as far as the statistics tell.

    Each array has an entry for each block, or one entry that stands for every block.
    """

    #: Whether the block may have an item that is not None, NaN or NaT.
    has_value: Array
    #: Whether the block may have a NaN or a NaT.
    has_nan: Array
    #: The ends of the block's range, or None if they are not known. Strings have the fixed-width
    #: keys of the statistics here, and booleans have False or True.
    low: Any = None
    high: Any = None

    @classmethod
    def of_truth(cls, may_be_true: Array, may_be_false: Array) -> "Bounds":
        return cls(may_be_true | may_be_false, NO, ~may_be_false, may_be_true)

    @property
    def may_be_true(self) -> Array:
        return self.has_value if self.high is None else self.has_value & self.high

    @property
    def may_be_false(self) -> Array:
        return self.has_value if self.low is None else self.has_value & np.logical_not(self.low)


#: Is given a term and its operands' bounds. Returns the term's bounds, or None if it cannot tell.
BoundsRule = Callable[..., Bounds | None]


@dataclass(frozen=True)
class Term:
    """One operation, column or constant of an expression."""

    type: Type
    #: The term's place in the expression, which an error marks.
    piece: ast.expr
    operands: "tuple[Term, ...]"

    def walk(self) -> "Iterator[Term]":
        """Yield this term and all the terms inside it."""
        return traversal.walk(self, attrgetter("operands"))


@dataclass(frozen=True)
class Constant(Term):
    #: A Python number, a `Decimal`, a NumPy time, None, or `bytes`, which a string is too.
    value: Any
    #: For a float, the digits that were written. None if it was computed, as `1 / 3` is.
    digits: Decimal | None = None


@dataclass(frozen=True)
class Column(Term):
    path: Path
    #: If False, only the outer `type.depth` levels of lists are read, and which items are None.
    has_values: bool
    #: For a union whose members have their items at several depths: the least depth. An item that
    #: lies less than `type.depth` lists deep counts as a list of one item.
    shallowest: int | None = None
    #: If the term gives the ranks of ordered categories, the kind of those categories; else None.
    ranks_of: Kind | None = None

    @property
    def kind(self) -> Kind:
        """The kind of the stored items. Of a union, only the members of this kind are read."""
        return self.ranks_of or self.type.kind


@dataclass(frozen=True)
class Item(Term):
    """`[index]` of each list that lies `axis` lists deep."""

    axis: int
    index: int


@dataclass(frozen=True)
class Masked(Term):
    """`x[mask]`: the items of the first operand for which the second is True."""

    @property
    def axis(self) -> int:
        """How many lists deep the lists lie that lose items. They are the mask's innermost."""
        return self.operands[1].type.depth - 1


@dataclass(frozen=True)
class Choice(Term):
    """`a if c else b`, with the operands c, a and b. Where c is None, the result is b.

    Each branch is the constant None, or has the result's type of items.
    """

    #: If every branch is a constant, or such a choice: the branches before they got one type.
    written: tuple[Term, ...] = ()


@dataclass(frozen=True)
class Length(Term):
    """The length of each list that lies `type.depth` lists deep."""


@dataclass(frozen=True)
class IsNone(Term):
    """Whether each list or item that lies `type.depth` lists deep is None."""


@dataclass(frozen=True)
class Apply(Term):
    """A function of its operands' items. The result is None wherever an operand is None."""

    #: The operation's name, such as `<=` or `abs`.
    name: str
    function: Callable[..., Any]
    #: Bounds the result for each block of rows. None if the statistics tell nothing about it.
    bounds: BoundsRule | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Integers(Apply):
    """Arithmetic on integers."""

    ufunc: np.ufunc
    #: Whether `function` checks its results, as it must if the types allow one past 64 bits.
    is_checked: bool


@dataclass(frozen=True)
class Compare(Apply):
    """A comparison, such as `a < b`. A constant operand is always on the right."""

    #: `judge(test, a, b)` applies a test, such as `operator.lt`, exactly to arrays of the two
    #: operands' types. Skipping calls it on the ends of ranges.
    judge: Callable[[Callable[[Any, Any], Any], Any, Any], Any]


@dataclass(frozen=True)
class IsIn(Term):
    """`x in [...]`, with constants on the right."""

    #: The constants that an item can equal, sorted, and converted to the items' type.
    keys: Array
    #: Whether the list holds None. If so, an item that is not found gives None, as in SQL.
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
    """One value for each innermost list, such as its sum."""

    reduction: "Reduction"


@dataclass(frozen=True)
class ItemWise:
    """An operator or a function that works item by item on one or two numbers or times.

    With only `on_floats`, it takes integers and decimals as float64, and refuses times.
    """

    #: The name that expressions and messages use, such as `+` or `abs`.
    name: str
    arity: int
    #: Computes the operation in floats. It must take Python's numbers as well as arrays.
    on_floats: Callable[..., Any]
    #: Gives integers for integers. `integers.result_span` must have a case for it.
    on_integers: np.ufunc | None = None
    #: Gives an exact `Decimal` for constants. With it, columns of decimals give decimals too,
    #: through `on_integers` and the type that `logical.Decimal.result_of` gives.
    on_digits: Callable[..., Decimal] | None = None
    #: The result for each combination of operands with times, as in `{"Mm": "M"}`. M is a time, m
    #: a duration, i an integer, f a float or a decimal, and b a boolean.
    on_times: Mapping[str, str] = field(default_factory=dict)
    #: The result is one of the operands, so it works on ordered categories and keeps booleans.
    picks: bool = False
    bounds: BoundsRule | None = None
    #: For `floor` and `round`: takes a `Fraction` to the integer that it rounds to.
    rounds: Callable[[Fraction], int] | None = None


@dataclass(frozen=True)
class Reduction:
    """A function that gives one value for each innermost list. It passes over None."""

    name: str
    #: The members of a union that it takes.
    wanted: Wanted
    #: Returns the type of the result's items for that of the lists' items, or None to refuse them.
    result_type: Callable[[Type, ast.expr], Type | None]
    #: Is given the term, the items, and where each list starts. No list is empty.
    compute: Callable[[Reduce, Array, Ints], Array]
    #: The result for an empty list.
    of_empty: bool | int | None = None
    #: The result is one of the items, so it keeps their stored type and stays in their range.
    picks: bool = False
    bounds: BoundsRule | None = None
    #: For an integer result: its span, given the items' span and the greatest length of a list.
    span: Callable[[Span, int], Span] | None = None

    arity = 1


def constant(value: object, piece: ast.expr, digits: Decimal | None = None) -> Constant:
    """Return the term for a Python value. `digits` is how a float was written."""
    if isinstance(value, int) and not isinstance(value, bool):
        if value.bit_length() > MAX_INTEGER_BITS:
            raise Refusal("this number is too large", piece)
        return Constant(
            Type(0, Kind.NUMBER, np.dtype(np.int64), (), (value, value)), piece, (), value
        )
    if isinstance(value, bool | float | complex):
        return Constant(Type.of(0, np.dtype(type(value))), piece, (), value, digits)
    if isinstance(value, Decimal):
        return Constant(Type(0, Kind.NUMBER), piece, (), value)
    if isinstance(value, str):
        try:
            return Constant(Type(0, Kind.STRING), piece, (), value.encode(errors="surrogateescape"))
        except UnicodeError:
            raise Refusal("this string is not valid Unicode", piece) from None
    if isinstance(value, bytes):
        return Constant(Type(0, Kind.BYTESTRING), piece, (), value)
    if value is None:
        return Constant(Type(0, Kind.UNKNOWN), piece, (), None)
    raise Refusal("an expression has no `...`. Write out all the items of a list", piece)


def is_none(term: Term) -> bool:
    """Whether a term is the constant None."""
    return isinstance(term, Constant) and term.value is None


def spelled(value: float, text: str, piece: ast.expr) -> Constant:
    """Return the term for a float that was written as `text`."""
    try:
        digits = Decimal(text)
    except ArithmeticError:
        raise Refusal("this exponent is too large", piece) from None
    return constant(value, piece, digits if digits.is_finite() else None)


def written_digits(one: Constant) -> Decimal | None:
    """Return a number's exact digits, or None for a float that was computed."""
    return Decimal(one.value) if isinstance(one.value, int | Decimal) else one.digits


def digits_of(one: Constant, *, even_if_computed: bool = False) -> Decimal | None:
    """Return the decimal that a constant stands for beside a decimal, or None if it has none.

    A computed float, such as `1 / 3`, has none. With `even_if_computed`, it stands for the fewest
    digits that tell it from other floats.
    """
    digits = written_digits(one)
    if digits is None and even_if_computed and type(one.value) is float and isfinite(one.value):
        digits = Decimal(repr(one.value))
    if digits is not None and max(digits.adjusted(), -int(digits.as_tuple().exponent)) > MAX_DIGITS:
        raise Refusal("this number has too many digits for a decimal", one.piece)
    return digits


def of_result(
    name: str, types: Sequence[Type], piece: ast.expr, *, picks: bool = False
) -> tuple[LogicalType, ...]:
    """Ask the operands' logical types whether an operation is allowed, and return the result's.

    A decimal type is left out: it follows from the digits of integers and constants too, so the
    caller works it out. `picks` says that the result is one of the operands.
    """
    found: dict[type, LogicalType] = {}
    with refusing(piece):
        for ours, theirs in zip(types, reversed(types), strict=True):
            for one in ours.meanings:
                if isinstance(one, logical.Decimal):
                    continue
                other = theirs.meaning(type(one)) if len(types) > 1 else None
                if picks:
                    one.result_of("<", other)
                result = one if picks and other else one.result_of(_SIGNS.get(name, name), other)
                if result:
                    found.setdefault(type(result), result)
    return tuple(found.values())


def unsuited(name: str, types: Sequence[Type], piece: ast.expr) -> Refusal:
    """Return the refusal of an operation that does not work on operands of these types."""
    items = (str(one._replace(depth=0)) for one in types)
    problem = f"{name} does not work on {' and '.join(items)}"
    if any(one.kind is Kind.UNKNOWN for one in types):
        problem += ". To ask for None, write `is None`"
    return Refusal(problem, piece)
