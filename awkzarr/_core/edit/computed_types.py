"""Checks which logical types are still true of values that a user has computed with Awkward."""

from collections.abc import Callable, Iterable, Iterator

import awkward as ak
import numpy as np

from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly, logical
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.layout.node import Kind, Layout, Path
from awkzarr._core.layout.traversal import map_children, walk, walk_paths
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property

#: Tells whether a layout holds the values of one of the dataset's columns with a logical type.
_IsFromColumn = Callable[[Layout, LogicalType], bool]

_FIRST_ROWS = 64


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
