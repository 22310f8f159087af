"""Stores on the Zarr stores that users pass, with their subclasses and wrappers.

A subclass or a wrapper may change keys and bytes, so every request goes through its own methods.
"""

import copy
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import zarr.abc.store
import zarr.storage
from fsspec import AbstractFileSystem
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.buffer import cpu
from zarr.storage import FsspecStore, WrapperStore

from awkzarr._core.storage import library_internals
from awkzarr._core.storage.event_loop import gather, in_thread
from awkzarr._core.storage.folder import Folder
from awkzarr._core.storage.fsspec_stores import protocols, unwrapped
from awkzarr._core.storage.library_internals import innermost, with_innermost
from awkzarr._core.storage.remote import Backend, RemoteStore
from awkzarr._core.storage.store import (
    ABSENT,
    Bytes,
    ConditionUnsupported,
    Reduced,
    prefix_of,
)

_Write = Callable[[str, Bytes], Awaitable[None]]
_Connect = Callable[[AbstractFileSystem, str], RemoteStore]


async def _listed(listing: Callable[[str], AsyncIterator[str]], prefix: str) -> list[str]:
    with suppress(*ABSENT):
        return [key async for key in listing(prefix)]
    return []


class ZarrStore(RemoteStore):
    """Any Zarr store, through the methods that all of them have."""

    def __init__(
        self,
        store: zarr.abc.store.Store,
        address: str | None = None,
        backend: Backend | None = None,
    ) -> None:
        self._store, inner = store, innermost(store)
        super().__init__(address or str(inner).partition("\n")[0], backend or Backend(), store)
        self.read_only, self.mutable = store.read_only, store.supports_deletes
        self.listable = store.supports_listing
        # Only a LocalStore is known to reach the same objects once unpickled.
        self.shared = isinstance(inner, zarr.storage.LocalStore) and inner.root.is_absolute()

    async def opened(self) -> zarr.abc.store.Store:
        """Return the Zarr store, ready for a request."""
        await library_internals.ensure_open(self._store)
        return self._store

    async def _get(self, key: str, request: RangeByteRequest | None) -> Bytes | None:
        data = await (await self.opened()).get(key, cpu.buffer_prototype, request)
        return None if data is None else data.as_numpy_array().data.cast("B")

    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        return await self._get(key, None)

    async def read_async(self, key: str, start: int, stop: int) -> Bytes | None:
        return await self._get(key, RangeByteRequest(start, stop))

    async def size_async(self, key: str) -> int | None:
        store = await self.opened()
        try:
            return await store.getsize(key)
        except ABSENT:
            return None

    async def put_async(self, key: str, data: Bytes) -> None:
        await (await self.opened()).set(key, cpu.Buffer.from_bytes(data))

    async def try_create(self, key: str, data: Bytes) -> bool:
        await (await self.opened()).set_if_not_exists(key, cpu.Buffer.from_bytes(data))
        # A Zarr store does not say whether it wrote.
        return False

    async def names_async(self, folder: str) -> list[str]:
        return await _listed((await self.opened()).list_dir, folder)

    async def keys(self, folder: str) -> list[str]:
        """Return every key under a folder."""
        found = await _listed((await self.opened()).list_prefix, prefix_of(folder))
        return [key for key in found if key.startswith(prefix_of(folder))]

    async def sizes_async(self, folder: str) -> dict[str, int]:
        keys = await self.keys(folder)
        sizes = await gather(partial(self.size_async, key) for key in keys)
        return {key: size for key, size in zip(keys, sizes, strict=True) if size is not None}

    async def delete_async(self, key: str) -> None:
        # Some stores refuse `delete` for a folder, and others `delete_dir` for an object.
        store = await self.opened()
        await (store.delete_dir(prefix_of(key)) if await self.keys(key) else store.delete(key))


class LocalStoreSubclass(ZarrStore):
    """A subclass of zarr's LocalStore. zarr syncs nothing, so each change is synced afterwards."""

    async def _sync(self, key: str) -> None:
        root = cast(zarr.storage.LocalStore, innermost(self._store)).root
        await in_thread(partial(Folder(str(root)).sync_path, key))

    async def put_async(self, key: str, data: Bytes) -> None:
        await super().put_async(key, data)
        await self._sync(key)

    async def create_async(self, key: str, data: Bytes) -> None:
        await super().create_async(key, data)
        await self._sync(key)

    async def delete_async(self, key: str) -> None:
        await super().delete_async(key)
        await self._sync(key)


class ZarrZipStore(ZarrStore):
    """zarr's own ZipStore, which empties its file whenever it is opened again for writing."""

    def __init__(self, store: zarr.abc.store.Store) -> None:
        super().__init__(store)
        self._by_process = {os.getpid(): store}

    def __reduce__(self) -> Reduced:
        if library_internals.zip_is_for_writing(self._zip):
            raise TypeError(
                f"{self.name}: a ZipStore that is open for writing cannot be sent to another "
                "process. Close it, and open the file by its path."
            )
        return super().__reduce__()

    @property
    def _zip(self) -> zarr.storage.ZipStore:
        return cast(zarr.storage.ZipStore, innermost(self._store))

    async def opened(self) -> zarr.abc.store.Store:
        writing = library_internals.zip_is_for_writing(self._zip)
        if writing and library_internals.zip_was_closed(self._zip):
            raise OSError(f"{self.name}: the ZipStore is closed. Open the file by its path.")
        if (pid := os.getpid()) not in self._by_process:
            # A forked child shares the position in the file with its parent, so it needs a copy.
            if writing:
                raise OSError(f"{self.name}: a ZipStore being written is of no use after a fork")
            self._by_process[pid] = copy.deepcopy(self._store)
        await library_internals.ensure_open(self._by_process[pid])
        return self._by_process[pid]


class WrappedStore(ZarrStore):
    """Zarr wrappers around a store that awkzarr has a class for, such as an FsspecStore.

    Requests pass through the wrappers, and then go to `inner` in place of the innermost Zarr
    store. FsspecStore cannot create exclusively, and no Zarr store tells whether it wrote.
    """

    def __init__(self, store: zarr.abc.store.Store, inner: RemoteStore) -> None:
        super().__init__(store, inner.address, inner.backend)
        self._inner, self._arguments = inner, (store, inner)
        self._rewired = with_innermost(store, _StandIn(innermost(store), inner))
        self.shared = inner.shared
        self.read_only = self.read_only or inner.read_only
        self.listable = self.listable and inner.listable

    def classify(self, error: Exception) -> type[OSError]:
        return self._inner.classify(error)

    def was_retried(self, error: BaseException) -> bool:
        return self._inner.was_retried(error)

    def forget_listings(self) -> None:
        self._inner.forget_listings()

    async def opened(self) -> zarr.abc.store.Store:
        await super().opened()
        return self._rewired

    async def try_create(self, key: str, data: Bytes) -> bool:
        watcher = _CreateWatcher(innermost(await super().opened()), self._inner)
        store = with_innermost(self._store, watcher)
        await store.set_if_not_exists(key, cpu.Buffer.from_bytes(data))
        return watcher.wrote

    async def direct(self, key: str) -> tuple[RemoteStore, str]:
        finder = _KeyFinder(innermost(await super().opened()), self._inner)
        await with_innermost(self._store, finder).get(key, cpu.buffer_prototype)
        return await self._inner.direct(finder.key or key)

    async def create_async(self, key: str, data: Bytes) -> None:
        await (await self.opened()).set_if_not_exists(key, cpu.Buffer.from_bytes(data))


class _StandIn(WrapperStore[zarr.abc.store.Store]):
    """Takes the place of the Zarr store inside some wrappers, and sends requests to `target`."""

    def __init__(self, store: zarr.abc.store.Store, target: RemoteStore) -> None:
        super().__init__(store)
        self._original, self._target = store, target

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self).get("_original"), name)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if isinstance(byte_range, RangeByteRequest):
            data = await self._target.read_immutable(key, byte_range.start, byte_range.end)
        elif (data := await self._target.get_async(key, None)) is not None and byte_range:
            if isinstance(byte_range, OffsetByteRequest):
                data = data[byte_range.offset :]
            else:
                data = data[max(len(data) - byte_range.suffix, 0) :]
        return None if data is None else prototype.buffer.from_bytes(data)

    async def exists(self, key: str) -> bool:
        return await self._target.size_async(key) is not None

    async def getsize(self, key: str) -> int:
        if (size := await self._target.size_async(key)) is None:
            raise FileNotFoundError(key)
        return size

    async def set(self, key: str, value: Buffer) -> None:
        await self._target.put_async(key, value.to_bytes())

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        await self._target.create_async(key, value.to_bytes())

    async def delete(self, key: str) -> None:
        await self._target.delete_async(key)

    async def delete_dir(self, prefix: str) -> None:
        await self._target.delete_async(prefix.rstrip("/"))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._target.names_async(prefix.rstrip("/")):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await self._target.sizes_async(prefix.rstrip("/")):
            yield key


class _CreateWatcher(_StandIn):
    """Notes whether an exclusive write succeeded, which the wrappers would not hand back."""

    wrote = False

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        self.wrote = await self._target.try_create(key, value.to_bytes())


class _KeyFinder(_StandIn):
    """Notes which key the wrappers turn a requested key into, and asks no server."""

    key: str | None = None

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        self.key = key
        return None


class FsspecSubclass(ZarrStore):
    """A subclass of zarr's FsspecStore, whose `set_if_not_exists` is a check and then a write.

    The subclass's own methods run. Only their last step, the file system's write of the key, goes
    to the store that `connect(fs, path)` returns, which can create exclusively.
    """

    def __init__(self, store: zarr.abc.store.Store, connect: _Connect) -> None:
        super().__init__(store)
        self._connect, self._inner = connect, cast(FsspecStore, innermost(store))
        self._arguments = store, connect
        self.backend.renames = connect(self._inner.fs, self._inner.path).backend.renames

    async def _diverting(self, key: str, method: str) -> zarr.abc.store.Store:
        """Return a copy of the Zarr store whose write of `key` goes to a `RemoteStore` method."""
        store, inner = await self.opened(), self._inner

        # Look up `fs` on each use: a subclass may replace it at any time, as for new credentials.
        def get_fs(_: zarr.abc.store.Store) -> object:
            files = self._connect(fs := inner.fs, inner.path)
            backend = files.backend
            if not (backend.renames or backend.bucket or "memory" in protocols(unwrapped(fs))):
                return fs
            return _Diverted(fs, inner.path, key, getattr(files, method))

        def set_fs(_: zarr.abc.store.Store, fs: AbstractFileSystem) -> None:
            inner.fs = fs

        return with_innermost(
            store, library_internals.with_property(inner, "fs", property(get_fs, set_fs))
        )

    async def put_async(self, key: str, data: Bytes) -> None:
        store = await (self._diverting(key, "put_async") if self.backend.renames else self.opened())
        await store.set(key, cpu.Buffer.from_bytes(data))

    async def create_async(self, key: str, data: Bytes) -> None:
        store = await self._diverting(key, "create_async")
        await store.set_if_not_exists(key, cpu.Buffer.from_bytes(data))


class _Diverted:
    """A proxy of a file system that hands the plain write of one key to the function `write`."""

    def __init__(self, fs: AbstractFileSystem, root: str, key: str, write: _Write) -> None:
        self._fs, self._path = fs, prefix_of(root.strip("/")) + key
        self._key, self._write = key, write

    def __getattr__(self, name: str) -> object:
        return getattr(self._fs, name)

    async def _pipe_file(self, path: str, value: bytes, *args: Any, **options: Any) -> Any:
        if path.strip("/") == self._path and not args and not options:
            # If the server lacks conditional writes, fall back on the plain write, which is enough
            # for a sole writer.
            with suppress(ConditionUnsupported):
                return await self._write(self._key, value)
        return await self._fs._pipe_file(path, value, *args, **options)
