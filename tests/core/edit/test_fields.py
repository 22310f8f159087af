import awkward as ak
import numpy as np
import pytest

import awkzarr
from tests.support.samples import events
from tests.support.stores import files

ARRAY = events(40)


def _arrays(store):
    return {key: data for key, data in files(store).items() if "/c." in key}


def test_only_the_new_buffers_are_written(store):
    ak.to_zarr(ARRAY[:25], store)
    ak.to_zarr(ARRAY[25:], store, mode="a")
    before = _arrays(store)
    iso, label = ARRAY.muons.pt * 2, ak.Array([f"row {i}" for i in range(40)])
    ds = awkzarr.add_fields(store, {"muons.iso": iso, ("a.b",): label})
    expected = ak.with_field(ak.with_field(ARRAY, iso, ("muons", "iso")), label, "a.b")
    assert ds.read().to_list() == expected.to_list()
    assert (
        str(ds["muons"].type.content) == "var * Momentum[pt: float32, eta: float32, iso: float32]"
    )
    added = {key.split("-", 2)[2] for key in _arrays(store).keys() - before.keys()}
    assert added == {"muons.iso-data/c.0", "a.b-offsets/c.0", "a.b-data/c.0"}
    awkzarr.vacuum(store, older_than=0)
    assert before.items() <= _arrays(store).items()
    assert awkzarr.open(store).verify().rows == 40


@pytest.mark.parametrize("pack", [True, False])
@pytest.mark.parametrize(
    "rearrange",
    [
        lambda a: a[::-1],
        lambda a: a[[3, 3, 7, 3]],
        lambda a: a[5:9],
        lambda a: ak.mask(a, a.id % 3 == 0),
        lambda a: ak.mask(a, a.id < 0),
        lambda a: ak.Array({"jets": a.jets[ak.argsort(a.jets.pt)]}),
        lambda a: ak.Array({"jets": a.jets[[1, 1, 2]]}),
        lambda a: ak.Array({"jets": ak.pad_none(a.jets, 3, clip=True)}),
        lambda a: ak.unflatten(a, [30, 0, 10]),
    ],
)
def test_values_line_up_in_any_layout(rearrange, pack, store):
    array = rearrange(ARRAY)
    ds = ak.to_zarr(array, store, pack=pack)
    # These differ between rows that share their stored records.
    values = ak.from_regular(array.jets.pt, axis=None) + np.arange(len(array))
    found = awkzarr.add_fields(ds, {"jets.new": values}).read()
    assert found.jets.new.to_list() == values.to_list()
    assert found.jets.eta.to_list() == array.jets.eta.to_list()


def test_a_field_is_added_across_parts_of_different_types(store):
    for batch in ([{"n": 1}], [{"n": 2, "hits": []}], [{"n": 3, "hits": [{"x": 1}]}]):
        ak.to_zarr(batch, store, mode="a", evolve=True)
    ds = awkzarr.add_fields(store, {"hits.y": [None, [], [5]]})
    assert ds["hits"].read().to_list() == [None, [], [{"x": 1, "y": 5}]]


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"new": [1, 2]}, ValueError, "2 rows, and the dataset has 40"),
        ({"muons.iso": ARRAY.jets.pt}, ValueError, "list lengths"),
        ({"muons.iso": ARRAY.met}, ValueError, "must be lists"),
        ({"muons.iso": ak.mask(ARRAY.muons.pt, ARRAY.id > 0)}, ValueError, "None where"),
        ({"fine": ARRAY.met, "met": ARRAY.met}, ValueError, 'already is a column "met"'),
        ({"muon.iso": ARRAY.muons.pt}, KeyError, 'Did you mean "muons"'),
        ({"met.x": ARRAY.met}, TypeError, "fields go in records"),
    ],
)
def test_values_that_do_not_fit_change_nothing(fields, error, message, store):
    ak.to_zarr(ARRAY, store)
    before = files(store)
    with pytest.raises(error, match=message):
        awkzarr.add_fields(store, fields)
    assert files(store) == before


def test_a_dataset_whose_rows_have_changed_is_refused(store):
    ak.to_zarr([{"x": 1}], store)
    ds = ak.to_zarr([{"x": 2}], store, mode="a")
    awkzarr.vacuum(awkzarr.compact(awkzarr.update_attrs(store, {"a": 1})))
    assert awkzarr.add_fields(ds, {"y": [3, 4]}).fields == ["x", "y"]
    ak.to_zarr([{"x": 5}, {"x": 6}], store, mode="w")
    with pytest.raises(awkzarr.ConflictError, match="rows have changed"):
        awkzarr.add_fields(ds, {"z": [3, 4]})


def test_attrs_are_updated_or_replaced(store):
    old = ak.to_zarr(ak.Array([1], attrs={"a": 1, "b": 2}), store)
    awkzarr.update_attrs(store, {"b": (3,)})
    assert dict(awkzarr.update_attrs(old, {"c": None}).attrs) == {"a": 1, "b": (3,), "c": None}
    assert dict(old.attrs) == {"a": 1, "b": 2}
    awkzarr.update_attrs(store, {}, replace=True)
    assert not ak.from_zarr(store).attrs


def test_a_field_goes_inside_one_that_is_added_with_it(store):
    ds = ak.to_zarr([{"a": 1}, {"a": 2}], store)
    ds = awkzarr.add_fields(ds, {"b": ak.Array([{"x": 1}])[[0, 0]], "b.y": [1, 2]})
    assert ds["b"].read().to_list() == [{"x": 1, "y": 1}, {"x": 1, "y": 2}]


def test_a_masked_array_keeps_its_fill_value(store, tmp_path):
    masked = np.ma.masked_array([1, 2], [True, False], fill_value=-9)
    ds = awkzarr.add_fields(ak.to_zarr({"x": [5, 6]}, store, fill_value=0), {"m": masked})
    whole = ak.to_zarr({"x": [5, 6], "m": masked}, tmp_path / "whole", fill_value={"x": 0})
    assert dict(ds.fill_values) == dict(whole.fill_values) == {("x",): 0, ("m",): -9}


@pytest.mark.parametrize("pack", [True, False])
@pytest.mark.parametrize(
    ("array", "values"),
    [
        (ak.Array([None, {"x": 2}]), [5, 6]),
        (ak.mask(ak.Array([{"x": 1}, {"x": 2}]), [False, True]), [5, 6]),
        (ak.mask(ak.Array([{"x": 1}, {"x": 2}]), [False, False]), ["a", "b"]),
        (ak.Array([[], [{"x": 2}]]), [[], [5]]),
        (ak.Array([[{"x": 1}], [], []])[1:], ak.Array([[1.5], [], []])[1:]),
    ],
)
def test_the_type_of_a_new_field_does_not_depend_on_the_parts(array, values, pack, tmp_path):
    one = awkzarr.add_fields(ak.to_zarr(array, tmp_path / "one"), {"y": values})
    for rows in (array[:1], array[1:]):
        ak.to_zarr(rows, tmp_path / "two", mode="a", pack=pack)
    two = awkzarr.add_fields(tmp_path / "two", {"y": values})
    assert two.type == one.type
    assert two.read().to_list() == one.read().to_list()
    # The records lie in an option or in lists.
    assert not two.form.content.content("y").is_option
