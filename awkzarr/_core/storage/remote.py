"""The base class of the stores that send requests: it runs them together, and retries them."""

import asyncio
import os
import random
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TypeVar, TypeVarTuple

from awkzarr._core import threads
from awkzarr._core.errors import AwkzarrError, printable
from awkzarr._core.format import documents
from awkzarr._core.secrets import hiding, without_secrets
from awkzarr._core.storage import conditional_writes
from awkzarr._core.storage.conditional_writes import ATOMIC_SERVER, SOLE_WRITER, Bucket
from awkzarr._core.storage.event_loop import Downloads, RequestGroup, Uploads, gather, wait
from awkzarr._core.storage.store import (
    Bytes,
    ConditionUnsupported,
    NotAuthenticated,
    PrefixedStore,
    Put,
    Span,
    TransientError,
    Use,
    is_old_temporary,
    prefix_of,
)

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

#: The longest pause before each retry, in seconds.
PAUSES = (0.1, 0.4, 1.6)
#: How long one request waits in all for a server that sends `Retry-After`, in seconds.
MAX_RETRY_AFTER = 120

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_METADATA = {"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"}
# The start of a web page: an optional byte order mark, and then a tag, a doctype or a comment.
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|[a-z][a-z0-9]*[\s/>])", re.I)


def is_metadata(key: str) -> bool:
    """Whether a key names one of Zarr's JSON documents, which may appear or change at any time."""
    return key.rpartition("/")[2] in _METADATA


@dataclass
class Backend:
    """What is known of the library and the server behind a store and all its subfolders."""

    #: Requests cross a network, and fail with the library's own errors, which `classify` sorts.
    network: bool = False
    #: The server is a web server, which may answer a request for an absent key with a page.
    web: bool = False
    #: Objects are written under temporary names and renamed. A killed writer leaves such names.
    renames: bool = False
    #: Set if `create` relies on a conditional write, which `check_create` must test.
    bucket: Bucket | None = None
    #: The server has answered a request for a range with a whole object.
    ignores_ranges: bool = False


class RemoteStore(PrefixedStore):
    """A store that works by requests, which run on zarr's event loop.

    A subclass implements `Store`'s operations as coroutines: `get_async` for `get`, and so on.
    Each makes a single attempt, and takes keys that start at the store's root. This class adds
    concurrency, retries, errors without secrets, and the test of a bucket's conditional writes.
    """

    remote = True
    shared = False
    #: Which of `SOLE_WRITER` and `ATOMIC_SERVER` were set in the process that pickled the store.
    _promises: tuple[str, ...] = ()

    def __init__(self, address: str, backend: Backend, *arguments: object) -> None:
        """`arguments` are those of the subclass's constructor, which unpickling calls again."""
        #: The library's name for the place. It keeps any secrets, to tell `hiding` what to mask.
        self.address = address
        self.name = printable(without_secrets(address))
        self.backend, self._arguments = backend, arguments

    def _pickled_attributes(self) -> dict[str, object]:
        promises = tuple(filter(self._is_promised, (SOLE_WRITER, ATOMIC_SERVER)))
        return super()._pickled_attributes() | {"_promises": promises}

    def _is_promised(self, variable: str) -> bool:
        if variable in self._promises:
            return True
        if (setting := os.environ.get(variable, "")) not in ("", "0", "1"):
            raise AwkzarrError(f"{variable} must be 0 or 1, not {setting!r}")
        return setting == "1"

    # What a subclass must implement

    @abstractmethod
    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        """Return a whole object, or more than `limit` bytes of it."""

    @abstractmethod
    async def read_async(self, key: str, start: int, stop: int) -> Bytes | None:
        """Return bytes `start` to `stop` of an object."""

    @abstractmethod
    async def size_async(self, key: str) -> int | None: ...

    @abstractmethod
    async def names_async(self, folder: str) -> list[str]: ...

    @abstractmethod
    async def sizes_async(self, folder: str) -> dict[str, int]: ...

    @abstractmethod
    async def put_async(self, key: str, data: Bytes) -> None: ...

    @abstractmethod
    async def try_create(self, key: str, data: Bytes) -> bool:
        """Make the library's own exclusive write. Return True if it reports that it wrote."""

    @abstractmethod
    async def delete_async(self, key: str) -> None: ...

    # What a subclass may override

    async def create_async(self, key: str, data: Bytes) -> None:
        await self.try_create(key, data)

    async def read_immutable(
        self, key: str, start: int, stop: int, size: int | None = None
    ) -> Bytes | None:
        """Return part of an object that never changes, and so may come from a cache.

        If the object's `size` shows that all of the object is wanted, ask for no range.
        """
        whole = start == 0 and stop == size
        return await (self.get_async(key, size) if whole else self.read_async(key, start, stop))

    def classify(self, error: Exception) -> type[OSError]:
        """Return the class of `OSError` that stands for a failed request on a network."""
        own = (NotAuthenticated, TransientError, ConditionUnsupported)
        for kind in (*own, PermissionError, FileNotFoundError):
            if isinstance(error, kind):
                return kind
        return OSError

    def was_retried(self, error: BaseException) -> bool:
        """Whether the library may have sent a write more than once before it raised `error`."""
        return False

    def forget_listings(self) -> None:
        """Drop what the library remembers about which keys exist."""

    # What a bucket may override, for the race in `conditional_writes.py`

    async def direct(self, key: str) -> tuple["RemoteStore", str]:
        """Return a store whose requests reach the server together and unchanged, and `key` there.

        A wrapper or a small pool of connections makes requests take turns. That would hide a
        fault of the server which separate processes meet.
        """
        return self, key

    async def endpoint(self, absent_key: str) -> str | None:
        """Return a URL of the server that the library really uses, or None if it does not tell."""
        return None

    async def compete(self, key: str, data: Bytes) -> bool | None:
        """Do `try_create`, but return None if the library is known to have retried the write."""
        return await self.try_create(key, data)

    async def delete_objects(self, keys: list[str]) -> None:
        """Delete keys that are no folders. A bucket gets a request even for an absent key."""
        await gather(partial(self.delete_async, key) for key in keys)

    # Making requests

    async def request(
        self, call: Callable[[str, *Arguments], Awaitable[T]], key: str, *args: *Arguments
    ) -> T:
        """Return the result of `call` for a key of this folder, after any retries.

        Whatever goes wrong on a network ends as an `OSError` that names the key.
        """
        pauses, waited = iter(PAUSES), 0
        while True:
            try:
                with hiding(self):
                    return await call((self._prefix + key).rstrip("/"), *args)
            except Exception as error:
                if not self.backend.network:
                    raise
                kind, pause = self.classify(error), None
                if isinstance(error, TransientError) and error.retry_after:
                    # Retries that the server asks for do not use up `PAUSES`, since a rate limit
                    # lets only a few of many requests through each time.
                    waited += error.retry_after
                    if waited <= MAX_RETRY_AFTER:
                        pause = error.retry_after * random.uniform(1, 1.25)
                elif kind is TransientError and (longest := next(pauses, None)) is not None:
                    pause = longest * random.uniform(0.5, 1)
                if pause is None:
                    reason = str(error).strip().partition("\n")[0] or type(error).__name__
                    place = f"{self.name.rstrip('/')}/{key}" if key else self.name
                    message = printable(f"{place}: {reason}")
                    raise (OSError if kind is TransientError else kind)(message) from error
            await asyncio.sleep(pause)

    def _look_up(self, call: Callable[[str], Awaitable[T]], keys: Sequence[str]) -> list[T]:
        """Request several keys together, and let no cached listing answer for them."""

        async def run() -> list[T]:
            self.forget_listings()
            return await gather(partial(self.request, call, key) for key in keys)

        return wait(run)

    def _change(self, call: Callable[[str], Awaitable[T]], key: str) -> T:
        """Make a request that writes or deletes. Even an interrupt waits for its end."""

        async def run() -> T:
            self.forget_listings()
            return await self.request(call, key)

        self._check_writable()
        return wait(run, finish=True)

    def _check_writable(self) -> None:
        if self.read_only:
            raise PermissionError(f"{self.name}: the store is open for reading only")

    # Listing

    def names(self, folder: str = "") -> list[str]:
        (found,) = self._look_up(self.names_async, [folder])
        return list({name.strip("/") for name in found} - {""})

    def sizes(self, folder: str) -> dict[str, int]:
        (found,) = self._look_up(self.sizes_async, [folder])
        return {key[len(self._prefix) :]: size for key, size in found.items()}

    def temporaries(
        self, folders: Sequence[str], cutoff: str, *, thorough: bool = False
    ) -> list[str]:
        if not self.backend.renames:
            # Here only the race in `conditional_writes.py` leaves temporary objects, all in the
            # root. Spare recent ones: deleting the key of a running race would let two writes win.
            minute_ago = documents.time_text(documents.now() - timedelta(minutes=1))
            folders, cutoff = [""], min(cutoff, minute_ago)
        elif thorough:
            cutoff = documents.LAST_TIME
        return [
            prefix_of(folder) + name
            for folder in folders
            for name in self.names(folder)
            if is_old_temporary(name, cutoff)
        ]

    # Reading

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self.get_many([key], limit)[0]

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        return self._look_up(partial(self._get_unless_page, limit=limit), keys)

    def probe_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        async def get_unless_forbidden(key: str) -> bytes | None:
            try:
                return await self._get_unless_page(key, limit)
            except Exception as error:
                if self.classify(error) is PermissionError:
                    return None
                raise

        return self._look_up(get_unless_forbidden, keys)

    async def _get_unless_page(self, key: str, limit: int | None = None) -> bytes | None:
        """Return an object, or None for the HTML that a single-page site sends for absent keys."""
        data = await self.get_async(key, limit)
        if data is None or (self.backend.web and is_metadata(key) and _MARKUP.match(data)):
            return None
        return bytes(data[: None if limit is None else limit + 1])

    def size(self, key: str) -> int | None:
        return self.size_many([key])[0]

    def size_many(self, keys: Sequence[str]) -> list[int | None]:
        async def size_unless_page(key: str) -> int | None:
            if self.backend.web and is_metadata(key):
                data = await self._get_unless_page(key)
                return None if data is None else len(data)
            return await self.size_async(key)

        return self._look_up(size_unless_page, keys)

    def read(self, span: Span) -> Bytes | None:
        return wait(partial(self._request_span, span))

    def read_each(self, jobs: Sequence[Sequence[Span]], use: Use, *, parallel: bool) -> None:
        with RequestGroup() as group:
            whole = self.backend.ignores_ranges
            downloads = Downloads(group, jobs, self._request_span, whole=whole)
            threads.each(lambda _: downloads.use_one(use), range(len(jobs)), parallel=parallel)

    async def _request_span(self, span: Span) -> Bytes | None:
        return await self.request(self._read_fully, span.key, span.start, span.stop, span.size)

    async def _read_fully(self, key: str, start: int, stop: int, size: int) -> Bytes | None:
        """Return a span's bytes, or fewer if the object is short. Raise if a response was cut."""
        if start >= stop:
            return None if await self.size_async(key) is None else b""
        try:
            data = await self.read_immutable(key, start, stop, size)
        except Exception as error:
            # Each library has its own way to refuse a range beyond the end, so ask for the size.
            if self.backend.network and self.classify(error) is OSError:
                with suppress(Exception):
                    if (found := await self.size_async(key)) is not None and found < stop:
                        return b""
            raise
        if data is None or len(data) == stop - start:
            return data
        if len(data) > stop - start:
            # The object has grown, or the library ignored the range.
            return memoryview(data)[start:stop]
        if self.backend.network and (await self.size_async(key) or 0) >= stop:
            raise TransientError("the response was cut short")
        return data

    async def _with_rest(
        self, key: str, data: bytes, content_range: str, stop: int | None
    ) -> Bytes | None:
        """Return an HTTP answer's `data`, and the bytes up to `stop` that the server held back.

        Some servers limit the size of an answer, and say so in the header `Content-Range`.
        """
        if not (sent := _CONTENT_RANGE.fullmatch(content_range)):
            return data
        start, end = int(sent[1]), int(sent[2]) + 1
        if sent[3] != "*":
            stop = int(sent[3]) if stop is None else min(stop, int(sent[3]))
        # An answer that is shorter than its header says was cut. `_read_fully` asks again for it.
        if stop is None or end >= stop or not 0 < len(data) == end - start:
            return data
        bounds = [(at, min(at + len(data), stop)) for at in range(end, stop, len(data))]
        found = await gather(partial(self.read_async, key, *one) for one in bounds)
        pieces: list[Bytes] = [data]
        for (at, until), piece in zip(bounds, found, strict=True):
            if piece is None:
                return None
            pieces.append(piece)
            if len(piece) < until - at:
                break
        return b"".join(pieces)

    # Writing

    def put(self, key: str, data: Bytes) -> None:
        self._change(partial(self.put_async, data=data), key)

    @contextmanager
    def putting(self) -> Iterator[Put]:
        self._check_writable()
        with RequestGroup(finish=True) as group:
            uploads = Uploads(group, lambda key, data: self.request(self.put_async, key, data))
            try:
                yield uploads.put
            except BaseException as error:
                uploads.errors.append(error)
                raise
        uploads.check()

    def delete(self, key: str) -> None:
        self._change(self.delete_async, key)

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        skips_conditions, tries = self._skips_conditions, 0

        async def try_once(key: str) -> None:
            nonlocal tries
            tries += 1
            if not skips_conditions:
                await self.create_async(key, data)
            elif await self.size_async(key) is None:
                await self.put_async(key, data)

        try:
            with self._needing_conditions():
                self._change(try_once, key)
        except PermissionError as error:
            # Only the last attempt was refused. An earlier attempt may still arrive.
            if tries > 1 or (tries and self.was_retried(error.__cause__ or error)):
                raise OSError(str(error)) from error
            raise

    @property
    def needs_create_check(self) -> bool:
        bucket = self.backend.bucket
        return bucket is not None and not bucket.has_passed and not self._skips_conditions

    def check_create(self, key: str, data: Bytes) -> None:
        if (bucket := self.backend.bucket) is None or not self.needs_create_check:
            return
        self._check_writable()
        with self._needing_conditions():
            if not self._is_promised(ATOMIC_SERVER):
                conditional_writes.check_server(self, bucket)
            # Even if the server is sound, this connection's library may not send the condition.
            if (found := self.get(key)) is None:
                self.put(key, data)
            if self._change(partial(self.try_create, data=data if found is None else found), key):
                raise conditional_writes.refusal(self.name, bucket.why_ignored)
        bucket.note_passed()

    @property
    def _skips_conditions(self) -> bool:
        """Whether the server may lack exclusive writes, and the user has promised to need none."""
        backend = self.backend
        may_lack = backend.bucket is not None or (backend.renames and backend.network)
        return may_lack and self._is_promised(SOLE_WRITER)

    @contextmanager
    def _needing_conditions(self) -> Iterator[None]:
        try:
            yield
        except ConditionUnsupported as error:
            why = "the server does not implement it"
            if self.backend.renames:
                why = "the server refuses to rename a new folder to the commit's name"
            raise conditional_writes.refusal(self.name, why) from error
