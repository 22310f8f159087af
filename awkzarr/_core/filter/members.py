"""The nodes that hold a column's values. Through a union, one column has several."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.filter import decimals, integers
from awkzarr._core.filter.terms import Type
from awkzarr._core.layout import columns, logical, orders
from awkzarr._core.layout.base import Kind, Node, Path
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.records import Record

_OF_TIMES = logical.ZonedTime, logical.TimeOfDay, logical.Date64
#: On a list, these are the types of its items. Any other is the type of the list as a whole.
_OF_ITEMS = (*_OF_TIMES, logical.Quantity)
_OF_WHOLES = logical.Extension, logical.Geometry


class Member(NamedTuple):
    node: Node
    #: The option or categorical around it.
    wrapper: Node | None = None
    #: What the lists around it say of their items.
    inherited: tuple[LogicalType, ...] = ()

    @property
    def decimal(self) -> logical.Decimal | None:
        if self.node.kind is not Kind.STRING:
            return None
        return logical.Decimal.of(logical.parameters_of(self.wrapper or self.node))

    @property
    def kind(self) -> Kind:
        return Kind.NUMBER if self.decimal else self.node.kind

    @property
    def is_categorical(self) -> bool:
        return self.wrapper is not None and self.wrapper.is_categorical

    @property
    def meanings(self) -> tuple[LogicalType, ...]:
        """Awkward carries parameters through arithmetic, so those of other kinds are left out."""
        suited: tuple[type[LogicalType], ...] = _OF_WHOLES
        if self.kind in (Kind.DATETIME, Kind.LIST):
            suited += _OF_TIMES
        if self.kind in (Kind.NUMBER, Kind.LIST):
            suited += (logical.Quantity, logical.Decimal) if self.decimal else (logical.Quantity,)
        nodes = filter(None, (self.node, self.wrapper))
        own = (one for node in nodes for one in logical.all_of(node.parameters))
        found = {type(one): one for one in (*self.inherited, *own)}
        return tuple(one for one in found.values() if isinstance(one, suited))

    @property
    def whole_types(self) -> list[LogicalType]:
        """Those that depend on its very layout, as a tensor's or a UUID's does."""
        return [one for one in self.meanings if isinstance(one, _OF_WHOLES)]


#: A member, and the fields that are still to be entered.
Place = tuple[Member, Path]


def reached(node: Node, path: Path, inherited: tuple[LogicalType, ...] = ()) -> Iterator[Place]:
    """Where a path leads without entering a list: to its end, or to lists with the rest of it."""
    wrapper, node = node if node.is_wrapper else None, node.unwrapped
    if node.is_union:
        for member in node.children:
            yield from reached(member, path, inherited)
    elif path and isinstance(node, Record):
        if path[0] in node.names:
            yield from reached(node.children[node.names.index(path[0])], path[1:])
    elif not path or (node.kind is Kind.LIST and columns.at(node, path)):
        yield Member(node, wrapper, inherited), path


def inside(places: Sequence[Place]) -> list[Place]:
    """Where the paths lead within those places that are lists."""
    found: list[Place] = []
    for member, path in places:
        if member.kind is Kind.LIST:
            inherited = tuple(one for one in member.meanings if isinstance(one, _OF_ITEMS))
            found += reached(member.node.regular().content, path, inherited)
    return found


def by_depth(node: Node, path: Path) -> list[list[Member]]:
    """A column's members, for each number of lists around them."""
    levels, places = [], list(reached(node, path))
    while places:
        levels.append([member for member, _ in places])
        places = inside(places)
    return levels


def _own_type(member: Member, depth: int) -> Type:
    node, wrapper = member.node, member.wrapper
    found = Type(depth, member.kind, meanings=member.meanings)
    found = found._replace(dtype=node.dtype) if isinstance(node, Leaf) else found
    return found._replace(order=wrapper) if wrapper and orders.is_ordered(wrapper) else found


def _parameters(items: Type, *, is_decimal: bool) -> dict[str, Any]:
    stated = (*items.meanings, decimals.type_of(items)) if is_decimal else items.meanings
    return {key: value for one in stated for key, value in one.parameters().items()}


def _common_order(a: Node | None, b: Node | None) -> Node | None:
    """Of two different orders, or of an order and plain values, the members are not known."""
    if a and b and (a.content, a.parameters) == (b.content, b.parameters):
        return a
    either = a or b
    return either and either.replace(parameters=orders.stripped(either.parameters))


def _common(a: Type, b: Type) -> Type:
    if a == b or a.kind is Kind.UNION:
        return a
    mixed, is_decimal = Type(a.depth, Kind.UNION), a.is_decimal or b.is_decimal
    if a.dtype != b.dtype and a.kind is not Kind.NUMBER:
        return mixed
    if is_decimal and not all(one.is_decimal or one.is_integer for one in (a, b)):
        return mixed
    try:
        stated = logical.joined(*(_parameters(one, is_decimal=is_decimal) for one in (a, b)))
    except logical.Incompatible:
        return mixed
    found = Type(a.depth, a.kind, np.result_type(a.dtype, b.dtype), tuple(logical.all_of(stated)))
    found = found._replace(order=_common_order(a.order, b.order))
    if a.is_integer and b.is_integer and (a.is_wide or not found.is_integer):
        return found._replace(dtype=integers.INT64, limits=integers.SIXTY_FOUR_BITS)
    return found


def type_of(some: Sequence[Member], depth: int) -> Type:
    """For the values of members of one kind. Its kind is `UNION` if no type holds them all."""
    if not some:
        return Type(depth, Kind.UNION)
    return reduce(_common, (_own_type(one, depth) for one in some))
