"""`open_cells`, and the `CellArray` that it returns."""

import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from awkzarr._api import cell_counts, cell_values
from awkzarr._api.cell_values import Grid, pick
from awkzarr._api.dataset import Dataset
from awkzarr._api.opening import open_source, snapshot_of, view_of
from awkzarr._core import errors
from awkzarr._core.edit import cells
from awkzarr._core.edit.cells import Assignments, Block
from awkzarr._core.errors import (
    AwkzarrError,
    ConflictError,
    NoDatasetError,
    PlaceTakenError,
    StaleDatasetError,
)
from awkzarr._core.format import json_values
from awkzarr._core.layout.builders import check_memory, objects
from awkzarr._core.layout.cell_shapes import CellShape
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.node import MAX_LENGTH, DType
from awkzarr._core.log.state import catch_up
from awkzarr._core.log.timeline import VersionName
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import StoreLike, locate
from awkzarr._core.write.changes import SetAttrs
from awkzarr._core.write.destination import begin_change, check_changeable
from awkzarr._core.write.options import ChunkBytes, Compression, WriteOptions

if TYPE_CHECKING:
    import xarray

Read = Callable[[View, Grid, Ranges], Any]
T = TypeVar("T")

_ITERATION_CELLS = 4096
# Each axis of a declared cell is a level of the dataset's type, whose depth is limited.
_MOST_AXES = 32


class CellArray:
    """A grid whose cells are ndarrays of one dtype. `awkzarr.open_cells` gives one.

    Index it as a NumPy object array. Integers for all axes give an ndarray, or None for a cell that
    was never written. What a read gives is read-only: to change a cell, assign to the grid. As with
    a Zarr array, a read sees what others have written. A grid can be pickled, and threads can
    share one.

    Examples
    --------
    >>> z = awkzarr.open_cells("grid.zarr", "w-", shape=(2, 2), dtype="i4")
    >>> z[0, 1] = [[1, 2], [3, 4]]
    >>> z[0, 1].sum(axis=0).tolist(), z[1, 1], z.shapes()[0].tolist()
    ([4, 6], None, [None, (2, 2)])
    """

    def __init__(
        self, view: View, follows: bool, options: WriteOptions | None, is_stray: bool = False
    ) -> None:
        """With `follows`, reads see the latest version. Without `options`, the grid is read-only.

        `is_stray` marks a copy that was made during a transaction, and cannot take part in it.
        """
        if not isinstance(view, View):
            raise TypeError("use awkzarr.open_cells to get a CellArray")
        self._now, self._follows, self._options = (view, Grid(view)), follows, options
        self._block: Block | None = None
        self._is_stray = is_stray
        self._locks: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        is_stray = self._is_stray or self._block is not None
        return CellArray, (self._now[0], self._follows, self._options, is_stray)

    @property
    def _lock(self) -> "threading.RLock":
        """This process's own lock, as a fork may copy a lock that another thread holds."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _callers_block(self) -> Block | None:
        block = self._block
        return block if block and block.includes_caller() else None

    def _at(self, snapshot: Snapshot) -> tuple[View, Grid]:
        """Return the view and the grid of a snapshot, reusing the current ones where possible."""
        view, grid = self._now
        if snapshot is view.source:
            return view, grid
        is_same = snapshot.node is view.node and snapshot.length == view.length
        return (view := View(snapshot)), grid if is_same else Grid(view)

    def _latest(self) -> tuple[View, Grid]:
        now = self._now
        if self._follows and isinstance(source := now[0].source, Snapshot):
            state = catch_up(source.store, source.state, reading=True)
            self._now = now = self._at(source.at(state))
        return now

    def _writable(self) -> tuple[Snapshot, Grid, WriteOptions]:
        view, grid = self._latest()
        if self._options is None or not isinstance(view.source, Snapshot):
            raise PermissionError(f'{view.name}: it is open for reading only. Use mode="r+".')
        if self._is_stray or (self._block and self._block.uncommitted.is_forked):
            raise AwkzarrError(
                f"{view.name}: this grid was copied, pickled or forked during a transaction, and "
                "cannot take part in it. Nothing was assigned. Use threads in a transaction, or "
                'let each process call open_cells(..., "r+") and commit by itself.'
            )
        return view.source, grid, self._options

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the grid."""
        return self._latest()[1].shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The dtype of the cells' items."""
        return self._latest()[1].dtype

    @property
    def cell_shape(self) -> CellShape | None:
        """The shape that was declared for the cells, such as `(None, 3)`; None if any will do."""
        return self._latest()[1].cell_shape

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The dataset's attrs. Outside a transaction, each change to them is a commit."""
        return _Attrs(self)

    @property
    def dataset(self) -> Dataset:
        """The same data as a Dataset, as it is committed now."""
        return Dataset(self._latest()[0])

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("a grid without axes has no length")
        return shape[0]

    def _read(
        self, key: Any, read: Read, of_waiting: Callable[[Array], Any], blank: int | None = None
    ) -> Any:
        """Return `read` of the cells that a key picks.

        A cell that a transaction has assigned but not yet stored goes through `of_waiting` instead,
        or gives `blank` if it is None.
        """
        if self._callers_block() is None:
            return self._read_latest(key, read)
        # A transaction must see the dataset's versions in order, so its threads take turns.
        with self._lock:
            return self._read_latest(key, partial(self._with_pending, read, of_waiting, blank))

    def _read_latest(self, key: Any, read: Read) -> Any:
        def shaped(view: View, grid: Grid) -> Any:
            positions, shape = pick(grid.shape, key)
            check_memory(8 * positions.count)
            found = read(view, grid, positions)
            found = cell_values.read_only(found) if found.dtype.kind == "O" else found
            return found[0] if shape is None else found.reshape(shape)

        return self._of_latest(shaped)

    def _of_latest(self, read: Callable[[View, Grid], T]) -> T:
        while True:
            view, grid = self._latest()
            try:
                return read(view, grid)
            except StaleDatasetError:
                # Another process vacuumed this version during the read. Retry if a newer version is
                # available.
                if self._latest()[0] is view:
                    raise

    def _with_pending(
        self,
        read: Read,
        convert: Callable[[Array], Any],
        blank: int | None,
        view: View,
        grid: Grid,
        positions: Ranges,
    ) -> Any:
        """Read cells as the caller's transaction has left them so far."""
        pending = block.assignments if (block := self._callers_block()) else None
        waiting = pending.waiting if pending else {}
        if pending and isinstance(view.source, Snapshot):
            view, grid = self._at(pending.so_far(view.source))
        ids = positions.indices
        if len(ids) > len(waiting):
            is_waiting = np.isin(ids, np.fromiter(waiting, np.int64, len(waiting)))
        else:
            is_waiting = np.fromiter(map(waiting.__contains__, ids.tolist()), bool, len(ids))
        stored = read(view, grid, Ranges.at(ids[~is_waiting]))
        found = np.empty(len(ids), stored.dtype)
        found[~is_waiting] = stored
        for at in np.flatnonzero(is_waiting).tolist():
            found[at] = blank if (cell := waiting[ids[at]]) is None else convert(cell)
        return found

    def __getitem__(self, key: Any) -> Any:
        return self._read(key, cell_values.cells, lambda cell: cell.copy())

    def shapes(self, key: Any = ...) -> Any:
        """Return what `z[key]` would, with each cell's shape in its place. It reads no values."""
        return self._read(key, cell_values.shapes, lambda cell: cell.shape)

    def counts(self, key: Any = ...) -> Any:
        """Return the length of each cell's first axis, as integers in the shape of `z[key]`.

        A cell that is None counts 0. It reads no values.

        Raises
        ------
        ValueError
            If a cell has the shape `()`.

        Examples
        --------
        >>> z = awkzarr.open_cells("few.zarr", "w-", shape=(2, 2), dtype="f4", cell_shape=(None, 3))
        >>> z[0] = [np.ones((5, 3)), []]
        >>> z.counts().tolist()
        [[5, 0], [0, 0]]
        """
        of_waiting = partial(cell_counts.count_of, self._now[0].name)
        return self._read(key, cell_counts.counts, of_waiting, 0)

    def to_xarray(self) -> "xarray.Dataset":
        """Read the grid as a contiguous ragged array of the CF conventions.

        Returns
        -------
        xarray.Dataset
            With the grid's attrs. The cells lie along the dimension `cell` in C order, since CF
            allows the counts only one dimension. The coordinates `dim_0`, `dim_1` and so on give
            each cell's place in the grid, and `rowsize` its length, which is 0 for None. `values`
            has the cells end to end along `obs`; a structured dtype gives a variable for each
            field instead. Masked items become NaN, as in `Dataset.to_xarray`.

        Raises
        ------
        ValueError
            If cells differ in another axis than the first, or have the shape `()`.

        Examples
        --------
        >>> z = awkzarr.open_cells("cf.zarr", "w-", shape=(2, 2), dtype="f4", cell_shape=(None, 3))
        >>> z[1, 0] = np.ones((5, 3))
        >>> peaks = z.to_xarray()
        >>> peaks["rowsize"].values.tolist(), peaks["values"].shape
        ([0, 0, 5, 0], (5, 3))
        """

        def read(view: View, grid: Grid) -> "xarray.Dataset":
            positions = pick(grid.shape, ...).positions
            check_memory(8 * (2 + len(grid.shape)) * positions.count)
            if self._callers_block() is None:
                lists = cell_counts.ragged(view, grid, positions)
                return cell_counts.to_xarray(view, grid.shape, lists, view.attrs())
            cells = self[...]
            lists = cell_counts.ragged_from(view.name, grid, cells.reshape(-1))
            return cell_counts.to_xarray(view, cells.shape, lists, dict(self.attrs))

        errors.require("xarray", "xarray", "CellArray.to_xarray")
        return self._of_latest(read)

    def crop(self, cell: Any, index: Any) -> Any:
        """Return `z[cell][index]`, fetching only the chunks that hold the result.

        Examples
        --------
        >>> z = awkzarr.open_cells("images.zarr", "w-", shape=3, dtype="u1")
        >>> z[1] = np.arange(20).reshape(4, 5)
        >>> z.crop(1, np.s_[2:, :2]).tolist()
        [[10, 11], [15, 16]]
        """
        if pick(self.shape, cell).shape is not None:
            raise IndexError("crop takes one cell: an integer for each axis of the grid")

        def read(view: View, grid: Grid, one: Ranges) -> Array:
            return objects(
                (cell_values.crop(view, grid, one, index) for _ in range(one.count)), one.count
            )

        found = self._read(cell, read, lambda whole: whole[index].copy())
        # A structured scalar (`np.void`) is writable unless it comes from a read-only array, so
        # take it from the read-only array that `broadcast_to` makes.
        return np.broadcast_to(found, ())[()] if isinstance(found, np.void) else found

    @errors.noting_commits()
    def __setitem__(self, key: Any, value: Any) -> None:
        with self._lock:
            snapshot, grid, options = self._writable()
            if block := self._callers_block():
                block.assignments.follow(snapshot.state)
            positions, shape = pick(grid.shape, key)
            cells = objects([value], 1) if shape is None else cell_values.spread(value, shape)
            if block:
                block.assignments.hold(positions, *cell_values.checked_copies(cells, grid))
                block.count_held()
                return
        self._committed_alone(_assignments(snapshot, grid, options).commit_alone(positions, cells))

    @errors.noting_commits()
    def _change_attrs(self, change: SetAttrs) -> None:
        with self._lock:
            snapshot = self._writable()[0]
            if block := self._callers_block():
                block.assignments.hold_attrs(change)
                block.count_held()
                return
        with begin_change(snapshot.store, snapshot.state, None) as transaction:
            self._committed_alone(snapshot.at(transaction.commit(change)))

    def _committed_alone(self, snapshot: Snapshot) -> None:
        self._now = self._at(snapshot)
        if block := self._block:
            block.count_left_out()

    @contextmanager
    def transaction(self, *, message: str | None = None) -> Iterator[None]:
        """Make all the assignments in a `with` block one commit, in bounded memory.

        That goes for cells and for `attrs`. An exception commits none of them. Reads in the block
        see them at once. It raises `ConflictError` if rows are deleted or the grid is replaced
        meanwhile. `awkzarr.history` shows the `message`.

        Threads and asyncio tasks that start during the block take part, and so do the workers of a
        thread pool. If the block fails, a warning counts the assignments that other threads lose.
        Any other thread or task goes on making commits of its own. A copy of the grid that is
        pickled or forked during the block raises `AwkzarrError` when it is assigned to.

        Examples
        --------
        >>> z = awkzarr.open_cells("filled.zarr", "w-", shape=100, dtype="f4")
        >>> with z.transaction():
        ...     for n in range(100):
        ...         z[n] = np.ones(n)
        >>> z.dataset.version
        1
        """
        with self._lock:
            writable, name = self._writable(), self._now[0].name
            if self._block is not None:
                raise ConflictError(f"{name}: this array is in a transaction already")
            self._block = block = Block(_assignments(*writable, message), name)
        # A forked child leaves the block too, but only the parent may commit or remove parts.
        try:
            yield
        except BaseException as error:
            with self._lock:
                self._block = None
                if not block.uncommitted.is_forked:
                    block.abort(error)
            raise
        with errors.noting_commits(), self._lock:
            self._block = None
            if not block.uncommitted.is_forked:
                self._now = self._at(block.commit())

    def __iter__(self) -> Iterator[Any]:
        step = max(_ITERATION_CELLS // max(math.prod(self.shape[1:]), 1), 1)
        for first in range(0, len(self), step):
            yield from self[first : first + step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a CellArray cannot become an array without being read")
        return np.array(self[...], dtype, copy=copy)

    def __repr__(self) -> str:
        view, grid = self._now
        mode = "" if self._options else ", read-only"
        cell = "" if grid.cell_shape is None else f", each {grid.cell_shape}"
        return f"<awkzarr.CellArray {view.name}: {grid.shape} ndarrays of {grid.dtype}{cell}{mode}>"


def _assignments(
    snapshot: Snapshot, grid: Grid, options: WriteOptions, message: str | None = None
) -> Assignments:
    as_tree = partial(cell_values.as_tree, grid)
    return Assignments(
        snapshot, grid.inner, options, as_tree, is_scalar=not grid.shape, message=message
    )


class _Attrs(MutableMapping[str, Any]):
    def __init__(self, owner: CellArray) -> None:
        self._owner = owner

    def _all(self) -> dict[str, Any]:
        attrs, block = self._owner._latest()[0].source.attrs(), self._owner._callers_block()
        change = block.assignments.attrs if block else None
        return attrs if change is None else json_values.copied(change.applied_to(attrs))

    def __getitem__(self, key: str) -> Any:
        return self._all()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def __setitem__(self, key: str, value: Any) -> None:
        self._owner._change_attrs(SetAttrs({key: value}, replace=False))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._owner._change_attrs(SetAttrs({}, replace=False, removed=(key,)))

    def __repr__(self) -> str:
        return repr(self._all())


def _shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    given: Any = shape
    sizes = tuple(map(operator.index, given if np.iterable(given) else [given]))
    if min(sizes, default=0) < 0:
        raise ValueError(f"a shape cannot have a negative size, as {sizes} has")
    return sizes


def _cell_shape(cell_shape: int | Sequence[int | None]) -> CellShape:
    given: Any = cell_shape
    advice = "cell_shape has a size for each axis, or None where it varies, such as (None, 3)"
    try:
        axes = given if np.iterable(given) else [given]
        sizes = tuple(None if size is None else operator.index(size) for size in axes)
    except TypeError:
        raise TypeError(f"{advice}, and not {errors.printable(repr(given)):.80}") from None
    if any(size and size < 0 for size in sizes):
        raise ValueError(f"{advice}, and not {sizes}")
    if len(sizes) > _MOST_AXES or math.prod(size or 1 for size in sizes) > MAX_LENGTH:
        raise ValueError(f"cell_shape can have {_MOST_AXES} axes and {MAX_LENGTH:,} items at most")
    return sizes


def _dtype(dtype: DTypeLike) -> DType:
    """Return the dtype of the cells' items. As in Zarr, `str` stands for text of any length."""
    items: DType = np.dtype(dtype)
    return np.dtypes.StringDType() if items.kind == "U" and not items.itemsize else items


def _check_new_dtype(items: DType) -> None:
    if items.hasobject and items.kind != "T":
        raise TypeError('dtype is that of the cells\' items, such as "f4" or str, and not object')
    if items.subdtype:
        raise TypeError(
            f"dtype must be that of one item, not the subarray {items}. Use cell_shape."
        )
    if items.kind in "SV" and not items.itemsize and items.names is None:
        raise TypeError(f'bytes need a width, such as dtype="{items.kind}16"')


def _to_change(
    store: StoreLike | Dataset, path: str | None, storage_options: Mapping[str, Any] | None
) -> Snapshot:
    """Open a grid for assignments. Another tool's store is refused with advice."""
    try:
        return snapshot_of(store, path, storage_options)
    except NoDatasetError:
        if isinstance(store, Dataset):
            raise
        # If no other tool's data is there either, this raises `NoDatasetError` again.
        source = open_source(locate(store, path, storage_options))
    if isinstance(source, Snapshot):
        # Another process has just created the dataset.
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
    cell_shape: int | Sequence[int | None] | None = None,
    version: VersionName | None = None,
    path: str | None = None,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    bundle: bool | None = None,
    message: str | None = None,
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
        The grid's shape, and the dtype of its cells' items. Creating needs both, and writes no
        cells. A grid that is there must have them. `str` stands for NumPy's `StringDType`.
    cell_shape
        The shape of every cell, with None for an axis whose size varies, such as `(None, 3)`. A new
        grid remembers it, refuses other cells, and stores plain lists, which `z.dataset` can filter
        and sum. A grid that is there must have been created with it. `[]` stands for a cell of the
        length 0. Lists cannot keep a varying size behind a size of 0, so `(None, None)` takes the
        shapes `(0, 0)` and `(5, 0)`, and refuses `(0, 5)`. By default, cells can have any shape.
    version
        As in `awkzarr.open`, for reading. By default each read sees the latest.
    message
        For the commit that creates the grid, as in `awkzarr.to_zarr`.
    path, compression, chunk_bytes, bundle, storage_options
        As in `awkzarr.to_zarr`. A new grid remembers them; otherwise they are for this object.

    Examples
    --------
    >>> z = awkzarr.open_cells("scan.zarr", "w-", shape=(64, 64), dtype="f4", cell_shape=(None, 2))
    >>> z[3, 7] = np.ones((5, 2))
    >>> awkzarr.open_cells("scan.zarr")[3, 7].shape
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
    declared = None if cell_shape is None else _cell_shape(cell_shape)

    def existing() -> CellArray:
        if mode == "r":
            follows = version is None and not isinstance(store, Dataset)
            found = CellArray(view_of(store, path, storage_options, version), follows, None)
        else:
            snapshot = _to_change(store, path, storage_options)
            check_changeable(snapshot.store, snapshot.state.zarr_format)
            found = CellArray(View(snapshot), True, options)
        if declared is not None and found.cell_shape is None:
            raise ValueError(
                f"{found._now[0].name} was created without a cell_shape. Open it without one, or "
                "create a grid that has one and copy the cells with new[...] = old[...]."
            )
        for name, asked in (("shape", sizes), ("dtype", items), ("cell_shape", declared)):
            own = getattr(found, name)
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
    no_cells = split(cell_values.new_layout([], items, declared))
    try:
        snapshot = cells.create(
            location, "w" if mode == "w" else "w-", sizes, no_cells, options, message
        )
    except PlaceTakenError:
        if mode != "a":
            raise
        # Another process may have just created the grid.
        with suppress(NoDatasetError):
            return existing()
        raise
    return CellArray(View(snapshot), True, options)
