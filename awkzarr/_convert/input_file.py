"""The base class of every format's input, and the report of "leftovers": what is not copied."""

import codecs
import gzip
import io
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import awkward as ak

from awkzarr._convert import FileError, ReadError
from awkzarr._convert.flags import flag
from awkzarr._core import threads
from awkzarr._core.errors import listed, printable
from awkzarr._core.layout import forms
from awkzarr._core.layout.columns import keep
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.layout.row_source import Sequential
from awkzarr._core.progress import SILENT, Progress
from awkzarr._display.wording import counted

T = TypeVar("T")

#: About how much memory one batch of rows should take.
BATCH_BYTES = 16 * 2**20
#: The `Leftover.kind` of groups whose members cannot be listed, as on a web server.
UNLISTED = "Unlisted groups"
# How many leftovers of one kind are named.
_MOST_NAMES = 12


class CsvOptions(NamedTuple):
    """What the user has said about CSV inputs, as in `awkzarr.convert`."""

    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    data_line: int | None = None
    quotes: bool | None = None
    encoding: str | None = None
    #: Patterns of columns, each with a type.
    types: Sequence[tuple[str, str]] = ()


class InputSpec(NamedTuple):
    """One input as the user gave it, with the options that matter when it is opened."""

    #: A local path, or the URL of a Zarr store.
    location: str
    #: The Zarr or NetCDF group, or the ROOT tree.
    group: str | None = None
    version: int | str | None = None
    #: The patterns of `--columns`.
    columns: Sequence[str] = ()
    #: The progress bar for a format that must scan the whole file to find its type.
    scanning: Progress = SILENT
    storage_options: Mapping[str, Any] | None = None
    csv: CsvOptions = CsvOptions()
    #: Returns the DuckDB database that all CSV inputs share.
    database: Callable[[], Any] | None = None

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()

    def check_no_version(self) -> None:
        if self.version is not None:
            name = printable(self.location)
            raise FileError(f"{name}: only an awkzarr dataset has versions for {flag('--at')}.")


def is_url(location: str) -> bool:
    """Whether a location is a URL, and not a local path."""
    return "://" in location


@contextmanager
def open_text(
    path: Path, encoding: str | None = None, newline: str | None = None
) -> Iterator[io.TextIOWrapper]:
    """Open text, gzipped or not. With a byte-order mark or no `encoding`, it is Unicode."""
    name = printable(str(path))
    with path.open("rb") as file:
        # A gzipped file need not end in .gz, and no library here opens a file by its contents.
        data: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
            if encoding is None or data.peek(4).startswith(marks):
                encoding = json.detect_encoding(data.peek(4))
            # Bad bytes become lone surrogates, which are refused later, once their row is known.
            with io.TextIOWrapper(data, encoding, "surrogateescape", newline) as text:
                yield text
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise FileError(f"{name}: the gzip data is cut short or damaged ({error}).") from error
        except UnicodeDecodeError as error:
            kind = error.encoding.upper()
            raise FileError(f"{name}: not valid {kind} text ({error.reason}).") from error


class Leftover(NamedTuple):
    """One thing that is not copied, such as `Leftover("Trees", "Runs")`."""

    #: The first words of the line that lists all things of this kind.
    kind: str
    #: None for a thing that has no name, such as a dataset's history.
    name: str | None = None


class InputFile(Sequential):
    """One input, in any format. Its file is open only while a method runs, so inputs can be many.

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
        #: How another input from the same file would name these rows among its leftovers, such as
        #: `Leftover("Trees", "Events")`.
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
        """Turn whatever a library raises in the block into a `ReadError` about `what`.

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
    """Return a library's message, on one line that is safe to print."""
    reason = " ".join(str(error).split())
    if not (reason and isinstance(error, OSError | ValueError)):
        reason = f"{type(error).__name__}: {reason}" if reason else type(error).__name__
    return printable(reason)


def in_threads(function: Callable[[Any], T], items: Sequence[Any], *, parallel: bool) -> list[T]:
    """Return a function's result for each item, in order. Arrow computes without Python's lock."""
    results: dict[int, T] = {}
    places = range(len(items))
    threads.each(lambda i: results.setdefault(i, function(items[i])), places, parallel=parallel)
    return [results[i] for i in places]


def named(kind: str, names: Iterable[str]) -> set[Leftover]:
    """Return a leftover of one kind for each name."""
    return {Leftover(kind, name) for name in names}


def some_inputs(names: Sequence[str]) -> str:
    """Return a phrase such as "a.root and 11 other inputs"."""
    return names[0] + (f" and {counted(len(names) - 1, 'other input')}" if names[1:] else "")


def leftover_lines(by_input: Iterable[tuple[str, Iterable[Leftover]]]) -> list[str]:
    """Return a line for each kind of leftover, given each input's name with its leftovers."""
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
