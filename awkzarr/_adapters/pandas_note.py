"""pandas' note in the metadata of an Arrow table, which states the index and the dtypes.

On the way out, the note is made from the columns as they are now. Without it, pandas would have no
index, and would make floats of integers that have nulls. On the way in, it gives the unnamed index.
pandas' developer guide specifies it, under "Storing pandas DataFrame objects in Apache Parquet
format".
"""

import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import arrow_types
from awkzarr._adapters.arrow_types import arrow, is_text
from awkzarr._core.format import column_attrs
from awkzarr._core.format.column_attrs import UNNAMED_INDEX_COLUMNS, UnnamedIndex
from awkzarr._core.layout.logical import Extension
from awkzarr._core.layout.logical.extensions import INTERVAL, PERIOD
from awkzarr._core.ranges import Array

if TYPE_CHECKING:
    import pyarrow

# The name that pyarrow gives the column of an unnamed index.
_ARROWS_NAME = UNNAMED_INDEX_COLUMNS[1]


def for_table(schema: "pyarrow.Schema", rows: Content, attrs: Mapping[str, Any]) -> dict[str, str]:
    """Return the metadata that holds the note for some rows; empty if pandas needs no note."""
    attrs = column_attrs.digested(attrs)
    index = column_attrs.index_among(set(schema.names), attrs)
    contents = dict(zip(rows.fields, rows.contents, strict=True)) if rows.is_record else {}
    dtypes = [
        _extension_dtype(
            field,
            column_attrs.style_of(field.name, attrs)
            or _implied_style(field, contents.get(field.name, rows)),
        )
        for field in schema
    ]
    if not (index or column_attrs.STYLES in attrs or any(dtypes)):
        return {}
    columns = []
    for field, dtype in zip(schema, dtypes, strict=True):
        name = (
            None
            if field.name in index and column_attrs.is_unnamed(field.name, attrs)
            else field.name
        )
        described = _described(field.type) | ({"numpy_type": dtype} if dtype else {})
        columns.append({"name": name, "field_name": field.name, **described})
    own = {key: value for key, value in attrs.items() if key not in arrow_types.OWN_ATTRS}
    note = {"index_columns": index, "column_indexes": [], "columns": columns}
    more = {"attributes": arrow_types.plain_json(own), "creator": column_attrs.CREATOR}
    return {"pandas": json.dumps(note | more)}


def _implied_style(field: "pyarrow.Field", column: Content) -> str | None:
    """Return `NULLABLE` for optional integers and booleans that did not come from Arrow.

    Arrow calls nearly every column nullable, so a bit mask is no sign that values are missing.
    """
    if not (column.is_option and field.name) or isinstance(column, ak.contents.BitMaskedArray):
        return None
    return (
        column_attrs.NULLABLE
        if arrow().types.is_integer(field.type) or field.type == "bool"
        else None
    )


def _described(kind: "pyarrow.DataType") -> dict[str, Any]:
    """Return the note's description of a column, for the dtype that pyarrow gives by default."""
    types, details = arrow().types, None
    word, dtype = "object", "object"
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        word = dtype = np.dtype(kind.to_pandas_dtype()).name
    elif types.is_timestamp(kind):
        word, dtype = "datetimetz" if kind.tz else "datetime", f"datetime64[{kind.unit}]"
        details = {"timezone": kind.tz} if kind.tz else None
    elif types.is_duration(kind):
        word, dtype = "timedelta", f"timedelta64[{kind.unit}]"
    elif types.is_dictionary(kind):
        word, dtype, details = "categorical", "int32", {"ordered": kind.ordered}
    elif is_text(kind):
        word = "unicode"
    return {"pandas_type": word, "numpy_type": dtype, "metadata": details}


def _extension_dtype(field: "pyarrow.Field", style: object) -> str | None:
    """Return the name of pandas' own dtype for a column, or None if it needs no such dtype."""
    if not (style or field.metadata):
        return None
    types, kind = arrow().types, getattr(field.type, "storage_type", field.type)
    extension = Extension.of(arrow_types.field_parameters(field))
    if extension and extension.name == PERIOD:
        return f"period[{extension.setting('freq')}]" if kind == "int64" else None
    if extension and extension.name == INTERVAL and types.is_struct(kind) and len(kind) == 2:
        ends = _described(kind[0].type)
        if ends["pandas_type"] in ("datetimetz", "object"):
            return None
        return f"interval[{ends['numpy_type']}, {extension.setting('closed')}]"
    if extension or style not in (column_attrs.NULLABLE, column_attrs.PYARROW):
        return None
    is_number = types.is_integer(kind) or kind in ("float", "double", "bool")
    if style == column_attrs.PYARROW:
        # pandas cannot read the names of Arrow's other types.
        return f"{kind}[pyarrow]" if is_number or is_text(kind) or types.is_temporal(kind) else None
    if is_number:
        name = np.dtype(kind.to_pandas_dtype()).name
        return "boolean" if name == "bool" else name.capitalize().replace("Ui", "UI")
    return "string" if is_text(kind) else None


def column_for(labels: Array, rule: UnnamedIndex, taken: Collection[str]) -> str | None:
    """Return the column name for an unnamed index of integers, or None to leave the index out.

    Such an index may hold ids, or may only number the rows. `taken` has the other columns' names.
    """
    if rule is False or (rule is None and np.array_equal(labels, np.arange(len(labels)))):
        return None
    names = (rule,) if isinstance(rule, str) else UNNAMED_INDEX_COLUMNS
    return next((name for name in names if name not in taken), None)


def with_unnamed_index(table: "pyarrow.Table", rule: UnnamedIndex) -> "pyarrow.Table":
    """Return a table or a batch whose unnamed pandas index is treated as a DataFrame's would be.

    The index becomes a column or is dropped, as `rule` says. Other tables come back unchanged.
    """
    pa, described = arrow(), table.schema.pandas_metadata or {}
    match described.get("index_columns"):
        case [{"name": None, "start": int(start), "stop": int(stop), "step": int(step)}]:
            # pyarrow leaves the note as it was when a table is cut, so it may be of other rows.
            if len(range(start, stop, step)) != len(table):
                return table
            labels = np.arange(start, stop, step)
        case [str(name)] if name == _ARROWS_NAME and name in table.schema.names:
            column = table.column(name)
            if not pa.types.is_integer(column.type) or column.null_count:
                return _renamed(table, rule) if isinstance(rule, str) else table
            labels, table = column.to_numpy(), table.drop_columns([name])
        case _:
            return table
    columns = [one for one in described.get("columns", []) if one.get("field_name") != _ARROWS_NAME]
    if kept := column_for(labels, rule, table.schema.names):
        values, dtype = pa.array(labels), labels.dtype.name
        table = table.add_column(0, pa.field(kept, values.type, nullable=False), values)
        types = {"pandas_type": dtype, "numpy_type": dtype, "metadata": None}
        columns.append({"name": None, "field_name": kept, **types})
    note = json.dumps(described | {"columns": columns, "index_columns": [kept] if kept else []})
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": note})


def _renamed(table: "pyarrow.Table", name: str) -> "pyarrow.Table":
    """Return a table whose unnamed index column is called `name`, unless that name is taken."""
    names = table.schema.names
    if name in names:
        return table
    return table.rename_columns([name if one == _ARROWS_NAME else one for one in names])
