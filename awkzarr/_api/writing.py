"""`to_zarr`, `Writer`, `write_part` and `commit`."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import TracebackType
from typing import Any, Self

from awkzarr._api.inputs import as_batch, fill_values_for
from awkzarr._chunks import parts as stored_parts
from awkzarr._dataset import Dataset
from awkzarr._errors import AwkzarrError, ConflictError
from awkzarr._format.manifest import Manifest, PartEntry
from awkzarr._progress import SILENT, Progress
from awkzarr._read.source import Snapshot
from awkzarr._read.view import View
from awkzarr._stores.location import Location, StoreLike, locate
from awkzarr._write.batch import NO_HEADER, Header
from awkzarr._write.destination import Destination, Mode
from awkzarr._write.options import PART_BYTES, Encodings, Options, positive
from awkzarr._write.stream import Stream


def _dataset(location: Location, state: Manifest) -> Dataset:
    return Dataset(View(Snapshot(location.store, state)))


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
    zarr_format: int | None = None,
    durable: bool = False,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Store an array in Zarr, all of it or nothing.

    Parameters
    ----------
    data
        Whatever `ak.Array` accepts, an `ak.Record`, or a ragged, structured or masked NumPy array.
    store, path, storage_options
        As in `awkzarr.open`.
    mode
        `"w-"` creates; `"w"` replaces an awkzarr dataset, and nothing else; `"a"` appends,
        creating if need be.
    evolve
        On appending, accept new or missing fields and new members of unions.
    pack
        Leave out the content that no row reaches. If False, store every buffer as it is.
    fill_value
        For `Dataset.to_numpy(pad=True)`: a scalar, a structured scalar or a mapping by column.
    compression
        `"auto"`, `"fast"`, `"small"` or None. Each but None chooses a codec for each buffer.
    chunk_bytes
        The most that one chunk holds before compression. Smaller chunks make single rows
        cheaper, and larger ones compress better.
    encoding
        Maps a column (a pattern, or `"*"` for all values) to a dict of Zarr's own `"filters"`,
        `"compressors"` and `"chunks"` (in items), for its values. zarr-python encodes these.
    zarr_format
        3, or 2 for an export that cannot be changed later. By default that of the group that
        it goes in, or else 3.
    durable
        Make a first write to a local disk survive a power cut. Later changes always do.
    progress
        Show a bar. By default there is one in a terminal or notebook after two seconds.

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
    options = Options(compression, chunk_bytes, encoding)
    batch, location = as_batch(data, fill_value, pack=pack), locate(store, path, storage_options)
    with (
        Destination(location, mode, evolve=evolve, zarr_format=zarr_format, durable=durable) as to,
        Progress(progress, "Writing") as bar,
    ):
        part = to.write(batch.tree, to.settings(options, to.joined([batch.tree])), bar)
        return _dataset(location, to.commit([part], batch.header))


class Writer:
    """Write batch after batch in bounded memory, and commit them all at once.

    Leaving the `with` block commits; an exception in it commits nothing. The attrs are those of
    the first batch. Threads can share a Writer, and take turns.

    Parameters
    ----------
    part_bytes
        How much to gather in memory before writing a part. It needs about twice this.
    store, path, mode, evolve, fill_value, compression, chunk_bytes, encoding, zarr_format, \
durable, progress, storage_options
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
        fill_value: Any = None,
        compression: str | None = "auto",
        chunk_bytes: int | None = None,
        encoding: Encodings | None = None,
        zarr_format: int | None = None,
        durable: bool = False,
        part_bytes: int = PART_BYTES,
        progress: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = Options(compression, chunk_bytes, encoding)
        part_bytes = positive(part_bytes, "part_bytes")
        self._location = locate(store, path, storage_options)
        self._destination = Destination(
            self._location, mode, evolve=evolve, zarr_format=zarr_format, durable=durable
        )
        self._progress = Progress(progress, "Writing")
        self._stream: Stream | None = Stream(
            self._destination,
            options,
            None if fill_value is None else partial(fill_values_for, fill_value),
            part_bytes,
            self._progress,
        )
        self._dataset: Dataset | None = None
        self._lock = threading.Lock()

    def _open(self) -> Stream:
        if self._stream is None:
            raise ValueError(f"{self._location.store.name}: this Writer is closed")
        return self._stream

    def write(self, batch: Any) -> None:
        """Add rows. A batch whose type is refused is left out, and the Writer stays usable.

        What a filter in `encoding` refuses shows only when its part is written, and ends the write.
        """
        prepared = as_batch(batch)
        with self._lock:
            self._open().add(prepared)

    def close(self) -> Dataset:
        """Commit, as the end of the `with` block does."""
        with self._lock:
            if self._dataset is None:
                stream, self._stream = self._open(), None
                with self._destination, self._progress:
                    self._dataset = _dataset(self._location, stream.commit())
            return self._dataset

    def abort(self) -> None:
        """Commit nothing, and remove what was written. After `close`, it does nothing."""
        with self._lock:
            if self._stream is not None:
                self._stream = None
                with self._progress:
                    self._destination.abandon(AwkzarrError("the write was aborted"))

    @property
    def dataset(self) -> Dataset:
        """The dataset as the commit left it."""
        if self._dataset is None:
            raise ValueError(f"{self._location.store.name}: this Writer has not committed")
        return self._dataset

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None:
            self.abort()
        elif self._stream is not None:
            self.close()


@dataclass(frozen=True)
class Part:
    """A receipt from `write_part`, for `commit`. It is small and can be pickled."""

    name: str
    rows: int
    _entry: PartEntry = field(repr=False)
    _header: Header = field(repr=False, compare=False)


def write_part(
    data: Any,
    store: StoreLike,
    *,
    path: str | None = None,
    pack: bool = True,
    fill_value: Any = None,
    compression: str | None = "auto",
    chunk_bytes: int | None = None,
    encoding: Encodings | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Part:
    """Write rows from any thread or process. No reader sees them until `commit`.

    The arguments are those of `awkzarr.to_zarr`.

    Examples
    --------
    >>> parts = [awkzarr.write_part([[n]], "parts.zarr") for n in range(3)]
    >>> awkzarr.commit("parts.zarr", parts).read().to_list()
    [[0], [1], [2]]
    """
    options = Options(compression, chunk_bytes, encoding)
    batch = as_batch(data, fill_value, pack=pack)
    destination = _for_parts(locate(store, path, storage_options), "w")
    entry = destination.write(
        batch.tree, destination.settings(options, batch.tree.node), SILENT
    ).entry
    return Part(entry.name, entry.rows, entry, batch.header._replace(is_record=False))


def commit(
    store: StoreLike,
    parts: Iterable[Part],
    *,
    path: str | None = None,
    mode: Mode = "w-",
    evolve: bool = False,
    durable: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Make parts from `write_part` visible, in the given order, all at once.

    The other arguments are those of `awkzarr.to_zarr`. A new dataset takes the first part's attrs.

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
    if len({part.name for part in parts}) < len(parts):
        raise ConflictError(f"{location.store.name}: a part is listed twice")
    destination = _for_parts(location, mode, evolve=evolve, durable=durable)
    try:
        new = stored_parts.load(destination.store, 3, [part._entry for part in parts], None)
    except stored_parts.MissingObject as error:
        raise ConflictError(
            f"{location.store.name}: the part {error.part} is not there. It was vacuumed, or "
            "written to another store, such as a worker's copy of one in memory."
        ) from None
    return _dataset(location, destination.commit(new, parts[0]._header if parts else NO_HEADER))


def _for_parts(location: Location, mode: str, **options: bool) -> Destination:
    if not location.root.mutable:
        raise AwkzarrError(
            f"{location.store.name}: a zip file is written in one go. Use to_zarr or a Writer."
        )
    return Destination(location, mode, zarr_format=3, **options)
