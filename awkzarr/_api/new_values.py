"""Converts the data of `update_rows` and the fields of `add_fields` to what the core takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import awkward as ak

from awkzarr._adapters import labels
from awkzarr._adapters.inputs import is_json_list, is_scalar, repeated
from awkzarr._adapters.key_columns import with_key_columns
from awkzarr._adapters.missing_keys import with_marks
from awkzarr._adapters.pandas_frames import may_have_index
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch, whole
from awkzarr._api.keys import key_names
from awkzarr._api.row_choices import by_index
from awkzarr._core.edit.by_key import distinct_keys, no_key_column
from awkzarr._core.edit.computed_types import ComputedTypes
from awkzarr._core.edit.field_values import Function, Join, Joined, NewField, Scalar
from awkzarr._core.edit.new_values import NewValues
from awkzarr._core.errors import column_name
from awkzarr._core.filter import Expr
from awkzarr._core.filter.given_keys import GivenColumn
from awkzarr._core.filter.keys import Key
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import columns
from awkzarr._core.layout.node import Path, Tree
from awkzarr._core.layout.row_updates import without
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.view import View
from awkzarr._core.write.rows import Batch


def _put_all(
    new: NewValues,
    data: object,
    tree_of: Callable[[object, Path], Tree],
    *,
    by_filter: bool = False,
) -> None:
    """Put the data of an update into `new`. `tree_of` converts what has a value for each row."""
    view = new.view
    if isinstance(data, dict) and not data:
        raise ValueError(f"{view.name}: the update names no column")

    def put(data: object, path: Path) -> None:
        # With `where=`, data cannot have a value per row, so `[]` sets every row to an empty list.
        is_empty_list = by_filter and isinstance(data, list) and not data
        if isinstance(data, dict):
            new.put(path, {})
            for key, value in data.items():
                put(value, new.path_of(key, path))
        elif isinstance(data, Expr):
            new.put_for_all(path, data)
        elif callable(data):
            raise TypeError(
                f"{view.name}: an update takes no function. Pass awkzarr.expr(...), or "
                "give the function to add_fields with replace=True."
            )
        elif is_empty_list or is_scalar(data):
            with_marks([data], path, new.unsized)
            new.put_for_all(path, as_batch([data] if is_empty_list else repeated(data, 1)).tree)
        else:
            new.put_rows(path, tree_of(data, path))

    if is_json_list(data):
        # JSON's numbers have no dtype, so treat those of every column like Python's own numbers.
        new.unsized.update(columns.all_paths(view.top), [()])
        new.put_rows((), tree_of(data, ()))
    else:
        put(data, ())


def _called(path: Path) -> str:
    return column_name(path) if path else "the data"


def for_rows(
    data: object, view: View, rows: Ranges, *, by_filter: bool, by_selection: bool
) -> NewValues:
    """Convert the data of an update of some rows.

    `by_filter` says that `where=` chose the rows, and `by_selection` that `rows=` was a Dataset.
    """

    def tree_of(data: object, path: Path) -> Tree:
        if by_filter:
            raise TypeError(
                f"{view.name}: {_called(path)} has a value for each row, but nobody can see the "
                "order of the rows that where= matches. To pair the values with the rows by a key "
                'column, pass on= in its place, as in on="id". Or pass scalars or '
                "awkzarr.expr(...), or choose the rows with rows=, which also takes "
                "ds.select(where=...)."
            )
        data = by_index(data, view, rows, of_selection=by_selection)
        tree = as_batch(with_marks(data, path, new.unsized)).tree
        if tree.length != rows.count:
            raise ValueError(
                f"{view.name}: {rows.count:,} row(s) are chosen, and {_called(path)} has "
                f"{tree.length:,}"
            )
        return tree

    _put_all(new := NewValues(view), data, tree_of, by_filter=by_filter)
    return new


def _is_constant(value: object) -> bool:
    return isinstance(value, Expr) or callable(value) or is_scalar(value)


def _unnamed_index(view: View) -> column_attrs.UnnamedIndex:
    return column_attrs.unnamed_index_of(view.source.attrs())


@dataclass(frozen=True)
class FromFile:
    """A table that was read from a file. The attrs of `rows` name any pandas index columns."""

    rows: ak.Array


def _nameless(data: object, attrs: Mapping[str, Any]) -> list[str]:
    """Return the columns that hold a table's unnamed pandas index. `attrs` are the table's.

    An Awkward array gives no such columns, since an array inherits attrs from the arrays that it
    was computed from, and every field that the user has left in an array is meant as data.
    """
    is_table = isinstance(data, Dataset | FromFile) or may_have_index(data)
    return column_attrs.nameless(attrs) if is_table else []


def _check_lengths(lengths: Mapping[Path, int], where: str) -> None:
    first, length = next(iter(lengths.items()), ((), 0))
    for path, other in lengths.items():
        if other != length:
            raise ValueError(
                f"{where}: {_called(first)} has {length:,} row(s), and {_called(path)} has "
                f"{other:,}"
            )


def for_keys(data: object, view: View, key: Key) -> NewValues:
    """Convert the data of an update by key, the key's own columns included."""
    rule, lengths, nameless = _unnamed_index(view), dict[Path, int](), list[Path]()

    def tree_of(data: object, path: Path) -> Tree:
        rows = data.rows if isinstance(data, FromFile) else with_marks(data, path, new.unsized)
        batch = as_batch(rows, unnamed_index=not path and rule)
        nameless.extend((*path, name) for name in _nameless(data, batch.header.attrs.decoded()))
        lengths[path] = batch.tree.length
        _check_lengths({one: lengths[one] for one in (next(iter(lengths)), path)}, view.name)
        return batch.tree

    if isinstance(data, list) and not data:
        data = {path: [] for path in key.paths}
    data = with_key_columns(data, key_names(key, view), rule, _is_constant)
    _put_all(new := NewValues(view), data, tree_of)
    # An index without a name that is not the key only numbers the table's own rows.
    for path in set(nameless).difference(key.paths):
        if path == (rule,):
            new.of_new_rows.append(path)
        else:
            new.given = without(new.given, path)
    return new


def _check_names(fields: Mapping[Any, object]) -> None:
    for name in fields:
        if not all(isinstance(one, str) for one in (name if isinstance(name, tuple) else [name])):
            raise TypeError(f"a field's name must be a string or a tuple of strings, not {name!r}")


def new_fields(fields: object, view: View, batch_size: int | None) -> dict[Any, NewField]:
    """Convert the `fields` of `add_fields`."""
    if not isinstance(fields, Mapping):
        raise TypeError(
            f"fields must map names to arrays, not be a {type(fields).__name__}. To join a table "
            'by a key column, pass on=, as in on="id".'
        )
    _check_names(fields)
    types = ComputedTypes(view)
    return {name: _new_field(given, view, types, batch_size) for name, given in fields.items()}


def _new_field(given: object, view: View, types: ComputedTypes, batch_size: int | None) -> NewField:
    """Convert what the user gave for one new field."""
    is_json = is_json_list(given)
    if isinstance(given, str | Expr) and not is_json:
        return given
    if is_scalar(given) and not is_json:
        return Scalar(as_batch(repeated(given, 1)).tree)
    if callable(given):
        return Function(given, _for_rows, batch_size)
    return _for_rows(types.of_array(given), view)


def _for_rows(values: object, view: View) -> Batch:
    """Convert values that go with the rows of a view, pairing them by their index if any."""
    if is_scalar(values) and not isinstance(values, str):
        raise TypeError(
            f"{view.name}: a function must give a value for each row, and gave one "
            f"{type(values).__name__}. For the same value in every row, pass that value itself."
        )
    return as_batch(by_index(values, view, view.all))


def joined_fields(table: object, view: View, key: Key) -> dict[Any, NewField]:
    """Convert the `fields` of `add_fields` with `on=`: each column of a table but the key's."""
    rule, types = _unnamed_index(view), ComputedTypes(view)
    table = dict(table) if isinstance(table, Mapping) and not labels.has_labels(table) else table
    table = with_key_columns(table, key_names(key, view), rule, _is_constant)
    if isinstance(table, dict):
        _check_names(table)
        given = {name: _column(one, name, types, view.name) for name, one in table.items()}
    else:
        array = whole(types.of_array(table), rule)
        if not isinstance(array, ak.Array) or not array.fields:
            raise no_key_column(key.paths[0], view.name, [])
        nameless = set(_nameless(table, array.attrs)).difference(key_names(key, view))
        name_of = partial(_name_in, columns.Fields(view.top))
        given = {name_of(name): array[name] for name in array.fields if name not in nameless}
    keys = [_split_off(given, path, view.name) for path in key.paths]
    lengths = {name: len(one) for name, one in given.items() if isinstance(one, ak.Array)}
    lengths = {(name,) if isinstance(name, str) else name: n for name, n in lengths.items()}
    _check_lengths(dict(zip(key.paths, map(len, keys), strict=True)) | lengths, view.name)
    if not given:
        raise ValueError(f"{view.name}: the data has only the key, and no column to add")
    found = distinct_keys([GivenColumn(as_batch(one).tree) for one in keys], key, view.name)
    join = Join(key.paths, found)
    return {
        name: Joined(one if isinstance(one, Scalar) else as_batch(one), join)
        for name, one in given.items()
    }


def _column(given: object, name: object, types: ComputedTypes, where: str) -> Any:
    """Return one value of a dict that is joined, as an Awkward array or a `Scalar`."""
    if isinstance(given, str | Expr) or callable(given):
        raise TypeError(
            f"{where}: with on=, {name!r} needs a value for each key, and no expression or "
            "function. Add such a field in a call of its own, or repeat a text for each key."
        )
    if is_scalar(given):
        return Scalar(as_batch(repeated(given, 1)).tree)
    return whole(types.of_array(given))


def _name_in(top: columns.Fields, name: str) -> Path:
    """Return the path for a table's column. "met.phi" goes inside "met", if that has fields."""
    path = tuple(name.split("."))
    around = top.at(path[:-1]) if name not in top.below else ()
    return path if around and around[0].fields() else (name,)


def _split_off(given: dict[Any, Any], path: Path, where: str) -> ak.Array:
    """Remove one column of a key from a table's columns, and return it.

    Records around that column give way to their fields.
    """
    for depth in range(1, len(path) + 1):
        name = next((one for one in (path[:depth], ".".join(path[:depth])) if one in given), None)
        if isinstance(given.get(name), ak.Array):
            array = given.pop(name)
            if depth == len(path):
                return array
            given |= {(*path[:depth], field): array[field] for field in array.fields}
    raise no_key_column(
        path, where, [one if isinstance(one, str) else ".".join(one) for one in given]
    )
