"""Shapes on a map, with their coordinate reference system (CRS)."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from awkzarr._core.errors import quoted
from awkzarr._core.layout.logical.base import METADATA, Incompatible, LogicalType, Parameters
from awkzarr._core.layout.logical.extensions import (
    EXTENSION_METADATA,
    EXTENSION_NAME,
    GEOARROW,
    stated_extension,
)
from awkzarr._core.layout.node import Kind, Node

#: The parameter of records that are GeoJSON's geometries. Its value is the name of their CRS, or
#: the JSON of a `crs` that has no name.
GEOJSON_CRS = "awkzarr.crs"
#: Our name for an encoding that GeoArrow lacks: GeoJSON's geometries, stored as records.
GEOJSON = "geojson"
#: The default CRS of GeoJSON and GeoParquet. Both always put x first, so in them EPSG:4326 means
#: the same.
LONGITUDE_LATITUDE = "OGC:CRS84"
#: GeoArrow's encodings that hold coordinates as numbers, with the levels of lists above a point.
LIST_DEPTHS = {
    "point": 0,
    "linestring": 1,
    "multipoint": 1,
    "polygon": 2,
    "multilinestring": 2,
    "multipolygon": 3,
}

# The long ways to write "EPSG:3857": "urn:ogc:def:crs:EPSG::3857", and OGC's web address.
_LONG_NAME = re.compile(
    r"(?:urn:ogc:def:crs:|https?://www\.opengis\.net/def/crs/)(\w+)[:/](?:[\d.]*[:/])?(\w+)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Geometry(LogicalType):
    """Shapes in one of GeoArrow's encodings, stored with GeoArrow's metadata; or GeoJSON's."""

    #: How the shapes are stored, such as "wkb", "point" or `GEOJSON`.
    encoding: str
    #: GeoArrow's JSON, with any `crs` and `edges`, and GeoParquet's `epoch`.
    settings: str | bytes = "{}"

    keys = (GEOJSON_CRS,)

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        found = stated_extension(parameters)
        if found and found[0].startswith(GEOARROW):
            return cls(found[0].removeprefix(GEOARROW), found[1])
        crs = parameters.get(GEOJSON_CRS)
        return cls(GEOJSON, json.dumps({"crs": crs})) if isinstance(crs, str) else None

    @classmethod
    def of_geojson(cls, collection: Mapping[str, Any]) -> Self:
        """Return the type of a FeatureCollection's geometries. A null `crs` is an unknown CRS."""
        match collection.get("crs", LONGITUDE_LATITUDE):
            case {"type": "name", "properties": {"name": str(crs)}} | str(crs):
                pass
            case {"type": "EPSG", "properties": {"code": code}}:
                crs = f"EPSG:{code}"
            case other:
                crs = json.dumps(other, sort_keys=True, default=str)
        return cls(GEOJSON, json.dumps({"crs": crs}))

    @classmethod
    def of_geoparquet(cls, note: object) -> dict[str, Self]:
        """Return the type of each column in GeoParquet's metadata; none if that is malformed."""
        with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
            return {
                name: cls(column["encoding"].lower()).with_settings(
                    crs=column.get("crs", LONGITUDE_LATITUDE),
                    edges=None if column.get("edges") == "planar" else column.get("edges"),
                    epoch=column.get("epoch"),
                )
                for name, column in json.loads(note)["columns"].items()  # type: ignore[arg-type]
            }
        return {}

    def parameters(self) -> dict[str, Any]:
        if self.encoding == GEOJSON:
            return {GEOJSON_CRS: self._settings().get("crs")}
        name = GEOARROW + self.encoding
        return {METADATA: {EXTENSION_METADATA: self.settings, EXTENSION_NAME: name}}

    def _settings(self) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(self.settings), dict):
                return found
        return {}

    def with_settings(self, **more: Any) -> Self:
        """Return this type with more settings. A setting that it already has stays as it is."""
        own = self._settings()
        added = {key: value for key, value in more.items() if value and not own.get(key)}
        return replace(self, settings=json.dumps(own | added)) if added else self

    def completed(self, other: "Geometry") -> Self:
        """Return this type with the settings that only another description of the column has."""
        more = other._settings()
        return self.with_settings(**more | ({"crs_type": None} if self.crs else {}))

    @property
    def crs(self) -> Any:
        """The CRS as PROJJSON or as text, such as "EPSG:3857", or None if it is not known."""
        found: Any = self._settings().get("crs")
        # Some writers put the PROJJSON in a string.
        with suppress(ValueError, TypeError, RecursionError):
            found = parsed if isinstance(parsed := json.loads(found), dict | None) else found
        return found or None

    @property
    def is_opaque(self) -> bool:
        """Whether the CRS is a number that only its writer can look up."""
        return self._settings().get("crs_type") == "srid"

    @property
    def edges(self) -> str:
        return str(self._settings().get("edges") or "planar")

    @property
    def epoch(self) -> Any:
        """The year for which the coordinates hold, in a CRS that moves with the Earth's plates."""
        return self._settings().get("epoch")

    def _identified_crs(self) -> tuple[str, Any]:
        """Return the name of the CRS for a message, and a value that is equal for the same CRS."""
        match self.crs:
            case {"id": {"authority": authority, "code": code}}:
                name = f"{authority}:{code}"
            case dict() as system:
                name = str(system.get("name") or system)
                return name, {key: value for key, value in system.items() if key != "$schema"}
            case system:
                long = _LONG_NAME.fullmatch(str(system))
                name = ":".join(long.groups()) if long else str(system)
        return name, LONGITUDE_LATITUDE if name.upper() == "EPSG:4326" else name.upper()

    def has_crs_of(self, other: "Geometry") -> bool:
        return bool(self._identified_crs()[1] == other._identified_crs()[1])

    @property
    def is_longitude_latitude(self) -> bool:
        return bool(self._identified_crs()[1] == LONGITUDE_LATITUDE)

    def __str__(self) -> str:
        return f"geometry in {self._identified_crs()[0][:100]}" if self.crs else "geometry"

    def fits(self, node: Node) -> bool:
        """Whether a node can hold this encoding. A read of only `x` leaves points that cannot."""
        if self.encoding not in LIST_DEPTHS:
            kinds = {"wkb": Kind.BYTESTRING, "wkt": Kind.STRING, GEOJSON: Kind.RECORD}
            return node.kind is kinds.get(self.encoding, node.kind)
        for _ in range(LIST_DEPTHS[self.encoding]):
            if node.kind is not Kind.LIST:
                return False
            node = node.unwrapped.regular().content
        point = node.unwrapped.regular()
        if point.kind is Kind.RECORD:
            return {"x", "y"} <= set(point.labels)
        return point.describe().get("size") in (2, 3, 4)

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Give plain values, and shapes whose CRS is not known, the CRS of the other side.

        The exception is that GeoJSON which was stored without a CRS is in longitude and latitude.
        """
        if old is None and new and new.encoding == GEOJSON:
            old = cls.of_geojson({})
        if old is None or new is None:
            return old or new
        epochs = (old.epoch, new.epoch) if old.epoch and new.epoch else (None, None)
        for what, ours, theirs in (
            ("encodings", old.encoding, new.encoding),
            ("edges", old.edges, new.edges),
            ("epochs", *epochs),
        ):
            if ours != theirs:
                raise Incompatible(
                    f"Their {what} are {quoted(str(ours))} and {quoted(str(theirs))}. "
                    "Convert the new rows."
                )
        if not (old.crs and new.crs):
            return new if new.crs else old
        if not old.has_crs_of(new):
            a, b = (one._identified_crs()[0][:100] for one in (old, new))
            raise Incompatible(
                f"Their CRS differs: {quoted(a)} and {quoted(b)}. "
                "Convert the new rows, as GeoPandas' to_crs does."
            )
        return old.with_settings(epoch=new.epoch)

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        """Allow any operation, which then works on the stored bytes or coordinates."""
        return None
