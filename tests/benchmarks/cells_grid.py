"""Four processes fill a grid in tiles, and one reads it. `cells.py` runs this.

    python cells_grid.py awkzarr|zarr STORE

It prints each job's seconds as JSON. Zarr 2 gets the cells flattened, and the tiles as chunks.
Making the tiles and importing the library are not timed.
"""

import importlib
import json
import multiprocessing
import shutil
import sys
import time
from contextlib import nullcontext

import numcodecs
import numpy as np

SIDE, TILE, WORKERS = 256, 32, 4
NAME, STORE = sys.argv[1:]
LIBRARY = importlib.import_module(NAME)
RANDOM = np.random.default_rng(0)

CELLS = np.empty((SIDE, SIDE), object)
for place in np.ndindex(CELLS.shape):
    peaks = RANDOM.normal(size=(RANDOM.poisson(20), 2)).astype("f4")
    CELLS[place] = peaks if NAME == "awkzarr" else peaks.ravel()


def opened(mode):
    if NAME == "awkzarr":
        return LIBRARY.open_cells(STORE, mode, shape=CELLS.shape, dtype="f4")
    layout = {"shape": CELLS.shape, "chunks": (TILE, TILE), "dtype": object}
    return LIBRARY.open(STORE, mode, **layout, object_codec=numcodecs.VLenArray("f4"))


def fill(corners, together):
    z = opened("r+")
    with z.transaction() if together and NAME == "awkzarr" else nullcontext():
        for i, j in corners:
            z[i : i + TILE, j : j + TILE] = CELLS[i : i + TILE, j : j + TILE]


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def fill_all(together):
    corners = RANDOM.permutation(np.mgrid[:SIDE:TILE, :SIDE:TILE].reshape(2, -1).T)
    opened("w-")
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        pool.starmap(fill, [(some, together) for some in np.split(corners, WORKERS)])


def main():
    times = {"fill, a transaction for each process": timed(fill_all, True)[0]}
    assert all(map(np.array_equal, opened("r")[:].ravel(), CELLS.ravel()))
    shutil.rmtree(STORE)
    times["fill, a commit for each tile"] = timed(fill_all, False)[0]
    if NAME == "awkzarr":
        LIBRARY.compact(STORE)
    z, places = opened("r"), map(tuple, RANDOM.integers(SIDE, size=(200, 2)).tolist())
    times["one cell"] = float(np.median([timed(z.__getitem__, one)[0] for one in places]))
    times["all cells"], found = timed(lambda: opened("r")[:])
    assert all(map(np.array_equal, found.ravel(), CELLS.ravel()))
    print(json.dumps(times))


if __name__ == "__main__":
    main()
