"""Reporting damage in another tool's store, and telling it from a fault of ours or a library's."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from awkzarr._core.errors import CorruptDataError, printable, quoted
from awkzarr._core.storage.store import Store


class MalformedError(Exception):
    """Stored bytes are not what their format demands. `parsing` says which object held them."""


def damaged(store: Store, key: str, problem: str) -> CorruptDataError:
    """The error for one damaged object."""
    error = CorruptDataError(
        f"{store.name}: {quoted(key)} is damaged: {printable(problem)}. Restore it from a copy."
    )
    error.key, error.problem = key, printable(problem)
    return error


@contextmanager
def parsing(store: Store, key: str) -> Iterator[None]:
    """Report a failed check of an object's contents as damage to it.

    Any other exception, such as a TypeError from a library, says nothing about the object, and
    passes through.
    """
    try:
        yield
    except (MalformedError, msgspec.ValidationError) as error:
        raise damaged(store, key, f"{error!s:.200}") from error
