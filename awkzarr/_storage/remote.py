"""Any Zarr Store, behind our synchronous interface."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import zarr.abc.store
import zarr.storage
from zarr.abc.store import RangeByteRequest
from zarr.buffer import cpu, default_buffer_prototype

# There is no public way to reach zarr's event loop, and an fsspec store breaks on any other.
from zarr.core.sync import sync

from awkzarr import _threads
from awkzarr._errors import printable
from awkzarr._storage.store import Bytes, Put, Span, Store

T = TypeVar("T")

MAX_REQUESTS = 128
MAX_BYTES_IN_FLIGHT = 64 << 20


def _wait(coroutine: Coroutine[Any, Any, T]) -> T:
    return sync(coroutine)


async def _all(calls: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    """Run calls concurrently, and raise the first error only when none is left running."""
    slots = asyncio.Semaphore(MAX_REQUESTS)

    async def one(call: Callable[[], Awaitable[T]]) -> T:
        async with slots:
            return await call()

    results: list[Any] = await asyncio.gather(*map(one, calls), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def _innermost(store: zarr.abc.store.Store) -> zarr.abc.store.Store:
    while isinstance(store, zarr.storage.WrapperStore):
        store = store._store
    return store


class Remote(Store):
    remote = True

    def __init__(self, store: zarr.abc.store.Store, name: str, prefix: str = "") -> None:
        self._store, self._prefix = store, prefix
        self.name = printable(name)
        inner = _innermost(store)
        self.read_only = store.read_only
        self.mutable = store.supports_deletes
        self.shared = not isinstance(inner, zarr.storage.MemoryStore | zarr.storage.ZipStore)

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._store, self.name, self._prefix)

    def child(self, path: str) -> "Remote":
        return (
            Remote(self._store, f"{self.name}/{path}", f"{self._prefix}{path}/") if path else self
        )

    async def _get(self, key: str, request: RangeByteRequest | None = None) -> memoryview | None:
        await self._store._ensure_open()
        data = await self._store.get(self._prefix + key, default_buffer_prototype(), request)
        return None if data is None else memoryview(data.as_numpy_array()).cast("B")

    async def _read(self, span: Span) -> memoryview | None:
        whole = span.start == 0 and span.stop == span.size
        return await self._get(span.key, None if whole else RangeByteRequest(span.start, span.stop))

    async def _size(self, key: str) -> int | None:
        await self._store._ensure_open()
        try:
            return await self._store.getsize(self._prefix + key)
        except FileNotFoundError:
            return None

    async def _put(self, key: str, data: Bytes) -> None:
        await self._store._ensure_open()
        await self._store.set(self._prefix + key, cpu.Buffer.from_bytes(data))

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self.get_many([key], limit)[0]

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        found = _wait(_all([partial(self._get, key) for key in keys]))
        return [None if data is None else bytes(data) for data in found]

    def read(self, span: Span) -> Bytes | None:
        return _wait(self._read(span))

    def size(self, key: str) -> int | None:
        return _wait(self._size(key))

    def size_many(self, keys: Sequence[str]) -> list[int | None]:
        return _wait(_all([partial(self._size, key) for key in keys]))

    def read_each(
        self,
        jobs: Sequence[Sequence[Span]],
        use: Callable[[int, list[Bytes | None]], None],
        *,
        parallel: bool,
    ) -> None:
        first = 0
        while first < len(jobs):
            last, size = first, 0
            while last < len(jobs) and size < MAX_BYTES_IN_FLIGHT:
                size += sum(span.stop - span.start for span in jobs[last])
                last += 1
            calls = [partial(self._read, span) for job in jobs[first:last] for span in job]
            found = iter(_wait(_all(calls)))
            ready = [(i, [next(found) for _ in jobs[i]]) for i in range(first, last)]
            _threads.each(lambda job: use(job[0], list(job[1])), ready, parallel=parallel)
            first = last

    def _keys(self, listing: Callable[[str], Any], prefix: str) -> list[str]:
        async def collect() -> list[str]:
            await self._store._ensure_open()
            with suppress(FileNotFoundError, NotADirectoryError):
                return [key async for key in listing(prefix)]
            return []

        return _wait(collect())

    def names(self, folder: str = "") -> list[str]:
        found = self._keys(self._store.list_dir, (self._prefix + folder).rstrip("/"))
        return list({name.strip("/") for name in found} - {""})

    def sizes(self, folder: str) -> dict[str, int]:
        start = self._prefix + (f"{folder}/" if folder else "")
        found = self._keys(self._store.list_prefix, start)
        keys = [key[len(self._prefix) :] for key in found if key.startswith(start)]
        return {k: n for k, n in zip(keys, self.size_many(keys), strict=True) if n is not None}

    def put(self, key: str, data: Bytes) -> None:
        _wait(self._put(key, data))

    @contextmanager
    def putting(self) -> Iterator[Put]:
        waiting: list[tuple[str, Bytes]] = []
        lock = threading.Lock()

        def flush() -> None:
            _wait(_all([partial(self._put, *one) for one in waiting]))
            waiting.clear()

        def put(key: str, data: Bytes) -> None:
            with lock:
                waiting.append((key, data))
                if len(waiting) >= MAX_REQUESTS or (
                    sum(len(data) for _, data in waiting) >= MAX_BYTES_IN_FLIGHT // 2
                ):
                    flush()

        yield put
        flush()

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        _wait(self._store.set_if_not_exists(self._prefix + key, cpu.Buffer.from_bytes(data)))

    def delete(self, key: str) -> None:
        async def delete() -> None:
            await self._store.delete_dir(self._prefix + key)
            await self._store.delete(self._prefix + key)

        _wait(delete())
