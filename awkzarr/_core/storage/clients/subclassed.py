"""A subclass of zarr's FsspecStore, whose `set_if_not_exists` is a check and then a write.

A subclass may change keys and bytes, so its own methods run. Only their last step, the file
system's write of the very key, goes to our own client, which can create exclusively.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from fsspec import AbstractFileSystem
from zarr.abc.store import Store
from zarr.buffer import cpu
from zarr.storage import FsspecStore

from awkzarr._core.storage.clients.base import Client, ConditionUnsupported, prefix_of
from awkzarr._core.storage.clients.files import protocols, unwrapped
from awkzarr._core.storage.clients.zarr_store import ZarrStore
from awkzarr._core.storage.store import Bytes, Reduced
from awkzarr._core.storage.upstream import innermost, with_innermost

Write = Callable[[str, Bytes], Awaitable[None]]
Connect = Callable[[AbstractFileSystem, str], Client]


class _Diverted:
    """A file system whose plain write of one key is made by `write`."""

    def __init__(self, fs: AbstractFileSystem, root: str, key: str, write: Write) -> None:
        self._fs, self._path = fs, prefix_of(root.strip("/")) + key
        self._key, self._write = key, write

    def __getattr__(self, name: str) -> object:
        return getattr(self._fs, name)

    async def _pipe_file(self, path: str, value: bytes, *args: Any, **options: Any) -> Any:
        if path.strip("/") == self._path and not args and not options:
            # Rather than refuse a program with one writer, write as the store itself would.
            with suppress(ConditionUnsupported):
                return await self._write(self._key, value)
        return await self._fs._pipe_file(path, value, *args, **options)


class FsspecSubclass(ZarrStore):
    """`connect` gives our client for a file system and a folder in it."""

    def __init__(self, store: Store, connect: Connect) -> None:
        super().__init__(store)
        self._connect, self._inner = connect, cast(FsspecStore, innermost(store))
        self.renames = connect(self._inner.fs, self._inner.path).renames

    def __reduce__(self) -> Reduced:
        return FsspecSubclass, (self._store, self._connect)

    async def _diverting(self, key: str, method: str) -> Store:
        """The same store with the same state, but a method of our client writes `key`."""
        store, inner, kind = await self.opened(), self._inner, type(self._inner)

        # A subclass may replace its file system at any time, as for new credentials.
        def get_fs(_: Store) -> object:
            files = self._connect(fs := inner.fs, inner.path)
            if not (files.renames or files.bucket or "memory" in protocols(unwrapped(fs))):
                return fs
            return _Diverted(fs, inner.path, key, getattr(files, method))

        def set_fs(_: Store, fs: AbstractFileSystem) -> None:
            inner.fs = fs

        twin: Store = object.__new__(type(kind.__name__, (kind,), {"fs": property(get_fs, set_fs)}))
        twin.__dict__ = inner.__dict__
        return with_innermost(store, twin)

    async def put(self, key: str, data: Bytes) -> None:
        store = await (self._diverting(key, "put") if self.renames else self.opened())
        await store.set(key, cpu.Buffer.from_bytes(data))

    async def create(self, key: str, data: Bytes) -> None:
        store = await self._diverting(key, "create")
        await store.set_if_not_exists(key, cpu.Buffer.from_bytes(data))
