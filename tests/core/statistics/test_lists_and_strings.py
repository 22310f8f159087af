"""The statistics of many lists and strings, against Python's own counting and sorting."""

from collections import Counter

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from awkzarr._core.layout import forms
from awkzarr._core.layout.node_statistics import BINS, KEY_BYTES
from awkzarr._core.ranges import BLOCK
from awkzarr._core.statistics.computing import summarise


def summary_of(layout, depth=0):
    below = tree = forms.split(layout)
    for _ in range(depth):
        below = below.child(0)
    return summarise(tree)[below]


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8"])
@pytest.mark.parametrize(("shortest", "longest"), [(0, 0), (0, 9), (3, 31), (0, 32), (40, 700)])
@pytest.mark.parametrize("count", [5, 20_000, 20_001, BLOCK + 1])
def test_the_lengths_of_lists_are_counted_exactly(count, shortest, longest, dtype):
    lengths = np.random.default_rng(count).integers(shortest, longest, count, endpoint=True)
    offsets = np.append(0, lengths.cumsum()).astype(dtype)
    nothing = ak.contents.RecordArray([], [], length=int(offsets[-1]))
    found = summary_of(ak.contents.ListOffsetArray(ak.index.Index(offsets), nothing))

    lengths = lengths.tolist()
    shift = next(bits for bits in range(63) if max(lengths) >> bits < BINS)
    bins = Counter(length >> shift for length in lengths)
    assert (found.count, found.total, found.empty) == (count, sum(lengths), lengths.count(0))
    assert found.range == (min(lengths), max(lengths))
    assert (found.shift, found.bins) == (shift, tuple(bins[i] for i in range(max(bins) + 1)))


@given(
    st.binary(max_size=34),
    st.lists(st.lists(st.sampled_from(b"\0\1a\xff"), max_size=10).map(bytes), min_size=1),
    st.sampled_from([1, 5, 40]),
    st.data(),
)
def test_the_keys_of_strings_that_start_alike_are_the_extreme_ones(prefix, endings, times, data):
    strings = [prefix + ending for ending in endings] * times
    layout = ak.to_layout(strings)
    picks = data.draw(st.lists(st.integers(0, len(strings) - 1), min_size=1))
    shared = ak.contents.IndexedArray(ak.index.Index64(picks), layout)
    picked = [strings[i] for i in picks]
    for found, used in [
        (summary_of(layout), strings),
        (summary_of(layout[picks[0] :]), strings[picks[0] :]),
        (summary_of(ak.to_layout(ak.Array(layout)[picks])), picked),
        (summary_of(shared, depth=1), picked),
    ]:
        keys = [one[:KEY_BYTES].rstrip(b"\0") for one in used]
        assert (found.first, found.last) == (min(keys).hex(), max(keys).hex())
        assert (found.count, found.total) == (len(used), sum(map(len, used)))


@pytest.mark.parametrize("categories", [7, 5_000])
@pytest.mark.parametrize("rows", [50, 2 * BLOCK + 3])
def test_a_category_counts_once_for_each_row_that_has_it(rows, categories):
    names = [f"{n:b}" for n in range(categories)]
    index = np.random.default_rng(0).integers(-1, categories - 1, rows)
    layout = ak.contents.IndexedOptionArray(
        ak.index.Index(index), ak.to_layout(names), parameters={"__array__": "categorical"}
    )
    found, used = summary_of(layout, depth=1), [names[i] for i in index.tolist() if i >= 0]
    assert summary_of(layout).missing == rows - len(used)
    assert (found.count, found.total) == (len(used), sum(map(len, used)))
    assert (found.first, found.last) == (min(used).encode().hex(), max(used).encode().hex())
    assert dict(+Counter(dict(enumerate(found.bins)))) == Counter(map(len, used))
