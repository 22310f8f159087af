"""The flags that choose and rearrange columns.

- `--columns` takes patterns, with commas between them.
- `--missing PATTERN=VALUE` gives a constant to the columns that one input lacks and another has.
- `--nest` makes columns such as `Muon_pt` and `Muon_eta` the fields of `Muon`.
"""

import hashlib
import json
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content
from awkward.forms import Form

from awkzarr._adapters.inputs import from_rows
from awkzarr._convert import UsageError
from awkzarr._convert.flags import flag
from awkzarr._core.errors import column_name, listed, printable
from awkzarr._core.layout import builders, columns, forms, logical
from awkzarr._core.layout.columns import Fields, fields_of
from awkzarr._core.layout.fill_values import fit
from awkzarr._core.layout.flat_column import SelectedLists, Selection, select_lists
from awkzarr._core.layout.indexed import optional
from awkzarr._core.layout.lists import OffsetList, StartStopList
from awkzarr._core.layout.node import Kind, Node, Path
from awkzarr._core.layout.parameters import DOC
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.row_source import Sequential
from awkzarr._core.layout.traversal import map_children
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.by_key import paths_of
from awkzarr._core.read.view import View

_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")
_PREFIXED = re.compile(r"([^_.]+)[_.](.+)", re.DOTALL)
# Values of `--missing` in Python's spelling, which JSON lacks.
_WORDS = {"True": True, "False": False, "None": None, "nan": np.nan, "inf": np.inf, "-inf": -np.inf}


def chosen_paths(nodes: Sequence[Node], patterns: Sequence[str], where: str) -> list[Path]:
    """Return the columns that patterns name in any of some forms. Errors call the data `where`.

    "run,met" means the columns "run" and "met", unless one column has that whole name.
    """
    single: list[str] = []
    for pattern in patterns:
        try:
            columns.resolve(nodes, pattern, where)
            single.append(pattern)
        except KeyError:
            if "," not in pattern:
                raise
            single += map(str.strip, _COMMA_OUTSIDE_BRACES.split(pattern))
    return columns.resolve(nodes, single, where)


def flat_form(names: Sequence[str]) -> Node:
    """Return a form that has only the names of some columns, to match patterns against."""
    return forms.from_form(ak.forms.RecordForm([ak.forms.EmptyForm()] * len(names), names))


def key_names(nodes: Sequence[Node], names: Sequence[str]) -> list[str]:
    """Return the columns of a key in their order, from arguments such as "id" or "run,event"."""
    fields = columns.fields_of(nodes)
    split = ([name] if name in fields else name.split(",") for name in names)
    return [one.strip() if some[1:] else one for some in split for one in some]


def key_paths(view: View, names: Sequence[str]) -> list[Path]:
    return paths_of(view, key_names(view.top, names))


def _prefix_of(name: str) -> str | None:
    """Return what comes before the first "_" or "." of a name; None if the name has no prefix."""
    return found[1] if (found := _PREFIXED.fullmatch(name)) else None


def _is_ragged(node: Node) -> bool:
    """Whether a column holds lists of varying length."""
    return node.kind is Kind.LIST and isinstance(node.unwrapped, OffsetList | StartStopList)


def _lists(record: Content, name: str) -> SelectedLists:
    return select_lists(record.content(name), Selection(Ranges.between(0, record.length)))


class Addition(NamedTuple):
    """A column that `--missing` adds to one input."""

    path: Path
    #: The value, as a layout of one item.
    value: Content
    #: The names of the column and its siblings in all inputs, in the order of the output.
    order: Sequence[str]
    #: If the column has lists, with `value` in each item: the sibling whose list lengths it copies.
    like: str | None = None


class _Constant(NamedTuple):
    """The VALUE of a `--missing` rule."""

    #: The value as it was typed. The column decides whether "1.10" is a decimal or a text.
    text: str
    #: The text parsed as JSON or as one of `_WORDS`, or else the text itself.
    value: Any


def _parse_rule(rule: str) -> tuple[str, _Constant]:
    pattern, equals, text = rule.partition("=")
    if not (pattern and equals):
        raise UsageError(
            f"{flag('--missing')} takes PATTERN=VALUE, such as 'HLT_*=false', not {rule!r}."
        )
    with suppress(ValueError):
        value = json.loads(text)
        return pattern, _Constant(value if isinstance(value, str) else text, value)
    return pattern, _Constant(text, _WORDS.get(text, text))


class MissingColumns:
    """The `--missing` rules, matched to all inputs' columns. The last rule for a column wins."""

    def __init__(self, rules: Sequence[str], among: Sequence[Node]) -> None:
        self._values: dict[Path, _Constant] = {}
        self._all = Fields(among)
        for pattern, value in map(_parse_rule, rules):
            self._values |= dict.fromkeys(chosen_paths(among, [pattern], flag("--missing")), value)
        self._orders = {one: self._field_order(one) for one in {path[:-1] for path in self._values}}

    def _field_order(self, parent: Path) -> list[str]:
        """Return the fields at a path, in the order of the input that has the most fields there."""
        each = (fields_of([node]) for node in self._all.at(parent))
        return [name for fields in sorted(each, key=len, reverse=True) for name in fields]

    def additions(self, node: Node, name: str) -> list[Addition]:
        """Return the columns to add to the input called `name`, whose form is `node`.

        Only records that the input has get fields. No new records are made.
        """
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
            if _is_ragged(template) and value not in ([], None):
                like = _sibling(path[-1], beside)
            try:
                item = template.unwrapped.content if like else template
                found.append(
                    Addition(
                        path, _constant_layout(forms.to_form(item), constant, path), order, like
                    )
                )
            except ValueError:
                raise UsageError(
                    f"{flag('--missing')}: {printable(json.dumps(value))} does not fit "
                    f"{column_name(path)}, of type {forms.type_text(template)}, which {name} lacks."
                ) from None
        return found


def _sibling(name: str, beside: dict[str, list[Node]]) -> str | None:
    """Return a column of lists with the same prefix as `name`, as `Muon_pt` for `Muon_isGood`."""
    prefix = _prefix_of(name)
    found = (
        other
        for other, nodes in beside.items()
        if _prefix_of(other) == prefix and _is_ragged(nodes[0])
    )
    return next(found, None) if prefix else None


def _constant_layout(form: Form, constant: _Constant, path: Path) -> Content:
    """Return a constant as one item in a form's type. Raises `ValueError` if it does not fit."""
    if constant.value is None:
        return builders.optional(np.zeros(1, bool), form.length_zero_array())
    if form.is_option or form.is_indexed:
        kind = ak.contents.IndexedOptionArray if form.is_option else ak.contents.IndexedArray
        index = ak.index.Index64(np.zeros(1, np.int64))
        return kind(
            index, _constant_layout(form.content, constant, path), parameters=form.parameters
        )
    is_string = form.parameter("__array__") in ("string", "bytestring")
    if form.is_list and not (form.is_regular or is_string) and constant.value == []:
        return builders.lists(
            np.zeros(1, np.int64), form.content.length_zero_array(), form.parameters
        )
    if not (is_string or (form.is_numpy and not form.inner_shape)):
        raise ValueError
    layout = from_rows([_python_value(constant, form)], path)
    try:
        logical.joined(form.parameters, layout.parameters)
    except logical.Incompatible:
        raise ValueError from None
    if not is_string:
        layout = ak.contents.NumpyArray(np.array([fit(layout.data[0], form, path)]))
    return layout.copy(parameters=form.parameters)


def _python_value(constant: _Constant, form: Form) -> Any:
    """Return the value that a constant spells in a column of some form, or raise `ValueError`."""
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


def with_additions(layout: Content, additions: Sequence[Addition], depth: int = 0) -> Content:
    """Return a layout with more fields. The first `depth` names of each path lead to `layout`."""
    if not additions or layout.is_numpy or layout.is_unknown:
        return layout
    if not layout.is_record:
        return map_children(layout, lambda child: with_additions(child, additions, depth))
    fields = dict(zip(layout.fields, layout.contents, strict=True))
    for name in fields.keys() & {one.path[depth] for one in additions}:
        inside = [one for one in additions if one.path[depth] == name and one.path[depth + 1 :]]
        fields[name] = with_additions(fields[name], inside, depth + 1)
    own = [one for one in additions if len(one.path) == depth + 1]
    for one in own:
        fields[one.path[-1]] = _added_column(one, layout)
    # Keep the other inputs' order of fields, since a Parquet or ROOT file has only one order.
    names = [
        name for name in dict.fromkeys([*(own[0].order if own else ()), *fields]) if name in fields
    ]
    contents = [fields[name] for name in names]
    return layout.copy(
        fields=None if layout.is_tuple and not own else names,
        contents=contents,
        length=layout.length,
    )


def _added_column(addition: Addition, record: Content) -> Content:
    """Return an addition's column for the rows of a record."""
    if addition.like is None:
        return addition.value[np.zeros(record.length, np.int64)]
    sibling = record.content(addition.like)
    lists = select_lists(sibling, Selection(Ranges.between(0, record.length)))
    items = addition.value[np.zeros(lists.counts.sum(), np.int64)]
    column = builders.lists(lists.counts[~lists.missing], items)
    return builders.optional(~lists.missing, column) if sibling.is_option else column


class Group(NamedTuple):
    """The top-level columns that `--nest` puts under one prefix."""

    members: set[str]
    #: Whether the members are lists of equal lengths, and become one list of records.
    zipped: bool


def choose_groups(
    inputs: Sequence[Sequential], counters: Sequence[Mapping[str, str]], output: Node | None
) -> dict[str, Group]:
    """Return the columns to put under each prefix. Lists may be read, to compare their lengths.

    `counters` has `InputFile.counters` of each input. `output` is the form of a dataset that is
    appended to, whose nesting is kept: if it has the group `Muon`, even a lone `Muon_pt` goes
    there, and a column at its top level stays at the top level.
    """
    stored = dict(output.fields()) if isinstance(output, Record) else {}
    made = {name for name, node in stored.items() if _members(node)}
    fields = {name: node for one in inputs for name, node in one.node.fields()}
    prefixed = defaultdict(list)
    for name in fields:
        if (prefix := _prefix_of(name)) and not (prefix in made and name in stored):
            prefixed[prefix].append(name)
    candidates = {
        prefix: names
        for prefix, names in prefixed.items()
        # No group is made if "a_b" and "a.b" would both become the field "b".
        if prefix not in fields
        and (len(names) > 1 or prefix in made)
        and len(names) == len({name[len(prefix) + 1 :] for name in names})
    }
    lists = {p: [n for n in names if _is_ragged(fields[n])] for p, names in candidates.items()}
    prints = [_fingerprints(*one, lists.values()) for one in zip(inputs, counters, strict=True)]
    groups, apart = {}, []
    for prefix, names in candidates.items():
        agreeing, least = _with_equal_lengths(lists[prefix], prints), 1 if prefix in made else 2
        if prefix in made and not _is_ragged(stored[prefix]):
            agreeing = set()
        if len(agreeing) >= least:
            groups[prefix] = Group(agreeing, zipped=True)
        elif len(others := {*names} - {*lists[prefix]}) >= least:
            groups[prefix] = Group(others, zipped=False)
        if len(lists[prefix]) > 1:
            apart += [
                name for name in lists[prefix] if name not in agreeing or len(agreeing) < least
            ]
    if apart:
        warnings.warn(
            f"{flag('--nest')} leaves {listed(apart, 8)} as they are, since their lists differ in "
            "length from others with their prefix",
            stacklevel=2,
        )
    return groups


def _fingerprints(
    source: Sequential, counters: Mapping[str, str], groups: Iterable[list[str]]
) -> dict[str, Hashable]:
    """Return a key for each column of lists in `groups`. Equal lengths give equal keys."""
    found: dict[str, Hashable] = {}
    unknown: list[str] = []
    fields = dict(source.node.fields())
    for group in groups:
        names = [name for name in group if name in fields and _is_ragged(fields[name])]
        keys = {counters.get(name) for name in names}
        if len(names) < 2 or (len(keys) == 1 and None not in keys):
            found |= dict.fromkeys(names)
        else:
            unknown += names
    digests = {name: hashlib.sha256() for name in unknown}
    for batch in source.batches([(name,) for name in unknown]) if unknown else ():
        for name, digest in digests.items():
            lists = _lists(batch.layout, name)
            digest.update(np.where(lists.missing, -1, lists.counts).data)
    return found | {name: digest.digest() for name, digest in digests.items()}


def _with_equal_lengths(names: list[str], prints: list[dict[str, Hashable]]) -> set[str]:
    """Return the columns whose lists, in every input, have the commonest lengths among `names`."""
    kept = set(names)
    for one in prints:
        if present := [name for name in names if name in kept and name in one]:
            [(commonest, _)] = Counter(one[name] for name in present).most_common(1)
            kept -= {name for name in present if one[name] != commonest}
    return kept


def _members(node: Node) -> dict[str, Node]:
    """Return the flat columns that `--nest` would have grouped into `node`, less their prefix."""
    if node.kind is Kind.RECORD and not node.is_wrapper:
        return dict(node.fields())
    if not (_is_ragged(node) and node.unwrapped.content.kind is Kind.RECORD):
        return {}
    items = node.unwrapped.content.unwrapped.fields()
    lists = {name: OffsetList(children=(item,)) for name, item in items}
    return {name: optional(one) if node.is_option else one for name, one in lists.items()}


def unnested(output: Node, names: Collection[str]) -> Node:
    """Return a dataset's form as it was before `--nest`, spelled as the inputs' `names` are."""
    if not isinstance(output, Record):
        return output
    dotted = {name.partition(".")[0] for name in names}
    fields = {}
    for prefix, node in output.fields():
        if prefix in names or not (members := _members(node)):
            fields[prefix] = node
            continue
        for name, member in members.items():
            spellings = [f"{prefix}{mark}{name}" for mark in ("._" if prefix in dotted else "_.")]
            fields[next((one for one in spellings if one in names), spellings[0])] = member
    return output.replace(names=tuple(fields), children=tuple(fields.values()))


def nested_path(path: Path, groups: Mapping[str, Group]) -> Path:
    """Return a column's path after `--nest`: ("Muon", "pt") for ("Muon_pt",)."""
    prefix = _prefix_of(path[0]) if path else None
    if prefix is not None and prefix in groups and path[0] in groups[prefix].members:
        return prefix, path[0][len(prefix) + 1 :], *path[1:]
    return path


def nested(record: Content, groups: Mapping[str, Group]) -> Content:
    """Return a batch with its columns grouped. Each group takes the place of its first member."""
    places: dict[str, list[str]] = {}
    for name in record.fields:
        places.setdefault(nested_path((name,), groups)[0], []).append(name)
    contents = [
        _group_layout(record, place, names, groups[place])
        if place in groups
        else record.content(place)
        for place, names in places.items()
    ]
    return record.copy(fields=list(places), contents=contents, length=record.length)


def _group_layout(record: Content, prefix: str, names: list[str], group: Group) -> Content:
    fields = [name[len(prefix) + 1 :] for name in names]
    if not group.zipped:
        return ak.contents.RecordArray(list(map(record.content, names)), fields, record.length)
    contents = []
    for name in names:
        lists = _lists(record, name)
        items = lists.items()
        content = lists.content[slice(*items.span) if items.span else items.indices]
        if (title := record.content(name).parameter(DOC)) is not None:
            content = content.with_parameter(DOC, title)
        contents.append(content)
    zipped = builders.lists(lists.counts[~lists.missing], ak.contents.RecordArray(contents, fields))
    is_optional = any(record.content(name).is_option for name in names)
    return builders.optional(~lists.missing, zipped) if is_optional else zipped
