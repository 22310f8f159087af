"""A change whose result no reader would accept is refused, and changes nothing."""

import awkward as ak
import numpy as np
import pytest
from awkward import contents as c

import awkzarr
from tests.support.samples import index, leaf
from tests.support.stores import files


def nested(depth):
    layout = leaf([1])
    for _ in range(depth - 1):
        layout = c.RegularArray(layout, 1)
    return ak.Array(layout)


def assert_refused(store, change, message):
    before = files(store)
    with pytest.raises(ValueError, match=message):
        change()
    assert files(store) == before
    assert awkzarr.open(store).verify()


def test_a_field_that_would_be_too_deep(store):
    ak.to_zarr([{"x": 1}], store)
    assert_refused(store, lambda: awkzarr.add_fields(store, {"y": nested(100)}), "100 nodes deep")
    assert awkzarr.add_fields(store, {"y": nested(99)}).fields == ["x", "y"]


def test_a_field_that_would_be_too_deep_only_in_one_parts_own_form(store):
    ak.to_zarr(ak.Array([{"x": 1}, {"x": 2}])[[1]], store)
    ak.to_zarr([{"x": 3}], store, mode="a")
    values = ak.Array(c.RegularArray(nested(98).layout, 0, 2))
    assert_refused(store, lambda: awkzarr.add_fields(store, {"y": values}), "100 nodes deep")


def test_an_option_that_would_be_too_deep(store):
    ak.to_zarr(nested(100), store)
    assert_refused(store, lambda: ak.to_zarr([None], store, mode="a"), "100 nodes deep")
    with awkzarr.Writer(store, mode="a") as writer:
        with pytest.raises(ValueError, match="100 nodes deep"):
            writer.write([None])
        writer.write(nested(100))
    assert len(writer.dataset) == 2


@pytest.mark.parametrize("mode", ["w", "a"])
def test_too_many_rows(mode, store):
    ak.to_zarr([{}], store)
    parts = [awkzarr.write_part(c.RecordArray([], [], 2**44), store) for _ in range(2)]
    assert_refused(store, lambda: awkzarr.commit(store, parts, mode=mode), "limit of the format")


def test_parts_whose_items_would_be_too_many_for_one_are_not_merged(store):
    row = c.ListOffsetArray(index([0, 2**44]), c.RecordArray([], [], 2**44))
    for _ in range(2):
        ak.to_zarr(row, store, mode="a")
    assert awkzarr.compact(store).verify().parts == 2
    with awkzarr.Writer(store, mode="a") as writer:
        writer.write(row)
        writer.write(row)
    assert ak.num(writer.dataset.read()).to_list() == [2**44] * 4


def test_a_chunk_that_would_be_too_large(store, monkeypatch):
    ak.to_zarr([1], store)
    monkeypatch.setattr("awkzarr._core.format.part.MAX_CHUNK_BYTES", 1000)
    options = {"mode": "a", "encoding": {"*": {"chunks": 500}}}
    assert_refused(store, lambda: ak.to_zarr(np.arange(500), store, **options), "limit")


def test_a_manifest_that_would_be_too_large(store, monkeypatch):
    ak.to_zarr(ak.Array([1], attrs={"text": "a" * 3000}), store)
    monkeypatch.setattr(
        "awkzarr._core.format.documents.MAX_BYTES", len(files(store)["zarr.json"]) + 10
    )
    assert_refused(store, lambda: ak.to_zarr([2], store, mode="a"), "larger than")


def test_statistics_that_would_be_too_large(store, monkeypatch):
    wide = ak.Array([{f"x{i}": i for i in range(300)}])
    ak.to_zarr(wide, store)
    before = files(store)
    monkeypatch.setattr("awkzarr._core.format.part_document.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="statistics are larger than"):
        ak.to_zarr(wide, store, mode="a")
    assert files(store) == before


def test_batches_whose_shape_would_be_too_large_for_one_part(store):
    fields = [c.NumpyArray(np.zeros((1, 2**44, 0))), leaf([1.5])]
    row = c.RecordArray(fields, ["shaped", "flat"])
    ak.to_zarr(row, store)

    def write_two():
        with awkzarr.Writer(store, mode="a") as writer:
            writer.write(row)
            writer.write(row)

    assert_refused(store, write_two, "limit of the format")
