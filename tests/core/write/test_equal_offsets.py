"""Fields with equal offsets are checked and summarised once, and fields that differ are not."""

import awkward as ak
import numpy as np
import pytest

import awkzarr

ROWS = 1000


def lists(offsets, items=None):
    content = ak.contents.NumpyArray(np.arange(offsets[-1] if items is None else items))
    return ak.contents.ListOffsetArray(ak.index.Index(offsets), content)


def records(**fields):
    return ak.Array(ak.contents.RecordArray(list(fields.values()), list(fields)))


def test_offsets_that_differ_in_one_place_stay_apart(tmp_path):
    offsets = np.arange(ROWS + 1) * 2
    other = offsets.copy()
    other[1] = 0
    array = records(
        a=lists(offsets), b=lists(other), c=lists(offsets.copy()), d=lists(offsets.astype("i4"))
    )
    dataset = awkzarr.to_zarr(array, tmp_path / "data")
    assert dataset.read().layout.form.to_dict() == array.layout.form.to_dict()
    assert dataset.read().to_list() == array.to_list()
    for name in array.fields:
        found = dataset.read(where=f"len({name}) == 4")
        assert found.to_list() == array[ak.num(array[name]) == 4].to_list()


@pytest.mark.parametrize("fault", ["decreasing", "short content"])
def test_bad_lists_beside_good_ones_that_look_alike_are_refused(fault, tmp_path):
    offsets = np.arange(ROWS + 1) * 2
    other = offsets.copy()
    if fault == "decreasing":
        other[1] = 5
    bad = lists(other, 2 * ROWS - (fault == "short content"))
    with pytest.raises(ValueError, match="layout is invalid"):
        awkzarr.to_zarr(records(good=lists(offsets), bad=bad), tmp_path / "data")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("bad", range(3))
def test_one_bad_offset_among_millions_is_refused(bad, tmp_path):
    offsets = [np.arange(500_001) // (i + 1) for i in range(3)]
    offsets[bad][400_000] = 0
    array = records(**{f"x{i}": lists(one) for i, one in enumerate(offsets)})
    with pytest.raises(ValueError, match="offsets that decrease"):
        awkzarr.to_zarr(array, tmp_path / "data")
    assert not list(tmp_path.iterdir())


def test_a_writer_keeps_its_own_copy_of_shared_offsets(tmp_path):
    offsets, expected = np.arange(ROWS + 1), []
    array = records(a=lists(offsets), b=lists(offsets))
    with awkzarr.Writer(tmp_path / "data") as writer:
        for row in range(1, 4):
            offsets[row] = 0
            expected += array.to_list()
            writer.write(array)
    assert writer.dataset.read().to_list() == expected
