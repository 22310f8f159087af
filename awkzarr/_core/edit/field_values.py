"""The values of a new field, from an array, a function, an expression or a scalar."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.errors import ConflictError
from awkzarr._core.filter import Expr, Expression
from awkzarr._core.filter.given_keys import GivenKeys
from awkzarr._core.filter.keys import Key
from awkzarr._core.format import column_attrs
from awkzarr._core.format.manifest import FillValues, updated_fill_values
from awkzarr._core.layout import assembly, logical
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
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.node import Kind, Layout, Path, Piece, Tree
from awkzarr._core.layout.traversal import map_children, walk, walk_paths
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.read import selecting
from awkzarr._core.read.batches import bounded_trees, planned
from awkzarr._core.read.by_key import matches
from awkzarr._core.read.selecting import RowFunction
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Source
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property
from awkzarr._core.write.rows import Batch

#: Tells whether a layout holds the values of one of the dataset's columns with a logical type.
_IsFromColumn = Callable[[Layout, LogicalType], bool]

_FIRST_ROWS = 64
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

    def skip_to(self, row: int) -> None:
        """Note that the values of the rows before `row` will not be asked for."""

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
        return _FromFunction(given, view, name)
    if isinstance(given, Joined):
        return _FromJoin(given, view, name)
    if isinstance(given, Batch | Scalar):
        return _FromMemory(given, view, name)
    return _FromExpression(given, view, name)


class _FromMemory(FieldValues):
    def __init__(self, given: Batch | Scalar, view: View, name: str) -> None:
        super().__init__(view, name)
        self._tree, self.broadcast = given.tree, isinstance(given, Scalar)
        if isinstance(given, Batch):
            self._check_length(given.tree, view.length, "the dataset")
            self.fill_values = given.header.fill_values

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
        self._expression = Expression(given, view.node, view.name, partial(selecting.scan, view))
        self._last: Tree | None = None

    def of(self, part: int, rows: Ranges) -> Piece:
        # A result for no rows may have another type, so an earlier result is used instead.
        if rows.count or self._last is None:
            view, size, node = self._view, selecting.EXPRESSION_BYTES, self._expression.node
            batches = planned(view, rows, size, node) if rows.count else [rows]
            trees = (t for some in batches for t in bounded_trees(view, some, size, node))
            self._last = self._joined(list(map(self._expression.values, trees)))
        return Piece(self._last, Ranges.between(0, rows.count))


class _FromFunction(FieldValues):
    """Calls a function once for each batch, in order, and keeps each part's values until asked."""

    def __init__(self, given: Function, view: View, name: str) -> None:
        super().__init__(view, name)
        call = partial(ComputedTypes(view).of_function, given.call)
        self._function, self._convert = RowFunction(call, view, given.batch_size), given.convert
        self._size, self._next_row = given.batch_size or max(view.length, 1), 0
        self._shares: defaultdict[int, list[Tree]] = defaultdict(list)
        self._last: Tree | None = None

    def skip_to(self, row: int) -> None:
        self._next_row = row - row % self._size

    def of(self, part: int, rows: Ranges) -> Piece:
        view = self._view
        if self._size >= view.length or not rows.count:
            # A result for no rows may have another type, so an earlier result is used instead.
            if self._last is None:
                self._last = self._called(view.all if self._size >= view.length else _NO_ROWS)
            return Piece(self._last, rows)
        while self._next_row < rows.runs[1][-1]:
            batch = view.all.cut(self._next_row, self._next_row + self._size)
            self._last = self._called(batch)
            self._share_out(batch, self._last)
            self._next_row += batch.count
        return self._joined(self._shares.pop(part)).all()

    def _called(self, rows: Ranges) -> Tree:
        batch = self._function.answer(rows, self._convert)
        self._check_length(batch.tree, rows.count, "the array that its function got")
        self.fill_values = updated_fill_values(batch.header.fill_values, self.fill_values)
        # Drop unused categories, or values that the function masked or cut would still be stored.
        has_categories = has_unordered_categories(self._view.node)
        return only_used_categories(batch.tree) if has_categories else batch.tree

    def _share_out(self, batch: Ranges, values: Tree) -> None:
        """Split the values for a batch of rows among the parts that hold those rows."""
        snapshot, stored = self._view.source, self._view.located(batch)
        assert isinstance(snapshot, Snapshot)
        bounds = snapshot.bounds
        for part in np.flatnonzero(np.diff(stored.cover().rank(bounds))).tolist():
            share = stored.ranks_among(Ranges.between(int(bounds[part]), int(bounds[part + 1])))
            self._shares[part].append(values if share.count == batch.count else take(values, share))


class ComputedTypes:
    """Takes logical types off values that Awkward has computed, unless the types are still true.

    Awkward carries parameters through arithmetic, so metres over seconds would stay metres, and the
    difference of two months a month. Nothing in a result tells how it was made. So a type that may
    come from one of the dataset's columns stays only on values that are found to be that column's
    own.

    Data that is not Awkward's passes unchanged. The adapters make all data Awkward's, so this check
    comes before them.
    """

    def __init__(self, view: View) -> None:
        self._view = view

    @cached_property
    def _columns(self) -> dict[LogicalType, list[Path]]:
        """The paths of the columns that have each logical type which arithmetic may make false."""
        found: dict[LogicalType, list[Path]] = {}
        for node, path, _ in walk_paths(self._view.node):
            for kind in logical.all_of(node.parameters):
                if not kind.survives_arithmetic:
                    found.setdefault(kind, []).append(path)
        return found

    def of_function(self, function: Callable[[ak.Array], object], rows: ak.Array) -> object:
        """Call a function on rows, and return its result with only the true types.

        A column that the function returns unchanged is known by its buffers, which are the same
        objects.
        """
        given = rows.layout

        def is_from_column(values: Layout, kind: LogicalType) -> bool:
            loaded = [one for one in _with_type(given, kind) if _is_loaded(one)]
            return _is_among(values, kind, loaded, lambda a, b: _owner(a) is _owner(b))

        return self._checked(function(rows), is_from_column)

    def of_array(self, values: object) -> object:
        """Return values for all rows with only the true types. Columns are read to compare them."""
        return self._checked(values, self._is_stored)

    def _is_stored(self, values: Layout, kind: LogicalType) -> bool:
        """Whether values are those of a stored column with a logical type."""
        view = self._view

        def read(path: Path, rows: Ranges) -> Iterator[Layout]:
            return _with_type(assembly.build(view.keeping([path]).tree(rows)), kind)

        def begins_alike(ours: Array, first: Array) -> bool:
            return ours[: len(first)].tobytes() == first.tobytes()

        values, first_rows = ak.to_packed(values, highlevel=False), view.all.cut(0, _FIRST_ROWS)
        columns = (
            ak.to_packed(layout, highlevel=False)
            for path in self._columns.get(kind, ())
            if _changes_meaning(kind)
            or _is_among(values, kind, read(path, first_rows), begins_alike)
            for layout in read(path, view.all)
        )
        return _is_among(
            values, kind, columns, lambda a, b: len(a) == len(b) and begins_alike(a, b)
        )

    def _checked(self, values: object, is_from_column: _IsFromColumn) -> object:
        if isinstance(values, dict):
            return {name: self._checked(one, is_from_column) for name, one in values.items()}
        if not isinstance(values, ak.Array | ak.contents.Content):
            return values
        array = ak.Array(values)
        if not any(logical.all_of(one.parameters) for one in walk(array.layout)):
            return values
        # Units in the array's own attrs are suspect too: it may have been computed from another
        # dataset, whose columns are not known here.
        units = column_attrs.units_of_variables(array.attrs)

        def is_true(layout: Layout, kind: LogicalType) -> bool:
            if not _can_have(layout, kind):
                return False
            if kind.survives_arithmetic or _is_text(layout):
                return True
            is_described = isinstance(kind, logical.Quantity) and kind.units in units
            return not (is_described or kind in self._columns) or is_from_column(layout, kind)

        layout = _with_true_types(ak.materialize(array.layout, highlevel=False), is_true)
        return ak.Array(layout, attrs=array.attrs)


def _with_type(layout: Layout, kind: LogicalType) -> Iterator[Layout]:
    return (one for one in walk(layout) if kind in logical.all_of(one.parameters))


def _with_true_types(layout: Layout, is_true: Callable[[Layout, LogicalType], bool]) -> Layout:
    untrue = [kind for kind in logical.all_of(layout.parameters) if not is_true(layout, kind)]
    gone = {key for kind in untrue for key in (*kind.keys, *kind.parameters())}
    layout = map_children(layout, lambda child: _with_true_types(child, is_true))
    parameters = {key: value for key, value in layout.parameters.items() if key not in gone}
    return layout.copy(parameters=parameters or None) if gone else layout


def _leaves(layout: Layout) -> list[Layout]:
    return [one for one in walk(layout) if one.is_numpy]


def _is_loaded(layout: Layout) -> bool:
    return all(leaf.is_all_materialized for leaf in _leaves(layout))


def _numbers(layout: Layout) -> list[Array]:
    return [ak.materialize(leaf, highlevel=False).data for leaf in _leaves(layout)]


def _owner(array: Array) -> object:
    """Return the array that owns an array's memory. Unlike an address, it suits empty arrays."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _is_text(layout: Layout) -> bool:
    marks = {leaf.parameter("__array__") for leaf in _leaves(layout)}
    return not layout.fields and marks <= {"char", "byte"}


def _can_have(layout: Layout, kind: LogicalType) -> bool:
    """Whether a layout's dtype suits a type. A comparison of times, for example, gives booleans."""
    kinds = {leaf.dtype.kind for leaf in _leaves(layout)}
    if kind.stored_as is Kind.DATETIME:
        return kinds <= {"M"}
    return _is_text(layout) if kind.stored_as is Kind.STRING else True


def _changes_meaning(kind: LogicalType) -> bool:
    """Whether the stored numbers mean something else without the type, as those of periods do."""
    if isinstance(kind, logical.Quantity):
        return bool(kind.packing) or " since " in (kind.units or "")
    return True


def _is_among(
    values: Layout,
    kind: LogicalType,
    columns: Iterable[Layout],
    is_same: Callable[[Array, Array], bool],
) -> bool:
    """Whether values equal one of `columns`. If the type `_changes_meaning`, a subset will do.

    A subset is not enough for numbers with plain units: a quotient may occur in a column by chance.
    """
    ours = _numbers(values)
    for column in columns:
        if column.form.type == values.form.type:
            pairs = list(zip(ours, _numbers(column), strict=True))
            if all(is_same(*pair) for pair in pairs):
                return True
            # Values that are all zero prove nothing: multiplying by zero gives them too.
            is_telling = _changes_meaning(kind) and any(map(np.count_nonzero, ours))
            if is_telling and all(np.isin(*pair).all() for pair in pairs):
                return True
    return False
