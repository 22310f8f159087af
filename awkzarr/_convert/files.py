"""What a conversion needs from a file that holds rows."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._convert.formats import FileError, ReadError
from awkzarr._core.errors import column_name, listed, printable
from awkzarr._core.layout import forms
from awkzarr._core.layout.columns import keep
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.layout.row_source import Sequential
from awkzarr._core.layout.traversal import map_children, walk_paths
from awkzarr._core.storage import folder
from awkzarr._display.wording import counted

# JOINED: What the inputs hold and the output does not get, in a few lines for all inputs.


_MOST_NAMES = 12
#: The kind for groups whose other members are unknown, as on a web server.
UNLISTED = "Unlisted groups"


class Leftover(NamedTuple):
    """One thing that is not copied, such as `Leftover("Trees", "Runs")`."""

    #: The first words of the line that lists all things of this kind.
    kind: str
    #: None for a thing that has no name, such as a dataset's history.
    name: str | None = None


def named(kind: str, names: Iterable[str]) -> set[Leftover]:
    return {Leftover(kind, name) for name in names}


def some_inputs(names: Sequence[str]) -> str:
    """The first input by its name, and the number of the others."""
    return names[0] + (f" and {counted(len(names) - 1, 'other input')}" if names[1:] else "")


def lines(by_input: Iterable[tuple[str, Iterable[Leftover]]]) -> list[str]:
    """A line for each kind of thing, given each input's name with its leftovers."""
    inputs, names = defaultdict[str, dict[str, None]](dict), defaultdict[str, set[str]](set)
    for source, leftovers in by_input:
        for kind, name in leftovers:
            inputs[kind][source] = None
            names[kind].update([] if name is None else [name])
    found = []
    for kind in sorted(inputs):
        source = some_inputs(list(inputs[kind]))
        line = f"{kind} not copied from {source}"
        if kind == UNLISTED:
            line = f"Any other groups and arrays not copied from {source}"
            line += ", where these groups could not be listed"
        if names[kind]:
            line += f": {listed(sorted(names[kind]), _MOST_NAMES)}"
        if len(names[kind]) > _MOST_NAMES:
            line += f" ({len(names[kind]):,} in all)"
        found.append(f"{line}.")
    return found


# JOINED: What writers of files share: a file appears whole or not at all, and no value changes.


def check_free(path: Path, *, overwrite: bool) -> None:
    """Raise unless a file may be written at `path`."""
    name = printable(str(path))
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{name}: it exists and is not a file, so it cannot be replaced.")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{name}: it exists. Use --overwrite to replace it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{name}: the folder to put it in does not exist.")


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A temporary file that takes the name `path` if the block ends without an error."""
    check_free(path, overwrite=overwrite)
    with folder.new_file(os.path.abspath(path), replace=overwrite, durable=True) as temporary:
        try:
            file = open(temporary, "x+b")  # noqa: SIM115
        except OSError as error:
            # The user knows nothing of the temporary name.
            raise OSError(error.errno, error.strerror, str(path)) from None
        with file:
            yield file


def normalized(layout: ak.contents.Content) -> ak.contents.Content:
    """The same values, packed, with every option as an index and no categoricals.

    No value stays hidden under a mask or unused, so a check of the buffers sees only what is
    written. A NaT under a None, for one, is then no reason to refuse a column.
    """
    if layout.parameter("__array__") == "categorical":
        layout = layout.with_parameter("__array__", None)
    if layout.is_option:
        present = layout.mask_as_bool(valid_when=True)
        index = ak.index.Index64(np.where(present, np.cumsum(present, dtype=np.int64) - 1, -1))
        content = normalized(layout.project())
        return ak.contents.IndexedOptionArray(index, content, parameters=layout.parameters)
    return map_children(layout.to_packed(recursive=False), normalized)


def refusal(file: Path, format_name: str, what: str, path: tuple[str, ...]) -> FileError:
    """The error for data that a format would change."""
    advice = "Choose columns that leave it out, or keep" if path else "Keep"
    return FileError(
        f"{printable(str(file))}: {format_name} cannot hold {what}, as at {column_name(path)}. "
        f"{advice} the data in Zarr."
    )


def check_utf8(layout: ak.contents.Content, file: Path, format_name: str) -> None:
    """Raise for the first column whose strings are not UTF-8.

    It is slow, so writers call it only to name the column once their encoder has failed.
    """
    for inner, path, _ in walk_paths(layout):
        if inner.parameter("__array__") == "string":
            try:
                # Awkward turns each byte that it cannot decode into a lone surrogate.
                "".join(inner.to_list()).encode()
            except UnicodeEncodeError:
                raise refusal(file, format_name, "text that is not UTF-8", path) from None


#: About how much memory one batch of rows should take.
BATCH_BYTES = 16 * 2**20


class InputFile(Sequential):
    """A file or store of rows. It is open only while a method runs, so inputs can be many.

    A subclass sets `node` and `length` when it is made. `node` includes the unreadable columns.
    """

    #: Whether the batches may allow None in a column where `node` does not.
    may_gain_options = False

    def __init__(self, path: Path) -> None:
        self.path, self.name, self._attrs = path, printable(str(path)), {}
        #: Why some top-level columns cannot be read, by their names.
        self.unreadable: dict[str, str] = {}
        #: What the file holds beside its rows and attrs. Reading the rows may add more.
        self.leftovers: set[Leftover] = set()
        #: The rows as another input from the same file would list them among its leftovers, such
        #: as `Leftover("Trees", "Events")`.
        self.as_leftover: Leftover | None = None
        #: The name of the folder that the user gave, if the file was found inside a folder.
        self.given_as: str | None = None
        #: The new names of the columns that had the same name as an earlier column.
        self.renamed: set[str] = set()

    def form_of(self, columns: Sequence[ColumnPath] | None) -> ak.forms.Form:
        """Return awkward's form of the rows with only some columns; None stands for all."""
        return forms.to_form(self.node if columns is None else keep(self.node, columns))

    def counters(self) -> dict[str, str]:
        """Return a key for each column of lists whose lengths are known without reading it.

        Columns with the same key have equal lengths, as ROOT branches with one counter do.
        """
        return {}

    def find_unreadable(self, names: Collection[str]) -> dict[str, str]:
        """Read all values of some top-level columns, and return the reason for each failure."""

        def failure(some: Collection[str]) -> str | None:
            try:
                for _ in self.batches([(name,) for name in some]):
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
