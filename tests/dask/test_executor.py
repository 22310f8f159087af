"""`add_fields` and `compact` on a Dask cluster of two processes, one of which is killed."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import zarr.storage

import awkzarr
from tests.dask import support
from tests.support import executors
from tests.support.executors import assert_same, edited, part_names, twin

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with support.cluster(tmp_path_factory.mktemp("workers")) as client:
        yield client


class Stalling(zarr.storage.WrapperStore):
    """Stalls the first worker that has stored a part's arrays, before the part's document."""

    async def set(self, key, value):
        is_document = key.startswith("parts/") and key.count("/") == 2
        if is_document and multiprocessing.parent_process():
            executors.stall_once(self._store.root.parent / "stalled")
        await super().set(key, value)


def add_fields(place, **options):
    fields = executors.every_kind_of_field(len(awkzarr.open(place)))
    awkzarr.add_fields(place, fields | {"twice": lambda rows: rows.n * 2}, batch_size=16, **options)


def compact(place, **options):
    awkzarr.compact(place, part_bytes=600, **options)


@pytest.mark.parametrize("change", [add_fields, compact])
@pytest.mark.parametrize("kills", [False, True])
def test_the_dataset_is_the_same_as_without_a_cluster(client, store, change, kills):
    client.wait_for_workers(2, timeout=300)
    alone, marker = twin(edited(store)), store.with_name("stalled")
    place = Stalling(zarr.storage.LocalStore(store)) if kills else store
    ours = set(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as caller:
        call = caller.submit(change, place, executor=client.get_executor())
        while kills and not marker.exists() and not call.done():
            time.sleep(0.05)
        if kills:
            victim = int(marker.read_text())
            assert victim in ours
            os.kill(victim, signal.SIGKILL)
        call.result()
    change(alone)
    assert_same(store, alone)
    assert (len(part_names(store)) > len(part_names(alone))) == kills
    for one in store, alone:
        awkzarr.vacuum(one, older_than=0)
    assert_same(store, alone)
    assert len(part_names(store)) == len(part_names(alone))


def test_a_call_that_failed_can_be_made_again(client, store):
    before, executor = awkzarr.open(executors.in_parts(store)), client.get_executor()
    with pytest.raises(ZeroDivisionError, match="row 50"):
        awkzarr.add_fields(store, {"m": executors.fail_at_50}, batch_size=4, executor=executor)
    assert before.latest().version == before.version
    ds = awkzarr.add_fields(store, {"m": "n"}, executor=executor)
    assert ds.read().m.to_list() == list(range(64))
