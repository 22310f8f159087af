"""`open` and `from_zarr`, and how other functions open their `store` argument."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Unpack, overload

import awkward as ak

from awkzarr._adapters.other_stores import foreign_paths, open_foreign
from awkzarr._api.dataset import Dataset, ReadOptions
from awkzarr._core import threads
from awkzarr._core.errors import (
    AwkzarrError,
    NoDatasetError,
)
from awkzarr._core.layout.columns import Columns
from awkzarr._core.log.state import load
from awkzarr._core.log.timeline import VersionName, state_at
from awkzarr._core.read.item_cuts import Items
from awkzarr._core.read.selecting import RowSelection, Where
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Computed, Concatenation, Source
from awkzarr._core.read.view import Behavior, View
from awkzarr._core.storage import location
from awkzarr._core.storage.location import Location, StoreLike, locate
from awkzarr._core.storage.store import Store
from awkzarr._core.write.destination import check_writable, no_dataset_error

#: One store, a pattern that matches several, or a list of those.
Stores = StoreLike | Sequence[StoreLike] | Iterator[StoreLike]


def open_stores(
    stores: Stores,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    evolve: bool = False,
    version: VersionName | None = None,
) -> Source:
    """Return the source that reads one store, or several end to end."""
    is_list = isinstance(stores, Sequence | Iterator) and not isinstance(stores, str | bytes)
    given: list[Any] = list(stores) if is_list else [stores]  # type: ignore[arg-type]
    if not given:
        raise ValueError("the list of stores is empty")
    found = [location.matches(one, storage_options) for one in given]
    locations = [
        locate(store, path, storage_options)
        for one, matches in zip(given, found, strict=True)
        for store in matches or [one]
    ]
    if not is_list and found[0] is None:
        return open_source(locations[0], version)
    sources = threads.map_waiting(partial(open_source, version=version), locations)
    if is_list:
        name = sources[0].name + (f" and {len(sources) - 1:,} more" if sources[1:] else "")
    else:
        name = location.name_of(os.fsdecode(given[0]))
    return Concatenation(name, sources, evolve=evolve)


def open_source(location: Location, version: VersionName | None = None) -> Source:
    """Return the source for a dataset, or for ragged data that another tool wrote."""
    store = location.store
    try:
        state = load(store, reading=True)
    except PermissionError:
        # A bucket that cannot be listed answers "forbidden" for any absent key, such as the
        # zarr.json that a Zarr 2 store lacks.
        if (foreign := open_foreign(store, parent=location.parent())) is None:
            raise
    else:
        if state is not None:
            return Snapshot(store, state if version is None else state_at(store, state, version))
        foreign = open_foreign(store, parent=location.parent())
    if foreign is not None:
        if version is not None:
            raise AwkzarrError(f"{store.name} was written by another tool, and has no versions")
        return Computed(foreign)
    raise nothing_there(store)


def open_snapshot(location: Location) -> Snapshot:
    """Open the latest version of an awkzarr dataset, in order to change it."""
    store = location.store
    if (state := load(store)) is None:
        raise nothing_there(store)
    return Snapshot(store, state)


def nothing_there(store: Store) -> NoDatasetError:
    """Return the error for a place without a dataset, which says what is there instead."""
    return no_dataset_error(store, foreign_paths(store))


def open(
    store: Stores,
    *,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    version: VersionName | None = None,
    evolve: bool = False,
    behavior: Mapping[Any, Any] | None = None,
) -> Dataset:
    """Open a dataset, reading only its manifest.

    It also opens Zarr 2's variable-length arrays, HyperSpy's ragged signals and anndata's
    awkward arrays.

    Parameters
    ----------
    store
        A path, a zip file, a URL, a Zarr Store or a Zarr Group. A list of those, or a pattern such
        as `"job-*.zarr"`, is read in place as one dataset, which cannot be changed.
    path
        A group inside the store.
    storage_options
        For a URL, the options of its fsspec file system.
    version
        A number from `awkzarr.history`, a negative one that counts from the end, or a tag. A
        `datetime` gives the version that was the latest then, by the writers' clocks. One
        without a zone is refused if local time and UTC give different versions. By default the
        latest.
    evolve
        Let several stores differ in their fields and in the members of their unions.
    behavior
        The behavior of every array that is read from it.

    Examples
    --------
    >>> _ = awkzarr.to_zarr([[1.5, 2.5], [], [3.5]], "opened.zarr")
    >>> ds = awkzarr.open("opened.zarr")
    >>> len(ds), ds[-1].to_list()
    (3, [3.5])
    """
    source = open_stores(store, path, storage_options, evolve=evolve, version=version)
    return Dataset(View(source, behavior=behavior))


def view_of(
    store: Stores | Dataset,
    path: str | None,
    storage_options: Mapping[str, Any] | None,
    version: VersionName | None = None,
    *,
    evolve: bool = False,
) -> View:
    """Return the view for a `store` argument that is to be read, and may be a Dataset."""
    if not isinstance(store, Dataset):
        store = open(
            store, path=path, storage_options=storage_options, version=version, evolve=evolve
        )
    elif path is not None or storage_options is not None:
        raise TypeError("path and storage_options cannot be used with a Dataset")
    elif version is not None:
        raise TypeError("a Dataset is of one version already: pass version to awkzarr.open")
    return store._view


class _OpenAndReadOptions(ReadOptions, total=False):
    path: str | None
    storage_options: Mapping[str, Any] | None
    version: VersionName | None
    evolve: bool


@overload
def from_zarr(
    store: Stores, *, highlevel: Literal[True] = True, **options: Unpack[_OpenAndReadOptions]
) -> ak.Array | ak.Record: ...
@overload
def from_zarr(
    store: Stores, *, highlevel: bool, **options: Unpack[_OpenAndReadOptions]
) -> ak.Array | ak.Record | ak.contents.Content | ak.record.Record: ...
def from_zarr(
    store: Stores,
    *,
    path: str | None = None,
    columns: Columns | None = None,
    rows: RowSelection = None,
    where: Where | None = None,
    items: Items | None = None,
    batch_size: int | None = None,
    virtual: bool = False,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    highlevel: bool = True,
    behavior: Mapping[Any, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    version: VersionName | None = None,
    evolve: bool = False,
) -> ak.Array | ak.Record | ak.contents.Content | ak.record.Record:
    """Read an Awkward Array, or some of it. It has the stored form, less the columns left out.

    Parameters
    ----------
    store, path, storage_options, version, evolve
        As in `awkzarr.open`.
    columns
        `"muons.pt"`, `"muons.*"`, `"muons.{pt,eta}"`, or a list of those. In a list, a tuple is
        a path of literal names. `"!muons.eta"` leaves a column out. A tuple outside a list is a
        path or several columns, and is refused if it could be both.
    rows
        A slice, integers in any order, one boolean per row, a selection of this dataset from
        `Dataset.select`, or one integer, which gives an array of one row. The booleans of a Series
        or a DataArray go to the rows that its index names, as in `awkzarr.add_fields`.
    where
        Keeps those of the chosen `rows` for which it is true. It sees all columns, and reads those
        that it uses. It is an expression such as `"any(muons.pt > 30)"`, which skips what the
        statistics rule out, or a function from an array of rows to one boolean per row. A function
        is called once, with each chosen row once, in the dataset's order. It is refused if the
        columns that it touches take over 2 GiB.
    items
        Keeps only those items of a list, with all their fields, for which an expression such as
        `"muons.pt > 30"` is true. None counts as False. Every row stays, and a list that is None
        stays None. Of lists inside lists, the innermost that the expression goes through are cut.
        Pass a list of expressions to cut several columns. Like `where`, each sees all columns,
        before any cut of this call.

        Lists of equal lengths, such as `Muon_pt` and `Muon_eta`, would no longer line up if only
        one were cut, so that is refused. A dict says which lists to cut, with keys as in `columns`:
        `{"Muon_*": "Muon_pt > 30"}`. Columns that count or number the items keep their values.
    batch_size
        Call a function on so many rows at a time, with no limit on their size.
    virtual
        Load each buffer when it is first used.
    progress
        Show a bar. By default there is one in a terminal or notebook after two seconds.
    highlevel
        If False, return the layout.
    behavior
        The result's behavior.
    attrs
        Added to the stored attrs.

    Returns
    -------
    ak.Array
        Or an `ak.Record`, if one was stored and neither `rows` nor `where` is given.

    Examples
    --------
    >>> _ = ak.to_zarr([{"x": [1, 2], "y": "a"}, {"x": [], "y": "b"}], "points.zarr")
    >>> ak.from_zarr("points.zarr", columns="y", rows=[1, 0]).to_list()
    [{'y': 'b'}, {'y': 'a'}]
    >>> ak.from_zarr("points.zarr", columns="y", where="len(x) > 0").to_list()
    [{'y': 'a'}]
    >>> ak.from_zarr("points.zarr", items="x > 1").x.to_list()
    [[2], []]
    """
    ds = open(store, path=path, storage_options=storage_options, version=version, evolve=evolve)
    return ds.read(
        columns=columns,
        rows=rows,
        where=where,
        items=items,
        batch_size=batch_size,
        virtual=virtual,
        progress=progress,
        highlevel=highlevel,
        behavior=behavior,
        attrs=attrs,
    )


def snapshot_of(
    store: StoreLike | Dataset, path: str | None, storage_options: Mapping[str, Any] | None
) -> Snapshot:
    """Return the snapshot for a `store` argument that is to be changed, and may be a Dataset."""
    if not isinstance(store, Dataset):
        location = locate(store, path, storage_options)
        check_writable(location.store)
        return open_snapshot(location)
    view = view_of(store, path, storage_options)
    if view.kept is not None or view.rows is not None or not isinstance(view.source, Snapshot):
        raise AwkzarrError(
            f"{view.name}: only a whole awkzarr dataset can be changed. Pass one store, or the "
            "Dataset that open gives for it."
        )
    return view.source


def behavior_of(store: StoreLike | Dataset) -> Behavior | None:
    return store._view.behavior if isinstance(store, Dataset) else None


def as_dataset(snapshot: Snapshot, store: StoreLike | Dataset) -> Dataset:
    """Return a change's result as a Dataset. If `store` was a Dataset, its behavior is kept."""
    return Dataset(View(snapshot, behavior=behavior_of(store)))
