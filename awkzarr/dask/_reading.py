"""Reads a dataset in partitions, as Dask's Delayed objects or as a dask-awkward collection."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.typetracer import TypeTracerReport

from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import Stores, view_of
from awkzarr._api.row_choices import plain_values
from awkzarr._core.awkward_internals import placeholder_buffer
from awkzarr._core.errors import positive, require
from awkzarr._core.layout import assembly
from awkzarr._core.layout.columns import Columns
from awkzarr._core.layout.forms import to_dict, to_form
from awkzarr._core.layout.indexed import step_with_used_categories
from awkzarr._core.layout.node import Layout, Length, Node, Path, Piece, Plan, Route, Tree
from awkzarr._core.layout.traversal import walk_paths
from awkzarr._core.log.timeline import VersionName
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.item_cuts import Items
from awkzarr._core.read.selecting import Filter, Where, checked_batch_size, narrowed
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property
from awkzarr._core.write.options import PART_BYTES

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from dask_awkward import Array


def to_delayed(
    store: Stores | Dataset,
    *,
    path: str | None = None,
    version: VersionName | None = None,
    evolve: bool = False,
    columns: Columns | None = None,
    where: Where | None = None,
    items: Items | None = None,
    batch_size: int | None = None,
    rows_per_partition: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    behavior: Mapping[Any, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> "list[Delayed]":
    """Cut a dataset into row ranges that Dask reads, all from the state that it has now.

    Parameters
    ----------
    store
        As in `awkzarr.open`, or a Dataset.
    where
        As in `awkzarr.from_zarr`. Each task judges its own rows, so a partition may end up empty.
        A function sees the rows of one partition.
    batch_size
        Call a function on so many rows of a partition at a time.
    rows_per_partition
        Rows in each partition but the last, before `where`. By default, as many as take about
        128 MiB in memory, not counting those that statistics rule out.
    path, version, evolve, columns, items, storage_options, behavior, attrs
        As in `awkzarr.from_zarr`.

    Returns
    -------
    list of dask.delayed.Delayed
        One `ak.Array` each, in the order of the rows. There is always at least one.

    Examples
    --------
    >>> import awkzarr.dask
    >>> _ = ak.to_zarr([[1, 2], [], [3]], "delayed.zarr")
    >>> partitions = awkzarr.dask.to_delayed("delayed.zarr", rows_per_partition=2)
    >>> [partition.compute().to_list() for partition in partitions]
    [[[1, 2], []], [[3]]]
    """
    dask = require("dask", "dask", "awkzarr.dask.to_delayed")
    view = view_of(store, path, storage_options, version, evolve=evolve)
    reader = PartitionReader(view, columns, where, behavior, attrs, batch_size, items)
    token = dask.base.tokenize(reader)
    # The reader holds the manifest. As a Dask key of its own, it is sent once to each worker, and
    # not with each task.
    shared = dask.delayed(reader, name=f"open-zarr-{token}", traverse=False)
    read = dask.delayed(_read)
    return [
        read(shared, *bounds, dask_key_name=f"from-zarr-{dask.base.tokenize(token, bounds)}")
        for bounds in pairwise(_divisions(reader, rows_per_partition))
    ]


def from_zarr(
    store: Stores | Dataset,
    *,
    path: str | None = None,
    version: VersionName | None = None,
    evolve: bool = False,
    columns: Columns | None = None,
    where: Where | None = None,
    items: Items | None = None,
    batch_size: int | None = None,
    rows_per_partition: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    behavior: Mapping[Any, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> "Array":
    """Open a dataset as a dask-awkward collection, which reads only the buffers that it uses.

    The arguments are those of `awkzarr.dask.to_delayed`.

    Returns
    -------
    dask_awkward.Array
        With known divisions, unless `where` is given.

    Examples
    --------
    >>> import awkzarr.dask
    >>> _ = ak.to_zarr([{"x": [1, 2]}, {"x": []}, {"x": [3]}], "lazy.zarr")
    >>> rows = awkzarr.dask.from_zarr("lazy.zarr", rows_per_partition=2)  # doctest: +SKIP
    >>> rows.divisions, ak.num(rows.x).compute().to_list()  # doctest: +SKIP
    ((0, 2, 3), [2, 0, 1])
    """
    dask_awkward = require("dask_awkward", "dask-awkward", "awkzarr.dask.from_zarr")
    view = view_of(store, path, storage_options, version, evolve=evolve)
    reader = PartitionReader(view, columns, where, behavior, attrs, batch_size, items)
    cuts = _divisions(reader, rows_per_partition)
    return dask_awkward.from_map(
        ProjectingReader(reader),
        list(pairwise(cuts)),
        label="from-zarr",
        divisions=cuts if where is None else None,
    )


def _divisions(reader: "PartitionReader", rows_per_partition: int | None) -> tuple[int, ...]:
    """Return the first row of each partition, and then the length. There is always a partition."""
    view, length = reader.view, reader.view.length
    if rows_per_partition is None:
        rows = reader.candidates()
        cuts = view.cuts(rows, PART_BYTES)[1:-1] if rows.count else []
        starts = rows.nth(np.array(cuts, np.int64)).tolist() if cuts else []
    else:
        size = positive(rows_per_partition, "rows_per_partition")
        starts = list(range(size, length, size))
    return (0, *starts, length)


class PartitionReader:
    """What a task calls to read a range of a view's rows, less the rows that a filter drops."""

    def __init__(
        self,
        view: View,
        columns: Columns | None,
        where: Where | None,
        behavior: Mapping[Any, Any] | None,
        attrs: Mapping[str, Any] | None,
        batch_size: int | None = None,
        items: Items | None = None,
    ) -> None:
        #: `view` has the columns to read. The filter may use any column of `_unpruned`.
        self.view = replace(narrowed(view, columns, items), is_filtered=where is not None)
        self._unpruned = view
        self._where, self.behavior, self.attrs = where, behavior, dict(attrs or {})
        self._batch_size = checked_batch_size(batch_size)
        self._filter  # noqa: B018 - A bad expression is refused here, and not on each worker.

    @cached_property
    def _filter(self) -> Filter | None:
        if self._where is None:
            return None
        # By default a `where` function gets a whole partition, whose size the user has chosen.
        size = self._batch_size or max(self._unpruned.length, 1)
        return Filter(
            self._unpruned,
            self._where,
            self.behavior,
            self.attrs,
            batch_size=size,
            plain=plain_values,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_filter"}

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        from dask.base import normalize_token

        view = self.view
        columns = view.kept, self._unpruned.kept, view.prefix, view.order
        rows = None if view.rows is None else view.rows.runs
        rest = rows, self._where, self._batch_size, view.behavior, self.behavior, self.attrs
        return (
            view.name,
            view.source.token,
            self._unpruned.source.token,
            columns,
            normalize_token(rest),
        )

    def candidates(self) -> Ranges:
        """Return the rows that a task may have to read: those that statistics do not rule out."""
        rows = self.view.all
        return rows if self._filter is None else self._filter.candidates(rows)

    def rows(self, bounds: tuple[int, int]) -> Ranges:
        rows = Ranges.between(*bounds)
        return rows if self._filter is None else self._filter.passing(rows)

    def __call__(self, bounds: tuple[int, int]) -> ak.Array:
        return self.wrap(self.view.layout(self.view.tree(self.rows(bounds))))

    def wrap(self, layout: Layout) -> ak.Array:
        return self.view.wrap(layout, self.behavior, self.attrs)


def _read(reader: PartitionReader, start: int, stop: int) -> ak.Array:
    return reader((start, stop))


class Place(NamedTuple):
    """A node of the dataset's form, and where the node lies in that form."""

    node: Node
    route: Route
    path: Path
    #: The nearest ancestor whose buffers decide this node's length, as a list's offsets do. None if
    #: the number of rows alone decides.
    measured_by: Route | None


def _places(form: Node) -> list[Place]:
    """Return a `Place` for each node of a form, parents first."""
    places: dict[Route, Place] = {}
    for node, path, route in walk_paths(form):
        measured_by = None
        if route:
            parent = places[route[:-1]]
            measured_by = (
                parent.route if parent.node.child_length(1) is None else parent.measured_by
            )
        places[route] = Place(node, route, path, measured_by)
    return list(places.values())


def _keyed_form(node: Node, path: Path = ()) -> ak.forms.Form:
    """Return a form with keys such as `3-muons.pt`, where 3 is the node's index in `_places`."""
    form = to_dict(node)
    stack = [form]
    for number, place in enumerate(_places(node)):
        one = stack.pop()
        one["form_key"] = f"{number}-{'.'.join((*path, *place.path))}"
        stack += [one["content"]] if "content" in one else reversed(one.get("contents", []))
    return ak.forms.from_dict(form)


def _with_ancestors(routes: Iterable[Route | None]) -> frozenset[Route]:
    found = (route for route in routes if route is not None)
    return frozenset(route[:end] for route in found for end in range(len(route) + 1))


def _needed(report: TypeTracerReport, places: list[Place]) -> frozenset[Route]:
    """Return the routes of the nodes to read, given what a dry run of the graph has touched."""

    def touched(keys: Iterable[str]) -> list[Place]:
        return [places[int(key.partition("-")[0])] for key in keys]

    return _with_ancestors(
        [place.route for place in touched(report.data_touched)]
        + [place.measured_by for place in touched(report.shape_touched)]
    )


class _Placeholders(Node, frozen=True, kw_only=True):
    """Stands in for a node that is not read. Its layout raises if its values are asked for."""

    place: Place

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        form = _keyed_form(self.place.node, self.place.path)
        expected = form.expected_from_buffers().items()
        placeholders = {key: placeholder_buffer(dtype, key) for key, dtype in expected}
        return ak.from_buffers(form, length, placeholders, highlevel=False)


def _projected(view: View, pieces: list[Piece], needed: frozenset[Route]) -> Plan[Tree]:
    """Assemble the nodes that are needed, with placeholders for the others."""
    places = {place.route: place for place in _places(view.node)}
    take_step = step_with_used_categories if view.drops_categories else assembly.step

    def make(route: Route, node: Node, some: list[Piece]) -> Plan[Tree]:
        if route not in needed:
            return Tree(_Placeholders(place=places[route]), sum(one.rows.count for one in some))
        return (
            yield from assembly.assemble(
                node, some, lambda i, child, below: make((*route, i), child, below), take_step
            )
        )

    return make((), view.node, pieces)


class ProjectingReader:
    """A reader that lets dask-awkward's optimiser choose which buffers are read.

    The optimiser runs the graph on typetracers, and passes `project` a report of the buffers that
    were touched. The other buffers become awkward's placeholders. Dropping their fields instead
    would change the type, on which a function's result can depend. Virtual buffers would not do
    either, as pickling loads them.
    """

    def __init__(self, reader: PartitionReader, needed: frozenset[Route] | None = None) -> None:
        """`needed` has the routes of the nodes to read; None reads all nodes."""
        self._reader, self._needed = reader, needed

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        needed = None if self._needed is None else sorted(self._needed)
        return self._reader.__dask_tokenize__(), needed

    def __call__(self, bounds: tuple[int, int]) -> ak.Array:
        if self._needed is None:
            return self._reader(bounds)
        view = self._reader.view
        pieces, fetch = view.unread(self._reader.rows(bounds))
        tree = assembly.run(_projected(view, pieces, self._needed), fetch)
        return self._reader.wrap(assembly.build(tree))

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
        return self._limited_to(_needed(report, state), state)

    def necessary_columns(self, report: TypeTracerReport, state: list[Place]) -> frozenset[str]:
        """Return the names of the innermost columns of which any buffer is read."""
        needed = _needed(report, state)
        paths = {place.path for place in state if place.route in needed}
        outer = {path[:end] for path in paths for end in range(len(path))}
        return frozenset(".".join(path) for path in paths - outer if path)

    def project_manually(self, columns: frozenset[str]) -> "ProjectingReader":
        """Return a reader of all the buffers of some columns, named as by `necessary_columns`."""
        places = _places(self._reader.view.node)
        wanted = (
            place.route
            for place in places
            if not place.path
            or any(".".join(place.path[: end + 1]) in columns for end in range(len(place.path)))
        )
        return self._limited_to(_with_ancestors(wanted), places)

    def _limited_to(self, needed: frozenset[Route], places: list[Place]) -> "ProjectingReader":
        everything = all(place.route in needed for place in places if place.node.roles)
        return ProjectingReader(self._reader, None if everything else needed)
