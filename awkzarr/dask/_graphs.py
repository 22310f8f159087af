"""The task graphs of a write: one task for each partition, and one that takes their receipts."""

import secrets
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._core.write.receipt import Part
from awkzarr.dask._upstream_dask_awkward import map_without_meta, scalar_from_partitions

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from dask_awkward import Array, Scalar

Write = Callable[[object], Part]
Finish = Callable[[list[Part]], object]


def _unique() -> str:
    """A token, so that Dask never takes the receipts of one write for those of another."""
    return secrets.token_hex(16)


def writing_graph(data: object, write: Write, finish: Finish) -> "Delayed | Scalar":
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
    partitions = []
    for one in data if isinstance(data, Iterable) and not is_dask_collection(data) else [data]:
        if not isinstance(one, Delayed):
            raise TypeError(
                "data must be a dask-awkward Array or delayed arrays, and this is or holds "
                f"{type(one).__name__}. Use awkzarr.to_zarr for data in memory."
            )
        partitions.append(one)
    if not partitions:
        raise ValueError("there are no partitions to write")
    return _for_delayed(partitions, write, finish)


def _for_delayed(partitions: "list[Delayed]", write: Write, finish: Finish) -> "Delayed":
    from dask.delayed import delayed

    task = delayed(write, name=f"write-{_unique()}")
    receipts = [task(one, dask_key_name=f"write-part-{_unique()}") for one in partitions]
    last = delayed(finish, name=f"finish-{_unique()}")
    return last(receipts, dask_key_name=f"to-zarr-{_unique()}")


def _for_collection(array: "Array", write: Write, finish: Finish) -> "Scalar":
    token = _unique()
    receipts = map_without_meta(array, partial(_write_or_touch, write), "write-part", token)
    return scalar_from_partitions(receipts, partial(_finish_unless_dry, finish), f"to-zarr-{token}")


def _write_or_touch(write: Write, partition: ak.Array) -> Part | None:
    """The optimiser runs the graph on typetracers first, to learn which buffers it needs."""
    if ak.backend(partition) != "typetracer":
        return write(partition)
    ak.typetracer.touch_data(partition)
    return None


def _finish_unless_dry(finish: Finish, *receipts: Part | None) -> object:
    parts = [receipt for receipt in receipts if receipt is not None]
    return finish(parts) if len(parts) == len(receipts) else None
