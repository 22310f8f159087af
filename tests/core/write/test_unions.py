"""Each row stays in the member of a union that it was committed to."""

import awkward as ak
import numpy as np
import pytest
from awkward import contents as c

import awkzarr
from tests.support.exact import assert_exact
from tests.support.samples import categorical, index
from tests.support.stores import document, forge
from tests.support.ways import by_appends

LISTS = ak.concatenate([[[1]], [["a"]]])
TWO_RECORDS = ak.concatenate([[{"x": 3, "y": 4}], [{"x": 5}]])


def append(store, *batches):
    return by_appends(store, batches, evolve=True)


@pytest.mark.parametrize("nones", [True, False])
@pytest.mark.parametrize("virtual", [True, False])
def test_members_stay_apart_when_only_a_common_field_is_read(nones, virtual, store):
    none = None if nones else 0
    ints = [{"id": 2**53 + 1, "a": 1, "b": 2}, {"id": 7, "a": none, "b": none}]
    union = ak.concatenate([ints, [{"id": 0.5, "c": 3}, {"id": 1.5, "c": none}]])
    ds = ak.to_zarr(union, store)
    found = ds.read(columns="id", rows=[2, 0], virtual=virtual)
    assert repr(found.to_list()) == repr([{"id": 0.5}, {"id": 2**53 + 1}])
    assert np.asarray(ak.materialize(found).layout.tags).tolist() == [1, 0]
    rows = [row["id"] for batch in ds.batches(3, columns="id") for row in batch.to_list()]
    assert repr(rows) == repr([2**53 + 1, 7, 0.5, 1.5])


@pytest.mark.parametrize("compacted", [True, False])
def test_a_later_member_does_not_take_earlier_rows(compacted, store):
    append(store, [{"x": 1}], [{"x": 2, "y": 2}, "s"])
    if compacted:
        awkzarr.compact(store)
    expected = [{"x": 1, "y": None}, {"x": 2, "y": 2}, "s", {"x": 3, "y": 4}, {"x": 5}]
    assert append(store, TWO_RECORDS).read().to_list() == expected
    assert ak.from_zarr(store).to_list() == expected
    (store / "zarr.json").unlink()
    assert ak.from_zarr(store).to_list() == expected


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: ak.Array({"f": ak.unflatten(a, 1)})])
def test_members_that_awkward_would_merge_are_merged(wrap, store):
    batches = [wrap(LISTS), wrap(ak.Array([[1, "a"]])), wrap(LISTS[::-1])]
    ds, expected = append(store, *batches), [row for one in batches for row in one.to_list()]
    assert ak.validity_error(ds.read()) == ""
    assert ds.type.content == batches[1].type.content
    assert ds.read().to_list() == ds.read(virtual=True).to_list() == expected
    assert ds[[4, 1, 2, 1]].to_list() == [expected[i] for i in (4, 1, 2, 1)]
    assert awkzarr.compact(store).read().to_list() == expected


def test_merging_renumbers_the_members_after_it(store):
    ds = append(store, ak.concatenate([LISTS, [{"x": 1}]]), [{"x": 2}], [[1, "a"]])
    assert str(ds.type.content) == "union[var * union[int64, string], {x: int64}]"
    assert ds.read().to_list() == [[1], ["a"], {"x": 1}, {"x": 2}, [1, "a"]]


def test_a_field_is_added_to_records_from_merged_members(store):
    append(store, ak.concatenate([[{"v": 1}], [{"v": "a"}]]), [{"v": 2}, {"v": "b"}])
    found = awkzarr.add_fields(store, {"n": [0, 1, 2, 3]}).read()
    assert found.to_list() == [{"v": v, "n": n} for n, v in enumerate([1, "a", 2, "b"])]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ak.concatenate([np.ones((1, 2)), [["a"]]]), np.ones((1, 3)), "from_regular"),
        (categorical([0, 1], [1, "a"]), [True], "both categorical"),
    ],
)
def test_members_that_can_neither_merge_nor_stay_apart_are_refused(old, new, message, store):
    ak.to_zarr(old, store)
    with pytest.raises(awkzarr.TypeMismatchError, match=message):
        append(store, new)


def test_a_union_that_came_with_mergeable_members_keeps_them(store):
    members = [ak.to_layout([2**53 + 1]), ak.to_layout([0.5])]
    union = ak.Array(c.UnionArray(index([0, 1], "i1"), index([0, 0]), members))
    assert_exact(append(store, union, union)[2:], union)
    assert append(store, ["a"]).read().to_list() == [2**53 + 1, 0.5, 2**53 + 1, 0.5, "a"]


def test_mappings_stay_until_their_parts_are_merged(store):
    append(store, [{"x": 1}], [{"x": 2, "y": 2}, "s"], [None], ["t"], TWO_RECORDS)
    mappings = document(store)["mappings"]
    awkzarr.update_attrs(store, {"a": 1})
    assert document(store)["mappings"] == mappings
    awkzarr.compact(store)
    assert "mappings" not in document(store)


def test_data_without_unions_has_no_mappings(store):
    append(store, [{"x": 1}], [{"x": 0.5, "y": "a"}])
    assert "mappings" not in document(store)


@pytest.mark.parametrize("members", [[[[], 9]], [[[], 0]], [[[0] * 500, 1]]])
def test_a_mapping_that_does_not_fit_is_damage(members, store):
    append(store, [1, "a"], ["b"])
    forge(store, lambda manifest: manifest["mappings"][0].update(members=members))
    with pytest.raises(awkzarr.CorruptDataError):
        ak.from_zarr(store)
