"""Columns as an expression names them, such as `Jet[0].track.pt`, and the types that they have."""

import ast
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from awkzarr._core.filter import members
from awkzarr._core.filter.parsing import Refusal, UnknownName
from awkzarr._core.filter.terms import TEXT, Column, Item, Term, Type
from awkzarr._core.layout import columns
from awkzarr._core.layout.base import Kind, Node, Path

#: Kinds of item, the most wanted first. It decides which members of a union are taken.
Wanted = tuple[Kind, ...]

_STAND_INS = {Kind.BOOLEAN: "bool", Kind.NUMBER: "float64"}


def type_at(node: Node, path: Path, wanted: Wanted = (), lists: int = 0) -> Type:
    """The type of a column. Of a union's members it takes lists, up to `lists` deep, or `wanted`.

    The kind is `UNION` where that leaves a choice, and `UNKNOWN` for a column with no type yet.
    """
    places, depth = list(members.reached(node, path)), 0
    while True:
        kinds = {one.kind for one, _ in places} - {Kind.UNKNOWN}
        if not kinds:
            return Type(max(depth, lists), Kind.UNKNOWN)
        order = (Kind.LIST, *wanted) if depth < lists else (*wanted, Kind.LIST) if wanted else ()
        kind = next((one for one in order if one in kinds), None)
        kind = kind or (kinds.pop() if len(kinds) == 1 else Kind.UNION)
        if kind is not Kind.LIST:
            return members.type_of([one for one, _ in places if one.kind is kind], depth)
        places, depth = members.inside(places), depth + 1


def with_kind(found: Type, wanted: Wanted) -> Type:
    """A column that has only ever held None goes with anything."""
    if found.kind is not Kind.UNKNOWN or not wanted:
        return found
    if wanted[0] in TEXT:
        return Type(found.depth, wanted[0])
    return Type.of(found.depth, np.dtype(_STAND_INS.get(wanted[0], "float64")))


@dataclass(frozen=True)
class Reference:
    """A column and some `[i]` on it. It becomes a term once it is known what is asked of it."""

    #: The stored form, and the fields that lead from there to the rows being filtered.
    node: Node
    prefix: Path
    piece: ast.expr
    path: Path = ()
    #: The axis and the index of each `[i]`, in order.
    items: tuple[tuple[int, int], ...] = ()
    #: How many lists are left around its last field.
    enclosing: int = 0

    @property
    def _indexed(self) -> int:
        """How many levels of lists its `[i]` need."""
        return max([0, *(axis + n + 1 for n, (axis, _) in enumerate(self.items))])

    def type(self, wanted: Wanted = (), lists: int = 0) -> Type:
        needed = max(lists + len(self.items), self._indexed)
        found = type_at(self.node, self.prefix + self.path, wanted, needed)
        return found._replace(depth=found.depth - len(self.items))

    def field(self, name: str, piece: ast.expr) -> "Reference":
        if not self.has(name):
            top = columns.at(self.node, self.prefix)
            raise UnknownName(columns.no_column_text(top, ".".join((*self.path, name))), piece)
        enclosing = self.type((Kind.RECORD, Kind.TUPLE)).depth
        return replace(self, piece=piece, path=(*self.path, name), enclosing=enclosing)

    def has(self, name: str) -> bool:
        return bool(columns.at(self.node, (*self.prefix, *self.path, name)))

    def column(self, name: str | tuple[str, ...], piece: ast.expr) -> "Reference":
        """A column as any other call names it."""
        top = columns.Fields(columns.at(self.node, self.prefix + self.path))
        try:
            path = columns.path_of(top, name, "")
        except (KeyError, ValueError) as error:
            raise UnknownName(str(error).removeprefix(": "), piece) from None
        return reduce(lambda found, field: found.field(field, piece), path, self)

    def list_axis(self, level: int, piece: ast.expr, what: str) -> int:
        """The axis of the list that lies `level` lists deep, or else of the list around that."""
        depth = self.type(lists=level + 1).depth
        if not depth:
            raise Refusal(f"{what} needs a list, and this is {self.type()}", piece)
        return min(level, depth - 1)

    def item(self, index: int, piece: ast.expr) -> "Reference":
        axis = self.list_axis(self.enclosing, piece, "[i]")
        return replace(self, piece=piece, items=(*self.items, (axis, index)), enclosing=axis)

    def values(self, wanted: Wanted, lists: int = 0) -> Term:
        """Of the most wanted kind, from all the members of a union that have it at any depth."""
        levels = members.by_depth(self.node, self.prefix + self.path)
        for least in (max(self._indexed, lists + len(self.items)), self._indexed):
            kinds = {one.kind for level in levels[least:] for one in level}
            if kind := next((one for one in wanted if one in kinds), None):
                break
        else:
            return self._term(with_kind(self.type(wanted, lists), wanted), has_values=True)
        chosen = [
            (depth, one)
            for depth, level in enumerate(levels)
            for one in level
            if one.kind is kind and depth >= self._indexed
        ]
        (shallowest, _), (deepest, _) = chosen[0], chosen[-1]
        found = members.type_of([one for _, one in chosen], deepest - len(self.items))
        if found.kind is Kind.UNION:
            raise Refusal(
                f"the members of this union hold {kind.value}s of types that do not go together. "
                "Pass a function instead",
                self.piece,
            )
        return self._term(found, True, shallowest if shallowest < deepest else None)

    def shape(self, depth: int) -> Term:
        """Only its outer lists, and which of the things `depth` lists deep are None."""
        depth = max(depth, self._indexed - len(self.items))
        return self._term(Type(depth, Kind.UNKNOWN), has_values=False)

    def _term(self, result: Type, has_values: bool, shallowest: int | None = None) -> Term:
        whole = result._replace(depth=result.depth + len(self.items))
        term: Term = Column(whole, self.piece, (), self.prefix + self.path, has_values, shallowest)
        for axis, index in self.items:
            inner = term.type._replace(depth=term.type.depth - 1)
            term = Item(inner, self.piece, (term,), axis, index)
        return term
