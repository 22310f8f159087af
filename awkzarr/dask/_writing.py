"""`to_zarr`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from awkzarr._api.dataset import Dataset
from awkzarr._core.errors import AwkzarrError, require
from awkzarr._core.log import committing
from awkzarr._core.storage.location import StoreLike, locate
from awkzarr._core.write.destination import Mode, begin_with_parts
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions
from awkzarr.dask._graphs import writing_graph
from awkzarr.dask._target import Target

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from dask_awkward import Scalar


def _runs_in_this_process(collection: Any) -> bool:
    from dask import base, local, threaded

    return base.get_scheduler(collections=[collection]) in (threaded.get, local.get_sync)


def to_zarr(
    data: object,
    store: StoreLike,
    *,
    path: str | None = None,
    mode: Mode = "w-",
    evolve: bool = False,
    pack: bool = True,
    fill_value: object = None,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
    bundle: bool | None = None,
    durable: bool = True,
    compute: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> "Dataset | Delayed | Scalar":
    """Write each partition as a part where it is computed, then commit them all, in order.

    Parameters
    ----------
    data
        A dask-awkward Array, or one or several Delayed that each give what `awkzarr.to_zarr`
        accepts. A new dataset takes the attrs of the first partition.
    store
        As in `awkzarr.open`, but not a zip file. One that other processes cannot write to, such
        as a MemoryStore or an Icechunk session, needs the threaded or the synchronous scheduler
        and `compute=True`.
    compute
        If False, write nothing yet, and return a Delayed, or a Scalar for a dask-awkward Array.
        However often that is computed, it commits once.
    path, mode, evolve, pack, fill_value, compression, chunk_bytes, encoding, bundle, durable, \
storage_options
        As in `awkzarr.to_zarr`.

    Returns
    -------
    Dataset
        The dataset as this write left it; with `compute=False`, a collection that gives it.

    Examples
    --------
    >>> import awkzarr.dask, dask
    >>> partitions = [dask.delayed(ak.Array)([[n] * n]) for n in range(3)]
    >>> awkzarr.dask.to_zarr(partitions, "written.zarr").read().to_list()
    [[], [1], [2, 2]]
    """
    require("dask", "dask", "awkzarr.dask.to_zarr")
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    # Tasks get the location and not the path, as a worker has its own working directory.
    location = locate(store, path, storage_options)
    target = Target(location, options, pack, fill_value, mode, evolve, durable)
    graph = writing_graph(data, target.write, list if compute else target.commit_from_task)
    if not location.root.mutable:
        raise AwkzarrError(
            f"{location.store.name}: a zip file, or a store like it, is written in one go by one "
            "process. Write to a folder, and copy that with a Writer."
        )
    if not location.store.shared and not (compute and _runs_in_this_process(graph)):
        raise AwkzarrError(
            f"{location.store.name}: other processes cannot write to this store. Use "
            'compute=True under dask.config.set(scheduler="threads"), or a shared folder or a URL.'
        )
    # A wrong mode, a foreign folder, a damaged log or a server on which writers could lose rows is
    # better known before the work than after.
    begin_with_parts(location, mode).refresh()
    committing.check_store(location.store)
    return target.commit_from_driver(graph.compute()) if compute else graph
