"""`to_delayed` and `from_zarr`."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import awkward as ak

from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import Stores
from awkzarr._api.reading import view_of
from awkzarr._core.errors import require
from awkzarr._core.layout.columns import Columns
from awkzarr._core.read.filtering import Where
from awkzarr.dask._partitions import PartitionReader, divisions
from awkzarr.dask._projection import ProjectingReader

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from dask_awkward import Array


def _read(reader: PartitionReader, start: int, stop: int) -> ak.Array:
    return reader((start, stop))


def to_delayed(
    store: Stores | Dataset,
    *,
    path: str | None = None,
    version: int | str | None = None,
    evolve: bool = False,
    columns: Columns | None = None,
    where: Where | None = None,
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
        128 MiB in memory.
    path, version, evolve, columns, storage_options, behavior, attrs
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
    reader = PartitionReader(view, columns, where, behavior, attrs, batch_size)
    token = dask.base.tokenize(reader)
    # With a key of its own, the manifest travels once to each worker and not with each task.
    shared = dask.delayed(reader, name=f"open-zarr-{token}", traverse=False)
    read = dask.delayed(_read)
    return [
        read(shared, *bounds, dask_key_name=f"from-zarr-{dask.base.tokenize(token, bounds)}")
        for bounds in pairwise(divisions(reader.view, rows_per_partition))
    ]


def from_zarr(
    store: Stores | Dataset,
    *,
    path: str | None = None,
    version: int | str | None = None,
    evolve: bool = False,
    columns: Columns | None = None,
    where: Where | None = None,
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
    reader = PartitionReader(view, columns, where, behavior, attrs, batch_size)
    cuts = divisions(reader.view, rows_per_partition)
    return dask_awkward.from_map(
        ProjectingReader(reader),
        list(pairwise(cuts)),
        label="from-zarr",
        divisions=cuts if where is None else None,
    )
