"""Find the one type that holds all of a file's JSON values, and build arrays of that type.

`ak.from_iter` would give each batch a type of its own. It also rounds a large integer that stands
beside a float, and cuts a key at a NUL.
"""

from collections import defaultdict
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters.python_scalars import Unstorable, integer_dtype, rounded_integer, strings
from awkzarr._convert.json_text import JsonError
from awkzarr._core.errors import column_name
from awkzarr._core.layout import builders
from awkzarr._core.layout.builders import lengths
from awkzarr._core.layout.node import Path

MAX_DEPTH = 32
MAX_KEYS = 10_000
NOT_UNICODE = "is not valid Unicode. If the file has another encoding, save it as UTF-8"

# The members of a union come in this order, whichever of them the file shows first.
_KINDS = (bool, float, str, list, dict)


class TypeSurvey:
    """The types of the values seen at one place in the rows: the top, a key, or a list's items.

    After `add([{"a": 1}, {"a": 2.5, "b": "x"}])`, `form()` is that of `{a: float64, b: ?string}`.
    """

    def __init__(self, path: Path = (), depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise JsonError(f"values are nested more than {MAX_DEPTH} levels deep")
        self._path = path
        self._depth = depth
        self._types: set[type] = set()
        self._values = 0
        self._objects = 0
        self._lowest = 0
        self._highest = 0
        self._item: TypeSurvey | None = None
        self._fields: dict[str, TypeSurvey] = {}

    def add(self, values: list[Any]) -> None:
        """Take note of more values."""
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
            self._item = self._item or TypeSurvey(self._path, self._depth + 1)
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
                    raise JsonError(f"a key at {column_name(self._path)} {NOT_UNICODE}")
                if len(self._fields) == MAX_KEYS:
                    raise JsonError(
                        f"the objects at {column_name(self._path)} have more than {MAX_KEYS:,} "
                        "different keys, and each key would be a column. If the keys are data, "
                        'write a list of {"key": ..., "value": ...} instead'
                    )
                self._fields[key] = TypeSurvey((*self._path, key), self._depth + 1)
            self._fields[key].add(column)

    def gaps(self) -> int:
        """How many Nones stand in for missing keys: memory that the text's size does not show."""
        inside = sum(self._objects - f._values + f.gaps() for f in self._fields.values())
        return inside + (self._item.gaps() if self._item else 0)

    def form(self, *, missing: bool = False) -> ak.forms.Form:
        """The form that holds every value seen, and None too if `missing`."""
        kinds = {float if kind is int else kind for kind in self._types}
        members = [self._member(kind) for kind in _KINDS if kind in kinds] or [ak.forms.EmptyForm()]
        if missing or NoneType in kinds:
            members = [ak.forms.IndexedOptionForm("i64", member) for member in members]
        return members[0] if len(members) == 1 else ak.forms.UnionForm("i8", "i64", members)

    def _member(self, kind: type) -> ak.forms.Form:
        if kind is bool:
            return ak.forms.NumpyForm("bool")
        if kind is float:
            return ak.forms.NumpyForm(self._number_type())
        if kind is str:
            chars = ak.forms.NumpyForm("uint8", parameters={"__array__": "char"})
            return ak.forms.ListOffsetForm("i64", chars, parameters={"__array__": "string"})
        if kind is list:
            assert self._item is not None
            return ak.forms.ListOffsetForm("i64", self._item.form())
        return ak.forms.RecordForm(
            [field.form(missing=field._values < self._objects) for field in self._fields.values()],
            list(self._fields),
        )

    def _number_type(self) -> str:
        if float not in self._types:
            with suppress(Unstorable):
                return integer_dtype(self._lowest, self._highest).name
        return "float64"


def is_unicode(text: str) -> bool:
    """False for text with a lone surrogate, which is also what an undecodable byte becomes."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def build(form: ak.forms.Form, values: list[Any], path: Path = ()) -> ak.contents.Content:
    """An array of `values`, given the form of their `TypeSurvey` with any fields left out."""
    if form.is_union:
        return _union(form, values, path)
    if form.is_option:
        present = np.array([value is not None for value in values], dtype=bool)
        content = build(form.content, [value for value in values if value is not None], path)
        return builders.optional(present, content)
    if form.is_unknown:
        return ak.contents.EmptyArray()
    kind = _kind(form)
    if kind is dict:
        contents = [
            build(content, [members.get(key) for members in values], (*path, key))
            for key, content in zip(form.fields, form.contents, strict=True)
        ]
        return ak.contents.RecordArray(contents, form.fields, length=len(values))
    if kind is list:
        content = build(form.content, list(chain.from_iterable(values)), path)
        return builders.lists(lengths(values), content)
    if kind is str:
        return _strings(values, path)
    if form.primitive == "float64" and int in set(map(type, values)):
        _check_fit_floats(values, path)
    return ak.contents.NumpyArray(np.array(values, dtype=form.primitive))


def _kind(form: ak.forms.Form) -> type:
    """The Python type of the values that a form holds; `float` stands for any number."""
    if form.is_option:
        return _kind(form.content)
    if form.is_record:
        return dict
    if form.is_list:
        return str if form.parameter("__array__") == "string" else list
    return bool if form.primitive == "bool" else float


def _union(form: ak.forms.Form, values: list[Any], path: Path) -> ak.contents.Content:
    tag_of = {_kind(member): tag for tag, member in enumerate(form.contents)}
    # Every member takes None if any does.
    tag_of |= {int: tag_of.get(float, 0), NoneType: 0}
    tags = np.array([tag_of[type(value)] for value in values], dtype=np.int8)
    index = np.empty(len(values), dtype=np.int64)
    contents = []
    for tag, member in enumerate(form.contents):
        places = np.flatnonzero(tags == tag)
        index[places] = np.arange(len(places))
        contents.append(build(member, [values[place] for place in places.tolist()], path))
    return ak.contents.UnionArray(ak.index.Index8(tags), ak.index.Index64(index), contents)


def _strings(values: list[str], path: Path) -> ak.contents.Content:
    try:
        return strings(values, {str})
    except Unstorable:
        raise JsonError(f"the text at {column_name(path)} {NOT_UNICODE}") from None


def _check_fit_floats(values: list[Any], path: Path) -> None:
    if (value := rounded_integer(values)) is not None:
        raise JsonError(
            f"the integer {value} at {column_name(path)} would be rounded: the numbers there "
            "do not all fit a 64-bit integer, and this one does not fit float64. "
            "Put them in quotes, or leave the column out"
        )
