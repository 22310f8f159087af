"""Time long tables: grouping beside Polars, a year of daily additions, and a large CSV file.

    python -m tests.benchmarks.tables [group] [year] [csv] [--scale 1] [--rounds 5]

A line has a key, a time and two coordinates. A time is the best of the rounds, with a warm page
cache.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import awkzarr

GROUPING = {"by": "id", "into": "obs", "order_by": "time"}
# Runs the command, and prints its peak memory on Linux. `ru_maxrss` would count the parent's too.
_WITH_PEAK = """
from awkzarr._cli import main
assert main() == 0
print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def fixes(chance, lines, keys, day=0, *, late=0.0, texts=False):
    """GPS fixes of one day, in no order. A share `late` of them is up to three days older."""
    ids = chance.integers(keys, size=lines)
    seconds = 86_400 * (
        day + chance.random(lines) - 3 * chance.random(lines) * (chance.random(lines) < late)
    )
    return pa.table(
        {
            "id": pc.binary_join_element_wise("bird-", pc.cast(ids, pa.string()), "")
            if texts
            else ids,
            "time": (seconds * 1000).astype("M8[ms]"),
            "lon": (ids % 90 + chance.random(lines)).round(6),
            "lat": (ids % 50 + chance.random(lines)).round(6),
        }
    )


def best(call, rounds):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def size_of(path):
    return sum(one.stat().st_size for one in path.rglob("*") if one.is_file())


def group(folder, scale, rounds):
    chance, names = np.random.default_rng(0), (folder / str(n) for n in count())
    for lines, keys, texts in (
        (20_000, 200, False),
        (2_000_000, 20_000, False),
        (2_000_000, 20_000, True),
        (2_000_000, 20, False),
        (2_000_000, 1_000_000, False),
        (20_000_000, 200_000, False),
    ):
        table = fixes(chance, lines := int(lines * scale), keys, texts=texts)

        def theirs(table=table):
            rows = pl.DataFrame(table).sort("id", "time").group_by("id")
            rows.agg(obs=pl.struct("time", "lon", "lat")).write_parquet(next(names))

        ours = best(lambda t=table: awkzarr.append_grouped(next(names), t, **GROUPING), rounds)
        kind = "text keys" if texts else "keys"
        ratio = best(theirs, rounds) / ours
        print(
            f"{lines:>10,} lines, {keys:>9,} {kind:9} {1000 * ours:7.1f} ms {ratio:5.2f} x Polars"
        )
        shutil.rmtree(folder)
        folder.mkdir()


def year(folder, scale, rounds):
    """365 days of 4,000 lines are added to 400,000."""
    for keys, late in ((4000, 0), (4000, 0.01), (400, 0), (40_000, 0)):
        chance, path = np.random.default_rng(0), folder / f"{keys}-{late}"
        awkzarr.append_grouped(path, fixes(chance, int(400_000 * scale), keys), **GROUPING)
        sizes, times = [size_of(path)], []
        for day in range(1, 366):
            table = fixes(chance, int(4000 * scale), keys, day, late=late)
            times.append(best(lambda p=path, t=table: awkzarr.append_grouped(p, t, **GROUPING), 1))
            sizes.append(size_of(path))
        # Each commit also writes the root again.
        written = (np.diff(sizes) + (path / "zarr.json").stat().st_size) / 1000
        shutil.copytree(path, compacted := path.with_name("compacted"))
        awkzarr.compact(compacted)
        pairs = [
            [best(lambda p=p: awkzarr.from_zarr(p), 1) for p in (path, compacted)]
            for _ in range(4 * rounds)
        ]
        before, after = np.min(pairs, axis=0) * 1000
        shutil.rmtree(compacted)
        print(
            f"{keys:>6,} keys, {late:.0%} late: a day writes {written[0]:.0f} kB at first, "
            f"{np.median(written):.0f} at the median, {written.mean():.0f} on average and "
            f"{written.max():,.0f} at most, in {1000 * np.median(times):.0f} ms; a full read takes "
            f"{before:.1f} ms, {before / after:.2f} x the {after:.1f} after compact"
        )


def large_csv(folder, scale, rounds):
    chance, file = np.random.default_rng(0), folder / "fixes.csv"
    with csv.CSVWriter(file, fixes(chance, 1, 1, texts=True).schema) as writer:
        for day in count():
            writer.write(fixes(chance, 500_000, 200_000, day, late=0.01, texts=True))
            if file.stat().st_size > 2e9 * scale:
                break
    flags = ["--group-by", "id", "--into", "obs", "--order-by", "time"]
    start = time.perf_counter()
    command = [sys.executable, "-c", _WITH_PEAK, "convert", file, folder / "a", *flags]
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout.split()[-2])
    print(
        f"{file.stat().st_size / 1e9:.2f} GB of CSV: {time.perf_counter() - start:.0f} s, and "
        f"at most {peak * 1024 / 1e6:,.0f} MB of memory"
    )


def main():
    parts = {"group": group, "year": year, "csv": large_csv}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), args.scale, args.rounds)


if __name__ == "__main__":
    main()
