"""Converts the keys that a user gives to the types of a dataset's columns.

A key that no value of those types equals, as 2.5 among integers, counts as missing, and so matches
nothing.
"""

import ast
import operator
import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.errors import column_name, listed, printable, quoted
from awkzarr._core.filter import comparisons, integers, times
from awkzarr._core.filter.keys import (
    NOWHERE,
    HasKey,
    Key,
    all_missing,
    column_of,
    known_in,
    values_of,
)
from awkzarr._core.filter.parsing import Refusal
from awkzarr._core.filter.terms import (
    TEXT,
    TIMES,
    Column,
    Constant,
    Type,
    boolean,
    constant,
    of_result,
    spelled,
)
from awkzarr._core.keys.matching import KeyTable
from awkzarr._core.keys.values import KeyColumn, Keys, Numbers, Strings
from awkzarr._core.layout import logical
from awkzarr._core.layout.assembly import build, take
from awkzarr._core.layout.columns import at
from awkzarr._core.layout.flat_column import both
from awkzarr._core.layout.leaves import exact_integers
from awkzarr._core.layout.logical.extensions import UUID
from awkzarr._core.layout.node import Kind, Path, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array, Ints, Ranges

_MOST_SHOWN = 5


class GivenColumn(NamedTuple):
    """One column of a user's keys. `tree` is in memory, and has that column at `path`."""

    tree: Tree
    path: Path = ()


class KeyRows(NamedTuple):
    """A named value of an expression that holds keys: a table, or a list of tuples."""

    #: Records or tuples, in memory.
    tree: Tree

    def columns_for(self, key: Key, prefix: Path, piece: ast.expr = NOWHERE) -> list[GivenColumn]:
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

    def __init__(self, given: Sequence[GivenColumn], piece: ast.expr = NOWHERE) -> None:
        """Raise `Refusal` if a column cannot be a key."""
        self._given, self.length = given, given[0].tree.length
        terms = [column_of(tree.node, path, piece) for tree, path in given]
        self.types = [one.type for one in terms]
        found = [values_of(term, one.tree) for term, one in zip(terms, given, strict=True)]
        self.table = KeyTable(Keys(found, self.length))
        self._known = list(map(known_in, terms, (one.tree for one in given), found))
        # The last result of `_table_for`, with its arguments. Times in text are slow to convert,
        # and an update needs them both to look for repeats and to match.
        self._last: tuple[object, KeyTable] | None = None

    def repeated(self, key: Key) -> Ints:
        """Return the first position of each given key that comes more than once.

        Two texts count as the same if they spell the same time for a column of `key`.
        """
        has_text = any(map(_is_time_text, self.types, (one.type for one in key.terms)))
        table = self._table_for(key, rounds=False) if has_text else self.table
        return Ranges.at(table.originals).cover().indices

    def shown(self, positions: Ints) -> str:
        """Return the first few of some keys as text for a message."""
        rows, texts = Ranges.at(positions[:_MOST_SHOWN]), []
        keys = self.table.keys.take(rows.indices).columns
        for (tree, path), kind, (own, _) in zip(self._given, self.types, keys, strict=True):
            layout = build(take(tree, rows))
            values = (layout[path] if path else layout).to_list()
            if isinstance(own, Numbers) and kind.kind in TIMES:
                # Awkward gives plain integers for times that Python's own types cannot hold.
                pairs = zip(values, own.values, strict=True)
                values = [time if type(value) is int else value for value, time in pairs]
            texts.append([printable(f"{_spelling(one, kind):.80}") for one in values])
        each = (f"({', '.join(one)})" if one[1:] else one[0] for one in zip(*texts, strict=True))
        more = len(positions) - rows.count
        return ", ".join(each) + (f" and {more:,} more" if more else "")

    def term(self, key: Key, piece: ast.expr = NOWHERE, *, rounds: bool = False) -> HasKey:
        """Return the term `key in <the given keys>`. Raise `Refusal` if the types never match.

        With `rounds`, a float or a decimal is rounded for its column, as a filter's constant is.
        """
        table = self._table_for(key, rounds=rounds)
        return HasKey(boolean(0), piece, tuple(key.terms), key, table, self._known)

    def _table_for(self, key: Key, *, rounds: bool) -> KeyTable:
        """Return the given keys, converted to the types of the columns of `key`."""
        arguments = [one.type._replace(order=None) for one in key.terms], rounds
        if self._last is None or self._last[0] != arguments:
            own = self.table.keys.columns
            found = [_converted(*x, rounds) for x in zip(own, self.types, key.terms, strict=True)]
            is_same = all(map(operator.is_, found, own))
            self._last = arguments, self.table if is_same else KeyTable(Keys(found, self.length))
        return self._last[1]


def _is_uuid(kind: Type) -> bool:
    return (extension := kind.meaning(logical.Extension)) is not None and extension.name == UUID


def _spelling(value: object, kind: Type) -> str:
    """Return a key as a message shows it, given the value that awkward has for it."""
    if isinstance(value, bytes) and len(value) == 16 and _is_uuid(kind):
        return str(uuid.UUID(bytes=value))
    if value is not None and kind.meaning(logical.ZonedTime):
        return f"{value} UTC"
    return repr(value) if kind.kind in TEXT else str(value)


def _is_time_text(given: Type, wanted: Type) -> bool:
    return given.kind is Kind.STRING and wanted.kind is Kind.DATETIME


def _as_constants(given: KeyColumn, kind: Type, piece: ast.expr) -> Iterator[Constant]:
    """Yield strings, floats or decimals as the terms that they would be in an expression."""
    values, present = given
    for i in range(_count(given)):
        if present is not None and not present[i]:
            yield constant(None, piece)
        elif isinstance(values, Strings):
            text = values.data[values.starts[i] :][: values.lengths[i]].tobytes()
            yield Constant(Type(0, Kind.STRING), piece, (), text)
        elif kind.is_decimal:
            yield comparisons.constant_at(comparisons.Group(kind, values.values), i, piece)
        else:
            yield spelled(float(values.values[i]), str(values.values[i]), piece)


def _count(column: KeyColumn) -> int:
    values = column.values
    return len(values.lengths if isinstance(values, Strings) else values.values)


def _never_equal(kind: Type, column: Column) -> Refusal:
    wanted = column.type
    how = ", as with uuid.UUID" if _is_uuid(wanted) else ", as with Decimal" * wanted.is_decimal
    return Refusal(
        f"{column_name(column.path)} is {wanted}, and the keys are {kind}, which never equal "
        f"those. Convert the keys{how}",
        column.piece,
    )


def _converted(given: KeyColumn, kind: Type, column: Column, rounds: bool) -> KeyColumn:
    """Convert keys of the type `kind` to a column's type. Return `given` if it needs no change."""
    wanted, (values, present), count = column.type, given, _count(given)
    has_values = count and (present is None or present.any())
    if Kind.UNKNOWN in (kind.kind, wanted.kind) or not has_values:
        return all_missing(wanted, count)
    inexact = [comparisons.is_inexact(one) for one in (kind, wanted)]
    is_rounded = kind.is_decimal != wanted.is_decimal and any(inexact)
    if _is_time_text(kind, wanted) or (rounds and is_rounded):
        return written(column, list(_as_constants(given, kind, column.piece)))
    if kind.kind is not wanted.kind or is_rounded:
        raise _never_equal(kind, column)
    if (zone := wanted.meaning(logical.ZonedTime)) and not kind.meanings:
        raise Refusal(
            f"{column_name(column.path)} is in {quoted(zone.zone)}, and the keys have no zone. "
            "They could be in that one, or in UTC, as reads give them. Give them a zone, as with "
            "pd.to_datetime(keys, utc=True)",
            column.piece,
        )
    of_result("==", [wanted, kind], column.piece)
    times.check_units(wanted, kind, column.piece)
    scale = integers.scale_of(wanted)
    if isinstance(values, Strings) or (kind.dtype == wanted.dtype and values.scale == scale):
        return given
    with np.errstate(all="ignore"):
        near = _nearest(values, wanted)
        if rounds and all(inexact):
            return KeyColumn(Numbers(near), present)
        is_equal = comparisons.judge_of(kind, wanted)(operator.eq, values.values, near)
    return KeyColumn(Numbers(near, scale), both(present, None if is_equal.all() else is_equal))


def written(column: Column, constants: Sequence[Constant]) -> KeyColumn:
    """Return constants of an expression as keys for a column, which find what `==` would."""
    kind = column.type
    if kind.kind is Kind.UNKNOWN:
        return all_missing(kind, len(constants))
    # For each constant: an array with the equal value of the column's type, or an empty array.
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
