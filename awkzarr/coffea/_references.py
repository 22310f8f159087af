"""Cross-references: global indexes for the events that were opened, and where those lead.

A NanoAOD has *local* indexes, such as `Muon.jetIdx`, which count the jets of one event and survive
any choice of events. coffea follows *global* ones, such as `Muon.jetIdxG`, which count the jets of
all events. They are computed here from the local ones, when they are first used.
"""

import weakref
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters.coffea_internals import FACTORY
from awkzarr._adapters.nanoevents import StoredOriginals, fingerprints, identifying_fields
from awkzarr._core.awkward_internals import virtual_buffer
from awkzarr._core.errors import AwkzarrError, quoted
from awkzarr._core.layout.columns import at
from awkzarr._core.layout.node import Kind, Layout, Node, Route
from awkzarr._core.layout.parameters import COLLECTION, CUT
from awkzarr._core.layout.traversal import rebuilt_at, walk_paths
from awkzarr._core.ranges import Array, offsets_from
from awkzarr._core.read.view import View
from awkzarr.coffea import _schema_internals as schemas
from awkzarr.coffea._collections import Collections

_KEEP_WHOLE = (
    "Store each collection whole. Cut it on reading, with items=, or store the cut under another "
    'name, as in events["GoodJet"] = events.Jet[mask].'
)


def _lists_of_records(events: Layout) -> dict[str, Layout]:
    """Return the top-level fields that are collections with a list for each event, or copies."""
    return {
        field: one
        for field, one in zip(events.fields, events.contents, strict=True)
        if isinstance(one, ak.contents.ListOffsetArray)
        and one.content.is_record
        and isinstance(one.content.parameter(COLLECTION), str)
    }


def _particles(
    layout: Layout, route: Route, bounds: Callable[[], Array], count: int
) -> Iterator[tuple[Route, Layout]]:
    """Yield the route to all records of particles, with those records as a list for each event.

    `bounds` reads where each of `count` events begins among the layout's rows, and the last ends.
    """
    if layout.is_record and route and isinstance(layout.parameter(COLLECTION), str):
        offsets = virtual_buffer((count + 1,), np.dtype(np.int64), bounds, lambda: (count + 1,))
        yield route, ak.contents.ListOffsetArray(ak.index.Index(offsets), layout)
    elif layout.is_record:
        for i, one in enumerate(layout.contents):
            yield from _particles(one, (*route, i), bounds, count)
    elif (layout.is_list or layout.is_option) and layout.parameter("__array__") is None:
        below = partial(_content_bounds, layout, bounds)
        yield from _particles(layout.content, (*route, 0), below, count)


def _content_bounds(layout: Layout, bounds: Callable[[], Array]) -> Array:
    """Return where each event begins in the content of lists or an option, which is in order."""
    if layout.is_regular:
        return bounds() * int(layout.size)
    if layout.is_list:
        return np.asarray(layout.offsets.data, np.int64)[bounds()]
    if layout.is_indexed:
        return offsets_from(np.asarray(layout.index.data) >= 0)[bounds()]
    return bounds()


def _with_fields(fields: dict[str, Layout], length: Callable[[], int], records: Layout) -> Layout:
    if not fields:
        return records
    return ak.contents.RecordArray(
        [*records.contents, *fields.values()],
        [*records.fields, *fields],
        ak.typetracer.unknown_length,
        length_generator=length,
        parameters=records.parameters,
    )


def _integers(lists: Layout) -> dict[str, Layout]:
    """Return a collection's fields of integers, by the names of their branches."""
    records = lists.content
    return {
        name: one
        for field, one in zip(records.fields, records.contents, strict=True)
        if one.is_numpy
        and one.dtype.kind in "iu"
        and schemas.can_be_branch(name := f"{records.parameter(COLLECTION)}_{field}")
    }


class Targets:
    """The stored collections that local indexes count in, and whether each still is whole."""

    def __init__(self, view: View, stored: Collections, schema: Any) -> None:
        self._view, self._counters, self._schema = view, stored.counters, schema
        self._lists = {
            field: one
            for field, one in _lists_of_records(stored.events).items()
            if one.content.parameter(COLLECTION) == field
        }
        # Awkward leaves an index between lists and their records when it cuts or sorts the lists.
        self._marked = {
            path[0]
            for top in view.top
            for node, path, _ in walk_paths(top)
            if len(path) == 1
            and (CUT in node.parameters or (node.kind is Kind.LIST and _has_index(node)))
        }
        self._problems: dict[str, str | None] = {}

    def check(self, name: str) -> None:
        """Raise unless local indexes into a collection are right."""
        if problem := self.problem(name):
            raise AwkzarrError(
                f"{self._view.name}: cannot follow a cross-reference into {quoted(name)}: {problem}"
            )

    def problem(self, name: str) -> str | None:
        if name not in self._problems:
            self._problems[name] = self._find_problem(name)
        return self._problems[name]

    def _counts(self, name: str) -> Array:
        return np.diff(np.asarray(self._lists[name].offsets.data))

    def _find_problem(self, name: str) -> str | None:
        if name not in self._lists:
            return "the dataset has no such collection, with a list of records for every event."
        if name in self._marked:
            return (
                "its lists were cut, sorted or concatenated before they were stored. "
                f"{_KEEP_WHOLE} Join skims by appending them."
            )
        if self._counters is None:
            is_cut = self._has_lost_items(name)
        elif name not in self._counters:
            return (
                f"the dataset lacks {quoted('n' + name)}, which shows that the lists are whole. "
                "Convert the files with that column too."
            )
        else:
            is_cut = not np.array_equal(ak.to_numpy(self._counters[name]), self._counts(name))
        return f"its lists have lost or gained items. {_KEEP_WHOLE}" if is_cut else None

    def _has_lost_items(self, name: str) -> bool:
        """Whether saved events have an index that led to an item, and now is past its list's end.

        A NanoAOD has indexes past the end too, but their global index is -1.
        """
        for branch, target in self._schema.all_cross_references.items():
            source, _, field = branch.partition("_")
            paths = [(source, field), (source, f"{field}G")]
            is_source = target == name and source in self._lists
            if is_source and all(at(self._view.node, self._view.prefix + one) for one in paths):
                found = self._view.keeping(paths).array(self._view.all)
                local, stale = (found[path] for path in paths)
                if ak.any((stale >= 0) & (local >= self._counts(name))):
                    return True
        return False

    def with_indexes(self, events: Layout, cut: Collection[str] = ()) -> Layout:
        """Add global indexes to the collections of some events, and to copies of collections.

        The events are those of the targets, but may lack columns, and items of the fields `cut`.
        """
        sources = list(_particles(events, (), partial(np.arange, events.length + 1), events.length))
        forms = self._index_forms([lists for _, lists in sources])
        for route, lists in sources:
            name, own = lists.content.parameter(COLLECTION), _integers(lists)
            is_own = events.fields[route[0]] == name and len(route) == 2
            is_whole = is_own and name in self._lists and name not in {*self._marked, *cut}
            known = own.keys() | {f"n{target}" for target in self._lists}
            added = {
                key: form
                for key, form in schemas.fields_of(forms.get(name, {})).items()
                if key not in lists.fields
                and known.issuperset(schemas.branches_in(form))
                and (is_whole or schemas.is_item_by_item(form))
            }
            builder = schemas.Builder(partial(self._load, lists), {})
            length = partial(_item_count, lists)
            indexes = {key: builder.layout(form, length) for key, form in added.items()}
            events = rebuilt_at(events, route, partial(_with_fields, indexes, length))
        return events

    def _index_forms(self, sources: Collection[Layout]) -> dict[str, schemas.Form]:
        """Return the form of each collection's integers, with the indexes that the schema adds."""
        names = {one.content.parameter(COLLECTION) for one in sources}
        forms = {}
        # The schema passes over a target without a field, and over all of "Gen*" without GenPart.
        for name in {*names, *self._lists, "GenPart"}:
            forms[f"n{name}"] = schemas.branch_form(f"n{name}", {}, is_list=False)
            forms[f"{name}_"] = schemas.branch_form(f"{name}_", {}, is_list=True)
        for lists in sources:
            for name, one in _integers(lists).items():
                forms[name] = schemas.branch_form(name, one.parameters, is_list=True)
        return schemas.fields_of(schemas.applied(self._schema, forms, schemas.FIELD_TABLES))

    def _load(self, source: Layout, branch: str) -> ak.Array:
        """Read a branch of the collection `source`, or the lengths of a target's lists."""
        if "_" not in branch:
            return ak.Array(self._counts(branch[1:]))
        values = np.asarray(_integers(source)[branch].data)
        if (target := self._schema.all_cross_references.get(branch)) and self.problem(target):
            # Raising here would keep the events from being shown or stored.
            values = np.full(len(values), -1)
        offsets = ak.index.Index(np.asarray(source.offsets.data))
        return ak.Array(ak.contents.ListOffsetArray(offsets, ak.contents.NumpyArray(values)))


def _has_index(lists: Node) -> bool:
    return not lists.is_wrapper and any(one.is_transparent for one in lists.children)


def _item_count(lists: Layout) -> int:
    return int(lists.offsets[-1])


class Factory(StoredOriginals):
    """Stands in for coffea's factory: `muons.matched_jet` looks in `factory.events().Jet`."""

    def __init__(self, targets: Targets, stored: Layout, behavior: Any) -> None:
        self._targets, self._stored, self._behavior = targets, stored, behavior
        self._given: weakref.ref[ak.Array] | None = None

    def array(self, events: Layout, attrs: dict[str, Any]) -> ak.Array:
        """Return the array for the user, whose later changes to a collection references show."""
        array = ak.Array(events, behavior=self._behavior, attrs=attrs | {FACTORY: self})
        self._given = weakref.ref(array)
        return array

    def events(self) -> "Factory":
        return self

    def __deepcopy__(self, memo: object) -> "Factory":
        return self

    def __getattr__(self, name: str) -> ak.Array:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> ak.Array:
        self._targets.check(name)
        lists = self._stored[name]
        if self._given is not None and (given := self._given()) is not None:
            changed = _lists_of_records(given.layout).get(name)
            lists = changed if changed is not None and _is_same(changed, lists) else lists
        return ak.Array(lists, behavior=self._behavior, attrs={FACTORY: self})

    def original(self, name: str, fields: Collection[str]) -> ak.Array | None:
        if name not in self._stored.fields:
            return None
        column = self._stored[name]
        return None if column.is_list and self._targets.problem(name) else ak.Array(column)


def _is_same(changed: Layout, stored: Layout) -> bool:
    """Whether a collection, which may have been given new fields, has the stored items in order."""
    if changed.content is stored.content:
        return True
    fields = identifying_fields(stored.content)
    return (
        set(changed.fields) >= set(stored.fields)
        and np.array_equal(changed.offsets.data, stored.offsets.data)
        and np.array_equal(
            fingerprints(ak.Array(changed), fields), fingerprints(ak.Array(stored), fields)
        )
    )
