"""The table of the kinds of object that can be stored, and the adapter for each kind.

A new input library needs its adapter and one line in `_KINDS`. The adapters for Python's own
containers and for plain array protocols are short, and are in this file too.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import (
    anndata,
    arrow_in,
    labels,
    nanoevents,
    numpy_in,
    pandas_frames,
    python_values,
    xarray_datasets,
)
from awkzarr._adapters.contract import Arrays, Context, InputKind, Nested, is_among
from awkzarr._core.errors import quoted
from awkzarr._core.format.column_attrs import UnnamedIndex, is_feature_collection
from awkzarr._core.layout import common_form

#: About how much is read at a time of data that is not in memory.
BATCH_BYTES = 32 << 20
_HUGE_EXPONENT = re.compile(r"[eE]\+?\d{3}")


def in_batches(data: object, unnamed_index: UnnamedIndex = False) -> Iterator[ak.Array | ak.Record]:
    """Return the rows of some data as arrays. Data that is not in memory gives several."""
    kind = next(kind for kind in _KINDS if kind.accepts(data))
    arrays = kind.arrays(data, Context(from_rows, BATCH_BYTES, unnamed_index))
    return map(nanoevents.with_cuts_marked, map(anndata.without_view_state, arrays))


def whole(data: object, unnamed_index: UnnamedIndex = False) -> ak.Array | ak.Record:
    """Return all the rows of some data as one array in memory."""
    first, *others = in_batches(data, unnamed_index)
    if not others:
        return first
    layout = common_form.concatenated_layouts([one.layout for one in (first, *others)])
    return ak.Array(layout, attrs=first.attrs)


def repeated(value: object, count: int) -> ak.Array:
    """Return a column with one value `count` times, in the type that `[value]` would get."""
    one = from_rows([value])
    return ak.Array(common_form.concatenated_layouts([one], order=np.zeros(count, np.int64)))


def is_json_list(data: object) -> bool:
    """Whether the data is a string that starts with a bracket, which `ak.Array` takes for JSON."""
    return isinstance(data, str) and data.lstrip().startswith("[")


def _rows(rows: Iterable[Any], context: Context) -> Arrays:
    return [ak.Array(from_rows(rows))]


def _json_rows(text: str, context: Context) -> Arrays:
    if not is_json_list(text):
        raise TypeError("the data comes first and the store second: to_zarr(array, store)")
    parse_float = _finite if _HUGE_EXPONENT.search(text) else None
    try:
        # Awkward's own parser gets the last digit of many floats wrong, and cuts keys at a NUL.
        return _rows(json.loads(text, parse_float=parse_float), context)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _finite(number: str) -> float:
    if math.isinf(value := float(number)):
        raise ValueError(f"the JSON has {number:.80}, which is too large for a float. Quote it.")
    return value


def _columns(columns: dict[Any, Any], context: Context) -> Arrays:
    """Convert a dict of columns, each of which may be any kind of input."""
    if is_feature_collection(columns):
        raise TypeError(
            "this dict is a GeoJSON FeatureCollection, whose rows are its features. Pass "
            'data["features"], and its other keys as attrs=.'
        )
    for name, column in columns.items():
        if is_scalar(column) and not is_json_list(column):
            raise TypeError(
                f"a dict stands for columns, and {quoted(str(name))} holds one "
                f"{type(column).__name__}, not a value for each row. To store a dict as one row, "
                "put it in a list."
            )
    arrays = {
        name: ak.Array(from_rows(one, (str(name),))) if isinstance(one, list) else whole(one)
        for name, one in labels.paired(columns).items()
    }
    return [ak.Array(arrays)]


def _awkward(data: object, context: Context) -> Arrays:
    return [ak.Array(data)]


_AWKWARD_NESTED = (
    Nested(
        {"awkward": ("Array",), "awkward.contents": ("Content",)},
        copied=lambda column: ak.copy(ak.to_packed(column)),
    ),
    Nested(
        {"awkward": ("Record",)},
        is_scalar=True,
        type_key=lambda record: id(record.layout.array),
        joined=lambda some: some[0].layout.array[np.array([one.layout.at for one in some])],
    ),
)


def _is_dask(data: object) -> bool:
    return type(data).__module__.partition(".")[0] in ("dask", "dask_awkward", "dask_expr")


def _refuse_dask(data: object, context: Context) -> Arrays:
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


def _refuse_groups(data: object, context: Context) -> Arrays:
    is_pandas = type(data).__module__.startswith("pandas")
    example = "groups.agg(list), which gives a row of lists for each group"
    raise TypeError(
        f"this {type(data).__name__} holds groups, and no rows. Pass what it was made from, or "
        f"an aggregate of it{f', such as {example}' if is_pandas else ''}."
    )


def _looks_like_a_table(data: object) -> bool:
    members = ("columns", "keys", "__dataframe__", "__dataframe_consortium_standard__")
    return _has(*members)(data) or "columns" in getattr(data, "__dict__", ())


def _refuse_table(data: object, context: Context) -> Arrays:
    raise TypeError(
        f"this {type(data).__name__} looks like a table of a kind that awkzarr does not know, "
        "and iterating over it may give only its column names. Pass a dict of its columns, or "
        "make it a pandas, Polars or Arrow table."
    )


def _is(*classes: type) -> Callable[[object], bool]:
    return lambda data: isinstance(data, classes)


def _is_from(module: str, *names: str) -> Callable[[object], bool]:
    """Return a test for instances of an optional library's classes, which does not import it."""
    return lambda data: is_among(type(data), {module: names})


def _has(*members: str) -> Callable[[object], bool]:
    return lambda data: any(hasattr(type(data), member) for member in members)


def _is_namedtuple(data: object) -> bool:
    return isinstance(data, tuple) and hasattr(data, "_asdict")


#: The first kind that accepts the data converts it. So a library's line goes above the line for
#: Arrow, whose protocol it may speak too, and above the general protocols that follow Arrow.
_KINDS = [
    InputKind(_is(ak.Array, ak.Record), lambda data, _: [data], _AWKWARD_NESTED),
    InputKind(_is(ak.record.Record), lambda data, _: [ak.Record(data)]),
    InputKind(_is(ak.ArrayBuilder), lambda data, _: [data.snapshot()]),
    InputKind(_is(Content, bytes), _awkward),
    InputKind(_is_dask, _refuse_dask),
    InputKind(_is_grouped, _refuse_groups),
    InputKind(_is(dict), _columns),
    InputKind(_is_namedtuple, lambda data, context: _columns(data._asdict(), context)),
    InputKind(_is(str), _json_rows),
    InputKind(_is(np.ndarray, np.void), numpy_in.from_ndarray),
    InputKind(_is(list, tuple), _rows),
    InputKind(_is_from("pandas", "DataFrame"), pandas_frames.from_frame),
    InputKind(pandas_frames.is_column, pandas_frames.from_column, pandas_frames.NESTED),
    InputKind(_is_from("xarray", "Dataset"), xarray_datasets.from_dataset),
    InputKind(
        _is_from("xarray", "DataArray", "Variable"),
        xarray_datasets.from_array,
        xarray_datasets.NESTED,
    ),
    InputKind(_is_from("torch", "Tensor"), numpy_in.from_ndarray),
    InputKind(arrow_in.speaks_arrow, arrow_in.arrays, arrow_in.NESTED),
    InputKind(_looks_like_a_table, _refuse_table),
    InputKind(_is(np.generic), _awkward),
    InputKind(_has("__dlpack__"), _awkward),
    InputKind(numpy_in.is_array_like, numpy_in.from_array_like),
    InputKind(_is(Iterable), _rows),
    InputKind(_has("__array__"), numpy_in.from_ndarray),
    InputKind(_is(object), _awkward),
]

_PYTHON_VALUES = python_values.Converter(
    [nested for kind in _KINDS for nested in kind.nested], lambda column: whole(column).layout
)
from_rows, is_scalar = _PYTHON_VALUES.from_rows, _PYTHON_VALUES.is_scalar
