"""CSV to Zarr and back, beside other libraries' CSV to Parquet and back.

    python -m tests.benchmarks.csv_files [ROWS]

Each figure is the best of three, and each ratio is the other library's time over awkzarr's.
"""

import sys
import tempfile
import time
from contextlib import chdir

import duckdb
import numpy as np
import polars as pl
import pyarrow.csv
import pyarrow.parquet

import awkzarr

JOBS = {
    "from CSV": {
        "awkzarr": lambda: awkzarr.convert("a.csv", "a.zarr", overwrite=True, progress=False),
        "Polars": lambda: pl.scan_csv("a.csv", try_parse_dates=True).sink_parquet("a.parquet"),
        "DuckDB": lambda: duckdb.read_csv("a.csv").write_parquet("b.parquet"),
        "pyarrow": lambda: pyarrow.parquet.write_table(pyarrow.csv.read_csv("a.csv"), "b.parquet"),
    },
    "to CSV": {
        "awkzarr": lambda: awkzarr.convert("a.zarr", "b.csv", overwrite=True, progress=False),
        "Polars": lambda: pl.scan_parquet("a.parquet").sink_csv("b.csv"),
        "DuckDB": lambda: duckdb.read_parquet("a.parquet").write_csv("b.csv"),
        "pyarrow": lambda: pyarrow.csv.write_csv(pyarrow.parquet.read_table("a.parquet"), "b.csv"),
    },
}


def _seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def main(rows):
    draw = np.random.default_rng(0)
    fixes = {
        "id": draw.integers(0, rows // 100 + 1, rows),
        "time": (1_700_000_000_000 + 1000 * np.arange(rows)).astype("M8[ms]"),
        "lon": draw.uniform(-180, 180, rows).round(6),
        "lat": draw.uniform(-90, 90, rows).round(6),
        "speed": draw.random(rows),
        "kind": draw.choice(["gull", "tern", "albatross"], rows),
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        pl.DataFrame(fixes).write_csv("a.csv")
        for name, jobs in JOBS.items():
            best = {who: min(_seconds(job) for _ in range(3)) for who, job in jobs.items()}
            ours = best.pop("awkzarr")
            ratios = ", ".join(f"{who} {seconds / ours:.2f}" for who, seconds in best.items())
            print(f"{name}: {ours:.3f} s; {ratios}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
