"""Puts the same columns at the top of the rows, inside options, lists or unions."""

import awkward as ak
import numpy as np
import pyarrow as pa
from zarr.storage import MemoryStore

import awkzarr

PLACES = ["top", "option", "list", "union"]


def _layout(column):
    """A column as it is read back, with its logical types and without an option."""
    column = ak.Array(column) if isinstance(column, list | np.ndarray) else column
    data = pa.table({"x": column}) if isinstance(column, pa.Array) else {"x": column}
    layout = awkzarr.to_zarr(data, MemoryStore())["x"].read().layout
    if layout.is_indexed:
        index = ak.index.Index64(np.asarray(layout.index, np.int64))
        return ak.contents.IndexedArray(index, layout.content, parameters=layout.parameters)
    return layout.content if layout.is_option else layout


def placed(store, place, text, **columns):
    """A dataset, and a text with the name of each column in place of its `{name}`.

    Row `i` has the columns' values number `i`. In an option or a union, a last row has none.
    """
    record = ak.contents.RecordArray(list(map(_layout, columns.values())), list(columns))
    count = record.length
    if place == "option":
        record = ak.contents.IndexedOptionArray(ak.index.Index64([*range(count), -1]), record)
    elif place == "list":
        record = ak.contents.ListOffsetArray(ak.index.Index64(np.arange(count + 1)), record)
    elif place == "union":
        tags, index = ak.index.Index8([0] * count + [1]), ak.index.Index64([*range(count), 0])
        record = ak.contents.UnionArray(tags, index, [record, ak.to_layout(["other"])])
    ds = awkzarr.to_zarr(ak.Array({"id": np.arange(record.length), "r": record}), store)
    return ds, text.format(**{name: f"r.{name}" for name in columns})


def kept(ds, place, where):
    return ds.read(where=f"any({where})" if place == "list" else where).id.to_list()


def field_of(ds, text):
    """What `add_fields` stores for an expression; for `placed` columns, only their rows' values."""
    found = awkzarr.add_fields(ds, {"new": text}, replace=True)["new"].read()
    if "r" not in ds.fields:
        return found
    return found[:, 0] if found.ndim > 1 else ak.drop_none(found)
