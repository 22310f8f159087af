"""A static web server. fsspec's own methods hide statuses, and take failures for absence."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

from awkzarr._stores.clients.base import Interrupted, NotSignedIn
from awkzarr._stores.clients.files import Files, FileSystem
from awkzarr._stores.loop import MAX_REQUESTS
from awkzarr._stores.store import Bytes

_GONE = (404, 410)
_NO_HEAD = (405, 501)
_BEYOND_THE_END = 416
_REFUSALS: dict[int, type[OSError]] = {401: NotSignedIn, 403: PermissionError}
_PASSING = (408, 429, 500, 502, 503, 504)


async def _session(**options: Any) -> Any:
    import aiohttp

    options.pop("loop", None)
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=MAX_REQUESTS)
    # The default limits a request's whole time, which a large object on a slow line exceeds.
    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=60))
    return aiohttp.ClientSession(**options)


def _check(response: Any) -> None:
    status = response.status
    if status not in (200, 203, 206):
        kind = Interrupted if status in _PASSING else _REFUSALS.get(status, OSError)
        raise kind(f"the server answered {status} {response.reason}")


async def _body(response: Any, limit: int | None) -> bytes:
    pieces, size = [], 0
    async for piece in response.content.iter_any():
        pieces.append(piece)
        size += len(piece)
        if limit is not None and size > limit:
            break
    return b"".join(pieces)


class Web(Files):
    def __init__(self, fs: FileSystem, root: str, read_only: bool) -> None:
        super().__init__(fs, root, True)

    def options(self) -> dict[str, Any]:
        return {"get_client": _session, **super().options()}

    def explain(self, error: Exception) -> type[OSError]:
        import aiohttp

        if isinstance(error, aiohttp.ClientSSLError):
            return OSError
        if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError):
            return Interrupted
        return super().explain(error)

    def path(self, key: str) -> str:
        base, mark, query = self._root.partition("?")
        return f"{base.rstrip('/')}/{quote(key)}{mark}{query}" if key else self._root

    @asynccontextmanager
    async def _request(self, method: str, key: str, **headers: str) -> AsyncIterator[Any]:
        fs = self.fs
        options = fs.kwargs | {"raise_for_status": False}
        options["headers"] = {**(options.get("headers") or {}), **headers}
        session = await fs.set_session()
        async with session.request(method, fs.encode_url(self.path(key)), **options) as response:
            yield response

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        async with self._request("GET", key) as response:
            if response.status in _GONE:
                # Reading it keeps the connection for the next request.
                await _body(response, 1 << 16)
                return None
            _check(response)
            return await _body(response, limit)

    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        async with self._request("GET", key, **headers) as response:
            if response.status in _GONE:
                return None
            if response.status == _BEYOND_THE_END:
                return b""
            _check(response)
            if response.status != 206:
                self._ignores_ranges = True
                return memoryview(await _body(response, stop))[start:stop]
            if not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise OSError("the server answered with another range than the one asked for")
            return (await _body(response, stop - start))[: stop - start]

    async def size(self, key: str) -> int | None:
        async with self._request("HEAD", key, **{"Accept-Encoding": "identity"}) as response:
            if response.status in _GONE:
                return None
            if response.status not in _NO_HEAD:
                _check(response)
                plain = response.headers.get("Content-Encoding", "identity") == "identity"
                if plain and response.content_length is not None:
                    return int(response.content_length)
        data = await self.get(key, None)
        return None if data is None else len(data)

    async def names(self, folder: str) -> list[str]:
        raise OSError(errno.ENOTSUP, "a web server cannot be listed")

    async def sizes(self, folder: str) -> dict[str, int]:
        raise OSError(errno.ENOTSUP, "a web server cannot be listed")
