"""Zarr as an input: a dataset, or ragged data that another tool has put in Zarr."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import awkward as ak

from awkzarr._adapters import hyperspy, other_stores
from awkzarr._adapters.zarr_arrays import load_metadata
from awkzarr._api.opening import open_snapshot, open_source
from awkzarr._convert import FileError
from awkzarr._convert.input_file import BATCH_BYTES, UNLISTED, InputFile, InputSpec, Leftover, named
from awkzarr._convert.netcdf import XarrayInput, has_ragged_arrays
from awkzarr._core.errors import AwkzarrError, NoDatasetError
from awkzarr._core.filter import Expr
from awkzarr._core.format.documents import ATTRIBUTE
from awkzarr._core.layout import forms
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.read import batches
from awkzarr._core.read.cut_source import CutSource
from awkzarr._core.read.item_cuts import ItemCuts, Items
from awkzarr._core.read.selecting import Filter
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import Location, locate
from awkzarr._core.storage.store import Store
from awkzarr._core.write.destination import unknown_keys


def open_input(spec: InputSpec) -> list[InputFile]:
    """Open what `awkzarr.open` can read, or else CF's ragged arrays."""
    place = locate(spec.location, spec.group, spec.storage_options)
    try:
        found: InputFile = StoreInput(place, spec.version)
    except NoDatasetError:
        if not has_ragged_arrays(place.store):
            raise
        spec.check_no_version()
        if spec.storage_options:
            raise FileError(
                f"{place.store.name}: CF's ragged arrays take no storage_options. Open them with "
                "xarray, and pass the result to to_zarr."
            ) from None
        found = XarrayInput(spec, is_zarr=True)
    found.leftovers |= _others_in_hierarchy(place)
    return [found]


class StoreInput(InputFile):
    """A dataset, or another tool's ragged array that `awkzarr.open` can read."""

    def __init__(self, place: Location, version: int | str | None) -> None:
        source = open_source(place, version)
        view = View(source)
        super().__init__(Path(view.name))
        self.view, self.name, self.length = view, view.name, view.length
        self.node, self._attrs = forms.from_form(view.form), view.attrs()
        if isinstance(source, Snapshot):
            state = source.state if version is None else open_snapshot(place).state
            self.leftovers |= named("Tags", state.tags) | _added_by_other_tools(place.store)
            if state.head:
                self.leftovers.add(Leftover("History and other versions"))

    def fill_values(self) -> dict[ColumnPath, Any]:
        return self.view.fill_values()

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        return (batch for batch, _ in self.filtered(columns, None))

    def filtered(
        self,
        columns: Sequence[ColumnPath] | None,
        where: str | Expr | None,
        items: Items | None = None,
    ) -> Iterator[tuple[ak.Array, int]]:
        """Yield the rows that pass a filter, which skips the rows that statistics rule out.

        Each batch comes with the number of the store's rows that were gone through for it.
        """
        row_filter = None if where is None else Filter(self.view, where)
        view = self.view if columns is None else self.view.keeping(columns)
        if items is not None:
            cuts = ItemCuts(items, self.view.node, (), self.name)
            view = replace(view, source=CutSource(view.source, cuts))
        view = replace(view, is_filtered=where is not None)
        # Filter a stretch at a time too: the positions of all kept rows may not fit in memory.
        for rows in batches.planned(view, view.all, BATCH_BYTES) if view.length else [view.all]:
            kept = row_filter.passing(rows) if row_filter else rows
            dropped = rows.count - kept.count
            for tree in batches.bounded_trees(view, kept, BATCH_BYTES):
                yield view.exported(tree), tree.length + dropped
                dropped = 0


def _others_in_hierarchy(place: Location) -> set[Leftover]:
    """Return what the Zarr groups above an input hold beside the input."""
    root, path = place
    # The input can be given as a folder deep inside a hierarchy, as "cells.zarr/obsm/airr" is.
    while (above := Location(root, "").parent()) and above[1] and _is_group(above[0]):
        root, path = above[0], posixpath.join(above[1], path).rstrip("/")
    others, described, unlisted = other_stores.beside(root, path) if path else ([], [], [])
    found = named("Attributes of groups", described) | named(UNLISTED, unlisted)
    for other in others:
        name = other.rpartition("/")[2]
        if not hyperspy.is_shapes(name):
            found.add(Leftover("Axes" if hyperspy.is_axis(name) else "Groups and arrays", other))
    return found


def _is_group(store: Store) -> bool:
    return load_metadata(store, [""], strict=False) != [None]


def _added_by_other_tools(dataset: Store) -> set[Leftover]:
    """Return the attributes, groups and arrays that other tools have put in a dataset's group."""
    [group] = load_metadata(dataset, [""], strict=False)
    found = named(
        "Zarr attributes", group.attrs.keys() - {ATTRIBUTE, "zarr_conventions"} if group else ()
    )
    # A web server or a bucket may not allow listing.
    with suppress(OSError, NotImplementedError, AwkzarrError):
        found |= named("Groups and arrays", unknown_keys(dataset))
    return found
