"""Any Zarr store, through its own methods."""

import copy
import os
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import cast

import zarr.abc.store
import zarr.storage
from zarr.abc.store import RangeByteRequest
from zarr.buffer import cpu

from awkzarr._core.storage.clients.base import ABSENT, Client, prefix_of
from awkzarr._core.storage.event_loop import gather, in_thread
from awkzarr._core.storage.folder import Folder
from awkzarr._core.storage.store import Bytes, Reduced
from awkzarr._core.storage.upstream import (
    ensure_open,
    innermost,
    zip_is_for_writing,
    zip_was_closed,
)


async def _listed(listing: Callable[[str], AsyncIterator[str]], prefix: str) -> list[str]:
    with suppress(*ABSENT):
        return [key async for key in listing(prefix)]
    return []


class ZarrStore(Client):
    """Uses only what all Zarr stores have, so that a wrapper or a subclass sees every request."""

    def __init__(self, store: zarr.abc.store.Store) -> None:
        self._store, self._pid = store, os.getpid()
        inner = innermost(store)
        self.name = str(inner).partition("\n")[0]
        self.read_only, self.mutable = store.read_only, store.supports_deletes
        self.listable = store.supports_listing
        # Of a store that we do not know, a copy may be anything.
        self.shared = isinstance(inner, zarr.storage.LocalStore) and inner.root.is_absolute()

    def __reduce__(self) -> Reduced:
        return type(self), (self._store,)

    async def opened(self) -> zarr.abc.store.Store:
        """The store, ready for a request."""
        await ensure_open(self._store)
        return self._store

    async def _get(self, key: str, request: RangeByteRequest | None) -> Bytes | None:
        data = await (await self.opened()).get(key, cpu.buffer_prototype, request)
        return None if data is None else data.as_numpy_array().data.cast("B")

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        return await self._get(key, None)

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        return await self._get(key, RangeByteRequest(start, stop))

    async def size(self, key: str) -> int | None:
        store = await self.opened()
        try:
            return await store.getsize(key)
        except ABSENT:
            return None

    async def put(self, key: str, data: Bytes) -> None:
        await (await self.opened()).set(key, cpu.Buffer.from_bytes(data))

    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        await (await self.opened()).set_if_not_exists(key, cpu.Buffer.from_bytes(data))
        # A Zarr store does not say whether it wrote.
        return False

    async def names(self, folder: str) -> list[str]:
        return await _listed((await self.opened()).list_dir, folder)

    async def keys(self, folder: str) -> list[str]:
        """Every key under a folder."""
        found = await _listed((await self.opened()).list_prefix, prefix_of(folder))
        return [key for key in found if key.startswith(prefix_of(folder))]

    async def sizes(self, folder: str) -> dict[str, int]:
        keys = await self.keys(folder)
        sizes = await gather(partial(self.size, key) for key in keys)
        return {key: size for key, size in zip(keys, sizes, strict=True) if size is not None}

    async def delete(self, key: str) -> None:
        # Some stores refuse `delete` for a folder, and others `delete_dir` for an object.
        store = await self.opened()
        await (store.delete_dir(prefix_of(key)) if await self.keys(key) else store.delete(key))


class LocalStoreSubclass(ZarrStore):
    """A subclass of zarr's LocalStore, through its own methods. Those sync nothing."""

    async def _sync(self, key: str) -> None:
        root = cast(zarr.storage.LocalStore, innermost(self._store)).root
        await in_thread(partial(Folder(str(root)).sync_path, key))

    async def put(self, key: str, data: Bytes) -> None:
        await super().put(key, data)
        await self._sync(key)

    async def create(self, key: str, data: Bytes) -> None:
        await super().create(key, data)
        await self._sync(key)

    async def delete(self, key: str) -> None:
        await super().delete(key)
        await self._sync(key)


class ZarrZipStore(ZarrStore):
    """zarr's own ZipStore, which empties its file whenever it is opened again for writing."""

    def __reduce__(self) -> Reduced:
        if zip_is_for_writing(self._zip):
            raise TypeError(
                f"{self.name}: a ZipStore that is open for writing cannot be sent to another "
                "process. Close it, and open the file by its path."
            )
        return super().__reduce__()

    @property
    def _zip(self) -> zarr.storage.ZipStore:
        return cast(zarr.storage.ZipStore, innermost(self._store))

    async def opened(self) -> zarr.abc.store.Store:
        writing = zip_is_for_writing(self._zip)
        if writing and zip_was_closed(self._zip):
            raise OSError(f"{self.name}: the ZipStore is closed. Open the file by its path.")
        if self._pid != os.getpid():
            # Its position in the file is shared with the parent process.
            if writing:
                raise OSError(f"{self.name}: a ZipStore being written is of no use after a fork")
            self._store, self._pid = copy.deepcopy(self._store), os.getpid()
        return await super().opened()
