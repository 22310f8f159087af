"""From layouts to pandas' frames."""

from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import arrow_metadata, arrow_out, notes, pandas_values, types
from awkzarr._adapters.numpy_io import to_numpy
from awkzarr._core.layout import forms
from awkzarr._core.layout.selection import Selection, is_ndarray, unwrap

if TYPE_CHECKING:
    import pandas
    import pyarrow


def to_frame(array: ak.Array, lone_name: str) -> "pandas.DataFrame":
    """The inverse of `from_frame`. Rows that are not records give one column, `lone_name`."""
    pd, layout = pandas_values.pandas(), array.layout
    record = unwrap(layout, Selection.all_of(layout))[0]
    if arrow_out.is_table(record) and not is_ndarray(record):
        columns = {name: layout[name] for name in record.fields}
    else:
        columns = {lone_name: layout}
    series = {name: _series(name, column) for name, column in columns.items()}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(array)), copy=False)
    attrs = notes.digested(array.attrs)
    if index := notes.index_among(columns, attrs):
        frame = frame.set_index(index)
        frame.index.names = [None if notes.is_unnamed(one, attrs) else one for one in index]
    frame.attrs = {
        key: value for key, value in attrs.items() if key not in arrow_metadata.OWN_ATTRS
    }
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
    pd = pandas_values.pandas()
    if layout.is_numpy and layout.data.ndim == 1 and types.KEYS.isdisjoint(layout.parameters):
        return pd.Series(layout.data)
    if _holds_ndarrays(layout):
        # For lists of varying length, `to_numpy` gives an ndarray or None for each row.
        lists = ak.from_regular(layout, axis=1) if layout.purelist_depth > 1 else ak.Array(layout)
        return pd.Series(to_numpy(lists, pad=False, fill_values={}))
    node = forms.from_form(layout.form)
    if any(one.is_union for one in node.descend()):
        raise pandas_values.refusal("a union of types", (name,))
    if pandas_values.is_beyond_pyarrow(node):
        values = pandas_values.column(layout, (name,))
        return pd.Series(values, dtype=values.dtype)
    rows = ak.Array(ak.contents.RecordArray([layout], [name]))
    batch = arrow_out.to_batch(rows, name, portable=False)
    mapper = _nullable_dtype if layout.is_option else None
    return batch.column(0).to_pandas(types_mapper=mapper, integer_object_nulls=True)


def _nullable_dtype(kind: "pyarrow.DataType") -> Any:
    """pandas' dtype for numbers with missing values. By default pyarrow makes floats of them."""
    if types.arrow().types.is_integer(kind) or str(kind) in ("bool", "float", "double"):
        return pandas_values.pandas().array(np.empty(0, kind.to_pandas_dtype())).dtype
    return None
