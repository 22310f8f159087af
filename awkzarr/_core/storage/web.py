"""A store on a static web server, through the aiohttp session of fsspec's HTTP file system.

That file system's own methods hide HTTP statuses, and take failures for absent files.
"""

import errno
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from awkzarr._core.storage.event_loop import MAX_REQUESTS
from awkzarr._core.storage.fsspec_stores import FileSystemStore
from awkzarr._core.storage.remote import is_metadata
from awkzarr._core.storage.store import (
    Bytes,
    NotAuthenticated,
    TransientError,
)

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

_GONE = (404, 410)
_NO_HEAD = (405, 501)
_BEYOND_THE_END = 416
_REFUSALS: dict[int, type[OSError]] = {401: NotAuthenticated, 403: PermissionError}
_TRANSIENT = (408, 429, 500, 502, 503, 504)


async def _session(**options: Any) -> "ClientSession":
    import aiohttp

    options.pop("loop", None)
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=MAX_REQUESTS)
    # aiohttp's default limits a request's total time, which a large object on a slow line exceeds.
    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=60))
    return aiohttp.ClientSession(**options)


def _timestamp(date: str) -> float | None:
    parsed = parsedate_tz(date)
    try:
        return mktime_tz(parsed) if parsed else None
    except (ValueError, OverflowError):
        return None


def _retry_after(response: "ClientResponse") -> int:
    """Return the seconds that `Retry-After` asks for, as a number or a date; 0 if it is absent."""
    value = response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return int(value[:20])
    # A date in `Retry-After` refers to the server's clock, which may differ from ours.
    now = _timestamp(response.headers.get("Date", "")) or time.time()
    return max(math.ceil((_timestamp(value) or now) - now), 0)


def _check_status(response: "ClientResponse") -> None:
    status = response.status
    if status in (200, 203, 206):
        return
    message = f"the server answered {status} {response.reason}"
    if status not in _TRANSIENT:
        raise _REFUSALS.get(status, OSError)(message)
    seconds = _retry_after(response)
    error = TransientError(f"{message}, and asks for a wait of {seconds} s" if seconds else message)
    error.retry_after = seconds
    raise error


async def _body(response: "ClientResponse", limit: int | None) -> bytes:
    """Return a response's body, but stop reading once more than `limit` bytes have come."""
    pieces, size = [], 0
    async for piece in response.content.iter_any():
        pieces.append(piece)
        size += len(piece)
        if limit is not None and size > limit:
            break
    return b"".join(pieces)


class WebStore(FileSystemStore):
    """A folder on a web server, which can be neither written nor listed."""

    _writable = False

    def options(self) -> dict[str, Any]:
        return {"get_client": _session, **super().options()}

    def classify(self, error: Exception) -> type[OSError]:
        import aiohttp

        if isinstance(error, aiohttp.ClientSSLError):
            return OSError
        if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError):
            return TransientError
        return super().classify(error)

    def forget_listings(self) -> None:
        """Do nothing, since no request of this store uses a cached listing."""

    def path(self, key: str) -> str:
        base, mark, query = self._root.partition("?")
        return f"{base.rstrip('/')}/{quote(key)}{mark}{query}" if key else self._root

    @asynccontextmanager
    async def _request(
        self, method: str, key: str, **headers: str
    ) -> AsyncIterator["ClientResponse"]:
        import aiohttp

        fs = self.fs
        options = fs.kwargs | {"raise_for_status": False}
        # A cache on the way could hide new commits behind an old answer, even an old 404.
        uncached = {"Cache-Control": "no-cache"} if is_metadata(key) else {}
        options["headers"] = {**uncached, **(options.get("headers") or {}), **headers}
        session = await fs.set_session()
        url = fs.encode_url(self.path(key))
        try:
            async with session.request(method, url, **options) as response:
                yield response
        except aiohttp.TooManyRedirects as error:
            # aiohttp's text for this error is "0, message=''".
            raise OSError("too many redirects") from error

    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        async with self._request("GET", key) as response:
            if response.status in _GONE:
                # Read the error page, so that the connection can be used for the next request.
                await _body(response, 1 << 16)
                return None
            _check_status(response)
            data, sent = await _body(response, limit), response.headers.get("Content-Range", "")
        return await self._with_rest(key, data, sent, None if limit is None else limit + 1)

    async def read_async(self, key: str, start: int, stop: int) -> Bytes | None:
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        async with self._request("GET", key, **headers) as response:
            if response.status in _GONE:
                return None
            if response.status == _BEYOND_THE_END:
                return b""
            _check_status(response)
            if response.status != 206:
                self.backend.ignores_ranges = True
                return memoryview(await _body(response, stop))[start:stop]
            sent = response.headers.get("Content-Range", "")
            if not sent.startswith(f"bytes {start}-"):
                raise OSError("the server answered with another range than the one asked for")
            data = (await _body(response, stop - start))[: stop - start]
        return await self._with_rest(key, data, sent, stop)

    async def size_async(self, key: str) -> int | None:
        async with self._request("HEAD", key, **{"Accept-Encoding": "identity"}) as response:
            if response.status in _GONE:
                return None
            if response.status not in _NO_HEAD:
                _check_status(response)
                plain = response.headers.get("Content-Encoding", "identity") == "identity"
                if plain and response.content_length is not None:
                    return int(response.content_length)
        data = await self.get_async(key, None)
        return None if data is None else len(data)

    async def names_async(self, folder: str) -> list[str]:
        raise OSError(errno.ENOTSUP, "a web server cannot be listed")

    async def sizes_async(self, folder: str) -> dict[str, int]:
        raise OSError(errno.ENOTSUP, "a web server cannot be listed")
