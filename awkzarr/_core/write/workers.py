"""Runs the tasks that store a change's parts: in the caller, or on the user's executor.

A worker stores and syncs its parts in a transaction of its own, and sends back only their entries.
The caller's transaction adopts the parts, and commits or removes them. Each run of a task makes new
parts, so a task may run twice: the parts that the caller never hears of wait for `vacuum`.
"""

import os
import pickle
import secrets
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing
from queue import SimpleQueue
from typing import Generic, TypeVar

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.format.manifest import PartEntry
from awkzarr._core.log import committing
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.receipts import expecting_parts
from awkzarr._core.write.transaction import Transaction

T = TypeVar("T")

#: Stores some parts, and yields each with a note for the caller. Tasks and notes may be pickled.
Task = Callable[[Transaction, Progress], Iterable[tuple[StoredPart, T]]]

# The manifest travels with each call of the executor. Without a limit on the calls, that would take
# time in the square of the number of parts.
_MOST_CALLS = 256


def grouped(items: Sequence[T]) -> list[Sequence[T]]:
    """Cut items into runs of neighbours, one for each call of an executor."""
    size = -(-len(items) // _MOST_CALLS) or 1
    return [items[at : at + size] for at in range(0, len(items), size)]


class _Call(Generic[T]):
    """What an executor gets: some tasks, as one object that Dask does not look inside."""

    __name__ = "awkzarr-write"

    def __init__(self, snapshot: Snapshot, tasks: Sequence[Task[T]], *, durable: bool) -> None:
        self._snapshot, self._tasks, self._durable = snapshot, tasks, durable
        self._token = secrets.token_hex(16)

    def __dask_tokenize__(self) -> str:
        # Dask would answer an equal call from memory, with parts that may have been removed.
        return self._token

    def __call__(self) -> list[tuple[PartEntry, T]]:
        transaction = Transaction(self._snapshot.store, self._snapshot.state, durable=self._durable)
        transaction.commits_own_parts = False
        try:
            results = (result for task in self._tasks for result in task(transaction, SILENT))
            found = [(part.entry, note) for part, note in results]
            transaction.sync_parts()
        except BaseException:
            transaction.close()
            raise
        return found


class Workers:
    """Runs tasks for a transaction. Without an executor, the caller runs them one by one."""

    def __init__(
        self, transaction: Transaction, progress: Progress, executor: Executor | None = None
    ) -> None:
        self.transaction, self.progress, self.executor = transaction, progress, executor
        if executor is None:
            return
        store = transaction.store
        if not isinstance(executor, Executor):
            raise TypeError(
                "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
                f"Dask's client.get_executor(), not this {type(executor).__name__}"
            )
        if not (store.shared or isinstance(executor, ThreadPoolExecutor)):
            raise AwkzarrError(
                f"{store.name}: other processes cannot write to this store. Pass a "
                "ThreadPoolExecutor, or use a shared folder or a URL."
            )
        # A store that cannot take a commit should be refused before the work.
        committing.check_store(store)

    def run(
        self,
        snapshot: Snapshot,
        tasks: Sequence[Task[T]],
        take: Callable[[StoredPart, T], object],
        *,
        durable: bool = True,
    ) -> None:
        """Run tasks that read `snapshot`, and call `take` with each new part and its note.

        The tasks may end in any order. Pass `durable=False` for parts that no commit will list.
        """
        transaction = self.transaction
        if self.executor is None:
            for task in tasks:
                for part, note in task(transaction, self.progress):
                    take(part, note)
            return
        calls = [_Call(snapshot, some, durable=durable) for some in grouped(tasks)]
        self.progress.expect(len(calls))
        with closing(self._results(self.executor, calls)) as results:
            for found in results:
                entries = [entry for entry, _ in found]
                with expecting_parts(transaction.store):
                    parts = stored_parts.load(transaction.store, 3, entries, None)
                if durable:
                    transaction.take_as_synced(entry.name for entry in entries)
                    transaction.note_ranges(parts)
                for part, (_, note) in zip(parts, found, strict=True):
                    take(part, note)
                self.progress.advance(1)

    def _results(
        self, executor: Executor, calls: Sequence[_Call[T]]
    ) -> Generator[list[tuple[PartEntry, T]], None, None]:
        """Yield the calls' results as they come. After a failure, no further call begins."""
        waiting: dict[Future[list[tuple[PartEntry, T]]], _Call[T]] = {}
        # Unlike `as_completed`, a callback also hears of the futures that a shutdown cancels.
        ended: SimpleQueue[Future[list[tuple[PartEntry, T]]]] = SimpleQueue()
        is_interrupted = False
        try:
            for call in calls:
                waiting[future := executor.submit(call)] = call
                future.add_done_callback(ended.put)
            while waiting:
                future = ended.get()
                found = self._result(future, waiting[future])
                self.transaction.adopt(entry.name for entry, _ in found)
                del waiting[future]
                yield found
        except BaseException as error:
            is_interrupted = not isinstance(error, Exception)
            raise
        finally:
            begun = [future for future in waiting if not future.cancel()]
            if not is_interrupted:
                wait(begun)
            for future in begun:
                future.add_done_callback(self._remove_parts)

    def _result(self, future: "Future[T]", call: object) -> T:
        where = self.transaction.store.name
        try:
            return future.result()
        except BrokenExecutor as error:
            error.add_note(
                f"{where}: nothing was changed. A worker may have run out of memory, or may not "
                "have found a function that was defined in a notebook or after the pool began."
            )
            raise
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            if not _is_from_pickling(error, call):
                raise
            raise TypeError(
                f"{where}: the work cannot be sent to the executor's processes: {error}. In place "
                "of a lambda or a nested function, pass one that is defined at the top of a "
                "module, also in a Dataset's `behavior`. Threads and Dask take lambdas too. "
                "Nothing was changed."
            ) from None

    def _remove_parts(self, future: "Future[list[tuple[PartEntry, T]]]") -> None:
        """Remove what a call has stored for a change that has failed."""
        if future.exception() is None:
            stored_parts.discard(self.transaction.store, [one.name for one, _ in future.result()])


def _is_from_pickling(error: Exception, call: object) -> bool:
    """Whether an error is the one that pickling a call raises, and so not one of the call's own."""
    try:
        with open(os.devnull, "wb") as nowhere:
            pickle.dump(call, nowhere)
    except Exception as own:
        return (type(own), own.args) == (type(error), error.args)
    return False
