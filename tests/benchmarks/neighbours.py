"""Rows that hold arrays beside the same data by columns, and the memory of streams.

    python -m tests.benchmarks.neighbours [--gigabytes 2]

It needs Linux, DuckDB, and about as much disk as it is told to stream.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import awkzarr
from tests.benchmarks.limits import _apart, _best, _status
from tests.benchmarks.workloads import events


def rows_and_columns(store, count, items):
    random = np.random.default_rng(0)
    clips = [random.integers(-999, 999, items + n % 7, "i2") for n in range(count)]
    rows = [{"id": n, "audio": clip} for n, clip in enumerate(clips)]
    columns = {"id": np.arange(count), "audio": clips}
    by_rows, by_columns = (
        _best(lambda data=data: awkzarr.to_zarr(data, store), 7, lambda: shutil.rmtree(store, True))
        for data in (rows, columns)
    )
    print(
        f"{count:,} rows with {items:,} int16 each: {by_rows * 1e3:.0f} ms as dicts, "
        f"{by_columns * 1e3:.0f} ms by columns; {by_rows / by_columns:.2f} times as long"
    )


def _write(store, gigabytes):
    batch = events(0.2)
    copies = int(np.ceil(gigabytes * 1e9 / batch.nbytes))
    with awkzarr.Writer(store, mode="w", progress=False) as writer:
        for _ in range(copies):
            writer.write(batch)
    return copies * batch.nbytes / 1e9, len(writer.dataset)


def _query(store):
    import duckdb

    ds, start = awkzarr.open(store), time.perf_counter()
    query = "select count(*), sum(list_sum([muon.pt for muon in muons])) from ds"
    [(rows, _)] = duckdb.sql(query).fetchall()
    assert rows == len(ds)
    return _status("VmHWM"), time.perf_counter() - start


def _copy(store):
    import pyarrow as pa

    stream, start = pa.RecordBatchReader.from_stream(awkzarr.open(store)), time.perf_counter()
    awkzarr.to_zarr(stream, store.with_name("copy.zarr"), mode="w", progress=False)
    return _status("VmHWM"), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "data.zarr"
        for count, items in ((50, 200_000), (500, 200_000), (5000, 20_000)):
            rows_and_columns(store, count, items)
        for size in (gigabytes / 10, gigabytes):
            size, rows = _apart(_write, store, size)
            for name, job in (("a DuckDB aggregate", _query), ("a copy through Arrow", _copy)):
                peak, seconds = _apart(job, store)
                print(
                    f"{name} of {size:.2f} GB, {rows:,} rows: peak {peak:.0f} MB, {seconds:.1f} s"
                )


if __name__ == "__main__":
    main()
