"""Memory and scaling, each measured in a fresh process.

    python -m tests.benchmarks.limits [name ...]

It needs Linux, about 5 GB of memory and 3 GB of disk. Times are the best of a few rounds.
"""

import copy
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import awkward as ak
import numpy as np

import awkzarr
from awkzarr._cli import main as command
from awkzarr._core.statistics import blocks as statistics
from tests.benchmarks.workloads import WORKLOADS, events
from tests.support.stores import Counting


def _status(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _extra_memory(function):
    """The most resident memory that a function added, in MB, and its result."""
    Path("/proc/self/clear_refs").write_text("5")
    before, result = _status("VmRSS"), function()
    return _status("VmHWM") - before, result


def _best(function, rounds=5, before=lambda: None):
    times = []
    for _ in range(rounds):
        before()
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def _apart(function, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def _stream(store, copies):
    batch = events(0.2)
    with awkzarr.Writer(store) as writer:
        for _ in range(copies):
            writer.write(batch)
    return batch.nbytes * copies / 1e9, _status("VmHWM")


def _times_per_byte(array, store):
    write = _best(lambda: ak.to_zarr(array, store), before=lambda: shutil.rmtree(store, True))
    return np.array([write, _best(lambda: ak.from_zarr(store))]) / array.nbytes


def _read_memory(store):
    extra, array = _extra_memory(lambda: ak.from_zarr(store))
    return extra - array.nbytes / 1e6


def _write_memory(source, store):
    array = ak.from_zarr(source)
    return _extra_memory(lambda: len(ak.to_zarr(array, store)))[0]


def _one_row(store, rows):
    ds = awkzarr.open(store)
    ds[0]
    picks = iter(np.random.default_rng(0).integers(0, rows, 300))
    return np.median([_best(lambda: ds[next(picks)], 1) for _ in range(300)])


def gigabyte(folder):
    for name in ("events", "records"):
        make, small, large = WORKLOADS[name][0], folder / f"{name}-1", folder / f"{name}-10"
        arrays = make(1), make(10)
        write, read = _times_per_byte(arrays[1], large) / _times_per_byte(arrays[0], small)
        rows, size = len(arrays[0]), arrays[1].nbytes / 1e9
        del arrays
        print(f"{name}, {size:.2f} GB, time per byte over a tenth's: {write=:.2f}, {read=:.2f}")
        write, read = _apart(_write_memory, large, folder / name), _apart(_read_memory, large)
        print(f"  memory beyond the data: write {write:.0f} MB, read {read:.0f} MB")
        one, ten = _one_row(small, rows), _one_row(large, rows * 10)
        print(f"  one row: {ten * 1e3:.1f} ms, {ten / one:.2f} times that from a tenth")
        fetched = []
        for row in np.random.default_rng(1).integers(0, rows * 10, 10):
            awkzarr.open(counting := Counting(large))[row]
            fetched.append(sum(size for _, size in counting.reads))
        print(f"  bytes fetched to open and read one row, most of ten: {max(fetched):,}")


def _pass(store, kind):
    ds = awkzarr.open(store)
    if kind == "where":
        rows = len(ds.read(where="len(muons) >= 6 and max(jets.pt) > 100"))
    else:
        rows = sum(len(batch) for batch in ds.batches(10_000, shuffle=kind == "shuffled", seed=0))
    return rows, _status("VmHWM")


def _one_part(store):
    array = events(21)
    ak.to_zarr(array, store)
    return array.nbytes / 1e9


def passes(folder):
    size = _apart(_one_part, folder / "data")
    for kind in ("batches", "shuffled", "where"):
        rows, peak = _apart(_pass, folder / "data", kind)
        print(f"{kind} over {size:.1f} GB: {rows:,} rows, peak {peak:.0f} MB")


def lookup(folder):
    array = events(10)
    ak.to_zarr(array, folder / "data")
    fetched = []
    for row in np.random.default_rng(1).integers(0, len(array), 10):
        counting = Counting(folder / "data")
        found = ak.from_zarr(counting, where=f"event == {array.event[row]}")
        assert found.to_list() == array[row : row + 1].to_list()
        fetched.append(sum(size for _, size in counting.reads))
    print(f"bytes for a lookup in {array.nbytes / 1e9:.2f} GB, most of ten: {max(fetched):,}")
    column = np.cumsum(np.random.default_rng(2).integers(1, 1000, 125_000_000))
    ak.to_zarr({"id": column}, folder / "column")
    counting = Counting(folder / "column")
    assert len(ak.from_zarr(counting, where=f"id == {column[77_777_777]}")) == 1
    print(f"  in one sorted column of 1 GB: {sum(size for _, size in counting.reads):,}")


def _size(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


def blocks(folder):
    """What block statistics add to a write. They are computed last, while nothing else runs."""
    compute, spent = statistics.compute, []

    def timed(*args, **options):
        start, found = time.perf_counter(), compute(*args, **options)
        spent.append(time.perf_counter() - start)
        return found

    for name, (make, _) in WORKLOADS.items():
        array, store, bare = make(), folder / name, folder / f"{name}-bare"
        spent.clear()
        with mock.patch.object(statistics, "compute", timed):
            whole = _best(partial(ak.to_zarr, array, store), 9, partial(shutil.rmtree, store, True))
        with mock.patch.object(statistics, "compute", return_value={}):
            ak.to_zarr(array, bare)
        more_time, more_bytes = min(spent) / (whole - min(spent)), _size(store) / _size(bare) - 1
        print(f"{name}: block statistics add {more_time:.1%} of time, {more_bytes:.2%} of size")


def _convert(*args):
    assert command(["convert", *map(str, args)]) == 0
    return _status("VmHWM")


def _copy(source, store, where):
    ak.to_zarr(awkzarr.open(source).select(where=where), store)
    return _status("VmHWM")


def skim(folder):
    size, _ = _apart(_stream, folder / "data", 210)
    where = "any(muons.pt > 20 and abs(muons.eta) < 2.4)"
    peak = _apart(_convert, folder / "data", folder / "skim", "--where", where)
    print(f"convert --where on {size:.1f} GB: peak {peak:.0f} MB")
    peak = _apart(_copy, folder / "data", folder / "copy", where)
    print(f"to_zarr of that selection: peak {peak:.0f} MB")


def _update(store, rows, random):
    """The time that it takes to give one random row the values of another."""
    ds = awkzarr.open(store)
    values, row = ds[[random.integers(rows)]], random.integers(rows)
    return _best(lambda: awkzarr.update_rows(store, values, rows=[row]), 1)


def updates(folder):
    random, stores, times = np.random.default_rng(0), [folder / "100 MB", folder / "1 GB"], []
    rows = [len(ak.to_zarr(events(scale), one)) for scale, one in zip((1, 10), stores, strict=True)]
    os.sync()
    before = _size(stores[1])
    for n in range(30):
        times.append([_update(*one, random) for one in zip(stores, rows, strict=True)])
        if n == 0:
            written = _size(stores[1]) - before + (stores[1] / "zarr.json").stat().st_size
    small, large = np.median(times, axis=0)
    print(f"one row of 1 GB: {written:,} bytes written, {large * 1e3:.1f} ms, ", end="")
    print(f"{large / small:.2f} times that in 100 MB")
    ak.to_zarr(events(1), store := folder / "many")
    os.sync()
    times = np.array([_update(store, rows[0], random) for _ in range(1000)])
    print(f"1,000 updates: the last takes {times[-1] / times[9]:.2f} times the tenth; ", end="")
    print(f"the last hundred {times[-100:].mean() / times[:100].mean():.2f} times the first")
    versions = [awkzarr.open(store, version=0), awkzarr.open(store)]
    reads = [[_best(copy.deepcopy(ds).read, 1) for ds in versions] for _ in range(9)]
    plain, edited = np.min(reads, axis=0)
    print(f"  a full read: {edited * 1e3:.0f} ms, {edited / plain:.2f} times that before them")


def writer(folder):
    size, peak = _apart(_stream, folder / "data", 210)
    print(f"Writer, {size:.1f} GB: peak {peak:.0f} MB")


def appends(folder):
    track = ak.Array([{"id": 1, "points": [{"x": 0.5 * i, "y": 1.5 * i} for i in range(20)]}])
    times = [_best(lambda: ak.to_zarr(track, folder / "data", mode="a"), 1) for _ in range(1000)]
    first, last = sum(times[:100]) * 10, sum(times[-100:]) * 10
    print(
        f"1,000 appends: ms each by hundreds, {first=:.1f}, {last=:.1f}, ratio {last / first:.2f}"
    )


def parts(folder):
    for name, (make, _) in WORKLOADS.items():
        array, one, many = make(), folder / f"{name}-1", folder / f"{name}-20"
        ak.to_zarr(array, one)
        for rows in np.array_split(np.arange(len(array)), 20):
            ak.to_zarr(array[rows[0] : rows[-1] + 1], many, mode="a")
        times = np.min(
            [[_best(lambda s=s: ak.from_zarr(s), 1) for s in (one, many)] for _ in range(9)], axis=0
        )
        print(f"{name}: reading 20 parts takes {times[1] / times[0]:.2f} times as long as one")


def main():
    measures = (gigabyte, passes, lookup, blocks, skim, updates, writer, appends, parts)
    measures = {one.__name__: one for one in measures}
    for name in sys.argv[1:] or measures:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](Path(folder))


if __name__ == "__main__":
    main()
