"""A commit whose outcome is not known says so, and keeps its parts."""

import asyncio
import os

import awkward as ak
import pytest
from zarr.storage import MemoryStore, WrapperStore

import awkzarr

NOTE = "may have been committed"


def notes(caught):
    return " ".join(getattr(caught.value, "__notes__", []))


class Stalling(WrapperStore):
    """Its commits fail with some error, and are kept for `arrive`."""

    def __init__(self, store, error):
        super().__init__(store)
        self._error, self._held = error, []

    async def set_if_not_exists(self, key, value):
        self._held.append((key, value))
        raise self._error

    def arrive(self):
        for key, value in self._held:
            asyncio.run(self._store.set_if_not_exists(key, value))


@pytest.mark.parametrize(
    "error", [TimeoutError("no answer"), RuntimeError("odd"), KeyboardInterrupt()]
)
def test_a_commit_that_lands_after_its_error(error):
    store = MemoryStore()
    ak.to_zarr([1], store)
    stalling = Stalling(store, error)
    with pytest.raises(type(error)) as caught:
        ak.to_zarr([2, 3], stalling, mode="a")
    assert NOTE in notes(caught)
    assert ak.from_zarr(store).to_list() == [1]
    stalling.arrive()
    assert ak.from_zarr(store).to_list() == [1, 2, 3]


def test_a_refused_commit_is_not_in_doubt_and_leaves_nothing():
    store = MemoryStore(objects := {})
    ak.to_zarr([1], store)
    before = set(objects)
    with pytest.raises(PermissionError) as caught:
        ak.to_zarr([2, 3], Stalling(store, PermissionError("no")), mode="a")
    assert NOTE not in notes(caught)
    assert set(objects) == before


def test_an_interrupt_just_after_a_local_commit(store, monkeypatch):
    ak.to_zarr([1], store)
    link = os.link

    def interrupted(*args, **kwargs):
        link(*args, **kwargs)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "link", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        ak.to_zarr([2, 3], store, mode="a")
    assert NOTE in notes(caught)
    assert awkzarr.open(store).read().to_list() == [1, 2, 3]
