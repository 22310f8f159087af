"""Write rows as JSON Lines or GeoJSON, or refuse where JSON has no way to spell them."""

import gzip
import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import awkward as ak
import numpy as np

from awkzarr._arrow.metadata import plain_json, users_attrs
from awkzarr._convert.errors import FileError
from awkzarr._convert.output_file import (
    check_utf8,
    new_file,
    normalized,
    refusal,
    walk,
    with_children,
)
from awkzarr._errors import printable, quoted
from awkzarr._nodes import hints
from awkzarr._numpy import layouts

# Python objects take tens of times the memory of the buffers that they come from.
_SLICE_BYTES = 2**20
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def write_json_lines(batches: Iterable[ak.Array], path: Path, *, overwrite: bool = False) -> None:
    """Write a line per row."""
    with _output(path, overwrite) as (out, notes):
        for batch in batches:
            if users_attrs(batch.attrs):
                notes.add("the attrs are left out, because JSON Lines has no place for them")
            for layout in _slices(batch, path, notes):
                out.write(_encode(_rows(layout), "\n", layout, path) + b"\n")


def write_geojson(batches: Iterable[ak.Array], path: Path, *, overwrite: bool = False) -> None:
    """Write a FeatureCollection with a feature per row, and the first batch's attrs."""
    with _output(path, overwrite) as (out, notes):
        separator = b"\n"
        for number, batch in enumerate(batches):
            if len(batch) and "geometry" not in batch.fields:
                raise FileError(f'{printable(str(path))}: GeoJSON needs a column "geometry".')
            if not number:
                members = _ENCODER.encode(_collection(users_attrs(batch.attrs), notes))
                out.write(members.removesuffix("}").encode() + b',"features":[')
            for layout in _slices(batch, path, notes):
                features = [_feature(row, path) for row in _rows(layout)]
                out.write(separator + _encode(features, ",\n", layout, path))
                separator = b",\n"
        out.write(b"\n]}\n")


def _collection(attrs: dict[str, Any], notes: set[str]) -> dict[str, Any]:
    """The members of a FeatureCollection but for its features."""
    members = {"type": "FeatureCollection"}
    plain = plain_json(attrs)
    for key, value in attrs.items():
        if key not in plain or key == "features" or (key == "type" and value != members[key]):
            notes.add(f"the attr {quoted(key)} is left out, as GeoJSON has no place for it")
        else:
            members[key.removeprefix("geojson:")] = value
    return members


def _feature(row: Any, file: Path) -> dict[str, Any]:
    """A row that is a feature already, or one whose other columns are its properties."""
    if not isinstance(row, dict) or not isinstance(row.get("geometry"), dict | None):
        raise refusal(file, "GeoJSON", "a row without a record or None", ("geometry",))
    geometry = _geometry(row.pop("geometry", None))
    if "properties" not in row and row.get("type") != "Feature":
        return {"type": "Feature", "geometry": geometry, "properties": row}
    # Where one feature has an "id" or a "bbox", the others have None, which GeoJSON forbids.
    members = {key: value for key, value in row.items() if value is not None}
    return {"type": "Feature", "geometry": geometry, "properties": None} | members


def _geometry(shape: Any) -> Any:
    if not isinstance(shape, dict):
        return shape
    members = {key: value for key, value in shape.items() if value is not None}
    if isinstance(inner := members.get("geometries"), list):
        members["geometries"] = list(map(_geometry, inner))
    return members


@contextmanager
def _output(path: Path, overwrite: bool) -> Iterator[tuple[BinaryIO | gzip.GzipFile, set[str]]]:
    """The file, through gzip if the name ends in `.gz`, and a set for notes to warn with."""
    notes: set[str] = set()
    with (
        new_file(path, overwrite=overwrite) as file,
        gzip.GzipFile(path.stem, "wb", 6, file, mtime=0)
        if path.suffix.lower() == ".gz"
        else nullcontext(file) as out,
    ):
        yield out, notes
    for note in sorted(notes):
        warnings.warn(f"{printable(str(path))}: {note}", stacklevel=2)


def _slices(batch: ak.Array, path: Path, notes: set[str]) -> Iterator[ak.contents.Content]:
    layout = normalized(batch.layout)
    notes.update(_check(layout, path))
    step = max(1, layout.length * _SLICE_BYTES // max(layout.nbytes, layout.length, 1))
    for start in range(0, layout.length, step):
        yield normalized(layout[start : start + step])


def _check(layout: ak.contents.Content, file: Path) -> Iterator[str]:
    """Raise for what JSON cannot hold, and yield a note on what some readers will not accept."""
    for path, inner in walk(layout):
        if not inner.is_numpy:
            continue
        if inner.parameter("__array__") == "byte":
            raise refusal(file, "JSON", "bytes", path)
        if inner.dtype.kind in "cm" or inner.dtype.itemsize > 8:
            raise refusal(file, "JSON", str(inner.dtype), path)
        if inner.dtype.kind == "f" and not np.isfinite(inner.data).all():
            yield "it has NaN or Infinity, which Python reads but strict JSON parsers refuse"


def _encode(rows: list[Any], separator: str, layout: ak.contents.Content, file: Path) -> bytes:
    """`layout` is what the rows came from."""
    try:
        return separator.join(map(_ENCODER.encode, rows)).encode()
    except UnicodeEncodeError:
        check_utf8(layout, file, "JSON")
        raise


def _rows(layout: ak.contents.Content) -> list[Any]:
    rows: list[Any] = _dates_as_text(layout).to_list()
    return rows


def _dates_as_text(layout: ak.contents.Content) -> ak.contents.Content:
    """Dates as ISO 8601. `to_list` gives a date, an integer or None, by the unit and the value."""
    if layout.is_numpy and layout.dtype.kind == "M":
        present = ~np.isnat(layout.data)
        zone: Any = "UTC" if layout.parameter(hints.TIMEZONE) else "naive"
        text = np.datetime_as_string(layout.data[present], timezone=zone)
        return layouts.optional(present, ak.from_numpy(text, highlevel=False))
    if layout.is_option:
        return layout.simplified(layout.index, _dates_as_text(layout.content))
    if layout.is_union:
        members = list(map(_dates_as_text, layout.contents))
        if any(member.is_option for member in members):
            members = [ak.contents.UnmaskedArray.simplified(member) for member in members]
        return layout.copy(contents=members)
    return with_children(layout, _dates_as_text)
