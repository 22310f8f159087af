"""A whole conversion: check the options, open the inputs, and write their rows to the output."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import awkward as ak

import awkzarr
from awkzarr._api.grouping import append_grouped
from awkzarr._api.opening import open_snapshot
from awkzarr._convert import FileError, formats
from awkzarr._convert.columns import chosen_paths, key_names
from awkzarr._convert.csv_input import CsvInput
from awkzarr._convert.flags import flag
from awkzarr._convert.formats import ZARR, Format
from awkzarr._convert.input_file import (
    is_url,
    leftover_lines,
    some_inputs,
)
from awkzarr._convert.inputs import Inputs
from awkzarr._convert.losses import lost_descriptions, warn_of_lost_attrs
from awkzarr._convert.options import ConvertOptions, check_output
from awkzarr._convert.output_file import (
    OutputFile,
    has_logical_types,
    with_common_options,
    with_one_meaning,
)
from awkzarr._convert.public import ConvertReport
from awkzarr._convert.selection import Selection
from awkzarr._convert.updating import update
from awkzarr._convert.zarr_store import StoreInput
from awkzarr._core.errors import (
    NoDatasetError,
    TypeMismatchError,
    prefixed,
    quoted,
)
from awkzarr._core.format import column_attrs, legacy
from awkzarr._core.layout import forms
from awkzarr._core.layout.columns import fields_of
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.storage.location import locate
from awkzarr._display.wording import counted


def run(options: ConvertOptions) -> ConvertReport:
    """Copy the rows of the inputs to the output, in order: all of them, or none."""
    # An input that is missing or of no known format is refused before any other is scanned.
    for name in options.inputs:
        formats.input_format(formats.split_tree(name)[0], options.input_format)
    output_kind = formats.output_format(options.output, options.output_format)
    check_output(options, output_kind)
    with Progress(options.progress, "Scanning") as scanning:
        inputs = Inputs(options, scanning)
    try:
        return _copy(inputs, options, output_kind)
    except Exception as error:
        if not inputs.can_do_better(error):
            raise
    return _copy(inputs, options, output_kind)


def _copy(opened: Inputs, options: ConvertOptions, kind: Format) -> ConvertReport:
    """Write the chosen rows of the opened inputs to the output, and report what it did not get."""
    inputs = opened.select()
    fill_values: Mapping[Any, Any] = {}
    with Progress(options.progress, "Converting", " rows") as progress:
        progress.expect(sum(one.length for one in inputs))
        if options.update_on:
            report = update(inputs, options, progress)
            opened.warn_of_columns()
            return replace(report, left_behind=tuple(leftover_lines([*opened.left_behind()])))
        if kind is ZARR:
            with _leaving_no_folder(options):
                dataset = (_to_lists if options.group_by else _to_store)(inputs, options, progress)
            attrs, fill_values, length = dataset.attrs, dataset._view.fill_values(), len(dataset)
        else:
            length = _to_any_file(inputs, options, kind, progress)
            dataset, attrs = None, inputs[0].attrs()
    opened.warn_of_columns()
    warn_of_lost_attrs(inputs, attrs, options.name, kind)
    dropped = [(one.name, lost_descriptions(one, kind, fill_values)) for one in inputs]
    left = tuple(leftover_lines([*opened.left_behind(), *dropped]))
    rows = sum(one.rows_copied for one in inputs)
    if options.group_by and options.mode == "a":
        summary = f"added {counted(rows, 'item')}. It has {counted(length, 'row')}."
    elif options.group_by:
        summary = f"wrote {counted(length, 'row')}, with {counted(rows, 'item')}."
    elif options.mode == "a":
        summary = f"appended {counted(rows, 'row')}, for {length:,} in all."
    else:
        summary = f"wrote {counted(rows, 'row')}."
    return ConvertReport(options.name, rows, dataset, left, summary=summary)


def _to_store(
    inputs: list[Selection], options: ConvertOptions, progress: Progress
) -> awkzarr.Dataset:
    with awkzarr.Writer(
        **options.place,
        mode=options.mode,
        evolve=options.evolve,
        # In an append, passing fill values would replace the dataset's own.
        fill_value=None if options.mode == "a" else inputs[0].fill_values() or None,
        compression=options.compression,
        bundle=options.bundle,
        progress=False,
        message=options.message,
    ) as writer:
        for one in inputs:
            if isinstance(one.file, StoreInput):
                writer._copying(one.file.view)
            try:
                for batch in one.output_batches(progress):
                    writer.write(batch)
            except TypeMismatchError as error:
                misfit = prefixed(error, f"{one.name} does not fit ")
                if column_attrs.VARIABLES in one.attrs() and (advice := _netcdf_advice(options)):
                    misfit.add_note(advice)
                raise misfit from None
    return writer.dataset


def _to_lists(
    inputs: list[Selection], options: ConvertOptions, progress: Progress
) -> awkzarr.Dataset:
    """Write the inputs, as one long table, to the lists of a dataset."""
    assert options.into is not None
    nodes = [one.output_form() for one in inputs]
    name = some_inputs([one.name for one in inputs])
    if not fields_of(nodes):
        raise FileError(f"{name}: {flag('--group-by')} needs rows that are records.")
    for one, node in zip(inputs, nodes, strict=True):
        odd = fields_of([node]).keys() ^ fields_of(nodes[:1]).keys()
        if odd and not options.evolve:
            raise FileError(
                f"only one of {inputs[0].name} and {one.name} has the column {quoted(min(odd))}. "
                f"Use {flag('--evolve')} to give None where a row lacks a field."
            )
    by = key_names(nodes, options.group_by)

    def batches() -> Iterator[ak.Array]:
        for one in inputs:
            for batch in one.output_batches(progress):
                if isinstance(one.file, CsvInput):
                    keys = [key for key in by if key in batch.fields]
                    one.file.check_keys(batch, keys, is_filtered=options.where is not None)
                yield batch

    return append_grouped(
        **options.place,
        table=batches(),
        by=by,
        into=options.into,
        order_by=key_names(nodes, options.order_by) or None,
        per_row=chosen_paths(nodes, options.per_row, name) if options.per_row else (),
        mode=options.mode,
        evolve=options.evolve,
        compression=options.compression,
        bundle=options.bundle,
        progress=options.progress,
        message=options.message,
    )


def _netcdf_advice(options: ConvertOptions) -> str | None:
    """Return advice for NetCDF rows that do not fit the dataset that is appended to, or None."""
    with suppress(NoDatasetError):
        if options.mode == "a":
            place = locate(**options.place)
            return legacy.netcdf_advice(open_snapshot(place).state)
    return None


@contextmanager
def _leaving_no_folder(options: ConvertOptions) -> Iterator[None]:
    """If the block fails, remove a new output's folder that holds only an empty group `parts`.

    An aborted Writer removes its parts, but not the group that it made for them.
    """
    folder = Path(options.output).expanduser()
    # Other processes may be appending to the same new folder, and they need its group `parts`.
    ours = not (options.mode == "a" or is_url(options.output) or os.path.lexists(folder))
    try:
        yield
    except BaseException:
        group = [folder / "parts", folder / "parts" / "zarr.json"]
        with suppress(OSError):
            if ours and sorted(folder.rglob("*")) == group:
                group[1].unlink()
                group[0].rmdir()
                folder.rmdir()
        raise


def _to_any_file(
    inputs: list[Selection], options: ConvertOptions, kind: Format, progress: Progress
) -> int:
    """Write a file, and return its number of rows. Rows are grouped in a temporary dataset."""
    if not options.group_by:
        _to_file(inputs, options.output_file(), kind, progress)
        return sum(one.rows_copied for one in inputs)
    with tempfile.TemporaryDirectory(prefix="awkzarr-") as folder:
        apart = replace(options, output=folder, output_path=None, mode="w", compression="fast")
        _to_lists(inputs, apart, progress)
        rows = StoreInput(locate(folder), None)
        assert kind.write is not None
        kind.write((ak.Array(x, attrs=rows.attrs()) for x in rows.batches()), options.output_file())
        return rows.length


def _to_file(inputs: list[Selection], output: OutputFile, kind: Format, progress: Progress) -> None:
    batches: Iterator[ak.Array] = (
        batch for one in inputs for batch in one.output_batches(progress)
    )
    is_typed = any(has_logical_types(one.node) for one in inputs)
    if inputs[1:] and is_typed:
        batches = with_one_meaning(batches, output.path)
    # A file's schema is written before its rows, and fixes which columns are optional, and in
    # Parquet their zones and decimals. So unless the inputs surely have one form, look at the first
    # batch of each, and make the schema suit them all.
    if (
        inputs[1:]
        and kind.has_schema
        and (
            (is_typed and kind.kept_parameters is None)
            or any(one.file.may_gain_options for one in inputs)
            or not all(forms.same_form(one.node, inputs[0].node) for one in inputs)
        )
    ):
        nodes = [forms.split(next(one.output_batches(SILENT)).layout).node for one in inputs]
        batches = with_common_options(batches, nodes)
        output = output._replace(later_forms=nodes[1:] if is_typed else ())
    assert kind.write is not None
    kind.write(batches, output)
