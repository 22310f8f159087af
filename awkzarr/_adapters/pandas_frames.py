"""pandas' frames and Series, to and from layouts. The table of their types is at the end.

On the way in, NumPy's dtypes and pandas' common ones do not go through Arrow, which would make
every column optional and NaN a missing value. On the way out, pyarrow converts only the columns
that it gets right: inside lists it drops zones and orders, and inside records it gives nanoseconds
as integers.
"""

import decimal
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import ZoneInfo

import awkward as ak
import numpy as np
from awkward.contents import Content, IndexedOptionArray
from awkward.index import Index

from awkzarr._adapters import (
    arrow_in,
    arrow_out,
    arrow_types,
    numpy_in,
    pandas_note,
    python_scalars,
)
from awkzarr._adapters.contract import Arrays, Context, FromRows, Nested, is_among
from awkzarr._adapters.exploding import LongTable
from awkzarr._adapters.numpy_out import to_numpy
from awkzarr._core.errors import column_name, quoted, require
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import builders, forms, logical, ndarrays
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.flat_column import Selection, is_ndarray, unwrap
from awkzarr._core.layout.logical import (
    Date64,
    Decimal,
    Extension,
    Geometry,
    LogicalType,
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

if TYPE_CHECKING:
    import pandas
    import pyarrow

_COLUMNS = {"pandas": ("Series", "Index"), "pandas.api.extensions": ("ExtensionArray",)}


def _pandas() -> Any:
    """Import pandas, which is optional. Only an export can find it missing."""
    return require("pandas", "pandas", "Dataset.to_pandas")


def may_have_index(data: object) -> bool:
    """Whether data is a frame or a table, which can carry a pandas index."""
    return hasattr(type(data), "columns")


def first_label(data: object) -> int | None:
    """Return where a frame's unnamed index starts, if it counts up by one, or else None."""
    index: Any = getattr(data, "index", None)
    if getattr(index, "names", None) != [None] or index.dtype.kind not in "iu":
        return None
    labels = np.asarray(index, np.int64)
    if not (np.diff(labels) == 1).all():
        return None
    return int(labels[0]) if len(labels) else 0


def from_frame(frame: "pandas.DataFrame", context: Context) -> Arrays:
    """Convert a DataFrame to a record for each row, with the index as the first fields."""
    if frame.columns.nlevels > 1:
        raise TypeError("the frame's columns have several levels. Give each column one name.")
    index, columns, unnamed_index = frame.index, [], context.unnamed_index
    if index.names == [None] and index.dtype.kind in "iu" and not index.hasnans:
        taken = set(map(str, frame.columns))
        if kept := pandas_note.column_for(index.to_numpy(), unnamed_index, taken):
            columns.append((kept, index.to_series()))
    else:
        lone_name = unnamed_index if isinstance(unnamed_index, str) else "index"
        for level, name in enumerate(index.names):
            unnamed = lone_name if index.nlevels == 1 else f"level_{level}"
            values = index.get_level_values(level).to_series()
            twin = frame.get(name)
            # `set_index(..., drop=False)` leaves the same values in a column.
            if twin is None or twin.ndim > 1 or not twin.array.equals(values.array):
                columns.append((unnamed if name is None else str(name), values))
    attrs = frame.attrs | ({column_attrs.INDEX: [name for name, _ in columns]} if columns else {})
    if nameless := [name for name, _ in columns if name not in map(str, index.names)]:
        attrs[column_attrs.STYLES] = dict.fromkeys(nameless, column_attrs.UNNAMED)
    columns += [(str(name), column) for name, column in frame.items()]
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise ValueError(f"the frame has two columns or index levels named {quoted(name)}")
    contents = []
    for name, column in columns:
        try:
            contents.append(_layout(column, (name,), context.from_rows))
        except (TypeError, ValueError, RuntimeError) as error:
            error.add_note(f"It is the column {quoted(name)} that cannot be stored.")
            raise
    record = ak.contents.RecordArray(contents, [name for name, _ in columns], len(frame))
    return [ak.Array(record, attrs=attrs or None)]


def is_column(data: object) -> bool:
    return is_among(type(data), _COLUMNS)


def from_column(column: Any, context: Context) -> Arrays:
    """Convert the values of a Series, an Index or one of pandas' arrays."""
    if isinstance(column, _pandas().MultiIndex):
        return [ak.Array(context.from_rows(column.tolist(), ()))]
    return [ak.Array(_layout(_pandas().Series(column, copy=False), (), context.from_rows))]


def _concatenated(columns: list[Any]) -> "pandas.Series":
    series = [_pandas().Series(one, dtype=one.dtype, copy=False) for one in columns]
    return _pandas().concat(series, ignore_index=True)


def _scalar_type(scalar: Any) -> object:
    """Return a key that is equal for the Periods or Intervals that one pandas array can hold."""
    if hasattr(scalar, "freq"):
        return scalar.freqstr
    return scalar.closed, type(scalar.left), type(scalar.right)


NESTED = (
    Nested(
        _COLUMNS,
        type_key=lambda column: column.dtype if getattr(column, "nlevels", 1) == 1 else object(),
        joined=_concatenated,
        copied=lambda column: column.copy(),
    ),
    Nested(
        {"pandas": ("Period", "Interval")},
        is_scalar=True,
        type_key=_scalar_type,
        joined=lambda scalars: _pandas().array(scalars),
    ),
)


def _layout(series: "pandas.Series", path: Path, from_rows: FromRows) -> Content:
    """Return the layout of a Series' values."""
    pd, dtype = _pandas(), series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _layout(series.sparse.to_dense(), path, from_rows)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return numpy_in.plain_layout(series.to_numpy())
    dtype_classes = [cls.__name__ for cls in type(dtype).__mro__]
    for line in _COUNTERPARTS.values():
        if line.from_pandas and line.dtype_class in dtype_classes:
            return line.from_pandas(series, from_rows)
    missing = series.isna().to_numpy()
    if isinstance(series.array, pd.arrays.IntegerArray | pd.arrays.FloatingArray) or (
        isinstance(dtype, pd.BooleanDtype)
    ):
        data = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return numpy_in.layout_of(np.ma.MaskedArray(data, missing))
    if not isinstance(dtype, np.dtype | pd.StringDtype):
        column = arrow_types.arrow().array(series)
        column = column.combine_chunks() if hasattr(column, "chunks") else column
        nullable = bool(missing.any()) or isinstance(dtype, pd.ArrowDtype)
        return arrow_in.layout_of(column, arrow_types.arrow().field("", column.type, nullable), ())
    cells = series.to_numpy(object)[~missing]
    if pd.api.types.infer_dtype(cells) == "floating":
        # Among floats, NaN is kept as a number. Among other objects, it marks a missing value.
        missing = np.array([not isinstance(cell, float | np.floating) for cell in series], bool)
        cells = series.to_numpy(object)[~missing]
    if isinstance(dtype, pd.StringDtype) and not len(cells):
        content = builders.strings([], text=True)
    else:
        content = from_rows(cells.tolist(), path)
    return builders.optional_members(~missing, content) if missing.any() else content


def _from_zoned(series: "pandas.Series", from_rows: FromRows) -> Content:
    utc = numpy_in.plain_layout(series.dt.tz_convert(None).to_numpy())
    return utc.copy(parameters=python_scalars.zoned_time(series.dtype.tz).parameters())


def _from_categorical(series: "pandas.Series", from_rows: FromRows) -> Content:
    categories = _layout(series.cat.categories.to_series(), (), from_rows)
    categories = categories.project() if categories.is_option else categories
    index = ak.index.Index32(series.cat.codes.to_numpy().astype(np.int32))
    parameters = {"__array__": "categorical"}
    if series.cat.ordered:
        parameters |= Ordered().parameters()
    kind = ak.contents.IndexedOptionArray if series.hasnans else ak.contents.IndexedArray
    return kind(index, categories, parameters=parameters)


def _from_geometries(series: Any, from_rows: FromRows) -> Content:
    """Convert GeoPandas' shapes to well-known binary, with their CRS."""
    shapes = series.array
    described = {"crs": shapes.crs.to_json_dict()} if shapes.crs else {}
    kind = Geometry("wkb", json.dumps(described))
    present = ~shapes.isna()
    cells = sys.modules["geopandas"].GeoSeries(shapes[present]).to_wkb(flavor="iso").tolist()
    content = builders.strings(cells, text=False, parameters=kind.parameters())
    return content if present.all() else builders.optional(present, content)


def to_frame(array: ak.Array, lone_name: str) -> "pandas.DataFrame":
    """Return rows as a DataFrame. Rows that are not records give one column, `lone_name`."""
    layout = array.layout
    record = unwrap(layout, Selection.all_of(layout))[0]
    if arrow_out.is_table(record) and not is_ndarray(record):
        columns = {name: layout[name] for name in record.fields}
    else:
        columns = {lone_name: layout}
    series = {name: _series(name, column) for name, column in columns.items()}
    return _frame(series, len(array), array.attrs)


def long_frame(table: LongTable) -> "pandas.DataFrame":
    """Return what `to_frame` gives for the lines of a long table."""
    series = {}
    for name, (values, at) in table.columns.items():
        one = _series(name, values)
        if at is not None:
            plain = one.to_numpy() if isinstance(one.dtype, np.dtype) else one.array
            one = _pandas().Series(plain.take(at), dtype=one.dtype, copy=False)
        series[name] = one
    return _frame(series, table.length, table.attrs)


def _frame(series: dict[str, Any], length: int, attrs: Mapping[str, Any]) -> "pandas.DataFrame":
    pd = _pandas()
    frame = pd.DataFrame(series, index=pd.RangeIndex(length), copy=False)
    attrs = column_attrs.digested(attrs)
    if index := column_attrs.index_among(series, attrs):
        frame = frame.set_index(index)
        frame.index.names = [None if column_attrs.is_unnamed(one, attrs) else one for one in index]
    frame.attrs = {key: value for key, value in attrs.items() if key not in arrow_types.OWN_ATTRS}
    return frame


def _holds_ndarrays(layout: Content) -> bool:
    """Whether each value is a plain array of numbers, whose shape Arrow would lose."""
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
    pd = _pandas()
    if layout.is_numpy and layout.data.ndim == 1 and arrow_types.KEYS.isdisjoint(layout.parameters):
        # pandas has no multiples of a unit, such as "15us".
        is_multiple = layout.dtype.kind in "mM" and np.datetime_data(layout.dtype)[1] > 1
        return pd.Series(_times(layout, (name,)) if is_multiple else layout.data)
    if _holds_ndarrays(layout):
        # For lists of varying length, `to_numpy` gives an ndarray or None for each row.
        lists = ak.from_regular(layout, axis=1) if layout.purelist_depth > 1 else ak.Array(layout)
        return pd.Series(to_numpy(lists, pad=False, fill_values={}))
    node = forms.from_form(layout.form)
    if any(one.is_union for one in walk(node)):
        raise _refusal("a union of types", (name,))
    if _is_beyond_pyarrow(node):
        values = _column(layout, (name,))
        return pd.Series(values, dtype=values.dtype)
    rows = ak.Array(ak.contents.RecordArray([layout], [name]))
    batch = arrow_out.to_batch(rows, name, portable=False)
    mapper = _nullable_dtype if layout.is_option else None
    return batch.column(0).to_pandas(types_mapper=mapper, integer_object_nulls=True)


def _nullable_dtype(kind: "pyarrow.DataType") -> Any:
    """Return pandas' nullable dtype for a type of numbers, or None for any other type.

    Without it, pyarrow would make floats of integers that have missing values.
    """
    if arrow_types.arrow().types.is_integer(kind) or str(kind) in ("bool", "float", "double"):
        return _pandas().array(np.empty(0, kind.to_pandas_dtype())).dtype
    return None


def _refusal(what: str, path: Path) -> ValueError:
    return ValueError(
        f"pandas cannot hold {what}, as at {column_name(path)}. Select columns that leave it out."
    )


def _counterparts(parameters: Parameters) -> Iterator[tuple[Any, "_Counterpart"]]:
    """Yield each logical type in some parameters that has a line in the table, with that line."""
    for kind in logical.all_of(parameters):
        if line := _COUNTERPARTS.get(kind.name if isinstance(kind, Extension) else type(kind)):
            yield kind, line


def needs_pandas(layout: Content) -> bool:
    """Whether a plain NumPy array would misstate a layout's values, as it would decimals."""
    nodes = (layout, layout.content) if layout.is_indexed else (layout,)
    return any(line.beyond_numpy for one in nodes for _, line in _counterparts(one.parameters))


def values_at(layout: Content, positions: Array, path: Path) -> Any:
    """Return some items of a layout as pandas holds them. The position -1 gives a missing value."""
    if not layout.is_indexed:
        return _column(IndexedOptionArray(Index(positions), layout), path)
    index = Index(np.append(layout.index.data.astype(np.int64), -1)[positions])
    return _column(IndexedOptionArray(index, layout.content, parameters=layout.parameters), path)


def _is_beyond_pyarrow(node: Node, in_record: bool = False) -> bool:
    """Whether pyarrow might convert a column of this form to pandas wrongly."""
    is_nanoseconds = node.describe().get("primitive") in ("datetime64[ns]", "timedelta64[ns]")
    has_dtype = any(
        line.dtype_class and line.beyond_numpy for _, line in _counterparts(node.parameters)
    )
    if has_dtype or ndarrays.is_named(node) or (in_record and is_nanoseconds):
        return True
    in_record = in_record or node.kind in (Kind.RECORD, Kind.TUPLE)
    return any(_is_beyond_pyarrow(child, in_record) for child in node.children)


def _column(layout: Content, path: Path) -> Any:
    """Return a layout's values, one for each row, in a pandas array or a flat NumPy array."""
    if layout.parameter("__array__") == "categorical":
        return _categorical(layout, path)
    if layout.is_option or layout.is_indexed:
        content, positions = _present(layout)
        return _taken(_column(content, path), positions)
    if layout.is_unknown:
        return np.empty(0, object)
    if layout.is_numpy and layout.data.ndim > 1:
        return _lists(layout.to_RegularArray(), path)
    for kind, line in _counterparts(layout.parameters):
        if line.to_pandas and (values := line.to_pandas(layout, kind, path)) is not None:
            return values
    if layout.is_numpy:
        if _is_time(layout) and np.datetime_data(layout.dtype)[0] in DATE_UNITS:
            return _to_dates(layout, None, path)
        return _times(layout, path) if layout.dtype.kind in "mM" else np.asarray(layout.data)
    if is_ndarray(layout):
        return to_numpy(ak.Array(layout), pad=False, fill_values={})
    if layout.is_record:
        return _records(layout, path)
    return _cells(layout.to_list()) if _is_text(layout) else _lists(layout, path)


def _is_text(layout: Content) -> bool:
    return layout.parameter("__array__") in ("string", "bytestring")


def _is_time(layout: Content) -> bool:
    return bool(layout.is_numpy and layout.dtype.kind == "M")


def _taken(values: Any, positions: Array) -> Any:
    """Return some items of an array from `_column`. A negative position gives a missing value."""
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
    """Return the values of an option or an indexed layout, and each row's position among them."""
    valid = layout.mask_as_bool(valid_when=True) if layout.is_option else np.ones(len(layout), bool)
    content = layout.project()
    if not content.is_unknown:
        content = content.copy(parameters=content.parameters | layout.parameters)
    return content, np.where(valid, np.cumsum(valid) - 1, -1)


def _scalars(layout: Content, path: Path) -> Array:
    """Return a Python object for each row, with None for a missing value."""
    if layout.parameter("__array__") == "categorical":
        return _taken(_scalars(layout.content, path), layout.index.data)  # type: ignore[no-any-return]
    if layout.is_option or layout.is_indexed:
        content, positions = _present(layout)
        return _taken(_scalars(content, path), positions)  # type: ignore[no-any-return]
    values = _column(layout, path)
    if pytz_name := getattr(getattr(values, "tz", None), "zone", None):
        # With a zone from pytz, pandas 2 crashes the process on a time before 1677.
        values = values.tz_convert(ZoneInfo(pytz_name))
    return np.asarray((_pandas().array(values) if _is_clock(values) else values).astype(object))


def _is_clock(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "mM"


def _categorical(layout: Content, path: Path) -> Any:
    pd, categories = _pandas(), _column(layout.content, path)
    is_nested = layout.content.is_record or layout.content.purelist_depth > 1
    if is_nested and isinstance(categories, np.ndarray):
        return _taken(categories, layout.index.data)
    if isinstance(categories, np.ndarray) and categories.dtype == np.float16:
        categories = categories.astype(np.float32)
    # pandas allows no category twice, and no NaN or NaT among them.
    codes, members = pd.factorize(pd.Index(categories))
    codes = np.append(codes, -1)[np.maximum(layout.index.data.astype(np.int64), -1)]
    return pd.Categorical.from_codes(codes, members, Ordered.of(layout.parameters) is not None)


def _times(leaf: Content, path: Path, unit: str | None = None, what: object = None) -> Array:
    """Return times or durations in `unit`, or else in the nearest unit that pandas has."""
    own = np.datetime_data(leaf.dtype)[0]
    unit = unit or (own if own in COMMON_UNITS else "ns" if own in FINEST_UNITS else "s")
    try:
        return cast(np.asarray(leaf.data), np.dtype(f"{leaf.dtype.kind}8[{unit}]"), rounding=False)
    except (ValueError, TypeError):
        raise _refusal(f"these values of {what or leaf.dtype}", path) from None


def _records(layout: Content, path: Path) -> Array:
    """Return a dict for each record."""
    names = layout.fields
    fields = [_scalars(layout.content(name), (*path, name)) for name in names]
    rows = zip(*fields, strict=True) if fields else [()] * layout.length
    return _cells(dict(zip(names, row, strict=True)) for row in rows)


def _lists(layout: Content, path: Path) -> Array:
    """Return each list as a NumPy array, or as a Categorical if its items have an order."""
    offsets, content = _offsets_and_items(layout)
    if (zoned := ZonedTime.of(layout.parameters)) and not content.is_unknown:
        # When awkward makes lists of an nD array, it leaves the zone on the outer list.
        content = content.copy(parameters=content.parameters | zoned.parameters())
    items = _column(content, path)
    if not (isinstance(items, np.ndarray) or Ordered.of(content.parameters)):
        items = _scalars(content, path)
    return _cells(items[start:stop] for start, stop in pairwise(offsets))


def _offsets_and_items(layout: Content) -> tuple[list[int], Content]:
    lists = layout.to_ListOffsetArray64(True)
    offsets = lists.offsets.data.tolist()
    return offsets, lists.content[: offsets[-1]]


def _to_zoned(layout: Content, kind: ZonedTime, path: Path) -> Any:
    if not _is_time(layout):
        return None
    return _pandas().array(_times(layout, path)).tz_localize("UTC").tz_convert(kind.zone)


def _to_times_of_day(layout: Content, kind: TimeOfDay, path: Path) -> Any:
    if not _is_time(layout) or np.datetime_data(layout.dtype)[0] in DATE_UNITS:
        return None
    times = _times(layout, path, "us", kind).tolist()
    return _cells(None if one is None else one.time() for one in times)


def _to_dates(layout: Content, kind: Date64 | None, path: Path) -> Any:
    if not _is_time(layout):
        return None
    days = np.asarray(layout.data).astype("M8[D]")
    # `tolist` gives an integer for a day outside Python's years, so such a day stays NumPy's.
    dates = zip(days.tolist(), days, strict=True)
    return _cells(day if isinstance(date, int) else date for date, day in dates)


def _to_decimals(layout: Content, kind: Decimal, path: Path) -> Any:
    try:
        return _cells(map(decimal.Decimal, layout.to_list())) if _is_text(layout) else None
    except (decimal.InvalidOperation, TypeError):
        raise _refusal("text in a column of decimals", path) from None


def _to_periods(layout: Content, kind: Extension, path: Path) -> Any:
    if not (layout.is_numpy and layout.dtype.kind == "i"):
        return None
    dtype = _pandas().PeriodDtype(kind.setting("freq"))
    return _pandas().arrays.PeriodArray(np.array(layout.data, np.int64), dtype=dtype)


def _to_intervals(layout: Content, kind: Extension, path: Path) -> Any:
    if not (layout.is_record and layout.fields == ["left", "right"]):
        return None
    ends = (_column(layout.content(name), (*path, name)) for name in layout.fields)
    return _pandas().arrays.IntervalArray.from_arrays(*ends, closed=kind.setting("closed"))


def _to_pairs(layout: Content, kind: Map, path: Path) -> Any:
    """Return each map as a list of `(key, value)` tuples, as pyarrow does."""
    if not (layout.is_list and layout.content.is_record and layout.fields == ["key", "value"]):
        return None
    offsets, content = _offsets_and_items(layout)
    pairs = [(one["key"], one["value"]) for one in _records(content, path)]
    return _cells(pairs[start:stop] for start, stop in pairwise(offsets))


class _Counterpart(NamedTuple):
    """One line of the table: how pandas holds the values of a logical type."""

    #: Converts a layout without missing values. It gives None if the layout does not suit the type,
    #: as with a zone parameter left on values that are not times.
    to_pandas: Callable[[Content, Any, Path], Any] | None = None
    #: The class of pandas' dtype, if it has one. pyarrow drops such a dtype inside lists.
    dtype_class: str | None = None
    #: Converts a Series of that dtype. Without this function, the Series comes in through Arrow.
    from_pandas: Callable[[Any, FromRows], Content] | None = None
    #: Whether a plain NumPy array would misstate the values, as it would decimals.
    beyond_numpy: bool = True


#: The table between logical types and pandas' types. An extension type goes by its name. Values
#: that pandas holds as Python objects come in through the table in `python_scalars.py`.
_COUNTERPARTS: dict[type[LogicalType] | str, _Counterpart] = {
    ZonedTime: _Counterpart(_to_zoned, "DatetimeTZDtype", _from_zoned),
    # Every categorical goes out through `_categorical`, with or without an order.
    Ordered: _Counterpart(None, "CategoricalDtype", _from_categorical),
    PERIOD: _Counterpart(_to_periods, "PeriodDtype"),
    INTERVAL: _Counterpart(_to_intervals, "IntervalDtype"),
    Decimal: _Counterpart(_to_decimals),
    TimeOfDay: _Counterpart(_to_times_of_day),
    Date64: _Counterpart(_to_dates, beyond_numpy=False),
    Map: _Counterpart(_to_pairs, beyond_numpy=False),
    Geometry: _Counterpart(None, "GeometryDtype", _from_geometries, beyond_numpy=False),
}
