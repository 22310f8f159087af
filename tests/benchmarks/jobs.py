"""Time the jobs of a dataset in use, beside Lance and Parquet, and count its files.

    python -m tests.benchmarks.jobs [--jobs row,lookup] [--rounds 3]

Each job ends in Awkward data or a commit. Parquet gets row groups of 16,384 rows, so that its
statistics can skip. A figure is the best of the rounds in milliseconds, with a warm page cache,
unless the job's name says otherwise. A dash is a job that the library cannot do.
"""

import argparse
import shutil
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import awkward as ak
import lance
import numpy as np
import pyarrow.dataset as pads
import pyarrow.parquet as pq

import awkzarr
from tests.benchmarks import workloads

PARTS = 20


def _table(array):
    return ak.to_arrow_table(array, extensionarray=False)


class Awkzarr:
    def write(self, batches, path):
        for batch in batches:
            awkzarr.to_zarr(batch, path, mode="a")

    def open(self, path):
        return awkzarr.open(path)

    def read(self, path, column=None):
        return awkzarr.from_zarr(path, columns=column)

    def take(self, dataset, rows):
        return dataset[rows]

    def lookup(self, dataset, event):
        return dataset.read(where=f"event == {event}")

    def delete(self, path, events):
        return len(awkzarr.delete_rows(path, where=f"event in {events}"))


class Lance:
    def write(self, batches, path):
        for i, batch in enumerate(batches):
            lance.write_dataset(_table(batch), path, mode="append" if i else "create")

    def open(self, path):
        return lance.dataset(path)

    def read(self, path, column=None):
        return ak.from_arrow(self.open(path).to_table(columns=column and [column.split(".")[0]]))

    def take(self, dataset, rows):
        return ak.from_arrow(dataset.take(rows))

    def lookup(self, dataset, event):
        return ak.from_arrow(dataset.to_table(filter=f"event = {event}"))

    def delete(self, path, events):
        dataset = self.open(path)
        dataset.delete(f"event in {events}")
        return dataset.count_rows()


class Parquet(Lance):
    def write(self, batches, path):
        Path(path).mkdir()
        for i, batch in enumerate(batches):
            pq.write_table(_table(batch), f"{path}/{i:04}.parquet", 16_384, compression="zstd")

    def open(self, path):
        return pads.dataset(path)

    def lookup(self, dataset, event):
        return ak.from_arrow(dataset.to_table(filter=pads.field("event") == event))

    def delete(self, path, events):
        raise NotImplementedError


PEERS = {"awkzarr": Awkzarr(), "lance": Lance(), "parquet": Parquet()}
RNG = np.random.default_rng(0)


@cache
def _data(name, scale=1.0):
    return getattr(workloads, name)(scale)


def _ms(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return (time.perf_counter() - start) * 1e3, result


def _rows(peer, path, name, count):
    """The median time of a fetch of random rows, through a handle that has been in use."""
    array = _data(name)
    peer.write([array], path)
    dataset, times = peer.open(path), []
    for _ in range(3 if type(peer) is Parquet else 40):
        rows = np.sort(RNG.choice(len(array), count, replace=False))
        elapsed, got = _ms(peer.take, dataset, rows)
        assert got[-1].to_list() == array[rows[-1]].to_list()
        times.append(elapsed)
    return float(np.median(times))


def row(peer, path):
    return {f"1 row, {name}": _rows(peer, path + name, name, 1) for name in ("tokens", "events")}


def batch(peer, path):
    return {f"64 rows, {name}": _rows(peer, path + name, name, 64) for name in ("tokens", "events")}


def lookup(peer, path):
    """One event by its number, which rises with the row, from 400 MB written at once."""
    array = _data("events", 4)
    peer.write([array], path)
    at = int(RNG.integers(len(array)))
    elapsed, got = _ms(lambda: peer.lookup(peer.open(path), int(array.event[at])))
    assert got.to_list() == array[at : at + 1].to_list()
    return {"lookup": elapsed}


def delete(peer, path):
    """A hundred scattered events by their numbers, and then a read of all that is left."""
    array = _data("events")
    peer.write([array], path)
    events = tuple(RNG.choice(array.event.to_numpy(), 100, replace=False).tolist())
    elapsed, left = _ms(peer.delete, path, events)
    reading, got = _ms(peer.read, path)
    assert left == len(got) == len(array) - 100
    assert not np.isin(got.event.to_numpy(), events).any()
    return {"delete": elapsed, "read after delete": reading}


def parts(peer, path):
    """The wide workload, appended in twenty batches."""
    array = _data("wide")
    size = len(array) // PARTS
    batches = [ak.to_packed(array[at : at + size]) for at in range(0, len(array), size)]
    figures = {"wide parts, write": _ms(peer.write, batches, path)[0]}
    figures["wide parts, read"], got = _ms(peer.read, path)
    assert got[-2:].to_list() == array[-2:].to_list()
    figures["wide parts, column"] = _ms(peer.read, path, "c3.pt")[0]
    return figures | {"wide parts, inodes": sum(1 for _ in Path(path).rglob("*"))}


JOBS = {job.__name__: job for job in (row, batch, lookup, delete, parts)}


def measure(job, names, rounds):
    """Return {figure: {peer: best}}, without the peers that cannot do the job."""
    results = {}
    for _ in range(rounds):
        for name in RNG.permutation(names).tolist():
            folder = tempfile.mkdtemp()
            try:
                for figure, value in job(PEERS[name], f"{folder}/data").items():
                    best = results.setdefault(figure, {})
                    best[name] = min(value, best.get(name, value))
            except NotImplementedError:
                pass
            finally:
                shutil.rmtree(folder)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", default=",".join(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(" " * 22 + "".join(f"{name:>10}" for name in PEERS))
    for job in args.jobs.split(","):
        for figure, best in measure(JOBS[job], list(PEERS), args.rounds).items():
            cells = (f"{best[name]:10.1f}" if name in best else f"{'-':>10}" for name in PEERS)
            print(f"{figure:22}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
