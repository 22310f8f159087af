"""`--missing PATTERN=VALUE`: a constant for the columns that an input lacks and another has."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content
from awkward.forms import Form

from awkzarr._adapters.fills import fit
from awkzarr._adapters.inputs import from_rows
from awkzarr._convert.columns import chosen_paths, is_ragged, prefix_of
from awkzarr._convert.formats import UsageError
from awkzarr._core.errors import column_name, printable
from awkzarr._core.layout import builders, forms, logical
from awkzarr._core.layout.columns import Fields, fields_of
from awkzarr._core.layout.flat_column import Selection, select_lists
from awkzarr._core.layout.node import Node, Path
from awkzarr._core.layout.traversal import map_children
from awkzarr._core.ranges import Ranges

_WORDS = {"True": True, "False": False, "None": None, "nan": np.nan, "inf": np.inf, "-inf": -np.inf}


class Addition(NamedTuple):
    """A column that one input gets."""

    path: Path
    #: The value, as a layout of one item.
    value: Content
    #: The fields beside it in all inputs, in the order that they are to have.
    order: Sequence[str]
    #: If the value is for each item of lists, the column beside it whose lengths they have.
    like: str | None = None


class _Constant(NamedTuple):
    #: As typed. Which value it spells depends on the column: "1.10" may be a decimal or a text.
    text: str
    value: Any


def _parsed(rule: str) -> tuple[str, _Constant]:
    pattern, equals, text = rule.partition("=")
    if not (pattern and equals):
        raise UsageError(f"--missing takes PATTERN=VALUE, such as 'HLT_*=false', not {rule!r}.")
    with suppress(ValueError):
        value = json.loads(text)
        return pattern, _Constant(value if isinstance(value, str) else text, value)
    return pattern, _Constant(text, _WORDS.get(text, text))


class MissingColumns:
    """The rules of the command line, for the columns of some forms. The last that matches holds."""

    def __init__(self, rules: Sequence[str], among: Sequence[Node]) -> None:
        self._values: dict[Path, _Constant] = {}
        self._all = Fields(among)
        for pattern, value in map(_parsed, rules):
            self._values |= dict.fromkeys(chosen_paths(among, [pattern], "--missing"), value)
        self._orders = {one: self._field_order(one) for one in {path[:-1] for path in self._values}}

    def _field_order(self, parent: Path) -> list[str]:
        """The fields at a path, in the order of the input that has the most."""
        each = (fields_of([node]) for node in self._all.at(parent))
        return [name for fields in sorted(each, key=len, reverse=True) for name in fields]

    def additions(self, node: Node, name: str) -> list[Addition]:
        """What an input of some form gets. Its records get fields, and no new records are made."""
        if not self._values:
            return []
        own, found = Fields([node]), []
        present = {parent: fields_of(own.at(parent)) for parent in self._orders}
        for path, constant in self._values.items():
            value = constant.value
            beside = present[path[:-1]]
            if not beside or path[-1] in beside:
                continue
            template, like = self._all.at(path)[0], None
            order = self._orders[path[:-1]]
            if is_ragged(template) and value not in ([], None):
                like = _sibling(path[-1], beside)
            try:
                item = template.unwrapped.content if like else template
                found.append(Addition(path, _one(forms.to_form(item), constant, path), order, like))
            except ValueError:
                raise UsageError(
                    f"--missing: {printable(json.dumps(value))} does not fit {column_name(path)}, "
                    f"of type {forms.type_text(template)}, which {name} lacks."
                ) from None
        return found


def _sibling(name: str, beside: dict[str, list[Node]]) -> str | None:
    """A column of lists with the same prefix, as `Muon_pt` is for `Muon_isGood`."""
    prefix = prefix_of(name)
    found = (
        other
        for other, nodes in beside.items()
        if prefix_of(other) == prefix and is_ragged(nodes[0])
    )
    return next(found, None) if prefix else None


def _one(form: Form, constant: _Constant, path: Path) -> Content:
    """A constant in the type of a form, or `ValueError`."""
    if constant.value is None:
        return builders.optional(np.zeros(1, bool), form.length_zero_array())
    if form.is_option or form.is_indexed:
        kind = ak.contents.IndexedOptionArray if form.is_option else ak.contents.IndexedArray
        index = ak.index.Index64(np.zeros(1, np.int64))
        return kind(index, _one(form.content, constant, path), parameters=form.parameters)
    is_string = form.parameter("__array__") in ("string", "bytestring")
    if form.is_list and not (form.is_regular or is_string) and constant.value == []:
        return builders.lists(
            np.zeros(1, np.int64), form.content.length_zero_array(), form.parameters
        )
    if not (is_string or (form.is_numpy and not form.inner_shape)):
        raise ValueError
    layout = from_rows([_meant(constant, form)], path)
    try:
        logical.joined(form.parameters, layout.parameters)
    except logical.Incompatible:
        raise ValueError from None
    if not is_string:
        layout = ak.contents.NumpyArray(np.array([fit(layout.data[0], form, path)]))
    return layout.copy(parameters=form.parameters)


def _meant(constant: _Constant, form: Form) -> Any:
    """The Python value that a constant spells in a column of some form, or `ValueError`."""
    text = constant.text
    match next(iter(logical.all_of(form.parameters)), None):
        case logical.Decimal() as kind:
            with suppress(ArithmeticError):
                if fitted := kind.text_of(Decimal(text)):
                    return Decimal(fitted.decode())
            raise ValueError
        case logical.ZonedTime():
            return datetime.fromisoformat(text)
        case logical.TimeOfDay():
            return time.fromisoformat(text)
    if form.is_numpy:
        return fit(constant.value, form, ())
    return text if form.parameter("__array__") == "string" else text.encode()


def added(layout: Content, additions: Sequence[Addition], depth: int = 0) -> Content:
    """A layout with more fields. `depth` field names of each path lead to it."""
    if not additions or layout.is_numpy or layout.is_unknown:
        return layout
    if not layout.is_record:
        return map_children(layout, lambda child: added(child, additions, depth))
    fields = dict(zip(layout.fields, layout.contents, strict=True))
    for name in fields.keys() & {one.path[depth] for one in additions}:
        inside = [one for one in additions if one.path[depth] == name and one.path[depth + 1 :]]
        fields[name] = added(fields[name], inside, depth + 1)
    own = [one for one in additions if len(one.path) == depth + 1]
    for one in own:
        fields[one.path[-1]] = _column(one, layout)
    # In the other inputs' order, as a file can hold only one.
    names = [
        name for name in dict.fromkeys([*(own[0].order if own else ()), *fields]) if name in fields
    ]
    contents = [fields[name] for name in names]
    return layout.copy(
        fields=None if layout.is_tuple and not own else names,
        contents=contents,
        length=layout.length,
    )


def _column(addition: Addition, record: Content) -> Content:
    if addition.like is None:
        return addition.value[np.zeros(record.length, np.int64)]
    sibling = record.content(addition.like)
    lists = select_lists(sibling, Selection(Ranges.between(0, record.length)))
    items = addition.value[np.zeros(lists.counts.sum(), np.int64)]
    column = builders.lists(lists.counts[~lists.missing], items)
    return builders.optional(~lists.missing, column) if sibling.is_option else column
