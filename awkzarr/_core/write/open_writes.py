"""Writes that have returned and still wait for their commit, in a Writer or a grid's transaction.

Such writes live in one process. A forked child gets a copy of them, which must do nothing.
"""

import atexit
import inspect
import os
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain, islice

from awkzarr._core.errors import AwkzarrError, CorruptDataError, TypeMismatchError
from awkzarr._core.format.manifest import Manifest, StoredSettings
from awkzarr._core.progress import Progress
from awkzarr._core.storage.store import SyncError
from awkzarr._core.write.rows import NO_HEADER, Batch, Header, RowWrite, Stream

FOR_PROCESSES = "Let each process call write_part and `commit` the parts, or open its own Writer."
_WAITING = "row(s) wait for the next flush() or close(). The Writer is still open."
_PACKAGE = __name__.partition(".")[0]


class Uncommitted:
    """Counts uncommitted writes. Warns on garbage collection or exit, unless `settle` has run."""

    def __init__(self, where: str, unit: str, remedy: str) -> None:
        """`unit` is the warning's word for one write, and `remedy` is its advice.

        The warning points to the line of the user's code that is running now.
        """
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
        """Note that the writes are committed, or are given up in a way that the user sees.

        `error` is what ended a `with` block. `GeneratorExit` and `SystemExit` show no traceback, so
        they cause a warning.
        """
        if isinstance(error, GeneratorExit | SystemExit):
            self._report(f"{type(error).__name__} ended the `with` block. Leave the block first.")
        self.count = 0

    def warn(self, text: str) -> None:
        # Pass no `registry`, so that Python shows the warning every time, not once for each line.
        warnings.warn_explicit(f"{self._where}: {text}", RuntimeWarning, *self._line)

    def _report(self, reason: str) -> None:
        count, self.count = self.count, 0
        if count and not self.is_forked:
            self.warn(f"{count:,} {self._unit}(s) were never committed, and are lost: {reason}")

    def abandon(self) -> None:
        self._report(self._remedy)

    __del__ = abandon


_all = weakref.WeakSet[Uncommitted]()


class OpenWrite:
    """The stream of a `Writer`. Threads take turns at it, and it is closed or aborted once.

    A flush commits the stream, and goes on with a new stream and a new transaction.
    """

    def __init__(
        self, write: RowWrite, where: str, progress: Progress, part_bytes: int, fill_value: object
    ) -> None:
        self._write, self._where, self._progress = write, where, progress
        joining = replace(write.start(), added=frozenset())
        #: None once the write has ended.
        self._stream: Stream | None = Stream(
            write, progress, part_bytes=part_bytes, fill_value=fill_value, joining=joining
        )
        #: The state after the last commit, or None if there has been none.
        self.committed: Manifest | None = None
        #: Whether the write has ended with all of its rows committed.
        self._is_complete = False
        #: Whether a flush has been tried.
        self._has_flushed = False
        self._lock = threading.Lock()
        self._uncommitted = Uncommitted(
            where,
            "row",
            "the Writer was not closed. Use it in a `with` block, or call close() or abort().",
        )
        #: The thread that has ended the write, and so knows the outcome.
        self._ended_by: threading.Thread | None = None

    @property
    def status(self) -> str:
        if (stream := self._stream) is not None:
            return f"{stream.length:,} row(s) wait for close()"
        return "committed" if self._is_complete else "aborted or failed"

    def check_process(self) -> None:
        """Raise in a forked child. Call this before taking a lock, which a fork may copy held."""
        if self._uncommitted.is_forked:
            raise AwkzarrError(
                f"{self._where}: this Writer belongs to the process that this one was forked "
                f"from, and can neither write nor commit here. {FOR_PROCESSES}"
            )

    def stream(self) -> Stream:
        """Return the stream, or raise `ValueError` if the write has ended."""
        if self._stream is None:
            outcome = "" if self._is_complete else ": it was aborted, or its commit failed"
            raise ValueError(f"{self._where}: this Writer is closed{outcome}")
        return self._stream

    def add(self, batches: Iterator[Batch], source: StoredSettings | None) -> Header:
        """Add all of the batches or none, and return the header of the write's first batch."""
        # Threads convert their data side by side, and take turns only to add it.
        first = list(islice(batches, 1))
        with self._lock:
            stream = self.stream()
            if self.committed and stream.header is None:
                # Other writers may have changed the type, in the long time since the last flush.
                self._write.transaction.refresh()
                stream = self._stream = stream.following(self._write)
            stream.add_all(chain(first, batches), source)
            self._uncommitted.count = stream.length
            return stream.header or NO_HEADER

    def flush(self, tidy: Callable[[Manifest, list[str]], Manifest]) -> None:
        """Commit the rows so far, and go on.

        `tidy` gets the new state and the names of the new parts, and may make a further commit.
        """
        self.check_process()
        with self._lock:
            stream, transaction = self.stream(), self._write.transaction
            if transaction.zarr_format == 2 or not transaction.store.mutable:
                raise AwkzarrError(
                    f"{self._where}: a zip file or a Zarr v2 export is written in one go, and "
                    "cannot be flushed. close() commits the rows. To flush, write Zarr v3 to a "
                    "folder or a bucket."
                )
            self._has_flushed = True
            if not stream.changes_dataset:
                if stream.header is not None:
                    self._stream = stream.following(self._write)
                return
            try:
                self.committed = state = stream.commit(is_last=False)
                write = replace(self._write, transaction=transaction.following(state), mode="a")
                self._write, self._stream = write, stream.following(write)
            except BaseException as error:
                if _may_pass(error) and not transaction.may_have_committed:
                    stream.is_held = True
                    error.add_note(f"{self._where}: {stream.length:,} {_WAITING}")
                    raise
                with self._ending(stream):
                    raise
            with transaction:
                self._uncommitted.settle()
                self.committed = tidy(state, stream.part_names)

    @contextmanager
    def _ending(self, stream: Stream) -> Iterator[None]:
        """End the write with a block that commits the stream, or raises."""
        self._stream, self._ended_by = None, threading.current_thread()
        self._uncommitted.settle()
        try:
            with self._write.transaction, self._progress:
                yield
        except BaseException as error:
            if not self._write.transaction.may_have_committed:
                self._note_loss(error, stream)
            raise

    def _note_loss(self, error: BaseException, stream: Stream) -> None:
        # Without a flush, the whole write is undone, as the user expects of an error.
        if stream.length and self._has_flushed:
            kept = (one for one in getattr(error, "__notes__", ()) if _WAITING not in one)
            lost = f"{self._where}: {stream.length:,} row(s) were never committed, and are lost."
            error.__notes__ = [*kept, lost]

    def commit(self) -> None:
        """Commit the rows, unless they are committed already."""
        self.check_process()
        with self._lock:
            if not self._is_complete:
                stream = self.stream()
                with self._ending(stream):
                    if self.committed is None or stream.changes_dataset:
                        self.committed = stream.commit()
                    self._is_complete = True

    def abort(self, error: BaseException | None = None) -> None:
        """Remove what is not committed. `error` is what ended the `with` block, if anything did."""
        if self._uncommitted.is_forked:
            return
        with self._lock:
            if (stream := self._stream) is not None:
                self._stream = None
                if error is not None:
                    self._note_loss(error, stream)
                self._ended_by = threading.current_thread() if error is None else None
                with self._progress:
                    self._write.transaction.close()
                self._uncommitted.settle(error)

    @property
    def is_over_for_caller(self) -> bool:
        """Whether this thread has ended the write itself, or runs in a forked child."""
        return self._uncommitted.is_forked or self._ended_by is threading.current_thread()


def _may_pass(error: BaseException) -> bool:
    """Whether a failed commit may work once the store, the dataset's type or its log is mended."""
    if isinstance(error, FileExistsError | SyncError):
        return False
    return isinstance(error, OSError | TypeMismatchError | CorruptDataError)


def _users_line() -> tuple[str, int]:
    """Return the file and the line of the innermost caller outside awkzarr."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (_PACKAGE, "contextlib"):
            return frame.f_code.co_filename, line
    return _PACKAGE, 0


# Registered on import, so that it runs after a program's own handler that closes a Writer.
@atexit.register
def _abandon_all() -> None:
    # A warnings filter may turn each warning into an error, which must not hide the others.
    with ExitStack() as stack:
        for one in list(_all):
            stack.callback(one.abandon)


@cache
def _watch_worker(process: int) -> None:
    """Have a worker of multiprocessing warn as it ends, since it runs no `atexit` handlers."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _abandon_all, exitpriority=-1000)
