"""obstore and Icechunk. Each runs on threads of its own, which a fork leaves behind."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import zarr.abc.store
from zarr.abc.store import RangeByteRequest

from awkzarr._core import upstream
from awkzarr._core.storage.clients.base import (
    Bucket,
    Client,
    ConditionUnsupported,
    NotAuthenticated,
    TransientError,
    prefix_of,
)
from awkzarr._core.storage.clients.zarr_store import ZarrStore
from awkzarr._core.storage.store import Bytes
from awkzarr._core.storage.upstream import innermost

_IMPORTED_IN = os.getpid()
# For a call that does no I/O, on a machine that may be very busy.
_SECONDS_TO_ANSWER = 10
#: The process in which each library's threads are known to run.
_running_in: dict[str, int] = {}
_SCHEMES = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}


class _Native(ZarrStore):
    """Raises an error after a fork, where the library itself would hang."""

    library: str
    network = True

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


class ObstoreSubclass(_Native):
    """A subclass of zarr's ObjectStore, through its own methods."""

    library = "obstore"

    def __init__(self, store: zarr.abc.store.Store) -> None:
        super().__init__(store)
        self._objects = objects = vars(innermost(store))["store"]
        kind = type(objects).__name__
        config = getattr(objects, "config", {})
        place = config.get("bucket") or config.get("container_name")
        scheme = _SCHEMES.get(kind, kind)
        path = "/".join(str(one) for one in (place, getattr(objects, "prefix", None)) if one)
        self.name = getattr(objects, "url", None) or f"{scheme}://{path}"
        self.shared, self.web = kind != "MemoryStore", kind == "HTTPStore"
        self.listable = not self.web
        if kind in _SCHEMES:
            self.bucket = Bucket(innermost(store), "", "the server ignores the condition")

    async def direct(self, key: str) -> tuple[Client, str]:
        return Obstore(innermost(self._store)), key

    async def _ping(self) -> None:
        import obstore.store

        await obstore.store.MemoryStore().list_with_delimiter_async()

    def classify(self, error: Exception) -> type[OSError]:
        from obstore.exceptions import PermissionDeniedError, UnauthenticatedError

        if isinstance(error, UnauthenticatedError):
            return NotAuthenticated
        if isinstance(error, PermissionDeniedError) or upstream.obstore_deletion_denied(error):
            return PermissionError
        # MinIO may hang up after it has refused a write, which fails the connection's next request.
        if upstream.obstore_interrupted(error):
            return TransientError
        return super().classify(error)


class Obstore(ObstoreSubclass):
    """obstore itself, since its listings have sizes, and it deletes in bulk."""

    def was_retried(self, error: BaseException) -> bool:
        return upstream.obstore_retried(error)

    async def _call(self, method: str, *args: object, **options: object) -> Any:
        await self._check_threads()
        return await getattr(self._objects, f"{method}_async")(*args, **options)

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        try:
            result = await self._call("get", key)
        except FileNotFoundError:
            return None
        if limit is not None and result.meta["size"] > limit:
            return await self.read(key, 0, limit + 1)
        return memoryview(await result.bytes_async())

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        if not self.ignores_ranges:
            try:
                return memoryview(await self._call("get_range", key, start=start, end=stop))
            except FileNotFoundError:
                return None
            except Exception as error:
                if not upstream.obstore_range_ignored(error):
                    raise
                self._ignores_ranges = True
        data = await self.get(key, None)
        return None if data is None else data[start:stop]

    async def size(self, key: str) -> int | None:
        try:
            return int((await self._call("head", key))["size"])
        except FileNotFoundError:
            return None

    async def put(self, key: str, data: Bytes) -> None:
        await self._call("put", key, bytes(data), use_multipart=len(data) > 1 << 30)

    async def _create(self, key: str, data: Bytes) -> Exception | None:
        """None if it wrote the object, and otherwise the server's refusal."""
        from obstore.exceptions import AlreadyExistsError

        try:
            await self._call("put", key, bytes(data), mode="create")
        except AlreadyExistsError as error:
            return error
        except Exception as error:
            # obstore raises the first for a store that it was told has no conditions.
            unsupported = isinstance(error, NotImplementedError)
            if self.bucket and (unsupported or upstream.obstore_not_implemented(error)):
                raise ConditionUnsupported(str(error)) from error
            raise
        return None

    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        refusal = await self._create(key, data)
        # S3 met another write in progress, which may yet fail. Azure's 409 is final.
        if refusal and upstream.obstore_write_in_progress(refusal):
            raise TransientError(str(refusal)) from refusal
        return refusal is None

    async def compete(self, key: str, data: Bytes) -> bool | None:
        refusal = await self._create(key, data)
        return None if refusal and self.was_retried(refusal) else refusal is None

    async def endpoint(self, absent_key: str) -> str | None:
        # A store's `config` leaves out all that obstore took from the environment.
        try:
            await self._call("head", absent_key)
        except Exception as error:
            if self.classify(error) not in (FileNotFoundError, PermissionError):
                raise
            return upstream.obstore_url(error)
        return None

    async def delete_objects(self, keys: list[str]) -> None:
        with suppress(FileNotFoundError):
            await self._call("delete", keys)

    async def names(self, folder: str) -> list[str]:
        found = await self._call("list_with_delimiter", folder or None)
        paths = [*found["common_prefixes"], *(one["path"] for one in found["objects"])]
        return [
            path[len(prefix_of(folder)) :] for path in paths if path.startswith(prefix_of(folder))
        ]

    async def sizes(self, folder: str) -> dict[str, int]:
        await self._check_threads()
        found = await self._objects.list(folder or None).collect_async()
        return {
            one["path"]: one["size"] for one in found if one["path"].startswith(prefix_of(folder))
        }

    async def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            await self.delete_objects(list(await self.sizes(key)) or [key])


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not upstream.icechunk_absent(error):
            raise


def _holds_parts(folder: str) -> bool:
    return folder.rpartition("/")[2] == "parts"


class Icechunk(_Native):
    library = "Icechunk"

    def __init__(self, store: zarr.abc.store.Store) -> None:
        super().__init__(store)
        self._icechunk = cast("Any", innermost(store))
        session = self._icechunk.session
        self.name = f"icechunk://{session.branch or session.snapshot_id}"
        # A session that has been committed takes no more, though its store does not say so.
        self.read_only = self.read_only or session.read_only

    async def _ping(self) -> None:
        await self._icechunk.exists(".zgroup")

    async def _get(self, key: str, request: RangeByteRequest | None) -> Bytes | None:
        with _unless_absent():
            return await super()._get(key, request)
        return None

    async def size(self, key: str) -> int | None:
        with _unless_absent():
            # A chunk that is not there has the size 0.
            return await super().size(key) or None
        return None

    async def keys(self, folder: str) -> list[str]:
        with _unless_absent():
            return await super().keys(folder)
        # Only nodes can be listed, and an unfinished part is not a group yet.
        parent = folder.rpartition("/")[0]
        keys = await self.keys(parent) if _holds_parts(parent) else []
        return [key for key in keys if key.startswith(prefix_of(folder))]

    async def names(self, folder: str) -> list[str]:
        if not _holds_parts(folder):
            return await super().names(folder)
        return [key[len(prefix_of(folder)) :].partition("/")[0] for key in await self.keys(folder)]

    async def delete(self, key: str) -> None:
        store = await self.opened()
        if await self.size(f"{key}/zarr.json") is not None:
            await store.delete_dir(key)
            return
        for one in await self.keys(key) or [key]:
            with _unless_absent():
                await store.delete(one)
