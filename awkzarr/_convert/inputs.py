"""All the inputs of a conversion: opening them, and what is decided for them together."""

import os
import warnings
from collections.abc import Iterator
from functools import cache

from awkzarr._api.opening import open_source
from awkzarr._convert import FileError, ReadError, UsageError, formats, parquet
from awkzarr._convert.columns import (
    MissingColumns,
    choose_groups,
    chosen_paths,
    key_names,
    unnested,
)
from awkzarr._convert.csv_input import CsvInput, CsvTypes
from awkzarr._convert.csv_text import connect
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import (
    CsvOptions,
    InputFile,
    InputSpec,
    Leftover,
    some_inputs,
)
from awkzarr._convert.options import ConvertOptions
from awkzarr._convert.selection import Selection
from awkzarr._core.errors import (
    FilterError,
    NoDatasetError,
    listed,
    quoted,
)
from awkzarr._core.layout.columns import fields_of
from awkzarr._core.layout.node import Kind, Node
from awkzarr._core.layout.records import Record
from awkzarr._core.progress import Progress
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import locate


class Inputs:
    """The stores and files of a conversion."""

    def __init__(self, options: ConvertOptions, scanning: Progress) -> None:
        """Open every input. `scanning` shows the progress of the files that are read for types."""
        self._options = options
        self._files: list[InputFile] = []
        database = cache(connect)
        for location, tree in map(formats.split_tree, options.inputs):
            spec = InputSpec(
                location,
                tree or options.path,
                options.version,
                options.columns,
                scanning,
                options.storage_for(location),
                options.csv,
                database,
            )
            self._files += formats.open_input(spec, options.input_format)
        parquet.check_folders_above(self._files)
        self._selections: list[Selection] = []
        self._tables = [file for file in self._files if isinstance(file, CsvInput)]
        self._csv_types = self._survey_csv(scanning)

    def _survey_csv(self, scanning: Progress) -> CsvTypes | None:
        """Give the CSV inputs the types of the output, of the other inputs, or of their cells."""
        options = self._options
        if not self._tables:
            for name, value, default in zip(
                CsvOptions._fields, options.csv, CsvOptions(), strict=True
            ):
                if value not in (default, []):
                    raise UsageError(f"{flag('--' + name.replace('_', '-'))} needs a CSV input.")
            return None
        known = [file.node for file in self._files if file not in self._tables]
        if (output := _form_appended_to(options)) is not None:
            names = {name for file in self._tables for name in file.columns}
            known.insert(0, unnested(output, names) if options.nest else output)
        return CsvTypes(
            self._tables,
            options.csv.types,
            known,
            scanning,
            keys=[*options.group_by, *options.update_on],
            may_round=bool(options.update_on),
            evolve=options.evolve,
        )

    def select(self) -> list[Selection]:
        """Check the options against the inputs, and return a `Selection` for each input."""
        options, files = self._options, self._files
        nodes = [file.node for file in files]
        output = _form_appended_to(options) if options.missing or options.nest else None
        known = list(nodes)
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
                items=options.items,
                skip_unreadable=options.skip_unreadable,
            )
            for file in files
        ]
        if options.nest:
            for one in self._selections:
                if not isinstance(one.node, Record) or one.node.is_tuple:
                    raise FileError(f"{one.name}: {flag('--nest')} needs rows that are records.")
            groups = choose_groups(self._selections, [file.counters() for file in files], output)
            for one in self._selections:
                one.groups = groups
        for one in self._selections:
            one.explode = options.explode
        if self._csv_types is not None:
            chosen = [one.node for one in self._selections]
            self._csv_types.check_text(fields_of(chosen), key_names(chosen, options.order_by))
        return self._selections

    def can_do_better(self, error: Exception) -> bool:
        """After a failure, look closer at the inputs. Return whether a second try could succeed.

        The closer look comes only after a failure, so that sound inputs are read once.
        """
        # A filter may compare text with a column whose first cells are all numbers.
        if isinstance(error, FilterError) or any(file.has_misfit for file in self._tables):
            return self._csv_types is not None and self._csv_types.survey_all_rows()
        return isinstance(error, ReadError) and self._find_unreadable()

    def _find_unreadable(self) -> bool:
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
        """Warn once for each column that was left out or stays text, and once for all renamed."""
        if self._csv_types is not None:
            self._csv_types.warn_of_text(fields_of([one.node for one in self._selections]))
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
                f"{some_inputs([file.name for file in files])}: some columns share a "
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
    """Return the form of the dataset that is appended to or updated, if there is any.

    With `--group-by`, it is the form of the dataset's long table.
    """
    if not (options.mode == "a" or options.update_on):
        return None
    try:
        node = View(open_source(locate(**options.place))).node
    except NoDatasetError:
        return None
    fields = dict(node.fields()) if isinstance(node, Record) else {}
    if options.into in fields and fields[options.into].kind is Kind.LIST:
        items = fields.pop(options.into).unwrapped.content.unwrapped
        fields |= dict(items.fields())
        return node.replace(names=tuple(fields), children=tuple(fields.values()))
    return node
