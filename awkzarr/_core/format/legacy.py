"""What only the stores of releases 1.0 and 1.1 need."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from awkzarr._core.format import column_attrs
from awkzarr._core.format.documents import is_bundled
from awkzarr._core.format.manifest import Contents
from awkzarr._core.format.settings import StoredSettings
from awkzarr._core.layout import logical
from awkzarr._core.layout.forms import changed_at, with_geometry, with_type
from awkzarr._core.layout.indexed import ABSENT
from awkzarr._core.layout.logical import Geometry, Quantity
from awkzarr._core.layout.mapping import fits, of_children, of_members
from awkzarr._core.layout.node import PLAIN, FormMapping, Kind, Node, Path, of_values
from awkzarr._core.layout.records import Record


def settings_of(state: Contents) -> StoredSettings:
    """What a dataset remembers. Release 1.1 stored no settings, and followed the last part."""
    settings, is_old = state.settings, not state.typed
    if is_old and settings.bundle is None and state.parts and is_bundled(state.parts[-1].name):
        return replace(settings, bundle=True)
    return settings


def with_types_from_attrs(node: Node, attrs: Mapping[str, Any]) -> Node:
    """A dataset's form, with the logical types that release 1.1 kept only in the attrs.

    Those are a quantity's calendar, packing, missing values and flags, the CRS of GeoJSON, and the
    edges and the epoch of GeoParquet. If there is nothing to add, the result is the very same node.
    """
    for path, change in _changes(attrs):
        node = changed_at(node, path, change)
    return node


def _changes(attrs: Mapping[str, Any]) -> Iterator[tuple[Path, Callable[[Node], Node]]]:
    # The user can set any attr, so each may be missing or malformed.
    with suppress(LookupError, TypeError, AttributeError):
        for variable in attrs[column_attrs.VARIABLES]["variables"].values():
            kind = Quantity.of_attributes(variable["attrs"])
            if kind and kind != Quantity(kind.units) and variable.get("path"):
                yield tuple(map(str, variable["path"])), partial(_with_quantity, described=kind)
    with suppress(LookupError, TypeError):
        for name, shapes in Geometry.of_geoparquet(attrs["awkzarr.metadata"]["geo"]).items():
            yield (name,), partial(with_geometry, described=shapes)
    if column_attrs.is_feature_collection(attrs):
        yield ("geometry",), partial(with_geometry, described=Geometry.of_geojson(attrs))


def _with_quantity(node: Node, described: Quantity) -> Node:
    own = Quantity.of(logical.parameters_of(node)) or Quantity()
    # Release 1.1 stored the units with the values, so other units mean another column.
    return with_type(node, described) if own == Quantity(described.units) else node


# JOINED: The mapping that format 1.0 infers from two forms.
#
# Release 1.0 stores no mappings, and works them out on every read by the rules here. They serve the
# parts that it wrote, and must never change.


#: The field names that lead to a node, with None for each list.
_Place = tuple[str | None, ...]
_TIMES = (Kind.DATETIME, Kind.TIMEDELTA)


def infer(target: Node, source: Node) -> FormMapping | None:
    """None if, by these rules, the form `target` cannot be made from the form `source`."""
    if source.has_no_rows:
        return PLAIN
    if source.is_transparent and not target.is_transparent:
        source = source.content
    if target.is_union:
        return _infer_members(target, source)
    if source.is_union or not target.admits(source):
        return None
    if isinstance(target, Record) and not isinstance(source, Record):
        # Lists that became ndarray records, as they can since format 2.0. That changes no choice
        # of a union's member, since `_cost` refuses values whose parameters differ.
        return PLAIN if fits(target, source, PLAIN) else None
    if not target.children:
        return PLAIN
    if target.is_wrapper:
        inner = infer(target.content, source.unwrapped)
        return of_children({0: inner}) if inner and target.is_categorical else inner
    source, children = source.regular(), {}
    places: Sequence[int | None] = [0]
    if isinstance(target, Record) and isinstance(source, Record):
        places = target.places(source)
    for child, place in zip(target.children, places, strict=True):
        if (inner := infer(child, ABSENT if place is None else source.children[place])) is None:
            return None
        if place is not None:
            children[place] = inner
    return of_children(children)


def _infer_members(target: Node, source: Node) -> FormMapping | None:
    """Each goes to the member that changes it least; of equal ones, to that in its own place."""
    chosen = []
    for place, member in enumerate(source.members):
        candidates = [
            (cost, not source.is_union or tag != place, tag, inner)
            for tag, one in enumerate(target.children)
            if (one.same_kind(member) or member.kind is Kind.UNKNOWN)
            and (inner := infer(one, member)) is not None
            and (cost := _cost(one, member)) is not None
        ]
        if not candidates:
            return None
        chosen.append(min(candidates)[2:])
    return of_members(source, chosen)


def _places(node: Node, place: _Place = ()) -> Iterator[tuple[_Place, Node]]:
    """A type's nodes, whatever their layout, down to any union."""
    yield place, node
    inner = node.unwrapped.regular()
    if not inner.is_union:
        for label, child in zip(inner.labels, inner.children, strict=True):
            yield from _places(child, (*place, label))


def _cost(member: Node, source: Node) -> tuple[int, int] | None:
    """How many fields a member adds to some values, and how many of their dtypes it changes.

    None if their parameters or their units of time differ.
    """
    added = changed = 0
    known = dict(_places(source))
    for place, node in _places(member):
        if (other := known.get(place)) is None:
            added += place[-1] is not None
        elif not {node.kind, other.kind} & {Kind.UNKNOWN, Kind.UNION}:
            if of_values(node) != of_values(other):
                return None
            if node.kind in _TIMES and node.unwrapped.dtypes() != other.unwrapped.dtypes():
                return None
            if node.kind is Kind.NUMBER:
                changed += node.unwrapped.dtypes() != other.unwrapped.dtypes()
    return added, changed
