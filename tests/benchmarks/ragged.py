"""Time 100,000 small arrays from an object array to disk and back, beside Zarr 2's codecs.

The yardstick is `numcodecs.VLenArray` and Blosc on one chunk in one file: what Zarr 2 does, with
none of its overhead. Run `python tests/benchmarks/ragged.py` on a quiet machine.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numcodecs
import numpy as np

import awkzarr


def make_cells(count):
    random = np.random.default_rng(0)
    lengths = random.integers(0, 20, count)
    return np.fromiter((random.random(n, "f4") for n in lengths), object, count)


def write_vlen(cells, path):
    path.write_bytes(numcodecs.Blosc().encode(numcodecs.VLenArray("<f4").encode(cells)))


def read_vlen(path):
    return numcodecs.VLenArray("<f4").decode(numcodecs.Blosc().decode(path.read_bytes()))


ROUTES = {
    "VLenArray + Blosc": (write_vlen, read_vlen),
    "awkzarr": (awkzarr.to_zarr, lambda path: awkzarr.open(path).to_numpy()),
}


def measure(write, read, count):
    # NumPy remembers that an array has lent out its memory, so reused cells would flatter.
    cells = make_cells(count)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cells"
        start = time.perf_counter()
        write(cells, path)
        written = time.perf_counter()
        result = read(path)
        end = time.perf_counter()
        size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
    assert [cell.shape for cell in result] == [cell.shape for cell in cells]
    np.testing.assert_array_equal(np.concatenate(result), np.concatenate(cells), strict=True)
    return 1e3 * (written - start), 1e3 * (end - written), size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="number of arrays")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    runs = {name: [] for name in ROUTES}
    for _ in range(options.repeats):
        for name, route in ROUTES.items():
            runs[name].append(measure(*route, options.count))

    print(f"{options.count:,} float32 arrays of 0 to 19 items; median of {options.repeats} runs")
    print(f"{'':20}{'write ms':>10}{'read ms':>10}{'MB':>8}")
    totals = []
    for name, measured in runs.items():
        write, read, size = np.median(measured, axis=0)
        print(f"{name:20}{write:10.1f}{read:10.1f}{size:8.2f}")
        totals.append(write + read)
    print(f"awkzarr takes {totals[1] / totals[0]:.2f} times as long")


if __name__ == "__main__":
    main()
