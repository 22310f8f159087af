"""`to_zarr`, `Writer`, `write_part` and `commit`."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import chain
from types import TracebackType
from typing import Any, NoReturn, Self

from awkzarr._adapters import pandas_frames
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import (
    as_batch,
    as_batches,
    options_for,
    settings_of_view,
    source_settings,
    with_attrs,
)
from awkzarr._core import errors
from awkzarr._core.errors import positive
from awkzarr._core.format.column_attrs import UnnamedIndex, unnamed_index_of
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.maintain.flushed_parts import FlushedParts
from awkzarr._core.progress import Progress
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import Location, StoreLike, locate
from awkzarr._core.write.destination import Mode, begin_with_parts, begin_write
from awkzarr._core.write.open_writes import FOR_PROCESSES, OpenWrite
from awkzarr._core.write.options import PART_BYTES, ChunkBytes, Compression, Encodings, WriteOptions
from awkzarr._core.write.receipts import Part, commit_parts, write_uncommitted
from awkzarr._core.write.rows import RowWrite, write_rows


def dataset_at(location: Location, state: Manifest) -> Dataset:
    return Dataset(View(Snapshot(location.store, state)))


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
    zarr_format: int | None = None,
    durable: bool = True,
    progress: bool | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Dataset:
    """Store an array in Zarr, all of it or nothing.

    Parameters
    ----------
    data
        Whatever `ak.Array` accepts, an `ak.Record`, or a ragged, structured or masked NumPy array.
        Also a table of pandas, Polars, xarray or any other library that speaks Arrow; a tensor or
        another array-like; and rows with arrays inside them. A Dataset, with its fill values, and
        an Arrow stream are copied in bounded memory.
    store, path, storage_options
        As in `awkzarr.open`.
    mode
        `"w-"` creates; `"w"` replaces an awkzarr dataset, and nothing else; `"a"` appends,
        creating if need be.
    evolve
        On appending, accept new or missing fields and new members of unions.
    pack
        Leave out the values that no reader sees: content that no row reaches, and whatever lies
        under a mask. If False, store every buffer as it is.
    fill_value
        For `Dataset.to_numpy(pad=True)`: a scalar, a structured scalar or a mapping by column.
    compression
        `"auto"`, `"fast"`, `"small"` or None. Each but None chooses a codec for each buffer.

        A new dataset remembers this option and the next three. One that is not given is as the
        dataset remembers it, or for a copy of a Dataset as that does; or else `"auto"` or None.
        An append's own options are for that call, except that `bundle` is remembered, and so is
        the `encoding` of a column that the append adds. `compact` changes what is remembered.
    chunk_bytes
        The most that one chunk holds before compression. Smaller chunks make single rows
        cheaper, and larger ones compress better. None chooses for each buffer.
    encoding
        Maps a column (a pattern, or `"*"` for all values) to a dict of Zarr's own `"filters"`,
        `"compressors"` and `"chunks"` (in items), for its values. zarr-python encodes these.
        A lossy filter that is remembered rounds new values, and never stored or copied ones.
        Values that a remembered filter cannot hold are stored without it.
    bundle
        Put the small buffers end to end in a few Zarr arrays, so that wide data takes few files.
        False gives each buffer an array. None counts as not given; by default a part is bundled if
        it takes less than 8 MiB, or has at least 64 buffers under 1 MiB.
    zarr_format
        3, or 2 for an export that cannot be changed later. By default that of the group that
        it goes in, or else 3.
    durable
        Return only when the write would survive a power cut. With False, a cut soon afterwards
        can lose this write and leave the dataset in need of `repair`, which keeps all earlier
        rows. A write that replaces a dataset is always synced.
    progress
        Show a bar. By default there is one in a terminal or notebook after two seconds.
    message
        A note on the change, of up to 10,000 characters, which `awkzarr.history` shows. Every
        function that changes a dataset takes one.
    attrs
        Added to the data's own attrs. An append sets these in the same commit, and ignores the
        data's own.

    Returns
    -------
    Dataset
        The dataset as this write left it.

    Examples
    --------
    >>> _ = ak.to_zarr([[1, 2], []], "lists.zarr")
    >>> print(ak.to_zarr([[3.5], None], "lists.zarr", mode="a").type)
    4 * option[var * float64]
    """
    options = options_for(data, WriteOptions(compression, chunk_bytes, encoding, bundle))
    with ExitStack() as stack:

        def begin() -> tuple[Location, RowWrite]:
            location = locate(store, path, storage_options)
            transaction = begin_write(
                location, mode, zarr_format=zarr_format, durable=durable, message=message
            )
            return location, RowWrite(stack.enter_context(transaction), mode, options, evolve)

        # Whether a table's unnamed index becomes a column depends on the dataset, so for a table
        # the write begins first. Other data is converted before the write begins, so that the
        # dataset's state is still fresh when the rows are joined.
        begun = begin() if pandas_frames.may_have_index(data) else None
        index = begun[1].unnamed_index if begun else False
        batches = as_batches(data, fill_value, pack=pack, unnamed_index=index)
        # `iter` frees the first batch once it is stored; `chain` would keep a bare list alive.
        batches = chain(iter([with_attrs(next(batches), attrs)]), batches)
        location, write = begun or begin()
        state = write_rows(write, batches, stack.enter_context(Progress(progress, "Writing")))
    return dataset_at(location, state)


class Writer:
    """Write batch after batch in bounded memory, and commit them all at once.

    Leaving the `with` block commits; an exception in it commits nothing. `flush` commits earlier,
    for good. The attrs are those of the first batch. A Writer that is never closed warns of the
    rows that it loses.

    Threads can share a Writer, and take turns. Processes cannot: it refuses to be pickled or
    copied, and to write in a forked child. Those use `write_part` and `commit`.

    Parameters
    ----------
    part_bytes
        How much to gather in memory before writing a part. It needs about twice this.
    store, path, mode, evolve, fill_value, compression, chunk_bytes, encoding, bundle, \
zarr_format, durable, progress, message, storage_options
        As in `awkzarr.to_zarr`. `evolve` applies between the batches too.

    Examples
    --------
    >>> with awkzarr.Writer("stream.zarr") as writer:
    ...     for n in range(3):
    ...         writer.write([[n] * n])
    >>> writer.dataset.read().to_list()
    [[], [1], [2, 2]]
    """

    def __init__(
        self,
        store: StoreLike,
        *,
        path: str | None = None,
        mode: Mode = "w-",
        evolve: bool = False,
        fill_value: object = None,
        compression: Compression = ...,
        chunk_bytes: ChunkBytes = ...,
        encoding: Encodings = ...,
        bundle: bool | None = None,
        zarr_format: int | None = None,
        durable: bool = True,
        part_bytes: int = PART_BYTES,
        progress: bool | None = None,
        message: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = WriteOptions(compression, chunk_bytes, encoding, bundle)
        part_bytes = positive(part_bytes, "part_bytes")
        self._location = location = locate(store, path, storage_options)
        transaction = begin_write(
            location, mode, zarr_format=zarr_format, durable=durable, message=message
        )
        # A damaged log should raise before the rows are written, and not at the commit.
        transaction.refresh()
        write, bar = RowWrite(transaction, mode, options, evolve), Progress(progress, "Writing")
        self._open = OpenWrite(write, location.store.name, bar, part_bytes, fill_value)
        #: Whether a table's unnamed index becomes a column. For a new dataset this is None until
        #: the first batch settles it, under the lock `_deciding`.
        self._unnamed_index, self._deciding = write.unnamed_index, threading.Lock()
        self._flushed = FlushedParts(location.store, part_bytes)
        self._dataset: tuple[Manifest, Dataset] | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"{self._location.store.name}: a Writer cannot be pickled or copied, as the rows of "
            f"the copy would never be committed. {FOR_PROCESSES}"
        )

    def __repr__(self) -> str:
        return f"<awkzarr.Writer {self._location.store.name}: {self._open.status}>"

    def write(self, batch: object) -> None:
        """Add rows. A call that raises adds none of its rows, and keeps those of earlier calls.

        If a filter in `encoding` refuses a value, the error comes only when the value's part is
        written, and it ends the whole write.
        """
        self._open.check_process()
        source = source_settings(batch)
        if self._unnamed_index is None:
            with self._deciding:
                if self._unnamed_index is None:
                    header = self._open.add(as_batches(batch, unnamed_index=None), source)
                    self._unnamed_index = unnamed_index_of(header.attrs.decoded())
                    return
        self._open.add(as_batches(batch, unnamed_index=self._unnamed_index), source)

    def _copying(self, view: View) -> None:
        """Note that the next batches were read from a view, whose settings a new dataset takes."""
        self._open.stream().copying(settings_of_view(view))

    @errors.noting_commits()
    def flush(self) -> None:
        """Commit the rows that have gathered, and go on. No later error or `abort` undoes this.

        `mode` applies to the Writer's first commit, and the later ones append. If no rows have
        gathered, there is no commit. Others may change, compact and vacuum the dataset meanwhile.
        Rows get None for the fields that others have added since the Writer began.

        Each flush adds a part. Once the dataset has 256 of this Writer's, the Writer merges them in
        a commit of its own if they are small, so that flushes and reads stay quick. `vacuum` frees
        the old parts.

        Raises
        ------
        OSError, TypeMismatchError, CorruptDataError
            If the store fails, others have dropped or renamed a field, or the log is damaged. If
            nothing was committed, the Writer stays open, and its rows wait for the next `flush` or
            `close`. Any other failure ends the Writer. A note counts the waiting or lost rows.
        AwkzarrError
            For a zip file or a Zarr v2 export, which only `close` can commit.

        Examples
        --------
        >>> with awkzarr.Writer("running.zarr") as writer:
        ...     for n in range(3):
        ...         writer.write([[n] * n])
        ...         writer.flush()
        ...         print(len(awkzarr.open("running.zarr")))
        1
        2
        3
        """
        self._open.flush(self._flushed.add)

    @errors.noting_commits()
    def close(self) -> Dataset:
        """Commit, as the end of the `with` block does. Unlike `flush`, it cannot be tried again."""
        self._open.commit()
        return self.dataset

    def abort(self) -> None:
        """Commit nothing more, and remove what was written since the last `flush`.

        After `close`, or in a forked child, it does nothing.
        """
        self._open.abort()

    @property
    def dataset(self) -> Dataset:
        """The dataset as the Writer's last commit left it."""
        if (state := self._open.committed) is None:
            raise ValueError(f"{self._location.store.name}: this Writer has not committed")
        if (known := self._dataset) is None or known[0] is not state:
            self._dataset = known = state, dataset_at(self._location, state)
        return known[1]

    def __enter__(self) -> Self:
        return self

    @errors.noting_commits(includes_calls=True)
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None:
            self._open.abort(error)
        elif not self._open.is_over_for_caller:
            # `close` raises if another thread has aborted the Writer, or has failed to commit.
            self.close()


def write_part(
    data: object,
    store: StoreLike,
    *,
    path: str | None = None,
    pack: bool = True,
    fill_value: object = None,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
    bundle: bool | None = None,
    durable: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Part:
    """Write rows from any thread or process. No reader sees them until `commit`.

    The arguments are those of `awkzarr.to_zarr`. An option that is not given follows the dataset
    that is there, even if the commit is to replace it. So only a given filter may round values.

    Examples
    --------
    >>> parts = [awkzarr.write_part([[n]], "parts.zarr") for n in range(3)]
    >>> awkzarr.commit("parts.zarr", parts).read().to_list()
    [[0], [1], [2]]
    """
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    transaction = begin_with_parts(locate(store, path, storage_options), "w", durable=durable)
    index: UnnamedIndex = False
    first_label = None
    if pandas_frames.may_have_index(data):
        index = RowWrite(transaction, "a", options).unnamed_index or None
    # An index such as 100, 101, ... may only number the rows of a larger frame. Leave it out of the
    # part, and pass its first label on for `commit` to judge.
    if index is None and (first_label := pandas_frames.first_label(data)) is not None:
        index = False
    batch = as_batch(data, fill_value, pack=pack, unnamed_index=index)
    # Do not round values with the existing dataset's filters: the commit may replace that dataset.
    options = options_for(data, options).keeping_values()
    return write_uncommitted(transaction, "a", batch, options, first_label)


def commit(
    store: StoreLike,
    parts: Iterable[Part],
    *,
    path: str | None = None,
    mode: Mode = "w-",
    evolve: bool = False,
    durable: bool = True,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Make parts from `write_part` visible, in the given order, all at once.

    The other arguments are those of `awkzarr.to_zarr`. A new dataset takes the first part's attrs,
    and remembers the options that were given for that part.

    Raises
    ------
    ConflictError
        If a part is not in the store, was committed before, or is older than `vacuum` allowed for.

    Examples
    --------
    >>> part = awkzarr.write_part([1, 2], "committed.zarr")
    >>> len(awkzarr.commit("committed.zarr", [part], mode="a"))
    2
    """
    parts, location = list(parts), locate(store, path, storage_options)
    if not all(isinstance(part, Part) for part in parts):
        raise TypeError("parts must be what write_part returned")
    with begin_with_parts(location, mode, durable=durable, message=message) as transaction:
        return dataset_at(location, commit_parts(transaction, mode, parts, evolve=evolve))
