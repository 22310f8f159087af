"""The values of a term as rows that can be stored, with their logical types."""

from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.filter import constants, decimals, evaluation, integers, members, ranks
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import TEXT, Column, Constant, Item, Reduce, Term, Type, counts
from awkzarr._core.filter.values import Origin, Present, Values, both, origins_of
from awkzarr._core.layout import logical
from awkzarr._core.layout.base import DType, Kind, Layout, Node, Tree
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.plan import build, take
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

_CATEGORICAL = {"__array__": "categorical"}


def tree_of(term: Term, node: Node, tree: Tree, dtype: DType | None) -> Tree:
    """For the rows of a tree of the form `node`. `dtype` is for integers that are wide."""
    if isinstance(term, Constant):
        return take(split(_of_constant(term)), Ranges.at(np.zeros(tree.length, np.int64)))
    if term.type.order is not None:
        values = evaluation.values_of(ranks.of(term), tree)
        content = build(ranks.members_of(term.type.order))
        layout = _categorical(values, content, logical.Ordered().parameters())
    elif (depth := _stored_depth(term, node)) is not None:
        values, origin = _places(term, depth, tree)
        is_item = depth == _column(term).type.depth
        layout = _stored(values, origin, term.type.meanings if is_item else origin.member.meanings)
    else:
        values = evaluation.values_of(term, tree)
        data = values.data if values.present is None else values.data[values.present]
        layout = _optional(_items(data, term, dtype), values.present)
    for offsets, present in reversed(values.levels):
        kept = offsets if present is None else np.append(offsets[:-1][present], offsets[-1])
        layout = _optional(ak.contents.ListOffsetArray(ak.index.Index64(kept), layout), present)
    found = split(layout)
    return take(found, found.all().rows)


def _of_constant(term: Constant) -> Layout:
    value, found = term.value, term.type
    if value is None:
        return ak.to_layout([None])
    if found.is_decimal:
        constants.digits_of(term)
        with refusing(term.piece):
            kind = logical.Decimal.holding([value])
        value, found = int(decimals.scaled(value, kind.scale)), found._replace(meanings=(kind,))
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
            return _strings(*decimals.type_of(found).texts(data), Kind.STRING, parameters)
    if found.kind in TEXT:
        offsets = offsets_from(np.fromiter(map(len, data), np.int64, len(data)))
        return _strings(offsets, np.frombuffer(b"".join(data), np.uint8), found.kind, parameters)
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


def _strings(offsets: Ints, data: Array, kind: Kind, parameters: dict[str, Any]) -> Layout:
    inner = {"__array__": "char" if kind is Kind.STRING else "byte"}
    return ak.contents.ListOffsetArray(
        ak.index.Index64(offsets),
        ak.contents.NumpyArray(data, parameters=inner),
        parameters=parameters | {"__array__": kind.value},
    )


def _optional(layout: Layout, present: Present) -> Layout:
    """The layout has only the things that are present."""
    if present is None or present.all():
        return layout
    index = ak.index.Index64(np.where(present, np.cumsum(present) - 1, -1))
    return ak.contents.IndexedOptionArray(index, layout)


def _categorical(places: Values, content: Layout, parameters: dict[str, Any]) -> Layout:
    _, index, present = places
    if present is None or present.all():
        kind = ak.contents.IndexedArray
    else:
        kind, index = ak.contents.IndexedOptionArray, np.where(present, index, -1)
    return kind(ak.index.Index64(index), content, parameters=_CATEGORICAL | parameters)


# What only picks among a column's items, as `x`, `x[0]` and `min(x)` do, gives the stored items
# themselves if their values do not tell all about them: categories, or a tensor's shape.


def _picks(term: Term) -> bool:
    return isinstance(term, Item) or (isinstance(term, Reduce) and term.name in ("min", "max"))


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
    for depth, level in enumerate(members.by_depth(node, column.path)):
        if len(level) != 1:
            break
        is_item = depth == column.type.depth
        is_whole = level[0].whole_types or (is_item and level[0].is_categorical)
        if is_whole and depth >= _opened(term) and not level[0].node.fields():
            return depth
    return None


def _places(term: Term, depth: int, tree: Tree) -> tuple[Values, Origin]:
    """In place of each of a term's things, its row in the tree that stores it."""
    if isinstance(term, Column):
        column = replace(term, type=term.type._replace(depth=depth))
        levels, origins, count = origins_of(column, tree)
        origin = next(one for one in origins if not one.path)
        at = np.arange(count) if origin.at is None else origin.at
        return Values(levels, at, at >= 0), origin
    places, origin = _places(term.operands[0], depth, tree)
    if isinstance(term, Item):
        return evaluation.item(term, places), origin
    assert isinstance(term, Reduce)
    items = evaluation.values_of(term.operands[0], tree)
    with np.errstate(invalid="ignore"):
        best = evaluation.reduced(term, items).data
    best = np.repeat(best, np.diff(items.levels[-1].offsets))
    is_best = (items.data == best) | (items.data != items.data)
    candidates = places._replace(present=both(places.present, is_best))
    return evaluation.reduced(replace(term, type=counts(0)), candidates), origin


def _stored(places: Values, origin: Origin, meanings: tuple[LogicalType, ...]) -> Layout:
    member, tree = origin.member, origin.tree
    if not member.is_categorical:
        at = places.data if places.present is None else places.data[places.present]
        tree = take(tree, Ranges.at(at))
    content = build(tree)
    own = {key: value for key, value in content.parameters.items() if key == "__array__"}
    content = content.copy(parameters=own | _stated(meanings))
    if member.is_categorical:
        return _categorical(places, content, {})
    return _optional(content, places.present)
