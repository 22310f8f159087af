"""Columns as an expression names them, such as `Jet[0].track.pt`, and the types that they have."""

import ast
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from awkzarr._filter import decimals
from awkzarr._filter.parsing import Refusal
from awkzarr._filter.terms import TEXT, Column, Item, Term, Type
from awkzarr._nodes import columns
from awkzarr._nodes.base import Kind, Node, Path
from awkzarr._nodes.leaves import Leaf
from awkzarr._nodes.records import Record

#: Kinds of item, the most wanted first. It decides which members of a union are taken.
Wanted = tuple[Kind, ...]

_STAND_INS = {Kind.BOOLEAN: "bool", Kind.NUMBER: "float64"}


def _reached(node: Node, path: Path) -> Iterator[tuple[Node, Path]]:
    """Where a path leads without entering a list: to its end, or to lists with the rest of it."""
    node = node.unwrapped
    if node.is_union:
        for member in node.children:
            yield from _reached(member, path)
    elif path and isinstance(node, Record):
        if path[0] in node.names:
            yield from _reached(node.children[node.names.index(path[0])], path[1:])
    elif not path or (node.kind is Kind.LIST and columns.at(node, path)):
        yield node, path


def type_at(node: Node, path: Path, wanted: Wanted = (), lists: int = 0) -> Type:
    """The type of a column. Of a union's members it takes lists, up to `lists` deep, or `wanted`.

    The kind is `UNION` where that leaves a choice, and `UNKNOWN` for a column with no type yet.
    """
    places, depth = [(node, path)], 0
    while True:
        places = [one for place in places for one in _reached(*place)]
        kinds = {decimals.kind_of(one) for one, _ in places} - {Kind.UNKNOWN}
        if not kinds:
            return Type(max(depth, lists), Kind.UNKNOWN)
        order = (Kind.LIST, *wanted) if depth < lists else (*wanted, Kind.LIST) if wanted else ()
        kind = next((one for one in order if one in kinds), None)
        kind = kind or (kinds.pop() if len(kinds) == 1 else Kind.UNION)
        chosen = [(one, rest) for one, rest in places if decimals.kind_of(one) is kind]
        if kind is not Kind.LIST:
            break
        places, depth = [(one.regular().content, rest) for one, rest in chosen], depth + 1
    dtypes = {one.dtype for one, _ in chosen if isinstance(one, Leaf)}
    dtypes |= {decimals.DTYPE for one, _ in chosen if decimals.is_decimal(one)}
    if len(dtypes) > 1 and kind is not Kind.NUMBER:
        return Type(depth, Kind.UNION)
    return Type(depth, kind, np.result_type(*dtypes)) if dtypes else Type(depth, kind)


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

    def type(self, wanted: Wanted = (), lists: int = 0) -> Type:
        needed = max([lists + len(self.items), *(a + n + 1 for n, (a, _) in enumerate(self.items))])
        found = type_at(self.node, self.prefix + self.path, wanted, needed)
        return found._replace(depth=found.depth - len(self.items))

    def field(self, name: str, piece: ast.expr, *, is_identifier: bool = False) -> "Reference":
        if not self._has(name):
            # Python's parser has normalised a name, which turns a micro sign into a Greek mu.
            known = columns.fields_of(columns.at(self.node, self.prefix + self.path))
            alike = [one for one in known if unicodedata.normalize("NFKC", one) == name]
            if not (is_identifier and alike):
                raise Refusal(self._no_column(name), piece)
            name = alike[0]
        enclosing = self.type((Kind.RECORD, Kind.TUPLE)).depth
        return replace(self, piece=piece, path=(*self.path, name), enclosing=enclosing)

    def _has(self, name: str) -> bool:
        return bool(columns.at(self.node, (*self.prefix, *self.path, name)))

    def _no_column(self, name: str) -> str:
        top = columns.at(self.node, self.prefix)
        return columns.no_column_text(top, ".".join((*self.path, name)))

    def dotted(self, name: str, piece: ast.expr) -> "Reference":
        """As in `columns=`, a field's whole name comes before a path that is spelled the same."""
        heads = (name[:at] for at in reversed(range(len(name))) if name[at] == ".")
        if self._has(name) or not (head := next(filter(self._has, heads), None)):
            return self.field(name, piece)
        return self.field(head, piece).dotted(name[len(head) + 1 :], piece)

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
        return self._term(with_kind(self.type(wanted, lists), wanted), has_values=True)

    def shape(self, depth: int) -> Term:
        """Only its outer lists, and which of the things `depth` lists deep are None."""
        depth = max([depth, *(a + n + 1 - len(self.items) for n, (a, _) in enumerate(self.items))])
        return self._term(Type(depth, Kind.UNKNOWN), has_values=False)

    def _term(self, result: Type, *, has_values: bool) -> Term:
        whole = result._replace(depth=result.depth + len(self.items))
        term: Term = Column(whole, self.piece, (), self.prefix + self.path, has_values)
        for axis, index in self.items:
            inner = term.type._replace(depth=term.type.depth - 1)
            term = Item(inner, self.piece, (term,), axis, index)
        return term
