"""Marks the collections of coffea's NanoEvents that were cut or sorted before they are stored.

After `events["Jet"] = events.Jet[mask]`, an index such as `Muon.jetIdx` points at another jet, and
the stored values need not show that. It shows only beside the file that the events came from.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import awkward as ak
import numpy as np

from awkzarr._adapters.coffea_internals import FACTORY, as_in_the_file
from awkzarr._core.layout.node import Layout, Route
from awkzarr._core.layout.parameters import COLLECTION, CUT
from awkzarr._core.layout.traversal import rebuilt_at, walk_paths
from awkzarr._core.ranges import Array

_EVENT_NUMBER = "event"
# Corrections change a particle's momentum and mass, but leave its direction.
_DIRECTION = ("eta", "phi")
_ODD = np.uint64(0x9E3779B97F4A7C15)


class _Original(NamedTuple):
    """A collection as its file has it. Both arrays are sorted."""

    fields: list[str]
    #: For each event, the `fingerprints` of `fields`, plus the event's number if that is known.
    fingerprints: Array
    numbers: Array | None


# By factory, so that a file is read only once if its events are written in many slices.
_KNOWN: WeakKeyDictionary[object, dict[object, _Original | None]] = WeakKeyDictionary()


class StoredOriginals:
    """The base of the factory of events that come from a dataset, and not from coffea's reader."""

    def original(self, name: str, fields: Collection[str]) -> ak.Array | None:
        """Return a top-level column as it is stored, or None if it is absent or was cut."""
        raise NotImplementedError


def identifying_fields(records: ak.contents.RecordArray) -> list[str]:
    """Return the fields that tell the items of a collection apart."""
    pairs = zip(records.fields, records.contents, strict=True)
    # A global index, such as `jetIdxG`, differs with the events that were read.
    numbers = [name for name, one in pairs if one.is_numpy and not name.endswith("G")]
    return [name for name in numbers if name in _DIRECTION] or numbers


def fingerprints(lists: ak.Array, fields: Collection[str]) -> Array:
    """Return a hash of each list of records, which depends on some fields and the items' order."""
    counts = ak.to_numpy(ak.num(lists))
    stops = np.cumsum(counts)
    hashes = (np.arange(counts.sum()) - np.repeat(stops - counts, counts) + 1).view(np.uint64)
    for name in fields:
        bits = ak.to_numpy(ak.flatten(lists[name])).astype(np.float32).view(np.uint32)
        hashes = (hashes * _ODD + bits) * _ODD
        hashes ^= hashes >> np.uint64(32)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])
    found: Array = sums[stops] - sums[stops - counts]
    return found


def with_cuts_marked(events: ak.Array | ak.Record) -> ak.Array | ak.Record:
    """Give the parameter `CUT` to each collection whose lists are not those of the events' file.

    `events` may also be a lone collection, which `update_rows` can put in place of the stored one.
    """
    if not isinstance(events, ak.Array) or FACTORY not in events.attrs:
        return events
    plain = ak.Array(layout := events.layout)
    for records, path, route in walk_paths(events.layout):
        name = records.parameter(COLLECTION) if records.is_record else None
        if name and path in ((), (name,)):
            lists = plain[name] if path else plain
            if is_cut := _is_cut(events, lists, name, identifying_fields(records)):
                layout = rebuilt_at(layout, route, lambda one: one.with_parameter(CUT, True))
            elif is_cut is False and type(_at(layout, route[:-1])) is ak.contents.IndexedArray:
                # A reader takes an index inside the lists for a cut. `ak.concatenate` leaves one.
                layout = rebuilt_at(layout, route[:-1], lambda one: one.project())
    if layout is events.layout:
        return events
    return ak.Array(layout, behavior=events.behavior, attrs=events.attrs)


def _at(layout: Layout, route: Route) -> Layout:
    for i in route:
        layout = layout.contents[i] if layout.is_record or layout.is_union else layout.content
    return layout


def _is_cut(events: ak.Array, lists: ak.Array, name: str, fields: list[str]) -> bool | None:
    """Whether some event's list in the collection `name` differs from its list in the file.

    None if no list is known to differ, but some could not be checked.
    """
    kind = lists.type.content
    is_list = isinstance(kind, ak.types.ListType | ak.types.RegularType)
    if not (is_list and isinstance(kind.content, ak.types.RecordType)):
        # No cross-reference is followed into any other type.
        return None
    # The file may be closed by now, or be of another schema. That must not stop the write.
    with suppress(OSError, ValueError, LookupError):
        has_numbers = events.ndim == 1 and _EVENT_NUMBER in events.fields
        known = _KNOWN.setdefault(events.attrs[FACTORY], {})
        if (key := (name, has_numbers, *fields)) not in known:
            known[key] = _original(events.attrs, name, fields, has_numbers=has_numbers)
        if (whole := known[key]) is None:
            return True
        ours = fingerprints(lists, whole.fields)
        if whole.numbers is not None:
            numbers = _unsigned(events[_EVENT_NUMBER])
            # `ak.concatenate` may have added events of other files, which cannot be checked.
            ours = (ours + numbers)[_among(numbers, whole.numbers)]
        if not _among(ours, whole.fingerprints).all():
            return True
        return False if whole.fields and len(ours) == len(lists) else None
    return None


def _original(
    attrs: Mapping[str, Any], name: str, fields: list[str], *, has_numbers: bool
) -> _Original | None:
    factory = attrs[FACTORY]
    is_stored = isinstance(factory, StoredOriginals)
    read = factory.original if is_stored else partial(as_in_the_file, attrs)
    if (lists := read(name, fields)) is None:
        return None
    fields = [one for one in fields if one in lists.fields]
    found = fingerprints(lists, fields)
    if not has_numbers or (column := read(_EVENT_NUMBER, ())) is None:
        return _Original(fields, np.sort(found), None)
    numbers = _unsigned(column)
    return _Original(fields, np.sort(found + numbers), np.sort(numbers))


def _unsigned(numbers: ak.Array) -> Array:
    return np.asarray(ak.to_numpy(numbers, allow_missing=False)).astype(np.uint64)


def _among(values: Array, in_order: Array) -> Array:
    """Do what `np.isin` does, in a time that hardly grows with the sorted array."""
    return in_order.searchsorted(values, "right") > in_order.searchsorted(values)
