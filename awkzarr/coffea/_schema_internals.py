"""Runs a schema of coffea on columns that are not read yet.

A schema turns a form of flat branches into a form of collections. Each form key in the result is a
program for a stack, such as "nJet,!load,!counts2offsets", whose words with "!" are functions in
`coffea.nanoevents.transforms`. coffea's public readers take such branches only from files, or load
all of them at once.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

import awkward as ak
import numpy as np
from coffea.nanoevents import transforms

from awkzarr._core.awkward_internals import virtual_buffer
from awkzarr._core.layout.node import Layout, Length, length_arguments
from awkzarr._core.ranges import Array

#: A form as JSON data.
Form = dict[str, Any]

#: The tables of a schema that add indexes, and those that add or rename other fields.
INDEX_TABLES = ("all_cross_references", "nested_items", "nested_index_items", "special_items")
FIELD_TABLES = ("full_like_items", "rename_items", "alias_items")
# These words compute an item's index from that item alone, and from the lengths of the target.
_ITEM_BY_ITEM = {"!load", "!content", "!counts2offsets", "!local2global", "!nestedindex"}


def can_be_branch(name: str) -> bool:
    return "," not in name and "!" not in name


def branch_form(name: str, parameters: Mapping[str, Any], *, is_list: bool) -> Form:
    """Return the form that stands for a branch. The schema needs no true type of the values."""
    key = f"{name},!load"
    values = {"class": "NumpyArray", "primitive": "int64", "parameters": dict(parameters)}
    if not is_list:
        return values | {"form_key": quote(key)}
    items = values | {"form_key": quote(f"{key},!content")}
    return {"class": "ListOffsetArray", "offsets": "i64", "content": items, "form_key": quote(key)}


def applied(schema: type, branches: Mapping[str, Form], without: tuple[str, ...]) -> Form:
    """Return the form that a schema makes of some branches, if some of its tables are empty."""
    # A selection may lack any branch, and that is an error only once the branch is needed.
    settings = {"warn_missing_crossrefs": False, "event_ids": []} | {name: {} for name in without}
    base = {"fields": list(branches), "contents": list(branches.values())}
    form: Form = type(schema.__name__, (schema,), settings)(base).form
    return form


def fields_of(form: Form) -> dict[str, Form]:
    """Return the fields of records, or of lists of records."""
    records = form.get("content", form)
    return dict(zip(records.get("fields", ()), records.get("contents", ()), strict=True))


def _words(form: Form) -> list[str]:
    """Return the program that makes the innermost values of a field."""
    return _words(form["content"]) if "content" in form else unquote(form["form_key"]).split(",")


def branches_in(form: Form) -> Iterator[str]:
    """Yield the branches that the values of a field are made from."""
    return (name for name, word in pairwise(_words(form)) if word == "!load")


def is_item_by_item(form: Form) -> bool:
    """Whether an index stays right if its own collection is cut, as `children` would not."""
    return all(word in _ITEM_BY_ITEM for word in _words(form) if word.startswith("!"))


class Builder:
    """Makes virtual layouts for the forms of a schema."""

    def __init__(self, load: Callable[[str], ak.Array], values: Mapping[str, Layout]) -> None:
        """`load` reads a branch. `values` has the branches' unread values, outside any list."""
        self._load, self._values = load, values
        self._results: dict[str, Any] = {}
        #: The branches whose values have become part of a layout.
        self.used: set[str] = set()

    def layout(self, form: Form, length: Length) -> Layout:
        key, parameters = unquote(form["form_key"] or ""), form.get("parameters")
        if form["class"] == "RecordArray":
            contents = [self.layout(one, length) for one in form["contents"]]
            known = length_arguments(length, "length")
            return ak.contents.RecordArray(contents, form["fields"], **known, parameters=parameters)
        if form["class"] == "ListOffsetArray":
            offsets = ak.index.Index(self._buffer(f"{key},!offsets", "int64", length, 1))
            items = self.layout(form["content"], lambda: int(offsets[-1]))
            return ak.contents.ListOffsetArray(offsets, items, parameters=parameters)
        if (name := key.removesuffix(",!content").removesuffix(",!load")) in self._values:
            self.used.add(name)
            return self._values[name]
        data = self._buffer(key, form["primitive"], length, 0)
        return ak.contents.NumpyArray(data, parameters=parameters)

    def _buffer(self, key: str, dtype: str, length: Length, more: int) -> object:
        def shape() -> tuple[int]:
            return ((length if isinstance(length, int) else length()) + more,)

        def data() -> Array:
            return np.asarray(transforms.ensure_array(self._result(key)), dtype)

        known = shape() if isinstance(length, int) else (ak.typetracer.unknown_length,)
        return virtual_buffer(known, np.dtype(dtype), data, shape)

    def _result(self, key: str) -> Any:
        """Run a program. Lists are computed once, for both their offsets and their items."""
        start, _, last = key.replace(",!skip,!offsets", "").rpartition(",")
        if last not in ("!offsets", "!content"):
            return self._run([], [*start.split(","), last])
        if start not in self._results:
            self._results[start] = self._run([], start.split(","))
        return self._run([self._results[start]], [last])

    def _run(self, stack: list[Any], words: list[str]) -> Any:
        for word in words:
            if word == "!load":
                stack.append(self._load(stack.pop()))
            elif word == "!local2global":
                stack[-2:] = [_global_index(*stack[-2:])]
            elif word.startswith("!"):
                getattr(transforms, word[1:])(stack)
            else:
                stack.append(word)
        [result] = stack
        return result


def _global_index(index: ak.Array, target_offsets: Array) -> Array:
    """Do what `transforms.local2global` does, which would take most of an analysis' time.

    An index that is negative, or past the end of its event's list in the target, gives -1.
    """
    local, counts = index.layout.content.data, np.diff(index.layout.offsets.data)
    found: Array = np.repeat(target_offsets[:-1], counts)
    np.add(found, local, out=found, casting="unsafe")
    np.putmask(found, (local < 0) | (found >= np.repeat(target_offsets[1:], counts)), -1)
    return found
