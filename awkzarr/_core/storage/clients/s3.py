"""S3 through s3fs, one request for each question, and none answered from a cached listing.

Writes use s3fs's own methods. Its other methods would cost more or hide failures: `cat_file`
asks for the size first and multiplies the retries, `info`, `ls` and `find` follow a miss with
further requests, and `rm` expands patterns and ignores deletions that were refused.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fsspec import AbstractFileSystem

from awkzarr._core.storage import upstream
from awkzarr._core.storage.clients.base import (
    Bucket,
    Client,
    ConditionUnsupported,
    NotAuthenticated,
    TransientError,
    prefix_of,
)
from awkzarr._core.storage.clients.files import Files
from awkzarr._core.storage.event_loop import MAX_REQUESTS
from awkzarr._core.storage.store import Bytes

_DELETES_AT_ONCE = 1000
# s3fs silently drops a parameter that botocore does not know.
_WHY_IGNORED = "the server ignores If-None-Match, or botocore is older than 1.35.21 and drops it"
#: How often the current task's write has been sent, counting the retries of s3fs and botocore.
_sent: ContextVar[int] = ContextVar("sent", default=0)


def _count_sending(**_: object) -> None:
    _sent.set(_sent.get() + 1)


def _response(error: BaseException) -> dict[str, Any]:
    """botocore's account of the answer behind an error of s3fs; empty if no answer came."""
    response = getattr(error.__cause__, "response", None)
    return response if isinstance(response, dict) else {}


def _code(error: BaseException) -> str | None:
    code: str | None = _response(error).get("Error", {}).get("Code")
    return code


def _status(error: BaseException) -> int | None:
    status: int | None = _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status


@contextmanager
def _counting_sends() -> Iterator[None]:
    """Leave on an error, as `times_sent`, how often the write in the block was sent."""
    _sent.set(0)
    try:
        yield
    except Exception as error:
        vars(error)["times_sent"] = _sent.get()
        raise


class S3(Files):
    def __init__(self, fs: AbstractFileSystem, root: str, read_only: bool) -> None:
        super().__init__(fs, root, read_only)
        self.bucket = Bucket(fs, root.partition("/")[0], _WHY_IGNORED)

    def options(self) -> dict[str, Any]:
        options = super().options()
        config = {"max_pool_connections": MAX_REQUESTS, **(options.get("config_kwargs") or {})}
        return options | {"config_kwargs": config}

    @staticmethod
    async def _close(fs: AbstractFileSystem) -> None:
        await upstream.close_s3fs_clients(fs)

    def classify(self, error: Exception) -> type[OSError]:
        if _code(error) == "ConditionalRequestConflict":
            return TransientError
        if isinstance(error, PermissionError) and _code(error) not in ("AccessDenied", "403", None):
            return NotAuthenticated
        # s3fs has already tried again after a timeout or a lost connection.
        return Client.classify(self, error)

    def was_retried(self, error: BaseException) -> bool:
        return bool(vars(error).get("times_sent", 0) > 1)

    def forget_listings(self) -> None:
        """No request here uses one."""

    def _bucket_and_key(self, key: str) -> tuple[str, str]:
        bucket, name, _ = self.fs.split_path(self.path(key))
        return bucket, name

    async def _request(self, operation: str, key: str, **parameters: str) -> dict[str, Any]:
        bucket, name = self._bucket_and_key(key)
        return await upstream.call(self.fs, operation, Bucket=bucket, Key=name, **parameters)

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
            return await self.read(key, 0, limit + 1)
        return await self._with_rest(key, data, response.get("ContentRange", ""), stop)

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        return await self._download(key, limit, None if limit is None else limit + 1)

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        return await self._download(key, None, stop, Range=f"bytes={start}-{stop - 1}")

    async def size(self, key: str) -> int | None:
        try:
            return int((await self._request("head_object", key))["ContentLength"])
        except FileNotFoundError:
            return None

    async def _write(self, key: str, data: Bytes, **options: str) -> None:
        await self.fs.set_session()
        client = await self.fs.get_s3(self._bucket_and_key(key)[0])
        client.meta.events.register("before-send.s3.PutObject", _count_sending, unique_id=__name__)
        with _counting_sends():
            await super()._write(key, data, **options)

    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        try:
            return await super().put_if_absent(key, data)
        except OSError as error:
            # s3fs raises FileExistsError only for Amazon's own wording of a 412.
            if _status(error) == 412:
                return False
            if _status(error) == 501 or _code(error) == "NotImplemented":
                raise ConditionUnsupported(str(error)) from error
            raise

    async def create(self, key: str, data: Bytes) -> None:
        await self.put_if_absent(key, data)

    async def direct(self, key: str) -> tuple[Client, str]:
        options = self.options()
        if options["config_kwargs"]["max_pool_connections"] >= MAX_REQUESTS:
            return self, key
        options["config_kwargs"]["max_pool_connections"] = MAX_REQUESTS
        fs = type(self._given)(*self._given.storage_args, **options)
        return S3(fs, self._root, self.read_only), key

    async def endpoint(self, absent_key: str) -> str | None:
        # botocore has chosen among the options, the environment and the profile.
        return str((await self.fs.set_session()).meta.endpoint_url)

    async def compete(self, key: str, data: Bytes) -> bool | None:
        try:
            wrote = await self.put_if_absent(key, data)
        except OSError as error:
            if self.classify(error) is not TransientError:
                raise
            # A 409: it met a rival, and gave way.
            wrote = False
        return None if _sent.get() > 1 else wrote

    async def _entries(self, folder: str, **parameters: str) -> AsyncIterator[tuple[str, int]]:
        """The rest of each key, or of each folder's name, and its size."""
        bucket, name = self._bucket_and_key(folder)
        prefix = prefix_of(name.rstrip("/"))
        parameters |= {"Bucket": bucket, "Prefix": prefix}
        while True:
            try:
                page = await upstream.call(self.fs, "list_objects_v2", **parameters)
            except FileNotFoundError:
                return
            for entry in page.get("Contents", []):
                yield entry["Key"][len(prefix) :], entry["Size"]
            for entry in page.get("CommonPrefixes", []):
                yield entry["Prefix"][len(prefix) :], 0
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    async def names(self, folder: str) -> list[str]:
        return [name async for name, _ in self._entries(folder, Delimiter="/")]

    async def sizes(self, folder: str) -> dict[str, int]:
        return {
            prefix_of(folder) + rest: size
            async for rest, size in self._entries(folder)
            # A console marks a folder with an empty object whose key ends in a slash.
            if rest and not rest.endswith("/")
        }

    async def delete(self, key: str) -> None:
        if keys := [prefix_of(key) + rest async for rest, _ in self._entries(key)]:
            await self.delete_objects(keys)
        # SeaweedFS keeps an emptied folder for a while, and answers 500 to a deletion of its name.
        elif await self.size(key) is not None:
            await self._call("rm_file", self.path(key))

    async def delete_objects(self, keys: list[str]) -> None:
        bucket, _ = self._bucket_and_key(keys[0])
        names = [self._bucket_and_key(key)[1] for key in keys]
        for at in range(0, len(names), _DELETES_AT_ONCE):
            objects = [{"Key": one} for one in names[at : at + _DELETES_AT_ONCE]]
            answer = await upstream.call(
                self.fs, "delete_objects", Bucket=bucket, Delete={"Objects": objects, "Quiet": True}
            )
            # The request as a whole succeeds even if every deletion is refused.
            for failure in answer.get("Errors", ()):
                kind = PermissionError if failure.get("Code") == "AccessDenied" else OSError
                raise kind(f"{failure.get('Key')} stays: {failure.get('Message')}")
