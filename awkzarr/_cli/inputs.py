"""The inputs of `convert`, whatever their format, as batches of the chosen columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak

from awkzarr._cli import columns
from awkzarr._convert.arrow_source import FeatherSource, ParquetSource
from awkzarr._convert.json_source import JsonSource
from awkzarr._convert.root_source import RootSource
from awkzarr._convert.source import BATCH_BYTES, FileError, Source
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
    location: str, kind: str, path: str | None, patterns: Sequence[str] | None, scanning: Progress
) -> Input:
    """`path` is a group or a tree. Opening JSON reads it through, which `scanning` counts."""
    if kind == "zarr":
        return _from_store(location, path, patterns)
    file = Path(location).expanduser()
    source: Source
    if kind == "root":
        source = RootSource(file, path)
    elif path is not None:
        raise FileError(f"{printable(location)}: only Zarr and ROOT inputs take --path.")
    elif kind == "parquet":
        source = ParquetSource(file)
    elif kind == "feather":
        source = FeatherSource(file)
    else:
        source = JsonSource(file, lines=kind == "jsonl", advance=scanning.advance)
    if patterns:
        form = source.form()
        paths = columns.chosen_paths(form, patterns, source.name)
        wider = source.batches(columns.narrowed_form(form, paths))
        batches: Iterator[ak.Array] = (columns.narrowed(batch, paths) for batch in wider)
    else:
        batches = source.batches()
    batches = (ak.Array(batch.layout, attrs=source.attrs) for batch in batches)
    return Input(source.name, source.length, source.attrs, {}, batches)


def _from_store(location: str, path: str | None, patterns: Sequence[str] | None) -> Input:
    source = open_source(locate(location, path))
    view = View(source)
    if patterns:
        view = view.keeping(columns.chosen_paths(view.form, patterns, view.name))
    fill_values = {path: value for path, value in view.fill_values().items() if at(view.node, path)}
    return Input(view.name, source.length, source.attrs(), fill_values, _stretches(view))


def _stretches(view: View) -> Iterator[ak.Array]:
    """Batches of about equal bytes, however the sizes of rows vary from part to part."""
    length = view.source.length
    cuts = view.cuts(Ranges.between(0, length), BATCH_BYTES) if length else [0, 0]
    for start, stop in pairwise(cuts):
        yield view.array(Ranges.between(start, stop))
