"""What a conversion needs from a file that holds rows."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import awkward as ak

from awkzarr._convert import columns
from awkzarr._convert.errors import FileError, ReadError
from awkzarr._convert.leftovers import Leftover
from awkzarr._core.errors import printable

#: About how much memory one batch of rows should take.
BATCH_BYTES = 16 * 2**20


class InputFile(ABC):
    """A file of rows. It is open only while a method runs, so any number can be inputs."""

    #: Whether the batches may allow None in a column where `form` does not.
    may_gain_options = False

    def __init__(self, path: Path) -> None:
        self.path = path
        #: What to call the file in messages; safe to print.
        self.name = printable(str(path))
        #: How many rows it has.
        self.length = 0
        #: The file's own metadata, such as the `bbox` of a GeoJSON collection.
        self.attrs: dict[str, Any] = {}
        self.fill_values: dict[tuple[str, ...], Any] = {}
        #: Why some of its top-level columns cannot be read, by their names. `form` fills it in.
        self.unreadable: dict[str, str] = {}
        #: What it holds beside its rows and attrs. Reading the rows may add to it.
        self.leftovers: set[Leftover] = set()
        #: What a leftover would call its rows, if another input can be the same file.
        self.as_leftover: Leftover | None = None
        #: The name of the folder that stands for it among the inputs, if one does.
        self.given_as: str | None = None
        #: The columns whose names it had to change, because an earlier column has the same.
        self.renamed: set[str] = set()

    @abstractmethod
    def form(self) -> ak.forms.Form:
        """The form of the rows, from which to choose columns. Unreadable ones are in it too."""

    def counters(self) -> dict[str, str]:
        """For columns of lists, a name that only those with equal lengths share, if it is known."""
        return {}

    @abstractmethod
    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        """Every row, in one or more batches of one type.

        `wanted` is `form()` with some fields left out. Where the format cannot pass over those
        fields, they are in the batches all the same.
        """

    def find_unreadable(self, names: Collection[str]) -> dict[str, str]:
        """Read all values of some top-level columns, and say why each that fails does."""
        form = self.form()

        def failure(some: Collection[str]) -> str | None:
            try:
                for _ in self.batches(columns.narrowed_form(form, [(name,) for name in some])):
                    pass
            except ReadError as error:
                return error.reason
            return None

        if not names or not failure(names):
            return {}
        return {name: reason for name in names if (reason := failure([name]))}

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Add the file's name to whatever a library raises while reading `what`.

        A damaged file can make uproot raise any class, and so can a bug. So the message repeats
        what the library said, and does not claim that the file is damaged.
        """
        try:
            yield
        except (FileError, ImportError, MemoryError):
            raise
        except Exception as error:
            reason = _reason_of(error)
            raise ReadError(f"{self.name}: cannot read {what}: {reason}", reason) from error


def _reason_of(error: Exception) -> str:
    """What a library said, on one line that is safe to print."""
    reason = " ".join(str(error).split())
    if not (reason and isinstance(error, OSError | ValueError)):
        reason = f"{type(error).__name__}: {reason}" if reason else type(error).__name__
    return printable(reason)
