"""A file system under one of fsspec's caches, as in `simplecache::s3://`."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from fsspec import AbstractFileSystem

from awkzarr._core.storage.clients.base import Client
from awkzarr._core.storage.clients.files import Files, protocols
from awkzarr._core.storage.event_loop import in_thread
from awkzarr._core.storage.store import Bytes, Reduced
from awkzarr._core.storage.upstream import cached_file, start_event_loop

# Clients with equal options share a cache, which must not download one object twice at once.
_downloads: WeakValueDictionary[tuple[int, int, str], asyncio.Lock] = WeakValueDictionary()


class Cached(Client):
    """Only chunks go through the cache. They never change, and manifests do."""

    def __init__(self, cache: AbstractFileSystem, files: Files) -> None:
        self._cache, self._files, self._pid = cache, files, os.getpid()
        self.name, self.network, self.shared = files.name, files.network, files.shared
        self.read_only, self.mutable = files.read_only, files.mutable
        self.listable, self.web, self.bucket = files.listable, files.web, files.bucket
        self.renames = files.renames

    def __reduce__(self) -> Reduced:
        return Cached, (self._cache, self._files)

    def classify(self, error: Exception) -> type[OSError]:
        return self._files.classify(error)

    def was_retried(self, error: BaseException) -> bool:
        return self._files.was_retried(error)

    def forget_listings(self) -> None:
        self._files.forget_listings()

    def _through_cache(self, path: str, start: int, stop: int) -> bytes | None:
        """None after any failure, which a request that passes over the cache then explains."""
        cache = self._cache
        with suppress(Exception):
            start_event_loop()
            with cache.open(path, "rb") as file:
                file.seek(start)
                if len(data := file.read(stop - start)) == stop - start:
                    return bytes(data)
        # A failed download stays in the cache as if it were the object.
        with suppress(Exception):
            cache.pop_from_cache(path)
        with suppress(OSError):
            os.unlink(cached_file(cache, path))
        return None

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        path, data = self._files.path(key), None
        # The cache's own connection does not survive a fork.
        if self._pid == os.getpid():
            # The other caches keep one index for all objects.
            scope = path if "simplecache" in protocols(self._cache) else ""
            async with _downloads.setdefault((self._pid, id(self._cache), scope), asyncio.Lock()):
                data = await in_thread(partial(self._through_cache, path, start, stop))
        return await self._files.read(key, start, stop) if data is None else data

    async def read_whole(self, key: str, size: int) -> Bytes | None:
        return await self.read(key, 0, size)

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        return await self._files.get(key, limit)

    async def size(self, key: str) -> int | None:
        return await self._files.size(key)

    async def put(self, key: str, data: Bytes) -> None:
        await self._files.put(key, data)

    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        return await self._files.put_if_absent(key, data)

    async def create(self, key: str, data: Bytes) -> None:
        await self._files.create(key, data)

    async def direct(self, key: str) -> tuple[Client, str]:
        return await self._files.direct(key)

    async def names(self, folder: str) -> list[str]:
        return await self._files.names(folder)

    async def sizes(self, folder: str) -> dict[str, int]:
        return await self._files.sizes(folder)

    async def delete(self, key: str) -> None:
        await self._files.delete(key)
