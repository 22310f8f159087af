import os

import awkward as ak
import dask
import pytest
import zarr.storage

import awkzarr
from awkzarr.dask import to_delayed, to_zarr
from tests.dask import support

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with support.cluster(folder, memory_limit=support.MEMORY_LIMIT) as client:
        yield client


@pytest.fixture(autouse=True)
def two_workers(client):
    client.wait_for_workers(2, timeout=300)


class DiesAfterCommit(zarr.storage.WrapperStore):
    """Kills the first process that refreshes the root, which follows a commit."""

    async def set(self, key, value):
        if key == "zarr.json":
            support.die_once(self._store.root.parent / "killed")
        await super().set(key, value)


def test_a_dataset_four_times_a_workers_memory_is_filtered_though_a_worker_dies(store, tmp_path):
    batches = support.write_large(store)
    partitions = to_delayed(store, rows_per_partition=support.LARGE_PARTITION_ROWS)
    select = dask.delayed(support.selected_by_a_doomed_worker)
    result = tmp_path / "selected.zarr"
    to_zarr([select(one, tmp_path) for one in partitions], result, compression="fast")
    support.assert_one_worker_was_replaced(tmp_path, result, len(partitions))
    support.assert_large_selection(result, batches)


def test_a_worker_that_dies_just_after_a_deferred_commit_does_not_append_twice(store, tmp_path):
    ak.to_zarr([0], store)
    partitions = [dask.delayed(ak.Array)([n]) for n in range(1, 9)]
    dying = DiesAfterCommit(zarr.storage.LocalStore(store))
    written = to_zarr(partitions, dying, mode="a", compute=False).compute()
    assert (tmp_path / "killed").exists()
    assert written.read().to_list() == ak.from_zarr(store).to_list() == list(range(9))


class NotesWriters(zarr.storage.WrapperStore):
    def note(self, key):
        with open(self._store.root.parent / "writers", "a") as log:
            print(os.getpid(), key, file=log)

    async def set(self, key, value):
        self.note(key)
        await super().set(key, value)

    async def set_if_not_exists(self, key, value):
        self.note(key)
        await super().set_if_not_exists(key, value)


def test_workers_write_the_parts_and_the_driver_commits(store, tmp_path):
    source = ak.to_zarr(support.events(), tmp_path / "source.zarr")
    noting = NotesWriters(zarr.storage.LocalStore(store))
    to_zarr(to_delayed(source, rows_per_partition=10), noting)
    writes = [line.split() for line in (tmp_path / "writers").read_text().splitlines()]
    by_driver = {key for pid, key in writes if int(pid) == os.getpid()}
    assert "commits/0/zarr.json" in by_driver
    assert not any(key.startswith("parts/") for key in by_driver)
    assert ak.from_zarr(store).to_list() == support.events().to_list()


def test_relative_paths_are_the_drivers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ak.to_zarr([[1], [2, 3]], "in.zip")
    to_zarr(to_delayed("in.zip", rows_per_partition=1), "out.zarr", path="inner")
    assert ak.from_zarr(tmp_path / "out.zarr", path="inner").to_list() == [[1], [2, 3]]


@pytest.mark.parametrize("memory", [zarr.storage.MemoryStore(), "memory://dask/data.zarr"])
def test_a_store_in_memory_is_refused(memory):
    with pytest.raises(awkzarr.AwkzarrError, match="other processes"):
        to_zarr([dask.delayed(ak.Array)([1])], memory)
