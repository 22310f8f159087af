"""The inputs of a conversion, whatever their format, as batches of the chosen columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak

from awkzarr._convert import columns
from awkzarr._convert.arrow_input import FeatherInput, ParquetInput
from awkzarr._convert.errors import FileError
from awkzarr._convert.formats import InputFormat
from awkzarr._convert.input_file import BATCH_BYTES, InputFile
from awkzarr._convert.json_input import JsonInput
from awkzarr._convert.root_input import RootInput
from awkzarr._errors import printable
from awkzarr._nodes.columns import at
from awkzarr._opening import open_source
from awkzarr._progress import Progress
from awkzarr._ranges import Ranges
from awkzarr._read.view import View
from awkzarr._stores.location import locate


class Input(NamedTuple):
    """Rows that have not been read yet. There is at least one batch, so the type is known."""

    name: str
    length: int
    attrs: Mapping[str, Any]
    fill_values: Mapping[tuple[str, ...], Any]
    batches: Iterator[ak.Array]


def open_input(
    location: str, kind: InputFormat, path: str | None, patterns: Sequence[str], scanning: Progress
) -> Input:
    """Open a store or a file. `path` names a Zarr group or a ROOT tree in it.

    Opening a JSON file reads all of it to find its type, and `scanning` shows how far that is.
    """
    if kind == "zarr":
        return _from_store(location, path, patterns)
    local = Path(location).expanduser()
    file: InputFile
    if kind == "root":
        file = RootInput(local, path)
    elif path is not None:
        raise FileError(f"{printable(location)}: only Zarr and ROOT inputs take --path.")
    elif kind == "parquet":
        file = ParquetInput(local)
    elif kind == "feather":
        file = FeatherInput(local)
    else:
        file = JsonInput(local, lines=kind == "jsonl", advance=scanning.advance)
    if patterns:
        form = file.form()
        paths = columns.chosen_paths(form, patterns, file.name)
        wider = file.batches(columns.narrowed_form(form, paths))
        batches: Iterator[ak.Array] = (columns.narrowed(batch, paths) for batch in wider)
    else:
        batches = file.batches()
    batches = (ak.Array(batch.layout, attrs=file.attrs) for batch in batches)
    return Input(file.name, file.length, file.attrs, {}, batches)


def _from_store(location: str, path: str | None, patterns: Sequence[str]) -> Input:
    source = open_source(locate(location, path))
    view = View(source)
    if patterns:
        view = view.keeping(columns.chosen_paths(view.form, patterns, view.name))
    fill_values = {path: value for path, value in view.fill_values().items() if at(view.node, path)}
    return Input(view.name, source.length, source.attrs(), fill_values, _store_batches(view))


def _store_batches(view: View) -> Iterator[ak.Array]:
    """Batches of about equal bytes, however the sizes of rows vary from part to part."""
    length = view.source.length
    cuts = view.cuts(Ranges.between(0, length), BATCH_BYTES) if length else [0, 0]
    for start, stop in pairwise(cuts):
        yield view.array(Ranges.between(start, stop))
