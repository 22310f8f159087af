"""Runs requests on zarr's event loop, for threads that are not asynchronous."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

# There is no public way to reach zarr's event loop, and an fsspec store breaks on any other.
from zarr.core.sync import sync

T = TypeVar("T")

MAX_REQUESTS = 128


async def _running_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


async def gather(calls: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Run calls, a bounded number at once. After an error no more start, and none is left over."""
    waiting = list(calls)
    if len(waiting) == 1:
        return [await waiting[0]()]
    results: list[Any] = [None] * len(waiting)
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
    return results


class Round:
    """Calls that run together. Leaving the `with` block ends those that are left.

    They are cancelled, or with `finish` waited for: a write that is cancelled may still
    arrive, after the clean-up that should have removed it.
    """

    def __init__(self, *, finish: bool = False) -> None:
        self._loop, self._finish = sync(_running_loop()), finish
        self._tasks: set[asyncio.Task[None]] = set()
        self._open = 0
        self._idle = threading.Condition()

    def start(self, call: Callable[[], Awaitable[T]]) -> "Future[T]":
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

    def __enter__(self) -> "Round":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._finish:
            with self._idle:
                self._idle.wait_for(lambda: self._open <= 0)
        elif error is not None:
            self._loop.call_soon_threadsafe(self._cancel)


def wait(call: Callable[[], Awaitable[T]], *, finish: bool = False) -> T:
    with Round(finish=finish) as calls:
        return calls.start(call).result()
