"""Data, stores and clusters for the tests of both kinds of collection."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import awkward as ak
import numpy as np
import zarr.storage

import awkzarr

MEMORY_LIMIT = 320 << 20
BATCH_ROWS = 250_000
LARGE_PARTITION_ROWS = 100_000


def events(count=40):
    """No two buffers are equal or constant, so each one is an object of its own."""
    return ak.Array(
        [
            {
                "n": i,
                "met": None if i % 5 == 0 else i / 2,
                "label": "xyz"[: i % 3] + str(i),
                "a.b": [i + 7] * (i % 2),
                "a": {"b": -i},
                "muons": [
                    {"pt": i + j / 4, "eta": j - i / 8, "hits": [i * j] * j} for j in range(i % 4)
                ],
                "either": i * 3 if i % 2 else [i + 0.25] * (i % 3),
            }
            for i in range(count)
        ]
    )


class Counting(zarr.storage.WrapperStore):
    """Notes which buffers are read, by their names less the leading number."""

    def __init__(self, store):
        super().__init__(store)
        self.buffers = set()

    @classmethod
    def at(cls, path):
        return cls(zarr.storage.LocalStore(path))

    async def get(self, key, prototype, byte_range=None):
        names = key.split("/")
        if names[0] == "parts" and len(names) > 3:
            self.buffers.add(names[2].partition("-")[2])
        return await super().get(key, prototype, byte_range)


def part_folders(store):
    return sorted(path.name for path in Path(store).glob("parts/*") if path.is_dir())


@contextmanager
def cluster(folder, **options):
    """A client of two worker processes, as the default scheduler."""
    import dask
    from distributed import Client, LocalCluster

    with (
        # On a busy machine, a killed worker's replacement can be slow to start.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "300s"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(folder),
            **options,
        ) as workers,
        Client(workers) as client,
    ):
        yield client


def die_once(marker):
    """Kill this process, unless one has died at this marker before."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def large_batch(number):
    ids = np.arange(number * BATCH_ROWS, (number + 1) * BATCH_ROWS)
    counts = ids % 13
    items = np.arange(counts.sum()) + number
    muons = ak.zip({"pt": (items % 1009) / 4, "eta": (items % 251) / 64})
    return ak.Array({"id": ids, "muons": ak.unflatten(muons, counts)})


def write_large(store):
    """Four times a worker's memory. Returns the number of batches."""
    size = count = 0
    with awkzarr.Writer(store, compression="fast") as writer:
        while size < 4 * MEMORY_LIMIT:
            writer.write(batch := large_batch(count))
            size, count = size + batch.nbytes, count + 1
    return count


def selected(rows):
    return rows[ak.sum(rows.muons.pt, axis=1) > 1200]


def selected_by_a_doomed_worker(rows, folder):
    """The first worker to reach its tenth partition dies, and its receipts with it."""
    if ak.backend(rows) != "typetracer":
        with open(log := Path(folder) / f"{os.getpid()}.calls", "a") as file:
            file.write(".")
        if log.stat().st_size == 10:
            die_once(Path(folder) / "killed")
    return selected(rows)


def assert_large_selection(store, batches):
    written, start = awkzarr.open(store), 0
    for number in range(batches):
        expected = selected(large_batch(number))
        assert len(expected) > 0
        assert ak.array_equal(written[start : start + len(expected)], expected)
        start += len(expected)
    assert len(written) == start


def assert_one_worker_was_replaced(folder, store, partitions):
    assert (folder / "killed").exists()
    # One that ran out of memory would have been replaced too.
    assert len(list(folder.glob("*.calls"))) <= 3
    assert len(part_folders(store)) > partitions
