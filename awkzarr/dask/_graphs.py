"""The task graphs of a write: one task for each partition, and one that takes their receipts."""

import secrets
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import awkward as ak

from awkzarr._api.writing import Part

Write = Callable[[Any], Part]
Finish = Callable[[list[Part]], Any]


def _unique() -> str:
    """A token, so that Dask never takes the receipts of one write for those of another."""
    return secrets.token_hex(16)


def writing_graph(data: Any, write: Write, finish: Finish) -> Any:
    """A Dask collection whose value is `finish` of the receipts, in the partitions' order."""
    from dask.base import is_dask_collection
    from dask.delayed import Delayed

    dask_awkward = sys.modules.get("dask_awkward")
    if dask_awkward and isinstance(data, dask_awkward.Array):
        return _for_collection(data, write, finish)
    if isinstance(data, Delayed):
        return _for_delayed([data], write, finish)
    if isinstance(data, str):
        raise TypeError("the data comes first and the store second: to_zarr(partitions, store)")
    listable = isinstance(data, Iterable) and not is_dask_collection(data)
    partitions = []
    for one in data if listable else [data]:
        if not isinstance(one, Delayed):
            raise TypeError(
                "data must be a dask-awkward Array or delayed arrays, and this is or holds "
                f"{type(one).__name__}. Use awkzarr.to_zarr for data in memory."
            )
        partitions.append(one)
    if not partitions:
        raise ValueError("there are no partitions to write")
    return _for_delayed(partitions, write, finish)


def _for_delayed(partitions: list[Any], write: Write, finish: Finish) -> Any:
    from dask.delayed import delayed

    task = delayed(write, name=f"write-{_unique()}")
    receipts = [task(one, dask_key_name=f"write-part-{_unique()}") for one in partitions]
    last = delayed(finish, name=f"finish-{_unique()}")
    return last(receipts, dask_key_name=f"to-zarr-{_unique()}")


def _for_collection(array: Any, write: Write, finish: Finish) -> Any:
    """A Scalar, since a Delayed would be projected apart from what it is computed with."""
    from dask.highlevelgraph import HighLevelGraph
    from dask_awkward.layers import AwkwardMaterializedLayer
    from dask_awkward.lib.core import new_scalar_object

    token = _unique()
    receipts = array.map_partitions(
        partial(_write_or_touch, write), label="write-part", token=token, meta=array._meta
    )
    name = f"to-zarr-{token}"
    layer = AwkwardMaterializedLayer(
        {(name, 0): (partial(_finish_unless_dry, finish), *receipts.__dask_keys__())},
        previous_layer_names=[receipts.name],
    )
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[receipts])
    # A Scalar must claim a numeric type, whatever it gives.
    return new_scalar_object(graph, name, dtype="f8")


def _write_or_touch(write: Write, partition: Any) -> Part | None:
    """The optimiser runs the graph on typetracers first, to learn which buffers it needs."""
    if ak.backend(partition) != "typetracer":
        return write(partition)
    ak.typetracer.touch_data(partition)
    return None


def _finish_unless_dry(finish: Finish, *receipts: Part | None) -> Any:
    parts = [receipt for receipt in receipts if receipt is not None]
    return finish(parts) if len(parts) == len(receipts) else None
