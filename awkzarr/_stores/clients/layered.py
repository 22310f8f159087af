"""An fsspec file system under something else: one of fsspec's caches, or a Zarr wrapper."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import zarr.abc.store
import zarr.storage
from zarr.abc.buffer import Buffer

from awkzarr._stores.clients.base import Client
from awkzarr._stores.clients.files import Files, FileSystem, protocols
from awkzarr._stores.store import Bytes

# Clients with equal options share a cache, which must not download one object twice at once.
_downloads: WeakValueDictionary[tuple[int, int, str], asyncio.Lock] = WeakValueDictionary()


class Cached(Client):
    """Only chunks go through the cache. They never change, and manifests do."""

    def __init__(self, cache: FileSystem, files: Files) -> None:
        self._cache, self._files, self._pid = cache, files, os.getpid()
        self.name, self.network, self.shared = files.name, files.network, files.shared
        self.read_only, self.mutable = files.read_only, files.mutable

    def __reduce__(self) -> tuple[Any, ...]:
        return Cached, (self._cache, self._files)

    def explain(self, error: Exception) -> type[OSError]:
        return self._files.explain(error)

    def _through_cache(self, path: str, start: int, stop: int) -> bytes | None:
        cache = self._cache
        with suppress(Exception), cache.open(path, "rb") as file:
            file.seek(start)
            if len(data := file.read(stop - start)) == stop - start:
                return bytes(data)
        # A failed download stays in the cache as if it were the object.
        with suppress(Exception):
            cache.pop_from_cache(path)
        with suppress(OSError):
            os.unlink(os.path.join(cache.storage[-1], cache._mapper(path)))
        return None

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        path, data = self._files.path(key), None
        # The cache's own connection does not survive a fork.
        if self._pid == os.getpid():
            # The other caches keep one index for all objects.
            scope = path if "simplecache" in protocols(self._cache) else ""
            async with _downloads.setdefault((self._pid, id(self._cache), scope), asyncio.Lock()):
                data = await asyncio.to_thread(self._through_cache, path, start, stop)
        return await self._files.read(key, start, stop) if data is None else data

    async def read_whole(self, key: str, size: int) -> Bytes | None:
        return await self.read(key, 0, size)

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        return await self._files.get(key, limit)

    async def size(self, key: str) -> int | None:
        return await self._files.size(key)

    async def put(self, key: str, data: Bytes) -> None:
        await self._files.put(key, data)

    async def create(self, key: str, data: Bytes) -> None:
        await self._files.create(key, data)

    async def names(self, folder: str) -> list[str]:
        return await self._files.names(folder)

    async def sizes(self, folder: str) -> dict[str, int]:
        return await self._files.sizes(folder)

    async def delete(self, key: str) -> None:
        await self._files.delete(key)


class _Mended(zarr.storage.FsspecStore):
    """An FsspecStore that leaves to a client what it would get wrong."""

    def __init__(self, client: Client) -> None:
        zarr.abc.store.Store.__init__(self, read_only=client.read_only)
        self._client = client

    def __repr__(self) -> str:
        return "FsspecStore"

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Buffer | None:
        if isinstance(byte_range, zarr.abc.store.RangeByteRequest):
            data = await self._client.read(key, byte_range.start, byte_range.end)
        elif (data := await self._client.get(key, None)) is not None and byte_range:
            offset = getattr(byte_range, "offset", None)
            data = data[max(len(data) - byte_range.suffix, 0) if offset is None else offset :]
        return None if data is None else prototype.buffer.from_bytes(data)

    async def exists(self, key: str) -> bool:
        return await self._client.size(key) is not None

    async def getsize(self, key: str) -> int:
        if (size := await self._client.size(key)) is None:
            raise FileNotFoundError(key)
        return size

    async def set(self, key: str, value: Buffer, byte_range: object = None) -> None:
        await self._client.put(key, value.to_bytes())

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        await self._client.create(key, value.to_bytes())

    async def delete(self, key: str) -> None:
        await self._client.delete(key)

    async def delete_dir(self, prefix: str) -> None:
        await self._client.delete(prefix.rstrip("/"))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._client.names(prefix.rstrip("/")):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await self._client.sizes(prefix.rstrip("/")):
            yield key


def _around(wrapper: zarr.abc.store.Store, core: zarr.abc.store.Store) -> zarr.abc.store.Store:
    """The same wrappers with another store inside. They share their state with the originals."""
    if not isinstance(wrapper, zarr.storage.WrapperStore):
        return core
    below, kind = _around(wrapper._store, core), type(wrapper)
    twin: zarr.abc.store.Store = object.__new__(
        type(kind.__name__, (kind,), {"_store": property(lambda _: below)})
    )
    twin.__dict__ = wrapper.__dict__
    return twin


class Wrapped(Client):
    """Wrappers around an FsspecStore. They may change keys and bytes, so none is passed over."""

    def __init__(self, store: zarr.abc.store.Store, files: Client) -> None:
        super().__init__(store)
        self._files, self._mended = files, _around(store, _Mended(files))
        self.name, self.network, self.shared = files.name, files.network, files.shared
        self.read_only = files.read_only or store.read_only

    def __reduce__(self) -> tuple[Any, ...]:
        return Wrapped, (self._store, self._files)

    @property
    def ignores_ranges(self) -> bool:
        return self._files.ignores_ranges

    def explain(self, error: Exception) -> type[OSError]:
        return self._files.explain(error)

    async def store(self) -> zarr.abc.store.Store:
        return self._mended
