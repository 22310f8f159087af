"""Write rows to Parquet, or refuse where Parquet would change them."""

import json
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._convert.sink import new_file, nodes, refusal, shown, with_children
from awkzarr._convert.source import FileError
from awkzarr._errors import printable, quoted, require

_CODECS = {"auto": ("zstd", None), "fast": ("snappy", None), "small": ("zstd", 12)}
# The largest count that Parquet holds in each unit. It stores a time in seconds as milliseconds.
_TIME_LIMITS = {
    "datetime64[D]": 2**31 - 1,
    "datetime64[s]": 2**63 // 1000,
    "timedelta64[s]": 2**63 - 1,
    **{f"{k}64[{u}]": 2**63 - 1 for k in ("datetime", "timedelta") for u in ("ms", "us", "ns")},
}


def write_parquet(
    batches: Iterable[ak.Array],
    path: Path,
    *,
    overwrite: bool = False,
    compression: str | None = "auto",
) -> None:
    """Write one or more batches of one type as a row group each, with the first one's attrs."""
    parquet = require("pyarrow.parquet", "convert", "Writing Parquet")
    codec, level = ("none", None) if compression is None else _CODECS[compression]
    with new_file(path, overwrite=overwrite) as file, ExitStack() as stack:
        writer = first_type = None
        for batch in batches:
            layout = shown(batch.layout)
            _check(layout, path)
            table = _to_table(layout, _json_attrs(batch, path) if writer is None else {}, path)
            if writer is None:
                first_type = str(layout.form.type)
                writer = stack.enter_context(
                    parquet.ParquetWriter(
                        file,
                        table.schema,
                        compression=codec,
                        compression_level=level,
                        write_page_checksum=True,
                    )
                )
            elif str(layout.form.type) != first_type:
                raise FileError(
                    f"{printable(str(path))}: the inputs differ in type, and a Parquet file has "
                    "only one. Convert them to Zarr first, which joins types."
                )
            writer.write_table(table)


def _for_arrow(layout: ak.contents.Content) -> ak.contents.Content:
    """Step around two layouts of no values that awkward cannot hand to Arrow."""
    if layout.is_unknown:
        # A column of Arrow's null type must be optional.
        return ak.contents.IndexedOptionArray(ak.index.Index64(np.empty(0, np.int64)), layout)
    if (layout.is_option or layout.is_list) and layout.content.is_unknown:
        return layout
    layout = with_children(layout, _for_arrow)
    if layout.is_option and layout.length and not layout.content.length:
        # With no value to put under the Nones, the buffers come out too short.
        return layout.copy(content=_for_arrow(layout.content.form.length_one_array()))
    return layout


def _check(layout: ak.contents.Content, file: Path) -> None:
    for path, node in nodes(layout):
        if problem := _problem(node):
            raise refusal(file, "Parquet", problem, path)
    # A table has columns but no record around them, so these two would be read as something else.
    top = layout.content if layout.is_option else layout
    if top.is_record and top.fields == [""]:
        raise refusal(file, "Parquet", "a lone field with no name", ())
    if layout.is_option and top.is_record and not top.is_tuple:
        rows = layout.project()
        if np.all([ak.is_none(rows[field]).to_numpy() for field in top.fields], axis=0).any():
            raise refusal(file, "Parquet", "missing rows beside rows of missing values", ())


def _problem(node: ak.contents.Content) -> str | None:
    if node.is_union:
        return "a union of types"
    if node.is_record and not node.fields:
        return "records with no fields"
    if node.is_record and any("\0" in field for field in node.fields):
        return "a field name with a NUL in it"
    if node.is_regular and not node.size:
        return "a dimension of size 0"
    if not node.is_numpy:
        return None
    dtype = node.dtype
    if dtype.kind in "mM" and str(dtype) in _TIME_LIMITS:
        if np.isnat(node.data).any():
            return "NaT"
        if (np.abs(node.data.view(np.int64)) > _TIME_LIMITS[str(dtype)]).any():
            return "a date so far from 1970"
    elif dtype.kind in "cmM" or dtype.itemsize > 8:
        return str(dtype)
    return None


def _to_table(layout: ak.contents.Content, attrs: dict[str, Any], file: Path) -> Any:
    arrow = require("pyarrow", "convert", "Writing Parquet")
    # As `ak.to_parquet` does: plain Arrow types for all readers, and awkward's in the metadata.
    from awkward._connect.pyarrow import convert_awkward_arrow_table_to_native

    array = ak.Array(_for_arrow(layout), attrs=attrs)
    table = convert_awkward_arrow_table_to_native(ak.to_arrow_table(array))
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            column.validate(full=True)
        except arrow.ArrowInvalid as error:
            if "UTF8" not in str(error):
                raise
            path = (name,) if name else ()
            raise refusal(file, "Parquet", "text that is not UTF-8", path) from error
    return table


def _json_attrs(batch: ak.Array, file: Path) -> dict[str, Any]:
    """The attrs that JSON gives back unchanged, with a warning about each of the others."""
    kept = {}
    for key, value in batch.attrs.items():
        try:
            # Comparing the text lets NaN equal itself, and tells a tuple from a list.
            same = repr(json.loads(json.dumps(value))) == repr(value)
        except (TypeError, ValueError):
            same = False
        if same:
            kept[key] = value
        else:
            warnings.warn(
                f"{printable(str(file))}: the attr {quoted(key)} is left out, "
                "because Parquet keeps attrs as plain JSON",
                stacklevel=2,
            )
    return kept
