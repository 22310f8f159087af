"""Write rows as JSON Lines, or refuse where JSON has no way to spell them."""

import gzip
import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import awkward as ak
import numpy as np

from awkzarr._convert.sink import new_file, nodes, refusal, shown, with_children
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
            layout = shown(batch.layout)
            notes.update(_check(layout, path))
            if batch.attrs:
                notes.add("the attrs are left out, because JSON Lines has no place for them")
            step = max(1, layout.length * _SLICE_BYTES // max(layout.nbytes, layout.length, 1))
            for start in range(0, layout.length, step):
                out.write(_encode(shown(layout[start : start + step]), path))
    for note in sorted(notes):
        warnings.warn(f"{printable(str(path))}: {note}", stacklevel=2)


def _check(layout: ak.contents.Content, file: Path) -> Iterator[str]:
    """Raise for what JSON cannot hold, and yield a note on what some readers will not accept."""
    for path, node in nodes(layout):
        if not node.is_numpy:
            continue
        if node.parameter("__array__") == "byte":
            raise refusal(file, "JSON", "bytes", path)
        if node.dtype.kind in "cm" or node.dtype.itemsize > 8:
            raise refusal(file, "JSON", str(node.dtype), path)
        if node.dtype.kind == "f" and not np.isfinite(node.data).all():
            yield "it has NaN or Infinity, which Python reads but strict JSON parsers refuse"


def _encode(layout: ak.contents.Content, file: Path) -> bytes:
    rows = _dates_as_text(layout).to_list()
    try:
        return "".join(_ENCODER.encode(row) + "\n" for row in rows).encode()
    except UnicodeEncodeError:
        for path, node in nodes(layout):
            if node.parameter("__array__") == "string" and not _is_utf8(node):
                raise refusal(file, "JSON", "text that is not UTF-8", path) from None
        raise


def _is_utf8(strings: ak.contents.Content) -> bool:
    # Awkward turns each byte that it cannot decode into a lone surrogate.
    return not any("\udc80" <= char <= "\udcff" for text in strings.to_list() for char in text)


def _dates_as_text(layout: ak.contents.Content) -> ak.contents.Content:
    """`to_list` would give a date, an integer or None, depending on the unit and the value."""
    if layout.is_numpy and layout.dtype.kind == "M":
        return ak.from_numpy(np.datetime_as_string(layout.data), highlevel=False)
    return with_children(layout, _dates_as_text)
