"""GeoParquet's metadata, which is a schema's, to and from GeoArrow's, which is a field's.

As a field's, the coordinate reference system (CRS) is a hint, which an append compares.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from awkzarr._nodes import hints

#: In a schema's metadata.
KEY = "geo"
_PREFIX = "geoarrow."
_NATIVE = ("point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon")
#: GeoParquet's encodings, by the names of GeoArrow's types.
_ENCODINGS = {f"{_PREFIX}{name.lower()}": name for name in ("WKB", *_NATIVE)}


def _parsed(text: str | bytes | None) -> dict[str, Any]:
    """GeoParquet's document, or an empty one if it is malformed."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        described: dict[str, Any] = json.loads(text or "")
        if all(isinstance(one, dict) for one in described["columns"].values()):
            return described
    return {}


def field_marks(text: str | bytes | None) -> dict[str, dict[str, str]]:
    """The metadata for the field of each column that has a CRS."""
    return {
        name: {
            hints.EXTENSION_METADATA: json.dumps({"crs": crs}),
            hints.EXTENSION_NAME: f"{_PREFIX}{one.get('encoding', 'WKB')}".lower(),
        }
        for name, one in _parsed(text).get("columns", {}).items()
        if (crs := one.get("crs", hints.LONGITUDE_LATITUDE))
    }


def for_file(text: str | bytes | None, fields: Mapping[str, hints.Parameters]) -> str | None:
    """A document with the columns of shapes that `text` lacks; None if it needs no change."""
    described = _parsed(text)
    columns = dict(described.get("columns", {}))
    for name, parameters in fields.items():
        marks = parameters.get(hints.METADATA)
        kind = str(marks.get(hints.EXTENSION_NAME)) if isinstance(marks, dict) else ""
        if kind in _ENCODINGS:
            one = columns.get(
                name, {"encoding": _ENCODINGS[kind], "geometry_types": [], "crs": None}
            )
            if one.get("crs", hints.LONGITUDE_LATITUDE) is None:
                one = one | {"crs": hints.crs(parameters)}
                if one["crs"] == hints.LONGITUDE_LATITUDE:
                    del one["crs"]
            columns[name] = one
    if columns == described.get("columns", {}):
        return None
    primary = "geometry" if "geometry" in columns else next(iter(columns))
    return json.dumps(
        {"version": "1.1.0", "primary_column": primary} | described | {"columns": columns}
    )


def following(described: dict[str, Any], names: Mapping[str, str | None]) -> dict[str, Any]:
    """A document for columns that are renamed or gone. It is empty if no shapes are left."""
    columns = {names.get(name, name): one for name, one in described["columns"].items()}
    columns.pop(None, None)
    if not columns:
        return {}
    primary = names.get(described["primary_column"], described["primary_column"])
    return described | {"columns": columns, "primary_column": primary or next(iter(columns))}
