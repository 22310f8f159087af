"""The two uses of an expression: a `Condition` picks rows, and an `Expression` gives a field."""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.filter import columns, evaluation, integers, operations, skipping
from awkzarr._core.filter.checking import Checker, Expr, text_and_values
from awkzarr._core.filter.columns import Need, located, member_of, needs_of, pruned_to
from awkzarr._core.filter.parsing import Parsed, Refusal, UnknownName, refusing
from awkzarr._core.filter.probes import Search, conjuncts, search_for
from awkzarr._core.filter.terms import (
    TEXT,
    Column,
    Constant,
    Integers,
    Item,
    Masked,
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

#: `read(form, rows)` reads some rows in some form, as one or more trees in memory.
Read = Callable[[Node, Ranges], Iterable[Tree]]
#: `narrow(rows, search)` keeps only the rows that a search does not rule out.
Narrow = Callable[[Ranges, Search], Ranges]
#: `scan(search)` reads the rows of a dataset that a search does not rule out, in the search's form.
Scan = Callable[[Search], Iterable[Tree]]

# In a part with fewer rows than this, checking each integer for overflow is quicker than reading
# the part's statistics.
_FEWEST_ROWS = 50_000
_CATEGORICAL = {"__array__": "categorical"}


class _Stage(NamedTuple):
    """Conditions that can be computed, one after another, from one read."""

    terms: list[Term]
    #: The stored form, pruned to what the terms read.
    node: Node


class Condition:
    """A filter on the rows `array[prefix]`, for an array of the form `node`.

    Raises `FilterError` unless the text gives one boolean for each row. `where` names the array in
    errors.
    """

    def __init__(self, given: str | Expr, node: Node, prefix: Path, where: str) -> None:
        text, values = text_and_values(given)
        self._parsed, self._node = Parsed(text, where), node
        try:
            self._term = Checker(node, prefix, self._parsed, values).condition()
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        #: The columns that the filter reads.
        self.paths = list(dict.fromkeys(need.path for need in needs_of(self._term)))

    @cached_property
    def node(self) -> Node:
        """The stored form, pruned to what the filter reads."""
        return pruned_to(self._node, needs_of(self._term))

    @cached_property
    def _stages(self) -> list[_Stage]:
        """The operands of the filter's outermost `and`, grouped by the columns that they read."""
        stages: list[_Stage] = []
        read: set[Need] = set()
        for term in conjuncts(self._term):
            needs = needs_of(term)
            if stages and read.issuperset(needs):
                stages[-1].terms.append(term)
            else:
                read = set(needs)
                stages.append(_Stage([term], pruned_to(self._node, needs)))
        return stages

    def passing(self, rows: Ranges, read: Read, narrow: Narrow | None = None) -> Ranges:
        """Return the rows for which the filter is True.

        Each stage reads only the rows that the earlier stages have left.
        """
        has_checks = any(isinstance(x, Integers) and x.is_checked for x in self._term.walk())
        to_check = Search(self.node, self._rows_to_check)
        is_in_range = bool(has_checks and narrow and not narrow(rows, to_check).count)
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

    @cached_property
    def search(self) -> Search:
        return search_for(self._term, self._node, self.node)

    def _rows_to_check(self, part: Tree) -> Ranges:
        """Return the rows of a stored part whose integers must be checked for overflow."""
        if part.length < _FEWEST_ROWS:
            return part.all().rows
        return skipping.unproven_rows(self._term, self._forms, part)


def _passing(terms: Sequence[Term], tree: Tree, is_in_range: bool) -> Ranges:
    rows = left = tree.all().rows
    for term in terms:
        # A term sees no row that an earlier term dropped, so `n != 0 and x // n > 1` cannot fail.
        tree = tree if left.count == tree.length else assembly.take(tree, left)
        left = Ranges.where(evaluation.is_true(term, tree, is_in_range=is_in_range))
        rows = rows.pick(left)
    return rows


class Expression:
    """An expression that gives the values of a field, for rows of the form `node`.

    Raises `FilterError` unless the text gives numbers, booleans, times or strings, perhaps in
    lists.

    Some integers, such as the sum of two int64, are int64 unless a value needs uint64. With `scan`,
    that is decided once for all rows. Without it, each call of `values` decides anew.
    """

    def __init__(self, given: str | Expr, node: Node, where: str, scan: Scan | None = None) -> None:
        text, values = text_and_values(given)
        advice = ""
        if isinstance(given, str) and len(text) < 100:
            advice = f"To store the text itself, quote it again: {printable(repr(repr(text)))}"
        self._parsed, self._stored = Parsed(text, where, advice), node
        try:
            self._term = Checker(node, (), self._parsed, values).value()
            #: The stored form, pruned to what the expression reads.
            self.node = pruned_to(node, needs_of(self._term))
            self._check_names(bool(self._parsed.names & values.keys()))
            self._dtype = self._wide_dtype(scan) if scan and self._term.type.is_wide else None
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None

    def _check_names(self, has_values: bool) -> None:
        """Refuse text, such as 2024-10-12, that is a valid expression but was hardly meant so."""
        tree = self._parsed.tree
        is_arithmetic = any(isinstance(one, ast.BinOp) for one in ast.walk(tree))
        if is_arithmetic and not has_values and not needs_of(self._term):
            raise UnknownName(
                "this is arithmetic that names no column. For a number, pass the number", tree
            )

    def _wide_dtype(self, scan: Scan) -> DType:
        """Return uint64 if any row's result needs it, and else int64."""
        forms = skipping.forms_of(self._term, self._stored)
        for tree in scan(Search(self.node, partial(skipping.unproven_rows, self._term, forms))):
            if integers.span_of(evaluation.values_of(self._term, tree).values())[1] >= 2**63:
                return integers.UINT64
        return integers.INT64

    def values(self, tree: Tree) -> Tree:
        """Compute the field for rows of the form `self.node`, as an option only if need be."""
        try:
            return _result_tree(self._term, self.node, tree, self._dtype)
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None


def _result_tree(term: Term, node: Node, tree: Tree, dtype: DType | None) -> Tree:
    """Return a term's values as rows to store, with their logical types.

    `tree` has the form `node`. `dtype` is the dtype for wide integers, if it has been decided.
    """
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
    """Return the layout for a term's innermost items, none of which is None."""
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


def _picks(term: Term) -> bool:
    """Whether a term only picks among its operand's items, as `[i]`, a mask and `min` do."""
    return isinstance(term, Item | Masked) or (isinstance(term, Reduce) and term.reduction.picks)


def _column(term: Term) -> Term:
    """Return the term below any `[i]`, mask, `min` and `max`: `x` for `min(x)[0]`."""
    return _column(term.operands[0]) if _picks(term) else term


def _opened(term: Term) -> int:
    """Return how many levels of its column's lists a term looks into."""
    if not _picks(term):
        return 0
    inner = term.operands[0]
    axis = term.axis if isinstance(term, Item | Masked) else inner.type.depth - 1
    return max(_opened(inner), axis + 1 + _column(term).type.depth - inner.type.depth)


def _stored_depth(term: Term, node: Node) -> int | None:
    """Return how many lists deep a term's results lie in their column, if they must be copied.

    A term such as `x`, `x[0]` or `min(x)` copies the stored items if their values do not tell all
    about them, as with categories or tensors. For any other term, the result is None.
    """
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
    """Return a term's results as their row numbers in the tree that stores them, and that tree."""
    if isinstance(term, Column):
        column = replace(term, type=term.type._replace(depth=depth))
        found = located(column, tree)
        origin = next(one for one in found.origins if not one.path)
        return FlatColumn(found.levels, origin.chosen.index, origin.chosen.present), origin
    places, origin = _places(term.operands[0], depth, tree)
    if isinstance(term, Item):
        return places.item(term.axis, term.index), origin
    if isinstance(term, Masked):
        return evaluation.masked(term, places, tree), origin
    assert isinstance(term, Reduce)
    items = evaluation.values_of(term.operands[0], tree)
    with np.errstate(invalid="ignore"):
        best = evaluation.reduced(term, items).data
    best = np.repeat(best, np.diff(items.levels[-1].offsets))
    is_best = (items.data == best) | (items.data != items.data)
    candidates = places._replace(present=both(places.present, is_best))
    return evaluation.reduced(replace(term, type=counts(0)), candidates), origin


def _stored(places: FlatColumn, origin: Origin, meanings: tuple[LogicalType, ...]) -> Layout:
    """Copy the stored items that `_places` found, with the logical types `meanings`."""
    member, tree = member_of(origin), origin.tree
    if not member.is_categorical:
        tree = take(tree, Ranges.at(places.values()))
    content = build(tree)
    own = {key: value for key, value in content.parameters.items() if key == "__array__"}
    content = content.copy(parameters=own | _stated(meanings))
    if member.is_categorical:
        return _categorical(places, content, {})
    return with_none(content, places.present)
