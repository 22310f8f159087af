"""Writing JSON Lines and GeoJSON. Values that JSON cannot spell are refused."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters.arrow_types import plain_json, users_attrs
from awkzarr._convert import FileError
from awkzarr._convert.output_file import (
    OutputFile,
    check_utf8,
    code_in,
    new_text_file,
    normalized,
    refusal,
)
from awkzarr._core.errors import printable, quoted
from awkzarr._core.layout import builders, forms, logical
from awkzarr._core.layout.logical import Date64, Geometry, TimeOfDay, ZonedTime
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.logical.geometries import GEOJSON
from awkzarr._core.layout.traversal import map_children, walk_paths
from awkzarr._core.ranges import Array

# A batch is encoded in small slices, as Python objects take tens of times the memory of buffers.
_SLICE_BYTES = 2**20
_GEOMETRY_TYPES = (
    *("Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon"),
    "GeometryCollection",
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def write_json_lines(batches: Iterable[ak.Array], output: OutputFile) -> None:
    """Write a line per row."""
    path = output.path
    with new_text_file(output) as (out, notes):
        for batch in batches:
            _check_longitude_latitude(batch, path, "JSON Lines")
            for layout in _slices(batch, path, notes):
                out.write(_encode(_rows(layout), "\n", layout, path) + b"\n")


def write_geojson_sequence(
    batches: Iterable[ak.Array], output: OutputFile, *, separators: bool = False
) -> None:
    """Write a Feature on each line. With `separators`, RS starts each line, as in RFC 8142."""
    start = "\x1e" if separators else ""
    path = output.path
    with new_text_file(output) as (out, notes):
        for batch in batches:
            _check_has_features(batch, path)
            _check_longitude_latitude(batch, path, "a GeoJSON sequence")
            for layout in _slices(batch, path, notes):
                features = [_feature(row, path) for row in _rows(layout)]
                out.write(start.encode() + _encode(features, f"\n{start}", layout, path) + b"\n")


def write_geojson(batches: Iterable[ak.Array], output: OutputFile) -> None:
    """Write a FeatureCollection with a feature per row, and the first batch's attrs.

    The collection's `crs` and `bbox` come last, as they must be true of all the rows.
    """
    path = output.path
    with new_text_file(output) as (out, notes):
        separator, extent = b"\n", _Extent()
        members: dict[str, Any] = {}
        last: dict[str, Any] = {}
        shapes = None
        for batch in batches:
            found = _check_has_features(batch, path)
            if not members:
                members = _collection_members(users_attrs(batch.attrs), notes)
                last = {key: members.pop(key) for key in ("crs", "bbox") if key in members}
                out.write(_ENCODER.encode(members).removesuffix("}").encode() + b',"features":[')
            shapes = shapes if shapes and (shapes.crs or not found) else found
            for layout in _slices(batch, path, notes):
                features = [_feature(row, path) for row in _rows(layout)]
                out.write(separator + _encode(features, ",\n", layout, path))
                separator = b",\n"
                if "bbox" in last:
                    extent.add([feature["geometry"] for feature in features])
        if "bbox" in last and not extent.lies_in(last["bbox"]):
            last = {key: value for key, value in last.items() if key != "bbox"} | extent.member()
        if shapes and not shapes.has_crs_of(Geometry.of_geojson(last)):
            named = {"type": "name", "properties": {"name": shapes.crs}}
            last["crs"] = named if isinstance(shapes.crs, str) else shapes.crs
        rest = _ENCODER.encode(last).removeprefix("{")
        out.write(f"\n]{',' * bool(last)}{rest}\n".encode())


def _check_has_features(batch: ak.Array, file: Path) -> Geometry | None:
    """Raise unless the rows have GeoJSON's geometries, and return their logical type or None."""
    if len(batch) and "geometry" not in batch.fields:
        raise FileError(f'{printable(str(file))}: GeoJSON needs a column "geometry".')
    if (shapes := _geojson_type(batch)) and shapes.encoding != GEOJSON:
        what = f"shapes in GeoArrow's encoding {quoted(shapes.encoding)}"
        raise refusal(file, "GeoJSON", what, ("geometry",))
    return shapes


def _check_longitude_latitude(batch: ak.Array, file: Path, format_name: str) -> None:
    """Raise for geometries in any other CRS, since the format has no place to state a CRS."""
    shapes = _geojson_type(batch)
    if shapes and shapes.encoding == GEOJSON and shapes.crs and not shapes.is_longitude_latitude:
        raise refusal(file, format_name, printable(str(shapes)), ("geometry",))


def _geojson_type(batch: ak.Array) -> Geometry | None:
    """Return the logical type of the column "geometry", or None."""
    nodes = forms.from_form(batch.layout.form).named("geometry")
    return Geometry.of(logical.parameters_of(nodes[0])) if nodes else None


class _Extent:
    """The least and the greatest of each coordinate of some geometries."""

    def __init__(self) -> None:
        self._low, self._high = [math.inf] * 3, [-math.inf] * 3

    def add(self, value: Any) -> None:
        """Take in the coordinates of a geometry, or of nested lists of geometries or positions."""
        if isinstance(value, dict):
            self.add([value.get("coordinates"), value.get("geometries")])
        elif isinstance(value, list):
            for axis, item in enumerate(value):
                if not isinstance(item, int | float):
                    self.add(item)
                elif axis < len(self._low):
                    self._low[axis] = min(self._low[axis], item)
                    self._high[axis] = max(self._high[axis], item)

    def lies_in(self, box: Any) -> bool:
        """Whether a `bbox` holds the extent. False for a box across the antimeridian.

        The extent alone cannot tell whether such a box holds all the geometries.
        """
        if not (isinstance(box, list) and all(isinstance(end, int | float) for end in box)):
            return False
        ends = zip(box[: len(box) // 2], box[len(box) // 2 :], self._low, self._high, strict=False)
        return all(start <= low and high <= stop for start, stop, low, high in ends)

    def member(self) -> dict[str, Any]:
        """Return `{"bbox": [...]}`, or an empty dict if there are no coordinates."""
        axes = sum(map(math.isfinite, self._low))
        return {"bbox": self._low[:axes] + self._high[:axes]} if axes > 1 else {}


def _collection_members(attrs: dict[str, Any], notes: set[str]) -> dict[str, Any]:
    """Return attrs as a FeatureCollection's members, and add a note for each attr left out."""
    members = {"type": "FeatureCollection"}
    plain = plain_json(attrs)
    for key, value in attrs.items():
        if key not in plain or key == "features" or (key == "type" and value != members[key]):
            notes.add(f"the attr {quoted(key)} is left out, as GeoJSON has no place for it")
        else:
            members[key.removeprefix("geojson:")] = value
    return members


def _feature(row: Any, file: Path) -> dict[str, Any]:
    """Return a row as a Feature. Unless the row is one, its other columns become `properties`."""
    if not isinstance(row, dict) or not isinstance(row.get("geometry"), dict | None):
        raise refusal(file, "GeoJSON", "a row without a record or None", ("geometry",))
    geometry = _without_null_members(row.pop("geometry", None))
    if geometry is not None and geometry.get("type") not in _GEOMETRY_TYPES:
        raise refusal(file, "GeoJSON", 'a record whose "type" is no geometry', ("geometry",))
    if not _is_feature(row):
        return {"type": "Feature", "geometry": geometry, "properties": row}
    # Where one feature has an "id" or a "bbox", the others have None, which GeoJSON forbids.
    members = {key: value for key, value in row.items() if value is not None}
    return {"type": "Feature", "geometry": geometry, "properties": None} | members


def _is_feature(row: dict[str, Any]) -> bool:
    """Whether RFC 7946 allows a row's columns as the members of a Feature."""
    kind, key = row.get("type"), row.get("id")
    return (
        (kind == "Feature" or (kind is None and "properties" in row))
        and isinstance(row.get("properties"), dict | None)
        and isinstance(row.get("bbox"), list | tuple | None)
        and (key is None or type(key) in (str, int, float))
    )


def _without_null_members(shape: Any) -> Any:
    """Return a geometry without the Nones that stand for keys which only other geometries have."""
    if not isinstance(shape, dict):
        return shape
    members = {key: value for key, value in shape.items() if value is not None}
    if isinstance(inner := members.get("geometries"), list):
        members["geometries"] = list(map(_without_null_members, inner))
    return members


def _slices(batch: ak.Array, path: Path, notes: set[str]) -> Iterator[ak.contents.Content]:
    """Check a batch, add to the notes, and yield its rows in slices of about `_SLICE_BYTES`."""
    layout = normalized(batch.layout)
    notes.update(_check_storable(layout, path))
    step = max(1, layout.length * _SLICE_BYTES // max(layout.nbytes, layout.length, 1))
    for start in range(0, layout.length, step):
        yield normalized(layout[start : start + step])


def _check_storable(layout: ak.contents.Content, file: Path) -> Iterator[str]:
    """Raise for what JSON cannot hold, and yield a note on what some readers will not accept."""
    for inner, path, _ in walk_paths(layout):
        if code := code_in(inner.parameters):
            raise refusal(file, "JSON", code, path)
        if not inner.is_numpy:
            continue
        if inner.parameter("__array__") == "byte":
            raise refusal(file, "JSON", "bytes", path)
        if inner.dtype.kind in "cm" or inner.dtype.itemsize > 8:
            raise refusal(file, "JSON", str(inner.dtype), path)
        if inner.dtype.kind == "f" and not np.isfinite(inner.data).all():
            yield "it has NaN or Infinity, which Python reads but strict JSON parsers refuse"


def _encode(rows: list[Any], separator: str, layout: ak.contents.Content, file: Path) -> bytes:
    """Return rows as UTF-8 JSON. `layout` has the same rows, to name the column in an error."""
    try:
        return separator.join(map(_ENCODER.encode, rows)).encode()
    except UnicodeEncodeError:
        check_utf8(layout, file, "JSON")
        raise


def _rows(layout: ak.contents.Content) -> list[Any]:
    rows: list[Any] = _dates_as_text(layout).to_list()
    return rows


def _iso_text(times: Array, parameters: Parameters) -> Array:
    """Return times as ISO 8601 text, in the spelling that their logical type calls for."""
    for kind in logical.all_of(parameters):
        match kind:
            case ZonedTime():
                return np.datetime_as_string(times, timezone="UTC")
            case Date64():
                return np.datetime_as_string(times, "D")
            case TimeOfDay() if len(times):
                return np.char.partition(np.datetime_as_string(times), "T")[:, 2]
    return np.datetime_as_string(times)


def _dates_as_text(layout: ak.contents.Content) -> ak.contents.Content:
    """Return a layout with ISO 8601 text in place of every `datetime64`.

    `to_list` would give a date, an integer or None, depending on the unit and the value.
    """
    if layout.is_numpy and layout.dtype.kind == "M":
        present = ~np.isnat(layout.data)
        text = _iso_text(layout.data[present], layout.parameters)
        return builders.optional(present, ak.from_numpy(text, highlevel=False))
    if layout.is_option:
        content = layout.content
        if layout.parameters and content.is_numpy:
            content = content.copy(parameters=content.parameters | layout.parameters)
        return layout.simplified(layout.index, _dates_as_text(content))
    if layout.is_union:
        members = list(map(_dates_as_text, layout.contents))
        if any(member.is_option for member in members):
            members = [ak.contents.UnmaskedArray.simplified(member) for member in members]
        return layout.copy(contents=members)
    return map_children(layout, _dates_as_text)
