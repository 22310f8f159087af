"""Finds, sorts and compares the rows of a view by their keys."""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from awkzarr._core.errors import NoSuchName
from awkzarr._core.filter.given_keys import GivenKeys
from awkzarr._core.filter.keys import Key, refusing
from awkzarr._core.filter.probes import search_for
from awkzarr._core.keys.matching import KeyTable
from awkzarr._core.keys.sorting import order_of, order_of_integers
from awkzarr._core.keys.values import Keys
from awkzarr._core.layout import columns
from awkzarr._core.layout.columns import Columns
from awkzarr._core.layout.node import Path
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ints, Ranges, offsets_from
from awkzarr._core.read import batches, selecting
from awkzarr._core.read.view import View


def paths_of(view: View, on: Columns) -> list[Path]:
    return paths_in(columns.Fields(view.top), on, view.name)


def paths_in(top: columns.Fields, on: Columns, where: str) -> list[Path]:
    """Return the paths of the columns that `on=` or `by=` names, in that order."""
    if isinstance(on, Iterable) and not isinstance(on, str | bytes | tuple | Set):
        on = list(on)
    if not isinstance(on, str | list | tuple) or not (on or isinstance(on, str)):
        raise TypeError(f"a key is a column or a list of columns, not {on!r:.100}")
    if isinstance(on, tuple) and len(found := columns.resolve(top, on, where)) == 1:
        return found
    paths = [columns.path_of(top, one, where) for one in ([on] if isinstance(on, str) else on)]
    if len(set(paths)) < len(paths):
        raise ValueError(f"{where}: name each column of a key only once")
    return paths


def key_of(view: View, on: Columns) -> Key:
    return Key.at(view.node, [(*view.prefix, *path) for path in paths_of(view, on)], view.name)


def key_batches(view: View, rows: Ranges, key: Key) -> Iterator[Keys]:
    """Yield the keys of some rows, in their order and in bounded memory."""
    size = selecting.EXPRESSION_BYTES
    for some in batches.planned(view, rows, size, key.node):
        yield from map(key.of, batches.bounded_trees(view, some, size, key.node))


def _all_keys(view: View, key: Key) -> Keys:
    tree, rows, _ = view.piece(view.all, view.source.fetcher(SILENT), key.node)
    return key.of(tree) if rows.span else key.of(tree).take(rows.indices)


class Matches(NamedTuple):
    """The rows of a view that have one of some given keys."""

    #: The rows' numbers, in ascending order.
    rows: Ranges
    #: For each of those rows, the position of the first given key that equals the row's.
    keys: Ints
    #: For each given key, the position of the first one that equals it, or else its own.
    firsts: Ints


def matches(view: View, key: Key, given: GivenKeys) -> Matches:
    """Find the rows with some keys, by an index and by statistics where those help."""
    with refusing(view.name):
        term = given.term(key)
    stored = view.located(view.all)
    left = view.source.possible(stored.cover(), search_for(term, view.node, key.node))
    found, first = np.empty(left.count, np.int64), 0
    for keys in key_batches(view.at_stored(left), Ranges.between(0, left.count), key):
        found[first : first + keys.length] = term.table.find(keys)
        first += keys.length
    hits, found = left.pick(Ranges.where(found >= 0)), found[found >= 0]
    rows = stored.ranks_among(hits)
    if not stored.ordered:
        found = stored.pick(rows).within(hits).take(found)
    firsts = np.arange(given.length)
    firsts[term.table.repeats] = term.table.originals
    return Matches(rows, found, firsts)


def lookup(view: View, key: Key, given: GivenKeys, *, may_lack: bool) -> Ranges:
    """Return all the rows of each given key, in the keys' order."""
    rows, keys, firsts = matches(view, key, given)
    counts = np.bincount(keys, minlength=given.length)
    if not may_lack and len(lacking := np.flatnonzero(counts[firsts] == 0)):
        raise NoSuchName(
            f"{view.name}: no row has the {key} {given.shown(lacking)}. To pass over such keys, "
            'pass missing="ignore".'
        )
    offsets = offsets_from(counts)
    by_key = rows.pick(Ranges.at(order_of_integers(keys)))
    return by_key.pick(Ranges.of(offsets[firsts], offsets[firsts + 1]))


def sort(view: View, key: Key, descending: Sequence[bool]) -> Ranges:
    """Return a view's rows in the order of their keys. Ties keep their order."""
    return Ranges.at(order_of(_all_keys(view, key.for_sorting(view.name)), descending))


def duplicates(view: View, key: Key) -> Ranges:
    """Return the rows whose key an earlier row has too."""
    return Ranges.at(KeyTable(_all_keys(view, key)).repeats)
