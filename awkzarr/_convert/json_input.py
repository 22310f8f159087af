"""Rows from JSON, JSON Lines and GeoJSON."""

import gc
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

import awkward as ak

from awkzarr._convert import FileError, json_text
from awkzarr._convert.input_file import BATCH_BYTES, InputFile, InputSpec, named
from awkzarr._convert.json_text import FAST, JsonError, Parsed, Scanner
from awkzarr._convert.json_values import NOT_UNICODE, TypeSurvey, build, is_unicode
from awkzarr._core.layout import forms
from awkzarr._core.layout.logical import Geometry
from awkzarr._core.layout.node import Path as ColumnPath

# Parsed values take about this many times the memory of their text.
_BYTES_PER_CHAR = 16
# The None that stands for a key which an object lacks.
_BYTES_PER_GAP = 8

#: One way of finding the rows in a text: its lines, the items of its array, and so on.
_Splitter = Callable[[TextIO, json.JSONDecoder], Iterator[Parsed]]


class _NotOneValue(Exception):
    """The text goes on after the array or collection that seemed to hold the rows."""


class JsonInput(InputFile):
    """A JSON file, read twice so that every batch has the type of the whole file.

    `advance` is told how many characters the first reading has got through, now and then.
    """

    def __init__(self, spec: InputSpec, *, lines: bool) -> None:
        super().__init__(spec.path)
        self._advance = spec.scanning.advance
        with self._naming_lines():
            try:
                self._survey(self._line_splitter() if lines else self._choose_splitter())
            except _NotOneValue:
                self._attrs = {}
                self._survey(_values)
            except JsonError as error:
                if lines and self._spans_lines():
                    error.problem += ". The value spans lines, so read the file as json, not jsonl"
                raise
        if lines and self.length == 1 and self._form.is_list and self._form.content.is_record:
            warnings.warn(
                f"{self.name}: its only line holds a list of objects, which becomes one row. "
                "For a row per object, read the file as json, not jsonl",
                stacklevel=2,
            )
        self.node = forms.from_form(self._with_crs(build(self._form, [])).form)

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        form = self.form_of(columns)
        with self._naming_lines():
            self._check_unchanged()
            for rows in self._row_batches(self._split, FAST, self._batch_chars):
                self._check_unchanged()
                yield ak.Array(self._with_crs(_build(form, rows)))
        if not self.length:
            yield ak.Array(self._with_crs(build(form, [])))

    def _survey(self, split: _Splitter) -> None:
        """The first reading, which finds the number of rows, their form and a size for batches."""
        self._split = split
        self._stamp = self._current_stamp()
        self.length = chars = 0
        survey, rounded = TypeSurvey(), set[str]()
        for rows in self._row_batches(
            split, json_text.strict(rounded), BATCH_BYTES // _BYTES_PER_CHAR
        ):
            try:
                survey.add([row.value for row in rows])
            except JsonError as error:
                raise _located(error, rows, TypeSurvey().add) from None
            self.length += len(rows)
            step = sum(row.chars for row in rows)
            chars += step
            self._advance(step)
        self._form = survey.form()
        self.leftovers = named("Digits beyond float64", rounded)
        bytes_per_char = _BYTES_PER_CHAR + _BYTES_PER_GAP * survey.gaps() // max(chars, 1)
        self._batch_chars = BATCH_BYTES // bytes_per_char

    def _with_crs(self, rows: ak.contents.Content) -> ak.contents.Content:
        """GeoJSON's features get their CRS on their geometries."""
        is_geojson = any(suffix.lower().startswith(".geojson") for suffix in self.path.suffixes)
        if not (is_geojson or self._split == self._features):
            return rows
        return forms.rows_with_geometry(rows, ("geometry",), Geometry.of_geojson(self._attrs))

    def _row_batches(
        self, split: _Splitter, decoder: json.JSONDecoder, chars: int
    ) -> Iterator[list[Parsed]]:
        with json_text.open_text(self.path) as text:
            rows = split(text, decoder)
            while batch := _take(rows, chars):
                yield batch

    def _line_splitter(self) -> _Splitter:
        with json_text.open_text(self.path) as text:
            # In the sequences of RFC 7464 and 8142, RS starts each value, which may span lines.
            return _values if text.read(1) == "\x1e" else json_text.lines

    def _choose_splitter(self) -> _Splitter:
        with json_text.open_text(self.path) as text:
            scanner = Scanner(text, FAST)
            first = scanner.peek()
            if not first:
                raise JsonError("the file is empty")
            if first == "[":
                return _items
            return self._features if first == "{" and _is_collection(scanner) else _values

    def _features(self, text: TextIO, decoder: json.JSONDecoder) -> Iterator[Parsed]:
        """The features of a GeoJSON collection. Its other keys go into `attrs`."""
        scanner = Scanner(text, decoder)
        for key in scanner.keys():  # noqa: SIM118
            if key == "features":
                yield from scanner.items()
                continue
            member = scanner.value()
            if not is_unicode(json.dumps([key, member.value], ensure_ascii=False)):
                raise JsonError(f"the text {NOT_UNICODE}", member.line)
            # Awkward drops attrs that start with "@", and reads "__named_axis__" as its own.
            special = key.startswith("@") or key == "__named_axis__"
            self._attrs[f"geojson:{key}" if special else key] = member.value
        if scanner.has_more():
            raise _NotOneValue

    def _spans_lines(self) -> bool:
        """Whether the first line is not JSON by itself, but the file starts with valid JSON."""
        try:
            with json_text.open_text(self.path) as text:
                next(json_text.lines(text, FAST), None)
        except JsonError:
            try:
                with json_text.open_text(self.path) as text:
                    return next(self._choose_splitter()(text, FAST), None) is not None
            except (JsonError, _NotOneValue):
                return False
        return False

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise JsonError("the file changed while it was being read. Try again when it is whole")

    @contextmanager
    def _naming_lines(self) -> Iterator[None]:
        try:
            yield
        except JsonError as error:
            line = f", line {error.line}" if error.line else ""
            column = f", column {error.column}" if error.column else ""
            raise FileError(f"{self.name}{line}{column}: {error.problem}.") from error


def _values(text: TextIO, decoder: json.JSONDecoder) -> Iterator[Parsed]:
    return Scanner(text, decoder).values()


def _items(text: TextIO, decoder: json.JSONDecoder) -> Iterator[Parsed]:
    scanner = Scanner(text, decoder)
    yield from scanner.items()
    if scanner.has_more():
        raise _NotOneValue


def _is_collection(scanner: Scanner) -> bool:
    """Whether the next object is a FeatureCollection, whose keys may come in any order."""
    is_named = has_features = False
    for key in scanner.keys():  # noqa: SIM118
        if key == "features" and scanner.peek() == "[":
            has_features = True
            if not is_named:
                for _ in scanner.items():
                    pass
        elif (key, scanner.value().value) == ("type", "FeatureCollection"):
            is_named = True
        if is_named and has_features:
            return True
    return False


def _take(rows: Iterator[Parsed], chars: int) -> list[Parsed]:
    """The next rows, until their text is `chars` long."""
    batch = []
    # Parsed JSON has no cycles, and looking for them would take longer than the parsing.
    collecting = gc.isenabled()
    gc.disable()
    try:
        for row in rows:
            batch.append(row)
            # A row costs some memory of its own, however short its text.
            chars -= row.chars + 8
            if chars <= 0:
                break
    finally:
        if collecting:
            gc.enable()
    return batch


def _build(form: ak.forms.Form, rows: list[Parsed]) -> ak.contents.Content:
    try:
        return build(form, [row.value for row in rows])
    except JsonError as error:
        raise _located(error, rows, lambda values: build(form, values)) from None


def _located(
    error: JsonError, rows: list[Parsed], attempt: Callable[[list[object]], object]
) -> JsonError:
    """The error of the first row that `attempt` refuses, with its line."""
    for row in rows:
        try:
            attempt([row.value])
        except JsonError as found:
            return JsonError(found.problem, row.line)
    return error
