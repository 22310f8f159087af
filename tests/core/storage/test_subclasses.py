"""Subclasses of zarr's FsspecStore, which has no exclusive write of its own."""

import asyncio
import uuid

import awkward as ak
import pytest
from zarr.buffer import cpu
from zarr.storage import FsspecStore, WrapperStore

import awkzarr
from awkzarr._core.storage.buckets import S3Store
from awkzarr._core.storage.store import ConditionUnsupported
from tests.support.programs import new_bucket
from tests.support.servers import on_s3


class Counting(FsspecStore):
    """Calls `rival` between the check and the write of a commit."""

    rival, writes = None, 0

    async def set(self, key, value):
        self.writes += 1
        if self.rival and key.startswith("commits/1/"):
            await asyncio.to_thread(self.rival)
        await super().set(key, value)


class Reversing(FsspecStore):
    """Stores the bytes of the log backwards."""

    async def set(self, key, value):
        step = -1 if key.startswith("commits/") else 1
        await super().set(key, cpu.Buffer.from_bytes(value.to_bytes()[::step]))

    async def get(self, key, prototype, byte_range=None):
        value = await super().get(key, prototype, byte_range)
        step = -1 if key.startswith("commits/") else 1
        return value and cpu.Buffer.from_bytes(value.to_bytes()[::step])


@pytest.fixture(params=["memory", "folder", "minio"])
def place(request, tmp_path):
    if request.param == "memory":
        return f"memory://{uuid.uuid4().hex}", None
    if request.param == "folder":
        return f"file://{tmp_path.as_posix()}", {"auto_mkdir": True}
    url = request.getfixturevalue("minio")
    place = on_s3("fsspec", url, new_bucket(url))
    return place["store"], place["storage_options"] | {"use_listings_cache": False}


@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore], ids=["bare", "wrapped"])
def test_a_rival_that_commits_between_the_check_and_the_write_keeps_its_rows(place, wrap):
    store, other = Counting.from_url(*place), Counting.from_url(*place)
    ak.to_zarr([1], other)
    store.rival = lambda: ak.to_zarr([2], other, mode="a")
    ak.to_zarr([3], wrap(store), mode="a")
    assert ak.from_zarr(other).to_list() == [1, 2, 3]
    assert store.writes > 2


def test_a_subclass_still_chooses_the_bytes(place):
    store = Reversing.from_url(*place)
    ak.to_zarr([1], store)
    ak.to_zarr([2], store, mode="a")
    assert awkzarr.open(store, version=0).read().to_list() == [1]
    with pytest.raises(awkzarr.CorruptDataError, match="commits/"):
        awkzarr.open(FsspecStore.from_url(*place), version=0)


def test_a_subclass_may_replace_its_file_system(place):
    class Reconnecting(FsspecStore):
        async def set(self, key, value):
            self.fs = FsspecStore.from_url(*place).fs
            await super().set(key, value)

    store = Reconnecting.from_url(*place)
    ak.to_zarr([1], store)
    assert ak.to_zarr([2], store, mode="a").read().to_list() == [1, 2]


def test_one_writer_needs_no_conditional_write(s3, monkeypatch):
    async def unsupported(self, key, data):
        raise ConditionUnsupported

    monkeypatch.setattr(S3Store, "try_create", unsupported)
    place = s3.place("fsspec")
    store = Counting.from_url(place["store"], place["storage_options"])
    assert ak.to_zarr([1], store).read().to_list() == [1]
