"""Reading CSV and TSV files, whose columns get their types together.

The types are those of the output's columns, or else follow from the first rows of each file. So a
large file is usually read once. If a later cell does not fit, all rows are surveyed, and the
conversion starts again.
"""

import re
import warnings
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice

import awkward as ak

from awkzarr._adapters import arrow_in, arrow_out
from awkzarr._adapters.arrow_types import SchemaFacts, arrow, is_text
from awkzarr._convert import FileError
from awkzarr._convert.columns import chosen_paths, flat_form, key_names
from awkzarr._convert.csv_text import CsvText
from awkzarr._convert.csv_types import (
    NO_VALUE,
    ArrowType,
    Cells,
    ColumnType,
    DecimalMark,
    overlong,
    sorts_wrongly,
)
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import InputFile, InputSpec, Leftover, in_threads, some_inputs
from awkzarr._core.errors import listed, printable, quoted
from awkzarr._core.layout import forms
from awkzarr._core.layout.node import Node, Path
from awkzarr._core.layout.parameters import allowing_null
from awkzarr._core.progress import SILENT, Progress

# Text takes many times its size on the way through DuckDB and Arrow, so the batches are small.
_BATCH_BYTES = 4 * 2**20
_ROWS_FOR_THREADS = 5000


class CsvInput(InputFile):
    """A CSV or TSV file. It has a `node` only once `CsvTypes` has surveyed it."""

    def __init__(self, spec: InputSpec, *, tabs: bool) -> None:
        super().__init__(spec.path)
        assert spec.database is not None
        self._text = CsvText(spec.path, spec.csv, spec.database(), tabs=tabs)
        self.leftovers = self._text.leftovers
        mark = DecimalMark(spec.csv.decimal or ".", spec.csv.decimal is not None)
        self._marks = [mark] * len(self._text.header)
        #: The number of each column in the file, by the column's name.
        self.columns: dict[str, int] = {}
        taken = set(self._text.header)
        for i, given in enumerate(self._text.header):
            name, count = given or f"column{i}", 1
            while name in self.columns or (name != given and name in taken):
                name, count = f"{given or f'column{i}'}#{count + 1}", count + 1
            self.columns[name] = i
            self.renamed |= {name} if given and name != given else set()
        #: Whether all rows have been surveyed, and whether a row beyond those did not fit.
        self.is_surveyed = self.has_misfit = False
        self._has_named_digits = False
        #: The first cells of each column, which show why a column stays text.
        self.samples: dict[str, Cells] = {}

    def _cells(self, size: int) -> Generator[list[Cells], None, None]:
        stated = {self.columns[name]: self._types[name].stated or "" for name in self.columns}
        return self._text.batches({i: one for i, one in stated.items() if "%" in one}, size)

    def survey(self, types: Mapping[str, ColumnType], progress: Progress, *, whole: bool) -> None:
        """Narrow the columns' types by the first batch of rows, or by the whole file."""
        self._types, self.length = types, 0
        with closing(self._cells(_BATCH_BYTES if whole else _BATCH_BYTES // 2)) as batches:
            for cells in islice(batches, None if whole else 1):
                if not self.samples:
                    # `take` copies, where a slice would keep the whole batch in memory.
                    first = list(range(min(len(cells[0]), 200)))
                    self.samples = {name: cells[i].take(first) for name, i in self.columns.items()}
                    if not self._marks[0].is_stated:
                        some = [column[:5000] for column in cells]
                        self._marks = DecimalMark.evident_in(some, self._text.delimiter)
                for name, i in self.columns.items():
                    if (cell := types[name].add(cells[i], self._marks[i])) is not None:
                        raise self._misfit(name, cell)
                    progress.advance(cells[i].nbytes)
                self.length += len(cells[0])
            self.is_surveyed = next(batches, None) is None
        if not self.is_surveyed:
            self.length = self._text.rough_length

    def unit_advice(self, name: str) -> str | None:
        """Return the way to skip the unit below a column's name, if there seems to be a unit."""
        return self._text.units.get(self.columns.get(name, -1))

    def check_keys(self, rows: ak.Array, names: Sequence[str], *, is_filtered: bool) -> None:
        """Raise, with the line, if one of some rows of this file has None in a key's column."""
        for name in names:
            if name in self.columns and ak.any(ak.is_none(rows[name])):
                gaps = [""] if is_text(self._schema.field(name).type) else NO_VALUE
                # The file's first such line may be among those that a filter leaves out.
                place = f"{self.name}: a line"
                place = place if is_filtered else self._text.place_of(self.columns[name], gaps)
                raise FileError(
                    f"{place} has no value for the key {quoted(name)}. Give it one, or leave out "
                    f"such lines with {flag('--where')}."
                )

    def _misfit(self, name: str, cell: str) -> FileError:
        column, i = self._types[name], self.columns[name]
        start = f"{self._text.place_of(i, [cell])} has {quoted(cell[:60])}"
        mark = f" If it is a number, give the decimal mark with {flag('--decimal')}."
        if self._marks[i].is_stated:
            mark = f" It is read with {flag('--decimal', self._marks[i].mark)}."
        # With a point as the mark, only a comma or a number such as 1.500 raises the question.
        is_plain = self._marks[i].mark != "," and re.fullmatch(r"[-+]?\d*\.(?!\d{3}$)\d*", cell)
        is_time = "%" in (column.stated or "")
        mark *= bool(re.fullmatch(r"[-+]?[\d.,]*[.,]\d+", cell)) and not (is_plain or is_time)
        if advice := self.unit_advice(name):
            mark = f" {advice}."
        if column.stated is not None:
            stated = flag("--types", {name: column.stated})
            return FileError(printable(f"{start}, which does not fit {stated}.{mark}"))
        return FileError(
            f"{start} in {quoted(name)}, whose type {column.stored} in the output or another input "
            f"cannot hold it unchanged.{mark} Say how to read it with {flag('--types')}, or "
            f"convert all rows again with {printable(flag('--types', {name: 'text'}))}."
        )

    def settle(self) -> None:
        """Take the types that the surveys of all files have left."""
        fields = [self._types[name].field(name) for name in self.columns]
        # A delimiter at the end of each line makes a column without a name or a value.
        self._schema = arrow().schema(
            field
            for field, given in zip(fields, self._text.header, strict=True)
            if given or field.type != arrow().null() or not any(self._text.header)
        )
        self._facts = SchemaFacts(self._schema, None, self.name)
        self.node = forms.from_form(self._rows(arrow_in.empty_batch(self._schema)).layout.form)

    def _rows(self, batch: object) -> ak.Array:
        record = arrow_in.from_batch(batch, self._schema, self._facts, 0).layout
        # Arrow's adapter notes that a column of times was declared to have no nulls. CSV declares
        # nothing.
        contents = [one.copy(parameters=allowing_null(one.parameters)) for one in record.contents]
        return ak.Array(record.copy(contents=contents))

    def batches(self, columns: Sequence[Path] | None = None) -> Iterator[ak.Array]:
        pa, wanted = arrow(), self.form_of(columns).fields
        # Without any column, a batch would have no length.
        fields = [field for field in self._schema if field.name in wanted] or [self._schema[0]]
        is_empty = True
        for cells in self._cells(_BATCH_BYTES):
            parse = partial(self._parsed, cells)
            values = in_threads(parse, fields, parallel=len(cells[0]) > _ROWS_FOR_THREADS)
            is_empty = False
            yield self._rows(pa.record_batch(values, schema=pa.schema(fields)))
        if is_empty:
            yield self._rows(arrow_in.empty_batch(self._schema))

    def _parsed(self, columns: list[Cells], field: ArrowType) -> Cells:
        cells = columns[self.columns[field.name]]
        may_round = field.type == arrow().float64() and not self._has_named_digits
        if may_round and (number := overlong(cells[:1000])):
            self.leftovers.add(Leftover("Digits beyond float64", number))
            self._has_named_digits = True
        try:
            return self._types[field.name].parse(
                cells, field, self._marks[self.columns[field.name]]
            )
        except ValueError:
            self.has_misfit = True
            raise FileError(
                f"{self.name}: it changed while it was being read. Try again when it is whole."
            ) from None


class CsvTypes:
    """The types of the columns of all CSV inputs."""

    def __init__(
        self,
        files: Sequence[CsvInput],
        stated: Sequence[tuple[str, str]],
        others: Sequence[Node],
        scanning: Progress,
        *,
        keys: Sequence[str],
        may_round: bool,
        evolve: bool,
    ) -> None:
        """`stated` has the patterns and types of `--types`. `others` has the forms to go by.

        `keys` has the arguments of `--group-by` or `--update-on`.
        """
        self._files = files
        names = list(dict.fromkeys(name for file in files for name in file.columns))
        given = {
            path[0]: kind
            for pattern, kind in stated
            for path in chosen_paths([flat_form(names)], [pattern], flag("--types"))
        }
        stored: dict[str, ArrowType] = {}
        for name, node in (field for other in others for field in other.fields()):
            if name in names and stored.get(name) is None:
                stored[name] = _arrow_type(node)
        make = partial(ColumnType, may_round=may_round, evolve=evolve)
        keys = key_names([flat_form(names)], keys)
        self._types = {
            name: make(given.get(name), stored.get(name), is_key=name in keys) for name in names
        }
        self._survey(scanning, whole=False)
        if not all(one.has_values or one.stated or one.stored for one in self._types.values()):
            self._survey(scanning, whole=True)

    def _survey(self, progress: Progress, *, whole: bool) -> None:
        for file in self._files:
            if not file.is_surveyed:
                file.survey(self._types, progress, whole=whole)
        for file in self._files:
            file.settle()

    def survey_all_rows(self) -> bool:
        """Survey the rows that have not been. Return whether that changed a type."""
        before = [one.field(name) for name, one in self._types.items()]
        self._survey(SILENT, whole=True)
        return before != [one.field(name) for name, one in self._types.items()]

    def _unstated_text(self, names: Collection[str]) -> Iterator[tuple[str, ColumnType, Cells]]:
        """Yield those of some columns that are text without `--types`, with their first cells."""
        for name, one in self._types.items():
            samples = [file.samples[name] for file in self._files if name in file.samples]
            if name in names and samples and not one.stated and is_text(one.field(name).type):
                yield name, one, arrow().concat_arrays(samples)

    def _why_text(self, name: str, cells: Cells) -> str | None:
        units = filter(None, (file.unit_advice(name) for file in self._files))
        why = next(units, None)
        return (
            f"it has a word above its numbers. {why}"
            if why
            else self._types[name].why_text(name, cells)
        )

    def check_text(self, names: Collection[str], order_by: Collection[str]) -> None:
        """Raise for those of some columns that would go wrong as text, now or in a later append."""
        inputs = some_inputs([file.name for file in self._files])
        text = {name: self._types[name] for name in self._types if name in names}
        blank = [
            n for n, x in text.items() if x.word and not (x.has_values or x.stated or x.stored)
        ]
        if blank:
            kinds = [flag("--types", {",".join(blank): kind}) for kind in ("float", "text")]
            raise FileError(
                printable(
                    f"{inputs}: nothing but {quoted(text[blank[0]].word or '')} or the like is in "
                    f"{listed(blank, 8)}. If that means None, give a type such as {kinds[0]}. To "
                    f"keep it as a word, give {kinds[1]}."
                )
            )
        for name, _, cells in self._unstated_text(order_by):
            if cell := sorts_wrongly(cells):
                kind = "time-of-day" if re.fullmatch(r"\d\d?:[\d:.]+", cell) else "float"
                why = self._why_text(name, cells) or (
                    f"it has cells such as {quoted(cell[:60])}. Give its type or format, as in "
                    f"{flag('--types', {name: kind})}"
                )
                raise FileError(
                    printable(
                        f"{inputs}: {flag('--order-by')} would sort {quoted(name)} as text, with "
                        f"10 before 9: {why}. "
                        f"If that is meant, give {flag('--types', {name: 'text'})}."
                    )
                )

    def warn_of_text(self, names: Collection[str]) -> None:
        """Warn of those of some columns that look like numbers or dates, and yet are text."""
        for name, one, cells in self._unstated_text(names):
            if not one.stored and (why := self._why_text(name, cells)):
                text = f"the column {quoted(name)} stays text: {why}"
                warnings.warn(printable(text), stacklevel=2)


def _arrow_type(node: Node) -> ArrowType | None:
    """Return the Arrow type in which to read text for a column; None if the column sets none."""
    pa = arrow()
    with suppress(ValueError):
        empty = ak.Array({"column": forms.to_form(node).length_zero_array()})
        kind = arrow_out.to_batch(empty, "", portable=False).schema[0].type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if is_text(kind) or kind == pa.float16():
            return pa.string() if is_text(kind) else pa.float32()
        is_parsed = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        if is_parsed and not (pa.types.is_null(kind) or pa.types.is_duration(kind)):
            return kind
    return None
