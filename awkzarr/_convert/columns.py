"""The columns that `--columns` chooses, in a form or in a batch of rows."""

import hashlib
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._core.errors import listed
from awkzarr._core.layout import assembly, builders, columns, forms
from awkzarr._core.layout.flat_column import SelectedLists, Selection, select_lists
from awkzarr._core.layout.join import optional
from awkzarr._core.layout.lists import OffsetList, StartStopList
from awkzarr._core.layout.node import Kind, Node, Path
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.row_source import Sequential
from awkzarr._core.ranges import Ranges

_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")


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


def narrowed(batch: ak.Array, paths: Sequence[Path]) -> ak.Array:
    """A batch with only the given columns, just as reading them from a dataset would give it."""
    tree = forms.split(batch.layout)
    return ak.Array(
        assembly.build(assembly.run(assembly.load(columns.keep(tree.node, paths), tree)))
    )


# JOINED: `--nest`: columns such as `Muon_pt` and `Muon_eta` become the fields of `Muon`.


_PREFIXED = re.compile(r"([^_.]+)[_.](.+)", re.DOTALL)


class Group(NamedTuple):
    members: set[str]
    #: The members are lists of equal lengths, and become one list of records.
    zipped: bool


def prefix_of(name: str) -> str | None:
    return found[1] if (found := _PREFIXED.fullmatch(name)) else None


def is_ragged(node: Node) -> bool:
    return node.kind is Kind.LIST and isinstance(node.unwrapped, OffsetList | StartStopList)


def _members(node: Node) -> dict[str, Node]:
    """The columns that a group would have been made of, without their prefix."""
    if node.kind is Kind.RECORD and not node.is_wrapper:
        return dict(node.fields())
    if not (is_ragged(node) and node.unwrapped.content.kind is Kind.RECORD):
        return {}
    items = node.unwrapped.content.unwrapped.fields()
    lists = {name: OffsetList(children=(item,)) for name, item in items}
    return {name: optional(one) if node.is_option else one for name, one in lists.items()}


def unnested(output: Node, names: Collection[str]) -> Node:
    """The form of a dataset as it was before `--nest`, for inputs whose columns have `names`."""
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


def choose_groups(
    inputs: Sequence[Sequential], counters: Sequence[Mapping[str, str]], output: Node | None
) -> dict[str, Group]:
    """Return the columns to put under each prefix. Lists may be read, to compare their lengths.

    `counters` has `InputFile.counters` of each input.

    The groups of an `output` that is appended to take even a lone column, and none that it has
    beside them.
    """
    stored = dict(output.fields()) if isinstance(output, Record) else {}
    made = {name for name, node in stored.items() if _members(node)}
    fields = {name: node for one in inputs for name, node in one.node.fields()}
    prefixed = defaultdict(list)
    for name in fields:
        if (prefix := prefix_of(name)) and not (prefix in made and name in stored):
            prefixed[prefix].append(name)
    candidates = {
        prefix: names
        for prefix, names in prefixed.items()
        # "a_b" and "a.b" would be one field.
        if prefix not in fields
        and (len(names) > 1 or prefix in made)
        and len(names) == len({name[len(prefix) + 1 :] for name in names})
    }
    lists = {p: [n for n in names if is_ragged(fields[n])] for p, names in candidates.items()}
    prints = [_fingerprints(*one, lists.values()) for one in zip(inputs, counters, strict=True)]
    groups, apart = {}, []
    for prefix, names in candidates.items():
        agreeing, least = _agreeing(lists[prefix], prints), 1 if prefix in made else 2
        if prefix in made and not is_ragged(stored[prefix]):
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
            f"--nest leaves {listed(apart, 8)} as they are, since their lists differ in length "
            "from others with their prefix",
            stacklevel=2,
        )
    return groups


def _fingerprints(
    source: Sequential, counters: Mapping[str, str], groups: Iterable[list[str]]
) -> dict[str, Hashable]:
    """For columns of lists, values that are equal if their lengths are."""
    found: dict[str, Hashable] = {}
    unknown: list[str] = []
    fields = dict(source.node.fields())
    for group in groups:
        names = [name for name in group if name in fields and is_ragged(fields[name])]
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


def _agreeing(names: list[str], prints: list[dict[str, Hashable]]) -> set[str]:
    """The columns that in every input have the lengths which most of them have there."""
    kept = set(names)
    for one in prints:
        if present := [name for name in names if name in kept and name in one]:
            [(commonest, _)] = Counter(one[name] for name in present).most_common(1)
            kept -= {name for name in present if one[name] != commonest}
    return kept


def _lists(record: Content, name: str) -> SelectedLists:
    return select_lists(record.content(name), Selection(Ranges.between(0, record.length)))


def nested_path(path: Path, groups: Mapping[str, Group]) -> Path:
    """Where a column is once the groups are made."""
    prefix = prefix_of(path[0]) if path else None
    if prefix is not None and prefix in groups and path[0] in groups[prefix].members:
        return prefix, path[0][len(prefix) + 1 :], *path[1:]
    return path


def nested(record: Content, groups: Mapping[str, Group]) -> Content:
    """A batch with each group in the place of its first member."""
    places: dict[str, list[str]] = {}
    for name in record.fields:
        places.setdefault(nested_path((name,), groups)[0], []).append(name)
    contents = [
        _group(record, place, names, groups[place]) if place in groups else record.content(place)
        for place, names in places.items()
    ]
    return record.copy(fields=list(places), contents=contents, length=record.length)


def _group(record: Content, prefix: str, names: list[str], group: Group) -> Content:
    fields = [name[len(prefix) + 1 :] for name in names]
    if not group.zipped:
        return ak.contents.RecordArray(list(map(record.content, names)), fields, record.length)
    contents = []
    for name in names:
        lists = _lists(record, name)
        items = lists.items()
        content = lists.content[slice(*items.span) if items.span else items.indices]
        if (title := record.content(name).parameter(forms.DOC)) is not None:
            content = content.with_parameter(forms.DOC, title)
        contents.append(content)
    zipped = builders.lists(lists.counts[~lists.missing], ak.contents.RecordArray(contents, fields))
    is_optional = any(record.content(name).is_option for name in names)
    return builders.optional(~lists.missing, zipped) if is_optional else zipped
