"""A change to what a grid gives would never reach the store, so it raises."""

import copy

import numpy as np
import pytest

import awkzarr

CELLS = {
    "numbers": np.arange(4.0).reshape(2, 2),
    "text": np.array([["a", "b"], ["c", "d"]]),
    "structured": np.zeros((2, 2), [("a", "i2"), ("b", ">f4")]),
    "masked": np.ma.masked_equal([[1, 2], [3, 4]], 4),
    "masked nowhere": np.ma.array([[1, 2], [3, 4]]),
}
READS = {
    "cell": lambda grid: grid[0, 0],
    "region": lambda grid: grid[:, [0]][0, 0],
    "iteration": lambda grid: next(iter(grid))[0],
    "asarray": lambda grid: np.asarray(grid)[0, 0],
    "crop": lambda grid: grid.crop((0, 0), np.s_[:, :1]),
}


def assert_locked(grid, read, value):
    cell = read(grid)
    for new in [value, np.ma.masked] if np.ma.isMaskedArray(cell) else [value]:
        with pytest.raises(ValueError):  # noqa: PT011 - The words are NumPy's.
            cell[0, 0] = new
    own = cell.copy()
    own[0, 0] = value
    assert own[0, 0] == value


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_cells_are_read_only(cell, read, store):
    cell = copy.deepcopy(cell)
    grid = awkzarr.open_cells(store, "w-", shape=(2, 2), dtype=cell.dtype)
    with grid.transaction():
        grid[0, 0] = cell
        assert_locked(grid, read, cell[0, 1])
    assert_locked(grid, read, cell[0, 1])
    assert grid[0, 0].tolist() == cell.tolist()
    assert cell.flags.writeable


@pytest.mark.parametrize("rows", [np.ones((2, 3)), [np.ones(1), np.ones(2)]])
def test_dense_rows_and_lists_are_read_only_cells(rows, store):
    awkzarr.to_zarr(rows, store)
    assert not any(cell.flags.writeable for cell in awkzarr.open_cells(store))


def test_a_region_is_read_only_and_its_copy_is_not(store):
    grid = awkzarr.open_cells(store, "w-", shape=(2, 2), dtype="f4")
    assert not grid[0].flags.writeable
    for own in grid[...].copy(), np.array(grid):
        own[0, 1] = np.ones(3)
        grid[...] = own
        assert grid.shapes().tolist() == [[None, (3,)], [None, None]]


def test_a_field_of_a_cropped_item_is_read_only(store):
    grid = awkzarr.open_cells(store, "w-", shape=1, dtype=CELLS["structured"].dtype)
    grid[0] = CELLS["structured"]
    with pytest.raises(ValueError):  # noqa: PT011 - The words are NumPy's.
        grid.crop(0, (0, 0))["a"] = 7
