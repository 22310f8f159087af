"""Integers that are stored narrower than their dtype come back as they were written."""

import awkward as ak
import numpy as np
import pytest
import zarr

import awkzarr
from awkzarr import CorruptDataError
from tests.support.exact import assert_exact
from tests.support.stores import document, forge, part_folders

LENGTH = 70_000


def stored_dtypes(store, part=0):
    return [one["dtype"] for one in document(part_folders(store)[part])["arrays"]]


@pytest.mark.parametrize(
    ("dtype", "outlier", "stored"),
    [
        ("i8", 127, "int8"),
        ("i8", -128, "int8"),
        ("i8", 128, "uint8"),
        ("i8", 255, "uint8"),
        ("i8", 256, "int16"),
        ("i8", -129, "int16"),
        ("i8", 2**15, "uint16"),
        ("i8", 2**16, "int32"),
        ("i8", -(2**31), "int32"),
        ("i8", 2**32 - 1, "uint32"),
        ("i8", 2**32, "int64"),
        ("i8", -(2**31) - 1, "int64"),
        ("i8", -(2**63), "int64"),
        ("u8", 100, "uint8"),
        ("u8", 2**64 - 1, "uint64"),
        ("u4", 2**16 - 1, "uint16"),
        ("u4", 2**32 - 1, "uint32"),
        ("i4", 2**16, "int32"),
        ("i2", 255, "uint8"),
        ("i1", -5, "int8"),
        ("m8[s]", 5, "int64"),
    ],
)
@pytest.mark.parametrize("at", [0, 12_345, -1])
def test_one_value_anywhere_decides_the_width(dtype, outlier, stored, at, store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.parts.new_buffers._TASK_BYTES", 8000)
    values = np.random.default_rng(0).integers(0, 100, LENGTH).astype(dtype)
    values[at] = outlier
    ds = ak.to_zarr(values, store)
    assert stored_dtypes(store) == [stored]
    assert_exact(ds.read(), ak.Array(values))
    (entry,) = document(part_folders(store)[0])["arrays"]
    assert np.array_equal(zarr.open_array(store / entry["path"])[:].astype(dtype), values)


@pytest.mark.parametrize(
    ("length", "options"),
    [
        (1000, {}),
        (LENGTH, {"compression": None}),
        (LENGTH, {"zarr_format": 2}),
        (LENGTH, {"encoding": {"*": {"chunks": 10_000}}}),
    ],
    ids=str,
)
def test_what_keeps_its_dtype(length, options, store):
    ak.to_zarr(np.arange(length) % 100, store, **options)
    (folder,) = store.glob("parts/*/*data")
    assert zarr.open_array(folder, mode="r").dtype == np.int64


def _columns(random, rows, largest):
    counts = random.poisson(2, rows)
    fields = {
        f"x{i}": random.integers(-top * (i % 2), top, rows)
        for i, top in enumerate([2, 100, 200, 200, 40_000, 40_000, largest, largest])
    }
    maybe = ak.contents.IndexedOptionArray(
        ak.index.Index64(random.integers(-1, 50, rows)), ak.to_layout(np.arange(50.0))
    )
    lists = ak.unflatten(random.integers(0, largest, counts.sum()).astype("u8"), counts)
    return ak.zip(fields | {"lists": lists, "maybe": ak.Array(maybe)}, depth_limit=1)


@pytest.mark.parametrize("bundle", [False, True])
def test_every_way_of_reading_parts_of_different_widths(bundle, store):
    random = np.random.default_rng(0)
    batches = [_columns(random, 40_000, largest) for largest in (100, 2**40, 60_000)]
    for batch in batches:
        ak.to_zarr(batch, store, mode="a", bundle=bundle)
    assert {"int8", "uint8", "int16", "uint16", "int32"} <= set(stored_dtypes(store))
    whole, ds = ak.concatenate(batches), awkzarr.open(store)
    long_runs = np.flatnonzero(np.arange(len(whole)) % 9000 > 3)
    scattered = random.integers(0, len(whole), 500)
    for rows in (slice(None), slice(17, 100_003), [5], scattered, scattered, long_runs):
        assert ds[rows].type == whole[rows].type
        assert ak.array_equal(ds[rows], whole[rows], same_content_types=False)
    assert ak.array_equal(ds.read(virtual=True).lists, whole.lists)
    assert len(ds.read(where="x7 > 50000")) == ak.sum(whole.x7 > 50_000)
    ds.verify()


@pytest.mark.parametrize(
    ("dtype", "claimed"), [("u8", "int8"), ("i2", "int32"), ("i8", "bool"), ("f8", "uint8")]
)
def test_a_data_type_that_cannot_stand_for_the_forms_is_refused(dtype, claimed, store):
    ak.to_zarr((np.arange(LENGTH) % 200).astype(dtype), store)
    forge(part_folders(store)[0], lambda body: body["arrays"][0].update(dtype=claimed))
    with pytest.raises(CorruptDataError, match="dtype that the form needs"):
        ak.from_zarr(store)
