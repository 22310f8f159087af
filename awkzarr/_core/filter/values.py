"""The values of a column, held as the type that an expression gave the column says."""

import operator

import numpy as np

from awkzarr._core.filter import arithmetic
from awkzarr._core.filter.comparisons import with_floats
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.references import Member
from awkzarr._core.filter.terms import TEXT, Column, Type
from awkzarr._core.layout import logical
from awkzarr._core.layout.flat_column import (
    FlatColumn,
    Located,
    Origin,
    SelectedLists,
    Selection,
    locate,
)
from awkzarr._core.layout.node import DType, Kind, Tree
from awkzarr._core.ranges import Array


def blank_dtype(items: Type) -> DType:
    """Return the dtype for an array of some type whose items are all None."""
    return arithmetic.INT64 if items.is_decimal else items.dtype


def member_of(origin: Origin) -> Member:
    return Member(origin.tree.node, origin.wrapper)


def located(column: Column, tree: Tree) -> Located:
    """Find the lists of a column in a tree in memory, and the trees that store their items."""

    def enter(origin: Origin, level: int) -> SelectedLists | None:
        if origin.tree.node.kind is Kind.LIST:
            return origin.lists()
        may_be_alone = column.shallowest is not None and column.shallowest <= level
        is_alone = may_be_alone and member_of(origin).kind is column.kind
        return origin.as_lists_of_one() if is_alone else None

    return locate(tree.all(), column.path, column.type.depth, enter)


def _strings(origin: Origin, decimal: logical.Decimal | None) -> Array:
    """Return strings as `bytes` objects, or the texts of decimals as scaled integers."""
    places = None
    if origin.chosen.present is not None or not origin.chosen.items.span:
        # Convert each string once, however many items it serves, as a category does.
        used, places = np.unique(origin.chosen.index, return_inverse=True)
        origin = origin._replace(chosen=Selection.at(used))
    content, starts, counts, missing, _ = origin.lists()
    buffer, stops = np.asarray(content.buffers[0]), starts + counts
    if decimal is None:
        data, ends = buffer.tobytes(), zip(starts.tolist(), stops.tolist(), strict=True)
        made = np.fromiter((data[start:stop] for start, stop in ends), object, len(starts))
    else:
        # The places of None have been sorted to the front, and have no text.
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
        shift = arithmetic.scale_of(wanted) - (decimal.scale if decimal else 0)
        return np.asarray(arithmetic.times(arithmetic.narrowed(items), 10**shift))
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
        dtype = arithmetic.holding(list(map(arithmetic.span_of, arrays)))
        arrays = [one.astype(dtype) for one in arrays]
    return found._replace(origins=origins).column(arrays, blank_dtype(column.type))
