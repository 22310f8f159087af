"""Write rows to Parquet, or refuse where Parquet would change them."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np

from awkzarr._adapters import arrow_metadata, arrow_out, geo, pandas_note, types
from awkzarr._adapters.upstream_arrow import types_to_metadata
from awkzarr._convert.errors import FileError
from awkzarr._convert.one_type import check_same_type, types_differ
from awkzarr._convert.options import Compression
from awkzarr._convert.output_file import (
    check_utf8,
    new_file,
    normalized,
    refusal,
    walk,
    with_children,
)
from awkzarr._core.errors import printable, quoted, require
from awkzarr._core.layout import forms, orders, plan
from awkzarr._core.layout.base import PLAIN, Node
from awkzarr._core.layout.join import MeaningsDiffer, TypesDiffer, join
from awkzarr._core.layout.logical import Geometry
from awkzarr._core.layout.logical.base import METADATA
from awkzarr._core.layout.logical.geometries import LIST_DEPTHS
from awkzarr._core.layout.matching import fits

if TYPE_CHECKING:
    import pyarrow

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
    compression: Compression = "auto",
    later: Iterable[Node] = (),
) -> None:
    """Write one or more batches of one type as a row group each, with the first one's attrs.

    `later` has the form of each other input whose logical types the schema must suit.
    """
    parquet = require("pyarrow.parquet", "convert", "Writing Parquet")
    codec, level = ("none", None) if compression is None else _CODECS[compression]
    with new_file(path, overwrite=overwrite) as file, ExitStack() as stack:
        writer = first_form = node = None
        for batch in batches:
            layout = normalized(batch.layout)
            _check(layout, path)
            if writer is None:
                first_form, node = layout.form, _arrow_form(batch, later, path)
            else:
                check_same_type(first_form, layout.form, path, "Parquet")
            attrs = _kept_attrs(batch, path) if writer is None else {}
            if node is None:
                table = _with_awkward_types(layout, batch.layout, attrs, path)
            else:
                table = _with_arrow_types(batch.layout, node, attrs, path)
            if writer is None:
                writer = stack.enter_context(
                    parquet.ParquetWriter(
                        file,
                        table.schema,
                        compression=codec,
                        compression_level=level,
                        write_page_checksum=True,
                    )
                )
            writer.write_table(table)


def _for_arrow(layout: ak.contents.Content) -> ak.contents.Content:
    """Rewrite the two kinds of layout without values that `ak.to_arrow_table` gets wrong."""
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
    for path, inner in walk(layout):
        if problem := _problem(inner):
            raise refusal(file, "Parquet", problem, path)
    # A table has columns but no record around them, so these two would be read as something else.
    top = layout.content if layout.is_option else layout
    if top.is_record and top.fields == [""]:
        raise refusal(file, "Parquet", "a lone field with no name", ())
    if layout.is_option and top.is_record and not top.is_tuple:
        rows = layout.project()
        if np.all([ak.is_none(rows[field]).to_numpy() for field in top.fields], axis=0).any():
            raise refusal(file, "Parquet", "missing rows beside rows of missing values", ())


def _problem(inner: ak.contents.Content) -> str | None:
    """What Parquet cannot hold in one level of a layout, as words for a message."""
    if inner.is_union:
        return "a union of types"
    if inner.is_record and not inner.fields:
        return "records with no fields"
    if inner.is_record and any("\0" in field for field in inner.fields):
        return "a field name with a NUL in it"
    if inner.is_regular and not inner.size:
        return "a dimension of size 0"
    if not inner.is_numpy:
        return None
    dtype = inner.dtype
    if dtype.kind in "mM" and str(dtype) in _TIME_LIMITS:
        if np.isnat(inner.data).any():
            return "NaT"
        if (np.abs(inner.data.view(np.int64)) > _TIME_LIMITS[str(dtype)]).any():
            return "a date so far from 1970"
    elif dtype.kind in "cmM" or dtype.itemsize > 8:
        return str(dtype)
    return None


def _arrow_form(first: ak.Array, later: Iterable[Node], file: Path) -> Node | None:
    """The form for all rows, if they have types that Arrow states and awkward does not write."""
    node = forms.split(first.layout).node
    for other in later:
        node = _joined(node, other, file)
    return node if any(types.KEYS & one.parameters.keys() for one in node.descend()) else None


def _joined(old: Node, new: Node, file: Path) -> Node:
    try:
        return join(old, new, evolve=False).node
    except MeaningsDiffer as error:
        raise FileError(f"{printable(str(file))}: {error}") from None
    except TypesDiffer as error:
        raise types_differ(file, "Parquet", error.column or ()) from None


def _member_counts(node: Node) -> list[int]:
    return [members.length for members in map(orders.members_of, node.descend()) if members]


def _misfit(node: Node, new: Node, file: Path) -> tuple[str, ...] | None:
    """The column in which rows of the form `new` do not suit a schema of the form `node`."""
    # The schema, which is written first, has the members of ordered categories in Polars' note.
    counts = _member_counts(node)
    if fits(node, new, PLAIN) and (
        not counts or counts == _member_counts(_joined(node, new, file))
    ):
        return None
    theirs = dict(new.fields())
    for name, field in node.fields():
        if (path := _misfit(field, theirs.get(name, field), file)) is not None:
            return (name, *path)
    return ()


def _with_arrow_types(
    layout: ak.contents.Content, node: Node, attrs: dict[str, Any], file: Path
) -> "pyarrow.Table":
    tree = forms.split(layout)
    if (column := _misfit(node, tree.node, file)) is not None:
        raise types_differ(file, "Parquet", column)
    rows = _with_points_apart(plan.build(plan.run(plan.assemble(node, [tree.all()]))))
    try:
        batch = arrow_out.to_batch(ak.Array(rows, attrs=attrs), "", portable=False)
        # The batch's own note only leaves out the shapes that it cannot describe.
        geo.for_table(batch.schema, attrs, complete=True)
    except ValueError as error:
        raise FileError(f"{printable(str(file))}: {error}") from None
    return geo.with_parquet_types(types.arrow().table(batch))


def _with_points_apart(layout: ak.contents.Content, in_shapes: bool = False) -> ak.contents.Content:
    """GeoArrow may interleave the coordinates of a point, and GeoParquet needs a field for each."""
    if (kind := Geometry.of(layout.parameters)) and kind.encoding in LIST_DEPTHS:
        in_shapes = kind.fits(forms.from_form(layout.form))
    if not (in_shapes and layout.is_regular and layout.purelist_depth == 2):
        return with_children(layout, lambda content: _with_points_apart(content, in_shapes))
    numbers, size = layout.content[: layout.length * layout.size], layout.size
    axes = [numbers[axis::size] for axis in range(size)]
    return ak.contents.RecordArray(axes, list("xyzm"[:size]), parameters=layout.parameters)


def _with_awkward_types(
    layout: ak.contents.Content, given: ak.contents.Content, attrs: dict[str, Any], file: Path
) -> "pyarrow.Table":
    """`layout` is what `normalized` made of the rows `given`."""
    arrow = require("pyarrow", "convert", "Writing Parquet")
    # As `ak.to_parquet` does: plain Arrow types for all readers, and awkward's in the metadata.
    table = types_to_metadata(ak.to_arrow_table(ak.Array(_for_arrow(layout))))
    try:
        table.validate(full=True)
    except arrow.ArrowInvalid:
        check_utf8(layout, file, "Parquet")
        raise
    described = arrow_metadata.for_schema(attrs, {}) | pandas_note.for_table(
        table.schema, given, attrs
    )
    return table.replace_schema_metadata(table.schema.metadata | described)


def _kept_attrs(batch: ak.Array, file: Path) -> dict[str, Any]:
    """The attrs that the file gives back unchanged, with a warning about each of the others."""
    kept = arrow_metadata.plain_json(batch.attrs)
    for key, value in batch.attrs.items():
        if key == METADATA:
            kept[key] = value
        elif key not in kept:
            warnings.warn(
                f"{printable(str(file))}: the attr {quoted(key)} is left out, "
                "because Parquet keeps attrs as plain JSON",
                stacklevel=2,
            )
    return kept
