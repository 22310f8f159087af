"""Thread pools and a `cached_property` that work after a fork, and when no thread can start."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds a shard or two, so this limit also bounds the memory of a read or a write.
_MOST_THREADS = 8
# How many calls wait for a server at once, in `map_waiting` and in `start_request`.
_MOST_WAITING = 32
# How many fsyncs run at once. A file system joins concurrent ones into one journal write.
_MOST_BACKGROUND = 16
_pool: ThreadPoolExecutor | None = None
_background_pool: ThreadPoolExecutor | None = None
_request_pool: ThreadPoolExecutor | None = None


def _forget_pools() -> None:
    global _pool, _background_pool, _request_pool
    _pool = _background_pool = _request_pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pools)


def count() -> int:
    """Return how many threads encode or decode at once, the caller's included."""
    if setting := os.environ.get("AWKZARR_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"AWKZARR_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def start(function: Callable[[], T]) -> Future[T]:
    """Offer a function to the pool, which may have no thread to run it, now or ever.

    So a caller must try to cancel the future before waiting for the result. If the cancellation
    succeeds, the function has not run and never will.
    """
    global _pool
    if _pool is None:
        _pool = ThreadPoolExecutor(count() + 1, thread_name_prefix="awkzarr")
    return _offer(_pool, function)


def start_request(function: Callable[[], T]) -> Future[T]:
    """Start a call that blocks on a server. If no thread can start, make the call right here."""
    global _request_pool
    if _request_pool is None:
        _request_pool = ThreadPoolExecutor(_MOST_WAITING, "awkzarr-io")
    return _offer(_request_pool, function, or_run_here=True)


def _offer(
    pool: ThreadPoolExecutor, function: Callable[[], T], *, or_run_here: bool = False
) -> Future[T]:
    """Submit a function so that it runs at most once, even if the pool cannot start a thread.

    `submit` then raises and returns no future. But it has queued the work already, and another
    thread may run that work at any time. So this function makes a future of its own.
    """
    future: Future[T] = Future()
    pending = [function]

    def run() -> None:
        try:
            claimed = pending.pop()
        except IndexError:
            return
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(claimed())
            except BaseException as error:
                future.set_exception(error)

    # After a cancellation, a queue that no thread empties must not keep the function's data alive.
    future.add_done_callback(lambda _: pending.clear())
    try:
        pool.submit(run)
    except RuntimeError:
        if or_run_here:
            run()
    return future


def each(function: Callable[[T], object], items: Sequence[T], *, parallel: bool = True) -> None:
    """Call a function on every item, and raise the first error once all threads have stopped.

    The caller works too, and never waits for a thread that has not started, so calls can nest.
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
    """Calls a slow function, such as a sync, on each added item, while the caller goes on.

    `finish` handles the items that no thread has taken, so the class also works without threads.
    """

    def __init__(self, function: Callable[[T], object]) -> None:
        self._function, self._pid = function, os.getpid()
        self._most = 0 if os.environ.get("AWKZARR_THREADS") == "1" else _MOST_BACKGROUND
        self._queue: deque[T] = deque()
        #: All items since the last `finish`. A forked child, which has no threads, redoes them.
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
        """Wait for all items, and for `more`. Raise the first error, now and in later calls."""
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
    """Map a function that mostly waits for a server, and so deserves more threads than cores."""
    if not together or len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(min(len(items), _MOST_WAITING), "awkzarr-waiting") as pool:
        futures = [_offer(pool, partial(function, item)) for item in items]
        try:
            # Make a call here if no thread has begun it by the time its result is needed.
            return [
                function(item) if future.cancel() else future.result()
                for item, future in zip(items, futures, strict=True)
            ]
        finally:
            for future in futures:
                future.cancel()


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items of an iterator, while a thread of the pool makes the next item."""

    # An item travels in a list, so that this frame does not keep it after the consumer drops it.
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


class cached_property(Generic[T]):
    """`functools.cached_property` without a lock. Racing threads all get the first value made.

    In Python 3.11 the standard class holds a lock, shared by all instances, while it computes. A
    process that is forked at that moment inherits the held lock, and hangs on it.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> Self | T:
        if instance is None:
            return self
        value: T = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value
