"""The inputs of a conversion, whatever their format, as batches of the chosen columns and rows."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import awkward as ak

from awkzarr._api.opening import open_source
from awkzarr._convert import formats, missing
from awkzarr._convert.columns import (
    Group,
    choose_groups,
    chosen_paths,
    narrowed,
    nested,
    nested_path,
    unnested,
)
from awkzarr._convert.files import InputFile, Leftover, some_inputs
from awkzarr._convert.formats import FileError, ReadError
from awkzarr._convert.json_input import JsonInput
from awkzarr._convert.netcdf import XarrayInput, has_ragged_arrays
from awkzarr._convert.options import ConvertOptions
from awkzarr._convert.parquet import FeatherInput, ParquetInput, open_folder, warn_of_partitions
from awkzarr._convert.root import RootInput
from awkzarr._convert.store_input import StoreInput
from awkzarr._core.errors import NoDatasetError, listed, printable, quoted
from awkzarr._core.filter import Condition, Expr
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.columns import fields_of, intersect, keep
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.node import Node, Piece
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.row_source import Sequential
from awkzarr._core.progress import Progress
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import locate


class Inputs:
    """The stores and files of a conversion."""

    def __init__(self, options: ConvertOptions, scanning: Progress) -> None:
        """A JSON file is read whole to find its type, and `scanning` shows how far that is."""
        self._options = options
        self._files = [file for name in options.inputs for file in _open(name, options, scanning)]
        parquet = [file for file in self._files if isinstance(file, ParquetInput)]
        formats.check_outside_tables(file.path for file in parquet)
        warn_of_partitions(parquet)
        self._selections: list[Selection] = []

    def select(self) -> list["Selection"]:
        """Check the options against the inputs, and return what they choose of each."""
        options, files = self._options, self._files
        nodes = [file.node for file in files]
        output, known = _appended_to(options), list(nodes)
        if output is not None:
            # A rule may name a whole column of records that the inputs lack.
            names = {rule.partition("=")[0] for rule in options.missing} | fields_of(nodes).keys()
            known.append(unnested(output, names) if options.nest else output)
        rules = missing.MissingColumns(options.missing, known)
        shared = None
        if options.columns and options.evolve:
            shared = chosen_paths(nodes, options.columns, files[0].name)
        self._selections = [Selection(file, options, rules, shared) for file in files]
        if options.nest:
            for one in self._selections:
                if not isinstance(one.node, Record) or one.node.is_tuple:
                    raise FileError(f"{one.name}: --nest needs rows that are records.")
            groups = choose_groups(self._selections, [file.counters() for file in files], output)
            for one in self._selections:
                one.groups = groups
        return self._selections

    def find_unreadable(self) -> bool:
        """After a `ReadError`, find the columns that cause it; False if no others can be read.

        `select` then leaves those columns out, or raises an error that lists them.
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
        """One warning for each column that was left out, and one for all that were renamed."""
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
        """Each input's name, with what it holds beside the rows that any of the inputs gives."""
        copied: dict[str, set[Leftover | None]] = {}
        for file in self._files:
            copied.setdefault(os.path.abspath(file.path), set()).add(file.as_leftover)
        for file in self._files:
            yield file.given_as or file.name, file.leftovers - copied[os.path.abspath(file.path)]


def _open(given: str, options: ConvertOptions, scanning: Progress) -> list[InputFile]:
    location, tree = formats.split_tree(given)
    kind = formats.input_format(location, options.input_format)
    local, path = Path(location).expanduser(), tree or options.input_path
    if kind == "zarr":
        place = locate(location, path)
        try:
            return [StoreInput(place, options.version)]
        except NoDatasetError:
            if not has_ragged_arrays(place.store):
                raise
    if options.version is not None:
        raise FileError(f"{printable(location)}: only an awkzarr dataset has versions for --at.")
    if kind in ("zarr", "netcdf"):
        return [XarrayInput(location, path, options.columns, is_zarr=kind == "zarr")]
    if kind == "root":
        return [RootInput(local, path)]
    if path is not None:
        raise FileError(f"{printable(location)}: only Zarr, NetCDF and ROOT inputs take --path.")
    if kind == "parquet":
        return [*open_folder(local)] if local.is_dir() else [ParquetInput(local)]
    if kind == "feather":
        return [FeatherInput(local)]
    return [JsonInput(local, lines=kind == "jsonl", advance=scanning.advance)]


def _appended_to(options: ConvertOptions) -> Node | None:
    """The form of the output, if it has a say in what is missing or nested."""
    if (options.missing or options.nest) and options.mode == "a":
        with suppress(NoDatasetError):
            return View(open_source(locate(options.output, options.output_path))).node
    return None


class Selection(Sequential):
    """One input with its missing columns added, and then its rows and columns chosen.

    `node` and `batches` have the columns before `--nest`. `length` counts rows before `--where`.
    """

    def __init__(
        self,
        file: InputFile,
        options: ConvertOptions,
        rules: missing.MissingColumns,
        shared: list[ColumnPath] | None,
    ) -> None:
        """`shared` has the columns that were chosen among all inputs, if the file may lack some."""
        self.file, self.name, self.length, self._where = file, file.name, file.length, options.where
        self._additions, node = rules.additions(file.node, file.name), file.node
        if self._additions:
            empty = file.form_of(None).length_zero_array()
            node = forms.from_form(missing.added(empty, self._additions).form)
        #: The chosen columns; None stands for all.
        self._paths = shared
        if options.columns and shared is None:
            self._paths = chosen_paths([node], options.columns, file.name)
        self._filter = None if self._where is None else _FileFilter(self._where, node, file.name)
        #: Why each chosen column that is left out cannot be read.
        self.skipped: dict[str, str] = {}
        self._leave_out_unreadable(fields_of([node]), skip=options.skip_unreadable)
        self.node = node if self._paths is None else keep(node, self._paths)
        self._attrs = column_attrs.narrowed(
            file.attrs(),
            self.node,
            has_all_rows=self._where is None,
            has_all_columns=self._paths is None,
        )
        #: What `--nest` makes of the columns, by prefix. It is decided for all inputs together.
        self.groups: Mapping[str, Group] = {}
        #: Whether reading the rows has raised a `ReadError`.
        self.has_failed = False
        #: How many rows the latest call of `output_batches` has given.
        self.rows_copied = 0

    def _leave_out_unreadable(self, names: Collection[str], *, skip: bool) -> None:
        """Raise if a needed column is unreadable, unless `skip` allows leaving it out."""
        file, paths = self.file, self._paths or [(name,) for name in names]
        filtered = self._filtered_columns()
        chosen = {path[0] for path in paths if path} | filtered if names else {""}
        lost = {name: why for name, why in file.unreadable.items() if name in chosen}
        if lost and (not skip or filtered & lost.keys() or chosen <= lost.keys()):
            reasons = "; ".join(f"the column {quoted(name)} ({why})" for name, why in lost.items())
            advice = "" if skip else " Leave them out with --columns or --skip-unreadable."
            raise FileError(f"{file.name}: cannot read {reasons}.{advice}")
        if lost:
            self.skipped, self._paths = lost, [path for path in paths if path[0] not in lost]

    def _filtered_columns(self) -> set[str]:
        return {path[0] for path in self._filter.paths if path} if self._filter else set()

    def columns_to_read(self) -> list[str]:
        """Return the file's top-level columns that are chosen, or that the filter uses."""
        names = fields_of([self.file.node])
        chosen = {path[0] for path in self._paths or () if path} or set(names)
        chosen |= self._filtered_columns()
        return [name for name in names if name in chosen]

    def fill_values(self) -> dict[ColumnPath, Any]:
        """Return the fill values of the chosen columns, by the columns' paths in the output."""
        return {
            nested_path(path, self.groups): value
            for path, value in self.file.fill_values().items()
            if self._paths is None or path in intersect([path], self._paths)
        }

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        return (batch for batch, _ in self._read(self._paths if columns is None else columns))

    def output_batches(self, progress: Progress) -> Iterator[ak.Array]:
        """Yield the rows as the output gets them: nested, and with their attrs."""
        self.rows_copied = 0
        for batch, gone_through in self._read(self._paths):
            layout = nested(batch.layout, self.groups) if self.groups else batch.layout
            yield ak.Array(layout, attrs=self._attrs)
            self.rows_copied += len(batch)
            progress.advance(gone_through)

    def _read(self, paths: Sequence[ColumnPath] | None) -> Iterator[tuple[ak.Array, int]]:
        """Yield each batch with the number of the file's rows that were gone through for it."""
        file, additions, row_filter = self.file, self._additions, self._filter
        if isinstance(file, StoreInput) and not additions:
            yield from file.filtered(paths, self._where)
            return
        needed = None
        if paths is not None:
            needed = [*paths, *(row_filter.paths if row_filter else ())]
            needed += [(*one.path[:-1], one.like) for one in additions if one.like]
            # A record that gets a field must be read, if only for its length.
            needed += [one.path[:-1] for one in additions if one.path[:-1]]
        try:
            for batch in file.batches(needed):
                rows = ak.Array(missing.added(batch.layout, additions))
                rows = row_filter(rows) if row_filter else rows
                yield rows if paths is None else narrowed(rows, paths), len(batch)
        except ReadError:
            self.has_failed = True
            raise


class _FileFilter:
    """An expression for the batches of a file, whose form may be narrower than the file's."""

    def __init__(self, text: str | Expr, node: Node, name: str) -> None:
        self._text, self._name, self._node = text, name, node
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
            tree.all().rows,
            lambda node, some: [assembly.run(assembly.assemble(node, [Piece(tree, some)]))],
        )
        return ak.Array(assembly.build(only_used_categories(assembly.take(tree, rows))))
