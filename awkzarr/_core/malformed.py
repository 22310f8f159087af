"""The one exception that says that stored data is at fault.

Only this is ever reported as damage. Any other exception, such as a `TypeError` from a library
of the wrong version, says nothing about the data and passes as it is.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager


class Malformed(ValueError):
    """Stored data breaks the format or one of its limits. The message says how."""


def past_limit(store: str, problem: str) -> ValueError:
    """The error for a change whose result a reader would find `Malformed`."""
    return ValueError(
        f"{store}: the result would be past a limit of the format: {problem}. Nothing was changed."
    )


@contextmanager
def checking_json() -> Iterator[None]:
    """For our own code that walks JSON data, and trips over a value of the wrong shape.

    Keep the block to that code, with no I/O and no codec in it.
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
