"""What every logical type provides."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

Parameters = Mapping[str, Any]

#: Words for an Arrow type that the layout does not tell, such as "map" or "time not null".
ARROW = "awkzarr.arrow"
#: The metadata of an Arrow field, with the name of any extension type. As an attr, a schema's.
METADATA = "awkzarr.metadata"

#: The operations of an expression whose result is a boolean.
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">=", "in"})


class Incompatible(Exception):
    """Two values do not go together. The message says why, and what to do, in whole sentences."""


def arrow_words(parameters: Parameters) -> str:
    return words if isinstance(words := parameters.get(ARROW), str) else ""


class LogicalType:
    """What some stored values mean, such as a time in Tokyo for a `datetime64` in UTC.

    A subclass is a frozen dataclass. An instance is stored as parameters of the node that holds
    the values. Awkward carries parameters through arithmetic, so they can outlive the values that
    they were made for; `of` therefore passes over parameters that are malformed.
    """

    #: The parameters that the class owns. `ARROW` and `METADATA` are shared by several classes.
    keys: ClassVar[tuple[str, ...]] = ()
    #: The stored values sort as the logical ones do, so that stored ranges apply to them.
    sorts_as_stored: ClassVar[bool] = True

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        """The type that a node's parameters state, if they state one of this class."""
        raise NotImplementedError

    def parameters(self) -> dict[str, Any]:
        """The inverse of `of`."""
        raise NotImplementedError

    def __str__(self) -> str:
        """A short name for messages and views, such as "decimal(5, 2)". It may hold users' text."""
        raise NotImplementedError

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """The type for the old values of a column and its new ones, or `Incompatible`.

        None stands for plain values, which have no type of this class. At most one side is None.
        """
        raise NotImplementedError

    def result_of(self, operation: str, other: "LogicalType | None") -> "LogicalType | None":
        """The type that an operation of an expression gives, or `Incompatible`.

        `operation` is written as in the expression, such as `<`, `+`, `abs` or `sum`. `other` is
        the type of the other operand; None if there is no other operand or it is plain.
        """
        raise Incompatible(f"{operation} does not work on {self}")
