"""Geometries in GeoParquet's note (a table's "geo" metadata), and as Parquet's geometry types.

The note is made from the types of the columns alone. So it has no `bbox`, `covering`, `orientation`
or `geometry_types`, which are all claims about the values.
"""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from awkward.contents import Content

from awkzarr._adapters import arrow_types
from awkzarr._adapters.arrow_types import arrow
from awkzarr._core.errors import quoted
from awkzarr._core.format import column_attrs
from awkzarr._core.layout.forms import from_form
from awkzarr._core.layout.logical import Geometry
from awkzarr._core.layout.logical.base import METADATA
from awkzarr._core.layout.logical.extensions import EXTENSION_METADATA, EXTENSION_NAME
from awkzarr._core.layout.logical.geometries import LIST_DEPTHS
from awkzarr._core.layout.node import Kind, Path
from awkzarr._core.layout.parameters import with_geometry

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

_EDGES = ("planar", "spherical")
#: Field metadata that marks a column which had Parquet's own geometry type. Only such a column gets
#: that type on export, since older readers do not know it.
PARQUET_TYPE = {"awkzarr.parquet": "geometry"}


class NoTrueNote(ValueError):
    """GeoParquet's note cannot describe a geometry column truthfully."""


def for_table(
    schema: "pyarrow.Schema", attrs: Mapping[str, Any], *, complete: bool
) -> dict[str, str]:
    """Return the schema metadata that holds GeoParquet's note; empty if there are no geometries.

    A column that the note cannot describe raises `NoTrueNote` if `complete`, and is otherwise left
    out.
    """
    columns = {}
    for field in schema:
        kind = Geometry.of(arrow_types.field_parameters(field))
        if kind and _is_geoparquet(kind, field.type):
            try:
                columns[field.name] = _described(field.name, kind)
            except NoTrueNote:
                if complete:
                    raise
    if not columns:
        return {}
    primary = str(column_attrs.digested(attrs).get(column_attrs.PRIMARY))
    primary = primary if primary in columns else column_attrs.obvious_primary(columns)
    return {"geo": json.dumps({"version": "1.1.0", "primary_column": primary, "columns": columns})}


def fit_for_index(schema: "pyarrow.Schema", attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return attrs without their pandas index, if `GeoDataFrame.from_arrow` would fail on it.

    GeoPandas puts each geometry back at its position in the table, counting the index columns too.
    That fails for a position past the frame's last column.
    """
    index = column_attrs.index_among(schema.names, attrs)
    last = range(len(schema) - len(index), len(schema))
    if any(Geometry.of(arrow_types.field_parameters(schema.field(at))) for at in last):
        return {key: value for key, value in attrs.items() if key != column_attrs.INDEX}
    return attrs


def _is_geoparquet(kind: Geometry, storage: "pyarrow.DataType") -> bool:
    """Whether GeoParquet has a column's encoding: WKB, or coordinates that are structs."""
    storage = getattr(storage, "storage_type", storage)
    if kind.encoding not in LIST_DEPTHS:
        return kind.encoding == "wkb"
    for _ in range(LIST_DEPTHS[kind.encoding]):
        storage = storage.value_type
    return bool(arrow().types.is_struct(storage))


def _described(name: str, kind: Geometry) -> dict[str, Any]:
    """Return the note's description of one geometry column, or raise `NoTrueNote`."""
    if kind.edges not in _EDGES:
        raise NoTrueNote(
            f"GeoParquet has only planar and spherical edges, and those of {quoted(name)} are "
            f"{quoted(kind.edges)}. Select columns that leave it out."
        )
    found: dict[str, Any] = {
        "encoding": "WKB" if kind.encoding == "wkb" else kind.encoding,
        "geometry_types": [],
    }
    # In GeoParquet, an absent CRS means longitude and latitude, and null means an unknown CRS.
    if isinstance(kind.crs, dict):
        found["crs"] = kind.crs
    elif not isinstance(kind.crs, str) or kind.is_opaque:
        found["crs"] = None
    elif not kind.is_longitude_latitude:
        try:
            found["crs"] = _projjson(import_module("pyproj"), kind.crs)
        except ImportError:
            raise NoTrueNote(
                f"GeoParquet needs the CRS of {quoted(name)} as PROJJSON, and it is the text "
                f"{quoted(kind.crs[:100])}. To have it converted, run: pip install pyproj"
            ) from None
    found |= {"edges": kind.edges} if kind.edges != "planar" else {}
    return found | ({"epoch": kind.epoch} if kind.epoch else {})


@lru_cache(maxsize=32)
def _projjson(pyproj: Any, text: str) -> Any:
    """Return the PROJJSON for the text of a CRS, or None if pyproj does not know it."""
    try:
        return pyproj.CRS.from_user_input(text).to_json_dict()
    except pyproj.exceptions.CRSError:
        return None


def of_parquet_column(
    column: "pyarrow.parquet.ColumnSchema", file_metadata: Mapping[bytes, bytes]
) -> Geometry | None:
    """Return the logical type of a GEOMETRY or GEOGRAPHY column, and None for any other.

    pyarrow reads such a column as plain bytes.
    """
    if not str(column.logical_type).startswith(("Geometry", "Geography")):
        return None
    described = json.loads(column.logical_type.to_json())
    crs = described.get("crs") or "OGC:CRS84"
    prefix, _, rest = crs.partition(":") if isinstance(crs, str) else ("", "", "")
    settings = {"crs": crs}
    if prefix == "srid":
        settings = {"crs": rest, "crs_type": "srid"} if rest != "0" else {}
    elif prefix == "projjson":
        settings = {"crs": file_metadata.get(rest.encode(), crs.encode()).decode()}
    if described["Type"] == "Geography":
        settings["edges"] = described.get("algorithm", "spherical")
    # GeoArrow wants PROJJSON as an object, and Parquet has it as text.
    parsed = Geometry("wkb").with_settings(**settings).crs
    return Geometry("wkb").with_settings(**settings | {"crs": parsed})


def with_parquet_types(table: "pyarrow.Table") -> "pyarrow.Table":
    """Return a table in which columns that came from GEOMETRY or GEOGRAPHY are written as such."""
    pa = arrow()
    for i, field in enumerate(table.schema):
        found = arrow_types.decoded(field.metadata)
        kind = Geometry.of(arrow_types.field_parameters(field))
        # Skip a column whose CRS is unknown: pyarrow 23 would declare it longitude and latitude.
        is_known = kind and kind.encoding == "wkb" and kind.crs and not kind.is_opaque
        if is_known and PARQUET_TYPE.items() <= found.items() and EXTENSION_NAME in found:
            del found[EXTENSION_NAME]
            wkb = _wkb_class(pa)(field.type, found.pop(EXTENSION_METADATA).encode())
            marked = field.with_type(wkb).with_metadata(found)
            table = table.set_column(i, marked, wkb.wrap_array(table.column(i)))
    return table


@cache
def _wkb_class(pa: Any) -> Any:
    """Return an extension type that pyarrow writes as Parquet's geometry, going by its name.

    The type is not registered, since that would affect other code in the process.
    """

    class Wkb(pa.ExtensionType):  # type: ignore[misc]
        def __init__(self, storage: "pyarrow.DataType", settings: bytes) -> None:
            self._settings = settings
            super().__init__(storage, "geoarrow.wkb")

        def __arrow_ext_serialize__(self) -> bytes:
            return self._settings

        @classmethod
        def __arrow_ext_deserialize__(cls, storage: "pyarrow.DataType", settings: bytes) -> "Wkb":
            return cls(storage, settings)

    return Wkb


def rows_with_geometry(
    rows: Content, path: Path, described: Geometry, notes: Mapping[str, str] | None = None
) -> Content:
    """Give the column at `path` the geometry type `described`, and `notes` as field metadata."""
    if rows.is_record and path:
        contents = [
            rows_with_geometry(content, path[1:], described, notes) if name == path[0] else content
            for name, content in zip(rows.fields, rows.contents, strict=True)
        ]
        return rows.copy(contents=contents)
    node = from_form(rows.form)
    if not (path or node.is_wrapper) and described.fits(node):
        found = with_geometry(node, described).parameters
        return rows.copy(parameters=found | ({METADATA: found[METADATA] | notes} if notes else {}))
    if node.is_wrapper or (rows.is_list and node.kind is Kind.LIST):
        return rows.copy(content=rows_with_geometry(rows.content, path, described, notes))
    return rows
