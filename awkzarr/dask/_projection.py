"""dask-awkward's projection: read only the buffers that a dry run of the graph touched.

The others become awkward's placeholders. Dropping their fields instead would change the type,
on which a function's result can depend, and virtual buffers are loaded by pickling.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import awkward as ak
from awkward.typetracer import TypeTracerReport

from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Layout, Node, Path, Piece, Plan, together
from awkzarr._core.layout.forms import to_dict, to_form
from awkzarr._core.layout.indexed import step_with_used_categories
from awkzarr._core.upstream_awkward import placeholder_buffer
from awkzarr.dask._partitions import PartitionReader

#: The numbers of the children that lead to a node. Unlike field names, they are never ambiguous.
Position = tuple[int, ...]


class Place(NamedTuple):
    node: Node
    position: Position
    path: Path
    #: The nearest node above whose buffers decide this one's length, if the rows alone do not.
    measured_by: Position | None

    def descend(self) -> Iterator["Place"]:
        yield self
        node = self.node
        measured_by = self.position if node.child_length(1) is None else self.measured_by
        for i, (label, child) in enumerate(zip(node.labels, node.children, strict=True)):
            path = self.path if label is None else (*self.path, label)
            yield from Place(child, (*self.position, i), path, measured_by).descend()


def _places(node: Node) -> list[Place]:
    return list(Place(node, (), (), None).descend())


def _keyed_form(node: Node, path: Path = ()) -> ak.forms.Form:
    """With form keys such as `3-muons.pt`, whose numbers count nodes as `_places` does."""
    form = to_dict(node)
    stack = [form]
    for number, place in enumerate(_places(node)):
        one = stack.pop()
        one["form_key"] = f"{number}-{'.'.join((*path, *place.path))}"
        stack += [one["content"]] if "content" in one else reversed(one.get("contents", []))
    return ak.forms.from_dict(form)


def _with_ancestors(positions: Iterable[Position | None]) -> frozenset[Position]:
    found = (position for position in positions if position is not None)
    return frozenset(position[:end] for position in found for end in range(len(position) + 1))


def _needed(report: TypeTracerReport, places: list[Place]) -> frozenset[Position]:
    def touched(keys: Iterable[str]) -> list[Place]:
        return [places[int(key.partition("-")[0])] for key in keys]

    return _with_ancestors(
        [place.position for place in touched(report.data_touched)]
        + [place.measured_by for place in touched(report.shape_touched)]
    )


def _unread(place: Place, length: int) -> Layout:
    """A layout of placeholders, which raise if their values are asked for."""
    form = _keyed_form(place.node, place.path)
    buffers = {
        key: placeholder_buffer(one, key) for key, one in form.expected_from_buffers().items()
    }
    return ak.from_buffers(form, length, buffers, highlevel=False)


def _assemble(
    place: Place,
    pieces: list[Piece],
    needed: frozenset[Position],
    places: Mapping[Position, Place],
    only_used: bool,
) -> Plan[Layout]:
    node, length = place.node, sum(piece.rows.count for piece in pieces)
    if place.position not in needed:
        return _unread(place, length)
    step = yield from plan.step(node, pieces)
    buffers, below = step_with_used_categories(node, step) if only_used else step
    children = yield from together(
        _assemble(places[*place.position, i], some, needed, places, only_used)
        for i, some in enumerate(below)
    )
    return node.build(buffers, children, length)


class ProjectingReader:
    """A reader with the methods that dask-awkward's optimiser looks for."""

    def __init__(self, reader: PartitionReader, needed: frozenset[Position] | None = None) -> None:
        self._reader, self._needed = reader, needed

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        needed = None if self._needed is None else sorted(self._needed)
        return self._reader.__dask_tokenize__(), needed

    def __call__(self, bounds: tuple[int, int]) -> ak.Array:
        if self._needed is None:
            return self._reader(bounds)
        view = self._reader.view
        places = {place.position: place for place in _places(view.node)}
        pieces, fetch = view.unread(self._reader.rows(bounds))
        reading = _assemble(places[()], pieces, self._needed, places, view.drops_categories)
        return self._reader.wrap(plan.run(reading, fetch))

    def mock(self) -> ak.Array:
        form = to_form(self._reader.view.node)
        return self._reader.wrap(ak.typetracer.typetracer_from_form(form, highlevel=False))

    def prepare_for_projection(self) -> tuple[ak.Array, TypeTracerReport, list[Place]]:
        node = self._reader.view.node
        layout, report = ak.typetracer.typetracer_with_report(
            _keyed_form(node), buffer_key="{form_key}-{attribute}"
        )
        return self._reader.wrap(layout), report, _places(node)

    def project(self, report: TypeTracerReport, state: list[Place]) -> "ProjectingReader":
        return self._reading(_needed(report, state), state)

    def necessary_columns(self, report: TypeTracerReport, state: list[Place]) -> frozenset[str]:
        """The innermost columns of which anything is read."""
        needed = _needed(report, state)
        paths = {place.path for place in state if place.position in needed}
        outer = {path[:end] for path in paths for end in range(len(path))}
        return frozenset(".".join(path) for path in paths - outer if path)

    def project_manually(self, columns: frozenset[str]) -> "ProjectingReader":
        """Read all of the columns that `necessary_columns` named."""
        places = _places(self._reader.view.node)
        wanted = (
            place.position
            for place in places
            if not place.path
            or any(".".join(place.path[: end + 1]) in columns for end in range(len(place.path)))
        )
        return self._reading(_with_ancestors(wanted), places)

    def _reading(self, needed: frozenset[Position], places: list[Place]) -> "ProjectingReader":
        everything = all(place.position in needed for place in places if place.node.roles)
        return ProjectingReader(self._reader, None if everything else needed)
