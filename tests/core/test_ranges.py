import pickle

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from awkzarr._core.layout import assembly, forms
from awkzarr._core.ranges import BLOCK, Ranges, windows

runs = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 600) | st.integers(0, 4)), max_size=6)


@given(runs, st.booleans(), st.integers(0, 30), st.integers(0, 700), st.integers(1, 9))
def test_ranges_agree_with_a_list_of_positions(runs, as_indices, first, last, size):
    positions = [at for start, count in runs for at in range(start, start + count)]
    starts, counts = np.array(runs, np.int64).reshape(-1, 2).T

    def fresh():
        return Ranges.at(np.array(positions)) if as_indices else Ranges.of(starts, starts + counts)

    cover, ordered = fresh().cover(), sorted(set(positions))
    assert fresh().take(np.arange(700)).tolist() == positions
    assert fresh().ordered == (positions == ordered)
    assert cover.indices.tolist() == ordered
    assert cover.indices[fresh().within(cover).indices].tolist() == positions
    assert cover.rank(np.arange(700)).tolist() == np.searchsorted(ordered, np.arange(700)).tolist()
    assert fresh().cut(first, last).indices.tolist() == positions[first:last]
    assert fresh().groups(size).indices.tolist() == sorted({at // size for at in positions})
    assert fresh().scaled(2).indices.tolist() == [2 * at + i for at in positions for i in (0, 1)]


def _ranges(runs, as_indices):
    positions = [at for start, count in runs for at in range(start, start + count)]
    starts, counts = np.array(runs, np.int64).reshape(-1, 2).T
    ranges = Ranges.at(np.array(positions)) if as_indices else Ranges.of(starts, starts + counts)
    return ranges, positions


@given(runs, runs, st.booleans(), st.booleans())
def test_two_ranges_combine_as_lists_of_positions_do(first, second, a_indices, b_indices):
    (a, ours), (b, theirs) = _ranges(first, a_indices), _ranges(second, b_indices)
    ranks = b.among(Ranges.between(0, a.count))
    assert a.pick(ranks).indices.tolist() == [ours[i] for i in theirs if i < len(ours)]
    common = [at for at in ours if at in set(theirs)]
    assert a.among(b.cover()).indices.tolist() == common
    assert a.pick(a.ranks_among(b.cover())).indices.tolist() == common
    assert Ranges.where(np.isin(np.arange(700), ours)).indices.tolist() == sorted(set(ours))
    assert pickle.loads(pickle.dumps(a)).indices.tolist() == ours


@given(st.binary(max_size=20), st.lists(st.integers(0, 20), max_size=5), st.integers(1, 24))
def test_windows_are_slices_that_are_padded_with_zeros(data, starts, size):
    starts = [min(one, len(data)) for one in starts]
    found = windows(np.frombuffer(data, np.uint8), np.array(starts, np.int64), size)
    assert [bytes(row) for row in found] == [data[i : i + size].ljust(size, b"\0") for i in starts]


@pytest.mark.parametrize("lengths", [[12], [0, 0, 0, 40], [0] * 9 + [90], [7] * 99 + [3000]])
def test_many_short_runs_of_bytes_are_taken_whole(lengths):
    chance = np.random.default_rng(0)
    lengths = chance.choice(lengths, BLOCK // 6)
    data = chance.integers(256, size=lengths.sum(), dtype=np.uint8)
    order = chance.permutation(len(lengths))
    stops = np.cumsum(lengths)[order]
    starts = stops - lengths[order]
    expected = np.concatenate([data[a:b] for a, b in zip(starts, stops, strict=True)])
    assert (runs := Ranges.of(starts, stops))._suits_windows(data)
    assert np.array_equal(runs.take(data), expected)


@pytest.mark.parametrize("run", [1, 7, 500])
@pytest.mark.parametrize("missing", [None, 0, 300_002])
@pytest.mark.parametrize("valid_when", [False, True])
def test_many_rows_in_another_order_are_taken_as_awkward_takes_them(run, missing, valid_when):
    count = 300_003
    present = np.arange(count) != missing
    mask = ak.index.IndexU8(np.packbits(present == valid_when, bitorder="little"))
    numbers = ak.contents.NumpyArray(np.arange(count) / 2)
    masked = ak.contents.BitMaskedArray(mask, numbers, valid_when, count, lsb_order=True)
    strided = ak.contents.NumpyArray(np.arange(2 * count)[::2])
    records = ak.contents.RecordArray([masked, numbers, strided], ["a", "b", "c"])
    starts = np.random.default_rng(0).permutation(np.arange(0, count, run))
    rows = Ranges.of(starts, np.minimum(starts + run, count))
    found = assembly.build(assembly.take(forms.split(records), rows))
    assert ak.array_equal(found, ak.Array(records)[rows.indices], same_content_types=False)


def test_a_position_past_the_end_is_not_wrapped_around():
    with pytest.raises(IndexError):
        Ranges.at(np.array([2, 0])).take_by_blocks([(np.zeros(2), np.empty(2))])
