"""From what users pass as `data` to batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import awkward as ak

from awkzarr._adapters.fills import resolve_fill_values
from awkzarr._adapters.pandas_index import UnnamedIndex
from awkzarr._api import adapters
from awkzarr._api.cell_array import CellArray
from awkzarr._api.dataset import Dataset
from awkzarr._core.format.encoded import EncodedAttrs
from awkzarr._core.format.manifest import FillValues, encode_fill_values
from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Node
from awkzarr._core.write.batch import Batch, prepare


def as_batch(
    data: object,
    fill_value: object = None,
    *,
    pack: bool = True,
    unnamed_index: UnnamedIndex = False,
) -> Batch:
    """All of the data, in memory.

    `unnamed_index` is None for rows that create a dataset, and `unnamed_index_of` the dataset's
    attrs for rows that join one.
    """
    return _batch(data, adapters.whole(data, unnamed_index), fill_value, pack=pack)


def as_batches(
    data: object,
    fill_value: object = None,
    *,
    pack: bool = True,
    unnamed_index: UnnamedIndex = False,
) -> Iterator[Batch]:
    """One batch, or several if the data is not in memory and may not fit there."""
    if not pack:
        return iter([as_batch(data, fill_value, pack=False, unnamed_index=unnamed_index)])
    arrays = adapters.in_batches(data, unnamed_index)
    return (_batch(data, array, fill_value, pack=True) for array in arrays)


def with_attrs(batch: Batch, attrs: Mapping[str, Any] | None) -> Batch:
    """A batch with some attrs added to its own. An append sets only these on the dataset."""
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


def fill_values_for(fill_value: object, node: Node) -> FillValues:
    """For the columns of a form."""
    empty = ak.Array(plan.build(plan.empty(node)))
    return encode_fill_values(resolve_fill_values(None, empty, fill_value))
