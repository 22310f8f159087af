"""The values of a new field, from an array, a function, an expression or a scalar."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import awkward as ak
import numpy as np

from awkzarr._core.edit.computed_types import ComputedTypes
from awkzarr._core.errors import ConflictError
from awkzarr._core.filter import Expr, Expression
from awkzarr._core.filter.given_keys import GivenKeys
from awkzarr._core.filter.keys import Key
from awkzarr._core.filter.probes import Search
from awkzarr._core.format.manifest import FillValues, PartEntry, updated_fill_values
from awkzarr._core.layout import assembly
from awkzarr._core.layout.assembly import take
from awkzarr._core.layout.columns import at
from awkzarr._core.layout.common_form import concatenated
from awkzarr._core.layout.indexed import (
    has_unordered_categories,
    only_used_categories,
    renumbered,
    used_categories,
    with_nones,
)
from awkzarr._core.layout.node import Path, Piece, Tree
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.read import selecting
from awkzarr._core.read.batches import bounded_trees, planned
from awkzarr._core.read.by_key import matches
from awkzarr._core.read.selecting import RowFunction
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Source
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property
from awkzarr._core.write.receipts import expecting_parts
from awkzarr._core.write.rows import Batch

_NO_ROWS = Ranges.between(0, 0)


class Scalar(NamedTuple):
    """One value for every row."""

    #: The value, as a tree of one row.
    tree: Tree


class Function(NamedTuple):
    """A user's function from an array of rows to a value for each row."""

    call: Callable[[ak.Array], object]
    #: The adapter: makes a batch of what `call` returns, given the view of the rows that it got.
    convert: Callable[[object, View], Batch]
    batch_size: int | None


class Join:
    """Pairs a dataset's rows with those of a table, by a key that the table has only once."""

    def __init__(self, on: Sequence[Path], keys: GivenKeys) -> None:
        self._on, self._keys = on, keys
        self._last: tuple[Source, Ints] | None = None

    def positions(self, view: View) -> Ints:
        """Return the table's row for each row of a whole dataset, or -1 if it has none."""
        if self._last is None or self._last[0] is not view.source:
            if not all(at(view.node, path) for path in self._on):
                raise ConflictError(f"{view.name}: a later commit has renamed or dropped the key.")
            rows, found, _ = matches(view, Key.at(view.node, self._on, view.name), self._keys)
            if rows.count < view.length:
                found, matched = np.full(view.length, -1), found
                found[rows.indices] = matched
            self._last = view.source, found
        return self._last[1]


class Joined(NamedTuple):
    """A column of a table, or one value, for the rows that have the table's keys."""

    values: Batch | Scalar
    join: Join


#: What the values of a new field can come from. A string is an expression.
NewField = Batch | Scalar | Function | Joined | str | Expr


class FieldValues:
    """Gives a field's values for the rows of one part after another."""

    #: If True, a value that is not in a list is repeated for each item of the field's lists.
    broadcast = False
    #: If True, None in the place of such a list stands for None in each of its items.
    spreads_none = False
    fill_values: FillValues

    def __init__(self, view: View, name: str) -> None:
        """`name` is what an error calls the field."""
        self._view, self._name, self.fill_values = view, f"{view.name}: {name}", []

    def for_worker(self, parts: Mapping[int, Ranges]) -> "FieldValues":
        """Return a copy that can be pickled, with only what some parts need, given their rows."""
        return _FromPieces(self, {part: self.of(part, rows) for part, rows in parts.items()})

    def expecting(self, rows: Ranges) -> Self:
        """Return the source for one pass over the parts that hold these ordered rows."""
        return self

    def of(self, part: int, rows: Ranges) -> Piece:
        """Return the values for `rows`, which are all the rows in the part with this number."""
        raise NotImplementedError

    def _check_length(self, tree: Tree, length: int, what: str) -> None:
        if tree.length != length:
            raise ValueError(f"{self._name} has {tree.length:,} rows, and {what} has {length:,}")

    def _joined(self, trees: list[Tree]) -> Tree:
        return concatenated(trees, f"{self._name} differs from batch to batch: ")


def field_values(given: NewField, view: View, name: str) -> FieldValues:
    """Return the source of a new field's values. `view` must be of a whole dataset."""
    if isinstance(given, Function):
        return FromFunction(given, view, name)
    if isinstance(given, Joined):
        return _FromJoin(given, view, name)
    if isinstance(given, Batch | Scalar):
        return _FromMemory(given, view, name)
    return _FromExpression(given, view, name)


class _FromPieces(FieldValues):
    """The values of a few parts, cut out of those that the caller has in memory."""

    def __init__(self, whole: FieldValues, pieces: Mapping[int, Piece]) -> None:
        self.broadcast, self.spreads_none = whole.broadcast, whole.spreads_none
        self.fill_values, self._pieces = whole.fill_values, dict[int, Piece]()
        for part, (tree, rows, _) in pieces.items():
            # Even a part without rows needs one value, to make blanks from.
            used = rows.cover() if rows.count else Ranges.between(0, min(tree.length, 1))
            self._pieces[part] = Piece(take(tree, used), rows.within(used))

    def of(self, part: int, rows: Ranges) -> Piece:
        return self._pieces[part]


class _FromMemory(FieldValues):
    def __init__(self, given: Batch | Scalar, view: View, name: str) -> None:
        super().__init__(view, name)
        self._tree, self.broadcast = given.tree, isinstance(given, Scalar)
        if isinstance(given, Batch):
            self._check_length(given.tree, view.length, "the dataset")
            self.fill_values = given.header.fill_values

    def for_worker(self, parts: Mapping[int, Ranges]) -> FieldValues:
        return self if self.broadcast else super().for_worker(parts)

    def of(self, part: int, rows: Ranges) -> Piece:
        rows = Ranges.at(np.zeros(rows.count, np.int64)) if self.broadcast else rows
        return Piece(self._tree, rows)


class _FromJoin(FieldValues):
    # A table of one value for each key can go into lists, as a scalar can.
    broadcast = True

    def __init__(self, given: Joined, view: View, name: str) -> None:
        super().__init__(view, name)
        tree, positions = given.values.tree, given.join.positions(view)
        if isinstance(given.values, Scalar):
            positions = np.minimum(positions, 0)
        else:
            self.fill_values = given.values.header.fill_values
        self.spreads_none = bool(positions.min(initial=0) < 0)
        if self.spreads_none or has_unordered_categories(tree.node):
            # The values of keys that no row has must not stay behind as categories.
            is_used = used_categories(positions, tree.length)
            used = only_used_categories(take(tree, Ranges.where(is_used)))
            positions = renumbered(positions, is_used)
            # The values gain a last row of None, if any row needs it.
            tree = with_nones(
                used.all(), np.arange(used.length + self.spreads_none) < used.length
            ).tree
            positions = np.where(positions < 0, used.length, positions)
        self._tree, self._positions = tree, positions

    def of(self, part: int, rows: Ranges) -> Piece:
        return Piece(self._tree, Ranges.at(rows.take(self._positions)))


class _FromExpression(FieldValues):
    broadcast = True

    def __init__(self, given: str | Expr, view: View, name: str) -> None:
        super().__init__(view, name)
        self._given, self._may_be_unsigned = given, True
        self._last: Tree | None = None
        self._expression  # noqa: B018 - A bad expression should raise before any work.

    @cached_property
    def _expression(self) -> Expression:
        return Expression(self._given, self._view.node, self._view.name, self._scan)

    def _scan(self, search: Search) -> Iterator[Tree]:
        """Yield the rows whose results may need uint64. The scan is left at the first that does."""
        if self._may_be_unsigned:
            yield from selecting.scan(self._view, search)
            self._may_be_unsigned = False

    def for_worker(self, parts: Mapping[int, Ranges]) -> FieldValues:
        # The worker parses the text again, as a checked expression cannot be pickled.
        del (own := copy.copy(self))._expression
        return own

    def of(self, part: int, rows: Ranges) -> Piece:
        # A result for no rows may have another type, so an earlier result is used instead.
        if rows.count or self._last is None:
            view, size, node = self._view, selecting.EXPRESSION_BYTES, self._expression.node
            batches = planned(view, rows, size, node) if rows.count else [rows]
            trees = (t for some in batches for t in bounded_trees(view, some, size, node))
            self._last = self._joined(list(map(self._expression.values, trees)))
        return Piece(self._last, Ranges.between(0, rows.count))


class Share(NamedTuple):
    """A function's values for the rows that one part has in a batch, or in neighbouring batches."""

    #: The number of the first of those batches.
    batch: int
    #: The values in memory, or the uncommitted part that holds them.
    values: Tree | PartEntry
    fill_values: FillValues


class FromFunction(FieldValues):
    """Calls a function once for each batch, in order, and keeps each part's values until asked."""

    def __init__(self, given: Function, view: View, name: str) -> None:
        super().__init__(view, name)
        call = partial(ComputedTypes(view).of_function, given.call)
        self._function, self._convert = RowFunction(call, view, given.batch_size), given.convert
        self.batch_size = min(given.batch_size or view.length, view.length) or 1
        #: The numbers of the batches whose values are stored already, and their shares by part.
        self.stored_batches = _NO_ROWS
        self.shares: defaultdict[int, list[Share]] = defaultdict(list)
        #: The numbers of the batches that are still to be computed, the next one last.
        self._coming: list[int] = []
        self._last: Tree | None = None

    def _with_shares(self, parts: Iterable[int]) -> Self:
        own = copy.copy(self)
        own.shares = defaultdict(list, {part: [*self.shares.get(part, ())] for part in parts})
        return own

    def for_worker(self, parts: Mapping[int, Ranges]) -> Self:
        return self._with_shares(parts)

    def expecting(self, rows: Ranges) -> Self:
        own = self._with_shares(self.shares)
        own._coming = rows.groups(self.batch_size).without(self.stored_batches).indices.tolist()
        own._coming.reverse()
        return own

    def of(self, part: int, rows: Ranges) -> Piece:
        view = self._view
        is_whole = self.batch_size >= view.length and not self.stored_batches.count
        if is_whole or not rows.count:
            # A result for no rows may have another type, so an earlier result is used instead.
            if self._last is None:
                self._last, self.fill_values = self._called(view.all if is_whole else _NO_ROWS)
            return Piece(self._last, rows)
        while self._coming and self._coming[-1] * self.batch_size < rows.runs[1][-1]:
            self._share_out(self._coming.pop())
        self._last, fill_values = self._taken(part)
        self.fill_values = updated_fill_values(fill_values, self.fill_values)
        return self._last.all()

    def computed(self, batches: range) -> Iterator[tuple[int, Tree, FillValues]]:
        """Yield each part that has rows in some batches, with those rows' values and fills."""
        own = self._with_shares(())
        for batch in batches:
            own._share_out(batch)
        for part in list(own.shares):
            yield part, *own._taken(part)

    def _called(self, rows: Ranges) -> tuple[Tree, FillValues]:
        tree, header = self._function.answer(rows, self._convert)
        self._check_length(tree, rows.count, "the array that its function got")
        # Drop unused categories, or values that the function masked or cut would still be stored.
        has_categories = has_unordered_categories(self._view.node)
        return only_used_categories(tree) if has_categories else tree, header.fill_values

    @property
    def _snapshot(self) -> Snapshot:
        assert isinstance(self._view.source, Snapshot)
        return self._view.source

    def _share_out(self, batch: int) -> None:
        """Compute a batch, and split its values among the parts that hold its rows."""
        rows = self._view.all.cut(batch * self.batch_size, (batch + 1) * self.batch_size)
        values, fill_values = self._called(rows)
        bounds, stored = self._snapshot.bounds, self._view.located(rows)
        for part in np.flatnonzero(np.diff(stored.cover().rank(bounds))).tolist():
            own = stored.ranks_among(Ranges.between(int(bounds[part]), int(bounds[part + 1])))
            tree = values if own.count == rows.count else take(values, own)
            self.shares[part].append(Share(batch, tree, fill_values))

    def _taken(self, part: int) -> tuple[Tree, FillValues]:
        """Remove a part's shares, and return them joined. The earliest fill value counts."""
        store, trees, fill_values = self._snapshot.store, [], FillValues()
        for _, values, more in sorted(self.shares.pop(part), key=lambda share: share.batch):
            if isinstance(values, PartEntry):
                with expecting_parts(store):
                    (stored,) = stored_parts.load(store, 3, [values], None)
                    values = assembly.run(assembly.load(stored.node, stored.tree), ChunkReader())
            trees.append(values)
            fill_values = updated_fill_values(more, fill_values)
        return self._joined(trees), fill_values
