"""Time cuts inside lists and long tables, beside awkward's masking and Polars on Parquet.

    python -m tests.benchmarks.items [--scale 1] [--rounds 5] [--cpu]

A row has an id, a name and a list of records with five numbers. A time is the best of the rounds,
with a warm page cache, and includes opening the file. A ratio above 1 means that awkzarr is faster.
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path

import awkward as ak
import numpy as np
import polars as pl
import pyarrow.parquet as pq

import awkzarr

#: The number of rows, the mean length of their lists, and whether they are stored from Parquet,
#: which makes every node optional.
SHAPES = {
    "small": (2000, 5, False),
    "short lists": (1_000_000, 5, False),
    "long lists": (5000, 1000, False),
    "from Parquet": (1_000_000, 5, True),
}


def write(folder, rows, mean, from_parquet):
    chance = np.random.default_rng(0)
    counts = chance.poisson(mean, rows)
    total = counts.sum()
    fields = {name: chance.random(total, "f4") for name in ("x", "y", "z")}
    fields |= {"kind": chance.integers(5, size=total, dtype="i4"), "t": np.arange(total) / total}
    names = np.char.add("buoy-", np.arange(rows).astype(str))
    array = ak.Array(
        {"id": np.arange(rows), "name": names, "obs": ak.unflatten(ak.zip(fields), counts)}
    )
    store, parquet = folder / "rows.zarr", folder / "rows.parquet"
    pl.from_arrow(ak.to_arrow_table(array, extensionarray=False)).write_parquet(parquet)
    awkzarr.to_zarr(pq.read_table(parquet) if from_parquet else array, store, mode="w")
    return store, parquet


def cut(store, parquet, field, limit):
    def masked():
        obs = ak.from_zarr(store).obs
        return ak.to_packed(obs[obs[field] > limit])

    kept = pl.col("obs").list.filter(pl.element().struct.field(field) > limit)
    return {
        "awkzarr": lambda: ak.from_zarr(store, items=f"obs.{field} > {limit}"),
        "awkward": masked,
        "Polars": lambda: pl.scan_parquet(parquet).with_columns(kept).collect(),
    }


def jobs(store, parquet):
    def long():
        return pl.scan_parquet(parquet).explode("obs").unnest("obs").collect()

    return {
        "keep 40%": cut(store, parquet, "x", 0.6),
        "keep 2%": cut(store, parquet, "x", 0.98),
        "keep the last 10%": cut(store, parquet, "t", 0.9),
        "explode to Arrow": {
            "awkzarr": lambda: awkzarr.open(store).to_arrow(explode="obs"),
            "Polars": long,
        },
        "explode to pandas": {
            "awkzarr": lambda: awkzarr.open(store).to_pandas(explode="obs"),
            "Polars": lambda: long().to_pandas(),
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="use process time, on a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu else time.perf_counter
    for shape, (rows, *rest) in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            for job, ways in jobs(*write(Path(folder), int(rows * args.scale), *rest)).items():
                ours, *others = (
                    (name, min(timeit.repeat(way, timer=clock, repeat=args.rounds, number=1)))
                    for name, way in ways.items()
                )
                ratios = ", ".join(f"{name} {took / ours[1]:.1f}x" for name, took in others)
                print(f"{shape:13} {job:18} {ours[1] * 1e3:7.1f} ms   {ratios}")


if __name__ == "__main__":
    main()
