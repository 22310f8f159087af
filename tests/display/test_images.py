import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import awkzarr
from tests.support.stores import Counting

random = np.random.default_rng(0)
GREY, COLOURS = random.random((6, 9)), random.integers(0, 256, (4, 5, 3), "u1")


def shown(ax):
    return ax.images[0].get_array()


@pytest.mark.parametrize(
    "stored",
    [
        lambda image: np.stack([image * 0, image]),
        lambda image: [(image * 0).tolist(), image.tolist()],
        lambda image: [[[[1], 2]], image.tolist()],
        lambda image: awkzarr.from_ndarrays([image.ravel(), image]),
    ],
    ids=["regular", "lists", "union", "ndarrays"],
)
@pytest.mark.parametrize("image", [GREY, COLOURS, GREY > 0.5], ids=["grey", "colours", "mask"])
def test_the_image_is_the_cell(store, ax, stored, image):
    assert awkzarr.to_zarr(stored(image), store).imshow(-1, ax=ax) is ax
    assert_array_equal(shown(ax), image)


def test_a_column_gives_its_name_and_units_and_only_its_cell_is_read(store, ax):
    frames = random.random((40, 30, 30))
    column = ak.with_parameter(ak.Array(frames), "units", "K")
    awkzarr.to_zarr(ak.Array({"id": np.arange(40), "frame": column}), store, chunk_bytes=4096)
    watched = Counting(store)
    awkzarr.open(watched).imshow(7, column="frame", cmap="gray", ax=ax)
    assert_array_equal(shown(ax), frames[7])
    assert (ax.get_title(), ax.images[0].colorbar.ax.get_ylabel()) == ("frame[7]", "frame [K]")
    assert ax.images[0].get_cmap().name == "gray"
    assert sum(size for _, size in watched.chunk_reads) < 3 * frames[7].nbytes


@pytest.mark.parametrize("compacted", [False, True])
def test_the_map_has_the_sizes_of_the_cells_and_reads_no_values(store, ax, compacted):
    grid, sizes = (
        awkzarr.open_cells(store, "w-", shape=(3, 4), dtype="f8", bundle=False),
        np.full((3, 4), -1),
    )
    for place, cell in {(0, 1): GREY, (2, 3): random.random(5), (1, 0): np.zeros((0, 2))}.items():
        grid[place], sizes[place] = cell, cell.size
    if compacted:
        awkzarr.compact(store)
    watched = Counting(store)
    awkzarr.open(watched).imshow(ax=ax)
    assert_array_equal(shown(ax).filled(-1), sizes)
    assert "data-data" not in watched.arrays
    assert_array_equal(shown(grid.dataset.imshow((0, 1), ax=ax.figure.add_subplot())), GREY)


def test_a_grid_of_lists_has_a_map_too(store, ax):
    grid = ak.to_regular(ak.Array([[[[1, 2], [3]], []], [None, [[4]]]]), axis=1)
    assert shown(awkzarr.to_zarr(grid, store).imshow(ax=ax)).tolist() == [[3, 0], [None, 1]]


@pytest.mark.parametrize(
    ("arguments", "how", "error", "message"),
    [
        ((0,), {}, TypeError, "Name a field with column="),
        (("cell",), {"column": "cell"}, TypeError, "index must be a row's number"),
        ((0, "cel"), {}, KeyError, "Did you mean"),
        ((1, "cell"), {}, ValueError, "no rectangular array"),
        ((2, "cell"), {}, ValueError, "is None"),
        (((0, 0), "cell"), {}, ValueError, r"has the shape \(2,\)"),
        ((3, "cell"), {}, IndexError, "3"),
        ((None, "cell"), {}, TypeError, "no 2-D grid"),
        ((0, "cell"), {"colormap": "gray"}, TypeError, "no argument colormap="),
        ((0, "cell"), {"ax": "here"}, TypeError, "one matplotlib Axes"),
    ],
)
def test_what_is_no_image_says_why(store, ax, arguments, how, error, message):
    ds = awkzarr.to_zarr([{"cell": one} for one in ([[1, 2], [3, 4]], [[1], []], None)], store)
    with pytest.raises(error, match=message):
        ds.imshow(*arguments, **{"ax": ax} | how)


@pytest.mark.parametrize(
    ("pixel", "dtype", "expected", "title"),
    [
        ([0, 1000, 4000], "u2", [0, 0.25, 1], "cell [0], colours scaled from 0 to 4000"),
        ([-2, 0, 6, 0.5], "f4", [0, 0.25, 1, 0.5], "cell [0], colours scaled from -2 to 6"),
        ([0, 100, 200], "u1", [0, 100, 200], "cell [0]"),
    ],
)
def test_colours_that_matplotlib_would_clip_are_scaled(store, ax, pixel, dtype, expected, title):
    awkzarr.to_zarr(np.array([[[pixel]]], dtype), store).imshow(0, ax=ax)
    assert (ax.images[0].get_array()[0, 0].tolist(), ax.get_title()) == (expected, title)


def test_the_field_that_an_error_suggests_can_hold_images(store, ax):
    ds = awkzarr.to_zarr([{"n": 1, "shot": {"t": [1], "frame": [[1]]}, "tag": {"n": 1}}], store)
    for column in (None, "shot"):
        with pytest.raises(TypeError, match=r'such as "shot\.frame"\.$'):
            ds.imshow(0, column, ax=ax)
    with pytest.raises(TypeError, match=r'such as "frame"\.$'):
        ds["shot"].imshow(0, ax=ax)
    with pytest.raises(TypeError, match=r"and no images\.$"):
        ds.imshow(0, "tag", ax=ax)
