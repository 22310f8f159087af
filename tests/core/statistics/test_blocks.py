"""Which columns get statistics for blocks of rows."""

import awkward as ak
import numpy as np

from awkzarr._core.layout import forms
from awkzarr._core.layout.assembly import from_memory
from awkzarr._core.statistics import blocks
from awkzarr._core.statistics.computing import summarise


def test_a_column_is_judged_by_whole_blocks_and_not_by_their_first_rows():
    size, count = 1024, 32
    rows = np.arange(size * count)
    columns = {
        "noise": np.random.default_rng(0).random(len(rows)),
        "the same ramp in each block": (rows % size).astype("f8"),
        "sorted": rows.astype("f8"),
    }
    tree = forms.split(ak.Array(columns).layout)
    found = blocks.compute(
        tree, summarise(tree), from_memory, chunk_bytes=8 * size, most_bytes=1 << 20
    )
    last = tree.child(2)
    assert list(found) == [last]
    _, low, high = blocks.decoded(found[last], last.node)
    by_block = columns["sorted"].reshape(count, size)
    assert (low.tolist(), high.tolist()) == (by_block.min(1).tolist(), by_block.max(1).tolist())


def test_each_block_of_strings_has_its_least_and_its_greatest_key():
    size, count = 256, 16
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 30, size * count)
    strings = [
        b"https://%02d" % (row // size) + rng.choice(list(b"ab"), n).astype("u1").tobytes()
        for row, n in enumerate(lengths)
    ]
    tree = forms.split(ak.to_layout(strings))
    found = blocks.compute(
        tree, summarise(tree), from_memory, chunk_bytes=8 * size, most_bytes=1 << 20
    )
    _, low, high = blocks.decoded(found[tree], tree.node)
    keys = [[one[:32] for one in strings[at : at + size]] for at in range(0, len(strings), size)]
    assert (low.tolist(), high.tolist()) == (list(map(min, keys)), list(map(max, keys)))
