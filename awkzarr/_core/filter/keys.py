"""The columns of a key: their types, their values in a tree, and exact matches with other keys.

Keys from elsewhere are converted to the types of the dataset's columns. One that no value of those
types equals, as 2.5 among integers, counts as missing, and so matches nothing.
"""

import ast
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from awkzarr._core.errors import TypeMismatchError, column_name, listed, printable
from awkzarr._core.filter import columns, comparisons, integers, operations, times
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import (
    NUMERIC,
    TEXT,
    TIMES,
    Column,
    Constant,
    IsIn,
    Term,
    Type,
    boolean,
    of_result,
)
from awkzarr._core.keys.matching import KeyTable
from awkzarr._core.keys.values import WORD, KeyColumn, Keys, Numbers, Strings
from awkzarr._core.layout.assembly import build, take
from awkzarr._core.layout.columns import at
from awkzarr._core.layout.flat_column import Present, both
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.node import Kind, Node, Path, Tree
from awkzarr._core.layout.node_statistics import KEY, KEY_BYTES
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.time_units import in_months
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.threads import cached_property

# The place in an expression of a term that comes from none.
_NOWHERE = ast.Constant(None)
_MOST_SHOWN = 5
# More strings than this take longer to sort than the statistics could save.
_MOST_STRINGS_TO_SKIP_BY = 100_000


@contextmanager
def refusing(where: str) -> Iterator[None]:
    """Raise a `Refusal` from the block as the error for a call with `on=` or `by=`."""
    try:
        yield
    except Refusal as refusal:
        raise TypeMismatchError(f"{where}: {refusal.problem}.") from None


def column_of(node: Node, path: Path, piece: ast.expr = _NOWHERE) -> Column:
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
        return _missing(column.type, tree.length)
    if column.type.kind in TEXT:
        return _strings(column, tree)
    _, data, present = columns.of_column(column, tree)
    if data.dtype.kind in "fmM":
        present = both(present, data == data)
    present = None if present is None or present.all() else present
    return KeyColumn(Numbers(data, integers.scale_of(column.type)), present)


def _missing(kind: Type, count: int) -> KeyColumn:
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
        return " and ".join(map(column_name, self.paths))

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


class GivenColumn(NamedTuple):
    """One column of keys that a user gave: the column at `path` in a tree in memory."""

    tree: Tree
    path: Path = ()


class KeyRows(NamedTuple):
    """A named value of an expression that holds keys: a table, or a list of tuples."""

    #: Records or tuples, in memory.
    tree: Tree

    def columns_for(self, key: Key, prefix: Path, piece: ast.expr = _NOWHERE) -> list[GivenColumn]:
        """Return a tuple's slots, or the table's columns that are named as the key's are."""
        node, names = self.tree.node.unwrapped, [path[len(prefix) :] for path in key.paths]
        if isinstance(node, Record) and node.is_tuple:
            if len(node.names) != len(names):
                sizes = f"{len(names)} column(s), and each tuple has {len(node.names)} value(s)"
                raise Refusal(f"the key has {sizes}", piece)
            return [GivenColumn(self.tree, (name,)) for name in node.names]
        found = []
        for path in names:
            spellings = (one for one in (path, (".".join(path),)) if at(node, one))
            if (own := next(spellings, None)) is None:
                present = listed([name for name, _ in node.fields()], _MOST_SHOWN)
                problem = f"the table of keys has no column {column_name(path)}, only {present}"
                raise Refusal(problem, piece)
            found.append(GivenColumn(self.tree, own))
        return found


class GivenKeys:
    """Keys that a user gave, in their own types."""

    def __init__(self, given: Sequence[GivenColumn], piece: ast.expr = _NOWHERE) -> None:
        """Raise `Refusal` if a column cannot be a key."""
        self._given, self.length = given, given[0].tree.length
        terms = [column_of(tree.node, path, piece) for tree, path in given]
        self.types = [one.type for one in terms]
        found = [values_of(term, one.tree) for term, one in zip(terms, given, strict=True)]
        self.table = KeyTable(Keys(found, self.length))

    def shown(self, positions: Ints) -> str:
        """Return the first few of some keys as text for a message."""
        rows, texts = Ranges.at(positions[:_MOST_SHOWN]), []
        for (tree, path), kind in zip(self._given, self.types, strict=True):
            layout = build(take(tree, rows))
            values = (layout[path] if path else layout).to_list()
            spelled = repr if kind.kind in TEXT else str
            texts.append([printable(f"{spelled(one):.80}") for one in values])
        keys = (f"({', '.join(one)})" if one[1:] else one[0] for one in zip(*texts, strict=True))
        more = len(positions) - rows.count
        return ", ".join(keys) + (f" and {more:,} more" if more else "")

    def term(self, key: Key, piece: ast.expr = _NOWHERE) -> "HasKey":
        """Return the term that is true for the rows with one of these keys, or raise `Refusal`."""
        own = self.table.keys.columns
        found = list(map(_converted, own, self.types, key.terms))
        is_same = all(map(operator.is_, found, own))
        table = self.table if is_same else KeyTable(Keys(found, self.length))
        return HasKey(boolean(0), piece, tuple(key.terms), key, table)


def _converted(given: KeyColumn, kind: Type, column: Column) -> KeyColumn:
    """Return keys of the type `kind` in the type of a column. They are the same if that is."""
    wanted, (values, present) = column.type, given
    count = len(values.lengths if isinstance(values, Strings) else values.values)
    if Kind.UNKNOWN in (kind.kind, wanted.kind) or (present is not None and not present.any()):
        return _missing(wanted, count)
    is_rounded = {kind.is_decimal, wanted.is_decimal} == {True, False} and any(
        map(comparisons.is_inexact, (kind, wanted))
    )
    if kind.kind is not wanted.kind or is_rounded:
        raise Refusal(
            f"{column_name(column.path)} is {wanted}, and the keys are {kind}, which never equal "
            "those. Convert the keys",
            column.piece,
        )
    of_result("==", [wanted, kind], column.piece)
    times.check_units(wanted, kind, column.piece)
    scale = integers.scale_of(wanted)
    if isinstance(values, Strings) or (kind.dtype == wanted.dtype and values.scale == scale):
        return given
    with np.errstate(all="ignore"):
        near = _nearest(values, wanted)
        is_equal = comparisons.judge_of(kind, wanted)(operator.eq, values.values, near)
    return KeyColumn(Numbers(near, scale), both(present, None if is_equal.all() else is_equal))


def written(column: Column, constants: Sequence[Constant]) -> KeyColumn:
    """Return constants of an expression as keys for a column, which find what `==` would."""
    kind = column.type
    if kind.kind is Kind.UNKNOWN:
        return _missing(kind, len(constants))
    # Each of these has the one value of the column's type that equals a constant, or has none.
    fitted = [comparisons.keys_for(kind, comparisons.listed([x]), x.piece) for x in constants]
    present = np.array([len(one) > 0 for one in fitted], bool)
    if kind.kind in TEXT:
        return KeyColumn(Strings.of_bytes([one[0] if len(one) else b"" for one in fitted]), present)
    values = np.zeros(len(fitted), object if kind.is_wide else kind.dtype)
    values[present] = [
        one[0] if values.dtype != object else int(one[0]) for one in fitted if len(one)
    ]
    values = integers.narrowed(values) if values.dtype == object else values
    return KeyColumn(Numbers(values, integers.scale_of(kind)), present)


def _nearest(given: Numbers, wanted: Type) -> Array:
    """Return values of a type that equal the given ones wherever any value of that type does."""
    values = given.values
    if wanted.kind in TIMES:
        return times.near(values, wanted.dtype)
    if comparisons.is_inexact(wanted):
        return values.astype(wanted.dtype)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values.astype(np.float64))
        is_small = values < 2.0**63
        if is_small.all() or not (wanted.is_wide or wanted.dtype == np.uint64):
            return values.astype(np.int64).astype(wanted.dtype)
        values = np.where(is_small, values.astype(np.int64), values.astype("u8").astype(object))
    elif (shift := integers.scale_of(wanted) - given.scale) > 0:
        values = np.asarray(integers.multiplied(integers.narrowed(values), 10**shift))
    elif shift:
        values = integers.exact(np.floor_divide, integers.narrowed(values), 10**-shift)
    if wanted.is_decimal or wanted.is_wide:
        return integers.narrowed(values)
    if values.dtype.kind == "O":
        values = np.clip(values, *exact_integers(wanted.dtype))
    return values.astype(wanted.dtype)


@dataclass(frozen=True)
class HasKey(Term):
    """`(a, b) in keys`. The operands are the key's columns. It is None if one of them is."""

    key: Key
    #: The keys on the right, in the columns' types.
    table: KeyTable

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

    def known(self, keys: Keys, tree: Tree) -> Present:
        """Return where the term is not None, given a tree and its keys. With NaN it is False."""
        found = None
        for term, own in zip(self.key.terms, keys.columns, strict=True):
            may_be_nan = own.present is not None and term.type.dtype.kind in "fmM"
            found = both(
                found, columns.of_column(term, tree).present if may_be_nan else own.present
            )
        return found

    def on(self, paths: Sequence[Path]) -> Keys:
        """Return the keys on the right, with only some of their columns."""
        keys = self.table.keys
        return keys._replace(columns=[keys.columns[self.key.paths.index(one)] for one in paths])
