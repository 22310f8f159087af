"""`delete_rows` and `update_rows`."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from awkzarr._adapters.inputs import is_json_list, is_scalar, repeated
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch
from awkzarr._api.opening import as_dataset, behavior_of, snapshot_of
from awkzarr._api.selections import by_index, plain_rows, plain_values
from awkzarr._core.edit import rows as editing
from awkzarr._core.edit.field_values import field_values
from awkzarr._core.errors import column_name
from awkzarr._core.filter import Expr
from awkzarr._core.layout import columns
from awkzarr._core.layout.builders import objects
from awkzarr._core.layout.fields import check_changeable
from awkzarr._core.layout.node import Path, Piece, Tree
from awkzarr._core.layout.overlay import HAS_KEY, Given, Values
from awkzarr._core.layout.records import Record
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.rows import RowSelection, chosen
from awkzarr._core.read.selecting import Filter, Where
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.conforming import Conformer
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions

# JOINED: From what users pass to `update_rows` to the new values of some columns.


class NewValues:
    """The data of an update, for rows of a view. A filter or a selection may have chosen them."""

    def __init__(
        self, data: object, view: View, rows: Ranges, *, by_filter: bool, by_selection: bool
    ) -> None:
        self._view, self._rows, self._by_filter = view, rows, by_filter
        self._by_selection = by_selection
        self._top = columns.Fields(view.top)
        #: As a `Conformer` takes them.
        self.unsized, self.computed = set[Path](), set[Path]()
        if isinstance(data, dict) and not data:
            raise ValueError(f"{view.name}: the update names no column")
        is_json = is_json_list(data)
        self.given = self._each_row(data, ()) if is_json else self._given(data, ())

    def _given(self, data: object, path: Path) -> Given:
        if isinstance(data, dict):
            return self._fields(data, path)
        if isinstance(data, Expr):
            self.computed.add(path)
            values = field_values(data, self._view, column_name(path))
            return Values(values.of(0, self._rows), broadcast=True)
        if callable(data):
            raise TypeError(
                f"{self._view.name}: an update takes no function. Pass awkzarr.expr(...), or "
                "give the function to add_fields with replace=True."
            )
        # No rows would be no use with a filter, so an empty list is the value of every row.
        is_empty_list = self._by_filter and isinstance(data, list) and not data
        if not (is_empty_list or is_scalar(data)):
            return self._each_row(data, path)
        self._marked([data], path)
        one = as_batch([data] if is_empty_list else repeated(data, 1)).tree
        return Values(Piece(one, Ranges.at(np.zeros(self._rows.count, np.int64))), broadcast=True)

    def _fields(self, data: dict[Any, object], path: Path) -> Given:
        """A key such as "muons.pt" means the same as `{"muons": {"pt": ...}}`."""
        here, found = self._top.inside(path), dict[str, Any]()
        for key, value in data.items():
            inner = self._path_of(here, key, path)
            _merge(found, _nested(inner, self._given(value, (*path, *inner))), path)
        return found

    def _path_of(self, here: columns.Fields, key: object, path: Path) -> Path:
        inner = columns.path_of(here, key, self._view.name, may_be_new=True)
        if not here.at(inner):
            check_changeable(self._view.node, (*path, *inner), "add", self._view.name)
        return inner

    def _with_dotted_names(self, tree: Tree, path: Path) -> Given:
        """A table's column "met.pt" means what that key does, if the dataset has such records."""
        here, moved = self._top.inside(path), dict[str, Path]()
        for name in tree.node.names if isinstance(tree.node, Record) else ():
            if "." in name and name not in here.below and not name.startswith(HAS_KEY):
                with suppress(KeyError):
                    if here.at((inner := self._path_of(here, name, path))[:-1])[0].fields():
                        moved[name] = inner
        if not moved:
            return Values(tree.all())
        found: dict[str, Any] = {}
        for label, child in zip(map(str, tree.node.labels), tree.children, strict=True):
            name, is_mark = label.removeprefix(HAS_KEY), label.startswith(HAS_KEY)
            *parents, last = moved.get(name, (name,))
            if (*path, name) in self.unsized:
                self.unsized.add((*path, *parents, last))
            inner = (*parents, HAS_KEY * is_mark + last)
            _merge(found, _nested(inner, Values(child.all(), broadcast=is_mark)), path)
        return found

    def _each_row(self, data: Any, path: Path) -> Given:
        view, count = self._view, self._rows.count
        what = column_name(path) if path else "the data"
        if self._by_filter:
            raise TypeError(
                f"{view.name}: {what} has a value for each row, but nobody can see the order of "
                "the rows that where= matches. Pass scalars or awkzarr.expr(...), or choose the "
                "rows with rows=, which also takes ds.select(where=...)."
            )
        data = self._with_marks(
            by_index(data, view, self._rows, of_selection=self._by_selection), path
        )
        tree = as_batch(data).tree
        if tree.length != count:
            raise ValueError(
                f"{view.name}: {count:,} row(s) are chosen, and {what} has {tree.length:,}"
            )
        return self._with_dotted_names(tree, path)

    def _with_marks(self, data: Any, path: Path) -> object:
        """Applies `_marked` to whatever holds Python's own values."""
        if isinstance(data, Iterator):
            # An iterator may fill the same objects for its next row.
            data = list(map(copy.deepcopy, data))
        if isinstance(data, list | tuple | range):
            return self._marked(list(data), path)
        if isinstance(data, str):
            self.unsized.update(columns.all_paths(self._view.top), [()])
        elif hasattr(type(data), "isetitem"):
            frame, data = data, data.copy(deep=False)
            for i, (name, column) in enumerate(frame.items()):
                if (marked := self._with_marks(column, (*path, str(name)))) is not column:
                    data.isetitem(i, marked)
        elif getattr(data, "dtype", None) == np.dtype(object) and np.ndim(data) == 1:
            items = list(data)
            if (marked := self._marked(items, path)) is not items:
                cells = objects(marked, len(marked))
                return cells if isinstance(data, np.ndarray) else type(data)(cells)
        return data

    def _marked(self, items: list[Any], path: Path) -> list[Any]:
        """Python's values for a column, with `HAS_KEY` in dicts whose keys differ.

        It is the very same list if there are none. It also finds the `unsized` columns.
        """
        kinds = set(map(type, items))
        if any(issubclass(kind, int | float | complex | Decimal) for kind in kinds):
            self.unsized.add(path)
        for base, mark in ((dict, self._marked_dicts), (list | tuple, self._marked_lists)):
            if any(issubclass(kind, base) for kind in kinds):
                some = [item for item in items if isinstance(item, base)]
                if (marked := mark(some, path)) is not some:
                    new = iter(marked)
                    items = [next(new) if isinstance(item, base) else item for item in items]
        return items

    def _marked_lists(self, lists: list[Any], path: Path) -> list[Any]:
        for one in lists:
            # A tuple's slots are columns of their own, and are replaced whole.
            for i, slot in enumerate(one) if isinstance(one, tuple) else ():
                self._marked([slot], (*path, one._fields[i] if hasattr(one, "_fields") else str(i)))
        items = [*chain.from_iterable(one for one in lists if isinstance(one, list))]
        if (marked := self._marked(items, path)) is items:
            return lists
        new = iter(marked)
        return [[next(new) for _ in one] if isinstance(one, list) else one for one in lists]

    def _marked_dicts(self, dicts: list[Any], path: Path) -> list[Any]:
        found = dicts
        for key in dict.fromkeys(chain.from_iterable(dicts)):
            values = [one.get(key) for one in dicts]
            marked, has_key = self._marked(values, (*path, key)), [key in one for one in dicts]
            if marked is not values or not all(has_key):
                found = list(map(dict, dicts)) if found is dicts else found
                for one, value, has in zip(found, marked, has_key, strict=True):
                    one.update({key: value, f"{HAS_KEY}{key}": has})
        return found


def _nested(path: Path, given: Given) -> Given:
    for name in reversed(path):
        given = {name: given}
    return given


def _merge(found: dict[str, Any], more: Any, path: Path) -> None:
    for name, given in more.items():
        if name not in found:
            found[name] = given
        elif isinstance(found[name], dict) and isinstance(given, dict):
            _merge(found[name], given, (*path, name))
        else:
            raise ValueError(
                f"{column_name((*path, name))} is given twice, or both whole and by its fields"
            )


def chosen_rows(
    view: View,
    rows: RowSelection,
    where: Where | None,
    progress: bool | None,
    batch_size: int | None = None,
) -> Ranges:
    if rows is None and where is None:
        raise TypeError("choose the rows with rows= or where=; rows=slice(None) means all of them")
    found = chosen(view, plain_rows(rows, view))
    if where is None:
        return found
    with Progress(progress, "Selecting") as bar:
        return Filter(view, where, batch_size=batch_size, plain=plain_values).passing(found, bar)


def delete_rows(
    store: StoreLike | Dataset,
    *,
    rows: RowSelection = None,
    where: Where | None = None,
    batch_size: int | None = None,
    path: str | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Delete rows, in one commit that writes only their numbers. The others keep their order.

    Their values stay in the store, for earlier versions, until `compact` and `vacuum`.

    Parameters
    ----------
    store
        A store, or the Dataset whose rows are meant.
    rows, where, batch_size
        As in `awkzarr.from_zarr`. `rows` or `where` is needed.

    Raises
    ------
    ConflictError
        If since the Dataset was opened any of these rows, or the fields, have changed.

    Examples
    --------
    >>> ds = awkzarr.to_zarr({"run": [1, 2, 2, 3]}, "cleaned.zarr")
    >>> awkzarr.delete_rows(ds, where="run == 2").read().to_list()
    [{'run': 1}, {'run': 3}]
    """
    snapshot = snapshot_of(store, path, storage_options)
    view = View(snapshot, behavior=behavior_of(store))
    found = chosen_rows(view, rows, where, progress, batch_size)
    return as_dataset(editing.delete_rows(snapshot, found), store)


def update_rows(
    store: StoreLike | Dataset,
    data: object,
    *,
    rows: RowSelection = None,
    where: Where | None = None,
    batch_size: int | None = None,
    path: str | None = None,
    evolve: bool = False,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
    bundle: bool | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Give rows new values, in one commit that writes only those rows.

    Parameters
    ----------
    store
        A store, or the Dataset whose rows are meant.
    data
        As in `awkzarr.to_zarr`, with a row for each of `rows`; a Series or a frame is paired with
        them by its index. The fields that a row leaves out keep their values. In a dict, a key
        such as `"muons.pt"` stands for that column alone, a scalar for all the rows, and
        `awkzarr.expr` for a value that is computed from each old row. With `where`, only scalars
        and `expr` are allowed.
    rows, where, batch_size
        As in `awkzarr.from_zarr`. `rows` or `where` is needed, and no row may come twice.
    evolve
        Let the dataset's type change, as in an append. Otherwise the values take the types of
        their columns, or are refused. A column of floats rounds Python's numbers and the results
        of `expr`, and nothing else is rounded. Any column takes None.
    path, compression, chunk_bytes, encoding, bundle, progress, storage_options
        As in `awkzarr.to_zarr`, for this call alone. A lossy filter rounds only the given values.

    Raises
    ------
    ConflictError
        If since the Dataset was opened any of these rows, or the fields, have changed.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"n": 1, "x": [1.5]}, {"n": 2, "x": []}], "corrected.zarr")
    >>> awkzarr.update_rows(ds, [{"x": [2.5, 3.5]}], rows=[1]).read().to_list()
    [{'n': 1, 'x': [1.5]}, {'n': 2, 'x': [2.5, 3.5]}]
    >>> doubled = {"x": awkzarr.expr("x * 2")}
    >>> awkzarr.update_rows("corrected.zarr", doubled, where="n == 1").read().x.to_list()
    [[3.0], [2.5, 3.5]]
    """
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    snapshot = snapshot_of(store, path, storage_options)
    view = View(snapshot, behavior=behavior_of(store))
    found = chosen_rows(view, rows, where, progress, batch_size)
    new = NewValues(
        data, view, found, by_filter=where is not None, by_selection=isinstance(rows, Dataset)
    )
    conform = Conformer(
        is_update=True, keeps_type=not evolve, unsized=new.unsized, computed=new.computed
    )
    with Progress(progress, "Writing") as bar:
        snapshot = editing.update_rows(
            snapshot, found, new.given, conform, options, bar, evolve=evolve
        )
    return as_dataset(snapshot, store)
