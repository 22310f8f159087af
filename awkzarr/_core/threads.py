"""Threads for codec work and for waiting on disks, made on first use and again after a fork."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds a shard or two, so this also bounds the memory of a read or a write.
_MOST_THREADS = 8
_MOST_WAITING = 32
# A file system joins the syncs that wait at the same time into one write of its journal.
_MOST_BACKGROUND = 16
_pool: ThreadPoolExecutor | None = None
_background_pool: ThreadPoolExecutor | None = None


def _forget_pools() -> None:
    global _pool, _background_pool
    _pool = _background_pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pools)


def count() -> int:
    """How many threads work at once, the caller's included."""
    if setting := os.environ.get("AWKZARR_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"AWKZARR_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def start(function: Callable[[], T]) -> Future[T]:
    """Offer a function to the pool, which may have no thread for it, now or ever.

    So a caller must try to cancel the future before it waits for it. If that succeeds, the
    function has not run and never will.
    """
    global _pool
    if _pool is None:
        _pool = ThreadPoolExecutor(count() + 1, thread_name_prefix="awkzarr")
    return _offer(_pool, function)


def _offer(pool: ThreadPoolExecutor, function: Callable[[], T]) -> Future[T]:
    # The pool's own future will not do. When `submit` cannot start a thread it raises and returns
    # none, but it has queued the work already, and another thread may run it at any time.
    future: Future[T] = Future()
    pending = [function]

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(pending[0]())
            except BaseException as error:
                future.set_exception(error)

    # A queue that no thread empties must not keep the function's buffers alive.
    future.add_done_callback(lambda _: pending.clear())
    with suppress(RuntimeError):
        pool.submit(run)
    return future


def each(function: Callable[[T], object], items: Sequence[T], *, parallel: bool = True) -> None:
    """Call a function on every item, and raise the first error once all threads have stopped.

    The caller works too, and never waits for a helper that has not started, so calls can nest.
    """
    helpers = min(count(), len(items)) - 1 if parallel else 0
    if helpers <= 0:
        for item in items:
            function(item)
        return

    # Taking from a list's iterator is atomic.
    queue, failed = iter(list(items)), threading.Event()

    def work() -> None:
        try:
            for item in queue:
                if failed.is_set():
                    return
                function(item)
        except BaseException:
            failed.set()
            raise

    futures = [start(work) for _ in range(helpers)]
    try:
        work()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()


class Background(Generic[T]):
    """Calls a function that mostly waits on each item that is added, while the caller goes on.

    `finish` does whatever no thread has taken up, so it is right without any thread.
    """

    def __init__(self, function: Callable[[T], object]) -> None:
        self._function, self._pid = function, os.getpid()
        self._most = 0 if os.environ.get("AWKZARR_THREADS") == "1" else _MOST_BACKGROUND
        self._queue: deque[T] = deque()
        #: All items since the last `finish`, for a forked copy, whose threads are gone.
        self._added: list[T] = []
        self._helpers: set[Future[None]] = set()
        self._error: BaseException | None = None

    def add(self, item: T) -> None:
        if self._error is not None:
            raise self._error
        self._added.append(item)
        self._queue.append(item)
        self._start_helper()

    def _start_helper(self) -> None:
        global _background_pool
        if len(self._helpers) < self._most:
            if _background_pool is None:
                _background_pool = ThreadPoolExecutor(_MOST_BACKGROUND, "awkzarr-background")
            self._helpers.add(helper := _offer(_background_pool, self._work))
            helper.add_done_callback(self._helpers.discard)

    def _work(self) -> None:
        while self._error is None:
            try:
                item = self._queue.popleft()
            except IndexError:
                return
            try:
                self._function(item)
            except BaseException as error:
                self._error = self._error or error

    def finish(self, more: Iterable[T] = ()) -> None:
        """Wait for all items, and for `more`. The first error is raised now and ever after."""
        if self._pid != os.getpid():
            self._pid, self._helpers, self._queue = os.getpid(), set(), deque(self._added)
        self._queue.extend(more)
        for _ in range(min(len(self._queue) - 1, self._most)):
            self._start_helper()
        self._work()
        wait([helper for helper in self._helpers.copy() if not helper.cancel()])
        if self._error is not None:
            raise self._error
        self._added.clear()


def map_waiting(
    function: Callable[[T], R], items: Sequence[T], *, together: bool = True
) -> list[R]:
    """`map` for calls that mostly wait for a server, and so deserve more threads than cores."""
    if not together or len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(min(len(items), _MOST_WAITING), "awkzarr-waiting") as pool:
        futures = [_offer(pool, partial(function, item)) for item in items]
        try:
            # The caller makes any call that no thread has begun when its turn comes.
            return [
                function(item) if future.cancel() else future.result()
                for item, future in zip(items, futures, strict=True)
            ]
        finally:
            for future in futures:
                future.cancel()


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the same items, while the pool works on the next one."""

    # In a list, so that this frame does not hold an item that its consumer has dropped.
    def advance() -> list[T]:
        return list(islice(items, 1))

    ready, coming = advance(), None
    try:
        while ready:
            coming = start(advance)
            yield ready.pop()
            ready = advance() if coming.cancel() else coming.result()
    finally:
        if coming is not None:
            coming.cancel()


# JOINED: `cached_property` without a lock.
#
# In Python 3.11 the standard one holds a lock, which all instances of a class share, while it
# computes. A process that is forked at that moment inherits the held lock, and hangs on it.


V = TypeVar("V")


class cached_property(Generic[V]):
    """If threads compute it at once, all of them get the value that was ready first."""

    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> V: ...

    def __get__(self, instance: object, owner: type) -> Self | V:
        if instance is None:
            return self
        value: V = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value
