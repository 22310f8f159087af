"""The columns in an expression, such as `Jet[0].track.pt`: their types, forms and values.

A `Reference` finds a column's type in the stored form, and becomes a `Column` term. `pruned_to`
gives the form to read for some terms, and `of_column` takes a term's values from the rows that were
read.
"""

import ast
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.filter import integers
from awkzarr._core.filter.comparisons import with_floats
from awkzarr._core.filter.parsing import Refusal, UnknownName, refusing
from awkzarr._core.filter.terms import (
    TEXT,
    Column,
    Item,
    Masked,
    Term,
    Type,
    Wanted,
)
from awkzarr._core.layout import categories, columns, logical
from awkzarr._core.layout.flat_column import (
    FlatColumn,
    Located,
    Origin,
    SelectedLists,
    Selection,
    locate,
)
from awkzarr._core.layout.leaves import Leaf, Unread
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.node import MAX_DEPTH, DType, Kind, Node, Path, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array

# The dtype of a column that has no type yet, by the kind that an operation wants.
_STAND_INS = {Kind.BOOLEAN: "bool", Kind.NUMBER: "float64"}
# More levels of lists than any type has.
_ALL_LEVELS = 100 * MAX_DEPTH


class Member(NamedTuple):
    """A node that holds some of a column's lists or values. In a union, a column has several."""

    node: Node
    #: The option or categorical around the node.
    wrapper: Node | None = None
    #: The logical types that the lists around the node state for their items.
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
        """The logical types of the values, other than an order.

        Awkward carries parameters through arithmetic, so types that these values cannot have are
        left out.
        """
        nodes = filter(None, (self.node, self.wrapper))
        own = (one for node in nodes for one in logical.all_of(node.parameters))
        found = {type(one): one for one in (*self.inherited, *own)}
        return tuple(filter(self._can_have, found.values()))

    def _can_have(self, meaning: LogicalType) -> bool:
        if isinstance(meaning, logical.Ordered):
            return False
        is_for_items = meaning.describes_items and self.kind is Kind.LIST
        return is_for_items or meaning.stored_as in (None, self.kind, self.node.kind)

    @property
    def whole_types(self) -> list[LogicalType]:
        """The logical types that depend on the node's very layout, as a tensor or a UUID does."""
        return [one for one in self.meanings if not (one.describes_items or one == self.decimal)]


#: A member, and the rest of the column's path, which lies inside the member's lists.
Place = tuple[Member, Path]


def reached(node: Node, path: Path, inherited: tuple[LogicalType, ...] = ()) -> Iterator[Place]:
    """Follow a path through records and unions. Yield where it ends or meets a list."""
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
    """Enter the lists among some places, and follow the rest of each path there."""
    found: list[Place] = []
    for member, path in places:
        if member.kind is Kind.LIST:
            inherited = tuple(one for one in member.meanings if one.describes_items)
            found += reached(member.node.regular().content, path, inherited)
    return found


def by_depth(node: Node, path: Path) -> list[list[Member]]:
    """Return a column's members, grouped by the number of lists around them."""
    levels, places = [], list(reached(node, path))
    while places:
        levels.append([member for member, _ in places])
        places = inside(places)
    return levels


def _own_type(member: Member, depth: int) -> Type:
    node, wrapper = member.node, member.wrapper
    found = Type(depth, member.kind, meanings=member.meanings)
    found = found._replace(dtype=node.dtype) if isinstance(node, Leaf) else found
    return found._replace(order=wrapper) if wrapper and categories.is_ordered(wrapper) else found


def _parameters(items: Type, *, is_decimal: bool) -> dict[str, Any]:
    stated = (*items.meanings, integers.decimal_type(items)) if is_decimal else items.meanings
    return {key: value for one in stated for key, value in one.parameters().items()}


def _common_order(a: Node | None, b: Node | None) -> Node | None:
    """Return the `Type.order` for two members of a union; it has no ranking if theirs differ."""
    if a and b and (a.content, a.parameters) == (b.content, b.parameters):
        return a
    either = a or b
    return either and either.replace(parameters=categories.stripped(either.parameters))


def _common(a: Type, b: Type) -> Type:
    """Return the type that holds the values of two members, or one of the kind `UNION`."""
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
    """Return the type for members of one kind. Its kind is `UNION` if no type holds them all."""
    if not some:
        return Type(depth, Kind.UNION)
    return reduce(_common, (_own_type(one, depth) for one in some))


def type_at(node: Node, path: Path, wanted: Wanted = (), lists: int = 0) -> Type:
    """Return the type of a column.

    At a union, the members that are lists are chosen until the type is `lists` deep, and then the
    first of the `wanted` kinds. The result's kind is `UNION` if that leaves a choice, and `UNKNOWN`
    for a column that has no type yet.
    """
    places, depth = list(reached(node, path)), 0
    while True:
        kinds = {one.kind for one, _ in places} - {Kind.UNKNOWN}
        if not kinds:
            return Type(max(depth, lists), Kind.UNKNOWN)
        order = (Kind.LIST, *wanted) if depth < lists else (*wanted, Kind.LIST) if wanted else ()
        kind = next((one for one in order if one in kinds), None)
        kind = kind or (kinds.pop() if len(kinds) == 1 else Kind.UNION)
        if kind is not Kind.LIST:
            return type_of([one for one, _ in places if one.kind is kind], depth)
        places, depth = inside(places), depth + 1


def with_kind(found: Type, wanted: Wanted) -> Type:
    """Give a column that has only ever held None the most wanted kind, so that it fits anywhere."""
    if found.kind is not Kind.UNKNOWN or not wanted:
        return found
    if wanted[0] in TEXT:
        return Type(found.depth, wanted[0])
    return Type.of(found.depth, np.dtype(_STAND_INS.get(wanted[0], "float64")))


def is_uneven(term: Term) -> bool:
    """Whether a term uses a union whose members lie at different depths."""
    return any(isinstance(one, Column) and one.shallowest is not None for one in term.walk())


#: An axis, and the index or the mask that is applied to the lists there.
Subscript = tuple[int, int | Term]


def _levels_for(subscripts: Iterable[Subscript]) -> int:
    """Return the number of levels of lists that some subscripts need."""
    needed = removed = 0
    for axis, index in subscripts:
        needed, removed = max(needed, axis + removed + 1), removed + isinstance(index, int)
    return needed


@dataclass(frozen=True)
class Reference:
    """A column with any `[i]` and masks. It becomes a term once the operation on it is known."""

    #: The stored form. `prefix` has the fields that lead from it to the rows being filtered.
    node: Node
    prefix: Path
    piece: ast.expr
    path: Path = ()
    #: Each `[i]` or `[mask]`, in order.
    subscripts: tuple[Subscript, ...] = ()
    #: How many lists lie around the last field of `path`, less those that an `[i]` has removed.
    enclosing: int = 0

    @property
    def _indexed(self) -> int:
        """The number of levels of lists that the subscripts need."""
        return _levels_for(self.subscripts)

    @property
    def _removed(self) -> int:
        """The number of levels of lists that the `[i]` remove."""
        return sum(isinstance(index, int) for _, index in self.subscripts)

    def type(self, wanted: Wanted = (), lists: int = 0) -> Type:
        needed = max(lists + self._removed, self._indexed)
        found = type_at(self.node, self.prefix + self.path, wanted, needed)
        return found._replace(depth=found.depth - self._removed)

    def field(self, name: str, piece: ast.expr) -> "Reference":
        if not self.has(name):
            top = columns.at(self.node, self.prefix)
            problem = columns.no_column_text(top, ".".join((*self.path, name)))
            if not self.path and self.prefix[-1:] == (name,):
                problem += " The rows are that column itself: write col() for it, as in len(col())."
            raise UnknownName(problem, piece)
        enclosing = self.type((Kind.RECORD, Kind.TUPLE)).depth
        return replace(self, piece=piece, path=(*self.path, name), enclosing=enclosing)

    def has(self, name: str) -> bool:
        return bool(columns.at(self.node, (*self.prefix, *self.path, name)))

    def column(self, name: str | tuple[str, ...], piece: ast.expr) -> "Reference":
        """Return the column for `col(name)`. The name may be dotted, a tuple or a pattern."""
        top = columns.Fields(columns.at(self.node, self.prefix + self.path))
        try:
            path = columns.path_of(top, name, "")
        except (KeyError, ValueError) as error:
            raise UnknownName(str(error).removeprefix(": "), piece) from None
        return reduce(lambda found, field: found.field(field, piece), path, self)

    def list_axis(self, level: int, piece: ast.expr, what: str) -> int:
        """Return the axis of the lists that lie `level` lists deep, or else of the innermost."""
        depth = self.type(lists=level + 1).depth
        if not depth:
            raise Refusal(f"{what} needs a list, and this is {self.type()}", piece)
        return min(level, depth - 1)

    def item(self, index: int, piece: ast.expr) -> "Reference":
        axis = self.list_axis(self.enclosing, piece, "[i]")
        subscripts = (*self.subscripts, (axis, index))
        return replace(self, piece=piece, subscripts=subscripts, enclosing=axis)

    def masked(self, mask: Term, piece: ast.expr) -> "Reference":
        subscripts = (*self.subscripts, (mask.type.depth - 1, mask))
        return replace(self, piece=piece, subscripts=subscripts)

    def values(self, wanted: Wanted, lists: int = 0) -> Term:
        """Return the term for the column's values, inside at least `lists` lists if it has any.

        Of a union it takes the most wanted kind, from every member that has it, at any depth.
        """
        levels = by_depth(self.node, self.prefix + self.path)
        for least in (max(self._indexed, lists + self._removed), self._indexed):
            kinds = {one.kind for level in levels[least:] for one in level}
            if kind := next((one for one in wanted if one in kinds), None):
                break
        else:
            return self._term(with_kind(self.type(wanted, lists), wanted), has_values=True)
        # `[i]` finds nothing in a value without a list, but a mask takes it for a list of one.
        least = _levels_for(takewhile(lambda one: isinstance(one[1], int), self.subscripts))
        chosen = [
            (depth, one)
            for depth, level in enumerate(levels)
            for one in level
            if one.kind is kind and depth >= least
        ]
        (shallowest, _), (deepest, _) = chosen[0], chosen[-1]
        found = type_of([one for _, one in chosen], deepest - self._removed)
        if found.kind is Kind.UNION:
            raise Refusal(
                f"the members of this union hold {kind.value}s of types that do not go together. "
                "Pass a function instead",
                self.piece,
            )
        return self._term(found, True, shallowest if shallowest < deepest else None)

    def shape(self, depth: int) -> Term:
        """Return a term that reads only `depth` levels of lists, and which items are None."""
        depth = max(depth, self._indexed - self._removed)
        masks = (one for _, one in self.subscripts if isinstance(one, Term))
        shallowest = 0 if any(map(is_uneven, masks)) else None
        return self._term(Type(depth, Kind.UNKNOWN), False, shallowest)

    def _term(self, result: Type, has_values: bool, shallowest: int | None = None) -> Term:
        whole = result._replace(depth=result.depth + self._removed)
        term: Term = Column(whole, self.piece, (), self.prefix + self.path, has_values, shallowest)
        for axis, index in self.subscripts:
            if isinstance(index, int):
                inner = term.type._replace(depth=term.type.depth - 1)
                term = Item(inner, self.piece, (term,), axis, index)
            else:
                term = Masked(term.type, self.piece, (term, index))
        return term


class Need(NamedTuple):
    """A column to read, and how many levels of its lists: `_ALL_LEVELS` includes the values."""

    path: Path
    levels: int


def needs_of(term: Term) -> list[Need]:
    return [
        Need(one.path, _ALL_LEVELS if one.has_values else one.type.depth)
        for one in term.walk()
        if isinstance(one, Column)
    ]


def pruned_to(node: Node, needs: Sequence[Need]) -> Node:
    """Prune a form to what some needs ask for, so that `len(x)` reads offsets and no items."""
    if isinstance(node, Record):
        by_name: dict[str, list[Need]] = {}
        for path, levels in needs:
            if path:
                by_name.setdefault(path[0], []).append(Need(path[1:], levels))
        record = node.pruned(dict.fromkeys(by_name))
        assert isinstance(record, Record)
        return record.replace(
            children=tuple(pruned_to(one, by_name[n]) for n, one in record.fields())
        )
    if node.is_wrapper or node.is_union:
        return node.replace(children=tuple(pruned_to(child, needs) for child in node.children))
    if any(levels > MAX_DEPTH and not path for path, levels in needs) and not node.fields():
        return node
    if node.kind is Kind.LIST and (
        inside := [Need(path, max(n - 1, 0)) for path, n in needs if n or path]
    ):
        node = node.regular()
        return node.replace(children=(pruned_to(node.content, inside),))
    return node if node.kind is Kind.UNKNOWN else Unread()


def blank_dtype(items: Type) -> DType:
    """Return the dtype for an array of some type whose items are all None."""
    return integers.INT64 if items.is_decimal else items.dtype


def member_of(origin: Origin) -> Member:
    return Member(origin.tree.node, origin.wrapper)


def located(column: Column, tree: Tree) -> Located:
    """Find the lists of a column in a tree in memory, and the trees that store their items."""

    def enter(origin: Origin, level: int) -> SelectedLists | None:
        if origin.tree.node.kind is Kind.LIST:
            return origin.lists()
        may_be_alone = column.shallowest is not None and column.shallowest <= level
        is_alone = may_be_alone and (not column.has_values or member_of(origin).kind is column.kind)
        return origin.as_lists_of_one() if is_alone else None

    return locate(tree.all(), column.path, column.type.depth, enter)


def _strings(origin: Origin, decimal: logical.Decimal | None) -> Array:
    """Return strings as `bytes` objects, or the texts of decimals as scaled integers."""
    places = None
    if origin.chosen.present is not None or not origin.chosen.items.span:
        # Convert each distinct string once: many items may share one, as in a categorical.
        used, places = np.unique(origin.chosen.index, return_inverse=True)
        origin = origin._replace(chosen=Selection.at(used))
    content, starts, counts, missing, _ = origin.lists()
    buffer, stops = np.asarray(content.buffers[0]), starts + counts
    if decimal is None:
        data, ends = buffer.tobytes(), zip(starts.tolist(), stops.tolist(), strict=True)
        made = np.fromiter((data[start:stop] for start, stop in ends), object, len(starts))
    else:
        # `np.unique` has sorted the items that are None to the front. They have no text to parse.
        skipped = np.count_nonzero(missing)
        made = decimal.scaled(buffer, starts[skipped:], stops[skipped:])
        made = np.concatenate([np.zeros(skipped, made.dtype), made])
    return made if places is None else made[places]


def _items(origin: Origin, column: Column) -> Array:
    """Return one origin's value for each of a column's items, converted to the column's type."""
    wanted, decimal, present = column.type, member_of(origin).decimal, origin.chosen.present
    if column.ranks_of:
        return origin.chosen.index
    if wanted.kind in TEXT or decimal:
        with refusing(column.piece):
            items = _strings(origin, decimal)
    else:
        items = origin.numbers()
    if wanted.is_decimal:
        shift = integers.scale_of(wanted) - (decimal.scale if decimal else 0)
        return np.asarray(integers.multiplied(integers.narrowed(items), 10**shift))
    if items.dtype.kind in "iu" and wanted.dtype.kind in "fc":
        used = items if present is None else items[present]
        if not with_floats(operator.eq, used, used.astype(wanted.dtype)).all():
            raise Refusal(
                "this union has floats, and integers that a float cannot hold. Pass a function",
                column.piece,
            )
    return items if wanted.is_wide else items.astype(wanted.dtype, copy=False)


def of_column(column: Column, tree: Tree) -> FlatColumn:
    """Return the values of a column, from a tree in memory that has the column."""
    found = located(column, tree)
    if not column.has_values:
        return FlatColumn(found.levels, np.broadcast_to(False, found.length), found.present)
    origins = [one for one in found.origins if member_of(one).kind is column.kind]
    arrays = [_items(origin, column) for origin in origins]
    if len(arrays) > 1 and (column.type.is_wide or column.type.is_decimal):
        dtype = integers.holding(list(map(integers.span_of, arrays)))
        arrays = [one.astype(dtype) for one in arrays]
    return found._replace(origins=origins).column(arrays, blank_dtype(column.type))
