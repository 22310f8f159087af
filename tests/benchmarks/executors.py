"""`add_fields` and `compact` with and without an executor, beside the same job by hand.

Run `python -m tests.benchmarks.executors` on a quiet machine. By hand, the workers read and
compute, and the caller stores what they send back. The ratio is that time over the best executor's.
It also gives the time of a `Writer.flush`, which is to stay level.
"""

import argparse
import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import awkward as ak
import numpy as np

import awkzarr

BATCH = 100_000


def cheap(rows):
    return np.hypot(rows.hits.x, rows.hits.y)


def costly(rows):
    """Runs Python for each row."""
    return np.array([sum(value**0.5 for value in row) for row in rows.hits.x.to_list()])


def make(store, count, parts):
    random = np.random.default_rng(1)
    for _ in range(parts):
        lengths = random.poisson(5, count // parts)
        hits = ak.zip({name: random.random(lengths.sum(), np.float32) for name in "xy"})
        awkzarr.to_zarr({"hits": ak.unflatten(hits, lengths)}, store, mode="a")


def _computed(ds, function, first):
    return function(ds.read(rows=slice(first, first + BATCH), virtual=True))


def add(function, name, store, pool):
    awkzarr.add_fields(store, {name: function}, batch_size=BATCH, executor=pool)


def add_by_hand(function, name, store, pool):
    ds = awkzarr.open(store)
    values = pool.map(partial(_computed, ds, function), range(0, len(ds), BATCH))
    awkzarr.add_fields(ds, {name: ak.concatenate(list(values))})


def compact(store, pool):
    awkzarr.compact(store, part_bytes=16 << 20, executor=pool)


def _copied(ds, store, first):
    return awkzarr.write_part(ds.read(rows=slice(first, first + 3 * BATCH)), store)


def compact_by_hand(store, pool):
    ds = awkzarr.open(store)
    parts = pool.map(partial(_copied, ds, store), range(0, len(ds), 3 * BATCH))
    awkzarr.commit(store, parts, mode="w")


JOBS = {
    "cheap function": (partial(add, cheap, "hits.r"), partial(add_by_hand, cheap, "hits.r")),
    "costly function": (partial(add, costly, "r"), partial(add_by_hand, costly, "r")),
    "compact": (compact, compact_by_hand),
}


def seconds(job, source, pool, tries):
    times = []
    for _ in range(tries):
        store = shutil.copytree(source, source.with_name("copy"), copy_function=os.link)
        start = time.perf_counter()
        job(store, pool)
        times.append(time.perf_counter() - start)
        shutil.rmtree(store)
    return min(times)


def flushes(store, count):
    """Print the mean time of a write and a flush, for each eighth of `count` flushes."""
    batch, means = ak.Array({"x": np.arange(100.0)}), []
    with awkzarr.Writer(store) as writer:
        for _ in range(8):
            start = time.perf_counter()
            for _ in range(count // 8):
                writer.write(batch)
                writer.flush()
            means.append(f"{(time.perf_counter() - start) / (count // 8) * 1e3:.1f}")
    print(f"ms for a flush, over {count:,}:", *means)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--flushes", type=int, default=8192)
    parser.add_argument("--tries", type=int, default=3)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(os.cpu_count()) as threads,
        ProcessPoolExecutor(mp_context=get_context("spawn")) as processes,
    ):
        print("seconds                          alone   threads processes   by hand  ratio")
        for parts in (1, 17):
            make(source := Path(folder, str(parts)), arguments.rows, parts)
            for name, (ours, by_hand) in JOBS.items():
                if name == "compact":
                    awkzarr.delete_rows(source, rows=slice(None, None, 1000))
                ways = (ours, None), (ours, threads), (ours, processes), (by_hand, processes)
                found = [seconds(job, source, pool, arguments.tries) for job, pool in ways]
                cells = "".join(f"{one:10.2f}" for one in found)
                label = f"{name}, {parts} part(s)"
                print(f"{label:28}{cells}{found[3] / min(found[1:3]):7.1f}", flush=True)
        if arguments.flushes:
            flushes(Path(folder, "flushed"), arguments.flushes)


if __name__ == "__main__":
    main()
