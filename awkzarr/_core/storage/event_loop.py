"""Runs requests on zarr's event loop, for threads that are not asynchronous."""

import asyncio
import os
import queue
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Self, TypeVar

from awkzarr._core.storage.store import Bytes, Span, Use
from awkzarr._core.storage.upstream import event_loop

T = TypeVar("T")

#: How many requests of one read or write are open at once.
MAX_REQUESTS = 128
#: The same for a library whose calls block, since each then needs a thread.
MAX_BLOCKING_REQUESTS = 32

# By process, since a fork leaves a pool without its threads.
_pools: dict[int, ThreadPoolExecutor] = {}


async def in_thread(call: Callable[[], T]) -> T:
    """Make a blocking call, exactly once.

    `asyncio.to_thread` has only six threads on two cores. And if a thread fails to start, it
    raises an error and may still make the call later.
    """
    future: Future[T] = Future()
    unclaimed = threading.Lock()

    def run() -> None:
        if unclaimed.acquire(blocking=False) and future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    if (pid := os.getpid()) not in _pools:
        _pools[pid] = ThreadPoolExecutor(MAX_BLOCKING_REQUESTS, thread_name_prefix="awkzarr-io")
    try:
        _pools[pid].submit(run)
    except RuntimeError:
        # No thread can start, so the loop has to wait for this call.
        run()
    return await asyncio.wrap_future(future)


async def gather(calls: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Run calls, a bounded number at once. After an error no more start, and none is left over."""
    waiting = list(calls)
    if len(waiting) == 1:
        return [await waiting[0]()]
    results: dict[int, T] = {}
    errors: list[BaseException] = []
    queue = enumerate(waiting)

    async def work() -> None:
        try:
            for i, call in queue:
                if errors:
                    return
                results[i] = await call()
        except BaseException as error:
            errors.append(error)

    await asyncio.gather(*(work() for _ in range(min(len(waiting), MAX_REQUESTS))))
    if errors:
        raise errors[0]
    return [results[i] for i in range(len(waiting))]


class RequestGroup:
    """Requests that run together. Leaving the `with` block ends those that are left.

    They are cancelled, or with `finish` waited for: a write that is cancelled may still
    arrive, after the clean-up that should have removed it.
    """

    def __init__(self, *, finish: bool = False) -> None:
        self._loop, self._finish = event_loop(), finish
        self._tasks: set[asyncio.Task[None]] = set()
        self._open = 0
        self._idle = threading.Condition()

    def start(self, call: Callable[[], Awaitable[T]]) -> "Future[T]":
        """Begin a request, from any thread."""
        future: Future[T] = Future()

        async def run() -> None:
            try:
                future.set_result(await call())
            except BaseException as error:
                # Even a KeyboardInterrupt: left to itself, it would stop zarr's loop for good.
                future.set_exception(error)

        def begin() -> None:
            task = self._loop.create_task(run())
            self._tasks.add(task)
            task.add_done_callback(self._ended)

        with self._idle:
            self._loop.call_soon_threadsafe(begin)
            self._open += 1
        return future

    def _ended(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        with self._idle:
            self._open -= 1
            self._idle.notify_all()

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._finish:
            with self._idle:
                self._idle.wait_for(lambda: self._open <= 0)
        elif error is not None:
            self._loop.call_soon_threadsafe(self._cancel)


def wait(call: Callable[[], Awaitable[T]], *, finish: bool = False) -> T:
    """Run one call on the loop, and return its result."""
    with RequestGroup(finish=finish) as group:
        return group.start(call).result()


# JOINED: Many downloads or uploads at once, with a bound on the memory that they hold.


Found = list[Bytes | None]

#: Fetched and not yet decoded, or encoded and not yet stored. One larger object may pass alone.
MAX_BYTES_IN_FLIGHT = 64 << 20
# A tiny object counts as this many bytes, so that tasks do not pile up without end.
_MIN_COST = 16 << 10


class Downloads:
    """Keeps requests running ahead of the threads that decode their answers."""

    def __init__(
        self,
        group: RequestGroup,
        jobs: Sequence[Sequence[Span]],
        read: Callable[[Span], Awaitable[Bytes | None]],
        *,
        whole: bool,
    ) -> None:
        """With `whole`, each object is fetched whole and once, however many spans it has."""
        self._group, self._jobs, self._read, self._whole = group, jobs, read, whole
        self._slots = asyncio.Semaphore(MAX_REQUESTS)
        self._objects: dict[str, asyncio.Future[Bytes | None]] = {}
        self._wanted = Counter(span.key for job in jobs for span in job) if whole else Counter()
        # Finished jobs by number. None tells the waiting threads that one of them has failed.
        self._ready: queue.SimpleQueue[tuple[int, Future[Found]] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._started = self._bytes = 0
        self._refill(0)

    def _cost(self, i: int) -> int:
        job = self._jobs[i]
        if self._whole:
            return max(sum({span.key: span.size for span in job}.values()), _MIN_COST)
        return max(sum(span.stop - span.start for span in job), _MIN_COST)

    def _refill(self, freed: int) -> None:
        """Start as many jobs as fit, now that `freed` bytes are no longer held."""
        with self._lock:
            self._bytes -= freed
            while (i := self._started) < len(self._jobs):
                cost = self._cost(i)
                if self._bytes and self._bytes + cost > MAX_BYTES_IN_FLIGHT:
                    return
                self._started, self._bytes = i + 1, self._bytes + cost
                fetch = self._slice if self._whole else self._fetch
                job = partial(gather, [partial(fetch, span) for span in self._jobs[i]])
                self._group.start(job).add_done_callback(partial(self._arrived, i))

    def _arrived(self, i: int, future: "Future[Found]") -> None:
        self._ready.put((i, future))

    async def _fetch(self, span: Span) -> Bytes | None:
        async with self._slots:
            return await self._read(span)

    async def _slice(self, span: Span) -> Bytes | None:
        """Cut a span from its whole object, which is kept until its last span is cut."""
        key, start, stop, size = span
        if key not in self._objects:
            self._objects[key] = asyncio.ensure_future(self._fetch(Span(key, 0, size, size)))
        data = await self._objects[key]
        self._wanted[key] -= 1
        if not self._wanted[key]:
            del self._objects[key]
        return None if data is None else memoryview(data)[start:stop]

    def use_one(self, use: Use) -> None:
        """Wait for any job, and use it."""
        try:
            if (ready := self._ready.get()) is None:
                self._ready.put(None)
                return
            i, future = ready
            use(i, future.result())
            # Let go of the bytes before more are fetched.
            del ready, future
            self._refill(self._cost(i))
        except BaseException:
            # Other threads may be waiting for jobs that will now never start.
            self._started = len(self._jobs)
            self._ready.put(None)
            raise


class Uploads:
    """Stores objects in the background, and holds the encoders back when too much is waiting."""

    def __init__(self, group: RequestGroup, put: Callable[[str, Bytes], Awaitable[None]]) -> None:
        self._group, self._put = group, put
        self._slots = asyncio.Semaphore(MAX_REQUESTS)
        self._room = threading.Condition()
        self._bytes = 0
        self.errors: list[BaseException] = []

    def check(self) -> None:
        """Raise the first failure, if there was one."""
        if self.errors:
            raise self.errors[0]

    def put(self, key: str, data: Bytes) -> None:
        cost = max(len(data), _MIN_COST)
        with self._room:
            self._room.wait_for(
                lambda: not self._bytes or self._bytes + cost <= MAX_BYTES_IN_FLIGHT
            )
            self.check()
            self._bytes += cost
        self._group.start(partial(self._upload, key, data, cost))

    async def _upload(self, key: str, data: Bytes, cost: int) -> None:
        try:
            async with self._slots:
                if not self.errors:
                    await self._put(key, data)
        except BaseException as error:
            self.errors.append(error)
        finally:
            with self._room:
                self._bytes -= cost
                self._room.notify_all()
