"""Turns the `data` argument of a write into batches.

A Dataset or a CellArray is read here. Every other kind of input goes to `_adapters/inputs.py`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import awkward as ak

from awkzarr._adapters import inputs
from awkzarr._api.cells import CellArray
from awkzarr._api.dataset import Dataset
from awkzarr._core.format.column_attrs import UnnamedIndex
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import NO_SETTINGS, StoredSettings
from awkzarr._core.layout.fill_values import resolve_fill_values
from awkzarr._core.read import batches
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Concatenation
from awkzarr._core.read.view import View
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.rows import Batch, prepare


def in_batches(data: Any, unnamed_index: UnnamedIndex = False) -> Iterator[ak.Array | ak.Record]:
    """Return the rows of some data as arrays. Data that is not in memory gives several."""
    data = data.dataset if isinstance(data, CellArray) else data
    if not isinstance(data, Dataset) or (view := data._view).source.is_record:
        return inputs.in_batches(_loaded(data), unnamed_index)
    trees = batches.trees(view, view.all, inputs.BATCH_BYTES)
    return (view.wrap(view.layout(tree)) for tree in trees)


def whole(data: object, unnamed_index: UnnamedIndex = False) -> ak.Array | ak.Record:
    """Return all the rows of some data as one array in memory."""
    return inputs.whole(_loaded(data), unnamed_index)


def _loaded(data: Any) -> Any:
    """Read the data if it is a Dataset or a CellArray, and any such columns of a dict."""
    if isinstance(data, Dataset | CellArray):
        return (data if isinstance(data, Dataset) else data.dataset).read()
    if isinstance(data, tuple) and hasattr(data, "_asdict"):
        data = data._asdict()
    return {name: _loaded(one) for name, one in data.items()} if isinstance(data, dict) else data


def settings_of_view(view: View) -> StoredSettings:
    """Return the settings that a copy of a view inherits, keyed by the view's column paths.

    A view of several stores has the settings of the first store.
    """
    if view.origin is not None:
        # The view's columns are rearranged, so drop the encodings of single columns. Keep only an
        # encoding that was given for the whole dataset.
        return settings_of_view(view.origin).moved(lambda path: None if path else path)
    source = view.source
    while isinstance(source, Concatenation):
        source = source.sources[0]
    if not isinstance(source, Snapshot):
        return NO_SETTINGS
    return source.state.settings.inside(view.prefix)


def source_settings(data: object) -> StoredSettings | None:
    """Return the settings of a Dataset or a CellArray that is copied, and None for other data."""
    data = data.dataset if isinstance(data, CellArray) else data
    return settings_of_view(data._view) if isinstance(data, Dataset) else None


def options_for(data: object, options: WriteOptions) -> WriteOptions:
    """Return the options for writing some data. A copy inherits the settings of its source."""
    source = source_settings(data)
    return options if source is None else options.copying(source)


def as_batch(
    data: object,
    fill_value: object = None,
    *,
    pack: bool = True,
    unnamed_index: UnnamedIndex = False,
) -> Batch:
    """Return all of the data as one batch in memory.

    `unnamed_index` says whether a table's unnamed index becomes a column; see `UnnamedIndex`. Pass
    None for a new dataset, and the dataset's own rule for rows that join one.
    """
    return _batch(data, whole(data, unnamed_index), fill_value, pack=pack)


def as_batches(
    data: object,
    fill_value: object = None,
    *,
    pack: bool = True,
    unnamed_index: UnnamedIndex = False,
) -> Iterator[Batch]:
    """Return the data as one batch, or as several if it is not in memory and may not fit there."""
    if not pack:
        return iter([as_batch(data, fill_value, pack=False, unnamed_index=unnamed_index)])
    arrays = in_batches(data, unnamed_index)
    return (_batch(data, array, fill_value, pack=True) for array in arrays)


def with_attrs(batch: Batch, attrs: Mapping[str, Any] | None) -> Batch:
    """Return a batch with `attrs` added to its own. An append stores only the added attrs."""
    if attrs is None:
        return batch
    if not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must map names to values, not be a {type(attrs).__name__}")
    joined = EncodedAttrs.of(batch.header.attrs.decoded() | dict(attrs))
    header = batch.header._replace(attrs=joined, updated_attrs=EncodedAttrs.of(attrs))
    return batch._replace(header=header)


def _batch(data: object, array: ak.Array | ak.Record, fill_value: object, *, pack: bool) -> Batch:
    rows = ak.Array(array.layout.array) if isinstance(array, ak.Record) else array
    data = data.dataset if isinstance(data, CellArray) else data
    own = data._view.fill_values() if isinstance(data, Dataset) else {}
    fill_values = own | resolve_fill_values(data, rows, fill_value)
    return prepare(array, fill_values, sets_fill_values=fill_value is not None, pack=pack)
