"""From pandas' frames and Series to layouts.

NumPy's dtypes and pandas' own common ones come in without Arrow, which would make every column
optional and NaN a missing value.
"""

import json
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import (
    arrow_in,
    arrow_types,
    numpy_in,
    pandas_note,
    python_scalars,
)
from awkzarr._adapters.input_kinds import Arrays, Context, FromRows, Nested, is_among
from awkzarr._core.errors import quoted
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import builders, logical
from awkzarr._core.layout.node import Path
from awkzarr._core.ranges import Array

if TYPE_CHECKING:
    import pandas

_COLUMNS = {"pandas": ("Series", "Index"), "pandas.api.extensions": ("ExtensionArray",)}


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


def _pandas() -> Any:
    """pandas is imported already, since one of its objects was passed."""
    return sys.modules["pandas"]


def from_frame(frame: "pandas.DataFrame", context: Context) -> Arrays:
    """A record for each row, with the index first."""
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
    pd, dtype = _pandas(), series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _layout(series.sparse.to_dense(), path, from_rows)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return numpy_in.plain_layout(series.to_numpy())
    if isinstance(dtype, pd.DatetimeTZDtype):
        utc = numpy_in.plain_layout(series.dt.tz_convert(None).to_numpy())
        return utc.copy(parameters=python_scalars.zoned_time(dtype.tz).parameters())
    missing = series.isna().to_numpy()
    if isinstance(dtype, pd.CategoricalDtype):
        return _categorical(series, missing, from_rows)
    if isinstance(series.array, pd.arrays.IntegerArray | pd.arrays.FloatingArray) or (
        isinstance(dtype, pd.BooleanDtype)
    ):
        data = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return numpy_in.layout_of(np.ma.MaskedArray(data, missing))
    if dtype.name == "geometry":
        return _geometries(series)
    if not isinstance(dtype, np.dtype | pd.StringDtype):
        column = arrow_types.arrow().array(series)
        column = column.combine_chunks() if hasattr(column, "chunks") else column
        nullable = bool(missing.any()) or isinstance(dtype, pd.ArrowDtype)
        return arrow_in.layout_of(column, arrow_types.arrow().field("", column.type, nullable), ())
    cells = series.to_numpy(object)[~missing]
    if pd.api.types.infer_dtype(cells) == "floating":
        # Among floats, NaN is a number. Among anything else, pandas means "missing" by it.
        missing = np.array([not isinstance(cell, float | np.floating) for cell in series], bool)
        cells = series.to_numpy(object)[~missing]
    if isinstance(dtype, pd.StringDtype) and not len(cells):
        content = builders.strings([], text=True)
    else:
        content = from_rows(cells.tolist(), path)
    return builders.optional_members(~missing, content) if missing.any() else content


def _categorical(series: "pandas.Series", missing: Array, from_rows: FromRows) -> Content:
    categories = _layout(series.cat.categories.to_series(), (), from_rows)
    categories = categories.project() if categories.is_option else categories
    index = ak.index.Index32(series.cat.codes.to_numpy().astype(np.int32))
    parameters = {"__array__": "categorical"}
    if series.cat.ordered:
        parameters |= logical.Ordered().parameters()
    kind = ak.contents.IndexedOptionArray if missing.any() else ak.contents.IndexedArray
    return kind(index, categories, parameters=parameters)


def _geometries(series: Any) -> Content:
    """GeoPandas' shapes as well-known binary, marked as GeoArrow marks that."""
    shapes = series.array
    described = {"crs": shapes.crs.to_json_dict()} if shapes.crs else {}
    kind = logical.Geometry("wkb", json.dumps(described))
    present = ~shapes.isna()
    cells = sys.modules["geopandas"].GeoSeries(shapes[present]).to_wkb(flavor="iso").tolist()
    content = builders.strings(cells, text=False, parameters=kind.parameters())
    return content if present.all() else builders.optional(present, content)
