"""fsspec's file systems. Used directly, since zarr's FsspecStore cannot create exclusively."""

import atexit
import ftplib
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fsspec import AbstractFileSystem

from awkzarr._core.storage import event_loop
from awkzarr._core.storage.clients.base import ABSENT, Client, TransientError, prefix_of
from awkzarr._core.storage.store import Bytes, Reduced
from awkzarr._core.storage.upstream import close_session, start_event_loop

T = TypeVar("T")

_ARCHIVES = {"zip", "tar", "libarchive", "reference"}
# These have one connection or one open file, so they take one call at a time.
_NOT_THREAD_SAFE = {"ftp", "sftp", "ssh", "smb", "git", "zip", "tar", "libarchive"}
_READS = {"cat_file", "info", "ls", "find"}

# The file systems that we made, each with its process and the call that closes it. Never dropped:
# a forked child that closed its parent's connections would take them out of the parent's loop too.
_connected: dict[int, tuple[int, Callable[[], Awaitable[None]]]] = {}
# By process and file system, since fsspec gives one instance to all who pass equal options.
_locks: "WeakValueDictionary[tuple[int, int], threading.Lock]" = WeakValueDictionary()


def protocols(fs: AbstractFileSystem) -> set[str]:
    return {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)


def unwrapped(fs: AbstractFileSystem) -> AbstractFileSystem:
    """The synchronous file system inside an `AsyncFileSystemWrapper`, or else `fs`."""
    return vars(fs).get("sync_fs", fs)


def _layers(fs: AbstractFileSystem) -> Iterator[AbstractFileSystem]:
    """A file system, and those below it in a chain such as `dir::ftp://`."""
    yield fs
    if (below := vars(fs).get("fs")) is not None:
        yield from _layers(unwrapped(below))


@atexit.register
def _disconnect() -> None:
    """Otherwise aiohttp prints a complaint for each session."""
    for pid, close in list(_connected.values()):
        if pid == os.getpid():
            with suppress(Exception), event_loop.RequestGroup() as group:
                group.start(close).result(timeout=2)


class Files(Client):
    """Any file system, through the methods that all of them have."""

    def __init__(self, fs: AbstractFileSystem, root: str, read_only: bool) -> None:
        self._given, self._root, self._pid = fs, root, os.getpid()
        self._current: tuple[int, AbstractFileSystem] | None = None
        kinds = {name for layer in _layers(fs) for name in protocols(layer)}
        self._thread_safe = not kinds & _NOT_THREAD_SAFE
        # Object stores, whose libraries are asynchronous, have no folders to make or remove.
        self._has_folders = not all(layer.async_impl for layer in _layers(fs))
        self.name = fs.unstrip_protocol(root)
        self.mutable = not kinds & _ARCHIVES
        self.read_only = read_only or not self.mutable
        self.shared = self.mutable and "memory" not in kinds
        self.network = not kinds & {"memory", "file"}
        self.web = "http" in kinds and self.mutable
        self.listable = not self.web

    def __reduce__(self) -> Reduced:
        return type(self), (self._given, self._root, self.read_only)

    def classify(self, error: Exception) -> type[OSError]:
        if isinstance(error, ConnectionError | TimeoutError):
            return TransientError
        return super().classify(error)

    def path(self, key: str) -> str:
        """The file system's name for a key."""
        if not key or not self._root:
            return key or self._root
        return f"{self._root.rstrip('/')}/{key}"

    def options(self) -> dict[str, Any]:
        """The arguments for our own instance of an asynchronous file system."""
        return dict(self._given.storage_options)

    def _connect(self) -> AbstractFileSystem:
        given, pid = self._given, os.getpid()
        if given.async_impl and given.cachable and "fs" not in vars(given):
            # The user's instance may be bound to another event loop, or another process.
            options = self.options() | {"asynchronous": True}
            options.pop("loop", None)
            fs = type(given)(*given.storage_args, **options)
            _connected[id(fs)] = pid, partial(self._close, fs)
            return fs
        return self._inherited()

    @staticmethod
    async def _close(fs: AbstractFileSystem) -> None:
        await close_session(fs)

    def _inherited(self) -> AbstractFileSystem:
        """The user's own instance, if it works in this process."""
        if os.getpid() == self._pid or (self.mutable and not self.network):
            return self._given
        raise OSError(
            "its connection belongs to the process that this one was forked from. "
            'Open it in this process, or start processes with "spawn".'
        )

    @property
    def fs(self) -> AbstractFileSystem:
        """The file system for this process and zarr's loop."""
        if self._current is None or self._current[0] != os.getpid():
            self._current = os.getpid(), self._connect()
        return self._current[1]

    def forget_listings(self) -> None:
        # `invalidate_cache` drops more: open files, or which repositories hf:// has found. A
        # failure to connect is left for the request that follows to report.
        with suppress(Exception):
            for layer in _layers(self.fs):
                layer.dircache.clear()

    async def _call(self, method: str, *args: object, **options: object) -> Any:
        fs = self.fs
        if fs.async_impl and fs.asynchronous:
            return await getattr(fs, f"_{method}")(*args, **options)
        call = partial(getattr(fs, method), *args, **options)
        if "memory" in protocols(fs):
            # With no other thread in between, its check and its write are one step.
            return call()
        if any(layer.async_impl for layer in _layers(fs)):
            start_event_loop()
        # Changes take turns: each is a commit on hf://, and elsewhere a check and then a write.
        together = self._thread_safe and (method in _READS or not self._has_folders)
        return await (event_loop.in_thread if together else self._in_turn)(call)

    async def _in_turn(self, call: Callable[[], T]) -> T:
        """Make a blocking call while no other thread has its turn at the file system."""
        lock = _locks.setdefault((os.getpid(), id(self.fs)), threading.Lock())

        def call_in_turn() -> T:
            with lock:
                return call()

        return await event_loop.in_thread(call_in_turn)

    def _is_absent(self, error: OSError) -> bool:
        return isinstance(error, ABSENT)

    async def _if_present(self, method: str, key: str, **options: object) -> Any:
        """Call a method on a key; None if the key is absent."""
        try:
            return await self._call(method, self.path(key), **options)
        except OSError as error:
            if self._is_absent(error):
                return None
            raise

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        data: bytes | None = await self._if_present("cat_file", key)
        return data

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        data: bytes | None = await self._if_present("cat_file", key, start=start, end=stop)
        return data

    async def size(self, key: str) -> int | None:
        info = await self._if_present("info", key)
        return None if info is None or info["type"] == "directory" else int(info["size"])

    async def _write(self, key: str, data: Bytes, **options: str) -> None:
        if self._has_folders and "memory" not in protocols(self.fs):
            await self._call("makedirs", self.path(key).rpartition("/")[0], exist_ok=True)
        await self._call("pipe_file", self.path(key), bytes(data), **options)

    async def put(self, key: str, data: Bytes) -> None:
        await self._write(key, data)

    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        try:
            await self._write(key, data, mode="create")
        except FileExistsError:
            return False
        return True

    async def create(self, key: str, data: Bytes) -> None:
        # A file system may take `mode` and ignore it.
        if await self.size(key) is None:
            await self.put_if_absent(key, data)

    def _relative(self, folder: str, path: str) -> str:
        """The rest of a path inside a folder; empty for any other path."""
        start, path = prefix_of(self.path(folder).strip("/")), path.strip("/")
        return path[len(start) :] if path.startswith(start) else ""

    async def names(self, folder: str) -> list[str]:
        # Without `detail`, some file systems give paths and others bare names.
        found = await self._if_present("ls", folder, detail=True) or []
        return [self._relative(folder, info["name"]) for info in found]

    async def sizes(self, folder: str) -> dict[str, int]:
        found = await self._if_present("find", folder, detail=True)
        # adlfs ignores `detail`, and gives a list, if the path is a file.
        if not isinstance(found, dict):
            return {}
        return {
            prefix_of(folder) + rest: int(info["size"])
            for path, info in found.items()
            if (rest := self._relative(folder, path)) and info["type"] != "directory"
        }

    async def delete(self, key: str) -> None:
        # `rm` would take brackets and stars in the path for a pattern, and find siblings.
        keys = list(await self.sizes(key))
        if not keys and await self.size(key) is not None:
            keys = [key]
        await event_loop.gather(partial(self._if_present, "rm_file", one) for one in keys)
        if self._has_folders:
            self.forget_listings()
            folders = await self._if_present("find", key, withdirs=True) or []
            for path in sorted(folders, reverse=True):
                with suppress(OSError, ftplib.Error):
                    await self._call("rmdir", path)
