"""From what users pass as `data` to batches."""

from collections.abc import Iterator, Mapping

import awkward as ak

from awkzarr._dataset import Dataset
from awkzarr._format.manifest import FillValues, encode_fill_values
from awkzarr._nodes import plan
from awkzarr._nodes.base import Node, Path
from awkzarr._numpy.fills import resolve_fill_values
from awkzarr._numpy.numpy_io import from_numpy
from awkzarr._read import stretches
from awkzarr._read.view import View
from awkzarr._write.batch import Batch, prepare

# How much of a Dataset is read at a time while it is copied.
_STRETCH_BYTES = 32 << 20


def _as_awkward(data: object) -> ak.Array | ak.Record:
    if isinstance(data, ak.Array | ak.Record):
        return data
    if isinstance(data, ak.record.Record):
        return ak.Record(data)
    if isinstance(data, ak.ArrayBuilder):
        return data.snapshot()
    if isinstance(data, Dataset):
        return data.read()
    if type(data).__module__.partition(".")[0] in ("dask", "dask_awkward"):
        raise TypeError("use awkzarr.dask.to_zarr for a Dask collection")
    if isinstance(data, dict):
        return ak.Array({name: _as_awkward(column) for name, column in data.items()})
    if isinstance(data, str) and not data.lstrip().startswith("["):
        raise TypeError("the data comes first and the store second: to_zarr(array, store)")
    converted = from_numpy(data)
    return ak.Array(data) if converted is None else converted


def as_batch(data: object, fill_value: object = None, *, pack: bool = True) -> Batch:
    """All of the data, in memory."""
    own = data._view.fill_values() if isinstance(data, Dataset) else {}
    return _batch(data, _as_awkward(data), own, fill_value, pack=pack)


def as_batches(data: object, fill_value: object = None, *, pack: bool = True) -> Iterator[Batch]:
    """One batch, or several if the data is not in memory and may not fit there."""
    if isinstance(data, Dataset) and pack and not data._view.source.is_record:
        return _from_view(data._view, fill_value)
    return iter([as_batch(data, fill_value, pack=pack)])


def _from_view(view: View, fill_value: object) -> Iterator[Batch]:
    for tree in stretches.trees(view, view.all, _STRETCH_BYTES):
        yield _batch(None, view.wrap(plan.build(tree)), view.fill_values(), fill_value, pack=True)


def _batch(
    data: object,
    array: ak.Array | ak.Record,
    own_fill_values: Mapping[Path, object],
    fill_value: object,
    *,
    pack: bool,
) -> Batch:
    rows = ak.Array(array.layout.array) if isinstance(array, ak.Record) else array
    fill_values = {**own_fill_values, **resolve_fill_values(data, rows, fill_value)}
    return prepare(array, fill_values, sets_fill_values=fill_value is not None, pack=pack)


def fill_values_for(fill_value: object, node: Node) -> FillValues:
    """For the columns of a form."""
    empty = ak.Array(plan.build(plan.empty(node)))
    return encode_fill_values(resolve_fill_values(None, empty, fill_value))
