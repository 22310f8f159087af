"""The mapping that format 1.0 infers from two forms.

Release 1.0 stores no mappings, and works them out on every read by the rules here. They serve the
parts that it wrote, and must never change.
"""

from collections.abc import Iterator, Sequence

from awkzarr._core.layout import parameters
from awkzarr._core.layout.base import PLAIN, FormMapping, Kind, Node
from awkzarr._core.layout.indexed import ABSENT
from awkzarr._core.layout.mapping import of_children, of_members
from awkzarr._core.layout.matching import fits
from awkzarr._core.layout.records import Record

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
            if parameters.of_values(node) != parameters.of_values(other):
                return None
            if node.kind in _TIMES and node.unwrapped.dtypes() != other.unwrapped.dtypes():
                return None
            if node.kind is Kind.NUMBER:
                changed += node.unwrapped.dtypes() != other.unwrapped.dtypes()
    return added, changed
