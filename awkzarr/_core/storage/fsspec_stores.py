"""Stores on fsspec's file systems: any of them, the local one, and XRootD.

They call fsspec directly, since zarr's FsspecStore cannot create an object exclusively.
"""

import asyncio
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

from awkzarr._core.storage import event_loop, library_internals
from awkzarr._core.storage.conditional_writes import Bucket
from awkzarr._core.storage.event_loop import gather, in_thread
from awkzarr._core.storage.folder import Folder
from awkzarr._core.storage.remote import Backend, RemoteStore
from awkzarr._core.storage.store import (
    ABSENT,
    Bytes,
    TransientError,
    prefix_of,
)

T = TypeVar("T")

_ARCHIVES = {"zip", "tar", "libarchive", "reference"}
# File systems with one connection or one open file, which can take only one call at a time.
_NOT_THREAD_SAFE = {"ftp", "sftp", "ssh", "smb", "git", "zip", "tar", "libarchive"}
_READS = {"cat_file", "info", "ls", "find"}

# The file systems that `_connect` made, each with its process and the call that closes it. A forked
# child keeps its parent's entries: closing those connections would break them in the parent too.
_connected: dict[int, tuple[int, Callable[[], Awaitable[None]]]] = {}
# Locks that keep an fsspec cache, which stores may share, from fetching one object twice at once.
_downloads: WeakValueDictionary[tuple[int, int, str], asyncio.Lock] = WeakValueDictionary()
# A lock for each process and file system: fsspec gives one instance to all with equal options.
_locks: "WeakValueDictionary[tuple[int, int], threading.Lock]" = WeakValueDictionary()


def protocols(fs: AbstractFileSystem) -> set[str]:
    return {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)


def unwrapped(fs: AbstractFileSystem) -> AbstractFileSystem:
    """Return the synchronous file system inside an `AsyncFileSystemWrapper`, or else `fs`."""
    return vars(fs).get("sync_fs", fs)


def _layers(fs: AbstractFileSystem) -> Iterator[AbstractFileSystem]:
    """Yield a file system, and then each one below it in a chain such as `dir::ftp://`."""
    yield fs
    if (below := vars(fs).get("fs")) is not None:
        yield from _layers(unwrapped(below))


def _read_cached(cache: AbstractFileSystem, path: str, start: int, stop: int) -> bytes | None:
    """Return part of a file through a cache, or None after any failure.

    The caller then asks the server directly, and so gets either the bytes or a precise error.
    """
    with suppress(Exception):
        library_internals.start_event_loop()
        with cache.open(path, "rb") as file:
            file.seek(start)
            if len(data := file.read(stop - start)) == stop - start:
                return bytes(data)
    # A failed download stays in the cache as if it were the object.
    with suppress(Exception):
        cache.pop_from_cache(path)
    with suppress(OSError):
        os.unlink(library_internals.cached_file(cache, path))
    return None


@atexit.register
def _disconnect() -> None:
    """Close this process's connections at exit, or aiohttp prints a warning for each."""
    for pid, close in list(_connected.values()):
        if pid == os.getpid():
            with suppress(Exception), event_loop.RequestGroup() as group:
                group.start(close).result(timeout=2)


class FileSystemStore(RemoteStore):
    """A folder on any fsspec file system, through the methods that all of them have.

    `cache` is one of fsspec's caches above `fs`, as in `simplecache::s3://`. Only chunks go
    through the cache, since chunks never change and metadata does.
    """

    #: Whether awkzarr can write to this kind of file system.
    _writable = True
    #: Whether objects are written under a temporary name, and then renamed.
    _renames = False
    #: Set for an object store: the likely reason, for an error message, if a conditional write
    #: overwrites an object. "{package}" stands for the library's name.
    _why_ignored: str | None = None

    def __init__(
        self,
        fs: AbstractFileSystem,
        root: str,
        read_only: bool,
        cache: AbstractFileSystem | None = None,
    ) -> None:
        self._given, self._root, self._cache, self._pid = fs, root, cache, os.getpid()
        #: The file system to call, by process.
        self._instances: dict[int, AbstractFileSystem] = {}
        kinds = {name for layer in _layers(fs) for name in protocols(layer)}
        self._thread_safe = not kinds & _NOT_THREAD_SAFE
        # Object stores, whose libraries are asynchronous, have no folders to make or remove.
        self._has_folders = not all(layer.async_impl for layer in _layers(fs))
        self.mutable = not kinds & _ARCHIVES
        self.read_only = read_only or not self.mutable or not self._writable
        self.shared = self.mutable and "memory" not in kinds
        web = "http" in kinds and self.mutable
        self.listable = not web
        backend = Backend(network=not kinds & {"memory", "file"}, web=web, renames=self._renames)
        if self._why_ignored:
            why = self._why_ignored.format(package=type(fs).__module__.partition(".")[0])
            backend.bucket = Bucket(fs, root.partition("/")[0], why)
        super().__init__(fs.unstrip_protocol(root), backend, fs, root, read_only, cache)

    def classify(self, error: Exception) -> type[OSError]:
        if isinstance(error, ConnectionError | TimeoutError):
            return TransientError
        return super().classify(error)

    def path(self, key: str) -> str:
        """Return the file system's path for a key."""
        if not key or not self._root:
            return key or self._root
        return f"{self._root.rstrip('/')}/{key}"

    def options(self) -> dict[str, Any]:
        """Return the options for awkzarr's own instance of an asynchronous file system."""
        return dict(self._given.storage_options)

    def _connect(self) -> AbstractFileSystem:
        given, pid = self._given, os.getpid()
        if given.async_impl and given.cachable and "fs" not in vars(given):
            # Make a new instance: the user's may be bound to another event loop or process.
            options = self.options() | {"asynchronous": True}
            options.pop("loop", None)
            fs = type(given)(*given.storage_args, **options)
            _connected[id(fs)] = pid, partial(self._close, fs)
            return fs
        return self._inherited()

    @staticmethod
    async def _close(fs: AbstractFileSystem) -> None:
        await library_internals.close_session(fs)

    def _inherited(self) -> AbstractFileSystem:
        """Return the user's own file system, or raise if a fork has broken its connection."""
        if os.getpid() == self._pid or (self.mutable and not self.backend.network):
            return self._given
        raise OSError(
            "its connection belongs to the process that this one was forked from. "
            'Open it in this process, or start processes with "spawn".'
        )

    @property
    def fs(self) -> AbstractFileSystem:
        """The instance of the file system that works in this process, on zarr's loop."""
        if (pid := os.getpid()) not in self._instances:
            self._instances[pid] = self._connect()
        return self._instances[pid]

    def forget_listings(self) -> None:
        # `invalidate_cache` would drop too much: open files, or the repositories that hf:// has
        # found. If connecting fails here, the request that follows reports the failure.
        with suppress(Exception):
            for layer in _layers(self.fs):
                layer.dircache.clear()

    async def _call(self, method: str, *args: object, **options: object) -> Any:
        fs = self.fs
        if fs.async_impl and fs.asynchronous:
            return await getattr(fs, f"_{method}")(*args, **options)
        call = partial(getattr(fs, method), *args, **options)
        if "memory" in protocols(fs):
            # Stay on the loop's thread, so that nothing runs between a create's check and write.
            return call()
        if any(layer.async_impl for layer in _layers(fs)):
            library_internals.start_event_loop()
        # Where there are folders, run one change at a time. On hf:// each change is a git commit,
        # and elsewhere a create is a check followed by a write.
        together = self._thread_safe and (method in _READS or not self._has_folders)
        return await (in_thread if together else self._in_turn)(call)

    async def _in_turn(self, call: Callable[[], T]) -> T:
        """Make a blocking call in a thread, under the lock of the file system."""
        lock = _locks.setdefault((os.getpid(), id(self.fs)), threading.Lock())

        def call_in_turn() -> T:
            with lock:
                return call()

        return await in_thread(call_in_turn)

    def _is_absent(self, error: OSError) -> bool:
        return isinstance(error, ABSENT)

    async def _if_present(self, method: str, key: str, **options: object) -> Any:
        """Return the result of a file system's method for a key, or None if the key is absent."""
        try:
            return await self._call(method, self.path(key), **options)
        except OSError as error:
            if self._is_absent(error):
                return None
            raise

    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        data: bytes | None = await self._if_present("cat_file", key)
        return data

    async def read_async(self, key: str, start: int, stop: int) -> Bytes | None:
        data: bytes | None = await self._if_present("cat_file", key, start=start, end=stop)
        return data

    async def read_immutable(
        self, key: str, start: int, stop: int, size: int | None = None
    ) -> Bytes | None:
        if (cache := self._cache) is None:
            return await super().read_immutable(key, start, stop, size)
        path, data = self.path(key), None
        # The cache's own connection does not survive a fork.
        if self._pid == os.getpid():
            # Caches other than `simplecache` keep one index for all objects, so they get one lock.
            scope = path if "simplecache" in protocols(cache) else ""
            async with _downloads.setdefault((self._pid, id(cache), scope), asyncio.Lock()):
                data = await in_thread(partial(_read_cached, cache, path, start, stop))
        return await self.read_async(key, start, stop) if data is None else data

    async def size_async(self, key: str) -> int | None:
        info = await self._if_present("info", key)
        return None if info is None or info["type"] == "directory" else int(info["size"])

    async def _write(self, key: str, data: Bytes, **options: str) -> None:
        if self._has_folders and "memory" not in protocols(self.fs):
            await self._call("makedirs", self.path(key).rpartition("/")[0], exist_ok=True)
        await self._call("pipe_file", self.path(key), bytes(data), **options)

    async def put_async(self, key: str, data: Bytes) -> None:
        await self._write(key, data)

    async def try_create(self, key: str, data: Bytes) -> bool:
        try:
            await self._write(key, data, mode="create")
        except FileExistsError:
            return False
        return True

    async def create_async(self, key: str, data: Bytes) -> None:
        # Look first, since a file system may accept `mode="create"` and overwrite all the same.
        if await self.size_async(key) is None:
            await self.try_create(key, data)

    def _relative(self, folder: str, path: str) -> str:
        """Return `path` relative to a folder, or "" if the path lies outside that folder."""
        start, path = prefix_of(self.path(folder).strip("/")), path.strip("/")
        return path[len(start) :] if path.startswith(start) else ""

    async def names_async(self, folder: str) -> list[str]:
        # Without `detail`, some file systems give paths and others bare names.
        found = await self._if_present("ls", folder, detail=True) or []
        return [self._relative(folder, info["name"]) for info in found]

    async def sizes_async(self, folder: str) -> dict[str, int]:
        found = await self._if_present("find", folder, detail=True)
        # adlfs ignores `detail`, and gives a list, if the path is a file.
        if not isinstance(found, dict):
            return {}
        return {
            prefix_of(folder) + rest: int(info["size"])
            for path, info in found.items()
            if (rest := self._relative(folder, path)) and info["type"] != "directory"
        }

    async def delete_async(self, key: str) -> None:
        # `rm` would take brackets and stars in the path for a pattern, and delete siblings.
        keys = list(await self.sizes_async(key))
        if not keys and await self.size_async(key) is not None:
            keys = [key]
        await gather(partial(self._if_present, "rm_file", one) for one in keys)
        if self._has_folders:
            self.forget_listings()
            folders = await self._if_present("find", key, withdirs=True) or []
            for path in sorted(folders, reverse=True):
                with suppress(OSError, ftplib.Error):
                    await self._call("rmdir", path)


class LocalFilesStore(FileSystemStore):
    """A local folder below a cache or a Zarr wrapper. `Folder` makes the changes.

    fsspec would write a file in place, where a reader could see half of it, and sync nothing.
    """

    _renames = True

    async def put_async(self, key: str, data: Bytes) -> None:
        await in_thread(partial(Folder(self._root).put, key, data))

    async def create_async(self, key: str, data: Bytes) -> None:
        await in_thread(partial(Folder(self._root).create, key, data, durable=True))

    async def delete_async(self, key: str) -> None:
        await in_thread(partial(Folder(self._root).delete, key))


class XRootDStore(FileSystemStore):
    """`root://` through fsspec-xrootd, which has no `pipe_file` and so is only read."""

    _writable = False

    def _connect(self) -> AbstractFileSystem:
        # The file system's constructor fails with `asynchronous=True`.
        return self._inherited()

    def classify(self, error: Exception) -> type[OSError]:
        if library_internals.xrootd_forbidden(error):
            return PermissionError
        return super().classify(error)

    def _is_absent(self, error: OSError) -> bool:
        return library_internals.xrootd_absent(error) or super()._is_absent(error)

    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        # fsspec-xrootd keeps files open, and would go on reading a file that has been replaced.
        await self._call("invalidate_cache", self.path(key))
        # fsspec-xrootd has no defaults for `start` and `end`.
        data: bytes | None = await self._if_present("cat_file", key, start=None, end=None)
        return data

    async def read_immutable(
        self, key: str, start: int, stop: int, size: int | None = None
    ) -> Bytes | None:
        # Always ask for a range, as `get_async` would close the file and open it again.
        return await super().read_immutable(key, start, stop)
