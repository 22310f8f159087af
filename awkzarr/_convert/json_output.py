"""Write rows as JSON Lines, or refuse where JSON has no way to spell them."""

import gzip
import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import awkward as ak
import numpy as np

from awkzarr._convert.output_file import (
    check_utf8,
    new_file,
    normalized,
    refusal,
    walk,
    with_children,
)
from awkzarr._errors import printable

# Python objects take tens of times the memory of the buffers that they come from.
_SLICE_BYTES = 2**20
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def write_json_lines(batches: Iterable[ak.Array], path: Path, *, overwrite: bool = False) -> None:
    """Write a line per row, through gzip if the name ends in `.gz`."""
    notes: set[str] = set()
    with (
        new_file(path, overwrite=overwrite) as file,
        gzip.GzipFile(path.stem, "wb", 6, file, mtime=0)
        if path.suffix.lower() == ".gz"
        else nullcontext(file) as out,
    ):
        for batch in batches:
            layout = normalized(batch.layout)
            notes.update(_check(layout, path))
            if batch.attrs:
                notes.add("the attrs are left out, because JSON Lines has no place for them")
            step = max(1, layout.length * _SLICE_BYTES // max(layout.nbytes, layout.length, 1))
            for start in range(0, layout.length, step):
                out.write(_encode(normalized(layout[start : start + step]), path))
    for note in sorted(notes):
        warnings.warn(f"{printable(str(path))}: {note}", stacklevel=2)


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


def _encode(layout: ak.contents.Content, file: Path) -> bytes:
    rows = _dates_as_text(layout).to_list()
    try:
        return "".join(_ENCODER.encode(row) + "\n" for row in rows).encode()
    except UnicodeEncodeError:
        check_utf8(layout, file, "JSON")
        raise


def _dates_as_text(layout: ak.contents.Content) -> ak.contents.Content:
    """Dates as ISO 8601. `to_list` gives a date, an integer or None, by the unit and the value."""
    if layout.is_numpy and layout.dtype.kind == "M":
        return ak.from_numpy(np.datetime_as_string(layout.data), highlevel=False)
    return with_children(layout, _dates_as_text)
