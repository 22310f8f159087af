"""Finds the places of new items in stored lists, so that late samples land where they belong."""

import numpy as np

from awkzarr._core.edit.grouping import Grouping, only
from awkzarr._core.keys.sorting import order_of
from awkzarr._core.keys.values import KeyColumn, Keys, Numbers
from awkzarr._core.layout import assembly
from awkzarr._core.layout.common_form import concatenated
from awkzarr._core.layout.indexed import positions_of
from awkzarr._core.layout.lists import lists_of
from awkzarr._core.layout.node import Piece, Tree
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from
from awkzarr._core.read import batches
from awkzarr._core.read.view import View, in_order

_STRETCH_BYTES = 16 << 20


def behind(view: View, rows: Ranges, new: Tree, grouping: Grouping) -> Ints | None:
    """Return `Patch.behind` for the sorted lists `new`, or None if all their items go at the end.

    `new` has a list for each of the dataset's ordered `rows`, whose own lists are not None. A new
    item goes after the last stored item that does not sort after it.
    """
    offsets = np.asarray(new.buffers[0])
    names = list(dict.fromkeys(path[0] for path in grouping.order_by))
    items, view = only(new.child(0), names), view.keeping([(grouping.into, n) for n in names])
    # Most lists get no late item, and their last stored item and first new one show that.
    firsts = assembly.take(items, Ranges.at(offsets[:-1]))
    lasts = _last_items(view, rows)
    late = np.flatnonzero(_counts(lasts, firsts, np.arange(rows.count + 1), grouping))
    if not len(late):
        return None
    found, done = np.zeros(items.length, np.int64), 0
    for stored in batches.trees(view, rows.pick(Ranges.at(late)), _STRETCH_BYTES):
        some = late[done : (done := done + stored.length)]
        places = Ranges.of(offsets[some], offsets[some + 1])
        bounds = offsets_from(offsets[some + 1] - offsets[some])
        found[places.indices] = _counts(stored, assembly.take(items, places), bounds, grouping)
    return found


def _last_items(view: View, rows: Ranges) -> Tree:
    """Read some rows with only the last item of each list."""
    stored = view.located(rows)
    cutting = assembly.cut(view.node, view.source.pieces(stored.cover()), [slice(-1, None)])
    tree = assembly.run(cutting, view.source.fetcher(SILENT))
    return in_order(Piece(tree, stored.within(stored.cover())))


def lists_in(rows: Tree) -> tuple[Array, Piece]:
    """Return which rows in memory have a list in their only field, and those lists."""
    present, piece = np.ones(rows.length, bool), rows.all()
    for is_field in (False, True):
        piece = piece.into(piece.tree.child(0)) if is_field else piece
        index, content = assembly.run(positions_of(piece))
        present[present], piece = index >= 0, Piece(content, Ranges.at(index[index >= 0]))
    return present, piece


def _counts(stored: Tree, new: Tree, offsets: Array, grouping: Grouping) -> Ints:
    """Count, for each new item, the stored items at the end of its list that sort after it.

    `stored` has rows with one list each, and `offsets` shares the `new` items among those rows.
    """
    own, (content, some, _) = assembly.run(lists_of(lists_in(stored)[1]))
    old, lengths = assembly.take(content, some), np.diff(own)
    both = concatenated([old, new], f"{grouping.where}: ")
    numbers = np.arange(stored.length)
    lists = np.concatenate([numbers.repeat(lengths), numbers.repeat(np.diff(offsets))])
    columns = [KeyColumn(Numbers(lists), None), *grouping.order_in(both).columns]
    ranks = np.empty(both.length, np.int64)
    ranks[order_of(Keys(columns, both.length), [False] * len(columns))] = np.arange(both.length)
    # The least rank from each stored item on rises, even where a list is not sorted.
    least = np.minimum.accumulate(ranks[: old.length][::-1])[::-1]
    ends = offsets_from(lengths)[1:][lists[old.length :]]
    found: Ints = ends - np.searchsorted(least, ranks[old.length :])
    return found
