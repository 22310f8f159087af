"""Time work by key: beside what a user would do instead, and at ten times the size.

    python -m tests.benchmarks.keys [peers] [growth] [bytes] [--rows 2000000] [--rounds 3]

Rows have a string key in no order, a label and a list of floats. A time is the best of the rounds,
with a warm page cache. Each change starts from the same version.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import awkward as ak
import lance
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

import awkzarr
from tests.support.stores import Counting

_BATCH = 1_000_000


def keys_of(numbers):
    scrambled = (np.asarray(numbers) * 0x9E3779B1 + 12345) % 10**12
    return pc.binary_join_element_wise("sample-", pc.cast(pa.array(scrambled), pa.string()), "")


def batches(count, floats=4):
    chance = np.random.default_rng(0)
    for first in range(0, count, _BATCH):
        numbers = np.arange(first, min(first + _BATCH, count))
        lengths = chance.poisson(floats, len(numbers))
        values = ak.unflatten(chance.random(lengths.sum(), "f4"), lengths)
        values = ak.to_arrow(values, extensionarray=False)
        yield pa.table({"key": keys_of(numbers), "label": numbers % 10, "values": values})


def write(path, count, floats=4):
    with awkzarr.Writer(path) as writer:
        for batch in batches(count, floats):
            writer.write(batch)


def best(call, rounds, before=lambda: None):
    times = []
    for _ in range(rounds):
        before()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def peers(folder, count, rounds):
    """Each job beside Lance, or beside Polars on a Parquet file. Both have an index if they can."""
    ours, theirs, file = (str(folder / name) for name in ("a.zarr", "a.lance", "a.parquet"))
    table, chance = pa.concat_tables(batches(count)), np.random.default_rng(1)
    awkzarr.to_zarr(table, ours)
    lance.write_dataset(table, theirs).create_scalar_index("key", "BTREE")
    pl.DataFrame(table).write_parquet(file)
    awkzarr.create_index(ours, "key")
    some = keys_of(chance.choice(count, 1000, replace=False))
    fixes = pa.table({"key": some, "label": np.zeros(1000, int)})
    new = table.slice(0, 1000).set_column(0, "key", keys_of(np.arange(count - 500, count + 500)))
    scores = pa.table({"key": keys_of(chance.permutation(count)), "score": chance.random(count)})

    def reset():
        awkzarr.restore(ours, 1)
        lance.dataset(theirs, version=2).restore()
        shutil.rmtree(folder / "sorted", ignore_errors=True)

    def merging():
        return lance.dataset(theirs).merge_insert("key").when_matched_update_all()

    def lance_lookup(keys):
        return ak.from_arrow(lance.dataset(theirs).to_table(filter=pc.field("key").isin(keys)))

    jobs = {
        "look up 1 key (Lance)": (
            lambda: awkzarr.open(ours).lookup(some[0].as_py(), on="key").read(),
            lambda: lance_lookup(some[:1]),
        ),
        "look up 1,000 keys (Lance)": (
            lambda: awkzarr.open(ours).lookup(some, on="key").read(),
            lambda: lance_lookup(some),
        ),
        "update 1,000 labels (Lance)": (
            lambda: awkzarr.update_rows(ours, fixes, on="key"),
            lambda: merging().execute(fixes),
        ),
        "upsert 1,000 rows (Lance)": (
            lambda: awkzarr.update_rows(ours, new, on="key", unmatched="append"),
            lambda: merging().when_not_matched_insert_all().execute(new),
        ),
        "join a score to each row (Lance)": (
            lambda: awkzarr.add_fields(ours, scores, on="key"),
            lambda: lance.dataset(theirs).merge(scores, "key"),
        ),
        "create an index (Lance)": (
            lambda: awkzarr.create_index(ours, "key"),
            lambda: lance.dataset(theirs).create_scalar_index("key", "BTREE", replace=True),
        ),
        "find repeats (Polars)": (
            lambda: awkzarr.open(ours).duplicates("key"),
            lambda: pl.scan_parquet(file).select(pl.col("key").is_first_distinct()).collect(),
        ),
        "store a sorted copy (Polars)": (
            lambda: awkzarr.to_zarr(awkzarr.open(ours).sort("key"), folder / "sorted"),
            lambda: pl.scan_parquet(file).sort("key").sink_parquet(folder / "sorted.parquet"),
        ),
    }
    for name, calls in jobs.items():
        mine, other = (best(call, rounds, reset) for call in calls)
        print(
            f"{name:36}{mine * 1e3:9.1f} ms {other * 1e3:9.1f} ms {other / mine:6.2f} x", flush=True
        )


def _grown(path, job, rounds):
    """Return a job's time, and the most memory that it allocates beyond its arguments."""
    ds, copy = awkzarr.open(path, version=0), path.with_name("sorted")
    if job == "join":
        order = np.random.default_rng(1).permutation(len(ds))
        scores = pa.table({"key": keys_of(order), "score": order / 2})
    call = {
        "create an index": lambda: awkzarr.create_index(path, "key"),
        "join": lambda: awkzarr.add_fields(path, scores, on="key"),
        "store a sorted copy": lambda: awkzarr.to_zarr(ds.sort("key"), copy),
    }[job]

    def reset():
        awkzarr.restore(path, 0)
        shutil.rmtree(copy, ignore_errors=True)

    seconds = best(call, rounds, reset)
    reset()
    tracemalloc.start()
    call()
    return seconds, tracemalloc.get_traced_memory()[1]


def growth(folder, count, rounds):
    """Ten times the keys, and then the same keys in rows that are ten times as large."""
    sizes = {"base": (count, 4), "more": (10 * count, 4), "larger": (count, 110)}
    for name, size in sizes.items():
        write(folder / name, *size)
    for job in "create an index", "join", "store a sorted copy":
        found = {}
        for name in sizes:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                found[name] = fresh.submit(_grown, folder / name, job, rounds).result()
        cells = (
            f"{name} {seconds:.2f} s, {peak / 1e6:.0f} MB"
            for name, (seconds, peak) in found.items()
        )
        print(
            f"{job:22}{found['more'][0] / found['base'][0]:5.1f} x   {'; '.join(cells)}", flush=True
        )


def _size(path):
    return sum(one.stat().st_size for one in path.rglob("*") if one.is_file())


def fetched_and_written(folder, count, rounds):
    write(path := folder / "large", count, 150)
    awkzarr.create_index(path, "key")
    counting = Counting(path)
    assert len(awkzarr.open(counting).lookup(keys_of([count // 3]), on="key").read()) == 1
    fetched = sum(size for _, size in counting.reads)
    trips = f"{len(counting.reads)} requests and {counting.round_trips} round trips"
    print(f"one row of {_size(path) / 1e6:,.0f} MB: {fetched / 1e3:,.0f} kB in {trips}")
    pixels = np.random.default_rng(0).integers(256, size=(2000, 80_000), dtype="u1")
    rows = {"key": keys_of(range(2000)), "label": np.zeros(2000, int), "image": pixels}
    awkzarr.to_zarr(rows, path := folder / "images")
    before, fixes = _size(path), {"key": keys_of(range(0, 2000, 2)), "label": np.arange(1000)}
    awkzarr.update_rows(path, fixes, on="key")
    print(f"labels for 1,000 rows of 80 kB: {(_size(path) - before) / 1e3:,.1f} kB written")


def main():
    parts = {"peers": peers, "growth": growth, "bytes": fetched_and_written}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), args.rows, args.rounds)


if __name__ == "__main__":
    main()
