"""`append_grouped`: from a long table to rows with lists."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import awkward as ak

from awkzarr._adapters import duckdb_sort
from awkzarr._adapters.arrow_in import speaks_arrow
from awkzarr._adapters.contract import is_among
from awkzarr._adapters.labels import PANDAS
from awkzarr._api.dataset import Dataset
from awkzarr._api.inputs import as_batch, as_batches
from awkzarr._api.opening import as_dataset, snapshot_of
from awkzarr._core.edit import adding_items
from awkzarr._core.edit.grouping import Grouping
from awkzarr._core.edit.long_tables import LongTable
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly
from awkzarr._core.layout.columns import Columns
from awkzarr._core.progress import Progress
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.location import Location, StoreLike, locate
from awkzarr._core.write.destination import Mode, begin_write
from awkzarr._core.write.options import ChunkBytes, Compression, Encodings, WriteOptions
from awkzarr._core.write.rows import Batch, Header, RowWrite

# These tables are in memory, though they would be read as streams of several batches.
_IN_MEMORY = {"pyarrow": ("Table",), "polars": ("DataFrame",), "pandas": ("DataFrame",)}


def append_grouped(
    store: StoreLike | Dataset,
    table: object,
    *,
    by: Columns,
    into: str,
    order_by: Columns | None = None,
    per_row: Columns = (),
    path: str | None = None,
    mode: Mode = "a",
    evolve: bool = False,
    compression: Compression = ...,
    chunk_bytes: ChunkBytes = ...,
    encoding: Encodings = ...,
    bundle: bool | None = None,
    zarr_format: int | None = None,
    durable: bool = True,
    progress: bool | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Store a long table as one row for each key, with the key's lines as a list of records.

    The first call creates the dataset. A later call adds items to the rows whose key is there, and
    appends rows for the other keys, in the order of those keys. It makes one commit, and writes
    only the new items, though every eighth call or so also merges those of earlier calls. If
    another writer changes the same rows meanwhile, the call waits its turn.

    Parameters
    ----------
    store
        A store, or a Dataset. The latest version takes the items.
    table
        A table that `awkzarr.to_zarr` takes, or an iterable of such tables. A stream or an iterable
        may be larger than memory. Past 64 MB it needs the extra `convert`, and room in the folder
        for temporary files: up to three times its size.
    by
        The key: a column or a list of columns, perhaps a pandas index. Keys compare as in
        `Dataset.lookup`. A key that is None or NaN is refused.
    into
        The name of the list, whose items have all the other columns.
    order_by
        The column or columns that sort each list, with None last. Lines that tie keep their order.
        Stored items never move: a new item goes after the last one that does not sort after it.
        Without `order_by`, new items go at the end.
    per_row
        Columns to keep once in each row, and not in the items. A value that differs within a key,
        or from a stored value other than None or NaN, is refused. A later call need not name
        these columns again. New rows get None in the rows' columns that the table lacks.
    mode
        `"a"` creates or adds, `"w"` replaces a dataset, and `"w-"` only creates one.
    evolve
        Accept items with other fields than the dataset's, or than another batch's, and new columns
        of the rows. A table's column that has only None or NaN fits any stored type without this.
    path, compression, chunk_bytes, encoding, bundle, zarr_format, durable, progress, message, \
storage_options
        As in `awkzarr.to_zarr`. `encoding` names columns as the dataset has them, as in "obs.t".

    Examples
    --------
    >>> monday = {"bird": ["b", "a", "b"], "t": [3, 1, 1]}
    >>> _ = awkzarr.append_grouped("birds.zarr", monday, by="bird", into="obs", order_by="t")
    >>> tuesday = {"bird": ["c", "b"], "t": [5, 2]}
    >>> ds = awkzarr.append_grouped("birds.zarr", tuesday, by="bird", into="obs", order_by="t")
    >>> ds.read().bird.to_list(), ds.read().obs.t.to_list()
    (['a', 'b', 'c'], [[1], [1, 2, 3], [5]])
    """
    if not isinstance(into, str) or not into:
        raise TypeError(f'into names the new list, as in into="obs", and cannot be {into!r:.100}')
    if isinstance(table, str | os.PathLike):
        raise TypeError(
            "the store comes first, and then a table in memory or a stream. To group a file, call "
            "awkzarr.convert(file, store, group_by=..., into=...)."
        )
    options = WriteOptions(compression, chunk_bytes, encoding, bundle)
    if isinstance(store, Dataset):
        location = Location(snapshot_of(store, path, storage_options).store, "")
    else:
        location = locate(store, path, storage_options)
    where = location.store.name
    with ExitStack() as stack:
        transaction = begin_write(
            location, mode, zarr_format=zarr_format, durable=durable, message=message
        )
        write = RowWrite(stack.enter_context(transaction), mode, options, evolve)
        batches = _batches(table)
        first = next(batches)
        grouping = Grouping.of(first.tree, by, into, order_by, per_row, where)
        header = _header(first.header, grouping)
        # `iter` frees the first batch once it is used; `chain` would keep a bare list alive.
        trees = (one.tree for one in chain(iter([first]), batches))
        del first
        lines = LongTable(trees, grouping, duckdb_sort.places, stack, evolve=evolve)
        bar = stack.enter_context(Progress(progress, "Writing"))
        state = adding_items.append_grouped(write, lines, grouping, header, bar)
    return as_dataset(Snapshot(location.store, state), store)


def _is_table(data: object) -> bool:
    return (
        isinstance(data, ak.Array | Dataset) or is_among(type(data), PANDAS) or speaks_arrow(data)
    )


def _batches(table: Any) -> Iterator[Batch]:
    """Return a table as one batch if it is in memory already, and otherwise as it comes."""
    if is_among(type(table), _IN_MEMORY):
        return iter([as_batch(table)])
    # pandas' reader of chunks is an iterator. A stream of Arrow's is one too, and is one table.
    if isinstance(table, Iterator | list | tuple) and not speaks_arrow(table):
        first = list(islice(rest := iter(table), 1))
        if first and _is_table(first[0]):
            found = (batch for one in chain(iter(first), rest) for batch in as_batches(one))
            # The caller may fill the same buffers with its next table.
            return (one._replace(tree=assembly.copied(one.tree)) for one in found)
        table = first + list(rest) if rest is table else table
    return as_batches(table)


def _header(header: Header, grouping: Grouping) -> Header:
    """Return what a new dataset takes from the table's first batch besides its rows."""
    own = {*grouping.by, *grouping.per_row}
    fill_values = [
        (path if own.issuperset(path[:1]) else (grouping.into, *path), value)
        for path, value in header.fill_values
    ]
    return Header(column_attrs.after_grouping(header.attrs), fill_values)
