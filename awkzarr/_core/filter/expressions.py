"""A filter expression, checked against a form."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.filter import columns, evaluation, integers, operations, skipping
from awkzarr._core.filter.checking import Checker, Expr, text_and_values
from awkzarr._core.filter.columns import Need, located, member_of, needs_of, only
from awkzarr._core.filter.parsing import Parsed, Refusal, UnknownName, refusing
from awkzarr._core.filter.terms import (
    TEXT,
    Column,
    Constant,
    Integers,
    Item,
    Logic,
    Reduce,
    Term,
    Type,
    counts,
    digits_of,
)
from awkzarr._core.layout import assembly, builders, logical
from awkzarr._core.layout.assembly import build, take
from awkzarr._core.layout.flat_column import FlatColumn, Origin, both, with_none
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.node import DType, Kind, Layout, Node, Path, Tree
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.threads import cached_property

#: Gives some rows in some form, in one or more trees in memory.
Read = Callable[[Node, Ranges], Iterable[Tree]]
#: Gives some rows, less those that a test of their stored part leaves out.
Narrow = Callable[[Ranges, Callable[[Tree], Ranges]], Ranges]
# For fewer rows, checking their integers is quicker than looking at their part's ranges.
_FEWEST_ROWS = 50_000


class _Stage(NamedTuple):
    """Conditions that can be judged, in turn, from one read."""

    terms: list[Term]
    #: The form to read: the stored one, less all that the terms do not look at.
    node: Node


class Condition:
    """`FilterError` unless the text gives one boolean for each row of `array[prefix]`.

    `node` is the form of that `array`, and `where` is what an error calls it.
    """

    def __init__(self, given: str | Expr, node: Node, prefix: Path, where: str) -> None:
        text, values = text_and_values(given)
        self._parsed, self._node = Parsed(text, where), node
        try:
            self._term = Checker(node, prefix, self._parsed, values).condition()
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        #: The columns that it looks at.
        self.paths = list(dict.fromkeys(need.path for need in needs_of(self._term)))

    @cached_property
    def node(self) -> Node:
        """The form with all that it looks at."""
        return only(self._node, needs_of(self._term))

    @cached_property
    def _stages(self) -> list[_Stage]:
        """The conditions of its outermost `and`. A row must meet them all."""
        stages: list[_Stage] = []
        read: set[Need] = set()
        for term in _conjuncts(self._term):
            needs = needs_of(term)
            if stages and read.issuperset(needs):
                stages[-1].terms.append(term)
            else:
                read = set(needs)
                stages.append(_Stage([term], only(self._node, needs)))
        return stages

    def passing(self, rows: Ranges, read: Read, narrow: Narrow | None = None) -> Ranges:
        """Those of some rows for which it is True. Each stage reads only the rows that are left."""
        has_checks = any(isinstance(x, Integers) and x.is_checked for x in self._term.descend())
        is_in_range = bool(has_checks and narrow and not narrow(rows, self._rows_to_check).count)
        try:
            for stage in self._stages:
                if rows.count:
                    found, first = [], 0
                    for tree in read(stage.node, rows):
                        found.append(_passing(stage.terms, tree, is_in_range).shifted(first))
                        first += tree.length
                    rows = rows.pick(Ranges.joined(found))
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        return rows

    @cached_property
    def _forms(self) -> dict[Path, Node]:
        return skipping.forms_of(self._term, self._node)

    def possible_rows(self, part: Tree) -> Ranges:
        """The rows of a stored part that its statistics do not rule out."""
        return skipping.possible_rows(self._term, self._forms, part)

    def _rows_to_check(self, part: Tree) -> Ranges:
        if part.length < _FEWEST_ROWS:
            return part.all().rows
        return skipping.unproven_rows(self._term, self._forms, part)


def _passing(terms: Sequence[Term], tree: Tree, is_in_range: bool) -> Ranges:
    rows = left = tree.all().rows
    for term in terms:
        # A term sees no row that an earlier one dropped, so the earlier one can guard it.
        tree = tree if left.count == tree.length else assembly.take(tree, left)
        left = Ranges.where(evaluation.is_true(term, tree, is_in_range=is_in_range))
        rows = rows.pick(left)
    return rows


def _conjuncts(term: Term) -> Iterator[Term]:
    if isinstance(term, Logic) and term.is_and:
        for operand in term.operands:
            yield from _conjuncts(operand)
    else:
        yield term


# JOINED: The values of a term as rows that can be stored, with their logical types.


_CATEGORICAL = {"__array__": "categorical"}


def tree_of(term: Term, node: Node, tree: Tree, dtype: DType | None) -> Tree:
    """For the rows of a tree of the form `node`. `dtype` is for integers that are wide."""
    if isinstance(term, Constant):
        return take(split(_of_constant(term)), Ranges.at(np.zeros(tree.length, np.int64)))
    if term.type.order is not None:
        values = evaluation.values_of(operations.ranks_of(term), tree)
        content = build(operations.members_of(term.type.order))
        layout = _categorical(values, content, logical.Ordered().parameters())
    elif (depth := _stored_depth(term, node)) is not None:
        values, origin = _places(term, depth, tree)
        is_item = depth == _column(term).type.depth
        layout = _stored(
            values, origin, term.type.meanings if is_item else member_of(origin).meanings
        )
    else:
        values = evaluation.values_of(term, tree)
        layout = with_none(_items(values.values(), term, dtype), values.present)
    found = split(values.nested(layout))
    return take(found, found.all().rows)


def _of_constant(term: Constant) -> Layout:
    value, found = term.value, term.type
    if value is None:
        return ak.to_layout([None])
    if found.is_decimal:
        digits_of(term)
        with refusing(term.piece):
            kind = logical.Decimal.holding([value])
        value, found = int(integers.scaled(value, kind.scale)), found._replace(meanings=(kind,))
    elif found.is_integer:
        found = found._replace(dtype=integers.holding([found.span], [found.dtype]))
        if not found.is_integer:
            raise Refusal("this number does not fit in 64 bits", term.piece)
    elif found.kind is Kind.STRING:
        value = value.decode(errors="replace").encode()
    return _items(np.array([value], found.dtype), replace(term, type=found), None)


def _stated(meanings: tuple[LogicalType, ...]) -> dict[str, Any]:
    return {key: value for one in meanings for key, value in one.parameters().items()}


def _items(data: Array, term: Term, settled: DType | None) -> Layout:
    found: Type = term.type
    parameters = _stated(found.meanings)
    if found.is_decimal:
        with refusing(term.piece):
            joined, lengths = integers.decimal_type(found).texts(data)
        return builders.cut_strings(joined, lengths, text=True, parameters=parameters)
    if found.kind in TEXT:
        return builders.strings(
            data.tolist(), text=found.kind is Kind.STRING, parameters=parameters
        )
    if found.is_wide:
        dtype = integers.holding([integers.span_of(data)], [settled or integers.INT64])
        if dtype == integers.OBJECT or dtype != (settled or dtype):
            raise Refusal(
                "some results are negative and others too large for int64, so no dtype holds them "
                "all. To compute in floats, multiply an operand by 1.0",
                term.piece,
            )
        data = data.astype(dtype, copy=False)
    return ak.contents.NumpyArray(data, parameters=parameters)


def _categorical(places: FlatColumn, content: Layout, parameters: dict[str, Any]) -> Layout:
    _, index, present = places
    if present is None or present.all():
        kind = ak.contents.IndexedArray
    else:
        kind, index = ak.contents.IndexedOptionArray, np.where(present, index, -1)
    return kind(ak.index.Index64(index), content, parameters=_CATEGORICAL | parameters)


# What only picks among a column's items, as `x`, `x[0]` and `min(x)` do, gives the stored items
# themselves if their values do not tell all about them: categories, or a tensor's shape.


def _picks(term: Term) -> bool:
    return isinstance(term, Item) or (isinstance(term, Reduce) and term.reduction.picks)


def _column(term: Term) -> Term:
    return _column(term.operands[0]) if _picks(term) else term


def _opened(term: Term) -> int:
    """How many levels of its column's lists a term looks into."""
    if not _picks(term):
        return 0
    inner = term.operands[0]
    axis = term.axis if isinstance(term, Item) else inner.type.depth - 1
    return max(_opened(inner), axis + 1 + _column(term).type.depth - inner.type.depth)


def _stored_depth(term: Term, node: Node) -> int | None:
    """How many lists deep in their column lie the stored things that a term gives whole."""
    if not isinstance(column := _column(term), Column):
        return None
    for depth, level in enumerate(columns.by_depth(node, column.path)):
        if len(level) != 1:
            break
        is_item = depth == column.type.depth
        is_whole = level[0].whole_types or (is_item and level[0].is_categorical)
        if is_whole and depth >= _opened(term) and not level[0].node.fields():
            return depth
    return None


def _places(term: Term, depth: int, tree: Tree) -> tuple[FlatColumn, Origin]:
    """In place of each of a term's things, its row in the tree that stores it."""
    if isinstance(term, Column):
        column = replace(term, type=term.type._replace(depth=depth))
        found = located(column, tree)
        origin = next(one for one in found.origins if not one.path)
        return FlatColumn(found.levels, origin.chosen.index, origin.chosen.present), origin
    places, origin = _places(term.operands[0], depth, tree)
    if isinstance(term, Item):
        return places.item(term.axis, term.index), origin
    assert isinstance(term, Reduce)
    items = evaluation.values_of(term.operands[0], tree)
    with np.errstate(invalid="ignore"):
        best = evaluation.reduced(term, items).data
    best = np.repeat(best, np.diff(items.levels[-1].offsets))
    is_best = (items.data == best) | (items.data != items.data)
    candidates = places._replace(present=both(places.present, is_best))
    return evaluation.reduced(replace(term, type=counts(0)), candidates), origin


def _stored(places: FlatColumn, origin: Origin, meanings: tuple[LogicalType, ...]) -> Layout:
    member, tree = member_of(origin), origin.tree
    if not member.is_categorical:
        tree = take(tree, Ranges.at(places.values()))
    content = build(tree)
    own = {key: value for key, value in content.parameters.items() if key == "__array__"}
    content = content.copy(parameters=own | _stated(meanings))
    if member.is_categorical:
        return _categorical(places, content, {})
    return with_none(content, places.present)


# JOINED: An expression that gives the values of a new field.


#: Gives, in some form, all the rows of a dataset but those that a test of their part leaves out.
Scan = Callable[[Node, Callable[[Tree], Ranges]], Iterable[Tree]]


class Expression:
    """`FilterError` unless the text gives numbers, booleans, times or strings, perhaps in lists.

    Some integers, such as the sum of two int64, are int64 unless a value needs uint64. With `scan`,
    that is settled once for all rows; without, for each tree that `values` gets.
    """

    def __init__(self, given: str | Expr, node: Node, where: str, scan: Scan | None = None) -> None:
        text, values = text_and_values(given)
        advice = ""
        if isinstance(given, str) and len(text) < 100:
            advice = f"To store the text itself, quote it again: {printable(repr(repr(text)))}"
        self._parsed, self._stored = Parsed(text, where, advice), node
        try:
            self._term = Checker(node, (), self._parsed, values).value()
            #: The form to read: the stored one, less all that it does not look at.
            self.node = only(node, needs_of(self._term))
            self._check_names(bool(self._parsed.names & values.keys()))
            self._dtype = self._settled(scan) if scan and self._term.type.is_wide else None
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None

    def _check_names(self, has_values: bool) -> None:
        """Text such as 2024-10-12 is a valid expression too."""
        tree = self._parsed.tree
        is_arithmetic = any(isinstance(one, ast.BinOp) for one in ast.walk(tree))
        if is_arithmetic and not has_values and not needs_of(self._term):
            raise UnknownName(
                "this is arithmetic that names no column. For a number, pass the number", tree
            )

    def _settled(self, scan: Scan) -> DType:
        forms = skipping.forms_of(self._term, self._stored)
        for tree in scan(self.node, lambda part: skipping.unproven_rows(self._term, forms, part)):
            if integers.span_of(evaluation.values_of(self._term, tree).values())[1] >= 2**63:
                return integers.UINT64
        return integers.INT64

    def values(self, tree: Tree) -> Tree:
        """For rows in the form `node`. The result is optional only where it has a None."""
        try:
            return tree_of(self._term, self.node, tree, self._dtype)
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
