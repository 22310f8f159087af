"""Reading JSON, JSON Lines and GeoJSON.

A file is read twice: first to find the one type that holds all its values, and then for its rows.
"""

import gc
import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress, repeat
from operator import is_not
from types import NoneType
from typing import Any, TextIO, TypeVar

import awkward as ak
import numpy as np

from awkzarr._adapters import geoparquet
from awkzarr._adapters.python_scalars import Unstorable, integer_dtype, rounded_integer, strings
from awkzarr._convert.input_file import BATCH_BYTES, InputFile, InputSpec, named
from awkzarr._convert.json_text import JsonError, Parsed, Scanner, open_json, strict_decoder
from awkzarr._core.errors import column_name
from awkzarr._core.format.json_values import is_unicode
from awkzarr._core.layout import builders, forms
from awkzarr._core.layout.builders import lengths
from awkzarr._core.layout.logical import Geometry
from awkzarr._core.layout.node import DType, Layout, Path

T = TypeVar("T")

_MAX_DEPTH = 32
_MAX_KEYS = 10_000
_NOT_UNICODE = "is not valid Unicode. If the file has another encoding, save it as UTF-8"
# Parsed values take about this many times the memory of their text.
_BYTES_PER_CHAR = 16
# The memory for each None that stands for a key which an object lacks.
_BYTES_PER_GAP = 8
# A union's members come in this order, whichever the file shows first. `float` is any number.
_KINDS = (bool, float, str, list, dict)

#: One way of finding the rows in a text: its lines, the items of its array, and so on.
_Splitter = Callable[[Scanner], Iterator[Parsed]]


class _NotOneValue(Exception):
    """The text goes on after the array or collection that seemed to hold the rows."""


class JsonInput(InputFile):
    """A JSON file, or with `lines` a JSON Lines file. Every batch has the whole file's type."""

    def __init__(self, spec: InputSpec, *, lines: bool) -> None:
        super().__init__(spec.path)
        self._scanning, self._stamp = spec.scanning, self._current_stamp()
        with open_json(self.path) as text:
            try:
                self._survey(text, _line_splitter(text) if lines else self._splitter(text))
            except _NotOneValue:
                self._attrs = {}
                self._survey(text, Scanner.values)
            except JsonError as error:
                if lines and self._spans_lines(text):
                    error.problem += ". The value spans lines, so read the file as json, not jsonl"
                raise
        form = self._with_crs(self._types.build([])).form
        self.node = forms.from_form(form)
        if lines and self.length == 1 and form.is_list and form.content.is_record:
            warnings.warn(
                f"{self.name}: its only line holds a list of objects, which becomes one row. "
                "For a row per object, read the file as json, not jsonl",
                stacklevel=2,
            )

    def batches(self, columns: Sequence[Path] | None = None) -> Iterator[ak.Array]:
        build = partial(self._types.build, columns=columns)
        with open_json(self.path) as text:
            self._check_unchanged()
            for rows in _batched(self._split(Scanner(text)), self._batch_chars):
                self._check_unchanged()
                yield ak.Array(self._with_crs(_naming_the_row(build, build, rows)))
        if not self.length:
            yield ak.Array(self._with_crs(build([])))

    @property
    def lacks_keys(self) -> bool:
        """Whether some objects lack a key that others have. `batches` gives them None for it."""
        return self._types.gaps() > 0

    def python_rows(self) -> Iterator[Any]:
        """Yield the rows as they are parsed, each with only the keys that it has in the file."""
        with open_json(self.path) as text:
            yield from (row for row, _, _ in self._split(Scanner(text)))
            self._check_unchanged()

    def _survey(self, text: TextIO, split: _Splitter) -> None:
        """Read the file for the first time: count its rows, and find their type and batch size."""
        self._split, self._types, rounded = split, _TypeSurvey(), set[str]()
        self.length = chars = 0
        scanner = Scanner(text, strict_decoder(rounded))
        for rows in _batched(split(scanner), BATCH_BYTES // _BYTES_PER_CHAR):
            _naming_the_row(self._types.add, _TypeSurvey().add, rows)
            self._scanning.advance(rows[-1][2] - chars)
            self.length, chars = self.length + len(rows), rows[-1][2]
        self.leftovers = named("Digits beyond float64", rounded)
        bytes_per_char = _BYTES_PER_CHAR + _BYTES_PER_GAP * self._types.gaps() // max(chars, 1)
        self._batch_chars = BATCH_BYTES // bytes_per_char

    def _with_crs(self, rows: Layout) -> Layout:
        """Return the rows with the file's CRS on their geometries, if the file is GeoJSON."""
        is_geojson = any(suffix.lower().startswith(".geojson") for suffix in self.path.suffixes)
        if not (is_geojson or self._split == self._features):
            return rows
        return geoparquet.rows_with_geometry(rows, ("geometry",), Geometry.of_geojson(self._attrs))

    def _splitter(self, text: TextIO) -> _Splitter:
        """Return the way to find the rows of a file that is not JSON Lines."""
        scanner = Scanner(text)
        if not (first := scanner.peek()):
            raise JsonError("the file is empty")
        if first == "[":
            return _items
        return self._features if first == "{" and _is_collection(scanner) else Scanner.values

    def _features(self, scanner: Scanner) -> Iterator[Parsed]:
        """Yield the features of a GeoJSON collection, and put its other keys in the attrs."""
        for key in scanner.keys():  # noqa: SIM118
            if key == "features":
                yield from scanner.items()
                continue
            value, start, _ = scanner.value()
            if not is_unicode(json.dumps([key, value], ensure_ascii=False)):
                raise JsonError(f"the text {_NOT_UNICODE}", start)
            # Awkward drops attrs that start with "@", and reads "__named_axis__" as its own.
            special = key.startswith("@") or key == "__named_axis__"
            self._attrs[f"geojson:{key}" if special else key] = value
        if scanner.has_more():
            raise _NotOneValue

    def _spans_lines(self, text: TextIO) -> bool:
        """Whether the first line is not JSON by itself, but the file starts with valid JSON."""
        with suppress(JsonError):
            next(Scanner(text).lines(), None)
            return False
        with suppress(JsonError, _NotOneValue):
            return next(self._splitter(text)(Scanner(text)), None) is not None
        return False

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise JsonError("the file changed while it was being read. Try again when it is whole")


def _line_splitter(text: TextIO) -> _Splitter:
    # In the sequences of RFC 7464 and 8142, RS starts each value, which may span lines.
    return Scanner.values if text.read(1) == "\x1e" else Scanner.lines


def _items(scanner: Scanner) -> Iterator[Parsed]:
    """Yield the items of the array that is the whole text."""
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
        elif (key, scanner.value()[0]) == ("type", "FeatureCollection"):
            is_named = True
        if is_named and has_features:
            return True
    return False


def _batched(rows: Iterator[Parsed], chars: int) -> Iterator[list[Parsed]]:
    """Yield lists of rows whose text is about `chars` long."""
    while True:
        batch, room = [], chars
        # Parsed JSON has no cycles, and looking for cycles would take longer than the parsing.
        collecting = gc.isenabled()
        gc.disable()
        try:
            for row in rows:
                batch.append(row)
                # A row costs some memory of its own, however short its text.
                if (room := room - (row[2] - row[1]) - 8) <= 0:
                    break
        finally:
            if collecting:
                gc.enable()
        if not batch:
            return
        yield batch


def _naming_the_row(
    use: Callable[[list[Any]], T], retry: Callable[[list[Any]], object], rows: list[Parsed]
) -> T:
    """Return `use` of some rows' values. On a `JsonError`, `retry` each row to find the bad one."""
    try:
        return use([row[0] for row in rows])
    except JsonError:
        for value, start, _ in rows:
            try:
                retry([value])
            except JsonError as error:
                raise JsonError(error.problem, start) from None
        raise


class _TypeSurvey:
    """The types of the values seen at one place in the rows: the top, a key, or a list's items.

    After `add([{"a": 1}, {"a": 2.5, "b": "x"}])`, `build` gives any of those rows the type
    `{a: float64, b: ?string}`.

    `_adapters/python_values.py` cannot take this job, though both use `python_scalars.py`. That
    module gives each batch a type of its own, and orders a union by its first values. It refuses
    10**20 beside 1, which a JSON column holds as float64, and has no limit on the number of keys.
    """

    def __init__(self, path: Path = (), depth: int = 0) -> None:
        if depth > _MAX_DEPTH:
            raise JsonError(f"values are nested more than {_MAX_DEPTH} levels deep")
        self._path = path
        self._depth = depth
        self._types: set[type] = set()
        self._values = 0
        self._objects = 0
        self._lowest = 0
        self._highest = 0
        self._item: _TypeSurvey | None = None
        self._fields: dict[str, _TypeSurvey] = {}

    def add(self, values: list[Any]) -> None:
        """Take note of the types of more values."""
        types = set(map(type, values))
        self._types |= types
        self._values += len(values)

        def of(kind: type) -> list[Any]:
            return values if len(types) == 1 else [v for v in values if type(v) is kind]

        if int in types:
            integers = of(int)
            self._lowest = min(self._lowest, min(integers))
            self._highest = max(self._highest, max(integers))
        if list in types:
            self._item = self._item or _TypeSurvey(self._path, self._depth + 1)
            self._item.add(list(chain.from_iterable(of(list))))
        if dict in types:
            self._add_objects(of(dict))

    def _add_objects(self, objects: list[dict[str, Any]]) -> None:
        self._objects += len(objects)
        columns = defaultdict(list)
        for members in objects:
            for key, value in members.items():
                columns[key].append(value)
        for key, column in columns.items():
            if key not in self._fields:
                if not is_unicode(key):
                    raise JsonError(f"a key at {column_name(self._path)} {_NOT_UNICODE}")
                if len(self._fields) == _MAX_KEYS:
                    raise JsonError(
                        f"the objects at {column_name(self._path)} have more than {_MAX_KEYS:,} "
                        "different keys, and each key would be a column. If the keys are data, "
                        'write a list of {"key": ..., "value": ...} instead'
                    )
                self._fields[key] = _TypeSurvey((*self._path, key), self._depth + 1)
            self._fields[key].add(column)

    def gaps(self) -> int:
        """Count the Nones that stand for missing keys, which take memory but no text."""
        inside = sum(self._objects - f._values + f.gaps() for f in self._fields.values())
        return inside + (self._item.gaps() if self._item else 0)

    def build(
        self, values: list[Any], columns: Sequence[Path] | None = None, *, is_optional: bool = False
    ) -> Layout:
        """Return a layout of some of the values seen, in the type that holds all of them.

        `columns` has the paths of the keys to keep, from this place down; None stands for all.
        """
        seen = {float if kind is int else kind for kind in self._types}
        kinds = [kind for kind in _KINDS if kind in seen]

        def member(kind: type | None, some: list[Any]) -> Layout:
            if not (is_optional or NoneType in seen):
                return self._of_kind(kind, some, columns)
            present = bytes(map(is_not, some, repeat(None)))
            content = self._of_kind(kind, list(compress(some, present)), columns)
            return builders.optional(np.frombuffer(present, bool), content)

        if len(kinds) < 2:
            return member(kinds[0] if kinds else None, values)
        tag_of: dict[type, int] = {kind: tag for tag, kind in enumerate(kinds)}
        # Every member's type allows None if any does, and the first member holds the Nones.
        tag_of |= {int: tag_of.get(float, 0), NoneType: 0}
        tags = np.array([tag_of[type(value)] for value in values], np.int8)
        places = [np.flatnonzero(tags == tag) for tag in range(len(kinds))]
        groups = ([values[place] for place in some.tolist()] for some in places)
        return builders.union(list(map(member, kinds, groups)), places)

    def _of_kind(
        self, kind: type | None, values: list[Any], columns: Sequence[Path] | None
    ) -> Layout:
        """Return the layout of values that are all of one of `_KINDS`. None is the unknown type."""
        if kind is dict:
            return self._records(values, columns)
        if kind is list:
            assert self._item is not None
            items = self._item.build(list(chain.from_iterable(values)), columns)
            return builders.lists(lengths(values), items)
        if kind is str:
            try:
                return strings(values, {str})
            except Unstorable:
                raise JsonError(f"the text at {column_name(self._path)} {_NOT_UNICODE}") from None
        if kind is float:
            return self._numbers(values)
        return ak.contents.NumpyArray(np.array(values, bool)) if kind else ak.contents.EmptyArray()

    def _records(self, objects: list[dict[str, Any]], columns: Sequence[Path] | None) -> Layout:
        below: dict[str, list[Path]] = defaultdict(list)
        for path in filter(None, columns or ()):
            below[path[0]].append(path[1:])
        has_all = columns is None or () in columns
        fields = {
            key: field.build(
                list(map(dict.get, objects, repeat(key))),
                None if has_all else below[key],
                is_optional=field._values < self._objects,
            )
            for key, field in self._fields.items()
            if has_all or key in below
        }
        return ak.contents.RecordArray(list(fields.values()), list(fields), len(objects))

    def _numbers(self, values: list[Any]) -> Layout:
        dtype: DType = np.dtype(np.float64)
        if float not in self._types:
            with suppress(Unstorable):
                dtype = integer_dtype(self._lowest, self._highest)
        may_round = dtype.kind == "f" and max(-self._lowest, self._highest) > 2**53
        if may_round and (value := rounded_integer(values)) is not None:
            raise JsonError(
                f"the integer {value} at {column_name(self._path)} would be rounded: the numbers "
                "there do not all fit a 64-bit integer, and this one does not fit float64. "
                "Put them in quotes, or leave the column out"
            )
        return ak.contents.NumpyArray(np.fromiter(values, dtype, len(values)))
