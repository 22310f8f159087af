"""File systems that depart from fsspec's conventions in a few ways each."""

from functools import partial
from typing import Any

from fsspec import AbstractFileSystem

from awkzarr._core.storage import upstream
from awkzarr._core.storage.clients.base import Bucket, NotAuthenticated
from awkzarr._core.storage.clients.files import Files
from awkzarr._core.storage.event_loop import gather, in_thread
from awkzarr._core.storage.folder import Folder
from awkzarr._core.storage.store import Bytes
from awkzarr._core.upstream import gcsfs_forbidden, xrootd_absent, xrootd_forbidden


class LocalFiles(Files):
    """fsspec writes a local file in place, where a reader could see half of it, and syncs nothing.

    Each change here is on the disk when it returns.
    """

    renames = True

    async def put(self, key: str, data: Bytes) -> None:
        await in_thread(partial(Folder(self._root).put, key, data))

    async def create(self, key: str, data: Bytes) -> None:
        await in_thread(partial(Folder(self._root).create, key, data, durable=True))

    async def delete(self, key: str) -> None:
        await in_thread(partial(Folder(self._root).delete, key))


class CloudFiles(Files):
    """Google Cloud Storage through gcsfs, and Azure through adlfs."""

    def __init__(self, fs: AbstractFileSystem, root: str, read_only: bool) -> None:
        super().__init__(fs, root, read_only)
        package = type(fs).__module__.partition(".")[0]
        why = f"the server ignores the condition, or {package} is too old to send it"
        self.bucket = Bucket(fs, root.partition("/")[0], why)

    def options(self) -> dict[str, Any]:
        # Otherwise a listing that one thread began earlier could answer another thread's question.
        return super().options() | {"use_listings_cache": False}

    def classify(self, error: Exception) -> type[OSError]:
        # Azure's errors have a `status_code`, and those of gcsfs a `code`.
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        if status == 401:
            return NotAuthenticated
        if status == 403 or gcsfs_forbidden(error):
            return PermissionError
        return super().classify(error)

    def was_retried(self, error: BaseException) -> bool:
        # Both libraries try again by themselves, and neither tells whether it has.
        return True

    async def endpoint(self, absent_key: str) -> str | None:
        # gcsfs has chosen between its options and the environment.
        url: str | None = getattr(self.fs, "base", None)
        return url

    async def delete_objects(self, keys: list[str]) -> None:
        await gather(partial(self._if_present, "rm_file", key) for key in keys)


class AzureFiles(CloudFiles):
    def __init__(self, fs: AbstractFileSystem, root: str, read_only: bool) -> None:
        super().__init__(fs, root, read_only)
        upstream.drop_failing_finalizers(fs)

    def _connect(self) -> AbstractFileSystem:
        fs = super()._connect()
        upstream.drop_failing_finalizers(fs)
        return fs

    @staticmethod
    async def _close(fs: AbstractFileSystem) -> None:
        await upstream.close_adlfs_clients(fs)

    async def endpoint(self, absent_key: str) -> str | None:
        client = self.fs.service_client
        return f"{client.scheme}://{client.primary_hostname}"

    async def compete(self, key: str, data: Bytes) -> bool | None:
        try:
            # Azure's library would try again many seconds later, and not tell.
            await self._call("pipe_file", self.path(key), data, mode="create", retry_total=0)
        except FileExistsError:
            return False
        return True


class XRootD(Files):
    """`root://` through fsspec-xrootd, which has no `pipe_file` and so is only read."""

    def __init__(self, fs: AbstractFileSystem, root: str, read_only: bool) -> None:
        super().__init__(fs, root, True)

    def _connect(self) -> AbstractFileSystem:
        # Its constructor fails with `asynchronous=True`.
        return self._inherited()

    def classify(self, error: Exception) -> type[OSError]:
        if xrootd_forbidden(error):
            return PermissionError
        return super().classify(error)

    def _is_absent(self, error: OSError) -> bool:
        return xrootd_absent(error) or super()._is_absent(error)

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        # It keeps files open, and would go on reading one that has been replaced.
        await self._call("invalidate_cache", self.path(key))
        # `start` and `end` have no defaults here.
        data: bytes | None = await self._if_present("cat_file", key, start=None, end=None)
        return data

    async def read_whole(self, key: str, size: int) -> Bytes | None:
        return await self.read(key, 0, size)
