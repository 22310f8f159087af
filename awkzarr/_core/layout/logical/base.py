"""The base class of the logical types, with the behaviour that a type has by default."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from awkzarr._core.errors import quoted
from awkzarr._core.layout.node import Kind, Path

Parameters = Mapping[str, Any]

#: The parameter that holds what an Arrow type says beyond the layout, as words such as "map" or
#: "time not null".
ARROW = "awkzarr.arrow"
#: The parameter with an Arrow field's metadata, which names any extension type. The attr of the
#: same name has a schema's metadata.
METADATA = "awkzarr.metadata"

_EQUALITIES = frozenset({"==", "!=", "in"})
#: The operations of an expression that compare two values.
COMPARISONS = _EQUALITIES | {"<", "<=", ">", ">="}


class Incompatible(Exception):
    """Two values do not go together. The message says why, and what to do, in whole sentences."""


def arrow_words(parameters: Parameters) -> str:
    return words if isinstance(words := parameters.get(ARROW), str) else ""


class LogicalType:
    """What some stored values mean, such as a time in Tokyo for a `datetime64` in UTC.

    A subclass is a frozen dataclass, and needs only `keys`, `of`, `parameters` and `__str__`. The
    defaults of the rest are cautious: the values join only values of an equal type, expressions
    compare them but do not compute with them, and views and exports give them as they are stored.

    An instance is stored as parameters of the node that holds the values. Awkward carries
    parameters through arithmetic, so they can outlive the values that they were made for.
    """

    #: The parameters that the class owns. `ARROW` and `METADATA` are shared by several classes.
    keys: ClassVar[tuple[str, ...]] = ()
    #: The kind of values that can have the type, or None for any. On values of another kind, the
    #: type is a leftover from arithmetic, like a zone on the difference of two times.
    stored_as: ClassVar[Kind | None] = None
    #: Whether the type, on a list, describes each item (a unit) and not the whole list (a tensor).
    describes_items: ClassVar[bool] = False
    #: Whether stored values sort as the logical ones do, so that `<` and the stored ranges apply.
    sorts_as_stored: ClassVar[bool] = True
    #: Whether the type stays true after awkward's arithmetic: an instant plus an hour is an
    #: instant. `add_fields` takes any other type off values that a function has computed.
    survives_arithmetic: ClassVar[bool] = False
    #: Whether views and messages show the type's name in place of the stored type's.
    replaces_type_name: ClassVar[bool] = True

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        """Return the type that a node's parameters state, or None if they lack a valid one."""
        raise NotImplementedError

    def parameters(self) -> dict[str, Any]:
        """Return the parameters that state this type, from which `of` makes it again."""
        raise NotImplementedError

    def __str__(self) -> str:
        """Return a short name for messages and views, such as "map". It may hold users' text."""
        raise NotImplementedError

    @property
    def is_coded(self) -> bool:
        """Whether the stored values mislead without the type, as a period's count of days does."""
        return False

    def shown(self, value: Any) -> str | None:
        """Return the text that views show for a NumPy scalar, or None to show it as stored."""
        return None

    def needs_field(self, path: Path) -> bool:
        """Whether a field below the values stores part of the type, as `x` does for a point.

        Such a field cannot be added, dropped or renamed, and a read without it loses the type.
        """
        return not self.describes_items

    def for_plain_values(self) -> Self | None:
        """Return the type that plain values get when they update a column of this type, if any."""
        return None

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Return the type for a column's old and new values together, or raise `Incompatible`.

        None stands for plain values, which have no type of this class. At most one side is None.
        """
        if old != new:
            ours, theirs = (quoted(str(one)) if one else "plain values" for one in (old, new))
            raise Incompatible(f"Their types are {ours} and {theirs}. Convert the new rows.")
        return old

    def result_of(self, operation: str, other: "LogicalType | None") -> "LogicalType | None":
        """Return the type of an operation's result in an expression, or raise `Incompatible`.

        `operation` is written as in the expression, such as `<`, `+`, `abs` or `sum`. `other` is
        the other operand's type of this class, or None if there is no such operand or type. A
        result of None means plain values.
        """
        if other is not None and other != self:
            raise Incompatible(f"{operation} does not work on {self} and {other}")
        if operation not in (COMPARISONS if self.sorts_as_stored else _EQUALITIES):
            raise Incompatible(f"{operation} does not work on {self}. Pass a function instead")
        return None
