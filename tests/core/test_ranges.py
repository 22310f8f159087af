import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
