"""The private functions with which awkward keeps its own types in a Parquet file.

`ak.to_parquet` and `ak.from_parquet` call these two functions, but nothing public does so for a
table in memory, and `ak.from_parquet` reads no less than a row group, however large that is.
`awkward._connect.pyarrow` needs pyarrow, which is optional, so it is imported only on a call.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


def types_to_metadata(table: "pyarrow.Table") -> "pyarrow.Table":
    """Return a table from `ak.to_arrow_table` in plain types, with awkward's in its metadata."""
    from awkward._connect.pyarrow import convert_awkward_arrow_table_to_native

    return convert_awkward_arrow_table_to_native(table)


def types_from_metadata(table: "pyarrow.Table") -> "pyarrow.Table":
    """Undo `types_to_metadata`, for `ak.from_arrow`. Any other table comes back unchanged."""
    from awkward._connect.pyarrow import convert_native_arrow_table_to_awkward

    return convert_native_arrow_table_to_awkward(table)
