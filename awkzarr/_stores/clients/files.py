"""fsspec's file systems. Used directly, since zarr's FsspecStore cannot create exclusively."""

import asyncio
import atexit
import os
import threading
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from awkzarr._stores import loop
from awkzarr._stores.clients.base import ABSENT, Client, Interrupted, inside
from awkzarr._stores.local import Folder
from awkzarr._stores.store import Bytes

FileSystem = Any

_ARCHIVES = {"zip", "tar", "libarchive", "reference"}
# Never dropped: a forked child that closed its parent's connections would take them out of the
# parent's event loop too.
_connected: dict[int, tuple[int, FileSystem]] = {}


def protocols(fs: FileSystem) -> set[str]:
    return {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)


def unwrapped(fs: FileSystem) -> FileSystem:
    """The file system that zarr has dressed up as asynchronous, or else `fs`."""
    return vars(fs).get("sync_fs", fs)


def _all_protocols(fs: FileSystem) -> set[str]:
    below = vars(fs).get("fs")
    return protocols(fs) | (set() if below is None else _all_protocols(unwrapped(below)))


async def _close(fs: FileSystem) -> None:
    if creator := vars(fs).get("_s3creator"):
        await creator.__aexit__(None, None, None)
    elif session := vars(fs).get("_session"):
        await session.close()


@atexit.register
def _disconnect() -> None:
    """Otherwise aiohttp prints a complaint for each session."""
    for pid, fs in list(_connected.values()):
        if pid == os.getpid():
            with suppress(Exception), loop.Round() as calls:
                calls.start(partial(_close, fs)).result(timeout=2)


class Files(Client):
    def __init__(self, fs: FileSystem, root: str, read_only: bool) -> None:
        self._given, self._root, self._pid = fs, root, os.getpid()
        self._own: tuple[int, FileSystem] | None = None
        self._lock = threading.Lock()
        kinds = _all_protocols(fs)
        self.name = fs.unstrip_protocol(root)
        self.mutable = not kinds & _ARCHIVES
        self.read_only = read_only or not self.mutable
        self.shared = self.mutable and "memory" not in kinds
        self.network = not kinds & {"memory", "file"}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._given, self._root, self.read_only)

    def explain(self, error: Exception) -> type[OSError]:
        if isinstance(error, ConnectionError | TimeoutError):
            return Interrupted
        return super().explain(error)

    def path(self, key: str) -> str:
        if not key or not self._root:
            return key or self._root
        return f"{self._root.rstrip('/')}/{key}"

    def options(self) -> dict[str, Any]:
        return dict(self._given.storage_options)

    @property
    def fs(self) -> FileSystem:
        """The file system for this process and zarr's loop."""
        given, pid = self._given, os.getpid()
        if self._own is None or self._own[0] != pid:
            if given.async_impl and given.cachable and "fs" not in vars(given):
                options = self.options() | {"asynchronous": True}
                options.pop("loop", None)
                fs = type(given)(*given.storage_args, **options)
                _connected[id(fs)] = pid, fs
            elif pid == self._pid or (self.mutable and not self.network):
                fs = given
            else:
                raise OSError(
                    "its connection belongs to the process that this one was forked from. "
                    'Open it in this process, or start processes with "spawn".'
                )
            self._own, self._lock = (pid, fs), threading.Lock()
        return self._own[1]

    async def _call(self, method: str, *args: Any, **options: Any) -> Any:
        fs = self.fs
        if fs.async_impl and fs.asynchronous:
            return await getattr(fs, f"_{method}")(*args, **options)
        if "memory" in protocols(fs):
            # With no other thread in between, its check and its write are one step.
            return getattr(fs, method)(*args, **options)

        def call() -> Any:
            # Most synchronous file systems have one connection, or one open file.
            with nullcontext() if fs.async_impl else self._lock:
                return getattr(fs, method)(*args, **options)

        return await asyncio.to_thread(call)

    async def _look(self, method: str, key: str, **options: Any) -> Any:
        """The answer about a key, not from a cached listing; None if it is absent."""
        self.fs.invalidate_cache()
        try:
            return await self._call(method, self.path(key), **options)
        except ABSENT:
            return None

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        data: bytes | None = await self._look("cat_file", key)
        return data

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        data: bytes | None = await self._look("cat_file", key, start=start, end=stop)
        return data

    async def size(self, key: str) -> int | None:
        info = await self._look("info", key)
        return None if info is None or info["type"] == "directory" else int(info["size"])

    async def _write(self, key: str, data: Bytes, **options: str) -> None:
        if not self.fs.async_impl and "memory" not in protocols(self.fs):
            await self._call("makedirs", self.path(key).rpartition("/")[0], exist_ok=True)
        await self._call("pipe_file", self.path(key), bytes(data), **options)

    async def put(self, key: str, data: Bytes) -> None:
        await self._write(key, data)

    async def create(self, key: str, data: Bytes) -> None:
        # A file system may take `mode` and ignore it.
        if await self.size(key) is None:
            with suppress(FileExistsError):
                await self._write(key, data, mode="create")

    def _below(self, folder: str, path: str) -> str:
        """The rest of a path inside a folder; empty for any other path."""
        start, path = inside(self.path(folder).strip("/")), path.strip("/")
        return path[len(start) :] if path.startswith(start) else ""

    async def names(self, folder: str) -> list[str]:
        paths = await self._look("ls", folder, detail=False) or []
        return [self._below(folder, path) for path in paths]

    async def sizes(self, folder: str) -> dict[str, int]:
        found = await self._look("find", folder, detail=True) or {}
        return {
            inside(folder) + rest: int(info["size"])
            for path, info in found.items()
            if (rest := self._below(folder, path)) and info["type"] != "directory"
        }

    async def delete(self, key: str) -> None:
        # `rm` would take brackets and stars in the path for a pattern, and find siblings.
        keys = list(await self.sizes(key))
        if not keys and await self.size(key) is not None:
            keys = [key]
        await loop.gather(partial(self._look, "rm_file", one) for one in keys)
        if not self.fs.async_impl:
            found = await self._look("find", key, withdirs=True) or []
            for path in sorted(found, reverse=True):
                with suppress(OSError):
                    await self._call("rmdir", path)


class LocalFiles(Files):
    """fsspec writes a local file in place, where a reader could see half of it."""

    async def put(self, key: str, data: Bytes) -> None:
        await asyncio.to_thread(Folder(self._root).put, key, data)

    async def create(self, key: str, data: Bytes) -> None:
        await asyncio.to_thread(Folder(self._root).create, key, data, durable=False)
