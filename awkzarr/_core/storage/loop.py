"""Runs requests on zarr's event loop, for threads that are not asynchronous."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

from awkzarr._core.storage.upstream_zarr import event_loop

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
