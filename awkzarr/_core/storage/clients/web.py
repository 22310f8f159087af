"""A static web server. fsspec's own methods hide statuses, and take failures for absence."""

import errno
import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fsspec import AbstractFileSystem

from awkzarr._core.storage.clients.base import NotAuthenticated, TransientError
from awkzarr._core.storage.clients.files import Files
from awkzarr._core.storage.event_loop import MAX_REQUESTS
from awkzarr._core.storage.store import Bytes

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

_GONE = (404, 410)
_NO_HEAD = (405, 501)
_BEYOND_THE_END = 416
_REFUSALS: dict[int, type[OSError]] = {401: NotAuthenticated, 403: PermissionError}
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_METADATA = {"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"}
# An optional byte order mark, and then a tag, a doctype or a comment.
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|[a-z][a-z0-9]*[\s/>])", re.I)


def is_metadata(key: str) -> bool:
    """Whether a key names one of Zarr's JSON documents, which may appear or change at any time."""
    return key.rpartition("/")[2] in _METADATA


def is_web_page(data: Bytes) -> bool:
    """Whether bytes are HTML. The host of a single-page site sends that for an absent key."""
    return _MARKUP.match(data) is not None


async def _session(**options: Any) -> "ClientSession":
    import aiohttp

    options.pop("loop", None)
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=MAX_REQUESTS)
    # The default limits a request's whole time, which a large object on a slow line exceeds.
    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=60))
    return aiohttp.ClientSession(**options)


def _timestamp(date: str) -> float | None:
    parsed = parsedate_tz(date)
    try:
        return mktime_tz(parsed) if parsed else None
    except (ValueError, OverflowError):
        return None


def _retry_after(response: "ClientResponse") -> int:
    """The seconds that `Retry-After` asks for, as a number or as a date; 0 if it does not."""
    value = response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return int(value[:20])
    # The server's own clock is the one that its date refers to.
    now = _timestamp(response.headers.get("Date", "")) or time.time()
    return max(math.ceil((_timestamp(value) or now) - now), 0)


def _check(response: "ClientResponse") -> None:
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
    pieces, size = [], 0
    async for piece in response.content.iter_any():
        pieces.append(piece)
        size += len(piece)
        if limit is not None and size > limit:
            break
    return b"".join(pieces)


class Web(Files):
    def __init__(self, fs: AbstractFileSystem, root: str, read_only: bool) -> None:
        super().__init__(fs, root, True)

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
        """No request here uses one."""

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

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        async with self._request("GET", key) as response:
            if response.status in _GONE:
                # Reading it keeps the connection for the next request.
                await _body(response, 1 << 16)
                return None
            _check(response)
            data, sent = await _body(response, limit), response.headers.get("Content-Range", "")
        return await self._with_rest(key, data, sent, None if limit is None else limit + 1)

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
            sent = response.headers.get("Content-Range", "")
            if not sent.startswith(f"bytes {start}-"):
                raise OSError("the server answered with another range than the one asked for")
            data = (await _body(response, stop - start))[: stop - start]
        return await self._with_rest(key, data, sent, stop)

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
