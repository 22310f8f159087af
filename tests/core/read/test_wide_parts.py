"""The fields of a wide record are read together, and each is still right and checked."""

import awkward as ak
import numpy as np
import pytest

import awkzarr
from tests.support.stores import forge_pieces, part_folders


def _batch(seed, rows):
    random = np.random.default_rng(seed)
    counts = random.integers(0, 4, rows)

    def lists(counts):
        return ak.unflatten(random.integers(0, 99, counts.sum()), counts)

    def bit_masked():
        mask = ak.index.IndexU8(random.integers(0, 256, -(-rows // 8), "u1"))
        values = ak.contents.NumpyArray(random.random(rows))
        return ak.contents.BitMaskedArray(mask, values, True, rows, lsb_order=True)

    return {
        "first": lists(counts),
        "a": random.integers(0, 99, rows, "i2"),
        "m": bit_masked(),
        "same": lists(counts),
        "b": random.random(rows),
        # These offsets equal the others in some parts only.
        "other": lists(counts if seed % 2 else counts[::-1]),
        "n": bit_masked(),
        "c": random.random(rows) < 0.5,
    }


@pytest.mark.parametrize("bundle", [False, True])
@pytest.mark.parametrize("columns", [None, ["same", "b", "n", "first"]])
@pytest.mark.parametrize(
    "rows", [slice(None), slice(3, 30), slice(None, None, -3), [36, 0, 1, 2, 14, 14, 20, 21]]
)
def test_parts_of_any_length_order_and_dtype(rows, columns, bundle, store):
    batches = [_batch(seed, length) for seed, length in enumerate([13, 1, 16, 7])]
    batches[2] = dict(reversed(batches[2].items()))
    batches[3]["a"] = batches[3]["a"].astype("i8") << 40
    for batch in batches:
        ak.to_zarr(ak.Array(batch), store, mode="a", bundle=bundle)
    expected = [row for batch in batches for row in ak.Array(batch).to_list()]
    expected = [
        {name: expected[i][name] for name in columns or batches[0]}
        for i in np.arange(len(expected))[rows]
    ]
    ds = awkzarr.open(store)
    # The second read finds the first one's buffers in the Dataset.
    for _ in range(2):
        assert ds.read(rows=rows, columns=columns).to_list() == expected


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("rows", [None, [1]])
def test_shared_offsets_are_checked_against_each_fields_content(rows, parts, store):
    for _ in range(parts):
        ak.to_zarr({"x": [[1], [2, 3]], "y": [[4], [5, 6]]}, store, mode="a", bundle=True)

    def shorten_y(found):
        assert found["buffers"][0] == found["buffers"][1]
        found["nodes"][4][0] = found["buffers"][3][2] = 2

    forge_pieces(part_folders(store)[0], shorten_y)
    assert ak.from_zarr(store, columns="x", rows=[1]).x.to_list() == [[2, 3]]
    with pytest.raises(awkzarr.CorruptDataError, match="offsets outside the content"):
        ak.from_zarr(store, rows=rows)
