"""Shapes on a map, with their coordinate reference system (CRS)."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from awkzarr._errors import quoted
from awkzarr._nodes.logical.base import METADATA, Incompatible, LogicalType, Parameters
from awkzarr._nodes.logical.extensions import (
    EXTENSION_METADATA,
    EXTENSION_NAME,
    GEOARROW,
    stated_extension,
)

#: GeoParquet's default CRS. As x always comes first there, EPSG:4326 means the same.
LONGITUDE_LATITUDE = "OGC:CRS84"


@dataclass(frozen=True)
class Geometry(LogicalType):
    """Shapes in one of GeoArrow's encodings, stored with GeoArrow's metadata."""

    #: Such as "wkb" or "point".
    encoding: str
    #: GeoArrow's JSON, with any `crs` and `edges`.
    settings: str | bytes = "{}"

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        found = stated_extension(parameters)
        if found and found[0].startswith(GEOARROW):
            return cls(found[0].removeprefix(GEOARROW), found[1])
        return None

    def parameters(self) -> dict[str, Any]:
        name = GEOARROW + self.encoding
        return {METADATA: {EXTENSION_METADATA: self.settings, EXTENSION_NAME: name}}

    def _setting(self, key: str) -> Any:
        with suppress(ValueError, AttributeError, RecursionError):
            return json.loads(self.settings).get(key)
        return None

    @property
    def crs(self) -> Any:
        """As PROJJSON or as text, such as "EPSG:3857"; None if it is not known."""
        found = self._setting("crs")
        # Some writers put the PROJJSON in a string.
        with suppress(ValueError, TypeError, RecursionError):
            found = json.loads(found)
        return found or None

    @property
    def edges(self) -> str:
        return str(self._setting("edges") or "planar")

    def _identified_crs(self) -> tuple[str, Any]:
        """The name of the CRS for a message, and a value that is equal for the same CRS."""
        match self.crs:
            case {"id": {"authority": authority, "code": code}}:
                name = f"{authority}:{code}"
            case dict() as system:
                return str(system.get("name")), {k: v for k, v in system.items() if k != "$schema"}
            case system:
                name = str(system)
        return name, LONGITUDE_LATITUDE if name.upper() == "EPSG:4326" else name.upper()

    def __str__(self) -> str:
        return f"geometry in {self._identified_crs()[0][:100]}" if self.crs else "geometry"

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Plain values, and shapes whose CRS is not known, take the CRS of the others."""
        if old is None or new is None:
            return old or new
        for what, ours, theirs in (
            ("encodings", old.encoding, new.encoding),
            ("edges", old.edges, new.edges),
        ):
            if ours != theirs:
                raise Incompatible(
                    f"Their {what} are {quoted(ours)} and {quoted(theirs)}. Convert the new rows."
                )
        if not (old.crs and new.crs):
            return new if new.crs else old
        (a, same_a), (b, same_b) = old._identified_crs(), new._identified_crs()
        if same_a != same_b:
            raise Incompatible(
                f"Their CRS differs: {quoted(a[:100])} and {quoted(b[:100])}. "
                "Convert the new rows, as GeoPandas' to_crs does."
            )
        return old

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        """An expression sees the stored bytes or coordinates."""
        return None
