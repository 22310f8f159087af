import asyncio

import zarr
import zarr.storage

from awkzarr._core.storage import library_internals


def run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, library_internals.event_loop()).result(30)


class Labelled(zarr.storage.WrapperStore):
    def __init__(self, store, label):
        super().__init__(store)
        self.label = label


def test_the_event_loop_is_the_one_on_which_zarr_calls_stores():
    loops = set()

    class Watching(zarr.storage.MemoryStore):
        async def set(self, key, value):
            loops.add(asyncio.get_running_loop())

    zarr.create_group(Watching())
    assert loops == {library_internals.event_loop()}


def test_wrappers_are_looked_through_and_moved_to_another_store():
    old, new = zarr.storage.MemoryStore(), zarr.storage.MemoryStore()
    zarr.create_group(new)
    wrapped = Labelled(Labelled(old, "inner"), "outer")
    moved = library_internals.with_innermost(wrapped, new)
    moved.label = "shared"
    assert library_internals.innermost(wrapped) is old
    assert library_internals.innermost(moved) is new
    assert (run(wrapped.exists("zarr.json")), run(moved.exists("zarr.json"))) == (False, True)
    assert wrapped.label == "shared"


def test_a_zip_store_is_opened_and_tells_its_mode_and_state(tmp_path):
    path = tmp_path / "x.zip"
    store = zarr.storage.ZipStore(path, mode="w", read_only=True)
    assert library_internals.zip_is_for_writing(store)
    assert not library_internals.zip_is_for_writing(zarr.storage.ZipStore(path, mode="r"))
    assert not library_internals.zip_was_closed(store)
    run(library_internals.ensure_open(store))
    assert path.exists()
    assert not library_internals.zip_was_closed(store)
    store.close()
    assert library_internals.zip_was_closed(store)
