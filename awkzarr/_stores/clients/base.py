"""Requests to any Zarr Store, and what the clients for particular ones have in common."""

import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import zarr.abc.store
import zarr.storage
from zarr.abc.store import RangeByteRequest
from zarr.buffer import cpu

from awkzarr._stores.loop import gather
from awkzarr._stores.store import Bytes

ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)

_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^?\s]*)\?(?:(?!::)\S)*")


class NotSignedIn(PermissionError):
    """The credentials are lacking or wrong, which says nothing about the object."""


class Interrupted(OSError):
    """A failure that another try may not meet."""


def without_secrets(text: str) -> str:
    """Take user names, passwords and queries out of the URLs in a text."""
    return _USER.sub("", _QUERY.sub(r"\1", text))


def innermost(store: zarr.abc.store.Store) -> zarr.abc.store.Store:
    while isinstance(store, zarr.storage.WrapperStore):
        store = store._store
    return store


def inside(folder: str) -> str:
    """What the keys in a folder start with, and those of its siblings do not."""
    return f"{folder}/" if folder else ""


class Client:
    """Single requests, made on zarr's event loop. Keys start at the store's root.

    This class goes through the Store's own methods, so that a wrapper sees every request.
    """

    #: Its failures come in a library's own classes, and must be turned into OSError.
    network = False
    _ignores_ranges = False

    def __init__(self, store: zarr.abc.store.Store) -> None:
        self._store, self._pid = store, os.getpid()
        inner = innermost(store)
        self.name = str(inner).partition("\n")[0]
        self.read_only, self.mutable = store.read_only, store.supports_deletes
        # Of a store that we do not know, a copy may be anything.
        self.shared = isinstance(inner, zarr.storage.LocalStore) and inner.root.is_absolute()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._store,)

    @property
    def ignores_ranges(self) -> bool:
        """Whether it has answered a request for a range with a whole object."""
        return self._ignores_ranges

    def explain(self, error: Exception) -> type[OSError]:
        """The class to raise for a network client's failure."""
        for kind in (NotSignedIn, Interrupted, PermissionError, FileNotFoundError):
            if isinstance(error, kind):
                return kind
        return OSError

    async def store(self) -> zarr.abc.store.Store:
        await self._store._ensure_open()
        return self._store

    async def _get(self, key: str, request: RangeByteRequest | None) -> Bytes | None:
        data = await (await self.store()).get(key, cpu.buffer_prototype, request)
        return None if data is None else data.as_numpy_array().data.cast("B")

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        """A whole object, or more than `limit` bytes of it."""
        return await self._get(key, None)

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        return await self._get(key, RangeByteRequest(start, stop))

    async def read_whole(self, key: str, size: int) -> Bytes | None:
        """Like `get`, for an object that never changes."""
        return await self.get(key, size)

    async def size(self, key: str) -> int | None:
        store = await self.store()
        try:
            return await store.getsize(key)
        except ABSENT:
            return None

    async def put(self, key: str, data: Bytes) -> None:
        await (await self.store()).set(key, cpu.Buffer.from_bytes(data))

    async def create(self, key: str, data: Bytes) -> None:
        await (await self.store()).set_if_not_exists(key, cpu.Buffer.from_bytes(data))

    async def names(self, folder: str) -> list[str]:
        return await _listed((await self.store()).list_dir, folder)

    async def keys(self, folder: str) -> list[str]:
        found = await _listed((await self.store()).list_prefix, inside(folder))
        return [key for key in found if key.startswith(inside(folder))]

    async def sizes(self, folder: str) -> dict[str, int]:
        keys = await self.keys(folder)
        sizes = await gather(partial(self.size, key) for key in keys)
        return {key: size for key, size in zip(keys, sizes, strict=True) if size is not None}

    async def delete(self, key: str) -> None:
        # Some stores refuse `delete` for a folder, and others `delete_dir` for an object.
        store = await self.store()
        await (store.delete_dir(inside(key)) if await self.keys(key) else store.delete(key))


async def _listed(listing: Callable[[str], AsyncIterator[str]], prefix: str) -> list[str]:
    with suppress(*ABSENT):
        return [key async for key in listing(prefix)]
    return []
