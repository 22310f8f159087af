"""`open` and `from_zarr`."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack, overload

import awkward as ak

from awkzarr._dataset import Dataset, ReadOptions
from awkzarr._nodes.columns import Columns
from awkzarr._opening import open_source
from awkzarr._read.rows import RowSelection
from awkzarr._read.view import View, Where
from awkzarr._stores.location import StoreLike, locate


def open(
    store: StoreLike, *, path: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """Open a dataset, reading only its manifest.

    It also opens Zarr 2's variable-length arrays, HyperSpy's ragged signals and anndata's
    awkward arrays.

    Parameters
    ----------
    store
        A path, a zip file, a URL, a Zarr Store or a Zarr Group.
    path
        A group inside the store.
    storage_options
        For a URL, the options of its fsspec file system.

    Examples
    --------
    >>> _ = awkzarr.to_zarr([[1.5, 2.5], [], [3.5]], "opened.zarr")
    >>> ds = awkzarr.open("opened.zarr")
    >>> len(ds), ds[-1].to_list()
    (3, [3.5])
    """
    return Dataset(View(open_source(locate(store, path, storage_options))))


def view_of(
    store: StoreLike | Dataset, path: str | None, storage_options: Mapping[str, Any] | None
) -> View:
    """For the functions that take a Dataset in place of a store."""
    if not isinstance(store, Dataset):
        store = open(store, path=path, storage_options=storage_options)
    elif path is not None or storage_options is not None:
        raise TypeError("path and storage_options cannot be used with a Dataset")
    return store._view


class _OpenAndReadOptions(ReadOptions, total=False):
    path: str | None
    storage_options: Mapping[str, Any] | None


@overload
def from_zarr(
    store: StoreLike, *, highlevel: Literal[True] = True, **options: Unpack[_OpenAndReadOptions]
) -> ak.Array | ak.Record: ...
@overload
def from_zarr(
    store: StoreLike, *, highlevel: bool, **options: Unpack[_OpenAndReadOptions]
) -> ak.Array | ak.Record | ak.contents.Content | ak.record.Record: ...
def from_zarr(
    store: StoreLike,
    *,
    path: str | None = None,
    columns: Columns | None = None,
    rows: RowSelection = None,
    where: Where | None = None,
    virtual: bool = False,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    highlevel: bool = True,
    behavior: Mapping[Any, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> ak.Array | ak.Record | ak.contents.Content | ak.record.Record:
    """Read an Awkward Array, or some of it. It has the stored form, less the columns left out.

    Parameters
    ----------
    store, path, storage_options
        As in `awkzarr.open`.
    columns
        `"muons.pt"`, `"muons.*"`, `"muons.{pt,eta}"`, or a list of those. In a list, a tuple is
        a path of literal names.
    rows
        A slice, integers in any order, one boolean per row, or one integer, which gives an
        array of one row.
    where
        A function from an array of rows to one boolean per row; None counts as False. It is
        called on batches of the chosen `rows`, with all columns, and loads those that it touches.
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
    """
    return open(store, path=path, storage_options=storage_options).read(
        columns=columns,
        rows=rows,
        where=where,
        virtual=virtual,
        progress=progress,
        highlevel=highlevel,
        behavior=behavior,
        attrs=attrs,
    )
