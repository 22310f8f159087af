"""The rows of a view as coffea's collections, still unread and without global indexes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.errors import AwkzarrError, quoted
from awkzarr._core.layout.indexed import unindexed
from awkzarr._core.layout.lists import OffsetList, StartStopList
from awkzarr._core.layout.node import Kind, Layout, Node
from awkzarr._core.layout.parameters import COLLECTION, DOC
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import rebuilt, walk
from awkzarr._core.layout.virtual import PendingTree, build_virtual
from awkzarr._core.ranges import Array
from awkzarr._core.read.view import View
from awkzarr.coffea import _schema_internals as schemas

# The names of global indexes, such as "jetIdxG" and "genPartIdxMotherG". They count the items of
# all events that coffea read together, so stored ones are of no use.
GLOBAL_INDEX = re.compile(r"\w+Idx\w*G")


class Collections(NamedTuple):
    #: One record for each event.
    events: Layout
    #: The branches such as "nJet", by collection. Saved events have none, and this is None.
    counters: dict[str, Layout] | None


class _Branch(NamedTuple):
    """A column as a NanoAOD has it: a value or a list for each event."""

    #: The dataset's top-level field that holds the values.
    field: str
    values: PendingTree
    #: The lists around the values, if there are any.
    lists: PendingTree | None
    doc: object


def collections_of(view: View, schema: type) -> Collections:
    """Group a converted NanoAOD's columns as `schema` does. Saved events stay as they are."""
    pieces, fetch = view.unread(view.all)
    # The particles inside an option must lie in the order of their events, and none be shared.
    pieces = [piece._replace(spread=True) for piece in pieces]
    tree = PendingTree(rebuilt(view.node, _plain), lambda: pieces, fetch, view.drops_categories)
    for name in view.prefix:
        tree = _fields(tree).get(name, tree)
    if not _fields(tree):
        raise TypeError(
            f"{view.name}: coffea needs a record for each event, and these rows are "
            f"{view.form.type!s:.80}"
        )
    if any(COLLECTION in node.parameters for node in walk(tree.node)):
        events = build_virtual(tree, view.length)
        return Collections(events.with_parameter("__record__", "NanoEvents"), None)
    return _Nesting(view, _fields(tree), schema).collections()


def _plain(node: Node) -> Node:
    """Return a node as coffea needs it: lists with offsets, and no index or global index."""
    if isinstance(node, OffsetList | StartStopList):
        return OffsetList(children=node.children, parameters=node.parameters)
    if isinstance(node, Record) and any(map(GLOBAL_INDEX.fullmatch, node.names)):
        return node.pruned({name: None for name in node.names if not GLOBAL_INDEX.fullmatch(name)})
    return unindexed(node)


def _fields(tree: PendingTree) -> dict[str, PendingTree]:
    names = tree.node.names if isinstance(tree.node, Record) and not tree.node.is_tuple else ()
    return {name: tree.child(i) for i, name in enumerate(names)}


def _branches(field: str, column: PendingTree) -> Iterator[tuple[str, _Branch]]:
    """Yield the branches in a top-level field. Those that `convert --nest` grouped are several."""
    lists = (
        column if isinstance(column.node, OffsetList) and column.node.kind is Kind.LIST else None
    )
    values = column if lists is None else lists.child(0)
    if "_" not in field and (inner := _fields(values)):
        for name, one in inner.items():
            yield f"{field}_{name}", _Branch(field, one, lists, None)
    else:
        yield field, _Branch(field, values, lists, column.node.parameters.get(DOC))


class _Nesting:
    """Applies a schema to the columns of a converted NanoAOD."""

    def __init__(self, view: View, columns: dict[str, PendingTree], schema: Any) -> None:
        self._name, self._length = view.name, view.length
        self._columns, self._schema = columns, schema
        groups: defaultdict[str, dict[str, _Branch]] = defaultdict(dict)
        for field, column in columns.items():
            for name, branch in _branches(field, column):
                groups[name.partition("_")[0]].setdefault(name, branch)
        self._branches: dict[str, _Branch] = {}
        #: For each counter, the branch that gives the lengths of its collection's lists.
        self._first: dict[str, str] = {}
        for prefix, group in groups.items():
            self._add(prefix, {k: v for k, v in group.items() if schemas.can_be_branch(k)})
        self._values = {name: self._values_of(name) for name in self._branches}

    def _add(self, prefix: str, group: dict[str, _Branch]) -> None:
        """Note the branches with one prefix that can form a collection."""
        lists = {name: one for name, one in group.items() if one.lists is not None}
        has_counter = f"n{prefix}" in self._columns
        # Other lists, whose names merely start alike, need not have the same lengths.
        if lists and (has_counter or prefix in self._schema.mixins or prefix in self._columns):
            self._first[f"n{prefix}"] = next(iter(lists))
            self._branches |= lists
        elif not has_counter:
            self._branches |= {name: one for name, one in group.items() if name not in lists}

    def _offsets(self, name: str) -> Array:
        lists = self._branches[name].lists
        assert lists is not None
        return lists.buffers[0]

    def _values_of(self, name: str) -> Layout:
        _, values, lists, doc = self._branches[name]
        if lists is not None:
            first = self._first[f"n{name.partition('_')[0]}"]
            if (others := self._branches[first].lists) is not None and others is not lists:
                values = values.after(
                    partial(_same_lengths, self._name, name, lists, first, others)
                )
        layout = build_virtual(values, self._length if lists is None else None)
        return layout if doc is None else layout.with_parameter(DOC, doc)

    def _load(self, name: str) -> ak.Array:
        if name in self._first:
            return ak.Array(np.diff(self._offsets(self._first[name])))
        values = ak.materialize(self._values[name], highlevel=False)
        if self._branches[name].lists is None:
            return ak.Array(values)
        return ak.Array(ak.contents.ListOffsetArray(ak.index.Index(self._offsets(name)), values))

    def collections(self) -> Collections:
        forms = {
            name: schemas.branch_form(name, {}, is_list=one.lists is not None)
            for name, one in self._branches.items()
        }
        counters = {name: self._values[name] for name in self._first if name in self._values}
        for name in self._first:
            parameters = counters[name].parameters if name in counters else {}
            forms[name] = schemas.branch_form(name, parameters, is_list=False)
        builder = schemas.Builder(self._load, self._values)
        nested = builder.layout(
            schemas.applied(self._schema, forms, schemas.INDEX_TABLES), self._length
        )
        fields = dict(zip(nested.fields, nested.contents, strict=True))
        # A column that the schema has no place for keeps its own name.
        known = builder.used | (self._branches.keys() & self._schema.full_like_items.keys())
        placed = {self._branches[name].field for name in known} | counters.keys()
        for name, column in self._columns.items():
            if name not in placed and name not in fields:
                fields[name] = build_virtual(column, self._length)
        # coffea's own order of the collections differs from process to process.
        names = sorted(fields)
        events = nested.copy(contents=[fields[name] for name in names], fields=names)
        return Collections(events, {name[1:]: one for name, one in counters.items()})


def _same_lengths(
    where: str, name: str, lists: PendingTree, first: str, others: PendingTree
) -> None:
    if not np.array_equal(lists.buffers[0], others.buffers[0]):
        raise AwkzarrError(
            f"{where}: the lists of {quoted(name)} and {quoted(first)} differ in length, so they "
            "are no collection. To cut all the fields of a collection, convert with --nest."
        )
