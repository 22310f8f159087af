"""Writes that have returned and still wait for their commit, in a Writer or a grid's transaction.

Such writes live in one process. A forked child gets a copy of them, which must do nothing.
"""

import atexit
import inspect
import os
import sys
import traceback
import warnings
import weakref
from contextlib import ExitStack
from functools import cache

_PACKAGE = __name__.partition(".")[0]


class Uncommitted:
    """Counts the writes, and warns if it is collected or Python exits before `settle`."""

    def __init__(self, where: str, unit: str, remedy: str) -> None:
        """The warning calls a write `unit`, and points to the user's line that leads here."""
        self.count = 0
        self._where, self._unit, self._remedy = where, unit, remedy
        self._process, self._line = os.getpid(), _users_line()
        _all.add(self)
        _watch_worker(self._process)

    @property
    def is_forked(self) -> bool:
        """Whether this is a child process's copy."""
        return os.getpid() != self._process

    def settle(self, error: BaseException | None = None) -> None:
        """The writes are committed, or are given up in a way that the user sees.

        `error` is what ended a `with` block. Two kinds of it end a program without a word.
        """
        if isinstance(error, GeneratorExit | SystemExit):
            self._report(f"{type(error).__name__} ended the `with` block. Leave the block first.")
        self.count = 0

    def warn(self, text: str) -> None:
        # Without a registry, Python shows the warning every time, and not once for each line.
        warnings.warn_explicit(f"{self._where}: {text}", RuntimeWarning, *self._line)

    def _report(self, reason: str) -> None:
        count, self.count = self.count, 0
        if count and not self.is_forked:
            self.warn(f"{count:,} {self._unit}(s) were never committed, and are lost: {reason}")

    def abandon(self) -> None:
        self._report(self._remedy)

    __del__ = abandon


_all = weakref.WeakSet[Uncommitted]()


def _users_line() -> tuple[str, int]:
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (_PACKAGE, "contextlib"):
            return frame.f_code.co_filename, line
    return _PACKAGE, 0


# Registered on import, so that it runs after a program's own handler that closes a Writer.
@atexit.register
def _abandon_all() -> None:
    # A filter may turn each warning into an error, which must not hide the others.
    with ExitStack() as stack:
        for one in list(_all):
            stack.callback(one.abandon)


@cache
def _watch_worker(process: int) -> None:
    """A forked worker of multiprocessing ends without running the handlers of `atexit`."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _abandon_all, exitpriority=-1000)
