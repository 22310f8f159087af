"""Racing writers and every kind of change, straight on MinIO, SeaweedFS and azurite."""

import subprocess
import sys
from functools import partial

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._core.storage.location import locate
from tests.core.storage import scenarios
from tests.support.exact import assert_same_buffers
from tests.support.programs import new_bucket
from tests.support.servers import azure_options, events, new_container, on_azure, on_s3

pytestmark = pytest.mark.heavy

SOUND = [
    "minio: fsspec",
    "minio: obstore",
    "seaweedfs: fsspec",
    "azurite: adlfs",
    "azurite: obstore",
]


@pytest.fixture
def reach(request, route, monkeypatch):
    """A function that gives the arguments for a new bucket. It can be sent to other processes."""
    server, client = route.split(": ")
    url = request.getfixturevalue(server)
    if server == "old_seaweedfs":
        monkeypatch.setenv("AWKZARR_SOLE_WRITER", "1")
    if server == "azurite":
        return partial(on_azure, client, url, new_container(url))
    return partial(on_s3, client, url, new_bucket(url))


@pytest.mark.parametrize("route", SOUND)
def test_four_processes_append_at_once(reach, processes):
    scenarios.append_at_once(reach, processes)


@pytest.mark.parametrize("route", [*SOUND, "old_seaweedfs: fsspec", "old_seaweedfs: obstore"])
def test_a_dataset_is_changed_in_every_way(reach):
    scenarios.change_in_every_way(reach())


@pytest.mark.parametrize("route", ["old_seaweedfs: fsspec", "old_seaweedfs: wrapped FsspecStore"])
def test_vacuum_follows_an_overwrite_where_emptied_folders_stay(reach):
    ak.to_zarr([[1]], **reach())
    ak.to_zarr([[2, 3]], **reach(), mode="w")
    assert awkzarr.vacuum(**reach(), older_than=0).objects == 0
    assert ak.from_zarr(**reach()).to_list() == [[2, 3]]


@pytest.mark.parametrize("route", ["seaweedfs: fsspec", "azurite: adlfs", "azurite: obstore"])
def test_rows_and_cells_are_read_by_ranges(reach):
    array, rows = events(), [19_000, 3, 3]
    dataset = ak.to_zarr(array, **reach(), path="events", chunk_bytes=4096)
    assert_same_buffers(dataset.read(), array)
    assert awkzarr.open(**reach(), path="events")[rows].to_list() == array[rows].to_list()
    grid = awkzarr.open_cells(**reach(), path="grid", mode="w", shape=(2, 2), dtype="f8")
    grid[1, 0] = np.arange(3.0)
    assert awkzarr.open_cells(**reach(), path="grid")[1, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("route", ["azurite: adlfs"])
def test_azure_deletes_single_objects(reach):
    store = locate(**reach()).store
    ak.to_zarr([1], **reach(), zarr_format=2)
    store.put(".zmetadata", b"{}")
    assert ak.to_zarr([2], **reach(), mode="w").read().to_list() == [2]
    assert store.get(".zmetadata") is None


@pytest.mark.parametrize("route", ["azurite: adlfs"])
def test_an_adlfs_that_cannot_create_exclusively_is_refused(reach, monkeypatch):
    import adlfs

    pipe_file = adlfs.AzureBlobFileSystem._pipe_file

    async def without_mode(self, path, value, mode=None, **options):
        await pipe_file(self, path, value, **options)

    ak.to_zarr([1], **reach())
    monkeypatch.setattr(adlfs.AzureBlobFileSystem, "_pipe_file", without_mode)
    # Other options make another connection, which has not been checked.
    place = reach()
    place["storage_options"]["default_fill_cache"] = False
    with pytest.raises(awkzarr.AwkzarrError, match=r"too old.*AWKZARR_SOLE_WRITER"):
        ak.to_zarr([2], **place, mode="a")
    monkeypatch.setenv("AWKZARR_SOLE_WRITER", "1")
    assert ak.to_zarr([3], **place, mode="a").read().to_list() == [1, 3]


USES_AZURE = """
import os, signal, sys, warnings
import awkzarr, zarr

warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
url, options = sys.argv[1], {"connection_string": sys.argv[2]}
dataset = awkzarr.to_zarr([1, 2], url, storage_options=options)
print(awkzarr.from_zarr(zarr.storage.FsspecStore.from_url(url, options)).to_list(), flush=True)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
# If the child hangs at exit, this ends it.
signal.alarm(60)
print(dataset.read().to_list())
"""


def test_a_process_that_used_azure_exits_quietly(azurite):
    url, options = f"az://{new_container(azurite)}/x", azure_options(azurite)
    command = [sys.executable, "-c", USES_AZURE, url, *options.values()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.stdout, done.stderr, done.returncode) == ("[1, 2]\n" * 2, "", 0)
