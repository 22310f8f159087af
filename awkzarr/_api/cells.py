"""`open_cells`."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from awkzarr._adapters.ndarrays import from_ndarrays
from awkzarr._api.cell_array import CellArray
from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import open_source, snapshot_of, view_of
from awkzarr._core.edit import cells
from awkzarr._core.errors import NoDatasetError, PlaceTakenError
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.node import DType
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike, locate
from awkzarr._core.write.destination import check_changeable
from awkzarr._core.write.options import ChunkBytes, Compression, WriteOptions


def _shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    given: Any = shape
    sizes = tuple(map(operator.index, given if np.iterable(given) else [given]))
    if min(sizes, default=0) < 0:
        raise ValueError(f"a shape cannot have a negative size, as {sizes} has")
    return sizes


def _dtype(dtype: DTypeLike) -> DType:
    """As in Zarr, `str` stands for text of any length."""
    items: DType = np.dtype(dtype)
    return np.dtypes.StringDType() if items.kind == "U" and not items.itemsize else items


def _check_new_dtype(items: DType) -> None:
    if items.hasobject and items.kind != "T":
        raise TypeError('dtype is that of the cells\' items, such as "f4" or str, and not object')
    if items.kind in "SV" and not items.itemsize and items.names is None:
        raise TypeError(f'bytes need a width, such as dtype="{items.kind}16"')


def _to_change(
    store: StoreLike | Dataset, path: str | None, storage_options: Mapping[str, Any] | None
) -> Snapshot:
    try:
        return snapshot_of(store, path, storage_options)
    except NoDatasetError:
        if isinstance(store, Dataset):
            raise
        # This raises in turn if there is still nothing to read.
        source = open_source(locate(store, path, storage_options))
    if isinstance(source, Snapshot):
        # Another process has just created it.
        return source
    raise PermissionError(
        f'{source.name} was written by another tool, and opens only with mode="r". To change its '
        "cells, copy it with to_zarr(awkzarr.open(...), ...)."
    )


def open_cells(
    store: StoreLike | Dataset,
    mode: Literal["r", "r+", "w-", "w", "a"] = "r",
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    version: int | str | None = None,
    path: str | None = None,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    bundle: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> CellArray:
    """Open or create a grid whose cells are ndarrays, to index it and assign to it as in Zarr.

    It opens whatever `to_zarr` wrote from ndarrays, and for reading, the ragged stores of Zarr 2
    and HyperSpy.

    Parameters
    ----------
    store
        As in `awkzarr.open`; or a Dataset, for reading also a column or a selection of one.
    mode
        `"r"` reads, and `"r+"` also assigns. `"w-"` creates, `"w"` replaces any dataset that is
        there, and `"a"` creates if need be.
    shape, dtype
        Those of the grid, and of its cells' items. Creating needs both, and writes no cells. A grid
        that is there must have them. `str` stands for NumPy's `StringDType`.
    version
        As in `awkzarr.open`, for reading. By default each read sees the latest.
    path, compression, chunk_bytes, bundle, storage_options
        As in `awkzarr.to_zarr`. A new grid remembers them; otherwise they are for this object.

    Examples
    --------
    >>> z = awkzarr.open_cells("peaks.zarr", "w-", shape=(64, 64), dtype="f4")
    >>> z[3, 7] = np.ones((5, 2))
    >>> awkzarr.open_cells("peaks.zarr")[3, 7].shape
    (5, 2)
    """
    if mode not in ("r", "r+", "w-", "w", "a"):
        raise ValueError(f'mode must be "r", "r+", "w-", "w" or "a", not {mode!r}')
    if version is not None and mode != "r":
        raise ValueError('an earlier version can only be read, with mode="r"')
    options = WriteOptions(compression, chunk_bytes, bundle=bundle)
    sizes, items = (
        None if shape is None else _shape(shape),
        None if dtype is None else _dtype(dtype),
    )

    def existing() -> CellArray:
        if mode == "r":
            follows = version is None and not isinstance(store, Dataset)
            found = CellArray(view_of(store, path, storage_options, version), follows, None)
        else:
            snapshot = _to_change(store, path, storage_options)
            check_changeable(snapshot.store, snapshot.state.zarr_format)
            found = CellArray(View(snapshot), True, options)
        for name, asked, own in (("shape", sizes, found.shape), ("dtype", items, found.dtype)):
            if asked is not None and asked != own:
                raise ValueError(f"{found._now[0].name} has the {name} {own}, not {asked}")
        return found

    if mode in ("r", "r+"):
        return existing()
    if mode == "a":
        with suppress(NoDatasetError):
            return existing()
    if sizes is None or items is None or isinstance(store, Dataset):
        raise TypeError("creating a grid needs a store, a shape, and the dtype of the cells' items")
    _check_new_dtype(items)
    location = locate(store, path, storage_options)
    check_changeable(location.store, 3)
    no_cells = split(from_ndarrays([], items, "any").layout)
    try:
        snapshot = cells.create(location, "w" if mode == "w" else "w-", sizes, no_cells, options)
    except PlaceTakenError:
        if mode != "a":
            raise
        # Another process may have just created it.
        with suppress(NoDatasetError):
            return existing()
        raise
    return CellArray(View(snapshot), True, options)
