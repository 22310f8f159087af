"""The sample that decides an array's codec stands for the whole array, whatever its pattern."""

import awkward as ak
import numpy as np
import pytest

from tests.support.stores import document, part_folders


def stored_bytes(store):
    return sum(sum(one["sizes"]) for one in document(part_folders(store)[0])["arrays"])


@pytest.mark.parametrize("compression", ["auto", "fast"])
@pytest.mark.parametrize(("rows", "width"), [(64, 16384), (128, 4096), (200, 3000), (256, 2048)])
def test_rows_that_are_padded_with_zeros_are_compressed(rows, width, compression, store):
    values = np.zeros((rows, width), "u4")
    values[:, :600] = np.random.default_rng(0).integers(0, 2**32, (rows, 600))
    ak.to_zarr(values, store, compression=compression)
    assert stored_bytes(store) < 1.1 * values[:, :600].nbytes + 0.02 * values.nbytes


@pytest.mark.parametrize("period", [2, 4, 8])
def test_a_bundle_whose_columns_take_turns_is_compressed(period, store):
    random = np.random.default_rng(0)
    tops = [4 if i % period else 2**32 for i in range(128)]
    columns = {f"c{i}": random.integers(0, top, 20_000, "u4") for i, top in enumerate(tops)}
    ak.to_zarr({name: values.view("f4") for name, values in columns.items()}, store)
    assert stored_bytes(store) < (1 / period + 0.2) * 128 * 20_000 * 4


def test_sorted_values_get_small_chunks_and_offsets_large_ones(store):
    random = np.random.default_rng(0)
    counts = random.integers(0, 4, 2_000_000)
    ak.to_zarr(ak.unflatten(random.integers(0, 9, counts.sum()).cumsum(), counts), store)
    arrays = {
        one["path"].rpartition("-")[2]: one for one in document(part_folders(store)[0])["arrays"]
    }
    assert arrays["offsets"]["dtype"] == arrays["data"]["dtype"] == "int32"
    assert 4 * arrays["data"]["chunk"] <= 20 << 10 < 4 * arrays["offsets"]["chunk"]
