"""A whole conversion: check the request, open the inputs, and write their rows to the output."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak

import awkzarr
from awkzarr._adapters.arrow_types import users_attrs
from awkzarr._api.opening import open_snapshot
from awkzarr._convert import files, formats, one_type
from awkzarr._convert.files import check_free
from awkzarr._convert.formats import ReadError, UsageError
from awkzarr._convert.inputs import Inputs, Selection
from awkzarr._convert.json_output import write_geojson, write_geojson_sequence, write_json_lines
from awkzarr._convert.options import ConvertOptions
from awkzarr._convert.parquet import write_parquet
from awkzarr._convert.root import write_root
from awkzarr._convert.store_input import StoreInput
from awkzarr._core.errors import NoDatasetError, TypeMismatchError, listed, prefixed, printable
from awkzarr._core.format import column_attrs
from awkzarr._core.format.json_values import encode_attrs
from awkzarr._core.layout import forms
from awkzarr._core.layout.logical.geometries import GEOJSON_CRS
from awkzarr._core.layout.node import Node
from awkzarr._core.layout.traversal import walk
from awkzarr._core.parts.bundles import ObjectCount
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.storage.location import locate


class ConvertReport(NamedTuple):
    """How many rows were copied, and how many the output now has: more, after an append."""

    rows: int
    total_rows: int
    #: Those of a Zarr output.
    objects: ObjectCount | None
    #: Lines that name what the inputs hold and the output did not get.
    left_behind: list[str]


def convert(options: ConvertOptions) -> ConvertReport:
    """Copy the rows of the inputs to the output, in order: all of them, or none."""
    for name in options.inputs:
        formats.input_format(formats.split_tree(name)[0], options.input_format)
    output, tree = formats.split_tree(options.output)
    options = replace(options, output=output, output_path=tree or options.output_path)
    output_kind = formats.output_format(options.output, options.output_format)
    _check_output(options, output_kind)
    with Progress(options.progress, "Scanning") as scanning:
        inputs = Inputs(options, scanning)
    try:
        return _copy(inputs, options, output_kind)
    except ReadError:
        # Looking for unreadable columns beforehand would read every sound input twice.
        if not inputs.find_unreadable():
            raise
    return _copy(inputs, options, output_kind)


def _copy(opened: Inputs, options: ConvertOptions, kind: formats.OutputFormat) -> ConvertReport:
    inputs = opened.select()
    fill_values: Mapping[Any, Any] = {}
    with Progress(options.progress, "Converting", " rows") as progress:
        progress.expect(sum(one.length for one in inputs))
        if kind == "zarr":
            with _leaving_no_folder(options):
                dataset = _to_store(inputs, options, progress)
            attrs, total, objects = dataset.attrs, len(dataset), dataset._view.source.object_count()
            fill_values = dataset._view.fill_values()
        else:
            _to_file(inputs, options, kind, progress)
            attrs, total, objects = inputs[0].attrs(), None, None
    opened.warn_of_columns()
    _warn_of_lost_attrs(inputs, attrs, printable(options.output), kind)
    dropped = [(one.name, _dropped(one, kind, fill_values)) for one in inputs]
    left = files.lines([*opened.left_behind(), *dropped])
    rows = sum(one.rows_copied for one in inputs)
    return ConvertReport(rows, rows if total is None else total, objects, left)


def _dropped(
    one: Selection, kind: formats.OutputFormat, fill_values: Mapping[Any, Any]
) -> set[files.Leftover]:
    """What describes an input's columns, and has no place in the output."""
    lost = (
        ".".join(path) or "the rows"
        for path, value in one.fill_values().items()
        if repr(fill_values.get(path)) != repr(value)
    )
    found = files.named("Fill values of columns", lost)
    if kind not in ("zarr", "parquet"):
        keys = {key for node in walk(one.node) for key in node.parameters}
        # A CRS other than longitude and latitude is written or refused.
        kept = {"__array__", forms.DOC if kind == "root" else GEOJSON_CRS}
        found |= files.named("Parameters of columns", keys - kept)
    return found


def _check_output(options: ConvertOptions, kind: formats.OutputFormat) -> None:
    """Refuse now what would otherwise be refused after scanning the inputs, or be ignored."""
    output = Path(options.output).expanduser()
    for name in options.inputs:
        # A second run of `convert *.zarr all.zarr --overwrite` would double the rows.
        same_group = kind != "zarr" or options.input_path == options.output_path
        if same_group and _same_file(Path(formats.split_tree(name)[0]).expanduser(), output):
            raise UsageError(f"{printable(name)} is both an input and the output.")
    if kind == "zarr":
        # Opening a Writer checks the place and the mode, and writes nothing.
        awkzarr.Writer(options.output, path=options.output_path, mode=options.mode).abort()
        return
    for flag, given in (
        ("--append", options.mode == "a"),
        ("--evolve", options.evolve),
        ("--bundle", options.bundle),
        ("--output-path", options.output_path and kind != "root"),
    ):
        if given:
            raise UsageError(f"{flag} needs a Zarr output.")
    if kind in formats.JSON_OUTPUTS and options.compression not in (..., "auto"):
        raise UsageError("--compression is not for JSON. For gzip, end the name in .gz.")
    check_free(output, overwrite=options.mode == "w")


def _same_file(a: Path, b: Path) -> bool:
    return os.path.exists(a) and os.path.exists(b) and a.samefile(b)


@contextmanager
def _leaving_no_folder(options: ConvertOptions) -> Iterator[None]:
    """An aborted Writer removes its parts, but not the empty group that it made for them."""
    folder = Path(options.output).expanduser()
    # Other processes may be appending to the same new folder, and they need that group.
    ours = not (options.mode == "a" or formats.is_url(options.output) or os.path.lexists(folder))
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


def _to_store(
    inputs: list[Selection], options: ConvertOptions, progress: Progress
) -> awkzarr.Dataset:
    with awkzarr.Writer(
        options.output,
        path=options.output_path,
        mode=options.mode,
        evolve=options.evolve,
        # Given fill values would replace those of the dataset that is appended to.
        fill_value=None if options.mode == "a" else inputs[0].fill_values() or None,
        compression=options.compression,
        bundle=options.bundle,
        progress=False,
    ) as writer:
        for one in inputs:
            if isinstance(one.file, StoreInput):
                writer._copying(one.file.view)
            try:
                for batch in one.output_batches(progress):
                    writer.write(batch)
            except TypeMismatchError as error:
                misfit = prefixed(error, f"{one.name} does not fit ")
                if column_attrs.VARIABLES in one.attrs() and _appends_to_format_1(options):
                    misfit.add_note(
                        "The dataset is from release 1.1, which read NetCDF in another way. If "
                        "the files are alike, convert them all again, with --overwrite."
                    )
                raise misfit from None
    return writer.dataset


def _appends_to_format_1(options: ConvertOptions) -> bool:
    with suppress(NoDatasetError):
        place = locate(options.output, options.output_path)
        return options.mode == "a" and not open_snapshot(place).state.typed
    return False


def _to_file(
    inputs: list[Selection], options: ConvertOptions, kind: formats.OutputFormat, progress: Progress
) -> None:
    path, overwrite = Path(options.output).expanduser(), options.mode == "w"
    batches: Iterator[ak.Array] = (
        batch for one in inputs for batch in one.output_batches(progress)
    )
    compression = "auto" if options.compression is ... else options.compression
    is_typed = any(one_type.has_logical_types(one.node) for one in inputs)
    batches = one_type.agreeing(batches, path) if is_typed and inputs[1:] else batches
    nodes = _nodes_to_reconcile(inputs, kind)
    if nodes:
        batches = _with_common_options(batches, nodes)
    if kind == "parquet":
        later = nodes[1:] if is_typed else []
        write_parquet(batches, path, overwrite=overwrite, compression=compression, later=later)
    elif kind == "root":
        tree = options.output_path or "Events"
        write_root(batches, path, tree, overwrite=overwrite, compression=compression)
    elif kind == "geojson":
        write_geojson(batches, path, overwrite=overwrite)
    elif kind in ("geojsonl", "geojsons"):
        write_geojson_sequence(batches, path, overwrite=overwrite, separators=kind == "geojsons")
    else:
        write_json_lines(batches, path, overwrite=overwrite)


def _nodes_to_reconcile(inputs: list[Selection], kind: formats.OutputFormat) -> list[Node]:
    """The form of each input's first batch, if a file's schema may have to suit several forms.

    The schema is written first, with its optional columns, and in Parquet its zones and decimals.
    """
    if kind not in ("parquet", "root") or not inputs[1:]:
        return []
    may_differ = any(
        one.file.may_gain_options
        or (one_type.has_logical_types(one.node) and kind == "parquet")
        or not forms.same_form(one.node, inputs[0].node)
        for one in inputs
    )
    return [
        forms.split(next(one.output_batches(SILENT)).layout).node for one in inputs if may_differ
    ]


def _with_common_options(batches: Iterator[ak.Array], nodes: list[Node]) -> Iterator[ak.Array]:
    """The same rows, where a column that is optional in any of some forms is optional."""
    places = [set(one_type.optional_places(forms.to_form(node))) for node in nodes]
    lacking = set.union(*places) - set.intersection(*places)
    for batch in batches:
        yield ak.Array(one_type.with_options(batch.layout, lacking), attrs=batch.attrs)


def _warn_of_lost_attrs(
    inputs: list[Selection], kept: Mapping[str, Any], output: str, kind: formats.OutputFormat
) -> None:
    if kind in ("jsonl", "geojsonl", "geojsons", "root"):
        names: set[str] = set()
        for one in inputs:
            # A sequence of features says the same without these two: any other CRS was refused.
            is_implied = kind != "root" and column_attrs.is_feature_collection(one.attrs())
            names |= users_attrs(one.attrs()).keys() - ({"type", "crs"} if is_implied else set())
        if names:
            warnings.warn(
                f"{output}: the attrs are left out, as the format has no place for them: "
                f"{listed(sorted(map(str, names)), 8)}",
                stacklevel=2,
            )
        return
    # Encoded, they can be compared even if they hold NaN or NumPy arrays.
    stored = encode_attrs(users_attrs(kept))
    lost = [
        one.name for one in inputs if encode_attrs(users_attrs(one.attrs())) not in ({}, stored)
    ]
    if lost:
        warnings.warn(
            f"{output} keeps the attrs of its first rows, and those of "
            f"{files.some_inputs(lost)} differ",
            stacklevel=2,
        )
