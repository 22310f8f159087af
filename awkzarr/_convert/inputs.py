"""The inputs of a conversion, whatever their format, as batches of the chosen columns and rows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak

from awkzarr._convert import columns
from awkzarr._convert.arrow_input import FeatherInput, ParquetInput
from awkzarr._convert.errors import FileError
from awkzarr._convert.formats import InputFormat
from awkzarr._convert.input_file import BATCH_BYTES, InputFile
from awkzarr._convert.json_input import JsonInput
from awkzarr._convert.options import ConvertOptions
from awkzarr._convert.root_input import RootInput
from awkzarr._errors import printable
from awkzarr._filter import Condition
from awkzarr._nodes import forms, plan
from awkzarr._nodes.base import Piece
from awkzarr._opening import open_source
from awkzarr._progress import Progress
from awkzarr._read import stretches
from awkzarr._read.filtering import Filter
from awkzarr._read.view import View, in_order
from awkzarr._stores.location import locate


class Input(NamedTuple):
    """Rows that have not been read yet. There is at least one batch, so the type is known."""

    name: str
    length: int
    attrs: Mapping[str, Any]
    fill_values: Mapping[tuple[str, ...], Any]
    #: Each batch, with the number of the input's rows that were gone through for it.
    batches: Iterator[tuple[ak.Array, int]]


def open_input(
    location: str, kind: InputFormat, options: ConvertOptions, scanning: Progress
) -> Input:
    """Open a store or a file, and check the columns and the filter against it.

    Opening a JSON file reads all of it to find its type, and `scanning` shows how far that is.
    """
    if kind == "zarr":
        return _from_store(location, options)
    local, path = Path(location).expanduser(), options.input_path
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
    return _from_file(file, options.columns, options.where)


def _from_file(file: InputFile, patterns: Sequence[str], where: str | None) -> Input:
    paths = wanted = None
    form = file.form() if patterns or where is not None else None
    file_filter = None if where is None else _FileFilter(where, form, file.name)
    if patterns:
        paths = columns.chosen_paths(form, patterns, file.name)
        wanted = columns.narrowed_form(form, [*paths, *(file_filter.paths if file_filter else ())])

    def batches() -> Iterator[tuple[ak.Array, int]]:
        for batch in file.batches(wanted):
            kept = file_filter(batch) if file_filter else batch
            kept = kept if paths is None else columns.narrowed(kept, paths)
            yield ak.Array(kept.layout, attrs=file.attrs), len(batch)

    return Input(file.name, file.length, file.attrs, {}, batches())


class _FileFilter:
    """An expression for the batches of a file, whose form may be narrower than the file's."""

    def __init__(self, text: str, form: ak.forms.Form, name: str) -> None:
        self._text, self._name, self._node = text, name, forms.from_form(form)
        self._condition = Condition(text, self._node, (), name)
        self.paths = self._condition.paths

    def __call__(self, batch: ak.Array) -> ak.Array:
        tree = forms.split(batch.layout)
        if not forms.same_form(tree.node, self._node):
            self._node, self._condition = (
                tree.node,
                Condition(self._text, tree.node, (), self._name),
            )
        rows = self._condition.passing(
            tree.all().rows, lambda node, some: [plan.run(plan.assemble(node, [Piece(tree, some)]))]
        )
        return ak.Array(plan.build(plan.take(tree, rows)))


def _from_store(location: str, options: ConvertOptions) -> Input:
    whole = view = View(open_source(locate(location, options.input_path)))
    if options.columns:
        view = view.keeping(columns.chosen_paths(view.form, options.columns, view.name))
    row_filter = None if options.where is None else Filter(whole, options.where)

    def batches() -> Iterator[tuple[ak.Array, int]]:
        # The filter goes a stretch at a time too, as the numbers of all kept rows may not fit.
        for rows in stretches.planned(view, view.all, BATCH_BYTES) if view.length else [view.all]:
            kept = row_filter.passing(rows) if row_filter else rows
            dropped = rows.count - kept.count
            for tree in map(in_order, stretches.bounded(view, kept, BATCH_BYTES)):
                yield view.wrap(plan.build(tree)), tree.length + dropped
                dropped = 0

    return Input(view.name, view.length, view.source.attrs(), view.fill_values(), batches())
