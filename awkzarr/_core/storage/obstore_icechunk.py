"""Stores on obstore and Icechunk. Both are Rust libraries, whose threads a fork leaves behind."""

import asyncio
import atexit
import os
import sys
import threading
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from traceback import walk_stack
from typing import Any, Literal, cast
from weakref import WeakKeyDictionary

import zarr.abc.store
from zarr.abc.store import RangeByteRequest

from awkzarr._core.storage import library_internals
from awkzarr._core.storage.conditional_writes import Bucket
from awkzarr._core.storage.library_internals import innermost
from awkzarr._core.storage.remote import Backend, RemoteStore
from awkzarr._core.storage.store import (
    Bytes,
    ConditionUnsupported,
    NotAuthenticated,
    TransientError,
    prefix_of,
)
from awkzarr._core.storage.zarr_stores import ZarrStore

_IMPORTED_IN = os.getpid()
# How long a library's threads may take to answer a call without I/O, on a very busy machine.
_SECONDS_TO_ANSWER = 10
#: The process in which each library's threads are known to run.
_running_in: dict[str, int] = {}
_SCHEMES = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}


@atexit.register
def _wait_for_native_threads() -> None:
    """Let the libraries' threads return from waking the event loop, before Python exits.

    Such a thread may lose the processor just after it has handed over the last result. If it wants
    the GIL back while Python is exiting, Python ends it, and Rust aborts the process.
    """
    deadline = time.monotonic() + _SECONDS_TO_ANSWER
    while _running_in and time.monotonic() < deadline:
        frames = sys._current_frames()
        for thread in threading.enumerate():
            frames.pop(thread.ident or 0, None)
        calls = (call for frame in frames.values() for call, _ in walk_stack(frame))
        if not any(call.f_code.co_name == "call_soon_threadsafe" for call in calls):
            return
        time.sleep(0.001)


class _NativeStore(ZarrStore):
    """A Zarr store that raises an error after a fork, where its library would hang."""

    library: str

    @abstractmethod
    async def _ping(self) -> None:
        """Ask the library's threads something that needs no I/O."""

    async def _check_threads(self) -> None:
        pid = os.getpid()
        if self.library not in _running_in:
            with suppress(TimeoutError):
                if pid != _IMPORTED_IN:
                    await asyncio.wait_for(self._ping(), _SECONDS_TO_ANSWER)
                _running_in[self.library] = pid
        if _running_in.setdefault(self.library, _IMPORTED_IN) != pid:
            raise OSError(
                f"{self.library} stops working in a process that is forked from one that has "
                'used it. Start processes with "spawn" or "forkserver".'
            )

    async def opened(self) -> zarr.abc.store.Store:
        await self._check_threads()
        return await super().opened()


class ObstoreSubclass(_NativeStore):
    """A subclass of zarr's ObjectStore, through its own methods."""

    library = "obstore"

    def __init__(self, store: zarr.abc.store.Store) -> None:
        self._objects = objects = vars(innermost(store))["store"]
        kind = type(objects).__name__
        config = getattr(objects, "config", {})
        place = config.get("bucket") or config.get("container_name")
        path = "/".join(str(one) for one in (place, getattr(objects, "prefix", None)) if one)
        address = getattr(objects, "url", None) or f"{_SCHEMES.get(kind, kind)}://{path}"
        backend = Backend(network=True, web=kind == "HTTPStore")
        if kind in _SCHEMES:
            backend.bucket = Bucket(innermost(store), "", "the server ignores the condition")
        super().__init__(store, address, backend)
        self.shared, self.listable = kind != "MemoryStore", not backend.web

    async def direct(self, key: str) -> tuple[RemoteStore, str]:
        return ObstoreStore(innermost(self._store)), key

    async def _ping(self) -> None:
        import obstore.store

        await obstore.store.MemoryStore().list_with_delimiter_async()

    def classify(self, error: Exception) -> type[OSError]:
        from obstore.exceptions import PermissionDeniedError, UnauthenticatedError

        if isinstance(error, UnauthenticatedError):
            return NotAuthenticated
        if isinstance(error, PermissionDeniedError) or library_internals.obstore_deletion_denied(
            error
        ):
            return PermissionError
        # MinIO may hang up after it has refused a write, which fails the connection's next request.
        if library_internals.obstore_interrupted(error):
            return TransientError
        return super().classify(error)


class ObstoreStore(ObstoreSubclass):
    """zarr's ObjectStore. It calls obstore directly, which lists with sizes and deletes in bulk."""

    def was_retried(self, error: BaseException) -> bool:
        return library_internals.obstore_retried(error)

    async def _call(self, method: str, *args: object, **options: object) -> Any:
        await self._check_threads()
        return await getattr(self._objects, f"{method}_async")(*args, **options)

    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        try:
            result = await self._call("get", key)
        except FileNotFoundError:
            return None
        if limit is not None and result.meta["size"] > limit:
            return await self.read_async(key, 0, limit + 1)
        return memoryview(await result.bytes_async())

    async def read_async(self, key: str, start: int, stop: int) -> Bytes | None:
        if not self.backend.ignores_ranges:
            try:
                return memoryview(await self._call("get_range", key, start=start, end=stop))
            except FileNotFoundError:
                return None
            except Exception as error:
                if not library_internals.obstore_range_ignored(error):
                    raise
                self.backend.ignores_ranges = True
        data = await self.get_async(key, None)
        return None if data is None else data[start:stop]

    async def size_async(self, key: str) -> int | None:
        try:
            return int((await self._call("head", key))["size"])
        except FileNotFoundError:
            return None

    async def put_async(self, key: str, data: Bytes) -> None:
        await self._call("put", key, bytes(data), use_multipart=len(data) > 1 << 30)

    async def _create(self, key: str, data: Bytes) -> Exception | None:
        """Make an exclusive write. Return None on success, or the error if the key is taken."""
        from obstore.exceptions import AlreadyExistsError

        try:
            await self._call("put", key, bytes(data), mode="create")
        except AlreadyExistsError as error:
            return error
        except Exception as error:
            # obstore raises NotImplementedError if it was configured to use no conditions.
            unsupported = isinstance(error, NotImplementedError)
            if self.backend.bucket and (
                unsupported or library_internals.obstore_not_implemented(error)
            ):
                raise ConditionUnsupported(str(error)) from error
            raise
        return None

    async def try_create(self, key: str, data: Bytes) -> bool:
        refusal = await self._create(key, data)
        # Retry if S3 met another write in progress, which may yet fail. Azure's 409 is final.
        if refusal and library_internals.obstore_write_in_progress(refusal):
            raise TransientError(str(refusal)) from refusal
        return refusal is None

    async def compete(self, key: str, data: Bytes) -> bool | None:
        refusal = await self._create(key, data)
        return None if refusal and self.was_retried(refusal) else refusal is None

    async def endpoint(self, absent_key: str) -> str | None:
        # Take the URL from an error, as `config` lacks what obstore found in the environment.
        try:
            await self._call("head", absent_key)
        except Exception as error:
            if self.classify(error) not in (FileNotFoundError, PermissionError):
                raise
            return library_internals.obstore_url(error)
        return None

    async def delete_objects(self, keys: list[str]) -> None:
        with suppress(FileNotFoundError):
            await self._call("delete", keys)

    async def names_async(self, folder: str) -> list[str]:
        found = await self._call("list_with_delimiter", folder or None)
        paths = [*found["common_prefixes"], *(one["path"] for one in found["objects"])]
        return [
            path[len(prefix_of(folder)) :] for path in paths if path.startswith(prefix_of(folder))
        ]

    async def sizes_async(self, folder: str) -> dict[str, int]:
        await self._check_threads()
        found = await self._objects.list(folder or None).collect_async()
        return {
            one["path"]: one["size"] for one in found if one["path"].startswith(prefix_of(folder))
        }

    async def delete_async(self, key: str) -> None:
        with suppress(FileNotFoundError):
            await self.delete_objects(list(await self.sizes_async(key)) or [key])


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not library_internals.icechunk_absent(error):
            raise


def _holds_parts(folder: str) -> bool:
    return folder.rpartition("/")[2] == "parts"


class _Turns:
    """Lets listings and changes take turns. Any number of one kind can run together.

    An Icechunk listing holds the session's lock until the event loop has read it to the end. If a
    change waits for that lock, the next listing blocks the event loop behind the change, for good.
    """

    def __init__(self) -> None:
        self._kind, self._running, self._idle = "", 0, asyncio.Event()

    @asynccontextmanager
    async def of(self, kind: Literal["listing", "change"]) -> AsyncIterator[None]:
        while self._running and self._kind != kind:
            await self._idle.wait()
        self._kind, self._running = kind, self._running + 1
        self._idle.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()


#: All the stores on an event loop share their turns, since several may wrap the same session.
_TURNS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Turns] = WeakKeyDictionary()


def _turn(kind: Literal["listing", "change"]) -> AbstractAsyncContextManager[None]:
    return _TURNS.setdefault(asyncio.get_running_loop(), _Turns()).of(kind)


class IcechunkStore(_NativeStore):
    """An Icechunk session, which holds only the keys of Zarr's nodes and chunks."""

    library = "Icechunk"

    def __init__(self, store: zarr.abc.store.Store) -> None:
        self._icechunk = cast("Any", innermost(store))
        session = self._icechunk.session
        address = f"icechunk://{session.branch or session.snapshot_id}"
        super().__init__(store, address, Backend(network=True))
        # A committed session takes no more writes, though its Zarr store does not say so.
        self.read_only = self.read_only or session.read_only

    async def _ping(self) -> None:
        await self._icechunk.exists(".zgroup")

    async def _get(self, key: str, request: RangeByteRequest | None) -> Bytes | None:
        with _unless_absent():
            return await super()._get(key, request)
        return None

    async def size_async(self, key: str) -> int | None:
        with _unless_absent():
            # Icechunk gives the size 0 for an absent chunk.
            return await super().size_async(key) or None
        return None

    async def put_async(self, key: str, data: Bytes) -> None:
        async with _turn("change"):
            await super().put_async(key, data)

    async def try_create(self, key: str, data: Bytes) -> bool:
        async with _turn("change"):
            return await super().try_create(key, data)

    async def keys(self, folder: str) -> list[str]:
        with _unless_absent():
            async with _turn("listing"):
                return await super().keys(folder)
        # Icechunk lists only Zarr nodes, and an unfinished part is not a group yet.
        parent = folder.rpartition("/")[0]
        keys = await self.keys(parent) if _holds_parts(parent) else []
        return [key for key in keys if key.startswith(prefix_of(folder))]

    async def names_async(self, folder: str) -> list[str]:
        if not _holds_parts(folder):
            async with _turn("listing"):
                return await super().names_async(folder)
        return [key[len(prefix_of(folder)) :].partition("/")[0] for key in await self.keys(folder)]

    async def delete_async(self, key: str) -> None:
        store = await self.opened()
        if await self.size_async(f"{key}/zarr.json") is not None:
            async with _turn("change"):
                await store.delete_dir(key)
            return
        for one in await self.keys(key) or [key]:
            with _unless_absent():
                async with _turn("change"):
                    await store.delete(one)
