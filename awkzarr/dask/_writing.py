"""`to_zarr`."""

from collections.abc import Mapping
from typing import Any

from awkzarr._errors import AwkzarrError, require
from awkzarr._stores.local import Folder
from awkzarr._stores.location import StoreLike, locate
from awkzarr._write.destination import Destination, Mode
from awkzarr._write.options import Encodings, Options
from awkzarr.dask._graphs import writing_graph
from awkzarr.dask._target import Target


def _runs_in_this_process(collection: Any) -> bool:
    from dask import base, local, threaded

    return base.get_scheduler(collections=[collection]) in (threaded.get, local.get_sync)


def to_zarr(
    data: Any,
    store: StoreLike,
    *,
    path: str | None = None,
    mode: Mode = "w-",
    evolve: bool = False,
    pack: bool = True,
    fill_value: Any = None,
    compression: str | None = "auto",
    chunk_bytes: int | None = None,
    encoding: Encodings | None = None,
    durable: bool = False,
    compute: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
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
    path, mode, evolve, pack, fill_value, compression, chunk_bytes, encoding, durable, \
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
    Options(compression, chunk_bytes, encoding)
    location = locate(store, path, storage_options)
    if isinstance(location.root, Folder):
        # A worker has its own working directory.
        store, path = location.root.root, location.path
    target = Target(
        {"store": store, "path": path, "storage_options": storage_options},
        {
            "pack": pack,
            "fill_value": fill_value,
            "compression": compression,
            "chunk_bytes": chunk_bytes,
            "encoding": encoding,
        },
        {"mode": mode, "evolve": evolve, "durable": durable},
    )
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
    # It refuses a wrong mode or a foreign folder, which is better known before the work than after.
    Destination(location, mode, zarr_format=3)
    return target.commit_from_driver(graph.compute()) if compute else graph
