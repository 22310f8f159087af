"""The calls that join rows to a dataset, and the places in a row where a column can lie."""

import awkward as ak
import numpy as np
import pytest
from awkward import contents as c

import awkzarr


def by_appends(store, batches, **options):
    for batch in batches:
        ds = awkzarr.to_zarr(batch, store, mode="a", **options)
    return ds


def by_writer(store, batches, **options):
    with awkzarr.Writer(store, mode="a", **options) as writer:
        for batch in batches:
            writer.write(batch)
    return writer.dataset


def by_parts(store, batches, **options):
    parts = [awkzarr.write_part(batch, store) for batch in batches]
    return awkzarr.commit(store, parts, mode="a", **options)


def by_opening(store, batches, **options):
    stores = [store.with_name(f"{i}.zarr") for i in range(len(batches))]
    for batch, one in zip(batches, stores, strict=True):
        awkzarr.to_zarr(batch, one)
    return awkzarr.open(stores, **options)


each_way = pytest.mark.parametrize("join", [by_appends, by_writer, by_parts, by_opening])
each_write = pytest.mark.parametrize("join", [by_appends, by_writer, by_parts])


def _indexes(layout):
    return ak.index.Index64(np.arange(layout.length))


def _in_union(layout):
    tags = ak.index.Index8(np.zeros(layout.length, "i1"))
    return c.UnionArray(tags, _indexes(layout), [layout, c.NumpyArray(np.zeros(0, bool))])


#: Each puts the values of a column somewhere, and has the function that gets them from there.
PLACES = {
    "flat": (lambda layout: layout, lambda layout: layout),
    "list": (
        lambda layout: c.ListOffsetArray(ak.index.Index64(np.arange(layout.length + 1)), layout),
        lambda layout: layout.content,
    ),
    "option": (
        lambda layout: c.IndexedOptionArray(_indexes(layout), c.RecordArray([layout], ["v"])),
        lambda layout: layout.content.content("v"),
    ),
    "union": (_in_union, lambda layout: layout.content(0)),
}


class Place:
    def __init__(self, name, folder):
        self._wrap, self._unwrap = PLACES[name]
        self._stores = (folder / f"column-{i}.zarr" for i in range(1000))

    def rows(self, values):
        """Rows whose field `x` has some values at this place."""
        layout = awkzarr.to_zarr(values, next(self._stores)).read().layout
        return ak.Array(c.RecordArray([self._wrap(layout)], ["x"]))

    def values(self, ds):
        return self._unwrap(ds.read().layout.content("x"))


@pytest.fixture(params=PLACES)
def place(request, tmp_path):
    return Place(request.param, tmp_path)
