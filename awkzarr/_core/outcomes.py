"""Lets an error or an interrupt say that it came after a change was committed.

Without that note, the caller would try again, and append the same rows twice.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

IN_DOUBT = "The change may have been committed; look before you try again."
COMMITTED = "The change was committed before this happened."


@dataclass
class Outcome:
    """How far one call has got with its change."""

    #: `IN_DOUBT` or `COMMITTED` after the store's name; None while nothing has changed.
    note: str | None = None
    #: The changes of the public functions that the call uses count as its own.
    includes_calls: bool = False

    def add_to(self, error: BaseException) -> None:
        notes = getattr(error, "__notes__", ())
        if self.note is not None and self.note not in notes:
            error.add_note(self.note)

    def __enter__(self) -> None:
        """Whatever leaves the `with` block gains the note."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.add_to(error)


_current: ContextVar[Outcome | None] = ContextVar("outcome", default=None)


def current() -> Outcome:
    """The outcome of the innermost `noting` block, for whoever commits to fill in."""
    return _current.get() or Outcome()


@contextmanager
def noting(*, includes_calls: bool = False) -> Iterator[Outcome]:
    """Add the note to whatever is raised in a block, or a decorated function, after its commit."""
    outer = _current.get()
    outcome = outer if outer and outer.includes_calls else Outcome(None, includes_calls)
    token = _current.set(outcome)
    try:
        with outcome:
            yield outcome
    finally:
        _current.reset(token)
