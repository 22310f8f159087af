"""The `with` block of `CellArray.transaction`: who takes part in it, and how it ends."""

import asyncio
import inspect
import threading
import traceback
from contextvars import ContextVar

from awkzarr._core.edit.cells import Assignments
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.uncommitted import Uncommitted

#: A mark for each block that the running code is in, or that created its asyncio task.
_ENTERED: ContextVar[frozenset[object]] = ContextVar("awkzarr_transactions", default=frozenset())
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


def _current_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _works_for_a_pool() -> bool:
    stack = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_globals.get("__name__") in _POOLS for frame, _ in stack)


class Block:
    """One transaction of a grid. The grid's lock guards all but `includes_caller`."""

    def __init__(self, assignments: Assignments, where: str) -> None:
        self.assignments = assignments
        self.uncommitted = Uncommitted(
            where, "assignment", "the transaction was never ended. Use it in a `with` block."
        )
        self._thread, self._task = threading.current_thread(), _current_task()
        self._earlier_threads, self._mark = set(threading.enumerate()), object()
        #: How many assignments came from threads that may not know of the block: those that took
        #: part, and those that were commits of their own.
        self._taken_in = self._left_out = 0
        _ENTERED.set(_ENTERED.get() | {self._mark})

    def includes_caller(self) -> bool:
        """False for a thread or an asyncio task that was at other work when the block began.

        Python does not tell who started a thread or gave a pool its work. So all threads that are
        younger than the block count as its own, and so do the workers of every pool.
        """
        if self._mark in _ENTERED.get():
            return True
        if (thread := threading.current_thread()) is self._thread:
            return _current_task() is self._task
        return thread not in self._earlier_threads or _works_for_a_pool()

    def count_held(self) -> None:
        """The caller has made an assignment that waits for the block's commit."""
        self.uncommitted.count += 1
        is_own = self._mark in _ENTERED.get() or threading.current_thread() is self._thread
        self._taken_in += not is_own

    def count_left_out(self) -> None:
        self._left_out += 1

    def commit(self) -> Snapshot:
        self._leave()
        try:
            return self.assignments.commit()
        except BaseException as error:
            self._announce(error)
            raise

    def abort(self, error: BaseException) -> None:
        self.assignments.abort()
        self._leave(error)
        self._announce(error)

    def _leave(self, error: BaseException | None = None) -> None:
        _ENTERED.set(_ENTERED.get() - {self._mark})
        self.uncommitted.settle(error)

    def _announce(self, error: BaseException) -> None:
        """Say what the block's failure means for other threads, which do not see the error."""
        if self._left_out:
            error.add_note(
                f"{self._left_out:,} assignment(s) from threads or tasks that are older than the "
                "transaction were commits of their own, and stay."
            )
        if self._taken_in:
            text = (
                f"{self._taken_in:,} assignment(s) from other threads were part of a transaction "
                "that failed, and are rolled back with it. A thread that is to commit by itself "
                "needs its own open_cells(...)."
            )
            error.add_note(text)
            self.uncommitted.warn(text)
