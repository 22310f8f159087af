"""awkzarr's errors: their classes, the wording of their messages, and their notes on commits."""

import copy
import importlib
import json
import operator
import struct
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any, TypeVar

#: The notes for an error that comes during or after a commit. Without them, the caller would try
#: again, and append the same rows twice.
IN_DOUBT = "The change may have been committed; look before you try again."
COMMITTED = "The change was committed before this happened."


# The classes


class Advice(Enum):
    """What a caller can do about an error, in the words of the Python interface.

    An error keeps its advice apart from its reason, so that the command can name its flags instead.
    """

    EVOLVE_FIELDS = "Pass evolve=True to give None where a row lacks a field."
    EVOLVE_UNION = "Pass evolve=True to store both in a union."
    EVOLVE_TYPE = "Pass evolve=True to let the type change."
    GIVE_TIMES = "For a time, pass a datetime or a Timestamp, or compute it with awkzarr.expr."
    USE_EXPR = 'To compute a value from the row, pass an expression, such as awkzarr.expr("w * 2").'
    CHOOSE_UNMATCHED = 'For such keys, pass unmatched="ignore", or unmatched="append" to add rows.'
    CHOOSE_MODE = 'Pass mode="w" to replace it, or mode="a" to append.'
    CHOOSE_PLACE = "Choose another place, or a group inside it with path=."
    CHOOSE_PATH = "Choose one with path=."
    COPY_TO_FOLDER = "Copy it to a folder first: to_zarr(from_zarr(...), folder)."


class AwkzarrError(Exception):
    """Base class of awkzarr's own errors."""

    #: Set by `with_advice`: the two halves of the message.
    reason: str = ""
    advice: Advice | None = None


@dataclass(frozen=True)
class Damage:
    """One damaged object.

    `rows` runs from the first affected row to the last, in the version that is open. `tags`
    names the tagged versions that need the object.
    """

    key: str
    problem: str
    rows: range = range(0)
    columns: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"{printable(self.key)}: {self.problem}"
        if self.rows:
            names = f" of {listed(self.columns, 8)}" if self.columns else ""
            text += f"; affects rows {self.rows.start} to {self.rows.stop - 1}{names}"
        return f"{text}; affects the tag(s) {listed(self.tags, 8)}" if self.tags else text


class CorruptDataError(AwkzarrError):
    """A stored object is missing, cut, altered or impossible."""

    #: If a single object is at fault: its key in the store, and what is wrong with the object.
    key: str = ""
    problem: str = ""
    #: From `Dataset.verify`: a `Damage` for each damaged object.
    damage: tuple[Damage, ...] = ()


class FormatVersionError(AwkzarrError):
    """The dataset was written in a format that this version cannot read."""


class TypeMismatchError(AwkzarrError):
    """New rows have a type that does not join the dataset's."""

    #: The path of field names to the column whose types differ.
    column: tuple[str, ...] = ()


class ConflictError(AwkzarrError):
    """Another writer changed the dataset in a way that rules this change out."""


class StaleDatasetError(AwkzarrError):
    """The data that an open Dataset refers to has been replaced."""


class FilterError(AwkzarrError, ValueError):
    """A filter expression cannot be parsed, or does not suit the data."""

    #: The whole expression, and the slice of its characters that is at fault.
    expression: str = ""
    place: slice = slice(0, 0)


class NoSuchName(KeyError):
    """No column, tag or index has the name that was asked for, or no row has the key."""

    reason: str = ""
    advice: Advice | None = None

    def __str__(self) -> str:
        # A KeyError would print its message as a quoted literal.
        return str(self.args[0])


class PlaceTakenError(FileExistsError):
    """A write would replace something that its mode does not allow it to."""

    reason: str = ""
    advice: Advice | None = None


class NoDatasetError(FileNotFoundError):
    """A place holds nothing that awkzarr reads."""

    reason: str = ""
    advice: Advice | None = None


class Malformed(ValueError):
    """Stored data breaks the format or one of its limits. The message says how.

    Only this exception is ever reported as damage. Any other, such as a `TypeError` from a library
    of the wrong version, says nothing about the data and passes as it is.
    """


#: The errors that can carry an `Advice`.
Advisable = AwkzarrError | PlaceTakenError | NoDatasetError | NoSuchName
E = TypeVar("E", bound=Advisable)
M = TypeVar("M", bound=TypeMismatchError)


# Making errors


def with_advice(kind: type[E], reason: str, advice: Advice | None) -> E:
    """Return an error whose message is a reason, followed by the advice if there is any."""
    error = kind(f"{reason} {advice.value}" if advice else reason)
    error.reason, error.advice = reason, advice
    return error


def column_error(
    kind: type[M], column: tuple[str, ...], reason: str, advice: Advice | None = None
) -> M:
    """Return a `TypeMismatchError`, or one of a subclass, that knows which column it is about."""
    error = with_advice(kind, reason, advice)
    error.column = column
    return error


def prefixed(error: E, prefix: str) -> E:
    """Return a copy of an error, with all its attributes, whose message starts with `prefix`."""
    result = copy.copy(error)
    result.args = (f"{prefix}{error}",)
    result.reason = f"{prefix}{error.reason or error}"
    return result


def past_limit(store: str, problem: str) -> ValueError:
    """Return the error for a change whose result a reader would find `Malformed`."""
    return ValueError(
        f"{store}: the result would be past a limit of the format: {problem}. Nothing was changed."
    )


@contextmanager
def checking_json() -> Iterator[None]:
    """Raise `Malformed` if the block trips over stored JSON data of the wrong shape.

    Put only the code that walks the data in the block: no I/O, and no codec.
    """
    try:
        yield
    except KeyError as error:
        raise Malformed(f"it lacks or misuses {error}") from error
    except (
        ArithmeticError,
        AttributeError,
        IndexError,
        RecursionError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise Malformed(str(error)) from error


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        raise ImportError(
            f"{purpose} needs {package}. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of awkzarr.'
        ) from error


def positive(value: Any, name: str, most: int | None = None) -> int:
    """Return the argument called `name` as an int, or raise unless it is from 1 to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if (number := operator.index(value)) < 1 or (most and number > most):
        raise ValueError(f"{name} must be at least 1{f' and at most {most:,}' if most else ''}")
    return number


# Users' texts in messages


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def text_width(text: str) -> int:
    """Return how many cells a `printable` text takes in a terminal.

    wcwidth would add only control characters and joined emoji, which `printable` spells out.
    """
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def quoted(text: str) -> str:
    """Return a user's text in double quotes, safe to print."""
    return printable(json.dumps(text, ensure_ascii=False))


def listed(names: Sequence[str], most: int) -> str:
    """Return the first `most` names in quotes, with dots for any more: `"a", "b", ...`."""
    return ", ".join(map(quoted, names[:most])) + (", ..." if len(names) > most else "")


def column_name(path: Iterable[str]) -> str:
    """Return a path of field names as messages show it, such as `"muons.pt"`."""
    names = tuple(path)
    return quoted(".".join(names)) if names else "the top level"


# Errors that come after a commit


@dataclass
class Outcome:
    """Whether one public call has committed its change, so that its errors can say so."""

    #: The store's name followed by `IN_DOUBT` or `COMMITTED`; None while nothing has changed.
    note: str | None = None
    #: Whether nested `noting_commits` blocks share this outcome, so that their commits count too.
    includes_calls: bool = False

    def add_to(self, error: BaseException) -> None:
        notes = getattr(error, "__notes__", ())
        if self.note is not None and self.note not in notes:
            error.add_note(self.note)

    def __enter__(self) -> None:
        """Begin a block. Any exception that leaves the block gains the note."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.add_to(error)


_current: ContextVar[Outcome | None] = ContextVar("outcome", default=None)


def current_outcome() -> Outcome:
    """Return the `Outcome` of the innermost `noting_commits` block, for a commit to fill in."""
    return _current.get() or Outcome()


@contextmanager
def noting_commits(*, includes_calls: bool = False) -> Iterator[Outcome]:
    """Add `IN_DOUBT` or `COMMITTED` to errors that follow a commit in a block or a function."""
    outer = _current.get()
    outcome = outer if outer and outer.includes_calls else Outcome(None, includes_calls)
    token = _current.set(outcome)
    try:
        with outcome:
            yield outcome
    finally:
        _current.reset(token)
