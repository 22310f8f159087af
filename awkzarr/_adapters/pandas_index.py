"""pandas' unnamed index of integers, which may hold ids or may only number the rows."""

import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from awkzarr._adapters import arrow_metadata, notes
from awkzarr._core.ranges import Array

if TYPE_CHECKING:
    import pyarrow

#: Whether such an index becomes a column. None: unless it is 0, 1, 2, ... A string: always, and
#: under that name, as is an unnamed index of any other type.
UnnamedIndex = bool | str | None

_ARROWS_NAME = "__index_level_0__"
#: The column of an index without a name. The second is for a frame that has a column "index".
UNNAMED = ("index", _ARROWS_NAME)


def unnamed_index_of(attrs: Mapping[str, Any]) -> UnnamedIndex:
    """The rule for rows that join a dataset with these attrs."""
    return next((name for name in UNNAMED if attrs.get(notes.INDEX) == [name]), False)


def column_for(labels: Array, rule: UnnamedIndex, taken: Collection[str]) -> str | None:
    """The name of the column for an index, beside those `taken`; None if it is left out."""
    if rule is False or (rule is None and np.array_equal(labels, np.arange(len(labels)))):
        return None
    names = (rule,) if isinstance(rule, str) else UNNAMED
    return next((name for name in names if name not in taken), None)


def with_unnamed_index(table: "pyarrow.Table", rule: UnnamedIndex) -> "pyarrow.Table":
    """A table or a batch from `from_pandas`, with the column that its frame would get, or none."""
    pa, described = arrow_metadata.arrow(), table.schema.pandas_metadata or {}
    match described.get("index_columns"):
        case [{"name": None, "start": int(start), "stop": int(stop), "step": int(step)}]:
            # The note stays as it was when a table is cut, and then says nothing of these rows.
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
    """With the name that the dataset has for its index, if no other column has that name."""
    names = table.schema.names
    if name in names:
        return table
    return table.rename_columns([name if one == _ARROWS_NAME else one for one in names])
