"""Costs that must follow the job, and not the size of something else. Each is a ratio in one run.

python -m tests.benchmarks.scaling [--scale 1.0]
"""

import argparse
import tempfile
import time
import tracemalloc
from functools import partial
from itertools import count
from pathlib import Path

import awkward as ak
import numpy as np

import awkzarr
from tests.support.samples import categorical


def seconds(function, rounds=3):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def line(what, mine, base, against, unit="ms", factor=1e3):
    figures = f"{mine * factor:10.1f} {unit} {mine / base:8.2f} x"
    print(f"{what:48}{figures} {against} ({base * factor:.1f} {unit})", flush=True)


def names(stores, scale):
    for fields in (int(2500 * scale), int(25_000 * scale)):
        data = {f"field_{n}": np.arange(4) + n for n in range(fields)}
        ds, half = awkzarr.to_zarr(data, next(stores)), list(data)[::2]
        base = seconds(ds.read, 2)
        line(
            f"half of {fields:,} fields, by name",
            seconds(partial(ds.read, columns=half), 2),
            base,
            "all",
        )


def parts(stores, scale):
    store, total = next(stores), int(10_000 * scale)
    times = [seconds(lambda: awkzarr.write_part([1, 2], store), 1) for _ in range(total)]
    first, last = (float(np.median(some)) for some in (times[:100], times[-100:]))
    line(f"write_part, the last of {total:,} before a commit", last, first, "the first")


def categories(stores, scale):
    size = int(1_000_000 * scale)
    words = ak.to_packed(ak.from_iter([f"category {n}" for n in range(size)]))
    array = categorical(np.random.default_rng(0).integers(0, size, 5000), words)
    one = awkzarr.to_zarr(array, next(stores))
    base = seconds(lambda: one[[0, -1]])
    for what, second in (("equal", words), ("other", ak.to_packed(words[::-1]))):
        awkzarr.to_zarr(array, store := next(stores))
        two = awkzarr.to_zarr(categorical([0], second), store, mode="a")
        line(
            f"two rows from two parts, {what} categories",
            seconds(partial(two.read, rows=[0, -1]), 2),
            base,
            "one part",
        )

    tracemalloc.start()
    kept = list(one.batches(100))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    line(f"{len(kept)} batches of 100 rows, kept", held, array.nbytes, "the array", "MB", 1e-6)

    def slices():
        with awkzarr.Writer(next(stores)) as writer:
            for at in range(0, len(array), 100):
                writer.write(array[at : at + 100])

    base = seconds(lambda: awkzarr.to_zarr(array, next(stores)))
    line("a Writer given 50 slices", seconds(slices, 1), base, "one write")


def attrs(stores, scale):
    floats = np.random.default_rng(0).random(int(20_000 * scale)).tolist()
    ds = awkzarr.to_zarr(ak.Array([1, 2], attrs={"curve": floats}), store := next(stores))
    base = seconds(lambda: awkzarr.open(store))
    line(f"a read with {len(floats):,} floats in attrs", seconds(ds.read, 10), base, "opening")


def main():
    jobs = {job.__name__: job for job in (names, parts, categories, attrs)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--jobs", default=",".join(jobs))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stores = (Path(folder) / str(n) for n in count())
        for name in args.jobs.split(","):
            jobs[name](stores, args.scale)


if __name__ == "__main__":
    main()
