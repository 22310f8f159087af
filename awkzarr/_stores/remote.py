"""A store that answers slowly: requests run together, and are tried again if that may help."""

import asyncio
import queue
import random
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from awkzarr import _threads
from awkzarr._errors import printable
from awkzarr._stores.clients.base import Client, Interrupted, NotSignedIn, without_secrets
from awkzarr._stores.loop import MAX_REQUESTS, Round, gather, wait
from awkzarr._stores.store import Bytes, Put, Span, Store

T = TypeVar("T")
Found = list[Bytes | None]

#: Fetched and not yet decoded, or encoded and not yet stored. One larger object may pass alone.
MAX_BYTES_IN_FLIGHT = 64 << 20
#: The longest pause before each further try, in seconds.
PAUSES = (0.1, 0.4, 1.6)
# So that tiny objects do not pile up as tasks without end.
_LEAST_WEIGHT = 16 << 10


class Remote(Store):
    remote = True

    def __init__(self, client: Client, name: str | None = None, prefix: str = "") -> None:
        self._client, self._prefix = client, prefix
        self.name = name or printable(without_secrets(client.name))
        self.read_only, self.mutable, self.shared = client.read_only, client.mutable, client.shared

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._client, self.name, self._prefix)

    def child(self, path: str) -> "Remote":
        name = f"{self.name.rstrip('/')}/{printable(path)}"
        return Remote(self._client, name, f"{self._prefix}{path}/") if path else self

    async def _ask(self, request: Callable[..., Awaitable[T]], key: str, *args: Any) -> T:
        """Make a request. Whatever goes wrong on a network ends as an OSError that names it."""
        pauses = iter(PAUSES)
        while True:
            try:
                return await request((self._prefix + key).rstrip("/"), *args)
            except Exception as error:
                if not self._client.network:
                    raise
                kind = self._client.explain(error)
                if kind is not Interrupted or (pause := next(pauses, None)) is None:
                    reason = str(error).strip().partition("\n")[0] or type(error).__name__
                    place = f"{self.name.rstrip('/')}/{key}" if key else self.name
                    message = printable(f"{place}: {without_secrets(reason)}")
                    raise (OSError if kind is Interrupted else kind)(message) from error
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    def _change(self, request: Callable[..., Awaitable[None]], key: str, *args: Any) -> None:
        self._check_writable()
        wait(partial(self._ask, request, key, *args), finish=True)

    def _check_writable(self) -> None:
        if self.read_only:
            raise PermissionError(f"{self.name}: the store is open for reading only")

    async def _range(self, key: str, start: int, stop: int, size: int) -> Bytes | None:
        """Fewer bytes only if the object is short, and not if just the response was."""
        client = self._client
        if start >= stop:
            return None if await client.size(key) is None else b""
        try:
            whole = start == 0 and stop == size
            data = await (client.read_whole(key, size) if whole else client.read(key, start, stop))
        except Exception as error:
            # Each library has its own way to refuse a range beyond the end.
            if client.network and "range" in str(error).lower():
                found = await client.size(key)
                if found is not None and found < stop:
                    return b""
            raise
        if data is None or len(data) == stop - start:
            return data
        if len(data) > stop - start:
            # An object that has grown, or a store that ignored the range.
            return memoryview(data)[start:stop]
        if client.network and (await client.size(key) or 0) >= stop:
            raise Interrupted("the response was cut short")
        return data

    async def _read(self, span: Span) -> Bytes | None:
        return await self._ask(self._range, *span)

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self.get_many([key], limit)[0]

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        calls = [partial(self._ask, self._client.get, key, limit) for key in keys]
        end = None if limit is None else limit + 1
        return [None if one is None else bytes(one[:end]) for one in wait(partial(gather, calls))]

    def probe(self, key: str, limit: int | None = None) -> bytes | None:
        try:
            return self.get(key, limit)
        except NotSignedIn:
            raise
        except PermissionError:
            return None

    def read(self, span: Span) -> Bytes | None:
        return wait(partial(self._read, span))

    def size(self, key: str) -> int | None:
        return self.size_many([key])[0]

    def size_many(self, keys: Sequence[str]) -> list[int | None]:
        return wait(partial(gather, [partial(self._ask, self._client.size, key) for key in keys]))

    def read_each(
        self, jobs: Sequence[Sequence[Span]], use: Callable[[int, Found], None], *, parallel: bool
    ) -> None:
        with Round() as calls:
            downloads = _Downloads(calls, jobs, self._read, whole=self._client.ignores_ranges)
            _threads.each(lambda _: downloads.use_one(use), range(len(jobs)), parallel=parallel)

    def names(self, folder: str = "") -> list[str]:
        found = wait(partial(self._ask, self._client.names, folder))
        return list({name.strip("/") for name in found} - {""})

    def sizes(self, folder: str) -> dict[str, int]:
        found = wait(partial(self._ask, self._client.sizes, folder))
        return {key[len(self._prefix) :]: size for key, size in found.items()}

    def put(self, key: str, data: Bytes) -> None:
        self._change(self._client.put, key, data)

    @contextmanager
    def putting(self) -> Iterator[Put]:
        self._check_writable()
        with Round(finish=True) as calls:
            uploads = _Uploads(calls, partial(self._ask, self._client.put))
            try:
                yield uploads.put
            except BaseException as error:
                uploads.errors.append(error)
                raise
        uploads.check()

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        self._change(self._client.create, key, data)

    def delete(self, key: str) -> None:
        self._change(self._client.delete, key)


class _Downloads:
    """Keeps requests running ahead of the threads that decode their answers."""

    def __init__(
        self,
        calls: Round,
        jobs: Sequence[Sequence[Span]],
        read: Callable[[Span], Awaitable[Bytes | None]],
        *,
        whole: bool,
    ) -> None:
        """With `whole`, each object is fetched whole and once, however many spans it has."""
        self._calls, self._jobs, self._read, self._whole = calls, jobs, read, whole
        self._slots = asyncio.Semaphore(MAX_REQUESTS)
        self._objects: dict[str, asyncio.Future[Bytes | None]] = {}
        self._wanted = Counter(span.key for job in jobs for span in job) if whole else Counter()
        self._ready: queue.SimpleQueue[tuple[int, Future[Found]] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._started = self._bytes = 0
        self._refill(0)

    def _weight(self, i: int) -> int:
        job = self._jobs[i]
        if self._whole:
            return max(sum({span.key: span.size for span in job}.values()), _LEAST_WEIGHT)
        return max(sum(span.stop - span.start for span in job), _LEAST_WEIGHT)

    def _refill(self, freed: int) -> None:
        with self._lock:
            self._bytes -= freed
            while (i := self._started) < len(self._jobs):
                weight = self._weight(i)
                if self._bytes and self._bytes + weight > MAX_BYTES_IN_FLIGHT:
                    return
                self._started, self._bytes = i + 1, self._bytes + weight
                fetch = self._slice if self._whole else self._fetch
                job = partial(gather, [partial(fetch, span) for span in self._jobs[i]])
                self._calls.start(job).add_done_callback(partial(self._arrived, i))

    def _arrived(self, i: int, future: "Future[Found]") -> None:
        self._ready.put((i, future))

    async def _fetch(self, span: Span) -> Bytes | None:
        async with self._slots:
            return await self._read(span)

    async def _slice(self, span: Span) -> Bytes | None:
        key, start, stop, size = span
        if key not in self._objects:
            self._objects[key] = asyncio.ensure_future(self._fetch(Span(key, 0, size, size)))
        data = await self._objects[key]
        self._wanted[key] -= 1
        if not self._wanted[key]:
            del self._objects[key]
        return None if data is None else memoryview(data)[start:stop]

    def use_one(self, use: Callable[[int, Found], None]) -> None:
        """Wait for any job, and use it."""
        try:
            if (ready := self._ready.get()) is None:
                self._ready.put(None)
                return
            i, future = ready
            use(i, future.result())
            del ready, future
            self._refill(self._weight(i))
        except BaseException:
            # Other threads may be waiting for jobs that will now never start.
            self._started = len(self._jobs)
            self._ready.put(None)
            raise


class _Uploads:
    """Stores objects in the background, and holds the encoders back when too much is waiting."""

    def __init__(self, calls: Round, put: Callable[[str, Bytes], Awaitable[None]]) -> None:
        self._calls, self._put = calls, put
        self._slots = asyncio.Semaphore(MAX_REQUESTS)
        self._room = threading.Condition()
        self._bytes = 0
        self.errors: list[BaseException] = []

    def check(self) -> None:
        if self.errors:
            raise self.errors[0]

    def put(self, key: str, data: Bytes) -> None:
        weight = max(len(data), _LEAST_WEIGHT)
        with self._room:
            self._room.wait_for(
                lambda: not self._bytes or self._bytes + weight <= MAX_BYTES_IN_FLIGHT
            )
            self.check()
            self._bytes += weight
        self._calls.start(partial(self._upload, key, data, weight))

    async def _upload(self, key: str, data: Bytes, weight: int) -> None:
        try:
            async with self._slots:
                if not self.errors:
                    await self._put(key, data)
        except BaseException as error:
            self.errors.append(error)
        finally:
            with self._room:
                self._bytes -= weight
                self._room.notify_all()
