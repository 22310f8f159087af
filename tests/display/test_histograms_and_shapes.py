"""The statistics that only the views use: sampled histograms, and the shapes of ndarrays."""

import base64
import math

import awkward as ak
import numpy as np
import pytest

import awkzarr
from tests.display.support import Document
from tests.support.stores import document, part_folders, unpacked

random = np.random.default_rng(0)
MANY = 100_000


def summary_in(store):
    return unpacked(document(part_folders(store)[0]))["nodes"]["summary"]


@pytest.mark.parametrize(
    "parts",
    [
        [random.normal(size=MANY).astype("f4")],
        [np.arange(MANY) % 4],
        [np.where(np.arange(MANY) % 2, np.nan, random.random(MANY))],
        [random.exponential(size=MANY), random.normal(40, 9, 3 * MANY), random.random(10)],
        [random.integers(-5, 5, MANY), random.random(MANY)],
    ],
)
def test_the_histogram_is_near_that_of_all_values(store, parts):
    for part in parts:
        ds = awkzarr.to_zarr(part, store, mode="a", evolve=True)
    column, values = ds.describe()[()], np.concatenate(parts)
    counts = np.histogram(values, column.bin_edges)[0]
    assert counts.sum() == np.sum(values == values)
    assert column.bin_shares == pytest.approx(counts / counts.sum(), abs=0.03)
    assert any("A sample of the values" in text for text in Document(ds._repr_html_()).titles)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 19), (0, 20), (-3, 1000), (0.001, 0.0042), (-1e9, 7.5)]
)
def test_the_stored_bins_are_those_of_the_specification(store, low, high):
    awkzarr.to_zarr(np.repeat([low, high], MANY), store)
    powers = (2.0**n for n in range(0 if isinstance(low, int) else -60, 60))
    width = next(w for w in powers if math.floor(high / w) - math.floor(low / w) < 20)
    count = math.floor(high / width) - math.floor(low / width) + 1
    heights = list(base64.b64decode(summary_in(store)["histogram"]))
    assert heights == pytest.approx([255, *[0] * (count - 2), 255], abs=3)


@pytest.mark.parametrize(
    "values",
    [random.random(MANY - 1), np.ones(MANY), np.append(random.random(MANY), np.inf)],
    ids=["few", "constant", "infinite"],
)
def test_other_columns_store_no_histogram(store, values):
    assert awkzarr.to_zarr(values, store).describe()[()].bin_shares == ()
    assert "histogram" not in summary_in(store)


def test_a_histogram_of_too_few_of_the_values_is_not_shown(store):
    for count in (MANY, MANY // 2):
        ds = awkzarr.to_zarr(random.random(count), store, mode="a")
    assert ds.describe()[()].bin_shares == ()


def test_ndarrays_show_their_ranks_and_the_range_of_their_shapes(store):
    for shapes in ([(34, 2), (0, 2), (7,)], [(5, 3), (3, 4, 5)]):
        cells = awkzarr.from_ndarrays([np.zeros(shape) for shape in shapes])
        ds = awkzarr.to_zarr(ak.Array({"cell": cells}), store, mode="a")
    assert ds.describe()["cell"].shapes == (((7,), (7,)), ((0, 2), (34, 3)), ((3, 4, 5), (3, 4, 5)))
    words = "1-D (7), 2-D (0 to 34, 2 to 3), 3-D (3, 4, 5)"
    assert words in Document(ds._repr_html_()).texts
    assert words in Document(ds.describe()._repr_html_()).texts
    assert ds.select(rows=[0, 3]).describe()["cell"].shapes == (((5, 2), (34, 3)),)


def test_a_grid_shows_the_shapes_of_its_cells_before_it_is_compacted(store):
    grid = awkzarr.open_cells(store, "w-", shape=(2, 3), dtype="f4")
    grid[0, 1], grid[1, 2] = np.ones((4, 2)), np.ones((9, 2))
    assert "2-D (4 to 9, 2)" in Document(grid.dataset._repr_html_()).texts
