"""Grids with a declared `cell_shape` beside grids without, and beside NumPy on an object array.

    python -m tests.benchmarks.cell_shapes [SIDE ...]

Each pixel has about 8 peaks of 3 numbers. Times are the best of three rounds, in process time.
"""

import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import awkzarr


def best(function):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3)) * 1e3


def jobs(store, cells, cell_shape):
    def created():
        return awkzarr.open_cells(store, "w", shape=cells.shape, dtype="f4", cell_shape=cell_shape)

    def one_by_one():
        with (z := created()).transaction():
            for place in np.ndindex(32, 32):
                z[place] = cells[place]

    def in_tiles():
        z, side = created(), len(cells) // 4
        for i, j in np.ndindex(4, 4):
            tile = np.s_[i * side : (i + 1) * side, j * side : (j + 1) * side]
            z[tile] = cells[tile]

    found = {"1,024 cells in a transaction": best(one_by_one), "16 tiles": best(in_tiles)}
    reads = {
        "one cell": lambda z: z[5, 7],
        "all cells": lambda z: z[...],
        "counts": lambda z: z.counts(),
        "to_xarray": lambda z: z.to_xarray(),
    }
    for state in ("in tiles", "compacted"):
        for name, read in reads.items():
            found[f"{name}, {state}"] = best(lambda read=read: read(awkzarr.open_cells(store)))
        awkzarr.compact(store)
    return found


def main(folder, side):
    random = np.random.default_rng(0)
    counts = random.poisson(8, side * side)
    peaks = np.split(random.random((counts.sum(), 3), "f4"), counts.cumsum()[:-1])
    cells = np.fromiter(peaks, object, len(peaks)).reshape(side, side)
    declared, undeclared = jobs(folder / "a", cells, (None, 3)), jobs(folder / "b", cells, None)
    print(f"{side} x {side} cells")
    for job, ours in declared.items():
        print(f"  {job}: {ours:.1f} ms, undeclared {undeclared[job]:.1f} ms")
    by_hand = best(lambda: (np.fromiter(map(len, peaks), int), np.concatenate(peaks)))
    print(f"  counts and items by NumPy, from cells in memory: {by_hand:.1f} ms")


if __name__ == "__main__":
    for side in map(int, sys.argv[1:] or (64, 1024)):
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), side)
