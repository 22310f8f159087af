"""The kinds of object that can be stored, and how each one becomes arrays of rows."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import (
    arrow_in,
    foreign_values,
    numpy_in,
    pandas_in,
    python_values,
    xarray_in,
)
from awkzarr._adapters.fills import resolve_fill_values
from awkzarr._adapters.labels import paired
from awkzarr._adapters.numpy_io import from_numpy
from awkzarr._adapters.pandas_in import with_unnamed_index
from awkzarr._adapters.python_values import is_scalar
from awkzarr._adapters.xarray_in import as_variable
from awkzarr._api.cell_array import CellArray
from awkzarr._api.dataset import Dataset
from awkzarr._core.errors import quoted
from awkzarr._core.format import column_attrs
from awkzarr._core.format.column_attrs import UnnamedIndex
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.legacy import settings_of
from awkzarr._core.format.manifest import FillValues, encode_fill_values
from awkzarr._core.format.settings import NO_SETTINGS, StoredSettings
from awkzarr._core.layout import assembly, builders, common_form
from awkzarr._core.layout.node import Node
from awkzarr._core.ranges import Array
from awkzarr._core.read import batches
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Concatenation
from awkzarr._core.read.view import View
from awkzarr._core.write.batch import Batch, prepare
from awkzarr._core.write.options import WriteOptions

# How much is read at a time of data that is not in memory.
_BATCH_BYTES = 32 << 20
_HUGE_EXPONENT = re.compile(r"[eE]\+?\d{3}")

#: One or more arrays that hold all the rows, in order. A record comes alone.
Arrays = Iterable[ak.Array | ak.Record]


def in_batches(data: Any, unnamed_index: UnnamedIndex = False) -> Iterator[ak.Array | ak.Record]:
    """The rows of some data. What is not in memory is read a batch at a time."""
    if _is_frame(data):
        return iter([pandas_in.from_frame(data, unnamed_index)])
    if _is_arrow_table(data):
        data = with_unnamed_index(data, unnamed_index)
    return iter(next(adapt for accepts, adapt in _ADAPTERS if accepts(data))(data))


def whole(data: object, unnamed_index: UnnamedIndex = False) -> ak.Array | ak.Record:
    """All the rows of some data, in memory."""
    if isinstance(data, Dataset):
        return data.read()
    first, *others = in_batches(data, unnamed_index)
    if not others:
        return first
    return ak.Array(
        common_form.concatenated_layouts([one.layout for one in (first, *others)]),
        attrs=first.attrs,
    )


def _is(*kinds: type) -> Callable[[object], bool]:
    return lambda data: isinstance(data, kinds)


def _is_from(module: str, *names: str) -> Callable[[object], bool]:
    """A test for an optional library's classes."""
    return lambda data: foreign_values.is_among(type(data), {module: names})


def _has(*members: str) -> Callable[[object], bool]:
    return lambda data: any(hasattr(type(data), member) for member in members)


def _dataset(dataset: Dataset) -> Arrays:
    view = dataset._view
    if view.source.is_record:
        return [dataset.read()]
    return (view.wrap(view.layout(tree)) for tree in batches.trees(view, view.all, _BATCH_BYTES))


def _is_dask(data: object) -> bool:
    return type(data).__module__.partition(".")[0] in ("dask", "dask_awkward", "dask_expr")


def _dask(data: object) -> Arrays:
    if type(data).__module__.startswith(("dask_awkward", "dask.delayed")):
        raise TypeError("use awkzarr.dask.to_zarr for this Dask collection")
    raise TypeError(
        f"this Dask {type(data).__name__} is not computed yet. Pass its .compute(). If that does "
        "not fit in memory, pass list(data.to_delayed()) to awkzarr.dask.to_zarr; for an array, "
        "use data.rechunk({axis: -1 for axis in range(1, data.ndim)}).to_delayed().ravel()."
    )


def _is_grouped(data: object) -> bool:
    library = type(data).__module__.partition(".")[0]
    return library in ("pandas", "polars", "xarray") and type(data).__name__.endswith("GroupBy")


def _grouped(data: object) -> Arrays:
    is_pandas = type(data).__module__.startswith("pandas")
    example = "groups.agg(list), which gives a row of lists for each group"
    raise TypeError(
        f"this {type(data).__name__} holds groups, and no rows. Pass what it was made from, or "
        f"an aggregate of it{f', such as {example}' if is_pandas else ''}."
    )


def is_json_list(data: object) -> bool:
    """As for `ak.Array`, a string that starts with a bracket is JSON."""
    return isinstance(data, str) and data.lstrip().startswith("[")


def _finite(number: str) -> float:
    if math.isinf(value := float(number)):
        raise ValueError(f"the JSON has {number:.80}, which is too large for a float. Quote it.")
    return value


def _text(text: str) -> Arrays:
    if not is_json_list(text):
        raise TypeError("the data comes first and the store second: to_zarr(array, store)")
    try:
        # Awkward's own parser gets the last digit of many floats wrong, and cuts keys at a NUL.
        return _rows(json.loads(text, parse_float=_finite if _HUGE_EXPONENT.search(text) else None))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _columns(columns: dict[Any, Any]) -> Arrays:
    if column_attrs.is_feature_collection(columns):
        raise TypeError(
            "this dict is a GeoJSON FeatureCollection, whose rows are its features. Pass "
            'data["features"], and its other keys as attrs=.'
        )
    for name, column in columns.items():
        is_text = isinstance(column, str) and not is_json_list(column)
        if is_text or (is_scalar(column) and not isinstance(column, str)):
            raise TypeError(
                f"a dict stands for columns, and {quoted(str(name))} holds one "
                f"{type(column).__name__}, not a value for each row. To store a dict as one row, "
                "put it in a list."
            )
    return [ak.Array({name: _named(name, column) for name, column in paired(columns).items()})]


def _named(name: object, column: object) -> ak.Array | ak.Record:
    if isinstance(column, list):
        return ak.Array(python_values.from_rows(column, (str(name),)))
    return whole(column)


def _is_namedtuple(data: object) -> bool:
    return isinstance(data, tuple) and hasattr(data, "_asdict")


_is_frame = _is_from("pandas", "DataFrame")
_is_arrow_table = _is_from("pyarrow", "Table", "RecordBatch")


def _is_pandas_column(data: object) -> bool:
    is_array = _is_from("pandas.api.extensions", "ExtensionArray")
    return _is_from("pandas", "Series", "Index")(data) or is_array(data)


def _is_array_like(data: Any) -> bool:
    """Such as an h5py dataset, a Zarr array or an xarray DataArray."""
    return hasattr(type(data), "__array__") and isinstance(getattr(data, "dtype", None), np.dtype)


def _array_like(data: Any, cleaned: Callable[[Array], Array] = np.asanyarray) -> Arrays:
    shape = getattr(data, "shape", None)
    if not (shape and hasattr(type(data), "__getitem__")):
        yield from _numpy(np.asarray(data))
        return
    step = max(_BATCH_BYTES // max(math.prod(shape[1:]) * data.dtype.itemsize, 1), 1)
    for start in range(0, shape[0] or 1, step):
        values = cleaned(data[start : start + step])
        # `ak.Array` makes lists of what it can iterate, and programs append other widths to those.
        if isinstance(data, Iterable):
            items = numpy_in.plain_layout(values.reshape(-1))
            for axis in range(values.ndim - 1, 0, -1):
                counts = np.full(math.prod(values.shape[:axis]), values.shape[axis])
                items = builders.lists(counts, items)
            yield ak.Array(items)
        else:
            yield from _numpy(values)


def _data_array(data: Any) -> Arrays:
    return (
        ak.Array(as_variable(one.layout, data))
        for one in _array_like(data, foreign_values.with_missing)
    )


def _numpy(data: Any) -> Arrays:
    return [from_numpy(data)]


def _looks_like_a_table(data: object) -> bool:
    members = ("columns", "keys", "__dataframe__", "__dataframe_consortium_standard__")
    return _has(*members)(data) or "columns" in getattr(data, "__dict__", ())


def _unknown_table(data: object) -> Arrays:
    raise TypeError(
        f"this {type(data).__name__} looks like a table of a kind that awkzarr does not know, "
        "and iterating over it may give only its column names. Pass a dict of its columns, or "
        "make it a pandas, Polars or Arrow table."
    )


def _rows(rows: Iterable[Any]) -> Arrays:
    return [ak.Array(python_values.from_rows(rows))]


def _awkward(data: object) -> Arrays:
    return [ak.Array(data)]


#: The first test that accepts the data chooses its adapter. pandas and xarray come before Arrow,
#: which they speak too, and every known table before the guard against unknown ones.
_ADAPTERS: list[tuple[Callable[[Any], bool], Callable[[Any], Arrays]]] = [
    (_is(ak.Array, ak.Record), lambda data: [data]),
    (_is(ak.record.Record), lambda data: [ak.Record(data)]),
    (_is(ak.ArrayBuilder), lambda data: [data.snapshot()]),
    (_is(Content, bytes), _awkward),
    (_is(Dataset), _dataset),
    (_is(CellArray), lambda cells: _dataset(cells.dataset)),
    (_is_dask, _dask),
    (_is_grouped, _grouped),
    (_is(dict), _columns),
    (_is_namedtuple, lambda data: _columns(data._asdict())),
    (_is(str), _text),
    (_is(np.ndarray, np.void), _numpy),
    (_is(list, tuple), _rows),
    (_is_pandas_column, lambda data: [pandas_in.from_series(data)]),
    (_is_from("xarray", "Dataset"), lambda data: xarray_in.in_batches(data, _BATCH_BYTES)),
    (_is_from("xarray", "DataArray", "Variable"), _data_array),
    (arrow_in.speaks_arrow, arrow_in.arrays),
    (_is_from("torch", "Tensor"), lambda data: _numpy(foreign_values.as_ndarray(data))),
    (_looks_like_a_table, _unknown_table),
    (lambda data: isinstance(data, np.generic) or _has("__dlpack__")(data), _awkward),
    (_is_array_like, _array_like),
    (_is(Iterable), _rows),
    (_has("__array__"), lambda data: _numpy(np.asarray(data))),
    (_is(object), _awkward),
]

foreign_values.adapter = lambda column: whole(column).layout


# JOINED: What a copy inherits from the dataset that its rows come from.


def settings_of_view(view: View) -> StoredSettings:
    """By the view's own names for its columns. Of several stores, the first counts."""
    if view.origin is not None:
        # Its columns have been rearranged, so only an encoding of all values still applies.
        return settings_of_view(view.origin).moved(lambda path: None if path else path)
    source = view.source
    while isinstance(source, Concatenation):
        source = source.sources[0]
    if not isinstance(source, Snapshot):
        return NO_SETTINGS
    return settings_of(source.state).inside(view.prefix)


def source_settings(data: object) -> StoredSettings | None:
    """None unless the data that a user gave to a write is stored already."""
    data = data.dataset if isinstance(data, CellArray) else data
    return settings_of_view(data._view) if isinstance(data, Dataset) else None


def options_for(data: object, options: WriteOptions) -> WriteOptions:
    source = source_settings(data)
    return options if source is None else options.copying(source)


# JOINED: Single values that stand for a whole column.


def repeated(value: object, count: int) -> ak.Array:
    """A column with the type that a list of the value has."""
    one = python_values.from_rows([value])
    return ak.Array(common_form.concatenated_layouts([one], order=np.zeros(count, np.int64)))


# JOINED: From what users pass as `data` to batches.


def as_batch(
    data: object,
    fill_value: object = None,
    *,
    pack: bool = True,
    unnamed_index: UnnamedIndex = False,
) -> Batch:
    """All of the data, in memory.

    `unnamed_index` is None for rows that create a dataset, and `unnamed_index_of` the dataset's
    attrs for rows that join one.
    """
    return _batch(data, whole(data, unnamed_index), fill_value, pack=pack)


def as_batches(
    data: object,
    fill_value: object = None,
    *,
    pack: bool = True,
    unnamed_index: UnnamedIndex = False,
) -> Iterator[Batch]:
    """One batch, or several if the data is not in memory and may not fit there."""
    if not pack:
        return iter([as_batch(data, fill_value, pack=False, unnamed_index=unnamed_index)])
    arrays = in_batches(data, unnamed_index)
    return (_batch(data, array, fill_value, pack=True) for array in arrays)


def with_attrs(batch: Batch, attrs: Mapping[str, Any] | None) -> Batch:
    """A batch with some attrs added to its own. An append sets only these on the dataset."""
    if attrs is None:
        return batch
    if not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must map names to values, not be a {type(attrs).__name__}")
    joined = EncodedAttrs.of(batch.header.attrs.decoded() | dict(attrs))
    header = batch.header._replace(attrs=joined, updated_attrs=EncodedAttrs.of(attrs))
    return batch._replace(header=header)


def _batch(data: object, array: ak.Array | ak.Record, fill_value: object, *, pack: bool) -> Batch:
    rows = ak.Array(array.layout.array) if isinstance(array, ak.Record) else array
    data = data.dataset if isinstance(data, CellArray) else data
    own = data._view.fill_values() if isinstance(data, Dataset) else {}
    fill_values = own | resolve_fill_values(data, rows, fill_value)
    return prepare(array, fill_values, sets_fill_values=fill_value is not None, pack=pack)


def fill_values_for(fill_value: object, node: Node) -> FillValues:
    """For the columns of a form."""
    empty = ak.Array(assembly.build(assembly.empty(node)))
    return encode_fill_values(resolve_fill_values(None, empty, fill_value))
