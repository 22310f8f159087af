"""S3 through s3fs, one request for each question, and none answered from a cached listing."""

from collections.abc import AsyncIterator
from typing import Any

from awkzarr._stores.clients.base import Interrupted, NotSignedIn, inside
from awkzarr._stores.clients.files import Files
from awkzarr._stores.loop import MAX_REQUESTS
from awkzarr._stores.store import Bytes

_DELETES_AT_ONCE = 1000


def _code(error: BaseException) -> str | None:
    """S3's name for a failure that s3fs has translated."""
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


class S3(Files):
    def options(self) -> dict[str, Any]:
        options = super().options()
        config = {"max_pool_connections": MAX_REQUESTS, **(options.get("config_kwargs") or {})}
        return options | {"config_kwargs": config}

    def explain(self, error: Exception) -> type[OSError]:
        if _code(error) == "ConditionalRequestConflict":
            return Interrupted
        if isinstance(error, PermissionError) and _code(error) not in ("AccessDenied", "403"):
            return NotSignedIn
        # s3fs has tried again already, where that could help.
        return super(Files, self).explain(error)

    def _place(self, key: str) -> tuple[str, str]:
        bucket, name, _ = self.fs.split_path(self.path(key))
        return bucket, name

    async def _request(self, method: str, key: str, **options: Any) -> Any:
        bucket, name = self._place(key)
        return await self.fs._call_s3(method, Bucket=bucket, Key=name, **self.fs.req_kw, **options)

    async def _download(self, key: str, limit: int | None, **options: str) -> Bytes | None:
        try:
            response = await self._request("get_object", key, **options)
        except FileNotFoundError:
            return None
        body = response["Body"]
        try:
            if limit is None or response.get("ContentLength", 0) <= limit:
                data: bytes = await body.read()
                return data
        except Exception as error:
            raise Interrupted(f"the response was cut short ({error})") from error
        finally:
            body.close()
        return await self.read(key, 0, limit + 1)

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        return await self._download(key, limit)

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        return await self._download(key, None, Range=f"bytes={start}-{stop - 1}")

    async def size(self, key: str) -> int | None:
        try:
            return int((await self._request("head_object", key))["ContentLength"])
        except FileNotFoundError:
            return None

    async def put(self, key: str, data: Bytes) -> None:
        await self.fs._pipe_file(self.path(key), bytes(data))

    async def create(self, key: str, data: Bytes) -> None:
        try:
            await self._request("put_object", key, Body=bytes(data), IfNoneMatch="*")
        except OSError as error:
            if _code(error) != "PreconditionFailed":
                raise

    async def _entries(self, folder: str, **options: str) -> AsyncIterator[tuple[str, int]]:
        """The rest of each key, or of each folder's name, and its size."""
        bucket, name = self._place(folder)
        prefix = inside(name.rstrip("/"))
        options |= {"Bucket": bucket, "Prefix": prefix, **self.fs.req_kw}
        while True:
            try:
                page = await self.fs._call_s3("list_objects_v2", **options)
            except FileNotFoundError:
                return
            for entry in page.get("Contents", []):
                yield entry["Key"][len(prefix) :], entry["Size"]
            for entry in page.get("CommonPrefixes", []):
                yield entry["Prefix"][len(prefix) :], 0
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    async def names(self, folder: str) -> list[str]:
        return [name async for name, _ in self._entries(folder, Delimiter="/")]

    async def sizes(self, folder: str) -> dict[str, int]:
        return {
            inside(folder) + rest: size
            async for rest, size in self._entries(folder)
            # A console marks a folder with an empty object whose key ends in a slash.
            if rest and not rest.endswith("/")
        }

    async def delete(self, key: str) -> None:
        bucket, name = self._place(key)
        names = [f"{name}/{rest}" async for rest, _ in self._entries(key)]
        if not names:
            await self._request("delete_object", key)
        for at in range(0, len(names), _DELETES_AT_ONCE):
            objects = [{"Key": one} for one in names[at : at + _DELETES_AT_ONCE]]
            answer = await self.fs._call_s3(
                "delete_objects",
                Bucket=bucket,
                Delete={"Objects": objects, "Quiet": True},
                **self.fs.req_kw,
            )
            # The request as a whole succeeds even if every deletion is refused.
            if failures := answer.get("Errors"):
                raise OSError(f"{failures[0].get('Key')} stays: {failures[0].get('Message')}")
