"""From layouts to pandas' frames."""

import decimal
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import awkward as ak
import numpy as np
from awkward.contents import Content, IndexedOptionArray
from awkward.index import Index

from awkzarr._adapters import arrow_out, arrow_types
from awkzarr._adapters.numpy_out import to_numpy
from awkzarr._core.errors import column_name, require
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import forms, logical, ndarrays
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.flat_column import Selection, is_ndarray, unwrap
from awkzarr._core.layout.logical import (
    Date64,
    Decimal,
    Extension,
    Map,
    Ordered,
    TimeOfDay,
    ZonedTime,
)
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.logical.extensions import INTERVAL, PERIOD
from awkzarr._core.layout.node import Kind, Node, Path
from awkzarr._core.layout.time_units import COMMON_UNITS, DATE_UNITS, FINEST_UNITS
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Array

# JOINED: The table from logical types to pandas' dtypes and scalars, at any depth of a column.
#
# pyarrow knows pandas' types only for a whole column. Inside lists it drops zones and orders, and
# inside records it gives nanoseconds as integers.


def import_pandas() -> Any:
    return require("pandas", "pandas", "Dataset.to_pandas")


def refusal(what: str, path: Path) -> ValueError:
    return ValueError(
        f"pandas cannot hold {what}, as at {column_name(path)}. Select columns that leave it out."
    )


def has_own_dtype(parameters: Parameters) -> bool:
    """Whether pandas has a dtype for values with these parameters, and NumPy has none."""
    return any(
        isinstance(kind, ZonedTime | Ordered)
        or (isinstance(kind, Extension) and kind.name in (PERIOD, INTERVAL))
        for kind in logical.all_of(parameters)
    )


def picker(layout: Content, path: Path) -> Callable[[Array], Any] | None:
    """A function from positions to items, for values that a plain NumPy array would misstate."""
    for one in (layout, layout.content) if layout.is_indexed else (layout,):
        parameters = one.parameters
        if has_own_dtype(parameters) or Decimal.of(parameters) or TimeOfDay.of(parameters):
            return lambda positions: column(_picked(layout, positions), path)
    return None


def _picked(layout: Content, positions: Array) -> Content:
    if not layout.is_indexed:
        return IndexedOptionArray(Index(positions), layout)
    index = np.append(layout.index.data.astype(np.int64), -1)[positions]
    return IndexedOptionArray(Index(index), layout.content, parameters=layout.parameters)


def is_beyond_pyarrow(node: Node, in_record: bool = False) -> bool:
    """Whether pyarrow might convert a column wrongly."""
    is_fine = node.describe().get("primitive") in ("datetime64[ns]", "timedelta64[ns]")
    if has_own_dtype(node.parameters) or ndarrays.is_named(node) or (in_record and is_fine):
        return True
    in_record = in_record or node.kind in (Kind.RECORD, Kind.TUPLE)
    return any(is_beyond_pyarrow(child, in_record) for child in node.children)


def column(layout: Content, path: Path) -> Any:
    """An item for each row, in one of pandas' arrays or in a flat NumPy array."""
    if layout.parameter("__array__") == "categorical":
        return _categorical(layout, path)
    if layout.is_option or layout.is_indexed:
        content, positions = _present(layout)
        return _taken(column(content, path), positions)
    if layout.is_unknown:
        return np.empty(0, object)
    if layout.is_numpy:
        return (
            _flat(layout, path) if layout.data.ndim == 1 else _lists(layout.to_RegularArray(), path)
        )
    if is_ndarray(layout):
        return to_numpy(ak.Array(layout), pad=False, fill_values={})
    if layout.is_record:
        return _records(layout, path)
    if layout.parameter("__array__") not in ("string", "bytestring"):
        return _lists(layout, path)
    texts = layout.to_list()
    try:
        return _cells(map(decimal.Decimal, texts) if Decimal.of(layout.parameters) else texts)
    except (decimal.InvalidOperation, TypeError):
        raise refusal("text in a column of decimals", path) from None


def _taken(values: Any, positions: Array) -> Any:
    """Some items of what `column` gave. A negative position stands for a missing value."""
    if not (positions < 0).any():
        return values.take(positions)
    if not isinstance(values, np.ndarray):
        return values.take(np.maximum(positions, -1), allow_fill=True)
    if values.dtype.kind in "mM":
        return np.append(values, np.array("NaT", values.dtype))[np.maximum(positions, -1)]
    return np.append(values.astype(object), [None])[np.maximum(positions, -1)]


def _cells(items: Any) -> Array:
    return np.fromiter(items, object)


def _present(layout: Content) -> tuple[Content, Array]:
    """The values of an option or an index, and each row's position among those."""
    valid = layout.mask_as_bool(valid_when=True) if layout.is_option else np.ones(len(layout), bool)
    content = layout.project()
    if not content.is_unknown:
        content = content.copy(parameters=content.parameters | layout.parameters)
    return content, np.where(valid, np.cumsum(valid) - 1, -1)


def _scalars(layout: Content, path: Path) -> Array:
    """A Python object for each row, with None for a missing one."""
    if layout.parameter("__array__") == "categorical":
        return _taken(_scalars(layout.content, path), layout.index.data)  # type: ignore[no-any-return]
    if layout.is_option or layout.is_indexed:
        content, positions = _present(layout)
        return _taken(_scalars(content, path), positions)  # type: ignore[no-any-return]
    values = column(layout, path)
    if pytz_name := getattr(getattr(values, "tz", None), "zone", None):
        # With a zone from pytz, pandas 2 crashes the process on a time before 1677.
        values = values.tz_convert(ZoneInfo(pytz_name))
    return np.asarray(
        (import_pandas().array(values) if _is_clock(values) else values).astype(object)
    )


def _is_clock(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "mM"


def _categorical(layout: Content, path: Path) -> Any:
    pd, categories = import_pandas(), column(layout.content, path)
    is_nested = layout.content.is_record or layout.content.purelist_depth > 1
    if is_nested and isinstance(categories, np.ndarray):
        return _taken(categories, layout.index.data)
    if isinstance(categories, np.ndarray) and categories.dtype == np.float16:
        categories = categories.astype(np.float32)
    # pandas allows no category twice, and no NaN or NaT among them.
    codes, members = pd.factorize(pd.Index(categories))
    codes = np.append(codes, -1)[np.maximum(layout.index.data.astype(np.int64), -1)]
    return pd.Categorical.from_codes(codes, members, Ordered.of(layout.parameters) is not None)


def _flat(leaf: Content, path: Path) -> Any:
    pd, data, kinds = import_pandas(), np.asarray(leaf.data), logical.all_of(leaf.parameters)
    if data.dtype.kind not in "mM":
        period = Extension.of(leaf.parameters)
        if period and period.name == PERIOD and data.dtype.kind == "i":
            dtype = pd.PeriodDtype(period.setting("freq"))
            return pd.arrays.PeriodArray(data.astype(np.int64), dtype=dtype)
        return data
    unit, letter = np.datetime_data(data.dtype)[0], data.dtype.kind
    zoned = ZonedTime.of(leaf.parameters) if letter == "M" else None
    if letter == "M" and not zoned and (unit in DATE_UNITS or Date64() in kinds):
        days = data.astype("M8[D]")
        # NumPy gives an integer for a day outside Python's years.
        dates = zip(days.tolist(), days, strict=True)
        return _cells(day if isinstance(date, int) else date for date, day in dates)
    unit = unit if unit in COMMON_UNITS else "ns" if unit in FINEST_UNITS else "s"
    is_of_day = letter == "M" and TimeOfDay() in kinds
    try:
        times = cast(data, np.dtype(f"{letter}8[{'us' if is_of_day else unit}]"), rounding=False)
    except (ValueError, TypeError):
        raise refusal(f"these values of {TimeOfDay() if is_of_day else data.dtype}", path) from None
    if is_of_day:
        return _cells(None if one is None else one.time() for one in times.tolist())
    return pd.array(times).tz_localize("UTC").tz_convert(zoned.zone) if zoned else times


def _records(layout: Content, path: Path) -> Any:
    kind, names = Extension.of(layout.parameters), layout.fields
    if kind and kind.name == INTERVAL and names == ["left", "right"]:
        ends = (column(layout.content(name), (*path, name)) for name in names)
        return import_pandas().arrays.IntervalArray.from_arrays(
            *ends, closed=kind.setting("closed")
        )
    fields = [_scalars(layout.content(name), (*path, name)) for name in names]
    rows = zip(*fields, strict=True) if fields else [()] * layout.length
    return _cells(dict(zip(names, row, strict=True)) for row in rows)


def _lists(layout: Content, path: Path) -> Array:
    """Each list as a NumPy array, or as a Categorical if its items have an order."""
    lists = layout.to_ListOffsetArray64(True)
    offsets = lists.offsets.data.tolist()
    content = lists.content[: offsets[-1]]
    if (zoned := ZonedTime.of(layout.parameters)) and not content.is_unknown:
        # These lists were an nD leaf, whose parameters awkward leaves on the outermost.
        content = content.copy(parameters=content.parameters | zoned.parameters())
    if Map.of(layout.parameters) and content.is_record and content.fields == ["key", "value"]:
        pairs = [(one["key"], one["value"]) for one in _records(content, path)]
        return _cells(pairs[start:stop] for start, stop in pairwise(offsets))
    items = column(content, path)
    if not (isinstance(items, np.ndarray) or Ordered.of(content.parameters)):
        items = _scalars(content, path)
    return _cells(items[start:stop] for start, stop in pairwise(offsets))


if TYPE_CHECKING:
    import pandas
    import pyarrow


def to_frame(array: ak.Array, lone_name: str) -> "pandas.DataFrame":
    """The inverse of `from_frame`. Rows that are not records give one column, `lone_name`."""
    pd, layout = import_pandas(), array.layout
    record = unwrap(layout, Selection.all_of(layout))[0]
    if arrow_out.is_table(record) and not is_ndarray(record):
        columns = {name: layout[name] for name in record.fields}
    else:
        columns = {lone_name: layout}
    series = {name: _series(name, column) for name, column in columns.items()}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(array)), copy=False)
    attrs = column_attrs.digested(array.attrs)
    if index := column_attrs.index_among(columns, attrs):
        frame = frame.set_index(index)
        frame.index.names = [None if column_attrs.is_unnamed(one, attrs) else one for one in index]
    frame.attrs = {key: value for key, value in attrs.items() if key not in arrow_types.OWN_ATTRS}
    return frame


def _holds_ndarrays(layout: Content) -> bool:
    """Whether each value is a plain array of numbers, of which Arrow would lose the shape."""
    layout = layout.content if layout.is_option else layout
    if layout.is_numpy:
        return bool(layout.data.ndim > 1 and not layout.parameters)
    if not layout.is_list or layout.parameters:
        return is_ndarray(layout)
    layout = layout.content
    while layout.is_regular:
        layout = layout.content
    return bool(layout.is_numpy and not layout.parameters)


def _series(name: str, layout: Content) -> Any:
    pd = import_pandas()
    if layout.is_numpy and layout.data.ndim == 1 and arrow_types.KEYS.isdisjoint(layout.parameters):
        return pd.Series(layout.data)
    if _holds_ndarrays(layout):
        # For lists of varying length, `to_numpy` gives an ndarray or None for each row.
        lists = ak.from_regular(layout, axis=1) if layout.purelist_depth > 1 else ak.Array(layout)
        return pd.Series(to_numpy(lists, pad=False, fill_values={}))
    node = forms.from_form(layout.form)
    if any(one.is_union for one in walk(node)):
        raise refusal("a union of types", (name,))
    if is_beyond_pyarrow(node):
        values = column(layout, (name,))
        return pd.Series(values, dtype=values.dtype)
    rows = ak.Array(ak.contents.RecordArray([layout], [name]))
    batch = arrow_out.to_batch(rows, name, portable=False)
    mapper = _nullable_dtype if layout.is_option else None
    return batch.column(0).to_pandas(types_mapper=mapper, integer_object_nulls=True)


def _nullable_dtype(kind: "pyarrow.DataType") -> Any:
    """pandas' dtype for numbers with missing values. By default pyarrow makes floats of them."""
    if arrow_types.arrow().types.is_integer(kind) or str(kind) in ("bool", "float", "double"):
        return import_pandas().array(np.empty(0, kind.to_pandas_dtype())).dtype
    return None
