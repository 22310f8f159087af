"""Takes logical types off values that awkward has computed, unless the types are still true.

Awkward carries parameters through arithmetic, so metres over seconds would stay metres, and the
difference of two months a month. Nothing in a result tells how it was made. So a type that may be
inherited from a column stays only on values that are found to be that column's own.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters.cf_names import LAYOUT
from awkzarr._core.caching import cached_property
from awkzarr._core.layout import logical, plan
from awkzarr._core.layout.base import Layout, Node, Path
from awkzarr._core.layout.logical import LogicalType
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.view import View

#: Whether a layout that has a type holds values of a column with that type.
_IsFromColumn = Callable[[Layout, LogicalType], bool]

_TIMES = (logical.ZonedTime, logical.TimeOfDay, logical.Date64)
# Arithmetic leaves these true or takes them off: an instant plus an hour is an instant.
_LASTING = (logical.ZonedTime, logical.Ordered, logical.SharedVariables, logical.Decimal)
_FIRST_ROWS = 64


class ComputedTypes:
    """For the new fields of one dataset. Data that is not awkward's passes unchanged."""

    def __init__(self, view: View) -> None:
        self._view = view

    @cached_property
    def _columns(self) -> dict[LogicalType, list[Path]]:
        found: dict[LogicalType, list[Path]] = {}

        def visit(node: Node, path: Path) -> None:
            for kind in logical.all_of(node.parameters):
                if not isinstance(kind, _LASTING):
                    found.setdefault(kind, []).append(path)
            for label, child in zip(node.labels, node.children, strict=True):
                visit(child, path if label is None else (*path, label))

        visit(self._view.node, ())
        return found

    def of_function(self, function: Callable[[ak.Array], object], rows: ak.Array) -> object:
        """A function's result. A column that it returns unchanged has the very buffers it got."""
        given = rows.layout

        def is_from_column(values: Layout, kind: LogicalType) -> bool:
            loaded = [one for one in _with_type(given, kind) if _is_loaded(one)]
            return _is_among(values, kind, loaded, lambda a, b: _owner(a) is _owner(b))

        return self._checked(function(rows), is_from_column)

    def of_array(self, values: object) -> object:
        """Values for all rows. Only reading a column tells whether they are that column's."""
        return self._checked(values, self._is_stored)

    def _is_stored(self, values: Layout, kind: LogicalType) -> bool:
        view = self._view

        def read(path: Path, rows: Ranges) -> Iterator[Layout]:
            return _with_type(plan.build(view.keeping([path]).tree(rows)), kind)

        def begins_alike(ours: Array, first: Array) -> bool:
            return ours[: len(first)].tobytes() == first.tobytes()

        values, first_rows = ak.to_packed(values, highlevel=False), view.all.cut(0, _FIRST_ROWS)
        columns = (
            ak.to_packed(layout, highlevel=False)
            for path in self._columns.get(kind, ())
            if _is_coded(kind) or _is_among(values, kind, read(path, first_rows), begins_alike)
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
        if not any(logical.all_of(one.parameters) for one in _descend(array.layout)):
            return values
        units = _units_from_xarray(array.attrs)

        def is_true(layout: Layout, kind: LogicalType) -> bool:
            if not _can_have(layout, kind):
                return False
            if isinstance(kind, _LASTING) or _is_text(layout):
                return True
            is_described = isinstance(kind, logical.Quantity) and kind.units in units
            return not (is_described or kind in self._columns) or is_from_column(layout, kind)

        layout = _with_true_types(ak.materialize(array.layout, highlevel=False), is_true)
        return ak.Array(layout, attrs=array.attrs)


def _units_from_xarray(attrs: Any) -> list[object]:
    """Those of the variables of the dataset that an array was read from, which may be another."""
    # The user can set any attr, so this one may be missing or malformed.
    with suppress(LookupError, TypeError, AttributeError):
        return [one.get("attrs", {}).get("units") for one in attrs[LAYOUT]["variables"].values()]
    return []


def _children(layout: Layout) -> list[Layout]:
    if layout.is_record or layout.is_union:
        return list(layout.contents)
    return [] if layout.is_numpy or layout.is_unknown else [layout.content]


def _descend(layout: Layout) -> Iterator[Layout]:
    yield layout
    for child in _children(layout):
        yield from _descend(child)


def _with_type(layout: Layout, kind: LogicalType) -> Iterator[Layout]:
    return (one for one in _descend(layout) if kind in logical.all_of(one.parameters))


def _with_true_types(layout: Layout, is_true: Callable[[Layout, LogicalType], bool]) -> Layout:
    untrue = [kind for kind in logical.all_of(layout.parameters) if not is_true(layout, kind)]
    gone = {key for kind in untrue for key in (*kind.keys, *kind.parameters())}
    changes: dict[str, Any] = {}
    if children := [_with_true_types(child, is_true) for child in _children(layout)]:
        is_one = not (layout.is_record or layout.is_union)
        changes = {"content": children[0]} if is_one else {"contents": children}
    parameters = {key: value for key, value in layout.parameters.items() if key not in gone}
    return layout.copy(parameters=parameters or None, **changes) if gone or changes else layout


def _leaves(layout: Layout) -> list[Layout]:
    return [one for one in _descend(layout) if one.is_numpy]


def _is_loaded(layout: Layout) -> bool:
    return all(leaf.is_all_materialized for leaf in _leaves(layout))


def _numbers(layout: Layout) -> list[Array]:
    return [ak.materialize(leaf, highlevel=False).data for leaf in _leaves(layout)]


def _owner(array: Array) -> object:
    """What owns the memory of an array. Unlike an address, it is telling for empty arrays too."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _is_text(layout: Layout) -> bool:
    marks = {leaf.parameter("__array__") for leaf in _leaves(layout)}
    return not layout.fields and marks <= {"char", "byte"}


def _can_have(layout: Layout, kind: LogicalType) -> bool:
    """A comparison gives booleans, and a difference of times a duration."""
    kinds = {leaf.dtype.kind for leaf in _leaves(layout)}
    if isinstance(kind, _TIMES):
        return kinds <= {"M"}
    return _is_text(layout) if isinstance(kind, logical.Decimal) else True


def _is_coded(kind: LogicalType) -> bool:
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
    """Whether values are those of one of some columns, or for codes, a choice from one.

    Numbers with plain units are not searched for, since a quotient may be among them by chance.
    """
    ours = _numbers(values)
    for column in columns:
        if column.form.type == values.form.type:
            pairs = list(zip(ours, _numbers(column), strict=True))
            if all(is_same(*pair) for pair in pairs):
                return True
            # A product of zeros is among them too.
            is_telling = _is_coded(kind) and any(map(np.count_nonzero, ours))
            if is_telling and all(np.isin(*pair).all() for pair in pairs):
                return True
    return False
