"""`items=` on generated layouts, compared with awkward's masking and with plain Python."""

import os

import awkward as ak
import numpy as np
import pytest
from awkward import contents as c

import awkzarr
from tests.support.exact import form
from tests.support.random_layouts import Layouts

SEEDS = range(int(os.environ.get("AWKZARR_EXAMPLES", "60")) // 3)


def stored(array, store, random):
    """The array as a dataset of two parts, in which some rows have been deleted and replaced."""
    awkzarr.to_zarr(array, store, pack=bool(random.integers(2)))
    ds, order = awkzarr.to_zarr(array, store, mode="a"), [*range(len(array))] * 2
    if random.integers(2):
        ds, order[1:3] = awkzarr.update_rows(ds, array[[4, 0]], rows=[1, 2]), (4, 0)
        ds, order = awkzarr.delete_rows(ds, rows=[0]), order[1:]
    return ds, order


def kept(lists, is_kept):
    return None if lists is None else [one for one in lists if is_kept(one)]


def exceeds(value, limit):
    return value is not None and limit is not None and value > limit


def assert_reads_as(cut, expected, random):
    found = cut.read()
    assert found.to_list() == expected
    assert form(found) == form(cut.form.length_zero_array())
    assert ak.is_valid(found)
    assert cut.read(virtual=True).to_list() == expected
    assert [row for batch in cut.batches(5) for row in batch.to_list()] == expected
    rows = random.integers(0, len(expected), 6)
    assert cut[rows].to_list() == [expected[row] for row in rows]
    assert "\n" in repr(cut.head())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cut_equals_awkwards_masking(seed, store):
    make = Layouts(seed)

    def jets(count):
        return make.records(count, pt=make.numbers, name=make.strings, hits=make.number_lists)

    array = ak.Array(make.record(9, met=make.numbers, jets=lambda n: make.lists(n, jets)))
    ds, order = stored(array, store, make.random)
    mask = ak.from_regular(array.jets.pt, axis=None) > ak.fill_none(array.met, 100)
    masked = ak.from_regular(array.jets, axis=None)[ak.fill_none(mask, False, axis=-1)].to_list()
    expected = [{"met": array.met.to_list()[row], "jets": masked[row]} for row in order]
    assert_reads_as(ds.select(items="jets.pt > met"), expected, make.random)


@pytest.mark.parametrize("seed", SEEDS)
def test_cuts_of_lists_inside_lists_equal_python(seed, store):
    make = Layouts(seed)

    def jets(count):
        return make.records(count, pt=make.numbers, hits=make.number_lists)

    def cut_jet(jet):
        return jet and jet | {"hits": kept(jet["hits"], lambda hit: exceeds(hit, jet["pt"]))}

    def cut_row(row):
        some = row and kept(row["jets"], lambda jet: not outer or exceeds(jet and jet["pt"], 2))
        return row and {"jets": some and [cut_jet(jet) for jet in some]}

    array, outer = ak.Array(make.records(9, jets=lambda n: make.lists(n, jets))), seed % 3
    ds, order = stored(array, store, make.random)
    cuts = ["jets.hits > jets.pt", "jets.pt > 2"]
    if outer == 2:
        cut = ds.select(items=cuts[1]).select(items=cuts[0])
    else:
        cut = ds.select(items=cuts[: outer + 1])
    rows = array.to_list()
    assert_reads_as(cut, [cut_row(rows[row]) for row in order], make.random)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_lists_in_a_union_are_cut_and_its_other_members_stay(seed, store):
    make = Layouts(seed)
    members = [make.plain_lists(4, make.numbers), ak.to_layout(["a", "b", "c", "d"])]
    tags, index = make.random.integers(2, size=9).astype("i1"), make.random.integers(4, size=9)
    union = c.UnionArray(ak.index.Index(tags), ak.index.Index(index), members)
    array = ak.Array(c.RecordArray([c.NumpyArray(np.arange(9)), union], ["n", "x"]))
    expected = [
        row
        if isinstance(row["x"], str)
        else row | {"x": [one for one in row["x"] if exceeds(one, row["n"])]}
        for row in array.to_list()
    ]
    assert_reads_as(awkzarr.to_zarr(array, store).select(items="x > n"), expected, make.random)
