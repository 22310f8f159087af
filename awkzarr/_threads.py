"""One pool of threads for all codec work, made on first use and again after a fork."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")

# Each thread holds a shard or two, so this also bounds the memory of a read or a write.
_MOST = 8
_pool: ThreadPoolExecutor | None = None


def _forget_pool() -> None:
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)


def count() -> int:
    """How many threads work at once, the caller's included."""
    if setting := os.environ.get("AWKZARR_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"AWKZARR_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST)


def submit(function: Callable[[], T]) -> "Future[T] | None":
    """Start a function on the pool; None while the interpreter shuts down."""
    global _pool
    if _pool is None:
        _pool = ThreadPoolExecutor(count() + 1, thread_name_prefix="awkzarr")
    try:
        return _pool.submit(function)
    except RuntimeError:
        return None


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

    futures = [future for _ in range(helpers) if (future := submit(work))]
    try:
        work()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
