"""`update_attrs` and `compact`."""

from collections.abc import Mapping
from typing import Any

from awkzarr._api.changing import as_dataset, snapshot_of
from awkzarr._api.dataset import Dataset
from awkzarr._core.arguments import positive
from awkzarr._core.maintain import compaction
from awkzarr._core.progress import Progress
from awkzarr._core.storage.location import StoreLike
from awkzarr._core.write.changes import SetAttrs
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.options import PART_BYTES, ChunkBytes, Compression, Encodings, WriteOptions


def update_attrs(
    store: StoreLike | Dataset,
    attrs: Mapping[str, Any],
    *,
    replace: bool = False,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Add or change attrs, as `dict.update` does. With `replace`, the others are removed.

    Examples
    --------
    >>> _ = awkzarr.to_zarr(ak.Array([1], attrs={"run": 7}), "noted.zarr")
    >>> dict(awkzarr.update_attrs("noted.zarr", {"good": True}).attrs)
    {'run': 7, 'good': True}
    """
    if not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must be a mapping, not {type(attrs).__name__}")
    snapshot = snapshot_of(store, path, storage_options)
    with begin_change(snapshot.store, snapshot.state) as transaction:
        return as_dataset(snapshot.at(transaction.commit(SetAttrs(attrs, replace))), store)


def compact(
    store: StoreLike | Dataset,
    *,
    path: str | None = None,
    part_bytes: int = PART_BYTES,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
    bundle: bool | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Merge neighbouring small parts, and write those with deleted or updated rows again.

    Others can read and append meanwhile. The old parts stay, for earlier versions, until `vacuum`.

    Parameters
    ----------
    part_bytes
        The most that a merged part takes in memory. It needs about twice this.
    bundle
        True or False converts every part to bundles, or from them, and is remembered.
    compression, chunk_bytes, encoding
        As in `awkzarr.to_zarr`, for the merged parts; by default as the dataset remembers. Those
        that are given are remembered from then on. No value changes: a lossy filter is left out
        for a buffer that it would round.
    store, path, progress, storage_options
        As in `awkzarr.to_zarr`.

    Examples
    --------
    >>> for n in range(3):
    ...     _ = awkzarr.to_zarr([n], "many.zarr", mode="a")
    >>> awkzarr.compact("many.zarr").verify().parts
    1
    """
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    part_bytes = positive(part_bytes, "part_bytes")
    snapshot = snapshot_of(store, path, storage_options)
    with Progress(progress, "Compacting") as bar:
        return as_dataset(compaction.compact(snapshot, options, part_bytes, bar), store)
