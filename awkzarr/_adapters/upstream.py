"""Awkward's way of keeping its own types in a Parquet file: `awkward._connect.pyarrow`.

`ak.to_parquet` and `ak.from_parquet` call these two functions, but nothing public does that for a
table in memory, and `ak.from_parquet` reads no less than a row group, however large that is.
Both import pyarrow, which is optional, so they are imported only when they are called.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


def types_to_metadata(table: "pyarrow.Table") -> "pyarrow.Table":
    """A table from `ak.to_arrow_table` in plain Arrow types, with awkward's in its metadata."""
    from awkward._connect.pyarrow import convert_awkward_arrow_table_to_native

    return convert_awkward_arrow_table_to_native(table)


def types_from_metadata(table: "pyarrow.Table") -> "pyarrow.Table":
    """The inverse, for `ak.from_arrow`. A table without that metadata is returned as it is."""
    from awkward._connect.pyarrow import convert_native_arrow_table_to_awkward

    return convert_native_arrow_table_to_awkward(table)
