"""Stores on the fsspec file systems of S3, Google Cloud Storage and Azure."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from fsspec import AbstractFileSystem

from awkzarr._core.storage import library_internals
from awkzarr._core.storage.event_loop import MAX_REQUESTS, gather
from awkzarr._core.storage.fsspec_stores import FileSystemStore
from awkzarr._core.storage.remote import RemoteStore
from awkzarr._core.storage.store import (
    Bytes,
    ConditionUnsupported,
    NotAuthenticated,
    TransientError,
    prefix_of,
)

_DELETES_AT_ONCE = 1000
#: How often the current task's write has been sent, counting the retries of s3fs and botocore.
_sent: ContextVar[int] = ContextVar("sent", default=0)


def _count_sending(**_: object) -> None:
    _sent.set(_sent.get() + 1)


def _response(error: BaseException) -> dict[str, Any]:
    """Return the parsed HTTP response behind an error of s3fs, or {} if no response came."""
    response = getattr(error.__cause__, "response", None)
    return response if isinstance(response, dict) else {}


def _code(error: BaseException) -> str | None:
    code: str | None = _response(error).get("Error", {}).get("Code")
    return code


def _status(error: BaseException) -> int | None:
    status: int | None = _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status


class S3Store(FileSystemStore):
    """S3 through s3fs, with one request for each question and no answer from a cached listing.

    Writes and single deletions use s3fs's methods. The rest calls S3's API, because s3fs's other
    methods cost more requests or hide failures (s3fs 2026.9):

    - `cat_file` asks for an object's size first, retries on top of the retries of each call, has
      no limit on the size, and drops the `Content-Range` of a server that sends only a part.
    - For an absent key, `info` and `ls` make two requests, and `find` three.
    - `rm` takes brackets and stars for a pattern, and ignores deletions that were refused.
    """

    # An old botocore is a possible cause: s3fs silently drops parameters that botocore lacks.
    _why_ignored = (
        "the server ignores If-None-Match, or botocore is older than 1.35.21 and drops it"
    )

    def options(self) -> dict[str, Any]:
        options = super().options()
        config = {"max_pool_connections": MAX_REQUESTS, **(options.get("config_kwargs") or {})}
        return options | {"config_kwargs": config}

    @staticmethod
    async def _close(fs: AbstractFileSystem) -> None:
        await library_internals.close_s3fs_clients(fs)

    def classify(self, error: Exception) -> type[OSError]:
        if _code(error) == "ConditionalRequestConflict":
            return TransientError
        if isinstance(error, PermissionError) and _code(error) not in ("AccessDenied", "403", None):
            return NotAuthenticated
        # A timeout or a lost connection is not transient here: s3fs has already retried.
        return RemoteStore.classify(self, error)

    def was_retried(self, error: BaseException) -> bool:
        return bool(vars(error).get("times_sent", 0) > 1)

    def forget_listings(self) -> None:
        """Do nothing, since no request of this store uses a cached listing."""

    def _bucket_and_key(self, key: str) -> tuple[str, str]:
        bucket, name, _ = self.fs.split_path(self.path(key))
        return bucket, name

    async def _request(self, operation: str, key: str, **parameters: str) -> dict[str, Any]:
        bucket, name = self._bucket_and_key(key)
        return await library_internals.call(
            self.fs, operation, Bucket=bucket, Key=name, **parameters
        )

    async def _download(
        self, key: str, limit: int | None, stop: int | None, **parameters: str
    ) -> Bytes | None:
        try:
            response = await self._request("get_object", key, **parameters)
        except FileNotFoundError:
            return None
        body = response["Body"]
        fits = limit is None or response.get("ContentLength", 0) <= limit
        try:
            data = await body.read() if fits else b""
        except Exception as error:
            raise TransientError(f"the response stalled or was cut short ({error})") from error
        finally:
            body.close()
        if limit is not None and not fits:
            return await self.read_async(key, 0, limit + 1)
        return await self._with_rest(key, data, response.get("ContentRange", ""), stop)

    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        return await self._download(key, limit, None if limit is None else limit + 1)

    async def read_async(self, key: str, start: int, stop: int) -> Bytes | None:
        return await self._download(key, None, stop, Range=f"bytes={start}-{stop - 1}")

    async def size_async(self, key: str) -> int | None:
        try:
            return int((await self._request("head_object", key))["ContentLength"])
        except FileNotFoundError:
            return None

    async def _write(self, key: str, data: Bytes, **options: str) -> None:
        await self.fs.set_session()
        client = await self.fs.get_s3(self._bucket_and_key(key)[0])
        client.meta.events.register("before-send.s3.PutObject", _count_sending, unique_id=__name__)
        _sent.set(0)
        try:
            await super()._write(key, data, **options)
        except Exception as error:
            # For `was_retried`, which runs outside this task and so cannot see `_sent`.
            vars(error)["times_sent"] = _sent.get()
            raise

    async def try_create(self, key: str, data: Bytes) -> bool:
        try:
            return await super().try_create(key, data)
        except OSError as error:
            # s3fs raises FileExistsError only for Amazon's own wording of a 412.
            if _status(error) == 412:
                return False
            if _status(error) == 501 or _code(error) == "NotImplemented":
                raise ConditionUnsupported(str(error)) from error
            raise

    async def create_async(self, key: str, data: Bytes) -> None:
        await self.try_create(key, data)

    async def direct(self, key: str) -> tuple[RemoteStore, str]:
        options = self.options()
        if options["config_kwargs"]["max_pool_connections"] >= MAX_REQUESTS:
            return self, key
        options["config_kwargs"]["max_pool_connections"] = MAX_REQUESTS
        fs = type(self._given)(*self._given.storage_args, **options)
        return S3Store(fs, self._root, self.read_only), key

    async def endpoint(self, absent_key: str) -> str | None:
        # Ask botocore, which takes the endpoint from the options, the environment or a profile.
        return str((await self.fs.set_session()).meta.endpoint_url)

    async def compete(self, key: str, data: Bytes) -> bool | None:
        try:
            wrote = await self.try_create(key, data)
        except OSError as error:
            if self.classify(error) is not TransientError:
                raise
            # S3 answered 409: another write to the key was in progress, so this write lost.
            wrote = False
        return None if _sent.get() > 1 else wrote

    async def _entries(self, folder: str, **parameters: str) -> AsyncIterator[tuple[str, int]]:
        """List a folder: yield each key or subfolder, relative to the folder, with its size."""
        bucket, name = self._bucket_and_key(folder)
        prefix = prefix_of(name.rstrip("/"))
        parameters |= {"Bucket": bucket, "Prefix": prefix}
        while True:
            try:
                page = await library_internals.call(self.fs, "list_objects_v2", **parameters)
            except FileNotFoundError:
                return
            for entry in page.get("Contents", []):
                yield entry["Key"][len(prefix) :], entry["Size"]
            for entry in page.get("CommonPrefixes", []):
                yield entry["Prefix"][len(prefix) :], 0
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    async def names_async(self, folder: str) -> list[str]:
        return [name async for name, _ in self._entries(folder, Delimiter="/")]

    async def sizes_async(self, folder: str) -> dict[str, int]:
        return {
            prefix_of(folder) + rest: size
            async for rest, size in self._entries(folder)
            # A web console marks a folder with an empty object whose key ends in a slash.
            if rest and not rest.endswith("/")
        }

    async def delete_async(self, key: str) -> None:
        if keys := [prefix_of(key) + rest async for rest, _ in self._entries(key)]:
            await self.delete_objects(keys)
        # SeaweedFS keeps an emptied folder for a while, and answers 500 to a deletion of its name.
        elif await self.size_async(key) is not None:
            await self._call("rm_file", self.path(key))

    async def delete_objects(self, keys: list[str]) -> None:
        bucket, _ = self._bucket_and_key(keys[0])
        names = [self._bucket_and_key(key)[1] for key in keys]
        for at in range(0, len(names), _DELETES_AT_ONCE):
            objects = [{"Key": one} for one in names[at : at + _DELETES_AT_ONCE]]
            answer = await library_internals.call(
                self.fs, "delete_objects", Bucket=bucket, Delete={"Objects": objects, "Quiet": True}
            )
            # The request as a whole succeeds even if every deletion is refused.
            for failure in answer.get("Errors", ()):
                kind = PermissionError if failure.get("Code") == "AccessDenied" else OSError
                raise kind(f"{failure.get('Key')} stays: {failure.get('Message')}")


class CloudStore(FileSystemStore):
    """Google Cloud Storage through gcsfs, and what Azure has in common with it."""

    _why_ignored = "the server ignores the condition, or {package} is too old to send it"

    def options(self) -> dict[str, Any]:
        # A cached listing that one thread began before a commit could hide it from another thread.
        return super().options() | {"use_listings_cache": False}

    def classify(self, error: Exception) -> type[OSError]:
        # Azure's errors have a `status_code`, and those of gcsfs a `code`.
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        if status == 401:
            return NotAuthenticated
        if status == 403 or library_internals.gcsfs_forbidden(error):
            return PermissionError
        return super().classify(error)

    def was_retried(self, error: BaseException) -> bool:
        # gcsfs and adlfs retry by themselves, and do not tell whether they have.
        return True

    async def endpoint(self, absent_key: str) -> str | None:
        # Ask gcsfs, which takes the endpoint from its options or from the environment.
        url: str | None = getattr(self.fs, "base", None)
        return url

    async def delete_objects(self, keys: list[str]) -> None:
        await gather(partial(self._if_present, "rm_file", key) for key in keys)


class AzureStore(CloudStore):
    """Azure through adlfs."""

    def __init__(self, fs: AbstractFileSystem, *args: Any) -> None:
        super().__init__(fs, *args)
        library_internals.drop_failing_finalizers(fs)

    def _connect(self) -> AbstractFileSystem:
        fs = super()._connect()
        library_internals.drop_failing_finalizers(fs)
        return fs

    @staticmethod
    async def _close(fs: AbstractFileSystem) -> None:
        await library_internals.close_adlfs_clients(fs)

    async def endpoint(self, absent_key: str) -> str | None:
        client = self.fs.service_client
        return f"{client.scheme}://{client.primary_hostname}"

    async def compete(self, key: str, data: Bytes) -> bool | None:
        try:
            # Turn off the retries of Azure's library, which come many seconds later and in silence.
            await self._call("pipe_file", self.path(key), data, mode="create", retry_total=0)
        except FileExistsError:
            return False
        return True
