"""Writes a Dask collection: a task stores each partition as a part, and one commit adds them all.

A task returns a *receipt*, the public class `Part`, which names the part that the task wrote.
"""

import secrets
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import awkward as ak

from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch, options_for
from awkzarr._api.writing import dataset_at
from awkzarr._core import errors
from awkzarr._core.errors import AwkzarrError, ConflictError, TypeMismatchError, require
from awkzarr._core.log import commits, committing
from awkzarr._core.log.state import load
from awkzarr._core.parts.stored_parts import discard
from awkzarr._core.storage.location import Location, StoreLike, locate
from awkzarr._core.write.destination import Mode, begin_with_parts
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions
from awkzarr._core.write.receipts import Part, commit_parts, write_uncommitted
from awkzarr._core.write.transaction import Transaction, checked_message
from awkzarr.dask._internals import map_without_meta, scalar_from_partitions

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from dask_awkward import Array, Scalar

#: Stores one partition, and returns the part's receipt.
Write = Callable[[object], Part]
#: Takes the receipts of all partitions, in order, and gives the result of the graph.
Finish = Callable[[list[Part]], object]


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
    message: str | None = None,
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
message, storage_options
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
    target = Target(
        location, options, pack, fill_value, mode, evolve, durable, checked_message(message)
    )
    graph = _writing_graph(data, target.write, list if compute else target.commit_from_task)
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
    # Refuse before the work, and not after it: a wrong mode, a folder that holds other data, a
    # damaged log, or a server on which two writers could both win a commit.
    begin_with_parts(location, mode).refresh()
    committing.check_store(location.store)
    return target.commit_from_driver(graph.compute()) if compute else graph


@dataclass(frozen=True)
class Target:
    """The place and options of one write, which travel to each of the write's tasks.

    Each attempt at a task stores a new part. Only the attempt whose receipt Dask keeps is
    committed.
    """

    location: Location
    options: WriteOptions
    pack: bool
    fill_value: object
    mode: Mode
    evolve: bool
    durable: bool
    message: str | None
    write_id: str = field(default_factory=lambda: secrets.token_hex(16))

    def _begin(self, mode: Mode) -> Transaction:
        return begin_with_parts(self.location, mode, durable=self.durable, message=self.message)

    def write(self, data: object) -> Part:
        batch = as_batch(data, self.fill_value, pack=self.pack)
        transaction = self._begin("w")
        return write_uncommitted(transaction, self.mode, batch, options_for(data, self.options))

    def commit_from_driver(self, parts: Sequence[Part]) -> Dataset:
        """Commit the parts in the caller's process. A refused commit removes them."""
        location = self.location
        # "w" puts off the check of the mode until the commit. By then the transaction has adopted
        # the parts, and so removes them if the check fails.
        with self._begin("w") as transaction:
            transaction.adopt(part.name for part in parts)
            state = commit_parts(transaction, self.mode, parts, evolve=self.evolve)
        return dataset_at(location, state)

    @errors.noting_commits()
    def commit_from_task(self, parts: Sequence[Part]) -> Dataset:
        """Commit at most once, however often this is called.

        If a worker dies just after committing, Dask runs this again, perhaps with parts that were
        written anew. The first commit has this write's id, so the second is refused.
        """
        location = self.location
        try:
            with self._begin(self.mode) as transaction:
                state = commit_parts(
                    transaction, self.mode, parts, evolve=self.evolve, write_id=self.write_id
                )
            return dataset_at(location, state)
        except (ConflictError, FileExistsError, TypeMismatchError):
            if (now := load(location.store)) is None:
                raise
            history = commits.all_readable(location.store, now)
            if not (done := next((c for c in history if c.write_id == self.write_id), None)):
                raise
        committed = {entry.name for entry in done.added()}
        discard(location.store, [part.name for part in parts if part.name not in committed])
        return dataset_at(location, now)


def _unique_token() -> str:
    """Return a random token, so that Dask never takes one write's receipts for another's."""
    return secrets.token_hex(16)


def _writing_graph(data: object, write: Write, finish: Finish) -> "Delayed | Scalar":
    """Return a Dask collection that calls `write` on each partition, and then `finish`."""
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

    task = delayed(write, name=f"write-{_unique_token()}")
    receipts = [task(one, dask_key_name=f"write-part-{_unique_token()}") for one in partitions]
    last = delayed(finish, name=f"finish-{_unique_token()}")
    return last(receipts, dask_key_name=f"to-zarr-{_unique_token()}")


def _for_collection(array: "Array", write: Write, finish: Finish) -> "Scalar":
    token = _unique_token()
    receipts = map_without_meta(array, partial(_write_or_touch, write), "write-part", token)
    return scalar_from_partitions(receipts, partial(_finish_unless_dry, finish), f"to-zarr-{token}")


def _write_or_touch(write: Write, partition: ak.Array) -> Part | None:
    """Write a partition, or in the optimiser's dry run report that all its buffers are needed."""
    if ak.backend(partition) != "typetracer":
        return write(partition)
    ak.typetracer.touch_data(partition)
    return None


def _finish_unless_dry(finish: Finish, *receipts: Part | None) -> object:
    """Call `finish`, except in the optimiser's dry run, in which the receipts are None."""
    parts = [receipt for receipt in receipts if receipt is not None]
    return finish(parts) if len(parts) == len(receipts) else None


def _runs_in_this_process(collection: Any) -> bool:
    from dask import base, local, threaded

    return base.get_scheduler(collections=[collection]) in (threaded.get, local.get_sync)
