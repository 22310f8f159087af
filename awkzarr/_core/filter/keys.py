"""The columns of a key: their types, their values in a tree, and the term `(a, b) in keys`."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from awkzarr._core.errors import TypeMismatchError, column_name
from awkzarr._core.filter import columns, comparisons, integers, operations
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import (
    NUMERIC,
    TEXT,
    TIMES,
    Column,
    IsIn,
    Term,
    Type,
    of_result,
)
from awkzarr._core.keys.matching import KeyTable
from awkzarr._core.keys.values import WORD, At, KeyColumn, Keys, Numbers, Strings
from awkzarr._core.layout.columns import at
from awkzarr._core.layout.flat_column import FlatColumn, Present, both
from awkzarr._core.layout.node import Kind, Node, Path, Tree
from awkzarr._core.layout.node_statistics import KEY, KEY_BYTES
from awkzarr._core.layout.time_units import in_months
from awkzarr._core.ranges import Array, Ints
from awkzarr._core.threads import cached_property

#: The place in an expression of a term that comes from none.
NOWHERE = ast.Constant(None)
# More strings than this take longer to sort than the statistics could save.
_MOST_STRINGS_TO_SKIP_BY = 100_000


@contextmanager
def refusing(where: str) -> Iterator[None]:
    """Raise a `Refusal` from the block as the error for a call with `on=` or `by=`."""
    try:
        yield
    except Refusal as refusal:
        raise TypeMismatchError(f"{where}: {refusal.problem}.") from None


def column_of(node: Node, path: Path, piece: ast.expr = NOWHERE) -> Column:
    """Return the term for one column of a key, or raise `Refusal` if it cannot be one."""
    found, advice = columns.type_at(node, path), ""
    is_plain = found.dtype.kind != "c" and found.dtype.itemsize <= WORD
    if not found.depth and is_plain and found.kind in (*NUMERIC, *TIMES, *TEXT, Kind.UNKNOWN):
        return Column(found, piece, (), path, True)
    if not found.depth and found.kind in (Kind.RECORD, Kind.TUPLE):
        advice = ". Name the fields that make the key"
    name = column_name(path) if path else "each key"
    raise Refusal(
        f"{name} is {'a ' * (found.kind is Kind.UNION)}{found}, and a key needs one number, "
        f"string, time or category in each row{advice}",
        piece,
    )


def is_key(node: Node, paths: Sequence[Path]) -> bool:
    """Whether a form has some columns, and they can make a key."""
    with suppress(Refusal):
        return all(at(node, path) and column_of(node, path) for path in paths)
    return False


def values_of(column: Column, tree: Tree) -> KeyColumn:
    """Return the values of a term from `column_of`, from a tree in memory that has the column."""
    if column.type.kind is Kind.UNKNOWN:
        return all_missing(column.type, tree.length)
    if column.type.kind in TEXT:
        return _strings(column, tree)
    _, data, present = columns.of_column(column, tree)
    if data.dtype.kind in "fmM":
        present = both(present, data == data)
    present = None if present is None or present.all() else present
    return KeyColumn(Numbers(data, integers.scale_of(column.type)), present)


def known_in(column: Column, tree: Tree, values: KeyColumn) -> Present:
    """Return the rows in which a column is not None. `values` is the result of `values_of`.

    Unlike in `values.present`, a row with NaN or NaT counts as known.
    """
    may_be_nan = values.present is not None and column.type.dtype.kind in "fmM"
    return columns.of_column(column, tree).present if may_be_nan else values.present


def all_missing(kind: Type, count: int) -> KeyColumn:
    """Return a column of keys of some type, in which no key has a value."""
    zeros, present = np.zeros(count, np.int64), np.zeros(count, bool)
    if kind.kind in TEXT:
        return KeyColumn(Strings.of([], zeros, zeros), present)
    values = zeros if kind.dtype.kind == "O" else zeros.astype(kind.dtype)
    return KeyColumn(Numbers(values, integers.scale_of(kind)), present)


def _strings(column: Column, tree: Tree) -> KeyColumn:
    found = columns.located(column, tree)
    origins = [one for one in found.origins if one.tree.node.kind is column.kind]
    buffers, starts, lengths = list[Array](), list[Ints](), list[Ints]()
    for origin in origins:
        lists = origin.lists()
        starts.append(lists.starts + sum(map(len, buffers)) if buffers else lists.starts)
        lengths.append(lists.counts)
        buffers.append(np.asarray(lists.content.buffers[0]))
    found, dtype = found._replace(origins=origins), np.dtype(np.int64)
    _, first, present = found.column(starts, dtype)
    strings = Strings.of(buffers, first, found.column(lengths, dtype).data)
    return KeyColumn(strings, None if present is None or present.all() else present)


def hashing_of(kind: Type) -> object:
    """Return a mark that two types share only if equal values of theirs have the same hash."""
    return kind.kind, comparisons.is_inexact(kind), kind.kind in TIMES and in_months(kind.dtype)


class Key:
    """Some columns of a form, which together are the key of each row."""

    def __init__(self, node: Node, terms: Sequence[Column]) -> None:
        self._stored, self.terms = node, terms
        self.paths = tuple(one.path for one in terms)

    @classmethod
    def at(cls, node: Node, paths: Sequence[Path], where: str) -> "Key":
        """Return the key with some columns. Errors call the data `where`."""
        with refusing(where):
            return cls(node, [column_of(node, path) for path in paths])

    @cached_property
    def node(self) -> Node:
        """The form to read for the key: the stored one, pruned to the key's columns."""
        return columns.pruned_to(self._stored, [columns.needs_of(one)[0] for one in self.terms])

    def __str__(self) -> str:
        names = ", ".join(map(column_name, self.paths))
        return f"({names})" if self.paths[1:] else names

    def of(self, tree: Tree) -> Keys:
        """Return the keys of the rows of a tree in memory, which has the form `node`."""
        with refusing(str(self)):
            return Keys([values_of(one, tree) for one in self.terms], tree.length)

    def for_sorting(self, where: str) -> "Key":
        """Return the key whose values sort as the columns do: ordered categories give ranks."""
        terms = []
        with refusing(where):
            for one in self.terms:
                of_result("<", [one.type, one.type], one.piece)
                ranks = operations.ranks_of(one) if one.type.order else one
                if not isinstance(ranks, Column):
                    raise Refusal(f"{column_name(one.path)} has no single order", one.piece)
                terms.append(ranks)
        return Key(self._stored, terms)


@dataclass(frozen=True)
class HasKey(Term):
    """`(a, b) in keys`. The operands are the key's columns.

    As in SQL, it is None where no key matches, but one would if each None had the right value.
    """

    key: Key
    #: The keys on the right, in the columns' types.
    table: KeyTable
    #: For each column, a mask of the table's keys that are not None in that column.
    known: Sequence[Present]

    @cached_property
    def by_column(self) -> list[IsIn]:
        """For some of the columns, an `in` that is true wherever this term is, for statistics."""
        keys, found = self.table.keys, []
        present = keys.present
        keys = keys if present is None else keys.take(np.flatnonzero(present))
        for column, (values, _) in zip(self.key.terms, keys.columns, strict=True):
            if isinstance(values, Numbers):
                some = values.values
            elif keys.length <= _MOST_STRINGS_TO_SKIP_BY:
                some = values.stretch(0, KEY_BYTES // WORD).view(KEY)[:, 0]
            else:
                continue
            if not (column.type.is_decimal or column.type.is_wide):
                found.append(IsIn(self.type, self.piece, (column,), np.sort(some), False))
        return found

    def evaluated(self, tree: Tree) -> FlatColumn:
        """Return the term's value for each row of a tree in memory."""
        keys = self.key.of(tree)
        found, is_open = self.table.find(keys) >= 0, np.zeros(tree.length, bool)
        known = [known_in(x, tree, y) for x, y in zip(self.key.terms, keys.columns, strict=True)]
        for ours, rows in _by_known_columns(known, tree.length):
            for theirs, others in self._right_sides:
                if len(shared := sorted(ours & theirs)) == len(known):
                    continue
                if not shared:
                    is_open[rows] = True
                    continue
                if (table := self._tables.get((theirs, *shared))) is None:
                    table = KeyTable(_only(self.table.keys, shared).take(others))
                    self._tables[theirs, *shared] = table
                is_open[rows] |= table.find(_only(keys, shared).take(rows)) >= 0
        return FlatColumn((), found, found | ~is_open if is_open.any() else None)

    @cached_property
    def _right_sides(self) -> list[tuple[frozenset[int], At]]:
        return list(_by_known_columns(self.known, self.table.keys.length))

    @cached_property
    def _tables(self) -> dict[object, KeyTable]:
        """The tables that `evaluated` has made for some of the columns of some of the keys."""
        return {}

    def on(self, paths: Sequence[Path]) -> Keys:
        """Return the keys on the right, with only some of their columns."""
        return _only(self.table.keys, map(self.key.paths.index, paths))


def _only(keys: Keys, numbers: Iterable[int]) -> Keys:
    return keys._replace(columns=[keys.columns[one] for one in numbers])


def _by_known_columns(known: Sequence[Present], count: int) -> Iterable[tuple[frozenset[int], At]]:
    """Group `count` keys by which of their columns are not None, given a mask for each column.

    Each group is the numbers of those columns, and the positions of the group's keys.
    """
    groups: list[tuple[frozenset[int], At]] = [(frozenset(), slice(None))] if count else []
    for number, mask in enumerate(known):
        if mask is None:
            groups = [(some | {number}, where) for some, where in groups]
            continue
        earlier, groups = groups, []
        for some, where in earlier:
            positions, has_value = np.arange(count)[where], mask[where]
            halves = (some | {number}, positions[has_value]), (some, positions[~has_value])
            groups += [half for half in halves if len(half[1])]
    return groups
