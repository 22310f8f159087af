"""A whole conversion: check the options, open the inputs, and write their rows to the output."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, NamedTuple

import awkward as ak

import awkzarr
from awkzarr._adapters.arrow_types import users_attrs
from awkzarr._api.opening import open_snapshot, open_source, snapshot_of
from awkzarr._convert import FileError, ReadError, UsageError, formats, parquet
from awkzarr._convert.columns import (
    MissingColumns,
    choose_groups,
    chosen_paths,
    key_paths,
    unnested,
)
from awkzarr._convert.formats import ZARR, Format
from awkzarr._convert.input_file import (
    InputFile,
    InputSpec,
    Leftover,
    is_url,
    leftover_lines,
    named,
    some_inputs,
)
from awkzarr._convert.output_file import (
    Compression,
    OutputFile,
    check_free,
    has_logical_types,
    with_common_options,
    with_one_meaning,
)
from awkzarr._convert.selection import Selection
from awkzarr._convert.update_table import update_table
from awkzarr._convert.zarr_store import StoreInput
from awkzarr._core.edit.by_key import Unmatched
from awkzarr._core.errors import (
    NoDatasetError,
    TypeMismatchError,
    listed,
    prefixed,
    printable,
    quoted,
)
from awkzarr._core.filter import Expr
from awkzarr._core.format import column_attrs, legacy
from awkzarr._core.format.json_values import encode_attrs
from awkzarr._core.layout import forms
from awkzarr._core.layout.columns import fields_of
from awkzarr._core.layout.logical.geometries import GEOJSON_CRS
from awkzarr._core.layout.node import Node
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import walk
from awkzarr._core.log.commits import fetch_one
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import locate


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """One field for each argument of `awkzarr convert`, which docs/converting.md describes."""

    inputs: Sequence[str]
    output: str
    #: Names from `formats.FORMATS`. With None, a file's first bytes or its suffix decide.
    input_format: str | None = None
    output_format: str | None = None
    #: The group or ROOT tree to read in each input, and the group or tree to write.
    input_path: str | None = None
    output_path: str | None = None
    #: The version to read of each input. The inputs must then be datasets.
    version: int | str | None = None
    #: Patterns such as "muons.{pt,eta}". With none, every column is copied.
    columns: Sequence[str] = ()
    #: A filter expression. Without one, every row is copied.
    where: str | Expr | None = None
    #: Rules such as "HLT_*=false".
    missing: Sequence[str] = ()
    nest: bool = False
    skip_unreadable: bool = False
    #: As in `to_zarr`: refuse an output that exists, replace it, or append to it.
    mode: Literal["w-", "w", "a"] = "w-"
    #: The columns of a key. If there are any, the inputs update the output, as in `update_rows`.
    update_on: Sequence[str] = ()
    unmatched: Unmatched | None = None
    evolve: bool = False
    #: With `...`, the compression is that of the dataset that is appended to or copied.
    compression: Compression | EllipsisType = ...
    #: With None, the dataset that is appended to or copied decides whether to write bundles.
    bundle: bool | None = None
    progress: bool | None = None
    message: str | None = None


class ConvertReport(NamedTuple):
    """What a conversion did."""

    #: How many rows were copied.
    rows: int
    #: How many rows the output now has: more than `rows`, after an append.
    total_rows: int
    #: How many objects a Zarr output is stored in; None for a file.
    objects: int | None
    #: Lines that name what the inputs hold and the output did not get.
    left_behind: list[str]
    #: After an update, how many rows it changed, and how many it appended.
    updated: tuple[int, int] | None = None


def convert(options: ConvertOptions) -> ConvertReport:
    """Copy the rows of the inputs to the output, in order: all of them, or none."""
    # An input that is missing or of no known format is refused before any other is scanned.
    for name in options.inputs:
        formats.input_format(formats.split_tree(name)[0], options.input_format)
    output, tree = formats.split_tree(options.output)
    options = replace(options, output=output, output_path=tree or options.output_path)
    output_kind = formats.output_format(options.output, options.output_format)
    _check_output(options, output_kind)
    with Progress(options.progress, "Scanning") as scanning:
        inputs = _Inputs(options, scanning)
    try:
        return _copy(inputs, options, output_kind)
    except ReadError:
        # Look for unreadable columns only after a failure, so that sound inputs are read once.
        if not inputs.find_unreadable():
            raise
    return _copy(inputs, options, output_kind)


def _check_output(options: ConvertOptions, kind: Format) -> None:
    """Refuse an output or a flag that cannot work, before time is spent on scanning the inputs."""
    output = Path(options.output).expanduser()
    for name in options.inputs:
        # Refuse an input that is the output: a second run of `convert *.zarr all.zarr --overwrite`
        # would double the rows.
        same_group = kind is not ZARR or options.input_path == options.output_path
        if same_group and _same_file(Path(formats.split_tree(name)[0]).expanduser(), output):
            raise UsageError(f"{printable(name)} is both an input and the output.")
    if options.unmatched and not options.update_on:
        raise UsageError("--unmatched needs --update-on.")
    if kind is ZARR and options.update_on:
        key_paths(View(snapshot_of(options.output, options.output_path, None)), options.update_on)
        return
    if kind is ZARR:
        # Opening a Writer checks the place and the mode, and writes nothing.
        awkzarr.Writer(
            options.output, path=options.output_path, mode=options.mode, message=options.message
        ).abort()
        return
    for flag, given in (
        ("--append", options.mode == "a"),
        ("--update-on", options.update_on),
        ("--evolve", options.evolve),
        ("--bundle", options.bundle),
        ("--message", options.message),
        ("--output-path", options.output_path and not kind.has_groups),
    ):
        if given:
            raise UsageError(f"{flag} needs a Zarr output.")
    if kind.is_text and options.compression not in (..., "auto"):
        raise UsageError("--compression is not for JSON. For gzip, end the name in .gz.")
    check_free(_output_file(options))


def _same_file(a: Path, b: Path) -> bool:
    return os.path.exists(a) and os.path.exists(b) and a.samefile(b)


class _Inputs:
    """The stores and files of a conversion."""

    def __init__(self, options: ConvertOptions, scanning: Progress) -> None:
        """Open every input. `scanning` shows the progress of JSON files, which are read whole."""
        self._options = options
        self._files: list[InputFile] = []
        for location, tree in map(formats.split_tree, options.inputs):
            group = tree or options.input_path
            spec = InputSpec(location, group, options.version, options.columns, scanning)
            self._files += formats.open_input(spec, options.input_format)
        parquet.check_folders_above(self._files)
        self._selections: list[Selection] = []

    def select(self) -> list[Selection]:
        """Check the options against the inputs, and return a `Selection` for each input."""
        options, files = self._options, self._files
        nodes = [file.node for file in files]
        output, known = _form_appended_to(options), list(nodes)
        if output is not None:
            # `--missing` may name a whole column of records that only the output has.
            names = {rule.partition("=")[0] for rule in options.missing} | fields_of(nodes).keys()
            known.append(unnested(output, names) if options.nest else output)
        rules = MissingColumns(options.missing, known)
        shared = None
        if options.columns and options.evolve:
            shared = chosen_paths(nodes, options.columns, files[0].name)
        self._selections = [
            Selection(
                file,
                rules,
                patterns=options.columns,
                shared=shared,
                where=options.where,
                skip_unreadable=options.skip_unreadable,
            )
            for file in files
        ]
        if options.nest:
            for one in self._selections:
                if not isinstance(one.node, Record) or one.node.is_tuple:
                    raise FileError(f"{one.name}: --nest needs rows that are records.")
            groups = choose_groups(self._selections, [file.counters() for file in files], output)
            for one in self._selections:
                one.groups = groups
        return self._selections

    def find_unreadable(self) -> bool:
        """After a `ReadError`, look for the columns that cause it; True if a retry can do better.

        The next `select` leaves the columns out, or raises an error that lists them. The result is
        False if no column is to blame, or if all of an input's columns are.
        """
        is_found = False
        for one in self._selections:
            if one.has_failed or self._options.skip_unreadable:
                names = one.columns_to_read()
                found = one.file.find_unreadable(names)
                if found and len(found) == len(names):
                    return False
                one.file.unreadable |= found
                is_found |= bool(found)
        return is_found

    def warn_of_columns(self) -> None:
        """Warn once for each column that was left out, and once for all renamed columns."""
        skipped: dict[str, list[Selection]] = {}
        for one in self._selections:
            for name in one.skipped:
                skipped.setdefault(name, []).append(one)
        for name, some in skipped.items():
            warnings.warn(
                f"{some_inputs([one.file.name for one in some])}: the column "
                f"{quoted(name)} is left out: {some[0].skipped[name]}",
                stacklevel=2,
            )
        if files := [file for file in self._files if file.renamed]:
            names = sorted({name for file in files for name in file.renamed})
            warnings.warn(
                f"{some_inputs([file.name for file in files])}: some branches share a "
                f"name, so the later ones are called {listed(names, 4)}",
                stacklevel=2,
            )

    def left_behind(self) -> Iterator[tuple[str, set[Leftover]]]:
        """Yield each input's name and leftovers, less a tree that another input has copied."""
        copied: dict[str, set[Leftover | None]] = {}
        for file in self._files:
            copied.setdefault(os.path.abspath(file.path), set()).add(file.as_leftover)
        for file in self._files:
            yield file.given_as or file.name, file.leftovers - copied[os.path.abspath(file.path)]


def _form_appended_to(options: ConvertOptions) -> Node | None:
    """Return the form of the dataset that is appended to, if `--missing` or `--nest` needs it."""
    if (options.missing or options.nest) and (options.mode == "a" or options.update_on):
        with suppress(NoDatasetError):
            return View(open_source(locate(options.output, options.output_path))).node
    return None


def _copy(opened: _Inputs, options: ConvertOptions, kind: Format) -> ConvertReport:
    """Write the chosen rows of the opened inputs to the output, and report what it did not get."""
    inputs = opened.select()
    fill_values: Mapping[Any, Any] = {}
    with Progress(options.progress, "Converting", " rows") as progress:
        progress.expect(sum(one.length for one in inputs))
        if options.update_on:
            report = _update(inputs, options, progress)
            opened.warn_of_columns()
            return report._replace(left_behind=leftover_lines([*opened.left_behind()]))
        if kind is ZARR:
            with _leaving_no_folder(options):
                dataset = _to_store(inputs, options, progress)
            attrs, total, objects = dataset.attrs, len(dataset), dataset._view.source.object_count()
            fill_values = dataset._view.fill_values()
        else:
            _to_file(inputs, _output_file(options), kind, progress)
            attrs, total, objects = inputs[0].attrs(), None, None
    opened.warn_of_columns()
    _warn_of_lost_attrs(inputs, attrs, printable(options.output), kind)
    dropped = [(one.name, _lost_descriptions(one, kind, fill_values)) for one in inputs]
    left = leftover_lines([*opened.left_behind(), *dropped])
    rows = sum(one.rows_copied for one in inputs)
    return ConvertReport(rows, rows if total is None else total, objects, left)


def _to_store(
    inputs: list[Selection], options: ConvertOptions, progress: Progress
) -> awkzarr.Dataset:
    with awkzarr.Writer(
        options.output,
        path=options.output_path,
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


def _update(inputs: list[Selection], options: ConvertOptions, progress: Progress) -> ConvertReport:
    """Update the output's rows by their keys. All the inputs' rows are in memory together."""
    before = snapshot_of(options.output, options.output_path, None)
    key = key_paths(View(before), options.update_on)
    is_whole = not (options.columns or options.where or options.missing or options.nest)
    table = update_table(inputs, progress, is_whole=is_whole)
    dataset = awkzarr.update_rows(
        options.output,
        table,
        path=options.output_path,
        on=key,
        unmatched=options.unmatched or "error",
        evolve=options.evolve,
        compression=options.compression,
        bundle=options.bundle,
        progress=False,
        message=options.message,
    )
    commit = fetch_one(before.store, snapshot_of(dataset, None, None).state.head).readable()
    changed = sum(patch.rows.count for patch in commit.own_patches)
    added = sum(part.rows for part in commit.append)
    count = len(table if isinstance(table, list) else table.rows)
    return ConvertReport(count, len(dataset), None, [], (changed, added))


def _netcdf_advice(options: ConvertOptions) -> str | None:
    """Return advice for NetCDF rows that do not fit the dataset that is appended to, or None."""
    with suppress(NoDatasetError):
        if options.mode == "a":
            place = locate(options.output, options.output_path)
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


def _output_file(options: ConvertOptions) -> OutputFile:
    compression = "auto" if options.compression is ... else options.compression
    path = Path(options.output).expanduser()
    return OutputFile(path, options.mode == "w", compression, options.output_path)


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


def _lost_descriptions(
    one: Selection, kind: Format, fill_values: Mapping[Any, Any]
) -> set[Leftover]:
    """Return the fill values and parameters of an input's columns that the output did not get.

    `fill_values` has the output's fill values.
    """
    lost = (
        ".".join(path) or "the rows"
        for path, value in one.fill_values().items()
        if repr(fill_values.get(path)) != repr(value)
    )
    found = named("Fill values of columns", lost)
    if kind.kept_parameters is not None:
        keys = {key for node in walk(one.node) for key in node.parameters}
        found |= named("Parameters of columns", keys - {"__array__", *kind.kept_parameters})
    return found


def _warn_of_lost_attrs(
    inputs: list[Selection], kept: Mapping[str, Any], output: str, kind: Format
) -> None:
    """Warn if the format has no place for attrs, or if an input's attrs differ from `kept`."""
    if not kind.has_attrs:
        names: set[str] = set()
        for one in inputs:
            # Do not warn of a FeatureCollection's `type` and `crs` if the output is JSON. Its
            # features imply both, since any CRS but longitude and latitude was refused.
            keeps_crs = GEOJSON_CRS in (kind.kept_parameters or ())
            is_implied = keeps_crs and column_attrs.is_feature_collection(one.attrs())
            names |= users_attrs(one.attrs()).keys() - ({"type", "crs"} if is_implied else set())
        if names:
            warnings.warn(
                f"{output}: the attrs are left out, as the format has no place for them: "
                f"{listed(sorted(map(str, names)), 8)}",
                stacklevel=2,
            )
        return
    # Encoded attrs can be compared even if they hold NaN or NumPy arrays.
    stored = encode_attrs(users_attrs(kept))
    lost = [
        one.name for one in inputs if encode_attrs(users_attrs(one.attrs())) not in ({}, stored)
    ]
    if lost:
        warnings.warn(
            f"{output} keeps the attrs of its first rows, and those of {some_inputs(lost)} differ",
            stacklevel=2,
        )
