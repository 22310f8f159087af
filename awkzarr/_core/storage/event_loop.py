"""Runs requests on zarr's event loop for ordinary threads, with bounds on number and memory."""

import asyncio
import queue
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Self, TypeVar

from awkzarr._core import threads
from awkzarr._core.storage.library_internals import event_loop
from awkzarr._core.storage.store import Bytes, Span, Use

T = TypeVar("T")
#: The bytes of each span of one job.
Found = list[Bytes | None]

#: How many requests of one read or write are open at once.
MAX_REQUESTS = 128
#: How many bytes may be fetched and not yet decoded, or encoded and not yet stored. A single
#: object that is larger than this may pass alone.
MAX_BYTES_IN_FLIGHT = 64 << 20
# A tiny object counts as this many bytes, so that tasks do not pile up without end.
_MIN_COST = 16 << 10


async def in_thread(call: Callable[[], T]) -> T:
    """Make a blocking call in another thread, exactly once.

    `asyncio.to_thread` has only six threads on two cores. And if a thread fails to start, it
    raises an error and may still make the call later.
    """
    return await asyncio.wrap_future(threads.start_request(call))


async def gather(calls: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Return the results of some calls, of which at most `MAX_REQUESTS` run at once.

    After an error, start no further call, and wait for the running calls before raising it.
    """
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
    """Requests that run together. An error in the `with` block cancels the unfinished requests.

    With `finish`, the block waits for them instead. Writes need that: a cancelled write may
    still arrive, after the clean-up that should have removed its object.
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
                # Catch even a KeyboardInterrupt, which would stop zarr's loop for good.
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
        # Each finished job's number and result. None tells waiting threads that a thread failed.
        self._ready: queue.SimpleQueue[tuple[int, Future[Found]] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._started = self._bytes = 0
        self._refill(0)

    def _cost(self, i: int) -> int:
        """Return how many bytes job `i` counts for against `MAX_BYTES_IN_FLIGHT`."""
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
        """Wait until any job's bytes have arrived, and pass them to `use`."""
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
        """Raise the error of the first upload that failed, if any did."""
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
